"""What transforms learn about a column, from all of its rows, in passes of bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from credo.arrays import Array, floats
from credo.design.rows import Total
from credo.storage.columns import Chunk
from credo.storage.tables import Selection

_DISTINCT = 512
_DIGIT_BITS = 16
_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class Extremes:
    """The lowest and the highest distinct values: all of them, if they are few."""

    values: Array

    @staticmethod
    def of(values: Array) -> "Extremes":
        distinct = np.unique(values)
        many = len(distinct) > 2 * _DISTINCT
        return Extremes(
            np.append(distinct[:_DISTINCT], distinct[-_DISTINCT:]) if many else distinct
        )

    def __add__(self, other: "Extremes") -> "Extremes":
        return Extremes.of(np.append(self.values, other.values))


def _sortable(values: Array) -> np.ndarray:
    bits = np.ascontiguousarray(values).view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


@dataclass(frozen=True)
class Variable:
    rows: Selection
    values: Callable[[Chunk], Array]

    def sum(self, visit: Callable[[Array], Total]) -> Total:
        values = self.values  # a cluster must be sent this, not the rows
        return self.rows.reduce(lambda chunk: visit(values(chunk)))

    def distinct(self) -> Array:
        return self.sum(Extremes.of).values

    def mean_and_squares(self) -> tuple[int, float, float]:
        count, total = self.sum(lambda x: (len(x), float(x.sum())))
        rough = total / count
        error, squares = self.sum(
            lambda x: (float((x - rough).sum()), float(((x - rough) ** 2).sum()))
        )
        return count, rough + error / count, max(squares - error**2 / count, 0.0)

    def quantiles(self, levels: Array) -> Array:
        if self.rows.in_memory or not len(levels):
            return floats(self.sum(lambda x: np.quantile(x, levels)) if len(levels) else levels)
        place = levels * (self.sum(len) - 1)
        ranks = np.append(np.floor(place), np.ceil(place)).astype(np.int64)
        below, above = np.split(self._ranked(ranks), 2)
        return floats(below + (above - below) * (place - np.floor(place)))

    def _ranked(self, ranks: np.ndarray) -> Array:
        """Exact order statistics, by finding sixteen of their bits in each of four passes."""
        found = np.zeros(len(ranks), dtype=np.uint64)
        for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
            prefixes, which = np.unique(found, return_inverse=True)

            def count(x: Array, shift: int = shift, prefixes: np.ndarray = prefixes) -> np.ndarray:
                heads, digits = np.divmod(
                    _sortable(x) >> np.uint64(shift), np.uint64(2**_DIGIT_BITS)
                )
                matching = (digits[heads == prefix].astype(np.intp) for prefix in prefixes)
                return np.array([np.bincount(part, minlength=2**_DIGIT_BITS) for part in matching])

            counts = self.sum(count)[which]
            upto = counts.cumsum(axis=1)
            digit = (upto <= ranks[:, None]).sum(axis=1)
            ranks = ranks - (upto - counts)[np.arange(len(ranks)), digit]
            found = found << np.uint64(_DIGIT_BITS) | digit.astype(np.uint64)
        return np.where(found >= _SIGN, found ^ _SIGN, ~found).view(np.float64)
