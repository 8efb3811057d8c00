"""`db move` while runs keep arriving."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
from service_kit import add
from typer.testing import CliRunner
from write_released import RELEASED

from poolbench.cli import app
from poolservice.errors import Conflict, Unavailable
from poolservice.store import open_store, transfer
from poolservice.store.database import Database, sqlite_url


def move(source, target):
    assert (
        CliRunner().invoke(app, ["db", "move", target, "--db", source], catch_exceptions=False).exit_code == 0
    )


def run_names(url):
    with open_store(url) as store, store.reader() as reader:
        return {run.name for project in reader.projects() for run in reader.runs(project)}


def test_every_acknowledged_run_is_moved(store, database_url, postgres):
    acknowledged, are_busy, is_over = [], threading.Event(), threading.Event()

    def write(project):
        with open_store(database_url) as own:
            for number in count(1):
                was_over = is_over.is_set()
                acknowledged.append(add(own, number, number - 1, 100, project=project).id)
                if len(acknowledged) > 5:
                    are_busy.set()
                if was_over:
                    return
                is_over.wait(0.01)  # SQLite's waiting is not fair to the mover.

    with postgres.database() as target, ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, project) for project in "ppq"]
        try:
            assert are_busy.wait(60)
            move(database_url, target)
        finally:
            is_over.set()
        refusals = [writer.exception() for writer in writers]
        assert run_names(target) == set(acknowledged) == run_names(database_url)
    assert [(type(error), "db move" in str(error)) for error in refusals] == [(Unavailable, True)] * 3


def test_a_writer_of_an_older_version_is_refused_too(database_url, tmp_path):
    transfer.copy_database(sqlite_url(RELEASED / "0003.db"), database_url)
    with closing(Database(database_url, as_found=True)) as old:
        move(database_url, sqlite_url(tmp_path / "new.db"))
        with pytest.raises(Unavailable, match="db move"), old.writing("any") as connection:
            connection.exec_driver_sql("UPDATE projects SET stamp = 1")


def test_a_failed_move_leaves_the_database_in_use_and_a_backup_undoes_one(
    store, database_url, tmp_path, monkeypatch
):
    add(store, 1, None, 100)
    with pytest.raises(Conflict, match="name an empty database"):
        move(database_url, database_url)
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "_copy", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            move(database_url, sqlite_url(tmp_path / "new.db"))
    add(store, 2, 1, 100)
    for name in ("new.db", "another.db"):
        move(database_url, sqlite_url(tmp_path / name))
    transfer.back_up(database_url, tmp_path / "backup.db")
    with open_store(sqlite_url(tmp_path / "backup.db")) as again:
        add(again, 3, 2, 100)
    assert len(run_names(sqlite_url(tmp_path / "backup.db"))) == 3
