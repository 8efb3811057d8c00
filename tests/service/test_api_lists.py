import csv
import io
import json
from urllib.parse import quote

import numpy as np
from service_kit import add, as_run, document, matrix, result, sha, side

from poolservice.api import series_routes
from poolservice.run_format import parse_run
from poolservice.store.result_rows import shortest

H100, H200 = {"name": "ci", "device": "H100"}, {"name": "ci", "device": "H200"}


def get(client, path, **query):
    reply = client.get(f"/api/v1/{path}", params={"project": "p", **query})
    assert reply.status_code == 200, reply.text
    return reply.json() if query.get("format") != "csv" else list(csv.DictReader(io.StringIO(reply.text, "")))


def test_projects_machines_commits_and_runs(client, store):
    add(store, 1, None, 100, id="first", machine=H100, default_branch="main")
    add(store, 1, None, 100, id="other gpu", machine=H200)
    add(store, 3, 2, 100, id="late", machine=H100, ancestors=[(2, 1)], group="job")
    add(store, 4, 3, 100, id="pair", machine=H100, branch="fix/x", base=side(3, 2, 100))
    add(store, 4, 3, 100, id="dirty", machine=H100, branch="fix/x", dirty=True)
    add(store, 1, None, 100, project="a")

    projects = client.get("/api/v1/projects").json()["projects"]
    assert [(found["name"], found["default_branch"]) for found in projects] == [("a", None), ("p", "main")]
    assert [(m["device"], m["runs"]) for m in get(client, "machines")["machines"]] == [
        ("H100", 4),
        ("H200", 1),
    ]

    def commits(**query):
        return [(found["sha"], found["runs"]) for found in get(client, "commits", **query)["commits"]]

    assert commits() == [(sha(3), 2), (sha(1), 2)]
    assert commits(device="H200") == [(sha(1), 1)]
    assert commits(head="fix/x", unmeasured=True, offset=1, limit=2) == [(sha(3), 2), (sha(2), 0)]

    def runs(**query):
        return [found["id"] for found in get(client, "runs", **query)["runs"]]

    assert runs() == ["dirty", "pair", "late", "other gpu", "first"]
    assert runs(commit=sha(1)[:6]) == runs(offset=3) == ["other gpu", "first"]
    assert runs(branch="fix/x") == runs(limit=2) == ["dirty", "pair"]
    assert (runs(group="job"), runs(device="H200")) == (["late"], ["other gpu"])
    table = get(client, "runs", format="csv", limit=2)
    assert [(row["counts"], row["base.sha"]) for row in table] == [("false", ""), ("true", sha(3))]
    empty = client.get("/api/v1/runs?project=p&group=none", headers={"Accept": "text/csv"})
    assert (empty.text[:3], empty.headers["x-total-count"]) == ("id,", "0")


def test_a_run_comes_back_as_it_was_sent(client, store):
    results = [
        result(
            "a", 1, params={"k": [1, 2]}, samples=[[0.00121, 0.5], [3e-9]], bytes_moved=8, clocks={"sm": 1}
        ),
        {"name": "b", "status": "failed", "error": "no"},
    ]
    sent = document(2, 1, results, id="a/../b?c#d\n", group="g", shard="1/2", versions={"torch": "2"})
    sent |= {"base": side(1, None, results), "machine": H100 | {"clocks": {"sm": 2}, "copy_bytes_per_s": 9}}
    store.add_run(as_run(sent))
    found = get(client, f"runs/{quote(sent['id'], safe='')}")
    assert parse_run(json.dumps(found)) == as_run(sent)


def test_short_samples_are_the_same_32_bit_floats():
    values = (10 ** np.random.default_rng(0).uniform(-24, 24, 50_000)).astype(np.float32)
    assert (shortest(values).astype(np.float32) == values).all()
    typed = [float(f"{value:.6g}") for value in values if 1e-15 < value < 1e15]
    assert shortest([0, *typed]).tolist() == [0, *typed]


def test_withdraw_reinstate_and_delete(client, store):
    for label, time_us in ((1, 100), (2, 200)):
        add(store, label, label - 1, time_us, id=str(label))

    def change(method, **body):
        return client.request(method, "/api/v1/runs/2?project=p", json=body or None)

    def points():
        return len(get(client, "history")["series"][0]["points"])

    assert (change("PATCH", withdrawn=True).json()["withdrawn"], points()) == (True, 1)
    assert [run["id"] for run in get(client, "runs", withdrawn=True)["runs"]] == ["2"]
    assert [row["run"] for row in get(client, "results")["results"]] == ["1"]
    assert (change("PATCH", withdrawn=False).json()["withdrawn"], points()) == (False, 2)
    assert (change("DELETE").status_code, points()) == (200, 1)
    assert (change("PATCH", withdrawn=False).status_code, change("GET").status_code) == (409, 404)


