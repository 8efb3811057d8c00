"""Where torch 2.13 is wrong on the CPU: one test for each difference that docs/kernels.md lists."""

import math

import pytest
import torch
from oracle import UPSTREAM_LAYOUTS, check, first, make

import poolkernels


@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -math.inf), ("int8", -128)])
def test_a_window_of_padding_alone_has_no_winner(dtype, lowest, device):
    input = make((2, 3, 1), dtype, "const:5", device=device)
    options = {"kernel_size": 2, "stride": 1, "padding": 1, "dilation": 2}
    values, indices = check("max_pool1d", input, **options, return_indices=True)
    assert values.flatten().tolist() == [lowest] * 6
    assert indices.flatten().tolist() == [-1] * 6
    check("max_pool1d", input, **options)


def test_all_minus_infinity_names_the_first_tap_in_every_channel(device):
    input = make((1, 19, 4, 2, 2), "float32", "const:-inf", "channels_last", device)
    _, indices = check("max_pool3d", input, 2, return_indices=True)
    assert indices.flatten(2).tolist() == [[[0, 8]] * 19]


@pytest.mark.parametrize(("dtype", "side"), [("int8", 17), ("uint8", 17), ("int16", 183)])
def test_narrow_integers_take_more_pixels_than_they_can_count(dtype, side, device):
    input = make((1, 3, side, side), dtype, "randint", "channels_last", device)
    _, indices = check("max_pool2d", input, 3, 2, return_indices=True)
    assert indices.max() > torch.iinfo(input.dtype).max


def test_unbatched_volume_with_stride_1_on_dimension_1(device):
    input = make((3, 4, 5, 6), "float32", "randn", "channels_last", device)
    check("max_pool3d", input, 2, upstream_layouts=UPSTREAM_LAYOUTS)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_adaptive_volume_adds_in_float32(dtype, device):
    input = make((1, 1, 16, 32, 32), dtype, "const:1", device=device)
    assert check("adaptive_avg_pool3d", input, (2, 1, 1)).flatten().tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("max_pool2d", {"kernel_size": 64, "stride": 1, "padding": 32}),
        ("avg_pool2d", {"kernel_size": 64, "stride": 1, "padding": 32, "divisor_override": 1}),
    ],
)
def test_overlapping_windows_add_their_gradients_in_float32(op, options, dtype, device):
    input = make((1, 1, 63, 63), dtype, "const:0", device=device)
    input[..., 31, 31] = 1
    values = getattr(poolkernels, op)(input.requires_grad_(), **options)
    values.backward(torch.ones_like(values))
    assert input.grad[..., 31, 31].item() == 64 * 64


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_huge_window_is_not_one_running_sum(layout, device):
    input = make((1, 2, 2048, 2049), "float32", "const:0.1", layout, device)
    assert poolkernels.avg_pool2d(input, 2048).flatten().tolist() == pytest.approx([0.1, 0.1], rel=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_avg_pool3d_takes_16_bit_floats(dtype, device):
    check("avg_pool3d", make((2, 3, 4, 5, 6), dtype, device=device), 3, 2, 1)


def test_max_pool1d_takes_integers_without_indices(device):
    assert first(check("max_pool1d", make((1, 1, 6), "int32", "arange", device=device), 2)).tolist() == [
        [[1, 3, 5]]
    ]


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_global_average_checks_its_input(dims, device):
    pool = getattr(poolkernels, f"adaptive_avg_pool{dims}d")
    for input in (
        torch.ones([2] * (dims + 2), dtype=torch.complex64),
        torch.ones([2] * (dims + 1) + [0]),
        torch.ones([2] * (dims + 3)),
        torch.ones([2] * dims),
    ):
        with pytest.raises(RuntimeError):
            pool(input.to(device), 1)


def test_meta_tensors_refuse_complex_numbers():
    input = torch.empty(1, 1, 4, 4, dtype=torch.complex64, device="meta")
    with pytest.raises(RuntimeError, match="complex"):
        poolkernels.maximum(input, input)
    with pytest.raises(RuntimeError, match="Complex"):
        poolkernels.max_pool2d(input, 2)
