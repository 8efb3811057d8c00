"""What the service says of whole histories. Most run on SQLite alone; test_alert_states.py has both."""

import numpy as np
import pytest
from alert_kit import LABELS, alerts_of, confirm, measure, outline
from service_kit import add, matrix, result, sha

from poolservice.alert_format import StateChange
from poolservice.alerts import alerted_cases, change_state, list_alerts
from poolservice.alerts import timeline as timelines
from poolservice.errors import InvalidInput

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_patch_version(store):
    old, new = {"os": "6.8.0-40", "driver": "550.54.14"}, {"os": "6.8.0-41", "driver": "550.54.15"}
    measure(store, [100] * 30, versions=old)
    measure(store, [110] * 6, 30, versions=new)
    (alert,) = alerts_of(store)
    assert (alert.cause, alert.commit.sha) == ("versions", sha(30))
    assert alert.changed_versions["driver"] == ("550.54.14", "550.54.15")
    assert "driver changed from 550.54.14 to 550.54.15." in alert.notes
    assert "may not be the cause" in alert.headline


def test_a_version_that_changes_with_every_commit_excuses_nothing(store):
    for label, value in enumerate([100] * 12 + [130] * 4):
        measure(store, [value], label, versions={"mine": f"1.0.dev{label}"})
    assert alerts_of(store)[0].cause == "commit"


@pytest.mark.parametrize("updated", "ab")
def test_only_the_versions_of_a_cases_own_job_excuse_it(store, updated):
    for label, value in enumerate([100] * 10 + [130] * 4):
        for name in "ab" if label % 3 else "ba":
            versions = {f"lib {name}": "2" if name == updated and label >= 10 else "1"}
            measure(store, [{name: value if name == "a" else 100}], label, versions=versions)
    (alert,) = alerts_of(store)
    expected = ("versions", {"lib a": ("1", "2")}) if updated == "a" else ("commit", {})
    assert (alert.cause, alert.changed_versions) == expected


def test_spike(store):
    for label, value in enumerate([100] * 20 + [160] + [100] * 20):
        measure(store, [value], label)
        assert outline(store) == []
    measure(store, [110] * 4, 41)
    assert outline(store) == [(41, "open", "a")]


@pytest.mark.parametrize("reads_nightly", [False, True])
def test_two_modes(store, reads_nightly):
    # It starts with 6 values at one level and 12 at the other, which at the time is a step.
    for label, value in enumerate(np.random.default_rng(0).choice([100, 103], 60)):
        measure(store, [value], label, noise=0.003)
        if reads_nightly:
            alerts_of(store)
    assert outline(store) == []
    assert list_alerts(store, "p").series.noisy == 1


@pytest.mark.parametrize("reads_nightly", [False, True])
def test_drift(store, reads_nightly):
    for label in range(51):
        measure(store, [100 * 1.005 ** max(label - 10, 0)], label, processes=3)
        if reads_nightly:
            alerts_of(store)
    (alert,) = alerts_of(store)
    assert alert.kind == "drift"
    assert alert.cases[0].ratio == pytest.approx(1.22, abs=0.02)
    assert LABELS[alert.base.sha] == pytest.approx(10, abs=3)
    assert LABELS[alert.commit.sha] == pytest.approx(50, abs=3)
    assert f"over the {alert.commits} commits" in alert.headline


def test_a_drift_that_goes_on_after_it_was_accepted_alerts_from_there(store):
    values = [100 * 1.005**label for label in range(80)]
    measure(store, values[:40])
    (first,) = alerts_of(store)
    change_state(store, "p", first.id, StateChange(state="accepted"))
    for label in range(40, 80, 10):
        measure(store, values[label : label + 10], label)
        found = alerts_of(store)
    assert [(alert.state, alert.base.sha) for alert in found] == [
        ("open", first.commit.sha),
        ("accepted", first.base.sha),
    ]
    assert found[0].cases[0].ratio == pytest.approx(1.22, abs=0.03)


def test_upload_order(store):
    values = {1: 100, 2: 100, 3: 130, 4: 130, 5: 130}
    runs = {label: add(store, label, label - 1, values[label]) for label in (5, 1, 3, 2, 4)}
    assert outline(store) == [(3, "open", "a")]
    assert not store.add_run(runs[3])
    add(store, 2, 1, 100, seed="again")
    assert outline(store) == [(3, "open", "a")]


