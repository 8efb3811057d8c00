"""Score `change_points` on public histories, cross-validate its settings, and time it.

    python benchmarks/change_points.py --histories FOLDER [--time]

FOLDER holds injected.jsonl and labelled.jsonl, a series on each line: {"id", "values", "changes"}.
docs/alerts.md credits their sources.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import numpy as np

from poolservice.analysis import change_points
from poolservice.analysis.changes import find_moves
from poolservice.analysis.steps import Tuning

MARGIN = 2  # A change counts as found within so many places.
GRID = {
    "doubt": (3, 4.5, 6),
    "smoothing": (0.25, 0.4, 0.6),
    "lasting": (12, 20, 28),
    "sureness": (0.35, 0.45),
}
DJANGO_FOLDS = 3  # It has two thirds of the series, so it is split.


def tally(series: dict, found: list[int]) -> list[int]:
    """Return the hits, the labels, the changes found and the values. A label is hit once at most."""
    unused = sorted(found)
    for label in sorted(series["changes"]):
        if near := [place for place in unused if abs(place - label) <= MARGIN]:
            unused.remove(near[0])
    return [len(found) - len(unused), len(series["changes"]), len(found), len(series["values"])]


def scores(tallies: np.ndarray) -> tuple[float, float, float, float]:
    """Return precision, recall, F1, and false alarms per 1,000 values."""
    hits, labels, found, values = np.sum(tallies, axis=0)
    return (
        hits / max(found, 1),
        hits / max(labels, 1),
        2 * hits / (labels + found),
        1000 * (found - hits) / values,
    )


def show(title: str, tallies: np.ndarray) -> None:
    print(
        "{:44} precision {:.2f}  recall {:.2f}  F1 {:.3f}  false alarms {:.2f}".format(
            title, *scores(tallies)
        )
    )


def cross_validate(records: list[dict]) -> None:
    table = np.full((len(records), max(len(record["values"]) for record in records)), np.nan)
    for row, record in zip(table, records, strict=True):
        row[: len(record["values"])] = np.log(record["values"])
    tallies = np.array(
        [
            [
                tally(one, [move.start for move in moves])
                for one, moves in zip(records, find_moves(table, tuning), strict=True)
            ]
            for tuning in (
                Tuning(**dict(zip(GRID, values, strict=True))) for values in itertools.product(*GRID.values())
            )
        ]
    )
    sources = [record["id"].split("/")[0] for record in records]
    split = [f"{name} {at % DJANGO_FOLDS}" if name == "django" else name for at, name in enumerate(sources)]
    for title, folds in (
        ("each source", np.array(sources)),
        ("each source, django in 3 parts", np.array(split)),
    ):
        held_out = []
        for fold in np.unique(folds):
            trained = [scores(one[folds != fold]) for one in tallies]
            best = max(range(len(trained)), key=lambda at: (trained[at][3] <= 1, trained[at][2]))
            held_out += list(tallies[best][folds == fold])
        show(f"held out: {title}", np.array(held_out))
    f1 = [scores(one)[2] for one in tallies]
    print(f"F1 over all {len(f1)} settings: {min(f1):.3f} to {max(f1):.3f}, median {np.median(f1):.3f}")


def time_batch() -> None:
    table = np.random.default_rng(0).standard_t(4, (16_000, 200)) * 0.01
    for every in (10, 1):
        stepped = table + 0.1 * np.outer(np.arange(len(table)) % every == 0, np.arange(200) >= 120)
        began = time.process_time()
        found = sum(map(bool, find_moves(stepped)))
        seconds = time.process_time() - began
        print(f"16,000 series of 200, 1 in {every} with a step: {seconds:.1f} s, {found:,} changed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--histories", type=Path, required=True)
    parser.add_argument("--time", action="store_true", help="only time a batch")
    options = parser.parse_args()
    if options.time:
        time_batch()
        return
    for name in ("labelled", "injected"):
        records = list(map(json.loads, (options.histories / f"{name}.jsonl").read_text().splitlines()))
        show(f"defaults: {name}", np.array([tally(one, change_points(one["values"])) for one in records]))
    cross_validate(records)


if __name__ == "__main__":
    main()
