"""Files, folders and archives as a flat list of text files."""

import gzip
import json
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, TextIO

from poolservice import limits
from poolservice.errors import InvalidInput, TooLarge
from poolservice.importers.fitting import storable

_RESULT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", "data.js")
_ASV_RESULTS = (".asv/results", "results")
_CHUNK_BYTES = 2**20
# zipfile raises RuntimeError for a password, and ValueError for a name that is no UTF-8.
_DAMAGE = (
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    tarfile.TarError,
    zipfile.BadZipFile,
    RuntimeError,
    ValueError,
)


class Limits(NamedTuple):
    """How much one import may hold. docs/importing.md states the same numbers."""

    unpacked_bytes: int
    files: int
    document_chars: int  # A JSON value that must be parsed at once. Lists and histories are read in pieces.
    document_values: int  # Parsed, the three characters of `[],` take a hundred bytes.
    cases: int  # Also the lines of a CSV file, and the records of a JSON file.
    runs: int


UPLOAD_LIMITS = Limits(256 * 2**20, 50_000, limits.BODY_BYTES, 5_000_000, 2_000_000, 20_000)
LOCAL_LIMITS = Limits(16 * 2**30, 1_000_000, 512 * 2**20, 100_000_000, 200_000_000, 1_000_000)


@dataclass(frozen=True)
class Source:
    name: PurePosixPath  # As the user knows it.
    path: Path
    limits: Limits
    # The other files of its archive. Outside an archive, its neighbours are on the disk.
    archive: Mapping[PurePosixPath, Path] | None = field(default=None, compare=False)

    def open(self) -> TextIO:
        with self.path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        return self.path.open(encoding=encoding)

    def above(self, folders: int, name: str) -> "Source | None":
        """Return the file of this name so many folders above this one's own."""
        up = PurePosixPath(*[".."] * (folders + 1), name)
        shown = PurePosixPath(os.path.normpath(self.name / up))
        if self.archive is not None:
            path = self.archive.get(PurePosixPath(*self.name.parts[: -folders - 1], name))
        else:
            path = Path(os.path.abspath(shown))  # noqa: PTH100 (keeps links)
        return Source(shown, path, self.limits) if path and path.is_file() else None


class Unpacker:
    """Unpacks into numbered files of a scratch folder, so no name in an archive ever becomes a path."""

    def __init__(self, scratch: Path, within: Limits) -> None:
        self._scratch = scratch
        self._limits = within
        self._numbers = count()
        self._bytes = 0
        self._files = 0

    def sources(self, path: Path) -> Iterator[Source]:
        name = PurePosixPath(path)
        if path.is_dir():
            inner = next(
                (path / up for up in _ASV_RESULTS if (path / up / "benchmarks.json").is_file()), path
            )
            files = sorted(file for file in _walk(inner) if _may_hold_results(file.name))
            if not files:
                raise InvalidInput(str(name), "this folder holds no .json, .jsonl, .csv or data.js file")
            for file in files:
                yield from self.sources(file)
        elif path.is_file():
            yield from self.unpacked(name, path, None)
        else:
            try:
                with path.open("rb") as pipe:
                    copy = self._copy(name, pipe)
            except OSError as error:
                raise InvalidInput(str(name), error.strerror or str(error)) from None
            yield from self.unpacked(name, copy, {})

    def unpacked(
        self, name: PurePosixPath, path: Path, archive: Mapping[PurePosixPath, Path] | None
    ) -> Iterator[Source]:
        try:
            path = self._unzipped(name, path)
            members = self._members(name, path)
        except _DAMAGE as error:
            raise InvalidInput(str(name), f"it cannot be unpacked: {error}") from None
        if members is None:
            yield Source(name, path, self._limits, archive)
        elif members:
            yield from (Source(*member, self._limits, members) for member in sorted(members.items()))
        else:
            raise InvalidInput(str(name), "this archive holds no .json, .jsonl, .csv or data.js file")

    def _unzipped(self, name: PurePosixPath, path: Path) -> Path:
        if not _start_of(path).startswith(b"\x1f\x8b"):
            return path
        with gzip.open(path) as stream:
            return self._copy(name, stream)

    def _members(self, name: PurePosixPath, path: Path) -> dict[PurePosixPath, Path] | None:
        """Unpack an archive's result files. Return None if this is no archive."""
        start = _start_of(path)
        if start.startswith(b"PK\3\4"):
            entries = _zip_entries(path)
        elif start[257:262] == b"ustar":
            entries = _tar_entries(path)
            if path.parent == self._scratch:
                self._bytes -= path.stat().st_size  # Its files are about to be counted.
        else:
            return None
        members = {}
        for inner, stream in entries:
            self._files += 1
            if self._files > self._limits.files:
                raise TooLarge(str(name), f"an archive may hold {self._limits.files:,} files")
            member = name / storable(inner).lstrip("/")
            if stream and _may_hold_results(member.name):
                members[member] = self._unzipped(member, self._copy(member, stream))
        return members

    def _copy(self, name: PurePosixPath, stream: IO[bytes] | gzip.GzipFile) -> Path:
        path = self._scratch / str(next(self._numbers))
        with path.open("wb") as copy:
            while chunk := stream.read(_CHUNK_BYTES):
                self._bytes += copy.write(chunk)
                if self._bytes > self._limits.unpacked_bytes:
                    most = self._limits.unpacked_bytes // 2**20
                    raise TooLarge(str(name), f"an import may take {most:,} MiB unpacked; send it in parts")
        return path


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(tarfile.BLOCKSIZE)


def _may_hold_results(name: str) -> bool:
    # macOS adds a hidden ._NAME for each file of an archive.
    return name.lower().removesuffix(".gz").endswith(_RESULT_SUFFIXES) and not name.startswith(".")


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for parent, _, names in os.walk(folder, onerror=refuse):
        yield from (Path(parent, name) for name in names)


def _zip_entries(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    size = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if not 0 <= entry.header_offset < size:
                raise zipfile.BadZipFile("its table of contents is damaged")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile unpacks the other kinds without a bound on memory.
                raise zipfile.BadZipFile(f"{entry.filename} is neither stored nor deflated")
            with archive.open(entry) as stream:
                yield entry.filename.replace("\\", "/"), stream  # As PowerShell's Compress-Archive writes it.


def _tar_entries(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    with tarfile.open(path, "r:") as archive:
        for entry in archive:
            yield entry.name, archive.extractfile(entry) if entry.isfile() else None
