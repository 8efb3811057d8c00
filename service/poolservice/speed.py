"""Holds each case of a run to its speed target: twice the best peer, or near the floor that memory sets."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import geometric_mean
from typing import Any

from pydantic import BaseModel, Field

from poolservice.measurements import Measurement, measurements
from poolservice.run_format import CONTROL_IMPL, Run, Status, case_key

OVER_BEST_PEER = 2.0
SHARE_OF_FLOOR = 0.8
TINY_BYTES = 100_000  # Under this, a case times the cost of a call.
TINY_COST = 1.2  # Times torch's.
LARGE_GPU_BYTES = 64_000_000  # From here on, a GPU case must reach the floor whatever its peers do.


class CaseSpeed(BaseModel):
    """A figure is null where the run lacks what it takes. Times are in seconds."""

    name: str
    impl: str
    params: dict[str, Any]
    status: Status
    error: str | None
    bytes_moved: int | None
    is_tiny: bool
    seconds: float | None
    peers: dict[str, float] = Field(description="Each peer's time. Eager torch is one of them.")
    best_peer: str | None
    floor: float | None = Field(description="The bytes that must move, over the copy bandwidth.")
    over_best_peer: float | None = Field(description="2.0 is twice as fast.")
    over_eager: float | None
    share_of_floor: float | None = Field(description="1.0 is as fast as copying the same bytes.")
    share_of_target: float = Field(description="Under 1.0 is a miss.")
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
    rows = [row for row in measurements(run.results, run.machine) if row.result.unit == "s"]
    peers: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for row in rows:
        if row.result.role == "peer" and row.value:
            peers[case_key(row.result.name, row.result.params)][row.result.impl] = row.value
    cases = [
        _case_speed(row, peers[case_key(row.result.name, row.result.params)], on_gpu="cuda" in run.versions)
        for row in rows
        if row.result.role == "subject"
    ]
    passes = sorted({str(case.params["pass"]) for case in cases if "pass" in case.params}, reverse=True)
    return SpeedReport(
        cases=sorted(cases, key=lambda case: case.share_of_target),
        means=means_of(cases),
        means_by_pass={name: means_of(c for c in cases if c.params.get("pass") == name) for name in passes},
    )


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


def _case_speed(row: Measurement, others: dict[str, float], on_gpu: bool) -> CaseSpeed:
    result = row.result
    peers = {CONTROL_IMPL: row.torch_value, **others} if row.torch_value else others
    best_peer = min(peers, key=peers.__getitem__, default=None)
    over_best_peer = peers[best_peer] / row.value if best_peer and row.value else None
    is_tiny = result.bytes_moved is not None and result.bytes_moved < TINY_BYTES

    of_peer = (over_best_peer or 0) / OVER_BEST_PEER
    of_floor = (row.share_of_copy or 0) / SHARE_OF_FLOOR
    of_eager = row.speedup_over_torch
    near_floor = f"{SHARE_OF_FLOOR:.0%} of the floor"
    if row.value is None:
        share, miss = 0.0, str(result.status)
    elif is_tiny:
        share, miss = of_eager * TINY_COST if of_eager else 1.0, f"costs over {TINY_COST:g}x eager"
    elif on_gpu and (result.bytes_moved or 0) >= LARGE_GPU_BYTES:
        share, miss = of_floor, f"under {near_floor}"
    else:
        share, miss = max(of_peer, of_floor), f"under {OVER_BEST_PEER:g}x the best peer and {near_floor}"
    if of_eager and not is_tiny:
        share, miss = min(share, of_eager), "slower than eager" if of_eager < 1 else miss

    return CaseSpeed(
        name=result.name,
        impl=result.impl,
        params=result.params,
        status=result.status,
        error=result.error,
        bytes_moved=result.bytes_moved,
        is_tiny=is_tiny,
        seconds=row.value,
        peers=peers,
        best_peer=best_peer,
        floor=row.value * row.share_of_copy if row.value and row.share_of_copy else None,
        over_best_peer=over_best_peer,
        over_eager=of_eager,
        share_of_floor=row.share_of_copy,
        share_of_target=share,
        miss=miss if share < 1 else None,
    )
