"""Imports that are undone, and asv histories whose benchmarks are edited between imports."""

import json

import pytest
from import_kit import asv_file, read, sha, write, write_asv
from playwright.sync_api import expect
from service_kit import document, read_history
from typer.testing import CliRunner

from poolbench.cli import app
from poolservice.alerts import list_alerts
from poolservice.browsing import read_run
from poolservice.catalog import catalog_of

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
TABLE = "name,value\npool,5\n"


@pytest.fixture
def poolbench(database_url, tmp_path, monkeypatch):
    """Run a command on project `p`, outside any repository."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        where = [] if "--server" in words else ["--db", database_url]
        done = CliRunner().invoke(app, [*map(str, words), "--project", "p", *where], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def undo(poolbench, *command):
    """As docs/importing.md says."""
    ids = [run["id"] for run in json.loads(poolbench("import", *command, "--dry-run", "--json"))]
    poolbench("db", "withdraw", "--delete", *ids)


@pytest.mark.parametrize(
    ("database_url", "wrong"),
    [
        ("sqlite", ("--branch", "mian")),
        ("sqlite", ("--parent", sha(7))),
        ("sqlite", ("--time", "1999-01-01T00:00:00Z")),
        ("sqlite", ("--machine", "other")),
        ("sqlite", ("--unit", "us", "--parent", sha(7))),
        ("postgres", ("--branch", "mian", "--parent", sha(7))),
    ],
    indirect=["database_url"],
)
def test_an_import_with_a_wrong_option_can_be_undone(store, poolbench, tmp_path, wrong):
    right = (write(tmp_path / "a.csv", TABLE), "--commit", sha(1), "--unit", "ms", "--branch", "main")
    for _ in range(2):
        poolbench("import", *right, *wrong)
        undo(poolbench, *right, *wrong)
    assert "Stored 1 new run." in poolbench("import", *right)
    assert "Stored 0 new runs." in poolbench("import", *right)
    with store.reader() as reader:
        (name,) = catalog_of(reader, "p").runs
    run = read_run(store, "p", name)
    assert (run.commit.branch, run.commit.parents, run.commit.time.year > 1999) == ("main", [], True)
    assert (run.machine.name, run.results[0].samples) == ("unknown", [[pytest.approx(0.005)]])


@only_sqlite
def test_a_whole_history_and_a_run_document_come_back_through_a_server(
    store, poolbench, server_url, token, tmp_path, monkeypatch
):
    monkeypatch.setenv("POOLBENCH_TOKEN", token)
    sent = document(9, None, 100)
    files = write_asv(tmp_path / "results", [1, 2, 3]), write(tmp_path / "run.json", sent)
    poolbench("import", *files, "--server", server_url)
    before = read_history(store, "p")
    undo(poolbench, *files)
    assert not any(series.points for series in read_history(store, "p").series)
    assert "Stored 4 new runs." in poolbench("import", *files, "--server", server_url)
    assert read_history(store, "p") == before
    assert read_run(store, "p", sent["id"]).commit.sha == sent["commit"]["sha"]


def write_edited(folder, commits, edited_at, axis="n"):
    """From a commit on, the benchmark has other code, which takes ten times as long."""
    versions = {n: "bbbb" if n >= edited_at else "aaaa" for n in commits}
    described = {"param_names": [axis], "params": [], "unit": "seconds", "version": versions[commits[-1]]}
    write(folder / "benchmarks.json", {"time_a": described, "version": 2})
    for n, version in versions.items():
        results = {"time_a": [[(10 if version == "bbbb" else 1) + n % 3 / 100], [["1"]], version]}
        write(folder / f"lab-1/{n}.json", asv_file(sha(n), results, n))
    return folder


@only_sqlite
@pytest.mark.parametrize(
    ("later", "axis"),
    [(range(20), "n"), (range(12, 20), "version")],
    ids=["the whole folder", "only new files"],
)
def test_an_edited_asv_benchmark_starts_a_series_of_its_own(
    store, poolbench, server_url, token, tmp_path, monkeypatch, later, axis
):
    monkeypatch.setenv("POOLBENCH_TOKEN", token)
    poolbench("import", write_edited(tmp_path / "first", range(10), 12, axis))
    poolbench("import", write_edited(tmp_path / "later", later, 12, axis), "--server", server_url)
    poolbench("import", write_edited(tmp_path / "all", range(20), 12, axis))
    found = {
        tuple(series.params.values()): [round(point.value) for point in series.points]
        for series in read_history(store, "p").series
    }
    assert found == {(1,): [1] * 12, (1, "bbbb"): [10] * 8}
    assert list_alerts(store, "p").alerts == []


CONFIG = """{
    // "repo": "https://example.com/commented/out",
    "version": 1, "repo": ".", "show_commit_url": "https://gitlab.com/me/pools/-/commit/"
}"""


@only_sqlite
@pytest.mark.parametrize("way", ["above", "given", "option"])
def test_an_asv_history_gets_links_also_when_it_is_imported_again(store, poolbench, tab, tmp_path, way):
    results = write_asv(tmp_path / "project/.asv/results", [1, 2])
    assert "no links; see --repository" in poolbench("import", results)
    config = write(tmp_path / ("project" if way == "above" else "elsewhere") / "asv.conf.json", CONFIG)
    more = {"above": (), "given": (config,), "option": ("--repository", "https://gitlab.com/me/pools/")}
    assert "no links" not in poolbench("import", results, *more[way])
    tab.goto("/series?project=p&id=1")
    link = tab.locator("main a.sha").first
    expect(link).to_have_attribute("href", f"https://gitlab.com/me/pools/-/commit/{sha(1)}")


@only_sqlite
def test_a_dry_run_prints_runs_that_the_api_takes(client, poolbench, tmp_path):
    folder = write_asv(tmp_path / "results", [1])
    (run,) = json.loads(poolbench("import", folder, "--dry-run", "--json"))
    assert client.post("/api/v1/runs", json=run).status_code == 201
    assert read(folder)[0][0].id == run["id"]
