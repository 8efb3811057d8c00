"""A comparison as one HTML file, which needs no script and fetches nothing."""

from functools import cache

import jinja2

from poolbench.progress import printable
from poolbench.reports import wording
from poolbench.reports.markup import inert_in_logs
from poolservice.comparison import Comparison
from poolservice.measurements import format_change, format_value

_BAR_REACH = 0.25  # The change at either end of a bar.


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.filters |= {"change": format_change, "value": format_value, "on_bar": _on_bar}
    return templates.get_template("report.html")


def render_page(comparison: Comparison) -> str:
    page = _template().render(
        comparison=comparison,
        axes=wording.telling_axes(comparison.cases),
        changed=wording.changed_cases(comparison),
        quiet={
            verdict: wording.quiet_cases(comparison, verdict) for verdict in ("inconclusive", "unchanged")
        },
        wording=wording,
    )
    return inert_in_logs(page.lstrip())


def _on_bar(ratio: float) -> float:
    return round(50 + 46 * max(-1, min(1, (ratio - 1) / _BAR_REACH)), 1)
