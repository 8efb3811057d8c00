"""A project's alerts, in a database or on a server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from poolbench.connection import Connection
from poolbench.destinations import Destination, OnServer, connect, patiently
from poolbench.progress import say
from poolbench.workspace import Workspace
from poolservice import alerts
from poolservice.alert_format import (
    Alert,
    AlertedCases,
    AlertList,
    Confirmation,
    Recorded,
    State,
    StateChange,
)
from poolservice.alerts.refreshing import refresh
from poolservice.alerts.webhooks import deliver
from poolservice.store import Store

_WEBHOOK_PATIENCE_S = 30


@dataclass(frozen=True)
class AlertsInDatabase:
    store: Store

    def list(
        self,
        project: str,
        *,
        states: Sequence[State] = (),
        limit: int = 50,
        offset: int = 0,
        cases: int | None = None,
    ) -> AlertList:
        return alerts.list_alerts(self.store, project, states=states, limit=limit, offset=offset, cases=cases)

    def read(self, project: str, alert_id: int) -> Alert:
        return alerts.read_alert(self.store, project, alert_id)

    def change(self, project: str, alert_id: int, change: StateChange) -> Alert:
        return alerts.change_state(self.store, project, alert_id, change)

    def record(self, project: str, confirmation: Confirmation) -> Recorded:
        return alerts.record_regression(self.store, project, confirmation)

    def alerted(self, project: str, base: str, head: str) -> AlertedCases:
        return alerts.alerted_cases(self.store, project, base, head)

    def notify(self, *projects: str) -> None:
        """Do what a server does by itself: run the detector, and send the webhooks."""
        for project in projects:
            refresh(self.store, project)
        if not deliver(self.store, patience_s=_WEBHOOK_PATIENCE_S):
            say("A webhook is still owed an alert, and gets it next time. See `poolbench webhook list`")


@dataclass(frozen=True)
class AlertsOnServer:
    client: Connection

    @patiently
    def list(
        self,
        project: str,
        *,
        states: Sequence[State] = (),
        limit: int = 50,
        offset: int = 0,
        cases: int | None = None,
    ) -> AlertList:
        return self.client.get(
            AlertList, "alerts", project=project, state=states, limit=limit, offset=offset, cases=cases
        )

    @patiently
    def read(self, project: str, alert_id: int) -> Alert:
        return self.client.get(Alert, f"alerts/{alert_id}", project=project)

    @patiently
    def change(self, project: str, alert_id: int, change: StateChange) -> Alert:
        return self.client.send(Alert, "PATCH", f"alerts/{alert_id}", change, project=project)

    @patiently
    def record(self, project: str, confirmation: Confirmation) -> Recorded:
        return self.client.send(Recorded, "POST", "alerts", confirmation.model_dump_json(), project=project)

    @patiently
    def alerted(self, project: str, base: str, head: str) -> AlertedCases:
        return self.client.get(AlertedCases, "alerts/cases", project=project, base=base, head=head)

    def notify(self, *projects: str) -> None:
        """The server sends its own webhooks."""


Alerts: TypeAlias = AlertsInDatabase | AlertsOnServer


def alerts_at(destination: Destination) -> Alerts:
    if isinstance(destination, OnServer):
        return AlertsOnServer(destination.client)
    return AlertsInDatabase(destination.store)


@contextmanager
def open_alerts(workspace: Workspace, db: str | None, server: str | None) -> Iterator[Alerts]:
    with connect(workspace, db, server) as destination:
        yield alerts_at(destination)
