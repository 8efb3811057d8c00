"""One machine's night."""

import math
from collections import defaultdict
from collections.abc import Sequence

from poolbench.alerting import alerts_at
from poolbench.bisecting import Bisector
from poolbench.budget import OutOfTime
from poolbench.culprits import Suspects, by_series
from poolbench.destinations import Destination, deliver
from poolbench.errors import UnusableCode
from poolbench.jobs import Inventory, Measure
from poolbench.nightly.alerted import DECIDED, MachineAlerts, verdict_of
from poolbench.nightly.probes import remembering
from poolbench.nightly.summary import Finding, Summary
from poolbench.nightly.suspects import confirmed, looking_slower, pick_suspects, undecided
from poolbench.pairing import Series
from poolbench.progress import say
from poolbench.reports.wording import machine_label
from poolbench.rigs import Rig
from poolbench.settings import Settings
from poolbench.stored_runs import StoredRuns
from poolbench.trees import Tree
from poolservice import limits
from poolservice.analysis.judgement import HISTORY_COMMITS
from poolservice.compare.phrases import counted
from poolservice.comparison import Case, Comparison
from poolservice.run_format import Run, case_key
from poolservice.status_format import StandingCase

# A batch is what an interruption can cost. Each also starts its own workers and is a run of its own.
_LEAST_BATCH = 24
_MOST_BATCHES = 20
_CONFIRMING_ROUNDS = 3


