"""Units, and which way is better, from the words that files use for them."""

import re
import unicodedata

from poolservice.importers.fitting import cached, storable
from poolservice.run_format import Better

_SECONDS = {
    spelling: scale
    for scale, spellings in {
        1e-12: "ps psec picosecond",
        1e-9: "ns nsec nanosecond nano",
        1e-6: "us usec \u03bcs \u03bcsec microsecond micro",
        1e-3: "ms msec millisecond milli",
        1.0: "s sec second",
        60.0: "min minute",
        3600.0: "h hr hour",
    }.items()
    for word in spellings.split()
    for spelling in (word, f"{word}s")
    if spelling not in ("hs", "ss", "pss", "nss", "mss", "uss")
}
_PER = re.compile(r"/|[ _]per[ _]")
_PER_CALL = ("iter", "iteration", "it", "op", "operation", "call", "run", "loop")
_RATES = re.compile(r"[kmgtp]?(fl|i)?ops|[kmgt]?(bps|hz)|[fqrti]ps")
_SIZES = re.compile(r"[kmgt]i?b|(kilo|mega|giga)?bytes?|b")
_HIGHER = re.compile(r"speedup|throughput|bandwidth|accuracy|compression|score|hits?")
_LOWER = re.compile(
    r"latency|time|duration|mem|memory|rss|size|count|instructions|cycles|miss(es)?|accesses|"
    r"alloc(ation)?s?|blocks|errors?|loss"
)
_BRACKETED = re.compile(r"(.*?)[(\[]([^()\[\]]+)[)\]]")


@cached
def seconds_per(unit: str) -> float | None:
    """Return how many seconds one of this unit is, or None if it is no time."""
    time, *per = (part.strip() for part in _PER.split(_plain(unit)))
    return _SECONDS.get(time) if not per or (len(per) == 1 and per[0] in _PER_CALL) else None


@cached
def is_rate(unit: str) -> bool:
    _, *per = _PER.split(unit := _plain(unit))
    return any(part.strip() in _SECONDS for part in per) or bool(_RATES.fullmatch(unit))


def _plain(unit: str) -> str:
    return unicodedata.normalize("NFKC", storable(unit)).casefold().strip().removesuffix(".")


def words_of(text: str) -> list[str]:
    """Split `peakMem_usage (MB)` into lower-case words."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).casefold())


@cached
def usual_direction(label: str) -> Better | None:
    """Return which way a quantity of this name is better, where its words leave no doubt."""
    words = words_of(label)
    if {"free", "available"} & set(words):
        return None
    if any(map(_HIGHER.fullmatch, words)):
        return "higher"
    return "lower" if any(_LOWER.fullmatch(word) or _SIZES.fullmatch(word) for word in words) else None


@cached
def names_a_time(label: str) -> bool:
    words = set(words_of(label))
    return bool(words & {"time", "latency", "duration"}) and "count" not in words


@cached
def split_unit(label: str) -> tuple[str, str | None]:
    """Split `time (ms)`, `time_ms`, `ms` or `rows_per_sec` into what is measured and its unit, if any."""
    if found := _BRACKETED.fullmatch(label := label.strip()):
        return found[1].strip(" _"), found[2].strip()
    # Alone, "min" is a minimum, and B, H and S are dimensions.
    if len(label) > 1 and label.casefold() != "min" and _is_unit(label):
        return "", label
    stem, last = re.split(r"[ _](?=[^ _]*$)", label) if re.search("[ _]", label) else ("", label)
    # At the end of a label these are a minimum and a height.
    if stem and last.casefold() not in ("min", "h", "b") and _is_unit(last):
        return stem.removesuffix(" in").removesuffix("_in"), last
    return label, None


def _is_unit(text: str) -> bool:
    return bool(seconds_per(text) or is_rate(text) or _SIZES.fullmatch(text.casefold()))
