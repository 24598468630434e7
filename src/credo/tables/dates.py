"""Dates as numbers: days since the start of 1970, on the clock that each date was written in.

pandas reads the dates, and Arrow's calendar takes them apart.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from credo.arrays import Array, floats
from credo.errors import CredoError

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[- ,]+\d{{2,4}}"
    rf"|{_MONTH}\.? \d{{1,2}},? \d{{4}})([T ,].*)?",
    re.IGNORECASE,
)
# A month, a quarter or a week, as pandas writes its periods. It counts as its first day.
PERIOD = re.compile(
    rf"\d{{4}}[-/](0[1-9]|1[0-2])|\d{{4}}-?Q[1-4]|{_MONTH}[- ]\d{{4}}"
    rf"|\d{{4}}-\d\d-\d\d/[-\d]{{10}}",
    re.IGNORECASE,
)
DURATION = re.compile(r"-?\d+ days?(,? \+?\d+:\d\d:\d\d(\.\d+)?)?")
_ZONE = r"(?<=\d:\d\d)(?P<seconds>:\d\d(?:\.\d+)?)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d+)")
_REMEDY = "Write the dates as 2024-03-01, or convert the column to dates first."
_EPOCH, _DAY = np.datetime64(0, "us"), np.timedelta64(1, "D")
_PARTS = {
    "year": pc.year,
    "month": pc.month,
    "weekday": pc.day_of_week,
    "dayofyear": pc.day_of_year,
}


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


def _parsed(texts: Any, **how: Any) -> Array:
    times = pd.to_datetime(texts, errors="coerce", utc=True, **how).dt.tz_localize(None)
    return floats((times.to_numpy("datetime64[us]") - _EPOCH) / _DAY)


@lru_cache(maxsize=4)
def days_of(labels: tuple[str, ...], what: str, utc: bool = False) -> Array:
    """NaN for a label that is no date. With `utc`, a time with a zone counts as that instant."""

    def as_date(label: str) -> str | None:
        if PERIOD.fullmatch(label):
            return str(pd.Period(label[:10] if len(label) > 20 else label).start_time)
        return label if DATE.fullmatch(label) else None

    texts = pd.Series(list(map(as_date, labels)), dtype=object)
    texts = texts if utc else texts.str.replace(_ZONE, r"\g<seconds>", regex=True)
    days = _parsed(texts, format="ISO8601")
    others = texts[np.isnan(days) & texts.notna() & ~texts.str.match(r"\d{4}", na=True)]
    if len(others):
        days[others.index] = _parsed(
            others, format="mixed", dayfirst=_day_first(list(others), what)
        )
    return days


def days_in(durations: Any) -> Array:
    """The lengths of pandas' timedeltas, or of their texts."""
    return floats(pd.to_timedelta(durations, errors="coerce") / pd.Timedelta(days=1))


def _as_arrow(days: Array) -> Any:
    # Beyond about 30,000 years, Arrow's calendar has no date.
    known = np.abs(days) < 1e7
    return pa.array(np.floor(np.where(known, days, 0)).astype(np.int32), pa.date32(), mask=~known)


def calendar_part(part: str, days: Array) -> Array:
    """Weekdays run from 0 for Monday."""
    found = _PARTS[part](_as_arrow(np.atleast_1d(days))).to_numpy(zero_copy_only=False)
    return floats(found).reshape(np.shape(days))


def months_of(days: Array) -> Array:
    """The calendar months since the start of year 0."""
    return 12 * calendar_part("year", days) + calendar_part("month", days) - 1


def day_of_month(days: Array) -> Array:
    return floats(pc.day(_as_arrow(days)).to_numpy(zero_copy_only=False))


def days_of_digits(numbers: Array, form: str) -> Array:
    """For dates that are written as one number, such as 20191231. NaN where one is not."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    texts = pd.Series([f"{number:.10g}" + "1" * form.endswith("%u") for number in distinct])
    return _parsed(texts, format=form)[codes]
