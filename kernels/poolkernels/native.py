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

_lock = threading.Lock()
_loaded = False


@ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
def _build_on_request(target: bytes, variant: bytes, answer: int, capacity: int) -> bool:
    """Write the product's path to `answer`, or else the error, which cannot be raised through C++."""
    try:
        built, text = True, os.fsencode(build(targets.requested(target.decode(), variant.decode())))
    except BaseException as error:
        built, text = False, os.fsencode(str(error) or repr(error))
    text = text[: capacity - 1] + b"\0"
    ctypes.memmove(answer, text, len(text))
    return built


def __getattr__(name: str) -> Any:
    global _loaded
    if name.startswith("_"):
        raise AttributeError(name)
    with _lock:
        if not _loaded:
            ctypes.CDLL(build(targets.torch_ops())).set_builder(_build_on_request)
            register_vmap_rules()
            _loaded = True
    op = globals()[name] = getattr(torch.ops.poolkernels, name).default
    return op
