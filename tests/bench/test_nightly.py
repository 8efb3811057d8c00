"""`poolbench nightly`, night after night on a real history."""

import shutil
import time

import httpx
import numpy as np
import pytest
from scratch_project import HEADER, Project, channels_of, pooling_kernel, pooling_suite, read_until

from poolbench.alerting import AlertsInDatabase
from poolbench.budget import Budget, OutOfTime
from poolbench.culprits import by_series
from poolbench.errors import ToolError
from poolbench.jobs import Inventory
from poolbench.nightly import default_tip
from poolbench.nightly.alerted import MachineAlerts
from poolbench.nightly.showing import as_markdown
from poolbench.nightly.summary import Summary
from poolbench.nightly.suspects import pick_suspects, undecided
from poolbench.workspace import Workspace
from poolservice.alert_format import StateChange
from poolservice.alerts import change_state, list_alerts
from poolservice.comparison import Case
from poolservice.run_format import Machine, Run
from poolservice.store import open_store


def nightly_project(folder, channels):
    project = Project.with_kernel(folder, channels)
    # For an op that torch lacks, the control is the reference, and so can be on the virtual clock too.
    # On the real one its noise would make suspects of unchanged cases.
    cases = pooling_suite(channels, 'reference = "steady:pool"').replace('"max_pool2d"', '"pool"')
    suite = HEADER + 'build = "sh build.sh"\n' + cases.replace("quick", "full")
    project.commit({"poolbench.toml": suite, "build.sh": "", "steady.py": pooling_kernel()})
    return project


def blamed(night):
    return [(found["candidates"], sorted(map(channels_of, found["cases"]))) for found in night["culprits"]]


def test_no_suspect_is_lost_to_a_short_budget_or_a_kill_and_none_is_alerted_twice(tmp_path):
    project = nightly_project(tmp_path, [1, 2, 3])
    assert project.json("nightly")["outcome"] == "no_baseline"
    first = project.commit({"ops.py": pooling_kernel("1 + (channels == 1)")}, "Ask @someone | #1")
    project.commit({"build.sh": "exit 1"})
    project.commit({"build.sh": ""})
    second = project.commit({"ops.py": pooling_kernel("{1: 2, 2: 1.03, 3: 1}[channels]")})

    short = project.json("nightly", "--budget", 0.001, status=4)
    assert (short["measured"], list(map(channels_of, short["unconfirmed"]))) == (3, [1, 2])

    # The next night's baseline holds both slowdowns, its workspace is clean, and its files are not the tip's.
    tip = project.commit()
    shutil.rmtree(project.root / ".poolbench" / "checkouts")
    project.git("switch", "--create", "topic")
    project.commit({"ops.py": pooling_kernel("50")})
    with project.started("nightly") as killed:
        read_until(killed.stderr, "Stepping round")
        read_until(killed.stderr, "Comparing")
    project.environment["GITHUB_STEP_SUMMARY"] = str(tmp_path / "job.md")
    resumed = project.poolbench("nightly", status=1)
    assert "Confirming" not in resumed.stderr
    assert "Stepping round" not in resumed.stderr
    assert f"{first[:7]} Ask @someone" in resumed.stdout
    assert f"Head: {tip[:7]}" in resumed.stdout
    markdown = (tmp_path / "job.md").read_text()
    assert markdown == (project.root / ".poolbench" / "nightly.md").read_text() + "\n"
    assert "2 new regressions" in markdown
    assert "`@someone | #1`" in markdown

    again = project.json("nightly", status=1)
    assert (again["measured"], again["suspects"], again["culprits"]) == (0, 0, [])
    assert again["headline"] == "Neither fixed nor accepted: 2 alerts."
    with project.store() as store:
        alerts = list_alerts(store, "demo").model_dump()["alerts"]
    found = [(alert["commit"]["sha"], list(map(channels_of, alert["cases"]))) for alert in alerts]
    assert found == [(second, [2]), (first, [1])]
    assert project.live_processes() == []


def store_pairs(project, base, head, ratio, spread):
    """Store 40 pairs of the project's one case."""
    with project.store() as store:
        with store.reader() as reader:
            (machine,) = reader.machines(record := reader.project("demo"))
            (series,) = reader.series(record).find(impl="mine")

        def side(sha, times):
            result = {"name": series.name, "impl": "mine", "params": series.params, "samples": times}
            return {"commit": {"sha": sha, "branch": "main"}, "results": [result]}

        times = [[1e-3 * ratio * factor] for factor in np.exp(np.linspace(-spread, spread, 40))]
        where = {
            "id": "noisy",
            "project": "demo",
            "machine": {"name": machine.name, "device": machine.device},
        }
        store.add_run(Run(**where, **side(head, times), base=side(base, [[1e-3]] * 40)))


def test_an_undecided_case_keeps_its_base_until_a_night_decides(tmp_path):
    project = nightly_project(tmp_path, [1])
    base = project.json("nightly")["head"]["sha"]
    slower = project.commit({"ops.py": pooling_kernel("1.1")})
    store_pairs(project, base, slower, 1.1, spread=0.6)
    doubtful = project.json("nightly", status=4)
    assert doubtful["headline"] == "Perhaps slower, but too noisy to decide: 1 case."
    project.commit()
    assert blamed(project.json("nightly", status=1)) == [([slower], [1])]


