"""Find the compilers, or say what to install."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from poolkernels.build import BuildError

# The first toolkit whose runtime can load a cubin.
_OLDEST_CUDA = (12, 8)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str


@cache
def host_compiler() -> Compiler:
    command = tuple(shlex.split(os.environ.get("CXX") or "c++"))
    if shutil.which(command[0]) is None:
        raise BuildError(
            f"poolkernels compiles its kernels on first use, and found no C++ compiler ({command[0]}). "
            "Install g++ 11 or newer (Debian, Ubuntu: apt install g++; Fedora: dnf install gcc-c++), "
            "or name one in CXX."
        )
    # The predefined macros name the compiler's version and this processor's instruction sets.
    macros = _output(*command, "-march=native", "-xc++", "-E", "-dM", os.devnull)
    return Compiler(command, "\n".join(sorted(macros.splitlines())))


@cache
def cuda_compiler() -> Compiler:
    home = os.environ.get("CUDA_HOME")
    folders = f"{home}/bin" if home else os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    nvcc = shutil.which("nvcc", path=folders)
    advice = (
        f"Install the CUDA toolkit, {_OLDEST_CUDA[0]}.{_OLDEST_CUDA[1]} or newer "
        "(https://developer.nvidia.com/cuda-downloads), and put nvcc on PATH or set CUDA_HOME."
    )
    if nvcc is None:
        where = f"in {Path(home, 'bin')}" if home else "on PATH or in /usr/local/cuda/bin"
        raise BuildError(f"poolkernels needs nvcc for CUDA tensors, and found none {where}. {advice}")
    version = _output(nvcc, "--version")
    release = re.search(r"release (\d+)\.(\d+)", version)
    if release is None or (int(release[1]), int(release[2])) < _OLDEST_CUDA:
        raise BuildError(f"{nvcc} is too old for poolkernels:\n{version}{advice}")
    return Compiler((nvcc,), version)


def _output(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise BuildError(f"{shlex.join(command)} failed:\n{result.stderr}")
    return result.stdout
