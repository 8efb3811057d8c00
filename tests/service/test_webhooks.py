import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest
from alert_kit import LABELS, alerts_of, confirm, events, fault, measure, receiving, wait_until
from served import serving
from service_kit import document, sha
from typer.testing import CliRunner

from poolbench.alerting import AlertsInDatabase, open_alerts
from poolbench.cli import app
from poolbench.workspace import Workspace
from poolservice.alert_format import StateChange
from poolservice.alerts import change_state, watcher
from poolservice.alerts.webhooks import add_webhook, deliver
from poolservice.errors import Conflict, InvalidInput
from poolservice.store import open_store
from poolservice.store import webhooks as queue

ON_SQLITE = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
STEP = [100] * 8 + [130] * 3


def notify(store):
    AlertsInDatabase(store).notify("p")


def commits(received):
    return [LABELS[request["body"]["alert"]["commit"]["sha"]] for request in received]


@pytest.fixture
def skip(monkeypatch):
    """Return a function that moves the clock on."""
    now, skipped = time.time, []
    monkeypatch.setattr(time, "time", lambda: now() + sum(skipped))
    return skipped.append


def test_each_alert_fires_once_with_two_servers_and_more_data(store, database_url):
    with receiving() as (url, received), open_store(database_url) as other, ThreadPoolExecutor(2) as pool:
        add_webhook(store, url, dashboard="https://bench.example.com/")
        add_webhook(store, f"{url}/2", project="another")
        measure(store, STEP)
        list(pool.map(notify, [store, other]))
        measure(store, [130] * 2, 11)
        confirm(store, 7, 8)
        notify(other)
    (request,) = received
    assert commits(received) == [8]
    assert request["body"]["url"] == "https://bench.example.com/alerts?project=p&id=1"
    assert request["headers"]["Content-Type"] == "application/json"


@ON_SQLITE
def test_a_confirmed_regression_fires_and_the_detector_does_not_repeat_it(store):
    with receiving() as (url, received):
        add_webhook(store, url)
        measure(store, [100] * 8 + [130], every=3)
        confirm(store, 22, 23)
        notify(store)
        measure(store, [130] * 4, 27, every=3)
        notify(store)
    assert commits(received) == [23]


@ON_SQLITE
def test_a_backfill_sends_every_alert_that_stands_and_a_new_webhook_gets_none(store):
    with receiving() as (url, received):
        add_webhook(store, url)
        measure(
            store, [{f"case {n}": 130 if label >= 6 * n else 100 for n in range(1, 9)} for label in range(52)]
        )
        notify(store)
        add_webhook(store, f"{url}/2")
        notify(store)
    assert len(alerts_of(store)) == 8
    assert sorted(commits(received)) == list(range(6, 49, 6))


def test_retries_wait_as_told_and_outlast_a_restart(store, database_url, skip, caplog):
    caplog.set_level(logging.DEBUG)
    measure(store, [100] * 2)
    date = formatdate(time.time() + 1000, usegmt=True)
    with receiving((429, {"Retry-After": "500"}), (503, {"Retry-After": date}), (500, {})) as (url, received):
        add_webhook(store, url)
        confirm(store, 0, 1)
        counts = []
        for seconds in (0, 400, 101, 400, 100, 10, 5000):
            skip(seconds)
            with open_store(database_url) as restarted:
                deliver(restarted)
            counts.append(len(received))
    assert counts == [1, 1, 2, 2, 3, 4, 4]
    assert len({request["headers"]["Idempotency-Key"] for request in received}) == 1
    assert "status 429" in caplog.text
    assert "SECRET" not in caplog.text


@ON_SQLITE
def test_a_webhook_hears_when_an_alert_is_fixed_and_when_it_returns(store):
    with receiving() as (url, received):
        add_webhook(store, url)
        measure(store, STEP)
        notify(store)
        add_webhook(store, f"{url}/late")
        fixes = measure(store, [100] * 2, 11)
        notify(store)
        store.withdraw_run("p", fixes[1].id)
        notify(store)
        change_state(store, "p", 1, StateChange(state="accepted"))
        store.reinstate_run("p", fixes[1].id)
        notify(store)
    first = [request for request in received if not request["path"].endswith("late")]
    assert events(first) == [("alert", 1), ("fixed", 1), ("returned", 1)]
    assert events(request for request in received if request not in first) == [("alert", 1)]
    assert first[1]["body"]["text"].startswith("p: Fixed: a regressed")
    assert len({request["headers"]["Idempotency-Key"] for request in first}) == 3


@ON_SQLITE
def test_an_alert_that_was_hidden_when_it_was_due_is_sent_once_it_is_back(store):
    with receiving() as (url, received):
        add_webhook(store, url)
        runs = measure(store, [100] * 10 + [130] * 2)
        assert len(alerts_of(store)) == 1
        store.withdraw_run("p", runs[-1].id)
        notify(store)
        assert received == []
        store.reinstate_run("p", runs[-1].id)
        notify(store)
    assert events(received) == [("alert", 1)]


def test_a_fix_does_not_overtake_the_alert_that_is_being_retried(store, skip):
    with receiving((503, {})) as (url, received):
        add_webhook(store, url)
        measure(store, [100, [fault("a")]])
        alerts_of(store)
        deliver(store)
        measure(store, [100], 2)
        alerts_of(store)
        skip(10)
        assert deliver(store)
    assert events(received) == [("alert", 1), ("alert", 1), ("fixed", 1)]


