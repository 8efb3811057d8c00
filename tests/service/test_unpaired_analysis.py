import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolservice.analysis import padded
from poolservice.analysis.grouping import explain
from poolservice.analysis.unpaired import Report, judge_runs

RECORDING = Path(__file__).with_name("noisy_machine.csv")
BUSY, HELD_OUT = (Path(__file__).with_name(f"{name}_machine.csv") for name in ("busy", "held_out"))
FIRST, SECOND = np.log(np.loadtxt(RECORDING, delimiter=",")).reshape(2, 30, 5, 48)


def findings(base, head, history=None, *, controls=False):
    """Judge tables of logs. With controls, each subject's row is followed by its control's."""
    rows = np.arange(len(base))
    is_control = (rows % 2 == 1) & controls
    history = padded.medians(base)[:, None] if history is None else history
    control_row = np.where(~is_control & controls, rows + 1, -1)
    found = judge_runs(Report(base, head, history, ~is_control, is_control, control_row))
    return found[::2] if controls else found


def flagged(found):
    return [row for row, one in enumerate(found) if one.judgement.verdict in ("regressed", "improved")]


def noise(seed, cases, size=0.01, processes=6):
    return np.random.default_rng(seed).normal(0, size, (2, cases, processes))


def replay(recording, processes, slowdown, *, with_history, cases=6, controls=True):
    """Compare each recorded run with the one before it, slowing some of the 24 cases.

    Return the share of reports with a false flag, and the share of slowed cases that were caught.
    """
    rows = 2 if controls else 1  # Of each case.
    runs = recording[:, :processes, :: 2 // rows].transpose(0, 2, 1)
    scores = []
    for index in range(7 if with_history else 1, len(runs)):
        slowed = list(range(index % (24 // cases), 24, 24 // cases)) if slowdown > 1 else []
        head = runs[index].copy()
        head[::rows][slowed] += np.log(slowdown)
        history = np.median(runs[:index][::-1][:20], axis=2).T if with_history else None
        found = set(flagged(findings(runs[index - 1], head, history, controls=controls)))
        scores.append((bool(found - set(slowed)), len(found & set(slowed)) / cases))
    return np.mean(scores, axis=0)


def replay_all(recording, processes, slowdown, **options):
    """Where a side has only some of the recorded processes, all of them take their turn."""
    firsts = range(0, recording.shape[1] - processes + 1, processes)
    return np.mean([replay(recording[:, at:], processes, slowdown, **options) for at in firsts], axis=0)


def recorded(path):
    """Read what benchmarks/record_noise.py wrote."""
    return np.log(np.loadtxt(path, delimiter=",")).reshape(-1, 6, 48)


@pytest.mark.parametrize("processes", [1, 2, 3, 6])
@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize("path", [BUSY, HELD_OUT], ids=["busy", "held out"])
def test_at_most_one_report_in_fifty_has_a_false_flag(path, processes, with_history):
    assert replay_all(recorded(path), processes, 1, with_history=with_history)[0] <= 0.02


def test_one_process_with_a_history_shows_several_cases_that_slowed_together():
    values = np.random.default_rng(7).normal(0, 0.01, (24, 21))
    values[3, 5] += np.log(1.5)
    values[[10], 0] += np.log(1.5)
    assert flagged(findings(values[:, 1:2], values[:, :1], values[:, 1:])) == []
    values[[11, 12], 0] += np.log(1.5)
    assert flagged(findings(values[:, 1:2], values[:, :1], values[:, 1:])) == [10, 11, 12]


def test_a_slowdown_that_was_taken_back_does_not_hide_the_next_doubling():
    values = np.random.default_rng(8).normal(0, 0.01, (24, 21))
    values[3, 5] += np.log(10)
    values[10, 0] += np.log(2.1)
    assert flagged(findings(values[:, 1:2], values[:, :1], values[:, 1:])) == [10]
    values[7, 12] += np.log(3)  # Twice is the machine's habit.
    assert flagged(findings(values[:, 1:2], values[:, :1], values[:, 1:])) == []


@pytest.mark.parametrize(("processes", "slowdown"), [(1, 2.2), (2, 1.5), (6, 1.1)])
def test_a_control_that_leaps_raises_the_bar(processes, slowdown):
    base, head = noise(9, 20, processes=processes)
    head[4] += np.log(slowdown)
    assert flagged(findings(base, head, controls=True)) == [2]
    head[11] += 1.5 * np.log(slowdown)
    assert flagged(findings(base, head, controls=True)) == []


@pytest.mark.parametrize("recording", [FIRST, SECOND])
@pytest.mark.parametrize("with_history", [False, True])
def test_a_recorded_noisy_machine_raises_few_false_flags(recording, with_history):
    assert replay(recording, 5, 1, with_history=with_history)[0] <= 0.05


@pytest.mark.parametrize("recording", [FIRST, SECOND])
@pytest.mark.parametrize("processes", [3, 5])
def test_a_clear_slowdown_shows_on_a_recorded_noisy_machine(recording, processes):
    assert replay(recording, processes, 1.5, with_history=False)[1] >= 0.98


def test_one_process_a_side_raises_few_false_flags_with_a_history():
    shares = [
        [replay(recording[:, [process]], 1, 1, with_history=True)[0] for process in range(5)]
        for recording in (FIRST, SECOND)
    ]
    assert np.mean(shares, axis=1).max() <= 0.05
    assert replay(SECOND, 1, 2.5, with_history=True)[1] >= 0.9


def test_one_process_a_side_shows_a_small_change_where_nothing_spikes():
    values = np.random.default_rng(6).normal(0, 0.01, (200, 21))
    values[:20] *= 8  # Jumpy cases are not spikes.
    values[[30, 31], 0] += np.log(1.15)
    assert flagged(findings(values[:, 1:2], values[:, :1], values[:, 1:])) == [30, 31]


def test_same_code():
    assert sum(not flagged(findings(*noise(seed, 200, 0.03))) for seed in range(20)) >= 19
    base, head = noise(0, 200, 0.03)
    head[7] += np.log(1.15)
    assert flagged(findings(base, head)) == [7]


@pytest.mark.parametrize("drift", [1.15, 1 / 1.15])
def test_warm_machine_is_excused_by_the_control(drift):
    base, head = noise(1, 40)
    found = findings(base, head + np.log(drift), controls=True)
    assert flagged(found) == []
    assert found[0].control_ratio == pytest.approx(drift, rel=0.02)


def test_warm_machine_does_not_hide_a_real_slowdown():
    base, head = noise(1, 40)
    head[6] += np.log(1.1)
    assert flagged(findings(base, head + np.log(1.15), controls=True)) == [3]


def test_a_faster_control_does_not_make_a_steady_case_regress():
    base, head = noise(2, 40)
    head[1::2] -= np.log(1.5)
    assert flagged(findings(base, head, controls=True)) == []


def test_a_commit_that_slows_every_case_by_different_amounts_hides_none():
    base, head = noise(3, 30, processes=3)
    assert flagged(findings(base, head + np.log(np.linspace(1.5, 4, 30))[:, None])) == list(range(30))


def test_one_disturbed_process_neither_causes_nor_hides_a_flag():
    base, head = noise(4, 10, processes=3)
    head[0, 0] += 1
    base[1, 0] += 1
    head[1] += np.log(1.5)
    assert flagged(findings(base, head)) == [1]


def test_a_case_with_two_speeds_is_not_flagged_when_one_side_has_both():
    base, head = noise(4, 10, processes=3)
    head[[0, 1]] += np.log(1.8)
    base[0, 0] += np.log(1.8)
    assert flagged(findings(base, head)) == flagged(findings(head, base)) == [1]


def test_one_process_a_side_shows_only_large_changes():
    found = findings(np.zeros((3, 1)), np.log([[1], [1.28], [2]]))
    assert [one.judgement.verdict for one in found] == ["inconclusive", "inconclusive", "regressed"]


def test_history_sharpens_a_quiet_series_and_blunts_a_jumpy_one():
    base, head = noise(5, 2, 0.003)
    history = np.random.default_rng(5).normal(0, [[0.003], [0.1]], (2, 20))
    head += np.log([[1.04], [1.12]])
    assert flagged(findings(base, head)) == [1]
    found = findings(base, head, history)
    assert flagged(found) == [0]
    assert found[0].evidence == "history"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 99)), max_size=40))
