"""The templates, and the filters that turn figures into words."""

from collections.abc import Container, Mapping
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pooldash import drawing
from pooldash.addresses import link
from pooldash.assets import asset_url
from pooldash.forges import commit_url
from poolservice.compare.phrases import counted
from poolservice.measurements import (
    format_change,
    format_interval,
    format_params,
    format_speedup,
    format_value,
)

_SPANS = (("year", 365 * 86400), ("month", 30 * 86400), ("day", 86400), ("hour", 3600), ("minute", 60))


def format_span(seconds: float) -> str:
    """Return a rough length of time, such as `3 days`."""
    name, size = next((span for span in _SPANS if seconds >= 2 * span[1]), _SPANS[-1])
    return counted(max(1, round(seconds / size)), name)


def format_age(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if abs(seconds) < 60:
        return "just now"
    return f"{format_span(seconds)} ago" if seconds > 0 else f"{time:%Y-%m-%d}"


def format_some_params(params: Mapping[str, Any], leave_out: Container[str] = ()) -> str:
    return format_params({axis: value for axis, value in params.items() if axis not in leave_out})


templates = Environment(
    loader=PackageLoader("pooldash"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(
    value=format_value,
    change=format_change,
    interval=format_interval,
    params=format_some_params,
    speedup=format_speedup,
    counted=counted,
    number="{:,}".format,
    age=format_age,
    span=format_span,
    bar=drawing.bar_position,
    line=drawing.line_of,
    shade=drawing.shade_of,
)
templates.globals.update(asset=asset_url, link=link, commit_url=commit_url)
