"""A branch's status: bad news stands until the same case on the same machine is cleared."""

import re

import numpy as np
import pytest
from service_kit import add, result, sha, side

from poolservice.archiving import set_archived
from poolservice.browsing import Selection
from poolservice.compare import machine_report
from poolservice.status import branch_status
from poolservice.status.levels import Levels
from poolservice.store import open_store

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
GPU = {"name": "gpu"}
BADGES = {"clean": "#1a7f37", "undecided": "#9a6700", "unmeasured": "#6a737d"}


def broken(status, **others):
    return [result("a", 1, status=status), *(result(name, time) for name, time in others.items())]


def commits(store, values, start=0, **fields):
    return [add(store, n, n - 1, value, noise=0.002, **fields) for n, value in enumerate(values, start)]


def pair(store, base, before, head, after, **fields):
    shared = {"noise": 0.002, "processes": 8}
    told = [(n, n - 1) for n in range(head)] if isinstance(head, int) else []
    parent = head - 1 if told else base
    base_side = side(base, base - 1, before, **shared)
    return add(store, head, parent, after, base=base_side, ancestors=told, **shared, **fields)


@pytest.fixture
def status(client):
    """Ask the API, and hold the badge and the Overview to its answer."""

    def ask(**query):
        query["project"] = "p"
        found = client.get("/api/v1/status", params=query).raise_for_status().json()
        assert BADGES.get(found["state"], "#c4291c") in client.get("/badge.svg", params=query).text
        if "branch" not in query:
            assert re.findall(r'data-state="(\w+)"', client.get("/").text) == [found["state"]]
        return found

    return ask


def standing(found):
    return [
        (machine["name"], case["name"], case["verdict"], case["since"]["sha"])
        for machine in found["machines"]
        for case in machine["cases"]
    ]


@pytest.mark.parametrize("fault", ["wrong", "failed"])
def test_a_fault_stands_until_its_case_works_on_its_machine_and_branch(store, status, fault):
    commits(store, [{"a": 100, "b": 100}] * 6)
    commits(store, [{"a": 100, "b": 100}, *[broken(fault, b=100)] * 2, {"b": 100}, {"b": 100}], machine=GPU)
    add(store, "pr", 4, 100, branch="pr", machine=GPU)
    add(store, 4, 3, 100, dirty=True, machine=GPU)
    pair(store, 5, 100, "other pr", 100, branch="pr", machine=GPU)
    found = status()
    assert (found["state"], standing(found)) == ("broken", [("gpu", "a", fault, sha(1))])
    assert [(m["state"], m["commit"]["sha"]) for m in found["machines"]] == [
        ("broken", sha(4)),
        ("clean", sha(5)),
    ]
    assert found["headline"] == f"1 case {fault} on gpu."
    commits(store, [{"a": 100, "b": 100}], 5, machine=GPU)
    assert status()["state"] == "clean"


def test_a_wrong_base_of_a_pull_request_breaks_the_branch_and_a_failed_one_does_not(store, status):
    commits(store, [100, 100])
    for base, fault, state in ((2, "failed", "clean"), (3, "wrong", "broken")):
        pair(store, base, broken(fault), f"pr {base}", 100, branch="pr")
        found = status()
        assert (found["state"], found["machines"][0]["commit"]["sha"]) == (state, sha(1))


@pytest.mark.parametrize("better", ["lower", "higher"])
def test_a_regression_stands_through_equally_slow_commits_until_the_case_is_back(store, status, better):
    def measure(costs, start):
        levels = [100 * cost ** (1 if better == "lower" else -1) for cost in costs]
        commits(
            store, [[result("a", level, noise=0.002, unit="x", better=better)] for level in levels], start
        )

    measure([1, 2, 2], 0)
    found = status()
    assert (found["state"], found["open_alerts"], found["machines"][0]["outcome"]) == (
        "regressed",
        0,
        "clean",
    )
    assert found["machines"][0]["cases"][0]["ratio"] == pytest.approx(2 if better == "lower" else 0.5)
    measure([2] * 25 + [1.3], 3)
    assert standing(status()) == [("ci", "a", "regressed", sha(1))]
    measure([1.01, 1.01], 29)
    assert status()["state"] == "clean"


