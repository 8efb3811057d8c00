"""Expands a suite into cases, and picks the ones that `-k` asks for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from poolbench.config import AXES, ConfigFile, Entry, suggestion
from poolbench.errors import ToolError
from poolbench.worker.protocol import CaseSpec
from poolservice.measurements import format_params
from poolservice.run_format import case_key


@dataclass(frozen=True, eq=False)
class Case:
    spec: CaseSpec
    params: dict[str, Any]
    label: str  # Selects exactly this case when given to `-k`.
    place: str

    @property
    def op(self) -> str:
        return self.spec["op"]

    @property
    def threads(self) -> int:
        return self.spec["threads"] or 1

    @property
    def key(self) -> str:
        return case_key(self.op, self.params)

    @property
    def axes_key(self) -> str:
        return case_key(self.op, {axis: value for axis, value in self.params.items() if axis in AXES})

    @property
    def settings(self) -> dict[str, str]:
        """What its table says of inputs and checks, as text. These are parameters only where they must be."""
        tolerance = self.spec["tolerance"]
        return {
            "inputs": self.spec["inputs"] or "default",
            "reference": self.spec["reference"] or "default",
            "tolerance": "{rtol},{atol}".format_map(tolerance) if tolerance else "default",
            "waive": ",".join(sorted(set(self.spec["waive"]))) or "none",
        }

    def without_params(self, names: Collection[str]) -> "Case":
        return replace(self, params={k: v for k, v in self.params.items() if k not in names})

    def invalid(self, cause: str) -> ToolError:
        return ToolError(f"{self.place}: {self.label}: {cause}")


def suite_entries(file: ConfigFile, suite: str) -> list[Entry]:
    if suite not in file.config.suites:
        raise ToolError(f"--suite: {file.name} has no suite {suite}. {suggestion(suite, file.config.suites)}")
    return file.config.suites[suite]


def expand(file: ConfigFile, suite: str, cores: int | None) -> list[Case]:
    """Return each combination once. `cores` is None on a GPU, where threads are no axis."""
    cases = [
        case
        for index, entry in enumerate(suite_entries(file, suite))
        for case in _combinations(entry, file.place(("suites", suite, index)), cores)
    ]
    return distinct(replace(case, label=_label(case.op, case.params)) for case in told_apart(cases))


def told_apart(cases: Iterable[Case]) -> Iterator[Case]:
    """Of two cases with the same parameters, the later gains as parameters the settings that differ.

    The first keeps its name, and so its history.
    """
    first: dict[str, Case] = {}
    for case in cases:
        rival = first.setdefault(case.key, case)
        differing = {name: text for name, text in case.settings.items() if text != rival.settings[name]}
        if taken := differing.keys() & case.spec["args"].keys():
            raise case.invalid(
                f"rename the argument {min(taken)}: that key tells this case from an earlier one"
            )
        yield replace(case, params=case.params | differing) if differing else case


def with_lookalikes(chosen: Sequence[Case], suite: Sequence[Case]) -> list[Case]:
    """Add the cases that may have the parameters of a chosen one, once default arguments are left out."""
    settings = defaultdict(set)
    for case in suite:
        settings[case.axes_key].add(tuple(case.settings.values()))
    in_question = {case.axes_key for case in chosen if len(settings[case.axes_key]) > 1}
    lookalikes = {case.label: case for case in suite if case.axes_key in in_question}
    return [*lookalikes.values(), *(case for case in chosen if case.label not in lookalikes)]


def distinct(cases: Iterable[Case]) -> list[Case]:
    first: dict[str, Case] = {}
    for case in cases:
        first.setdefault(case.key, case)
    return list(first.values())


def select(cases: Sequence[Case], filters: Sequence[str]) -> list[Case]:
    """A case must match every word of some filter."""
    chosen: set[Case] = set()
    for text in filters:
        matches = [case for case in cases if case.label == text] or _matching_words(cases, text.split())
        if not matches:
            raise ToolError(f"-k: no case matches {text!r}. A case looks like {cases[0].label!r}")
        chosen.update(matches)
    return [case for case in cases if case in chosen or not filters]


def _matching_words(cases: Sequence[Case], words: Sequence[str]) -> list[Case]:
    # `float16` should not match bfloat16, and yet `pool` should match max_pool2d.
    whole = {word for case in cases for word in case.label.split()}
    return [
        case
        for case in cases
        if all(word in (case.label.split() if word in whole else case.label) for word in words)
    ]


def _combinations(entry: Entry, place: str, cores: int | None) -> Iterator[Case]:
    thread_counts = [cores if count == "all" else count for count in entry.threads] if cores else [None]
    for shapes, args, dtype, layout, direction, threads in product(
        entry.shape, entry.args, entry.dtype, entry.layout, entry.passes, thread_counts
    ):
        params = {
            "shape": ",".join("x".join(map(str, shape)) or "scalar" for shape in shapes),
            "dtype": dtype,
            "layout": layout,
            "pass": direction,
            **({"threads": threads} if threads else {}),
            **args,
        }
        spec = CaseSpec(
            op=entry.op,
            shapes=shapes,
            dtype=dtype,
            layout=layout,
            backward=direction == "backward",
            threads=threads,
            args=args,
            reference=entry.reference,
            inputs=entry.inputs,
            tolerance=entry.tolerance.model_dump() if entry.tolerance else None,
            waive=list(entry.waive),
        )
        yield Case(spec, params, _label(entry.op, params), place)


def _label(op: str, params: dict[str, Any]) -> str:
    return f"{op} {format_params(params)}"
