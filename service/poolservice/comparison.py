"""The comparison object. The terminal, the API and the pages all show this one thing."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from poolservice.kernel_facts import KernelFacts
from poolservice.run_format import Better, Status

# In the order in which a report lists them.
Verdict = Literal["wrong", "failed", "regressed", "improved", "inconclusive", "added", "removed", "unchanged"]
Evidence = Literal["paired", "history", "samples"]
Outcome = Literal["broken", "regressed", "no_baseline", "undecided", "clean"]
KernelStatus = Literal["changed", "added", "removed", "renamed", "same"]
KernelFault = Literal["a new spill", "narrower loads"]


class Revision(BaseModel):
    """One side of a comparison."""

    sha: str | None = Field(description="null outside a git repository.")
    branch: str | None = None
    subject: str | None = None
    time: datetime | None = None
    dirty: bool = False
    environment: str | None = None

    @property
    def label(self) -> str:
        """The side's name in a sentence."""
        if self.environment:
            return self.environment
        if self.sha is None:
            return "the working tree"
        return f"{self.sha[:7]} with local changes" if self.dirty else self.sha[:7]


class MachineBaseline(BaseModel):
    """What one machine's results were compared with. Machines are never compared with each other."""

    name: str
    device: str
    base: Revision | None
    commits_back: int | None = Field(
        default=None, description="Counted from the merge-base if that is known, and else from the head."
    )
    merge_base: str | None = None
    changed_versions: dict[str, tuple[str | None, str | None]] = {}


class MemoryChange(BaseModel):
    """Peak memory on both sides. It is reported, and decides no outcome."""

    base_bytes: int
    head_bytes: int
    verdict: Literal["regressed", "improved", "unchanged"]


class KernelChange(BaseModel):
    """A CUDA kernel on both sides. It explains a verdict, and decides none."""

    name: str
    impl: str
    architecture: str
    status: KernelStatus
    faults: list[KernelFault] = Field(default=[], description="What makes `poolbench inspect` exit with 1.")
    text: str = Field(description='Such as "registers 40 to 72, occupancy 75% to 44%".')
    base: KernelFacts | None
    head: KernelFacts | None


class Case(BaseModel):
    """One series on both sides."""

    name: str
    impl: str
    params: dict[str, Any]
    machine: str
    device: str
    verdict: Verdict
    ratio: float | None = Field(default=None, description="Head over base.")
    interval: tuple[float, float] | None = None
    evidence: Evidence | None = None
    threshold: float | None = Field(default=None, description="The least change that could be flagged.")
    unit: str = "s"
    better: Better = "lower"
    base_value: float | None = None
    head_value: float | None = None
    processes: int = Field(default=0, description="Fresh processes behind the head's value.")
    memory: MemoryChange | None = None
    base_sha: str | None = Field(default=None, description="The commit that `ratio` compares with.")
    base_machine: str | None = Field(default=None, description="Set only if it is another machine.")
    base_status: Status | None = Field(default=None, description="null if the base lacks the case.")
    note: str | None = None
    error: str | None = None
    reproduce: str | None = None
    kernel_changes: list[str] = Field(
        default=[],
        description='Such as "scale<4>: registers 40 to 72" or "same machine code". Empty if unknown.',
    )

    @property
    def has_broken_base(self) -> bool:
        return self.base_status in ("wrong", "failed")

    @property
    def is_fixed(self) -> bool:
        """The base was wrong, and the head is right. A base that failed may just have had bad luck."""
        is_right = self.verdict not in ("wrong", "failed", "removed")
        return self.base_status == "wrong" and is_right and not self.base_machine

    def cost(self, ratio: float) -> float:
        """Turn one of this case's ratios so that above 1 is worse."""
        return ratio if self.better == "lower" else 1 / ratio


class Group(BaseModel):
    """Flagged cases that share axis values."""

    verdict: Verdict
    count: int
    axes: dict[str, str]
    text: str = Field(description='Such as "all 12 are bfloat16 and channels_last".')


class Comparison(BaseModel):
    """Head against base, worst case first."""

    project: str
    base: Revision | None = Field(description="null when there is no baseline.")
    head: Revision
    outcome: Outcome = Field(
        description="The first that applies. `broken`: wrong or failed. `undecided`: it may be slower."
    )
    headline: str
    summary: dict[Verdict, int] = Field(description="Counts over all cases. Zeros are left out.")
    incomplete: bool = Field(default=False, description="A shard of the job is missing.")
    elsewhere: dict[Verdict, int] = Field(
        default={},
        description="The head commit's wrong, failed and regressed cases that are not shown as such.",
    )
    groups: list[Group] = []
    notes: list[str] = Field(default=[], description="Sentences to show under the headline.")
    machines: list[MachineBaseline] = []
    cases: list[Case]
    peers: list[Case] = Field(default=[], description="The control and other peers. They decide nothing.")
    kernel_changes: list[KernelChange] = Field(
        default=[], description="Kernels that differ, the worst first."
    )
