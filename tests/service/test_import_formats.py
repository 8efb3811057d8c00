"""What each format's files mean."""

import json
from datetime import UTC, datetime
from statistics import median

import pytest
from import_kit import (
    GOOGLE_CSV,
    SAMPLES,
    action_entry,
    asv_file,
    by_label,
    data_js,
    google,
    nvbench,
    nvbench_state,
    pytest_report,
    pytorch_record,
    read,
    sha,
    values,
    write,
)

from poolservice.compare.stored import compare_commits
from poolservice.errors import InvalidInput
from poolservice.importers.units import is_rate, seconds_per
from poolservice.run_format import param_text
from poolservice.store import open_store


@pytest.fixture
def imported(tmp_path):
    return lambda content, name="results", **given: read(write(tmp_path / name, content), **given)


@pytest.mark.parametrize(("format", "content", "expected"), SAMPLES)
def test_the_format_is_told_from_the_content_or_named(imported, format, content, expected):
    runs, report = imported(content)
    assert (report.files, values(runs)) == ({format: 1}, expected)
    assert imported(content, format=format)[0] == runs
    with pytest.raises(InvalidInput, match="results: "):
        imported(content, format="poolbench")


def test_real_files_give_the_expected_figures(shared_folder):
    for entry in json.loads((shared_folder / "formats/expected.json").read_text()):
        runs, report = read(shared_folder / "formats" / entry["file"])
        timed = [(run, result) for run in runs for result in run.results if result.status == "ok"]
        counts = len(timed), sum(result.unit != "s" for _, result in timed), report.failed + report.left_out
        assert counts == (entry["results"], entry["non_time"], entry["no_value"]), entry["file"]
        assert report.files == {entry["format"]: 1}
        if probe := entry["probe"]:
            [result] = [result for run, result in timed if _is_probed(probe, run, result)]
            [samples] = result.samples
            assert median(samples) == pytest.approx(probe.get("seconds") or probe["value"], rel=1e-6)
            assert (result.unit, len(samples)) == (probe.get("unit", "s"), probe.get("samples", len(samples)))


def _is_probed(probe, run, result):
    written = "/".join(
        [result.name, *(str(v) for axis, v in result.params.items() if axis.startswith("arg"))]
    )
    params = probe.get("params", {}) | ({"measure": probe["measure"]} if "measure" in probe else {})
    return (
        probe["name_contains"] in written
        and all(param_text(result.params.get(axis)) == str(value) for axis, value in params.items())
        and probe.get("device") in (None, run.machine.device)
        and probe.get("commit") in (None, run.commit.sha)
    )


def test_two_real_nvbench_runs_of_the_same_code_flag_nothing(shared_folder, tmp_path):
    with open_store(f"sqlite:///{tmp_path}/results.db") as store:
        read(shared_folder / "formats/nvbench/test_ref.json.gz", store=store, commit=sha(1))
        read(shared_folder / "formats/nvbench/test_cmp.json.gz", store=store, commit=sha(2))
        comparison = compare_commits(store, "p", sha(2))
    assert (comparison.base.sha, len(comparison.cases)) == (sha(1), 88)
    assert {case.verdict for case in comparison.cases} <= {"unchanged", "inconclusive"}


def test_google_names_become_axes_without_run_options(imported):
    names = ("copy/size:1024/2/min_time:0.010/real_time/threads:4", "Fixture/sum/small/-3", "ns::f<a::b>")
    twins = ("empty/iterations:10", "empty/iterations:1000")
    runs, _ = imported(google(*({"name": name, "real_time": 1} for name in names + twins)))
    assert [(result.name, result.params) for result in runs[0].results] == [
        ("copy", {"size": 1024, "arg1": 2, "threads": 4}),
        ("Fixture/sum/small", {"arg0": -3}),
        ("ns::f<a::b>", {}),
        ("empty", {"options": "iterations:10"}),
        ("empty", {"options": "iterations:1000"}),
    ]


