"""A night's summary on the terminal and as Markdown."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from poolbench.nightly.summary import Summary
from poolbench.reports import markup, wording
from poolbench.reports.markdown import case_table
from poolbench.tables import Terminal
from poolservice.compare.report import counted
from poolservice.comparison import Case

# With these, the Markdown stays far below the 1 MiB of a job summary.
_MOST_ROWS = 20
_MOST_SECTIONS = 30
_MOST_REMARKS = 20
_MOST_FAULTS = 5


class NightTerminal(Terminal):
    def show_night(self, summary: Summary) -> None:
        self._line(summary.headline, "bold red" if summary.outcome in ("broken", "regressed") else "bold")
        for remark in _remarks(summary):
            self._line(remark)
        for title, alert, cases in _sections(summary):
            self._line(f"\n{title}" + f" (alert {alert})" * (alert is not None), "bold")
            self._show_cases(cases[:_MOST_ROWS], several="impl" in _axes(cases))
            if more := _more(cases):
                self._line(more)
        self._show_faults(summary.faults)


def as_markdown(summary: Summary, server: str | None) -> str:
    parts = [
        f"### {markup.text(summary.headline)}",
        "\n".join(f"- {markup.text(remark)}" for remark in _remarks(summary)[:_MOST_REMARKS]),
    ]
    sections = list(_sections(summary))
    for title, alert, cases in sections[:_MOST_SECTIONS]:
        name = "" if alert is None else f"Alert {alert}"
        if name and server:
            query = urlencode({"project": summary.project, "id": alert})
            name = markup.link(name, f"{server.rstrip('/')}/alerts?{query}")
        parts += [
            f"#### {markup.text(title)}",
            name,
            case_table(cases[:_MOST_ROWS], _axes(cases)),
            _more(cases),
        ]
    if left_out := len(sections[_MOST_SECTIONS:]):
        parts.append(f"There is no room here for {counted(left_out, 'more table')}.")
    for case in summary.faults[:_MOST_FAULTS]:
        label = markup.code(wording.case_label(case, _axes(summary.faults)))
        parts += [
            f"**{case.verdict.capitalize()}:** {label}",
            *map(markup.block, filter(None, (case.error, case.reproduce))),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _remarks(summary: Summary) -> list[str]:
    base = f" Base: {summary.base.label}." if summary.base else ""
    left = f", with {summary.unmeasured:,} to go" * bool(summary.unmeasured)
    return [
        f"Head: {summary.head.label}.{base} Suite: {summary.suite}. Machine: {'; '.join(summary.machines)}.",
        f"Measured {summary.measured:,} of {counted(summary.cases, 'case')}{left}, and "
        f"{counted(summary.suspects, 'suspect')} in pairs, in {summary.seconds:.0f} s.",
        *summary.notes,
        *(f"Skipped {sha[:7]}: {reason.splitlines()[0]}" for sha, reason in summary.skipped.items()),
    ]


def _sections(summary: Summary) -> Iterator[tuple[str, int | None, Sequence[Case]]]:
    for finding in summary.culprits:
        yield finding.title, finding.alert, finding.cases
    for title, cases in (
        ("Wrong or failed", summary.faults),
        ("Confirmed, and not bisected yet", summary.unbisected),
        ("Suspects, not confirmed yet", summary.unconfirmed),
        ("Already alerted", summary.known),
    ):
        if cases:
            yield title, None, cases


def _axes(cases: Sequence[Case]) -> set[str]:
    differing = {"impl": {c.impl for c in cases}, "machine": {f"{c.machine} {c.device}" for c in cases}}
    return {axis for axis, values in differing.items() if len(values) > 1}


def _more(cases: Sequence[Case]) -> str:
    return f"And {counted(len(cases) - _MOST_ROWS, 'more case')}." if cases[_MOST_ROWS:] else ""
