"""One machine's part of a comparison, and the little that is remembered of it."""

import math
from collections.abc import Iterable
from typing import NamedTuple, get_args

from poolservice.alert_format import Worse
from poolservice.analysis.judgement import NEVER_HIDDEN, Judgement
from poolservice.catalog import Catalog
from poolservice.compare.cases import CaseList, Finding
from poolservice.compare.doubts import doubts
from poolservice.compare.evidence import Findings, findings_of
from poolservice.compare.phrases import counted
from poolservice.compare.plan import Plan
from poolservice.compare.report import build_comparison, changed_versions, qualify
from poolservice.comparison import MachineBaseline, Outcome, Verdict
from poolservice.store.reader import Reader
from poolservice.store.records import StoredRun

BAD_NEWS: tuple[Worse, ...] = get_args(Worse)
_CASES_KEPT = 200_000


class MachineReport(NamedTuple):
    machine: MachineBaseline
    findings: Findings
    cases: CaseList
    notes: list[str]
    lack: str | None  # The shards that are missing.


class BadCase(NamedTuple):
    """The last three are set if it regressed."""

    verdict: Worse
    base_sha: str | None = None
    change: float = 0  # The log of the ratio of costs.
    threshold: float = 0  # A log too.


class BadNews(NamedTuple):
    """What one machine found at one commit."""

    regressions: list[tuple[int, BadCase]]  # With series ids: one for each base, and also under a fault.
    paired_changes: dict[
        str | None, dict[int, float]
    ]  # By base and series: what pairs decided, as a `change`.
    settled: dict[str | None, list[int]]  # By base: the series whose pairs show a slowdown or rule it out.
    unproven: list[int]  # The series that have a time, and are inconclusive or added.
    outcome: Outcome
    headline: str
    doubts: list[str]  # Why it would not be clean, even without its bad cases.


def machine_report(reader: Reader, catalog: Catalog, plan: Plan, *, with_peers: bool = True) -> MachineReport:
    findings = findings_of(reader, catalog, plan)
    cases = CaseList(plan.machine.name, plan.machine.device, plan.base_machine and plan.base_machine.name)
    other_bases = excused = 0
    for finding in findings.standing.values():
        is_subject = finding.result.role == "subject"
        excused += is_subject and finding.note is not None
        if finding.base_sha and finding.base_sha != plan.baseline.sha:
            other_bases += is_subject
            said = f"It is compared with {finding.base_sha[:7]}."
            finding.note = f"{finding.note} {said}" if finding.note else said
        if is_subject or with_peers:
            cases.add(finding)
    notes = [
        plan.baseline.note,
        other_bases and f"An earlier commit stands in for the base in {counted(other_bases, 'case')}.",
        excused
        and f"torch moved along with {counted(excused, 'case')}: the machine changed, not the commit.",
    ]
    machine = _machine_baseline(reader, catalog, plan)
    return MachineReport(
        machine, findings, cases, [note for note in notes if note], _lack(reader, catalog, plan)
    )


def bad_cases_of(reader: Reader, catalog: Catalog, plan: Plan) -> dict[int, Verdict]:
    """Return the bad verdicts of a whole commit by series id, in half the time of a report."""
    kept = reader.remembered("bad cases", catalog.project, _CASES_KEPT)
    cases: dict[int, Verdict] | None = kept.get(plan)
    if cases is None:
        found = findings_of(reader, catalog, plan).standing.items()
        cases = {
            i: one.verdict for i, one in found if one.verdict in BAD_NEWS and one.result.role == "subject"
        }
        kept.put(plan, cases, 20 + len(cases))
    return cases


def bad_news_of(reader: Reader, catalog: Catalog, plan: Plan) -> BadNews:
    """`plan` is of a whole commit. Runs never change, so each plan is judged once."""
    kept = reader.remembered("bad news", catalog.project, _CASES_KEPT)
    news: BadNews | None = kept.get(plan)
    if news is None:
        news = _bad_news(reader, catalog, plan)
        paired = sum(map(len, news.settled.values()))
        kept.put(plan, news, 20 + len(news.regressions) + len(news.unproven) + paired)
    return news


def _bad_news(reader: Reader, catalog: Catalog, plan: Plan) -> BadNews:
    report = machine_report(reader, catalog, plan, with_peers=False)
    head = catalog.revision(plan.runs[0].sha)
    found = build_comparison("", head, [report.machine], [report.cases], [], expects_every_case=True)
    found = qualify(found, report.lack, {})
    reasons = doubts(found.cases, expects_every_case=True) if found.base else ["there is no baseline"]
    return BadNews(
        regressions=[
            (series_id, _regression(finding.base_sha, finding.judgement))
            for series_id, finding in report.findings.regressions
            if finding.judgement and finding.result.role == "subject"
        ],
        paired_changes={
            base: {
                series_id: 0 if finding.verdict == "unchanged" else math.log(finding.judgement.ratio)
                for series_id, finding in findings.items()
                if finding.judgement
                and finding.verdict != "inconclusive"
                and report.findings.standing[series_id].verdict != "wrong"
            }
            for base, findings in report.findings.paired.items()
        },
        settled={
            base: [series_id for series_id, finding in findings.items() if _is_settled(finding)]
            for base, findings in report.findings.paired.items()
        },
        unproven=[
            series_id
            for series_id, finding in report.findings.standing.items()
            if finding.verdict in ("inconclusive", "added") and finding.result.role == "subject"
        ],
        outcome=found.outcome,
        headline=found.headline,
        doubts=[report.lack, *reasons] if report.lack else reasons,
    )


def _is_settled(finding: Finding) -> bool:
    if (judged := finding.judgement) is None:
        return False
    return judged.verdict != "inconclusive" or bool(judged.interval and judged.interval[1] < 1 + NEVER_HIDDEN)


def _regression(base_sha: str | None, judged: Judgement) -> BadCase:
    return BadCase("regressed", base_sha, math.log(judged.ratio), math.log1p(judged.threshold or 0))


def _lack(reader: Reader, catalog: Catalog, plan: Plan) -> str | None:
    """A job that was cut short no longer matters once other runs have all its cases, and more."""
    index = reader.series(catalog.project)

    def cases_of(runs: Iterable[StoredRun]) -> set[bytes]:
        return {index[series_id].case_digest for series_id in reader.series_in([run.id for run in runs])}

    for gap in plan.gaps:
        others = [run for run in plan.runs if run.side != "base" and run not in gap.runs]
        if not (gap.runs and others and cases_of(gap.runs) < cases_of(others)):
            return gap.text
    return None


def _machine_baseline(reader: Reader, catalog: Catalog, plan: Plan) -> MachineBaseline:
    base_run, base, changed = next(reversed(plan.base_runs), None), None, {}
    if base_run:
        pair = next((pair for pair in plan.pairs if pair.base == base_run), None)
        head_run = pair.head if pair else plan.head[-1]
        versions = reader.versions([base_run.id, head_run.id])
        changed = changed_versions(versions[base_run.id], versions[head_run.id])
        base = catalog.revision(plan.baseline.sha, pair and base_run)
    return MachineBaseline(
        name=plan.machine.name,
        device=plan.machine.device,
        base=base,
        commits_back=plan.baseline.commits_back,
        merge_base=plan.baseline.merge_base,
        changed_versions=changed,
    )
