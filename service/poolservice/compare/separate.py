"""Compare stored runs that were made separately."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolservice.analysis import padded
from poolservice.analysis.judgement import Floats
from poolservice.catalog import Catalog
from poolservice.compare.cases import CaseList, cost_sign, judged, merge_reruns
from poolservice.compare.plan import Plan
from poolservice.compare.report import counted
from poolservice.measurements import format_change
from poolservice.run_format import LEAST_SAMPLE
from poolservice.store.reader import Reader
from poolservice.store.records import Outline, StoredRun
from poolservice.store.series_index import SeriesIndex


def add_separate_cases(
    cases: CaseList, reader: Reader, catalog: Catalog, plan: Plan, *, skip: Collection[int]
) -> list[str]:
    """Add the series of the plan's unpaired runs, except those to skip. Return notes for the report."""
    known = reader.series(catalog.project)
    head, base = _outlines(reader, known, plan.head), _outlines(reader, known, plan.base_runs)
    rows = [head[series_id] for series_id in sorted(head)]
    base_ids = ids = np.array([row.series_id for row in rows], dtype=np.int64)
    if plan.base_machine:
        base, base_ids = _as_head_series(base, rows)
    removed = [
        outline
        for series_id, outline in base.items()
        if series_id not in head and series_id not in catalog.archived
    ]

    def table(runs: Iterable[StoredRun], row_ids: NDArray[np.int64]) -> Floats:
        records = reader.medians([run.id for run in runs])
        order = np.argsort(row_ids)
        found = padded.table_of(row_ids[order], records["series"], records["median"])[np.argsort(order)]
        return np.sort(found, axis=1)  # So that the order in which reruns arrived changes no digit.

    after = table(plan.head, ids)
    before, history, source = _bases([table(point.runs, base_ids) for point in plan.history], len(rows))
    if not plan.may_look_back:
        before[source >= bool(plan.base_runs)] = np.nan
    fields = _judge(rows, before, after, history, trusts_control=plan.base_machine is None)

    looked_back = excused = 0
    values = (padded.medians(before), padded.medians(after), padded.counts(after), source)
    for index, (row, base_value, head_value, processes, point) in enumerate(
        zip(rows, *(column.tolist() for column in values), strict=True)
    ):
        if row.series_id in skip:
            continue
        found = fields.get(index, {})
        is_subject = row.role == "subject"
        excused += is_subject and "note" in found
        if found and (sha := plan.history[point].sha) != plan.baseline.sha:
            found.setdefault("note", f"The base has no time for this case, so it is compared with {sha[:7]}.")
            looked_back += is_subject
        cases.add(
            base.get(row.series_id),
            row,
            base_value=_or_none(base_value),
            head_value=_or_none(head_value),
            processes=processes,
            **found,
        )
    for outline in () if plan.is_part else removed:
        if outline.series_id not in skip:
            cases.add(outline, None)

    notes = []
    if looked_back:
        notes.append(f"The base has no time for {counted(looked_back, 'case')}; an earlier commit stands in.")
    if excused:
        notes.append(
            f"torch moved along with {counted(excused, 'case')}: the machine changed, not the commit."
        )
    return notes


def _or_none(value: float) -> float | None:
    if math.isnan(value):
        return None
    return value if value > 1.001 * LEAST_SAMPLE else 0.0


def _outlines(reader: Reader, known: SeriesIndex, runs: Iterable[StoredRun]) -> dict[int, Outline]:
    return merge_reruns(
        (outline.series_id, outline) for run in runs for outline in reader.outlines(run.id, known)
    )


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
    rows: Sequence[Outline], before: Floats, after: Floats, history: Floats, *, trusts_control: bool
) -> dict[int, dict[str, Any]]:
    """Return the judged fields of each row that has a time on both sides."""
    timed = np.flatnonzero((padded.counts(before) > 0) & (padded.counts(after) > 0)).tolist()
    if not timed:
        return {}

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
    fields = {}
    for index, row, finding in zip(timed, outlines, judge_runs(report), strict=True):
        fields[index] = judged(finding.judgement, finding.evidence, row.better)
        if finding.control_ratio:
            moved = format_change(finding.control_ratio ** cost_sign(row.better))
            fields[index]["note"] = f"torch moved too, by {moved}."
    return fields
