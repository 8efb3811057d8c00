"""`poolbench compare` on real repositories, with real workers."""

import json
import shutil
import signal
import site
import sys
import time
import venv
from pathlib import Path

import httpx
import pytest
from scratch_project import (
    HEADER,
    VIRTUAL_CLOCK,
    Project,
    channels_of,
    pooling_kernel,
    pooling_suite,
    read_until,
    verdicts,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "envelope"


def snapshot(project):
    files = (path for path in project.root.rglob("*") if path.is_file() and ".poolbench" not in path.parts)
    return {path: path.read_bytes() for path in files}


def test_local_changes_meet_the_merge_base_and_nothing_of_the_users_is_touched(tmp_path):
    project = Project.with_kernel(tmp_path, [1, 2, 3], 'dtype = ["float32", "bfloat16"]')
    log = tmp_path / "builds"
    config = (project.root / "poolbench.toml").read_text()
    build = f'module = "ops"\nbuild = "touch made; echo >> {log}"'
    fork = project.commit({"poolbench.toml": config.replace('module = "ops"', build)})
    project.commit({"ops.py": pooling_kernel("0.5")})
    project.git("switch", "-c", "topic", fork)
    project.write({"clock.py": "stashed"})
    project.git("stash")
    project.write({"ops.py": "staged"})
    project.git("add", "ops.py")
    scratch = "channels == 1 and torch.ones(2**20)"
    slow = pooling_kernel("2 if x.dtype == torch.bfloat16 else 1", f"import untracked; {scratch}")
    project.write({"ops.py": slow, "untracked.py": ""})
    before = snapshot(project)

    comparison = project.json("compare", status=1)
    assert comparison["base"]["sha"] == fork
    assert comparison["head"]["dirty"]
    assert comparison["summary"] == {"regressed": 3, "unchanged": 3}
    grown = [
        case["params"]["shape"] for case in comparison["cases"] if case["memory"]["verdict"] == "regressed"
    ]
    assert grown == ["2x1x8x8"] * 2

    shown = project.poolbench("compare", status=1).stdout
    assert "all 3 are bfloat16" in shown.splitlines()[0]
    assert "peak memory" in shown
    assert log.read_text() == "\n" * 2
    assert snapshot(project) == before


def test_a_machine_that_slows_down_flags_only_the_real_slowdown_and_the_api_prefers_the_pair(tmp_path):
    calls = tmp_path / "calls"
    count = f"open({str(calls)!r}, 'a').write('.')"
    warmth = f"(1 + 0.15 * min(1, os.path.getsize({str(calls)!r}) / 400))"
    project = Project.with_kernel(tmp_path, [1, 2, 3, 4], cost=warmth, before=count)
    head = project.commit({"ops.py": pooling_kernel(f"{warmth} * (1.1 if channels == 4 else 1)", count)})

    comparison = project.json("compare", "HEAD~", "HEAD", status=1)
    assert verdicts(comparison) == {1: "unchanged", 2: "unchanged", 3: "unchanged", 4: "regressed"}
    assert comparison["cases"][0]["ratio"] == pytest.approx(1.1, abs=0.01)
    with project.serving() as url:
        stored = httpx.get(f"{url}/api/v1/compare", params={"project": "demo", "head": head}).json()
    assert verdicts(stored) == verdicts(comparison)
    assert {case["evidence"] for case in stored["cases"]} == {"paired"}


def test_more_pairs_go_only_to_undecided_cases(tmp_path):
    # Successive head processes take turns being 2.5% slow and 2.5% fast on one case.
    seen = tmp_path / "processes"
    count = f"open({str(seen)!r}, 'a').write(f'{{os.getpid()}} ')"
    swing = f"1.025 if len(set(open({str(seen)!r}).read().split())) % 2 else 0.975"
    project = Project.with_kernel(tmp_path, [1, 2])
    project.commit({"ops.py": pooling_kernel(f"1 if channels == 1 else {swing}", count)})

    cases = project.json("compare", "HEAD~", "HEAD", "--budget", 600)["cases"]
    pairs = {case["params"]["shape"]: case["processes"] for case in cases}
    assert pairs["2x1x8x8"] == 6
    assert pairs["2x2x8x8"] > 6


def test_a_budget_too_short_to_flag_one_slowdown_among_many_cases_never_passes_it(tmp_path):
    project = Project.with_kernel(tmp_path, range(1, 31))
    project.commit({"ops.py": pooling_kernel("10 if channels == 7 else 1")})
    done = project.poolbench("compare", "HEAD~", "HEAD", "--budget", 0.001, "--json", status=4)
    worst = json.loads(done.stdout)["cases"][0]
    assert (channels_of(worst), worst["verdict"], worst["processes"]) == (7, "inconclusive", 3)
    assert "Undecided: 1 case looks slower" in done.stderr


def test_added_lost_fixed_and_wrong_cases_and_wrong_outranks_regressed(tmp_path):
    project = Project.with_kernel(tmp_path, [1, 2])
    base = pooling_kernel(before="x = x + (channels == 5)")
    others = "".join(
        f'[[suites.quick]]\nop = "{op}"\nshape = [2, {n}, 8]\n' for op, n in (("relu", 3), ("abs", 4))
    )
    project.commit({"ops.py": base + "abs = lambda x: spend(1) or x.abs()"})
    head = pooling_kernel("5", "x = x + (channels == 2)") + "relu = lambda x: spend(1) or x.relu()"
    project.commit({"ops.py": head, "poolbench.toml": HEADER + pooling_suite([1, 2, 5]) + others})
    done = project.poolbench("compare", "HEAD~", "--json", status=3)
    comparison = json.loads(done.stdout)
    assert verdicts(comparison) == {1: "regressed", 2: "wrong", 3: "added", 4: "failed", 5: "added"}
    assert "1 case fixed: the base was wrong, and the head is right." in done.stderr
    assert "added (fixed: base wrong)" in done.stderr


def test_faults_that_come_late_or_now_and_then_are_wrong(tmp_path):
    project = Project.with_kernel(tmp_path, range(1, 8))
    kernel = """
        import collections, torch
        from clock import spend

        calls = collections.Counter()

        def max_pool2d(x, kernel_size):
            channels = x.shape[1]
            calls[channels] += 1
            call = calls[channels]
            spend(0.09 if channels == 2 else 5)
            y = torch.nn.functional.max_pool2d(x, kernel_size)
            if channels == 5 and call % 2:
                return y.contiguous(memory_format=torch.channels_last)
            is_wrong = {1: call >= 32, 2: call >= 400, 3: call % 7 == 0, 4: call == 20, 6: call >= 32}
            return y * 0 if is_wrong.get(channels) else y
    """
    project.commit({"ops.py": kernel.replace("is_wrong.get(channels)", "channels >= 6 and is_wrong[6]")})
    project.commit({"ops.py": kernel})
    comparison = project.json("compare", "HEAD~", "HEAD", "--budget", 0.001, status=3)
    wrong = {channels_of(c): c["base_status"] for c in comparison["cases"] if c["verdict"] == "wrong"}
    assert wrong == {1: "ok", 2: "ok", 3: "ok", 4: "ok", 6: "wrong"}
    assert "failed" not in comparison["summary"]
    assert [c["base_status"] for c in comparison["cases"] if channels_of(c) == 7] == ["wrong"], (
        "a late fault's fix"
    )


def test_256_failed_cases_exit_like_one(tmp_path):
    project = Project.with_kernel(tmp_path, range(1, 257))
    project.commit({"ops.py": ""})
    assert project.json("compare", "HEAD", "HEAD", status=3)["summary"] == {"failed": 256}


@pytest.fixture
def editable(tmp_path):
    """A package that an import hook also serves from the working tree, as an editable install does."""
    project = Project(tmp_path)
    hook = f"""
        import sys
        from importlib.machinery import PathFinder

        class Editable:
            @staticmethod
            def find_spec(name, path=None, target=None):
                *packages, _ = name.split(".")
                if name.startswith("pack"):
                    return PathFinder.find_spec(name, ["/".join([{str(project.root / "src")!r}, *packages])])

        sys.meta_path.insert(0, Editable)
    """
    project.write({"../site/sitecustomize.py": hook})
    project.environment["PYTHONPATH"] = ":".join([str(tmp_path / "site"), *filter(None, sys.path)])
    files = {
        "poolbench.toml": HEADER.replace('"ops"', '"pack.ops"\npath = "src"')
        + pooling_suite([1], 'threads = "all"'),
        "src/clock.py": VIRTUAL_CLOCK,
        "src/pack/__init__.py": "",
        "src/pack/cost.py": "COST = 1",
        "src/pack/ops.py": pooling_kernel("COST", "from pack.cost import COST"),
    }
    project.commit(files)
    return project


def test_each_side_runs_its_own_commit_despite_an_editable_install(editable):
    editable.commit({"src/pack/cost.py": "COST = 2"})
    editable.write({"src/pack/cost.py": "COST = 7"})
    (case,) = editable.json("compare", "HEAD~", "HEAD", status=1)["cases"]
    assert (case["base_value"], case["head_value"]) == pytest.approx((0.001, 0.002), rel=0.01)


def test_code_that_leaks_in_from_the_working_tree_stops_the_comparison(editable):
    editable.git("rm", "--cached", "src/pack/cost.py")
    editable.git("commit", "-m", "Forget a file")
    done = editable.poolbench("compare", "HEAD~", "HEAD", status=2)
    assert "does not run its own code" in done.stderr
    assert str(editable.root / "src/pack/cost.py") in done.stderr
    assert editable.stored_runs() == 0


def test_two_environments_without_poolbench(tmp_path):
    project = Project(tmp_path, with_git=False)
    project.environment.pop("PYTHONPATH", None)
    for name, cost in (("old", "1"), ("new", "3")):
        venv.create(tmp_path / name, symlinks=True)
        (packages,) = (tmp_path / name).glob("lib/*/site-packages")
        (packages / "torch.pth").write_text("\n".join(site.getsitepackages()))
        (packages / "clock.py").write_text(VIRTUAL_CLOCK)
        (packages / "ops.py").write_text(pooling_kernel(cost))
    project.write({"poolbench.toml": HEADER + pooling_suite([1])})
    sides = ("--base-python", tmp_path / "old", "--head-python", tmp_path / "new/bin/python")
    comparison = project.json("compare", *sides, "--budget", 0.001, status=1)
    assert comparison["cases"][0]["ratio"] == pytest.approx(3, rel=0.01)
    assert "old/bin/python" in comparison["base"]["environment"]


def test_the_example_project_builds_and_its_kernel_is_checked(tmp_path):
    project = Project(tmp_path)
    shutil.copytree(EXAMPLE, project.root / "sub", ignore=shutil.ignore_patterns("*.so", ".poolbench"))
    project.commit()
    project.root /= "sub"
    results = project.json("run", "--processes", 1)["results"]
    assert [result["status"] for result in results] == ["ok"] * 12

    kernel = project.root / "src/envelope/peaks.cpp"
    kernel.write_text(kernel.read_text().replace("has_nan |= std::isnan(samples[i]);", ""))
    cases = project.json("compare", "-k", "peak_to_peak", status=3)["cases"]
    assert [case["verdict"] for case in cases] == ["wrong"] * 4
    assert all(case["base_value"] and "expected nan" in case["error"] for case in cases)


@pytest.mark.parametrize(
    ("stage", "how"), [("build", signal.SIGTERM), ("kernel", signal.SIGINT), ("kernel", signal.SIGKILL)]
)
def test_an_interruption_leaves_nothing_behind(tmp_path, stage, how):
    project = Project.with_kernel(tmp_path, [1], before="os.system('sleep 600 & echo stuck; wait')")
    if stage == "build":
        header = HEADER + "build = \"sleep 600 & echo stu''ck; wait\"\n"
        project.write({"poolbench.toml": header + pooling_suite([1])})
    with project.started("compare", "HEAD") as process:
        read_until(process.stderr, "stuck")
        process.send_signal(how)
        assert process.wait() == (-how if how == signal.SIGKILL else 130)
    for _ in range(200):
        if project.live_processes():
            time.sleep(0.05)
    assert project.live_processes() == []
    assert project.stored_runs() == 0
    assert len(project.git("worktree", "list").splitlines()) == 1
    checkouts = [path for path in (project.root / ".poolbench/checkouts").iterdir() if path.is_dir()]
    assert len(checkouts) == (0 if stage == "build" else 1)


def test_two_runs_on_one_device_take_turns(tmp_path):
    go = tmp_path / "go"
    wait = f"print('inside')\n    while not os.path.exists({str(go)!r}): time.sleep(0.01)"
    project = Project.with_kernel(tmp_path, [1], before=wait)
    with project.started("compare") as first:
        read_until(first.stderr, "inside")
        with project.started("run", "--processes", 1) as second:
            read_until(second.stderr, "Waiting for another poolbench run on cpu")
            go.touch()
            assert (first.wait(), second.wait()) == (0, 0)
    assert project.stored_runs() == 2


def test_a_side_that_does_not_build_is_a_tool_error_with_the_log(tmp_path):
    project = Project.with_kernel(tmp_path, [1])
    project.write({"poolbench.toml": HEADER + 'build = "cat nothing.h"\n' + pooling_suite([1])})
    done = project.poolbench("compare", status=2)
    assert "does not build" in done.stderr
    assert "nothing.h: No such file" in done.stderr.rpartition("error:")[2]


def test_the_real_cpu_timer_catches_a_large_planted_slowdown(tmp_path):
    project = Project(tmp_path, with_git=False)
    tally = project.json("calibrate", "--cases=10", "--plant=200", "--seed=1")
    planted = tally["by_percent"]["200"]
    assert (planted["planted"], planted["caught"]) == (2, 2)
    assert tally["untouched"] == 8
    assert tally["clean_reports"] == 0
    assert tally["false_flags"] <= 1  # One may come by chance, which must not fail a build.
