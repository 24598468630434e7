"""Rows with missing values: finding them, and telling the user."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credo.arrays import Mask
from credo.errors import CredoError, DataWarning, warn
from credo.formula.expressions import quoted
from credo.formula.sentinels import Extremes
from credo.tables.base import Selection
from credo.tables.columns import Chunk, Labels, is_missing


def incomplete(chunk: Chunk) -> tuple[Mask, Counter[str]]:
    """The rows with a missing value, and how many each column lacks."""
    lacking, counts = np.zeros(chunk.length, dtype=bool), Counter[str]()
    for name, column in chunk.columns.items():
        if name not in chunk.may_be_empty and (missing := is_missing(column)).any():
            lacking |= missing
            counts[name] = int(missing.sum())
    return lacking, counts


def complete_rows(chunk: Chunk) -> Chunk:
    lacking, counts = incomplete(chunk)
    return chunk[np.flatnonzero(~lacking)] if counts else chunk


class _Survey(NamedTuple):
    rows: int
    complete: int
    gaps: Counter[str]  # by column
    text: Counter[str]  # has a key for each column that holds text
    places: list[str]  # of the first incomplete row of each chunk
    extremes: tuple[Extremes | None, ...]  # of the columns that are read as quantities

    def __str__(self) -> str:
        shown = ", ".join(f"{name!r} {count:,}" for name, count in self.gaps.most_common(30))
        return f"{self.rows - self.complete:,} of {self.rows:,} rows have missing values ({shown})."


def _survey(selection: Selection, missing: str, quantities: Sequence[str] = ()) -> _Survey:
    """Raises if there are gaps, and `missing` forbids them."""

    def count(chunk: Chunk) -> _Survey:
        lacking, gaps = incomplete(chunk)
        labels = {name: c for name, c in chunk.columns.items() if isinstance(c, Labels)}
        text = Counter(name for name, column in labels.items() if column.order != "boolean")
        first = [chunk.where(int(lacking.argmax()))] if gaps else []
        columns = (chunk.columns[name] for name in quantities)
        extremes = tuple(None if isinstance(c, Labels) else Extremes.of(c) for c in columns)
        return _Survey(chunk.length, int((~lacking).sum()), gaps, text, first, extremes)

    found = _Survey(*selection.reduce(count))
    if found.gaps and missing == "error":
        raise CredoError(
            f"{found} Fill them in, or leave missing at 'drop'. The first is {found.places[0]}."
        )
    return found


def complete_apart_from(chunk: Chunk, names: Collection[str]) -> Mask:
    others = {name: column for name, column in chunk.columns.items() if name not in names}
    return ~incomplete(replace(chunk, columns=others))[0]


def refuse_gaps(selection: Selection, names: Collection[str], remedy: str) -> None:
    """For columns whose gaps must not drop a row that is otherwise complete."""

    def look(chunk: Chunk) -> None:
        complete = complete_apart_from(chunk, names)
        for name in names:
            if (gaps := is_missing(chunk.columns[name]) & complete).any():
                raise CredoError(
                    f"{name!r} is missing in {chunk.where(int(gaps.argmax()))}. {remedy}"
                )

    selection.reduce(look)


def report_unpredicted(selection: Selection, missing: str) -> None:
    if (found := _survey(selection, missing)).gaps:
        warn(DataWarning, f"{found} They are left without a prediction.")


def usable_rows(
    selection: Selection,
    missing: str,
    quantities: Sequence[str] = (),
    imputable: Collection[str] = (),
) -> tuple[Selection, int, set[str]]:
    """The rows without missing values, their count, and the columns that hold text.

    The `quantities` are searched for numbers that stand for a missing value. If one of the
    `imputable` columns has gaps, the warning says how to keep its rows.
    """
    found = _survey(selection, missing, quantities)
    for name, extremes in zip(quantities, found.extremes, strict=True):
        if extremes:
            extremes.warn_of_codes(name)
    if not found.gaps:
        return selection, found.rows, set(found.text)
    emptiest = [name for name, count in found.gaps.most_common(12) if count > found.rows / 10]
    advice = ""
    if emptiest and found.complete < found.rows / 2:
        others = " - ".join(map(quoted, emptiest))
        advice = f" To keep more rows, leave out the emptiest columns: y ~ . - {others}"
    if found.gaps.keys() & set(imputable):
        advice = f' To keep those that have an outcome, pass missing="impute".{advice}'
    if not found.complete:
        raise CredoError(f"No rows are left to fit: {found}{advice}")
    share = 1 - found.complete / found.rows
    lost = f"{share:.0%}" if share >= 0.01 else "under 1%"
    warn(DataWarning, f"{found} They are dropped, which loses {lost} of the table.{advice}")
    return selection.map(complete_rows), found.complete, set(found.text)
