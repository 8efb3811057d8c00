import csv
import io
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from service_kit import add, as_run, document, matrix, result, sha
from typer.testing import CliRunner

from poolbench import client as client_module
from poolbench import exporting
from poolbench.cli import app as command_line
from poolbench.client import Client
from poolbench.connection import Connection
from poolbench.errors import ToolError
from poolservice import errors, result_pages
from poolservice.tabular import csv_pieces, plain_text


@pytest.fixture
def bench(server_url, token):
    with Client(server_url, token) as opened:
        yield opened


def test_lists_come_whole_as_frames(bench, monkeypatch):
    for size in ("_ITEMS_PER_PAGE", "_SERIES_PER_HISTORY", "ROWS_PER_PAGE"):
        monkeypatch.setattr(client_module, size, 20)
    first, second = document(1, None, matrix(1)), document(2, 1, matrix(2, slowdown=1.5))
    second["commit"]["time"] = "2027-01-02T03:04:05+01:00"
    first["results"][0]["samples"] = np.array(first["results"][0]["samples"])
    assert [bench.upload(sent) for sent in (first, second, as_run(second))] == [True, True, False]

    assert bench.projects()["name"].tolist() == ["p"]
    assert bench.machines("p")["runs"].tolist() == [2]
    assert bench.runs("p")["commit.sha"].tolist() == bench.commits("p")["sha"].tolist() == [sha(2), sha(1)]
    assert str(bench.commits("p")["time"][0]) == "2027-01-02 02:04:05+00:00"
    assert (len(bench.series("p")), len(bench.history("p")), len(bench.results("p"))) == (48, 96, 96)

    only = {"impl": "mine", "params": {"dtype": "bfloat16", "layout": "channels_last", "stride": 2}}
    for frame in (bench.history("p", **only), bench.results("p", **only)):
        times = frame.pivot_table(index="params.shape", columns="sha", values="value")
        assert (times[sha(2)] / times[sha(1)]).tolist() == pytest.approx([1.5] * 6, rel=0.05)
        assert (frame["params.kernel_size"] == 3).all()
    cases = bench.compare("p", "main")
    assert cases["verdict"].value_counts().to_dict() == cases.attrs["summary"]
    assert bench.comparison("p", run=second["id"]).outcome == cases.attrs["outcome"] == "regressed"
    for empty in (bench.history("p", name="x"), bench.results("p", name="x"), bench.series("p", name="x")):
        assert empty["impl"].tolist() == []


