"""Time the service over HTTP on a busy team's data, and again on ten times as much.

    python benchmarks/service_speed.py --db URL [--stage usual|tenfold]

URL is an empty database. Filling is kept apart from timing, and a second call skips what is filled.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha1
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import numpy as np
import sqlalchemy as sa

from poolservice.run_format import parse_run
from poolservice.store import Store, open_store, schema

WIDE, NARROW = 16_000, 1_000  # Cases in a run.
# For each stage: the machines, and each one's cases and commits.
STAGES = {
    "usual": [("wide", WIDE, range(970, 1000), 30), ("long", NARROW, range(1000), 40)],
    "tenfold": [
        (f"other {number}", 4150, range(1000 + 130 * number, 1130 + 130 * number), 1) for number in range(20)
    ]
    + [("long", NARROW, range(-2500, 0), 1)],
}


def sha(commit: int) -> str:
    return sha1(str(commit).encode()).hexdigest()


def run_body(machine: str, commit: int, cases: int) -> bytes:
    """Return a run whose results have 20 samples in 5 processes."""
    rng = np.random.default_rng(abs(commit))
    samples = 1e-4 * np.exp(rng.normal(0, 0.01, (cases, 5, 1)) + rng.normal(0, 0.002, (cases, 5, 4)))
    results = [
        {
            "name": "max_pool2d",
            "impl": "mine",
            "params": {"shape": f"8x{index // 4}x56x56", "dtype": f"type{index % 4}", "kernel_size": 3},
            "samples": found,
        }
        for index, found in enumerate(samples.round(10).tolist())
    ]
    told = {"sha": sha(commit), "parents": [sha(commit - 1)], "branch": "main", "subject": f"Change {commit}"}
    run = {"id": uuid.uuid4().hex, "project": "p", "machine": {"name": machine}, "results": results}
    return json.dumps(run | {"commit": told | {"time": 1.7e9 + 3600 * commit}}).encode()


def fill(store: Store, machine: str, cases: int, commits: range, uploads: int) -> None:
    """Upload some runs, and let the database copy them to the older commits, which is ten times as fast."""
    with store.reader() as reader:
        joined = sa.select(schema.runs.c.sha, schema.runs.c.id).join(schema.machines)
        stored = dict(reader.connection.execute(joined.where(schema.machines.c.name == machine)).all())
    for age, commit in enumerate(reversed(commits)):
        if sha(commit) in stored:
            continue
        store.add_run(parse_run(run_body(machine, commit, cases if age < uploads else 1)))
        with store.database.writing("project p") as connection:
            stored[sha(commit)] = run_id = connection.scalar(sa.select(sa.func.max(schema.runs.c.id)))
            for table in (schema.results, schema.run_medians) if age >= uploads else ():
                connection.execute(sa.delete(table).filter_by(run_id=run_id))
                copy = sa.select(sa.literal(run_id), *list(table.c)[1:])
                copy = copy.where(table.c.run_id == stored[sha(commits[-1 - age % uploads])])
                connection.execute(sa.insert(table).from_select(table.c.keys(), copy))
            connection.execute(sa.update(schema.runs).filter_by(id=run_id).values(result_count=cases))


@contextmanager
def served(url: str, token: str) -> Iterator[tuple[int, httpx.Client]]:
    command = [sys.executable, "-m", "poolbench", "serve", "--port", "0", "--db", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=f"{address}/api/v1", headers=headers, timeout=300) as client:
                yield server.pid, client
        finally:
            server.terminate()


def seconds(request: Callable[..., httpx.Response], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    request(*arguments, **options).raise_for_status()
    return time.perf_counter() - start


def comparison(machine: str, commit: int) -> str:
    return f"compare?project=p&machine={machine}&head={sha(commit)}"


def history(index: int) -> str:
    return f"history?project=p&machine=long&param=shape=8x{index}x56x56&param=dtype=type0"


def time_requests(client: httpx.Client) -> None:
    """Each request is new to the server, so no cache of answers helps."""

    def show(label: str, times: list[float]) -> None:
        print(f"{label}: {1000 * median(times):,.1f} ms", flush=True)

    show("first request after the start", [seconds(client.get, comparison("long", 980))])
    # The search for alerts would otherwise run beside the timed requests.
    show("alerts brought up to date", [seconds(client.get, "alerts?project=p&limit=0")])
    for label, last in (("comparison of 1,000 cases", 965), ("the same, beside 16,000 others", 1000)):
        show(label, [seconds(client.get, comparison("long", n)) for n in range(last - 15, last)])
    show("comparison of 16,000 cases", [seconds(client.get, comparison("wide", n)) for n in range(995, 1000)])
    show("history of 1,000 commits", [seconds(client.get, history(index)) for index in range(NARROW // 4)])
    bodies = [run_body("long", 900, NARROW) for _ in range(21)]
    uploads = [seconds(client.post, "runs", content=body) for body in bodies]
    print(f"ingest: {NARROW / median(uploads):,.0f} results a second", flush=True)
    for label, paths in (("comparison", lambda n: comparison("long", 970 + n)), ("history", history)):
        times = []
        for number in range(5):
            client.post("runs", content=run_body("long", 900, NARROW)).raise_for_status()
            times.append(seconds(client.get, paths(number)))
        show(f"{label} right after an upload", times)


def load(client: httpx.Client, pid: int, duration_s: float) -> None:
    """8 writers and 32 readers, a quarter of whom ask for comparisons of 16,000 cases."""
    body = run_body("long", 900, NARROW)
    run_id = json.loads(body)["id"].encode()
    over = threading.Event()

    def work(number: int) -> list[int]:
        rng, statuses = np.random.default_rng(number), []
        while not over.is_set():
            if number < 8:
                reply = client.post("runs", content=body.replace(run_id, uuid.uuid4().hex.encode()))
            else:
                commit = int(rng.integers(990, 1000))
                paths = (comparison("wide", commit), comparison("long", commit), history(commit % 250))
                reply = client.get((*paths, "series?project=p")[number % 4])
            statuses.append(reply.status_code)
        return statuses

    threading.Timer(duration_s, over.set).start()
    with ThreadPoolExecutor(40) as pool:
        statuses = [status for found in pool.map(work, range(40)) for status in found]
    peak_mb = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    errors = sum(status >= 400 for status in statuses)
    print(f"8 writers, 32 readers: {len(statuses)} requests, {errors} errors, {peak_mb:.0f} MB at most")


def show_size(store: Store) -> None:
    with store.reader() as reader:
        ask = reader.connection.scalar
        if reader.connection.dialect.name == "sqlite":
            size = ask(sa.text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"))
        else:
            size = ask(sa.text("SELECT pg_database_size(current_database())"))
        results = ask(sa.select(sa.func.sum(schema.runs.c.result_count)))
        series = ask(sa.select(sa.func.count()).select_from(schema.series))
    print(f"{results:,} results of {series:,} series, {size / results:.0f} bytes each")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--db", required=True)
    parser.add_argument("--stage", choices=STAGES, action="append", help="Default: both, in turn.")
    parser.add_argument("--only", choices=("fill", "time", "load"))
    parser.add_argument("--load-seconds", type=float, default=15)
    options = parser.parse_args()
    with open_store(options.db) as store:
        for stage in options.stage or STAGES:
            for part in STAGES[stage] if options.only in (None, "fill") else ():
                fill(store, *part)
            show_size(store)
            if options.only != "fill":
                with served(options.db, store.create_token("benchmark")) as (pid, client):
                    if options.only != "load":
                        time_requests(client)
                    if options.only != "time":
                        load(client, pid, options.load_seconds)


if __name__ == "__main__":
    main()
