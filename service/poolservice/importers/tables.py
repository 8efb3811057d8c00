"""CSV as tools and spreadsheets write it: text above the header, any usual separator, either decimal mark."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self, TextIO

from poolservice.errors import InvalidInput, TooLarge
from poolservice.importers.choices import DecimalMark
from poolservice.importers.sources import Source

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 200
_LINE_CHARS = 2**24  # An export has all of a result's samples in one cell.
_HEADER_CHARS = 50_000
_COLUMNS = 1000
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
csv.field_size_limit(_LINE_CHARS)


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = f"[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+|[0-9]+"
    return re.compile(f"[-+]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_NUMBER = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_TO_PYTHON = {"point": str.maketrans("", "", ", '"), "comma": str.maketrans(",", ".", ". '")}
_NUMBER_AND_UNIT = re.compile(r"(.*[0-9])\s*([^\W\d][^\d]*|%)")


def number_in(cell: str, mark: DecimalMark) -> float | None:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if _NUMBER[mark].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[mark]))
    return float(cell) if _NOT_FINITE.fullmatch(cell) else None


def split_quantity(cell: str) -> tuple[str, str | None]:
    """Split `1.5 ms` into its number and its unit."""
    found = _NUMBER_AND_UNIT.fullmatch(cell) if len(cell) < 64 and not cell[-1:].isdecimal() else None
    return (found[1], found[2]) if found else (cell, None)


def not_a_number(line: int, column: str, cell: str, mark: DecimalMark) -> InvalidInput:
    is_other_style = number_in(cell, "comma" if mark == "point" else "point") is not None
    hint = f" with a decimal {mark}, as the others are" if is_other_style else ""
    return InvalidInput(f"line {line}, column {column}", f"{cell[:40]!r} is not a number{hint}")


@dataclass(frozen=True)
class Table:
    source: Source
    above: list[str]  # The lines before the header.
    header: list[str]
    separator: str

    @classmethod
    def find(cls, source: Source, is_header: Callable[[list[str]], bool]) -> Self | None:
        above: list[str] = []
        with source.open() as file:
            for line in islice(_lines(file, source), _LINES_ABOVE_HEADER):
                for separator in filter(line.__contains__, _SEPARATORS) if len(line) < _HEADER_CHARS else ():
                    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                    if len(cells) <= _COLUMNS and is_header(header := [cell.strip() for cell in cells]):
                        return cls(source, above, header, separator)
                above.append(line[:_HEADER_CHARS])
        return None

    def rows(self, *, trims: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and cells, without empty rows and repeats of the header."""
        width = len(self.header)
        with self.source.open() as file:
            lines = islice(_lines(file, self.source), len(self.above) + 1, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=trims)
            for untrimmed in reader:
                line, cells = len(self.above) + 1 + reader.line_num, list(map(str.strip, untrimmed))
                if any(cells[width:]):
                    raise InvalidInput(
                        f"line {line}",
                        f"it has {len(cells)} cells and the header has {width}. "
                        f"Put quotes around a name or number that holds {self.separator!r}",
                    )
                if any(cells) and cells != self.header:
                    yield line, (cells if trims else untrimmed) + [""] * (width - len(cells))

    def decimal_mark(self, columns: Collection[int], told: DecimalMark | None) -> DecimalMark:
        """Return the mark of the first number in these columns that can be read in only one way."""
        if told:
            return told
        doubt = None
        for line, cells in self.rows():
            for column in columns:
                text = split_quantity(cells[column])[0]
                point, comma = number_in(text, "point"), number_in(text, "comma")
                if (point is None) != (comma is None):
                    return "point" if comma is None else "comma"
                # Only a file with semicolons is likely to have points between its thousands.
                if point is not None and ("," in text or ("." in text and self.separator == ";")):
                    doubt = doubt or InvalidInput(
                        f"line {line}, column {self.header[column]}",
                        f"{text!r} may mean {point:g} or {comma:g}. Give --decimal point or --decimal comma",
                    )
        if doubt:
            raise doubt
        return "point"


def _lines(file: TextIO, source: Source) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(_LINE_CHARS + 1), ""), 1):
        if len(line) > _LINE_CHARS:
            raise TooLarge(f"line {number}", f"a line of CSV may hold {_LINE_CHARS:,} characters")
        if number > source.limits.cases:
            raise TooLarge("", f"a file may hold {source.limits.cases:,} lines; send it in parts")
        yield line
