"""Drafts become runs: the options override the file, and each run is named after its content."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from poolservice import limits
from poolservice.errors import InvalidInput
from poolservice.fields import Name, WebAddress
from poolservice.importers.choices import FormatName
from poolservice.importers.drafts import Origin
from poolservice.importers.fitting import fitted_name, storable
from poolservice.importers.json_stream import Record
from poolservice.importers.options import ImportOptions
from poolservice.run_format import Run, case_key

UNKNOWN_MACHINE = "unknown"
_CONTENT_ID = re.compile(r"import-(?P<format>[a-z0-9-]+)-(?P<content>[0-9a-f]{16})[0-9a-f]{12}")
_PART_BYTES = limits.BODY_BYTES * 3 // 4  # The rest is for ancestors.
_SAMPLE_BYTES = 25
_WEB_ADDRESS = TypeAdapter(WebAddress)


class ImportedRun(Run):
    """A run on its way from a file to a store, which may be a server's."""

    benchmark_versions: Annotated[dict[Name, Name], Field(max_length=limits.RESULTS_PER_RUN)] | None = None

    def plain(self) -> Run:
        return Run.model_construct(**{field: getattr(self, field) for field in Run.model_fields})


def content_id(format: FormatName, content: Iterable[bytes], commit: str = "") -> str:
    hashes = blake2b(b"".join(content), digest_size=8), blake2b(ascii(commit.lower()).encode(), digest_size=6)
    return f"import-{format}-{''.join(found.hexdigest() for found in hashes)}"


def format_of(run: Run) -> str | None:
    """Return the format that a run was imported from. Its id then stands for its results."""
    found = _CONTENT_ID.fullmatch(run.id)
    return found["format"] if found else None


def content_of(run_id: str) -> str | None:
    """Return the part of an imported run's id that does not depend on how its SHA was written."""
    found = _CONTENT_ID.fullmatch(run_id)
    return found["content"] if found else None


def is_same_commit(one: str | None, other: str | None) -> bool:
    return bool(
        one and other and (one.lower().startswith(other.lower()) or other.lower().startswith(one.lower()))
    )


def overridden(origin: Origin, options: ImportOptions) -> Origin:
    if options.commit and not is_same_commit(options.commit, origin.commit):
        # What the file says of its own commit is not true of another. Its date of measuring still is.
        time = None if origin.commit else origin.time
        origin = replace(origin, commit=None, parents=(), time=time, subject=None, branch=None, dirty=False)
    return replace(
        origin,
        project=options.project or origin.project,
        commit=max(origin.commit or "", options.commit or "", key=len) or None,
        parents=tuple(options.parent) or origin.parents,
        time=options.time or origin.time,
        branch=options.branch or origin.branch,
        dirty=origin.dirty and not options.clean,
        machine=options.machine or fitted_name(origin.machine or "") or UNKNOWN_MACHINE,
        device=options.device or fitted_name(origin.device or "") or "cpu",
    )


def built_runs(
    format: FormatName, origin: Origin, results: Sequence[dict[str, Any]]
) -> Iterator[ImportedRun]:
    """Yield one run, or its shards if it is too large for one upload."""
    if not origin.project:
        raise InvalidInput("", "it names no project. Give --project NAME")
    if not origin.commit:
        raise InvalidInput("", "it names no commit. Give the one that was measured with --commit SHA")
    versions = ((fitted_name(name), storable(text)) for name, text in sorted(origin.versions.items()) if name)
    outline = {
        "project": origin.project,
        "commit": {
            "sha": origin.commit,
            "parents": origin.parents,
            "time": origin.time,
            "subject": origin.subject and storable(origin.subject),
            "branch": fitted_name(origin.branch or "") or None,
        },
        "dirty": origin.dirty,
        "machine": {"name": origin.machine, "device": origin.device},
        "versions": dict(islice(versions, limits.ENTRIES_PER_MAP)),
        "repository": web_address(origin.repository),
    }
    parts = list(_parts(results))
    group = _run_id(format, origin, results) if len(parts) > 1 else None
    for part in parts:
        named: dict[str, Any] = {"id": _run_id(format, origin, part), "group": group, "results": part}
        known = origin.benchmark_versions.keys() & {result["name"] for result in part}
        named["benchmark_versions"] = {
            name: origin.benchmark_versions[name] for name in sorted(known)
        } or None
        yield Record("", outline | named).checked(ImportedRun)


def overridden_run(record: Record, options: ImportOptions) -> ImportedRun:
    """Return one of our own run documents. Under another commit or machine it is another run."""
    if isinstance(record.value, dict) and options.project:
        record.value["project"] = options.project
    run = record.checked(ImportedRun)
    told = Origin(
        **(run.commit.model_dump(include={"time", "subject", "branch"}) if run.commit else {}),
        commit=run.commit.sha if run.commit else None,
        parents=tuple(run.commit.parents) if run.commit else (),
        dirty=run.dirty,
        machine=run.machine.name,
        device=run.machine.device,
    )
    chosen = overridden(told, options.model_copy(update={"project": None}))
    if chosen == overridden(told, ImportOptions()):
        return run
    document = record.value | {
        "id": _run_id("poolbench", replace(chosen, label=run.id), ()),
        "dirty": chosen.dirty,
        "machine": record.value["machine"] | {"name": chosen.machine, "device": chosen.device},
    }
    if chosen.commit:
        kept = record.value["commit"] if chosen.commit == told.commit else {}
        changes = {
            "sha": chosen.commit,
            "parents": chosen.parents,
            "time": chosen.time,
            "branch": chosen.branch,
        }
        document["commit"] = kept | changes
    return record._replace(value=document).checked(ImportedRun)


def _run_id(format: FormatName, origin: Origin, results: Sequence[dict[str, Any]]) -> str:
    """Hash what was measured and where, but nothing that a copy of the file or a git clone could change."""
    where = (origin.dirty, origin.machine, origin.device, origin.label)
    return content_id(format, [ascii(where).encode(), *sorted(map(_content, results))], origin.commit or "")


def _content(result: dict[str, Any]) -> bytes:
    words = (result["impl"], result["unit"], result["better"], result["status"])
    text = "\0".join((*words, case_key(result["name"], result["params"]), ""))
    # As precise as the store, so that 1.1 ms and 1100 us are one value.
    samples = (struct.pack(f"<H{len(values)}f", len(values), *sorted(values)) for values in result["samples"])
    return text.encode() + b"".join(samples)


def _parts(results: Sequence[dict[str, Any]]) -> Iterator[Sequence[dict[str, Any]]]:
    start = size = 0
    for index, result in enumerate(results):
        text = ascii((result["name"], result["impl"], result["unit"], result["params"], result["error"]))
        own = 200 + 2 * len(text) + _SAMPLE_BYTES * sum(map(len, result["samples"]))
        if index > start and (size + own > _PART_BYTES or index - start == limits.RESULTS_PER_RUN):
            yield results[start:index]
            start, size = index, 0
        size += own
    yield results[start:]


def web_address(text: str | None) -> str | None:
    try:
        return _WEB_ADDRESS.validate_python(text.removesuffix("/").removesuffix(".git")) if text else None
    except ValidationError:
        return None  # It would only have made links.
