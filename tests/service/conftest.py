import socket
import threading

import pytest
import uvicorn
from fastapi.testclient import TestClient

from pooldash.server import create_app
from poolservice.store import open_store


@pytest.fixture
def store(database_url):
    with open_store(database_url) as opened:
        yield opened


@pytest.fixture
def token(store):
    """A token that may do everything."""
    return store.create_token("tests")


@pytest.fixture
def client(store, token):
    """A client of a loopback server, with that token."""
    headers = {"Authorization": f"Bearer {token}"}
    return TestClient(create_app(store), base_url="http://127.0.0.1", headers=headers)


@pytest.fixture
def server_url(store):
    """A real server in a thread of this process. Even reads need a token."""
    config = uvicorn.Config(create_app(store, private=True), log_config=None, access_log=False)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()