def test_padded_tables_agree_with_plain_grouping(records):
    ids, values = np.array(records, dtype=np.int32).reshape(-1, 2).T
    table = padded.table_of(np.array([1, 2, 4]), ids, values.astype(np.float32))
    groups = [values[ids == wanted][-padded.MAX_PROCESSES :] for wanted in (1, 2, 4)]
    np.testing.assert_equal(padded.medians(table), [np.median(g) if len(g) else np.nan for g in groups])


def test_grouping_finds_separate_causes_and_invents_none():
    cases = [
        {"dtype": d, "layout": layout, "shape": str(s)} for d in "abcd" for layout in "xy" for s in range(6)
    ]

    def groups(is_flagged):
        chosen = list(filter(is_flagged, cases))
        return explain(chosen, [case for case in cases if not is_flagged(case)], [1] * len(chosen))

    assert groups(lambda c: c["dtype"] == "a" or (c["dtype"], c["layout"]) == ("c", "y")) == [
        ({"dtype": "a"}, 12),
        ({"dtype": "c", "layout": "y"}, 6),
    ]
    assert groups(lambda c: cases.index(c) in (0, 19, 26, 45)) == []
    assert groups(lambda c: True) == []


if __name__ == "__main__":  # Prints the table in docs/verdicts.md, or that of another recording.
    recording = recorded(sys.argv[1] if sys.argv[1:] else HELD_OUT)
    for with_history in (False, True):
        for processes in (1, 2, 3, 6):
            score = partial(replay_all, recording, processes, with_history=with_history)
            false = [f"{score(1, controls=controls)[0]:.1%}" for controls in (True, False)]
            caught = [f"{score(size)[1]:.0%}" for size in (1.2, 1.5, 2.5)]
            cells = [f"`{'history' if with_history else 'samples'}`", str(processes), *false, *caught]
            print("|", " | ".join([*cells, f"{score(1.5, cases=1)[1]:.0%}"]), "|")
