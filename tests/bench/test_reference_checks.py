"""The oracle must pass every right answer, and point at the one wrong element of any other."""

import math
import re
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from poolbench.worker.inputs import Inputs
from poolbench.worker.loading import torch_reference
from poolbench.worker.protocol import Refused
from poolbench.worker.reference import SLICE_ELEMENTS, Fault, Oracle, Results

CPU = torch.device("cpu")


def spec(op, shapes, **fields):
    defaults = {"dtype": "float32", "layout": "contiguous", "backward": False, "args": {}, "waive": []}
    unset = dict.fromkeys(("threads", "reference", "inputs", "tolerance"))
    return {"op": op, "shapes": shapes, **defaults, **unset, **fields}


@st.composite
def cases(draw):
    family = draw(st.sampled_from(["max", "avg", "adaptive_max", "adaptive_avg", "maximum"]))
    axes = draw(st.integers(1, 3))
    shape = [
        draw(st.integers(1, 5)),
        draw(st.integers(1, 3)),
        *(draw(st.integers(3, 7)) for _ in range(axes)),
    ]
    fields = {
        "dtype": draw(st.sampled_from(["float16", "bfloat16", "float32", "float64"])),
        "layout": draw(st.sampled_from(["contiguous", "channels_last"])),
        "backward": True,
    }
    if family == "maximum":
        return spec(family, [shape, draw(st.sampled_from([shape, shape[1:], [1, *shape[1:]], []]))], **fields)
    window = {"kernel_size": draw(st.integers(2, 3)), "stride": draw(st.integers(1, 2)), "padding": 1}
    args = {"output_size": draw(st.integers(1, 4))} if "adaptive" in family else window
    return spec(f"{family}_pool{axes}d", [shape], args=args, **fields)


def right_results(case, inputs):
    """Compute as a good kernel does: in float32 at least, rounding once."""
    dtype = torch.promote_types(inputs.tensors[0].dtype, torch.float32)
    wide = [tensor.to(dtype).contiguous() for tensor in inputs.tensors]
    output = torch_reference(case["op"])(*wide, **case["args"]).to(inputs.tensors[0].dtype)
    inputs.add_upstream([output])
    gradients = torch.autograd.grad(output, inputs.tensors, inputs.upstream)
    return Results([output.detach()], [gradient.clone() for gradient in gradients])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(cases(), st.sampled_from(["random", "negative", "non-finite"]), st.sampled_from([1, 2**20]), st.data())
def test_right_answers_pass_and_one_bad_element_is_found(case, values, slice_elements, data):
    inputs = Inputs(case, CPU, None, seed=0)
    inputs.refill(values)
    results = right_results(case, inputs)
    oracle = Oracle(case, torch_reference(case["op"]))
    values_only = values == "non-finite"
    with patch.dict(SLICE_ELEMENTS, cpu=slice_elements):
        oracle.verify(results, inputs.tensors, inputs.upstream, values_only)

        spoilt = data.draw(st.sampled_from([*results.outputs, *([] if values_only else results.gradients)]))
        index = tuple(data.draw(st.integers(0, size - 1)) for size in spoilt.shape)
        was = spoilt[index].item()
        spoilt[index] = data.draw(st.sampled_from([5000, math.nan, math.inf])) if math.isfinite(was) else 0
        with pytest.raises(Fault, match=re.escape(f"{list(index)} is ")):
            oracle.verify(results, inputs.tensors, inputs.upstream, values_only)


def verify(case, kernel, reference=None, make=None):
    inputs = Inputs(case, CPU, make, seed=0)
    oracle = Oracle(case, reference or torch_reference(case["op"]))
    oracle.verify(Results([kernel(*inputs.tensors)]), inputs.tensors, [], values_only=False)


def test_a_maximum_must_be_exact_even_in_float64():
    case = spec("max_pool1d", [[2, 2, 8]], dtype="float64", args={"kernel_size": 2})
    with pytest.raises(Fault):
        verify(case, lambda x: torch.max_pool1d(x.float(), 2).double())


def test_a_mean_that_adds_in_16_bits_is_wrong():
    case = spec("adaptive_avg_pool1d", [[1, 1, 2048]], dtype="bfloat16", args={"output_size": 1})
    with pytest.raises(Fault):
        verify(
            case,
            lambda x: (sum(x.flatten()) / 2048).view(1, 1, 1),
            make=lambda s, d, _: torch.ones(s[0], dtype=d),
        )


def test_a_suite_may_set_its_own_tolerance():
    def rough(x):
        return torch.softmax(x, -1) * 1.001

    case = spec("softmax", [[4, 16]], args={"dim": -1})
    verify(case, lambda x: torch.softmax(x, -1))
    verify(case | {"tolerance": {"rtol": 0.01, "atol": 0.0}}, rough)
    with pytest.raises(Fault):
        verify(case, rough)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_integers_are_exact(dtype):
    case = spec("max_pool2d", [[1, 2, 4, 4]], dtype=dtype, args={"kernel_size": 2})
    verify(case, lambda x: torch.max_pool2d(x, 2))
    with pytest.raises(Fault):
        verify(case, lambda x: torch.max_pool2d(x, 2) + 1)


