"""Reads and checks every file before any run is stored. Meanwhile the runs wait on disk."""

import math
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import BinaryIO

from poolservice.errors import InvalidInput, TooLarge
from poolservice.importers import building
from poolservice.importers.building import ImportedRun
from poolservice.importers.choices import FormatName
from poolservice.importers.drafts import Draft, Row
from poolservice.importers.fitting import storable
from poolservice.importers.formats import asv
from poolservice.importers.json_stream import Record
from poolservice.importers.options import ImportOptions
from poolservice.importers.recognition import reading
from poolservice.importers.report import ImportReport
from poolservice.importers.results import ResultMaker
from poolservice.importers.sources import Limits, Source, Unpacker
from poolservice.run_format import Commit, Run

FindCommit = Callable[[str], str | None]
_FULL_SHA = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_ROWS_PER_RUN = 2_000_000


class Batch:
    """Use `open_batch`."""

    def __init__(
        self,
        unpacker: Unpacker,
        spool: BinaryIO,
        options: ImportOptions,
        limits: Limits,
        find: FindCommit,
        project: str | None,
    ) -> None:
        self.report = ImportReport()
        self.commits: dict[str, Commit] = {}
        self.projects: set[str] = set()
        self._unpacker = unpacker
        self._spool = spool
        self._options = options
        self._limits = limits
        self._find = cache(find)
        self._project = project
        self._rows = 0
        self._asv_config: Source | None = None
        self._has_repository = bool(options.repository)
        self._waiting: dict[tuple[str, str, int], tuple[float, int]] = {}  # Each run's date and offset.

    def read_path(self, path: Path) -> None:
        """Add a file, a folder or an archive."""
        self._read(list(self._unpacker.sources(path)))

    def read_upload(self, name: str, path: Path) -> None:
        """Add a file or an archive that has no neighbours on this disk."""
        self._read(list(self._unpacker.unpacked(PurePosixPath(name), path, {})))

    def require_runs(self) -> None:
        if not self._waiting:
            causes = "; ".join(f"{note.cause} ({note.first})" for note in self.report.notes[:3])
            raise InvalidInput("nothing to import", causes or "these files hold no results")

    def runs(self) -> Iterator[ImportedRun]:
        """Yield the runs, oldest commit first, so that whoever reads meanwhile sees a history grow."""
        of_asv = self._asv_repository()
        for _, offset in sorted(self._waiting.values()):
            self._spool.seek(offset)
            run: ImportedRun = pickle.load(self._spool)
            own = run.repository or (of_asv if building.format_of(run) == "asv" else None)
            yield run.model_copy(update={"repository": self._options.repository or own})

    def note_missing_links(self) -> None:
        if self.commits and not (self._has_repository or self._asv_repository()):
            cause = "No repository is named, so this import gives commits no links; see --repository"
            self.report.note(cause, next(iter(self.commits))[:12])

    def _asv_repository(self) -> str | None:
        return building.web_address(asv.repository_in(self._asv_config)) if self._asv_config else None

    def _read(self, found_sources: list[Source]) -> None:
        sources = []
        for source in found_sources:
            if source.name.name == asv.CONFIG_NAME:
                self._asv_config = source
            else:
                sources.append(source)
        usual = for_committed = self._options
        if usual.commit and self._is_history(sources):
            self.report.note(
                "A history keeps its own commits; --commit does not replace them", _name(sources[0])
            )
            for_committed = usual.model_copy(update={"commit": None, "parent": [], "time": None})
        for source in sources:
            with reading(source, usual) as (format, found):
                self.report.files[format] = self.report.files.get(format, 0) + 1
                if format == "asv":
                    self._asv_config = self._asv_config or asv.config_of(source)
                maker = ResultMaker(_name(source), usual, self.report)
                for item in found:
                    options = for_committed if _commit_of(item) else usual
                    if isinstance(item, Record):
                        self._add_document(building.overridden_run(item, options), source)
                    else:
                        self._add_draft(item, format, options, maker, source)

    def _is_history(self, sources: list[Source]) -> bool:
        """Whether they name several commits. One commit for them all would melt a history into a point."""
        first = None
        for source in sources:
            with reading(source, self._options) as (_, found):
                for commit in filter(None, map(_commit_of, found)):
                    if not building.is_same_commit(commit, first := first or commit):
                        return True
        return False

    def _add_draft(
        self, draft: Draft, format: FormatName, options: ImportOptions, maker: ResultMaker, source: Source
    ) -> None:
        for remark in draft.remarks:
            self.report.note(remark, _name(source))
        try:
            results = maker.results(self._counted(draft.rows))
            if not results:
                self.report.note("No results", _name(source))
                return
            origin = building.overridden(draft.origin, options)
            origin = replace(origin, project=origin.project or self._project)
            if origin.commit and not _FULL_SHA.fullmatch(origin.commit):
                origin = replace(origin, commit=self._find(origin.commit) or origin.commit)
            if origin.machine == building.UNKNOWN_MACHINE and not options.machine:
                self.report.note(
                    f"No machine is named, so it is {origin.machine!r}; see --machine", _name(source)
                )
            for run in building.built_runs(format, origin, results):
                self._add(run, source)
        except InvalidInput as error:
            raise InvalidInput(": ".join(filter(None, (draft.place, error.place))), error.cause) from None

    def _add_document(self, run: Run, source: Source) -> None:
        broken = sum(result.status != "ok" for result in run.results)
        self.report.results += len(run.results) - broken
        self.report.failed += broken
        self._count(len(run.results))
        self._add(run, source)

    def _add(self, run: Run, source: Source) -> None:
        # Two documents of ours that share an id but differ must both reach the store, which refuses one.
        key = (run.project, run.id, 0 if building.format_of(run) else hash(run.to_json()))
        if key in self._waiting:
            self.report.note("The same run came twice, and counts once", _name(source))
            return
        if len(self._waiting) == self._limits.runs:
            raise TooLarge("", f"an import may hold {self._limits.runs:,} runs; send it in parts")
        if run.dirty:
            cause = "The tree was dirty, so the run feeds no history or verdict; --clean counts it anyway"
            self.report.note(cause, _name(source))
        commit = run.commit and self.commits.setdefault(run.commit.sha, run.commit)
        self._waiting[key] = (
            commit.time.timestamp() if commit and commit.time else math.inf,
            self._spool.tell(),
        )
        pickle.dump(run, self._spool)
        self.projects.add(run.project)
        self._has_repository |= bool(run.repository)
        self.report.runs, self.report.commits = len(self._waiting), len(self.commits)

    def _counted(self, rows: Iterable[Row]) -> Iterator[Row]:
        for number, row in enumerate(rows):
            if number == _ROWS_PER_RUN:
                raise TooLarge("", f"one run may take {_ROWS_PER_RUN:,} rows")
            self._count(1)
            yield row

    def _count(self, rows: int) -> None:
        self._rows += rows
        if self._rows > self._limits.cases:
            raise TooLarge("", f"an import may hold {self._limits.cases:,} cases; send it in parts")


@contextmanager
def open_batch(
    options: ImportOptions, limits: Limits, find: FindCommit = lambda _: None, project: str | None = None
) -> Iterator[Batch]:
    """`find` gives the full SHA of a short one or a tag, if it can. `project` serves files that name none."""
    with (
        TemporaryDirectory(prefix="poolbench-import-") as scratch,
        Path(scratch, "runs").open("w+b") as spool,
    ):
        yield Batch(Unpacker(Path(scratch), limits), spool, options, limits, find, project)


def _name(source: Source) -> str:
    return storable(str(source.name))


def _commit_of(item: Draft | Record) -> str | None:
    if isinstance(item, Draft):
        return item.origin.commit
    commit = item.value.get("commit") if isinstance(item.value, dict) else None
    return str(commit.get("sha", "")) if isinstance(commit, dict) else None
