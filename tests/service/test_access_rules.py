import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sa
from fastapi import Request, Response
from fastapi.testclient import TestClient
from service_kit import add, as_run, document
from typer.testing import CliRunner

from poolbench.cli import app as command_line
from pooldash.server import create_app
from poolservice.api import bodies, run_routes
from poolservice.errors import InvalidInput, NotFound
from poolservice.store import open_store, schema
from poolservice.store.tokens import revoke_token

RUNS = "/api/v1/runs"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def exposed(store):
    """A client with no token, of a server beyond loopback. Project `open` is public, and `p` is not."""
    for project in ("p", "open"):
        add(store, 1, None, 100, project=project)
    store.set_public("open", True)
    app = create_app(store, host="0.0.0.0")
    access = app.state.access

    @app.post("/try/in", include_in_schema=False)
    def sign_in(request: Request, response: Response, secret: str):
        access.sign_in(request, response, secret)

    @app.post("/try/out", include_in_schema=False)
    def sign_out(request: Request, response: Response):
        access.sign_out(request, response)

    @app.post("/try/form", include_in_schema=False)
    def form(request: Request):
        return access.require_form_write(request, "p").name

    return TestClient(app, base_url="https://bench.test")


def endpoints(client):
    """Every endpoint that takes a project, so that a new one cannot be forgotten."""
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            if any(found["name"] == "project" for found in operation.get("parameters", ())):
                yield method.upper(), re.sub(r"\{\w+\}", "1", path)


def test_every_endpoint_guards_its_project_and_hides_whether_it_exists(exposed, store):
    reader, narrow = store.create_token("t", read_only=True), store.create_token("t", project="other")
    found = list(endpoints(exposed))
    assert {("GET", "/api/v1/history"), ("DELETE", f"{RUNS}/1")} < set(found)

    def ask(method, path, project, headers):
        reply = exposed.request(method, path, params={"project": project}, headers=headers)
        return reply.status_code, reply.json()

    for method, path in found:
        for headers, status in (({}, 401), (bearer("pb_guess"), 401), (bearer(narrow), 403)):
            private, unknown = (ask(method, path, project, headers) for project in ("p", "q"))
            assert (private[0], private) == (status, unknown), path
        statuses = [
            ask(method, path, project, headers)[0]
            for project, headers in (("open", {}), ("open", bearer(narrow)), ("p", bearer(reader)))
        ]
        if method == "GET":
            assert not {401, 403} & set(statuses), path
        else:
            assert statuses == [401, 403, 403], path


def test_lists_and_metrics_show_only_what_the_caller_may_read(exposed, store, token):
    def seen(headers):
        projects = exposed.get("/api/v1/projects", headers=headers).json()["projects"]
        return [found["name"] for found in projects], exposed.get("/metrics", headers=headers).status_code

    assert seen({}) == (["open"], 401)
    assert seen(bearer(store.create_token("t", project="other"))) == (["open"], 403)
    assert seen(bearer(token)) == (["open", "p"], 200)
    assert exposed.get("/api/v1/history?project=p", auth=("anyone", token)).is_success
    assert exposed.get("/api/v1/history?project=p", headers={"Authorization": "Basic ="}).status_code == 401
    store.set_public("open", False)
    statuses = [exposed.get(url).status_code for url in ("/api/v1/projects", "/healthz", "/readyz")]
    assert statuses == [401, 200, 200]


def test_uploads_need_the_right_token(client, store, token):
    def status(**options):
        return client.post(RUNS, json=document(1, None, 100), **options).status_code

    assert status(headers={"Authorization": ""}) == status(headers=bearer("pb_guess")) == 401
    assert status(headers={"Authorization": b"Bearer \xff\xfe"}) == status(auth=("", token)) == 401
    assert status(headers=bearer(store.create_token("t", read_only=True))) == 403
    assert status(headers=bearer(store.create_token("t", project="other"))) == 403
    assert status(headers=bearer(store.create_token("t", project="p"))) == 201


def test_loopback_answers_only_to_its_own_names(client):
    for host, status in {"localhost:1": 200, "[::1]:1": 200, "localhost.example": 400, "[": 400}.items():
        reply = client.get("/api/v1/projects", headers={"Host": host, "Authorization": ""})
        assert reply.status_code == status


def test_a_browser_stays_signed_in_until_it_leaves_or_the_token_is_revoked(exposed, store, token):
    def may_read(project):
        return exposed.get("/api/v1/series", params={"project": project}).is_success

    assert exposed.post("/try/in?secret=pb_guess").status_code == 401
    cookie = exposed.post("/try/in", params={"secret": f" {token}\n"}).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(cookie.split("; "))
    assert may_read("p")
    assert exposed.get("/api/v1/series?project=p", auth=("me", "for the proxy")).is_success
    assert exposed.post(RUNS, json=document(2, 1, 100)).status_code == 401
    exposed.post("/try/out")
    assert not may_read("p")
    exposed.post("/try/in", params={"secret": token})
    revoke_token(store.database, "tests")
    assert (may_read("p"), may_read("open"), exposed.post("/try/form").status_code) == (False, True, 401)


