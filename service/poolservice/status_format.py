"""A branch's status. The Overview, the badge and the API all show this one thing."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from poolservice.alert_format import Worse
from poolservice.comparison import Outcome, Revision

# The first that applies.
BranchState = Literal["broken", "regressed", "undecided", "clean", "unmeasured"]


class StandingCase(BaseModel):
    """Bad news that no later evidence and no decision has cleared."""

    series_id: int
    name: str
    impl: str
    params: dict[str, Any]
    verdict: Worse
    since: Revision = Field(description="The first commit at which it was found.")
    base: Revision | None = Field(description="What a regressed case was compared with.")
    ratio: float | None = Field(description="Of a regressed case: `since` over `base`.")


class StandingAlert(BaseModel):
    """An alert that is neither fixed, accepted nor dismissed."""

    id: int
    state: str = Field(description="`open` or `acknowledged`.")
    headline: str


class MachineStatus(BaseModel):
    name: str
    device: str
    state: BranchState
    commit: Revision | None = Field(description="The branch's latest that this machine measured.")
    outcome: Outcome | None = Field(description="Of that commit against its baseline, on this machine.")
    headline: str | None = Field(description="Of the same comparison.")
    summary: dict[Worse, int] = Field(description="The cases with bad news or an alert. Zeros are left out.")
    cases: list[StandingCase] = Field(description="The worst 100.")
    waived: int = Field(description="Wrong or failed cases that were accepted, dismissed or archived.")
    doubts: list[str] = Field(description="Why it would not be clean even without bad news.")
    alerts: list[StandingAlert] = Field(description="The newest commit first.")
    alerts_pending: bool = Field(description="Its newest runs have not been searched for alerts yet.")
    last_reported: datetime = Field(description="On any branch.")
    usual_gap_s: float | None = Field(description="Between its jobs.")
    silent: bool
    archived: bool = Field(description="All its series are, so it decides nothing.")


class BranchStatus(BaseModel):
    project: str
    branch: str
    state: BranchState = Field(description="The first that applies to any machine.")
    headline: str
    summary: dict[Worse, int] = Field(description="Over all machines.")
    open_alerts: int | None = Field(description="Acknowledged ones too. null if there may yet be a first.")
    machines: list[MachineStatus] = Field(description="Those that need attention first.")
