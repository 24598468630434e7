"""Which of a file's first rows is its header."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from credo.tables.cells import NUMBER
from credo.tables.readers import UNNAMED

SEARCHED_ROWS = 100  # no title above a header is that long
SURVEY_IDS = '{"ImportId":'
Row = Sequence[str]


class Header(NamedTuple):
    at: int
    named: int  # how many of the expected columns it has
    width: int  # of most rows below it
    last: int  # the last row of the header: a survey's export has up to two more


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _has_number(row: Row) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in row)


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width))


def _further_rows(rows: Sequence[Row]) -> int:
    """Below the names, Qualtrics writes the questions' texts, and in a CSV file their ids too."""
    for at in (2, 1):
        if len(rows) > at and any(cell.startswith(SURVEY_IDS) for cell in rows[at]):
            return at
    return int(len(rows) > 1 and ("StartDate", "Start Date") in zip(*rows[:2], strict=False))


def find_header(rows: Sequence[Row], expected: Collection[str]) -> Header | None:
    """The row with the most of the expected names. None if all rows are blank.

    Where no row has any, it is the first that is as wide and about as full as the rest.
    """
    places = [at for at, row in enumerate(rows) if _filled(row)]
    if not places:
        return None
    rows, names = [rows[at] for at in places], {name.strip().casefold() for name in expected}
    named = [len(names & {cell.strip().casefold() for cell in row}) for row in rows]
    width = _usual_width(rows)

    def likeness(at: int) -> tuple[int, ...]:
        over_numbers = any(map(_has_number, rows[at + 1 : at + 2]))
        fits = abs(len(rows[at]) - width) <= 1
        return named[at], fits, not _has_number(rows[at]), over_numbers, -at

    if any(named):
        best = max(range(len(rows)), key=likeness)
    else:
        filled = [_filled(row) * (len(row) == width) for row in rows]
        best = next(at for at, count in enumerate(filled) if count > max(filled) / 2)
    last = best + _further_rows(rows[best:])
    return Header(
        places[best], named[best], _usual_width(rows[last + 1 :] or rows[best:]), places[last]
    )


def column_names(cells: Row) -> list[str]:
    return [cell.strip() or f"{UNNAMED}{at}" for at, cell in enumerate(cells)]
