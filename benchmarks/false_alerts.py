"""Count the alerts that quiet series raise when they are measured and scanned every night.

    python benchmarks/false_alerts.py --histories FOLDER [--noise KIND] [--series N] [--seed N ...]

FOLDER holds injected.jsonl, whose unchanged series give the real noise. Then three series slow down by
40%, and the nights until they alert are counted, so that a detector that never fires cannot pass.
With --delays it only slows many series, each on a night of its own, by 5%, 10% or 40%.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from poolservice.analysis.survey import survey

KINDS = ("heavy", "real", "common")
NIGHTS_TO_WAIT = 8
SIZES, LONGEST_DELAY = (1.05, 1.1, 1.4), 20
BLOCK = 10  # Real noise is drawn in blocks, which keeps its bursts.


def noise_of(kind: str, series: int, nights: int, rng: np.random.Generator, histories: Path) -> np.ndarray:
    if kind == "real":
        records = map(json.loads, (histories / "injected.jsonl").read_text().splitlines())
        quiet = [np.log(record["values"]) for record in records if not record["changes"]]
        rows = []
        for source in rng.integers(len(quiet), size=series):
            starts = rng.integers(len(quiet[source]) - BLOCK + 1, size=nights // BLOCK + 2)
            drawn = quiet[source][(starts[:, None] + np.arange(BLOCK)).ravel()]
            rows.append(drawn[rng.integers(BLOCK) :][:nights])
        return np.array(rows)
    # Student's t with 3 degrees of freedom, about 1% wide, and one value in 100 is slowed by up to 2x.
    noise = rng.standard_t(3, (series, nights)) * rng.lognormal(np.log(0.01), 0.7, (series, 1))
    noise += (rng.random(noise.shape) < 0.01) * rng.uniform(0, 0.7, noise.shape)
    if kind == "common":
        # The machine has moods that last for days, and one bad night in 20. So has each fourth of the cases.
        moods = lfilter([1], [1, -0.4], rng.normal(0, 0.01, (5, nights)))
        moods += (rng.random(moods.shape) < 0.05) * rng.uniform(0, 0.2, moods.shape)
        noise += (moods[4] + moods[np.arange(series) % 4]) * rng.uniform(0.3, 1.7, (series, 1))
    return noise


def worsened(costs: np.ndarray) -> list[set[int]]:
    """Return the rows of each alert."""
    rows = np.arange(len(costs))
    families = [
        rows,
        *(rows[rows // size % count == at] for size, count in ((1, 4), (4, 40)) for at in range(count)),
    ]
    events = survey(costs.astype(np.float32), families, len(costs), lambda: None).events
    return [found for event in events if (found := {s.row for s in event.shifts if s.after > s.before})]


def false_alerts(costs: np.ndarray, first_night: int) -> int:
    alerted, count = set().union(*worsened(costs[:, :first_night])), 0
    for night in range(first_night + 1, costs.shape[1] + 1):
        for rows in worsened(costs[:, :night]):
            count += 2 * len(rows & alerted) < len(rows)
            alerted |= rows
    return count


def nights_to_alert(costs: np.ndarray) -> list[int | None]:
    start, nights = costs.shape[1] - NIGHTS_TO_WAIT, {}
    costs = costs.copy()
    costs[:3, start:] += np.log(1.4)
    for night in range(2, NIGHTS_TO_WAIT + 1):
        for row in set().union(*worsened(costs[:, : start + night])) & {0, 1, 2}:
            nights.setdefault(row, night)
        if len(nights) == 3:
            break
    return [nights.get(row) for row in range(3)]


def delays(costs: np.ndarray) -> dict[float, list[float]]:
    """Slow one series on each night from the 20th. Return, by size, the nights until each alerted."""
    starts = range(20, costs.shape[1] - LONGEST_DELAY)[: len(costs) // 4]
    costs, nights = costs.copy(), {}
    for row, start in enumerate(starts):
        costs[row, start:] += np.log(SIZES[row % len(SIZES)])
    for night in range(starts[0] + 2, starts[-1] + LONGEST_DELAY + 1):
        for row in set().union(*worsened(costs[:, :night])):
            if row < len(starts) and 0 < night - starts[row] <= LONGEST_DELAY:
                nights.setdefault(row, night - starts[row])
    rows = range(len(starts))
    return {
        size: [nights.get(row, np.inf) for row in rows[at :: len(SIZES)]] for at, size in enumerate(SIZES)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--histories", type=Path, required=True)
    parser.add_argument("--noise", choices=KINDS, action="append")
    parser.add_argument("--series", type=int, default=16_000)
    parser.add_argument("--months", type=int, default=2, help="from the project's first night")
    parser.add_argument("--seed", type=int, nargs="+", default=[1], help="one project for each")
    parser.add_argument("--delays", action="store_true")
    options = parser.parse_args()
    for kind in options.noise or KINDS:
        projects = (
            noise_of(
                kind, options.series, 30 * options.months, np.random.default_rng(seed), options.histories
            )
            for seed in options.seed
        )
        if options.delays:
            found = list(map(delays, projects))
            for size in SIZES:
                nights = np.concatenate([by_size[size] for by_size in found])
                share = f"{np.isfinite(nights).sum()} of {len(nights)} within {LONGEST_DELAY} nights"
                print(f"{kind} {size - 1:+.0%}: {share}; median {np.median(nights):g}")
            continue
        for costs in projects:
            months = [
                false_alerts(costs[:, : 30 * (month + 1)], 30 * month) for month in range(options.months)
            ]
            print(
                f"{kind}: false alerts by month {months}; nights until +40% alerts {nights_to_alert(costs)}"
            )


if __name__ == "__main__":
    main()
