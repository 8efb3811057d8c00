"""What the evidence says of one series, and how that becomes a case of a comparison."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from poolservice.analysis.judgement import RULED_OUT, Judgement
from poolservice.comparison import Case, Evidence, MemoryChange, Verdict
from poolservice.run_format import Better, Result, Status

if TYPE_CHECKING:
    from poolservice.store.records import Outline

_MIN_MEMORY_CHANGE_BYTES = 64 * 1024  # Allocators round by less than this.

Key = TypeVar("Key", bound=Hashable)
Rerun = TypeVar("Rerun", bound="Result | Outline")


def standing_status(earlier: Status, later: Status) -> Status:
    """A kernel that was wrong once is wrong. A failure may have been the machine's, so a rerun clears it."""
    return earlier if earlier == "wrong" else later


def merge_reruns(oldest_first: Iterable[tuple[Key, Rerun]]) -> dict[Key, Rerun]:
    """Keep for each series the last result whose status stands."""
    merged: dict[Key, Rerun] = {}
    for key, result in oldest_first:
        if standing_status(merged.get(key, result).status, result.status) == result.status:
            merged[key] = result
    return merged


def cost_sign(better: Better) -> int:
    """The analysis works on costs, so the logs of a rate are negated on the way in."""
    return 1 if better == "lower" else -1


@dataclass(slots=True)
class Finding:
    """One series against one base. It has a judgement if both sides have a time."""

    base: "Result | Outline | None"
    head: "Result | Outline | None"
    base_value: float | None = None
    head_value: float | None = None
    processes: int = 0
    judgement: Judgement | None = None
    evidence: Evidence | None = None
    base_sha: str | None = None
    note: str | None = None

    @property
    def result(self) -> "Result | Outline":
        found = self.head or self.base
        assert found is not None
        return found

    @property
    def verdict(self) -> Verdict:
        if self.head is None:
            return "removed"
        if self.judgement:
            return self.judgement.verdict
        return "added" if self.head.status == "ok" else self.head.status


@dataclass
class CaseList:
    """One machine's cases, with subjects and peers kept apart."""

    machine: str
    device: str
    base_machine: str | None = None
    subjects: list[Case] = field(default_factory=list)
    peers: list[Case] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        base, head, source, judgement = finding.base, finding.head, finding.result, finding.judgement
        ratio, interval = (judgement.ratio, judgement.interval) if judgement else (None, None)
        note = finding.note
        if ratio and source.better == "higher":  # A case's ratios are head over base, whichever is better.
            ratio, interval = 1 / ratio, interval and (1 / interval[1], 1 / interval[0])
        if head and base and base.status != "ok" and not judgement:
            note = f"The base {'was wrong' if base.status == 'wrong' else 'failed'} on this case."
        case = Case(
            name=source.name,
            impl=source.impl,
            params=source.params,
            machine=self.machine,
            device=self.device,
            verdict=finding.verdict,
            ratio=ratio,
            interval=interval,
            evidence=finding.evidence,
            threshold=judgement.threshold if judgement else None,
            unit=source.unit,
            better=source.better,
            base_value=finding.base_value,
            head_value=finding.head_value,
            processes=finding.processes,
            memory=_memory_change(base, head) if judgement and base and head else None,
            base_sha=finding.base_sha if judgement else None,
            base_machine=self.base_machine,
            base_status=base.status if base else None,
            note=note,
            error=head.error if head else None,
            reproduce=source.reproduce,
        )
        case.model_fields_set.clear()  # Nothing reads this set, and it is half of a case's memory.
        (self.subjects if source.role == "subject" else self.peers).append(case)


def _memory_change(before: "Result | Outline", after: "Result | Outline") -> MemoryChange | None:
    base, head = before.peak_memory_bytes, after.peak_memory_bytes
    if base is None or head is None:
        return None
    if abs(head - base) < max(_MIN_MEMORY_CHANGE_BYTES, RULED_OUT * base):
        return MemoryChange(base_bytes=base, head_bytes=head, verdict="unchanged")
    return MemoryChange(base_bytes=base, head_bytes=head, verdict="regressed" if head > base else "improved")
