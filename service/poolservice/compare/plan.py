"""Choose, from the commit graph alone, which runs a comparison reads."""

from collections.abc import Container, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from poolservice.analysis.judgement import HISTORY_COMMITS
from poolservice.catalog import Catalog, Pair
from poolservice.compare.phrases import counted
from poolservice.compare.shards import missing_shards
from poolservice.errors import InvalidInput, NotFound
from poolservice.store.records import StoredMachine, StoredRun


class Baseline(NamedTuple):
    sha: str | None = None
    commits_back: int | None = None
    merge_base: str | None = None
    note: str | None = None


class Point(NamedTuple):
    """A commit and its unpaired runs."""

    sha: str
    runs: tuple[StoredRun, ...]
    paired: tuple[
        StoredRun, ...
    ] = ()  # Its side of any pair. These give no time, but may show it to be wrong.


class Gap(NamedTuple):
    """A job that lacks some shards."""

    text: str
    runs: tuple[StoredRun, ...]  # What this machine has sent of it.


class Plan(NamedTuple):
    """One machine's part of a comparison. Equal plans give equal verdicts, so a plan can key a cache."""

    machine: StoredMachine
    runs: tuple[StoredRun, ...]  # All that say whether the head's cases work, oldest first.
    head: tuple[StoredRun, ...] = ()  # The unpaired ones among them.
    baseline: Baseline = Baseline()
    history: tuple[Point, ...] = ()  # From the base back.
    pairs: tuple[Pair, ...] = ()  # With the default base, these may have any ancestor as theirs.
    has_default_base: bool = True  # Then an earlier commit stands in for a case that has no time at the base.
    is_of_commit: bool = False  # And not of some chosen runs.
    is_part: bool = False  # Other shards have the cases that the head lacks.
    gaps: tuple[Gap, ...] = ()
    base_machine: StoredMachine | None = None  # Only when another machine was asked for.

    @property
    def head_runs(self) -> list[StoredRun]:
        return [*self.head, *(pair.head for pair in self.pairs)]

    @property
    def base_point(self) -> Point | None:
        """The nearest commit with unpaired runs, if it is the base or may stand in for it."""
        is_usable = self.history and (self.has_default_base or self.history[0].sha == self.baseline.sha)
        return self.history[0] if is_usable else None

    @property
    def base_runs(self) -> list[StoredRun]:
        """The runs of the baseline itself, with any pairs last."""
        runs = [*(self.history[0].runs if self.history else ()), *(pair.base for pair in self.pairs)]
        return [run for run in runs if run.sha == self.baseline.sha]


def plan_commit(
    catalog: Catalog, head: str, base: str | None, machine: str | None, device: str | None = None
) -> list[Plan]:
    """Plan for every machine that measured `head`."""
    measured_on = {run.machine_id for run in catalog.by_commit.get(head, [])}
    machines = [found for found in catalog.machines_named(machine, device) if found.id in measured_on]
    if not machines:
        where = f" on {machine!r}" if machine else ""
        raise NotFound(
            "head", f"{head[:7]} has no run of a clean tree{where}; check it out and run `poolbench run`"
        )
    return [plan_machine(catalog, found, head, base) for found in machines]


def plan_runs(catalog: Catalog, runs: Sequence[StoredRun], base: str | None = None) -> Plan:
    """Plan for some runs of one tree on one machine, leaving out the commit's others."""
    first = runs[0]
    machine = catalog.machines[first.machine_id]
    if first.side == "head":
        if base:
            raise InvalidInput("base", "a paired run has its own base; give `head` to choose another")
        pairs = tuple(Pair(catalog.base_sides[run.name], run) for run in runs)
        return Plan(machine, tuple(runs), baseline=Baseline(pairs[0].base.sha), pairs=pairs)
    if base:
        baseline = Baseline(base) if base in catalog.singles[machine.id] else _no_results(base, machine)
        history = _history(catalog, machine, baseline.sha)
        return Plan(machine, tuple(runs), tuple(runs), baseline, history, has_default_base=False)
    if first.sha is None or first.environment:
        return Plan(machine, tuple(runs), tuple(runs))
    baseline = _default_baseline(catalog, first.sha, runs, catalog.singles[machine.id], is_dirty=first.dirty)
    return Plan(machine, tuple(runs), tuple(runs), baseline, _history(catalog, machine, baseline.sha))


def plan_across(
    catalog: Catalog, head: str, base: str, machine: StoredMachine, base_machine: StoredMachine
) -> Plan:
    """Plan for one machine against another."""
    if machine == base_machine:
        raise InvalidInput("base_machine", "both sides are the same machine; leave it out to compare commits")
    for place, sha, side in (("head", head, machine), ("base", base, base_machine)):
        if sha not in catalog.singles[side.id]:
            raise NotFound(place, f"{sha[:7]} has no unpaired run on {side.name} ({side.device})")
    note = (
        f"These are different machines: the base is {base_machine.name} ({base_machine.device}), "
        f"and the head is {machine.name} ({machine.device})."
    )
    return Plan(
        machine,
        catalog.runs_at(machine.id, head),
        tuple(catalog.singles[machine.id][head]),
        Baseline(base, note=note),
        (_point(catalog, base_machine, base),),
        base_machine=base_machine,
    )


