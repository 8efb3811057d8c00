"""Run parts of the GPU check. A failed step or a missed target exits with 1, and an unfit machine with 2.

This file and those it imports need only the standard library, since the rest may have to come from the kit.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from gpu_check.machine import Unfit, prepare
from gpu_check.parts import ON_CPU, ON_GPU, PART_SECONDS, PARTS
from gpu_check.steps import Session


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True, help="cpu is a rehearsal")
    parser.add_argument("--folder", type=Path, required=True, help="gets PART/gpu-check.tar.gz")
    parser.add_argument("--kit", type=Path, required=True, help="the wheels of `make gpu-kit`")
    parser.add_argument("--seconds", type=float, default=PART_SECONDS, help="for each part")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Then it packs up, as on Ctrl-C.
    # The database and the server of whoever runs this are not the check's to write to.
    for name in ("POOLBENCH_DB", "POOLBENCH_SERVER"):
        os.environ.pop(name, None)

    started, all_passed = time.monotonic(), True
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        os.environ["GIT_CEILING_DIRECTORIES"] = scratch  # A repository around it is not the one to measure.
        try:
            machine = prepare(options.device, options.kit, Path(scratch, "site"))
        except Unfit as error:
            print(error, file=sys.stderr)
            return 2
        print(f"{machine['name']}, with torch {machine['torch']} and Python {machine['python']}", flush=True)
        sizes = ON_GPU if options.device == "cuda" else ON_CPU
        for part in options.parts:
            archive = options.folder.resolve() / part / "gpu-check.tar.gz"
            session = Session(Path(scratch, part), archive, machine, started, options.seconds / PART_SECONDS)
            try:
                PARTS[part](session, sizes)
            finally:
                session.close()
            all_passed &= session.has_passed
            started = time.monotonic()
    return 0 if all_passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
