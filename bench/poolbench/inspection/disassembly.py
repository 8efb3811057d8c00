"""Reads the facts of every kernel in a cubin, a fatbin, an object file or a library."""

import hashlib
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from poolbench.errors import ToolError
from poolbench.inspection.binaries import is_cubin
from poolbench.inspection.occupancy import capability, occupancy, reserved_shared_bytes
from poolbench.inspection.tools import demangled, run_tool
from poolservice.kernel_facts import KernelFacts

_SECTION = re.compile(r"^//-{5,} (\S+) +-+$", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", re.MULTILINE)
_OPERATION = re.compile(r"(?:@!?\w+ +)?([\w.]+)")
_SYMBOL = re.compile(r"`?\((?!\*)([\w$.]+)[^)]*\)")
# Other kernels in the file shift these places: of the addresses of globals, and of `__constant__` data.
_SHARED_CONSTANT = re.compile(r"(c\[0x[34]\])\[[^]]*\]")
_WIDTH = re.compile(r"\.[US]?(8|16|64|128|256)(?=\.|$)")
_LOADS, _STORES = ("LDG", "LDGSTS", "LD"), ("STG", "ST")
_SPILL_MARK = '(*"SpillRefill"*)'


def read_binaries(paths: Iterable[Path], architecture: str | None = None) -> dict[Path, list[KernelFacts]]:
    """Return each file's kernels: all of them, or those of the generation of `architecture`."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        cubins = {
            path: _cubins(path, Path(scratch, str(index)), architecture)
            for index, path in enumerate(dict.fromkeys(paths))
        }
        # A library repeats its object files, and nvdisasm takes half a second to start.
        digests = {cubin: hashlib.sha256(cubin.read_bytes()).digest() for c in cubins.values() for cubin in c}
        distinct = {digest: cubin for cubin, digest in digests.items()}
        facts = dict(zip(distinct, pool.map(_read_cubin, distinct.values()), strict=True))
    return {
        path: [k for cubin in found for k in facts[digests[cubin]] if _suits(k.architecture, architecture)]
        for path, found in cubins.items()
    }


def _suits(found: str, wanted: str | None) -> bool:
    return wanted is None or 0 <= capability(wanted) - capability(found) <= capability(wanted) % 10


def _cubins(path: Path, folder: Path, architecture: str | None) -> list[Path]:
    if is_cubin(path):
        return [path]
    folder.mkdir()
    run_tool("cuobjdump", "--extract-elf", "all", path.absolute(), folder=folder)
    return [cubin for cubin in sorted(folder.iterdir()) if _suits(cubin.suffixes[-2], architecture)]


def _read_cubin(cubin: Path) -> list[KernelFacts]:
    listing = run_tool("nvdisasm", cubin.absolute())
    target = re.search(r"\.target\s+(sm_\w+)|EF_CUDA_SM(\d+)", listing)
    if target is None:
        raise ToolError(f"nvdisasm names no architecture for {cubin.name}")
    architecture = target[1] or f"sm_{target[2]}"
    _, *parts = _SECTION.split(listing)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    functions = {name.removeprefix(".text."): text for name, text in sections.items() if name[:6] == ".text."}
    symbols = [symbol for symbol, text in functions.items() if "STO_CUDA_ENTRY" in text]
    usage = run_tool("cuobjdump", "--dump-resource-usage", cubin.absolute())
    resources = dict(re.findall(r"^ Function (\S+):\n(.*)", usage, re.MULTILINE))
    return [
        KernelFacts(
            name=name,
            architecture=architecture,
            **_resources(architecture, resources[symbol], sections.get(f".nv.info.{symbol}", "")),
            **_code(list(_instructions(symbol, functions))),
        )
        for symbol, name in zip(symbols, demangled(symbols), strict=True)
    ]


def _resources(architecture: str, usage: str, attributes: str) -> dict[str, Any]:
    used = Counter({name: int(count) for name, count in re.findall(r"(\w+):(\d+)", usage)})
    # From sm_90 on, the figure of a linked kernel includes the driver's part.
    reserved = reserved_shared_bytes(architecture)
    shared = used["SHARED"] - reserved * (capability(architecture) >= 90 and used["SHARED"] >= reserved)
    threads = None
    if bounds := re.search(r"EIATTR_(?:MAX_THREADS|REQNTID)\n(.*?)(?:nvinfo|\Z)", attributes, re.DOTALL):
        x, y, z = (int(size, 16) for size in re.findall(r"\.word\s+(0x\w+)", bounds[1]))
        threads = x * y * z
    share, limit = occupancy(architecture, used["REG"], shared, threads)
    return {
        "registers": used["REG"],
        "stack_bytes": used["STACK"] + used["LOCAL"],
        "shared_bytes": shared,
        "threads": threads,
        "occupancy": share,
        "occupancy_limit": limit,
    }


def _instructions(kernel: str, functions: Mapping[str, str]) -> Iterator[str]:
    """Yield those of a kernel and of all that it calls, with numbers in place of names."""
    reached = [kernel]
    numbers: dict[str, int] = {}

    def renamed(symbol: re.Match[str]) -> str:
        if symbol[1] in functions and symbol[1] not in reached:
            reached.append(symbol[1])
        return f"({numbers.setdefault(symbol[1], len(numbers))})"

    for function in reached:
        for instruction in _INSTRUCTION.findall(functions[function]):
            if instruction != "NOP":
                yield " ".join(_SHARED_CONSTANT.sub(r"\1", _SYMBOL.sub(renamed, instruction)).split())


def _code(instructions: Sequence[str]) -> dict[str, Any]:
    def widths(names: Sequence[str], among: Iterable[str]) -> list[str]:
        operations = (found[1] for found in map(_OPERATION.match, among) if found)
        chosen = (operation for operation in operations if operation.partition(".")[0] in names)
        return [width[1] if (width := _WIDTH.search(operation)) else "32" for operation in chosen]

    spills = widths(["STL"], (instruction for instruction in instructions if _SPILL_MARK in instruction))
    return {
        "code": hashlib.sha256("\n".join(instructions).encode()).hexdigest()[:16],
        "instructions": len(instructions),
        "spill_bytes": sum(map(int, spills)) // 8,
        "local_loads": len(widths(["LDL"], instructions)),
        "loads": Counter(widths(_LOADS, instructions)),
        "stores": Counter(widths(_STORES, instructions)),
    }
