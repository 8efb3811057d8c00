import copy
import gzip
import json
import re
import tracemalloc
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from service_kit import add, document, matrix, result, sha, side

from poolservice import limits
from poolservice.api.bodies import VALUES_PER_BODY
from poolservice.api.guard import SMALL_BODY_BYTES

RUNS = "/api/v1/runs"
GZIP = {"Content-Encoding": "gzip"}
MANUAL = Path(__file__).parents[2] / "docs" / "api.md"


def replaced(sent, path, value):
    sent = target = copy.deepcopy(sent)
    for step in path[:-1]:
        target = target[step]
    target[path[-1]] = value
    return json.dumps(sent)


def paths(node):
    steps = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    return [(step, *rest) for step, child in steps for rest in [(), *paths(child)]]


def test_upload_compare_and_history(client):
    first, second = document(1, None, matrix(1)), document(2, 1, matrix(2, slowdown=1.5))
    assert [client.post(RUNS, json=sent).status_code for sent in (first, second, second)] == [201, 201, 200]
    assert client.post(RUNS, json=second | {"results": matrix(3)}).status_code == 409

    found = client.get("/api/v1/compare", params={"project": "p", "head": sha(2)[:7], "limit": 7}).json()
    assert (found["base"]["sha"], found["summary"]) == (sha(1), {"regressed": 6, "unchanged": 18})
    assert [case["verdict"] for case in found["cases"]] == ["regressed"] * 6 + ["unchanged"]
    assert (
        client.get("/api/v1/compare", params={"project": "p", "run": second["id"]}).json()["summary"]
        == found["summary"]
    )

    query = {
        "project": "p",
        "impl": "mine",
        "param": ["dtype=bfloat16", "stride=2"],
        "limit": 5,
        "offset": 10,
    }
    history = client.get("/api/v1/history", params=query).json()
    assert (history["total"], len(history["series"])) == (12, 2)
    assert [point["commit"]["sha"] for point in history["series"][0]["points"]] == [sha(1), sha(2)]


MALFORMED = [
    (("results", 0, "samples", 1, 2), float("nan"), "results[0].samples[1][2]", "finite"),
    (("results", 0, "samples", 0, 0), float("inf"), "results[0].samples[0][0]", "finite"),
    (("results", 0, "samples", 0, 0), -1, "results[0].samples[0][0]", "greater than 0"),
    (("results", 0, "samples", 0, 0), True, "results[0].samples[0][0]", "number"),
    (("results", 0, "samples", 0, 0), 1e300, "results[0].samples[0][0]", "1e24"),
    (("results", 0, "samples"), [], "results[0]", "samples are needed"),
    (("results", 0, "samples"), [1] * 10_001, "results[0].samples[0]", "at most 10000"),
    (("results", 0, "name"), "a\0", "results[0].name", "NUL"),
    (("results", 0, "name"), "a" * 257, "results[0].name", "256"),
    (("results", 0, "name"), "\ud800", "body", "Invalid JSON"),
    (("results", 0, "params"), {"k": float("nan")}, "results[0].params.k", "finite"),
    (("results", 0, "params"), {"k": [[[1]]]}, "results[0].params.k", "2 deep"),
    (("results", 0, "params"), dict.fromkeys(map(str, range(65))), "results[0].params", "64 entries"),
    (("machine",), dict.fromkeys(map(str, range(65))), "machine", "64 entries"),
    (("results",), [], "body", "results is empty"),
    (("results",), [result("a", 1)] * 2, "results", "items 0 and 1"),
    (("commit", "sha"), "HEAD", "commit.sha", "4 to 64 hexadecimal digits"),
    (("commit", "parents"), ["abcd\n"], "commit.parents[0]", "4 to 64 hexadecimal digits"),
    (("commit", "parents"), [sha(0), sha(1).upper()], "commit.parents", "its own parent"),
    (("ancestors",), [{"sha": "abcd", "parents": ["abcd"]}], "ancestors[0].parents", "its own parent"),
    (("base",), side(0, 0, 100), "base.commit.parents", "its own parent"),
    (("commit", "time"), "0001-01-01T00:00:00+10:00", "commit.time", "year"),
    (("format",), 2, "format", "should be 1"),
    (("drity",), True, "drity", "not permitted"),
    (("base",), side(0, None, 100, processes=2), "body", "same number"),
]


