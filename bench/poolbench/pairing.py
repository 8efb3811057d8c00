"""Measures two sides now, taking turns, over as many fresh process pairs as each case needs."""

import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from poolbench import machine, turns
from poolbench.cases import Case
from poolbench.contender import Contender, MissingModule
from poolbench.errors import UnusableCode
from poolbench.inspection.collecting import kernels_for_run
from poolbench.lab import Lab
from poolbench.progress import say, tracked
from poolbench.trees import Tree, require_unchanged, source_of
from poolbench.worker.cores import on_timing_core
from poolservice import limits
from poolservice.analysis.judgement import MIN_CHANGE
from poolservice.analysis.paired import PAIRS_PER_ROUND, judge_pairs, pair_log_ratios
from poolservice.run_format import Run, Side

_LEAST_PAIRS = 3  # Fewer decide nothing.
_MOST_PAIRS = 10 * PAIRS_PER_ROUND  # Unless a case looks slower. That one gets all that the budget has.
_LEAST_DEFAULT_BUDGET_S = 60
_DEFAULT_BUDGET_IN_ROUNDS = 5

Series = tuple[str, str]  # An impl's name and a case's key.


@dataclass(frozen=True)
class Variant:
    """One side of a comparison: a tree under an interpreter."""

    tree: Tree
    python: str = sys.executable
    environment: str | None = None


class Match(NamedTuple):
    case: Case
    base: Contender | None  # None where the base does not have the module yet.
    head: Contender

    @property
    def sides(self) -> list[Contender]:
        return [self.base, self.head] if self.base else [self.head]

    @property
    def is_alive(self) -> bool:
        return self.base is not None and all(side.can_time(self.case) for side in self.sides)

    def log_ratios(self) -> list[float]:
        return pair_log_ratios(*(side.records[self.case].samples for side in self.sides))


