"""What every op must return, and inputs to try it on.

The reference is torch on the CPU, on a contiguous float64 copy (int64 for integers), corrected where torch
is wrong. `make` builds an input, and `check` runs an op on it and compares all that it returns:

    check("max_pool2d", make((2, 3, 9, 9), "float16", "ties", "channels_last", device), kernel_size=3)
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import poolkernels

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
LAYOUTS = ("contiguous", "channels_last", "transposed", "sliced", "expanded", "offset1")
UPSTREAM_LAYOUTS = ("contiguous", "sliced", "channels_last")
FAMILIES = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
POOLS = tuple(f"{family}{dims}d" for family in FAMILIES for dims in (1, 2, 3))
EXTREMA = ("maximum", "minimum")
OPS = POOLS + EXTREMA


def make(
    shape: Sequence[int],
    dtype: str | torch.dtype = "float32",
    fill: str = "randn",
    layout: str = "contiguous",
    device: str | torch.device = "cpu",
    seed: int = 0,
) -> Tensor:
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    return lay_out(_filled(tuple(shape), dtype, fill, seed).to(dtype).to(device), layout)


def _filled(shape: tuple[int, ...], dtype: torch.dtype, fill: str, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)

    def randn() -> Tensor:
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    def one_of(*values: float) -> Tensor:
        return torch.tensor(values, dtype=torch.float64)[
            torch.randint(len(values), shape, generator=generator)
        ]

    match fill.split(":"):
        case ["randn"]:
            return randn()
        case ["randn+nan"]:
            values = randn()
            return values.masked_fill(
                torch.rand(shape, dtype=torch.float64, generator=generator) < 1 / 8, math.nan
            )
        case ["arange"]:
            return torch.arange(math.prod(shape)).reshape(shape)
        case ["const", value]:
            return torch.full(shape, float(value), dtype=torch.float64)
        case ["ties"]:
            return one_of(0, 1, 2)
        case ["zeros"]:
            return one_of(-0.0, 0.0, -1)
        case ["special"]:
            return one_of(math.nan, math.inf, -math.inf, -math.inf, -math.inf, -0.0, 0.0, -1, -1, -2, 1)
        case ["randint"]:
            low, high = (0, 2) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            return torch.randint(low, high, shape, generator=generator)
    raise ValueError(f"unknown fill {fill!r}")


def lay_out(values: Tensor, layout: str) -> Tensor:
    """Return a contiguous tensor in another layout, as far as its rank allows. Gaps hold a loud value."""
    loud = 1 if values.dtype == torch.bool else math.nan
    if not (values.is_floating_point() or values.is_complex() or values.dtype == torch.bool):
        loud = torch.iinfo(values.dtype).max
    match layout:
        case "channels_last" if values.dim() >= 2:
            return values.movedim(1, -1).contiguous().movedim(-1, 1)
        case "transposed" if values.dim() >= 2:
            return values.mT.contiguous().mT
        case "sliced" if values.dim() >= 1:
            return values.new_full((*values.shape[:-1], 2 * values.size(-1)), loud)[..., ::2].copy_(values)
        case "expanded" if values.dim() >= 1:
            return values[:1].expand(values.shape)
        case "offset1":
            return values.new_full((values.numel() + 1,), loud)[1:].view(values.shape).copy_(values)
    assert layout in LAYOUTS, layout
    return values


@dataclass(frozen=True)
class Sum:
    """An exact sum, the same sum over the absolute values of its terms, and a bound on their number."""

    value: Tensor
    magnitude: Tensor
    terms: int


@dataclass(frozen=True)
class Expected:
    dtype: torch.dtype
    values: Tensor | Sum
    gradients: Callable[[Tensor], list[Sum]]  # from a float64 upstream gradient, one for each input
    indices: Tensor | None = None


def expect(op: str, *args: Any, **kwargs: Any) -> Expected:
    bound = inspect.signature(getattr(poolkernels, op)).bind(*args, **kwargs)
    options = {
        name: value for name, value in bound.arguments.items() if name not in ("return_indices", "out")
    }
    if op in EXTREMA:
        return _expect_extremum(op, **options)
    return (_expect_max if "max" in op else _expect_average)(op, **options)


def _widened(tensor: Tensor) -> Tensor:
    wide = torch.float64 if tensor.is_floating_point() else torch.int64
    return torch.empty(tensor.shape, dtype=wide).copy_(tensor.detach())


def _expect_max(op: str, input: Tensor, **options: Any) -> Expected:
    wide, dims, pool = _widened(input), _dims(op), getattr(functional, op)
    values, indices = pool(wide, **options, return_indices=True)
    # torch names an element outside a window of padding alone.
    padding_alone = (
        pool(wide.new_zeros(1, *wide.shape[-dims:]).double(), **options, return_indices=True)[0][0] < 0
    )
    lowest = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    indices = indices.masked_fill(padding_alone, -1)

    def scatter(upstream: Tensor) -> Tensor:
        planes = upstream.new_zeros(wide.shape).flatten(-dims)
        won = upstream.masked_fill(padding_alone, 0).flatten(-dims)
        return planes.scatter_add(-1, indices.clamp(min=0).flatten(-dims), won).view(wide.shape)

    def gradients(upstream: Tensor) -> list[Sum]:
        return [Sum(scatter(upstream), scatter(upstream.abs()), _most(scatter(torch.ones_like(upstream))))]

    return Expected(input.dtype, values.masked_fill(padding_alone, lowest), gradients, indices)


def _expect_average(op: str, input: Tensor, **options: Any) -> Expected:
    wide, dims = _widened(input), _dims(op)
    if not input.is_floating_point():
        return Expected(input.dtype, getattr(functional, op)(wide, **options), lambda _: [])
    values = getattr(functional, op)(wide.requires_grad_(), **options)
    magnitude = getattr(functional, op)(wide.detach().abs(), **options).abs()
    sizes = list(zip(wide.shape[-dims:], values.shape[-dims:], strict=True))
    if "adaptive" in op:
        taps = math.prod(min(length, length // max(count, 1) + 2) for length, count in sizes)
        windows = math.prod(min(count, count // length + 2) for length, count in sizes)
    else:
        taps = int(torch.as_tensor(options["kernel_size"]).expand(dims).prod())
        windows = min(taps, math.prod(values.shape[-dims:]))

    def spread(upstream: Tensor) -> Tensor:
        return torch.autograd.grad(values, wide, upstream, retain_graph=True)[0]

    def gradients(upstream: Tensor) -> list[Sum]:
        return [Sum(spread(upstream), spread(upstream.abs()).abs(), windows)]

    return Expected(input.dtype, Sum(values.detach(), magnitude, taps), gradients)


def _expect_extremum(op: str, input: Tensor, other: Tensor) -> Expected:
    dtype = torch.result_type(input, other)
    a, b = _widened(input.to(dtype)), _widened(other.to(dtype))

    def share(upstream: Tensor, own: Tensor, rival: Tensor) -> Sum:
        loses = own < rival if op == "maximum" else own > rival
        terms = torch.where(loses, 0, torch.where(own == rival, upstream / 2, upstream))
        count = terms.numel() // max(own.numel(), 1)
        return Sum(terms.sum_to_size(own.shape), terms.abs().sum_to_size(own.shape), count)

    return Expected(dtype, getattr(torch, op)(a, b), lambda up: [share(up, a, b), share(up, b, a)])


def check(
    op: str,
    *args: Any,
    backward: bool = True,
    upstream_layouts: Sequence[str] = ("contiguous",),
    upstream_fill: str | None = None,
    **kwargs: Any,
) -> Any:
    """Call an op, compare its values, indices, layouts and gradients, and return its result.

    The op runs without autograd and then, if `backward` and an input is floating, with it: a max pool
    records its winners differently in the two.
    """
    inputs = [arg.detach() for arg in args if isinstance(arg, Tensor)]
    options = args[len(inputs) :]
    before = [tensor.clone() for tensor in inputs]
    expected = expect(op, *inputs, *options, **kwargs)

    def run() -> Any:
        with poisoned_allocations():
            result = getattr(poolkernels, op)(*inputs, *options, **kwargs)
        _check_result(op, inputs, result, expected)
        return result

    result = run()
    if backward and expected.dtype.is_floating_point:
        for tensor in inputs:
            tensor.requires_grad_(tensor.is_floating_point())
        values = first(run())
        upstream = (
            make(values.shape, values.dtype, upstream_fill) if upstream_fill else usual_upstream(values)
        )
        for layout in upstream_layouts:
            _check_gradients(op, inputs, values, lay_out(upstream.to(values.device), layout), expected)
    for tensor, original in zip(inputs, before, strict=True):
        assert_same(tensor, original, "the input after the call")
    return result


def first(result: Tensor | tuple[Tensor, Tensor]) -> Tensor:
    """Return the values of a result that may also hold indices."""
    return result if isinstance(result, Tensor) else result[0]


def usual_upstream(values: Tensor) -> Tensor:
    return (1 + make(values.shape, "float64", seed=100)).to(values.dtype).to(values.device)


@contextmanager
def poisoned_allocations() -> Iterator[None]:
    """In deterministic mode torch fills new tensors with NaN, so an element that no kernel wrote shows."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def _check_result(op: str, inputs: list[Tensor], result: Any, expected: Expected) -> None:
    values = first(result)
    assert values.dtype == expected.dtype
    assert values.device == next((tensor for tensor in inputs if not tensor.is_cpu), inputs[0]).device
    if isinstance(expected.values, Sum):
        assert_close(values, expected.values, f"{op} values")
    else:
        assert_same(values, expected.values, f"{op} values", signed_zeros=op not in EXTREMA)
    if not isinstance(result, Tensor):
        assert result[1].dtype == torch.int64
        assert_same(result[1], expected.indices, f"{op} indices")

    if op in EXTREMA:
        assert steps(values) == steps(getattr(torch, op)(*(tensor.detach() for tensor in inputs)))
    else:
        drops_layout = values.is_cpu and _dims(op) == 3 and op != "max_pool3d"
        for part in [result] if isinstance(result, Tensor) else result:
            _check_layout(part, "contiguous" if drops_layout else _layout_to_keep(op, inputs[0]))


