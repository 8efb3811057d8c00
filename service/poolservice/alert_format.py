"""The alert documents: what the API, the pages, the command line and the webhooks show and accept."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from poolservice import limits
from poolservice.comparison import Group, Revision
from poolservice.fields import Name, Params, Sha, Text
from poolservice.run_format import Better

ChosenState = Literal["open", "acknowledged", "accepted", "dismissed"]
State = Literal[ChosenState, "fixed"]
Kind = Literal["step", "drift"]
Fault = Literal["wrong", "failed"]
Worse = Literal[Fault, "regressed"]
Changed = Literal[Worse, "improved"]
Cause = Literal["commit", "machine", "versions"]


class CaseName(BaseModel):
    """One series of a project."""

    name: Name
    impl: Name
    params: Params
    machine: Name
    device: Name


class AlertCase(BaseModel):
    """One series that changed."""

    series_id: int
    name: str
    impl: str
    params: dict[str, Any]
    machine: str
    device: str
    unit: str
    better: Better
    verdict: Changed
    ratio: float | None = Field(description="After over before; null if wrong or failed.")
    base_value: float | None
    head_value: float | None
    base_sha: str = Field(description="The last commit at which this series had its old level.")
    head_sha: str = Field(description="The first commit at which it had the new one.")
    confirmed: bool = Field(description="Paired measurement showed it too.")
    cause: Cause
    control_ratio: float | None = Field(description="How far torch moved the same way, if it did.")
    fixed_by: str | None = Field(description="The first commit at which the series was back.")


class AlertEvent(BaseModel):
    """What a person did."""

    time: datetime
    state: ChosenState | None = Field(description="null for a note alone.")
    note: str | None
    author: str | None


class Alert(BaseModel):
    """The series that went wrong, that failed, or that changed at one commit. At least one got worse."""

    id: int
    project: str
    kind: Kind
    state: State
    hidden: bool = Field(description="Its grounds are gone, so it is in no list.")
    version: str = Field(description="Changes with its state and its cases. Send it with a decision.")
    commit: Revision = Field(description="The first commit known to be worse. A drift's last commit.")
    base: Revision = Field(description="The last commit known to be good.")
    commits: int | None = Field(description="In `base..commit`. Over 1, any of them may be the cause.")
    cause: Cause = Field(
        description="`machine`: the torch control moved too. `versions`: a driver or a library changed."
    )
    confirmed: bool = Field(description="Paired measurement showed it, and bisection named the commit.")
    headline: str
    notes: list[str] = Field(description="Sentences to show under the headline.")
    groups: list[Group]
    changed_versions: dict[str, tuple[str | None, str | None]]
    summary: dict[Changed, int]
    fixed_by: Revision | None
    created: datetime
    note: str | None = Field(description="The latest note that a person wrote.")
    events: list[AlertEvent] = Field(description="Oldest first.")
    cases: list[AlertCase] = Field(description="Worst first.")


class Coverage(BaseModel):
    """The subject series on the default branch, archived ones aside."""

    watched: int = 0
    too_little_data: int = Field(default=0, description="Too short to alert, which is not a pass.")
    noisy: int = Field(default=0, description="Among the watched. Only large changes show in them.")


class AlertList(BaseModel):
    project: str
    total: int = Field(description="How many alerts match, on all pages.")
    states: dict[State, int] = Field(description="Counts over all alerts. Zeros are left out.")
    series: Coverage
    pending: bool = Field(description="The newest runs have not been scanned, so alerts may be missing.")
    alerts: list[Alert] = Field(description="The newest commit first.")


def _check_length(note: Any) -> Any:
    # Other texts are shortened, but no part of what a person wrote may get lost.
    if isinstance(note, str) and len(note) > limits.TEXT_CHARS:
        raise ValueError(f"a note may hold {limits.TEXT_CHARS:,} characters at most")
    return note


class StateChange(BaseModel):
    """A new state, a note, or both. `fixed` sets itself."""

    model_config = ConfigDict(extra="forbid")

    state: ChosenState | None = None
    note: Annotated[Text, BeforeValidator(_check_length)] | None = Field(
        default=None, json_schema_extra={"maxLength": limits.TEXT_CHARS}
    )
    version: Name | None = Field(
        default=None, description="As it was read. If the alert has changed since, a new state is refused."
    )

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.state or self.note):
            raise ValueError("give a state, a note, or both")
        return self


class ConfirmedCase(CaseName):
    """A regressed, wrong or failed case of a comparison fits: its other fields are ignored."""

    verdict: Worse = "regressed"
    ratio: float | None = Field(default=None, ge=1e-12, le=1e12, description="Head over base.")
    unit: Name = "s"
    better: Better = "lower"

    @model_validator(mode="after")
    def _check_ratio(self) -> Self:
        is_worse = self.ratio and (self.ratio > 1 if self.better == "lower" else self.ratio < 1)
        if self.verdict == "regressed" and not is_worse:
            raise ValueError("a regressed case needs a ratio above 1, or below 1 if higher is better")
        return self


class Confirmation(BaseModel):
    """A regression that paired measurement showed. A stored run must know its series and commits."""

    model_config = ConfigDict(extra="forbid")

    base: Sha = Field(description="The last good commit: the culprit's parent, if bisection got that far.")
    commit: Sha = Field(description="The first bad commit.")
    paired: bool = Field(
        default=True, description="False for cases that look slower, but pairs were impossible."
    )
    cases: list[ConfirmedCase] = Field(min_length=1, max_length=limits.RESULTS_PER_RUN, fail_fast=True)


class Recorded(BaseModel):
    alert: Alert = Field(description="That of the worst case. Each verdict has an alert of its own.")
    new: bool = Field(description="False if every one of these cases had an alert for this change already.")
    newly_confirmed: bool = Field(description="False if every one of them was confirmed already.")


class AlertedCase(CaseName):
    """A series that has an alert for getting worse within some range of commits."""

    alert_id: int
    state: State
    verdict: Changed
    ratio: float | None
    confirmed: bool


class AlertedCases(BaseModel):
    cases: list[AlertedCase]
