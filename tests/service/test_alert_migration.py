"""Alerts and deliveries that revision 0003 stored."""

import shutil
import sqlite3
from contextlib import closing

from alert_kit import alerts_of, events, receiving
from write_released import RELEASED

from poolservice.alerts.webhooks import deliver
from poolservice.store import open_store
from poolservice.store import webhooks as queue
from poolservice.store.database import sqlite_url
from poolservice.store.transfer import copy_database


def test_decisions_stay_and_what_a_webhook_is_owed_is_sent_once(database_url, tmp_path):
    shutil.copy(RELEASED / "0003.db", old := tmp_path / "old.db")
    with receiving() as (url, received):
        with closing(sqlite3.connect(old)) as connection, connection:
            connection.execute("UPDATE webhooks SET url = ?", [url])
            connection.execute(
                "INSERT INTO webhooks (url, form, project, due) VALUES (?, 'json', 'q', 0)", [url]
            )
            connection.execute("INSERT INTO deliveries VALUES (1, 1, 'waiting', 2), (2, 1, 'sent', 1)")
            (created,) = connection.execute("SELECT created FROM alerts").fetchone()
        copy_database(sqlite_url(old), database_url)
        with open_store(database_url) as store:
            found = [(alert.id, alert.state, alert.note, alert.summary) for alert in alerts_of(store)]
            assert deliver(store)
            with store.reader() as reader:
                tallies = queue.tallies(reader.connection)
    assert (1, "accepted", "Worth it.", {"regressed": 1}) in found
    assert [summary for alert_id, *_, summary in found if alert_id != 1] == [{"wrong": 1}]
    assert tallies[2] == {"sent": 1}
    (owed,) = (request for request in received if events([request]) == [("alert", 1)])
    assert owed["headers"]["Idempotency-Key"] == f'"alert-1-{created:.0f}"'
