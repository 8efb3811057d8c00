"""Which cases deserve a paired measurement. A false suspect costs seconds, and a missed one is lost."""

import math
from collections.abc import Collection

from poolbench.culprits import Suspects
from poolservice.analysis.judgement import MIN_CHANGE, RULED_OUT
from poolservice.compare.doubts import is_in_doubt
from poolservice.comparison import Case
from poolservice.run_format import CONTROL_IMPL, case_key

_ENOUGH_PAIRS = 36


def pick_suspects(cases: Suspects, peers: Collection[Case]) -> Suspects:
    """Return the cases that may have got slower and that pairs have not settled, worst first."""
    controls = {case_key(c.name, c.params): c.ratio for c in peers if c.impl == CONTROL_IMPL and c.ratio}
    picked = [
        (series, case) for series, case in cases.items() if _is_suspect(case, controls.get(series[1], 1))
    ]
    return dict(sorted(picked, key=lambda item: -(item[1].ratio or 0)))


def _is_suspect(case: Case, control_ratio: float) -> bool:
    if case.ratio is None:
        return False
    if case.evidence == "paired":
        return _is_in_doubt(case) and case.processes < _ENOUGH_PAIRS
    most = case.interval[1] if case.interval else math.inf
    # A machine that is faster tonight would hide a slowdown, but not from the control.
    return case.ratio >= 1 + MIN_CHANGE or max(most, case.ratio / control_ratio) >= 1 + RULED_OUT


def _is_in_doubt(case: Case) -> bool:
    return case.evidence == "paired" and is_in_doubt(case)


def undecided(cases: Suspects) -> Suspects:
    """Return the suspects that pairs neither confirmed nor cleared."""
    return {series: case for series, case in cases.items() if _is_in_doubt(case)}


def looking_slower(cases: Suspects) -> list[Case]:
    return [case for case in cases.values() if (case.ratio or 0) >= 1 + MIN_CHANGE]


def confirmed(cases: Suspects) -> Suspects:
    return {s: case for s, case in cases.items() if case.verdict == "regressed" and case.evidence == "paired"}
