"""Every op in every layout and dtype, on empty tensors, and with sizes in each spelling that torch takes."""

import itertools

import numpy as np
import pytest
import torch
from oracle import (
    EXTREMA,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    OPS,
    POOLS,
    UPSTREAM_LAYOUTS,
    assert_same,
    check,
    make,
    steps,
    usual_upstream,
)
from usual_calls import ours, usual_inputs, usual_options

import poolkernels


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", OPS)
def test_every_layout(op, dtype, device):
    for layout, batched in itertools.product(LAYOUTS, (True, False)):
        inputs = [input if batched else input[0] for input in usual_inputs(op, device, dtype, layout)]
        check(op, *inputs, upstream_layouts=UPSTREAM_LAYOUTS, **usual_options(op))


@pytest.mark.parametrize("op", POOLS)
def test_empty_batch(op, device):
    (input,) = usual_inputs(op, device)
    assert check(op, input[:0], **usual_options(op)).size(0) == 0


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_adaptive_ops_take_no_channels(dims, device):
    spatial = [4] * dims
    for family, leading in (("avg", [2, 0]), ("avg", [0]), ("max", [0])):
        input = torch.ones(*leading, *spatial, device=device, requires_grad=True)
        result = getattr(poolkernels, f"adaptive_{family}_pool{dims}d")(input, 2)
        assert list(result.shape) == leading + [2] * dims
        assert torch.autograd.grad(result.sum(), input)[0].shape == input.shape


@pytest.mark.parametrize("op", [op for op in POOLS if "adaptive" in op])
def test_output_size_0_is_empty_and_has_no_gradient(op, device):
    (input,) = usual_inputs(op, device)
    result = getattr(poolkernels, op)(input.requires_grad_(), 0)
    assert list(result.shape) == [*input.shape[:2]] + [0] * (input.dim() - 2)
    with pytest.raises(RuntimeError, match="output_size of 0"):
        result.sum().backward()


@pytest.mark.parametrize("op", EXTREMA)
@pytest.mark.parametrize("shapes", [((0, 3), (3,)), ((2, 0), (1,)), ((0,), ()), ((), ())])
def test_empty_and_0_dim_operands(op, shapes, device):
    check(op, *(make(shape, device=device, seed=seed) for seed, shape in enumerate(shapes)))


@pytest.mark.parametrize("first", [*FLOATS, *INTEGERS, "bool"])
def test_type_promotion(first, device):
    def operand(shape, dtype, seed):
        return make(shape, dtype, "randn" if dtype in FLOATS else "randint", device=device, seed=seed)

    for second, shape in itertools.product([*FLOATS, *INTEGERS, "bool"], [(5,), ()]):
        check("maximum", operand((3, 5), first, 0), operand(shape, second, 1))


def test_maximum_follows_the_stride_order_as_torch_does(device):
    def permuted(shape, order):
        return make([shape[dim] for dim in order], device=device).movedim((0, 1, 2), order)

    shapes, orders = (
        [(2, 3, 4), (1, 3, 4), (2, 1, 4), (2, 3, 1), (1, 3, 1)],
        list(itertools.permutations(range(3))),
    )
    for a, b in itertools.product([permuted(*each) for each in itertools.product(shapes, orders)], repeat=2):
        assert steps(poolkernels.maximum(a, b)) == steps(torch.maximum(a, b)), (a.stride(), b.stride())


def test_maximum_takes_many_dimensions(device):
    shape = [2] * 12 + [1] * 20
    check("maximum", make(shape, device=device), make([2, 1] * 6 + [1] * 20, device=device, seed=1))


@pytest.mark.parametrize(
    "size", [[2, 2], (2,), torch.Size([2, 2]), np.int32(2), (np.int64(2), 2), torch.tensor(2)], ids=repr
)
@pytest.mark.parametrize("op", ["max_pool2d", "avg_pool2d"])
def test_spellings_of_a_size(op, size, device):
    pool, input = getattr(poolkernels, op), make((2, 3, 7, 8), device=device)
    for stride in (None, [], (), size):
        assert_same(pool(input, size, stride), pool(input, 2, 2))
    assert_same(pool(input, 4, 1, size), pool(input, 4, 1, 2))


@pytest.mark.parametrize("spell", [np.array, torch.tensor, lambda sizes: range(sizes[0], sizes[-1] + 1)])
@pytest.mark.parametrize("op", [op for op in POOLS if "adaptive" in op and "1d" not in op])
def test_output_size_may_be_any_sequence_in_2d_and_3d(op, spell, device):
    pool, (input,), sizes = getattr(poolkernels, op), usual_inputs(op, device), [1, 2, 3][-int(op[-2]) :]
    assert_same(pool(input, spell(sizes)), pool(input, sizes))
    with pytest.raises(RuntimeError, match="output_size"):
        pool(input, spell(sizes[1:]))


@pytest.mark.parametrize("spell", [np.array, torch.tensor])
def test_arrays_that_torch_refuses_as_sizes(spell):
    input = make((2, 3, 7, 8))
    for module in (torch.nn.functional, poolkernels):
        with pytest.raises(TypeError):
            module.adaptive_avg_pool2d(input, spell([3.0, 2.0]))
        for name in ("kernel_size", "stride", "padding", "dilation"):
            with pytest.raises(TypeError):
                module.max_pool2d(input, **{"kernel_size": 2, name: spell([1, 1])})


def test_max_pool1d_keeps_channels_last_also_without_gradient_and_indices(device):
    input = make((4, 50, 16), device=device).transpose(1, 2)
    assert poolkernels.max_pool1d(input, 2).stride() == (400, 1, 16)


@pytest.mark.parametrize("leading", [(2, 3), (1, 3), (2, 1), (3,)])
@pytest.mark.parametrize("spatial", [(5,), (4, 5), (1, 5), (2, 4, 5)])
def test_global_average_of_dimensions_stored_in_any_order(leading, spatial, device):
    shape, op = leading + spatial, f"adaptive_avg_pool{len(spatial)}d"
    for order in itertools.permutations(range(len(shape))):
        input = make([shape[dim] for dim in order], device=device).movedim(tuple(range(len(shape))), order)
        check(op, input, 1, backward=False)


def test_global_average_reads_reordered_inputs_in_place(device):
    input = make((2, 3, 4, 5), device=device)
    for op, args in (
        ("adaptive_avg_pool1d", (input[0, 0].T, 1)),
        ("adaptive_avg_pool2d", (input.transpose(2, 3), 1)),
        ("adaptive_avg_pool2d", (input.permute(0, 3, 2, 1), 1)),
        ("avg_pool2d", (input.transpose(2, 3), (5, 4), None, 0, False, True, 7)),
    ):
        check(op, *args)
        with torch.autograd.profiler.profile() as profile:
            getattr(poolkernels, op)(*args)
        assert "aten::copy_" not in {event.name for event in profile.function_events}


@pytest.mark.parametrize("op", OPS)
def test_lazily_negated_inputs_and_upstream_gradients(op, device):
    def run(spell):
        inputs = [spell(input).requires_grad_() for input in usual_inputs(op, device)]
        values = ours(op)(*inputs)
        return values, *torch.autograd.grad(values, inputs, spell(usual_upstream(values)))

    for actual, expected in zip(run(torch._neg_view), run(torch.neg), strict=True):
        assert_same(actual, expected)


def test_lazily_negated_input(device):
    input = make((2, 3, 6, 6), "complex64", device=device).mul(1j).conj().imag
    assert input.is_neg()
    check("max_pool2d", input, 2)
    check("minimum", input, make((6,), device=device))
