"""The functions of `calls`, entered through C++, which spares an eager call the cost of `torch.ops`.

Where Python's headers are not installed, they are just those functions.
"""

import ctypes
from typing import Any

from poolkernels import calls, native

_NAMES = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "extremum")


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    function = getattr(calls, name)
    if stand_in_for := getattr(native.library(), "stand_in_for", None):
        stand_in_for.restype = ctypes.py_object
        function = stand_in_for(name.encode(), ctypes.py_object(function))
    globals()[name] = function
    return function