def _check_gradients(
    op: str, inputs: list[Tensor], values: Tensor, upstream: Tensor, expected: Expected
) -> None:
    sums = expected.gradients(_widened(upstream))
    tracked = [(tensor, sum) for tensor, sum in zip(inputs, sums, strict=True) if tensor.requires_grad]
    with poisoned_allocations():
        gradients = torch.autograd.grad(
            values, [tensor for tensor, _ in tracked], upstream, retain_graph=True
        )
    for gradient, (tensor, sum) in zip(gradients, tracked, strict=True):
        assert (gradient.dtype, gradient.device) == (tensor.dtype, tensor.device)
        assert_close(gradient, sum, f"{op} gradient", computed_in=values.dtype)
        if op in POOLS:
            _check_layout(gradient, _layout_to_keep(op, tensor))


def _layout_to_keep(op: str, input: Tensor) -> str | None:
    """Return None where the input's strides can be read both ways."""
    if input.dim() == _dims(op) + 1:
        return "contiguous"
    spatial = steps(input)[2:]
    if input.numel() == 0 or input.size(1) == 1 or not any(spatial):
        return None
    if input.movedim(1, -1).is_contiguous():
        return "channels_last"
    return "contiguous" if input.stride(1) > max(spatial) else None


def _check_layout(tensor: Tensor, layout: str | None) -> None:
    found = {"contiguous": tensor.is_contiguous(), "channels_last": tensor.movedim(1, -1).is_contiguous()}
    fits = found[layout] if layout else any(found.values())
    assert fits, f"shape {list(tensor.shape)} with strides {tensor.stride()} is not {layout or 'dense'}"


