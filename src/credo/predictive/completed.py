"""Predictions for a table in which some predictors are missing.

An incomplete row's predictive is the equal mixture of those at several completions of it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from credo.arrays import Array, Indices, floats, log_sum_exp
from credo.posterior.base import Distribution
from credo.posterior.coefficients import covariance_of

# From rows and completions, to the distribution of those rows at each completion in turn.
OfRows = Callable[[Indices, Indices], Distribution]

_DRAWS = 8192  # which give the limits of an interval to 0.03 sd


class Completed(Distribution):
    def __init__(self, of_rows: OfRows, length: int, blocks: Sequence[Indices], count: int) -> None:
        """`blocks` hold the rows that differ between the `count` completions."""
        self._of_rows, self._blocks, self._count = of_rows, blocks, count
        self._others = np.setdiff1d(np.arange(length), np.concatenate(blocks))
        first = np.zeros(1, np.intp)
        self._complete = of_rows(self._others, first) if len(self._others) else None
        self._shape = length, *(self._complete or of_rows(blocks[0], first))._shape[1:]

    def _each(self) -> Iterator[tuple[Indices, Distribution, tuple[int, ...]]]:
        for rows in self._blocks:
            shape = self._count, len(rows), *self._shape[1:]
            yield rows, self._of_rows(rows, np.arange(self._count)), shape

    @cached_property
    def _moments(self) -> Array:
        found = np.empty((2, *self._shape))
        if self._complete:
            found[:, self._others] = self._complete.mean(), self._complete.var()
        for rows, own, shape in self._each():
            means, variances = own.mean().reshape(shape), own.var().reshape(shape)
            with np.errstate(invalid="ignore"):
                between = np.where(np.isinf(means).any(axis=0), np.inf, means.var(axis=0))
            found[:, rows] = means.mean(axis=0), variances.mean(axis=0) + between
        return found

    def mean(self) -> Array:
        return floats(self._moments[0].copy())

    def var(self) -> Array:
        return floats(self._moments[1].copy())

    def _evaluate(self, function: str, values: Array) -> Array:
        layers = values.reshape(-1, *self._shape)
        found = np.empty(layers.shape)
        if self._complete:
            found[:, self._others] = self._complete._evaluate(function, layers[:, self._others])
        for rows, own, shape in self._each():
            if function == "ppf":  # bisection would cost dozens of passes over all completions
                draws = own.sample(_DRAWS // self._count, 0).reshape(-1, *shape[1:])
                ranks = (layers[:, rows] * len(draws)).astype(np.intp).clip(0, len(draws) - 1)
                found[:, rows] = np.take_along_axis(np.sort(draws, axis=0), ranks, axis=0)
                continue
            each = own._evaluate(function, np.concatenate([layers[:, rows]] * self._count, axis=1))
            each = each.reshape(len(layers), *shape)
            is_log = function == "logpdf"
            found[:, rows] = log_sum_exp(each, 1) - np.log(self._count) if is_log else each.mean(1)
        return found.reshape(values.shape)

    def _cov(self) -> Array:
        """The correlations come from draws."""
        matrix = covariance_of(self.sample(_DRAWS, 0).reshape(_DRAWS, -1).T)
        scales = np.sqrt(self.var().ravel() / np.maximum(matrix.diagonal(), np.finfo(float).tiny))
        return floats(matrix * np.outer(scales, scales))

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        chosen, draws = random.integers(self._count, size=count), np.empty((count, *self._shape))
        for at in np.unique(chosen):
            own = self._of_rows(np.arange(self._shape[0]), np.array([at]))
            draws[chosen == at] = own.sample(int((chosen == at).sum()), random)
        return draws
