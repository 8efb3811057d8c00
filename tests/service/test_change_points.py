import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolservice.analysis import change_points
from poolservice.analysis.changes import find_moves, trend_of
from poolservice.analysis.survey import survey


def noisy(levels, noise=0.01, seed=0):
    return np.array(levels) * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))


def test_it_beats_the_public_detectors_by_their_own_scorer(shared_folder, tmp_path):
    truth, found = shared_folder / "histories/injected.jsonl", tmp_path / "found.jsonl"
    records = map(json.loads, truth.read_text().splitlines())
    found.write_text(
        "\n".join(json.dumps({"id": r["id"], "changes": change_points(r["values"])}) for r in records)
    )
    printed = subprocess.check_output([sys.executable, truth.with_name("score.py"), truth, found], text=True)
    scores = {name: float(value) for name, value in map(str.split, printed.splitlines())}
    assert scores["f1"] >= 0.83
    assert scores["false_alarms_per_1000"] <= 1


@pytest.mark.parametrize("noise", [0, 0.003, 0.01])
@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([100] * 60, []),
        ([100, 100, 130, 130, 130], [2]),
        ([100] * 20 + [160] + [100] * 20, []),
        ([100] * 20 + [160] * 2 + [100] * 20 + [160] * 2, []),
        ([100] * 20 + [160] + [100] * 20 + [110] * 5, [41]),
        ([100] * 20 + [130] * 5 + [100] * 20, [20, 25]),
        ([100] * 15 + [110] * 15 + [120] * 15 + [130] * 15, [15, 30, 45]),
        ([100, 103] * 30, []),
    ],
)
def test_steps_are_found_and_spikes_are_not(levels, expected, noise):
    assert change_points(noisy(levels, noise)) == expected


@pytest.mark.parametrize("other", [103, 120])
def test_two_levels_are_noise_and_hide_no_step_beyond_them(other):
    for seed in range(10):
        values = noisy(np.random.default_rng(seed).choice([100, other], 60), 0.003, seed)
        trend = trend_of(values)
        assert (trend.changes, trend.noisy) == ([], True)
        assert change_points([*values[:40], *(values[40:] * (other / 100) ** 4)]) == [40]
    assert not trend_of(noisy([100] * 40 + [130] * 19 + [200], 0.006)).noisy


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("flat", [0, 30])
def test_a_drift_is_one_change(noise, flat):
    values = noisy(100 * 1.005 ** np.clip(np.arange(41 + 2 * flat) - flat, 0, 40), noise)
    (change,) = trend_of(values).changes
    assert change.kind == "drift"
    assert (change.start, change.end) == pytest.approx((flat + 1, flat + 40), abs=3)
    assert change.ratio == pytest.approx(1.22, abs=0.02)
    assert change_points(values) == [change.start]


def test_a_step_after_a_drift_is_a_step():
    values = noisy([*100 * 1.005 ** np.arange(40), *[122] * 20, *[160] * 20])
    assert [change.kind for change in trend_of(values).changes] == ["drift", "step"]


def test_gaps_keep_their_indices():
    values = [None, *noisy([100] * 10), np.nan, np.inf, None, *noisy([120] * 10)]
    assert change_points(iter(values)) == [14]
    trend = trend_of(values)
    assert [level is None for level in trend.levels[:2]] == [True, False]
    assert (trend.changes[0].ratio, trend.noise) == pytest.approx((1.2, 0.01), abs=0.004)


@pytest.mark.parametrize("levels", [(0, 5), (5, 0), (-10, -12), (-3, 3), (1e-300, 2e-300), (1e300, 1e-300)])
def test_any_finite_levels(levels):
    assert change_points(np.repeat(levels, 10)) == [10]


@pytest.mark.parametrize(
    "values", [[], [1], [1, 9], [1, 1, 9, 9], [None] * 9, [0] * 9, [5, 5, 6, 5, 5, 5, 6] * 9]
)
def test_nothing_to_find(values):
    assert change_points(values) == []
    assert len(trend_of(values).levels) == len(values)


@pytest.mark.parametrize("values", [[[1, 2], [3, 4]], dict.fromkeys(range(9), 1), set(range(9)), "111999"])
def test_what_is_no_series_is_refused(values):
    with pytest.raises(ValueError, match="flat list"):
        change_points(values)


def test_masked_and_missing_values_are_gaps():
    values = [100] * 5 + [130] * 4
    assert change_points(np.ma.masked_equal([*values, 1, 1, 1], 1)) == [5]
    assert change_points(pd.Series([None, *values], dtype="Int64")) == [6]


def test_a_long_series_has_each_step_once():
    places = list(range(37, 5000, 37))  # They fall on every part of the windows that the series is cut in.
    assert change_points(noisy(100 * 1.2 ** (np.arange(5020) // 37 % 3))) == places


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.none() | st.floats(), st.integers(1, 12)), max_size=12))
@pytest.mark.filterwarnings("error")
def test_any_values_give_sorted_indices_of_real_values(stretches):
    values = [value for value, length in stretches for _ in range(length)]
    found = change_points(values)
    assert found == sorted(set(found)) == [change.start for change in trend_of(values).changes]
    assert all(place > 0 and np.isfinite(values[place]) for place in found)


