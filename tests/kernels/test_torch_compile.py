"""The ops under torch.compile, torch.export and the older tracers."""

import subprocess
import sys

import pytest
import torch
from oracle import EXTREMA, OPS, assert_same, first, make, steps, usual_upstream
from torch import nn
from usual_calls import ours, usual_inputs

import poolkernels

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def assert_same_passes(compiled, eager, inputs):
    def passes(function):
        values = first(function(*inputs))
        return values, *torch.autograd.grad(values, inputs, usual_upstream(values))

    for actual, expected in zip(passes(compiled), passes(eager), strict=True):
        assert_same(actual, expected)
        assert (actual.dtype, steps(actual)) == (expected.dtype, steps(expected))


def assert_one_graph_serves(function, shapes_of_calls, layout, device, backend="aot_eager"):
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for call, shapes in enumerate(shapes_of_calls):
        # A clone is no view, so the compiler has no base tensor to guard on.
        inputs = [
            make(shape, "float32", "randn", layout, device, seed).clone() for seed, shape in enumerate(shapes)
        ]
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            assert_same_passes(compiled, function, [input.requires_grad_() for input in inputs])


@pytest.mark.parametrize("op", OPS)
def test_one_graph_serves_all_sizes(op, device):
    dims = 2 if op in EXTREMA else int(op[-2])
    shapes = [(2, 4, *(7, 9, 11)[:dims]), (5, 2, *(8, 6, 12)[:dims]), (3, 3, *(1000, 9, 10)[:dims])]
    calls = [[shape, (shape[1], 1, shape[3])] if op in EXTREMA else [shape] for shape in shapes]
    options = {"ceil_mode": True} if op.startswith(("max_", "avg_")) else {}
    layout = "channels_last" if OPS.index(op) % 2 else "contiguous"
    pool = ours(op, **options)
    assert_one_graph_serves(lambda *inputs: pool(*inputs), calls, layout, device)


def test_an_output_size_may_follow_the_input(device):
    def function(input):
        return poolkernels.adaptive_max_pool2d(input, (input.size(2) // 2, None), return_indices=True)

    assert_one_graph_serves(function, [[(2, 3, 8, 5)], [(3, 2, 13, 9)]], "contiguous", device)


def test_inductor(device):
    def function(input, floor):
        pooled = poolkernels.avg_pool2d(poolkernels.max_pool2d(input, 3, 2, 1), 2)
        return poolkernels.adaptive_max_pool2d(poolkernels.maximum(pooled, floor), 1)

    calls = [[(2, 3, 16, 20), (3, 1, 1)], [(4, 5, 31, 17), (5, 1, 1)]]
    assert_one_graph_serves(function, calls, "channels_last", device, backend="inductor")


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_batch_may_depend_on_the_data(layout, device):
    def function(input):
        chosen = input[input.sum((1, 2, 3)) > 0]
        pooled = poolkernels.adaptive_avg_pool2d(poolkernels.max_pool2d(chosen, 2), 2)
        return poolkernels.maximum(pooled, pooled[:, :1]).sum(0)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_same_passes(
            compiled, function, [make((9, 3, 8, 8), layout=layout, device=device).requires_grad_()]
        )


@pytest.mark.parametrize("op", ["maximum", "avg_pool2d"])
def test_out_under_compile(op, device):
    inputs, call = usual_inputs(op, device), ours(op)
    expected = call(*inputs)
    out = torch.empty_like(expected, dtype=torch.float64 if op == "maximum" else None)
    compiled = torch.compile(lambda out: call(*inputs, out=out), fullgraph=True, backend="aot_eager")
    assert compiled(out) is out
    assert_same(out, expected)


def test_autocast_under_compile():
    (input,) = usual_inputs("avg_pool3d", "cpu", "bfloat16")
    compiled = torch.compile(lambda x: poolkernels.avg_pool3d(x, 2), fullgraph=True, backend="aot_eager")
    with torch.autocast("cpu"):
        assert compiled(input).dtype == torch.float32
    assert compiled(input).dtype == torch.bfloat16


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.floor = nn.Parameter(make((3, 1, 1)))
        self.pools = poolkernels.convert(
            nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, ceil_mode=True))
        )

    def forward(self, input):
        return poolkernels.adaptive_max_pool2d(self.pools(poolkernels.maximum(input, self.floor)), 1)


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_ops_and_their_sizes_free(strict, device):
    network, free = Network().to(device), torch.export.Dim.DYNAMIC
    sizes = [{0: free, 2: free, 3: free}]
    program = torch.export.export(
        network, (make((2, 3, 16, 20), device=device),), dynamic_shapes=sizes, strict=strict
    )
    assert str(program.graph).count("torch.ops.poolkernels") == 4
    input = make((5, 3, 97, 81), device=device).requires_grad_()
    assert_same_passes(program.module(), network, [input])
    assert_same(program.run_decompositions().module()(input), network(input))


@pytest.mark.parametrize(
    "start",
    [
        "pool = torch.compile(lambda x: adaptive_max_pool2d(x, 1), fullgraph=True, backend='aot_eager')",
        "load(); pool = torch.export.load('pool.pt2').module()",
    ],
    ids=["compiled", "saved program"],
)
def test_the_first_call_of_a_process(start, tmp_path):
    program = torch.export.export(poolkernels.nn.AdaptiveMaxPool2d(1), (torch.eye(3)[None],))
    torch.export.save(program, tmp_path / "pool.pt2")
    script = f"import torch; from poolkernels import *; {start}; print(pool(7 * torch.eye(3)[None]).item())"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "7.0\n"


def test_jit_trace(device):
    network = Network().to(device)
    traced = torch.jit.trace(network, make((2, 3, 16, 20), device=device))
    assert_same_passes(traced, network, [make((1, 3, 9, 9), device=device).requires_grad_()])
