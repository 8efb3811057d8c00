"""Alerts as the terminal shows them."""

from rich.text import Text

from poolbench.progress import printable
from poolbench.tables import Terminal, new_table, short_label
from poolservice.alert_format import Alert, AlertList
from poolservice.measurements import format_change, format_value

_STYLES = {"open": "bold red", "acknowledged": "yellow", "fixed": "green"}


class AlertTerminal(Terminal):
    def show_list(self, found: AlertList, offset: int) -> None:
        for alert in found.alerts:
            self.show_headline(alert)
            if alert.note:
                self._line(f"    {alert.note}", "dim")
        if (rest := found.total - offset - len(found.alerts)) > 0:
            self._line(f"And {rest:,} more, from --offset {found.total - rest}")
        states = ", ".join(f"{count:,} {state}" for state, count in found.states.items()) or "none"
        series = found.series
        self._line(
            f"Alerts: {states}. Series: {series.watched:,} watched, of which {series.noisy:,} noisy; "
            f"{series.too_little_data:,} with too little data."
        )

    def show_headline(self, alert: Alert) -> None:
        self._line(f"{alert.id} {alert.state}: {alert.headline}", _STYLES.get(alert.state, ""))

    def show_alert(self, alert: Alert, most_cases: int) -> None:
        self.show_headline(alert)
        if alert.commit.subject:
            self._line(f"{alert.commit.label} {alert.commit.subject}")
        for note in alert.notes:
            self._line(note)
        table = new_table("machine", "before", "after", "change", "")
        several = len({case.impl for case in alert.cases}) > 1
        for case in alert.cases[:most_cases]:
            table.add_row(
                short_label(case.name, case.params, case.impl if several else None),
                Text(printable(case.machine)),
                *(
                    Text(printable(format_value(value, case.unit)))
                    for value in (case.base_value, case.head_value)
                ),
                format_change(case.ratio),
                "fixed" if case.fixed_by else f"{case.verdict}{', confirmed' * case.confirmed}",
            )
        self._console.print(table)
        if len(alert.cases) > most_cases:
            self._line(f"And {len(alert.cases) - most_cases:,} more; --json has them all")
        for event in alert.events:
            what = " ".join(filter(None, [event.author, event.state]))
            self._line(f"{event.time:%Y-%m-%d %H:%M} UTC {what}{f': {event.note}' if event.note else ''}")
