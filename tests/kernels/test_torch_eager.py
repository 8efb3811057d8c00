"""The ops beside torch's eager features: meta tensors, autocast, copy-on-write, modes and saved tensors."""

import inspect
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracle import EXTREMA, LAYOUTS, OPS, POOLS, assert_same, first, make, steps, usual_upstream
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from usual_calls import ours, torchs, usual_inputs, usual_options

import poolkernels


def with_indices(op):
    return {"return_indices": True} if "max_pool" in op else {}


def results_and_gradients(function, inputs):
    result = function(*inputs)
    values = first(result)
    gradients = torch.autograd.grad(values, inputs, torch.ones_like(values))
    return [*([result] if values is result else result), *gradients]


def described(tensors):
    return [(tensor.shape, tensor.dtype, steps(tensor)) for tensor in tensors]


@pytest.mark.parametrize("op", OPS)
def test_meta_and_fake_results_are_shaped_like_real_ones(op, device):
    function = ours(op, **with_indices(op))
    for layout, dtype in itertools.product(LAYOUTS, ("float32", "bfloat16")):
        inputs = [input.requires_grad_() for input in usual_inputs(op, device, dtype, layout)]
        expected = described(results_and_gradients(function, inputs))
        with FakeTensorMode() as mode:
            assert described(results_and_gradients(function, [*map(mode.from_tensor, inputs)])) == expected
        if device == "cpu":
            metas = [input.requires_grad_() for input in usual_inputs(op, "meta", dtype, layout)]
            assert described(results_and_gradients(function, metas)) == expected


@pytest.mark.parametrize("op", OPS)
def test_autocast_picks_the_dtype_that_it_picks_for_torch(op, device):
    for dtype, options in itertools.product(
        ("float16", "bfloat16", "float32", "float64"), ({}, with_indices(op))
    ):
        inputs = [input.requires_grad_() for input in usual_inputs(op, device, dtype)]
        with torch.autocast(device, torch.bfloat16):
            actual, expected = first(ours(op, **options)(*inputs)), first(torchs(op, **options)(*inputs))
        assert actual.dtype == expected.dtype
        assert torch.autograd.grad(actual.sum(), inputs)[0].dtype == inputs[0].dtype


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "transposed"])
@pytest.mark.parametrize("op", OPS)
def test_copy_on_write_tensors_stay_shared(op, layout, device):
    owners = [input.clone() for input in usual_inputs(op, device, layout=layout)]
    inputs = [owner._lazy_clone().requires_grad_() for owner in owners]
    values = ours(op)(*inputs)
    upstream = torch.ones_like(values)._lazy_clone()
    torch.autograd.grad(values, inputs, upstream)
    assert all(map(torch._C._is_cow_tensor, [*inputs, upstream]))


def test_a_copy_on_write_out_leaves_its_twin_alone(device):
    twin = torch.zeros(9, device=device)
    out = twin._lazy_clone()
    poolkernels.maximum(out, torch.ones_like(twin), out=out)
    assert (out.sum(), twin.sum()) == (9, 0)


@pytest.mark.parametrize("op", OPS)
def test_inference_mode_and_no_grad(op, device):
    inputs = [input.requires_grad_() for input in usual_inputs(op, device)]
    expected = ours(op)(*inputs)
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            results = ours(op)(*inputs), ours(op)(*usual_inputs(op, device))
        for result in results:
            assert_same(result, expected)
            assert not result.requires_grad


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant, device):
    def function(input):
        pooled = poolkernels.max_pool2d(input, 3, 1, 1)
        return poolkernels.avg_pool2d(poolkernels.minimum(pooled, 2 * input), 2)

    input = make((2, 3, 8, 8), device=device).requires_grad_()
    values = checkpoint(function, input, use_reentrant=reentrant)
    values.backward(usual_upstream(values))
    assert_same(input.grad, torch.autograd.grad(function(input), input, usual_upstream(values))[0])


@pytest.mark.parametrize("op", POOLS)
def test_backward_keeps_one_byte_per_maximum_and_never_the_input(op, device):
    saved = []
    input = 2 * usual_inputs(op, device)[0].requires_grad_()
    memory = weakref.ref(input.untyped_storage())
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved.append(tensor) or tensor, lambda same: same
    ):
        values = ours(op)(input)
    del input
    assert memory() is None
    assert [tensor.nbytes for tensor in saved] == ([values.numel()] if "max" in op else [])


@pytest.mark.parametrize("op", OPS)
def test_no_op_calls_torchs_own(op, device):
    inputs = [input.requires_grad_() for input in usual_inputs(op, device)]
    with torch.autograd.profiler.profile() as profile:
        results_and_gradients(ours(op), inputs)
    names = {event.name for event in profile.function_events}
    assert any(name.startswith("poolkernels::") for name in names)
    arithmetic = ("pool", "max", "min", "sum", "mean", "where", "scatter", "gather", "index")
    assert not [
        name for name in names if name.startswith("aten::") and any(word in name for word in arithmetic)
    ]


@pytest.mark.parametrize("op", OPS)
def test_arguments_have_torchs_names_order_and_defaults(op):
    inputs = usual_inputs(op, "cpu")
    bound = inspect.signature(getattr(poolkernels, op)).bind(*inputs, **usual_options(op))
    bound.apply_defaults()
    if op not in EXTREMA and "adaptive" not in op:
        assert list(bound.arguments)[:4] == ["input", "kernel_size", "stride", "padding"]
    theirs = torchs(op).func
    torch.testing.assert_close(ours(op)(*inputs), theirs(*bound.args))
    torch.testing.assert_close(ours(op).func(**bound.arguments), theirs(**bound.arguments))


def test_subclasses_and_function_modes_see_the_ops():
    class Marked(torch.Tensor):
        pass

    class Recording(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **(kwargs or {}))

    seen, input = [], make((1, 2, 4, 4))
    assert type(poolkernels.max_pool2d(input.as_subclass(Marked), 2)) is Marked
    with Recording():
        poolkernels.avg_pool2d(input, 2)
    assert seen == ["poolkernels.avg_pool.default"]


def test_calls_from_several_threads(device):
    inputs = [make((2, 8, 20, 20), device=device, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(ours("max_pool2d"), inputs))
    for input, result in zip(inputs, results, strict=True):
        assert_same(result, torchs("max_pool2d")(input))
