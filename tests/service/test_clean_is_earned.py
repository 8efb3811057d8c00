"""A report is clean only where a slowdown was ruled out, and yet stays quiet on identical code."""

import numpy as np
import pytest
from service_kit import add, as_run, compare, document, result, side

from poolservice.analysis.paired import PAIRS_PER_ROUND, judge_pairs
from poolservice.compare.pair import compare_pair

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def paired(log_ratios, **fields):
    """Compare two sides that have one case for each list of log ratios."""
    before, after = (
        [
            {"name": f"case {number}", "samples": np.exp(share * np.array(logs))[:, None].tolist(), **fields}
            for number, logs in enumerate(log_ratios)
        ]
        for share in (0, 1)
    )
    return compare_pair(as_run(document(2, 1, after, base=side(1, None, before))))


def gate(seed, noise, *, slowdown=1.0, most_pairs=60, cases=200, unlike=0.4):
    """Measure as the runner does. The noise has heavy tails, and some cases have several times more of it."""
    rng = np.random.default_rng(seed)
    spreads = noise * np.exp(rng.normal(0, unlike, cases))
    draws = spreads[:, None] * rng.standard_t(3, (cases, most_pairs))
    draws[0] += np.log(slowdown)
    pairs, wanted = np.zeros(cases, int), np.ones(cases, bool)
    for _ in range(0, most_pairs, PAIRS_PER_ROUND):
        pairs += PAIRS_PER_ROUND * wanted
        logs = [row[:count].tolist() for row, count in zip(draws, pairs, strict=True)]
        wanted = np.array([judgement.needs_more for judgement in judge_pairs(logs)])
    return paired(logs).outcome


@pytest.mark.parametrize(("noise", "unlike"), [(0.01, 0.4), (0.03, 0)])
def test_identical_code_passes_in_19_of_20_reports_of_200_cases(noise, unlike):
    assert [gate(seed, noise, unlike=unlike) for seed in range(20)].count("clean") >= 19


@pytest.mark.parametrize("most_pairs", [1, 2, 3, 4, 5, 6, 7, 12, 60])
def test_a_planted_ten_percent_never_passes(most_pairs):
    outcomes = {
        gate((seed, most_pairs), noise, slowdown=1.1, most_pairs=most_pairs, cases=cases)
        for seed, cases in enumerate([200, 30, 30, 14, 14, 2, 1, 1])
        for noise in (0.001, 0.005, 0.02)
    }
    assert outcomes <= {"regressed", "undecided"}


@pytest.mark.parametrize(("cases", "pairs"), [(14, 3), (30, 3), (1000, 4)])
def test_a_lone_slowdown_that_so_few_pairs_cannot_prove_is_undecided(cases, pairs):
    found = paired([[np.log(10)] * pairs] + [[0] * pairs] * (cases - 1))
    assert (found.outcome, found.summary) == ("undecided", {"inconclusive": 1, "unchanged": cases - 1})
    assert found.headline == "Undecided: 1 case looks slower (+900.0%), without proof."


QUIET, NOISY, WILD = ([size, -size] * 3 for size in (0.001, 0.035, 0.2))


@pytest.mark.parametrize(
    ("logs", "outcome", "headline"),
    [
        ([QUIET] + [NOISY] * 29, "undecided", "Undecided: 29 of 30 cases are inconclusive."),
        ([QUIET] * 29 + [NOISY], "clean", "No regression found: 29 of 30 cases unchanged, 1 inconclusive."),
        (
            [QUIET] * 29 + [WILD],
            "undecided",
            "Undecided: the noise could hide a slowdown of 10% in 1 case.",
        ),
        (
            [[-0.7] * 6] + [NOISY] * 2,
            "undecided",
            "Undecided: 2 of 3 cases are inconclusive. 1 of 3 cases improved (-50.3%).",
        ),
    ],
)
def test_inconclusive_cases_pass_only_if_they_are_few_and_hide_little(logs, outcome, headline):
    found = paired(logs)
    assert (found.outcome, found.headline) == (outcome, headline)


def test_a_rate_looks_slower_when_it_falls():
    falls, rises = ([[sign * np.log(10)] * 3] + [[0] * 3] * 29 for sign in (-1, 1))
    outcomes = [paired(logs, unit="ops", better="higher").outcome for logs in (falls, rises)]
    assert outcomes == ["undecided", "clean"]


@only_sqlite
def test_a_quiet_machine_does_not_outvote_one_that_decided_nothing(store):
    for label in (1, 2):
        add(store, label, label - 1, dict.fromkeys("abcdef", 100))
    logs = [{"name": "a", "samples": np.exp(share * np.array(NOISY))[:, None].tolist()} for share in (0, 1)]
    add(store, 2, 1, logs[1:], base=side(1, 0, logs[:1]), machine={"name": "gpu"})
    assert compare(store, 2).headline == "Undecided: 1 of 1 case on gpu (cpu) is inconclusive."


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("wrong", "1 case fixed: the base was wrong, and the head is right."),
        ("failed", "The base failed on 1 case where the head works."),
    ],
)
def test_a_base_without_a_time_makes_no_head_clean(store, status, words):
    before = [result("a", 100, status=status), result("b", 100), result("c", 100)]
    after = {"a": 500, "b": 100, "c": 100}
    add(store, 1, None, before)
    add(store, 2, 1, after)
    for found in (compare(store, 2), compare_pair(as_run(document(2, 1, after, base=side(1, None, before))))):
        assert (found.outcome, found.cases[0].base_status) == ("undecided", status)
        assert found.headline.endswith(f"no time for 1 case, so a slowdown is not ruled out. {words}")
        assert "the last commit at which its cases worked" in found.notes[-1]


@only_sqlite
@pytest.mark.parametrize(("time_us", "outcome"), [(100, "clean"), (500, "regressed")])
def test_a_fix_is_judged_by_the_last_commit_that_has_a_time(store, time_us, outcome):
    add(store, 1, None, 100)
    add(store, 2, 1, [result("a", 100, status="wrong")])
    add(store, 3, 2, time_us)
    found = compare(store, 3)
    assert (found.outcome, found.cases[0].is_fixed) == (outcome, True)
