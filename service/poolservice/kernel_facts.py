"""What the compiler made of a CUDA kernel. `poolbench inspect` reads it, and a run may carry it."""

from typing import Annotated, Literal

from pydantic import Field

from poolservice import limits
from poolservice.fields import Name, Params, Strict, Text

Count = Annotated[int, Field(ge=0, lt=2**31)]
Bits = Literal["8", "16", "32", "64", "128", "256"]
Limit = Literal["registers", "shared memory", "block size"]


class CaseName(Strict):
    """The name and parameters of one of the run's results."""

    name: Name
    params: Params = Field(default={})


class KernelFacts(Strict):
    """One kernel, compiled for one architecture."""

    name: Text = Field(description="Demangled, with its parameter types.")
    impl: Name = "default"
    architecture: Name = Field(description="Such as `sm_90`.")
    code: Name = Field(description="A digest of the instructions. Names and paths are no part of it.")
    instructions: Count = 0
    registers: Count = Field(description="For each thread.")
    spill_bytes: Count = Field(default=0, description="Stored by the instructions that spill registers.")
    stack_bytes: Count = Field(default=0, description="Local memory for each thread: spills and arrays.")
    local_loads: Count = Field(default=0, description="Instructions that read local memory.")
    shared_bytes: Count = Field(default=0, description="Static shared memory for each block.")
    threads: Count | None = Field(default=None, description="For each block, if launch bounds state it.")
    occupancy: Annotated[float, Field(ge=0, le=1)] | None = Field(
        default=None, description="The share of a multiprocessor's warps that can be resident."
    )
    occupancy_limit: Limit | None = Field(default=None, description="What keeps the occupancy under 1.")
    loads: dict[Bits, Count] = Field(default={}, description="Global load instructions by width in bits.")
    stores: dict[Bits, Count] = Field(default={}, description="Global store instructions by width in bits.")
    cases: list[CaseName] = Field(
        default=[],
        max_length=limits.RESULTS_PER_RUN,
        fail_fast=True,
        description="The cases that launch it. Empty if unknown: then it may serve any of the impl's.",
    )
