"""The comparisons of a bisection, kept in files so that one that was cut short need not start again.

They stay out of the store: there, a pair with some commit in the middle would become the tip's baseline.
"""

import hashlib
import time
from collections.abc import Collection
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from poolbench.culprits import Probe, Suspects
from poolbench.errors import UnusableCode
from poolservice.comparison import Case

_KEPT_S = 7 * 24 * 3600
_OUTCOME: TypeAdapter[list[Case] | str] = TypeAdapter(list[Case] | str)  # Text says why there are none.


def remembering(probe: Probe, folder: Path, setting: object) -> Probe:
    """`setting` is whatever else decides a probe's outcome."""
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        if time.time() - path.stat().st_mtime > _KEPT_S:
            path.unlink(missing_ok=True)

    def remembered(older: str, newer: str, suspects: Suspects) -> Collection[Case]:
        question = repr((older, newer, sorted(suspects), setting))
        path = folder / f"{hashlib.sha256(question.encode()).hexdigest()[:24]}.json"
        try:
            outcome = _OUTCOME.validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):  # A kill may have left half a file.
            try:
                outcome = list(probe(older, newer, suspects))
            except UnusableCode as error:
                outcome = str(error)
            path.write_bytes(_OUTCOME.dump_json(outcome))
        if isinstance(outcome, str):
            raise UnusableCode(outcome)
        return outcome

    return remembered
