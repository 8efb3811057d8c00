"""torch.vmap and the other transforms of torch.func give what they give for torch's own ops."""

import pytest
import torch
from oracle import EXTREMA, OPS, POOLS, assert_same, make
from torch.testing import assert_close
from usual_calls import ours, torchs, usual_inputs

import poolkernels

# torch warns that it loops over some of its own ops.
pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore::DeprecationWarning")


@pytest.mark.parametrize("op", POOLS)
def test_vmap_of_a_pool(op, device):
    (batch,) = usual_inputs(op, device)
    pool = ours(op, **({"return_indices": True} if "max" in op else {}))
    for sample in (batch, batch[0]):
        samples = [sample, -sample, 2 * sample]
        results = [pool(each) for each in samples]
        expected = (
            tuple(map(torch.stack, zip(*results, strict=True))) if "max" in op else torch.stack(results)
        )
        for dim in (0, 1, -1):
            assert_close(torch.vmap(pool, dim)(torch.stack(samples, dim)), expected)
    assert_close(torch.vmap(torch.vmap(ours(op)))(torch.stack([batch] * 2)[None])[0, 1], ours(op)(batch))


def test_vmap_does_not_hide_a_wrong_rank(device):
    for shape in ((2, 4, 4), (2, 2, 2, 2, 4, 4)):
        with pytest.raises(RuntimeError, match="3D or 4D input"):
            torch.vmap(ours("max_pool2d"))(torch.ones(shape, device=device))


@pytest.mark.parametrize("op", EXTREMA)
@pytest.mark.parametrize("in_dims", [(0, 0), (0, None), (None, 0), (1, 0)])
@pytest.mark.parametrize("other_shape", [(3,), (3, 3), (3, 3, 1, 3)])
def test_vmap_of_an_extremum(op, in_dims, other_shape, device):
    a, b = make((3, 3), "float16", device=device), make(other_shape, "float32", device=device, seed=1)

    def sample(tensor, dim, at):
        return tensor if dim is None else tensor.select(dim, at)

    expected = torch.stack(
        [torchs(op)(sample(a, in_dims[0], at), sample(b, in_dims[1], at)) for at in range(3)]
    )
    assert_close(torch.vmap(ours(op), in_dims)(a, b), expected, rtol=0, atol=0)


def test_vmap_keeps_an_unmapped_0_dim_operand_weak(device):
    result = torch.vmap(poolkernels.maximum, (0, None))(
        make((2, 3), "float16", device=device), torch.tensor(0.5)
    )
    assert result.dtype == torch.float16


def squared(function):
    return lambda *inputs: function(*inputs).square().sum()


TRANSFORMS = {
    "grad": lambda f, inputs: torch.func.grad(squared(f), tuple(range(len(inputs))))(*inputs),
    "jvp": lambda f, inputs: torch.func.jvp(f, inputs, tuple(input.cos() for input in inputs)),
    "jacrev": lambda f, inputs: torch.func.jacrev(f, len(inputs) - 1)(*inputs),
    "jacfwd": lambda f, inputs: torch.func.jacfwd(f, len(inputs) - 1)(*inputs),
    "hessian": lambda f, inputs: torch.func.hessian(squared(f), len(inputs) - 1)(*inputs),
    "reverse twice": lambda f, inputs: torch.func.jacrev(torch.func.grad(squared(f)))(*inputs),
    "per sample": lambda f, inputs: torch.vmap(torch.func.grad(squared(f)))(*inputs),
    "functionalize": lambda f, inputs: torch.func.functionalize(f)(*inputs),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("op", OPS)
def test_transform(op, transform, device):
    inputs = tuple(input[:, :2] for input in usual_inputs(op, device, "float64"))
    expected = TRANSFORMS[transform](torchs(op), tuple(input.cpu() for input in inputs))
    assert_close(TRANSFORMS[transform](ours(op), inputs), expected, check_device=False)


def test_autograd_through_vmap(device):
    input = make((3, 2, 2, 6, 6), device=device).requires_grad_()
    results = torch.vmap(ours("max_pool2d"))(input), ours("max_pool2d")(input.flatten(0, 1))
    assert_same(*(torch.autograd.grad(result.sum(), input)[0] for result in results))
