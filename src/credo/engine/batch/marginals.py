"""The posterior of one number in each of many fits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from credo.arrays import Array, floats

_SCORES = np.linspace(-5, 5, 41)  # a straight line between two of them errs by about 0.001 sd
_NORMAL = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_STEPS, _CLOSE = 50, 1e-5  # in seeking a quantile, and its error in sds


class Marginals(ABC):
    mean: Array
    sd: Array

    @abstractmethod
    def cdf(self, x: Array | float) -> Array: ...

    def ppf(self, chance: float) -> Array:
        """The secant method in normal scores, held within Cantelli's bounds on the quantile."""
        wanted = ndtri(chance)
        low = self.mean - self.sd * np.sqrt((1 - chance) / chance)
        high = self.mean + self.sd * np.sqrt(chance / (1 - chance))
        x, slope, before = np.clip(self.mean + wanted * self.sd, low, high), self.sd, None
        for _ in range(_STEPS):
            excess = ndtri(np.clip(self.cdf(x), 1e-300, 1 - 1e-16)) - wanted
            if not (is_open := np.abs(excess) > _CLOSE).any():
                break
            low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
            if before:
                with np.errstate(all="ignore"):
                    slope = (x - before[0]) / (excess - before[1])
            before, step = (x, excess), x - excess * slope
            step = np.where((low < step) & (step < high), step, (low + high) / 2)
            x = np.where(is_open, step, x)
        return floats(x)

    def summary(self, level: float) -> Array:
        """Return a row for each fit: mean, sd, lower, upper and the chance of being positive."""
        ends = (self.ppf(0.5 + side * level / 2) for side in (-1, 1))
        return np.column_stack([self.mean, self.sd, *ends, 1 - self.cdf(0.0)])


class Normals(Marginals):
    """Mixtures, whose components run along the second axis."""

    def __init__(self, weights: Array, means: Array, variances: Array) -> None:
        self._weights, self._means, self._sds = weights, means, np.sqrt(variances)
        self.mean = np.vecdot(weights, means)
        self.sd = np.sqrt(np.vecdot(weights, variances + (means - self.mean[:, None]) ** 2))

    def cdf(self, x: Array | float) -> Array:
        return floats(
            np.vecdot(self._weights, ndtr((np.reshape(x, (-1, 1)) - self._means) / self._sds))
        )


def _interpolated(x: Array | float, known: Array, values: Array) -> Array:
    """Row by row, and straight on past the ends."""
    x = np.reshape(x, (-1, 1))
    at = (known[:, 1:-1] < x).sum(axis=1, keepdims=True) + np.arange(2)
    (left, right), (low, high) = (np.take_along_axis(own, at, 1).T for own in (known, values))
    return floats(low + (x[:, 0] - left) * (high - low) / np.maximum(right - left, 1e-300))


class Quantiles(Marginals):
    """Tables of rising values, and the normal scores of the chances below them."""

    def __init__(self, values: Array, scores: Array, weights: Array) -> None:
        self._values, self._scores = values, np.broadcast_to(scores, values.shape)
        self.mean = np.vecdot(weights, values)
        self.sd = np.sqrt(np.vecdot(weights, (values - self.mean[:, None]) ** 2))

    @staticmethod
    def of_cubics(cubics: Array) -> "Quantiles":
        """Each row has the coefficients of the value in the score, from the constant up."""
        values = cubics @ _SCORES ** np.c_[:4]
        return Quantiles(np.maximum.accumulate(values, axis=1), _SCORES, _NORMAL)

    def cdf(self, x: Array | float) -> Array:
        return floats(ndtr(_interpolated(x, self._values, self._scores)))

    def ppf(self, chance: float) -> Array:
        return _interpolated(np.full(len(self.mean), ndtri(chance)), self._scores, self._values)


class Mixed(Marginals):
    def __init__(self, weights: Array, parts: Sequence[Marginals]) -> None:
        self._weights, self._parts = weights, parts

    @cached_property
    def mean(self) -> Array:  # type: ignore[override]
        return self._average([own.mean for own in self._parts])

    @cached_property
    def sd(self) -> Array:  # type: ignore[override]
        return np.sqrt(self._average([p.sd**2 + (p.mean - self.mean) ** 2 for p in self._parts]))

    def _average(self, values: list[Array]) -> Array:
        return floats(np.vecdot(self._weights, np.column_stack(values)))

    def cdf(self, x: Array | float) -> Array:
        return self._average([own.cdf(x) for own in self._parts])
