"""What was acknowledged stays, whatever happens to the server, the database or the disk."""

import random
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import httpx
import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient
from real_postgres import running_postgres
from served import serving
from service_kit import add, as_run, compare, document, matrix, read_history, sha, side

from pooldash.server import create_app
from poolservice.store import open_store
from poolservice.store.database import Database, sqlite_url


def wide(number, cases=300):
    results = [{"name": f"case {index}", "samples": [1 + index] * 20} for index in range(cases)]
    return document(number, number - 1, results, id=f"run {number}")


def stored_sizes(store):
    with store.reader() as reader:
        runs = reader.runs(reader.project("p"))
        return {run.name: (len(reader.results(run.id)), len(reader.medians([run.id]))) for run in runs}


def local_client(store):
    headers = {"Authorization": f"Bearer {store.create_token('tests')}"}
    return TestClient(create_app(store), base_url="http://127.0.0.1/api/v1", headers=headers)


def test_a_killed_server_keeps_what_it_acknowledged_and_no_part_of_the_rest(store, database_url):
    acknowledged, numbers, enough = [], count(1), threading.Event()

    def upload(client):
        with suppress(httpx.TransportError):
            for number in numbers:
                acknowledged.append(client.post("runs", json=wide(number)).raise_for_status().json()["id"])
                if len(acknowledged) >= 8:
                    enough.set()

    with (
        serving(database_url, store.create_token("tests")) as (server, client),
        ThreadPoolExecutor(4) as pool,
    ):
        writers = [pool.submit(upload, client) for _ in range(4)]
        assert enough.wait(60)
        server.kill()
    for writer in writers:
        writer.result()
    sizes = stored_sizes(store)
    assert sizes.keys() >= set(acknowledged)
    assert set(sizes.values()) == {(300, 300)}


def test_a_writer_killed_halfway_through_a_run_leaves_nothing(store, database_url):
    script = """
import os, sys
from poolservice.run_format import parse_run
from poolservice.store import ingest, open_store
ingest.add_commits = lambda *_: os.kill(os.getpid(), 9)  # The results are written by now.
open_store(sys.argv[1]).add_run(parse_run(sys.stdin.read()))
"""
    store.add_run(as_run(wide(1)))
    run = as_run(wide(2))
    assert (
        subprocess.run(
            [sys.executable, "-c", script, database_url], input=run.to_json(), text=True
        ).returncode
        == -9
    )
    assert list(stored_sizes(store)) == ["run 1"]
    assert store.add_run(run) is True


def test_the_service_outlives_a_crash_of_postgres():
    with running_postgres() as postgres, open_store(postgres.url("postgres")) as store:
        client = local_client(store)
        assert client.post("runs", json=wide(1)).status_code == 201
        postgres.crash()
        for reply in (client.post("runs", json=wide(2)), client.get("history?project=p")):
            assert (reply.status_code, reply.json()["error"]["place"]) == (503, "database")
        postgres.start()
        assert client.post("runs", json=wide(2)).status_code == 201
        assert len(client.get("history?project=p&name=case 1").json()["series"][0]["points"]) == 2


def test_sqlite_on_a_full_disk_refuses_writes_serves_reads_and_recovers(tmp_path):
    url = sqlite_url(tmp_path / "results.db")
    with open_store(url) as store, serving(url, store.create_token("tests")) as (server, client):
        assert client.post("runs", json=wide(1)).status_code == 201
        largest = max(file.stat().st_size for file in tmp_path.iterdir())
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (largest, resource.RLIM_INFINITY))
        assert client.post("runs", json=wide(2, 5000)).status_code == 503
        assert client.get("history?project=p").json()["total"] == 300
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert client.post("runs", json=wide(2, 5000)).status_code == 201
        assert stored_sizes(store) == {"run 1": (300, 300), "run 2": (5000, 5000)}