def test_the_manuals_example_runs(store, server_url, token, monkeypatch, capsys):
    add(store, 1, None, matrix(1), project="mykernels")
    add(store, 2, 1, matrix(2, slowdown=1.5), project="mykernels")
    monkeypatch.setenv("POOLBENCH_SERVER", server_url)
    monkeypatch.setenv("POOLBENCH_TOKEN", token)
    manual, names = (Path(__file__).parents[2] / "docs" / "client.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert names["times"].shape == (2, 6)
    assert "8x64x112x112" in capsys.readouterr().out
    assert [column for column in result_pages.result_columns(()) if f"`{column}`" not in manual] == []


def test_alerts_have_a_row_for_each_series(bench, store):
    for label in range(14):
        add(store, label, label - 1, {"a": 100 if label < 10 else 130, "b": 100})
    (row,) = bench.alerts("p", state=["open", "fixed"]).to_dict("records")
    assert (row["alert.state"], row["name"], row["head_sha"]) == ("open", "a", sha(10))
    assert bench.alerts("p", state="accepted")["alert.id"].tolist() == []


def test_upkeep_reaches_a_run_of_any_name(bench):
    for run_id in ("..", "a/b c?%2F", "é\n"):
        bench.upload(document(1, None, 100, id=run_id))
        bench.withdraw("p", run_id)
        bench.reinstate("p", run_id)
        assert bench.run("p", run_id).id == run_id
    bench.delete("p", "..")
    assert bench.runs("p", withdrawn=True)["id"].tolist() == [".."]
    assert (bench.archive("p", name="a"), len(bench.series("p")), bench.unarchive("p")) == (1, 0, 1)


def test_refusals_are_the_services_own_errors(bench, store, server_url, monkeypatch):
    with pytest.raises(errors.NotFound, match="project: no run of 'p'"):
        bench.runs("p")
    with pytest.raises(errors.InvalidInput, match="nmae: unknown parameter"):
        bench.series("p", nmae="a")
    with pytest.raises(errors.InvalidInput, match="finite"):
        bench.upload(document(1, None, [{"name": "a", "samples": [float("nan")]}]))
    monkeypatch.setenv("POOLBENCH_SERVER", server_url)
    monkeypatch.setenv("POOLBENCH_TOKEN", "pb_guess")
    with pytest.raises(errors.Unauthorized), Client() as stranger:
        stranger.projects()
    with Connection(server_url, store.create_token("t", project="p")) as narrow:
        narrow.check_can_write("p")
        with pytest.raises(errors.Forbidden):
            narrow.check_can_write("q")


def test_only_trouble_that_may_pass_is_unreachable():
    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(int(self.path.split("/")[1]))
            self.send_header("Location", "/moved")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        for status, may_pass in {502: True, 429: True, 404: False, 301: False, 200: False}.items():
            threading.Thread(target=server.handle_request).start()
            with pytest.raises(errors.ServiceError) as raised:
                Client(f"http://127.0.0.1:{server.server_port}/{status}").projects()
            assert isinstance(raised.value, errors.Unreachable) == may_pass
    with socket.socket() as closed, pytest.raises(errors.Unreachable):
        Client(f"http://127.0.0.1:{closed.bind(('127.0.0.1', 0)) or closed.getsockname()[1]}").projects()


@pytest.mark.parametrize(
    ("url", "token"),
    [("http://me:secret@localhost", ""), ("localhost?secret", ""), ("http://localhost", "a\nsecret")],
)
def test_a_misplaced_secret_is_not_repeated(url, token):
    with pytest.raises(errors.InvalidInput) as raised:
        Client(url, token)
    assert "secret" not in str(raised.value)


def test_pandas_loads_only_for_a_frame():
    code = "import sys, poolbench.client; print({'pandas', 'pyarrow', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@settings(derandomize=True, max_examples=200)
@given(st.text(st.sampled_from("=+-@'\t\r\n ,\"1.ea\uff1d")))
def test_any_text_is_safe_in_a_cell_and_reads_back(text):
    _, (cell,) = csv.reader(io.StringIO("".join(csv_pieces(["a"], [[{"a": text}]])), ""))
    assert (plain_text(cell), cell != "") == (text, True)
    if cell.lstrip().startswith(("=", "+", "-", "@", "\uff1d")):
        assert float(cell) <= 0


def export(*words, **variables):
    done = CliRunner().invoke(
        command_line, ["export", *map(str, words)], env=variables, catch_exceptions=False
    )
    return done.stdout_bytes


def test_export_is_the_same_from_a_database_and_a_server(
    store, database_url, server_url, token, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(result_pages, "_SAMPLE_BYTES_PER_PAGE", 1000)
    monkeypatch.setattr(exporting, "_BYTES_PER_GROUP", 1000)
    odd = [
        result("=cmd()", 1, params={"stride": [2, 2], "p": 0.5, "n": 2**70}, samples=[[0.00121], [0.00123]]),
        {"name": "b", "params": {"p": 2, "n": 1}, "status": "failed", "error": "one\r\ntwo"},
    ]
    add(store, 1, None, matrix(1))
    add(store, 2, 1, odd, commit={"sha": sha(2), "time": "2027-01-02T03:04:05Z"})
    remote = {"POOLBENCH_SERVER": server_url, "POOLBENCH_TOKEN": token}

    text = export("--db", database_url)
    assert text == export(**remote) == client.get("/api/v1/results?project=p&format=csv").content
    rows = list(csv.DictReader(io.StringIO(text.decode(), "")))
    assert (len(rows), rows[48]["name"], rows[49]["error"]) == (50, "'=cmd()", "one\r\ntwo")
    assert (rows[48]["samples"], rows[48]["value"]) == ("[[0.00121],[0.00123]]", "0.00122")
    assert (
        export("--impl", "torch", "--param", "dtype=float32", "--commit", sha(1)[:7], **remote).count(b"\n")
        == 13
    )

    export(tmp_path / "a.parquet", "--db", database_url)
    export(tmp_path / "b", "--format", "parquet", **remote)
    frame = pd.read_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(frame, pd.read_parquet(tmp_path / "b"))
    assert list(frame) == list(rows[0])
    assert frame.loc[48, ["name", "params.p", "params.n", "value"]].tolist() == [
        "=cmd()",
        0.5,
        str(2**70),
        0.00122,
    ]
    assert frame.loc[47:48, "params.stride"].tolist() == ["2", "[2,2]"]
    assert (frame["params.kernel_size"][0], frame["commit_time"][48].year) == (3, 2027)


def test_a_failed_export_leaves_the_old_file(store, database_url, tmp_path, monkeypatch):
    for project in ("p", "q"):
        add(store, 1, None, 100, project=project)
    file = tmp_path / "out" / "results.csv"
    file.parent.mkdir()
    file.write_text("old")
    with pytest.raises(ToolError, match="--project: there are p, q"):
        export(file, "--db", database_url)
    with pytest.raises(ToolError, match="--format"):
        export(file.with_suffix(".xlsx"), "--db", database_url)

    def break_off(*_):
        yield []
        raise errors.Unavailable("database", "gone")

    monkeypatch.setattr(exporting, "all_pages", break_off)
    with pytest.raises(errors.Unavailable):
        export(file, "--db", database_url, "--project", "p")
    assert [found.read_text() for found in file.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_value_from_a_frame_serves_as_a_filter(server_url, token):
    with Client(server_url, token) as bench:
        bench.upload(document(1, None, [result("a", 5, params={"n": n}) for n in (1, 2)]))
        wanted = bench.series("p")["params.n"].max()
        assert bench.series("p", params={"n": wanted})["params.n"].tolist() == [2]