@pytest.mark.parametrize("has_run_type", [True, False])
def test_google_repetitions_are_one_process_and_aggregates_are_no_samples(imported, has_run_type):
    def entry(name, time, aggregate=None):
        told = (
            {"run_name": name, "run_type": "aggregate" if aggregate else "iteration"} if has_run_type else {}
        )
        if aggregate:
            return {
                "name": f"{name}_{aggregate}",
                "real_time": time,
                "time_unit": "s",
                "iterations": 3,
                **told,
            }
        return {"name": name, "real_time": time, "time_unit": "s", **told}

    statistics = {"mean": 7, "median": 5, "stddev": 1, "cv": 0.1, "max": 9}
    runs, _ = imported(
        google(
            *(entry("repeated", time) for time in (1, 3, 2)),
            *(
                entry(name, time, kind)
                for name in ("repeated", "summed")
                for kind, time in statistics.items()
            ),
            entry("fit", None, "BigO"),
            entry("pool", 4),
            entry("pool_mean", 6),
            entry("pool_median", 8),
        )
    )
    assert {name: result.samples for name, result in by_label(runs).items()} == {
        "repeated": [[1, 3, 2]],
        "summed": [[5]],
        "pool": [[4]],
        "pool_mean": [[6]],
        "pool_median": [[8]],
    }


def test_errors_and_impossible_times_fail_and_skips_are_reported(imported):
    runs, report = imported(
        google(
            {"name": "error", "real_time": 0, "error_occurred": True, "error_message": "no input"},
            {"name": "skip", "real_time": 0, "skipped": True},
            *({"name": f"t{time}", "real_time": time} for time in (0, -1, float("nan"), float("inf"))),
            *({"name": "IsNaN", "real_time": time, "time_unit": "us"} for time in (2, float("nan"))),
        )
    )
    assert values(runs) == {"IsNaN": 2e-6} | dict.fromkeys(("error", "t0", "t-1", "tnan", "tinf"), "failed")
    assert by_label(runs)["error"].error == "no input"
    assert (report.results, report.failed, report.left_out) == (1, 5, 1)
    assert [note.first.rpartition(" ")[2] for note in report.notes] == ["skip", "IsNaN"]


def test_google_csv_takes_appended_runs_and_skips(imported):
    runs, report = imported(
        GOOGLE_CSV + GOOGLE_CSV.replace("1250.5", "1252.5") + '"later",,,,,,false,"busy"\n'
    )
    assert by_label(runs)["pool<int,long> n=64"].samples == [pytest.approx([1.2505e-3, 1.2525e-3])]
    assert (report.left_out, runs[0].machine.name) == (1, "8 CPUs, L3 12288 KiB")


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("lab-1", "lab-1"),
        *((host, "8 CPUs") for host in ("fv-az12-345", "runnervmx1y2z", "0a1b2c3d4e5f", "ip-10-0-0-7")),
    ],
)
def test_a_host_name_that_lasts_one_job_gives_way_to_the_hardware(imported, host, name):
    [run], _ = imported(google({"name": "a", "real_time": 1}, host_name=host))
    assert run.machine.name == name


def test_pytest_samples_count_only_when_all_are_there(imported):
    stats = {"median": 2.0, "rounds": 3}
    runs, _ = imported(
        pytest_report(
            {"fullname": "a.py::whole", "stats": {**stats, "data": [1.0, 2.0, 9.0]}},
            {"fullname": "a.py::cut", "stats": {**stats, "data": [1.0, 9.0, "..."]}},
            {
                "fullname": "b.py::cut[max]",
                "params": {"f": "UNSERIALIZABLE[<f at 0x7f>]", "n": 1},
                "stats": stats,
            },
            *({"fullname": f"c.py::t[{id}]", "params": {"x": [1, 2]}, "stats": stats} for id in "ab"),
        )
    )
    assert {name: result.samples for name, result in by_label(runs).items()} == {
        "a.py::whole": [[1, 2, 9]],
        "a.py::cut": [[2]],
        "b.py::cut id=max n=1": [[2]],
        "c.py::t id=a x=[1,2]": [[2]],
        "c.py::t id=b x=[1,2]": [[2]],
    }


def test_commit_and_machine_come_from_the_file_and_options_override_them(imported):
    content = pytest_report({"fullname": "t", "stats": {"median": 1}}, dirty=True)
    [own], report = imported(content, commit=None)
    assert (own.commit.sha, own.commit.branch, own.machine.name, own.counts) == (
        sha(1),
        "main",
        "lab-1",
        False,
    )
    assert own.commit.time == datetime(2027, 1, 2, 2, 4, 5, tzinfo=UTC)
    assert "dirty" in report.notes[0].cause
    assert imported(content, commit=sha(1)[:8])[0] == [own]
    assert imported(content, commit=None, clean=True)[0][0].counts

    [other], _ = imported(content, commit=sha(2), parent=[sha(1)], machine="ci", device="H100")
    assert other.commit.model_dump(exclude_defaults=True) == {"sha": sha(2), "parents": [sha(1)]}
    assert (other.machine.name, other.machine.device, other.counts) == ("ci", "H100", True)
    with pytest.raises(InvalidInput, match="names no commit"):
        imported(pytest_report({"fullname": "t", "stats": {"median": 1}}, id="unversioned"), commit=None)


