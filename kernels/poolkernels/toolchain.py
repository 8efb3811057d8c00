"""Find the compilers and the CUDA runtime, or say what to install."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import torch

from poolkernels.build import BuildError

_OLDEST_GCC = 11
# The first whose runtime can load a cubin.
_OLDEST_CUDA = (12, 8)
_RTLD_DI_ORIGIN, _PATH_MAX = 6, 4096  # From dlfcn.h and limits.h.


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str


@cache
def host_compiler() -> Compiler:
    name, *options = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    advice = (
        f"Install g++ {_OLDEST_GCC} or newer (Debian, Ubuntu: apt install g++; Fedora: dnf install gcc-c++), "
        "or name one in CXX."
    )
    if (found := shutil.which(name)) is None:
        raise BuildError(
            f"poolkernels compiles its kernels on first use, and found no C++ compiler ({name}). {advice}"
        )
    command = (str(Path(found).absolute()) if os.sep in name else name, *options)
    # The predefined macros name the compiler's version and this processor's instruction sets.
    macros = _output(*command, "-march=native", "-xc++", "-E", "-dM", os.devnull)
    gcc = re.search(r"#define __GNUC__ (\d+)", macros)
    if gcc and int(gcc[1]) < _OLDEST_GCC and "__clang__" not in macros:
        raise BuildError(f"{found} is g++ {gcc[1]}, which is too old for poolkernels. {advice}")
    return Compiler(command, "\n".join(sorted(macros.splitlines())))


@cache
def cuda_library(name: Literal["nvrtc", "cudart"]) -> Path:
    """Return torch's own copy, which suits its driver. Beside a CPU build of torch, take NVIDIA's wheel."""
    if torch.version.cuda is None:
        return _from_wheel(name)
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    if (major, minor) < _OLDEST_CUDA:
        raise BuildError(
            f"poolkernels needs a torch built for CUDA {_OLDEST_CUDA[0]}.{_OLDEST_CUDA[1]} or newer, "
            f"and this one is for {torch.version.cuda}."
        )
    file, folder = f"lib{name}.so.{major}", ctypes.create_string_buffer(_PATH_MAX)
    # Importing torch has loaded it, so its name is enough.
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(ctypes.CDLL(file)._handle), _RTLD_DI_ORIGIN, folder)
    return Path(os.fsdecode(folder.value), file).resolve()


def _from_wheel(name: str) -> Path:
    for folder in sys.path:
        if (library := Path(folder, f"nvidia/cu13/lib/lib{name}.so.13")).exists():
            return library.resolve()
    raise BuildError(
        f"poolkernels needs lib{name} for its CUDA kernels, and a CPU build of torch does not bring it. "
        "Install poolbench with its [inspect] extra."
    )


def _output(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise BuildError(f"{shlex.join(command)} failed:\n{result.stderr}")
    return result.stdout
