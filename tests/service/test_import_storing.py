"""Imports in the store and over REST: histories, repeats, refusals and exports."""

import gzip
import io
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from import_kit import (
    PLAIN_CSV,
    SAMPLES,
    action_entry,
    asv_file,
    data_js,
    google,
    read,
    sha,
    write,
    write_asv,
)
from service_kit import MARKUP, as_run, document, read_history, result, side

from poolservice.api import import_routes
from poolservice.compare.stored import compare_commits
from poolservice.importers.sources import LOCAL_LIMITS, UPLOAD_LIMITS

STEP_AT = 14
TIMES = (np.repeat([1, 1.3], [STEP_AT, 6]) * np.random.default_rng(1).normal(1, 0.005, STEP_AT + 6)).tolist()
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def upload(client, content, status=201, **query):
    reply = client.post("/api/v1/imports", params={"project": "p", **query}, content=content)
    assert reply.status_code == status, reply.text
    return reply.json()


def packed(folder):
    with tarfile.open(fileobj=(body := io.BytesIO()), mode="w:gz") as archive:
        archive.add(folder, "results")
    return body.getvalue()


def stored(store, project="p"):
    """Return every series' points."""
    return {
        (series.name, *series.params.values()): [
            (point.commit.sha, point.processes) for point in series.points
        ]
        for series in read_history(store, project).series
    }


@pytest.mark.parametrize("kind", ["asv", "data.js"])
def test_one_upload_gives_charts_comparisons_and_alerts(client, tmp_path, kind):
    if kind == "asv":
        body = packed(write_asv(tmp_path / "results", TIMES))
    else:  # As a rate, which falls.
        body = data_js(
            [action_entry(n, [("t[1]", 1 / time, "iter/sec")], "pytest") for n, time in enumerate(TIMES)]
        )
    assert upload(client, body, 200, dry_run=True)["created"] == 0
    assert upload(client, body)["created"] == len(TIMES)

    series = client.get("/api/v1/history?project=p").json()["series"][0]
    assert [point["commit"]["sha"] for point in series["points"]] == list(map(sha, range(len(TIMES))))
    comparison = client.get("/api/v1/compare", params={"project": "p", "head": sha(STEP_AT)}).json()
    worst = comparison["cases"][0]
    assert (comparison["base"]["sha"], worst["verdict"], worst["evidence"]) == (
        sha(STEP_AT - 1),
        "regressed",
        "history",
    )
    [alert] = client.get("/api/v1/alerts?project=p").json()["alerts"]
    assert (alert["commit"]["sha"], len(alert["cases"])) == (sha(STEP_AT), 1)
    assert upload(client, body, 200)["created"] == 0


@on_sqlite
def test_importing_again_changes_nothing_whatever_the_file_is_called(store, tmp_path):
    for number, (_, content, _) in enumerate(SAMPLES):
        given = {"store": store, "project": f"p{number}"}
        assert read(write(tmp_path / "first", content), **given)[1].created == 1
        before = stored(store, f"p{number}")
        assert read(write(tmp_path / "second", content), branch="other", **given)[1].created == 0
        assert stored(store, f"p{number}") == before != {}


def test_a_grown_asv_folder_adds_only_what_is_new(store, tmp_path):
    folder = write_asv(tmp_path / "results", [1, 2])
    read(folder, store=store)
    store.thin("p", float("inf"))
    # A later commit; for the first one a new benchmark and a rerun of n=2; and other names for the axes.
    write_asv(folder, [1, 2, 3])
    results = {"pool.time_max": [[1, 5], [["1", "2"]], "v1"], "pool.time_new": [[7], []]}
    write(folder / f"lab-1/{sha(0)[:8]}-py3.12.json", asv_file(sha(0), results))
    assert read(folder, store=store)[1].created == 2
    expected = {
        ("pool.time_max", 1): [(sha(0), [1]), (sha(1), [2]), (sha(2), [3])],
        ("pool.time_max", 2): [
            (sha(0), [2, 5]),
            (sha(1), [pytest.approx(2.01)]),
            (sha(2), [pytest.approx(2.02)]),
        ],
        ("pool.time_new",): [(sha(0), [7])],
    }
    assert stored(store) == expected
    (folder / "benchmarks.json").unlink()
    assert read(folder, store=store)[1].created == 0


@on_sqlite
def test_a_grown_data_js_adds_its_new_runs_and_a_withdrawn_one_stays_away(store, tmp_path):
    entries = [action_entry(number, [("a", 1 + number, "s")]) for number in range(3)]
    runs, _ = read(write(tmp_path / "data.js", data_js(entries[:2])), store=store)
    store.withdraw_run("p", runs[0].id)
    rerun = entries[1] | {"date": entries[2]["date"] + 1}
    assert read(write(tmp_path / "data.js", data_js([*entries, rerun])), store=store)[1].created == 2
    assert stored(store) == {("a",): [(sha(1), [2, 2]), (sha(2), [3])]}