def test_nvbench_gives_a_run_for_each_model_of_gpu(imported):
    skipped = {
        **nvbench_state(1, T="I8"),
        "summaries": None,
        "is_skipped": True,
        "skip_reason": "No conversion",
    }
    thrown = {**skipped, "axis_values": None, "skip_reason": "Unexpected error: out of memory"}
    states = (nvbench_state(time, device, Wait=0.1 + 0.2, T="8") for device, time in enumerate((1, 5, 3)))
    (h100, a100), report = imported(nvbench(*states, skipped, thrown))
    assert (h100.machine.device, values([h100])) == ("H100", {"pool T=8 Wait=0.3": 2, "pool": "failed"})
    assert (a100.machine.device, values([a100])) == ("A100", {"pool T=8 Wait=0.3": 5})
    assert (a100.results[0].bytes_moved, a100.commit.sha, report.left_out) == (5e9, sha(0), 1)


def test_nvbench_before_its_json_had_a_version(imported):
    state = {
        "device": 0,
        "axis_values": {"Size": {"type": "int64", "value": "256"}},
        "summaries": {"Average GPU Time (Cold)": {"value": {"type": "float64", "value": "0.5"}}},
    }
    runs, _ = imported(nvbench() | {"benchmarks": [{"name": "pool", "states": {"Device=0 Size=2^8": state}}]})
    assert (runs[0].results[0].params, runs[0].results[0].samples) == ({"Size": 256}, [[0.5]])


def test_asv_rows_follow_the_product_of_their_parameters(imported, tmp_path):
    index = {
        "a.time_x": {"param_names": ["n", "mode"], "unit": "seconds", "version": "new"},
        "a.time_edited": {"param_names": ["n", "added"], "unit": "seconds", "version": "new"},
        "a.track_rate": {"unit": "rows/s"},
        "a.track_wait": {"unit": "ms"},
    }
    write(tmp_path / "benchmarks.json", {**index, "version": 2})
    results = {
        "a.time_x": [
            [1, None, float("nan"), 4],
            [["1", "2"], ["'a'", "None"]],
            "new",
            0,
            [[0.5, 1, 7], None, None, [9]],
        ],
        "a.time_edited": [[3], [["5"]], "old"],
        "a.time_broken": [None, [["1", "2"]]],
        "a.peakmem_x": [[2048], []],
        "a.track_rate": [[50], []],
        "a.track_wait": [[50], []],
        "a.track_likelihood": [[-2.5], []],
    }
    runs, report = imported(asv_file(sha(3), results), "lab-1/file.json", commit=None)
    found = by_label(runs)
    assert {name: (result.samples, result.unit, result.better) for name, result in found.items()} == {
        "a.time_x mode='a' n=1": ([[0.5, 1, 7]], "s", "lower"),
        "a.time_x mode=None n=1": ([], "s", "lower"),
        "a.time_x mode=None n=2": ([[4]], "s", "lower"),
        "a.time_edited param1=5 version=old": ([[3]], "s", "lower"),
        "a.time_broken param1=1": ([], "s", "lower"),
        "a.time_broken param1=2": ([], "s", "lower"),
        "a.peakmem_x": ([[2048]], "bytes", "lower"),
        "a.track_rate": ([[50]], "rows/s", "higher"),
        "a.track_wait": ([[0.05]], "s", "lower"),
    }
    assert (report.failed, report.left_out, {result.impl for result in found.values()}) == (3, 2, {"py3.12"})
    assert (runs[0].commit.sha, runs[0].commit.parents, runs[0].machine.name) == (sha(3), [], "lab-1")


