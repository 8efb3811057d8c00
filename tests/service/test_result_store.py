import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st
from service_kit import add, as_run, document, matrix, result

from poolservice.errors import Conflict, InvalidInput, Unavailable
from poolservice.measurements import format_value, measurements
from poolservice.run_format import parse_run
from poolservice.store import ingest, open_store, schema
from poolservice.store.database import Database, newest_revision
from poolservice.store.packing import SampleTable, unpack_samples


def stored_runs(store):
    with store.reader() as reader:
        return [run for project in reader.projects() for run in reader.runs(project)]


def test_the_migrations_match_the_schema(database_url):
    with closing(Database(database_url)) as database, database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == newest_revision()


def test_a_newer_database_is_refused(store, database_url):
    with closing(Database(database_url)) as database, database.writing("test") as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Unavailable, match="upgrade poolbench"):
        open_store(database_url)


def test_bad_databases_are_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    with pytest.raises(Unavailable, match="not a database"):
        open_store(f"sqlite:///{tmp_path}/notes.txt")
    for url in ("results.db", "mysql:///results", "sqlite://"):
        with pytest.raises(InvalidInput, match="database URL"):
            open_store(url)


def test_a_result_comes_back_as_it_was_sent(store):
    details = {"bytes_moved": 2**40, "peak_memory_bytes": 7, "clocks": {"sm_mhz": 1980.0}, "reproduce": "é"}
    sent = {"name": "a", "params": {"k": [3, 3], "on": True}, "samples": [[0.5, 0.25], [2.0]], **details}
    run = add(store, 1, None, [sent])
    with store.reader() as reader:
        assert list(reader.results(stored_runs(store)[0].id).values()) == run.results


def test_the_same_id_must_have_the_same_content(store):
    sent = document(1, None, matrix(1))
    assert store.add_run(as_run(sent)) is True
    assert store.add_run(as_run(sent | {"results": sent["results"][::-1]})) is False
    assert store.add_run(parse_run(as_run(sent).to_json())) is False
    for change in ({"results": matrix(2)}, {"dirty": True}):
        with pytest.raises(Conflict, match="other content"):
            store.add_run(as_run(sent | change))
    assert len(stored_runs(store)) == 1


def test_an_interrupted_run_leaves_nothing(store, monkeypatch):
    def interrupt(*_arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(ingest, "pack_medians", interrupt)
    with pytest.raises(KeyboardInterrupt):
        add(store, 1, None, 100)
    with store.reader() as reader:
        assert reader.projects() == []


def test_writers_that_open_a_new_database_at_once_store_each_run_once(database_url):
    runs = [as_run(document(n, n - 1, matrix(n))) for n in range(4)]

    def upload(run):
        with open_store(database_url) as store:
            return store.add_run(run)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(upload, runs * 2)) == 4


def test_a_large_run_stays_under_the_oldest_limit_on_parameters(database_url):
    def lower_limit(connection, _record):
        if isinstance(connection, sqlite3.Connection):
            connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    sa.event.listen(sa.Engine, "connect", lower_limit)
    try:
        with open_store(database_url) as store:
            add(store, 1, None, [{"name": str(n), "samples": [1]} for n in range(1500)])
            assert stored_runs(store)[0].result_count == 1500
    finally:
        sa.event.remove(sa.Engine, "connect", lower_limit)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.lists(st.floats(1e-24, 1e24), min_size=1, max_size=8), max_size=5), max_size=4))
def test_packing_keeps_seven_digits(results):
    packed = SampleTable.of(results).packed()
    for blob, samples in zip(packed, results, strict=True):
        assert unpack_samples(blob) == [pytest.approx(p, rel=1e-7, abs=0) for p in samples]
    table = SampleTable.unpacked(packed)
    assert table.packed() == packed
    medians = [median(process) for samples in results for process in samples]
    assert table.medians().tolist() == pytest.approx(medians, rel=1e-7, abs=0)


def test_measurements_relate_a_time_to_the_machine_and_to_torch():
    mine = {"name": "a", "impl": "mine", "unit": "ms", "samples": [[2, 2, 9], [1], [3]], "bytes_moved": 10**7}
    results = [mine, result("a", 8000, impl="torch", noise=0, status="wrong")]
    run = as_run(document(1, None, results, machine={"name": "ci", "copy_bytes_per_s": 1e10}))
    (row,) = measurements(run.results, run.machine)
    assert (row.value, row.gb_per_s, row.share_of_copy) == pytest.approx((0.002, 5, 0.5))
    assert (row.speedup_over_torch, row.torch_error) == (pytest.approx(4, rel=0.01), "wrong")
    assert list(map(format_value, (0.002, 9.9999e-4, 1.234e-4, 5e-9))) == [
        "2.00 ms",
        "1.00 ms",
        "123 µs",
        "5.00 ns",
    ]


def test_storing_and_pairing_load_nothing_heavy(store, database_url):
    script = (
        "import sys, poolservice.compare.pair, poolservice.compare.stored, poolservice.store as store;"
        "store.open_store(sys.argv[1]); print({'scipy', 'fastapi', 'alembic', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, database_url], text=True) == "set()\n"
