"""Where a report's comparison comes from: files, a database or a server."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError
from pydantic_core import from_json

from poolbench.credentials import masked
from poolbench.errors import ToolError
from poolbench.reports.markup import one_line
from poolservice.compare.shards import missing_shards
from poolservice.comparison import Comparison
from poolservice.errors import InvalidInput
from poolservice.run_format import Run

_MOST_BYTES = 256 * 2**20
_WHAT_IS_READ = "Give the output of `compare --json`, or run documents"


@dataclass(frozen=True)
class Selection:
    """A stored comparison, in the words of the API's query."""

    head: str | None = None
    base: str | None = None
    machine: str | None = None
    group: str | None = None
    run: str | None = None


def from_files(names: Sequence[str]) -> Comparison:
    """Read one comparison, or judge runs together. `-` is stdin."""
    documents = [document for name in names for document in _documents(name)]
    runs = [document for document in documents if isinstance(document, Run)]
    if isinstance(documents[0], Comparison) and len(documents) == 1:
        return documents[0]
    if len(runs) < len(documents):
        raise ToolError(
            "a comparison is judged already, and cannot be joined to others. "
            "For shards, give the files that `compare --shard I/N --save FILE` writes"
        )
    if len({(run.project, run.base is None) for run in runs}) > 1:
        raise ToolError("the runs must be of one project, and either all paired or all unpaired")
    return _compare_runs(runs)


def read_runs(names: Sequence[str]) -> list[Run]:
    documents = [document for name in names for document in _documents(name)]
    runs = [document for document in documents if isinstance(document, Run)]
    if len(runs) < len(documents):
        raise ToolError("a comparison holds no samples to store. Give the files that --save writes")
    return runs


def from_store(selection: Selection, project: str | None, db: str | None, server: str | None) -> Comparison:
    from poolbench.destinations import OnServer, connect, patiently
    from poolbench.workspace import Workspace
    from poolservice.compare.stored import compare_commits, compare_group, compare_run

    workspace = Workspace(Path.cwd())
    project = project or workspace.file.config.project
    # The store knows SHAs and branches, while git also knows HEAD~2 and tags.
    repository = workspace.repository if project == workspace.file.config.project else None
    head, base = (
        (ref and repository and repository.find(ref)) or ref for ref in (selection.head, selection.base)
    )
    with connect(workspace, db, server) as place:
        if isinstance(place, OnServer):
            query = asdict(selection) | {"head": head, "base": base}
            return patiently(place.client.get)(Comparison, "compare", project=project, **query)
        if head:
            return compare_commits(place.store, project, head, base, selection.machine)
        if selection.group:
            return compare_group(place.store, project, selection.group)
        return compare_run(place.store, project, selection.run or "")


def mask_tokens(comparison: Comparison) -> None:
    for case in (*comparison.cases, *comparison.peers):
        case.error = case.error and masked(case.error)


def _documents(name: str) -> list[Comparison | Run]:
    place = "stdin" if name == "-" else name
    with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ToolError(f"{place} is over {_MOST_BYTES // 2**20} MiB")
    if not content.strip():
        raise ToolError(f"{place} is empty. Did the command that should have written it fail?")
    try:
        parsed = from_json(content)
    except ValueError as error:
        raise ToolError(f"{place} is not JSON ({error}). {_WHAT_IS_READ}") from None
    return [_document(place, item) for item in (parsed if isinstance(parsed, list) and parsed else [parsed])]


def _document(place: str, parsed: object) -> Comparison | Run:
    if not isinstance(parsed, dict) or not parsed.keys() & {"cases", "results"}:
        raise ToolError(f"{place} is neither a comparison nor a run. {_WHAT_IS_READ}")
    try:
        if "results" in parsed:
            return Run.model_validate(parsed)
        comparison = Comparison.model_validate(parsed)
    except ValidationError as error:
        raise ToolError(f"{place}: {one_line(str(InvalidInput.from_pydantic(error.errors())))}") from None
    if len(comparison.cases) != sum(comparison.summary.values()):
        raise ToolError(f"{place} lacks cases that its summary counts. Ask the API for it without `limit`")
    return comparison


def _compare_runs(runs: Sequence[Run]) -> Comparison:
    """Judge files by a store of just these runs, so that they read as they would on a server.

    The last run's tree is the head. If it is not paired, its baseline is found among the others.
    """
    from poolservice.compare.pair import require_one_job
    from poolservice.compare.report import qualify
    from poolservice.compare.stored import compare_group
    from poolservice.store import open_store
    from poolservice.store.database import sqlite_url

    if runs[0].base:
        require_one_job(runs)
    with TemporaryDirectory() as folder, open_store(sqlite_url(Path(folder, "runs.db"))) as store:
        for run in runs:
            store.add_run(run.model_copy(update={"group": "files"}))
        comparison = compare_group(store, runs[-1].project, "files")
    return comparison if comparison.incomplete else qualify(comparison, _lacking_shards(runs), {})


def _lacking_shards(runs: Sequence[Run]) -> str | None:
    """A shard of one suite, `-k` or pipeline fills no gap in another, as it has other cases."""
    jobs = defaultdict(list)
    for run in runs:
        if _sha(run) == _sha(runs[-1]):
            jobs[(run.group or "").partition("/")[0]].append(run.shard)
    lacks = (f"{lack} from {job}" for job, shards in jobs.items() if (lack := missing_shards(shards)))
    return next(lacks, None)


def _sha(run: Run) -> str | None:
    return run.commit.sha if run.commit else None
