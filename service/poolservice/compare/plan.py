"""Choose, from the commit graph alone, which runs a comparison reads."""

from collections.abc import Container, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from poolservice.analysis.judgement import HISTORY_COMMITS
from poolservice.catalog import Catalog, Pair
from poolservice.compare.report import counted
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


class Plan(NamedTuple):
    """One machine's part of a comparison. Equal plans give equal verdicts, so a plan can key a cache."""

    machine: StoredMachine
    head: tuple[StoredRun, ...] = ()
    baseline: Baseline = Baseline()
    history: tuple[Point, ...] = ()  # From the base back.
    pairs: tuple[Pair, ...] = ()
    may_look_back: bool = True  # For a case that has no time at the base.
    witnesses: tuple[StoredRun, ...] = ()  # The head's side of any pair. A wrong answer there stands.
    is_part: bool = False  # Other shards have the cases that the head lacks.
    shards: tuple[str | None, ...] = ()  # Those of the head that have arrived, on any machine.
    base_machine: StoredMachine | None = None  # Only when another machine was asked for.

    @property
    def head_runs(self) -> list[StoredRun]:
        return [*self.head, *(pair.head for pair in self.pairs)]

    @property
    def base_runs(self) -> tuple[StoredRun, ...]:
        """The base's unpaired runs."""
        return self.history[0].runs if self.history and self.history[0].sha == self.baseline.sha else ()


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
    return [_plan_machine(catalog, found, head, base) for found in machines]


def plan_runs(catalog: Catalog, runs: Sequence[StoredRun]) -> Plan:
    """Plan for some runs of one tree on one machine, leaving out the commit's others."""
    first = runs[0]
    machine = catalog.machines[first.machine_id]
    if first.side == "head":
        pairs = tuple(Pair(catalog.base_sides[run.name], run) for run in runs)
        return Plan(machine, baseline=Baseline(pairs[0].base.sha), pairs=pairs)
    if first.sha is None or first.environment:
        return Plan(machine, tuple(runs))
    baseline = _default_baseline(catalog, first.sha, runs, catalog.singles[machine.id], is_dirty=first.dirty)
    return Plan(machine, tuple(runs), baseline, _history(catalog, machine, baseline.sha))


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
        tuple(catalog.singles[machine.id][head]),
        Baseline(base, note=note),
        (Point(base, tuple(catalog.singles[base_machine.id][base])),),
        base_machine=base_machine,
    )


def _plan_machine(catalog: Catalog, machine: StoredMachine, head: str, base: str | None) -> Plan:
    singles = catalog.singles[machine.id]
    head_runs = tuple(singles.get(head, ()))
    pairs = catalog.pairs(machine, head)
    led = [pair for pair in pairs if pair.head.sha == head]
    if base is None:
        usable = {pair.base.sha for pair in led} | (singles.keys() if head_runs else set())
        baseline = _default_baseline(catalog, head, catalog.by_commit[head], usable, is_dirty=False)
        if baseline.sha is None and led:
            # A pair with itself, a later commit or another branch says nothing of what this commit did.
            older = catalog.graph.ancestors(head)
            baseline = Baseline(next((pair.base.sha for pair in led[::-1] if pair.base.sha in older), None))
    elif base in singles or any(base in (pair.base.sha, pair.head.sha) for pair in pairs):
        baseline = Baseline(base)
    else:
        baseline = Baseline(note=f"{base[:7]} has no results on {machine.name} ({machine.device}).")

    facing = [pair if pair.head.sha == head else Pair(pair.head, pair.base) for pair in pairs]
    chosen = tuple(pair for pair in facing if pair.base.sha == baseline.sha)
    witnesses = catalog.paired_sides(machine.id, head)
    if not head_runs and not chosen:
        # Measured only beside some other commit. Its times can be shown, but not compared.
        other = (facing[-1].base.sha or "")[:7]
        note = f"{head[:7]} was measured only in pairs, last with {other}. Name that as the base to see it."
        return Plan(machine, (facing[-1].head,), Baseline(note=note), witnesses=witnesses)
    history = _history(catalog, machine, baseline.sha) if head_runs else ()
    return Plan(
        machine, head_runs, baseline, history, chosen, may_look_back=base is None, witnesses=witnesses
    )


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
    return tuple(islice((Point(sha, tuple(singles[sha])) for sha in line if sha in singles), HISTORY_COMMITS))
