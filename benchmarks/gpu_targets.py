"""Hold the reports that `make gpu-check` saved to the GPU targets. Exits with 1 unless all are met.

python benchmarks/gpu_targets.py FOLDER
"""

import sys
from pathlib import Path

from poolservice.speed import (
    LARGE_GPU_BYTES,
    OVER_BEST_PEER,
    SHARE_OF_FLOOR,
    CaseSpeed,
    SpeedReport,
    means_of,
)

OVER_FLOOR = 1.25
Finding = tuple[bool, str] | None


def cases_in(folder: Path, step: str) -> list[CaseSpeed]:
    file = folder / f"{step}.json"
    text = file.read_text() if file.exists() else ""  # A step that was cut short leaves it empty.
    return SpeedReport.model_validate_json(text).cases if text else []


def near_floor(cases: list[CaseSpeed], least: float) -> Finding:
    """A wrong or failed case has no time, and misses."""
    shares = [case.share_of_floor or 0 for case in cases]
    met = sum(share >= least for share in shares)
    return (
        (met == len(shares), f"{met} of {len(shares)}; the worst is at {min(shares):.0%}") if shares else None
    )


def large(cases: list[CaseSpeed]) -> list[CaseSpeed]:
    return [case for case in cases if case.bytes_moved is None or case.bytes_moved >= LARGE_GPU_BYTES]


def over_peers(cases: list[CaseSpeed]) -> Finding:
    mean = means_of(cases).over_best_peer
    peers = ", ".join(sorted({peer for case in cases for peer in case.peers}))
    return (mean >= OVER_BEST_PEER, f"{mean:.2f}x the best of {peers}") if mean else None


def main(folder: Path) -> int:
    forward, training = cases_in(folder, "forward"), cases_in(folder, "training")
    at_floor = f"{SHARE_OF_FLOOR:.0%} of copy from {LARGE_GPU_BYTES // 10**6} MB up"
    findings = {
        f"KernelBench within {OVER_FLOOR}x of the floor": near_floor(
            cases_in(folder, "kernelbench"), 1 / OVER_FLOOR
        ),
        f"forward at {at_floor}": near_floor(large(forward), SHARE_OF_FLOOR),
        f"training at {at_floor}": near_floor(large(training), SHARE_OF_FLOOR),
        f"training at {OVER_BEST_PEER:g}x the best peer": over_peers(training),
    }
    for target, finding in findings.items():
        print(
            f"{target}: "
            + (f"{'met' if finding[0] else 'MISSED'}, {finding[1]}" if finding else "NOT MEASURED")
        )
    return int(not all(finding and finding[0] for finding in findings.values()))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
