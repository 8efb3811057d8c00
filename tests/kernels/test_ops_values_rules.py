"""The tie, NaN, zero and rounding rules, on inputs small enough to work out by hand."""

import math

import pytest
import torch
from exact_means import MEANS, check_exact_means
from oracle import EXTREMA, assert_same, check, make

import poolkernels

INF, NAN = math.inf, math.nan


def row(values, device, dtype=torch.float32):
    return torch.tensor([values], dtype=dtype, device=device)


@pytest.mark.parametrize(
    ("window", "index"),
    [
        ([1, 3, 3, 2], 1),
        ([-0.0, 0.0, 0.0, -1], 0),
        ([-1, 0.0, -0.0, -0.0], 1),
        ([-INF] * 4, 0),
        ([NAN, INF, NAN, INF], 2),
        ([1e-45, 3e-45, 1e-45, 0], 1),
    ],
)
def test_the_first_maximum_or_the_last_nan_wins(window, index, device):
    input = row(window * 2, device)
    for op, size in (("max_pool1d", 4), ("adaptive_max_pool1d", 2)):
        check(op, input, size)
        values, indices = check(op, input, size, return_indices=True)
        assert indices.tolist() == [[index, index + 4]]
        assert_same(values, row([window[index]] * 2, device))


@pytest.mark.parametrize("side", [16, 17], ids=["256 taps", "289 taps"])
def test_the_last_tap_of_a_large_window_can_win(side, device):
    input = make((1, 2, 2 * side, side + 1), "float32", "arange", device=device)
    check("max_pool2d", input, side)
    check("adaptive_max_pool2d", input[..., :side], (2, 1))


def test_a_window_may_dwarf_the_input(device):
    input = make((1, 2, 3, 4), "float32", device=device).requires_grad_()
    options = {"kernel_size": 2**31 - 1, "stride": 1, "padding": 2**30 - 1}
    assert_same(poolkernels.max_pool2d(input, **options), input.amax((2, 3), keepdim=True).expand_as(input))
    check("avg_pool2d", input, 1001, 1, 500, count_include_pad=False)


def test_sums_follow_ieee_rules_and_start_at_plus_zero(device):
    input = row([INF, -INF, INF, 1, NAN, 1, -0.0, -0.0], device)
    assert_same(check("avg_pool1d", input, 2), row([NAN, INF, NAN, 0.0], device))
    assert_same(poolkernels.avg_pool1d(row([-0.0], device), 1), row([0.0], device))


def test_an_infinity_reaches_only_the_windows_that_hold_it(device):
    input = torch.ones(1, 2, 9, 40, device=device)
    input[..., 4, 20] = INF
    assert check("avg_pool2d", input, 5, 1, 2, upstream_fill="special").isinf().sum() == 2 * 25


def test_integer_averages_round_toward_zero_and_keep_all_64_bits(device):
    input = row([3, 4, -3, -4, 2**61 + 1, 2**61 + 1], device, torch.int64)
    assert check("avg_pool1d", input, 2).tolist() == [[3, -3, 2**61 + 1]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_survives_and_rounds_to_even(dtype, device):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[None]
    on_device = values.to(device)
    assert_same(poolkernels.max_pool1d(on_device, 1), values)
    assert_same(poolkernels.maximum(on_device, on_device), values)
    # The mean of two neighbours lies exactly between two values of the dtype.
    halfway = ((values[:, :-1].float() + values[:, 1:].float()) / 2).to(dtype)
    assert_same(poolkernels.avg_pool1d(on_device, 2, 1), halfway, signed_zeros=False)


@pytest.mark.parametrize("upstream", [INF, NAN])
def test_a_loser_gets_exactly_zero(upstream, device):
    input = row([1, 2], device).requires_grad_()
    for result in (
        poolkernels.max_pool1d(input, 2),
        poolkernels.adaptive_max_pool1d(input, 1),
        poolkernels.maximum(input, row([1.5], device)),
        poolkernels.minimum(input, row([0, 3], device)),
    ):
        (gradient,) = torch.autograd.grad(result, input, torch.full_like(result, upstream))
        assert_same(gradient, row([0, upstream], device))


@pytest.mark.parametrize(("op", "shares"), [("maximum", [0, 4]), ("minimum", [4, 0])])
def test_a_tie_splits_the_gradient_and_nan_gives_both_sides_all(op, shares, device):
    a, b = row([1, 2, 5, NAN, 0], device).requires_grad_(), row([2, 1, 5, 0, NAN], device).requires_grad_()
    result = getattr(poolkernels, op)(a, b)
    assert result.isnan().tolist() == [[False, False, False, True, True]]
    result.backward(torch.full_like(result, 4))
    assert a.grad.tolist() == [[*shares, 2, 4, 4]]
    assert b.grad.tolist() == [[*reversed(shares), 2, 4, 4]]


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_gradient_is_summed_over_any_set_of_broadcast_axes(layout, device):
    shape = (2, 3, 2, 4, 3, 2)
    full = make(shape, "float32", "ties", layout, device)
    for kept in range(2 ** len(shape)):
        part = [size if kept >> dim & 1 else 1 for dim, size in enumerate(shape)]
        check("maximum", full, make(part, "float32", "ties", device=device, seed=1))


@pytest.mark.parametrize("op", EXTREMA)
def test_a_broadcast_gradient_adds_in_float32(op, device):
    one = torch.ones((), dtype=torch.bfloat16, device=device, requires_grad=True)
    getattr(poolkernels, op)(one, torch.ones(8192, dtype=torch.bfloat16, device=device)).sum().backward()
    assert one.grad.item() == 4096


def test_the_lowest_integer_over_minus_one_wraps_round(device):
    input = torch.tensor([[[-(2**63), -7, 7]]], device=device)
    assert poolkernels.avg_pool2d(input, 1, divisor_override=-1).tolist() == [[[-(2**63), 7, -7]]]


@pytest.mark.parametrize("case", MEANS)
def test_an_exact_sum_gives_an_exact_mean(case, device):
    check_exact_means(*MEANS[case], device)
