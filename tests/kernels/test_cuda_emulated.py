"""Run the kernel tests again with the CUDA kernels, on the host, under ASan and UBSan."""

import re
import subprocess
import sys
from pathlib import Path

import emulated_cuda
import pytest

HERE = Path(__file__).parent


def run_emulated(*arguments):
    command = [sys.executable, "-m", "pytest", "-p", "emulated_cuda", "-p", "no:cacheprovider", "-q"]
    # A sanitizer writes its report to the real stderr and then ends the process.
    command += ["--capture=sys", "--show-capture=no", "--tb=short", *arguments]
    return subprocess.run(
        command, env=emulated_cuda.environment(), capture_output=True, text=True, check=False
    )


def assert_all_pass(result):
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d+ passed", result.stdout)
    assert "skipped" not in result.stdout


SLIDING_VARIANTS = [
    "Average.*,true>$",  # one divisor
    "Average.*,false>$",
    "Max,Positions::Taps",
    "Max,Positions::Indices",
    "Access<true,8",  # channel packs
    "Access<true,1",  # single channels
    r"Access<false,1,[48],[48],false,false",  # aligned rows
    r"Access<false,1,1,\d,false",  # single elements
    r"Access<false,1,1,\d,true",  # shifted words
    r"Access<false,.*,true>,",  # bands
    "#1",
    "#2",
]
GENERAL_VARIANTS = [
    "int64_t",
    "Bundle<0",
    "Bundle<3",
    r"Bundle<\d,true",
    r"Bundle<\d,\w+,[2-8],1,1,",
    r"Bundle<\d,\w+,\d+,8,1,",
    r"Bundle<\d,\w+,\d+,1,8,",
    r"Bundle<\d,\w+,\d+,1,4,",
]
VARIANTS = [
    *(f"Sliding{way}<.*{variant}" for way in ("Forward", "Backward") for variant in SLIDING_VARIANTS),
    *(f"{kernel}<.*{variant}" for kernel in ("Reduce", "Spread") for variant in GENERAL_VARIANTS),
    "SlidingForward<.*Max,Positions::None",
    *(f"{kernel}<.*{rule}" for kernel in ("Columns", "ShortRows") for rule in ("Max", "Average")),
    "Columns<.*#0",
    "Columns<.*#1",
    "Scatter<.*,2>",
    "Scatter<.*,3>",
    *(
        rf"Extremum<\w+,{backward},{variant}"
        for backward in ("true", "false")
        for variant in ("int32_t,1,8", "int32_t,3,1", "int32_t,25", "int64_t")
    ),
]


def variants_run(output):
    """Yield a kernel's name up to its variants, the number of the one that ran, and that variant."""
    for number, kernel in re.findall(r"^ran variant (\d+) of (.*)", output, re.MULTILINE):
        shared, *variants = re.split(r",(?=Tiling<|Bundle<)", kernel.removesuffix(">"))
        yield f"{shared}> #{number} {variants[int(number)] if variants else ''}"


def test_every_specialised_kernel():
    result = run_emulated(HERE / "test_cuda_variants.py")
    assert_all_pass(result)
    ran = "\n".join(variants_run(result.stdout))
    assert [each for each in VARIANTS if not re.search(f"^{each}", ran, re.MULTILINE)] == []


@pytest.mark.parametrize("tests", sorted(HERE.glob("test_ops_values_*.py")), ids=lambda path: path.stem)
def test_plain_kernels(tests):
    assert_all_pass(run_emulated(tests, "-m", "not gpu"))


PLANTED = {
    "read past the end": (
        "cuda/tile.cuh",
        "< unsigned(width);",
        "<= unsigned(width);",
        "aligned rows",
        "AddressSanitizer",
    ),
    "misaligned load": (
        "cuda/launch.h",
        "bytes == kWidestAccess ? most :",
        "true ? most :",
        "unaligned",
        "misaligned address",
    ),
    "missing warp barrier": (
        "cuda/writers.cuh",
        "__syncwarp();\n      const Store*",
        "const Store*",
        "staged stores",
        "elements are wrong",
    ),
    "missing block barrier": (
        "cuda/reduce.cu",
        "__syncthreads();\n        if (slice < half)",
        "if (slice < half)",
        "adaptive volume",
        "elements are wrong",
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_emulation_catches_a_planted_fault(fault, tmp_path):
    source, right, wrong, case, report = PLANTED[fault]
    text = (emulated_cuda.CSRC / source).read_text()
    assert right in text
    (tmp_path / "cuda").mkdir()
    (tmp_path / source).write_text(text.replace(right, wrong))
    words = " and ".join(["kernels", *case.split()])
    result = run_emulated(HERE / "test_cuda_variants.py", "-k", words, f"--planted={tmp_path}")
    assert result.returncode != 0
    assert report in result.stdout + result.stderr
