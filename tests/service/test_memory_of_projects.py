"""What a server remembers of one project does not depend on how the others are used."""

import pytest
from service_kit import add, read_history

from poolservice.catalog import catalog_of
from poolservice.history import histories
from poolservice.store import memory, open_store

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def remembered(store, project):
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        return id(catalog), id(reader.series(catalog.project)), catalog


def test_browsing_and_changing_one_project_evicts_no_other(store):
    for project in ("p", "quiet"):
        add(store, 1, None, 100, project=project)
    before = remembered(store, "quiet")
    for commits in range(1, 100):
        store.set_public("p", True)
        with store.reader() as reader:
            catalog = catalog_of(reader, "p")
            histories(reader, catalog, reader.series(catalog.project).all, None, commits)
    assert remembered(store, "quiet") == before


def test_projects_make_room_by_their_size(database_url, monkeypatch):
    monkeypatch.setattr(memory, "_LEAST_ROWS", 1)
    monkeypatch.setattr(memory, "_ROWS_KEPT", 100)
    with open_store(database_url) as store:
        for project, cases in (("first", 1), ("small", 10), ("large", 100)):
            add(store, 1, None, dict.fromkeys(map(str, range(cases)), 100), project=project)
        before = remembered(store, "first")
        read_history(store, "small")
        assert remembered(store, "first") == before
        read_history(store, "large")
        assert remembered(store, "first") != before
