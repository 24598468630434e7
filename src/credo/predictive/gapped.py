"""A predictive with NaN in the places of the rows that could not be predicted."""

import numpy as np

from credo.arrays import Array, Mask
from credo.posterior.base import Distribution


class Gapped(Distribution):
    def __init__(self, inner: Distribution, present: Mask) -> None:
        self._inner, self._shape = inner, (len(present), *inner._shape[1:])
        self._present = np.broadcast_to(present, self._shape[::-1]).T

    def _spread(self, values: Array) -> Array:
        leading = values.shape[: values.ndim - len(self._shape)]
        result = np.full((*leading, *self._shape), np.nan)
        result[..., self._present] = values.reshape(*leading, int(self._present.sum()))
        return result

    def mean(self) -> Array:
        return self._spread(self._inner.mean())

    def var(self) -> Array:
        return self._spread(self._inner.var())

    def _evaluate(self, function: str, values: Array) -> Array:
        given = values[..., self._present]
        return self._spread(
            self._inner._evaluate(function, given.reshape(*given.shape[:-1], *self._inner._shape))
        )

    def _require_covariance(self) -> None:
        self._inner._require_covariance()

    def _cov(self) -> Array:
        present = self._present.ravel()
        matrix = np.full((present.size,) * 2, np.nan)
        matrix[np.ix_(present, present)] = self._inner._cov()
        return matrix

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return self._spread(self._inner.sample(count, random))
