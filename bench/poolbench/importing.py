"""What `poolbench import` adds to the importers: the repository around it, a destination, and a report."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from poolbench.errors import ToolError
from poolbench.imported_commits import ImportedCommits
from poolbench.progress import printable, say, tracked
from poolbench.workspace import Workspace
from poolservice.compare.phrases import counted
from poolservice.errors import InvalidInput
from poolservice.importers.batch import Batch, open_batch
from poolservice.importers.building import ImportedRun
from poolservice.importers.options import checked_options
from poolservice.importers.report import ImportReport
from poolservice.importers.sources import LOCAL_LIMITS


class Importer:
    def __init__(self, workspace: Workspace, *, commit: str | None, **given: Any) -> None:
        """`given` are the other fields of `ImportOptions`."""
        self.workspace = workspace
        self._ref = commit
        try:
            self._options = checked_options(commit=commit and (self._find(commit) or commit), **given)
        except InvalidInput as error:
            raise ToolError(f"--{error.place.partition('[')[0]}: {error.cause}") from None

    @contextmanager
    def reading(self, files: Sequence[Path]) -> Iterator[tuple[Batch, Iterator[ImportedRun]]]:
        """Read and check all files. Yield their runs with what git knows of their commits."""
        workspace = self.workspace
        is_named = self._options.project or not workspace.has_file
        project = None if is_named else workspace.file.config.project
        with open_batch(self._options, LOCAL_LIMITS, self._find, project) as batch:
            for path in files:
                batch.read_path(Path("/dev/stdin") if str(path) == "-" else path)
            commits = ImportedCommits(workspace, batch.commits, self._ref, self._options)
            if not commits.has_links:
                batch.note_missing_links()
            if commits.unknown:
                cause = "git does not know the commit here, so its date gives it its place in the history"
                batch.report.note(cause, commits.unknown[0][:12], len(commits.unknown))
            yield batch, map(commits.with_ancestry, batch.runs())

    def _find(self, ref: str) -> str | None:
        repository = self.workspace.repository
        return repository.find(ref) if repository and ref.isprintable() else None


def store_runs(
    workspace: Workspace, db: str | None, server: str | None, batch: Batch, runs: Iterable[ImportedRun]
) -> int:
    """Return how many runs were new."""
    # A dry run loads neither SQLAlchemy nor httpx.
    from poolbench.destinations import InDatabase, connect, patiently
    from poolservice.importers.storing import add_imported, batches

    with (
        connect(workspace, db, server) as destination,
        tracked(range(batch.report.runs), "Storing", in_logs=False) as steps,
    ):
        runs = (run for _, run in zip(steps, runs, strict=True))
        if isinstance(destination, InDatabase):
            return add_imported(destination.store, runs)
        for project in sorted(batch.projects):
            destination.client.check_can_write(project)
        send = patiently(destination.client.send)
        return sum(
            send(ImportReport, "POST", "imports", body, project=project, format="poolbench").created
            for project, own in groupby(runs, attrgetter("project"))
            for body in batches(own)
        )


def print_runs(runs: Iterable[ImportedRun]) -> None:
    sys.stdout.write("[")
    for index, run in enumerate(runs):
        sys.stdout.write(",\n" * bool(index) + run.plain().to_json())
    print("]", flush=True)


def show_report(report: ImportReport, *, is_stored: bool, to_stderr: bool) -> None:
    files = ", ".join(counted(count, f"{format} file") for format, count in report.files.items())
    others = ((report.failed, "failed"), (report.left_out, "left out"))
    cases = ", ".join([counted(report.results, "result"), *(f"{n:,} {word}" for n, word in others if n)])
    old = report.runs - report.created
    outcome = f"Stored {counted(report.created, 'new run')}." + f" {old:,} had been stored already." * bool(
        old
    )
    lines = [
        f"Read {files}: {counted(report.runs, 'run')} of {counted(report.commits, 'commit')}, with {cases}.",
        *(
            f"  {note.cause} ({note.first}{f', and {note.count - 1:,} more' * (note.count > 1)})"
            for note in report.notes
        ),
        outcome if is_stored else "This was a dry run, so nothing was stored.",
    ]
    if to_stderr:
        say("\n".join(lines))
    else:
        # The runs are stored by now, so a name that the terminal cannot show must not fail the command.
        sys.stdout.buffer.write(
            printable("\n".join([*lines, ""])).encode(sys.stdout.encoding, "backslashreplace")
        )
