"""Paired runs with known verdicts, and `poolbench report` run in this process."""

import json
import os
import random
from hashlib import sha1
from types import SimpleNamespace

from typer.testing import CliRunner

from poolbench.cli import app
from poolbench.errors import ToolError
from poolservice.compare.pair import compare_pair
from poolservice.errors import ServiceError
from poolservice.run_format import parse_run


def sha(label):
    return sha1(label.encode()).hexdigest()


def is_of_this_machine(name):
    """Whether a variable could lead a test to a real forge, server or proxy."""
    return name.startswith(("GITHUB_", "GITLAB_", "CI_", "POOLBENCH_")) or name.lower().endswith("_proxy")


def _side(label, parents, costs):
    noise = random.Random(label)
    results = []
    for name, cost in costs.items():
        result = {"name": name, "impl": "mine", "params": {"shape": "8x64x56x56", "dtype": "float32"}}
        if isinstance(cost, str):
            result |= {"status": cost, "error": "element 3 is 0.0, not 1.5"}
        else:
            result["samples"] = [[1e-4 * cost * noise.uniform(0.999, 1.001)] for _ in range(6)]
        results.append(result | {"reproduce": f"poolbench compare -k {name}"})
    commit = {"sha": sha(label), "parents": list(map(sha, parents)), "subject": f"Commit {label}"}
    return {"commit": commit, "results": results}


def single_run(costs, head="head", parents=("base",), **fields):
    """`costs` holds for each name a time relative to 100 µs, or `wrong` or `failed`."""
    run = {"id": sha(repr((head, costs, fields))), "project": "demo", "machine": {"name": "ci"}}
    return run | _side(head, parents, costs) | fields


def paired_run(costs, head="head", **fields):
    return single_run(costs, head, base=_side("base", [], dict.fromkeys(costs, 1)), **fields)


def comparison_of(costs, head="head", **fields):
    return compare_pair(parse_run(json.dumps(paired_run(costs, head, **fields))))


def report(*arguments, given=None, status=0, variables=None):
    """Run the command with `given` on stdin, and with no variables of a CI job but `variables`."""
    environment = dict.fromkeys(filter(is_of_this_machine, os.environ)) | (variables or {})
    stdin = given.model_dump_json() if hasattr(given, "model_dump_json") else given
    done = CliRunner().invoke(app, ["report", *map(str, arguments)], input=stdin, env=environment)
    code, stderr = done.exit_code, done.stderr
    if isinstance(done.exception, ToolError | ServiceError | OSError):  # As `main` does.
        code, stderr = 2, f"{stderr}error: {done.exception}"
    elif done.exception and not isinstance(done.exception, SystemExit):
        raise done.exception
    assert code == status, done.stdout[-2000:] + stderr
    return SimpleNamespace(stdout=done.stdout, stderr=stderr)