class Pairing:
    def __init__(self, lab: Lab, budget_s: float | None, stop_on_hang: bool = False) -> None:
        """`stop_on_hang` makes a hang `UnusableCode`."""
        self._lab = lab
        self._budget_s = budget_s
        self._stop_on_hang = stop_on_hang
        self._cases: list[Case] = []
        self._abandoned: set[Match] = set()  # Their base has begun to fail, so they keep the pairs they have.

    def measure(
        self, base: Variant, head: Variant, command: Sequence[str], only: Collection[Series] | None = None
    ) -> Run:
        """`command` is what would compare these sides again."""
        started = self._clock()
        with ExitStack() as cleanup:
            matches = []
            for name in self._lab.impls:
                before, after = (self._contender(name, side, side is base, cleanup) for side in (base, head))
                after.start()
                self._cases = self._cases or after.without_default_args(self._lab.cases)
                has_base = _has_module(before)
                matches += [
                    Match(case, before if has_base else None, after)
                    for case in self._cases
                    if only is None or (name, case.key) in only
                ]
            elsewhere = 0 if only else (self._lab.selected - len(self._lab.cases)) * len(self._lab.impls)
            self._play(matches, elsewhere, head.tree, started)
        return self._document(matches, base, head, command)

    def _contender(self, name: str, side: Variant, is_base: bool, cleanup: ExitStack) -> Contender:
        source = source_of(self._lab, self._lab.impls[name], side.tree, side.environment)
        label = side.environment or side.tree.label
        python = side.python if side.environment else None
        contender = Contender(self._lab, name, "subject", source, python, label, is_base)
        cleanup.callback(contender.retire)
        return contender

    def _play(self, matches: list[Match], elsewhere: int, tree: Tree, started: float) -> None:
        budget_s, undecided = self._budget_s, matches
        for pair in range(1, limits.PROCESSES_PER_RESULT + 1):
            self._play_pair(undecided, pair)
            require_unchanged(self._lab, tree)
            spent_s = self._clock() - started
            if pair % PAIRS_PER_ROUND == 0:
                budget_s = budget_s or max(_LEAST_DEFAULT_BUDGET_S, _DEFAULT_BUDGET_IN_ROUNDS * spent_s)
                undecided = _undecided(matches, elsewhere)
            undecided = [match for match in undecided if match.is_alive and match not in self._abandoned]
            if not undecided:
                return
            if budget_s and spent_s > budget_s and pair >= _LEAST_PAIRS:
                say(f"The --budget of {budget_s:.0f} s is spent after {pair} pairs")
                return

    def _play_pair(self, matches: list[Match], pair: int) -> None:
        seed = self._lab.random.getrandbits(32)
        order = self._lab.shuffled(matches, lambda match: match.case)
        with tracked(order, f"Pair {pair}", in_logs=pair % PAIRS_PER_ROUND == 1) as pending:
            for match in pending:
                self._play_match(match, seed)
        for contender in {side for match in matches for side in match.sides}:
            contender.retire()
        self._lab.end_pass()

    def _play_match(self, match: Match, seed: int) -> None:
        """A failure of the base may be the machine's. So it is tried again, and costs no earlier pair."""
        case, base, head = match
        earlier = {side: side.records[case].copy() for side in match.sides}
        for is_last_try in (False, True):
            self._take_turns(case, match.sides, seed)
            if base is None or not base.has_failed(case) or (is_last_try and not earlier[base].samples):
                break
            cause = (base.records[case].error or "").partition("\n")[0]
            say(f"{base.title}: {case.label}: {cause}. {'Giving up' if is_last_try else 'Trying again'}")
            # The head's half of the broken pair goes too, unless it showed a fault.
            for side in match.sides if head.can_time(case) else [base]:
                side.records[case] = earlier[side].copy()
            if is_last_try:
                self._abandoned.add(match)
        for side in match.sides:
            if self._stop_on_hang and side.records[case].is_hung:
                raise UnusableCode(f"{side.title}: {side.records[case].error}")

    def _take_turns(self, case: Case, sides: list[Contender], seed: int) -> None:
        random = self._lab.random
        opened = [side for side in _awake(random.sample(sides, len(sides)), case) if side.open(case, seed)]
        if not opened:
            return
        records = [side.records[case] for side in opened]
        plan = turns.plan(
            max(record.call_s for record in records),
            turns.PAIRED if case.threads == 1 else turns.PAIRED_THREADS,
            is_checked=len(records[0].samples) == 1,
            on_gpu=self._lab.on_gpu,
        )
        # Chance picks who starts. Then they alternate: a side that ran twice in a row would find warm caches.
        order = random.sample(opened, len(opened)) * plan.samples
        with on_timing_core(case.threads == 1 and not self._lab.on_gpu):
            for side in _awake(order, case):
                side.time(case, plan, samples=1)
        for side in _awake(opened, case):
            side.close(case)

    def _document(self, matches: list[Match], base: Variant, head: Variant, command: Sequence[str]) -> Run:
        def having(case: Case, side: Contender | None) -> bool:
            return side is not None and not side.records[case].is_absent

        before = [m.base.result(m.case, command) for m in matches if m.base and having(m.case, m.base)]
        after = [m.head.result(m.case, command) for m in matches if having(m.case, m.head)]
        # The suite still asks for an op that no impl of the head has. It fails under the impl that lost it.
        present = {match.case for match in matches if having(match.case, match.head)}
        losers_last = sorted(matches, key=lambda match: having(match.case, match.base))
        unmet = {match.case: match.head for match in losers_last if match.case not in present}
        after += [contender.result(case, command) for case, contender in unmet.items()]
        cases = list(dict.fromkeys(match.case for match in matches))
        head_side, base_side = (
            Side(
                commit=variant.tree.commit,
                dirty=variant.tree.dirty,
                environment=variant.environment,
                versions=machine.versions(self._lab.survey(variant.python)),
                results=results,
                kernels=kernels_for_run(self._lab, variant.tree, cases, variant.python, variant.environment),
            )
            for variant, results in ((head, after), (base, before))
        )
        return self._lab.document(head_side, base_side)

    def _clock(self) -> float:
        """Builds and hangs do not count against the budget."""
        return time.monotonic() - self._lab.excused_s


def _has_module(contender: Contender) -> bool:
    try:
        contender.start()
    except MissingModule as error:
        say(f"{error}, so its cases count as added")
        return False
    except UnusableCode:
        contender.start()  # It may have been the machine's failure.
    return True


def _awake(sides: Sequence[Contender], case: Case) -> Iterator[Contender]:
    """Let each side run in turn. One that uses threads is stopped as soon as its turn is over."""
    for side in sides:
        side.freeze(False)
        yield side
        side.freeze(case.threads > 1)


def _undecided(matches: Sequence[Match], elsewhere: int) -> list[Match]:
    """A flag needs more proof in a larger report, so the cases of other shards count too, as unchanged."""
    alive = [match for match in matches if match.is_alive]
    ratios = [match.log_ratios() for match in alive]
    judgements = judge_pairs(ratios + [[0.0]] * elsewhere)
    return [
        match
        for match, pairs, judgement in zip(alive, ratios, judgements, strict=False)
        if judgement.needs_more
        and (
            len(pairs) < _MOST_PAIRS
            or (judgement.verdict == "inconclusive" and judgement.ratio >= 1 + MIN_CHANGE)
        )
    ]
