"""Higher and forward derivatives against finite differences, and that results repeat bit for bit."""

import pytest
import torch
from oracle import EXTREMA, OPS, POOLS, assert_same, first, make, usual_upstream
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from usual_calls import ours, usual_inputs

import poolkernels

VARIANTS = [
    *((op, {}) for op in OPS),
    ("max_pool2d", {"return_indices": True, "dilation": 2, "ceil_mode": True}),
    ("max_pool2d", {"kernel_size": 17, "padding": 8}),
    ("max_pool1d", {"kernel_size": 2, "dilation": 8}),
    ("avg_pool2d", {"count_include_pad": False, "ceil_mode": True}),
    ("avg_pool3d", {"divisor_override": -2}),
    ("adaptive_max_pool3d", {"output_size": 1, "return_indices": True}),
    ("adaptive_avg_pool2d", {"output_size": (9, 1)}),
]


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("op", "options"), VARIANTS, ids=str)
def test_all_orders_and_modes(op, options, layout, device):
    def function(*inputs):
        # A window of padding alone is -inf, of which there is no finite difference.
        return first(ours(op, **options)(*inputs)).clamp(min=-100)

    inputs = [input.requires_grad_() for input in usual_inputs(op, device, "float64", layout)]
    torch.manual_seed(0)
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("op", EXTREMA)
@pytest.mark.parametrize("tracked", [0, 1])
def test_derivatives_for_one_operand(op, tracked, device):
    inputs = [make(shape, "float64", device=device, seed=seed) for seed, shape in enumerate([(3, 1), (4,)])]
    inputs[tracked].requires_grad_()
    assert gradcheck(ours(op), inputs, check_forward_ad=True)
    assert gradgradcheck(ours(op), inputs, check_fwd_over_rev=True)


def test_a_tangent_has_the_promoted_dtype(device):
    a, b = make((3, 4), "float16", device=device), make((4,), "float32", device=device, seed=1)
    with forward_ad.dual_level():
        result = poolkernels.maximum(forward_ad.make_dual(a, torch.ones_like(a)), b)
        tangent = forward_ad.unpack_dual(result).tangent
    assert tangent.dtype == torch.float32
    assert_same(tangent, (a > b).float())


@pytest.mark.parametrize("op", POOLS)
def test_a_result_may_be_changed_in_place_before_backward(op, device):
    (input,) = usual_inputs(op, device)
    input.requires_grad_()
    gradients = [
        torch.autograd.grad(relu(ours(op)(input)).sum(), input)[0] for relu in (torch.relu_, torch.relu)
    ]
    assert_same(*gradients)


def test_backward_refuses_saved_tensors_that_changed_or_were_freed(device):
    input = make((1, 2, 4, 4), device=device).requires_grad_()
    values, indices = poolkernels.max_pool2d(input, 2, return_indices=True)
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        values.sum().backward()
    loss = poolkernels.maximum(input, -input).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: poolkernels.max_pool2d(x, 3, 1, 1), id="max"),
        pytest.param(lambda x: poolkernels.avg_pool2d(x, 3, 1, 1), id="avg"),
        pytest.param(lambda x: poolkernels.adaptive_max_pool2d(x, (70, 9)), id="adaptive max"),
        pytest.param(lambda x: poolkernels.adaptive_avg_pool2d(x, (70, 9)), id="adaptive avg"),
        pytest.param(lambda x: poolkernels.adaptive_avg_pool2d(x, 1), id="global"),
        pytest.param(lambda x: poolkernels.maximum(x, x[0, :, :1, :1]), id="broadcast"),
    ],
)
def test_results_repeat_bit_for_bit(function, layout, device):
    input = make((8, 32, 48, 48), "float32", "randn", layout, device).requires_grad_()
    upstream = usual_upstream(function(input))

    def both_passes():
        result = function(input)
        return result, torch.autograd.grad(result, input, upstream)[0]

    expected = both_passes()
    for _ in range(3):
        assert all(map(torch.equal, both_passes(), expected))
