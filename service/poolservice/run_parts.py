"""Cuts a run that is too large for one upload into the runs of a group."""

import re
from collections.abc import Container

from poolservice import limits
from poolservice.run_format import SHARD_PATTERN, Result, Run, Side, case_key


def upload_bodies(run: Run) -> list[str]:
    """Always the same for one run, so that sending it again changes nothing."""
    bodies = [run.to_json()]
    cases = list(dict.fromkeys(map(_case, run.results)))
    while (largest := max(map(len, bodies))) > limits.BODY_BYTES and len(bodies) < len(cases):
        count = min(len(bodies) * (largest // limits.BODY_BYTES + 1), len(cases))
        bodies = [_part(run, index, count).to_json() for index in range(count)]
    return bodies


def part_number(name: str, run_id: str) -> str | None:
    """Return which part of a run the stored run `name` is, such as "2/3"."""
    whole, _, number = name.rpartition("#")
    return number if whole == run_id and re.fullmatch(SHARD_PATTERN, number) else None


def _part(run: Run, index: int, count: int) -> Run:
    """A case stays whole, with its control and its other side."""
    results = [*run.results, *(run.base.results if run.base else ())]
    cases = set(list(dict.fromkeys(map(_case, results)))[index::count])
    number = f"{index + 1}/{count}"
    changes = {
        "id": f"{run.id}#{number}",
        "group": run.group or run.id,
        "shard": run.shard if run.group else number,
        "base": run.base and run.base.model_copy(update=_only(run.base, cases)),
    }
    return run.model_copy(update=changes | _only(run, cases))


def _only(side: Side, cases: Container[str]) -> dict[str, list[Result]]:
    return {"results": [result for result in side.results if _case(result) in cases]}


def _case(result: Result) -> str:
    return case_key(result.name, result.params)
