"""Run this after adding a migration: it writes the database that every later version must open."""

import json
import tempfile
from pathlib import Path

from alert_kit import alerts_of, confirm
from service_kit import add, as_run, sha

from poolservice.alert_format import StateChange
from poolservice.alerts import change_state
from poolservice.alerts.webhooks import add_webhook
from poolservice.store import open_store
from poolservice.store.database import newest_revision, sqlite_url
from poolservice.store.transfer import back_up

RELEASED = Path(__file__).parent / "released"
RELEASED_RUNS = [json.loads(line) for line in (RELEASED / "runs.jsonl").read_text().splitlines()]


def fill(store):
    """Project `p` gets the runs of every release, and `q` what the first release could not hold."""
    for run in RELEASED_RUNS:
        store.add_run(as_run(run))
    kernels = [{"name": "scale(float*)", "code": "a", "architecture": "sm_90", "registers": 40}]
    extras = {"kernels": kernels, "repository": "https://example.com/q", "shard": "1/1"}
    runs = [add(store, n, n - 1, 100, project="q", group=sha(n), **extras) for n in (1, 2)]
    store.withdraw_run("q", runs[0].id)
    store.set_archived("q", range(100), True)
    store.set_public("q", True)
    store.thin("q", float("inf"))
    recorded = confirm(
        store,
        5,
        6,
        names=["rate"],
        params={"größe": [1, 2], "on": True},
        unit="items/s",
        better="higher",
        ratio=0.7,
    )
    alerts_of(store)
    change_state(store, "p", recorded.alert.id, StateChange(state="accepted", note="Worth it."), author="ci")
    add_webhook(store, "http://127.0.0.1:9/nobody")
    store.create_token("ci", project="p")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        open_store(url := sqlite_url(Path(folder, "a.db"))) as store,
    ):
        fill(store)
        back_up(url, RELEASED / f"{newest_revision()}.db")
