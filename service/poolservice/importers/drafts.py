"""What a format's module makes of a file: rows as the tool wrote them, and where they were measured."""

import math
import pickle
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from poolservice.run_format import Better, Role, Status, param_text

_ROWS_IN_MEMORY = 50_000
# GitHub's and GitLab's runners, EC2, Docker, and the pods of Kubernetes.
_ONE_JOB_HOST = re.compile(
    r"(fv-az\d+-\d+|runnervm\w+|pkrvm\w+|mac-\d{10,}|runner-.*concurrent-\d+|ip(-\d+){4}|i-[0-9a-f]{17})(\..*)?"
    r"|[0-9a-f]{12}|.*-runner-\w{5}|.*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.*",
    re.IGNORECASE,
)


class Row(NamedTuple):
    """Values of one case, all from one process. Rows of the same case and process are joined."""

    name: str
    values: Sequence[float] = ()
    unit: str = "s"
    params: Mapping[str, Any] = {}
    impl: str | None = None
    better: Better | None = None  # Only where the file says so.
    guess: Better | None = None  # For a value whose unit does not tell.
    status: Status = "ok"
    error: str | None = None
    left_out: str | None = None  # Why this row is no result, as in "skipped by the tool".
    process: str = ""
    tiebreak: Mapping[str, Any] = {}  # Further axes, used only where two cases would be one without them.
    role: Role | None = None
    bytes_moved: int | None = None


@dataclass(frozen=True)
class Origin:
    """Whatever the file does not say is None."""

    commit: str | None = None
    parents: tuple[str, ...] = ()
    time: datetime | None = None
    subject: str | None = None
    branch: str | None = None
    dirty: bool = False
    machine: str | None = None
    device: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    benchmark_versions: Mapping[str, str] = field(default_factory=dict)  # Of each benchmark's own code.
    repository: str | None = None
    project: str | None = None
    label: str = ""  # Tells apart two runs that measured the very same values.

    @property
    def key(self) -> Hashable:
        return self.project, self.commit, self.dirty, self.machine, self.device, self.label


class Draft(NamedTuple):
    place: str
    origin: Origin
    rows: Iterable[Row]
    remarks: Sequence[str] = ()


def grouped(rows: Iterable[tuple[Origin, Row]]) -> Iterator[Draft]:
    """Gather the rows of each run, in whatever order they come. Those of a long file wait on disk."""
    origins: dict[Hashable, Origin] = {}
    held: dict[Hashable, list[Row]] = defaultdict(list)
    offsets: dict[Hashable, list[int]] = defaultdict(list)
    with TemporaryFile() as spool:
        for number, (origin, row) in enumerate(rows, 1):
            origins.setdefault(key := origin.key, origin)
            held[key].append(row)
            if number % _ROWS_IN_MEMORY == 0:
                for key, waiting in held.items():
                    offsets[key].append(spool.tell())
                    pickle.dump(list(map(tuple, waiting)), spool)
                held.clear()
        for key, origin in origins.items():
            gathered: list[Row] = []
            for offset in offsets[key]:
                spool.seek(offset)
                gathered += map(Row._make, pickle.load(spool))
            yield Draft("", origin, gathered + held.pop(key, []))


def lasting_name(host: str | None, hardware: str | None) -> str | None:
    """Return the host's name, unless CI made it up for one job: that would start new series every time."""
    return host if host and not _ONE_JOB_HOST.fullmatch(host) else hardware or None


def typed(text: str) -> Any:
    """Return a parameter as a number, where that loses nothing of how it was written."""
    if len(text) > 24 or not re.fullmatch(r"-?[0-9.]+(e[-+][0-9]+)?", text):
        return text
    try:
        number = int(text) if text.removeprefix("-").isdecimal() else float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) and param_text(number) == text else text
