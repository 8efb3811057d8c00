"""A night's summary on the terminal and as Markdown."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from poolbench.nightly.summary import Summary
from poolbench.reports import markup
from poolbench.reports.markdown import case_table, fault_texts
from poolbench.reports.wording import telling_axes
from poolbench.tables import Terminal
from poolservice.compare.phrases import counted
from poolservice.comparison import Case
from poolservice.run_format import case_key

# With these, the Markdown stays far below the 1 MiB of a job summary.
_MOST_ROWS = 20
_MOST_SECTIONS = 30
_MOST_REMARKS = 20


class NightTerminal(Terminal):
    def show_night(self, summary: Summary) -> None:
        self._line(summary.headline, "bold red" if summary.outcome in ("broken", "regressed") else "bold")
        for remark in _remarks(summary):
            self._line(remark)
        for title, alert, cases in _sections(summary):
            self._line(f"\n{title}" + f" (alert {alert})" * (alert is not None), "bold")
            self._show_cases(cases[:_MOST_ROWS], several="impl" in telling_axes(cases))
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
            case_table(cases[:_MOST_ROWS]),
            _more(cases),
        ]
    if left_out := len(sections[_MOST_SECTIONS:]):
        parts.append(f"There is no room here for {counted(left_out, 'more table')}.")
    parts += fault_texts(summary.faults, telling_axes(summary.faults))
    return "\n\n".join(filter(None, parts)) + "\n"


def failure_markdown(error: Exception) -> str:
    return f"### The nightly job did not finish.\n\n{markup.block(str(error))}\n"


def _remarks(summary: Summary) -> list[str]:
    base = f" Base: {summary.base.label}." if summary.base else ""
    left = f", with {summary.unmeasured:,} to go" * bool(summary.unmeasured)
    return [
        f"Head: {summary.head.label}.{base} Suite: {summary.suite}. Machine: {'; '.join(summary.machines)}.",
        f"Measured {summary.measured:,} of {counted(summary.cases, 'case')}{left}, and "
        f"{counted(summary.suspects, 'suspect')} in pairs, in {summary.seconds:.0f} s.",
        *summary.notes,
        *(f"Alert {alert}: {headline}" for alert, headline in summary.other_alerts.items()),
        *(f"Skipped {sha[:7]}: {reason.splitlines()[0]}" for sha, reason in summary.skipped.items()),
    ]


def _sections(summary: Summary) -> Iterator[tuple[str, int | None, Sequence[Case]]]:
    for finding in summary.culprits:
        yield finding.title, finding.alert, finding.cases
    blamed = {_identity(case) for finding in summary.culprits for case in finding.cases}
    for title, cases in (
        ("Wrong or failed", [case for case in summary.faults if _identity(case) not in blamed]),
        ("Found by other runs, and not cleared", summary.uncleared),
        ("Perhaps slower, but too noisy to decide", summary.undecided),
        ("Confirmed, and not bisected yet", summary.unbisected),
        ("Suspects, not confirmed yet", summary.unconfirmed),
        ("Already alerted", summary.known),
    ):
        if cases:
            yield title, None, cases


def _identity(case: Case) -> tuple[str, ...]:
    return case.machine, case.device, case.impl, case_key(case.name, case.params), case.verdict


def _more(cases: Sequence[Case]) -> str:
    return f"And {counted(len(cases) - _MOST_ROWS, 'more case')}." if cases[_MOST_ROWS:] else ""
