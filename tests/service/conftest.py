import shutil
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from browser_kit import watched_tab
from fastapi.testclient import TestClient
from playwright.sync_api import sync_playwright

from pooldash.server import create_app
from poolservice.store import open_store


@pytest.fixture
def store(database_url):
    with open_store(database_url) as opened:
        yield opened


@pytest.fixture
def token(store):
    """A token that may do everything."""
    return store.create_token("tests", all_projects=True)


@pytest.fixture
def client(store, token):
    """A client of a loopback server, with that token."""
    headers = {"Authorization": f"Bearer {token}"}
    return TestClient(create_app(store), base_url="http://127.0.0.1", headers=headers)


@contextmanager
def _served(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def server_url(store):
    """A real server in a thread of this process. Even reads need a token."""
    with _served(create_app(store, private=True)) as url:
        yield url


@pytest.fixture
def local_url(store):
    """The same, as `poolbench serve` starts it: local readers need no token."""
    with _served(create_app(store)) as url:
        yield url


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "these tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def tab(chromium, local_url):
    """A tab on that server. A console error, a dialog or a request to another host fails the test."""
    with watched_tab(chromium, local_url) as (tab, faults):
        yield tab
    assert faults == []