def plan_machine(catalog: Catalog, machine: StoredMachine, head: str, base: str | None = None) -> Plan:
    """Plan for all that one machine measured of a commit."""
    singles, runs = catalog.singles[machine.id], catalog.runs_at(machine.id, head)
    unpaired = tuple(singles.get(head, ()))
    pairs = catalog.pairs(machine, head)
    facing = [pair if pair.head.sha == head else Pair(pair.head, pair.base) for pair in pairs]
    if base is None:
        baseline, chosen = _default_bases(catalog, machine, head, [p for p in pairs if p.head.sha == head])
    else:
        chosen = tuple(pair for pair in facing if pair.base.sha == base)
        baseline = Baseline(base) if chosen or base in singles else _no_results(base, machine)
    plan = Plan(machine, runs, has_default_base=base is None, is_of_commit=True, **_jobs(catalog, runs, head))
    if not unpaired and not chosen:
        # Measured only beside some other commit. Its times can be shown, but not compared.
        last = next((pair for pair in reversed(facing) if pair.head.side != "base"), facing[-1])
        other = (last.base.sha or "")[:7]
        note = f"{head[:7]} was measured only in pairs, last with {other}. Name that as the base to see it."
        return plan._replace(head=(last.head,), baseline=Baseline(note=note))
    history = _history(catalog, machine, baseline.sha) if unpaired else ()
    return plan._replace(head=unpaired, baseline=baseline, history=history, pairs=chosen)


def _no_results(base: str, machine: StoredMachine) -> Baseline:
    return Baseline(note=f"{base[:7]} has no results on {machine.name} ({machine.device}).")


def _jobs(catalog: Catalog, runs: Sequence[StoredRun], head: str) -> dict[str, Any]:
    """Another machine's shards fill this one's gaps only if they are of the same job."""
    gaps, is_spread = [], False
    for group in dict.fromkeys(run.shard_group for run in runs if run.shard and run.side != "base"):
        job = [run for run in catalog.by_commit[head] if run.shard_group == group and run.side != "base"]
        is_spread |= len({run.machine_id for run in job}) > 1
        if text := missing_shards(run.shard for run in job):
            gaps.append(Gap(text, tuple(run for run in job if run in runs)))
    return {"gaps": tuple(gaps), "is_part": is_spread}


def _default_bases(
    catalog: Catalog, machine: StoredMachine, head: str, pairs: Sequence[Pair]
) -> tuple[Baseline, tuple[Pair, ...]]:
    """A pair with itself, a later commit or another branch says nothing of what this commit did."""
    singles, bases = catalog.singles[machine.id], {pair.base.sha for pair in pairs}
    usable = bases | (singles.keys() if head in singles else set())
    baseline = _default_baseline(catalog, head, catalog.by_commit[head], usable, is_dirty=False)
    older = catalog.graph.ancestors(head) if bases - {baseline.sha} else set()
    chosen = tuple(pair for pair in pairs if pair.base.sha == baseline.sha or pair.base.sha in older)
    return Baseline(chosen[-1].base.sha) if baseline.sha is None and chosen else baseline, chosen


def _default_baseline(
    catalog: Catalog, head: str, runs: Sequence[StoredRun], usable: Container[str | None], *, is_dirty: bool
) -> Baseline:
    """Return the nearest usable first-parent ancestor; for a branch, from its merge-base."""
    graph, main = catalog.graph, catalog.default_branch
    told = next((run.merge_base for run in reversed(runs) if run.merge_base), None)
    on_branch = head not in catalog.mainline and (told is not None or any(run.branch for run in runs))
    on_branch &= all(run.branch != main for run in runs)
    note = None
    if on_branch:
        fork = told or graph.merge_base(head, catalog.mainline)
        found = _nearest(enumerate(catalog.lineage(fork)), usable) if fork else None
        if fork and found:
            back, sha = found
            if by_date := _found_by_date(catalog, fork, sha):
                return by_date._replace(merge_base=fork)
            note = f"The baseline is {fork[:7]}, the merge-base with {main}."
            if back:
                note = (
                    f"The merge-base with {main}, {fork[:7]}, has no results. "
                    f"The baseline is {sha[:7]}, {counted(back, 'commit')} back from it."
                )
            return Baseline(sha, back, fork, note)
        note = f"No ancestor on {main} has results, so the baseline is an earlier commit of this branch."

    # Local changes are compared with their own commit.
    found = _nearest(islice(enumerate(catalog.lineage(head)), 0 if is_dirty else 1, None), usable)
    if found is None:
        return Baseline()
    back, sha = found
    if by_date := _found_by_date(catalog, head, sha):
        return by_date
    if note is None and back > (0 if is_dirty else 1):
        note = f"The baseline is {sha[:7]}, {counted(back, 'commit')} back: nothing nearer has results."
    return Baseline(sha, back, note=note)


def _found_by_date(catalog: Catalog, start: str, sha: str) -> Baseline | None:
    if sha in catalog.graph.first_parents(start):
        return None
    return Baseline(
        sha, note=f"The ancestry has a gap, so the baseline is {sha[:7]}, the one before by date."
    )


def _nearest(line: Iterable[tuple[int, str]], usable: Container[str | None]) -> tuple[int, str] | None:
    return next(((back, sha) for back, sha in line if sha in usable), None)


def _history(catalog: Catalog, machine: StoredMachine, base: str | None) -> tuple[Point, ...]:
    singles = catalog.singles[machine.id]
    line = catalog.lineage(base) if base else ()
    return tuple(islice((_point(catalog, machine, sha) for sha in line if sha in singles), HISTORY_COMMITS))


def _point(catalog: Catalog, machine: StoredMachine, sha: str) -> Point:
    return Point(sha, tuple(catalog.singles[machine.id][sha]), catalog.paired_sides(machine.id, sha))