def test_a_lucky_base_does_not_keep_the_branch_red(store, status):
    commits(store, [100] * 18 + [95, 100])
    assert standing(status()) == [("ci", "a", "regressed", sha(19))]
    commits(store, [100], 20)
    assert status()["state"] == "clean"


def test_a_pull_request_does_not_wipe_main(store, status):
    commits(store, [100, 200])
    pair(store, 2, 200, "pr", 100, branch="pr")
    assert standing(status()) == [("ci", "a", "regressed", sha(1))]


@pytest.mark.parametrize(
    ("later", "state"),
    [
        ([(2, 200, 3, 200)], "regressed"),
        ([(0, 200, 3, 200)], "regressed"),
        ([(3, 400, 4, 200)], "regressed"),
        ([(2, 200, 3, 150)], "regressed"),
        ([(1, 100, 4, 100)], "clean"),
        ([(2, 200, 3, 200), (3, 200, 4, 100)], "clean"),
    ],
)
def test_pairs_clear_a_regression_only_if_they_lead_back_to_its_base(store, status, later, state):
    for step in [(1, 100, 2, 200), *later]:
        pair(store, *step)
    assert status()["state"] == state


def test_a_plain_run_at_the_old_level_clears_what_a_pair_found(store, status):
    commits(store, [100, 100])
    pair(store, 1, 100, 2, 200)
    commits(store, [100], 3)
    assert status()["state"] == "clean"


def decide(client, state):
    alerts = client.get("/api/v1/alerts", params={"project": "p", "state": "open"}).json()["alerts"]
    (alert,) = alerts
    client.patch(f"/api/v1/alerts/{alert['id']}?project=p", json={"state": state}).raise_for_status()


def test_a_decision_clears_what_it_covers_and_no_later_slowdown(store, client, status):
    commits(store, [100] * 10 + [110] * 3)
    assert (status()["state"], status()["open_alerts"]) == ("regressed", 1)
    decide(client, "acknowledged")
    assert status()["state"] == "regressed"
    client.patch("/api/v1/alerts/1?project=p", json={"state": "accepted"}).raise_for_status()
    assert (status()["state"], status()["open_alerts"]) == ("clean", 0)
    commits(store, [150], 13)
    assert standing(status()) == [("ci", "a", "regressed", sha(13))]


def test_dismissing_or_archiving_clears_a_case_that_is_no_longer_measured(store, client, status):
    for machine in ("ci", "gpu"):
        values = [{"a": 100, "b": 100}, broken("failed", b=100), {"b": 100}, {"b": 100}]
        commits(store, values, machine={"name": machine})
    set_archived(store, "p", Selection(machine="gpu"), True)
    assert standing(status()) == [("ci", "a", "failed", sha(1))]
    decide(client, "dismissed")
    assert status()["state"] == "clean"


@pytest.mark.parametrize("fault", ["wrong", "failed"])
@pytest.mark.parametrize("paired", [True, False])
def test_a_fault_in_a_rerun_does_not_take_a_regression_along_when_it_goes(store, status, fault, paired):
    for head in (200, broken(fault)):
        if paired:
            pair(store, 1, 100, 2, head)
        else:
            commits(store, [100, head], 1)
    assert standing(status()) == [("ci", "a", fault, sha(2))]
    pair(store, 2, 200, 3, 200)
    assert standing(status()) == [("ci", "a", "regressed", sha(2))]


def test_a_failure_in_a_pair_is_cleared_by_a_run_with_nothing_to_compare(store, status):
    pair(store, 1, broken("failed"), 2, broken("failed"))
    commits(store, [100], 2)
    assert status()["machines"][0]["outcome"] == "undecided"


def test_a_failure_is_cleared_by_a_pair_with_nothing_to_compare(store, status):
    commits(store, [100, 100, broken("failed")])
    pair(store, 0, broken("failed"), 2, 100)
    assert status()["machines"][0]["outcome"] == "undecided"


def test_a_regression_against_each_base_is_followed(store, status):
    pair(store, 1, 100, 3, 400)
    pair(store, 2, 200, 3, 400)
    pair(store, 3, 400, 4, 200)
    assert standing(status()) == [("ci", "a", "regressed", sha(3))]


