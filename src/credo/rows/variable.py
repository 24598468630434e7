"""What transforms learn about a column, from all of its rows, in passes of bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np

from credo.arrays import Array, floats
from credo.rows.sources import Total

_DISTINCT = 512  # at each extreme: more than any spline has knots
_DIGIT_BITS = 16  # of a value that one pass finds, with a table of 65,536 counts
_SIGN = np.uint64(1 << 63)


class Chunks(Protocol):
    """A table that is read in chunks. Each chunk has a `length`, and `where` names its rows."""

    @property
    def in_memory(self) -> bool: ...

    def reduce(self, visit: Callable[[Any], Total]) -> Total: ...

    def chunks(self) -> Iterator[Any]: ...


@dataclass(frozen=True)
class InMemory:
    """A table of one chunk."""

    chunk: Any
    in_memory = True

    def reduce(self, visit: Callable[[Any], Total]) -> Total:
        return visit(self.chunk)

    def chunks(self) -> Iterator[Any]:
        yield self.chunk


@dataclass(frozen=True)
class Extremes:
    """The lowest and the highest distinct values: all of them, if they are few."""

    MOST: ClassVar[int] = 2 * _DISTINCT
    values: Array

    @staticmethod
    def of(values: Array) -> "Extremes":
        distinct = np.unique(values)
        many = len(distinct) > Extremes.MOST
        return Extremes(
            np.append(distinct[:_DISTINCT], distinct[-_DISTINCT:]) if many else distinct
        )

    def __add__(self, other: "Extremes") -> "Extremes":
        return Extremes.of(np.append(self.values, other.values))


def _sortable(values: Array) -> np.ndarray:
    bits = np.ascontiguousarray(values).view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _at_ranks(ranks: Array, values: Array, weights: Array) -> Array:
    order = np.argsort(values)
    return floats(values[order[np.searchsorted(np.cumsum(weights[order])[:-1], ranks, "right")]])


@dataclass(frozen=True)
class Variable:
    """A column's values. A row counts as often as its weight says, so not at all for zero."""

    rows: Chunks
    values: Callable[[Any], Array]
    weights: Callable[[Any], Array] | None = None

    def sum(self, visit: Callable[[Array, Array], Total]) -> Total:
        """`visit` takes values and their weights."""
        values, weights = self.values, self.weights  # a cluster must be sent these, not the rows

        def of_chunk(chunk: Any) -> Total:
            if weights is None:
                return visit(values(chunk), np.ones(chunk.length))
            counted = (repeats := weights(chunk)) > 0
            return visit(values(chunk)[counted], repeats[counted])

        return self.rows.reduce(of_chunk)

    def distinct(self) -> Array:
        return self.sum(lambda x, _: Extremes.of(x)).values

    def weight(self) -> float:
        return self.sum(lambda _, weights: float(weights.sum()))

    def mean(self) -> float:
        weight, total = self.sum(lambda x, w: (float(w.sum()), float(w @ x)))
        return total / weight if weight else 0.0

    def mean_and_squares(self) -> tuple[float, float, float]:
        """Return the total weight, the mean, and the sum of squares about the mean."""
        rough = self.mean()
        weight, error, squares = self.sum(
            lambda x, w: (float(w.sum()), float(w @ (x - rough)), float(w @ (x - rough) ** 2))
        )
        return weight, rough + error / weight, max(squares - error**2 / weight, 0.0)

    def quantiles(self, levels: Array) -> Array:
        """Return the quantiles that NumPy would give for the repeated values."""
        if not len(levels):
            return levels
        place = levels * (self.weight() - 1)
        ranks = np.append(np.floor(place), np.ceil(place))
        found = self.sum(partial(_at_ranks, ranks)) if self.rows.in_memory else self._ranked(ranks)
        below, above = np.split(found, 2)
        return floats(below + (above - below) * (place - np.floor(place)))

    def _ranked(self, ranks: np.ndarray) -> Array:
        """Exact order statistics, by finding sixteen of their bits in each of four passes."""
        found = np.zeros(len(ranks), dtype=np.uint64)
        for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
            prefixes, which = np.unique(found, return_inverse=True)

            def count(
                x: Array, w: Array, shift: int = shift, prefixes: np.ndarray = prefixes
            ) -> np.ndarray:
                heads, digits = np.divmod(
                    _sortable(x) >> np.uint64(shift), np.uint64(2**_DIGIT_BITS)
                )
                matching = (heads == prefix for prefix in prefixes)
                return np.array(
                    [
                        np.bincount(digits[at].astype(np.intp), w[at], 2**_DIGIT_BITS)
                        for at in matching
                    ]
                )

            counts = self.sum(count)[which]
            upto = counts.cumsum(axis=1)
            digit = ((upto <= ranks[:, None]) & (upto < upto[:, -1:])).sum(axis=1)
            ranks = ranks - (upto - counts)[np.arange(len(ranks)), digit]
            found = found << np.uint64(_DIGIT_BITS) | digit.astype(np.uint64)
        return np.where(found >= _SIGN, found ^ _SIGN, ~found).view(np.float64)


Measure = Callable[[Callable[[Any], Array]], Variable]  # from a chunk's values, to all the table's
