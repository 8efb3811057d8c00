"""A speed report as the terminal shows it."""

from rich.text import Text

from poolbench.progress import printable
from poolbench.tables import Terminal, describe_run, new_table, short_label
from poolservice.measurements import format_value
from poolservice.run_format import Run
from poolservice.speed import CaseSpeed, Means, SpeedReport


class SpeedTerminal(Terminal):
    def show_speed(self, run: Run, report: SpeedReport) -> None:
        several = len({case.impl for case in report.cases}) > 1

        def label(case: CaseSpeed) -> Text:
            return short_label(case.name, case.params, case.impl if several else None)

        table = new_table("time", "best peer", "vs best peer", "vs eager", "floor", "of floor")
        for case in report.cases:
            best = f"{case.best_peer} {format_value(case.peers[case.best_peer])}" if case.best_peer else ""
            cells = [
                format_value(case.seconds) or case.status,
                printable(best),
                _times(case.over_best_peer),
                _times(case.over_eager),
                "tiny" if case.is_tiny else format_value(case.floor),
                "" if case.is_tiny else _share(case.share_of_floor),
            ]
            table.add_row(label(case), *map(Text, cells), style="red" if case.miss else None)
        self._line(describe_run(run), "bold")
        self._console.print(table)
        self._show_means("Geometric means", report.means)
        if len(report.means_by_pass) > 1:
            for name, means in report.means_by_pass.items():
                self._show_means(f"  {name}", means)
        self._line(f"{len(report.misses)} of {len(report.cases)} cases miss their target.", "bold")
        for case in report.misses:
            self._line(
                f"  {label(case)}: {': '.join([case.miss or '', *(case.error or '').splitlines()[:1]])}"
            )

    def _show_means(self, title: str, means: Means) -> None:
        figures = {
            "the best peer": _times(means.over_best_peer),
            "eager": _times(means.over_eager),
            "of the floor": _share(means.share_of_floor),
        }
        if known := [f"{figure} {name}" for name, figure in figures.items() if figure]:
            self._line(f"{title}: {', '.join(known)} ({means.cases} not tiny).")


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def _share(share: float | None) -> str:
    return f"{share:.0%}" if share else ""
