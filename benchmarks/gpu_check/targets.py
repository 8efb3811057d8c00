"""Hold what a part left in this folder to the GPU targets, and write targets.json. A miss exits with 3."""

import json
import sys
from pathlib import Path

from gpu_check.parts import PLANTED_SHARE
from poolservice.comparison import Comparison
from poolservice.run_format import Run
from poolservice.speed import (
    LARGE_GPU_BYTES,
    OVER_BEST_PEER,
    SHARE_OF_FLOOR,
    CaseSpeed,
    means_of,
    speed_report,
)

OVER_FLOOR = 1.25
Finding = tuple[bool, str] | None  # Whether it is met, and the figures. None if nothing was measured.


def text_of(name: str) -> str:
    return Path(name).read_text() if Path(name).exists() else ""


def speeds(step: str) -> list[CaseSpeed]:
    """Also leaves them, worst first, in STEP.speed.json."""
    if not (text := text_of(f"{step}.run.json")):
        return []
    report = speed_report(Run.model_validate_json(text))
    Path(f"{step}.speed.json").write_text(report.model_dump_json())
    return report.cases


def near_floor(cases: list[CaseSpeed], least: float) -> Finding:
    """A wrong or failed case has no time, and misses."""
    shares = [case.share_of_floor or 0 for case in cases]
    met = sum(share >= least for share in shares)
    return (
        (met == len(shares), f"{met} of {len(shares)}; the worst is at {min(shares):.0%}") if shares else None
    )


def large(cases: list[CaseSpeed]) -> list[CaseSpeed]:
    return [case for case in cases if case.bytes_moved is None or case.bytes_moved >= LARGE_GPU_BYTES]


def over_peers(cases: list[CaseSpeed], least: float) -> Finding:
    mean = means_of(cases).over_best_peer
    peers = ", ".join(sorted({peer for case in cases for peer in case.peers}))
    return (mean >= least, f"{mean:.2f}x the best of {peers}, over {len(cases)} cases") if mean else None


def all_are(verdict: str, step: str) -> Finding:
    if not (text := text_of(f"{step}.json")):
        return None
    comparison = Comparison.model_validate_json(text)
    return set(comparison.summary) == {verdict}, comparison.headline


def of_main() -> dict[str, Finding]:
    return {
        "faster than torch": over_peers(speeds("run"), 1),
        "identical code is unchanged": all_are("unchanged", "identical"),
        f"a planted {PLANTED_SHARE:.0%} is caught": all_are("regressed", "planted"),
    }


def of_tune() -> dict[str, Finding]:
    forward, training = speeds("forward"), speeds("training")
    at_floor = f"{SHARE_OF_FLOOR:.0%} of copy from {LARGE_GPU_BYTES // 10**6} MB up"
    return {
        f"KernelBench within {OVER_FLOOR}x of the floor": near_floor(speeds("kernelbench"), 1 / OVER_FLOOR),
        f"forward at {at_floor}": near_floor(large(forward), SHARE_OF_FLOOR),
        f"training at {at_floor}": near_floor(large(training), SHARE_OF_FLOOR),
        f"training at {OVER_BEST_PEER:g}x the best peer": over_peers(training, OVER_BEST_PEER),
    }


def main(part: str) -> int:
    findings = {"main": of_main, "tune": of_tune}[part]()
    results = {
        target: f"{'met' if finding[0] else 'MISSED'}, {finding[1]}" if finding else "NOT MEASURED"
        for target, finding in findings.items()
    }
    Path("targets.json").write_text(json.dumps(results, indent=1))
    print("\n".join(f"{target}: {result}" for target, result in results.items()))
    return 0 if all(finding and finding[0] for finding in findings.values()) else 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
