"""A commit's verdict on a case: all its evidence is weighed, and nothing about another case changes it."""

import numpy as np
import pytest
from service_kit import add, as_run, compare, document, read_history, result, sha, side, verdicts

from poolservice.compare.commands import command_of, settling_command
from poolservice.compare.pair import compare_pair
from poolservice.compare.stored import compare_group, compare_run

FAILED, WRONG = ({"name": "a", "impl": "mine", "status": status} for status in ("failed", "wrong"))


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/results.db"


def pair(store, base, before, head, after, *, processes=8, **fields):
    shared = {"noise": 0.003, "processes": processes}
    told = [(n, n - 1) for n in range(1, head)]
    base_side = side(base, base - 1, before, **shared)
    return add(store, head, head - 1, after, base=base_side, ancestors=told, **shared, **fields)


@pytest.mark.parametrize(("after", "verdict"), [([FAILED], "failed"), (200, "regressed")])
def test_a_narrower_pair_with_a_nearer_base_clears_nothing(store, after, verdict):
    pair(store, 1, 100, 3, after)
    pair(store, 2, {"b": 100}, 3, {"b": 100})
    assert verdicts(compare(store, 3)) == {"a": verdict, "b": "unchanged"}


def test_the_same_case_against_another_base_clears_no_regression(store):
    pair(store, 1, 100, 3, 200)
    pair(store, 2, 200, 3, 200)
    (case,) = compare(store, 3).cases
    assert (case.verdict, case.base_sha, case.note) == (
        "regressed",
        sha(1),
        f"It is compared with {sha(1)[:7]}.",
    )


def test_a_pair_with_the_wrong_parent_does_not_erase_the_regression_of_a_fix(store):
    add(store, 1, 0, 100)
    add(store, 2, 1, [WRONG])
    add(store, 3, 2, [result("a", 500, reproduce="poolbench run --suite full -k a")])
    pair(store, 2, [WRONG], 3, 500)
    found = compare(store, 3)
    assert (found.outcome, found.cases[0].is_fixed) == ("regressed", True)
    command = f"poolbench compare {sha(1)[:12]} {sha(3)[:12]} --suite full -k a"
    assert command_of(found.cases[0], found.head) == command


@pytest.mark.parametrize(("pairs", "outcome"), [(1, "regressed"), (8, "clean")])
def test_only_pairs_that_decide_overrule_a_regression(store, pairs, outcome):
    add(store, 1, 0, 100)
    add(store, 2, 1, 200)
    pair(store, 1, 100, 2, 100, processes=pairs)
    assert compare(store, 2).outcome == outcome


def test_a_failure_is_cleared_by_a_later_run_of_any_kind_but_no_earlier_one(store):
    add(store, 1, 0, 100)
    add(store, 2, 1, 100)
    pair(store, 1, 100, 2, [FAILED])
    assert compare(store, 2).outcome == "broken"
    pair(store, 2, 100, 3, 100, branch="pr")
    assert compare(store, 2).outcome == "broken"
    add(store, 2, 1, 100, seed="again")
    pair(store, 2, [FAILED], 3, 100, branch="pr")
    assert compare(store, 2).outcome == "clean"


def test_a_commit_that_was_wrong_in_a_pair_is_no_baseline(store):
    add(store, 1, 0, 100)
    add(store, 2, 1, 300)
    pair(store, 1, 100, 2, [WRONG])
    add(store, 3, 2, 300)
    (case,) = compare(store, 3).cases
    assert (case.verdict, case.base_sha, case.base_status) == ("regressed", sha(1), "wrong")


def test_a_commit_that_lacks_most_cases_or_a_broken_one_is_undecided_but_a_narrow_run_is_not(store):
    add(store, 1, 0, dict.fromkeys("abc", 100))
    narrow = add(store, 2, 1, {"b": 100})
    assert compare(store, 2).headline == "Undecided: 2 of 3 cases are missing from the head."
    assert compare_run(store, "p", narrow.id).outcome == "clean"
    add(store, 2, 1, [WRONG, result("c", 100)])
    add(store, 3, 2, dict.fromkeys("bc", 100))
    assert compare(store, 3).headline == "Undecided: the head lacks 1 case that did not work at the base."


