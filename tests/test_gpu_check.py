"""`make gpu-check`, rehearsed on the CPU."""

import json
import os
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from poolbench.worker import sessions
from pooldash.server import create_app
from poolservice.store import open_store

REPOSITORY = Path(__file__).parents[1]
COMPARISONS = ("identical", "planted")


def rehearse(folder, *settings, **environment):
    command = ["make", "--silent", "gpu-check", "DEVICE=cpu", f"PYTHON={sys.executable}"]
    command += ["GPU_CHECK_SECONDS=9999", *settings]  # A busy machine must not cut a step short.
    return subprocess.run(
        [*command, f"GPU_CHECK_FOLDER={folder}"],
        cwd=REPOSITORY,
        # Neither this suite's own workers nor the user's database may be drawn in.
        env={**os.environ, "PYTEST_XDIST_AUTO_NUM_WORKERS": "1", "POOLBENCH_DB": "nonsense", **environment},
        capture_output=True,
        text=True,
    )


def unpacked(folder, part):
    """Return the folder of a part's files, and the outcome of each step."""
    assert [path.name for path in (folder / part).iterdir()] == ["gpu-check.tar.gz"]
    with tarfile.open(folder / part / "gpu-check.tar.gz") as archive:
        archive.extractall(folder / "unpacked", filter="data")
    files = folder / "unpacked" / part
    steps = json.loads((files / "steps.json").read_text())["steps"]
    return files, {step["step"]: step["outcome"] for step in steps}


def upload(folder, *files):
    command = [sys.executable, "-m", "poolbench", "upload", "--db", f"sqlite:///{folder}/home.db", *files]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_main_job_leaves_runs_that_the_dashboard_shows(tmp_path):
    # Its temporary folder may lie in some project, whose suites are not the ones to measure.
    subprocess.run(["git", "init", "--quiet", tmp_path / "project"], check=True)
    (tmp_path / "project/poolbench.toml").write_text("nonsense")
    done = rehearse(tmp_path, TMPDIR=str(tmp_path / "project"))
    assert done.returncode == 0, done.stdout + done.stderr
    files, outcomes = unpacked(tmp_path, "main")
    assert list(outcomes) == ["timer-tests", "build-poolkernels", "run", "identical", "planted", "targets"]
    assert "NOT MEASURED" not in (files / "targets.json").read_text()
    assert {
        json.loads((files / f"{name}.json").read_text())["cases"][0]["evidence"] for name in COMPARISONS
    } == {"paired"}
    assert (
        upload(tmp_path, *(files / f"{name}.run.json" for name in (*COMPARISONS, "run"))) == "Sent 3 runs\n"
    )
    with open_store(f"sqlite:///{tmp_path}/home.db") as store:
        browser = TestClient(create_app(store), "http://localhost", client=("127.0.0.1", 1))
        page = browser.get("/kernels").text
    assert all(words in page for words in ("max_pool2d", "1x96x109x109", "than torch"))


def test_the_other_parts_in_any_order(tmp_path):
    done = rehearse(tmp_path, "STEPS=tune correct")
    assert done.returncode == 0, done.stdout + done.stderr
    (correct, checked), (tune, tuned) = (unpacked(tmp_path, part) for part in ("correct", "tune"))
    assert {"run", "tests", "unsanitized"} <= checked.keys()
    assert {"choices", "training", "kernelbench", "forward", "sweep"} <= tuned.keys()
    assert all(file.stat().st_size > 0 for file in (correct / "tests.jsonl", tune / "sweep.json"))
    assert upload(tmp_path, correct / "run.run.json", tune / "training.run.json") == "Sent 2 runs\n"


def test_with_too_little_time_it_fails_and_still_leaves_its_archive(tmp_path):
    done = rehearse(tmp_path, "GPU_CHECK_SECONDS=6")
    assert done.returncode != 0
    files, outcomes = unpacked(tmp_path, "main")
    assert outcomes["planted"] in ("ran out of time", "had no time left")
    assert (files / "steps.json").exists()


