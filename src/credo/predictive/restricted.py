"""A time to an event, in which any time after a horizon counts as the horizon."""

import numpy as np

from credo.arrays import Array
from credo.posterior.base import Distribution


class UpToHorizon(Distribution):
    """`inner` has the moments of the restricted time, and the chances and draws of the whole.

    The chance of outlasting a named time stays the model's own, as in a survival curve.
    """

    def __init__(self, inner: Distribution, horizon: float) -> None:
        self._inner, self._horizon, self._shape = inner, horizon, inner._shape

    def mean(self) -> Array:
        return self._inner.mean()

    def var(self) -> Array:
        return self._inner.var()

    def _evaluate(self, function: str, values: Array) -> Array:
        found = self._inner._evaluate(function, values)
        return np.minimum(found, self._horizon) if function == "ppf" else found

    def _cov(self) -> Array:
        return self._inner._cov()

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return np.minimum(self._inner._sample(count, random), self._horizon)
