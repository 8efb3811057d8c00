"""The shipped workflows, the Action and the GitLab example. Their shell steps run here, against mocks."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from checkers import program
from mock_forges import TOKEN, GitHub, GitLab
from report_kit import comparison_of, is_of_this_machine
from scratch_project import Project, pooling_kernel
from typer.main import get_command

from poolbench.cli import app
from poolservice.compare.stored import compare_commits

ROOT = Path(__file__).parents[2]
WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
NOTES_ITS_VARIABLES = 'open(os.environ["TMPDIR"] + "/seen", "w").write(repr(os.environ))'


def test_actionlint_passes_the_workflows_the_actions_steps_and_the_manuals_examples(tmp_path):
    # actionlint reads only workflows, so the Action's steps are given to it as a job.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    texts = [yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})]
    texts += re.findall(r"```yaml\n(on:.*?)```", (ROOT / "docs/pull-requests.md").read_text(), re.DOTALL)
    texts.append((ROOT / "examples/github-shards.yml").read_text())
    assert len(texts) == 3
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.yml").write_text(text)
    command = [program("actionlint"), *WORKFLOWS, *tmp_path.iterdir()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_no_fork_meets_a_secret_or_our_machine_and_no_expression_meets_a_shell(path):
    workflow = yaml.safe_load(path.read_text())
    events = workflow[True]  # YAML reads `on` as a boolean.
    events = {events} if isinstance(events, str) else set(events)
    assert events <= {"push", "pull_request", "schedule", "workflow_dispatch"}
    assert workflow["permissions"] == {"contents": "read"}
    jobs = workflow["jobs"].values()
    if "pull_request" in events:
        assert "secrets." not in json.dumps(workflow)
        assert {job["runs-on"] for job in jobs} == {"ubuntu-latest"}
    for step in [*(step for job in jobs for step in job["steps"]), *ACTION["runs"]["steps"]]:
        assert "${{" not in step.get("run", "")
        if step.get("uses", "").startswith("actions/checkout"):
            assert step["with"]["persist-credentials"] is False


def test_the_workflows_give_poolbench_options_that_it_has():
    found = re.findall(r"bin/poolbench (\w+) ([^|\n]*)", "".join(path.read_text() for path in WORKFLOWS))
    assert sorted(name for name, _ in found) == ["inspect", "nightly"]
    for name, arguments in found:
        get_command(app).commands[name].make_context(name, arguments.split())


def evaluated(text, context):
    """Fill in expressions. The Action uses only names, quotes, ==, !=, && and ||, which Python's match."""

    def value(found):
        python = re.sub(r"[a-z]+(\.[\w-]+)+", lambda name: repr(context.get(name[0], "")), found[1])
        return str(eval(python.replace("&&", "and").replace("||", "or")))

    return re.sub(r"\$\{\{ (.*?) }}", value, text)