@pytest.mark.parametrize("condition", ["disk_full", "read_only_sql_transaction"])
def test_postgres_that_cannot_write_gives_503_and_recovers(postgres, condition):
    with postgres.database() as url, open_store(url) as store:
        client = local_client(store)
        with store.database.writing("test") as connection:
            connection.exec_driver_sql(
                "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql "
                f"AS 'BEGIN RAISE {condition}; END';"
                "CREATE TRIGGER refuse BEFORE INSERT ON results FOR EACH ROW EXECUTE FUNCTION refuse()"
            )
        assert client.post("runs", json=wide(1)).status_code == 503
        with store.database.writing("test") as connection:
            connection.exec_driver_sql("DROP FUNCTION refuse CASCADE")
        assert client.post("runs", json=wide(1)).status_code == 201


def test_two_processes_that_start_at_once_migrate_once(database_url):
    script = """
import logging, sys, alembic.command
from poolservice.store import open_store
logging.basicConfig(level="INFO", stream=sys.stdout)
print(flush=True), input()
open_store(sys.argv[1])
"""
    command = [sys.executable, "-c", script, database_url]
    both = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in "ab"]
    for process in both:
        process.stdout.readline()
    for process in both:
        print(file=process.stdin, flush=True)
    logs = "".join(process.communicate()[0] for process in both)
    assert [process.returncode for process in both] == [0, 0]
    assert logs.count("Running upgrade  -> 0001") == 1


@pytest.mark.parametrize("seed", range(2))
def test_order_repeats_and_concurrency_of_uploads_make_no_difference(store, tmp_path, seed):
    sent = [document(n, n - 1, matrix(n, slowdown=1 + 0.3 * (n > 3))) for n in range(1, 7)]
    sent += [
        document(3, 2, matrix("again")),
        document(9, 8, matrix(9), ancestors=[(8, 7), (7, 6)]),
        document("pr", 2, matrix("pr"), branch="pr", base=side(2, 1, matrix("base"))),
    ]

    def state(of):
        series = read_history(of, "p").series
        found = [compare(of, head).model_dump() for head in (2, 3, 4, 9, "pr")]
        return found, sorted(one.model_dump_json() for one in series)

    with open_store(sqlite_url(tmp_path / "in order.db")) as in_order:
        for run in sent:
            in_order.add_run(as_run(run))
        expected = state(in_order)

    def upload_and_read(run):
        created = store.add_run(as_run(run))
        read_history(store, "p", impl="torch")  # So that caches are built on every state in between.
        return created

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(upload_and_read, random.Random(seed).sample(sent * 2, 18))) == 9
    assert state(store) == expected


def test_a_late_upload_does_not_undo_a_renamed_default_branch(store):
    for day, branch in ((2, "main"), (1, "master")):
        sent = document(day, day - 1, 100, branch=branch, default_branch=branch)
        sent["commit"]["time"] = f"2027-01-0{day}T00:00:00Z"
        store.add_run(as_run(sent))
    assert [point.commit.sha for point in read_history(store, "p").series[0].points] == [sha(1), sha(2)]


def test_a_database_that_went_back_in_time_is_read_afresh(tmp_path):
    url = sqlite_url(tmp_path / "results.db")
    with open_store(url) as store:
        add(store, 1, None, {"a": 100})
        store.close()
        shutil.copy(tmp_path / "results.db", tmp_path / "earlier.db")
        add(store, 2, 1, {"lost": 100})
        assert [series.name for series in read_history(store, "p").series] == ["a", "lost"]
        store.close()
        shutil.copy(tmp_path / "earlier.db", tmp_path / "results.db")
        add(store, 2, 1, {"new": 100})
        assert [series.name for series in read_history(store, "p").series] == ["a", "new"]


def test_a_failed_migration_changes_nothing(database_url):
    with closing(Database(database_url, as_found=True)) as database:
        with database.writing("test") as connection:
            connection.exec_driver_sql("CREATE VIEW tokens AS SELECT 1")  # In the first revision's way.
        with pytest.raises(Exception, match="already exists"):
            open_store(database_url)
        with database.reading() as connection:
            assert sa.inspect(connection).get_table_names() == []
