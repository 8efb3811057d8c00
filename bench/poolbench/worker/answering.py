"""Turns what a request returned or raised into its reply."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .protocol import Refused

_SHOWN_FRAMES = 4
_MOST_CHARS = 6000  # An exception may quote a whole tensor.


def reply_to(request: dict[str, Any], handlers: object) -> dict[str, Any]:
    """A request names a method of `handlers`, and holds its arguments."""
    handler: Callable[..., Any] = getattr(handlers, request.pop("do"))
    try:
        return {"value": handler(**request)}
    except Refused as refusal:
        return {"refused": refusal.why, "message": _shortened(str(refusal))}
    except (Exception, SystemExit) as error:
        return {"refused": "raised", "message": _describe(error)}


def _describe(error: BaseException) -> str:
    """Return the cause first, then the last frames that are not the worker's own."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent and not frame.filename.startswith("<frozen")
    ]
    where = "".join(traceback.format_list(frames[-_SHOWN_FRAMES:]))
    return f"{type(error).__name__}: {_shortened(str(error))}\n{where}".strip()


def _shortened(text: str) -> str:
    half = _MOST_CHARS // 2
    return f"{text[:half]}\n…\n{text[-half:]}" if len(text) > _MOST_CHARS else text