def steps(tensor: Tensor) -> list[int]:
    """Return the strides, with 0 for those that are never used."""
    return [
        tensor.stride(dim) if tensor.size(dim) > 1 and tensor.numel() else 0 for dim in range(tensor.dim())
    ]


def assert_same(actual: Tensor, expected: Tensor, what: str = "result", signed_zeros: bool = True) -> None:
    """Compare exactly, with NaN equal to NaN. The two may differ in device and width."""
    assert actual.shape == expected.shape, what
    actual, expected = _widened(actual), _widened(expected)
    same = actual == expected
    if signed_zeros:
        same &= actual.signbit() == expected.signbit()
    _assert_all(same | (actual.isnan() & expected.isnan()), actual, expected, what)


def assert_close(
    actual: Tensor, sum: Sum, what: str = "result", computed_in: torch.dtype | None = None
) -> None:
    """Allow two roundings to the dtype, the error of adding in float32 or float64, and one subnormal step."""
    assert actual.shape == sum.value.shape, what
    kinds = [torch.finfo(dtype) for dtype in (actual.dtype, computed_in or actual.dtype)]
    eps = max(kind.eps for kind in kinds)
    subnormal_step = max(kind.smallest_normal * kind.eps for kind in kinds)
    sum_eps = min(eps, torch.finfo(torch.float32).eps)
    allowed = (2 * eps + math.sqrt(sum.terms) * sum_eps) * sum.magnitude + subnormal_step * (
        sum.magnitude > 0
    )
    wide = _widened(actual)
    close = ((wide - sum.value).abs() <= allowed) & sum.value.isfinite()
    rounded = wide == sum.value.to(actual.dtype).double()
    _assert_all(close | rounded | (wide.isnan() & sum.value.isnan()), wide, sum.value, what)


def _assert_all(right: Tensor, actual: Tensor, expected: Tensor, what: str) -> None:
    if not right.all():
        wrong = [tuple(at) for at in (~right).nonzero()[:5].tolist()]
        examples = "".join(
            f"\n  at {at}: {actual[at].item()}, expected {expected[at].item()}" for at in wrong
        )
        raise AssertionError(f"{what}: {int((~right).sum())} of {right.numel()} elements are wrong{examples}")


def _dims(op: str) -> int:
    return int(op[-2])


def _most(counts: Tensor) -> int:
    return int(counts.max()) if counts.numel() else 0
