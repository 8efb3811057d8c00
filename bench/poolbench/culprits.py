"""The search behind `bisect`: which commits to compare next, and whom to blame. It measures nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from pydantic import BaseModel, Field

from poolbench.errors import UnusableCode
from poolbench.pairing import Series
from poolservice.analysis.judgement import MIN_CHANGE
from poolservice.comparison import Case
from poolservice.run_format import case_key

Suspects = Mapping[Series, Case]
# Compares an older commit with a newer one on these cases, or raises `UnusableCode`.
Probe = Callable[[str, str, Suspects], Collection[Case]]


class Culprit(BaseModel):
    sha: str = Field(description="The first commit known to be bad.")
    candidates: list[str] = Field(description="Oldest first. More than one if they could not be told apart.")
    subject: str | None = None
    cases: list[Case]

    @property
    def title(self) -> str:
        *earlier, last = (sha[:7] for sha in self.candidates)
        if len(earlier) > 3:
            return f"One or more of the {len(earlier) + 1} commits {earlier[0]} to {last}"
        return " or ".join([*earlier, last]) if earlier else f"{last} {self.subject}"


class Bisection(BaseModel):
    culprits: list[Culprit]
    skipped: dict[str, str] = Field(description="Commits that could not be measured, and why.")


def by_series(cases: Collection[Case]) -> dict[Series, Case]:
    return {(case.impl, case_key(case.name, case.params)): case for case in cases}


def find_culprits(line: Sequence[str], suspects: Collection[Case], probe: Probe) -> Bisection:
    """`suspects` got worse between the ends of `line`. One case may have several culprits."""
    search = _Search(line, probe)
    search.narrow(0, len(line) - 1, by_series(suspects))
    culprits = [
        Culprit(sha=line[bad], candidates=list(line[good + 1 : bad + 1]), cases=cases)
        for (good, bad), cases in sorted(search.blamed.items())
    ]
    return Bisection(culprits=culprits, skipped=search.skipped)


class _Search:
    def __init__(self, line: Sequence[str], probe: Probe) -> None:
        self.blamed: defaultdict[tuple[int, int], list[Case]] = defaultdict(list)
        self.skipped: dict[str, str] = {}
        self._line = line
        self._probe = probe

    def narrow(self, good: int, bad: int, suspects: Suspects) -> None:
        """Each suspect was measured to be worse at `bad` than at `good`, so no culprit is only inferred."""
        for middle in sorted(range(good + 1, bad), key=lambda at: abs(2 * at - good - bad)):
            if suspects and self._line[middle] not in self.skipped:
                suspects = self._split(good, middle, bad, suspects)
        if suspects:
            self.blamed[good, bad] += suspects.values()

    def _split(self, good: int, middle: int, bad: int, suspects: Suspects) -> Suspects:
        """Search both halves. Return the suspects on which `middle` could not be measured."""
        try:
            early = self._compare(good, middle, suspects)
            measured = {s: case for s, case in suspects.items() if _tells_about(early.get(s), case)}
            rest = {s: case for s, case in measured.items() if not _explains(early[s], case)}
            late = self._compare(middle, bad, rest)
        except UnusableCode as error:
            self.skipped[self._line[middle]] = str(error)
            return suspects
        left, right = (
            {s: found[s] for s, case in measured.items() if s in found and found[s].verdict == case.verdict}
            for found in (early, late)
        )
        self.narrow(good, middle, left)
        self.narrow(middle, bad, right)
        # Neither half is enough by itself: the change crept in over the whole range.
        if gradual := [case for s, case in measured.items() if s not in left and s not in right]:
            self.blamed[good, bad] += gradual
        return {s: case for s, case in suspects.items() if s not in measured}

    def _compare(self, older: int, newer: int, suspects: Suspects) -> Suspects:
        return by_series(self._probe(self._line[older], self._line[newer], suspects)) if suspects else {}


def _tells_about(half: Case | None, whole: Case) -> bool:
    return half is not None and (half.ratio is not None or half.verdict == whole.verdict)


def _explains(half: Case, whole: Case) -> bool:
    if half.verdict != whole.verdict:
        return False
    return not (half.ratio and whole.ratio) or whole.ratio / half.ratio < 1 + MIN_CHANGE
