"""Time `poolbench import` on made-up histories with 2% noise and a few steps.

Usage: python benchmarks/import_speed.py asv|data.js|csv COMMITS CASES [--keep FOLDER] [--git]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from hashlib import sha1
from pathlib import Path

START_S = 1_700_000_000
SECONDS_PER_COMMIT = 6 * 3600
SIZES = [2**power for power in range(8, 18)]


def measurements(commits, cases):
    """Yield each commit's times. Every benchmark has ten sizes, which step together."""
    generator = random.Random(1)
    levels = [generator.uniform(1e-9, 1e-7) for _ in range(max(cases // len(SIZES), 1))]
    for number in range(1, commits + 1):
        if number % max(commits // 4, 1) == 0 and number < commits:
            levels[generator.randrange(len(levels))] *= generator.choice([1.3, 1.15, 0.8])
        yield [[level * size * generator.gauss(1, 0.02) for size in SIZES] for level in levels]


def write_asv(folder, history):
    machine = folder / "results/lab-1"
    machine.mkdir(parents=True)
    for sha, date, times in history:
        results = {f"pools.Pool{n}.time_it": [row, [list(map(str, SIZES))]] for n, row in enumerate(times)}
        document = {"commit_hash": sha, "date": date * 1000, "env_name": "virtualenv-py3.12", "version": 2}
        document |= {
            "params": {"machine": "lab-1"},
            "result_columns": ["result", "params"],
            "results": results,
        }
        (machine / f"{sha[:8]}-virtualenv-py3.12.json").write_text(json.dumps(document))
    index = {name: {"param_names": ["size"], "params": [], "unit": "seconds"} for name in results}
    (machine.parent / "benchmarks.json").write_text(json.dumps({**index, "version": 2}))
    return machine.parent


def write_data_js(folder, history):
    with (folder / "data.js").open("w") as file:
        file.write('window.BENCHMARK_DATA = {"entries": {"Benchmark": [')
        for number, (sha, date, times) in enumerate(history):
            benches = [
                {
                    "name": f"Pool{n}/size:{size}",
                    "value": 1e9 * value,
                    "unit": "ns/iter",
                    "extra": "threads: 1",
                }
                for n, row in enumerate(times)
                for size, value in zip(SIZES, row, strict=True)
            ]
            commit = {"id": sha, "message": f"Change {number}", "timestamp": date}
            entry = {"commit": commit, "date": date * 1000, "tool": "googlecpp", "benches": benches}
            file.write("," * bool(number) + json.dumps(entry, indent=4))
        file.write("]}}")
    return folder / "data.js"


def write_csv(folder, history):
    with (folder / "history.csv").open("w") as file:
        file.write("commit,timestamp,name,size,time_s\n")
        for sha, date, times in history:
            for n, row in enumerate(times):
                file.writelines(f"{sha},{date},pool{n},{s},{v}\n" for s, v in zip(SIZES, row, strict=True))
    return folder / "history.csv"


WRITERS = {"asv": write_asv, "data.js": write_data_js, "csv": write_csv}


def make_repository(folder, dates):
    """Return a measured commit for each date. An unmeasured one comes before each."""
    script = "".join(
        f"commit refs/heads/main\ncommitter Bench <bench@example.com> {date - back} +0000\ndata 4\nWork\n"
        for date in dates
        for back in (60, 0)
    )
    subprocess.run(["git", "init", "-qb", "main"], cwd=folder, check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=script, text=True, check=True)
    return subprocess.check_output(["git", "rev-list", "--reverse", "main"], cwd=folder, text=True).split()[
        1::2
    ]


def timed_import(folder, path):
    command = [
        sys.executable,
        "-m",
        "poolbench",
        "import",
        path,
        "--project",
        "pools",
        "--db",
        "sqlite:///a.db",
    ]
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        outcome = process.stdout.read().splitlines()[-1]
        usage = os.wait4(process.pid, 0)[2]
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"{wall:.2f} s, {cpu:.2f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB: {outcome}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=WRITERS)
    parser.add_argument("commits", type=int)
    parser.add_argument("cases", type=int)
    parser.add_argument("--keep", type=Path, help="A new folder for the files and the database, a.db.")
    parser.add_argument("--git", action="store_true", help="Import inside a repository with these commits.")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (asked.keep or Path(scratch, "history")).resolve()
        folder.mkdir()
        dates = [START_S + SECONDS_PER_COMMIT * number for number in range(asked.commits)]
        shas = make_repository(folder, dates) if asked.git else [sha1(b"%d" % d).hexdigest() for d in dates]
        path = WRITERS[asked.kind](
            folder, zip(shas, dates, measurements(asked.commits, asked.cases), strict=True)
        )
        size = sum(file.stat().st_size for file in (path.rglob("*.json") if path.is_dir() else [path]))
        print(f"{asked.kind}: {asked.commits:,} commits of {asked.cases:,} cases, {size / 1e6:.1f} MB")
        for _ in range(2):
            timed_import(folder, path)


if __name__ == "__main__":
    main()
