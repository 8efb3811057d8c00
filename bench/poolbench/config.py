"""Reads `poolbench.toml`, and says where and why when it cannot."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from poolbench.errors import ToolError
from poolservice.fields import Name, Params
from poolservice.run_format import CONTROL_IMPL

FILE_NAME = "poolbench.toml"
BUILT_IN_FILE = Path(__file__).with_name("built_in.toml")
AXES = ("shape", "dtype", "layout", "pass", "threads")

FloatDtype = Literal["float16", "bfloat16", "float32", "float64"]
Dtype = Literal[FloatDtype, "uint8", "int8", "int16", "int32", "int64", "bool"]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _by_case_and_input(shapes: Any) -> Any:
    """Accept one shape, a list of shapes, or a list of lists of shapes."""
    if not isinstance(shapes, list):
        raise ValueError("write shapes as lists of sizes, such as [[8, 64, 56, 56]]")
    if shapes and not any(isinstance(item, list) for item in shapes):
        shapes = [shapes]
    return [
        item if isinstance(item, list) and any(isinstance(size, list) for size in item) else [item]
        for item in shapes
    ]


def _thread_count(value: Any) -> Any:
    if value != "all" and (type(value) is not int or value < 1):
        raise ValueError('a thread count is a positive integer or "all"')
    return value


def _inside_the_tree(path: str) -> str:
    if PurePosixPath(path).is_absolute() or "\\" in path:
        raise ValueError(f"write a path relative to {FILE_NAME}, with forward slashes")
    return path


def _matching(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f'write it like "{example}"')
        return text

    return AfterValidator(check)


def _both_tolerances(value: Any) -> Any:
    return value if isinstance(value, dict) else {"rtol": value, "atol": value}


_ONE_OR_MORE = (Field(min_length=1), BeforeValidator(_listed))
_Target = Annotated[str, _matching(r"\w+(\.\w+)*:\w+", "package.module:function")]
_Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Shape = list[Annotated[int, Field(ge=0, lt=2**63)]]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Impl(_Table):
    module: Annotated[str, _matching(r"\w+(\.\w+)*", "package.module")]
    path: Annotated[str, AfterValidator(_inside_the_tree)] = "."
    build: str | None = None


class Tolerance(_Table):
    rtol: _Bound = 0.0
    atol: _Bound = 0.0


class Entry(_Table):
    """One `[[suites.NAME]]` table. It stands for every combination of its lists."""

    op: Name
    shape: Annotated[list[list[_Shape]], Field(min_length=1), BeforeValidator(_by_case_and_input)]
    dtype: Annotated[list[Dtype], *_ONE_OR_MORE] = ["float32"]
    layout: Annotated[list[Literal["contiguous", "channels_last"]], *_ONE_OR_MORE] = ["contiguous"]
    passes: Annotated[list[Literal["forward", "backward"]], *_ONE_OR_MORE] = Field(["forward"], alias="pass")
    threads: Annotated[list[Annotated[Any, AfterValidator(_thread_count)]], *_ONE_OR_MORE] = [1]
    args: Annotated[list[Params], *_ONE_OR_MORE] = [{}]
    reference: _Target | None = None
    inputs: _Target | None = None
    tolerance: Annotated[Tolerance | None, BeforeValidator(_both_tolerances)] = None
    waive: Annotated[list[Literal["nan", "inf"]], BeforeValidator(_listed)] = []

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if taken := [name for args in self.args for name in args if name in AXES]:
            raise ValueError(f"args may not hold {taken[0]}, which is an axis of its own")
        if "backward" in self.passes and (whole := [d for d in self.dtype if "float" not in d]):
            raise ValueError(f"{whole[0]} has no backward pass")
        if "channels_last" in self.layout and any(max(map(len, shapes)) < 3 for shapes in self.shape):
            raise ValueError("channels_last needs a shape with three or more sizes")
        return self


class Config(_Table):
    project: Name
    default_branch: Name | None = None
    impls: Annotated[dict[Name, Impl], Field(min_length=1)]
    peers: dict[Name, Impl] = {}
    suites: Annotated[dict[Name, Annotated[list[Entry], Field(min_length=1)]], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if shared := self.impls.keys() & self.peers.keys():
            raise ValueError(f"{min(shared)} names both an impl and a peer")
        own_torch = self.impls.get(CONTROL_IMPL)
        if CONTROL_IMPL in self.peers or (own_torch and own_torch.module != "torch"):
            raise ValueError(f"the name {CONTROL_IMPL} is kept for torch itself")
        return self


@dataclass(frozen=True)
class ConfigFile:
    config: Config
    name: str
    text: str

    def place(self, steps: Sequence[str | int]) -> str:
        return _place(self.name, self.text, steps)


def read_config(path: Path, name: str) -> ConfigFile:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return ConfigFile(Config.model_validate(tomllib.loads(text)), name, text)
    except UnicodeDecodeError as error:
        raise ToolError(f"{name}: byte {error.start} is not UTF-8. Save the file as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ToolError(f"{name}: {error}") from None
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise ToolError(f"{_place(name, text, first['loc'])}: {_cause(first)}") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}"


def _cause(problem: Mapping[str, Any]) -> str:
    steps = problem["loc"]
    if problem["type"] == "extra_forbidden":
        by_depth: dict[int, type[_Table]] = {1: Config, 3: Impl, 4: Entry}
        table = by_depth.get(len(steps), Tolerance)
        keys = [field.alias or key for key, field in table.model_fields.items()]
        return f"unknown key. {suggestion(steps[-1], keys)}"
    if problem["type"] == "missing":
        return "this key is required"
    if problem["type"] == "list_type" and steps[0] == "suites" and len(steps) == 2:
        return f"write [[suites.{steps[1]}]], with two brackets"
    cause: str = problem["msg"].removeprefix("Value error, ")
    is_short = not isinstance(problem["input"], dict | list)
    return f"{cause}, not {problem['input']!r}" if is_short else cause


def _place(name: str, text: str, steps: Sequence[str | int]) -> str:
    """Return a place such as `poolbench.toml, line 12: suites.quick[0].dtype`."""
    if steps[:1] == ("suites",):
        steps = [*steps[:4], *(step for step in steps[4:] if isinstance(step, str))]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")
    line = _line_number(text, steps) or _first_mention(text, steps)
    return name + (f", line {line}" if line else "") + (f": {path}" if path else "")


def _line_number(text: str, steps: Sequence[str | int]) -> int | None:
    """tomllib keeps no positions, so find the table's header, and then the key under it."""
    lines = [re.sub(r"""[\s"']""", "", line) for line in text.split("\n")]
    start, found = 0, None
    if len(steps) >= 2:
        header = f"[{steps[0]}.{steps[1]}]"
        headers = [at for at, line in enumerate(lines) if line.startswith((header, f"[{header}"))]
        nth = next((step for step in steps[2:3] if isinstance(step, int)), 0)
        if nth >= len(headers):
            return None
        start = found = headers[nth] + 1
    key = next((step for step in (steps[2:] if found else steps) if isinstance(step, str)), None)
    for at, line in enumerate(lines[start:], start):
        if re.match(r"\[+[a-z]", line):
            break
        if line.startswith(f"{key}="):
            return at + 1
    return found


def _first_mention(text: str, steps: Sequence[str | int]) -> int | None:
    """Find the header, dotted key or inline table that spells out the most of the path."""
    lines = [re.sub(r"""[\s"']""", "", line) for line in text.split("\n")]
    keys = [step for step in steps if isinstance(step, str)]
    for depth in range(len(keys), 0, -1):
        path = re.escape(re.sub(r"\s", "", ".".join(keys[:depth])))
        for at, line in enumerate(lines):
            if re.match(rf"\[*{path}[].=]", line):
                return at + 1
    return None