def test_a_malformed_run_is_refused_with_place_and_cause(client, store):
    for path, value, place, cause in MALFORMED:
        reply = client.post(RUNS, content=replaced(document(1, None, 100), path, value))
        assert (reply.status_code, reply.json()["error"]["place"]) == (422, place)
        assert cause in reply.json()["error"]["cause"], place
    with store.reader() as reader:
        assert reader.projects() == []


def test_bodies_that_are_no_run(client):
    for body in (b"", b"[]", b'{"id": "\xff"}', b"[" * 100_000, b'{"id": ' + b"9" * 100_000 + b"}"):
        assert client.post(RUNS, content=body).status_code == 422


def test_a_large_body_is_refused_even_when_its_length_is_not_announced(client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 1000)
    assert client.post(RUNS, content=b" " * 1001).status_code == 413
    assert client.post(RUNS, content=iter([b" " * 600] * 2)).status_code == 413


def test_gzip_goes_both_ways(client):
    zipped = gzip.compress(json.dumps(document(1, None, matrix(1))).encode())
    for body in (zipped[:-9], zipped[:-8] + bytes(8), b"{}", zipped[:20] + b"\xff" * 20):
        reply = client.post(RUNS, content=body, headers=GZIP)
        assert (reply.status_code, "gzip" in reply.json()["error"]["cause"]) == (422, True)
    assert client.post(RUNS, content=zipped, headers={"Content-Encoding": "br"}).status_code == 415
    assert client.post(RUNS, content=zipped, headers=GZIP).status_code == 201
    plain = client.get("/api/v1/history?project=p", headers={"Accept-Encoding": "identity"})
    reply = client.get("/api/v1/history?project=p")
    assert reply.content == plain.content
    assert reply.num_bytes_downloaded < plain.num_bytes_downloaded / 3


