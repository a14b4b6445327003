"""Streams a delimited table as people save it: any common separator, under any title."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TextIO

from bpverify.core.errors import InputError

SEPARATORS = ",;\t|"
TITLE_LINES = 50
"""The header is looked for in this many lines."""


@dataclass(frozen=True, slots=True)
class Sheet:
    """A header, and the rows under it with their line numbers.

    Blank lines are dropped, but between the rows of a single column they are its empty cells.
    """

    header: list[str]
    line: int
    separator: str
    rows: Iterator[tuple[int, list[str]]]

    @property
    def is_indexed(self) -> bool:
        """Whether the first column is headed as pandas and R head their row labels."""
        return len(self.header) > 1 and bool(re.fullmatch(r"|Unnamed: 0", self.header[0]))


def read_sheet(
    stream: TextIO, is_heading: Callable[[str], bool], is_value: Callable[[str], bool]
) -> Sheet:
    """Take for the header the first line with the most headings.

    A line that could be data all through is never taken for a header under a title.
    """
    top = list(islice(iter(stream.readline, ""), TITLE_LINES))
    best: tuple[tuple[int, int, int], int, str] | None = None
    for index, line in enumerate(top):
        titled = best is not None
        for separator in SEPARATORS if line.strip(SEPARATORS + ' "\r\n') else "":
            cells = next(_rows([line], separator, index))[1]
            filled = {cell for cell in cells if cell}
            if not (titled and all(map(is_value, filled))):
                rank = sum(map(is_heading, filled)), -index, len(cells)
                if best is None or rank > best[0]:
                    best = rank, index, separator
    if best is None:
        raise InputError("the table has no header")
    _, index, separator = best
    rows = _rows(chain(top[index:], iter(stream.readline, "")), separator, index)
    header = next(rows)[1]
    kept = _single_column(rows) if len(header) == 1 else (each for each in rows if each[1])
    return Sheet(header, index + 1, separator, kept)


def _single_column(rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    blank: list[int] = []
    started = False
    for line, cells in rows:
        if not cells:
            blank.append(line)
            continue
        if blank and not started:
            raise InputError(
                f"line {blank[0]} is blank, which under a single heading is either spacing or an "
                'empty cell; delete it, or write "" for an empty cell'
            )
        yield from ((each, [""]) for each in blank)
        yield line, cells
        blank, started = [], True


def _rows(
    lines: Iterator[str] | list[str], separator: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    trimmed = (line if line.strip(" \r\n") else "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield skipped + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"line {skipped + reader.line_num}: {error}") from None
