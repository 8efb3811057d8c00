"""Where runs go: a database, or a poolbench server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import httpx
from pydantic import ValidationError
from sqlalchemy import URL

from poolbench.errors import ToolError
from poolbench.workspace import Workspace
from poolservice.compare.stored import compare_run
from poolservice.comparison import Comparison
from poolservice.errors import ServiceError
from poolservice.run_format import Run
from poolservice.store import Store, open_store

_TIMEOUT_S = 120


class Destination(Protocol):
    def add(self, run: Run) -> None: ...
    def compare(self, run: Run) -> Comparison: ...


class _Database:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, run: Run) -> None:
        self._store.add_run(run)

    def compare(self, run: Run) -> Comparison:
        return compare_run(self._store, run.project, run.id)


class _Server:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def check_access(self, project: str) -> None:
        """A wrong address or token should show before the measuring, not after it."""
        self._request("GET", "history", allowed=404, params={"project": project, "limit": 0, "commits": 1})

    def add(self, run: Run) -> None:
        self._request("POST", "runs", content=run.to_json(), headers={"Content-Type": "application/json"})

    def compare(self, run: Run) -> Comparison:
        response = self._request("GET", "compare", params={"project": run.project, "run": run.id})
        try:
            return Comparison.model_validate_json(response.content)
        except ValidationError:
            raise ToolError("--server: its answer is not a comparison that this poolbench can read") from None

    def _request(self, method: str, path: str, allowed: int | None = None, **options: Any) -> httpx.Response:
        try:
            response = self._client.request(method, f"api/v1/{path}", **options)
        except httpx.HTTPError as error:
            raise ToolError(
                f"--server: cannot reach {self._client.base_url.netloc.decode()}: {error}"
            ) from None
        if response.is_success:
            return response
        try:
            cause = "{place}: {cause}".format_map(response.json()["error"])
        except (ValueError, LookupError, TypeError):
            raise ToolError(f"--server: status {response.status_code}. Is this a poolbench server?") from None
        if response.status_code != allowed:
            raise ToolError(f"--server: status {response.status_code}: {cause}")
        return response


def open_database(workspace: Workspace, url: str | None) -> Store:
    default = None if url else URL.create("sqlite", database=str(workspace.state_folder / "poolbench.db"))
    return open_store(url or str(default))


@contextmanager
def open_destination(workspace: Workspace, db: str | None, server: str | None) -> Iterator[Destination]:
    if not server:
        with open_database(workspace, db) as store:
            yield _Database(store)
        return
    token = os.environ.get("POOLBENCH_TOKEN", "").strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise ToolError("--server needs a token in POOLBENCH_TOKEN. Make one with `poolbench token create`")
    try:
        client = httpx.Client(
            base_url=server, headers={"Authorization": f"Bearer {token}"}, timeout=_TIMEOUT_S
        )
    except httpx.InvalidURL as error:
        raise ToolError(f"--server: {error}") from None
    with client:
        if client.base_url.scheme not in ("http", "https"):
            raise ToolError("--server: write a URL such as https://bench.example.com")
        destination = _Server(client)
        destination.check_access(workspace.file.config.project)
        yield destination


def deliver(workspace: Workspace, destination: Destination, run: Run) -> None:
    """Store a run. If that fails, keep it in a file, because measuring it again may take long."""
    try:
        destination.add(run)
    except (ToolError, ServiceError) as error:
        path = workspace.state_folder / f"unsent-{run.id}.json"
        path.write_text(run.to_json(), encoding="utf-8")
        raise ToolError(f"{error}\nThe run was not stored. It is kept in {path}") from None