def test_a_wrong_answer_clears_no_regression_by_being_fast(store, client, status):
    pair(store, 1, 100, 2, 200)
    pair(store, 2, 200, 3, 100)
    commits(store, [broken("wrong")], 3)
    decide(client, "dismissed")
    assert standing(status()) == [("ci", "a", "regressed", sha(2))]


def test_dismissing_a_failure_leaves_the_wrong_answer_before_it(store, client, status):
    commits(store, [100, 100])
    pair(store, 1, broken("wrong"), "pr", 100, branch="pr")
    commits(store, [broken("failed")], 2)
    decide(client, "dismissed")
    assert standing(status()) == [("ci", "a", "wrong", sha(1))]


def test_a_decision_covers_a_branch_that_grew_from_where_its_fault_turns_out_to_begin(store, client, status):
    commits(store, [{"a": 100, "b": 100}, {"b": 100}, broken("failed", b=100)])
    decide(client, "accepted")
    commits(store, [broken("failed", b=100)], 1)
    add(store, "pr", 1, {"b": 100}, branch="pr")
    assert standing(status(branch="pr")) == []


def test_an_open_alert_is_never_beside_a_green_badge(store, status):
    commits(store, [100 * 1.005**n for n in range(40)])  # No single commit regresses.
    found = status()
    assert (found["state"], found["open_alerts"]) == ("regressed", 1)
    assert [case[:3] for case in standing(found)] == [("ci", "a", "regressed")]


def test_before_a_scan_the_status_is_not_clean_and_claims_no_count_of_alerts(store, status):
    commits(store, [100] * 3)
    found = branch_status(store, "p")
    assert (found.state, found.open_alerts) == ("undecided", None)
    assert (status()["state"], status()["open_alerts"]) == ("clean", 0)


def test_a_narrow_or_first_commit_is_undecided(store, status):
    commits(store, [dict.fromkeys("abcdef", 100)])
    assert status()["headline"] == "Undecided on ci: there is no baseline."
    commits(store, [dict.fromkeys("abcdef", 100), 100], 1)
    assert status()["headline"] == "Undecided on ci: 5 of 6 cases are missing from the head."
    pair(store, 2, 100, 3, 100)
    assert status()["headline"] == "Undecided on ci: only 1 of the usual 6 cases were measured."


def test_another_branch_has_a_status_of_its_own(store, status):
    add(store, "topic", 0, broken("wrong"), branch="topic", default_branch="main")
    assert [status(**query)["state"] for query in ({}, {"branch": "topic"}, {"branch": "nosuch"})] == [
        "unmeasured",
        "broken",
        "unmeasured",
    ]


def test_a_force_push_or_a_withdrawal_takes_its_bad_news_along(store, status):
    *_, slow = commits(store, [100, 100, 200])
    store.withdraw_run("p", slow.id)
    assert status()["state"] == "clean"
    store.reinstate_run("p", slow.id)
    assert status()["state"] == "regressed"
    add(store, "amended", 1, 100)
    assert status()["state"] == "clean"


def test_only_the_latest_commit_and_lasting_rises_are_judged_and_each_only_once(store, monkeypatch):
    commits(store, [100] * 20 + [300] + [100] * 20 + [200] * 20)
    judged, judge = [], machine_report.findings_of
    monkeypatch.setattr(
        machine_report, "findings_of", lambda *given: judged.append(given[-1].runs[0].sha) or judge(*given)
    )
    branch_status(store, "p")
    commits(store, [200], 61)
    branch_status(store, "p")
    assert judged == [sha(41), sha(60), sha(61)]


