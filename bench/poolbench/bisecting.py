"""`poolbench bisect`: compares the ends of a range, then only the affected cases at commits between them."""

from collections.abc import Sequence

from poolbench.checkouts import check_out
from poolbench.comparing import compare_command
from poolbench.culprits import Bisection, Suspects, find_culprits
from poolbench.errors import UnusableCode
from poolbench.lab import Lab
from poolbench.pairing import Pairing, Variant
from poolbench.progress import say
from poolbench.trees import commit_tree
from poolservice.compare.pair import compare_pair
from poolservice.comparison import Case, Comparison
from poolservice.run_format import Run


class Bisector:
    def __init__(self, lab: Lab, line: Sequence[str], budget_s: float | None) -> None:
        self._lab = lab
        self._line = line
        self._pairing = Pairing(lab, budget_s)

    def measure_ends(self) -> Run:
        return self._measure(self._line[0], self._line[-1], None)

    def search(self, ends: Comparison) -> Bisection:
        # A case that was already broken at the good end has no culprit in this range.
        suspects = [
            case
            for case in ends.cases
            if case.verdict in ("regressed", "wrong", "failed") and case.base_value is not None
        ]
        bisection = find_culprits(self._line, suspects, self._probe)
        for culprit in bisection.culprits:
            culprit.subject = self._lab.workspace.versioned().ancestors(culprit.sha, 1)[0].subject
        return bisection

    def _probe(self, older: str, newer: str, suspects: Suspects) -> list[Case]:
        try:
            return compare_pair(self._measure(older, newer, suspects)).cases
        except UnusableCode as error:
            say(f"Stepping round a commit: {str(error).splitlines()[0]}")
            raise

    def _measure(self, older: str, newer: str, suspects: Suspects | None) -> Run:
        base, head = (commit_tree(self._lab.workspace, sha) for sha in (older, newer))
        say(f"Comparing {base.label} with {head.label}")
        # Waiting out the timeout once for each case would be slow, unless the hang is what is being sought.
        stop_on_hang = suspects is not None and all(case.verdict != "failed" for case in suspects.values())
        sides = [Variant(check_out(self._lab, tree)) for tree in (base, head)]
        return self._pairing.measure(sides[0], sides[1], compare_command(base, head), suspects, stop_on_hang)
