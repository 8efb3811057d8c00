"""What the API answers, beside runs, comparisons and histories. The client reads the same models."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from poolservice.comparison import Revision
from poolservice.fields import Strict
from poolservice.run_format import Better, Role, Status

AxisType = Literal["integer", "number", "text"]


class Receipt(BaseModel):
    id: str
    project: str
    created: bool = Field(description="False if this run was stored already.")


class TokenInfo(BaseModel):
    name: str
    project: str | None = Field(
        description="null is every project, or that the first write is yet to choose one."
    )
    read_only: bool


class Listing(BaseModel):
    total: int = Field(description="How many match, on all pages.")


class ProjectInfo(BaseModel):
    name: str
    default_branch: str | None = Field(description="null until a run names it.")
    repository: str | None
    public: bool


class ProjectList(Listing):
    projects: list[ProjectInfo] = Field(description="By name.")


class MachineInfo(BaseModel):
    name: str
    device: str
    runs: int
    last_received: datetime | None
    hardware: str | None = Field(default=None, description="The last `versions.hardware` of its recent runs.")


class MachineList(Listing):
    machines: list[MachineInfo] = Field(description="By name.")


class CommitInfo(BaseModel):
    sha: str
    parents: list[str]
    branch: str | None
    subject: str | None
    time: datetime | None
    runs: int = Field(description="Runs of a clean tree, on the machines asked for.")


class CommitList(Listing):
    commits: list[CommitInfo] = Field(description="Newest first, along first parents.")


class RunInfo(BaseModel):
    id: str
    commit: Revision
    base: Revision | None = Field(description="The other side, if the run is paired.")
    machine: str
    device: str
    group: str | None
    shard: str | None
    counts: bool = Field(description="False if it is kept only for viewing.")
    withdrawn: bool
    received: datetime
    results: int


class RunList(Listing):
    runs: list[RunInfo] = Field(description="The last to arrive first.")


class RunChange(Strict):
    withdrawn: bool


class SeriesInfo(BaseModel):
    id: int
    name: str
    impl: str
    params: dict[str, Any]
    machine: str
    device: str
    unit: str
    better: Better


class SeriesList(Listing):
    series: list[SeriesInfo] = Field(description="In the order of their first results.")


class SeriesChange(Strict):
    archived: bool


class Changed(BaseModel):
    changed: int


class ResultRow(TypedDict):
    """One stored result, with all that says where it is from. No model, because millions pass through."""

    project: str
    run: str
    side: Literal["single", "head", "base"]
    group: str | None
    sha: str | None
    parents: str | None
    branch: str | None
    commit_time: datetime | None
    dirty: bool
    environment: str | None
    machine: str
    device: str
    name: str
    impl: str
    params: dict[str, Any]
    unit: str
    better: Better
    role: Role
    status: Status
    value: float | None
    samples: list[list[float]]
    bytes_moved: int | None
    peak_memory_bytes: int | None
    error: str | None


class ResultPage(BaseModel):
    results: list[ResultRow] = Field(description="In the order of arrival.")
    axes: dict[str, AxisType] = Field(
        description="The parameters of all pages. Only the first page has them."
    )
    next: str | None = Field(description="The `cursor` of the next page; null on the last.")