@on_sqlite
def test_commits_without_dates_keep_the_order_of_their_arrival(store, tmp_path):
    for number in range(4):
        read(write(tmp_path / "a", {"a": {"latency": {"value": 5}}}), store=store, commit=sha(number))
    assert [commit for commit, _ in stored(store)["a", "latency"]] == list(map(sha, range(4)))
    assert compare_commits(store, "p", sha(3)).base.sha == sha(2)


@on_sqlite
def test_later_runs_continue_an_imported_history(client, store, tmp_path):
    upload(client, data_js([action_entry(number, [("a", 1, "s")]) for number in range(3)]), machine="ci")
    later = json.dumps([{"name": "a", "unit": "s", "value": 2}])
    upload(
        client, later, machine="ci", commit=sha(3), parent=sha(2), branch="main", time="2027-01-01T00:00:00Z"
    )
    assert [commit for commit, _ in stored(store)["a",]] == list(map(sha, range(4)))
    assert compare_commits(store, "p", sha(3)).cases[0].ratio == pytest.approx(2)


@on_sqlite
def test_one_bad_file_in_an_archive_stores_nothing(client, store, tmp_path):
    write(write_asv(tmp_path / "results", TIMES[:3]) / "lab-1/zzz.json", '{"commit_hash":\n')
    error = upload(client, packed(tmp_path / "results"), 422)["error"]
    assert (error["place"], "Invalid JSON" in error["cause"]) == ("body/results/lab-1/zzz.json: line 2", True)
    with store.reader() as reader:
        assert reader.projects() == []


@on_sqlite
def test_requests_that_cannot_be_served_say_why(client, store):
    refusals = [
        (PLAIN_CSV, {}, "names no commit"),
        (PLAIN_CSV, {"commit": "main"}, "a SHA is"),
        (PLAIN_CSV, {"parent": sha(1)}, "name that too"),
        (PLAIN_CSV, {"better": "up"}, "write lower, higher"),
        (PLAIN_CSV, {"format": "xml"}, "'nvbench'"),
        (PLAIN_CSV, {"column": "size=width"}, "write HEADER=ROLE"),
        (PLAIN_CSV, {"comit": sha(1)}, "unknown parameter"),
        ("name,time_ms\n", {"commit": sha(1)}, "no results"),
    ]
    for content, query, cause in refusals:
        assert cause in upload(client, content, 422, **query)["error"]["cause"]
    for narrowed in ({"project": "other"}, {"read_only": True}):
        client.headers["Authorization"] = f"Bearer {store.create_token(str(narrowed), **narrowed)}"
        upload(client, PLAIN_CSV, 403, commit=sha(1))


@on_sqlite
def test_a_document_goes_only_to_the_project_of_the_request(client, store):
    sent = document("a", None, 100, project="other")
    upload(client, json.dumps(sent))
    with store.reader() as reader:
        assert [project.name for project in reader.projects()] == ["p"]
    assert client.post("/api/v1/runs", json=sent | {"project": "p"}).status_code == 200
    upload(client, json.dumps(document("a", None, 200, id=sent["id"])), 409)
    assert upload(client, json.dumps(sent), machine="other")["created"] == 1


@on_sqlite
@pytest.mark.parametrize(
    ("limit", "cause"),
    [("unpacked_bytes", "unpacked"), ("files", "files"), ("cases", "cases"), ("runs", "runs")],
)
def test_limits_hold_after_unpacking(client, tmp_path, monkeypatch, limit, cause):
    body = packed(write_asv(tmp_path / "results", TIMES))
    small = len(body) + 1 if limit == "unpacked_bytes" else len(TIMES) - 1
    monkeypatch.setattr(import_routes, "UPLOAD_LIMITS", UPLOAD_LIMITS._replace(**{limit: small}))
    assert cause in upload(client, body, 413)["error"]["cause"]


@on_sqlite
def test_lines_and_records_count_though_they_hold_no_case(client, monkeypatch):
    monkeypatch.setattr(import_routes, "UPLOAD_LIMITS", UPLOAD_LIMITS._replace(cases=10))
    for content in (PLAIN_CSV + "\n" * 20, '{"repo": "a/b"}\n' * 20):
        assert "a file may hold 10" in upload(client, content, 413, commit=sha(1))["error"]["cause"]


@on_sqlite
def test_a_zipped_file_inside_an_archive_counts_as_it_unpacks(client, tmp_path, monkeypatch):
    monkeypatch.setattr(import_routes, "UPLOAD_LIMITS", UPLOAD_LIMITS._replace(unpacked_bytes=2**20))
    write(tmp_path / "results/a.json.gz", gzip.compress(b" " * 2**21))
    assert upload(client, packed(tmp_path / "results"), 413)["error"]["place"] == "body/results/a.json.gz"


