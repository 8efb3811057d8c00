"""Filter, sort and page a long list of cases. The index is built once, and each view of it is array work."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from pooldash.addresses import Filtered
from poolservice.errors import InvalidInput
from poolservice.run_format import param_text

Row = TypeVar("Row")
Mask = NDArray[np.bool_]
SortKeys = Mapping[str, Callable[[Row], Any]]

ROWS_PER_PAGE = 50
_OWN_AXES = frozenset(("verdict", "status", "op", "impl", "machine", "device"))
_MENUS = 24
_CHOICES_PER_MENU = 30


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def impl(self) -> str: ...
    @property
    def params(self) -> Mapping[str, Any]: ...


def param_axis(name: str) -> str:
    """A parameter may be called `op` or `device` too, and stays an axis of its own."""
    return f"param.{name}" if name in _OWN_AXES else name


def axes_of(case: Named, machine: str, device: str) -> dict[str, Any]:
    params = case.params
    if not _OWN_AXES.isdisjoint(params):
        params = {param_axis(name): value for name, value in params.items()}
    return {"op": case.name, **params, "impl": case.impl, "machine": machine, "device": device}


@lru_cache(maxsize=50_000)
def natural(text: str) -> str:
    """Return a key that sorts `8x9` before `8x10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def by_case(case: Named) -> str:
    return "\0".join(map(natural, (case.name, *map(str, case.params.values()))))


def _distinct(values: Sequence[Any]) -> tuple[list[str], NDArray[np.intp]]:
    """Return the text of each distinct value, and where each value is among them."""
    # A list is no key, and True would pass for 1.
    keys = values if set(map(type, values)) <= {str, int} else list(map(repr, values))
    examples = dict(zip(keys, values, strict=True))
    places = {key: place for place, key in enumerate(examples)}
    return list(map(param_text, examples.values())), np.fromiter(map(places.__getitem__, keys), np.intp)


class Choice(NamedTuple):
    term: str
    text: str
    rows: int


class Menu(NamedTuple):
    axis: str
    choices: list[Choice]
    left_out: int


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: list[Row]
    total: int
    number: int
    size: int

    @classmethod
    def of(cls, rows: Sequence[Row], number: int, size: int = ROWS_PER_PAGE) -> "Page[Row]":
        """A number past the end means the last page."""
        number = max(1, min(number, -(-len(rows) // size)))
        return cls(list(rows[(number - 1) * size : number * size]), len(rows), number, size)


class Listing(Generic[Row]):
    """Rows with a value on each of some axes. A term, `AXIS=VALUE`, picks the rows that have it."""

    def __init__(
        self, rows: Sequence[Row], axes: Iterable[Mapping[str, Any]], sort_keys: SortKeys[Row]
    ) -> None:
        self.rows = rows
        self._sort_keys = sort_keys
        self._orders: dict[str, NDArray[np.intp]] = {"": np.arange(len(rows))}
        # Most rows have the same axes. Their values make a table, which is coded a column at a time.
        tables: defaultdict[tuple[str, ...], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for row, own in enumerate(axes):
            owners, values = tables[tuple(own)]
            owners.append(row)
            values.extend(own.values())
        codes: defaultdict[tuple[str, str], int] = defaultdict(count().__next__)
        parts = [np.empty((2, 0), np.int32)]
        for names, (owners, values) in tables.items():
            places = np.array(owners, np.int32)
            for column, axis in enumerate(names):
                texts, seen = _distinct(values[column :: len(names)])
                parts.append(np.stack([places, np.array([codes[axis, t] for t in texts], np.int32)[seen]]))
        self._owners, self._codes = np.concatenate(parts, axis=1)
        self._pairs = list(codes)
        self._terms = {f"{axis}={text}": code for (axis, text), code in codes.items()}
        self._lowered = [f"{axis}={text}".lower() for axis, text in codes]
        self._by_axis: dict[str, list[int]] = defaultdict(list)
        for code, (axis, _) in enumerate(self._pairs):
            self._by_axis[axis].append(code)
        tally = np.bincount(self._codes, minlength=len(codes))
        # The parameters on which all of several rows agree. Saying them once keeps each row short.
        self.shared = {axis for (axis, _), code in codes.items() if tally[code] == len(rows) > 1} - _OWN_AXES

    def _having(self, codes: Sequence[int]) -> Mask:
        wanted, found = np.zeros(len(self._pairs), bool), np.zeros(len(self.rows), bool)
        wanted[codes] = True
        found[self._owners[wanted[self._codes]]] = True
        return found

    def _matching_word(self, word: str) -> Mask:
        # "stride=2" is looked for with its axis, and "float" in the values alone.
        texts = self._lowered if "=" in word else [text.lower() for _, text in self._pairs]
        # As with `-k`, a whole value matches only itself: float16 is not bfloat16.
        whole = [code for code, text in enumerate(texts) if word == text]
        return self._having(whole or [code for code, text in enumerate(texts) if word in text])

    def select(self, address: Filtered) -> tuple[Mask, list[Menu]]:
        """Terms on one axis widen a selection; further axes and words narrow it."""
        searched = np.ones(len(self.rows), bool)
        for word in set(address.q.lower().split()):
            searched &= self._matching_word(word)
        picked: dict[str, list[int]] = {}
        for term in address.only:
            code = self._terms.get(term)
            axis = term.partition("=")[0] if code is None else self._pairs[code][0]
            picked.setdefault(axis, []).extend([] if code is None else [code])
        masks = {axis: self._having(codes) for axis, codes in picked.items()}

        def without(left_out: str | None) -> Mask:
            others = [mask for axis, mask in masks.items() if axis != left_out]
            return np.asarray(np.logical_and.reduce([searched, *others]))

        def counts(mask: Mask) -> NDArray[np.intp]:
            return np.bincount(self._codes[mask[self._owners]], minlength=len(self._pairs))

        selected = without(None)
        shared, total = counts(selected), selected.sum()
        menus = []
        for axis, codes in self._by_axis.items():
            tally = (counts(without(axis)) if axis in picked else shared)[codes]
            if axis in picked or 0 < tally.max() < total:
                menus.append(self._menu(axis, codes, tally))
        return selected, menus[:_MENUS]

    def _menu(self, axis: str, codes: Sequence[int], tally: NDArray[np.intp]) -> Menu:
        commonest = [at for at in np.argsort(-tally, kind="stable")[:_CHOICES_PER_MENU].tolist() if tally[at]]
        texts = {self._pairs[codes[at]][1]: int(tally[at]) for at in commonest}
        choices = [Choice(f"{axis}={text}", text, texts[text]) for text in sorted(texts, key=natural)]
        return Menu(axis, choices, int(np.count_nonzero(tally)) - len(choices))

    def ordered(self, mask: Mask, sort: str = "") -> list[Row]:
        """`sort` names a key, with a minus for falling order. Rows that lack the key come last."""
        if sort not in self._orders:
            key = self._sort_keys.get(sort.removeprefix("-"))
            if key is None:
                raise InvalidInput("sort", f"this page sorts by {', '.join(self._sort_keys)}")
            keys = list(map(key, self.rows))
            known = [at for at, value in enumerate(keys) if value is not None]
            known.sort(key=keys.__getitem__, reverse=sort.startswith("-"))
            unknown = [at for at, value in enumerate(keys) if value is None]
            self._orders[sort] = np.array(known + unknown, np.intp)
        order = self._orders[sort]
        return [self.rows[at] for at in order[mask[order]].tolist()]
