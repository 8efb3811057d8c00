"""A decision covers what the person saw. Anything larger, later or in other cases is another alert."""

import numpy as np
import pytest
from alert_kit import LABELS, alerts_of, confirm, events, measure, outline, receiving
from service_kit import add, sha

from poolservice.alert_format import StateChange
from poolservice.alerts import change_state, read_alert
from poolservice.alerts.webhooks import add_webhook, deliver
from poolservice.errors import Conflict

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
QUIET = {"noise": 0.004, "processes": 5}


def night(level):
    """Two of six cases are at this level."""
    return dict.fromkeys("ab", level) | dict.fromkeys("cdef", 100)


def follow(store, levels, start, **fields):
    """Scan after each commit, as a server does. Return each scan's outline."""
    outlines = []
    for label, level in enumerate(levels, start):
        measure(store, [night(level)], label, **QUIET | fields)
        outlines.append(outline(store))
    return outlines


def decide(store, state):
    return change_state(store, "p", alerts_of(store)[0].id, StateChange(state=state, note="Seen."))


def seen(alert):
    return alert.base.sha, alert.commit.sha, {(case.series_id, case.ratio) for case in alert.cases}


@pytest.fixture
def heard(store):
    """Return a function that gives what a webhook has been sent so far."""
    with receiving() as (url, received):
        add_webhook(store, url)
        yield lambda: deliver(store) and events(received)


@pytest.mark.parametrize("state", ["accepted", "acknowledged", None])
def test_a_larger_slowdown_two_commits_later_is_another_alert(store, heard, state):
    measure(store, [night(100)] * 30 + [night(110)] * 2, **QUIET)
    first = decide(store, state) if state else alerts_of(store)[0]
    outlines = follow(store, [150] * 6, 32)
    assert outlines[2:] == [[(32, "open", "ab"), (30, state or "open", "ab")]] * 4
    new, old = alerts_of(store)
    assert (new.cases[0].base_value, new.cases[0].head_value) == pytest.approx((110e-6, 150e-6), rel=0.02)
    assert old.cases[0].ratio == pytest.approx(1.1, abs=0.02)
    assert not state or seen(old) == seen(first)
    assert heard() == [("alert", old.id), ("alert", new.id)]


def test_an_accepted_confirmation_does_not_cover_the_very_next_commit(store):
    measure(store, [night(100)] * 30 + [night(110)], **QUIET)
    confirm(store, 29, 30, "ab", ratio=1.1)
    decide(store, "accepted")
    assert follow(store, [180] * 5, 31)[2:] == [[(31, "open", "ab"), (30, "accepted", "ab")]] * 3
    assert alerts_of(store)[0].cases[0].ratio == pytest.approx(1.64, abs=0.03)


def test_a_dismissed_alert_takes_in_no_other_machine_or_case(store, heard):
    measure(store, [night(100)] * 20 + [night(105)] * 8, **QUIET)
    first = decide(store, "dismissed")
    other = [dict.fromkeys("abcdef", level) for level in [100] * 20 + [300] * 8]
    measure(store, other, machine={"name": "other"}, **QUIET)
    assert outline(store) == [(20, "dismissed", "ab"), (20, "open", "abcdef")]
    assert seen(alerts_of(store)[0]) == seen(first)
    assert heard() == [("alert", 1), ("alert", 2)]


@pytest.mark.parametrize(("rerun", "expected"), [(112, []), (150, [(20, "open", "ab")])])
def test_reruns_that_show_much_more_at_the_same_commit_open_another_alert(store, rerun, expected):
    measure(store, [night(100)] * 20 + [night(110)] * 3, processes=1, noise=0.004)
    decide(store, "accepted")
    measure(store, [night(rerun)] * 3, 20, seed="again", **QUIET)
    assert outline(store) == [(20, "accepted", "ab"), *expected]


def test_a_larger_confirmation_opens_another_alert_once(store):
    measure(store, [100] * 10 + [110] * 6, noise=0.004)
    first = decide(store, "accepted")
    assert not confirm(store, 9, 10, ratio=1.12).new
    larger, again = (confirm(store, 9, 10, ratio=1.65) for _ in range(2))
    assert (larger.new, again.new, larger.alert.id, again.alert.id) == (True, False, 2, 2)
    assert larger.alert.cases[0].ratio == pytest.approx(1.5, abs=0.02)
    assert seen(read_alert(store, "p", first.id)) == seen(first)


def test_a_decision_does_not_pass_to_the_commit_that_a_rerun_blames(store):
    measure(store, [night(100)] * 20 + [night(130)] * 5, processes=1, noise=0.004)
    decide(store, "accepted")
    measure(store, [night(100)], 20, seed="again", **QUIET)
    assert outline(store) == [(21, "open", "ab")]


def test_a_case_that_was_hidden_at_the_decision_is_not_covered(store):
    measure(store, [night(100)] * 10 + [night(130)] * 3, **QUIET)
    hidden = next(case.series_id for case in alerts_of(store)[0].cases if case.name == "b")
    store.set_archived("p", [hidden], True)
    decide(store, "accepted")
    store.set_archived("p", [hidden], False)
    assert outline(store) == [(10, "accepted", "a"), (10, "open", "b")]


