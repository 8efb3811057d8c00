"""The run document: what the runner prints, the API accepts and the store keeps."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema, from_json

from poolservice import limits
from poolservice.errors import InvalidInput
from poolservice.fields import Clocks, Name, Params, Sha, Strict, Text, Time, Versions, WebAddress, then_check
from poolservice.kernel_facts import KernelFacts

CONTROL_IMPL = "torch"
SHARD_PATTERN = r"^[1-9][0-9]{0,3}/[1-9][0-9]{0,3}$"
LEAST_SAMPLE = 1e-24  # In a ratio it stands in for 0, which a count of allocations may be.
_OUT_OF_RANGE = "samples must lie between 1e-24 and 1e24"
_SECONDS_PER_UNIT = {"ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}


def _check_shard(shard: str) -> str:
    index, count = map(int, shard.split("/"))
    if index > count:
        raise ValueError(f"there is no shard {index} among {count}")
    return shard


def _check_amount(sample: float) -> float:
    if 0 < sample < LEAST_SAMPLE:
        raise ValueError(_OUT_OF_RANGE)
    return sample


def _by_process(samples: Any, as_amounts: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    if isinstance(samples, list) and samples and not isinstance(samples[0], (list, tuple)):
        samples = [samples]
    unit = info.data.get("unit")
    return (
        _DURATIONS.validate_python(samples)
        if unit == "s" or unit in _SECONDS_PER_UNIT
        else as_amounts(samples)
    )


Duration = Annotated[
    float,
    Field(gt=0, allow_inf_nan=False, strict=True),
    # The store keeps 32-bit floats, and a ratio of two samples must stay finite.
    then_check(core_schema.float_schema(ge=LEAST_SAMPLE, le=1e24), _OUT_OF_RANGE),
]
Amount = Annotated[
    float, Field(ge=0, le=1e24, allow_inf_nan=False, strict=True), AfterValidator(_check_amount)
]
Sample = TypeVar("Sample")
Processes = Annotated[
    list[Annotated[list[Sample], Field(min_length=1, max_length=limits.SAMPLES_PER_PROCESS, fail_fast=True)]],
    Field(max_length=limits.PROCESSES_PER_RESULT, fail_fast=True),
]
_DURATIONS = TypeAdapter(Processes[Duration])
Rate = Annotated[float, Field(ge=1, le=1e24, allow_inf_nan=False)]
ByteCount = Annotated[int, Field(ge=0, lt=2**63)]
Shard = Annotated[str, Field(pattern=SHARD_PATTERN), AfterValidator(_check_shard)]
Status = Literal["ok", "wrong", "failed"]
Role = Literal["subject", "control", "peer"]
Better = Literal["lower", "higher"]


def param_text(value: Any) -> str:
    """Return a parameter's value as people read it and type it."""
    if isinstance(value, str):
        return value
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return str(int(value) if value == int(value) else value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def case_key(name: str, params: Mapping[str, Any]) -> str:
    """Return what all impls of a case share. The order of parameters, and 1 or "1", make no difference."""
    for axis in sorted(params):
        name += f"\0{axis}\0{param_text(params[axis])}"
    return name


class Ancestor(Strict):
    """A node of the commit graph."""

    sha: Sha
    parents: list[Sha] = Field(default=[], max_length=limits.PARENTS_PER_COMMIT, fail_fast=True)
    time: Time | None = None
    subject: Text | None = None

    @field_validator("parents")
    @classmethod
    def _check_parents(cls, parents: list[str], info: ValidationInfo) -> list[str]:
        if info.data.get("sha") in parents:
            raise ValueError("a commit cannot be its own parent")
        return parents


class Commit(Ancestor):
    """The commit that was measured."""

    branch: Name | None = None
    merge_base: Sha | None = Field(
        default=None, description="With the default branch. Without it, it is inferred from the runs stored."
    )


class Machine(Strict):
    """Name and device identify the machine. The rest describes it on the day."""

    name: Name
    device: Name = "cpu"
    copy_bytes_per_s: Rate | None = Field(default=None, description="Bytes read plus written by a copy.")
    clocks: Clocks = Field(default={}, description='Such as {"sm_mhz": 1980}.')


class Result(Strict):
    """One impl on one case."""

    name: Name
    impl: Name = "default"
    params: Params = Field(default_factory=dict)
    unit: Name = Field(default="s", description="`ms`, `us` and `ns` are converted to `s`.")
    better: Better = "lower"
    samples: Annotated[Processes[Amount], WrapValidator(_by_process)] = Field(
        default=[],
        description="One list for each fresh process. A flat list is one process. A time is never 0.",
    )
    status: Status = "ok"
    error: Text | None = None
    reproduce: Text | None = Field(default=None, description="A command that runs just this case.")
    role: Role | None = Field(
        default=None,
        description="Only subjects decide a summary. By default `torch` is the control, unless it is alone.",
    )
    bytes_moved: ByteCount | None = Field(default=None, description="The least one call reads and writes.")
    copy_bytes_per_s: Rate | None = Field(default=None, description="Overrides the machine's, for this case.")
    peak_memory_bytes: ByteCount | None = None
    clocks: Clocks = Field(default_factory=dict)

    @model_validator(mode="after")
    def _normalise(self) -> Self:
        if self.status == "ok" and not self.samples:
            raise ValueError('samples are needed unless the status is "wrong" or "failed"')
        if scale := _SECONDS_PER_UNIT.get(self.unit):
            self.samples = [[sample * scale for sample in process] for process in self.samples]
            self.unit = "s"
        return self


def _settle_results(results: list[Result]) -> list[Result]:
    torch_is_alone = all(result.impl == CONTROL_IMPL for result in results)
    seen: dict[tuple[str, str], int] = {}
    for index, result in enumerate(results):
        first = seen.setdefault((result.impl, case_key(result.name, result.params)), index)
        if first != index:
            raise ValueError(f"items {first} and {index} have the same name, impl and params")
        if result.role is None:
            result.role = "control" if result.impl == CONTROL_IMPL and not torch_is_alone else "subject"
        if result.role == "subject" and result.status != "ok":
            result.samples = []  # A wrong case has no time.
    return results


Results = Annotated[
    list[Result], Field(max_length=limits.RESULTS_PER_RUN, fail_fast=True), AfterValidator(_settle_results)
]


class Side(Strict):
    """One tree in one environment, and what was measured there."""

    commit: Commit | None = Field(description="null outside a git repository.")
    results: Results
    dirty: bool = Field(default=False, description="The tree differed from its commit.")
    environment: Name | None = Field(
        default=None, description="Set only when two environments are compared: this side's label."
    )
    versions: Versions = Field(default={}, description="Libraries and drivers. No part of a series.")
    kernels: list[KernelFacts] = Field(default=[], max_length=limits.KERNELS_PER_RUN, fail_fast=True)


class Run(Side):
    """Everything one invocation measured on one machine."""

    format: Literal[1] = 1
    id: Name = Field(description="Any unique text. Sending the same run again changes nothing.")
    project: Name
    machine: Machine
    default_branch: Name | None = None
    repository: WebAddress | None = Field(default=None, description="Its web page, for links to commits.")
    ancestors: list[Ancestor] = Field(default=[], max_length=limits.ANCESTORS_PER_RUN, fail_fast=True)
    group: Name | None = Field(default=None, description="Shared by the shards of one job.")
    shard: Shard | None = Field(default=None, description="Which of its group this is, such as `2/4`.")
    base: Side | None = Field(
        default=None,
        description="The other side of a paired run. Process i of a case on both sides is one pair.",
    )

    @model_validator(mode="after")
    def _check_results(self) -> Self:
        if not self.results:
            raise ValueError("results is empty: a run needs at least one")
        if self.shard and not self.group:
            raise ValueError("a shard needs a group")
        if self.base is None:
            return self
        if any(0 in process for result in (*self.results, *self.base.results) for process in result.samples):
            raise ValueError("a paired run divides sample by sample, so none may be 0")
        pairs = {(r.impl, case_key(r.name, r.params)): len(r.samples) for r in self.base.results}
        for index, result in enumerate(self.results):
            other = pairs.get((result.impl, case_key(result.name, result.params)))
            if other and result.samples and other != len(result.samples):
                raise ValueError(
                    f"results[{index}] has {len(result.samples)} processes and its base has {other}: "
                    "a paired run needs the same number on both sides"
                )
        return self

    @property
    def counts(self) -> bool:
        """Whether this run may feed a commit's verdict. Any other is kept only for viewing."""
        sides = [self, self.base] if self.base else [self]
        return all(side.commit and not side.dirty and not side.environment for side in sides)

    def to_json(self) -> str:
        """Return the document that `parse_run` reads, without empty optional fields."""
        document = self.model_dump(mode="json", exclude_none=True)
        for side in filter(None, (document, document.get("base"))):
            side.setdefault("commit", None)
        return json.dumps(document)


def parse_run(document: bytes | str) -> Run:
    """Read a run, or raise `InvalidInput` with the place and the cause."""
    try:
        return Run.model_validate(from_json(document))
    except ValidationError as error:
        raise InvalidInput.from_pydantic(error.errors(include_input=False)) from None
    except ValueError as error:
        raise InvalidInput("body", f"Invalid JSON: {error}") from None
