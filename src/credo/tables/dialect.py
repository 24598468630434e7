"""The separator and the header of a CSV file, from its first lines."""

import csv
import re
from collections.abc import Collection
from typing import NamedTuple

from credo.tables.header import column_names, find_header

LONGEST_LINE = 2**22  # in bytes: room for a header of 100,000 columns
_SEPARATORS = "\t;|, "  # where several fit, the first wins


class Dialect(NamedTuple):
    separator: str
    header_lines: int  # up to the end of the header
    names: list[str]
    is_aligned: bool = False  # whether a run of spaces is one separator


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The records, and the line on which each ends."""
    parser = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    before = csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    try:
        found = [(row, parser.line_num) for row in parser]
    finally:
        csv.field_size_limit(before)
    return [row for row, _ in found], [end for _, end in found]


def _rated(
    lines: list[str], separator: str, expected: Collection[str]
) -> tuple[tuple[float, ...], Dialect]:
    """The file as this separator would split it, after how well that goes."""
    rows, ends = _split(lines, separator)
    if (header := find_header(rows, expected)) is None:
        return (-1,), Dialect(separator, 0, [])
    cells, width = rows[header.at], header.width
    below = [at for at in range(header.last + 1, len(rows)) if any(map(str.strip, rows[at]))]
    regular = [rows[at] for at in below if len(rows[at]) == width]
    quoted = all(lines[ends[at - 1]].startswith('"') for at in below)
    if not any(cell.strip() for row in (cells, *regular) for cell in row[min(width, len(cells)) :]):
        cells = [*cells, *[""] * width][:width]  # separators that end only some of the lines
    elif width == len(cells) + 1 and (quoted or separator in "\t "):  # R's row names have no head
        distinct = len({row[0] for row in regular}) == len(regular)
        cells = ["", *cells] if distinct else cells
    matching = sum(len(rows[at]) == len(cells) for at in below)
    share, several = matching / len(below) if below else 1.0, len(cells) > 1
    dialect = Dialect(separator, ends[header.last], column_names(cells))
    if separator == " " and not (share > 0.5 and (header.named or quoted)):
        return (-1,), dialect
    return (
        header.named,
        *((share, several) if header.named else (several * (1 + matching),)),
    ), dialect


def squeezed(line: str) -> str:
    """Return the line with one space between its cells, and none around them."""
    return re.sub(r'("[^"]*")| +', lambda found: found[1] or " ", line.strip(" \r\n")) + "\n"


def sniff(lines: list[str], expected: Collection[str]) -> Dialect:
    rated = [_rated(lines, separator, expected) for separator in _SEPARATORS]
    rating, aligned = _rated(list(map(squeezed, lines)), " ", expected)
    rated.append((rating, aligned._replace(is_aligned=True)))
    return max(rated, key=lambda pair: pair[0])[1]
