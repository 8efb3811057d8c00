"""Runs cuobjdump, nvdisasm and c++filt, or says how to get them."""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from poolbench.errors import ToolError

_ADVICE = {"c++filt": "Install binutils"}
_CUDA_ADVICE = "Run `pip install 'poolbench[inspect]'`, or put the CUDA toolkit on PATH"
# nvcc makes a file's private names unique with a hash of its path.
_PRIVATE_PREFIX = re.compile(r"^__nv_static_\d+__\w+?_(?=_Z)")
_PRIVATE_NAMESPACE = re.compile(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::")


def run_tool(name: str, *arguments: str | Path, folder: Path | None = None, text: str = "") -> str:
    # The wheels come first: a disassembler reads older binaries, but not newer ones.
    places = [
        *map(str, Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")),
        *os.get_exec_path(),
        f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin",
    ]
    program = shutil.which(name, path=os.pathsep.join(places))
    if program is None:
        raise ToolError(f"reading CUDA kernels needs {name}. {_ADVICE.get(name, _CUDA_ADVICE)}")
    done = subprocess.run(
        [program, *arguments], cwd=folder, input=text, capture_output=True, errors="replace", check=False
    )
    if done.returncode:
        raise ToolError(" ".join(done.stderr.split()) or f"{name} exited with status {done.returncode}")
    return done.stdout


def demangled(symbols: Sequence[str]) -> list[str]:
    """Return names as the source spells them, and the same wherever it was built."""
    text = "".join(f"{_PRIVATE_PREFIX.sub('', symbol)}\n" for symbol in symbols)
    names = run_tool("c++filt", "--no-recurse-limit", text=text).splitlines()
    return [re.sub(r"(?<=>) (?=>)", "", _PRIVATE_NAMESPACE.sub("", n.removeprefix("void "))) for n in names]
