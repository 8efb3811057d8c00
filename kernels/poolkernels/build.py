"""Build a target with ninja, once: cached by content, and safe against a killed or a concurrent build."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ninja
from filelock import FileLock

CSRC = Path(__file__).parent / "csrc"
_LOCAL_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
_PROGRESS_PREFIX = "poolkernels:   "


class BuildError(RuntimeError):
    """A compiler is missing, or it failed."""


@dataclass(frozen=True)
class Target:
    label: str
    units: dict[str, str]  # file name to text; quoted includes are looked up under `roots`
    compile: Sequence[str]
    link: Sequence[str] | None  # None: the only unit compiles straight to the product
    identity: str  # what else decides the product: compiler, processor and library versions
    suffix: str = ".so"
    libraries: Sequence[str] = ()
    roots: Sequence[Path] = (CSRC,)
    scripts: Sequence[Path] = ()  # `compile` finds a copy of each in its folder


def cache_folder() -> Path:
    if chosen := os.environ.get("POOLKERNELS_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "poolkernels").absolute()


def build(target: Target) -> Path:
    """Return the path of the built product."""
    files = _with_includes(target) | {path.name: path.read_text(encoding="utf-8") for path in target.scripts}
    rules = _ninja_rules(target)
    digest = hashlib.sha256(repr((sorted(files.items()), rules, target.identity)).encode()).hexdigest()
    product = cache_folder() / f"{digest[:24]}{target.suffix}"
    try:
        if product.exists():
            return product
        product.parent.mkdir(parents=True, exist_ok=True)
        # The operating system frees this lock when its holder dies.
        with FileLock(product.with_suffix(".lock")):
            if not product.exists():
                _compile(target.label, {**files, "build.ninja": rules}, product)
    except OSError as error:
        raise BuildError(
            f"cannot build {target.label} in {product.parent}: {error}. "
            "Set POOLKERNELS_CACHE to a writable folder."
        ) from error
    return product


def _with_includes(target: Target) -> dict[str, str]:
    files = dict(target.units)
    pending = list(files.values())
    while pending:
        for name in _LOCAL_INCLUDE.findall(pending.pop()):
            if name not in files:
                path = next((root / name for root in target.roots if (root / name).exists()), CSRC / name)
                files[name] = path.read_text(encoding="utf-8")
                pending.append(files[name])
    return files


def _ninja_rules(target: Target) -> str:
    def quoted(words: Sequence[str]) -> str:
        return shlex.join(words).replace("$", "$$")

    lines = ["rule compile", f"  command = {quoted(target.compile)} -I. $in -o $out", "  description = $in"]
    if target.link is None:
        lines.append(f"build product: compile {' '.join(target.units)}")
    else:
        link = f"{quoted(target.link)} $in -o $out {quoted(target.libraries)}"
        lines += ["rule link", f"  command = {link}", "  description = link"]
        lines += [f"build {unit}.o: compile {unit}" for unit in target.units]
        lines.append(f"build product: link {' '.join(f'{unit}.o' for unit in target.units)}")
    return "\n".join(lines) + "\n"


def _compile(label: str, files: dict[str, str], product: Path) -> None:
    for abandoned in product.parent.glob(f"{product.stem}-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    print(f"poolkernels: building {label} (first use only)", file=sys.stderr, flush=True)
    started = time.monotonic()
    # Compiling a copy means that an edit made meanwhile cannot land under the old digest.
    with tempfile.TemporaryDirectory(prefix=f"{product.stem}-", dir=product.parent) as folder:
        for name, text in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        _run_ninja(label, folder)
        Path(folder, "product").replace(product)
    print(f"{_PROGRESS_PREFIX}done in {time.monotonic() - started:.1f} s", file=sys.stderr, flush=True)


def _run_ninja(label: str, folder: str) -> None:
    log = []
    with subprocess.Popen(
        [Path(ninja.BIN_DIR, "ninja")],
        cwd=folder,
        env={**os.environ, "NINJA_STATUS": f"{_PROGRESS_PREFIX}[%f/%t] "},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            if not line.startswith(_PROGRESS_PREFIX):
                log.append(line)
            elif "[1/1]" not in line:
                print(line, end="", file=sys.stderr, flush=True)
    if process.returncode != 0:
        raise BuildError(f"building {label} failed:\n{''.join(log)}")
