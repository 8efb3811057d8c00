"""Run a part's steps against the clock, and keep an archive of all that they have left so far."""

import ctypes
import json
import os
import signal
import subprocess
import tarfile
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

_GRACE_S = 4  # Between the interrupt, on which pytest prints its summary, and the kill.
_SHOWN_LINES = 15
# A step must not outlive a check that was killed, or it would keep the GPU from the next one.
_PR_SET_PDEATHSIG = 1
_end_with_parent = partial(ctypes.CDLL(None).prctl, *map(ctypes.c_ulong, (_PR_SET_PDEATHSIG, signal.SIGTERM)))


@dataclass(frozen=True)
class Step:
    """It runs in the folder that becomes the archive, and its output goes to NAME.log there."""

    name: str
    command: Sequence[str | Path]
    passes_with: Collection[int] = (0,)
    short_of_time_with: Collection[int] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    is_json: bool = False  # Its standard output goes to NAME.json.


class Session:
    """Times count from the start of a part of full length, so what one step leaves goes to the next."""

    def __init__(
        self, folder: Path, archive: Path, machine: Mapping[str, str], started: float, pace: float
    ) -> None:
        self.folder = folder
        self.machine = machine
        self._archive = archive
        self._started = started
        self._pace = pace
        self._records: list[dict[str, object]] = []
        self._running: set[subprocess.Popen[bytes]] = set()
        self._is_interrupted = False
        folder.mkdir()
        archive.parent.mkdir(parents=True, exist_ok=True)
        self._pack()

    @property
    def has_passed(self) -> bool:
        return all(record["outcome"] == "passed" for record in self._records)

    def seconds_until(self, time_s: float) -> float:
        return self._started + time_s * self._pace - time.monotonic()

    def run(self, *steps: Step, until: float, at_least_s: float = 0) -> None:
        """Run the steps side by side. None that fails stops a later one."""
        limit_s = max(self.seconds_until(until), at_least_s)
        with ThreadPoolExecutor(len(steps)) as threads:
            try:
                list(threads.map(lambda step: self._run(step, limit_s), steps))
            except BaseException:
                self._is_interrupted = True
                for process in list(self._running):
                    _stop(process)
                raise
        self._pack()

    def close(self) -> None:
        self._pack()
        print(f"The output is in {self._archive}", flush=True)

    def _run(self, step: Step, limit_s: float) -> None:
        started, log = time.monotonic(), self.folder / f"{step.name}.log"
        outcome = self._outcome(step, limit_s, log) if limit_s > 0 else "had no time left"
        seconds = round(time.monotonic() - started)
        self._records.append({"step": step.name, "outcome": outcome, "seconds": seconds})
        tail = log.read_text(errors="replace").splitlines()[-_SHOWN_LINES:] if outcome == "FAILED" else []
        print("\n    ".join([f"{step.name}: {outcome}, in {seconds} s", *tail]), flush=True)

    def _outcome(self, step: Step, limit_s: float, log: Path) -> str:
        output = log.with_suffix(".json") if step.is_json else log
        with log.open("ab") as errors, output.open("ab") as results:
            try:
                process = subprocess.Popen(
                    step.command,
                    cwd=self.folder,
                    env={**os.environ, "PYTHONUNBUFFERED": "1", **step.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=results,
                    stderr=errors,
                    start_new_session=True,
                    preexec_fn=_end_with_parent,
                )
            except OSError as error:
                errors.write(str(error).encode())
                return "FAILED"
        self._running.add(process)
        try:
            status = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            _stop(process)
            self._running.discard(process)
        if self._is_interrupted:
            return "was interrupted"
        if status in step.short_of_time_with:
            return "ran out of time"
        return "passed" if status in step.passes_with else "FAILED"

    def _pack(self) -> None:
        summary = {"machine": self.machine, "steps": self._records}
        (self.folder / "steps.json").write_text(json.dumps(summary, indent=1))
        # The old archive stays until the new one is whole, in case this process is killed.
        unfinished = self._archive.with_suffix(".part")
        with tarfile.open(unfinished, "w:gz") as archive:
            for file in sorted(self.folder.iterdir()):
                if file.is_file():
                    archive.add(file, f"{self.folder.name}/{file.name}")
        unfinished.replace(self._archive)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.send_signal(signal.SIGINT)
        process.wait(_GRACE_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
