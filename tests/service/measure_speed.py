"""Time ingest, comparison, history and the page over HTTP: `python tests/service/measure_speed.py CASES`."""

import argparse
import json
import queue
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

import httpx
import numpy as np
from service_kit import document, sha

from pooldash.server import serve
from poolservice.store import open_store


def run_body(commit, cases):
    """Return a run whose results have 20 samples in 5 processes. A quarter slow at every 7th commit."""
    rng = np.random.default_rng(commit)
    levels = np.where(np.arange(cases) % 4, 1, 1.3 ** (commit // 7))[:, None, None] * 1e-4
    samples = levels * np.exp(rng.normal(0, 0.01, (cases, 5, 1)) + rng.normal(0, 0.002, (cases, 5, 4)))
    results = [
        {
            "name": "op",
            "params": {"shape": f"8x{index // 4}x56", "dtype": f"type{index % 4}"},
            "samples": found,
        }
        for index, found in enumerate(samples.round(10).tolist())
    ]
    return json.dumps(document(commit, commit - 1, results))


def seconds(request, *args, **options):
    start = time.perf_counter()
    request(*args, **options).raise_for_status()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int)
    parser.add_argument("--commits", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with open_store(f"sqlite:///{folder}/speed.db") as store:
            urls = queue.Queue()
            threading.Thread(target=lambda: serve(store, port=0, on_ready=urls.put), daemon=True).start()
            headers = {"Authorization": f"Bearer {store.create_token('speed')}"}
            client = httpx.Client(base_url=urls.get(), headers=headers, timeout=60)
            bodies = (run_body(commit, options.cases) for commit in range(options.commits))
            ingest = median(seconds(client.post, "/api/v1/runs", content=body) for body in bodies)
            print(f"ingest: {options.cases / ingest:,.0f} results a second")
            for label, path, repeats in [
                ("compare", f"/api/v1/compare?project=p&head={sha(options.commits - 1)}", 3),
                ("history of a series", "/api/v1/history?project=p&param=shape=8x0x56&param=dtype=type0", 3),
                ("page, first view", "/", 1),
                ("page, later views", "/", 5),
            ]:
                print(f"{label}: {1000 * median(seconds(client.get, path) for _ in range(repeats)):,.0f} ms")
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        print(f"disk: {size / options.cases / options.commits:.0f} bytes a result")


if __name__ == "__main__":
    main()
