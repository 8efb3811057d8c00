"""A real `poolbench serve` in a process of its own."""

import subprocess
import sys
from contextlib import contextmanager

import httpx


@contextmanager
def serving(database_url, token=None):
    """Yield the process and a client of it."""
    command = [sys.executable, "-m", "poolbench", "serve", "--port", "0", "--db", database_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with httpx.Client(base_url=f"{address}/api/v1", headers=headers, timeout=120) as client:
                yield process, client
        finally:
            process.kill()
