"""What a night asks of the alerts, and tells them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import count

from poolbench.alerting import Alerts
from poolbench.culprits import Suspects
from poolbench.jobs import Inventory
from poolbench.pairing import Series
from poolservice.alert_format import Alert, AlertCase, AlertedCase, Confirmation, ConfirmedCase, Worse
from poolservice.analysis.levels import SAME_SIZE
from poolservice.comparison import Case
from poolservice.run_format import case_key

DECIDED = ("accepted", "dismissed")


class MachineAlerts:
    """Answers hold only the inventory's machine, impls and cases."""

    def __init__(self, alerts: Alerts, project: str, inventory: Inventory) -> None:
        self._alerts, self._project, self._inventory = alerts, project, inventory

    def uncovered(self, base: str, head: str, worse: Suspects) -> Suspects:
        """Return the cases that are worse in `base..head` than culprits and people's decisions account for.

        An alert that the history alone raised still needs its culprit.
        """
        sizes: dict[tuple[Series | None, str], float] = defaultdict(float)
        for case in self._alerts.alerted(self._project, base, head).cases if worse else ():
            if case.confirmed or case.state in DECIDED:
                sizes[self._series(case), case.verdict] += _size(case.ratio)
        return {
            series: case
            for series, case in worse.items()
            if _size(case.ratio) > sizes.get((series, verdict_of(case)), -math.inf) + SAME_SIZE
        }

    def record(self, base: str, commit: str, cases: Collection[Case], *, paired: bool = True) -> Alert:
        reported = [
            ConfirmedCase.model_validate(dict(case) | {"verdict": verdict_of(case)}) for case in cases
        ]
        confirmation = Confirmation(base=base, commit=commit, cases=reported, paired=paired)
        return self._alerts.record(self._project, confirmation).alert

    def standing(self) -> Iterator[Alert]:
        """Yield the alerts with a slowdown that is neither fixed nor decided."""
        for offset in count():  # One at a time, so that none is cut to its worst cases.
            page = self._alerts.list(self._project, states=["open", "acknowledged"], limit=1, offset=offset)
            if not page.alerts:
                return
            (alert,) = page.alerts
            if self._slower_in(alert):
                yield alert

    def slower(self) -> set[Series]:
        """Return the cases of those slowdowns."""
        return {series for alert in self.standing() for series in self._slower_in(alert)}

    def _slower_in(self, alert: Alert) -> list[Series]:
        unfixed = (case for case in alert.cases if case.verdict == "regressed" and not case.fixed_by)
        return list(filter(None, map(self._series, unfixed)))

    def _series(self, case: AlertCase | AlertedCase) -> Series | None:
        machine, key = self._inventory.machine, case_key(case.name, case.params)
        is_own = (case.machine, case.device) == (machine.name, machine.device)
        return (case.impl, key) if is_own and self._inventory.has(case.impl, key) else None


def verdict_of(case: Case) -> Worse:
    """A suspect that is neither wrong nor failed is suspected of a slowdown, proven or not."""
    return "wrong" if case.verdict == "wrong" else "failed" if case.verdict == "failed" else "regressed"


def _size(ratio: float | None) -> float:
    return abs(math.log(ratio or 1))