def test_pytorch_lines_mix_records_lists_commits_and_devices(imported):
    config = {"config": json.dumps({"shape": "8x64", "device_arn": "arn:1"}), "device": "cuda", "std": 0.013}
    uploaded = {
        "head_sha": sha(5),
        "head_branch": "refs/heads/main",
        "runners": [{"name": "a", "gpu_info": "A100"}],
    }
    speedup = pytorch_record("speedup", [1.5], inputs={"x": {"dtype": "int8"}}, **uploaded)
    speedup["benchmark"]["extra_info"] |= config
    lines = [{}, [pytorch_record("peak_mem(mb)", [300]), {"repo": "a/b"}], speedup]
    (own, told), report = imported("\n".join(map(json.dumps, lines)), commit=sha(5))
    assert [(r.impl, r.unit, r.better) for run in (own, told) for r in run.results] == [
        ("inductor", "mb", "lower"),
        ("inductor", "speedup", "higher"),
    ]
    assert told.results[0].params == {
        **{"benchmark": "layers", "dtype": "float16", "metric": "speedup", "device": "cuda"},
        **{"config.shape": "8x64", "inputs.x.dtype": "int8"},
    }
    assert (told.commit.branch, told.machine.name, told.machine.device, report.left_out) == (
        "main",
        "a",
        "A100",
        2,
    )


def test_bencher_measures_have_their_own_units_and_a_count_may_be_zero(imported):
    measures = {"throughput": {"value": 5, "p99": 1}, "Final Bytes": {"value": 0}, "Build Time": {"value": 2}}
    runs, _ = imported({"pool": [{"parameters": {"n": 4}, "measures": measures}]})
    assert [(r.params, r.samples, r.unit, r.better) for r in runs[0].results] == [
        ({"n": 4, "measure": "throughput"}, [[5]], "ops/s", "higher"),
        ({"n": 4, "measure": "Final Bytes"}, [[0]], "Final Bytes", "lower"),
        ({"n": 4, "measure": "build-time"}, [[2]], "s", "lower"),
    ]


def test_a_direction_that_nothing_tells_must_be_given(imported):
    benches = [
        {"name": name, "unit": unit, "value": 1}
        for name, unit in (("t", "ms"), ("r", "req/s"), ("free", "MB"))
    ]

    def directions(*arguments, **given):
        return [result.better for result in imported(benches, *arguments, **given)[0][0].results]

    with pytest.raises(InvalidInput, match=r"free: nothing says whether more 'MB' is better.*--better"):
        directions()
    assert (
        directions(better=["higher"])
        == directions("customBiggerIsBetter.json")
        == ["lower", "higher", "higher"]
    )
    assert directions("customBiggerIsBetter.json", better=["lower"]) == ["lower", "higher", "lower"]
    assert directions(better=["higher", "REQ/*=lower", "t=higher"]) == ["higher", "lower", "higher"]


@pytest.mark.parametrize(
    ("tool", "benches", "expected"),
    [
        ("pytest", [("a.py::t[10]", 50, "iter/sec")], {"a.py::t id=10": (50, "iter/sec", "higher")}),
        ("customBiggerIsBetter", [("uptime", 2, "min")], {"uptime": (120, "s", "higher")}),
        ("jmh", [('a.B ( {"n":"5"} )', 7, "ops/ms")], {"a.B n=5": (7, "ops/ms", "higher")}),
        (
            "go",
            [("BenchmarkA/n=8", 1e9, "ns/op\t 0 B/op"), ("BenchmarkA/n=8 - allocs/op", 0, "allocs/op")],
            {"BenchmarkA n=8": (1, "s", "lower"), "BenchmarkA - allocs/op n=8": (0, "allocs/op", "lower")},
        ),
        (
            "googlecpp",
            [(f"BM/8_{kind}", time, "s/iter") for kind, time in (("mean", 3), ("median", 2), ("stddev", 1))],
            {"BM arg0=8": (2, "s", "lower")},
        ),
        (
            "cargo",
            [("a", 2, "s"), ("a", 64, "bytes")],
            {"a": (2, "s", "lower"), "a unit=bytes": (64, "bytes", "lower")},
        ),
    ],
)
def test_the_actions_tool_tells_direction_and_axes(imported, tool, benches, expected):
    runs, _ = imported(data_js([action_entry(0, benches, tool)]))
    assert {name: (r.samples[0][0], r.unit, r.better) for name, r in by_label(runs).items()} == expected


