"""Histories for the tests of alerts, and a receiver of webhooks. Commits are labelled 0, 1, 2 and so on."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from service_kit import add, sha

from poolservice.alert_format import Confirmation
from poolservice.alerts import list_alerts, record_regression

LABELS = {sha(label): label for label in range(-1, 500)}


def measure(store, values, start=0, *, every=1, **fields):
    """Store a run for each of `values`, which are what `add` takes as its cases. Return the runs."""
    labels = range(start, start + every * len(values), every)
    return [
        add(
            store,
            label,
            label - 1,
            cases,
            **{"seed": f"{label}{fields.get('machine')}", "processes": 1} | fields,
            ancestors=[(older, older - 1) for older in range(label - every + 1, label)],
        )
        for label, cases in zip(labels, values, strict=True)
    ]


def alerts_of(store, **options):
    return list_alerts(store, "p", **options).alerts


def outline(store):
    """Each alert's commit, state and cases, the newest first."""
    return [
        (LABELS[alert.commit.sha], alert.state, "".join(sorted(case.name for case in alert.cases)))
        for alert in alerts_of(store)
    ]


def fault(name, status="wrong"):
    return {"name": name, "impl": "mine", "status": status}


def events(received):
    """What each request to a webhook said, and of which alert."""
    return [(request["body"]["event"], request["body"]["alert"]["id"]) for request in received]


def confirmation(base, commit, names="a", **fields):
    case = {"impl": "mine", "params": {}, "machine": "ci", "device": "cpu", "ratio": 1.3} | fields
    return {"base": sha(base), "commit": sha(commit), "cases": [case | {"name": name} for name in names]}


def confirm(store, *args, **fields):
    return record_regression(store, "p", Confirmation(**confirmation(*args, **fields)))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def receiving(*replies):
    """Yield an address and the requests to it. `replies` are a status and headers; after them comes 200."""
    received, replies = [], list(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append({"path": self.path, "headers": self.headers, "body": body})
            status, headers = replies.pop(0) if replies else (200, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hooks/SECRET", received
        finally:
            server.shutdown()
