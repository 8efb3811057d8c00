"""Time the dashboard at PyTorch's scale: the server's answers, and the pages in Chromium.

    python benchmarks/page_speed.py --db URL [--only fill|server|browser] [--cases 16000]

URL is an empty database. It gets 1,000 commits, of which the last 30 have every case, each beside torch.
A second call skips what is filled.
"""

import argparse
import json
import shutil
from itertools import islice, product
from statistics import median

import httpx
import numpy as np
from playwright.sync_api import Page, sync_playwright

from poolservice.alerts import list_alerts
from poolservice.run_format import parse_run
from poolservice.store import Store, open_store
from service_speed import seconds, served, sha

COMMITS, FULL_COMMITS, CASES_OF_OLD_COMMITS = 1000, 30, 16
PAGES = {
    "Overview": "/?project=p",
    "Commits": "/commits?project=p",
    "Compare": "/compare?project=p",
    "Compare, filtered and sorted": "/compare?project=p&noise=1&only=pass=forward&q=x56&sort=-head",
    "Series, the list": "/series?project=p",
    "Series, 1,000 commits": "/series?project=p&id=1",
    "Series, 4 dtypes overlaid": "/series?project=p&id=1&overlay=dtype",
    "Samples": "/samples?project=p&id=1",
    "Kernels": "/kernels?project=p",
    "Alerts": "/alerts?project=p",
}
# Shown: painted and parsed. Finished: its chart drawn too, and no long task left that would hold up a click.
WATCH = """
window.busyUntil = 0;
new PerformanceObserver((tasks) => tasks.getEntries().forEach((task) => {
  window.busyUntil = task.startTime + task.duration;
})).observe({type: "longtask", buffered: true});
new MutationObserver(() => { window.drawnAt = performance.now(); })
  .observe(document, {subtree: true, attributeFilter: ["data-drawn"]});
"""
TIMES = """() => {
  const [paint] = performance.getEntriesByName("first-contentful-paint");
  const [page] = performance.getEntriesByType("navigation");
  return [Math.max(paint.startTime, page.domContentLoadedEventEnd), window.busyUntil, window.drawnAt ?? 0];
}"""


def run_body(commit: int, count: int) -> str:
    """bfloat16 channels_last gets slower at commit 500 and 990, and again at the last."""
    dtypes, layouts = ("bfloat16", "float16", "float32", "float64"), ("channels_last", "contiguous")
    axes = product(range(count), range(14), ("forward", "backward"), layouts, dtypes)
    noise = np.exp(np.random.default_rng(commit).normal(0, 0.008, (count, 2, 3, 4)))
    slowdown = 1.2 ** sum(commit >= step for step in (500, 990, COMMITS - 1))
    results = []
    for number, (size, op, direction, layout, dtype) in enumerate(islice(axes, count)):
        params = {"shape": f"8x{size + 1}x56x56", "dtype": dtype, "layout": layout, "pass": direction}
        params |= {"threads": 1, "kernel_size": 3, "stride": 2, "padding": 1}
        case = {"name": f"pool{op}", "params": params, "bytes_moved": 10**5 * (size + 1) * (1 + number % 4)}
        time = 1e-5 * (size + 1) * (1 + number % 7)
        own = time * (slowdown if (dtype, layout) == (dtypes[0], layouts[0]) else 1)
        for impl, samples in (("mine", own * noise[number, 0]), ("torch", 5 * time * noise[number, 1])):
            results.append(case | {"impl": impl, "samples": samples.round(10).tolist()})
    told = {"sha": sha(commit), "parents": [sha(commit - 1)], "branch": "main", "subject": f"Change {commit}"}
    run = {"id": str(commit), "project": "p", "machine": {"name": "ci", "copy_bytes_per_s": 3e10}}
    return json.dumps(run | {"commit": told | {"time": 1.7e9 + 3600 * commit}, "results": results})


def fill(store: Store, cases: int) -> None:
    with store.reader() as reader:
        stored = sum(len(reader.runs(project)) for project in reader.projects())
    for commit in range(stored, COMMITS):
        is_full = commit >= COMMITS - FULL_COMMITS
        store.add_run(parse_run(run_body(commit, cases if is_full else CASES_OF_OLD_COMMITS)))
    list_alerts(store, "p")  # Or the detector would run beside the timing.


def time_server(client: httpx.Client) -> None:
    # An old, small commit makes the server load its code and templates, and computes nothing that is timed.
    start = sum(seconds(client.get, f"{path}?head={sha(100)}") for path in ("/compare", "/kernels"))
    print(f"the first two requests after the start: {1000 * start:,.0f} ms")
    for label, path in PAGES.items():
        if label == "Compare":
            spent = seconds(client.get, "/api/v1/compare?project=p&head=main&limit=1")
            print(f"computing the comparison: {1000 * spent:,.0f} ms")
        first, *later = (1000 * seconds(client.get, path) for _ in range(4))
        print(f"{label}: first view {first:,.0f} ms, later {median(later):,.0f} ms", flush=True)


def load(tab: Page, path: str) -> str:
    tab.goto(path)
    if tab.locator(".chart").count():
        tab.wait_for_selector("[data-drawn]")
    tab.wait_for_function("performance.getEntriesByName('first-contentful-paint').length", polling=20)
    tab.wait_for_timeout(50)
    shown, busy_until, drawn = tab.evaluate(TIMES)
    return f"shown {shown:,.0f}, finished {max(shown, busy_until, drawn):,.0f} ms"


def time_browser(client: httpx.Client) -> None:
    for path in PAGES.values():
        client.get(path).raise_for_status()
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        # Last, the pages that ask the server for more verdicts, which would slow the others.
        for label, path in reversed(PAGES.items()):
            tab = chromium.new_page(base_url=str(client.base_url), bypass_csp=True)
            tab.add_init_script(WATCH)
            print(f"{label}: empty cache: {load(tab, path)}; again: {load(tab, path)}", flush=True)
            tab.close()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--db", required=True)
    parser.add_argument("--cases", type=int, default=16_000)
    parser.add_argument("--only", choices=("fill", "server", "browser"))
    options = parser.parse_args()
    with open_store(options.db) as store:
        fill(store, options.cases)
    if options.only != "fill":
        with served(options.db, "none") as (_, api), httpx.Client(timeout=60) as client:
            client.base_url = api.base_url.join("/")
            if options.only != "browser":
                time_server(client)
            if options.only != "server":
                time_browser(client)


if __name__ == "__main__":
    main()
