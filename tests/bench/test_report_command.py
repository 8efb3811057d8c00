"""What `poolbench report` reads, writes and exits with."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from report_kit import comparison_of, paired_run, report, sha, single_run
from scratch_project import Project

from poolservice.run_format import parse_run
from poolservice.store import open_store


def saved(folder, *documents):
    paths = [folder / f"{index}.json" for index in range(len(documents))]
    for path, document in zip(paths, documents, strict=True):
        path.write_text(json.dumps(document))
    return paths


def verdicts(*arguments, **options):
    cases = json.loads(report("--json", *arguments, **options).stdout)["cases"]
    return {case["name"]: case["verdict"] for case in cases}


def test_one_call_writes_every_format_and_loads_neither_torch_nor_a_database(tmp_path):
    comparison = comparison_of({"slow": 1.3, "fast": 0.5, "same": 1, "bad": "wrong", "dead": "failed"})
    files = {kind: tmp_path / "new folder" / f"report.{kind}" for kind in ("markdown", "html", "junit")}
    command = [sys.executable, "-X", "importtime", "-m", "poolbench", "report"]
    command += [f"--{kind}={path}" for kind, path in files.items()]
    done = subprocess.run(command, input=comparison.model_dump_json(), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert imported & {"jinja2", "torch", "sqlalchemy"} == {"jinja2"}

    markdown, html, junit = (path.read_text() for path in files.values())
    rows = [line.split(" | ")[1:5] for line in markdown.splitlines() if line.startswith("| `")]
    assert [row[0] for row in rows] == ["wrong", "failed", "regressed", "improved"]
    assert rows[2][:3] == ["regressed", "100 µs", "130 µs"]
    for document in (markdown, html, junit):
        assert "element 3 is 0.0, not 1.5" in document
        assert "poolbench compare -k slow" in document
    assert "same 8x64x56x56" in html
    assert not any(word in html for word in ("src=", "href=", "url(", "<script"))
    totals = ElementTree.fromstring(junit).attrib
    assert totals == {"tests": "5", "failures": "2", "errors": "1", "skipped": "0"}


@pytest.mark.parametrize(
    ("run", "status"),
    [
        (paired_run({"a": 1}), 0),
        (paired_run({"a": 1.3}), 1),
        (paired_run({"a": 1.3} | {f"b{number}": "failed" for number in range(256)}), 3),
        (paired_run({"a": 1}) | {"results": paired_run({"b": 1})["results"]}, 4),
        (single_run({"a": 1}), 4),
    ],
)
def test_only_a_clean_comparison_passes_in_the_status_and_in_junit(run, status):
    totals = ElementTree.fromstring(
        report("--junit", "-", given=json.dumps(run), status=status).stdout
    ).attrib
    assert (totals["failures"] == totals["errors"] == "0") == (status == 0)


def test_a_regression_is_shown_with_its_compiled_kernels():
    kernel = {
        "name": "pool<4>(float*)",
        "impl": "mine",
        "architecture": "sm_90",
        "code": "a",
        "registers": 40,
    }
    run = paired_run({"a": 1.3}, kernels=[kernel | {"code": "b", "registers": 72}])
    run["base"]["kernels"] = [kernel]
    for kind in ("--markdown", "--html", "--junit"):
        assert "registers 40 to 72" in report(kind, "-", given=json.dumps(run), status=1).stdout
    row = next(
        line for line in report(given=json.dumps(run), status=1).stdout.splitlines() if "| regr" in line
    )
    assert "`pool<4>`: registers 40 to 72" in row


def test_shards_are_one_report_and_a_lost_one_is_no_pass(tmp_path):
    shards = [paired_run({"a": 1}, group="g", shard="1/2"), paired_run({"b": 1.3}, group="g", shard="2/2")]
    first, second = saved(tmp_path, *shards)
    assert verdicts(first, second, status=1) == {"a": "unchanged", "b": "regressed"}
    assert "shard 2 of 2 is missing" in report(first, status=4).stdout


def test_unpaired_runs_compare_the_last_with_its_ancestor(tmp_path):
    runs = [single_run({"a": 1, "b": 1}, "base", []), single_run({"a": 2}), single_run({"b": 2})]
    assert verdicts(*saved(tmp_path, *runs), status=1) == {"a": "regressed", "b": "regressed"}


def test_a_stored_comparison_comes_from_a_database_or_a_server(tmp_path, monkeypatch):
    project = Project(tmp_path, with_git=False)
    monkeypatch.chdir(project.root)
    url = project.environment["POOLBENCH_DB"] = f"sqlite:///{tmp_path}/runs.db"
    runs = [paired_run({"a": 1}, group="job"), paired_run({"b": 1.3}, group="job")]
    with open_store(url) as store:
        for run in runs:
            store.add_run(parse_run(json.dumps(run)))
    with project.serving() as server:
        for place in (["--db", url], ["--server", server]):
            place += ["--project", "demo"]
            for selection in (["--group", "job"], ["--head", sha("head")[:7], "--base", sha("base")]):
                assert verdicts(*place, *selection, status=1) == {"a": "unchanged", "b": "regressed"}
            assert verdicts(*place, "--run", runs[0]["id"], status=4) == {"a": "unchanged"}
            assert "'other' has no run" in report(*place, "--group", "other", status=2).stderr


COMPARISON = comparison_of({"a": 1}).model_dump(mode="json")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("", "stdin is empty"),
        ("1 of 2 cases regressed", "stdin is not JSON"),
        ("[" * 100_000, "stdin is not JSON"),
        ("[]", "neither a comparison nor a run"),
        ({"culprits": []}, "neither a comparison nor a run"),
        (COMPARISON | {"outcome": "fine"}, "stdin: outcome: "),
        (COMPARISON | {"cases": []}, "without `limit`"),
        (paired_run({"a": 1}, **{"\n::error::": 1}), "stdin: ::error::: Extra inputs"),
        ([COMPARISON, COMPARISON], "--save FILE"),
        ([paired_run({"a": 1}), paired_run({"b": 1}, "other")], "not one job"),
        ([paired_run({"a": 1}), single_run({"b": 1})], "all paired or all unpaired"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(given, cause):
    assert cause in report(given=given if isinstance(given, str) else json.dumps(given), status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("0.json --html 0.json", "named twice"),
        ("0.json --junit - --json", "stdout is named twice"),
        ("0.json --head main", "only one of"),
        ("0.json --base main", "go with --head"),
        ("0.json --name gpu", "need --post"),
        ("0.json --link javascript:x", "write a URL"),
        ("missing.json", "missing.json"),
    ],
)
def test_wrong_use_is_named_and_loses_nothing(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (path,) = saved(tmp_path, COMPARISON)
    assert cause in report(*arguments.split(), status=2).stderr
    assert json.loads(path.read_text()) == COMPARISON
