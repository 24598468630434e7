"""Rows with missing values: finding them, and telling the user."""

from collections import Counter

import numpy as np

from credo.arrays import Mask
from credo.errors import CredoError, warn
from credo.storage.columns import Chunk, Labels, is_missing
from credo.storage.tables import Selection


def incomplete(chunk: Chunk) -> tuple[Mask, Counter[str]]:
    """The rows with a missing value, and how many each column lacks."""
    lacking, counts = np.zeros(chunk.length, dtype=bool), Counter[str]()
    for name, column in chunk.columns.items():
        if (missing := is_missing(column)).any():
            lacking |= missing
            counts[name] = int(missing.sum())
    return lacking, counts


def complete_rows(chunk: Chunk) -> Chunk:
    lacking, counts = incomplete(chunk)
    return chunk[np.flatnonzero(~lacking)] if counts else chunk


def report_missing(counts: Counter[str], kept: int, total: int, action: str) -> None:
    """`action` is "error", or what becomes of the rows."""
    if not counts:
        return
    shown = ", ".join(f"{name!r} {count:,}" for name, count in counts.most_common(30))
    found = f"{total - kept:,} of {total:,} rows have missing values ({shown})."
    if action == "error":
        raise CredoError(f"{found} Fill them in, or leave missing at 'drop'.")
    emptiest = " - ".join(
        n if n.isidentifier() else f"`{n}`" for n, c in counts.most_common(12) if c > total / 10
    )
    advice = (
        f" To keep more rows, leave out the emptiest columns: y ~ . - {emptiest}"
        if emptiest
        else ""
    )
    if not kept and action == "dropped":
        raise CredoError(f"No rows are left to fit: {found}{advice}")
    warn(f"{found} They are {action}.{advice if kept < total / 2 and action == 'dropped' else ''}")


def usable_rows(selection: Selection, missing: str) -> tuple[Selection, int, set[str]]:
    """The rows without missing values, their count, and the columns that hold text."""

    def survey(chunk: Chunk) -> tuple[int, int, Counter[str], Counter[str], list[str]]:
        lacking, counts = incomplete(chunk)
        text = Counter(
            n for n, c in chunk.columns.items() if isinstance(c, Labels) and c.order != "boolean"
        )
        first = [chunk.where(int(lacking.argmax()))] if counts else []
        return chunk.length, int((~lacking).sum()), counts, text, first

    total, kept, counts, text, first = selection.reduce(survey)
    try:
        report_missing(counts, kept, total, "error" if missing == "error" else "dropped")
    except CredoError as error:
        raise CredoError(
            f"{error} The first is {first[0]}." if missing == "error" else str(error)
        ) from None
    return selection.map(complete_rows) if counts else selection, kept, set(text)
