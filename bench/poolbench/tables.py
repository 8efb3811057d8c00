"""Runs, comparisons and culprits as the terminal shows them. Users' text is never read as markup."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from poolbench.culprits import Bisection
from poolbench.progress import printable
from poolbench.reports.wording import counts_text, interval_text, memory_text, remarks, verdict_text
from poolservice.comparison import Case, Comparison
from poolservice.measurements import (
    Measurement,
    format_change,
    format_params,
    format_speedup,
    format_value,
    measurements,
)
from poolservice.run_format import Run, case_key
from poolservice.speed import speed_report
from poolservice.speed_summary import summary_of

_USUAL = {"layout": "contiguous", "pass": "forward", "threads": 1}
_STYLES = {
    **dict.fromkeys(("wrong", "failed", "regressed", "broken"), "red"),
    "undecided": "yellow",
    "improved": "green",
}
_MOST_FAULTS = 10
_LOG_WIDTH = 240


class Terminal:
    def __init__(self, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, highlight=False)
        if not self._console.is_terminal:
            self._console.width = _LOG_WIDTH

    def show_run(self, run: Run, comparison: Comparison) -> None:
        rows = measurements(run.results, run.machine)
        subjects = [row for row in rows if row.result.role == "subject"]
        best_peers = _best_peers(rows)
        compared = comparison.cases if comparison.base else []
        changes = {(case.impl, case_key(case.name, case.params)): case for case in compared}
        several = len({row.result.impl for row in subjects}) > 1
        columns = ["time", "GB/s", "of floor", "torch", "vs torch"]
        table = new_table(*columns, *["vs best peer"] * bool(best_peers), *["vs base"] * bool(changes))
        for row in subjects:
            result, key = row.result, case_key(row.result.name, row.result.params)
            cells = [
                short_label(result.name, result.params, result.impl if several else None),
                Text(format_value(row.value) or result.status, _STYLES.get(result.status, "")),
                Text(f"{row.gb_per_s:.1f}" if row.gb_per_s else ""),
                Text(f"{row.share_of_copy:.0%}" if row.share_of_copy else ""),
                Text(format_value(row.torch_value) + "*" * bool(row.torch_error)),
                Text(format_speedup(row.speedup_over_torch) if row.speedup_over_torch else ""),
            ]
            if best_peers:
                rivals = [
                    *best_peers.get(key, []),
                    *[(row.torch_value or 0, "torch")] * bool(row.torch_value),
                ]
                if rivals and row.value:
                    seconds, name = min(rivals)
                    cells.append(Text(printable(f"{format_speedup(seconds / row.value)} {name}")))
                else:
                    cells.append(Text())
            if case := changes.get((result.impl, key)):
                cells.append(
                    Text(f"{format_change(case.ratio)} {verdict_text(case)}", _STYLES.get(case.verdict, ""))
                )
            table.add_row(*cells)

        self._line(describe_run(run), "bold")
        self._console.print(table)
        summary = summary_of(speed_report(run).cases)
        for sentence in filter(None, (summary.headline, *summary.notes)):
            self._line(sentence)
        for result in [r for r in run.results if r.role != "subject" and r.error][:_MOST_FAULTS]:
            label = short_label(result.name, result.params, result.impl)
            self._line(f"* {label} {result.status}: {(result.error or '').splitlines()[0]}", "dim")
        self._show_kernel_changes(compared)
        self._show_faults(comparison.cases)
        if run.commit or comparison.outcome != "no_baseline":
            self._show_verdict(comparison)

    def show_comparison(self, comparison: Comparison, everything: bool) -> None:
        self._show_verdict(comparison)
        shown = [
            case
            for case in comparison.cases
            if everything or case.verdict != "unchanged" or case.is_fixed or memory_text(case)
        ]
        if shown:
            self._show_cases(shown, several=len({case.impl for case in comparison.cases}) > 1)
        self._show_faults(comparison.cases)
        worst = next((case for case in comparison.cases if case.verdict == "regressed"), None)
        if worst and worst.reproduce:
            self._line(f"Measure the worst again: {worst.reproduce}")

    def show_bisection(self, ends: Comparison, bisection: Bisection) -> None:
        self._show_verdict(ends)
        for culprit in bisection.culprits:
            self._line(culprit.title, "bold")
            self._show_cases(culprit.cases, several=len({case.impl for case in culprit.cases}) > 1)
        for sha, reason in bisection.skipped.items():
            self._line(f"Skipped {sha[:7]}: {reason.splitlines()[0]}")

    def _show_verdict(self, comparison: Comparison) -> None:
        self._line(comparison.headline, f"bold {_STYLES.get(comparison.outcome, '')}")
        if comparison.base:
            self._line(
                f"Head: {comparison.head.label}. Base: {comparison.base.label}. {counts_text(comparison)}."
            )
        for remark in remarks(comparison):
            self._line(remark)

    def _show_cases(self, cases: Sequence[Case], several: bool) -> None:
        has_memory = any(map(memory_text, cases))
        table = new_table(
            "verdict", "base", "head", "change", "interval", "pairs", *["peak memory"] * has_memory
        )
        for case in cases:
            cells = [
                format_value(case.base_value),
                format_value(case.head_value),
                format_change(case.ratio),
                interval_text(case),
                str(case.processes or ""),
                *[memory_text(case)] * has_memory,
            ]
            label = short_label(case.name, case.params, case.impl if several else None)
            table.add_row(label, Text(verdict_text(case), _STYLES.get(case.verdict, "")), *map(Text, cells))
        self._console.print(table)
        self._show_kernel_changes(cases)

    def _show_kernel_changes(self, cases: Sequence[Case]) -> None:
        """Cases that share their kernels are named together."""
        sharing = defaultdict(list)
        for case in cases:
            if case.kernel_changes and case.verdict in ("regressed", "wrong", "failed"):
                sharing[tuple(case.kernel_changes)].append(case)
        for sentences, (first, *others) in list(sharing.items())[:_MOST_FAULTS]:
            more = f" and {len(others)} more" * bool(others)
            self._line(f"CUDA kernels of {short_label(first.name, first.params, None)}{more}:")
            for sentence in sentences:
                self._line(f"  {sentence}")

    def _show_faults(self, cases: Sequence[Case]) -> None:
        faulty = [case for case in cases if case.verdict in ("wrong", "failed")]
        for case in faulty[:_MOST_FAULTS]:
            self._line(f"\n{case.verdict}: {short_label(case.name, case.params, case.impl)}", "red")
            for line in (case.error or "").splitlines():
                self._line(f"  {line}")
            self._line(f"  Reproduce: {case.reproduce}")
        if len(faulty) > _MOST_FAULTS:
            self._line(f"\nAnd {len(faulty) - _MOST_FAULTS} more. --json lists them all.")

    def _line(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style.strip()), soft_wrap=True)


def new_table(*figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("case", overflow="fold")
    for name in figures:
        table.add_column(name, justify="right", no_wrap=True)
    return table


def short_label(name: str, params: Mapping[str, Any], impl: str | None) -> Text:
    unusual = {axis: value for axis, value in params.items() if _USUAL.get(axis) != value}
    return Text(printable(f"{f'{impl}: ' if impl else ''}{name} {format_params(unusual)}"))


def _best_peers(rows: Sequence[Measurement]) -> dict[str, list[tuple[float, str]]]:
    times = defaultdict(list)
    for row in rows:
        if row.result.role == "peer" and row.value:
            times[case_key(row.result.name, row.result.params)].append((row.value, row.result.impl))
    return times


def describe_run(run: Run) -> str:
    where = f" at {run.commit.sha[:7]}{' with local changes' * run.dirty}" if run.commit else ""
    device = run.machine.name if run.machine.device in run.machine.name else run.machine.device
    return (
        f"{run.project}{where} on {device}, which copies {(run.machine.copy_bytes_per_s or 0) / 1e9:.1f} GB/s"
    )
