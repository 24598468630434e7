"""Numbers such as -99, which a survey or an instrument writes where a value is missing."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from credo.arrays import Array
from credo.errors import DataWarning, warn

_NINES = [10**digits - 1 for digits in range(2, 9)]
_CODES = frozenset(
    [
        -9,
        -8,
        -7,
        -77,
        -88,
        -98,
        97,
        98,
        998,
        999.9,
        -99.9,
        -99.99,
        -999.9,
        *_NINES,
        *(-n for n in _NINES),
    ]
)
_APART = 2  # times the range of the other values


@dataclass(frozen=True)
class Extremes:
    """A column's possible codes, and the range of its other values."""

    codes: Counter[float]
    low: float
    high: float

    @staticmethod
    def of(values: Array) -> "Extremes":
        codes = Counter[float]()
        while len(values):
            ends = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
            if not (found := _CODES.intersection(ends)):
                return Extremes(codes, *ends)
            codes.update({code: int((values == code).sum()) for code in found})
            values = values[~np.isin(values, list(found))]
        return Extremes(codes, np.nan, np.nan)

    def __add__(self, other: "Extremes") -> "Extremes":
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return Extremes(self.codes + other.codes, float(low), float(high))

    def warn_of_codes(self, name: str) -> None:
        for code, count in sorted(self.codes.items()):
            gap = max(self.low - code, code - self.high)
            far = gap > _APART * (self.high - self.low) > 0 and abs(code) > 2 * self.low * (
                code > 0
            )
            if (far and (count > 1 or gap > 50)) or (code <= -77 and self.low >= 0):
                warn(
                    DataWarning,
                    f"Column {name!r} holds {code:g} in {count:,} of the rows, while its other "
                    f"values run from {self.low:.4g} to {self.high:.4g}. That looks like a code "
                    "for a missing value, and was fitted as a number. If it is one, leave those "
                    "cells empty.",
                    lasting=True,
                )