def test_a_small_body_cannot_unfold_into_much_memory(client):
    gigabyte = gzip.compress(bytes(2**20)) * 1024
    lists = gzip.compress(b"[" + b"[]," * (VALUES_PER_BODY // 4) + b"[]]", 1)
    tracemalloc.start()
    statuses = [client.post(RUNS, content=body, headers=GZIP).status_code for body in (gigabyte, lists)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert statuses == [413, 413]
    assert peak < 3 * limits.BODY_BYTES


def test_other_bodies_are_small_and_checked_too(client, store):
    url = f"{RUNS}/{add(store, 1, None, 100).id}?project=p"
    for body, status in {
        b" " * (SMALL_BODY_BYTES + 1): 413,
        b"[" * 50_000: 422,
        b'{"withdrawn": NaN}': 422,
        b'{"withdrawn": true, "\\ud800": 1}': 422,
        b'{"withdrawn": "\xff"}': 422,
    }.items():
        reply = client.patch(url, content=body, headers={"Content-Type": "application/json"})
        assert (reply.status_code, reply.json()["error"].keys()) == (status, {"place", "cause"})
    assert client.get(url).is_success


FULL = document(
    2,
    1,
    [result("a", 1, processes=2, params={"k": 1}, bytes_moved=1, peak_memory_bytes=1, unit="ns", error="e")],
    base=side(1, None, 1, processes=2),
    ancestors=[(1, 0)],
    versions={"torch": "2"},
    machine={"name": "m", "copy_bytes_per_s": 1e9, "clocks": {"sm": 1}},
)
ODD_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=80, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(paths(FULL)), ODD_VALUES, st.uuids())
def test_whatever_is_accepted_can_be_shown(client, path, value, name):
    reply = client.post(RUNS, content=replaced(FULL | {"project": str(name)}, path, value))
    assert reply.status_code in (200, 201, 409, 422)
    if reply.is_success:
        project = {"project": reply.json()["project"]}
        run = project | {"run": reply.json()["id"]}
        assert client.get("/", params=run).status_code == 200
        for path, query in (("compare", run), ("history", project), ("results", run), ("runs", project)):
            query = query | {"format": "csv" if name.int % 2 else "json"}
            assert client.get(f"/api/v1/{path}", params=query).status_code == 200


WRONG_URLS = [
    ("compare?head=abcd1", 422, "project"),
    ("compare?project=p", 422, "head"),
    ("compare?project=q&head=abcd1", 404, "project"),
    ("compare?project=p%00&head=abcd1", 422, "URL"),
    ("compare?project=p&head=abcd", 422, "head"),
    ("compare?project=p&head=abcd1&base=ffff", 404, "base"),
    ("compare?project=p&head=abcd1&machine=other", 404, "machine"),
    ("compare?project=p&head=abcd1&limit=-1", 422, "limit"),
    ("compare?project=p&run=none", 404, "run"),
    ("history?project=p&param=dtype", 422, "param"),
    ("compare?project=p&head=abcd1&bsae=abcd2", 422, "bsae"),
    ("compare?porject=p&head=abcd1", 422, "porject"),
    ("compare?project=p&head=abcd1&head=abcd2", 422, "head"),
    ("history?project=p&base=abcd1", 422, "base"),
    ("history?project=p&param=a=%ED%A0%80", 422, "URL"),
    ("history?project=p&name=%FF", 422, "URL"),
    ("history?project=p&format=xml", 422, "format"),
    ("compare?project=p&group=none", 404, "group"),
    ("compare?project=p&group=g&head=abcd1", 422, "head"),
    ("compare?project=p&run=r&base_machine=ci", 422, "head"),
    ("compare?project=p&head=abcd1&base_machine=ci", 422, "base_machine"),
    ("compare?project=p&head=abcd1&param=dtype", 422, "param"),
    ("compare?project=p&head=abcd1&verdict=slow", 422, "verdict[0]"),
    ("commits?project=p&head=nowhere", 404, "head"),
    ("series?project=p&limit=1001", 422, "limit"),
    (f"series?project=p&offset={10**30}", 422, "offset"),
    (f"series?project={'p' * 257}", 422, "project"),
    ("runs?project=p&commit=abcd", 422, "commit"),
    ("runs/none?project=p", 404, "run"),
    ("runs/a%00?project=p", 422, "URL"),
    ("results?project=p&run=none", 404, "run"),
    ("results?project=p&cursor=1", 422, "cursor"),
    ("results?project=p&format=csv&limit=1", 422, "format"),
    ("nothing", 404, "URL"),
    ("runs", 422, "project"),
]


def test_every_error_has_one_format(client, store):
    add(store, 1, None, 100, commit={"sha": "abcd111"})
    add(store, 2, None, 100, commit={"sha": "abcd222"})
    for url, status, place in WRONG_URLS:
        reply = client.get(f"/api/v1/{url}")
        assert (reply.status_code, reply.json()["error"]["place"]) == (status, place), url
    reply = client.put(RUNS)
    assert (reply.status_code, reply.json()["error"]["place"]) == (405, "URL")
    assert set(reply.headers["allow"].split(", ")) - {"HEAD"} == {"GET", "POST"}


def test_an_upload_takes_no_parameters(client):
    reply = client.post(f"{RUNS}?dirty=true", json=document(1, None, 100))
    assert (reply.status_code, reply.json()["error"]["place"]) == (422, "dirty")


def test_the_schema_is_whole(client):
    reply = client.get("/openapi.json")
    referred = set(re.findall(r"#/components/schemas/([\w-]+)", reply.text))
    assert {"Run", "Comparison", "History"} <= referred <= reply.json()["components"]["schemas"].keys()


def test_the_manual_is_true(client):
    manual = MANUAL.read_text()
    example = re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1]
    assert client.post(RUNS, content=example).status_code == 201
    stated = manual[manual.index("## Limits") :]
    for name, value in vars(limits).items():
        if name.isupper():
            assert (f"{value // 2**20} MiB" if name == "BODY_BYTES" else f" {value:,} ") in stated, name
    assert f" {VALUES_PER_BODY:,} values" in stated
    assert f" {SMALL_BODY_BYTES // 2**10} KiB" in stated
    described = client.get("/openapi.json").json()
    for path in described["paths"]:
        assert f"/{path.removeprefix('/api/v1').split('/')[1]}" in manual, path
    schemas = described["components"]["schemas"]
    for model in (
        "Run",
        "Result",
        "Commit",
        "Machine",
        "Comparison",
        "Case",
        "BranchStatus",
        "MachineStatus",
    ):
        assert [field for field in schemas[model]["properties"] if f"`{field}`" not in manual] == []