SLOW_TESTS = """
import pathlib, signal, time

def test_passes(): pass
def test_fails(): assert "this" == "that"
def test_hangs():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pathlib.Path("hanging").touch()
    time.sleep(600)
"""


def test_a_step_that_is_killed_keeps_each_finished_test_and_its_traceback(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    from gpu_check import parts, steps

    def time_out_once_it_hangs(process, timeout=None, wait=subprocess.Popen.wait):
        if timeout is None:
            return wait(process)
        while not (session.folder / "hanging").exists():
            assert process.poll() is None
            time.sleep(0.05)
        raise subprocess.TimeoutExpired(process.args, timeout)

    (tmp_path / "test_slow.py").write_text(SLOW_TESTS)
    monkeypatch.setattr(subprocess.Popen, "wait", time_out_once_it_hangs)
    archive = tmp_path / "out/part/gpu-check.tar.gz"
    session = steps.Session(tmp_path / "part", archive, {}, time.monotonic(), 1)
    session.run(parts._pytest("tests", [str(tmp_path / "test_slow.py")]), until=600)
    files, outcomes = unpacked(tmp_path / "out", "part")
    passed, failed = map(json.loads, (files / "tests.jsonl").read_text().splitlines())
    assert (outcomes, passed["outcome"]) == ({"tests": "ran out of time"}, "passed")
    assert "'this' == 'that'" in failed["traceback"]


ONE_LONG_STEP = """
import runpy
from gpu_check import machine, parts, steps

machine.prepare = lambda *_: dict.fromkeys(["name", "torch", "python"])
step = steps.Step("long", ["sh", "-c", "echo $$ > $PID_FILE; exec sleep 600"])
parts.PARTS["main"] = lambda session, _: session.run(step, until=500)
runpy.run_module("gpu_check", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("number", "status", "outcomes"),
    [(signal.SIGTERM, 130, {"long": "was interrupted"}), (signal.SIGKILL, -9, {})],
)
def test_a_check_that_is_stopped_leaves_its_archive_and_no_process(tmp_path, number, status, outcomes):
    pid_file = tmp_path / "pid"
    command = [sys.executable, "-c", ONE_LONG_STEP, "main", "--device=cpu", "--folder=out", "--kit=none"]
    variables = {"PYTHONPATH": REPOSITORY / "benchmarks", "PID_FILE": pid_file, "TMPDIR": tmp_path}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables, stderr=subprocess.PIPE) as check:
        while not (pid_file.exists() and pid_file.read_text()):
            assert check.poll() is None
            time.sleep(0.05)
        check.send_signal(number)
        assert (check.communicate()[1], check.returncode) == (b"", status)
    assert unpacked(tmp_path / "out", "main")[1] == outcomes
    pid, deadline = int(pid_file.read_text()), time.monotonic() + 60
    while Path(f"/proc/{pid}").exists() and not sessions.has_exited(pid):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_planted_module_offers_inspect_no_hook(monkeypatch):
    """Only a comparison on a GPU looks for one."""
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from gpu_check import planted

    assert (hasattr(planted, "max_pool2d"), hasattr(planted, "cuda_kernels")) == (True, False)


def test_a_missing_import_stops_it_at_once_unless_the_kit_has_it(tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/expecttest.py").write_text("raise ImportError('it is not here')")
    settings = (f"GPU_KIT={tmp_path}", "GPU_CHECK_SECONDS=0.1")
    done = rehearse(tmp_path / "out", *settings, PYTHONPATH=str(tmp_path / "broken"))
    assert "expecttest: it is not here" in done.stderr
    assert "make gpu-kit" in done.stderr
    assert not (tmp_path / "out").exists()

    with zipfile.ZipFile(tmp_path / "expecttest-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("expecttest.py", "")
        wheel.writestr(
            "expecttest-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: expecttest\nVersion: 1\n"
        )
        wheel.writestr("expecttest-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("expecttest-1.dist-info/RECORD", "")
    rehearse(tmp_path / "out", *settings, PYTHONPATH=str(tmp_path / "broken"))
    assert unpacked(tmp_path / "out", "main")[1]["run"] == "had no time left"
