"""The compiled ops, as attributes of this module. Reading the first one builds and loads them.

torch.compile reads module attributes for real, so a first call from compiled code works as well.
"""

import ctypes
import os
import threading
from typing import Any

import torch

from poolkernels import targets
from poolkernels.build import build
from poolkernels.vmap import register_vmap_rules

_NAMES = ("max_pool", "max_pool_with_positions", "avg_pool", "extremum", "extremum_out")
_BUILT, _FAILED, _INTERRUPTED = range(3)  # as in backend.cpp
_lock = threading.Lock()
_library: ctypes.PyDLL | None = None


def _build_on_request(target: bytes, variant: bytes, answer: int, capacity: int) -> int:
    """Write the product's path to `answer`, or else the error, which cannot be raised through C++."""
    try:
        outcome, text = _BUILT, os.fsencode(build(targets.requested(target.decode(), variant.decode())))
    except BaseException as error:
        outcome = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else _FAILED
        text = os.fsencode(str(error) or repr(error))
    text = text[: capacity - 1] + b"\0"
    ctypes.memmove(answer, text, len(text))
    return outcome


_Builder = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
_builder = _Builder(_build_on_request)


def load() -> None:
    """Register the ops with torch, compiling them if need be. The first call of an op does this by itself."""
    library()


def library() -> ctypes.PyDLL:
    global _library
    with _lock:
        if _library is None:
            loaded = ctypes.PyDLL(str(build(targets.torch_ops())))
            loaded.set_builder(_builder)
            register_vmap_rules()
            _library = loaded
        return _library


def __getattr__(name: str) -> Any:
    # pickle and inspect probe every module for names, which must not start a build.
    if name not in _NAMES:
        raise AttributeError(name)
    load()
    op = globals()[name] = getattr(torch.ops.poolkernels, name).default
    return op
