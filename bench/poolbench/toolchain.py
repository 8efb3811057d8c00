"""What decides a build's products besides its files: the compilers, and the variables that steer them."""

import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from poolbench.credentials import without_secrets

_PROGRAMS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "hipcc", "rustc", "ld", "cmake")
_PROGRAM_VARIABLES = ("CC", "CXX", "FC", "LD", "NVCC", "CUDACXX", "CUDAHOSTCXX", "PYTORCH_NVCC")
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_USUAL_VARIABLE = re.compile(
    r"\w*(FLAGS|_ARCH_LIST|ARCHS|INCLUDE_PATH|LIBRARY_PATH)|(CMAKE|NVCC|ROCM|USE)_\w+"
    r"|CPATH|PKG_CONFIG_PATH|LDLIBS|LIBS|DEBUG|FORCE_CUDA"
)
_VERSION_LIMIT_S = 60


def describe_toolchain(environment: Mapping[str, str], named: Collection[str]) -> list[object]:
    """`named` are further variables that the build may read."""
    environment = without_secrets(environment)
    wanted = {*named, *_PROGRAM_VARIABLES, *_TOOLKIT_VARIABLES}
    variables = {n: text for n, text in environment.items() if n in wanted or _USUAL_VARIABLE.fullmatch(n)}
    toolkits = [environment.get(name, "/usr/local/cuda") for name in _TOOLKIT_VARIABLES]
    names = {
        *_PROGRAMS,
        *(word for name in _PROGRAM_VARIABLES for word in environment.get(name, "").split()),
        *(f"{toolkit}/bin/nvcc" for toolkit in toolkits),
    }
    programs = sorted({found for name in names if (found := shutil.which(name, path=environment["PATH"]))})
    return [sorted(variables.items()), [_identity(program, environment) for program in programs]]


def _identity(program: str, environment: Mapping[str, str]) -> tuple[object, ...]:
    """The file alone would not do for a wrapper such as ccache, nor the version for a patched compiler."""
    status = Path(program).stat()
    version = b""
    with suppress(OSError, subprocess.TimeoutExpired):
        version = subprocess.run(
            [program, "--version"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_LIMIT_S,
        ).stdout
    return program, status.st_size, status.st_mtime_ns, version
