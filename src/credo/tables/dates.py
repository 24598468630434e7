"""Dates as numbers: days since the start of 1970."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from credo.arrays import Array, floats
from credo.errors import CredoError

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[- ,]+\d{{2,4}}"
    rf"|{_MONTH}\.? \d{{1,2}},? \d{{4}})([T ,].*)?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d+)")
_REMEDY = "Write the dates as 2024-03-01, or convert the column to dates first."


def _day_first(labels: Sequence[str], what: str) -> bool:
    found = [match for match in map(_YEAR_LAST.match, labels) if match]
    if short := [match.string for match in found if len(match[3]) != 4]:
        raise CredoError(f"{what!r} has the date {short[0]!r}, whose year is unclear. {_REMEDY}")
    first, second = (any(int(match[at]) > 12 for match in found) for at in (1, 2))
    if first == second and (unclear := [match.string for match in found if match[1] != match[2]]):
        raise CredoError(
            f"{what!r} has dates such as {unclear[0]!r}, and they do not show whether the day or "
            f"the month comes first. {_REMEDY}"
        )
    return first


@lru_cache(maxsize=4)
def days_of(labels: tuple[str, ...], what: str) -> Array:
    """NaN for a label that is no date. Times with a zone count in UTC."""
    texts = pd.Series([label if DATE.fullmatch(label) else None for label in labels], dtype=object)
    times = pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True)
    seconds = floats((times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()).copy()
    others = texts[np.isnan(seconds) & texts.notna() & ~texts.str.match(r"\d{4}", na=True)]
    if len(others):
        times = pd.to_datetime(
            others,
            errors="coerce",
            format="mixed",
            utc=True,
            dayfirst=_day_first(list(others), what),
        )
        seconds[others.index] = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return seconds / 86_400


def calendar_part(part: str, days: Array) -> Array:
    """Weekdays run from 0 for Monday."""
    whole = np.floor(np.nan_to_num(days))
    dates = whole.astype("datetime64[D]")
    years = dates.astype("datetime64[Y]")
    found = {
        "year": years.astype(float) + 1970,
        "month": dates.astype("datetime64[M]").astype(float) % 12 + 1,
        "weekday": (whole + 3) % 7,
        "dayofyear": (dates - years).astype(float) + 1,
    }
    return np.where(np.isnan(days), np.nan, found[part])
