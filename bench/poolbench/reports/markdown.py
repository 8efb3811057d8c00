"""A comparison as Markdown: the verdict first, then the worst cases, for as long as there is room."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from poolbench.reports import markup, wording
from poolservice.compare.phrases import counted
from poolservice.comparison import Case, Comparison, Revision
from poolservice.measurements import format_change, format_value

_MARKS = {"broken": "❌", "regressed": "❌", "clean": "✅", "undecided": "❔", "no_baseline": "❔"}
_OPEN_ROWS = 20
_MOST_REMARKS = 10
_MOST_FAULTS = 5
_MOST_KERNELS = 50


class _Section(NamedTuple):
    """Its opening and closing are written only around at least one line."""

    lines: Iterable[str]
    opening: str = ""
    closing: str = ""
    lists_cases: bool = False


def render_markdown(comparison: Comparison, *, most_bytes: float = math.inf, link: str | None = None) -> str:
    """Return at most `most_bytes` of UTF-8, given room for the verdict. `link` leads to the whole report."""
    axes = wording.telling_axes(comparison.cases)
    changed = wording.changed_cases(comparison)
    unsure = wording.quiet_cases(comparison, "inconclusive")
    sections = [
        _Section(f"- {markup.text(remark)}" for remark in wording.remarks(comparison)[:_MOST_REMARKS]),
        _table(changed[:_OPEN_ROWS], axes),
        _Section(_explanations(comparison, axes)),
        _table(changed[_OPEN_ROWS:], axes, fold=counted(len(changed) - _OPEN_ROWS, "more case")),
        _kernel_table(comparison),
        _table(unsure, axes, fold=counted(len(unsure), "inconclusive case")),
    ]
    parts = [
        f"### {_MARKS[comparison.outcome]} {markup.text(comparison.headline)}",
        _sides(comparison),
        f"**{wording.counts_text(comparison)}**",
    ]
    left_out = len(changed) + len(unsure)
    room = most_bytes - _size(*parts, _ending(left_out, link))
    for section in sections:
        if lines := _fitting(section.lines, room - _size(section.opening, section.closing)):
            parts.append(section.opening + "\n".join(lines) + section.closing)
            room -= _size(parts[-1])
            left_out -= len(lines) * section.lists_cases
    return "\n\n".join(filter(None, [*parts, _ending(left_out, link)])) + "\n"


def case_table(cases: Sequence[Case]) -> str:
    section = _table(cases, wording.telling_axes(cases))
    return section.opening + "\n".join(section.lines)


def fault_texts(cases: Sequence[Case], axes: set[str]) -> Iterator[str]:
    """Yield the first few wrong or failed cases, each with its error and its command."""
    for case in [case for case in cases if case.verdict in ("wrong", "failed")][:_MOST_FAULTS]:
        title = f"**{case.verdict.capitalize()}:** {markup.code(wording.case_label(case, axes))}"
        yield "\n\n".join([title, *map(markup.block, filter(None, (case.error, case.reproduce)))])


def _size(*parts: str) -> int:
    return sum(len(part.encode()) + len("\n\n") for part in parts)


def _fitting(lines: Iterable[str], room: float) -> list[str]:
    kept = []
    for line in lines:
        room -= len(line.encode()) + 1
        if room < 0:
            break
        kept.append(line)
    return kept


def _sides(comparison: Comparison) -> str:
    machines = ", ".join(
        markup.code(wording.machine_label(m.name, m.device)) for m in comparison.machines[:3]
    )
    if len(comparison.machines) > 3:
        machines += f" and {len(comparison.machines) - 3:,} more"
    base = _side(comparison.base) if comparison.base else "none"
    lines = [f"Head: {_side(comparison.head)}", f"Base: {base}", *[f"Machine: {machines}"] * bool(machines)]
    return "  \n".join(lines)


def _side(side: Revision) -> str:
    branch = f" on {markup.code(side.branch)}" if side.branch else ""
    return markup.code(side.label) + branch + (f", {markup.code(side.subject)}" if side.subject else "")


def _table(cases: Sequence[Case], axes: set[str], fold: str | None = None) -> _Section:
    has_memory = any(map(wording.memory_text, cases))
    figures = ["Base", "Head", "Change", "Interval", "Threshold", *["Peak memory"] * has_memory]
    rows = (markup.row(_cells(case, axes)[: 2 + len(figures)]) for case in cases)
    table = _Section(rows, markup.table_head(["Case", "Verdict"], figures) + "\n", lists_cases=True)
    return _folded(table, fold) if fold else table


def _kernel_table(comparison: Comparison) -> _Section:
    changes = comparison.kernel_changes
    rows = (
        markup.row(
            [markup.code(c.name), markup.code(c.architecture), markup.text(c.text), ", ".join(c.faults)]
        )
        for c in changes[:_MOST_KERNELS]
    )
    table = _Section(rows, markup.table_head(["Kernel", "Architecture", "Change", "Fault"]) + "\n")
    return _folded(table, f"Compiled kernels that differ: {len(changes):,}")


def _folded(section: _Section, title: str) -> _Section:
    opening = f"<details><summary>{title}</summary>\n\n{section.opening}"
    return section._replace(opening=opening, closing="\n\n</details>")


def _cells(case: Case, axes: set[str]) -> list[str]:
    # Any unit but seconds is the user's own text.
    value = str if case.unit == "s" else markup.text
    remarks = [markup.text(case.note)] if case.note else []
    if case.verdict not in ("unchanged", "inconclusive"):
        remarks += [f"Compiled: {markup.text(sentence)}" for sentence in case.kernel_changes]
    return [
        "<br>".join([markup.code(wording.case_label(case, axes)), *remarks]),
        wording.verdict_text(case),
        value(format_value(case.base_value, case.unit)),
        value(format_value(case.head_value, case.unit)),
        format_change(case.ratio),
        wording.interval_text(case),
        wording.threshold_text(case),
        wording.memory_text(case),
    ]


def _explanations(comparison: Comparison, axes: set[str]) -> Iterator[str]:
    yield from (f"{text}\n" for text in fault_texts(comparison.cases, axes))
    worst = next((case for case in comparison.cases if case.verdict == "regressed"), None)
    if worst and worst.reproduce:
        yield f"Measure the worst again:\n\n{markup.block(worst.reproduce)}"


def _ending(left_out: int, link: str | None) -> str:
    cut = f"There is no room here for {counted(left_out, 'more case')}." if left_out else ""
    return " ".join(filter(None, [cut, link and markup.link("Full report", link)]))
