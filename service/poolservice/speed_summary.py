"""How fast some cases are, in the words that the terminal and the Kernels page share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from poolservice.compare.phrases import counted
from poolservice.measurements import format_speedup
from poolservice.speed import CaseSpeed, means_of


class SpeedSummary(NamedTuple):
    headline: str  # Empty if no case has a time of torch or a floor.
    notes: list[str]


def summary_of(cases: Sequence[CaseSpeed]) -> SpeedSummary:
    """Tiny cases time the cost of a call, so the means leave them out, unless there are no others."""
    timed = [case for case in cases if case.seconds]
    tiny = sum(case.is_tiny for case in timed)
    means = means_of(timed if tiny < len(timed) else (replace(case, is_tiny=False) for case in timed))
    figures = []
    if means.over_eager:
        figures.append(f"{format_speedup(means.over_eager)} as fast as torch")
    if means.share_of_floor:
        figures.append(f"at {means.share_of_floor:.0%} of the floor")
    parts = [", ".join(figures)] if figures else []
    if over_torch := [case.over_eager for case in timed if case.over_eager]:
        slower = sum(ratio < 1 for ratio in over_torch)
        share = f"{slower:,}" if slower else "none"
        parts.append(f"{share} of {counted(len(over_torch), 'case')} slower than torch")
        parts.append(f"the least is {format_speedup(min(over_torch))}")
    if not parts:
        return SpeedSummary("", [])

    notes = []
    if means.over_best_peer and means.over_best_peer != means.over_eager:
        least = format_speedup(min(filter(None, (case.over_best_peer for case in timed))))
        notes.append(
            f"{format_speedup(means.over_best_peer)} as fast as the best peer; the least is {least}."
        )
    if figures:
        without = f", without {counted(tiny, 'tiny case')}" if 0 < tiny < len(timed) else ""
        notes.append(f"These are geometric means{without}.")
    if 0 < len(over_torch) < len(timed):
        notes.append(f"No time of torch for {counted(len(timed) - len(over_torch), 'other case')}.")
    headline = "; ".join(parts)
    return SpeedSummary(f"{headline[0].upper()}{headline[1:]}.", notes)
