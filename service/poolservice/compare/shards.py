"""The shards of one job as a whole. Needs no store."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from poolservice.run_format import Result, Run, Side, case_key

_MOST_NAMED = 8


def missing_shards(shards: Iterable[str | None]) -> str | None:
    """Say what a job lacks, given its runs' shards, such as "2/4", oldest first."""
    numbered = [tuple(map(int, shard.split("/"))) for shard in shards if shard]
    count = numbered[-1][1] if numbered else 0
    present = {index for index, of in numbered if of == count}
    missing = [str(index) for index in range(1, count + 1) if index not in present]
    if not missing:
        return None
    names = ", ".join(missing[:_MOST_NAMED]) + (" and more" if missing[_MOST_NAMED:] else "")
    return f"shards {names} of {count} are missing" if missing[1:] else f"shard {names} of {count} is missing"


def join_runs(runs: Iterable[Run]) -> list[Run]:
    """Return one run for each machine and set of versions. All must have measured the same trees."""
    alike = defaultdict(list)
    for run in runs:
        alike[run.machine.name, run.machine.device, *sorted(run.versions.items())].append(run)
    return [_joined(parts) for parts in alike.values()]


def _joined(parts: Sequence[Run]) -> Run:
    # Both sides of a case must come from one part, or process i would meet a stranger.
    pairs: dict[tuple[str, str], tuple[Result | None, Result | None]] = {}
    for part in parts:
        before, after = _by_series(part.base), _by_series(part)
        for series in after | before:
            _, earlier = pairs.get(series, (None, None))
            if not (earlier and earlier.status == "wrong"):  # A kernel that was wrong once is wrong.
                pairs[series] = before.get(series), after.get(series)

    def side(index: int, sides: Sequence[Side]) -> dict[str, object]:
        kernels = {facts.model_dump_json(): facts for found in sides for facts in found.kernels}
        results = [pair[index] for pair in pairs.values() if pair[index]]
        return {"results": results, "kernels": list(kernels.values())}

    bases = [part.base for part in parts if part.base]
    base = bases[0].model_copy(update=side(0, bases)) if bases else None
    return parts[0].model_copy(update={**side(1, parts), "base": base})


def _by_series(side: Side | None) -> dict[tuple[str, str], Result]:
    return {(r.impl, case_key(r.name, r.params)): r for r in (side.results if side else ())}
