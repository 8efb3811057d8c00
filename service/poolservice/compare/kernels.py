"""Say how the machine code of CUDA kernels changed between two sides. Needs no store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

from poolservice.compare.kernel_pairs import pair_kernels, without_parameters
from poolservice.compare.phrases import counted
from poolservice.comparison import Comparison, KernelChange, KernelFault, KernelStatus
from poolservice.kernel_facts import Bits, KernelFacts
from poolservice.run_format import case_key

SAME_CODE = "same machine code"
_SHOWN_WITH_A_CASE = 3
_SHOWN_NAME_CHARS = 120
_ANY_CASE = ""

Scope = tuple[str, str]  # an impl, and a case's key or _ANY_CASE


def attach_kernel_changes(
    comparison: Comparison,
    base: Sequence[KernelFacts],
    head: Sequence[KernelFacts],
    machine: tuple[str, str] | None = None,
) -> None:
    """Add what changed to the comparison and its cases, or only to those of one (name, device)."""
    scopes = _changes_by_scope(base, head)
    if not scopes:
        return
    sentences = {scope: _sentences(changes) for scope, changes in scopes.items()}
    for case in comparison.cases:
        if machine in (None, (case.machine, case.device)) and case.base_status and case.verdict != "removed":
            own = sentences.get((case.impl, case_key(case.name, case.params)))
            case.kernel_changes = own or sentences.get((case.impl, _ANY_CASE), [])
    changes = _distinct([comparison.kernel_changes, *scopes.values()])
    comparison.kernel_changes = [change for change in changes if change.status != "same"]
    if (note := f"CUDA kernels: {summarise(_distinct(scopes.values()))}.") not in comparison.notes:
        comparison.notes.append(note)


def kernel_changes(base: Sequence[KernelFacts], head: Sequence[KernelFacts]) -> list[KernelChange]:
    """Return an entry for every kernel of either side, the worst first."""
    return _distinct(_changes_by_scope(base, head, keep_one_sided=True).values())


def summarise(changes: Sequence[KernelChange]) -> str:
    """Return a phrase such as `2 of 9 changed, 1 with a new spill`."""
    statuses = [change.status for change in changes]
    if set(statuses) <= {"same", "renamed"}:
        return SAME_CODE
    changed = statuses.count("changed")
    compared = len(statuses) - statuses.count("added") - statuses.count("removed")
    counts = {f"with {f}": sum(f in change.faults for change in changes) for f in get_args(KernelFault)}
    counts |= {status: statuses.count(status) for status in ("added", "removed")}
    first = [f"{changed:,} of {compared:,} changed"] if compared else []
    return ", ".join([*first, *(f"{count:,} {what}" for what, count in counts.items() if count)])


def format_widths(counts: Mapping[Bits, int]) -> str:
    """Return instructions by width, such as `4x128 + 1x32`."""
    return " + ".join(f"{counts[bits]}x{bits}" for bits in sorted(counts, key=int, reverse=True)) or "none"


def _changes_by_scope(
    base: Sequence[KernelFacts], head: Sequence[KernelFacts], *, keep_one_sided: bool = False
) -> dict[Scope, list[KernelChange]]:
    """A side that says nothing of an impl or a case may just not have been inspected."""
    # Cases help only where both sides name them.
    naming = {k.impl for k in base if k.cases} & {k.impl for k in head if k.cases}
    before, after = _by_scope(base, naming), _by_scope(head, naming)
    return {
        scope: [
            _change(*pair)
            for pair in pair_kernels(before[scope], after[scope], one_case=scope[1] != _ANY_CASE)
        ]
        for scope in list({**after, **before})
        if keep_one_sided or (before[scope] and after[scope])
    }


def _by_scope(kernels: Iterable[KernelFacts], naming: set[str]) -> defaultdict[Scope, list[KernelFacts]]:
    # Shards and reruns repeat each other's kernels.
    scopes: defaultdict[Scope, dict[tuple[str, ...], KernelFacts]] = defaultdict(dict)
    for kernel in kernels:
        keys = [case_key(case.name, case.params) for case in kernel.cases if kernel.impl in naming]
        bare = kernel.model_copy(update={"cases": []})
        for key in keys or [_ANY_CASE]:
            scopes[kernel.impl, key][kernel.name, kernel.architecture, kernel.code] = bare
    return defaultdict(list, {scope: list(found.values()) for scope, found in scopes.items()})


def _change(base: KernelFacts | None, head: KernelFacts | None) -> KernelChange:
    kernel = head or base
    assert kernel is not None
    status: KernelStatus = "added" if head else "removed"
    text, faults = str(status), []
    if base and head:
        figures = _differences(base, head)
        if base.code == head.code and not figures:
            status, text = "same" if base.name == head.name else "renamed", SAME_CODE
        else:
            if base.instructions != head.instructions:
                figures.append(f"instructions {base.instructions:,} to {head.instructions:,}")
            status, text = "changed", ", ".join(figures) or "other instructions, with the same resources"
            faults = _faults(base, head)
    return KernelChange(
        name=kernel.name,
        impl=kernel.impl,
        architecture=kernel.architecture,
        status=status,
        faults=faults,
        text=text,
        base=base,
        head=head,
    )


def _differences(base: KernelFacts, head: KernelFacts) -> list[str]:
    def figures(kernel: KernelFacts) -> list[tuple[str, object, str]]:
        return [
            ("registers", kernel.registers, ""),
            ("spills", kernel.spill_bytes, " bytes"),
            ("local memory", kernel.stack_bytes, " bytes"),
            ("shared memory", kernel.shared_bytes, " bytes"),
            ("block size", kernel.threads or "unstated", ""),
            ("occupancy", "unknown" if kernel.occupancy is None else f"{kernel.occupancy:.0%}", ""),
            ("loads", format_widths(kernel.loads), " bits"),
            ("stores", format_widths(kernel.stores), " bits"),
        ]

    return [
        f"{label} {before} to {after}{unit}"
        for (label, before, unit), (_, after, _) in zip(figures(base), figures(head), strict=True)
        if before != after
    ]


def _faults(base: KernelFacts, head: KernelFacts) -> list[KernelFault]:
    # Older compilers do not mark their spills. A stack that is never read holds only printf's arguments.
    spills_more = head.spill_bytes > base.spill_bytes or head.local_loads > base.local_loads
    faults: dict[KernelFault, bool] = {
        "a new spill": spills_more and head.stack_bytes > base.stack_bytes,
        "narrower loads": _are_narrower(base.loads, head.loads),
    }
    return [fault for fault, found in faults.items() if found]


def _are_narrower(base: Mapping[Bits, int], head: Mapping[Bits, int]) -> bool:
    """The widest load is gone, or what wide loads lost, narrower ones gained. Less unrolling is neither."""
    if base and head and max(map(int, head)) < max(map(int, base)):
        return True
    gained = {int(bits): int(bits) * (head.get(bits, 0) - base.get(bits, 0)) for bits in {*base, *head}}
    for width in gained:
        lost = -sum(bits for other, bits in gained.items() if other >= width)
        if 0 < lost <= sum(bits for other, bits in gained.items() if other < width):
            return True
    return False


def _distinct(lists: Iterable[Iterable[KernelChange]]) -> list[KernelChange]:
    def identity(change: KernelChange) -> tuple[object, ...]:
        sides = (side and (side.name, side.code) for side in (change.base, change.head))
        return change.impl, change.architecture, *sides

    def rank(change: KernelChange) -> tuple[int, int]:
        return -len(change.faults), get_args(KernelStatus).index(change.status)

    return sorted({identity(change): change for changes in lists for change in changes}.values(), key=rank)


def _sentences(changes: Sequence[KernelChange]) -> list[str]:
    differing = [change for change in _distinct([changes]) if change.status not in ("same", "renamed")]
    has_several = len({change.architecture for change in changes}) > 1
    sentences = []
    for change in differing[:_SHOWN_WITH_A_CASE]:
        name = without_parameters(change.name)
        name = name if len(name) <= _SHOWN_NAME_CHARS else f"{name[: _SHOWN_NAME_CHARS - 1]}…"
        sentences.append(f"{name}{f' ({change.architecture})' * has_several}: {change.text}")
    if more := differing[_SHOWN_WITH_A_CASE:]:
        sentences.append(f"and {counted(len(more), 'more kernel')}")
    return sentences or [SAME_CODE]
