"""One implementation under measurement: its current worker, and what is known of each case so far."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from poolbench.cases import Case, distinct, told_apart, with_lookalikes
from poolbench.errors import ToolError, UnusableCode
from poolbench.lab import Lab
from poolbench.processes import Worker, WorkerHung, WorkerLost
from poolbench.progress import say
from poolbench.storable import storable_text
from poolbench.turns import Plan, repeats
from poolbench.worker.protocol import Checks, Closed, Opened, Refused, Source
from poolservice.run_format import Result, Role, Status


class MissingModule(UnusableCode):
    """The impl's module does not exist on this side."""


@dataclass
class Record:
    status: Status = "ok"
    error: str | None = None
    is_absent: bool = False  # The module has no function for this op.
    is_hung: bool = False
    call_s: float = 0.0
    timed_calls: int = 0
    samples: list[list[float]] = field(default_factory=list)
    bytes_moved: int | None = None
    peak_memory_bytes: int | None = None
    clocks: dict[str, float] = field(default_factory=dict)

    def copy(self) -> "Record":
        return replace(self, samples=list(self.samples))


class Contender:
    """A case goes through `open`, `time` and `close`. Its first process also checks it."""

    def __init__(
        self,
        lab: Lab,
        name: str,
        role: Role,
        source: Source,
        python: str | None = None,
        side: str = "",
        is_base: bool = False,
    ) -> None:
        self.name = name
        self.role = role
        self.title = f"{name} at {side}" if side else name
        self.records: defaultdict[Case, Record] = defaultdict(Record)
        self._lab = lab
        self._source = source
        self._python = python
        self._is_base = is_base
        self._worker: Worker | None = None
        self._has_loaded = False
        self._said: set[str] = set()
        self._vetted_files: set[str] = set()

    def start(self) -> Worker:
        """Return the current worker, or a fresh one with the module loaded."""
        try:
            return self._worker or self._load(with_checker=True)
        except (Refused, WorkerLost) as error:
            self.retire()
            kind = MissingModule if isinstance(error, Refused) and error.why == "no_module" else UnusableCode
            raise kind(f"cannot import {self.title}: {error}") from None

    def retire(self) -> None:
        if self._worker:
            self._lab.excused_s += self._worker.excused_s
            self._worker.end()
            self._worker = None

    def without_default_args(self, cases: Sequence[Case]) -> list[Case]:
        """An argument left at its default is no part of a series, so that adding one continues a history."""
        # Two cases may turn out to be alike. Their names must not depend on which of them were selected.
        every = with_lookalikes(cases, self._lab.suite)
        named = told_apart(
            case.without_params(self._ask(case, "default_args", case=case.spec) or ()) for case in every
        )
        by_label = {case.label: case for case in named}
        return distinct(by_label[case.label] for case in cases)

    def can_time(self, case: Case) -> bool:
        record = self.records[case]
        return record.status == "ok" or (record.status == "wrong" and self.role != "subject")

    def has_failed(self, case: Case) -> bool:
        record = self.records[case]
        return record.status == "failed" and not record.is_absent

    def open(self, case: Case, seed: int) -> bool:
        if not self.can_time(case):
            return False
        record = self.records[case]
        checks: Checks = "none" if record.samples else "all" if self.role == "subject" else "once"
        if checks != "none":
            seed = zlib.crc32(case.label.encode())  # So that a fault shows again when it is reproduced.
        opened: Opened | None = self._ask(case, "open", case=case.spec, seed=seed, checks=checks)
        if opened is None:
            return False
        if opened["fault"]:
            self._give_up(case, "wrong" if self.role == "subject" else "failed", opened["fault"])
            return False
        record.call_s = record.call_s or opened["call_s"]
        record.bytes_moved = opened["bytes_moved"]
        record.samples.append([])
        return True

    def time(self, case: Case, plan: Plan, samples: int) -> None:
        record = self.records[case]
        if self.can_time(case):
            expected_s = 2 * samples * plan.loops * record.call_s
            times = self._ask(
                case, "time", expected_s, loops=plan.loops, samples=samples, warm_up=plan.warm_up
            )
            if times:
                record.samples[-1] += times
                record.timed_calls += plan.loops * samples

    def close(self, case: Case) -> None:
        """A subject's checked process repeats the call before its last check."""
        if not self.can_time(case):
            return
        record = self.records[case]
        is_checked = self.role == "subject" and len(record.samples) == 1
        count = repeats(record.call_s, record.timed_calls) if is_checked else 0
        closed: Closed | None = self._ask(case, "close", 2 * count * record.call_s, repeats=count)
        if closed is None:
            return
        record.clocks = closed["clocks"]
        if closed["peak_memory_bytes"] is not None:
            record.peak_memory_bytes = closed["peak_memory_bytes"]
        for note in closed["notes"]:
            self._say_once(f"{self.title}: {case.label}: {note}")
        if closed["fault"] and self.role == "subject":
            self._give_up(case, "wrong", closed["fault"])
        elif closed["fault"]:
            record.status, record.error = "wrong", closed["fault"]

    def freeze(self, frozen: bool) -> None:
        if self._worker:
            self._worker.freeze(frozen)

    def result(self, case: Case, command: Sequence[str]) -> Result:
        """`command` is what would measure this side again, such as `run`."""
        record = self.records[case]
        is_subject = self.role == "subject"
        return Result(
            name=case.op,
            impl=self.name,
            role=self.role,
            params=case.params,
            samples=record.samples,
            status=record.status,
            error=record.error and storable_text(record.error),
            reproduce=self._lab.settings.command_for(command, case.label, self._lab.device)
            if is_subject
            else None,
            bytes_moved=record.bytes_moved,
            peak_memory_bytes=record.peak_memory_bytes,
            clocks=record.clocks,
        )

    def _load(self, with_checker: bool) -> Worker:
        self._worker = worker = self._lab.fork(self._python)
        timeout_s, device = self._lab.settings.timeout_s, self._lab.device
        if with_checker:
            worker.fork_checker(timeout_s, device, self._source)
        worker.ask("load", timeout_s, device=device, source=self._source)
        self._has_loaded = True
        self._watch_loaded_files(worker)
        return worker

    def _watch_loaded_files(self, worker: Worker) -> None:
        """Each process imports the user's own files anew, and git may not know them all."""
        if not self._source["checkout"]:
            workspace = self._lab.workspace
            folder = f"{workspace.top}/"
            workspace.watch.add_loaded(worker.ask("loaded_from", self._lab.settings.timeout_s, folder=folder))

    def _refuse_installed_copies(self, worker: Worker) -> None:
        """A peer may be the project's last release, and two environments may differ in just that."""
        if self.role != "subject" or self._python or not (packages := self._lab.workspace.packages):
            return
        loaded = set(worker.ask("loaded_from", self._lab.settings.timeout_s, folder="/"))
        if not loaded <= self._vetted_files:
            if mix_up := packages.mix_up(loaded, self._source["checkout"]):
                raise ToolError(f"{self.title} does not run its own code: {mix_up}")
            self._vetted_files |= loaded

    def _ask(self, case: Case, do: str, expected_s: float = 0.0, /, **arguments: Any) -> Any:
        """Return None if the case failed. Raise only for what no other case would get past."""
        needs_checker = arguments.get("checks", "none") != "none"
        if needs_checker and self._worker and not self._worker.has_checker:
            self.retire()
        try:
            # Once the module has loaded, a failure to load it again costs one case and not all of them.
            worker = self._worker or (self._load(needs_checker) if self._has_loaded else self.start())
            answer = worker.ask(do, self._lab.settings.timeout_s + expected_s, **arguments)
            if needs_checker:
                self._watch_loaded_files(worker)  # A kernel may import more at its first call.
                self._refuse_installed_copies(worker)
            return answer
        except WorkerLost as error:
            self._give_up(case, "failed", str(error))
            self.records[case].is_hung = isinstance(error, WorkerHung)
        except Refused as refusal:
            if refusal.why == "invalid_case":
                raise case.invalid(str(refusal)) from None
            if refusal.why == "foreign_code":
                raise ToolError(f"{self.title} does not run its own code: {refusal}") from None
            # A base cannot be mended any more, and must not keep the other cases from their verdicts.
            if refusal.why == "own_reference" and not self._is_base:
                raise UnusableCode(str(case.invalid(f"{self.title}: {refusal}"))) from None
            if refusal.why == "no_function":
                self.records[case] = Record("failed", str(refusal), is_absent=True)
            else:
                self._give_up(case, "failed", str(refusal))
        return None

    def _give_up(self, case: Case, status: Status, error: str) -> None:
        self.records[case] = Record(status, error)
        # A bad kernel may have spoilt the heap or the CUDA context, and the next case must not pay for it.
        self.retire()

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)
