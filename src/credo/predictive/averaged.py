"""A weighted mixture of several models' predictives."""

from collections.abc import Sequence

import numpy as np

from credo.arrays import Array, floats, log_sum_exp
from credo.posterior.base import Distribution


class Averaged(Distribution):
    def __init__(self, parts: Sequence[Distribution], weights: Array, whole_numbers: bool) -> None:
        self._parts, self._weights, self._whole_numbers = parts, weights, whole_numbers
        self._shape = parts[0]._shape

    def _mixed(self, results: Sequence[Array]) -> Array:
        return np.stack(results, axis=-1) @ self._weights

    def mean(self) -> Array:
        return self._mixed([part.mean() for part in self._parts])

    def var(self) -> Array:
        mean = self.mean()
        return self._mixed([part.var() + (part.mean() - mean) ** 2 for part in self._parts])

    def _evaluate(self, function: str, values: Array) -> Array:
        results = [part._evaluate(function, values) for part in self._parts]
        if function == "logpdf":
            return log_sum_exp(np.stack(results, axis=-1) + np.log(self._weights))
        if function != "ppf":
            return self._mixed(results)
        # The mixture's quantile lies between those of its parts.
        low, high = np.min(results, axis=0) - self._whole_numbers, np.max(results, axis=0)
        for _ in range(60 if self._whole_numbers else 36):
            with np.errstate(invalid="ignore"):
                if not (high - low > self._whole_numbers).any():
                    break
            middle = np.floor((low + high) / 2) if self._whole_numbers else (low + high) / 2
            reached = (self._evaluate("cdf", middle) >= values) & (middle > low)
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return floats(high)

    def _require_covariance(self) -> None:
        for part in self._parts:
            part._require_covariance()

    def _cov(self) -> Array:
        gaps = [(part.mean() - self.mean()).ravel() for part in self._parts]
        pairs = zip(self._parts, gaps, strict=True)
        return self._mixed([part._cov() + np.outer(gap, gap) for part, gap in pairs])

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        chosen = random.choice(len(self._parts), count, p=self._weights)
        draws = np.empty((count, *self._shape))
        for at, part in enumerate(self._parts):
            draws[chosen == at] = part.sample(int((chosen == at).sum()), random)
        return draws