def test_a_history_keeps_its_commits_and_tells_pull_requests_apart(imported):
    entries = [action_entry(0, [("a", 1, "s")]), action_entry(1, [("a", 2, "s")], page="pull/29/commits")]
    (pushed, pulled), report = imported(data_js(entries, "Linux") + ";\n", commit=sha(7))
    assert (pushed.commit.sha, pushed.commit.branch, pushed.commit.subject) == (sha(0), None, "Change 0")
    assert (pulled.commit.branch, pulled.commit.time.timestamp()) == ("pull/29", entries[1]["date"] / 1000)
    assert (pushed.results[0].impl, pushed.repository) == ("Linux", "https://github.com/team/pools")
    assert "keeps its own commits" in report.notes[0].cause
    assert imported({"lastUpdate": 1, "entries": {"Linux": entries}})[0] == [pushed, pulled]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Benchmark,Time (µs)\na,2\na,4\n", {"a": ([[2e-6, 4e-6]], "s")}),
        ("name,B,H,S,bytes,time_s\na,1,2,3,4,5\n", {"a b=1 bytes=4 h=2 s=3": ([[5]], "s")}),
        ("name,time,value,unit\na,1700000000,5,s\n", {"a": ([[5]], "s")}),
        ("name,time_s_mean,time_s_std,Time (p99)\na,2,1,9\n", {"a": ([[2]], "s")}),
        ("name,metric,value\na,fwd_s,2\n", {"a metric=fwd_s": ([[2]], "s")}),
        ("name,process,seconds\na,1,2\na,2,4\na,1,3\n", {"a": ([[2, 3], [4]], "s")}),
        ("name,min_s,mean_s,median_s,stddev_s,rounds\na,1,3,2,9,50\n", {"a": ([[2]], "s")}),
        (
            "op,size_mb,timeout_s,python,time_s\na,4,60,3.10,2\n",
            {"a python=3.10 size_mb=4 timeout_s=60": ([[2]], "s")},
        ),
        (
            "test,fwd_s,peak_mb,GB/s\na,2,30,400\n",
            {
                "a metric=fwd": ([[2]], "s"),
                "a metric=peak": ([[30]], "mb"),
                "a metric=gb/s": ([[400]], "GB/s"),
            },
        ),
        (
            "name,value,unit,status\na,2,min,\nb,,,error\nc,,,skipped\nd,n/a,s,ok\n",
            {"a": ([[120]], "s"), "b": ([], "s")},
        ),
        ("name,time_s,error\na,2,0.1\nb,0,out of memory\n", {"a": ([[2]], "s"), "b": ([], "s")}),
        ('name,shape,time\na,"64,128",2 s\n', {"a 64,128": ([[2]], "s")}),
    ],
)
def test_plain_csv_columns(imported, text, expected):
    assert {name: (r.samples, r.unit) for name, r in by_label(imported(text)[0]).items()} == expected


def test_plain_csv_asks_where_it_would_have_to_guess(imported):
    text = "Fall,Dauer,gflop,commit\na,2,12.3456,abcd\n"
    with pytest.raises(InvalidInput, match="--column HEADER=name"):
        imported(text)
    named = ["fall=name", "Dauer=value"]
    with pytest.raises(InvalidInput, match=r"line 2, column gflop: '12.3456' looks like a measurement"):
        imported(text, column=named)
    with pytest.raises(InvalidInput, match=r"line 2, column Dauer: it has no unit"):
        imported(text, column=[*named, "gflop=ignore"])
    [run], _ = imported(text, column=[*named, "gflop=ignore"], unit="ms", commit=None)
    assert (run.commit.sha, values([run])) == ("abcd", {"a": 0.002})


def test_rows_of_a_long_csv_find_their_run_in_any_order(imported, monkeypatch):
    monkeypatch.setattr("poolservice.importers.drafts._ROWS_IN_MEMORY", 4)
    rows = (f"a,{sha(number % 3)},2027-01-0{3 - number % 3},{number + 1}\n" for number in range(14))
    runs, _ = imported("name,commit,date,time_s\n" + "".join(rows))
    assert [(run.commit.sha, run.results[0].samples) for run in runs] == [
        (sha(start - 1), [list(range(start, 15, 3))]) for start in (3, 2, 1)
    ]


@pytest.mark.parametrize(
    ("unit", "seconds", "rate"),
    [
        *(
            (unit, 1e-6, False)
            for unit in ("us", "\u00b5s", "\u03bcs", "usec", "Microseconds", "us/op", "US.", "\uff55s")
        ),
        *((unit, None, True) for unit in ("ops/s", "iter/sec", "GB/s", "rows per second", "TFLOPS", "fps")),
        *((unit, None, False) for unit in ("m", "B/op", "ms/MB", "Percent")),
    ],
)
def test_units(unit, seconds, rate):
    assert (seconds_per(unit), is_rate(unit)) == (seconds, rate)
