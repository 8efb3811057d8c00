"""A limit on a command's wall time."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class OutOfTime(BaseException):
    """Like Ctrl-C, it may come between any two lines, so no `except Exception` may catch it."""


class Budget:
    """It binds only once something has been measured, so that even too small a budget makes progress."""

    def __init__(self, seconds: float = math.inf, *, has_progress: bool = False) -> None:
        self.has_progress = has_progress
        self.has_cut = False  # Set by a job that it cut short, and that kept what was finished.
        self._end = time.monotonic() + seconds

    def left_s(self) -> float:
        """Return the time that is left, or raise `OutOfTime`."""
        left_s = self._end - time.monotonic() if self.has_progress else math.inf
        if left_s <= 0:
            raise OutOfTime
        return left_s

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Cut the block short when the time is up, even in the middle of a build."""
        left_s = self.left_s()
        previous = signal.signal(signal.SIGALRM, _time_is_up)
        signal.setitimer(signal.ITIMER_REAL, left_s if left_s < 2**31 else 0)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)


def _time_is_up(_number: int, _frame: FrameType | None) -> None:
    raise OutOfTime
