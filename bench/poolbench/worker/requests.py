"""The requests that one worker answers: `load` once, then `open`, `time` and `close` for each case."""

import gc
import sys
import traceback
from pathlib import Path
from typing import Any

from .devices import Device, open_device
from .loading import Implementation
from .machine_code import Whereabouts, whereabouts
from .protocol import CaseSpec, Channel, Checks, Closed, Opened, Refused, Source, Survey
from .survey import default_args, problem, survey
from .trial import Trial

_SHOWN_FRAMES = 4


class Handlers:
    _device: Device
    _implementation: Implementation
    _trial: Trial

    def survey(self, device: str) -> Survey:
        return survey(device)

    def problems(self, cases: list[CaseSpec]) -> list[str | None]:
        return [problem(case) for case in cases]

    def copy_bandwidth(self, device: str, threads: int | None) -> float:
        return open_device(device).copy_bytes_per_s(threads)

    def load(self, device: str, source: Source) -> None:
        self._device = open_device(device)
        self._implementation = Implementation(source)

    def default_args(self, case: CaseSpec) -> list[str]:
        return default_args(case, self._implementation.reference(case))

    def machine_code(self, module: str, cases: list[CaseSpec], architecture: str, device: str) -> Whereabouts:
        return whereabouts(self._implementation, module, cases, architecture, device)

    def open(self, case: CaseSpec, seed: int, checks: Checks) -> Opened:
        self._trial = Trial(case, self._implementation, self._device, seed, checks)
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
        request = channel.receive()
        reply: dict[str, Any]
        try:
            reply = {"value": getattr(handlers, request.pop("do"))(**request)}
        except Refused as refusal:
            reply = {"refused": refusal.why, "message": str(refusal)}
        except (Exception, SystemExit) as error:
            reply = {"refused": "raised", "message": _describe(error)}
        if "refused" in reply:
            handlers.drop_trial()
        sys.stdout.flush()
        channel.send(reply)


def _describe(error: BaseException) -> str:
    """Return the cause first, then the last frames that are not the worker's own."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent and not frame.filename.startswith("<frozen")
    ]
    where = "".join(traceback.format_list(frames[-_SHOWN_FRAMES:]))
    return f"{type(error).__name__}: {error}\n{where}".strip()
