"""The search on made-up histories, and the command on a real one."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st
from scratch_project import HEADER, Project, channels_of, pooling_kernel, pooling_suite

from poolbench.culprits import find_culprits
from poolbench.errors import UnusableCode
from poolservice.comparison import Case


class History:
    """Commits 0 to `last`. Each step `(case, commit, factor)` lasts, and a factor of None makes it wrong."""

    def __init__(self, last, steps, unusable=()):
        self.line = [str(number) for number in range(last + 1)]
        self.steps = steps
        self.unusable = unusable
        self.probed = []

    def case(self, name, older, newer):
        factors = [
            factor for case, at, factor in self.steps if case == name and int(older) < at <= int(newer)
        ]
        ratio = None if None in factors else math.prod(factors)
        verdict = "wrong" if ratio is None else "regressed" if ratio > 1.02 else "unchanged"
        return Case(name=name, impl="mine", params={}, machine="m", device="d", verdict=verdict, ratio=ratio)

    def probe(self, older, newer, suspects):
        self.probed.append((older, newer, {case.name for case in suspects.values()}))
        if int(newer) in self.unusable:
            raise UnusableCode("does not build")
        return [self.case(case.name, older, newer) for case in suspects.values()]

    def culprits(self):
        ends = [self.case(name, "0", self.line[-1]) for name in sorted({step[0] for step in self.steps})]
        found = find_culprits(self.line, ends, self.probe).culprits
        return {(case.name, *map(int, culprit.candidates)) for culprit in found for case in culprit.cases}


def test_a_commit_that_does_not_build_is_stepped_round():
    assert History(16, [("a", 11, 1.3)], unusable={8, 12}).culprits() == {("a", 11)}


def test_a_culprit_behind_an_unusable_commit_is_named_as_a_range():
    assert History(16, [("a", 11, 1.3)], unusable={8, 10, 12}).culprits() == {("a", 10, 11)}


def test_a_slow_drift_is_named_as_a_range():
    assert History(4, [("a", at, 1.008) for at in (1, 2, 3, 4)]).culprits() == {("a", 1, 2, 3, 4)}


def test_the_commit_that_made_a_case_wrong_is_found():
    assert History(9, [("a", 2, 1.5), ("a", 7, None)]).culprits() == {("a", 7)}


def test_only_affected_cases_are_measured_in_each_half():
    history = History(16, [("early", 3, 1.2), ("late", 14, 1.2)])
    assert history.culprits() == {("early", 3), ("late", 14)}
    assert all(names == {"late"} for older, _, names in history.probed if int(older) >= 8)
    assert all(names == {"early"} for _, newer, names in history.probed if int(newer) < 8)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    steps=st.sets(
        st.tuples(st.sampled_from("abc"), st.integers(1, 30), st.just(1.1)), min_size=1, max_size=6
    ),
    unusable=st.sets(st.integers(1, 29), max_size=12),
)
def test_every_step_is_blamed_on_the_narrowest_range_that_can_be_measured(steps, unusable):
    usable = set(range(31)) - unusable
    expected = {
        (name, *range(max(n for n in usable if n < at) + 1, min(n for n in usable if n >= at) + 1))
        for name, at, _ in steps
    }
    assert History(30, steps, unusable).culprits() == expected


def test_the_command_names_two_culprits_past_a_broken_build_and_a_hang(tmp_path):
    project = Project.with_kernel(tmp_path, [1, 2, 3])
    impls = HEADER + 'build = "sh build.sh"\n[impls.steady]\nmodule = "steady"\n'
    project.write({"poolbench.toml": impls + pooling_suite([1, 2, 3]), "steady.py": pooling_kernel()})
    shas = []
    for number in range(17):
        cost = f"{{1: {1 + (number >= 11)}, 2: {1 + (number >= 2)}, 3: 1}}[channels]"
        kernel = pooling_kernel(cost, "time.sleep(600)" if number == 12 else "pass")
        shas.append(
            project.commit({"ops.py": kernel, "build.sh": f"exit {int(number == 8)}"}, f"No. {number}")
        )

    found = project.json("bisect", shas[0], "HEAD", "--timeout", 3, status=1)
    blamed = [(c["sha"], c["candidates"], list(map(channels_of, c["cases"]))) for c in found["culprits"]]
    assert blamed == [(shas[2], [shas[2]], [2]), (shas[11], [shas[11]], [1])]
    assert "does not build" in found["skipped"][shas[8]]

    project.git("switch", "--detach", shas[12])
    slower = project.commit({"ops.py": pooling_kernel("9")})
    shown = project.poolbench("bisect", shas[11], slower, "-k", "2x3x8x8", "--timeout", 3, status=1).stdout
    assert f"{shas[12][:7]} or {slower[:7]}" in shown
    assert "hung" in shown
