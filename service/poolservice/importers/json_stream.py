"""JSON read in pieces, so that a long history takes no more memory than its largest run."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple, TextIO, TypeVar

from pydantic import BaseModel, ValidationError

from poolservice.errors import InvalidInput, TooLarge
from poolservice.importers.sources import Limits

_READ_CHARS = 2**18
_TOKEN_CHARS = 64  # This near the buffer's end, a number or a word may have been cut.
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)  # Old Google Benchmark leaves tabs and line ends unescaped.
Shape = TypeVar("Shape", bound=BaseModel)


class Record(NamedTuple):
    place: str
    value: Any

    def checked(self, shape: type[Shape]) -> Shape:
        try:
            return shape.model_validate(self.value)
        except ValidationError as error:
            problems = error.errors(include_input=False)
        found = InvalidInput.from_pydantic(problems)
        path = found.place if problems[0]["loc"] else ""
        cause = "Input should be an object" if problems[0]["type"] == "model_type" else found.cause
        raise InvalidInput(".".join(filter(None, (self.place, path))), cause)


class JsonStream:
    def __init__(self, file: TextIO, limits: Limits) -> None:
        self._file = file
        self._most_chars = limits.document_chars
        self._most_values = limits.document_values
        self._most_records = limits.cases
        self._values_read = count()
        self._text = ""
        self._at = 0
        self._line = 1

    def records(self) -> Iterator[Record]:
        """Yield the values of a document or of JSON lines, and a list's items in place of the list."""
        is_first = True
        while mark := self._peek():
            place = "" if is_first else f"line {self._line}"
            if mark == "[":
                yield from self.items(place)
            else:
                yield Record(place, self.value())
            is_first = False

    def items(self, place: str) -> Iterator[Record]:
        for index, _ in enumerate(self._between("[", "]")):
            yield Record(f"{place}[{index}]", self.value())

    def keys(self) -> Iterator[str]:
        """Yield an object's keys. The caller reads each key's value."""
        for _ in self._between("{", "}"):
            if self._peek() != '"':
                raise self._invalid("Expecting a key in double quotes")
            key = self.value()
            self._take(":")
            yield key

    def skip(self, pattern: re.Pattern[str]) -> None:
        self._peek()
        if found := pattern.match(self._text, self._at):
            self._advance(found.end())

    def end(self) -> None:
        if self._peek():
            raise self._invalid("Extra data")

    def value(self) -> Any:
        if next(self._values_read) == self._most_records:
            raise TooLarge(f"line {self._line}", f"a file may hold {self._most_records:,} records")
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos + _TOKEN_CHARS > len(self._text) or "Unterminated" in error.msg
                if not (may_be_cut and self._read_more()):
                    self._advance(error.pos)
                    raise self._invalid(error.msg) from None
            except RecursionError:
                raise self._invalid("It is nested too deeply") from None
            except ValueError:
                raise self._invalid("A number has too many digits") from None
            else:
                if end + _TOKEN_CHARS < len(self._text) or not self._read_more():
                    self._advance(end)
                    return value

    def _between(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        is_first = True
        while self._peek() != closing:
            if not is_first:
                self._take(",")
            yield
            is_first = False
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._invalid(f"Expecting {mark!r}")
        self._at += 1

    def _peek(self) -> str:
        """Move to the next character that is no space, and return it."""
        while True:
            self._skip_spaces()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _skip_spaces(self) -> None:
        if found := _SPACE.match(self._text, self._at):
            self._advance(found.end())

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > self._most_chars:
            raise TooLarge(f"line {self._line}", f"one JSON value may take {self._most_chars // 2**20} MiB")
        # Growing by a factor keeps the repeated tries at a large value linear.
        more = self._file.read(min(max(_READ_CHARS, 7 * held), self._most_chars + 1 - held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        if self._text.count(",") + 3 * (self._text.count("[") + self._text.count("{")) > self._most_values:
            raise TooLarge(f"line {self._line}", f"one JSON value may hold {self._most_values:,} others")
        return bool(more)

    def _invalid(self, cause: str) -> InvalidInput:
        ahead = self._text[self._at : self._at + 30].partition("\n")[0]
        where = f"at {ahead!r}" if self._at < len(self._text) else "but the file ends here. Was it cut off?"
        return InvalidInput(f"line {self._line}", f"Invalid JSON: {cause.removesuffix(' at')} {where}")
