"""Splits cases into shards, and names the group that the shards of one job share."""

import heapq
import math
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence

from poolbench.cases import Case
from poolbench.errors import ToolError
from poolbench.progress import say
from poolbench.settings import Settings, Shard
from poolbench.storable import storable_name
from poolservice.run_format import Run, case_key

# Under about this many elements a case costs what its samples must fill, whatever its size.
_FIXED_COST = 1_000_000
_BACKWARD_COST = 3
# Each stays the same when a job is run again.
_PIPELINE_VARIABLES = ("GITHUB_RUN_ID", "CI_PIPELINE_ID")


def split(cases: Sequence[Case], count: int) -> list[list[Case]]:
    """Deal the cases into `count` lists of about equal cost, the same way on every machine."""
    # `threads = "all"` gives other cases on other machines, so a case's thread counts stay together.
    families = defaultdict(list)
    for case in cases:
        families[case_key(case.op, case.without_params(["threads"]).params)].append(case)
    loads = [(0, index) for index in range(count)]
    places: dict[Case, int] = {}
    for cost, key in sorted(((_cost(family[0]), key) for key, family in families.items()), reverse=True):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + cost, index))
        places |= dict.fromkeys(families[key], index)
    shares: list[list[Case]] = [[] for _ in range(count)]
    for case in cases:
        shares[places[case]].append(case)
    return shares


def own_share(cases: Sequence[Case], shard: Shard) -> list[Case]:
    shares = split(cases, shard.count)
    if (filled := sum(map(bool, shares))) < shard.count:
        raise ToolError(f"--shard {shard}: these cases fill only {filled} of the shards. Use fewer")
    return shares[shard.number - 1]


def put_in_group(runs: Sequence[Run], command: str, settings: Settings, group: str | None) -> list[Run]:
    """Label one command's runs as shards. A cluster of unlike machines gives several."""
    first = runs[0]
    if settings.shard and not group:
        pipeline = next(filter(None, map(os.environ.get, _PIPELINE_VARIABLES)), None)
        job = pipeline or (first.commit.sha[:12] if first.commit else "local")
        group = storable_name(f"{job}-{command}-{settings.selection}{_matrix_of(first, settings)}")
    group = group or (first.id if runs[1:] else None)
    if group:
        say(f"{f'Shard {settings.shard}' if settings.shard else 'Part'} of the group {group}")
    shard = settings.shard and str(settings.shard)
    return [run.model_copy(update={"group": group, "shard": shard}) for run in runs]


def _matrix_of(run: Run, settings: Settings) -> str:
    """Tell one matrix from the pipeline's others, by all that its shards have in common.

    One CI job may hold several, as when its matrix also has an axis for the GPU or for torch's version.
    """
    # GitLab adds " 1/4" or ": [a, b]" to the name of each parallel job.
    job = os.environ.get("GITHUB_JOB") or re.sub(
        r"( \d+/\d+|: \[.*])$", "", os.environ.get("CI_JOB_NAME", "")
    )
    gpu = run.machine.device if "cuda" in run.versions else None
    chosen = [gpu, settings.machine, run.environment, run.base and run.base.environment]
    if not (job or any(chosen)):
        return ""
    # A fleet of runners is upgraded one by one, so Python's patch level may differ within a matrix.
    versions = [run.versions.get("torch"), run.versions.get("python", "").split(".")[:2]]
    commits = [side.commit and side.commit.sha for side in (run, run.base) if side]
    return f"/{job}{'-' * bool(job)}{zlib.crc32(repr([chosen, versions, commits]).encode()):08x}"


def _cost(case: Case) -> int:
    elements = sum(map(math.prod, case.spec["shapes"]))
    return _FIXED_COST + elements * (_BACKWARD_COST if case.spec["backward"] else 1)
