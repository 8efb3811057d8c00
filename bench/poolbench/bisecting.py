"""`poolbench bisect`: compares the ends of a range, then only the affected cases at commits between them."""

from collections.abc import Collection, Sequence

from poolbench.culprits import Bisection, Probe, Suspects, find_culprits
from poolbench.errors import UnusableCode
from poolbench.jobs import MeasurePair
from poolbench.pairing import Series
from poolbench.progress import say
from poolbench.rigs import Rig
from poolbench.trees import commit_tree
from poolservice.compare.pair import compare_parts
from poolservice.comparison import Case
from poolservice.run_format import Run


class Bisector:
    def __init__(self, rig: Rig, budget_s: float | None = None) -> None:
        self._rig = rig
        self._budget_s = budget_s

    def measure(
        self, older: str, newer: str, only: Sequence[Series] | None = None, stop_on_hang: bool = False
    ) -> list[Run]:
        base, head = (commit_tree(self._rig.workspace, sha) for sha in (older, newer))
        say(f"Comparing {base.label} with {head.label}")
        return self._rig.measure(MeasurePair(base, head, self._budget_s, only, stop_on_hang))

    def search(self, line: Sequence[str], ends: Collection[Case], probe: Probe | None = None) -> Bisection:
        """`ends` compare the first commit of `line` with the last."""
        # A case that was already broken at the good end has no culprit in this range.
        suspects = [
            case
            for case in ends
            if case.verdict in ("regressed", "wrong", "failed") and case.base_value is not None
        ]
        bisection = find_culprits(line, suspects, probe or self.probe)
        for culprit in bisection.culprits:
            culprit.subject = self._rig.workspace.versioned().ancestors(culprit.sha, 1)[0].subject
        return bisection

    def probe(self, older: str, newer: str, suspects: Suspects) -> list[Case]:
        # Waiting out the timeout once for each case would be slow, unless the hang is what is being sought.
        stop_on_hang = all(case.verdict != "failed" for case in suspects.values())
        try:
            return compare_parts(self.measure(older, newer, list(suspects), stop_on_hang)).cases
        except UnusableCode as error:
            say(f"Stepping round a commit: {str(error).splitlines()[0]}")
            raise