def test_a_form_needs_our_own_page_and_a_token_that_writes(exposed, store, token):
    assert exposed.post("/try/form", auth=("", token)).status_code == 401
    exposed.post("/try/in", params={"secret": token})
    for headers in (
        {"Origin": "https://bench.test"},
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://x"},
    ):
        assert exposed.post("/try/form", headers=headers).json() == "tests"
    origins = ({"Origin": origin} for origin in ("https://bench.test:8443", "https://evil.test", "null"))
    for headers in (*origins, {"Sec-Fetch-Site": "same-site"}, {"Sec-Fetch-Site": "cross-site"}):
        for action in ("form", "out", f"in?secret={token}"):
            assert exposed.post(f"/try/{action}", headers=headers).status_code == 403
    for narrowing in ({"read_only": True}, {"project": "open"}):
        exposed.post("/try/in", params={"secret": store.create_token("t", **narrowing)})
        assert exposed.post("/try/form").status_code == 403


def test_token_and_project_commands(exposed, store, database_url):
    def run(*words):
        return CliRunner().invoke(command_line, [*words, "--db", database_url], catch_exceptions=False).stdout

    def works(secret):
        return exposed.get("/api/v1/token", headers=bearer(secret)).is_success

    names = ("ci", "ci", "laptop", "old")
    secrets = [run("token", "create", name, "--project", "p").strip() for name in names]
    with pytest.raises(InvalidInput, match="several"):
        run("token", "revoke", "ci")
    said = "".join(run("token", "revoke", which) for which in ("2", "laptop", secrets[3]))
    assert list(map(works, secrets)) == [True, False, False, False]
    with pytest.raises(NotFound) as unknown:
        run("token", "revoke", secrets[3])
    listed = run("token", "list")
    assert [len(line.split()) for line in listed.splitlines()] == [6, 5, 6, 6, 6]
    with store.reader() as reader:
        stored = repr(reader.connection.execute(sa.select(schema.tokens)).all())
    assert [secret for secret in secrets if secret in f"{said}{unknown.value}{listed}{stored}"] == []

    run("project", "public", "p")
    run("project", "private", "open")
    assert run("project", "list").split() == ["name", "access", "open", "private", "p", "public"]
    assert [found["name"] for found in exposed.get("/api/v1/projects").json()["projects"]] == ["p"]


def test_large_uploads_take_turns_while_the_rest_is_answered(server_url, token, monkeypatch):
    parsing, go_on, sizes = threading.Semaphore(0), threading.Event(), []

    def parse_slowly(body):
        if len(body) > bodies._SMALL_BYTES:
            sizes.append(len(body))
            parsing.release()
            go_on.wait()
        return as_run(document(1, None, 100))

    monkeypatch.setattr(run_routes, "parse_run", parse_slowly)
    large = bytes(bodies._SMALL_BYTES + 1)
    with (
        httpx.Client(base_url=server_url, headers=bearer(token), timeout=60) as client,
        ThreadPoolExecutor(3) as pool,
    ):
        try:
            uploads = [pool.submit(client.post, RUNS, content=large) for _ in range(3)]
            assert parsing.acquire(timeout=60)
            assert client.post(RUNS, content=b"small").status_code == 201
            for url in ("/healthz", "/readyz", "/metrics", "/api/v1/runs?project=p"):
                assert client.get(url).is_success
            assert len(sizes) == 1
        finally:
            go_on.set()
        assert [upload.result().status_code for upload in uploads] == [201] * 3


def test_a_server_needs_only_its_variables_and_logs_no_token(tmp_path):
    url = f"sqlite:///{tmp_path}/results.db"
    with open_store(url) as store:
        token = store.create_token("t")
    variables = {
        "POOLBENCH_DB": url,
        "POOLBENCH_LISTEN_PORT": "0",
        "POOLBENCH_PRIVATE": "1",
        "PATH": "/nowhere",
    }
    without_torch = "import sys; sys.modules['torch'] = None; from poolbench.cli import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", without_torch, "serve"],
        env=variables,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=60) as client:
                assert client.post(RUNS, json=document(1, None, 100), headers=bearer(token)).is_success
                assert client.get(f"/api/v1/series?project=p&token={token}").status_code == 422
                assert client.get("/api/v1/series?project=p").status_code == 401
                with open_store(url) as store, store.database.writing("test") as connection:
                    connection.exec_driver_sql("ALTER TABLE tokens RENAME TO gone")
                failed = client.get("/api/v1/projects", headers=bearer(token))
        finally:
            server.terminate()
        log = server.stdout.read()
    assert (failed.status_code, "no such table" in failed.text, "no such table" in log) == (503, False, True)
    assert token not in log
    assert not (tmp_path / ".poolbench").exists()
