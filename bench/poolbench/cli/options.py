"""Options that several commands share."""

import math
import re
from typing import Annotated

from typer import BadParameter, Option


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", text):
        raise BadParameter("use auto, cpu, cuda or cuda:N")
    return text


def _seconds(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter("give a positive number of seconds")
    return value


def _name(text: str | None) -> str | None:
    from poolservice.limits import NAME_CHARS

    if text is not None and not (0 < len(text) <= NAME_CHARS and text.isprintable()):
        raise BadParameter(f"give 1 to {NAME_CHARS} printable characters")
    return text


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
    Option("--db", metavar="URL", envvar="POOLBENCH_DB", help="Default: a SQLite file in .poolbench/."),
]
Server = Annotated[
    str | None,
    Option(
        "--server",
        metavar="URL",
        envvar="POOLBENCH_SERVER",
        help="Store runs there and not in --db, with the token in POOLBENCH_TOKEN.",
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
        "--timeout", metavar="SECONDS", callback=_seconds, help="Until a case counts as hung, builds aside."
    ),
]
Budget = Annotated[
    float | None,
    Option(
        "--budget",
        metavar="SECONDS",
        callback=_seconds,
        help="Start no more pairs after this. Default: 60, or five times the first round if that is more.",
    ),
]
