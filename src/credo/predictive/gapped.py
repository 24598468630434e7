"""A predictive whose rows have other places in the table. The remaining places hold NaN."""

from typing import Any

import numpy as np

from credo.arrays import Array, Indices
from credo.posterior.base import Distribution


class Gapped(Distribution):
    def __init__(self, inner: Distribution, places: Indices, length: int) -> None:
        self._inner, self._shape, self._places = inner, (length, *inner._shape[1:]), places
        self._index: Any = (..., places, *[slice(None)] * (len(self._shape) - 1))

    def _spread(self, values: Array) -> Array:
        leading = values.shape[: values.ndim - len(self._shape)]
        result = np.full((*leading, *self._shape), np.nan)
        result[self._index] = values
        return result

    def mean(self) -> Array:
        return self._spread(self._inner.mean())

    def var(self) -> Array:
        return self._spread(self._inner.var())

    def _evaluate(self, function: str, values: Array) -> Array:
        return self._spread(self._inner._evaluate(function, values[self._index]))

    def _require_covariance(self) -> None:
        self._inner._require_covariance()

    def _cov(self) -> Array:
        every = np.arange(np.prod(self._shape)).reshape(self._shape)
        present, matrix = every[self._places].ravel(), np.full((every.size,) * 2, np.nan)
        matrix[np.ix_(present, present)] = self._inner._cov()
        return matrix

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return self._spread(self._inner.sample(count, random))
