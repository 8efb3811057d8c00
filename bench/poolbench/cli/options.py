"""Options that several commands share."""

import math
import os
import re
from pathlib import Path
from typing import Annotated

from typer import BadParameter, CallbackParam, Context, Option

from poolbench import settings
from poolbench.errors import ToolError


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", text):
        raise BadParameter("use auto, cpu, cuda or cuda:N")
    return text


def seconds(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter("give a positive number of seconds")
    return value


def _name(text: str | None) -> str | None:
    from poolservice.limits import NAME_CHARS

    if text is not None and not (0 < len(text) <= NAME_CHARS and text.isprintable()):
        raise BadParameter(f"give 1 to {NAME_CHARS} printable characters")
    return text


def _shard(text: str) -> settings.Shard:
    found = re.fullmatch(r"([1-9][0-9]{0,3})/([1-9][0-9]{0,3})", text)
    if not found or int(found[1]) > int(found[2]):
        raise BadParameter("write it like 2/4. Shards count from 1, up to 9999")
    return settings.Shard(int(found[1]), int(found[2]))


def is_typed(context: Context, name: str) -> bool:
    """Whether an option is on the command line, and not taken from a variable or a default."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _one_destination(context: Context, parameter: CallbackParam, url: str | None) -> str | None:
    """Options that were typed are read first, so a variable always finds the option that overrules it."""
    rival = "server" if parameter.name == "db" else "db"
    if not (is_typed(context, rival) and context.params.get(rival)):
        return url
    if url and is_typed(context, parameter.name or ""):
        raise BadParameter("give either --db or --server, not both")
    return None


def one_commit(ref: str | None) -> str | None:
    # Git allows ".." in no name, only in a search for a commit's message.
    if ref and ".." in ref and not ref.startswith(":/") and "^{/" not in ref:
        older, newer = (end or "HEAD" for end in re.split(r"\.{2,}", ref, maxsplit=1))
        raise ToolError(f"{ref} is a range. Give the two commits separately: {older} {newer}")
    return ref


def writable_file(path: Path | None) -> Path | None:
    """A mistake in it should show before the measuring, not after it."""
    if path and not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadParameter(f"cannot write to {path}")
    return path


Suite = Annotated[str, Option("--suite", metavar="NAME", help="The suite to measure.")]
Filters = Annotated[
    list[str] | None,
    Option("-k", metavar="WORDS", help="Only cases that match all these words. Repeat it to add others."),
]
Device = Annotated[
    str,
    Option("--device", metavar="NAME", callback=_device, help="cpu, cuda, cuda:N, or auto: a GPU if any."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document. The table goes to stderr.")]
Db = Annotated[
    str | None,
    Option(
        "--db",
        metavar="URL",
        envvar="POOLBENCH_DB",
        callback=_one_destination,
        help="Default: a SQLite file in .poolbench/.",
    ),
]
Server = Annotated[
    str | None,
    Option(
        "--server",
        metavar="URL",
        envvar="POOLBENCH_SERVER",
        callback=_one_destination,
        help="Use a server in place of a database, with the token in POOLBENCH_TOKEN.",
    ),
]
Machine = Annotated[
    str | None,
    Option("--machine", metavar="NAME", callback=_name, help="Default: a description of the hardware."),
]
Module = Annotated[
    str | None,
    Option(
        "--module", metavar="NAME", callback=_name, help="Measure this module, such as torch, as the impl."
    ),
]
Timeout = Annotated[
    float,
    Option(
        "--timeout", metavar="SECONDS", callback=seconds, help="Until a case counts as hung, builds aside."
    ),
]
Budget = Annotated[
    float | None,
    Option(
        "--budget",
        metavar="SECONDS",
        callback=seconds,
        help="Start no more pairs after this. Default: 60, or five times the first round if that is more.",
    ),
]
Shard = Annotated[
    settings.Shard | None,
    Option("--shard", metavar="I/N", parser=_shard, help="Measure only the Ith of N shares of the cases."),
]
Group = Annotated[
    str | None,
    Option(
        "--group",
        metavar="NAME",
        callback=_name,
        help="Shards of one group are judged together. Default: from the CI pipeline's id.",
    ),
]
Save = Annotated[
    list[Path] | None,
    Option(
        "--save",
        metavar="FILE",
        dir_okay=False,
        callback=lambda paths: list(map(writable_file, paths or ())),
        help="Also write the run there, for `report` or `upload`. Repeatable.",
    ),
]
Ray = Annotated[
    str | None,
    Option("--ray", metavar="ADDRESS", help="Measure on a Ray cluster's devices: HOST:PORT, or auto."),
]
