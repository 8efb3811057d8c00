"""`run --budget` keeps what it has finished, and `upload` takes the saved run elsewhere."""

import json
import signal

import pytest
from scratch_project import Project, read_until

# Stalls in the nth opening of a case, counted over all processes.
STALLS = """seen = globals().setdefault("seen", set())
    if channels not in seen: open("../openings", "a").write(".")
    seen.add(channels)
    if os.path.getsize("../openings") == {}: print("stalling", flush=True); time.sleep(600)"""


@pytest.mark.parametrize(("opening", "processes"), [(3, [1, 1]), (6, [1, 1, 1, 2])])
def test_a_spent_budget_keeps_what_was_finished_and_is_no_pass(tmp_path, opening, processes):
    project = Project.with_kernel(tmp_path, [1, 2, 3, 4], before=STALLS.format(opening))
    with project.started("run", "--budget", 9999, "--timeout", 9999, "--save", tmp_path / "run.json") as run:
        read_until(run.stderr, "stalling")
        run.send_signal(signal.SIGALRM)  # As the budget's own timer does.
        assert f"with {len(processes)} of 4 cases measured" in run.communicate()[1]
    assert (run.returncode, project.stored_runs(), project.live_processes()) == (4, 1, [])
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    for role in ("subject", "control"):
        assert sorted(len(result["samples"]) for result in results if result["role"] == role) == processes


def test_too_small_a_budget_still_measures_one_case_and_its_run_can_be_uploaded(tmp_path):
    project = Project.with_kernel(tmp_path, [1, 2])
    saved = project.json("run", "--budget", 0.001, "--db", f"sqlite:///{tmp_path}/other.db", status=4)
    assert len(saved["results"]) == 2
    (tmp_path / "run.json").write_text(json.dumps(saved))
    for _ in range(2):
        assert project.poolbench("upload", tmp_path / "run.json").stdout == "Sent 1 run\n"
    assert project.stored_runs() == 1
    (tmp_path / "run.json").write_text("{")
    assert "run.json is not JSON" in project.poolbench("upload", tmp_path / "run.json", status=2).stderr
