"""Find the compilers, or say what to install."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from poolkernels.build import BuildError

_OLDEST_GCC = 11
# The first toolkit whose runtime can load a cubin.
_OLDEST_CUDA = (12, 8)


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
def cuda_compiler() -> Compiler:
    home = os.environ.get("CUDA_HOME")
    from_pip = f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin"
    folders = (
        f"{home}/bin" if home else os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin", from_pip])
    )
    nvcc = shutil.which("nvcc", path=folders)
    advice = (
        f"Install the CUDA toolkit, {_OLDEST_CUDA[0]}.{_OLDEST_CUDA[1]} or newer "
        "(https://developer.nvidia.com/cuda-downloads), and put nvcc on PATH or set CUDA_HOME; "
        "or, beside a CUDA 13 build of torch, install poolbench with its [cuda] extra."
    )
    if nvcc is None:
        where = f"in {Path(home, 'bin')}" if home else "on PATH or in /usr/local/cuda/bin"
        raise BuildError(f"poolkernels needs nvcc for CUDA tensors, and found none {where}. {advice}")
    version = _output(nvcc, "--version")
    release = re.search(r"release (\d+)\.(\d+)", version)
    if release is None or (int(release[1]), int(release[2])) < _OLDEST_CUDA:
        raise BuildError(f"{nvcc} is too old for poolkernels:\n{version}{advice}")
    return Compiler((str(Path(nvcc).absolute()),), version)


def _output(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise BuildError(f"{shlex.join(command)} failed:\n{result.stderr}")
    return result.stdout
