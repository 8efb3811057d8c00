"""What a night found: the document that `nightly --json` prints."""

from typing import Literal

from pydantic import BaseModel, Field, computed_field

from poolbench.culprits import Culprit
from poolbench.errors import ExitStatus
from poolservice.compare.phrases import counted
from poolservice.comparison import Case, Revision
from poolservice.measurements import format_change
from poolservice.run_format import Machine
from poolservice.status_format import StandingCase

Outcome = Literal["broken", "regressed", "unfinished", "no_baseline", "clean"]
_STATUS = {"broken": ExitStatus.BROKEN, "regressed": ExitStatus.REGRESSED, "unfinished": ExitStatus.UNDECIDED}


class Finding(Culprit):
    alert: int = Field(description="The id of the alert that names it.")


class Summary(BaseModel):
    project: str
    suite: str
    head: Revision
    base: Revision | None = Field(default=None, description="The last night's commit, or the last stored.")
    machines: list[str] = []
    cases: int = Field(default=0, description="In the suite, on all machines.")
    measured: int = Field(default=0, description="By this invocation.")
    unmeasured: int = 0
    suspects: int = Field(default=0, description="Measured in pairs by this invocation.")
    culprits: list[Finding] = []
    unbisected: list[Case] = Field(default=[], description="Confirmed regressions with no alert yet.")
    unconfirmed: list[Case] = Field(default=[], description="Suspects that were not measured in pairs.")
    undecided: list[Case] = Field(default=[], description="Pairs neither show a slowdown nor rule it out.")
    known: list[Case] = Field(default=[], description="Regressions that had an alert already.")
    standing: dict[int, str] = Field(default={}, description="Headlines of slowdowns that stand, by alert.")
    faults: list[Case] = Field(default=[], description="Wrong or failed at the head.")
    uncleared: list[Case] = Field(default=[], description="Bad news that other runs found, and that stands.")
    elsewhere: int = Field(default=0, description="Cases with bad news that `-k` left out.")
    skipped: dict[str, str] = Field(default={}, description="Commits that could not be measured, and why.")
    notes: list[str] = []
    out_of_time: bool = False
    seconds: float = 0.0

    def add_finding(self, finding: Finding) -> None:
        """Several machines may find the same commit."""
        if same := next((found for found in self.culprits if found.alert == finding.alert), None):
            same.cases += finding.cases
        else:
            self.culprits.append(finding)

    def add_uncleared(self, news: StandingCase, machine: Machine) -> None:
        fields = news.model_dump(include={"name", "impl", "params", "verdict", "ratio"})
        self.uncleared.append(Case(**fields, machine=machine.name, device=machine.device))
        note = f"To see what stands since {news.since.label}: poolbench report --head {news.since.label}"
        self.notes += [note] * (note not in self.notes)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Outcome:
        if self.faults or any(case.verdict != "regressed" for case in self.uncleared):
            return "broken"
        if self._regressions or self.standing or self.uncleared:
            return "regressed"
        if self.out_of_time or self.unconfirmed or self.undecided or self.elsewhere:
            return "unfinished"
        return "clean" if self.base else "no_baseline"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def headline(self) -> str:
        clauses = []
        if self.faults:
            clauses.append(f"{counted(len(self.faults), 'case')} wrong or failed.")
        if slower := self._regressions:
            worst = format_change(max(case.ratio or 1 for case in slower))
            commits = [found for found in self.culprits if any(c.verdict == "regressed" for c in found.cases)]
            blame = f", from {counted(len(commits), 'commit')}" * (not self.unbisected)
            clauses.append(
                f"{counted(len(slower), 'new regression')} ({'up to ' * bool(slower[1:])}{worst}){blame}."
            )
        if self.uncleared:
            clauses.append(f"Bad news from other runs stands in {counted(len(self.uncleared), 'case')}.")
        if self.out_of_time or self.unconfirmed:
            clauses.append(
                "Unfinished" + ": the time ran out, and the next run carries on" * self.out_of_time + "."
            )
        if self.undecided:
            clauses.append(
                f"Perhaps slower, but too noisy to decide: {counted(len(self.undecided), 'case')}."
            )
        if self.elsewhere:
            clauses.append(f"Bad news stands in {counted(self.elsewhere, 'case')} that this night left out.")
        if others := len(self.other_alerts):
            clauses.append(f"Neither fixed nor accepted: {counted(others, 'alert')}.")
        total = counted(self.cases, "case")
        quiet = (
            f"No new regression in {total}."
            if self.base
            else f"No baseline: {total} measured, and nothing compared."
        )
        return " ".join(clauses) or quiet

    @property
    def other_alerts(self) -> dict[int, str]:
        """The alerts that stand, but for those of tonight's culprits."""
        tonight = {finding.alert for finding in self.culprits}
        return {alert: headline for alert, headline in self.standing.items() if alert not in tonight}

    @property
    def status(self) -> ExitStatus:
        return _STATUS.get(self.outcome, ExitStatus.CLEAN)

    @property
    def _regressions(self) -> list[Case]:
        blamed = [case for finding in self.culprits for case in finding.cases if case.verdict == "regressed"]
        return [*blamed, *self.unbisected]
