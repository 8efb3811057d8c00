"""out= follows torch's rules, for the four ops that have it."""

import warnings

import pytest
import torch
from oracle import EXTREMA, assert_same, lay_out, make, steps
from usual_calls import ours, torchs, usual_inputs

import poolkernels


@pytest.fixture(params=["maximum", "minimum", "avg_pool2d", "avg_pool3d"])
def call(request, device):
    inputs = usual_inputs(request.param, device, layout="channels_last")
    return lambda **out: ours(request.param)(*inputs, **out)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "transposed", "sliced", "offset1"])
def test_out_of_the_right_shape_is_filled_in_place(call, layout):
    expected = call()
    out = lay_out(expected.new_zeros(expected.shape), layout)
    before = out.data_ptr(), out.stride(), out._version
    assert call(out=out) is out
    assert_same(out, expected)
    assert (out.data_ptr(), out.stride()) == before[:2]
    assert out._version > before[2]


def test_lazily_negated_out(call):
    expected = call()
    zeros = torch.zeros_like(expected)
    for out in (
        torch.complex(zeros, zeros).conj().imag,
        torch._neg_view(zeros.clone()),
        torch._neg_view(zeros.new_empty(0)),
    ):
        assert call(out=out) is out
        assert out.is_neg()
        assert_same(out.resolve_neg(), expected)


@pytest.mark.parametrize("op", EXTREMA)
def test_lazily_negated_or_conjugated_tensors_beside_out(op, device):
    a, b = torch._neg_view(make((4, 5), device=device)), make((4, 5), device=device, seed=1)
    expected = torchs(op)(a, b)
    assert_same(ours(op)(a, b, out=torch.empty_like(b)), expected)
    conjugated = torch.complex(b, b).conj()
    assert torch.equal(ours(op)(a, b, out=conjugated), expected.to(conjugated.dtype))
    with pytest.raises(RuntimeError, match="complex"):
        ours(op)(conjugated, b, out=conjugated)
    assert_same(ours(op)(a, b, out=a).resolve_neg(), expected)


@pytest.mark.parametrize("size", [0, 3, 10_000])
def test_out_is_resized_with_a_warning_unless_it_was_empty(call, size):
    expected = call()
    out = expected.new_empty(size)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(out=out)
    assert ["resized" in str(warning.message) for warning in caught] == [True] * (size > 0)
    assert_same(out, expected)
    assert steps(out) == steps(expected)


def test_bad_out_is_refused_and_left_alone(call):
    zeros = torch.zeros_like(call())
    for out in (zeros.long(), zeros[:1].expand_as(zeros), zeros.clone().requires_grad_()):
        with pytest.raises(RuntimeError):
            call(out=out)
        assert not out.any()
    with pytest.raises(RuntimeError, match="out is on meta"):
        call(out=zeros.to("meta"))
    with pytest.raises(TypeError, match="out must be a tensor"):
        call(out=[])


@pytest.mark.parametrize("op", ["maximum", "avg_pool2d"])
def test_out_takes_inputs_that_need_a_gradient_only_under_no_grad(op, device):
    inputs = [input.requires_grad_() for input in usual_inputs(op, device)]
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        ours(op)(*inputs, out=torch.empty(0, device=device))
    with torch.no_grad():
        assert_same(ours(op)(*inputs, out=torch.empty(0, device=device)), ours(op)(*inputs))


def test_only_maximum_and_minimum_cast_to_out(device):
    a, b = make((4, 5), "int32", "randint", device=device), make((5,), "int8", "randint", device=device)
    out = torch.empty(4, 5, dtype=torch.float64, device=device)
    assert_same(poolkernels.minimum(a, b, out=out), torch.minimum(a, b).double())
    with pytest.raises(RuntimeError, match=r"out is torch\.float64"):
        poolkernels.avg_pool2d(a[None].float(), 1, out=out[None])


@pytest.mark.parametrize("op", EXTREMA)
@pytest.mark.parametrize("place", [0, 1])
def test_out_may_be_an_input(op, place, device):
    inputs = [make((3, 1031), device=device, seed=seed) for seed in range(2)]
    expected = ours(op)(*inputs)
    assert_same(ours(op)(*inputs, out=inputs[place]), expected)


def test_out_may_not_overlap_an_input_in_part(device):
    square = make((4, 4), device=device)
    for input, out in ((square[:3], square[1:]), (square, square.T), (square[:1], square)):
        with pytest.raises(RuntimeError, match="single memory location"):
            poolkernels.maximum(input, torch.zeros_like(out), out=out)
    row = square[0].clone()
    with pytest.raises(RuntimeError, match="out is an input"):
        poolkernels.maximum(row, square, out=row)


@pytest.mark.parametrize("op", ["maximum", "avg_pool2d", "avg_pool3d"])
def test_meta_out(op):
    inputs = usual_inputs(op, "meta")
    assert ours(op)(*inputs, out=torch.empty(0, device="meta")).shape == ours(op)(*inputs).shape


def test_the_raw_out_op_takes_negated_views_and_refuses_conjugated_ones():
    poolkernels.load()
    a, b, out = (torch._neg_view(make((4, 5), seed=seed)) for seed in range(3))
    torch.ops.poolkernels.extremum_out(a, b, False, out)
    assert_same(out.resolve_neg(), torch.maximum(a, b))
    with pytest.raises(RuntimeError, match="out must have the shape and dtype"):
        torch.ops.poolkernels.extremum_out(a, b, False, torch.zeros(4, 5, dtype=torch.complex64).conj())
