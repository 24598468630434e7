"""The times that a formula names: a series term's time, a date, or a numeric trend."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Indices, Mask, floats
from credo.formula.encoding import Encoding
from credo.formula.expressions import Expression, expression
from credo.tables.base import Selection
from credo.tables.columns import Chunk, Labels, is_dates
from credo.terms.series import Series

MOST_TIMES = 2**15  # beyond this, neighbouring times are added up
_FEWEST_TIMES = 12  # with fewer distinct times, a correlation among neighbours cannot be estimated
_FEWEST_REPEATED = 20  # a few values that each have many rows are a design's levels, not a time
_MOST_TRENDS = 2  # each time that is tested for serial correlation costs a pass
_SCREENED_ROWS = 2048  # enough to see at once that a column is no time
_UNEVEN = 0.15  # of a step, as between calendar months


def _is_trend(values: Array, counts: Array) -> bool:
    """Whether a number runs in equal steps, with the same number of rows at most of them.

    Ages or prices also come in steps, but by chance some are commoner than others.
    """
    if len(values) < (_FEWEST_TIMES if counts.max(initial=0) <= 1 else _FEWEST_REPEATED):
        return False
    if np.count_nonzero(counts == np.sort(counts)[len(counts) // 2]) <= 0.7 * len(counts):
        return False
    gaps = np.sort(np.diff(values))
    return bool(np.mean(np.abs(gaps / gaps[len(gaps) // 2] - 1) < _UNEVEN) > 0.6)


@dataclass(frozen=True)
class _Distinct:
    """A column's values with their counts. Of very many, only evenly spread ones are kept."""

    values: Array
    counts: Array
    was_trend: bool | None = None  # before any were left out

    @staticmethod
    def of(values: Array, counts: Array, was_trend: bool | None = None) -> "_Distinct":
        values, codes = np.unique(values, return_inverse=True)
        counts = floats(np.bincount(codes, counts))
        if (step := -(-len(values) // MOST_TIMES)) <= 1:
            return _Distinct(values, counts, was_trend)
        was_trend = _is_trend(values, counts) if was_trend is None else was_trend
        return _Distinct(values[::step], counts[::step], was_trend)

    def __add__(self, other: "_Distinct") -> "_Distinct":
        verdicts = [own.was_trend for own in (self, other) if own.was_trend is not None]
        parts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        return _Distinct.of(*parts, all(verdicts) if verdicts else None)

    @property
    def is_trend(self) -> bool:
        return _is_trend(self.values, self.counts) if self.was_trend is None else self.was_trend


class Time(NamedTuple):
    variable: Expression
    values: Array  # the distinct ones, in order
    rows: float  # at an average time

    def places(self, encoding: Encoding, chunk: Chunk) -> Indices:
        found = np.searchsorted(self.values, encoding.numbers_of(self.variable, chunk), "right")
        return np.maximum(found - 1, 0)


def _may_be_trend(column: Array, is_whole: bool) -> bool:
    """From a few rows: whether the gaps between their values are multiples of the smallest.

    `is_whole` says that the column has all the rows, and that each counts once.
    """
    values = np.sort(column[:: len(column) // _SCREENED_ROWS + 1])
    gaps = values[1:] - values[:-1]
    if is_whole and len(values) == len(column):
        starts = np.append(0, np.flatnonzero(gaps) + 1)
        return _is_trend(values[starts], floats(np.append(starts[1:], len(values)) - starts))
    if len(gaps := gaps[gaps > 0]) < 2:
        return False
    steps = gaps / gaps.min()
    if np.count_nonzero(np.abs(steps - steps.round()) < _UNEVEN) < 0.6 * len(gaps):
        return False
    # Counting all of many rows is slow, so those must also be spread evenly: 1 / √12 is 0.29.
    return len(column) < 10 * _SCREENED_ROWS or bool(0.22 < values.std() / np.ptp(values) < 0.4)


def _candidates(
    encoding: Encoding, chunk: Chunk, is_whole: bool
) -> Iterator[tuple[Expression, bool]]:
    """Each with whether it is certainly a time."""
    series = [own for own in encoding.fields if isinstance(own["term"], Series)]
    for own in series:
        yield encoding.factor(own["factor"]).variable, True
    factors = [encoding.factor(name) for name in encoding.factors]
    named = {name: chunk.columns[name] for factor in factors for name in factor.columns}
    taken = {name for own in series for name in encoding.factor(own["factor"]).columns}
    dates = [name for name, column in named.items() if is_dates(column) and name not in taken]
    yield from ((expression(name, True), True) for name in dates)
    slopes = (encoding.factor(name) for name in encoding.predictor_factors)
    numeric = (name for own in slopes if own.expansion not in ("C", "icar") for name in own.columns)
    for name in () if series or dates else dict.fromkeys(numeric):
        if not isinstance(column := named[name], Labels) and _may_be_trend(column, is_whole):
            yield expression(name, True), False


def _distinct(
    encoding: Encoding, variables: list[Expression], chunk: Chunk
) -> tuple[_Distinct, ...]:
    weights = encoding.repeats(chunk)
    counts = np.ones(chunk.length) if weights is None else np.ceil(weights)
    counts = counts if encoding.weight_kind == "frequency" else np.minimum(counts, 1)
    used = counts > 0
    return tuple(
        _Distinct.of(encoding.numbers_of(own, chunk)[used], counts[used]) for own in variables
    )


def find(encoding: Encoding, rows: Selection, first: Chunk) -> list[Time]:
    """`first` is some of the rows, which show what is worth a pass over all."""
    candidates = list(
        _candidates(encoding, first, rows.in_memory and "weights" not in encoding.extras)
    )
    if not candidates:
        return []
    found = rows.reduce(partial(_distinct, encoding, [own for own, _ in candidates]))
    times = [
        Time(variable, own.values, float(own.counts.mean()))
        for (variable, certain), own in zip(candidates, found, strict=True)
        if (len(own.values) >= _FEWEST_TIMES if certain else own.is_trend)
    ]
    return sorted(times, key=lambda time: -len(time.values))[:_MOST_TRENDS]


def may_have_times(encoding: Encoding, chunk: Chunk, places: Indices, counts: Indices) -> Mask:
    """Return the segments in which `find` might see a time. Each has the first rows of its line."""
    found = np.zeros(len(counts), bool)
    slopes = (encoding.factor(name) for name in encoding.predictor_factors)
    for name in {name for own in slopes for name in own.columns}:
        if isinstance(column := chunk.columns[name], Labels):
            found |= is_dates(column)
            continue
        gaps = np.diff(np.sort(column[places]))
        steps = np.count_nonzero(gaps, axis=1)
        middles = (gaps.shape[1] - steps + steps // 2).clip(0, gaps.shape[1] - 1)
        typical = np.take_along_axis(np.sort(gaps), middles[:, None], 1)
        is_even = np.count_nonzero(np.abs(gaps - typical) < _UNEVEN * typical, axis=1) > 0.6 * steps
        for at in np.flatnonzero(is_even & (steps + 1 >= _FEWEST_TIMES) & ~found):
            found[at] = "weights" in encoding.extras or _may_be_trend(
                column[places[at, : counts[at]]], True
            )
    return found
