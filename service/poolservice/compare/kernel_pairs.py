"""Work out which kernel of the head took the place of which kernel of the base."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from poolservice.kernel_facts import KernelFacts

Pair = tuple[KernelFacts | None, KernelFacts | None]
Likeness = Callable[[KernelFacts], Hashable]


def without_parameters(name: str) -> str:
    """Return `ns::scale<4>` for `ns::scale<4>(float*, int)`."""
    depth = 0
    for bracket in reversed(list(re.finditer(r"[()]", name))) if name.endswith(")") else ():
        depth += 1 if bracket[0] == ")" else -1
        if depth == 0:
            return name[: bracket.start()]
    return name


def pair_kernels(base: Sequence[KernelFacts], head: Sequence[KernelFacts], *, one_case: bool) -> list[Pair]:
    """Pair by ever weaker likeness. A kernel that is left over was added or removed.

    The kernels of `one_case` do the same work on both sides, so there a new name is still a successor.
    """
    pairs: list[Pair] = []
    rules: list[tuple[Likeness, bool]] = [
        (lambda kernel: (kernel.name, kernel.code), False),
        (lambda kernel: kernel.name, True),
        (lambda kernel: kernel.code, False),
        (lambda kernel: without_parameters(kernel.name), True),
    ]
    if one_case:
        rules += [(lambda kernel: _template(kernel.name), True), (lambda kernel: None, True)]
    for likeness, must_be_alone in rules:
        found = list(_alike(base, head, likeness, must_be_alone))
        taken_from_base, taken_from_head = ({id(pair[side]) for pair in found} for side in (0, 1))
        base = [kernel for kernel in base if id(kernel) not in taken_from_base]
        head = [kernel for kernel in head if id(kernel) not in taken_from_head]
        pairs += found
    return [*pairs, *((None, kernel) for kernel in head), *((kernel, None) for kernel in base)]


def _template(name: str) -> str:
    """Return the first two names, as in `run<Forward`: many libraries have one kernel for all functors."""
    return "<".join(re.split(r"[<,]", without_parameters(name))[:2])


def _alike(
    base: Iterable[KernelFacts], head: Iterable[KernelFacts], likeness: Likeness, must_be_alone: bool
) -> Iterator[Pair]:
    groups: defaultdict[Hashable, tuple[list[KernelFacts], list[KernelFacts]]] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate((base, head)):
        for kernel in kernels:
            groups[kernel.architecture, likeness(kernel)][side].append(kernel)
    for before, after in groups.values():
        if not must_be_alone or len(before) == len(after) == 1:
            yield from zip(before, after, strict=False)
