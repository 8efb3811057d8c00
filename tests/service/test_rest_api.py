import copy
import json
import re
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from service_kit import add, document, matrix, result, sha, side

from pooldash.server import create_app
from poolservice import limits

RUNS = "/api/v1/runs"
MANUAL = Path(__file__).parents[2] / "docs" / "api.md"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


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


@pytest.mark.parametrize(
    ("path", "value", "place", "cause"),
    [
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
    ],
)
def test_a_malformed_run_is_refused_with_place_and_cause(client, store, path, value, place, cause):
    reply = client.post(RUNS, content=replaced(document(1, None, 100), path, value))
    assert (reply.status_code, reply.json()["error"]["place"]) == (422, place)
    assert cause in reply.json()["error"]["cause"]
    with store.reader() as reader:
        assert reader.projects() == []


def test_bodies_that_are_no_run(client):
    for body in (b"", b"[]", b'{"id": "\xff"}', b"[" * 100_000, b'{"id": ' + b"9" * 100_000 + b"}"):
        assert client.post(RUNS, content=body).status_code == 422


def test_a_large_body_is_refused_even_when_its_length_is_not_announced(client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 1000)
    assert client.post(RUNS, content=b" " * 1001).status_code == 413
    assert client.post(RUNS, content=iter([b" " * 600] * 2)).status_code == 413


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
        for page, query in (("/", run), ("/api/v1/compare", run), ("/api/v1/history", project)):
            assert client.get(page, params=query).status_code == 200


@pytest.mark.parametrize(
    ("url", "status", "place"),
    [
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
        ("nothing", 404, "URL"),
        ("runs", 422, "project"),
    ],
)
def test_every_error_has_one_format(client, store, url, status, place):
    add(store, 1, None, 100, commit={"sha": "abcd111"})
    add(store, 2, None, 100, commit={"sha": "abcd222"})
    reply = client.get(f"/api/v1/{url}")
    assert (reply.status_code, reply.json()["error"]["place"]) == (status, place)


def test_an_upload_takes_no_parameters(client):
    reply = client.post(f"{RUNS}?dirty=true", json=document(1, None, 100))
    assert (reply.status_code, reply.json()["error"]["place"]) == (422, "dirty")


def test_writes_need_the_right_token(client, store):
    def status(headers):
        return client.post(RUNS, json=document(1, None, 100), headers=headers).status_code

    assert status({"Authorization": ""}) == status(bearer("pb_guess")) == 401
    assert status(bearer(store.create_token("t", read_only=True))) == 403
    assert status(bearer(store.create_token("t", project="other"))) == 403
    assert status(bearer(store.create_token("t", project="p"))) == 201
    assert (
        client.post(RUNS, json=document(1, None, 100), auth=("", store.create_token("t"))).status_code == 401
    )


def test_loopback_answers_only_to_its_own_names(client):
    for host, status in {"localhost:1": 200, "[::1]:1": 200, "localhost.example": 400, "[": 400}.items():
        assert client.get("/", headers={"Host": host, "Authorization": ""}).status_code == status


@pytest.mark.parametrize(
    "url", ["/?project=p", "/api/v1/compare?project=p&head=main", "/api/v1/history?project=p"]
)
def test_off_loopback_reads_need_a_token(store, url):
    add(store, 1, None, 100)
    client = TestClient(create_app(store, host="0.0.0.0"))
    token, narrow = store.create_token("t", read_only=True), store.create_token("t", project="other")
    assert (
        client.get(url).status_code
        == client.get(url, headers={"Authorization": "Basic ="}).status_code
        == 401
    )
    assert client.get(url, headers=bearer(token)).is_success
    assert client.get(url, auth=("anyone", token)).is_success
    assert client.get(url, headers=bearer(narrow)).status_code == 403
    assert "No runs yet" in client.get("/", headers=bearer(narrow)).text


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
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    for model in ("Run", "Result", "Commit", "Machine", "Comparison", "Case"):
        assert [field for field in schemas[model]["properties"] if f"`{field}`" not in manual] == []