def test_late_runs_and_bisection_leave_a_touched_alert_in_place(store):
    measure(store, [night(100)] * 10 + [night(130)] * 4, every=4, **QUIET)
    first = decide(store, "acknowledged")
    measure(store, [night(130)], 39, **QUIET)
    assert outline(store) == [(40, "acknowledged", "ab")]
    recorded = confirm(store, 36, 37, "ab")
    assert (recorded.new, recorded.newly_confirmed, seen(recorded.alert)) == (False, True, seen(first))
    assert f"Bisection puts 2 cases in {sha(36)[:7]}..{sha(37)[:7]}." in recorded.alert.notes
    assert outline(store) == [(40, "acknowledged", "ab")]


def test_a_decision_on_an_alert_that_has_changed_since_it_was_read_is_refused(store):
    measure(store, [night(100)] * 10 + [night(130)] * 3, **QUIET)
    (read,) = alerts_of(store)
    measure(store, [night(100)] * 10 + [night(300)] * 3, machine={"name": "other"}, **QUIET)
    (grown,) = alerts_of(store)
    with pytest.raises(Conflict, match="has changed"):
        change_state(store, "p", read.id, StateChange(state="accepted", version=read.version))
    change_state(store, "p", read.id, StateChange(note="A note decides nothing.", version=read.version))
    for _ in range(2):
        done = change_state(store, "p", read.id, StateChange(state="accepted", version=grown.version))
    assert [event.state for event in done.events] == [None, "accepted"]


def test_a_force_push_hides_the_decision_and_the_rewritten_culprit_alerts(store, heard):
    measure(store, [night(100)] * 10 + [night(130)] * 3, **QUIET)
    first = decide(store, "accepted")
    for label, parent in ((110, 9), (111, 110), (112, 111)):
        add(store, label, parent, night(130), **QUIET)
    assert outline(store) == [(110, "open", "ab")]
    dropped = read_alert(store, "p", first.id)
    assert (dropped.hidden, dropped.note) == (True, "Seen.")
    assert dropped.headline == f"Its commit, {sha(10)[:7]}, is no longer on main."
    assert heard() == [("alert", 2)]


def test_a_force_push_hides_a_culprit_that_its_machine_never_measured(store):
    measure(store, [100] * 3, machine={"name": "gpu"})
    measure(store, [100] * 6)
    confirm(store, 3, 4, machine="gpu")
    assert outline(store) == [(4, "open", "a")]
    add(store, 104, 3, 100)
    assert outline(store) == []


@pytest.mark.parametrize(("slow", "good"), [(3, 8), (2, 4), (3, 2)])
def test_a_regression_that_returns_is_a_new_alert_and_the_old_one_stays_fixed(store, heard, slow, good):
    measure(store, [night(100)] * 30, **QUIET)
    follow(store, [130] * slow, 30)
    size = alerts_of(store)[0].cases[0].ratio
    fixed, again = [(30, "fixed", "ab")], 30 + slow + good
    assert follow(store, [100] * good, 30 + slow)[1:] == [fixed] * (good - 1)
    assert follow(store, [130] * 9, again)[2:] == [[(again, "open", "ab"), *fixed]] * 7
    assert alerts_of(store)[1].cases[0].ratio == pytest.approx(size, abs=0.01)
    assert heard() == [("alert", 1), ("fixed", 1), ("alert", 2)]


def test_one_high_value_does_not_undo_a_fix(store):
    measure(store, [night(100)] * 20 + [night(110)] * 6, noise=0.012)
    assert outline(store) == [(20, "open", "ab")]
    assert follow(store, [99, 99, 104, 100], 26, noise=0)[1:] == [[(20, "fixed", "ab")]] * 3


@pytest.mark.parametrize("seed", range(2))
def test_whatever_happens_a_touched_alert_keeps_its_commits_cases_and_sizes(store, seed):
    rng, names = np.random.default_rng(seed), "abcde"
    jumps = (
        (rng.random((45, 1)) < 0.12) * (rng.random((45, 5)) < 0.6) * rng.choice([0.04, 0.3, -0.3], (45, 1))
    )
    levels = 100 * np.exp(np.cumsum(jumps + np.array([0.006, 0, 0, 0, 0]), axis=0))
    runs, touched, confirmed = [], {}, set()
    for label in np.argsort(np.arange(45) + rng.uniform(0, 4, 45)).tolist():
        cases = {name: level for name, level in zip(names, levels[label], strict=True) if rng.random() < 0.95}
        machine = {"name": "ci" if label % 3 else "other"}
        ancestors = [(older, older - 1) for older in range(label)]
        runs.append(add(store, label, label - 1, cases, processes=1, machine=machine, ancestors=ancestors))
        found, chance = alerts_of(store), rng.random()
        for alert in (alert for alert in found if alert.id in touched):
            *commits, cases = touched[alert.id]
            assert (list(seen(alert)[:2]), seen(alert)[2] - cases) == (commits, set())
        if chance < 0.2 and found:
            alert = found[rng.integers(len(found))]
            change = StateChange(state=rng.choice(["accepted", "dismissed"]).item(), version=alert.version)
            touched[alert.id] = seen(change_state(store, "p", alert.id, change))
        elif chance < 0.3 and len(runs) > 8:
            commit, name = int(rng.integers(1, len(runs) - 4)), rng.choice(list(names)).item()
            confirm(store, commit - 1, commit, name)
            confirmed.add((name, commit))
        elif chance < 0.35:
            store.withdraw_run("p", runs[rng.integers(len(runs))].id)
    ranges = {
        (case.name, commit)
        for alert in alerts_of(store)
        for case in alert.cases
        for commit in range(LABELS[case.base_sha] + 1, LABELS[case.head_sha] + 1)
    }
    assert touched
    assert confirmed <= ranges
