"""A device held for one command, with the cases to measure on it and a supply of fresh workers."""

import fcntl
import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from poolbench import machine
from poolbench.budget import OutOfTime
from poolbench.cases import Case, expand, select, suite_entries
from poolbench.config import Impl
from poolbench.errors import ToolError
from poolbench.processes import Parent, Worker, WorkerLost
from poolbench.progress import say
from poolbench.relay import Relay
from poolbench.settings import Settings
from poolbench.shards import own_share
from poolbench.worker.protocol import HelperFile, Refused, Survey
from poolbench.workspace import Workspace
from poolservice.analysis.paired import PAIRS_PER_ROUND
from poolservice.run_format import Machine, Run, Side

_SETUP_TIMEOUT_S = 300
_LEAST_SERVICE_S = 10  # Or importing torch would take up most of the rounds that have few cases left.
Item = TypeVar("Item")


class Lab:
    def __init__(self, workspace: Workspace, settings: Settings, python: str) -> None:
        self.workspace = workspace
        self.settings = settings
        self.relay = Relay()
        self.random = random.Random()
        self.excused_s = 0.0  # Spent on builds and hangs.
        self.selected = 0  # How many cases the command measures, with those of other shards and tasks.
        self._python = python
        self._parents: dict[str, Parent] = {}
        self._surveys: dict[str, Survey] = {}
        self._held = ExitStack()
        self._passes = 0
        self._born = 0.0
        self._needs_backward = False
        self._copy_bytes_per_s: dict[int | None, float] = {}

    def survey(self, python: str | None = None) -> Survey:
        python = python or self._python
        if python not in self._surveys:
            # Every interpreter must measure on the device that the first one chose.
            device = self.device if python != self._python else self.settings.device
            self._surveys[python] = self._ask_once(python, f"--device {device}", "survey", device=device)
        return self._surveys[python]

    @property
    def device(self) -> str:
        return self.survey()["device"]

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def impls(self) -> dict[str, Impl]:
        module = self.settings.module
        return {module: Impl.model_construct(module=module)} if module else self.workspace.file.config.impls

    @cached_property
    def suite(self) -> list[Case]:
        cores = None if self.on_gpu else machine.usable_cores()
        return expand(self.workspace.file, self.settings.suite, cores)

    @cached_property
    def cases(self) -> list[Case]:
        cores = machine.usable_cores()
        chosen = select(self.suite, self.settings.filters)
        self.selected = len(chosen)
        if shard := self.settings.shard:
            chosen = own_share(chosen, shard)
        cases = [case for case in chosen if case.threads <= cores]
        if not cases:
            raise chosen[0].invalid(f"it needs more threads than the {cores} cores here")
        if len(cases) < len(chosen):
            say(f"Left out {len(chosen) - len(cases)} cases with more threads than the {cores} cores here")
        problems = self._ask_once(
            self._python, "checking the suite", "problems", cases=[c.spec for c in cases]
        )
        for case, problem in zip(cases, problems, strict=True):
            if problem:
                raise case.invalid(problem)
        self._needs_backward = any(case.spec["backward"] for case in cases)
        return cases

    @cached_property
    def helpers(self) -> dict[str, HelperFile]:
        """The files of the suite's references and inputs, read once so that a later edit changes nothing."""
        roots = [self.workspace.root / path for path in (*(impl.path for impl in self.impls.values()), ".")]
        entries = suite_entries(self.workspace.file, self.settings.suite)
        targets = {target for entry in entries for target in (entry.reference, entry.inputs) if target}
        found = {}
        for module in {target.partition(":")[0] for target in targets}:
            files = (root.joinpath(*module.split(".")).with_suffix(".py") for root in roots)
            if file := next(filter(Path.is_file, files), None):
                found[module] = HelperFile(path=str(file), content=file.read_bytes().decode("latin-1"))
        return found

    def fork(self, python: str | None = None) -> Worker:
        python = python or self._python
        for needed in {python, *self._surveys} - self._parents.keys():  # Two import torch side by side.
            self._parents[needed] = Parent(needed, self.relay)
            self._born = time.monotonic()
        return self._parents[python].fork(self._needs_backward)

    def shuffled(self, items: Sequence[Item], case_of: Callable[[Item], Case]) -> list[Item]:
        """A new order gives each process another heap layout. Threads come last, as they linger."""
        return sorted(self.random.sample(items, len(items)), key=lambda item: case_of(item).threads)

    def end_pass(self) -> None:
        """Forks share their parent's address layout, so a parent is replaced after a round of passes.

        Two parents differ by more than their sides' code, which would tilt every pair of a round one way.
        """
        self._passes += 1
        has_served = self._passes >= PAIRS_PER_ROUND and time.monotonic() - self._born > _LEAST_SERVICE_S
        if has_served or len(self._parents) > 1:
            self.close()

    def copy_bytes_per_s(self, threads: int | None) -> float:
        if threads not in self._copy_bytes_per_s:
            self._copy_bytes_per_s[threads] = self._ask_once(
                self._python,
                "measuring copy bandwidth",
                "copy_bandwidth",
                device=self.device,
                threads=threads,
            )
        return self._copy_bytes_per_s[threads]

    @property
    def machine(self) -> Machine:
        device = self.survey()["gpu_name"] or machine.processor_name()
        return Machine(
            name=self.settings.machine or machine.default_name(device, self.workspace.known_machines),
            device=device,
            copy_bytes_per_s=max(self._copy_bytes_per_s.values(), default=None),
        )

    def document(self, head: Side, base: Side | None = None) -> Run:
        return Run(
            **dict(head),
            **self.workspace.provenance(head, base),
            id=uuid.uuid4().hex,
            project=self.workspace.file.config.project,
            machine=self.machine,
            base=base,
        )

    def hold(self, path: Path) -> None:
        """Show other commands that a file is in use, until this job or this process ends."""
        fcntl.flock(self._held.enter_context(path.open("rb")), fcntl.LOCK_SH)

    @contextmanager
    def job(self, cases: list[Case]) -> Iterator[None]:
        """Measure only these cases for a while."""
        every, self.cases = self.cases, cases
        try:
            with self._held:
                yield
        except (KeyboardInterrupt, OutOfTime):
            self.close()  # A worker may be in the middle of an exchange.
            raise
        finally:
            self.cases = every

    def close(self) -> None:
        self._passes = 0
        while self._parents:
            self._parents.popitem()[1].close()
        self.relay.end_all()

    def _ask_once(self, python: str, purpose: str, do: str, **arguments: Any) -> Any:
        worker = self.fork(python)
        try:
            answer = worker.ask(do, _SETUP_TIMEOUT_S, **arguments)
        except (Refused, WorkerLost) as error:
            raise ToolError(f"{purpose}: {error}") from None
        worker.end()
        return answer


@contextmanager
def open_lab(workspace: Workspace, settings: Settings, python: str = sys.executable) -> Iterator[Lab]:
    """Check the suite, then wait for the device. However the block ends, no child process outlives it."""
    suite_entries(workspace.file, settings.suite)
    with closing(Lab(workspace, settings, python)) as lab:
        cases = lab.cases
        with machine.device_lock(lab.survey()), closing(lab), lab.job(cases):
            yield lab
