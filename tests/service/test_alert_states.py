"""States and notes, through the API and the command line, and what makes the detector run."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import pytest
from alert_kit import alerts_of, confirm, confirmation, measure, outline
from service_kit import sha
from typer.testing import CliRunner

from poolbench.cli import app
from poolservice.alert_format import StateChange
from poolservice.alerts import change_state, list_alerts, reading, refreshing
from poolservice.store import open_store
from poolservice.store.transfer import copy_database

ON_SQLITE = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
STEP = [100] * 8 + [130] * 3
P = {"project": "p"}


def decide(store, state, note=None):
    return change_state(store, "p", alerts_of(store)[0].id, StateChange(state=state, note=note))


@pytest.fixture
def scanned(monkeypatch):
    """The id of each machine that the detector looks at."""
    machine_ids, scanner = [], refreshing.Scanner

    def counting(follower, *others):
        machine_ids.append(follower.timeline.machine_id)
        return scanner(follower, *others)

    monkeypatch.setattr(refreshing, "Scanner", counting)
    return machine_ids


@ON_SQLITE
@pytest.mark.parametrize(
    ("values", "state"),
    [([100, 100, 100, 77, 100, 100, 100], "open"), ([77, 77, 77, 100, 130, 100, 100, 100], "fixed")],
)
def test_a_reported_slowdown_right_after_another_change_has_its_own_old_level(store, values, state):
    measure(store, values, noise=0.002)
    confirm(store, 3, 4)
    assert (4, state, "a") in outline(store)


def test_accepted(store, tmp_path, database_url):
    measure(store, STEP)
    decide(store, "accepted", "The price of the NaN fix.")
    measure(store, [130] * 10, 11)
    assert outline(store) == [(8, "accepted", "a")]
    measure(store, [150] * 3, 21)
    new, old = alerts_of(store)
    assert (new.state, old.state, old.note) == ("open", "accepted", "The price of the NaN fix.")
    assert (new.cases[0].base_value, new.cases[0].head_value) == pytest.approx((130e-6, 150e-6), rel=0.02)

    copy_database(database_url, f"sqlite:///{tmp_path}/copy.db")
    with open_store(f"sqlite:///{tmp_path}/copy.db") as copy:
        assert alerts_of(copy) == [new, old]


@ON_SQLITE
def test_fixed_sets_itself_and_a_second_regression_is_a_new_alert(store):
    measure(store, STEP)
    decide(store, "acknowledged", "Mine.")
    measure(store, [112] * 5, 11)
    assert outline(store) == [(8, "acknowledged", "a")]
    measure(store, [100] * 6, 16)
    (alert,) = alerts_of(store)
    assert (alert.state, alert.fixed_by.sha, alert.note) == ("fixed", sha(16), "Mine.")
    measure(store, [130] * 4, 22)
    assert outline(store) == [(22, "open", "a"), (8, "fixed", "a")]


def test_old_series(store):
    runs = measure(store, [{"a": value, "b": value} for value in [100] * 10 + [130] * 2])
    alert = decide(store, "acknowledged", "Odd.")
    ids = [case.series_id for case in sorted(alert.cases, key=lambda case: case.name)]
    store.set_archived("p", ids[:1], True)
    assert outline(store) == [(10, "acknowledged", "b")]
    store.set_archived("p", ids, True)
    assert (outline(store), list_alerts(store, "p").series.watched) == ([], 0)
    store.set_archived("p", ids, False)
    assert outline(store) == [(10, "acknowledged", "ab")]

    store.withdraw_run("p", runs[-1].id)
    assert outline(store) == []
    store.reinstate_run("p", runs[-1].id)
    assert [(found.id, found.note) for found in alerts_of(store)] == [(alert.id, "Odd.")]


def test_many_readers_and_two_servers_make_one_alert(store, database_url, scanned):
    measure(store, STEP)
    with open_store(database_url) as other, ThreadPoolExecutor(6) as pool:
        found = list(pool.map(alerts_of, [store, other] * 3))
    assert [[alert.id for alert in alerts] for alerts in found] == [[1]] * 6
    assert len(scanned) <= 2


@ON_SQLITE
def test_only_machines_with_new_runs_are_scanned(store, scanned):
    for name in ("ci", "other"):
        measure(store, [100] * 5, machine={"name": name})
    alerts_of(store)
    measure(store, [100], 5, branch="topic")
    alerts_of(store)
    measure(store, [100], 4, machine={"name": "other"})
    alerts_of(store)
    assert scanned == [1, 2, 2]


@ON_SQLITE
def test_a_scan_holds_no_lock_and_loses_no_write_that_came_meanwhile(store):
    measure(store, [{"a": value, "b": 100} for value in STEP])
    writes = [lambda: measure(store, [{"a": 130, "b": 100}], 11), lambda: confirm(store, 9, 10, "b")]
    refreshing.refresh(store, "p", pause=lambda: writes and writes.pop()())
    assert outline(store) == [(10, "open", "b"), (8, "open", "a")]


@ON_SQLITE
def test_a_regression_that_returns_soon_after_a_late_fix_is_a_new_alert(store):
    measure(store, [100] * 8 + [130] * 15)
    decide(store, "acknowledged")
    measure(store, [100] * 6 + [130] * 4, 23)
    assert outline(store) == [(29, "open", "a"), (8, "fixed", "a")]


def test_a_decision_made_during_a_scan_holds_its_alert_in_place(store):
    measure(store, STEP, every=3)
    (alert,) = alerts_of(store)
    measure(store, [130], 22)
    changes = [StateChange(state="accepted", version=alert.version)]
    refreshing.refresh(store, "p", pause=lambda: changes and change_state(store, "p", 1, changes.pop()))
    assert outline(store) == [(24, "accepted", "a")]


@ON_SQLITE
def test_callers_who_wait_for_a_scan_hold_up_no_other_reader(store, local_url, monkeypatch):
    began, may_end, scanner = Event(), Event(), refreshing.Scanner

    def stalling(*arguments):
        began.set()
        assert may_end.wait(60)
        return scanner(*arguments)

    monkeypatch.setattr(refreshing, "Scanner", stalling)
    measure(store, STEP)
    with httpx.Client(base_url=local_url, params=P, timeout=30) as client, ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(client.get, "/api/v1/alerts") for _ in range(8)]
        try:
            assert began.wait(30)
            assert client.get("/api/v1/runs").json()["total"] == len(STEP)
            stored = client.get("/api/v1/alerts", params={"wait": False}).json()
            assert (stored["pending"], stored["total"]) == (True, 0)
            assert "Still looking for changes" in client.get("/alerts").text
        finally:
            may_end.set()
        replies = [reply.result().json() for reply in waiting]
    assert {(reply["pending"], reply["total"]) for reply in replies} == {(False, 1)}


def test_the_api(store, client, monkeypatch):
    measure(store, [{"a": value, "b": value} for value in STEP + [130] * 4 + [170] * 3])
    listed = client.get("/api/v1/alerts", params=P).json()
    assert [(a["commit"]["sha"], a["state"], len(a["cases"])) for a in listed["alerts"]] == [
        (sha(15), "open", 2),
        (sha(8), "open", 2),
    ]
    path = f"/api/v1/alerts/{listed['alerts'][1]['id']}"
    for _ in range(2):
        changed = client.patch(path, params=P, json={"state": "accepted", "note": "<b>fine</b>"}).json()
    assert [(e["state"], e["note"], e["author"]) for e in changed["events"]] == [
        ("accepted", "<b>fine</b>", "tests")
    ]
    assert client.get(path, params=P).json() == changed

    def commits(**query):
        found = client.get("/api/v1/alerts", params=P | query).json()
        assert found["states"] == {"open": 1, "accepted": 1}
        return found["total"], [(alert["commit"]["sha"], len(alert["cases"])) for alert in found["alerts"]]

    assert commits(state=["accepted", "fixed"]) == (1, [(sha(8), 2)])
    assert commits(limit=1, offset=1, cases=1) == (2, [(sha(8), 1)])
    assert commits(series=999) == (0, [])
    assert len(client.get("/api/v1/alerts", params=P | {"format": "csv"}).text.splitlines()) == 5

    recorded = [client.post("/api/v1/alerts", params=P, json=confirmation(2, 3)) for _ in range(2)]
    assert [reply.status_code for reply in recorded] == [201, 200]
    cases = client.get("/api/v1/alerts/cases", params=P | {"base": sha(2), "head": sha(7)}).json()["cases"]
    assert [(case["name"], case["confirmed"]) for case in cases] == [("a", True)]
    monkeypatch.setattr(reading, "CASES_PER_PAGE", 3)
    assert [len(alert.cases) for alert in alerts_of(store)] == [1, 1, 1]


@ON_SQLITE
def test_the_api_refuses(store, client):
    measure(store, STEP)
    measure(store, [100], project="q")
    path = f"/api/v1/alerts/{alerts_of(store)[0].id}"
    for body in ({"state": "fixed"}, {}, {"status": "accepted"}, {"note": "x" * 8001}, {"note": "\0"}):
        assert client.patch(path, params=P, json=body).status_code == 422
    assert client.post("/api/v1/alerts", params=P, json=confirmation(2, 3, ratio=0.9)).status_code == 422
    refused = client.patch("/api/v1/alerts/cases", params=P, json={"note": "x"})
    assert (refused.status_code, refused.headers["allow"]) == (405, "GET")
    assert client.patch(path, params={"project": "q"}, json={"note": "x"}).status_code == 404
    for narrowed in ({"read_only": True}, {"project": "q"}):
        headers = {"Authorization": f"Bearer {store.create_token(str(narrowed), **narrowed)}"}
        assert client.patch(path, params=P, json={"note": "x"}, headers=headers).status_code == 403
        assert (
            client.post("/api/v1/alerts", params=P, json=confirmation(2, 3), headers=headers).status_code
            == 403
        )
    assert alerts_of(store)[0].events == []


@ON_SQLITE
def test_the_commands(store, database_url):
    def run(*words):
        return (
            CliRunner().invoke(app, ["alerts", *words, "--db", database_url], catch_exceptions=False).stdout
        )

    measure(store, [{"[red]a\x1b": value} for value in STEP])
    assert run("list").startswith("1 open: [red]a\\x1b regressed (+")
    assert run("set", "1", "accepted", "--note", "Worth it").startswith("1 accepted: ")
    assert json.loads(run("list", "--state", "open", "--json"))["total"] == 0
    shown = run("show", "1")
    assert "accepted: Worth it" in shown
    assert "\x1b" not in shown
