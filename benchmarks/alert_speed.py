"""Time the alerts of one large machine over HTTP, and the uploads that arrive during the scan.

    python benchmarks/alert_speed.py --db URL [--series N] [--commits N]

URL is an empty database. To fill it quickly, the older runs get only their medians, which is all that the
detector reads. Three series slow down by 40% five commits before the end, and a fourth of all by 10% midway.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import httpx
import numpy as np
import sqlalchemy as sa

from poolservice.run_format import parse_run
from poolservice.store import Store, open_store, schema
from poolservice.store.packing import MEDIAN_RECORD

SHARD = 20_000


def document(project: str, commit: int, values: np.ndarray, first: int = 0) -> str:
    results = [
        {"name": f"op{n % 20}", "params": {"dtype": f"d{n // 20 % 4}", "size": n // 80}, "samples": [value]}
        for n, value in enumerate(values.tolist(), first)
    ]
    node = {
        "sha": f"{commit + 1:07x}".ljust(40, "0"),
        "parents": [f"{commit:07x}".ljust(40, "0")],
        "branch": "main",
    }
    run = {"id": str(uuid4()), "project": project, "commit": node, "machine": {"name": "ci"}}
    return json.dumps(run | {"results": results})


def fill(store: Store, series: int, commits: int) -> None:
    rng, numbers = np.random.default_rng(0), np.arange(series)
    for commit in range(commits):
        values = 1e-3 * np.exp(rng.standard_t(5, series) * 0.01)
        values[numbers // 20 % 4 == 1] *= 1.1 if commit >= commits // 2 else 1
        values[:3] *= 1.4 if commit >= commits - 5 else 1
        if commit in (0, commits - 1):
            for first in range(0, series, SHARD):
                store.add_run(parse_run(document("wide", commit, values[first : first + SHARD], first)))
            continue
        store.add_run(parse_run(document("wide", commit, values[:1])))
        records = np.rec.fromarrays([numbers + 1, values], dtype=MEDIAN_RECORD)
        latest = sa.select(sa.func.max(schema.runs.c.id)).scalar_subquery()
        with store.database.writing("benchmark") as connection:
            connection.execute(
                sa.update(schema.run_medians).filter_by(run_id=latest), {"medians": records.tobytes()}
            )


def timed(
    client: httpx.Client, method: str, path: str, body: str | None = None
) -> tuple[float, httpx.Response]:
    began = time.perf_counter()
    response = client.request(method, path, content=body).raise_for_status()
    return time.perf_counter() - began, response


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--db", required=True)
    parser.add_argument("--series", type=int, default=16_000)
    parser.add_argument("--commits", type=int, default=200)
    options = parser.parse_args()
    with open_store(options.db) as store:
        fill(store, options.series, options.commits)
        headers = {"Authorization": f"Bearer {store.create_token('benchmark', all_projects=True)}"}

    command = [sys.executable, "-m", "poolbench", "serve", "--port", "0", "--db", options.db]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            client = httpx.Client(base_url=f"{address}/api/v1", headers=headers, timeout=600)

            def upload() -> float:
                time.sleep(0.3)
                return 1000 * timed(client, "POST", "runs", document("other", 0, np.ones(1000)))[0]

            upload()  # The first creates its series.
            with ThreadPoolExecutor(1) as pool:
                scan, during = pool.submit(timed, client, "GET", "alerts?project=wide"), []
                while not scan.done():
                    during.append(upload())
            seconds, response = scan.result()
            print(
                f"first read: {seconds:.1f} s; cases {[len(a['cases']) for a in response.json()['alerts']]}"
            )
            for query in ("", "&cases=10"):
                seconds, _ = timed(client, "GET", f"alerts?project=wide{query}")
                print(f"next read{query}: {1000 * seconds:.0f} ms")
            for title, times in (("during the scan", during), ("after it", [upload() for _ in range(5)])):
                print(f"1,000 results {title}: median {np.median(times):.0f}, worst {max(times):.0f} ms")
            status = Path(f"/proc/{server.pid}/status").read_text()
            print(f"the server's peak memory: {int(status.split('VmHWM:')[1].split()[0]) / 1024:.0f} MB")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
