"""Seeded run documents for the service's tests. Times are given in microseconds."""

import json
import zlib
from hashlib import sha1
from itertools import count

import numpy as np

from poolservice.browsing import Selection
from poolservice.catalog import catalog_of
from poolservice.compare.stored import compare_commits
from poolservice.history import History, histories
from poolservice.run_format import parse_run

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'&"
_run_numbers = count()


def sha(label):
    return sha1(str(label).encode()).hexdigest()


def result(name, time_us, *, seed=0, noise=0.01, processes=5, impl="mine", **fields):
    rng = np.random.default_rng(zlib.crc32(repr((seed, name, impl, fields.get("params"))).encode()))
    levels = time_us * 1e-6 * np.exp(rng.normal(0, noise, (processes, 1)))
    samples = levels * np.exp(rng.normal(0, 0.002, (processes, 3)))
    return {"name": name, "impl": impl, "samples": samples.tolist(), **fields}


def side(label, parent, cases, *, branch="main", seed=None, **result_fields):
    """`cases` is a list of results, a time for each name, or the time of the one case `a`."""
    if not isinstance(cases, list):
        times = cases if isinstance(cases, dict) else {"a": cases}
        cases = [result(name, time, seed=seed or label, **result_fields) for name, time in times.items()]
    parents = [] if parent is None else parent if isinstance(parent, list) else [parent]
    commit = {"sha": sha(label), "parents": [sha(found) for found in parents], "branch": branch}
    return {"commit": commit | {"subject": f"Commit {label}"}, "results": cases}


def document(
    label, parent, cases, *, branch="main", seed=None, noise=0.01, processes=5, ancestors=(), **fields
):
    return {
        "format": 1,
        "id": f"run-{next(_run_numbers)}",
        "project": "p",
        "machine": {"name": "ci", "device": "cpu"},
        "ancestors": [{"sha": sha(child), "parents": [sha(its_parent)]} for child, its_parent in ancestors],
        **side(label, parent, cases, branch=branch, seed=seed, noise=noise, processes=processes),
        **fields,
    }


def as_run(sent):
    return parse_run(json.dumps(sent))


def add(store, *args, **fields):
    run = as_run(document(*args, **fields))
    store.add_run(run)
    return run


def compare(store, head, base=None, **options):
    return compare_commits(store, "p", sha(head), None if base is None else sha(base), **options)


def read_history(store, project, *, head=None, archived=False, **selection):
    with store.reader() as reader:
        catalog = catalog_of(reader, project)
        wanted = Selection(**selection).series(reader, catalog, archived)
        return History(project=project, total=len(wanted), series=histories(reader, catalog, wanted, head))


def verdicts(comparison):
    return {case.name: case.verdict for case in comparison.cases}


def matrix(seed, *, slowdown=1.0):
    """24 pooling cases beside torch. `slowdown` hits the 6 that are bfloat16 and channels_last."""
    results = []
    for index, shape in enumerate(
        ["8x64x112x112", "1x64x224x224", "8x256x20x20", "4x128x57x57", "1x3x7x7", "2x64x56x56"]
    ):
        for dtype in ("float32", "bfloat16"):
            for layout in ("contiguous", "channels_last"):
                params = {"shape": shape, "dtype": dtype, "layout": layout, "kernel_size": 3, "stride": 2}
                time_us = 2000 / (1 + index) ** 2
                shared = {"params": params, "seed": seed, "bytes_moved": int(time_us * 8000)}
                factor = slowdown if (dtype, layout) == ("bfloat16", "channels_last") else 1
                command = f"poolbench run -k '{shape} {dtype} {layout}'"
                results.append(result("max_pool2d", time_us * factor, reproduce=command, **shared))
                results.append(result("max_pool2d", time_us * 6, impl="torch", **shared))
    return results