def test_a_part_of_a_commit_with_bad_news_elsewhere_is_undecided_and_says_so(store):
    for label, time_us in enumerate([200, 100, 200]):
        add(store, label, label - 1, {"a": time_us, "b": 100})
    healthy = pair(store, 1, {"b": 100}, 2, {"b": 100}, group="job")
    for label in (1, 2):
        add(store, label, label - 1, 100, machine={"name": "other"})
    parts = [
        compare_run(store, "p", healthy.id),
        compare_group(store, "p", "job"),
        compare(store, 2, machine="other"),
        compare(store, 2, base=0),
    ]
    for part in parts:
        assert (part.outcome, part.elsewhere) == ("undecided", {"regressed": 1})
        assert part.headline.startswith(
            f"This is only a part of {sha(2)[:7]}, which has 1 regressed elsewhere."
        )
    assert compare(store, 2, machine="ci").elsewhere == compare(store, 2).elsewhere == {}


def test_a_missing_shard_stays_missing_until_its_cases_are_measured(store):
    every = dict.fromkeys("abc", 100)
    add(store, 1, 0, every)
    add(store, 2, 1, {"a": 100, "b": 100}, group="cancelled", shard="1/2")
    add(store, 2, 1, {"a": 100})
    add(store, 2, 1, {"b": 100}, group="another job", shard="1/1")
    assert (compare(store, 2).outcome, compare(store, 2).incomplete) == ("undecided", True)
    add(store, 2, 1, every)
    assert compare(store, 2).outcome == "clean"


@pytest.mark.parametrize("better", ["lower", "higher"])
@pytest.mark.parametrize("is_paired", [False, True])
def test_base_head_and_change_agree(store, is_paired, better):
    rng = np.random.default_rng(0)
    before, after = (
        [
            {
                "name": "a",
                "unit": "x",
                "better": better,
                "samples": (level * rng.lognormal(0, 0.3, (6, 3))).tolist(),
            }
        ]
        for level in (1, 3)
    )
    add(store, 1, 0, before)
    add(store, 2, 1, after, base=side(1, 0, before) if is_paired else None)
    (case,) = compare(store, 2).cases
    assert case.head_value / case.base_value == pytest.approx(case.ratio, rel=1e-6)


def test_the_explanation_leads_with_the_large_changes():
    def cases(is_head):
        for shape in ("1x64x56x56", "1x64x112x112", "1x256x20x20"):
            for dtype in ("bfloat16", "float16", "float32"):
                for layout in ("contiguous", "channels_last"):
                    small = (
                        1.03 if shape == "1x256x20x20" and (dtype, layout) != ("float16", "contiguous") else 1
                    )
                    factor = 2 if (dtype, layout) == ("bfloat16", "channels_last") else small
                    params = {"shape": shape, "dtype": dtype, "layout": layout}
                    yield {"name": "max_pool2d", "params": params, "samples": [[factor**is_head]] * 8}

    found = compare_pair(as_run(document(2, 1, list(cases(True)), base=side(1, 0, list(cases(False))))))
    assert [group.text for group in found.groups] == [
        "3 of the 7 are bfloat16 and channels_last (up to +100.0%)",
        "4 of the 7 are 1x256x20x20 (up to +3.0%)",
    ]
    assert found.headline.endswith(f": {found.groups[0].text}.")


def test_commands_name_the_commit_and_keep_the_suite(store):
    again = {"reproduce": "poolbench run --suite full --device cpu -k 'a -k b'"}
    add(store, 1, 0, [result("b", 100, noise=0.2)])
    add(store, 2, 1, [WRONG | again, result("b", 100, noise=0.2, seed=1, **again)])
    found, (base, head) = compare(store, 2), (sha(n)[:12] for n in (1, 2))
    options = "--suite full --device cpu"
    assert command_of(found.cases[0], found.head) == f"poolbench compare {head} {head} {options} -k 'a -k b'"
    assert settling_command(found) == f"poolbench compare {base} {head} {options}"


def test_a_history_s_point_has_no_value_while_its_last_run_failed(store):
    add(store, 1, 0, 100)
    add(store, 1, 0, [FAILED])
    (point,) = read_history(store, "p").series[0].points
    assert (point.status, point.value) == ("failed", None)