def test_a_slowdown_from_before_the_first_night_gets_its_alert(tmp_path):
    project = nightly_project(tmp_path, [1])
    project.poolbench("run", "--suite", "full", "--processes", 2)
    culprit = project.commit({"ops.py": pooling_kernel("3")})
    project.commit()
    project.poolbench("run", "--suite", "full", "--processes", 2, status=1)
    project.commit()
    night = project.json("nightly", status=1)
    assert (blamed(night), night["uncleared"]) == ([([culprit], [1])], [])


def test_what_an_accepted_culprit_leaves_of_a_slowdown_can_be_accepted_too(tmp_path):
    project = nightly_project(tmp_path, [1])
    base = project.json("nightly")["head"]["sha"]
    project.commit({"ops.py": pooling_kernel("1.8")})
    store_pairs(project, base, project.commit(), 2, spread=0.001)
    for _ in range(2):
        (alert,) = project.json("nightly", status=1)["standing"]
        project.poolbench("alerts", "set", alert, "accepted")
    project.poolbench("nightly")


def test_a_night_is_not_green_while_another_run_s_bad_news_stands(tmp_path):
    project = nightly_project(tmp_path, [1, 2])
    mishap = "if os.environ.get('MISHAP') == str(channels): x = x + 1 if channels == 1 else None"
    project.commit({"ops.py": pooling_kernel(before=mishap)})
    project.poolbench("nightly")
    for channels in "12":
        project.environment["MISHAP"] = channels
        project.poolbench("run", "--suite", "full", "-k", f"2x{channels}x8x8", "--processes", 1, status=3)
    del project.environment["MISHAP"]

    night = project.json("nightly", status=3)  # It measures the failed case again, which clears that one.
    assert [(channels_of(case), case["verdict"]) for case in night["faults"] + night["uncleared"]] == [
        (1, "wrong")
    ]
    assert night["measured"] == 1
    assert project.json("nightly", "-k", "2x2x8x8", status=4)["elsewhere"] == 1
    project.commit()
    project.poolbench("nightly")


def test_a_slowdown_whose_base_no_longer_builds_stands_until_someone_accepts_it(tmp_path):
    project = nightly_project(tmp_path, [1, 2])
    (toolchain := tmp_path / "old toolchain").touch()
    project.commit({"build.sh": f"test -e '{toolchain}'"})
    project.json("nightly")
    toolchain.unlink()
    shutil.rmtree(project.root / ".poolbench" / "checkouts")
    project.commit({"build.sh": "", "ops.py": pooling_kernel("1 + (channels == 1)")})
    assert list(project.json("nightly", status=1)["standing"]) == ["1"]
    with project.store() as store:
        (alert,) = list_alerts(store, "demo").alerts
        assert (alert.confirmed, alert.notes) == (
            False,
            ["1 case could not be measured in pairs, and may be noise."],
        )
        change_state(store, "demo", alert.id, StateChange(state="accepted"))
    assert project.json("nightly")["outcome"] == "clean"


def test_an_accepted_slowdown_spares_no_larger_one_its_bisection(tmp_path):
    base, head = "a" * 40, "b" * 40
    machine, named = Machine(name="m", device="d"), {"name": "op", "impl": "mine", "params": {}}

    def slower(ratio):
        return by_series([Case(**named, machine="m", device="d", verdict="regressed", ratio=ratio)])

    with open_store(f"sqlite:///{tmp_path}/results.db") as store:
        commit = {"sha": head, "parents": [base], "branch": "main"}
        store.add_run(
            Run(
                id="1",
                project="p",
                machine=machine,
                commit=commit,
                ancestors=[{"sha": base}],
                results=[named | {"samples": [1.0]}],
            )
        )
        alerts = MachineAlerts(AlertsInDatabase(store), "p", Inventory(machine, ["mine"], {"op": "op"}))
        alert = alerts.record(base, head, slower(1.1).values())
        change_state(store, "p", alert.id, StateChange(state="accepted"))
        assert [len(alerts.uncovered(base, head, slower(ratio))) for ratio in (1.12, 1.65)] == [0, 1]


