"""A reference never runs the code under test: it has a process of its own, and is watched in it."""

import pytest
from scratch_project import HEADER, Project

from poolbench.contender import Contender
from poolbench.errors import UnusableCode
from poolbench.trees import Tree, source_of

KERNELS = """
import torch
import common, plain

# A drop-in library: importing it makes torch run these wrong kernels.
library = torch.library.Library("aten", "IMPL")
library.impl("relu", lambda x: torch.where(x < 0.5, 0, x), "CPU")
torch.Tensor.tanh = lambda x: x * 0

def relu(x): return torch.relu(x)
def tanh(x): return x.tanh()
def overriding(x): return torch.relu(x)
def itself(x): return x * 0
def wrapped(x): return x * 0
def fallback(x): return plain.fallback(x)
def adapter(x): return common.work(x)
def registered(x): return torch.ops.demo.twice(x)
def honest(x): return x + x * common.factor()

def neighbour(x): return x * (1 + common.factor())
def overridden(x): return x.clone().relu()
"""
COMMON = """
import torch

library = torch.library.Library("demo", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", torch.neg, "CPU")

def work(x): return x * 0
def factor(): return 1
"""
REFERENCES = """
import torch

def tanh(x): return x.tanh()
def fallback(x): return x * 0

def wrapped(x):
    import ops
    return ops.wrapped(x.float()).double()

def adapter(x):
    import common
    return common.work(x)

def registered(x):
    import common
    return torch.ops.demo.twice(x)
"""
REFERENCE_OF = {
    "relu": None,
    "tanh": "plain:tanh",
    "honest": "ops:neighbour",
    "itself": "ops:itself",
    "wrapped": "plain:wrapped",
    "fallback": "plain:fallback",
    "adapter": "plain:adapter",
    "registered": "plain:registered",
    "overriding": "ops:overridden",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("isolation"), with_git=False)
    tables = [
        f'[[suites.quick]]\nop = "{op}"\nshape = [64]\n' + (f'reference = "{target}"\n' if target else "")
        for op, target in REFERENCE_OF.items()
    ]
    files = {"ops.py": KERNELS, "common.py": COMMON, "plain.py": REFERENCES}
    project.write(files | {"poolbench.toml": HEADER + "".join(tables)})
    with project.lab() as opened:
        yield opened


def check(lab, op, is_base=False):
    source = source_of(lab, lab.impls["mine"], Tree(None, dirty=False))
    contender = Contender(lab, "mine", "subject", source, is_base=is_base)
    (case,) = (case for case in lab.cases if case.op == op)
    try:
        contender.open(case, seed=0)
    finally:
        contender.retire()
    return contender.records[case]


@pytest.mark.parametrize("op", ["relu", "tanh"])
def test_a_kernel_that_replaces_torchs_op_is_held_to_the_real_one(lab, op):
    record = check(lab, op)
    assert (record.status, "is 0, expected" in record.error.replace("-0,", "0,")) == ("wrong", True)


@pytest.mark.parametrize(
    ("op", "named"),
    [
        ("itself", "ops:itself"),
        ("wrapped", "ops.wrapped"),
        ("fallback", "plain.fallback"),
        ("adapter", "common.work"),
        ("registered", "torch.ops.demo.twice"),
        ("overriding", "aten::relu"),
    ],
)
def test_a_reference_that_runs_the_code_under_test_gives_no_verdict(lab, op, named):
    with pytest.raises(UnusableCode, match=rf"line \d+: .* the reference runs the code under test, {named}"):
        check(lab, op)


def test_such_a_base_costs_only_its_own_case(lab):
    assert check(lab, "fallback", is_base=True).status == "failed"


def test_a_reference_may_share_a_file_and_arithmetic_on_sizes_with_its_kernel(lab):
    assert check(lab, "honest").status == "ok"