def run_action(project, job, source="acme/kernels", **inputs):
    """Run the Action's shell steps as GitHub's runner does, up to the first that fails."""
    folder = project.root.parent
    context = {"github.token": TOKEN, "github.event.pull_request.head.repo.full_name": source}
    given = {"python": sys.executable, "install": "false", "arguments": "--device\ncpu\n"} | inputs
    for name, declared in ACTION["inputs"].items():
        context[f"inputs.{name}"] = given.get(name, evaluated(declared["default"], context))
    variables = {name: value for name, value in project.environment.items() if not is_of_this_machine(name)}
    variables |= {"GITHUB_EVENT_NAME": "pull_request", "RUNNER_ENVIRONMENT": "github-hosted"} | job
    variables |= {"GITHUB_ACTION_PATH": str(ROOT), "GITHUB_OUTPUT": str(folder / "output")}
    variables |= {"RUNNER_TEMP": str(folder), "GITHUB_TOKEN": ""}
    log = ""
    for step in ACTION["runs"]["steps"]:
        if "run" not in step or evaluated(f"${{{{ {step.get('if', True)} }}}}", context) == "False":
            continue
        (folder / "output").write_text("")
        done = subprocess.run(
            [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=project.root / evaluated(step.get("working-directory", "."), context),
            env=variables | {name: evaluated(text, context) for name, text in step.get("env", {}).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        log += done.stdout
        for line in (folder / "output").read_text().splitlines():
            name, _, context[f"steps.{step['id']}.outputs.{name}"] = line.partition("=")
        if done.returncode:
            break
    outputs = {name: evaluated(declared["value"], context) for name, declared in ACTION["outputs"].items()}
    (upload,) = (step["with"] for step in ACTION["runs"]["steps"] if "uses" in step)
    outputs["artifact"] = evaluated(upload["name"], context)
    return SimpleNamespace(exit_status=done.returncode, log=log, **outputs)


@pytest.fixture
def github(tmp_path):
    with GitHub(tmp_path).serving() as forge:
        yield forge


@pytest.fixture
def pull(tmp_path, github):
    """The merge commit of a pull request that is 30% slower, and whose kernel notes what it can see."""
    project = Project.with_kernel(tmp_path, [1])
    project.git("switch", "-c", "topic")
    files = {"ops.py": pooling_kernel("1.3", NOTES_ITS_VARIABLES), "typer.py": "raise SystemExit(9)"}
    github.head = project.commit(files, subject="Ask @everyone")
    project.git("switch", "--detach", "main")
    project.git("merge", "--no-ff", "topic", "-m", "Merge")
    project.merge = project.git("rev-parse", "HEAD")
    return project


def test_the_action_installs_itself_and_reports_a_regression(pull, github, tmp_path):
    # pip takes these from variables. The development install supplies the dependencies.
    site = tmp_path / "site"
    pull.environment |= {"PIP_TARGET": str(site), "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    pull.environment |= {"PYTHONPATH": str(site)}
    name = "cuda:0/x $(touch ran) `touch ran`"
    arguments = "--device=cpu\n\n-k\nmax_pool2d float32\n"
    done = run_action(pull, github.job(merge=pull.merge), install="true", name=name, arguments=arguments)
    assert (done.exit_status, done.status) == (1, "1"), done.log
    assert (site / "poolbench/reports/templates/report.html").exists()
    assert re.search(r"1 of 1 case regressed \(\+(29|30)\.", github.comments[0]["body"])
    assert [(status["sha"], status["state"]) for status in github.statuses] == [(github.head, "failure")]
    assert TOKEN not in (tmp_path / "seen").read_text() + done.log
    assert not (pull.root / "ran").exists()
    assert done.artifact == "poolbench-cuda_0_x __touch ran_ _touch ran_"


def test_the_action_stores_the_run_from_a_step_that_runs_no_measured_code(pull, github, tmp_path):
    with_token = [step for step in ACTION["runs"]["steps"] if "-token" in json.dumps(step)]
    assert [re.findall(r"-m poolbench (\w+)", step["run"]) for step in with_token] == [["upload"], ["report"]]
    (tmp_path / "server").mkdir()
    server = Project(tmp_path / "server", with_git=False)
    with server.store() as store, server.serving() as url:
        token = store.create_token("ci")
        done = run_action(pull, github.job(merge=pull.merge), **{"server": url, "server-token": token})
        assert done.exit_status == 1, done.log
        assert compare_commits(store, "demo", pull.merge).outcome == "regressed"
    assert token not in (tmp_path / "seen").read_text()


def test_fork_pr(pull, github, tmp_path):
    server = {"server": github.url, "server-token": "upload-secret"}
    done = run_action(pull, github.job(merge=pull.merge, fork=True), source="someone/kernels", **server)
    assert done.exit_status == 1, done.log
    assert "1 of 1 case regressed" in github.summary.read_text()
    assert "1 of 1 case regressed" in Path(done.folder, "report.html").read_text()
    assert github.requests == []
    assert not re.search(f"{TOKEN}|upload-secret", (tmp_path / "seen").read_text())


@pytest.mark.parametrize(
    "variables",
    [
        {"GITHUB_EVENT_NAME": "pull_request_target"},
        {"GITHUB_EVENT_NAME": "workflow_run"},
        {"RUNNER_ENVIRONMENT": "self-hosted"},
    ],
)
def test_the_action_refuses_a_fork_near_a_secret_or_on_our_machine(pull, github, tmp_path, variables):
    done = run_action(pull, github.job(merge=pull.merge, fork=True) | variables, source="someone/kernels")
    assert (done.exit_status, "does not run a fork's code" in done.log) == (2, True)
    assert not (tmp_path / "seen").exists()


def test_a_comparison_that_could_not_run_fails_the_action_and_posts_nothing(pull, github):
    done = run_action(pull, github.job(merge=pull.merge), arguments="no-such-commit")
    assert (done.exit_status, "no-such-commit: no such commit" in done.log) == (2, True)
    assert github.requests == []


def test_the_gitlab_example_posts_from_a_job_that_has_none_of_the_code(tmp_path):
    example = yaml.safe_load((ROOT / "examples/gitlab-ci.yml").read_text())
    measuring, reporting = example["poolbench-compare"], example["poolbench-report"]
    assert ("environment" in measuring, reporting["variables"]["GIT_STRATEGY"]) == (False, "none")
    (artifact,) = measuring["artifacts"]["paths"]
    (tmp_path / artifact).write_text(comparison_of({"a": 1.3}).model_dump_json())
    with GitLab(tmp_path).serving() as gitlab:
        variables = gitlab.job() | {"PATH": str(Path(sys.executable).parent)}
        command = ["/bin/sh", "-ec", "\n".join(reporting["script"])]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, len(gitlab.comments), gitlab.statuses[0]["state"]) == (1, 1, "failed")
    for name in (*reporting["artifacts"]["paths"], reporting["artifacts"]["reports"]["junit"]):
        assert "regressed" in (tmp_path / name).read_text()