def test_scale(store):
    def night(label, count):
        slowed = 1.4 if label >= 10 else 1
        noise = np.exp(np.random.default_rng(label).normal(0, 0.01, count))
        return [
            {"name": "op", "params": {"n": n}, "samples": [noise[n] * (slowed if n in (5, 50, 500) else 1)]}
            for n in range(count)
        ]

    # A tenth of the series. benchmarks/alert_speed.py has them all.
    measure(store, [night(label, 1600 if label == 12 else 1100) for label in range(13)])
    found = list_alerts(store, "p")
    assert [sorted(case.params["n"] for case in alert.cases) for alert in found.alerts] == [[5, 50, 500]]
    assert (found.series.watched, found.series.too_little_data) == (1100, 500)


def test_one_alert_holds_a_commits_series_and_names_their_axes(store):
    measure(store, [matrix(label, slowdown=1.1 if label >= 12 else 1) for label in range(16)])
    (alert,) = alerts_of(store)
    assert alert.summary == {"regressed": 6}
    assert alert.groups[0].axes == {"dtype": "bfloat16", "layout": "channels_last"}
    assert alert.headline.endswith(f"at {sha(12)[:7]}: all 6 are bfloat16 and channels_last.")
    assert (alert.cause, alert.commits) == ("commit", 1)
    assert list_alerts(store, "p").series.watched == 24


@pytest.mark.parametrize(("mine", "cause"), [(1.15, "machine"), (1.6, "commit")])
def test_the_control_excuses_as_much_as_it_moved(store, mine, cause):
    def night(label):
        times = {"mine": mine, "torch": 1.15} if label >= 12 else {"mine": 1, "torch": 1}
        return [result(name, 100 * times[impl], impl=impl, seed=label) for name in "abc" for impl in times]

    measure(store, list(map(night, range(17))))
    (alert,) = alerts_of(store)
    assert alert.cause == cause
    assert {case.impl for case in alert.cases} == {"mine"}
    assert alert.cases[0].control_ratio == pytest.approx(1.15, abs=0.02)
    assert alert.notes[0].startswith("torch moved along with 3 cases")


def test_unmeasured_commits_give_a_range_that_another_machine_narrows(store):
    measure(store, [100] * 10 + [130] * 4, every=4)
    (wide,) = alerts_of(store)
    assert (LABELS[wide.base.sha], LABELS[wide.commit.sha], wide.commits) == (36, 40, 4)
    assert "in one of the 4 commits" in wide.headline
    measure(store, [50] * 8 + [65] * 5, 30, machine={"name": "other"})
    (narrow,) = alerts_of(store)
    assert (narrow.id, LABELS[narrow.commit.sha], narrow.commits) == (wide.id, 38, 1)
    assert {case.machine for case in narrow.cases} == {"ci", "other"}
    assert [len(alerts_of(store, commit=sha(label))) for label in (37, 38, 39)] == [0, 1, 0]


def test_higher_is_better_and_improvements_alone_raise_nothing(store):
    def night(label):
        rates = (
            {"a": 70, "b": 130, "c": 130 if label >= 20 else 100}
            if label >= 10
            else dict.fromkeys("abc", 100)
        )
        return [result(name, rate, seed=label, unit="op/s", better="higher") for name, rate in rates.items()]

    measure(store, list(map(night, range(25))))
    (alert,) = alerts_of(store)
    assert [(case.name, case.verdict, round(case.ratio, 1)) for case in alert.cases] == [
        ("a", "regressed", 0.7),
        ("b", "improved", 1.3),
    ]


def test_only_runs_that_count_on_the_default_branch_feed_alerts(store):
    measure(store, [100] * 12)
    measure(store, [130] * 5, 12, branch="topic")
    measure(store, [130] * 5, 7, dirty=True)
    assert outline(store) == []


def test_a_count_that_rises_from_zero(store):
    measure(store, [[{"name": "a", "unit": "allocs", "samples": [count]}] for count in [0] * 10 + [3] * 4])
    (case,) = alerts_of(store)[0].cases
    assert (case.base_value, case.head_value, case.ratio) == (0, pytest.approx(3, rel=1e-4), None)


def test_an_imported_history_without_parents_or_branch(store):
    for label, value in enumerate([100] * 10 + [130] * 4):
        add(
            store, label, None, value, commit={"sha": sha(label), "time": f"2020-01-{label + 1:02}T00:00:00Z"}
        )
    (alert,) = alerts_of(store)
    assert (LABELS[alert.base.sha], LABELS[alert.commit.sha], alert.commits) == (9, 10, None)


@pytest.mark.parametrize("fields", [{}, {"time": "2020-01-01T00:00:00Z"}])
def test_commits_that_neither_parents_nor_dates_order_go_by_arrival(store, fields):
    for label, value in enumerate([100] * 10 + [130] * 4):
        add(store, label, None, value, commit={"sha": sha(label), **fields})
    assert outline(store) == [(10, "open", "a")]


