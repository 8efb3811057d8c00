"""A kernel may fork and then return in both processes. The copy must not go on as a second worker."""

import os
import sys
import traceback
from types import FrameType
from typing import Any


def end_copies_that_return() -> None:
    """A copy would call the kernel again, and double at each call. This costs the original no time."""
    os.register_at_fork(after_in_child=_trap_the_return)


def _trap_the_return() -> None:
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_globals.get("__package__") == __package__:
            frame.f_trace = _exit
            sys.settrace(lambda *_: None)  # A frame's own tracer runs only while there is a global one.


def _exit(_frame: FrameType, _event: str, _argument: Any) -> None:
    os._exit(0)
