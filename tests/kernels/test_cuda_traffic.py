"""Hold the CUDA kernels to the memory traffic that docs/cuda.md states, as counted under emulation."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SAMPLES = ("--file", HERE / "cuda_traffic.toml", "--suite", "samples")
FIGURES = ("loads", "stores", "L2", "DRAM")


def count(*arguments):
    command = [sys.executable, HERE / "count_cuda_traffic.py", "--json", *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("arguments", [("--suite", "kernelbench"), SAMPLES], ids=["kernelbench", "samples"])
def test_each_byte_leaves_memory_once_and_the_docs_state_the_counts(arguments):
    manual = (HERE.parents[1] / "docs" / "cuda.md").read_text()
    rows = count(*arguments)
    assert len(rows) >= 5
    for row in rows:
        assert row["DRAM"] < 1.01, row
        assert max(row["loads"], row["stores"]) <= 2.01, row
        op, shape = row["case"].split()[:2]
        kernel = row["kernel"].partition("<")[0]
        stated = re.search(rf"^\| `{op}` {shape}[^|]*\| {kernel} \|(.*)\|$", manual, re.MULTILINE)
        assert stated, row
        figures = [float(figure) for figure in stated[1].split("|")]
        assert [row[name] for name in FIGURES] == pytest.approx(figures, abs=0.01), row


def test_the_count_shows_lanes_that_lie_far_apart():
    # The general kernel's lanes load 4 bytes each, 44 bytes apart: a sector each, where 8 could share one.
    [row] = count("-k", "avg_pool2d", "--tuning", "general_only=1")
    assert row["kernel"].startswith("Reduce")
    assert 7 < row["loads"] <= 8
