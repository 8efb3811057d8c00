"""Finds the files that hold CUDA machine code. Needs no tool, so a project without any pays little."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LOOSE_SUFFIXES = (".cubin", ".fatbin")  # A program loads these by itself.
_SUFFIXES = (*LOOSE_SUFFIXES, ".so", ".o", ".a")
_ELF, _ARCHIVE, _FATBIN = b"\x7fELF", b"!<ar", b"\x50\xed\x55\xba"
_ELF_MACHINE, _CUDA_MACHINE = slice(18, 20), b"\xbe\0"
_FATBIN_HEADER = _FATBIN + b"\x01\0\x10\0"  # The version and the header's size follow the magic number.
_NOT_OURS = ("site-packages", "dist-packages", "node_modules")


def is_cubin(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_ELF_MACHINE.stop)
    return start.startswith(_ELF) and start[_ELF_MACHINE] == _CUDA_MACHINE


def holds_cuda(path: Path) -> bool:
    with suppress(OSError, ValueError):  # An empty file cannot be mapped.
        if not path.is_file():
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return is_cubin(path) or (
                data[:4] in (_ELF, _ARCHIVE, _FATBIN) and data.find(_FATBIN_HEADER) >= 0
            )
    return False


def binaries_under(folder: Path) -> Iterator[Path]:
    """Leave out hidden folders, installed packages, and the programs with which CMake tries a compiler."""
    for parent, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = sorted(
            name
            for name in folders
            if not (is_environment or name.startswith((".", "CompilerId")) or name in _NOT_OURS)
        )
        candidates = (
            Path(parent, name) for name in sorted(names) if name.endswith(_SUFFIXES) or ".so." in name
        )
        yield from filter(holds_cuda, candidates)
