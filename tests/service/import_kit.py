"""Small files in every format that poolbench imports, and a way to read them."""

import json
from statistics import median

from poolservice.importers.batch import open_batch
from poolservice.importers.options import checked_options
from poolservice.importers.sources import LOCAL_LIMITS
from poolservice.importers.storing import add_imported
from poolservice.measurements import format_params

START_MS = 1_700_000_000_000
HOUR_MS = 3_600_000
ASV_COLUMNS = ["result", "params", "version", "started_at", "samples"]


def sha(number):
    """Commits whose alphabetical order says nothing of their age."""
    return f"{(number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC8341082276B % 16**40:040x}"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1, ensure_ascii=False)
    path.write_bytes(text.encode(errors="backslashreplace") if isinstance(text, str) else text)
    return path


def read(*paths, store=None, **given):
    """Return the runs and the report."""
    options = checked_options(**{"project": "p", "commit": sha(0), **given})
    with open_batch(options, LOCAL_LIMITS) as batch:
        for path in paths:
            batch.read_path(path)
        if store:
            batch.report.created = add_imported(store, batch.runs())
        return list(batch.runs()), batch.report


def label(result):
    return f"{result.name} {format_params(dict(sorted(result.params.items())))}".strip()


def by_label(runs):
    return {label(result): result for run in runs for result in run.results}


def values(runs):
    """Return each case's median, to the store's precision, or its status."""
    return {
        name: float(f"{median(map(median, result.samples)):.7g}") if result.samples else result.status
        for name, result in by_label(runs).items()
    }


def google(*rows, **context):
    entries = [{"iterations": 1000, "time_unit": "ns", **row} for row in rows]
    return {"context": {"host_name": "lab-1", "num_cpus": 8, **context}, "benchmarks": entries}


def pytest_report(*benchmarks, **commit):
    return {
        "machine_info": {
            "node": "lab-1",
            "python_version": "3.12.1",
            "cpu": {"brand_raw": "Xeon", "count": 4},
        },
        "commit_info": {"id": sha(1), "time": "2027-01-02T03:04:05+01:00", "branch": "main", **commit},
        "benchmarks": list(benchmarks),
    }


def nvbench_state(seconds, device=0, **axes):
    tags = {"nv/cold/time/cpu/mean": 9, "nv/cold/time/gpu/mean": seconds, "nv/batch/time/gpu/mean": 7}
    tags["nv/cold/bw/global/bytes_per_second"] = 1e9
    kinds = {int: "int64", float: "float64", str: "string"}
    return {
        "device": device,
        "axis_values": [{"name": axis, "type": kinds[type(v)], "value": str(v)} for axis, v in axes.items()],
        "summaries": [
            {"tag": tag, "data": [{"name": "value", "type": "float64", "value": str(value)}]}
            for tag, value in tags.items()
        ],
    }


def nvbench(*states):
    return {
        "meta": {"version": {"nvbench": {"git_sha": sha(9)}}},
        "devices": [{"id": 0, "name": "H100"}, {"id": 1, "name": "A100"}, {"id": 2, "name": "H100"}],
        "benchmarks": [{"name": "pool", "states": list(states)}],
    }


def asv_file(commit, results, hours=0, env="py3.12"):
    return {
        "commit_hash": commit,
        "env_name": env,
        "date": START_MS + hours * HOUR_MS,
        "params": {"machine": "lab-1", "os": "Linux 6.8"},
        "python": "3.12",
        "result_columns": ASV_COLUMNS,
        "results": results,
        "version": 2,
    }


def write_asv(folder, times, commits=None):
    """Write a results folder with a commit for each time. Only `n=1` follows them."""
    index = {"pool.time_max": {"param_names": ["n"], "params": [], "unit": "seconds", "version": "v1"}}
    write(folder / "benchmarks.json", {**index, "version": 2})
    write(folder / "lab-1/machine.json", {"machine": "lab-1", "version": 1})
    for hours, time in enumerate(times):
        commit = commits[hours] if commits else sha(hours)
        results = {"pool.time_max": [[time, 2 + hours % 3 / 100], [["1", "2"]], "v1"]}
        write(folder / f"lab-1/{commit[:8]}-py3.12.json", asv_file(commit, results, hours))
    return folder


def action_entry(number, benches, tool="cargo", page="commit"):
    commit = {
        "id": sha(number),
        "message": f"Change {number}\n\nWhy.",
        "timestamp": (START_MS + number * HOUR_MS) // 1000,
        "url": f"https://github.com/team/pools/{page}/{sha(number)}",
    }
    listed = [{"name": name, "value": value, "unit": unit} for name, value, unit in benches]
    return {"commit": commit, "date": START_MS + number * HOUR_MS + 600_000, "tool": tool, "benches": listed}


def data_js(entries, suite="Benchmark"):
    return "window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 1, "entries": {suite: entries}}, indent=1)


def pytorch_record(metric, samples, **more):
    return {
        "benchmark": {"name": "layers", "dtype": "float16", "extra_info": {"description": "A long loop"}},
        "model": {"name": "pool", "backend": "inductor"},
        "metric": {"name": metric, "benchmark_values": samples, "target_value": 99},
        **more,
    }


GOOGLE_CSV = """2027-01-02T03:04:05+01:00
Running ./bench
Run on (8 X 2600 MHz CPU s)
CPU Caches:
  L1 Data 32 KiB (x4)
  L3 Unified 12288 KiB (x1)
name,iterations,real_time,cpu_time,time_unit,label,error_occurred,error_message
"pool<int,long>/n:64",100,1250.5,1249.25,us,,,
"broken",,,,,,true,"no, input"
"""
PLAIN_CSV = """name,size,time_ms,commit_date
pool,1024,1250.5,2027-01-02T03:04:05Z
pool,2048,0.125,2027-01-02T03:04:05Z
caf\u00e9,16,3.5,2027-01-02T03:04:05Z
"""
# Format, content and values.
SAMPLES = [
    ("google-benchmark", google({"name": "caf\u00e9/8", "real_time": 12.5}), {"caf\u00e9 arg0=8": 12.5e-9}),
    ("google-benchmark-csv", GOOGLE_CSV, {"pool<int,long> n=64": 1.2505e-3, "broken": "failed"}),
    (
        "pytest-benchmark",
        pytest_report({"fullname": "a.py::test[1k]", "params": {"n": 1000}, "stats": {"median": 0.5}}),
        {"a.py::test n=1000": 0.5},
    ),
    ("nvbench", nvbench(nvbench_state(0.002, Size=256)), {"pool Size=256": 0.002}),
    ("asv", asv_file(sha(0), {"a.time_x": [[0.25], []]}), {"a.time_x": 0.25}),
    (
        "pytorch-v3",
        [pytorch_record("lag (ms)", [2, 4, 3])],
        {"pool benchmark=layers float16 metric=lag (ms)": 0.003},
    ),
    ("bencher", {"pool": {"latency": {"value": 55.5, "lower_value": 1}}}, {"pool measure=latency": 55.5e-9}),
    (
        "github-action-benchmark",
        [{"name": "pool", "unit": "ms", "value": 1.5, "range": "5%"}],
        {"pool": 0.0015},
    ),
    ("github-action-benchmark", data_js([action_entry(0, [("pool", 7, "ns/iter")])]), {"pool": 7e-9}),
    ("csv", PLAIN_CSV, {"pool size=1024": 1.2505, "pool size=2048": 0.000125, "caf\u00e9 size=16": 0.0035}),
]
