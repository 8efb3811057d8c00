"""The Docker files, as far as they can be run without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx
import psycopg
import pytest
from checkers import program
from psycopg import sql

ROOT = Path(__file__).parents[1]
PASSWORD = "p@ss:w/o?r#d %41 $HOME ${x} \"'\\ é"


def compose_config(*options, **variables):
    command = [program("docker-compose"), "--env-file", os.devnull, *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def services(*options):
    done = compose_config(*options, POSTGRES_PASSWORD=PASSWORD)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]  # It prints a file that can be read again.


def instructions(stage):
    """Return the Dockerfile's instructions for a stage, after those of the stage that it starts from."""
    text = re.sub(r"(?m)^#.*\n|\\\n", "", (ROOT / "Dockerfile").read_text())
    parent, body = re.search(rf"(?ms)^FROM (\S+) AS {stage}\n(.*?)(?=^FROM |\Z)", text).groups()
    own = [line.split(maxsplit=1) for line in body.splitlines() if line]
    return own if ":" in parent else instructions(parent) + own


@pytest.mark.parametrize("variables", [{}, {"POSTGRES_PASSWORD": ""}])
def test_there_is_no_default_password(variables):
    done = compose_config(**variables)
    assert (done.returncode != 0, "choose a password" in done.stderr) == (True, True)


def test_only_the_service_is_published_and_only_it_reaches_the_database():
    assert services().keys() == {"db", "service"}
    db, runner, service = (found for _, found in sorted(services("--profile", "gpu").items()))
    assert "ports" not in db | runner
    assert [(port["host_ip"], port["target"]) for port in service["ports"]] == [("127.0.0.1", 8000)]
    assert [volume["type"] for volume in db["volumes"] + runner["volumes"]] == ["volume", "volume"]
    assert service["depends_on"]["db"]["condition"] == "service_healthy"
    assert runner["depends_on"]["service"]["condition"] == "service_healthy"
    assert db["networks"].keys().isdisjoint(runner["networks"])
    assert PASSWORD not in runner["environment"].values()
    assert runner["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    for container in (service, runner):
        assert dict(instructions(container["build"]["target"]))["USER"].split(":")[0] not in ("root", "0")


def test_the_service_group_is_the_dependencies_without_torch_and_ninja():
    file = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [line for line in file["project"]["dependencies"] if not re.match(r"(torch|ninja)\b", line)]
    assert file["dependency-groups"]["service"] == wanted


def build_context(folder):
    """Copy what .dockerignore lets through."""
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    names = {rule[1:] for rule in rules if rule.startswith("!")}

    def ignored(parent, found):
        return set(found) - names if Path(parent) == ROOT else ["__pycache__"]

    return shutil.copytree(ROOT, folder, symlinks=True, ignore=ignored)


def build_stage(stage, top, context):
    """Follow a stage with the folder `top` as its root, and return its variables and command."""
    (top / "bin").mkdir(exist_ok=True, parents=True)
    if not (top / "bin/python").exists():
        (top / "bin/python").symlink_to(Path(sys.executable).resolve())  # Like the base image: no git.
    variables, folder, command = {"PATH": str(top / "bin")}, top, None
    # pip keeps this machine's settings. Compiling every library would take longer than all the rest.
    pip = os.environ | {"PYTHONPATH": "", "PIP_COMPILE": "0", "PIP_QUIET": "2"}
    for word, text in instructions(stage):
        text = re.sub(r"(?<![\w.])/(?=opt|src)", f"{top}/", text)
        if word == "ENV":
            variables |= (pair.split("=") for pair in shlex.split(text.replace("$PATH", variables["PATH"])))
        elif word == "WORKDIR":
            folder = Path(text)
            folder.mkdir()
        elif word == "COPY" and text.startswith("--from="):
            build_stage(text.split()[0].removeprefix("--from="), top, context)
            shutil.rmtree(top / "src")
        elif word == "COPY" and text == ". .":
            shutil.copytree(context, folder, symlinks=True, dirs_exist_ok=True)
        elif word == "COPY":
            shutil.copy(context / text.split()[0], folder / text.split()[1])
        elif word == "RUN":
            tools = {"PATH": variables["PATH"] + os.pathsep + os.defpath}
            subprocess.run(text, shell=True, cwd=folder, env=pip | variables | tools, check=True)
        elif word == "CMD":
            command = json.loads(text)
        else:
            assert word in ("USER", "EXPOSE"), f"teach this test {word}"
    return variables, command


def database_as_in_its_image(postgres, settings):
    """Return the address of a database whose owner must give the password."""
    user, name = settings["POSTGRES_USER"], settings["POSTGRES_DB"]
    role = sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}")
    postgres.execute(role.format(sql.Identifier(user), settings["POSTGRES_PASSWORD"]))
    postgres.execute(f"CREATE DATABASE {name} OWNER {user}")
    rules = postgres.folder / "data/pg_hba.conf"
    rules.write_text(f"host all {user} all scram-sha-256\n{rules.read_text()}")
    postgres.run("pg_ctl", "reload")
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(host="127.0.0.1", port=postgres.port, user=user, password="other", dbname=name)
    return f"127.0.0.1:{postgres.port}"


