"""Draws cases at random, and writes them as a git repository of two commits."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from random import Random

from poolbench.config import FILE_NAME
from poolbench.git import Repository

_FAMILIES = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "maximum", "minimum")
# From about 20 microseconds a call to a few milliseconds. Threads are pointless on the small ones.
_ELEMENTS = (8_000, 400_000)
_THREADED_ELEMENTS = (100_000, 800_000)
_IDENTITY = ("-c", "user.name=poolbench", "-c", "user.email=poolbench@localhost")


@dataclass(frozen=True)
class DrawnCase:
    shape: tuple[int, ...]
    table: str


def draw_cases(random: Random, count: int, all_cores: bool) -> list[DrawnCase]:
    cases: dict[tuple[int, ...], DrawnCase] = {}
    while len(cases) < count:
        case = _draw_case(random, all_cores)
        cases[case.shape] = case
    return list(cases.values())


def write_repository(folder: Path, cases: list[DrawnCase], slowdowns: dict[tuple[int, ...], float]) -> None:
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("planted.py"), folder)
    header = 'project = "calibration"\n\n[impls.planted]\nmodule = "planted"\n'
    (folder / FILE_NAME).write_text(header + "".join(case.table for case in cases))
    repository = Repository(folder)
    repository.run("init", "--initial-branch=main")
    for subject, shares in (("Base", {}), ("Head", slowdowns)):
        table = [[case.shape, shares.get(case.shape, 0.0)] for case in cases]
        (folder / "slowdowns.json").write_text(json.dumps(table))
        repository.run("add", "--all", "--force")
        repository.run(*_IDENTITY, "commit", "--no-verify", "--no-gpg-sign", "--allow-empty", "-m", subject)


def _draw_case(random: Random, all_cores: bool) -> DrawnCase:
    family, axes = random.choice(_FAMILIES), random.choice((1, 2, 2, 3))
    batch, channels = random.choice((1, 2, 4)), random.choice((8, 16, 24, 32, 64))
    elements = math.exp(random.uniform(*map(math.log, _THREADED_ELEMENTS if all_cores else _ELEMENTS)))
    side = (elements / batch / channels) ** (1 / axes)
    shape = (batch, channels, *(max(5, round(side * random.uniform(0.8, 1.25))) for _ in range(axes)))
    is_pooling = "pool" in family
    args = ""
    if "adaptive" in family:
        args = f"output_size = {random.randint(1, 5)}"
    elif is_pooling:
        kernel = random.choice((2, 3))
        args = (
            f"kernel_size = {kernel}, stride = {random.choice((2, kernel))}, padding = {random.randint(0, 1)}"
        )
    # torch's own 16-bit 3d pooling is wrong or missing, and would never be timed.
    dtypes = ["float32", "float32", "float64", *["bfloat16"] * (axes < 3)]
    table = f"""
[[suites.quick]]
op = "{f"{family}{axes}d" if is_pooling else family}"
shape = [{[list(shape)] * (1 if is_pooling else 2)}]
dtype = "{random.choice(dtypes)}"
layout = "{random.choice(("contiguous", "channels_last"))}"
threads = {'"all"' if all_cores else 1}
args = {{ {args} }}
"""
    return DrawnCase(shape, table)
