"""Turn one series' two sides, and what the analysis made of them, into a case of a comparison."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from poolservice.analysis.judgement import RULED_OUT, Judgement
from poolservice.comparison import Case, Evidence, MemoryChange
from poolservice.run_format import Better, Result, Status

if TYPE_CHECKING:
    from poolservice.speed import Timing
    from poolservice.store.records import Outline

_MIN_MEMORY_CHANGE_BYTES = 64 * 1024  # Allocators round by less than this.

# A kernel that was wrong once is wrong. A failure may have been the machine's.
_STATUS_WEIGHT = {"failed": 0, "ok": 1, "wrong": 2}

Rerun = TypeVar("Rerun", bound="Result | Outline | Timing")


def standing_status(first: Status, second: Status) -> Status:
    return max(first, second, key=_STATUS_WEIGHT.__getitem__)


def merge_reruns(found: Iterable[tuple[int, Rerun]]) -> dict[int, Rerun]:
    """Keep for each series the result whose status stands; among equals, the last."""
    merged: dict[int, Rerun] = {}
    for series_id, result in found:
        if _STATUS_WEIGHT[result.status] >= _STATUS_WEIGHT[merged.get(series_id, result).status]:
            merged[series_id] = result
    return merged


def cost_sign(better: Better) -> int:
    """The analysis works on costs, so the logs of a rate are negated on the way in."""
    return 1 if better == "lower" else -1


def judged(judgement: Judgement, evidence: Evidence, better: Better) -> dict[str, Any]:
    """Return a judgement as fields of a case, with ratios head over base whichever way is better."""
    ratio, interval = judgement.ratio, judgement.interval
    if better == "higher":
        ratio, interval = 1 / ratio, interval and (1 / interval[1], 1 / interval[0])
    return {
        "verdict": judgement.verdict,
        "ratio": ratio,
        "interval": interval,
        "threshold": judgement.threshold,
        "evidence": evidence,
    }


@dataclass
class CaseList:
    """One machine's cases, with subjects and peers kept apart."""

    machine: str
    device: str
    subjects: list[Case] = field(default_factory=list)
    peers: list[Case] = field(default_factory=list)

    def add(self, base: "Result | Outline | None", head: "Result | Outline | None", **fields: Any) -> None:
        """Add a case. `fields` hold its values, and `judged` if both sides have a time."""
        source = head or base
        assert source is not None
        if head is None:
            fields["verdict"] = "removed"
        elif "verdict" not in fields:
            fields["verdict"] = "added" if head.status == "ok" else head.status
            if base and base.status != "ok":
                fields["note"] = (
                    f"The base {'was wrong' if base.status == 'wrong' else 'failed'} on this case."
                )
        elif base:
            fields["memory"] = _memory_change(base.peak_memory_bytes, head.peak_memory_bytes)
        case = Case(
            name=source.name,
            impl=source.impl,
            params=source.params,
            unit=source.unit,
            better=source.better,
            machine=self.machine,
            device=self.device,
            base_status=base.status if base else None,
            error=head.error if head else None,
            reproduce=source.reproduce,
            **fields,
        )
        case.model_fields_set.clear()  # Nothing reads this set, and it is half of a case's memory.
        (self.subjects if source.role == "subject" else self.peers).append(case)


def _memory_change(base: int | None, head: int | None) -> MemoryChange | None:
    if base is None or head is None:
        return None
    if abs(head - base) < max(_MIN_MEMORY_CHANGE_BYTES, RULED_OUT * base):
        return MemoryChange(base_bytes=base, head_bytes=head, verdict="unchanged")
    return MemoryChange(base_bytes=base, head_bytes=head, verdict="regressed" if head > base else "improved")
