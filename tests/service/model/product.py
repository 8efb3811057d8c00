"""The real thing: the server in this process, `poolbench report`, and a receiver of its webhook."""

import html
import math
import random
import re
from contextlib import contextmanager
from itertools import count

from alert_kit import receiving
from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient
from typer.main import get_command

from poolbench.cli import app as command_line
from pooldash.server import create_app
from poolservice.alerts.webhooks import add_webhook, deliver
from poolservice.store import open_store

from .alert_rules import Alert, Listed
from .facts import BAD, STEP, is_time

_NOISE = 0.002


@contextmanager
def running(database_url, folder):
    with open_store(database_url) as store, receiving() as (address, received):
        add_webhook(store, address)
        token = store.create_token("tests", all_projects=True)
        headers = {"Authorization": f"Bearer {token}"}
        client = TestClient(create_app(store), base_url="http://127.0.0.1", headers=headers)
        # One event loop for all requests. Entering the client would also start the background scans.
        with start_blocking_portal() as client.portal:
            yield Product(store, client, received, database_url, folder / "report.md")


class Product:
    def __init__(self, store, client, received, database_url, report_file):
        self._store, self._client, self._received = store, client, received
        self._database_url, self._report_file = database_url, report_file
        self._command = get_command(command_line)
        self._numbers = count()

    def start_project(self):
        self.messages()
        self._project = f"p{next(self._numbers)}"

    def call(self, method, path, body=None, **query):
        query = {"project": self._project} | {key: value for key, value in query.items() if value}
        reply = self._client.request(method, path, params=query, json=body)
        assert reply.is_success, f"{method} {path} {query}: {reply.text[:300]}"
        return reply

    def send(self, run):
        noise = random.Random(run.id)
        document = {
            "format": 1,
            "id": run.id,
            "project": self._project,
            "machine": {"name": run.machine, "device": "device"},
            "ancestors": [_commit(commit) for commit in sorted(run.head.commit.ancestors, key=repr)],
            "default_branch": run.head.branch if run.dirty else "main",
            "dirty": run.dirty,
            "group": run.group,
            "shard": run.shard and f"{run.shard}/2",
            "base": run.base and _side(run.base, run.processes, noise),
            **_side(run.head, run.processes, noise),
        }
        self._client.post("/api/v1/runs", json=document).raise_for_status()

    def record(self, machine, news):
        case = {"name": news.case, "impl": "mine", "params": {}, "machine": machine, "device": "device"}
        commits = {"base": news.base.sha, "commit": news.commit.sha}
        self.call("POST", "/api/v1/alerts", commits | {"cases": [case | {"ratio": STEP**news.steps}]})

    def decide(self, alert_id, state, version):
        self.call("PATCH", f"/api/v1/alerts/{alert_id}", {"state": state, "version": version})

    def alerts(self, commits):
        by_sha = {commit.sha: commit for commit in commits} | {None: None}
        return {
            alert["id"]: Alert(
                alert["state"],
                by_sha[alert["commit"]["sha"]],
                [_listed(case, by_sha) for case in alert["cases"] if case["verdict"] in BAD],
                alert.get("version"),
            )
            for alert in self.call("GET", "/api/v1/alerts").json()["alerts"]
        }

    def messages(self):
        """The (alert, event) of what the webhook got since the last call."""
        deliver(self._store)
        bodies = [request["body"] for request in self._received]
        self._received.clear()
        return sorted((body["alert"]["id"], body["event"]) for body in bodies)

    def status(self, branch):
        return self.call("GET", "/api/v1/status", branch=branch).json()

    def compare(self, **view):
        return self.call("GET", "/api/v1/compare", **view).json()

    def badge(self, branch):
        return self._read("/badge.svg", r"<title>benchmarks: (.*?)</title>", branch=branch)[0]

    def overview(self):
        """The state and the headline."""
        return self._read("/", r'data-state="(\w+)".*?</span> <span>(.*?)</span>')

    def compare_page(self, **view):
        """The outcome and the headline."""
        return self._read("/compare", r'"card verdict (\w+)".*?</span> <span>(.*?)</span>', **view)

    def _read(self, path, pattern, **query):
        found = re.search(pattern, self.call("GET", path, **query).text, re.DOTALL)
        return found and tuple(map(html.unescape, found.groups()))

    def report(self, **view):
        """The exit status and the Markdown. The command shares no cache with the server."""
        options = view | {"project": self._project, "db": self._database_url, "markdown": self._report_file}
        arguments = ["report", *(f"--{name}={value}" for name, value in options.items())]
        return self._command.main(arguments, standalone_mode=False), self._report_file.read_text()


def _commit(commit):
    return {"sha": commit.sha, "parents": [parent.sha for parent in commit.parents], "time": commit.date}


def _side(side, processes, noise):
    merge_base = side.merge_base
    results = [
        {"name": case, "impl": "mine"}
        | (
            {"samples": [[1e-4 * STEP**result * noise.gauss(1, _NOISE)] for _ in range(processes)]}
            if is_time(result)
            else {"status": result}
        )
        for case, result in side.results.items()
    ]
    commit = _commit(side.commit) | {"branch": side.branch, "merge_base": merge_base and merge_base.sha}
    return {"commit": commit, "results": results}


def _listed(case, by_sha):
    steps = math.log(case["ratio"] or 1, STEP)
    base, head, fixed_by = (by_sha[case[key]] for key in ("base_sha", "head_sha", "fixed_by"))
    return Listed(case["machine"], case["name"], case["verdict"], base, head, steps, fixed_by)