def test_noise_leaves_little_standing_and_skipping_commits_misses_nothing(store, database_url, monkeypatch):
    rng = np.random.default_rng(0)
    for n in range(40):
        # Heavy tails within a run, and a shift of each whole run that its processes cannot show.
        logs = 0.01 * rng.standard_t(3, (60, 5, 1)) + 0.01 * rng.standard_t(3, (60, 1, 1))
        logs[:2] += 0.3 * (n >= np.array([3, 25]))[:, None, None]
        add(
            store, n, n - 1, [{"name": str(i), "samples": np.exp(own).tolist()} for i, own in enumerate(logs)]
        )
    (machine,) = branch_status(store, "p").machines
    assert {(case.name, case.since.sha) for case in machine.cases if case.since.sha != sha(39)} == {
        ("0", sha(3)),
        ("1", sha(25)),
    }
    monkeypatch.setattr(Levels, "places_that_rose", lambda _: set(range(40)))
    with open_store(database_url) as afresh:
        assert branch_status(afresh, "p").machines[0].cases == machine.cases


def command(base, head):
    return f"run `poolbench compare {sha(base)[:7]} {sha(head)[:7]}`"


def test_commits_that_no_comparison_spans_keep_a_branch_undecided(store, status):
    commits(store, [100] * 3)
    pair(store, 3, 300, 4, 300)
    pair(store, 4, 300, 5, 300)
    found = status()
    assert found["state"] == "undecided"
    assert command(2, 3) in found["headline"]
    pair(store, 4, 300, "pr", 300, branch="pr")
    assert status(branch="pr")["state"] == "clean"
    pair(store, 2, 100, 3, 300)
    assert standing(status()) == [("ci", "a", "regressed", sha(3))]


@pytest.mark.parametrize("second", ["narrow", "too short", "broken"])
def test_a_pair_that_did_not_settle_a_case_is_not_forgotten_at_the_next_commit(store, status, second):
    both = {"a": 100, "b": 100}
    pair(store, 0, both, 1, both)
    if second == "too short":
        add(store, 2, 1, both, processes=1, base=side(1, 0, both, processes=1))
    else:
        head = [result("b", 100, processes=8), *[result("a", 1, status="failed")] * (second == "broken")]
        pair(store, 1, {"b": 100}, 2, head)
    pair(store, 2, both, 3, both)
    assert status()["state"] == "undecided"
    pair(store, 1, both, 3, both)
    assert status()["state"] == "clean"


@pytest.mark.parametrize("way_out", ["back", "pair", "accepted"])
def test_an_unproven_rise_is_not_forgotten_at_the_next_commit(store, client, status, way_out):
    commits(store, [100])
    commits(store, [145], 1, processes=1)
    commits(store, [145], 2)
    found = status()
    assert (found["state"], found["machines"][0]["outcome"]) == ("undecided", "clean")
    assert command(0, 1) in found["headline"]
    if way_out == "back":
        commits(store, [100], 3)
    elif way_out == "pair":
        pair(store, 0, 145, 1, 145)
    else:
        accept(client, 0, 1, ratio=1.45)
    assert status()["state"] == "clean"


def test_a_case_that_returns_slower_after_a_long_absence_is_no_new_case(store, status):
    commits(store, [{"a": 100, "b": 100}, *[{"b": 100}] * 24, {"a": 400, "b": 100}])
    assert command(0, 25) in status()["headline"]


@pytest.mark.parametrize("how", ["accepted", "archived"])
def test_a_clean_headline_counts_the_faults_that_were_waived(store, client, status, how):
    commits(store, [{"a": 100, "b": 100}, broken("wrong", b=100)])
    if how == "accepted":
        accept(client, 0, 1, verdict="wrong")
    else:
        client.patch("/api/v1/series?project=p&name=a", json={"archived": True}).raise_for_status()
    assert "apart from 1 wrong or failed case" in status()["headline"]


def test_the_branch_that_the_status_names_can_be_compared(store, client, status):
    commits(store, [100, 200], branch=None)
    found = client.get("/api/v1/compare", params={"project": "p", "head": status()["branch"]})
    assert found.json()["outcome"] == "regressed"


def accept(client, base, head, **fields):
    case = {"name": "a", "impl": "mine", "params": {}, "machine": "ci", "device": "cpu", **fields}
    sent = {"base": sha(base), "commit": sha(head), "cases": [case]}
    alert = client.post("/api/v1/alerts?project=p", json=sent).raise_for_status().json()["alert"]
    client.patch(f"/api/v1/alerts/{alert['id']}?project=p", json={"state": "accepted"}).raise_for_status()