def test_series_are_filtered_archived_and_restored(client, store):
    for label, day, results in ((1, 1, matrix(1)), (2, 20, matrix(2)[:40])):
        add(store, label, None, results, commit={"sha": sha(label), "time": f"2026-01-{day:02}T00:00:00Z"})

    def change(archived, **query):
        return client.patch("/api/v1/series", params={"project": "p", **query}, json={"archived": archived})

    found = get(client, "series", impl="mine", param=["dtype=bfloat16", "stride=2"], limit=1, offset=1)
    assert (found["total"], found["series"][0]["params"]["layout"]) == (12, "channels_last")
    assert change(True).status_code == 422
    assert change(True, idle_days=10).json() == {"changed": 8}
    assert change(True, impl="torch").json() == {"changed": 20}
    for path in ("series", "history"):
        assert [get(client, path, archived=archived)["total"] for archived in (False, True)] == [20, 28]
    assert change(False).json() == {"changed": 28}


def test_a_history_is_the_same_in_pieces_and_as_csv(client, store, monkeypatch):
    for label in (1, 2):
        add(store, label, label - 1, matrix(label)[:5])
    whole = get(client, "history")
    monkeypatch.setattr(series_routes, "_POINTS_AT_ONCE", 4)
    assert get(client, "history") == whole
    rows = get(client, "history", format="csv")
    assert [(row["params.layout"], row["sha"], float(row["value"])) for row in rows] == [
        (series["params"]["layout"], point["commit"]["sha"], point["value"])
        for series in whole["series"]
        for point in series["points"]
    ]
    assert len(rows) == 10


def test_comparisons_by_device_group_and_machine(client, store):
    add(store, 1, None, {"a": 100, "b": 100}, machine=H100)
    add(store, 2, 1, {"a": 200}, machine=H100, group="job")
    add(store, 2, 1, {"b": 100}, machine=H100, group="job")
    add(store, 2, 1, {"a": 100, "b": 50}, machine=H200)

    def summary(**query):
        return get(client, "compare", **query)["summary"]

    assert summary(group="job") == summary(head="main", device="H100") == {"regressed": 1, "unchanged": 1}
    assert summary(head="main", device="H200") == {"added": 2}
    assert summary(head="main", device="H200", base_device="H100") == {"improved": 2}
    unclear = client.get("/api/v1/compare?project=p&head=main&base_device=H100")
    assert (unclear.status_code, unclear.json()["error"]["place"]) == (422, "machine")


def test_filters_on_a_comparison_leave_its_summary_and_the_next_answer_whole(client, store):
    add(store, 1, None, matrix(1))
    add(store, 2, 1, matrix(2, slowdown=1.5))
    whole = get(client, "compare", head="main")
    found = get(client, "compare", head="main", param="dtype=bfloat16", offset=5, limit=2)
    assert [case["verdict"] for case in found["cases"]] == ["regressed", "unchanged"]
    assert found["summary"] == whole["summary"]
    rows = get(client, "compare", head="main", verdict=["regressed", "wrong"], format="csv")
    assert [row["params.layout"] for row in rows] == ["channels_last"] * 6
    assert get(client, "compare", head="main", name="other")["cases"] == []
    assert get(client, "compare", head="main") == whole


def test_pages_of_results_hold_each_once_and_nothing_that_came_later(client, store):
    for label in (1, 2, 3):
        add(store, label, label - 1, matrix(label)[:12])
    add(store, 4, 3, matrix(4)[:2])
    filters = [({"impl": "mine"}, 19), ({"param": ["shape=1x64x224x224", "layout=contiguous"]}, 6)]
    filters += [({"param": "stride=2"}, 38), ({"commit": sha(2)[:5]}, 12), ({}, 38)]
    for query, count in filters:
        whole, page = (get(client, "results", limit=limit, **query) for limit in (1000, 5))
        if not query:
            add(store, 5, 4, 100)
        rows = page["results"]
        while page["next"]:
            page = get(client, "results", limit=5, cursor=page["next"], **query)
            rows += page["results"]
        assert (len(rows), rows) == (count, whole["results"])


def test_no_cell_of_any_table_is_a_formula(client, store):
    evil = "=cmd()"
    results = [result(evil, 1, impl="@sum(1)", params={"+a": "-1+1", "b": "\t=1", "padding": -1}, unit=" =1")]
    commit = {"sha": sha(1), "subject": evil, "branch": evil}
    add(store, 1, None, results, id=evil, machine={"name": evil}, commit=commit, group=evil)
    for path in ("machines", "commits", "runs", "series", "history", "results", "compare"):
        (row,) = get(client, path, format="csv", **({"run": evil} if path == "compare" else {}))
        assert "'=cmd()" in row.values()
        risky = [cell for cell in (*row, *row.values()) if cell.lstrip().startswith(("=", "+", "-", "@"))]
        assert risky == (["-1"] if "params.padding" in row else []), path


def test_health_and_metrics(client):
    assert client.post("/api/v1/runs", json=document(1, None, matrix(1), project="secret")).is_success
    for url in ("/api/v1/runs/secret?project=secret", "/secret", "/static/secret", "/healthz", "/readyz"):
        client.get(url)
    client.request("SECRET", "/")
    text = client.get("/metrics").text
    assert "poolbench_results_stored_total 48.0" in text
    for route, status in (("read_run", 404), ("live", 200), ("ready", 200)):
        assert f'poolbench_requests_total{{method="GET",route="{route}",status="{status}"}} 1.0' in text
    assert "secret" not in text.lower()
