"""What a server, a token and a database file give away when nobody chose an option."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from urllib.parse import urlsplit

import httpx
import pytest
from alert_kit import measure
from browser_kit import sign_in, watched_tab
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from service_kit import MARKUP, add, document
from typer.testing import CliRunner

from poolbench.cli import app as command_line
from poolbench.errors import ToolError
from pooldash.server import create_app
from poolservice.alerts import list_alerts
from poolservice.store import open_store
from poolservice.store.database import sqlite_url
from poolservice.store.tokens import revoke_token

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "Via", "X-Real-IP")
SERIES = "/api/v1/series?project=p"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def browser(store):
    return TestClient(create_app(store, private=True), base_url="http://127.0.0.1")


@only_sqlite
def test_a_request_through_a_proxy_is_not_local(store, token):
    for project in ("p", "open"):
        add(store, 1, None, 100, project=project)
    store.set_public("open", True)
    client = TestClient(create_app(store), base_url="http://127.0.0.1")
    for path in (SERIES, "/series?project=p", "/metrics"):
        assert client.get(path).status_code == 200
        for header, host in product(PROXY_HEADERS, ("127.0.0.1", "bench.test")):
            proxied = {header: "x", "Host": host}
            assert client.get(path, headers=proxied).status_code == 401
            assert client.get(path, headers=proxied | bearer(token)).status_code == 200
    listed = client.get("/api/v1/projects", headers={"Via": "x"}).json()["projects"]
    assert [found["name"] for found in listed] == ["open"]


@only_sqlite
def test_a_proxy_that_adds_no_header_is_known_by_its_protocol(store, local_url):
    def status(version):
        with socket.create_connection(("127.0.0.1", urlsplit(local_url).port)) as connection:
            connection.sendall(f"GET {SERIES} HTTP/{version}\r\nHost: 127.0.0.1\r\n\r\n".encode())
            return int(connection.recv(100).split()[1])

    add(store, 1, None, 100)
    assert (status("1.1"), status("1.0")) == (200, 401)


def test_a_session_is_no_token_and_a_token_no_session(store, token):
    add(store, 1, None, 100)
    client, other = browser(store), browser(store)
    client.post("/sign-in", data={"token": token})
    ((name, session),) = client.cookies.items()
    assert token not in session
    assert client.get(SERIES).status_code == 200
    assert other.get(SERIES, headers=bearer(session)).status_code == 401
    assert other.get(SERIES, auth=("me", session)).status_code == 401
    assert other.get(SERIES, headers={"Cookie": f"{name}={token}"}).status_code == 401
    assert other.post("/sign-in", data={"token": session}).status_code == 401


@only_sqlite
@pytest.mark.parametrize("ending", ["sign-out", "sign-in", "revoking", "age"])
def test_a_copy_of_the_cookie_ends_with_its_session(store, token, ending, monkeypatch):
    add(store, 1, None, 100)
    client, colleague, other = browser(store), browser(store), browser(store)
    for signing_in in (client, colleague):
        signing_in.post("/sign-in", data={"token": token})
    copy = {"Cookie": "=".join(*client.cookies.items())}
    assert other.get(SERIES, headers=copy).status_code == 200
    if ending == "revoking":
        revoke_token(store.database, token)
    elif ending == "age":
        later = time.time() + 31 * 86400
        monkeypatch.setattr(time, "time", lambda: later)
    else:
        client.post(f"/{ending}", data={"token": token})
    assert other.get(SERIES, headers=copy).status_code == 401
    assert colleague.get(SERIES).is_success == ending.startswith("sign")


@only_sqlite
def test_only_static_files_may_be_kept(client, store):
    add(store, 1, None, 100)
    for path in ("/", "/series?id=1", "/series?id=9", "/badge.svg", SERIES, f"{SERIES}&format=csv"):
        assert "no-store" in client.get(path).headers["cache-control"], path
    assert "no-store" not in client.get("/static/style.css").headers["cache-control"]


def test_a_token_made_with_the_defaults_belongs_to_its_first_project(store, database_url, server_url):
    def create(*options):
        words = ["token", "create", "ci", *options, "--db", database_url]
        return bearer(CliRunner().invoke(command_line, words, catch_exceptions=False).stdout.strip())

    def upload(project, headers):
        sent = document(1, None, 100, project=project)
        return httpx.post(f"{server_url}/api/v1/runs", json=sent, headers=headers).status_code

    client, theirs = browser(store), add(store, 1, None, 100, project="theirs")
    usual = create()
    assert [upload(project, usual) for project in ("p", "theirs", "p")] == [201, 403, 201]
    for method in ("GET", "DELETE"):
        assert (
            client.request(method, f"/api/v1/runs/{theirs.id}?project=theirs", headers=usual).status_code
            == 403
        )
    raced = create()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(upload, "abcd", [raced] * 4)) == [201, 403, 403, 403]
    wide = create("--all-projects")
    assert [upload(project, wide) for project in ("p", "theirs")] == [201, 201]
    with pytest.raises(ToolError, match="not both"):
        create("--all-projects", "--project", "p")


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(
    ("before", "after"), [(None, 0o600), (0o644, 0o600), (0o664, 0o660), (0o640, 0o640), (0o666, 0o666)]
)
def test_a_sqlite_file_is_private_unless_it_was_shared_on_purpose(tmp_path, before, after):
    url = sqlite_url(tmp_path / "a.db")
    files = [tmp_path / f"a.db{ending}" for ending in ("", "-wal", "-shm")]
    with open_store(url) as running:
        add(running, 1, None, 100)
        if before:
            for file in files:
                file.chmod(before)
            open_store(url).close()
        assert [file.stat().st_mode & 0o777 for file in files] == [after] * 3


@pytest.fixture
def alert_tab(chromium, server_url, store, token):
    """A browser that has signed in to a private project, and shows its alert."""
    measure(store, [100] * 10 + [130] * 4)
    with watched_tab(chromium, server_url) as (tab, _):
        tab.goto(f"/alerts?project=p&id={list_alerts(store, 'p').alerts[0].id}")
        sign_in(tab, token)
        yield tab


@only_sqlite
def test_going_back_after_signing_out_shows_nothing_private(alert_tab):
    with alert_tab.expect_navigation():
        alert_tab.get_by_role("button", name="Sign out").click()
    alert_tab.go_back()
    assert "/alerts" in alert_tab.url
    expect(alert_tab.locator("h1")).to_have_text("Sign in with a token")


@only_sqlite
def test_a_decision_outlasts_the_end_of_the_session(alert_tab, server_url, store, token):
    tab, note = alert_tab, f"Two lines\n{MARKUP}"
    tab.get_by_label("Note").fill(note)
    tab.request.post(f"{server_url}/sign-out")  # As from another tab.
    tab.get_by_role("button", name="Dismiss").click()
    for refused, cause in (
        ("pb_mistyped", "unknown"),
        (store.create_token("r", read_only=True), "only read"),
    ):
        expect(tab.get_by_role("status")).to_contain_text("Nothing has been saved yet")
        tab.get_by_label("Token").fill(refused)
        tab.get_by_role("button", name="Sign in and save").click()
        expect(tab.locator("main")).to_contain_text(cause)
    assert list_alerts(store, "p").alerts[0].state == "open"
    sign_in(tab, token)
    expect(tab.locator(".events li").last).to_contain_text("tests dismissed it")
    [alert] = list_alerts(store, "p").alerts
    assert (alert.state, alert.note) == ("dismissed", note)
