"""`poolbench calibrate`: runs real comparisons whose right answers are known, and counts the mistakes."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import median

from pydantic import BaseModel

from poolbench.calibration.project import draw_cases, write_repository
from poolbench.comparing import compare_trees, resolve_trees
from poolbench.errors import ToolError
from poolbench.lab import open_lab
from poolbench.progress import say
from poolbench.settings import Settings
from poolbench.workspace import Workspace
from poolservice.compare.pair import compare_pair
from poolservice.comparison import Comparison

_SHARES = 6  # Each size of slowdown is planted in one case out of this many.


@dataclass(frozen=True)
class Experiment:
    cases: int
    planted_percents: Sequence[float]
    all_cores: bool
    budget_s: float | None


class Catch(BaseModel):
    planted: int = 0
    caught: int = 0
    measured_percents: list[float] = []


class Tally(BaseModel):
    seed: int
    seconds: list[float] = []  # One for each report.
    clean_reports: int = 0  # They would have passed the gate.
    reports_with_false_flags: int = 0
    untouched: int = 0
    false_flags: int = 0
    unchanged: int = 0
    by_percent: dict[str, Catch] = {}

    def add_report(self, comparison: Comparison, percents: dict[str, float], seconds: float) -> None:
        """`percents` holds the planted slowdowns, by shape."""
        false_flags = 0
        for case in comparison.cases:
            if case.verdict in ("wrong", "failed"):
                raise ToolError(f"torch's own {case.name} {case.params} is {case.verdict}: {case.error}")
            if percent := percents.get(case.params["shape"].partition(",")[0]):
                catch = self.by_percent.setdefault(f"{percent:g}", Catch())
                catch.planted += 1
                catch.measured_percents.append(round(100 * ((case.ratio or 1) - 1), 2))
                catch.caught += case.verdict == "regressed"
            else:
                self.untouched += 1
                self.unchanged += case.verdict == "unchanged"
                false_flags += case.verdict in ("regressed", "improved")
        self.clean_reports += comparison.outcome == "clean"
        self.false_flags += false_flags
        self.reports_with_false_flags += false_flags > 0
        self.seconds.append(round(seconds, 1))

    def describe(self) -> str:
        lines = [
            f"Seed {self.seed}. A report took {median(self.seconds):.1f} s (median).",
            f"Clean reports: {self.clean_reports} of {len(self.seconds)}",
            f"Reports with a false flag: {self.reports_with_false_flags} of {len(self.seconds)}",
            f"Untouched cases: {self.untouched}; {self.false_flags} flagged, {self.unchanged} unchanged",
        ]
        for percent, catch in sorted(self.by_percent.items(), key=lambda item: float(item[0])):
            measured = f"measured as {median(catch.measured_percents):.1f}% (median)"
            lines.append(f"Slowdowns of {percent}%: caught {catch.caught} of {catch.planted}, {measured}")
        return "\n".join(lines)


def calibrate(experiment: Experiment, reports: int, seed: int | None, keep: Path | None) -> Tally:
    if len(experiment.planted_percents) >= _SHARES:
        raise ToolError(f"--plant: give at most {_SHARES - 1} sizes, so that some cases stay untouched")
    tally = Tally(seed=Random().randrange(10**6) if seed is None else seed)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(tally.seed, tally.seed + reports):
            say(f"Report {number - tally.seed + 1} of {reports}")
            _report(experiment, Random(number), Path(keep or scratch, f"seed-{number}"), tally)
    return tally


def _report(experiment: Experiment, random: Random, folder: Path, tally: Tally) -> None:
    cases = draw_cases(random, experiment.cases, experiment.all_cores)
    percents = {
        case.shape: percent
        for offset, percent in enumerate(experiment.planted_percents)
        for case in cases[offset::_SHARES]
    }
    write_repository(folder, cases, {shape: percent / 100 for shape, percent in percents.items()})
    started = time.monotonic()
    workspace = Workspace(folder)
    with open_lab(workspace, Settings(device="cpu")) as lab:
        run = compare_trees(lab, *resolve_trees(workspace, "HEAD~", "HEAD"), experiment.budget_s)
    by_shape = {"x".join(map(str, shape)): percent for shape, percent in percents.items()}
    tally.add_report(compare_pair(run), by_shape, time.monotonic() - started)
    (folder / "run.json").write_text(run.to_json())
