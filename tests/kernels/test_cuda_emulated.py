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


def test_specialised_kernels():
    assert_all_pass(run_emulated(HERE / "test_cuda_variants.py"))


@pytest.mark.parametrize("tests", sorted(HERE.glob("test_ops_values_*.py")), ids=lambda path: path.stem)
def test_plain_kernels(tests):
    assert_all_pass(run_emulated(tests, "-m", "not gpu"))


PLANTED = {
    "read past the end": ("cuda/tile.cuh", "< unsigned(frame.width))", "<= unsigned(frame.width))", "odd rows", "AddressSanitizer"),
    "misaligned load": ("cuda/launch.h", "bytes == kWidestAccess ? most :", "true ? most :", "unaligned", "misaligned address"),
    "missing warp barrier": ("cuda/tile.cuh", "__syncwarp();\n      const Store*", "const Store*", "staged stores", "elements are wrong"),
    "missing block barrier": ("cuda/reduce.cu", "__syncthreads();\n        if (slice < half)", "if (slice < half)", "adaptive volume", "elements are wrong"),
}  # fmt: skip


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
