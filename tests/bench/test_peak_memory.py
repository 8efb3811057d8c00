"""Peak memory on the CPU, in a process of its own because it changes how malloc works."""

import json
import mmap
import subprocess
import sys

import pytest

PROGRAM = """
import random, torch
from poolbench.worker.heap import peak_bytes

torch.set_num_threads(1)
draw, x, peaks = random.Random(0), torch.ones(2**18), []
for _ in range(20):
    clutter = [x.new_empty(draw.randrange(2**19)) + 1 for _ in range(9)]
    del clutter[::2]
    peaks.append(peak_bytes(lambda: x + 1 + 1 + 1 + 1 + 1 + 1))
print(peaks)
"""


def test_it_is_what_is_alive_at_one_time_whatever_holes_the_heap_has():
    peaks = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM]))
    assert peaks == pytest.approx([2 * 2**20] * 20, abs=4 * mmap.PAGESIZE)
