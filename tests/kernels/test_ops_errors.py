"""Bad calls raise torch's type of error and name the cause, on real and on meta tensors alike."""

import pytest
import torch
from oracle import EXTREMA, OPS, POOLS
from usual_calls import ours, usual_inputs

import poolkernels

WINDOWED = [op for op in POOLS if "adaptive" not in op]
ADAPTIVE = [op for op in POOLS if "adaptive" in op]


@pytest.fixture(params=["real", "meta"])
def place(request, device):
    return device if request.param == "real" else "meta"


def refuses(op, inputs, error, cause, **options):
    with pytest.raises(error, match=cause):
        ours(op, **options)(*inputs)


@pytest.mark.parametrize("op", WINDOWED)
def test_bad_window(op, place):
    inputs = usual_inputs(op, place)
    for name in ["kernel_size", "stride", "padding"] + ["dilation"] * ("max" in op):
        for size in (-1, 2 if name == "padding" else 0, 2**62, (1, 1, 1, 1)):
            refuses(op, inputs, RuntimeError, name, **{name: size})
        for size in (1.0, (1.0,), "1", (None,)):
            refuses(op, inputs, TypeError, name, **{name: size})
        refuses(op, inputs, (RuntimeError, ValueError), None, **{name: 2**64})
    refuses(op, inputs, RuntimeError, "kernel_size", kernel_size=())
    refuses(op, inputs, RuntimeError, "kernel.size", kernel_size=10)


@pytest.mark.parametrize("op", ["max_pool2d", "max_pool3d"])
def test_steps_must_fit_32_bits(op, place):
    refuses(op, usual_inputs(op, place), RuntimeError, "stride", stride=2**31)
    refuses(op, usual_inputs(op, place), RuntimeError, "dilation", kernel_size=1, padding=0, dilation=2**31)


@pytest.mark.parametrize("op", ["avg_pool2d", "avg_pool3d"])
def test_bad_divisor(op, place):
    refuses(op, usual_inputs(op, place), RuntimeError, "divisor_override", divisor_override=0)
    refuses(op, usual_inputs(op, place), TypeError, "divisor_override", divisor_override=2.0)


def test_only_avg_pool3d_refuses_an_input_smaller_than_its_kernel(place):
    input = torch.ones(1, 2, 2, 2, device=place)
    refuses("avg_pool3d", [input], RuntimeError, "smaller than the kernel")
    assert ours("avg_pool2d")(input).shape == (1, 2, 1, 1)


@pytest.mark.parametrize("op", ADAPTIVE)
def test_bad_output_size(op, place):
    inputs, dims = usual_inputs(op, place), int(op[-2])
    for size in (-1, (), (2,) * (dims + 1), (2,) * (dims - 1)):
        refuses(op, inputs, RuntimeError, "output_size", output_size=size)
    for size in (2.0, (2.0,) * dims, None):
        refuses(op, inputs, TypeError, "output_size", output_size=size)
    if dims > 1:
        refuses(op, [inputs[0][0, 0]], ValueError, "output_size", output_size=(2,) * dims)


@pytest.mark.parametrize("op", POOLS)
def test_bad_input_shape(op, place):
    (input,) = usual_inputs(op, place)
    refuses(op, [input[None]], RuntimeError, "D input")
    for too_few in (input[0, 0], input.sum()):
        refuses(op, [too_few], IndexError if op == "avg_pool2d" else RuntimeError, "D input")
    refuses(op, [input[..., :0]], RuntimeError, "is empty")
    if "adaptive_avg" not in op:
        refuses(op, [input[:, :0]], RuntimeError, "is empty")


@pytest.mark.parametrize("op", OPS)
def test_bad_dtype(op, place):
    refused = [torch.float8_e4m3fn, torch.uint16]
    if op in POOLS:
        refused += [torch.bool] + {"max": [], "avg": [torch.int32], "ada": [torch.int64]}[op[:3]]
    for dtype in [*refused, torch.complex64]:
        inputs = [torch.empty_like(input, dtype=dtype) for input in usual_inputs(op, place)]
        refuses(op, inputs, RuntimeError if dtype.is_complex else NotImplementedError, op)


@pytest.mark.parametrize("op", EXTREMA)
def test_bad_operands(op, place):
    input = torch.ones(2, 3, device=place)
    refuses(op, [input, input.T], RuntimeError, "must match")
    refuses(op, [input, 1.0], TypeError, "other must be a tensor")
    refuses(
        op, [input, torch.ones(3, device="cpu" if place != "cpu" else "meta")], RuntimeError, "one device"
    )


@pytest.mark.parametrize("op", OPS)
def test_input_that_is_no_tensor(op):
    inputs = usual_inputs(op, "cpu")
    refuses(op, [inputs[0].numpy(), *inputs[1:]], TypeError, "input must be a tensor")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("op", ["max_pool1d", "avg_pool2d", "adaptive_max_pool2d", "maximum"])
@pytest.mark.parametrize("kind", ["sparse", "sparse_csr", "mkldnn", "quantized", "nested"])
def test_tensors_that_are_not_dense(op, kind):
    convert = {
        "sparse": lambda tensor: tensor.to_sparse().requires_grad_(),
        "sparse_csr": torch.Tensor.to_sparse_csr,
        "mkldnn": torch.Tensor.to_mkldnn,
        "quantized": lambda tensor: torch.quantize_per_tensor(tensor, 0.1, 0, torch.qint8),
        "nested": lambda tensor: torch.nested.nested_tensor(list(tensor)),
    }[kind]
    refuses(op, [convert(input) for input in usual_inputs(op, "cpu")], NotImplementedError, "takes dense")


def test_a_backward_op_refuses_tensors_of_another_pooling(device):
    poolkernels.load()
    window, gradient = [2, 2, 0, 1, 0], torch.ones(1, 4, device=device)
    with pytest.raises(RuntimeError, match="the gradient has shape"):
        torch.ops.poolkernels.avg_pool_backward(gradient, window, [], True, None, [100], False)
    with pytest.raises(RuntimeError, match="positions do not belong"):
        torch.ops.poolkernels.max_pool_backward(gradient, gradient[:, :2].long(), window, [], [8], False)
