"""Counts past 65,535, which overflow a CUDA grid's short axes, and sizes past 2^31, which overflow an int."""

import math
import os

import pytest
import torch
from edge_cases import cases, check_case
from filelock import FileLock
from oracle import UPSTREAM_LAYOUTS, Sum, assert_close, assert_same, check, expect, first, lay_out, make
from torch.nn import functional

import poolkernels

GIB = 2**30
BOTH_LAYOUTS = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])


@pytest.fixture
def room(device, tmp_path_factory):
    """Keeps parallel workers from running more huge tests at once than the device's memory holds."""
    # A test takes up to 26 GiB, and every worker holds a CUDA context beside it.
    slots = 1 if device == "cpu" else max(torch.cuda.mem_get_info()[1] // (36 * GIB), 1)
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    with FileLock(tmp_path_factory.getbasetemp().parent / f"huge-{device}-{worker % slots}.lock"):
        yield
        if device == "cuda":
            torch.cuda.empty_cache()


def on_gpu_only(test):
    return pytest.mark.gpu(pytest.mark.parametrize("device", ["cuda"], indirect=True)(test))


@BOTH_LAYOUTS
@pytest.mark.parametrize("leading", [(65_537, 2), (1, 65_537)], ids=["batch", "channels"])
@pytest.mark.parametrize(("op", "size"), [("max_pool2d", 2), ("avg_pool2d", 2), ("adaptive_max_pool2d", 1)])
def test_more_than_65535_planes(op, size, leading, layout, device):
    check(op, make((*leading, 2, 4), "float32", "randn", layout, device), size)


def test_more_than_65535_rows_of_a_broadcast(device):
    check("maximum", make((65_537, 1, 3), device=device), make((2, 1), device=device, seed=1))


@pytest.mark.parametrize("case", cases("gpu"))
def test_wide_edge_case(case, device):
    check_case(case, device)


@on_gpu_only
@pytest.mark.usefixtures("room")
@pytest.mark.parametrize("case", cases("memory"))
def test_huge_edge_case(case, device):
    """The CPU would take minutes, so each plane is compared with torch's float64 result on the device."""
    (recipe,), kwargs = case["inputs"], case["kwargs"]
    assert (recipe["fill"], recipe["layout"]) == ("randn", "contiguous")
    torch.manual_seed(0)
    input = torch.randn(
        recipe["shape"], dtype=getattr(torch, recipe["dtype"]), device=device, requires_grad=True
    )
    values, indices = getattr(poolkernels, case["op"])(input, **kwargs)
    upstream = 1 + torch.randn_like(values)
    for layout in UPSTREAM_LAYOUTS:
        (gradient,) = torch.autograd.grad(values, input, lay_out(upstream, layout), retain_graph=True)
        tensors = (input, upstream, values, indices, gradient)
        for plane, up, *results in zip(
            *(tensor.detach().flatten(0, 1).split(1) for tensor in tensors), strict=True
        ):
            wide = plane.double().requires_grad_()
            expected = getattr(functional, case["op"])(wide, **kwargs)
            expected += torch.autograd.grad(expected[0], wide, up.double())
            assert all(torch.equal(a.to(b.dtype), b) for a, b in zip(results, expected, strict=True))
        del gradient, tensors, results


# An odd period, so that an offset which wraps round lands on other values.
PERIOD = 3


def repeated(period, copies):
    """Repeat a batch in its own layout."""
    order = sorted(range(period.dim()), key=lambda dim: (dim > 0, -period.stride(dim)))
    stored = period.permute(order)
    return stored.expand(copies, *stored.shape).flatten(0, 1).movedim(tuple(range(period.dim())), order)


def first_period(tensor):
    """Return it, after checking that all others equal it."""
    head, *others = tensor.detach().split(PERIOD)
    assert all(torch.equal(other, head) for other in others)
    return head


def check_huge(op, dtype, layout, device, *args, backward):
    """Small whole numbers keep every sum exact, so each copy of the input must give the same bits."""
    period = make((PERIOD, 16, 128, 256), dtype, "ties", layout, device)
    expected = expect(op, period, *args)
    copies = 2**31 // period.numel() + 2
    input = repeated(period, copies).requires_grad_(backward)
    values = first(getattr(poolkernels, op)(input, *args))
    (assert_close if "avg" in op else assert_same)(first_period(values), expected.values)
    if backward:
        upstream = make((PERIOD, *values.shape[1:]), dtype, "ties", layout, device, seed=1)
        values.backward(repeated(upstream, copies))
        sums = expected.gradients(upstream.cpu().double())
        assert_close(first_period(input.grad), sums[0])
        for other, sum in zip(args, sums[1:], strict=False):
            assert_close(other.grad, Sum(copies * sum.value, copies * sum.magnitude, sum.terms))


@pytest.mark.usefixtures("room")
@pytest.mark.parametrize(
    ("op", "dtype", "layout", "size"),
    [("max_pool2d", "uint8", "channels_last", 4), ("adaptive_avg_pool2d", "bfloat16", "contiguous", 2)],
)
def test_pool_of_more_than_2_31_elements(op, dtype, layout, size, device):
    check_huge(op, dtype, layout, device, size, backward=False)


@pytest.mark.usefixtures("room")
def test_maximum_of_more_than_2_31_elements(device):
    period = make((PERIOD, 2**19), "int8", "randint", device=device)
    input, other = repeated(period, 2**31 // period.numel() + 2), period[0].flip(0)
    assert_same(
        first_period(poolkernels.maximum(input, other, out=input)), expect("maximum", period, other).values
    )


@pytest.mark.usefixtures("room")
def test_index_past_2_31(device):
    input = torch.zeros(1, 2**31 + 2**12, dtype=torch.uint8, device=device)
    input[0, -7] = 1
    values, indices = poolkernels.max_pool1d(input, 2**12, return_indices=True)
    assert values.nonzero().tolist() == [[0, 2**19]]
    assert torch.equal(indices[0, :-1], torch.arange(0, 2**31, 2**12, device=device))
    assert indices[0, -1] == input.size(1) - 7


@on_gpu_only
@BOTH_LAYOUTS
@pytest.mark.usefixtures("room")
@pytest.mark.parametrize(
    "call",
    [("max_pool2d", 3, 2, 1), ("avg_pool2d", 2), ("adaptive_max_pool2d", 1), ("adaptive_avg_pool2d", 1)],
    ids=lambda call: call[0],
)
def test_gradient_of_more_than_2_31_elements(call, layout, device):
    check_huge(call[0], "bfloat16", layout, device, *call[1:], backward=True)


@on_gpu_only
@BOTH_LAYOUTS
@pytest.mark.usefixtures("room")
def test_gradient_of_a_maximum_of_more_than_2_31_elements(layout, device):
    floor = make((16, 1, 1), "bfloat16", "ties", device=device, seed=2).requires_grad_()
    check_huge("maximum", "bfloat16", layout, device, floor, backward=True)


@on_gpu_only
@pytest.mark.usefixtures("room")
def test_one_window_of_more_than_2_31_elements(device):
    length = 2**31 + 2**12
    input = torch.zeros(1, length, dtype=torch.bfloat16, device=device)
    input[0, -7] = 2**31
    input.requires_grad_()
    values, indices = poolkernels.adaptive_max_pool1d(input, 1, return_indices=True)
    assert (values.item(), indices.item()) == (2**31, length - 7)
    (gradient,) = torch.autograd.grad(values, input)
    assert (gradient[0, -7].item(), gradient.sum().item()) == (1, 1)
    mean = poolkernels.adaptive_avg_pool1d(input, 1)
    assert mean.item() == 1
    (gradient,) = torch.autograd.grad(mean, input)
    assert gradient.min().item() == gradient.max().item() == math.ldexp(1, -31)
