"""Makes names and samples fit the run format's limits, so that one odd case cannot cost the others."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from hashlib import blake2b
from statistics import median
from typing import Any, TypeVar

from poolservice import limits

_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\0\ud800-\udfff]")  # Colour codes, and what no database holds.
SHORTENED = "\u2026#"
Answer = TypeVar("Answer")


def storable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def cached(function: Callable[[str], Answer]) -> Callable[[str], Answer]:
    """A history repeats its names. Huge texts are not kept: the cache outlives a request."""
    remembering = lru_cache(2**15)(function)
    return wraps(function)(lambda text: (remembering if len(text) <= limits.NAME_CHARS else function)(text))


@cached
def fitted_name(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", storable(text)).split())
    if len(text) <= limits.NAME_CHARS:
        return text
    end = SHORTENED + blake2b(text.encode(), digest_size=6).hexdigest()
    return text[: limits.NAME_CHARS - len(end)] + end


def fitted_params(params: Mapping[str, Any]) -> dict[str, Any]:
    fitted = {fitted_name(axis) or "param": _fitted_value(value) for axis, value in params.items()}
    if len(fitted) <= limits.ENTRIES_PER_MAP:
        return fitted
    entries = sorted(fitted.items())
    kept, rest = entries[: limits.ENTRIES_PER_MAP - 1], entries[limits.ENTRIES_PER_MAP - 1 :]
    return {**dict(kept), "more": _fitted_value(dict(rest))}


def _fitted_value(value: Any) -> Any:
    if isinstance(value, str):
        return fitted_name(value)
    if value is None or (isinstance(value, int | float) and abs(value) < 1e300):
        return value
    return fitted_name(json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False))


def thinned(samples: list[float]) -> list[float]:
    """Return at most as many samples as a process may hold: evenly spaced quantiles, with the same median."""
    if len(samples) <= limits.SAMPLES_PER_PROCESS:
        return samples
    ordered, half = sorted(samples), (limits.SAMPLES_PER_PROCESS - 1) // 2
    ranks = [step * (len(ordered) // 2) // half for step in range(half)]
    return [*(ordered[rank] for rank in ranks), median(ordered), *(ordered[~rank] for rank in ranks[::-1])]
