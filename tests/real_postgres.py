"""A real Postgres on loopback, started from the programs of the machine's own package."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg


def _programs():
    # Debian keeps the server's programs off PATH.
    folders = [*os.get_exec_path(), *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    assert initdb, "The tests need PostgreSQL's server programs. On Debian: apt install postgresql"
    return Path(initdb).resolve().parent


class Postgres:
    def __init__(self, folder, settings):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._settings = f"-h 127.0.0.1 -p {self.port} -k '' {settings}"
        self._numbers = count()

    def run(self, program, *arguments):
        user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        if user:
            shutil.chown(self.folder, user)
        command = [_programs() / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(
            command, user=user, cwd=self.folder, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        self.run("pg_ctl", "start", "-l", self.folder / "log", "-o", self._settings)

    def crash(self):
        self.run("pg_ctl", "stop", "-m", "immediate")

    def url(self, database):
        return f"postgresql://tests@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self):
        """Yield the URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        yield self.url(name)
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running_postgres(settings="-c fsync=off"):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="poolbench-postgres-") as folder:
        server = Postgres(Path(folder), settings)
        server.run("initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.crash()
