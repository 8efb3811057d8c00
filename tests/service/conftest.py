import pytest
from fastapi.testclient import TestClient

from pooldash.server import create_app
from poolservice.store import open_store


@pytest.fixture
def store(database_url):
    with open_store(database_url) as opened:
        yield opened


@pytest.fixture
def client(store):
    """A client of a loopback server, with a token that may do everything."""
    headers = {"Authorization": f"Bearer {store.create_token('tests')}"}
    return TestClient(create_app(store), base_url="http://127.0.0.1", headers=headers)
