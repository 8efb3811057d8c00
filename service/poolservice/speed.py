"""Holds each case of a run to its speed target: twice the best peer, or near the floor that memory sets."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from poolservice.measurements import typical_value
from poolservice.run_format import CONTROL_IMPL, Role, Run, Status, case_key

OVER_BEST_PEER = 2.0
SHARE_OF_FLOOR = 0.8
TINY_BYTES = 100_000  # Under this, a case times the cost of a call.
TINY_COST = 1.2  # Times torch's.
LARGE_GPU_BYTES = 64_000_000  # From here on, a GPU case must reach the floor whatever its peers do.

_TOO_COSTLY = f"costs over {TINY_COST:g}x eager"
_FAR_FROM_FLOOR = f"under {SHARE_OF_FLOOR:.0%} of the floor"
_FAR_FROM_BOTH = f"under {OVER_BEST_PEER:g}x the best peer and {SHARE_OF_FLOOR:.0%} of the floor"


class Timing(NamedTuple):
    """What a target needs of a result."""

    case: Hashable  # The same for all its impls.
    name: str
    impl: str
    params: dict[str, Any]
    role: Role | None
    status: Status
    error: str | None
    bytes_moved: int | None
    copy_bytes_per_s: float | None
    seconds: float | None


@dataclass(slots=True)  # Not a model: a page makes thousands, and checking each would take most of its time.
class CaseSpeed:
    """A figure is null where the run lacks what it takes. Times are in seconds."""

    name: str
    impl: str
    params: dict[str, Any]
    status: Status
    error: str | None
    bytes_moved: int | None
    is_tiny: bool
    seconds: float | None
    peers: dict[str, float]  # Each peer's time. Eager torch is one of them.
    best_peer: str | None
    floor: float | None  # The bytes that must move, over the copy bandwidth.
    over_best_peer: float | None  # 2.0 is twice as fast.
    over_eager: float | None
    share_of_floor: float | None  # 1.0 is as fast as copying the same bytes.
    share_of_target: float  # Under 1.0 is a miss.
    miss: str | None


class Means(BaseModel):
    """Geometric means over the cases that are not tiny."""

    cases: int
    over_best_peer: float | None
    over_eager: float | None
    share_of_floor: float | None


class SpeedReport(BaseModel):
    cases: list[CaseSpeed] = Field(description="Worst first.")
    means: Means
    means_by_pass: dict[str, Means]

    @property
    def misses(self) -> list[CaseSpeed]:
        return [case for case in self.cases if case.miss]


def speed_report(run: Run) -> SpeedReport:
    timings = [
        Timing(
            case_key(result.name, result.params),
            result.name,
            result.impl,
            result.params,
            result.role,
            result.status,
            result.error,
            result.bytes_moved,
            result.copy_bytes_per_s or run.machine.copy_bytes_per_s,
            typical_value(result.samples),
        )
        for result in run.results
        if result.unit == "s"
    ]
    cases = case_speeds(timings, on_gpu="cuda" in run.versions)
    passes = sorted({str(case.params["pass"]) for case in cases if "pass" in case.params}, reverse=True)
    return SpeedReport(
        cases=sorted(cases, key=lambda case: case.share_of_target),
        means=means_of(cases),
        means_by_pass={name: means_of(c for c in cases if c.params.get("pass") == name) for name in passes},
    )


def case_speeds(timings: Sequence[Timing], *, on_gpu: bool) -> list[CaseSpeed]:
    """Return one for each subject, in their order."""
    peers: defaultdict[Hashable, dict[str, float]] = defaultdict(dict)
    for timing in timings:
        if timing.role != "subject" and timing.seconds:
            peers[timing.case][CONTROL_IMPL if timing.role == "control" else timing.impl] = timing.seconds
    return [_case_speed(timing, peers[timing.case], on_gpu) for timing in timings if timing.role == "subject"]


def means_of(cases: Iterable[CaseSpeed]) -> Means:
    timed = [case for case in cases if case.seconds and not case.is_tiny]

    def mean(figures: Iterable[float | None]) -> float | None:
        known = list(filter(None, figures))
        return geometric_mean(known) if known else None

    return Means(
        cases=len(timed),
        over_best_peer=mean(case.over_best_peer for case in timed),
        over_eager=mean(case.over_eager for case in timed),
        share_of_floor=mean(case.share_of_floor for case in timed),
    )


def _case_speed(timing: Timing, peers: dict[str, float], on_gpu: bool) -> CaseSpeed:
    _, name, impl, params, _, status, error, bytes_moved, copy_bytes_per_s, seconds = timing
    best_peer = min(peers, key=peers.__getitem__) if peers else None
    over_best_peer = peers[best_peer] / seconds if best_peer and seconds else None
    over_eager = peers[CONTROL_IMPL] / seconds if CONTROL_IMPL in peers and seconds else None
    floor = bytes_moved / copy_bytes_per_s if bytes_moved and copy_bytes_per_s and seconds else None
    share_of_floor = floor / seconds if floor and seconds else None
    is_tiny = bytes_moved is not None and bytes_moved < TINY_BYTES

    of_floor = (share_of_floor or 0) / SHARE_OF_FLOOR
    if seconds is None:
        share, miss = 0.0, str(status)
    elif is_tiny:
        share, miss = over_eager * TINY_COST if over_eager else 1.0, _TOO_COSTLY
    elif on_gpu and (bytes_moved or 0) >= LARGE_GPU_BYTES:
        share, miss = of_floor, _FAR_FROM_FLOOR
    else:
        share, miss = max((over_best_peer or 0) / OVER_BEST_PEER, of_floor), _FAR_FROM_BOTH
    if over_eager and not is_tiny:
        share, miss = min(share, over_eager), "slower than eager" if over_eager < 1 else miss

    return CaseSpeed(
        name,
        impl,
        params,
        status,
        error,
        bytes_moved,
        is_tiny,
        seconds,
        peers,
        best_peer,
        floor,
        over_best_peer,
        over_eager,
        share_of_floor,
        share,
        miss if share < 1 else None,
    )