class Night:
    """Adds what it finds to the summary as it goes, so that `OutOfTime` leaves a true one."""

    def __init__(
        self,
        rig: Rig,
        inventory: Inventory,
        settings: Settings,
        tip: Tree,
        destination: Destination,
        summary: Summary,
    ) -> None:
        assert tip.sha
        self._rig, self._inventory, self._settings = rig, inventory, settings
        self._tip, self._head = tip, tip.sha
        self._destination, self._summary = destination, summary
        self._alerts = MachineAlerts(alerts_at(destination), summary.project, inventory)
        self._repository = rig.workspace.versioned()
        self._stored = StoredRuns(destination, summary.project, inventory)
        self._bisector = Bisector(rig)
        setting = (inventory.machine.name, inventory.machine.device, settings, rig.workspace.file.text)
        self._probe = remembering(self._bisector.probe, rig.workspace.state_folder / "probes", setting)
        self._newest_first = self._repository.run("rev-list", "--first-parent", self._head, "--").split()
        runs = list(self._stored.counting())
        self._measured = {run.commit.sha or "" for run in runs if not run.base}
        self._nights = {sha for run in runs if (sha := run.commit.sha) and run.group == self._group(sha)}
        self._pairs = {(run.base.sha, run.commit.sha) for run in runs if run.base}
        self._tonight = self._stored.of_group(self._group(self._head))

    def work(self) -> None:
        """A night is stored only after the one before is worked off, so no older one has work left."""
        bases = self._bases(self._head)
        if bases and bases[0] in self._nights:
            self._settle(bases[0])
        elif self._repository.is_shallow:
            for sha in (self._nights or self._measured) - set(self._newest_first):
                self._repository.line_between(sha, self._head)  # It says how to fetch more.
        self._measure_tip(self._line(bases[0], self._head) if bases else [])
        self._settle(self._head)
        self._settle_what_other_runs_found()

    def sum_up(self) -> None:
        summary, machine = self._summary, self._inventory.machine
        tonight = self._stored.of_group(self._group(self._head))
        summary.machines.append(machine_label(machine.name, machine.device))
        summary.cases += len(self._inventory.labels)
        summary.unmeasured += len(self._inventory.labels.keys() - {key for _, key in tonight})
        summary.faults += _faults(tonight).values()
        summary.standing |= {alert.id: alert.headline for alert in self._alerts.standing()}
        if self._settings.filters:
            summary.elsewhere += self._stored.bad_news_elsewhere()
        for series, news in self._untold().items():
            # A night that ran out of time has not had its look at them, and is not green anyway.
            if series not in _faults(tonight) and not (summary.out_of_time and news.verdict == "regressed"):
                summary.add_uncleared(news, machine)

    def _group(self, sha: str) -> str:
        return f"nightly-{sha[:12]}-{self._settings.selection}"[: limits.NAME_CHARS]

    def _bases(self, head: str) -> list[str]:
        """Earlier nights come first: a run made in between may already hold a slowdown."""
        older = [
            sha for sha in self._newest_first[self._newest_first.index(head) + 1 :] if sha in self._measured
        ]
        nights = [sha for sha in older if sha in self._nights][:HISTORY_COMMITS]
        return nights + [sha for sha in older if sha not in self._nights][:HISTORY_COMMITS]

    def _line(self, base: str, head: str) -> list[str]:
        return self._newest_first[self._newest_first.index(head) : self._newest_first.index(base) + 1][::-1]

    def _measure_tip(self, line: Sequence[str]) -> None:
        labels = [self._inventory.labels[key] for key in self._keys_to_measure()]
        size = max(_LEAST_BATCH, math.ceil(len(labels) / _MOST_BATCHES))
        size = min(size, math.ceil(len(labels) / self._rig.parts) or 1)
        jobs = [Measure(self._tip, labels=labels[at : at + size]) for at in range(0, len(labels), size)]
        say(f"{self._tip.label}: {len(labels)} of {counted(len(self._inventory.labels), 'case')} to measure")
        for index, run in enumerate(self._rig.runs_of(jobs)):
            if index == 0:  # An alert may name any commit since the base, however long ago that was.
                told = {commit.sha for commit in run.ancestors}
                untold = [sha for sha in line if sha not in told][len(told) - limits.ANCESTORS_PER_RUN :]
                run.ancestors += [self._repository.ancestors(sha, 1)[0] for sha in untold]
            run.group = self._group(self._head)
            self._deliver(run)
            self._summary.measured += len({case_key(result.name, result.params) for result in run.results})

    def _keys_to_measure(self) -> list[str]:
        """Those that have waited longest come first, so that too short a budget still reaches them all."""
        had = {key for _, key in self._tonight}
        waiting = [key for key in self._inventory.labels if key not in had]
        later: list[str] = []
        for sha in self._bases(self._head):
            if waiting and sha in self._nights:
                had = {key for _, key in self._stored.of_group(self._group(sha))}
                later = [key for key in waiting if key in had] + later
                waiting = [key for key in waiting if key not in had]
        # A failure may have been the machine's, and a rerun that works clears it.
        failed = [key for (_, key), case in self._tonight.items() if case.verdict == "failed"]
        failed += [key for (_, key), news in self._stored.bad_news().items() if news.verdict == "failed"]
        return list(dict.fromkeys([*waiting, *later, *failed]))

    def _settle(self, head: str) -> None:
        """Judge each case against the last base that has a time for it, and did not leave it undecided."""
        remaining = set(self._stored.of_group(self._group(head)))
        for base in self._bases(head):
            if not remaining:
                return
            carried = self._left_undecided(base, remaining)
            parts = {base: remaining.difference(*carried.values()), **carried}
            remaining = {series for older, part in parts.items() for series in self._judge(older, head, part)}
        if remaining and head == self._head and self._summary.base:
            self._summary.notes.append(f"No earlier time to compare with: {counted(len(remaining), 'case')}.")

    def _settle_what_other_runs_found(self) -> None:
        """A slowdown from before the first night, or after a gain on the same day, shows in no two nights."""
        ranges = defaultdict(set)
        for series, news in self._untold().items():
            if news.base and news.base.sha in self._newest_first:
                ranges[news.base.sha or "", news.since.sha or ""].add(series)
        for (base, head), wanted in ranges.items():
            self._judge(base, head, wanted)
            # Accepted culprits may not add up to the whole, and only an alert lets people accept the rest.
            proven = confirmed(self._stored.measured(self._stored.compare(base, head).cases))
            if rest := [proven[series] for series in self._untold() if series in wanted & proven.keys()]:
                self._alerts.record(base, head, rest)

    def _untold(self) -> dict[Series, StandingCase]:
        """Return the branch's bad news up to the tip, less the slowdowns that the summary names anyway."""
        summary = self._summary
        told = self._alerts.slower().union(
            self._stored.measured([*summary.undecided, *summary.unconfirmed, *summary.unbisected])
        )
        return {
            series: news
            for series, news in self._stored.bad_news().items()
            if news.since.sha in self._newest_first and not (news.verdict == "regressed" and series in told)
        }

    def _left_undecided(self, night: str, wanted: set[Series]) -> dict[str, set[Series]]:
        """Return, by their base, the cases that looked slower that night. Its times may hold a slowdown."""
        found: dict[str, set[Series]] = {}
        for base in reversed(self._newest_first[self._newest_first.index(night) + 1 :]):
            if (base, night) in self._pairs and base in self._measured:
                cases = undecided(self._stored.measured(self._stored.compare(base, night).cases))
                found[base] = wanted.difference(*found.values()) & set(
                    self._alerts.uncovered(base, night, cases)
                )
        return found

    def _judge(self, base: str, head: str, wanted: set[Series]) -> set[Series]:
        """Confirm, bisect and alert. Return the cases that have no time at the base."""
        cases = self._confirm(base, head, wanted) if wanted else {}
        if head == self._head:
            self._summary.undecided += self._alerts.uncovered(base, head, undecided(cases)).values()
        self._alert(base, head, cases)
        return {series for series, case in cases.items() if case.base_value is None}

    def _name_base(self, comparison: Comparison) -> None:
        self._summary.base = comparison.base
        self._summary.notes += [
            f"{name} changed from {before or 'none'} to {after or 'none'}."
            for name, (before, after) in comparison.machines[0].changed_versions.items()
        ]

    def _confirm(self, base: str, head: str, wanted: set[Series]) -> Suspects:
        """Measure suspects in pairs, and return the wanted cases as they then stand."""
        paired: set[Series] = set()
        for rounds_left in range(_CONFIRMING_ROUNDS, -1, -1):
            # The store judges all batches together, which may leave open what one batch took for decided.
            comparison = self._stored.compare(base, head)
            cases = {s: case for s, case in self._stored.measured(comparison.cases).items() if s in wanted}
            if head == self._head and not self._summary.base and any(c.base_value for c in cases.values()):
                self._name_base(comparison)
            waiting = dict(pick_suspects(cases, comparison.peers))
            if not (waiting and rounds_left):
                break
            say(f"Confirming {counted(len(waiting), 'suspect')} of {head[:7]} against {base[:7]}")
            try:
                while batch := list(waiting)[: _LEAST_BATCH * self._rig.parts]:
                    self._deliver(*self._bisector.measure(base, head, batch))
                    self._summary.suspects += len(set(batch) - paired)
                    paired.update(batch)
                    waiting = {series: case for series, case in waiting.items() if series not in batch}
            except UnusableCode as error:
                self._summary.notes.append(f"Suspects cannot be confirmed: {str(error).splitlines()[0]}")
                waiting = dict(self._alerts.uncovered(base, head, waiting))
                # No later night can settle them, and its base will hold their slowdown.
                if slower := looking_slower(waiting):
                    self._alerts.record(base, head, slower, paired=False)
                break
            except OutOfTime:
                now = self._stored.measured(self._stored.compare(base, head).cases)
                self._summary.unbisected += self._without_alert(base, head, confirmed(now)).values()
                raise
            finally:
                self._summary.unconfirmed += waiting.values()
        return cases

    def _without_alert(self, base: str, head: str, worse: Suspects) -> Suspects:
        new = self._alerts.uncovered(base, head, worse)
        if head == self._head:
            self._summary.known += [case for series, case in confirmed(worse).items() if series not in new]
        return new

    def _alert(self, base: str, head: str, cases: Suspects) -> None:
        broken = {series: case for series, case in _faults(cases).items() if case.base_value is not None}
        if not (new := self._without_alert(base, head, {**confirmed(cases), **broken})):
            return
        say(f"Bisecting {counted(len(new), 'case')} between {base[:7]} and {head[:7]}")
        try:
            ends = [*confirmed(new).values(), *self._still_broken(base, head, _faults(new))]
            bisection = self._bisector.search(self._line(base, head), ends, self._probe)
        except OutOfTime:
            self._summary.unbisected += confirmed(new).values()
            raise
        self._summary.skipped |= bisection.skipped
        for culprit in bisection.culprits:
            parent = self._newest_first[self._newest_first.index(culprit.candidates[0]) + 1]
            by_verdict = defaultdict(list)  # Each has an alert of its own.
            for case in culprit.cases:
                by_verdict[verdict_of(case)].append(case)
            for its_cases in by_verdict.values():
                alert = self._alerts.record(parent, culprit.sha, its_cases)
                if alert.state not in DECIDED:
                    part = culprit.model_copy(update={"cases": its_cases})
                    self._summary.add_finding(Finding(**dict(part), alert=alert.id))

    def _still_broken(self, base: str, head: str, faults: Suspects) -> list[Case]:
        """A fault may be the machine's. It is a commit's only if a pair shows it in the head alone."""
        try:
            return list(_faults(by_series(self._probe(base, head, faults))).values()) if faults else []
        except UnusableCode as error:
            self._summary.notes.append(f"Faults cannot be bisected: {str(error).splitlines()[0]}")
            return []

    def _deliver(self, *runs: Run) -> None:
        deliver(self._rig.workspace, self._destination, *runs)


def _faults(cases: Suspects) -> Suspects:
    return {series: case for series, case in cases.items() if case.verdict in ("wrong", "failed")}