def test_a_batch_gives_what_each_series_gives_alone():
    rng = np.random.default_rng(1)
    table = rng.normal(0, 0.02, (60, 300)) + np.cumsum(
        (rng.random((60, 300)) < 0.01) * rng.normal(0, 0.2, (60, 300)), 1
    )
    table[(rng.random(table.shape) < 0.2) | (np.arange(300) >= 5 * np.arange(60)[:, None])] = np.nan
    alone = [change_points(np.exp(row)) for row in table]
    assert [[move.start for move in moves] for moves in find_moves(table)] == alone
    assert sum(map(len, alone)) > 40


def alerts_in(costs):
    """Return the commit and the rows of each alert. Every fourth row is of one family."""
    rows = np.arange(len(costs))
    events = survey(costs, [rows, *(rows[at::4] for at in range(4))], len(costs), lambda: None).events
    rises = ([shift for shift in event.shifts if shift.after > shift.before] for event in events)
    return [(shifts[0].first_new, sorted(shift.row for shift in shifts)) for shifts in rises if shifts]


def test_siblings_make_a_small_step_certain():
    costs = np.random.default_rng(2).normal(0, 0.02, (48, 40))
    costs[::4, 30:] += 0.025
    assert alerts_in(costs[:1]) == []
    assert alerts_in(costs) == [(30, list(range(0, 48, 4)))]


def test_so_do_a_few_unrelated_series_at_one_commit():
    costs = np.random.default_rng(3).normal(0, 0.02, (1000, 45))
    costs[:15, 30:] += 0.035
    ((commit, rows),) = alerts_in(costs)
    assert commit == 30
    assert len(set(rows) & set(range(15))) >= max(10, len(rows) - 1)


def test_noisy_nights_move_all_series_and_raise_nothing():
    rng = np.random.default_rng(4)
    costs = rng.standard_t(3, (100, 70)) * 0.01 + rng.normal(0, 0.02, 70)
    costs[:, [25, 48]] += 0.3
    assert [alerts_in(costs[:, :night]) for night in range(20, 70, 3)] == [[]] * 17


def test_where_series_often_stay_at_another_level_a_rise_must_outdo_that():
    rng = np.random.default_rng(5)
    costs = rng.normal(0, 0.01, (200, 60))
    for row in range(2, 50):
        costs[row, row + 3 : row + 11] += 0.1
    costs[0, 54:] += 0.1
    costs[1, 54:] += 0.5
    assert alerts_in(costs) == [(54, [1])]
    assert alerts_in(np.delete(costs, range(2, 50), axis=0)) == [(54, [0, 1])]


def test_a_young_machine_whose_series_fall_by_themselves_raises_nothing_yet():
    costs = np.random.default_rng(6).normal(0, 0.01, (20, 12))
    costs[0, 3:] += 1
    assert alerts_in(costs[:, :5]) == [(3, [0])]
    costs[1:3, :2] += 0.1
    assert (alerts_in(costs[:, :5]), alerts_in(costs)) == ([], [(3, [0])])


def test_each_like_fall_makes_a_small_rise_wait_longer_but_not_a_large_one():
    quiet = np.random.default_rng(7).normal(0, 0.01, (40, 60))
    falling = quiet.copy()
    for row in range(1, 7):
        falling[row, 6 * row :] -= 0.025

    def nights(costs, rise):
        risen = costs + np.outer(np.arange(40) == 0, np.arange(60) >= 50) * rise
        return next(night for night in range(2, 11) if alerts_in(risen[:, : 50 + night]))

    assert nights(quiet, 0.04) < nights(falling, 0.04)
    assert nights(quiet, 0.3) == nights(falling, 0.3)


def test_a_noisy_series_may_return_to_a_level_that_it_had_before():
    costs = np.random.default_rng(8).normal(0, 0.06, (1, 50))
    costs[0, 38:] += 0.3
    assert alerts_in(costs) == [(38, [0])]
    costs[0, :22] += 0.3
    assert alerts_in(costs) == []


def test_a_low_rise_that_is_over_already_raises_nothing():
    costs = np.random.default_rng(9).normal(0, 0.01, (1, 60))
    costs[0, 30:38] += 0.04
    assert (alerts_in(costs[:, :38]), alerts_in(costs)) == ([(30, [0])], [])


def test_a_high_step_begins_at_the_first_value_that_is_nearer_to_the_new_level():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        costs = rng.normal(0, 0.01, 80)
        costs[40:] += 3
        costs[39 + seed % 2] += rng.uniform(-1, 1)
        assert change_points(np.exp(costs)) == change_points(np.exp(-costs)) == [40]
        assert alerts_in(costs[None]) == [(40, [0])]
