"""`poolbench db`, and databases that earlier releases wrote."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from service_kit import add, as_run, compare, document, matrix, read_history, result, sha, side, verdicts
from typer.testing import CliRunner
from write_released import RELEASED, RELEASED_RUNS

from poolbench.cli import app
from poolbench.errors import ToolError
from poolservice.alerts import list_alerts
from poolservice.compare.stored import compare_run
from poolservice.errors import Conflict, NotFound, ServiceError
from poolservice.store import open_store, schema, transfer
from poolservice.store.database import newest_revision, sqlite_url


def db(url, *arguments):
    done = CliRunner().invoke(app, ["db", *map(str, arguments), "--db", url], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def rows(store):
    with store.reader() as reader:
        return {
            table.name: reader.connection.execute(sa.select(table).order_by(*table.primary_key)).all()
            for table in schema.metadata.sorted_tables
        }


def answers(store):
    runs = [compare_run(store, "p", run["id"]) for run in RELEASED_RUNS]
    return read_history(store, "p"), compare(store, 6), runs


@pytest.fixture
def filled(store):
    for run in RELEASED_RUNS:
        store.add_run(as_run(run))
    return store


def row_counts(file):
    with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as connection:
        names = {
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        tables = names - {"alembic_version", "sqlite_sequence"}
        counts = {name: connection.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables}
    return {name: count for name, count in counts.items() if count}


def test_the_newest_revision_has_a_released_database():
    assert (RELEASED / f"{newest_revision()}.db").exists()


def test_what_people_decided_survives_a_release(database_url):
    db(database_url, "restore", RELEASED / "0003.db")
    with open_store(database_url) as store:
        (alert,) = list_alerts(store, "p", states=["accepted"]).alerts
        assert (alert.state, alert.events[-1].note, alert.confirmed) == ("accepted", "Worth it.", True)
        (archived,) = read_history(store, "q", archived=True).series
        assert [point.commit.sha for point in archived.points] == [sha(2)]
        with store.reader() as reader:
            project = reader.project("q")
            (kernel,) = reader.kernels([run.id for run in reader.runs(project)])
        assert (project.public, project.repository, kernel.registers) == (True, "https://example.com/q", 40)


@pytest.mark.parametrize("released", sorted(RELEASED.glob("*.db")), ids=lambda path: path.stem)
def test_a_released_database_opens_whole(released, database_url, tmp_path):
    before = released.read_bytes()
    if database_url.startswith("sqlite"):
        shutil.copy(released, tmp_path / "results.db")
    else:
        db(database_url, "restore", released)
    with open_store(database_url) as store, open_store(sqlite_url(tmp_path / "fresh.db")) as fresh:
        for run in RELEASED_RUNS:
            assert (store.add_run(as_run(run)), fresh.add_run(as_run(run))) == (False, True)
        assert answers(store) == answers(fresh)
        expected = rows(fresh)["results"]
        assert rows(store)["results"][: len(expected)] == expected
        assert {table: len(found) for table, found in rows(store).items() if found} == row_counts(released)
        assert compare(store, 6).summary == {"regressed": 1, "unchanged": 4}
        assert [token.name for token in rows(store)["tokens"]] == ["ci"]
        add(store, 7, 6, matrix(7))
    assert released.read_bytes() == before


def test_a_backup_restores_every_row_to_either_kind(filled, database_url, postgres, tmp_path):
    filled.create_token("ci")
    filled.withdraw_run("p", "main-2")
    filled.set_archived("p", [1], True)
    file = tmp_path / "why?% not.db"
    assert db(database_url, "backup", file) == f"Backed up 58 results to {file}\n"
    assert file.stat().st_mode & 0o077 == 0
    with postgres.database() as other:
        for target in (other, sqlite_url(tmp_path / "restored.db")):
            with open_store(target) as restored:  # As when a server was started first.
                db(target, "restore", file)
                assert rows(restored) == rows(filled)
                add(restored, 7, 6, matrix(7), project="another")


def test_moving_leaves_the_old_database_readable(filled, database_url, postgres):
    before = rows(filled)
    with postgres.database() as target:
        db(database_url, "move", target)
        with open_store(target) as moved:
            assert rows(moved) == before == rows(filled)
            assert answers(moved) == answers(filled)


def test_nothing_is_ever_overwritten(filled, database_url, tmp_path):
    before = rows(filled)
    db(database_url, "backup", tmp_path / "backup.db")
    with pytest.raises(Conflict, match="exists already"):
        db(database_url, "backup", tmp_path / "backup.db")
    for arguments in (("restore", tmp_path / "backup.db"), ("move", database_url)):
        with pytest.raises(Conflict, match="name an empty database"):
            db(database_url, *arguments)
    assert rows(filled) == before


def test_a_bad_backup_is_named_and_restores_nothing(database_url, tmp_path):
    whole = (RELEASED / "0001.db").read_bytes()
    causes = {b"": "not a poolbench database", b"text" * 100: "not a database", whole[:30_000]: "malformed"}
    for content, cause in causes.items():
        (tmp_path / "bad.db").write_bytes(content)
        with pytest.raises(ServiceError, match=cause):
            db(database_url, "restore", tmp_path / "bad.db")
    with pytest.raises(NotFound, match="no such database file"):
        db(database_url, "restore", tmp_path / "missing.db")
    db(database_url, "restore", RELEASED / "0001.db")


def test_an_interrupted_copy_leaves_nothing(database_url, tmp_path, monkeypatch):
    copy = transfer._copy

    def fail_late(table, *connections):
        if table.name == "results":
            raise OSError("interrupted")
        return copy(table, *connections)

    monkeypatch.setattr(transfer, "_copy", fail_late)
    (tmp_path / "backups").mkdir()
    with pytest.raises(OSError, match="interrupted"):
        db(database_url, "restore", RELEASED / "0001.db")
    with pytest.raises(OSError, match="interrupted"):
        db(sqlite_url(RELEASED / "0001.db"), "backup", tmp_path / "backups" / "backup.db")
    assert list((tmp_path / "backups").iterdir()) == []
    with open_store(database_url) as store:
        assert not any(rows(store).values())


def test_thinning_changes_no_answer(store, database_url):
    sent = [document(n, n - 1, matrix(n, slowdown=1 + n // 3)) for n in (1, 2, 3)]
    sent.append(document(4, 3, matrix(4), base=side(3, 2, matrix("base"))))
    for run in sent:
        store.add_run(as_run(run))

    def sizes():
        return {row.run_id: len(row.samples) for row in rows(store)["results"]}

    before = read_history(store, "p"), compare(store, 3), compare(store, 4)
    assert db(database_url, "thin", "--older-than", 1) == "Thinned 0 runs\n"
    assert db(database_url, "thin", "--older-than", 0) == "Thinned 3 runs\n"
    assert (read_history(store, "p"), compare(store, 3), compare(store, 4)) == before
    assert list(sizes().values()) == [30, 30, 30, 70, 70]
    assert not any(store.add_run(as_run(run)) for run in sent)


def test_a_bad_run_is_withdrawn_reinstated_and_deleted(store, database_url):
    runs = [add(store, n, n - 1, time) for n, time in enumerate((100, 50, 100))]
    bad = runs[1]
    assert compare(store, 2).outcome == "regressed"
    db(database_url, "withdraw", bad.id)
    assert store.add_run(bad) is False
    assert (compare(store, 2).outcome, compare(store, 2).base.sha) == ("clean", sha(0))
    assert len(read_history(store, "p").series[0].points) == 2
    with pytest.raises(NotFound, match="withdrawn"):
        compare_run(store, "p", bad.id)
    db(database_url, "reinstate", bad.id)
    assert compare(store, 2).outcome == "regressed"
    db(database_url, "withdraw", bad.id, "--delete")
    assert len(rows(store)["results"]) == 2
    with pytest.raises(Conflict, match="was deleted"):
        db(database_url, "reinstate", bad.id)
    with pytest.raises(NotFound, match="no run of this project"):
        db(database_url, "withdraw", "misspelt")


def test_old_series(store, database_url):
    for number, (day, cases) in enumerate([("2026-10-01", 50), ("2027-01-01", 40)]):
        sent = document(number, number - 1, [result(f"case {n}", 100, seed=number) for n in range(cases)])
        sent["commit"]["time"] = f"{day}T00:00:00Z"
        store.add_run(as_run(sent))
    assert compare(store, 1).summary["removed"] == 10
    assert db(database_url, "archive", "--idle-days", 60).endswith("Archived 10 series\n")
    assert (read_history(store, "p").total, read_history(store, "p", archived=True).total) == (40, 10)
    assert "removed" not in compare(store, 1).summary
    assert db(database_url, "unarchive", "--name", "case 45").endswith("Brought back 1 series\n")
    assert db(database_url, "unarchive").endswith("Brought back 9 series\n")
    assert read_history(store, "p").total == 50


def test_an_archived_series_that_is_still_measured_is_still_judged(store, database_url):
    add(store, 1, None, 100)
    db(database_url, "archive", "--name", "a")
    add(store, 2, 1, 130)
    assert verdicts(compare(store, 2)) == {"a": "regressed"}


def test_commands_do_not_guess(store, database_url):
    add(store, 1, None, 100)
    with pytest.raises(ServiceError, match="say which series"):
        db(database_url, "archive")
    add(store, 1, None, 100, project="q")
    with pytest.raises(ToolError, match="give --project: the database has p, q"):
        db(database_url, "archive", "--name", "a")
    db(database_url, "archive", "--name", "a", "--project", "q")
    assert (read_history(store, "p").total, read_history(store, "q").total) == (1, 0)


def test_a_database_that_cannot_serve_is_refused_by_its_cause(postgres, tmp_path):
    with sqlite3.connect(tmp_path / "shop.db") as shop:
        shop.execute("CREATE TABLE projects (title TEXT)")
    postgres.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    causes = {
        sqlite_url(tmp_path / "shop.db"): "another program's table 'projects'",
        postgres.url("latin"): "its encoding, LATIN1",
        postgres.url("latin?ssl=on"): 'invalid connection option "ssl"',
    }
    for url, cause in causes.items():
        with pytest.raises(ServiceError, match=cause):
            open_store(url)
        with pytest.raises(ServiceError, match=cause):
            db(url, "restore", RELEASED / "0001.db")
    with pytest.raises(NotFound, match="no such folder"):
        db(sqlite_url(tmp_path / "shop.db"), "backup", tmp_path / "missing/backup.db")


def test_writers_see_each_other_whatever_isolation_postgres_defaults_to(postgres):
    with postgres.database() as url:
        postgres.execute(
            f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
        )
        with open_store(url) as store, store.database.writing("any") as connection:
            assert connection.exec_driver_sql("SHOW transaction_isolation").scalar() == "read committed"


def test_a_withdrawn_run_does_not_fix_its_commits_parents(store):
    add(store, 1, None, 100)
    add(store, 2, 1, 130)
    bad = add(store, 3, 1, 130)
    add(store, 4, 3, 130, ancestors=[(3, 2)])
    assert compare(store, 3).base.sha == sha(1)
    store.withdraw_run("p", bad.id)
    add(store, 3, 2, 130)
    assert (compare(store, 3).base.sha, verdicts(compare(store, 3))) == (sha(2), {"a": "unchanged"})