@on_sqlite
def test_an_export_reads_back_and_adds_nothing_to_its_own_store(client, store, tmp_path):
    cases = [
        result("=pool", 100, params={"shape": "8x64", "pad": -1, "note": MARKUP}, bytes_moved=4096),
        result("=pool", 300, impl="torch", params={"shape": "8x64", "pad": -1, "note": MARKUP}),
        {"name": "many", "samples": [np.linspace(1, 2, 10_000).tolist()] * 2},
        {"name": "rate", "unit": "GB/s", "better": "higher", "samples": [[3.5], [0]]},
        {"name": "broken", "status": "wrong", "error": 'Line "one"\n  line two'},
    ]
    paired = document("c", "b", 130, base=side("b", "a", 100))
    for sent in (document("a", None, cases), document("b", "a", cases, dirty=True), paired):
        store.add_run(as_run(sent))

    def exported(project):
        rows = client.get("/api/v1/results", params={"project": project}).json()["results"]
        return [{key: value for key, value in row.items() if key not in ("project", "run")} for row in rows]

    text = client.get("/api/v1/results?project=p&format=csv").text
    assert upload(client, text, project="copy")["files"] == {"poolbench-csv": 1}
    assert exported("copy") == exported("p") != []
    assert upload(client, text, 200)["created"] == upload(client, text, 200, project="copy")["created"] == 0


@on_sqlite
def test_the_real_histories_give_charts(client, store, shared_folder):
    upload(client, (shared_folder / "formats/github-action-benchmark/data.js").read_bytes())
    assert [len(points) for points in stored(store).values()] == [3] * 18
    upload(client, packed(shared_folder / "formats/asv/bartz"), project="bartz")
    assert len(stored(store, "bartz")) == 39


def test_the_manual_states_the_limits():
    manual = (Path(__file__).parents[2] / "docs/importing.md").read_text()
    rows = re.findall(r"^\| [^|]+ \| ([\d,]+)( MiB)? \| ([\d,]+)(?: MiB)? \|$", manual, re.MULTILINE)
    stated = [
        [int(n.replace(",", "")) * (2**20 if unit else 1) for n in (one, other)] for one, unit, other in rows
    ]
    assert stated == [list(pair) for pair in zip(LOCAL_LIMITS, UPLOAD_LIMITS, strict=True)]


@pytest.mark.parametrize("digits", [(7, 40), (40, 7)])
def test_short_and_full_shas_give_one_history_with_the_same_alerts(client, store, digits):
    def table(length):
        rows = (f"pool,{time},{sha(n)[:length]},2027-01-{n + 1:02}" for n, time in enumerate(TIMES))
        return "\n".join(["name,time_s,commit,date", *rows])

    def alerts():
        found = client.get("/api/v1/alerts", params={"project": "p"}).json()["alerts"]
        return [(alert["id"], alert["state"], alert["commit"]["sha"]) for alert in found]

    upload(client, table(digits[0]))
    ((alert_id, _, _),) = alerts()
    client.patch(f"/api/v1/alerts/{alert_id}", params={"project": "p"}, json={"state": "accepted"})
    for length in (*digits[::-1], digits[1]):
        upload(client, table(length), status=200)
        assert [commit for commit, _ in stored(store)["pool",]] == list(map(sha, range(len(TIMES))))
        assert alerts() == [(alert_id, "accepted", sha(STEP_AT))]


def test_importing_again_adds_a_forgotten_branch_and_the_full_sha(client, store):
    files = [json.dumps(google({"name": "a", "real_time": time})) for time in (1, 2)]
    upload(client, files[0], commit=sha(0)[:8])
    upload(client, files[1], commit=sha(1)[:8], parent=sha(0)[:8])
    upload(client, files[1], status=200, commit=sha(1), parent=sha(0), branch="topic")
    assert [commit for commit, _ in stored(store)["a",]] == [sha(0)]
    found = compare_commits(store, "p", "topic")
    assert (found.head.sha, found.base.sha, found.cases[0].processes) == (sha(1), sha(0), 1)


@on_sqlite
def test_a_corrected_unit_is_not_taken_for_a_repeat(client):
    for unit in ("MB", "KB"):
        upload(client, "name,value\na,5\n", commit=sha(0), unit=unit, better="lower")


@on_sqlite
def test_spaces_around_a_name_survive_an_export(client, store):
    store.add_run(as_run(document(1, None, [result(" pool ", 5, params={"mode": "a "})])))
    upload(
        client, client.get("/api/v1/results", params={"project": "p", "format": "csv"}).content, status=200
    )
