"""Which cases are wrong or failed at one commit, over all its runs on one machine."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from poolservice.store.packing import Medians
from poolservice.store.reader import Reader
from poolservice.store.records import Outline, StoredRun
from poolservice.store.series_index import SeriesIndex


class Fault(NamedTuple):
    result: Outline
    run: StoredRun


def faults_of(
    reader: Reader,
    index: SeriesIndex,
    runs: Sequence[StoredRun],
    shown: Container[StoredRun] = (),
    medians: Mapping[int, Medians] | None = None,
) -> dict[int, Fault]:
    """Return the subjects' faults by series id. `runs` come oldest first, and `medians` spare a query.

    The base side of a pair was measured for another commit's sake, perhaps a pull request's. A wrong answer
    there stands, but it neither fails a case nor clears one, unless it is among the runs being `shown`.
    """
    medians = medians or reader.medians_by_run([run.id for run in runs])
    found: dict[int, Fault] = {}
    for run in runs:
        records, is_own = medians[run.id], run.side != "base" or run in shown
        timed = np.unique(records["series"][~np.isnan(records["median"])])
        for series_id in timed[np.isin(timed, list(found))].tolist() if is_own else ():
            if found[series_id].result.status == "failed":
                del found[series_id]
        if len(timed) == run.result_count:
            continue
        for result in reader.outlines(run.id, index, only_faults=True):
            was_wrong = result.series_id in found and found[result.series_id].result.status == "wrong"
            if result.status == "wrong" or (is_own and not was_wrong):
                found[result.series_id] = Fault(result, run)
    return found
