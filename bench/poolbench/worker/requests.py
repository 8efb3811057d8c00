"""The requests that one worker answers: `load` once, then `open`, `time` and `close` for each case."""

import gc
import sys

from .answering import reply_to
from .checker import Checker
from .devices import Device, open_device
from .forks import end_copies_that_return
from .loading import Implementation, loaded_files
from .machine_code import Whereabouts, whereabouts
from .protocol import CaseSpec, Channel, Checks, Closed, Opened, Source, Survey
from .survey import default_args, problem, survey
from .trial import Trial


class Handlers:
    _device: Device
    _implementation: Implementation
    _trial: Trial
    _checker: Checker | None = None

    def survey(self, device: str) -> Survey:
        return survey(device)

    def problems(self, cases: list[CaseSpec]) -> list[str | None]:
        return [problem(case) for case in cases]

    def copy_bandwidth(self, device: str, threads: int | None) -> float:
        return open_device(device).copy_bytes_per_s(threads)

    def fork_checker(self, device: str, source: Source) -> int:
        """It must come before `load`, while this process has touched neither CUDA nor the code under test."""
        self._checker = Checker(device, source)
        return self._checker.pid

    def load(self, device: str, source: Source) -> None:
        end_copies_that_return()
        self._device = open_device(device)
        self._implementation = Implementation(source)

    def loaded_from(self, folder: str) -> list[str]:
        return [file for file in set(loaded_files()) if file.startswith(folder)]

    def default_args(self, case: CaseSpec) -> list[str]:
        return default_args(case, self._implementation.reference(case))

    def machine_code(self, module: str, cases: list[CaseSpec], architecture: str, device: str) -> Whereabouts:
        return whereabouts(self._implementation, module, cases, architecture, device)

    def open(self, case: CaseSpec, seed: int, checks: Checks) -> Opened:
        self._trial = Trial(case, self._implementation, self._device, seed, checks, self._checker)
        return self._trial.open()

    def time(self, loops: int, samples: int, warm_up: bool) -> list[float]:
        return self._trial.time(loops, samples, warm_up)

    def close(self, repeats: int) -> Closed:
        closed = self._trial.close(repeats)
        del self._trial
        self._device.release()
        return closed

    def drop_trial(self) -> None:
        """A refused case is never closed, and its tensors must not stay while other workers need the room."""
        if vars(self).pop("_trial", None):
            gc.collect()
            self._device.release()


def answer_requests(channel: Channel) -> None:
    handlers = Handlers()
    while True:
        reply = reply_to(channel.receive(), handlers)
        if "refused" in reply:
            handlers.drop_trial()
        sys.stdout.flush()
        channel.send(reply)
