"""Record this machine's noise: `poolbench run` on unchanged code, again and again.

    python benchmarks/record_noise.py FILE [--runs N] [--seed S]

Each row of the file is a fresh process, in microseconds, and 6 rows are a run. Columns alternate between a
case and its control. `python tests/service/test_unpaired_analysis.py FILE` counts the false flags on it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import median

from poolbench.calibration.project import draw_cases, write_repository
from poolservice.run_format import Run, case_key

CASES, PROCESSES = 24, 6


def measure(folder: Path) -> list[list[float]]:
    command = [sys.executable, "-m", "poolbench", "run", "--device", "cpu", "--processes", str(PROCESSES)]
    done = subprocess.run([*command, "--json"], cwd=folder, capture_output=True, check=False)
    results = Run.model_validate_json(done.stdout).results
    results.sort(key=lambda result: (case_key(result.name, result.params), result.role != "subject"))
    return [[1e6 * median(result.samples[process]) for result in results] for process in range(PROCESSES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="draws the cases")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, options.file.open("w") as file:
        folder = Path(scratch, "project")
        write_repository(folder, draw_cases(Random(options.seed), CASES, all_cores=False), {})
        for _ in range(options.runs):
            for row in measure(folder):
                print(",".join(f"{value:.4g}" for value in row), file=file, flush=True)


if __name__ == "__main__":
    main()