def test_a_server_gets_batches_and_alerts_and_a_wrong_case_outranks_a_regression(tmp_path):
    project = nightly_project(tmp_path, range(1, 27))
    with project.store() as store:
        project.environment["POOLBENCH_TOKEN"] = store.create_token("ci")
    with project.serving() as url:
        partial = project.json("nightly", "--server", url, "--budget", 0.001, status=4)
        assert (partial["measured"], partial["unmeasured"]) == (24, 2)
        slower = project.commit({"ops.py": pooling_kernel("1 + (channels == 2)")})
        wrong = project.commit({"ops.py": pooling_kernel("1 + (channels == 2)", "x = x + (channels == 3)")})

        night = project.json("nightly", "--server", url, status=3)
        assert blamed(night) == [([slower], [2]), ([wrong], [3])]
        assert list(map(channels_of, night["faults"])) == [3]
        assert night["notes"] == ["No earlier time to compare with: 2 cases."]

        again = project.json("nightly", "--server", url, status=3)
        assert (again["measured"], again["culprits"], list(map(channels_of, again["known"]))) == (0, [], [2])
        alerts = httpx.get(f"{url}/api/v1/alerts", params={"project": "demo"}).json()["alerts"]

        fix = project.commit({"ops.py": pooling_kernel("1 + (channels in (2, 3))")})
        mended = project.json("nightly", "--server", url, status=1)
    assert blamed(mended) == [([wrong, fix], [3])], "a fix that is slower is a new regression"
    assert mended["culprits"][0]["alert"] not in {alert["id"] for alert in alerts}
    assert [(alert["commit"]["sha"], alert["state"]) for alert in alerts] == [
        (wrong, "open"),
        (slower, "open"),
    ]
    assert {alert["id"] for alert in alerts} == {found["alert"] for found in night["culprits"]}


def test_the_summary_says_why_a_night_failed_and_no_error_holds_a_token(tmp_path):
    project = nightly_project(tmp_path, [1])
    project.environment |= {"POOLBENCH_TOKEN": "secret-0123", "GITHUB_STEP_SUMMARY": str(tmp_path / "job.md")}
    (found := tmp_path / "token").write_text("secret-0123")  # Measured code does not get the variable.
    project.commit({"ops.py": pooling_kernel(before=f"raise KeyError(open({str(found)!r}).read())")})
    (stored,) = project.json("nightly", status=3)["faults"]
    assert "KeyError: '***'" in stored["error"]

    tip = project.commit({"build.sh": f"echo bad $(cat {found}); exit 1"})
    log = project.poolbench("nightly", status=2).stderr
    summary = (project.root / ".poolbench" / "nightly.md").read_text()
    assert f"{tip[:7]} does not build" in summary
    assert "bad ***" in summary
    assert summary in (tmp_path / "job.md").read_text()
    assert "secret" not in log + (tmp_path / "job.md").read_text()


def test_a_slowdown_that_pairs_cannot_decide_is_shown():
    common = {"impl": "mine", "params": {}, "machine": "m", "device": "d", "evidence": "paired"}
    cases = [
        Case(**common, name=name, verdict="inconclusive", ratio=ratio, interval=(0.9, most), processes=60)
        for name, ratio, most in (("doubtful", 1.2, 1.5), ("level", 1.0, 1.08), ("noisy", 1.0, 1.3))
    ]
    sides = {"head": {"sha": "b" * 40}, "base": {"sha": "a" * 40}}
    summary = Summary(
        project="p", suite="full", cases=3, undecided=undecided(by_series(cases)).values(), **sides
    )
    markdown = as_markdown(summary, None)
    assert "Perhaps slower, but too noisy to decide: 2 cases." in markdown
    assert [f"`{name}" in markdown for name in ("doubtful", "level", "noisy")] == [True, False, True]


def test_the_tip_is_that_of_origin_unless_the_local_branch_is_ahead(tmp_path):
    project = Project.with_kernel(tmp_path, [1])
    older, newer = project.commit(), project.commit()
    for local, remote in ((older, newer), (newer, older)):
        project.git("update-ref", "refs/heads/main", local)
        project.git("update-ref", "refs/remotes/origin/main", remote)
        commit = default_tip(Workspace(project.root)).commit
        assert (commit.sha, commit.branch) == (newer, "main")
    project.write({"poolbench.toml": 'default_branch = "trunk"\n' + HEADER + pooling_suite([1])})
    with pytest.raises(ToolError, match="no branch trunk"):
        default_tip(Workspace(project.root))


@pytest.mark.parametrize(
    ("ratio", "most", "control", "fields", "is_suspect"),
    [
        (1.00, 1.01, 1.0, {}, False),
        (1.03, 1.04, 1.0, {}, True),
        (1.00, 1.08, 1.0, {}, True),
        (1.00, 1.01, 0.8, {}, True),
        (1.20, 1.21, 1.2, {}, True),
        (1.03, 1.04, 1.0, {"evidence": "paired"}, False),
        (1.03, 1.09, 1.0, {"evidence": "paired", "verdict": "inconclusive", "processes": 6}, True),
        (1.03, 1.09, 1.0, {"evidence": "paired", "verdict": "inconclusive", "processes": 60}, False),
    ],
)
def test_a_case_is_a_suspect_until_a_slowdown_is_ruled_out(ratio, most, control, fields, is_suspect):
    common = {"name": "op", "params": {}, "machine": "m", "device": "d", "verdict": "unchanged"}
    case = Case(**common | fields, impl="mine", ratio=ratio, interval=(0.9, most))
    peers = [Case(**common, impl="torch", ratio=control)]
    assert bool(pick_suspects(by_series([case]), peers)) == is_suspect


def test_the_budget_cuts_a_step_short_but_never_the_first():
    budget = Budget(0.001)
    with budget.enforced():
        time.sleep(0.01)
    budget = Budget(0.2)
    budget.has_progress = True
    with pytest.raises(OutOfTime), budget.enforced():
        time.sleep(600)