def test_a_reference_that_raises_blames_the_case():
    with pytest.raises(Refused, match="the reference rejects it"):
        verify(spec("matmul", [[2, 3], [4, 5]]), lambda a, b: a)


def test_large_inputs_are_filled_to_the_end_in_the_layout_asked_for():
    (tensor,) = Inputs(spec("relu", [[3, 7, 160, 161]], layout="channels_last"), CPU, None, seed=0).tensors
    assert tensor.is_contiguous(memory_format=torch.channels_last)
    assert tensor.std(dim=(2, 3)).sub(1).abs().max() < 0.05


@pytest.mark.parametrize("length", [64, 4096, 50_000])
def test_a_gradient_that_gathers_rounding_in_one_element_passes(length):
    case = spec("softmax", [[32, length]], backward=True, args={"dim": -1})
    inputs = Inputs(case, CPU, None, seed=0)
    (x,) = inputs.tensors
    powers = (x - x.amax(-1, keepdim=True)).exp()
    output = powers / powers.sum(-1, keepdim=True)
    inputs.add_upstream([output])
    (gradient,) = torch.autograd.grad(output, x, inputs.upstream)
    oracle = Oracle(case, torch_reference("softmax"))
    oracle.verify(Results([output.detach()], [gradient]), inputs.tensors, inputs.upstream, False)
    gradient[3, 5] += 0.1 * gradient.square().mean().sqrt()
    with pytest.raises(Fault, match=r"gradient\[3, 5]"):
        oracle.verify(Results([output.detach()], [gradient]), inputs.tensors, inputs.upstream, False)


def verify_both_passes(op, kernel, shapes, dtype, scale=1, reference=None, **args):
    def make(shapes, dtype, _):
        return [(scale * torch.randn(shape, dtype=torch.float64)).to(dtype) for shape in shapes]

    case = spec(op, shapes, dtype=dtype, backward=True, args=args, reference=reference and "own:reference")
    inputs = Inputs(case, CPU, make, seed=0)
    output = kernel(*inputs.tensors, **args)
    inputs.add_upstream([output])
    results = Results([output.detach()], torch.autograd.grad(output, inputs.tensors, inputs.upstream))
    Oracle(case, reference or torch_reference(op)).verify(results, inputs.tensors, inputs.upstream, False)


@pytest.mark.parametrize("is_own_reference", [False, True])
@pytest.mark.parametrize(
    ("op", "shapes", "dtype", "scale", "args"),
    [
        ("softmax", [[1, 400_000]], "float16", 0.1, {"dim": -1}),
        ("mul", [[4, 64]] * 2, "float16", 1e-3, {}),
        ("mul", [[4, 64]] * 2, "float32", 1e-20, {}),
        ("matmul", [[8, 64], [64, 8]], "float64", 1e-100, {}),
        ("matmul", [[8, 64], [64, 8]], "float64", 1e100, {}),
        ("logsumexp", [[8, 20_000]], "float16", 1, {"dim": -1}),
    ],
)
def test_zeros_are_wrong_and_torch_is_right_at_any_scale(op, shapes, dtype, scale, args, is_own_reference):
    right = torch_reference(op)
    reference = right if is_own_reference else None

    def zeros(*inputs, **args):
        result = right(*inputs, **args)
        return result - result.detach()  # Its gradient is right.

    verify_both_passes(op, right, shapes, dtype, scale, reference, **args)
    with pytest.raises(Fault, match=r"^output.* is 0, expected"):
        verify_both_passes(op, zeros, shapes, dtype, scale, reference, **args)


def test_small_values_may_not_vanish_beside_large_ones():
    def flushing(x, dim):
        result = x.softmax(dim)
        return result - result.detach() * (result < 1e-7)

    with pytest.raises(Fault, match=r"^output.* is 0, expected"):
        verify_both_passes("softmax", flushing, [[8, 512]], "float32", 5, dim=-1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("scale", [1e-4, 1, 20])
@pytest.mark.parametrize(
    ("op", "args"), [("gelu", {}), ("tanh", {}), ("log_softmax", {"dim": -1}), ("softmax", {"dim": -1})]
)
def test_torchs_own_op_passes_and_so_does_one_that_computes_in_float32(op, args, scale, dtype):
    right = torch_reference(op)
    for kernel in (right, lambda x, **args: right(x.float(), **args).to(x.dtype)):
        verify_both_passes(op, kernel, [[8, 512]], dtype, scale, **args)
