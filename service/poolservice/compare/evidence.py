"""Weigh all that is stored of each case of one machine, and keep the finding that stands."""

from collections import defaultdict
from typing import NamedTuple

from poolservice.analysis.judgement import MIN_CHANGE
from poolservice.catalog import Catalog
from poolservice.compare.cases import Finding
from poolservice.compare.faults import faults_of
from poolservice.compare.pair import paired_findings
from poolservice.compare.plan import Plan
from poolservice.compare.separate import separate_findings
from poolservice.store.reader import Reader


class Findings(NamedTuple):
    standing: dict[int, Finding]  # By series id.
    paired: dict[str | None, dict[int, Finding]]  # By base, whether they stand or not.
    regressions: list[tuple[int, Finding]]  # With their series ids. Also those that a fault or another hides.


def findings_of(reader: Reader, catalog: Catalog, plan: Plan) -> Findings:
    """A case may have several bases. Good news against one clears nothing against another."""
    runs = defaultdict(list)
    for pair in plan.pairs:
        # The head's faults are weighed below, over all its runs. They take no other run's times away.
        head = {
            i: r for i, r in reader.results(pair.head.id).items() if r.status == "ok" or r.role != "subject"
        }
        runs[pair.base.sha].append((reader.results(pair.base.id), head))
    paired = {base: paired_findings(results, base) for base, results in runs.items()}
    separate = {
        series_id: finding
        for series_id, finding in (separate_findings(reader, catalog, plan) if plan.head else {}).items()
        if not _is_overruled(finding, paired.get(finding.base_sha, {}).get(series_id), plan)
    }
    faults = faults_of(reader, reader.series(catalog.project), plan.runs, plan.head_runs)
    for series_id in separate.keys() - faults.keys():
        finding = separate[series_id]
        if finding.verdict == "failed" and finding.result.role == "subject":  # A pair has cleared that since.
            separate[series_id] = Finding(finding.base or finding.head, None)
    others = [found for base, found in reversed(paired.items()) if base != plan.baseline.sha]
    standing: dict[int, Finding] = {}
    regressions = []
    for found in (paired.get(plan.baseline.sha, {}), separate, *others):
        for series_id, finding in found.items():
            if series_id not in standing or _rank(finding) < _rank(standing[series_id]):
                standing[series_id] = finding
            if finding.verdict == "regressed":
                regressions.append((series_id, finding))
    for series_id, fault in faults.items():
        known = standing.get(series_id, Finding(None, fault.result))
        standing[series_id] = Finding(known.base, fault.result, known.base_value)
    return Findings(standing, paired, regressions)


def _is_overruled(separate: Finding, paired: Finding | None, plan: Plan) -> bool:
    """Pairs with the same base are the better evidence. Yet those that decide nothing clear no commit."""
    if paired is None or paired.judgement is None:
        return False
    return not (plan.has_default_base and (separate.verdict, paired.verdict) == ("regressed", "inconclusive"))


def _rank(finding: Finding) -> int:
    """The lowest stands: bad news, a doubt, any other verdict, and then what has no time on some side."""
    if finding.verdict == "regressed":
        return 0
    if finding.judgement:
        return 1 if finding.verdict == "inconclusive" and finding.judgement.ratio >= 1 + MIN_CHANGE else 2
    return 5 if finding.head is None else 3 if finding.base else 4
