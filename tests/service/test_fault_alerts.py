"""Wrong and failed cases alert at once, and are fixed when they work again."""

import pytest
from alert_kit import LABELS, alerts_of, confirm, fault, measure, outline
from service_kit import add, result, sha, side

from poolservice.alert_format import StateChange
from poolservice.alerts import change_state
from poolservice.alerts import timeline as timelines
from poolservice.store import alerts as stored

ON_SQLITE = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
WRONG, FAILED = [fault("a")], [fault("a", "failed")]


def test_a_wrong_case_alerts_until_that_case_works_on_that_machine(store):
    measure(store, [{"a": 100, "b": 100}, [*WRONG, result("b", 100)], WRONG])
    (alert,) = alerts_of(store)
    assert (alert.headline, alert.base.sha) == (f"a went wrong at {sha(1)[:7]}.", sha(0))
    measure(store, [{"b": 100}], 3)
    measure(store, [100], 3, machine={"name": "other"})
    measure(store, [100], 2, seed="a rerun")
    add(store, "topic", 3, 100, branch="topic")
    add(store, "pull", 3, 100, branch="pull", base=side(3, 2, 100))
    add(store, 3, 2, 100, dirty=True)
    assert outline(store) == [(1, "open", "a")]
    measure(store, [100, WRONG], 4)
    assert outline(store) == [(5, "open", "a"), (1, "fixed", "a")]
    assert alerts_of(store)[1].notes == [f"Working again since {sha(4)[:7]}."]


@ON_SQLITE
def test_a_failure_is_also_fixed_by_a_rerun_and_the_latest_run_decides(store):
    measure(store, [100, FAILED])
    states = []
    for rerun in (FAILED, 100, FAILED):
        measure(store, [rerun], 1)
        states += [(alert.id, alert.state) for alert in alerts_of(store)]
    assert states == [(1, "open"), (1, "fixed"), (1, "open")]


@ON_SQLITE
def test_only_subjects_of_the_default_branch_alert_and_of_a_pair_only_the_head(store):
    add(store, "first", None, WRONG, branch="topic", default_branch="main")
    assert outline(store) == []
    measure(store, [100, [result("a", 100), fault("a") | {"impl": "torch"}]])
    add(store, "pull", 1, WRONG, branch="pull", base=side(1, 0, FAILED))
    assert outline(store) == []
    add(store, 2, 1, WRONG, base=side(1, 0, 100))
    assert outline(store) == [(2, "open", "a")]
    add(store, 3, 2, 100, base=side(2, 1, WRONG))
    assert outline(store) == [(2, "fixed", "a")]


@ON_SQLITE
def test_a_case_that_never_worked_alerts_even_at_the_first_commit(store):
    add(store, 0, None, FAILED)
    (alert,) = alerts_of(store, commit=sha(0))
    assert (alert.headline, alert.base.sha) == (f"a failed at {sha(0)[:7]}.", sha(0))


@ON_SQLITE
def test_each_verdict_has_its_own_alert_and_its_own_decision(store):
    measure(store, [{"a": 100, "b": 100}, [*FAILED, fault("b")]])
    assert [alert.summary for alert in alerts_of(store)] == [{"failed": 1}, {"wrong": 1}]
    change_state(store, "p", 1, StateChange(state="dismissed"))
    measure(store, [FAILED, WRONG], 2)
    measure(store, [FAILED], 1, machine={"name": "other"})
    assert outline(store) == [(3, "open", "a"), (1, "dismissed", "a"), (1, "open", "b"), (1, "open", "a")]


@ON_SQLITE
def test_late_runs_and_bisection_narrow_and_split_an_untouched_alert(store):
    measure(store, [dict.fromkeys("abc", 100), [fault(name) for name in "abc"]], every=8)
    assert [(LABELS[alert.base.sha], alert.commits) for alert in alerts_of(store)] == [(0, 8)]
    measure(store, [[fault("a"), result("b", 100), result("c", 100)]], 4)
    assert outline(store) == [(8, "open", "bc"), (4, "open", "a")]
    assert not confirm(store, 5, 6, "bc", verdict="wrong", ratio=None).new
    assert [(alert.id, LABELS[alert.commit.sha]) for alert in alerts_of(store)] == [(1, 6), (2, 4)]


@ON_SQLITE
def test_a_withdrawn_run_takes_its_fault_along_and_leaves_no_decision_for_the_next(store):
    runs = measure(store, [100, WRONG, WRONG])
    change_state(store, "p", alerts_of(store)[0].id, StateChange(state="accepted"))
    store.withdraw_run("p", runs[1].id)
    assert outline(store) == [(2, "open", "a")]
    store.withdraw_run("p", runs[2].id)
    assert outline(store) == []


@ON_SQLITE
def test_two_faults_are_one_without_the_good_run_between_them(store):
    runs = measure(store, [WRONG, 100, WRONG])
    assert outline(store) == [(2, "open", "a"), (0, "fixed", "a")]
    store.withdraw_run("p", runs[1].id)
    assert outline(store) == [(0, "open", "a")]
    store.reinstate_run("p", runs[1].id)
    assert [(alert.id, alert.state) for alert in alerts_of(store)] == [(2, "open"), (1, "fixed")]


@ON_SQLITE
def test_a_fault_outlives_the_commits_that_are_read(store, monkeypatch):
    monkeypatch.setattr(timelines, "_COMMITS_RANGE", (4, 4))
    measure(store, [100, WRONG])
    for start in range(2, 10, 2):
        assert outline(store) == [(1, "open", "a")]
        measure(store, [WRONG] * 2, start)
    measure(store, [100], 10)
    assert outline(store) == [(1, "fixed", "a")]


@ON_SQLITE
def test_faults_are_found_without_reading_every_result(store):
    measure(store, [100, WRONG])
    with store.reader() as reader:
        driver, statements = reader.connection.connection.driver_connection, []
        driver.set_trace_callback(statements.append)
        assert stored.faults(reader.connection, [1, 2]) == {(2, "wrong"): [1]}
        assert "ix_results_faults" in str(driver.execute(f"EXPLAIN QUERY PLAN {statements[0]}").fetchall())