def test_the_service_image_installs_starts_and_stores_without_torch(postgres, tmp_path):
    db, service = (found for _, found in sorted(services().items()))
    top = tmp_path / "image"
    variables, command = build_stage(service["build"]["target"], top, build_context(tmp_path / "context"))
    installed = {path.name for path in top.glob("opt/*/lib/*/site-packages/*")}
    assert installed & {"poolservice", "psycopg", "torch", "ninja"} == {"poolservice", "psycopg"}
    assert (variables["POOLBENCH_LISTEN_HOST"], variables["POOLBENCH_LISTEN_PORT"]) == ("0.0.0.0", "8000")

    address = database_as_in_its_image(postgres, db["environment"])
    variables |= {name: text.replace("@db/", f"@{address}/") for name, text in service["environment"].items()}
    variables |= {"POOLBENCH_LISTEN_HOST": "127.0.0.1", "POOLBENCH_LISTEN_PORT": "0"}
    (top / "empty").mkdir()
    there = {"cwd": top / "empty", "env": variables, "text": True}
    check = service["healthcheck"]["test"][1:]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **there) as server:
        try:
            url = httpx.URL(server.stdout.readline().split()[-1])
            variables["POOLBENCH_LISTEN_PORT"] = str(url.port)
            subprocess.run(check, check=True, **there)
            token = subprocess.check_output(["poolbench", "token", "create", "ci"], **there).strip()
            use_service(url, token)
            postgres.execute("DROP DATABASE poolbench WITH (FORCE)")
            assert subprocess.run(check, **there).returncode == 1
        finally:
            server.terminate()
    assert list((top / "empty").iterdir()) == []  # The container's files are read-only.


def use_service(url, token):
    run = {
        "id": "1",
        "project": "deployed",
        "commit": {"sha": "a" * 40, "branch": "main"},
        "machine": {"name": "m"},
    }
    run["results"] = [{"name": "pool_case", "samples": [0.001]}]
    with httpx.Client(base_url=url, trust_env=False, follow_redirects=True, timeout=60) as client:
        assert client.post("/api/v1/runs", json=run).status_code == 401
        client.post("/api/v1/runs", json=run, headers={"Authorization": f"Bearer {token}"}).raise_for_status()
        assert "pool_case" in client.get("/api/v1/compare?project=deployed&head=main").text
        assert "deployed" in client.get("/").raise_for_status().text
        client.get("/docs").raise_for_status()


def test_the_runner_measures_each_nights_tip_and_outlasts_a_bad_night(tmp_path):
    origin, programs = tmp_path / "origin", tmp_path / "bin"
    commit = f"git -C {origin} -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m"
    subprocess.run(f"git init -q -b trunk {origin} && {commit} first", shell=True, check=True)
    stand_ins = {
        "poolbench": 'echo "$* at $(git log -1 --format=%s)"; exit 1',
        # A night passes at once. The origin is away for the second, and has a new commit for the third.
        "sleep": f"if [ -d away ]; then mv away origin; {commit} second; touch last; "
        "elif [ -e last ]; then exit 7; else mv origin away; fi",
    }
    programs.mkdir()
    for name, script in stand_ins.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    image = dict(instructions("runner"))
    command = json.loads(image["ENTRYPOINT"].replace("/src", str(ROOT))) + json.loads(image["CMD"])
    variables = services("--profile", "gpu")["runner"]["environment"]
    variables["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    there = {"cwd": tmp_path, "env": variables, "capture_output": True, "text": True, "timeout": 60}
    assert "POOLBENCH_REPOSITORY: set it" in subprocess.run(command, **there).stderr

    variables |= {"POOLBENCH_REPOSITORY": str(origin), "POOLBENCH_TOKEN": "token"}
    log = subprocess.run(command, **there).stdout
    assert re.findall(r"nightly --device cuda at (\w+)", log) == ["first", "second"]
    assert not list(tmp_path.glob("project/.git/refs/heads/*")), "a local branch would outlive a force-push"
    assert re.findall(r"status (\d)", log) == ["1", "2", "1"]
    assert [0 < int(seconds) <= 86_400 for seconds in re.findall(r"starts in (\S+) s", log)] == [True] * 3


def test_the_runner_keeps_the_repository_s_token_from_the_measured_code(tmp_path):
    class Forge(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {b64encode(b'me:SECRET').decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    origin, home, programs = tmp_path / "origin", tmp_path / "home", tmp_path / "bin"
    commit = "git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m first"
    made = f"mkdir {home} {programs}; git init -q {origin}; cd {origin} && {commit} && git update-server-info"
    subprocess.run(made, shell=True, check=True)
    for name, script in {
        "poolbench": "git log --format=%s; env; grep -r SECRET .",
        "sleep": "exit 7",
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Forge, directory=tmp_path)) as forge:
        Thread(target=forge.serve_forever, args=[0.01]).start()
        variables = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "POOLBENCH_REPOSITORY": f"http://me:SECRET@127.0.0.1:{forge.server_port}/origin/.git",
            "POOLBENCH_TOKEN": "token",
            "POOLBENCH_NIGHTLY_AT": "02:00",
        }
        try:
            command = ["sh", ROOT / "deploy/nightly.sh"]
            done = subprocess.run(
                command, cwd=home, env=variables, capture_output=True, text=True, timeout=60
            )
        finally:
            forge.shutdown()
    assert done.stdout.startswith("first\n"), done.stderr
    assert "SECRET" not in done.stdout
