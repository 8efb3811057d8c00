"""Rows as the rest of the service sees them."""

from typing import Any, NamedTuple

from poolservice.run_format import Better, Role, Status


class Project(NamedTuple):
    id: int
    name: str
    default_branch: str | None
    repository: str | None
    public: bool
    stamp: int  # Changes with every write, so it can key a cache.
    epoch: int  # Changes with every write but a new run.


class StoredMachine(NamedTuple):
    id: int
    name: str
    device: str


class StoredRun(NamedTuple):
    """A run, or one side of a paired run. Within a project, ids follow the order of arrival."""

    id: int
    name: str
    side: str
    machine_id: int
    sha: str | None
    branch: str | None
    merge_base: str | None
    counts: bool
    dirty: bool
    environment: str | None
    shard_group: str | None
    shard: str | None
    received: float
    result_count: int
    copy_bytes_per_s: float | None
    withdrawn: bool


class Series(NamedTuple):
    """Shared between requests: never change `params`."""

    id: int
    machine_id: int
    case_digest: bytes  # The same for all impls of a case, on every machine.
    name: str
    impl: str
    params: dict[str, Any]
    unit: str
    better: Better


class Outline(NamedTuple):
    """A result without its samples."""

    series_id: int
    case_digest: bytes
    name: str
    impl: str
    params: dict[str, Any]
    unit: str
    better: Better
    status: Status
    role: Role
    peak_memory_bytes: int | None
    error: str | None
    reproduce: str | None