@pytest.mark.parametrize(("dip", "expected"), [([75] * 8, [(28, "open", "a")]), ([75], []), ([96] * 8, [])])
def test_a_lost_speed_up_alerts_but_the_end_of_a_faint_or_brief_dip_does_not(store, dip, expected):
    measure(store, [100] * 20 + dip + [100] * 6)
    assert outline(store) == expected


def test_a_small_step_in_many_series_opens_and_closes_together(store):
    def night(level):
        return {f"case {n}": level for n in range(40)}

    measure(store, [night(100)] * 25 + [night(102)] * 12, noise=0.02)
    (alert,) = alerts_of(store)
    assert (LABELS[alert.commit.sha], alert.state) == (25, "open")
    assert len(alert.cases) >= 38
    measure(store, [night(100)] * 10, 37, noise=0.02)
    assert [(found.id, found.state) for found in alerts_of(store)] == [(alert.id, "fixed")]


def test_an_alert_outlives_the_commits_that_are_read(store, monkeypatch):
    monkeypatch.setattr(timelines, "_COMMITS_RANGE", (25, 25))
    measure(store, [100] * 15 + [130] * 5)
    for start in range(20, 50, 3):
        assert outline(store) == [(15, "open", "a")]
        measure(store, [130] * 3, start)
    measure(store, [100] * 3, 50)
    assert outline(store) == [(15, "fixed", "a")]


def test_a_confirmation_comes_first_and_the_detector_adds_to_it(store):
    slow, fast = {"a": 130, "b": 130}, {"a": 100, "b": 100}
    measure(store, [fast] * 10 + [slow], every=4)
    first = confirm(store, 37, 38)
    assert (first.new, first.newly_confirmed, first.alert.confirmed) == (True, True, True)
    again = confirm(store, 37, 38)
    assert (again.new, again.newly_confirmed, again.alert.id) == (False, False, first.alert.id)
    measure(store, [slow] * 4, 44, every=4)
    assert outline(store) == [(38, "open", "ab")]
    measure(store, [fast] * 3, 60, every=4)
    assert outline(store) == [(38, "fixed", "ab")]


def test_the_detector_comes_first_and_bisection_splits_its_range(store):
    measure(store, [{"a": 100, "b": 100}] * 10 + [{"a": 130, "b": 130}] * 4, every=4)
    (wide,) = alerts_of(store)
    assert [case.confirmed for case in alerted_cases(store, "p", sha(36), sha(40)).cases] == [False, False]
    assert alerted_cases(store, "p", sha(40), sha(44)).cases == []

    first, second = confirm(store, 36, 37, "a"), confirm(store, 38, 39, "b")
    assert (first.new, first.newly_confirmed, first.alert.id) == (False, True, wide.id)
    assert (second.new, second.newly_confirmed) == (False, True)
    measure(store, [{"a": 130, "b": 130}], 56, every=4)
    assert outline(store) == [(39, "open", "b"), (37, "open", "a")]


def test_a_confirmed_regression_is_fixed_even_if_it_lasted_one_night(store):
    measure(store, [100] * 8 + [130] + [100] * 2)
    assert outline(store) == []
    confirm(store, 7, 8)
    assert outline(store) == [(8, "fixed", "a")]


def test_a_confirmed_failure_is_fixed_by_the_next_time(store):
    measure(store, [100, [{"name": "a", "impl": "mine", "status": "wrong"}]])
    assert (
        confirm(store, 0, 1, verdict="wrong", ratio=None).alert.headline == f"a went wrong at {sha(1)[:7]}."
    )
    assert outline(store) == [(1, "open", "a")]
    measure(store, [100], 2)
    assert outline(store) == [(1, "fixed", "a")]


def test_a_confirmation_must_name_what_is_stored(store):
    measure(store, [100] * 3)
    measure(store, [100], 3, branch="topic")
    for args, cause in [((1, 2, "x"), "store the run first"), ((2, 1), "come before"), ((2, 3), "not on")]:
        with pytest.raises(InvalidInput, match=cause):
            confirm(store, *args)


@pytest.mark.parametrize("seed", range(2))
def test_faint_steps_that_move_as_data_arrives_never_alert_twice(store, seed):
    rng = np.random.default_rng(seed)
    starts = {"abc": 12, "def": 24}
    created = set()
    for label in [*range(8), *(8 + np.argsort(np.arange(32) + rng.uniform(0, 4, 32))).tolist()]:
        night = {name: 105 if label >= start else 100 for names, start in starts.items() for name in names}
        measure(store, [night], label, seed=f"{seed} {label}", noise=0.012)
        created |= {alert.id for alert in alerts_of(store)}
    assert outline(store) == [(24, "open", "def"), (12, "open", "abc")]
    assert len(created) == 2
