"""What comparisons and alerts say in the same words."""

from collections.abc import Mapping
from typing import Any

from poolservice.comparison import Group, Verdict
from poolservice.measurements import format_param
from poolservice.run_format import param_text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def axes_of(name: str, impl: str, params: Mapping[str, Any], machine: str, device: str) -> dict[str, str]:
    """Return all that flagged cases may have in common."""
    texts = {axis: param_text(value) for axis, value in params.items()}
    return {"name": name, "impl": impl, **texts, "machine": machine, "device": device}


def group_of(verdict: Verdict, axes: dict[str, str], count: int, flagged: int) -> Group:
    values = [text if axis == "name" else format_param(axis, text) for axis, text in axes.items()]
    share = f"{count:,} of the {flagged:,}"
    if count == flagged:
        share = "both" if count == 2 else f"all {count:,}"
    return Group(verdict=verdict, count=count, axes=axes, text=f"{share} are {' and '.join(values)}")


def version_notes(changed: Mapping[str, tuple[str | None, str | None]]) -> list[str]:
    return [
        f"{name} changed from {before or 'none'} to {after or 'none'}."
        for name, (before, after) in changed.items()
    ]