@ON_SQLITE
def test_a_sender_that_died_is_replaced(store, skip):
    measure(store, [100] * 2)
    with receiving() as (url, received):
        add_webhook(store, url)
        confirm(store, 0, 1)
        assert queue.claim(store.database, lease_s=100)
        assert (deliver(store), received) == (False, [])
        skip(101)
        assert (deliver(store), commits(received)) == (True, [1])


@ON_SQLITE
@pytest.mark.parametrize("status", [307, 404])
def test_a_redirect_or_a_refusal_is_final(store, status):
    measure(store, [100] * 2)
    with receiving((status, {"Location": "/elsewhere"})) as (url, received):
        add_webhook(store, url)
        confirm(store, 0, 1)
        assert deliver(store)
    assert [request["path"] for request in received] == ["/hooks/SECRET"]


@ON_SQLITE
def test_a_receiver_that_is_down_holds_up_no_other_and_is_given_up(store, skip):
    measure(store, [100] * 2)
    with socket.socket() as closed, receiving() as (url, received):
        closed.bind(("127.0.0.1", 0))
        add_webhook(store, f"http://127.0.0.1:{closed.getsockname()[1]}/SECRET")
        add_webhook(store, url)
        confirm(store, 0, 1)
        assert (deliver(store), len(received)) == (False, 1)
        with store.database.writing("test") as connection:
            connection.exec_driver_sql("UPDATE deliveries SET attempts = 29")
        skip(10)
        assert deliver(store)
    with store.reader() as reader:
        assert queue.tallies(reader.connection) == {1: {"failed": 1}, 2: {"sent": 1}}
        assert queue.find(reader.connection, 1).last_error == "ConnectError"


@ON_SQLITE
def test_slack_gets_escaped_text_within_its_limits_a_message_a_second(store, skip):
    names = [f"<!channel> {n} " + "&" * 200 for n in range(12)]
    measure(store, [dict.fromkeys(names, 100)] * 3)
    with receiving() as (url, received):
        add_webhook(store, url, form="slack")
        confirm(store, 0, 1, names[:1])
        confirm(store, 1, 2, names)
        began = time.time()
        deliver(store, stop=lambda: bool(received))
        assert began + 1 <= queue.next_due(store.database)
        skip(1)
        deliver(store)
    assert "&lt;!channel&gt; 0 &amp;" in received[0]["body"]["text"]
    assert "<" not in str([request["body"] for request in received])
    texts = [block["text"]["text"] for block in received[1]["body"]["blocks"]]
    assert 2990 < max(map(len, texts)) <= 3000
    assert texts[1].endswith("&amp;…")


@ON_SQLITE
def test_a_server_fires_with_nobody_reading(store, database_url):
    with receiving() as (url, received), serving(database_url, store.create_token("ci")) as (_, client):
        add_webhook(store, url)
        for label, value in enumerate(STEP):
            assert client.post("runs", json=document(label, label - 1, value)).status_code == 201
        wait_until(lambda: received)
        assert "SECRET" not in client.get("alerts", params={"project": "p"}).text
        assert "webhook" not in " ".join(client.get(client.base_url.join("/openapi.json")).json()["paths"])

        with open_alerts(Workspace(Path.cwd()), None, str(client.base_url.join("/"))) as alerts:
            (alert,) = alerts.list("p", states=["open", "fixed"]).alerts
            assert alerts.read("p", alert.id) == alert
            assert len(alerts.alerted("p", sha(0), sha(10)).cases) == 1
    assert commits(received) == [8]


@ON_SQLITE
def test_the_background_scan_waits_for_a_quiet_moment_but_not_for_ever(store, monkeypatch):
    now, scans = [0], []
    monkeypatch.setattr(watcher, "monotonic", lambda: now[0])
    monkeypatch.setattr(watcher, "refresh", lambda *_: scans.append(now[0]))
    watching = watcher.Watcher(store)
    for label, second in enumerate([0, 1, 2, 3, 301, 302]):
        measure(store, [100], label)
        now[0] = second
        watching.scan()
    now[0] = 304
    watching.scan()
    assert scans == [301, 304]


@ON_SQLITE
def test_the_commands_never_show_an_address(store, database_url):
    def run(*words, **options):
        return CliRunner().invoke(app, ["webhook", *words, "--db", database_url], **options)

    with receiving((200, {}), (500, {})) as (url, received):
        assert run("add", input=f"{url}\n").stdout.startswith("Added webhook 1.")
        assert run("test", "1").stdout == "Sent\n"
        assert str(run("test", "1").exception) == "webhook 1 did not take the message: status 500"
        assert isinstance(run("add", url).exception, Conflict)
        measure(store, STEP)
        run("send")
        assert run("list").stdout == f"1 {url.removesuffix('hooks/SECRET')}… json, all projects: 1 sent\n"
        assert [request["body"]["event"] for request in received] == ["test", "test", "alert"]
    for address in ("file:///SECRET", "SECRET", "http://127.0.0.1:99999/SECRET", "http://[SECRET"):
        error = run("add", address).exception
        assert isinstance(error, InvalidInput)
        assert "SECRET" not in str(error)
    run("remove", "1")
    assert run("list").stdout.startswith("There is no webhook.")
