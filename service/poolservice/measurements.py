"""What one run says by itself: each case's time, bandwidth and ratio to torch, and how to print them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from poolservice.run_format import Machine, Result, case_key, param_text

_ENDLESS_RATIO = 1e15


@dataclass(frozen=True, slots=True)
class Measurement:
    """A figure is None when the run lacks what it takes."""

    result: Result
    value: float | None  # In the result's unit.
    gb_per_s: float | None
    share_of_copy: float | None  # 1.0 is as fast as copying the same bytes.
    torch_value: float | None
    speedup_over_torch: float | None  # 2.0 is twice as fast as torch.
    torch_error: str | None  # The control is timed even where it is wrong.


def typical_value(samples: Sequence[Sequence[float]]) -> float | None:
    """Return the median of the processes' medians."""
    return median(map(median, samples)) if samples else None


def measurements(results: Iterable[Result], machine: Machine) -> list[Measurement]:
    """Return a row for each subject and peer, with the torch control folded into it."""
    results = list(results)
    controls = {case_key(r.name, r.params): r for r in results if r.role == "control"}
    return [
        _measurement(result, controls.get(case_key(result.name, result.params)), machine)
        for result in results
        if result.role != "control"
    ]


def _measurement(result: Result, control: Result | None, machine: Machine) -> Measurement:
    value = typical_value(result.samples)
    torch_value = typical_value(control.samples) if control and control.unit == result.unit else None
    speedup = None
    if value and torch_value:
        speedup = torch_value / value if result.better == "lower" else value / torch_value
    bytes_per_s = result.bytes_moved / value if value and result.bytes_moved and result.unit == "s" else None
    copy_bytes_per_s = result.copy_bytes_per_s or machine.copy_bytes_per_s
    return Measurement(
        result=result,
        value=value,
        gb_per_s=bytes_per_s / 1e9 if bytes_per_s else None,
        share_of_copy=bytes_per_s / copy_bytes_per_s if bytes_per_s and copy_bytes_per_s else None,
        torch_value=torch_value,
        speedup_over_torch=speedup,
        torch_error=control.error or control.status if control and control.status != "ok" else None,
    )


def format_value(value: float | None, unit: str = "s") -> str:
    """Return three digits and a unit that suits them, such as `1.21 ms`."""
    if value is None:
        return ""
    if unit != "s":
        prefixes = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= 9999.5 else ()
        scale, prefix = next((p for p in prefixes if value >= 0.99995 * p[0]), (1.0, ""))
        return f"{value / scale:.4g}{prefix} {unit}"
    scales = ((1.0, "s"), (1e-3, "ms"), (1e-6, "\u00b5s"))
    scale, name = next((s for s in scales if value >= 0.9995 * s[0]), (1e-9, "ns"))
    return f"{value / scale:.0f} {name}" if value / scale >= 99.95 else f"{value / scale:#.3g} {name}"


def format_change(ratio: float | None) -> str:
    """Return a ratio as a signed percentage, such as `+10.0%`."""
    if ratio is None:
        return ""
    return "from 0" if ratio > _ENDLESS_RATIO else f"{ratio - 1:+z.1%}"


def format_speedup(speedup: float) -> str:
    """Return a rival's time over one's own, such as `0.76x`."""
    return f"{speedup:,.2f}x" if speedup >= 0.01 else f"{speedup:.2g}x"


def format_interval(interval: tuple[float, float] | None) -> str:
    """A count that rose from 0 has none."""
    return " to ".join(map(format_change, interval)) if interval and interval[0] <= _ENDLESS_RATIO else ""


def format_worst(ratio: float, among: int) -> str:
    """Return the largest of some changes, such as `up to +10.0%`."""
    lead = "at least one " if ratio > _ENDLESS_RATIO else "up to "
    return lead * (among > 1) + format_change(ratio)


def format_params(params: Mapping[str, Any]) -> str:
    """Return parameters on one line, such as `8x64x56x56 float32 stride=2`."""
    return " ".join(format_param(axis, param_text(value)) for axis, value in params.items())


def format_param(axis: str, text: str) -> str:
    """Name the axis only where its value does not speak for itself."""
    return text if axis in ("shape", "dtype", "layout", "pass") else f"{axis}={text}"
