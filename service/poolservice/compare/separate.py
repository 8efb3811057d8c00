"""Compare stored runs that were made separately."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.catalog import Catalog
from poolservice.compare.cases import Finding, cost_sign, merge_reruns
from poolservice.compare.faults import faults_of
from poolservice.compare.plan import Plan, Point
from poolservice.measurements import format_change
from poolservice.run_format import LEAST_SAMPLE
from poolservice.store.packing import Medians
from poolservice.store.reader import Reader
from poolservice.store.records import Outline, StoredRun
from poolservice.store.series_index import SeriesIndex


def separate_findings(reader: Reader, catalog: Catalog, plan: Plan) -> dict[int, Finding]:
    """Judge each series of the plan's unpaired runs against the nearest commit that has a time for it."""
    index = reader.series(catalog.project)
    head, base = _outlines(reader, index, plan.head), _base_outlines(reader, index, plan.base_point)
    rows = [head[series_id] for series_id in sorted(head)]
    base_ids = ids = np.array([row.series_id for row in rows], dtype=np.int64)
    if plan.base_machine:
        base, base_ids = _as_head_series(base, rows)

    # A wrong answer stands by itself. It must not hide a slowdown that the commit's other runs show.
    records = reader.medians([run.id for run in plan.head])
    after = _table(records[~np.isnan(records["median"])], ids)
    before, history, sources = _bases(
        [_times_at(reader, point, base_ids) for point in plan.history], len(rows)
    )
    if not plan.has_default_base:
        before[sources >= bool(plan.base_point)] = np.nan
    columns = zip(rows, _values(before), _values(after), padded.counts(after).tolist(), strict=True)
    findings = [Finding(base.get(row.series_id), row, old, new, count) for row, old, new, count in columns]
    _judge(findings, rows, before, after, history, trusts_control=plan.base_machine is None)
    for finding, source in zip(findings, sources.tolist(), strict=True):
        finding.base_sha = plan.history[source].sha if finding.judgement else None
    removed = () if plan.is_part else (i for i in base if i not in head and i not in catalog.archived)
    return dict(zip(ids.tolist(), findings, strict=True)) | {i: Finding(base[i], None) for i in removed}


def _times_at(reader: Reader, point: Point, series_ids: NDArray[np.int64]) -> Floats:
    """Return a row of process medians for each series. A wrong answer, also in a pair, empties its row."""
    records = reader.medians([run.id for run in point.runs])
    if point.paired:
        paired = reader.medians([run.id for run in point.paired])
        records = np.concatenate([records, paired[np.isnan(paired["median"])]])
    return _table(records, series_ids)


def _table(records: Medians, series_ids: NDArray[np.int64]) -> Floats:
    order = np.argsort(series_ids)
    found = padded.table_of(series_ids[order], records["series"], records["median"])[np.argsort(order)]
    return np.sort(found, axis=1)  # So that the order in which reruns arrived changes no digit.


def _values(table: Floats) -> list[float | None]:
    """Take the medians of logs, as the analysis does, so that head over base is the ratio."""
    values = np.exp(padded.medians(np.log(table))).astype(np.float32)
    return [None if math.isnan(v) else v if v > 1.001 * LEAST_SAMPLE else 0.0 for v in values.tolist()]


def _outlines(reader: Reader, index: SeriesIndex, runs: Iterable[StoredRun]) -> dict[int, Outline]:
    return merge_reruns(
        (outline.series_id, outline) for run in runs for outline in reader.outlines(run.id, index)
    )


def _base_outlines(reader: Reader, index: SeriesIndex, point: Point | None) -> dict[int, Outline]:
    if point is None:
        return {}
    faults = faults_of(reader, index, sorted((*point.runs, *point.paired))) if point.paired else {}
    return _outlines(reader, index, point.runs) | {i: fault.result for i, fault in faults.items()}


def _as_head_series(
    base: Mapping[int, Outline], rows: Sequence[Outline]
) -> tuple[dict[int, Outline], NDArray[np.int64]]:
    """Key another machine's results by the head's series ids, and return that machine's id for each row."""

    def kind(row: Outline) -> tuple[object, ...]:
        return row.case_digest, row.impl, row.unit, row.better

    head_ids = {kind(row): row.series_id for row in rows}
    keyed = {head_ids.get(kind(row), row.series_id): row for row in base.values()}
    return keyed, np.array([keyed.get(row.series_id, row).series_id for row in rows], dtype=np.int64)


def _bases(tables: Sequence[Floats], rows: int) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Return each row's processes at the first commit that has any, its history, and that commit's index."""
    tables = tables or [np.full((rows, 1), np.nan)]
    history = np.column_stack([padded.medians(table) for table in tables])
    source = np.argmax(~np.isnan(history), axis=1)
    before = np.full((rows, max(table.shape[1] for table in tables)), np.nan)
    for index, table in enumerate(tables):
        before[source == index, : table.shape[1]] = table[source == index]
    return before, history, source


def _judge(
    findings: Sequence[Finding],
    rows: Sequence[Outline],
    before: Floats,
    after: Floats,
    history: Floats,
    *,
    trusts_control: bool,
) -> None:
    """Give a judgement to each finding that has a time on both sides."""
    timed = np.flatnonzero((padded.counts(before) > 0) & (padded.counts(after) > 0)).tolist()
    if not timed:
        return

    from poolservice.analysis.unpaired import Report, judge_runs  # SciPy takes a while to load.

    outlines = [rows[index] for index in timed]
    is_control = [trusts_control and row.role == "control" for row in outlines]
    controls = {row.case_digest: index for index, row in enumerate(outlines) if is_control[index]}
    signs = np.array([[cost_sign(row.better)] for row in outlines])
    report = Report(
        base=signs * np.log(before[timed]),
        head=signs * np.log(after[timed]),
        history=signs * np.log(history[timed]),
        is_subject=np.array([row.role == "subject" for row in outlines]),
        is_control=np.array(is_control),
        control_row=np.array([controls.get(row.case_digest, -1) for row in outlines]),
    )
    for index, judged in zip(timed, judge_runs(report), strict=True):
        finding = findings[index]
        finding.judgement, finding.evidence = judged.judgement, judged.evidence
        if judged.control_ratio:
            moved = format_change(judged.control_ratio ** cost_sign(rows[index].better))
            finding.note = f"torch moved too, by {moved}."
