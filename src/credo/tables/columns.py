"""A run of rows from any table, in two kinds of column: numbers and labels."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from math import isclose
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from credo import limits
from credo.arrays import Array, Indices, Mask
from credo.errors import CredoError
from credo.tables.dates import DATE, DURATION, PERIOD, days_in, days_of

_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d|-?\d+ days)[T ](\d\d:\d\d)(:\d\d)?(\.\d+)?(Z|[-+][\d:]+)?")
_FLOAT32_DIGITS = 9


@dataclass(frozen=True, eq=False)
class Labels:
    codes: Indices  # -1 is missing
    names: tuple[str, ...]
    order: str = "sorted"  # or a categorical's "own" or "ordered"; "numeric", "lost" or "boolean"

    def __getitem__(self, rows: Any) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def __len__(self) -> int:
        return len(self.codes)

    @staticmethod
    def of(codes: Any, values: Any, name: str, order: str = "sorted") -> "Labels":
        """`values` is an array of any library's. Like labels merge; an empty one is missing."""
        require_few_levels(len(values), name)
        texts = [label_of(value) for value in values.tolist()]
        names = {text: at for at, text in enumerate(dict.fromkeys(filter(None, texts)))}
        recode = np.array([*(names.get(text, -1) for text in texts), -1], dtype=np.intp)
        return Labels(recode[codes], tuple(names), order)

    @staticmethod
    def of_truths(truths: Any, missing: Any = False) -> "Labels":
        return Labels(np.where(missing, -1, truths).astype(np.intp), ("False", "True"), "boolean")


Column: TypeAlias = Array | Labels


def _time_label(found: re.Match[str]) -> str:
    day, minutes, seconds, fraction, zone = found.groups("")
    clock = f" {minutes}{seconds or ':00'}{fraction.rstrip('0').rstrip('.')}"
    zone = re.sub(r"^([-+]\d\d):?(\d\d)?$", lambda part: f"{part[1]}:{part[2] or '00'}", zone)
    return day if clock + zone == " 00:00:00" else day + clock + zone.replace("Z", "+00:00")


def label_of(value: Any) -> str:
    """A label does not depend on how it was stored or typed.

    1 is 1.0, a date is its midnight, a float32 is the number that it prints as, and runs of
    spaces are one space.
    """
    if isinstance(value, float | np.floating):
        number = float(value)
        if number.is_integer():
            return str(int(number))
        long = number != float(f"{number:.{_FLOAT32_DIGITS}g}")
        single = long and abs(number) < 2**24 and isclose(np.float32(number), number, rel_tol=1e-14)
        return str(float(str(np.float32(number))) if single else number)
    text = unicodedata.normalize("NFC", " ".join(str(value).split()))
    return _time_label(found) if ":" in text and (found := _CLOCK.fullmatch(text)) else text


def require_few_levels(count: int, name: str) -> None:
    if count > limits.LEVELS:
        column = f"Column {name!r}" if name else "A column"
        raise CredoError(f"{column} has over {limits.LEVELS:,} levels. Drop it, or merge levels.")


def as_labels(column: Column, name: str = "") -> Labels:
    if isinstance(column, Labels):
        return column
    codes, values = pd.factorize(column)
    return Labels.of(codes, values, name, "numeric")


def crossed(outer: Labels, inner: Labels, name: str) -> Labels:
    """A label for each pair that occurs."""
    complete, codes = (outer.codes >= 0) & (inner.codes >= 0), np.full(len(outer), -1)
    numbers = outer.codes * len(inner.names) + inner.codes
    pairs, codes[complete] = np.unique(numbers[complete], return_inverse=True)
    require_few_levels(len(pairs), name)
    places = zip(*np.divmod(pairs, max(len(inner.names), 1)), strict=True)
    escaped = [label.replace(":", r"\:") for label in inner.names]
    return Labels(codes, tuple(f"{outer.names[a]}:{escaped[b]}" for a, b in places))


def is_dates(column: Any) -> bool:
    """By its first labels, so that a stray one among them is named when they are read."""
    names = column.names[:9] if isinstance(column, Labels) else ()
    return 2 * sum(bool(DATE.fullmatch(name) or PERIOD.fullmatch(name)) for name in names) > len(
        names
    )


def is_missing(column: Column) -> Mask:
    return column.codes < 0 if isinstance(column, Labels) else np.isnan(column)


@dataclass(frozen=True, eq=False)
class Chunk:
    columns: dict[str, Column]
    length: int
    where: Callable[[int], str]  # a row's place, as the user would look for it
    may_be_empty: Collection[str] = ()  # as in `Wanted`
    dates_in_utc: bool = False

    def __getitem__(self, rows: Indices) -> "Chunk":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(
            self, columns=columns, length=len(rows), where=lambda row: self.where(int(rows[row]))
        )

    def numbers(self, column: Column, what: str) -> Array:
        if not isinstance(column, Labels):
            return column
        values = np.full(len(column.names) + 1, np.nan)
        if dated := is_dates(column):
            values[:-1] = days_of(column.names, what, self.dates_in_utc)
        elif any(map(DURATION.fullmatch, column.names[:9])):
            values[:-1] = days_in(
                [name if DURATION.fullmatch(name) else None for name in column.names]
            )
        for at in np.flatnonzero(np.isnan(values[:-1])).tolist():
            name = column.names[at]
            try:
                values[at] = (
                    "a date" if dated else {"true": 1.0, "false": 0.0}.get(name.lower(), name)
                )
            except ValueError:
                if (column.codes == at).any():
                    raise CredoError(
                        f"{what!r} must hold {'dates' if dated else 'numbers'}, but has {name!r} "
                        f"in {self.where(int((column.codes == at).argmax()))}. Correct the cell, "
                        "or leave it empty if the value is missing."
                    ) from None
        return values[column.codes]


def patterns(chunk: Chunk, names: Iterable[str]) -> tuple[Indices, Indices]:
    """A row that has each distinct pattern of these columns, and each row's pattern."""
    keys = np.zeros(chunk.length, np.intp)
    for name in names:
        column = chunk.columns[name]
        codes = column.codes if isinstance(column, Labels) else pd.factorize(column)[0]
        keys = pd.factorize(keys * (codes.max(initial=0) + 2) + codes + 1)[0]
        if keys.max(initial=-1) + 1 == chunk.length:
            break
    first = np.empty(keys.max(initial=-1) + 1, np.intp)
    first[keys] = np.arange(chunk.length)
    return first, keys
