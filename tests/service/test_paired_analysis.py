import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolservice.analysis.paired import PAIRS_PER_ROUND, judge_pairs, pair_log_ratios

FLAGS = ("regressed", "improved")


def measure_until_settled(ratios, noise, seed, *, rounds=10, step=PAIRS_PER_ROUND, freedom=30):
    """Do as the runner does, on noise from a t distribution. Return the verdicts and the pairs spent."""
    rng = np.random.default_rng(seed)
    logs = [[] for _ in ratios]
    open_cases = range(len(ratios))
    for _ in range(rounds):
        for index in open_cases:
            logs[index] += (math.log(ratios[index]) + noise * rng.standard_t(freedom, step)).tolist()
        judgements = judge_pairs(logs)
        open_cases = [index for index, judgement in enumerate(judgements) if judgement.needs_more]
    return [judgement.verdict for judgement in judgements], [len(case) for case in logs]


@pytest.mark.parametrize(("noise", "freedom"), [(0.03, 30), (0.01, 2)])
def test_same_code_is_not_flagged_and_mostly_unchanged(noise, freedom):
    reports = [measure_until_settled([1] * 200, noise, seed, freedom=freedom)[0] for seed in range(20)]
    assert sum(not set(report) & set(FLAGS) for report in reports) >= 19
    assert min(report.count("unchanged") for report in reports) >= 180


def test_same_code_with_one_slower_case():
    found, _ = measure_until_settled([1.15] + [1] * 199, 0.03, seed=0)
    assert [index for index, verdict in enumerate(found) if verdict in FLAGS] == [0]


def test_small_slowdowns_are_caught():
    found, _ = measure_until_settled([1.05] * 40 + [1.03] * 40 + [1] * 120, 0.01, seed=1, freedom=4)
    assert found[:40] == ["regressed"] * 40
    assert found[40:80].count("regressed") >= 36
    assert not set(found[80:]) & set(FLAGS)


def test_looking_after_every_pair_adds_no_false_flags():
    reports = [measure_until_settled([1], 0.2, seed, rounds=40, step=1)[0] for seed in range(200)]
    assert sum(report[0] in FLAGS for report in reports) <= 10


def test_pairs_go_only_to_undecided_cases():
    _, spent = measure_until_settled([1, 2], 0.003, seed=2)
    assert spent == [PAIRS_PER_ROUND] * 2
    assert measure_until_settled([1], 0.03, seed=2)[1][0] > PAIRS_PER_ROUND


def test_a_certain_change_under_two_percent_is_not_flagged():
    assert judge_pairs([[math.log(1.018)] * 60])[0].verdict == "unchanged"


def test_one_disturbed_pair_hides_nothing():
    assert judge_pairs([[0.05, 0.052, 0.048] * 4 + [-0.7]])[0].verdict == "regressed"


@pytest.mark.parametrize("pairs", [1, 2])
def test_too_few_pairs_decide_nothing(pairs):
    (judgement,) = judge_pairs([[0.7] * pairs])
    assert (judgement.verdict, judgement.interval, judgement.needs_more) == ("inconclusive", None, True)


@pytest.mark.parametrize("head_starts", [False, True])
@pytest.mark.parametrize(("slowdown", "verdict"), [(1, "unchanged"), (1.1, "regressed")])
def test_warm_machine(head_starts, slowdown, verdict):
    turns = np.linspace(100, 115, 120) * np.exp(np.random.default_rng(3).normal(0, 0.01, 120))
    first, second = turns[0::2].reshape(6, 10), turns[1::2].reshape(6, 10)
    base, head = (second, first) if head_starts else (first, second)
    assert judge_pairs([pair_log_ratios(base.tolist(), (head * slowdown).tolist())])[0].verdict == verdict


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.floats(-1, 1), min_size=1, max_size=20), min_size=1, max_size=5))
def test_swapping_the_sides_mirrors_every_verdict(logs):
    mirror = {"regressed": "improved", "improved": "regressed"}
    swapped = judge_pairs([[-value for value in case] for case in logs])
    for one, other in zip(judge_pairs(logs), swapped, strict=True):
        assert other.verdict == mirror.get(one.verdict, one.verdict)
        assert one.ratio * other.ratio == pytest.approx(1)
        if one.verdict == "unchanged":
            assert 1 / 1.05 < one.interval[0] <= one.ratio <= one.interval[1] < 1.05
