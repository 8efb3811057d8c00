"""The three parts of the check: which steps each runs, the most valuable first, and until when.

Early steps get far more than they should need: a new machine may take a minute to read torch from its disk.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_check.steps import Session, Step

PART_SECONDS = 525  # With the grace of its last step, a part stays under 9 minutes.
PLANTED_SHARE = 0.03
TESTS = Path(__file__).parents[2] / "tests"
_STORING_S = 20  # What `poolbench run` needs beside its budget: to start, end its workers and save the run.
_REGRESSED, _UNDECIDED = 1, 4
_ONCE = ("--processes", "1")


@dataclass(frozen=True)
class Sizes:
    """All that differs between the check and its rehearsal. Cases are options of `poolbench run`."""

    device: str
    cases: Sequence[str]
    paired_cases: Sequence[str]
    paired_budget_s: float
    training_cases: Sequence[str]
    forward_cases: Sequence[str]
    largest_cases: Sequence[str]
    small_cases: Sequence[str]
    peers: Sequence[str]
    timer_tests: Sequence[str]
    kernel_tests: Sequence[str]
    sanitized_tests: Sequence[str]
    sweep: Sequence[str]


_VARIANTS = f"{TESTS}/kernels/test_cuda_variants.py"
ON_GPU = Sizes(
    device="cuda",
    cases=["--suite", "gpu"],
    paired_cases=[
        "--suite",
        "gpu",
        "-k",
        "max_pool2d 128x64x112x112",
        "-k",
        "avg_pool2d 256x128x56x56 float32",
    ],
    paired_budget_s=120,
    training_cases=["--suite", "gpu", "-k", "backward"],
    forward_cases=["--suite", "gpu", "-k", "forward"],
    largest_cases=["--suite", "kernelbench"],
    small_cases=["--suite", "quick"],
    peers=["--peer", "compile", "--peer", "cudnn"],
    timer_tests=["-m", "gpu", f"{TESTS}/bench/test_cuda_timer.py", f"{TESTS}/bench/test_window.py"],
    kernel_tests=["-m", "gpu", f"{TESTS}/kernels", f"{TESTS}/bench/test_cudnn_peer.py"],
    # The kernels that share memory between threads come first.
    sanitized_tests=[
        f"{_VARIANTS}::test_{kind}_kernels" for kind in ("staged", "general", "sliding", "extremum")
    ],
    sweep=[],
)
_STEM = ["--suite", "quick", "-k", "max_pool2d 1x64x112x112 contiguous"]
_SPPF = ["--suite", "quick", "-k", "max_pool2d 1x256x20x20 contiguous"]
_VGG = ["--suite", "quick", "-k", "max_pool2d 1x128x112x112"]
_RULES = f"{TESTS}/kernels/test_ops_values_rules.py::test_the_first_maximum_or_the_last_nan_wins"
ON_CPU = Sizes(
    device="cpu",
    cases=["--suite", "quick", "-k", "max_pool2d 1x96x109x109", "-k", "max_pool2d 1x3x8x8"],
    paired_cases=_SPPF,
    paired_budget_s=1,
    training_cases=_STEM,
    forward_cases=_SPPF,
    largest_cases=_VGG,
    small_cases=_VGG,
    peers=["--peer", "onnxruntime"],
    timer_tests=[f"{TESTS}/bench/test_cold_sampling.py"],
    kernel_tests=["-m", "not gpu", _RULES],
    sanitized_tests=["-m", "not gpu", _RULES],
    sweep=["--megabytes", "2", "-k", "max 128x112x112 (2, 2, 0, 1) float32 first forward"],
)


def main(session: Session, sizes: Sizes) -> None:
    session.run(_pytest("timer-tests", sizes.timer_tests), until=100)
    session.run(_warm("poolkernels", sizes, sizes.cases), until=220)
    session.run(_measure("run", session, sizes, sizes.cases, until=370), until=370)
    session.run(_compare("identical", session, sizes, 0.0, until=420), until=420)
    session.run(_compare("planted", session, sizes, PLANTED_SHARE, until=520), until=520)
    _judge(session, sizes, "main")


def correct(session: Session, sizes: Sizes) -> None:
    # Each worker holds a CUDA context.
    parallel = ["-p", "xdist", "-n", "auto", "--maxprocesses", "12", "--dist", "worksteal"]
    tests = _pytest("tests", [*parallel, *sizes.kernel_tests])
    session.run(tests, _warm("poolkernels", sizes, sizes.small_cases), until=340)
    session.run(_measure("run", session, sizes, [*sizes.small_cases, *_ONCE], until=400), until=400)
    tools = ["memcheck", "racecheck", "initcheck", "synccheck"] if sizes.device == "cuda" else [None]
    session.run(*(_sanitized(tool, sizes) for tool in tools), until=520)


def tune(session: Session, sizes: Sizes) -> None:
    sweep = _python("gpu_check.sweep", "--device", sizes.device, *sizes.sweep)
    builds = [
        Step("build-sweep", [*sweep, "--build-only", session.machine["architecture"]]),
        _warm("poolkernels", sizes, sizes.cases),
    ]
    if "compile" in sizes.peers:
        builds.append(_warm("compile", sizes, sizes.cases))
    session.run(*builds, until=160)
    session.run(Step("choices", [*sweep, "--choices-only", "--save", "choices.json"]), until=195)
    for name, cases, until in (
        ("training", sizes.training_cases, 300),
        ("kernelbench", sizes.largest_cases, 375),
        ("forward", sizes.forward_cases, 440),
    ):
        session.run(_measure(name, session, sizes, [*cases, *sizes.peers, *_ONCE], until), until=until)
    if sizes.device == "cuda":
        session.run(Step("nvbench", _python("gpu_check.nvbench_agreement")), until=460)
    session.run(Step("sweep", [*sweep, "--save", "sweep.json"]), until=520)
    _judge(session, sizes, "tune")


PARTS = {"main": main, "correct": correct, "tune": tune}
# Or torch.compile would keep what it chose while others shared the GPU.
_NO_AUTOTUNE_CACHE = {"TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE": "0"}


def _python(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", module, *arguments]


def _pytest(name: str, tests: Sequence[str], tool: Sequence[str] = (), **environment: str) -> Step:
    plugins = ["-p", "gpu_check.outcomes", "-p", "no:cacheprovider", "-p", "hypothesispytest"]
    options = ["-q", "--show-capture=no", "--continue-on-collection-errors", f"--outcomes={name}.jsonl"]
    command = _python("pytest", *plugins, *options, *tests)
    # The machine's own plugins may not suit the kit's pytest.
    environment |= {"OMP_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return Step(name, [*tool, *command], environment=environment)


def _sanitized(tool: str | None, sizes: Sizes) -> Step:
    places = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    program = shutil.which("compute-sanitizer", path=places) or "compute-sanitizer"
    options = ["--tool", tool, "--error-exitcode", "1", "--target-processes", "application-only"]
    # torch's caching allocator would hide stray accesses.
    return _pytest(
        tool or "unsanitized",
        sizes.sanitized_tests,
        [program, *options] if tool else [],
        PYTORCH_NO_CUDA_MEMORY_CACHING="1",
    )


def _warm(impl: str, sizes: Sizes, cases: Sequence[str]) -> Step:
    command = _python("gpu_check.warm", impl, "--device", sizes.device, *cases)
    return Step(f"build-{impl}", command, environment=_NO_AUTOTUNE_CACHE)


def _measure(name: str, session: Session, sizes: Sizes, cases: Sequence[str], until: float) -> Step:
    """The folder is in no repository, so poolbench takes its built-in suites and needs no git."""
    budget_s = max(session.seconds_until(until) - _STORING_S, 1)
    options = ["--device", sizes.device, "--budget", f"{budget_s:.0f}", "--save", f"{name}.run.json"]
    command = _python("poolbench", "run", *cases, *options)
    return Step(name, command, short_of_time_with=[_UNDECIDED], environment=_NO_AUTOTUNE_CACHE)


def _compare(name: str, session: Session, sizes: Sizes, share: float, until: float) -> Step:
    """Two environments stand in for two commits, which would need git. Identical ones import torch once."""
    options = ["--device", sizes.device, "--module", "gpu_check.planted", "--save", f"{name}.run.json"]
    slowed = session.folder.parent / f"{name}-python"
    slowed.write_text(f'#!/bin/sh\nPLANTED_SHARE={share} exec {shlex.quote(sys.executable)} "$@"\n')
    slowed.chmod(0o755)
    options += ["--head-python", str(slowed) if share else sys.executable]
    # A comparison finishes the pair that it has begun, so half of the time is its margin.
    budget_s = max(min(session.seconds_until(until) / 2, sizes.paired_budget_s), 1)
    options += ["--budget", f"{budget_s:.0f}", "--json"]
    command = _python("poolbench", "compare", *sizes.paired_cases, *options)
    return Step(name, command, passes_with=(0, _REGRESSED, _UNDECIDED), is_json=True)


def _judge(session: Session, sizes: Sizes, part: str) -> None:
    """A rehearsal works the targets out too, but they are a GPU's to meet."""
    step = Step("targets", _python("gpu_check.targets", part), (0,) if sizes.device == "cuda" else (0, 3))
    session.run(step, until=PART_SECONDS, at_least_s=5)
    print((session.folder / "targets.log").read_text(), end="", flush=True)
