"""Types for the fields of documents. Each refuses what no database could hold, or what is over a limit."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from poolservice import limits

_NO_NUL = "text may not hold a NUL character"
_SHA_PATTERN = r"^[0-9a-fA-F]{4,64}$"


def then_check(check: CoreSchema, message: str) -> GetPydanticSchema:
    """Add a check with a message of our own. Unlike a validator, it costs no call into Python."""
    step = core_schema.custom_error_schema(check, "refused", custom_error_message=message)
    return GetPydanticSchema(lambda source, build: core_schema.chain_schema([build(source), step]))


def _check_text(text: str) -> str:
    # Postgres cannot hold NUL, and no database can hold half a surrogate pair.
    if "\0" in text:
        raise ValueError(_NO_NUL)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("text is not valid Unicode") from None
    return text


def _check_sha(text: str) -> str:
    if not re.fullmatch(_SHA_PATTERN, text):
        raise ValueError("a SHA is 4 to 64 hexadecimal digits, as `git rev-parse` prints it")
    return text.lower()


def _shorten(text: Any) -> Any:
    # A long traceback must not cost a run. Its end holds the cause, so keep both ends.
    if isinstance(text, str) and len(text) > limits.TEXT_CHARS:
        half = limits.TEXT_CHARS // 2 - 2
        return f"{text[:half]}\n…\n{text[-half:]}"
    return text


def _check_param(value: Any, *, depth: int = 0) -> Any:
    if isinstance(value, str):
        if len(value) > limits.NAME_CHARS:
            raise ValueError(f"text may hold {limits.NAME_CHARS} characters at most")
        return _check_text(value)
    if value is None or (isinstance(value, (int, float)) and abs(value) < 1e300):
        return value
    if isinstance(value, list | tuple):
        if depth == 2 or len(value) > limits.ITEMS_PER_PARAM:
            raise ValueError(f"a list may be 2 deep and hold {limits.ITEMS_PER_PARAM} items at most")
        return [_check_param(item, depth=depth + 1) for item in value]
    raise ValueError("a parameter is text, a finite number, a boolean, null or a list of these")


def _check_width(value: Any) -> Any:
    # Checked first, or pydantic would describe each of a million bad keys.
    if isinstance(value, dict) and len(value) > limits.ENTRIES_PER_MAP:
        raise ValueError(f"an object may hold {limits.ENTRIES_PER_MAP} entries at most")
    return value


def _in_utc(time: datetime) -> datetime:
    if not 1900 < time.year < 9999:
        raise ValueError("the year must lie between 1900 and 9999")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


Name = Annotated[
    str,
    StringConstraints(min_length=1, max_length=limits.NAME_CHARS),
    then_check(core_schema.str_schema(pattern=r"^[^\x00]*$"), _NO_NUL),
]
Text = Annotated[str, BeforeValidator(_shorten), AfterValidator(_check_text)]
Sha = Annotated[str, AfterValidator(_check_sha), Field(json_schema_extra={"pattern": _SHA_PATTERN})]
WebAddress = Annotated[
    str,
    StringConstraints(
        max_length=limits.NAME_CHARS, pattern=r"^https?://[A-Za-z0-9.:-]+(/[A-Za-z0-9._~%+-]+)*$"
    ),
]
Time = Annotated[datetime, AfterValidator(_in_utc)]
Params = Annotated[
    dict[Name, Annotated[Any, AfterValidator(_check_param)]],
    BeforeValidator(_check_width),
]
Versions = Annotated[dict[Name, Text], BeforeValidator(_check_width)]
Clocks = Annotated[dict[Name, Annotated[float, Field(allow_inf_nan=False)]], BeforeValidator(_check_width)]


class Strict(BaseModel):
    # A misspelt `dirty` that went unnoticed would become a baseline.
    model_config = ConfigDict(extra="forbid")
    _is_narrow = model_validator(mode="before")(_check_width)
