"""Predictives of the multinomial: a column for each class."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from credo.arrays import BLOCK_ELEMENTS, Array, floats, log_sum_exp
from credo.families.base import Family
from credo.families.multinomial import Multinomial
from credo.linalg.quadrature import even_normal
from credo.posterior.base import Distribution, Table, Tabulated
from credo.posterior.coefficients import PosteriorMixture, covariance_of
from credo.posterior.covariances import Sketch
from credo.posterior.draws import Draws
from credo.posterior.mixture import log_density
from credo.posterior.posterior import Posterior
from credo.predictive.predictor import (
    component_moments,
    drawn_predictors,
    mean_predictor,
    rows_at_once,
    sampled_predictors,
)
from credo.rows.sources import Rows

_POINTS = 2048  # of a row's predictors, which give a probability's quantiles to about 0.02 sd
_COVARIANCE_DRAWS = 20_000  # which give a covariance to about 1%


def predictor_points(means: Array, variances: Array, count: int) -> Array:
    """Evenly spread points of each row's normal predictor: rows x points x predictors."""
    values, vectors = np.linalg.eigh(variances)
    root = (vectors * np.sqrt(np.maximum(values, 0))[:, None, :]) @ vectors.mT
    return floats(means[:, None, :] + even_normal(count, means.shape[1]) @ root)


class Logits(PosteriorMixture):
    """Centred to sum to zero over the classes."""

    def __init__(self, posterior: Posterior, rows: Rows, family: Family) -> None:
        assert isinstance(family, Multinomial)
        # The logits are averaged over jointly, as Gaussians with their exact means and covariances.
        smooth = posterior if posterior.draws else posterior.gaussian
        super().__init__(smooth.compact, (len(rows), family.classes), posterior.binned)
        self._rows, self._family = rows, family
        self._mean = mean_predictor(posterior, rows) @ family.basis
        covariances = self._posterior.covariances
        self._sketch = covariances.basis if isinstance(covariances, Sketch) else None
        self._block_rows = rows_at_once(self._posterior, family.predictors**2)
        if self._sketch is not None:
            self._block_rows = max(
                4 * BLOCK_ELEMENTS // self._sketch.shape[1] // family.classes, 64
            )

    def mean(self) -> Array:
        return self._mean.copy()

    def _table(self, rows: slice) -> Table:
        if self._binned:
            return self._binned.table(self._drawn(rows))
        if self._sketch is not None:
            squares = self._logits(self._sketch, rows) ** 2
            return self._mean[rows].reshape(-1, 1), squares.mean(axis=1, keepdims=True)
        means, variances = component_moments(self._posterior, self._rows[rows])
        basis, components = self._family.basis, len(self._weights)
        return (
            (basis.T @ means).reshape(-1, components),
            np.einsum("ac,bc,nabk->nck", basis, basis, variances).reshape(-1, components),
        )

    @property
    def _draw_count(self) -> int:
        """How many draws `_drawn` gives; zero if the posterior holds none."""
        if self._binned:
            return len(self._binned.draws.components)
        return 0 if self._sketch is None else 2 * self._sketch.shape[1]

    def _drawn(self, rows: slice) -> Array:
        if self._binned:
            return self._by_class(
                drawn_predictors(self._posterior, self._rows[rows], self._binned.draws)
            )
        assert self._sketch is not None
        moves = self._logits(self._sketch, rows)
        return floats(self._mean[rows].reshape(-1, 1) + np.hstack([moves, -moves]))

    def _logits(self, coefficients: Array, rows: slice = slice(None)) -> Array:
        return self._by_class(self._posterior.layout.design(self._rows[rows]).times(coefficients))

    def _by_class(self, predictors: Array) -> Array:
        return (self._family.basis.T @ predictors).reshape(
            len(predictors) * self._family.classes, predictors.shape[-1]
        )

    def _cov(self) -> Array:
        if any((group.codes >= group.levels).any() for group in self._rows.groups):
            return covariance_of(self._sample(_COVARIANCE_DRAWS, np.random.default_rng(0)).T)
        if self._binned:
            return covariance_of(self._logits(self._binned.draws.values))
        features = self._logits(np.eye(len(self._posterior.mean)))
        within = features @ self._posterior.covariances.times(self._weights, features.T)
        return within + self._between(self._logits(self._posterior.means.T))

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        components, values, _ = self._posterior.draw(count, random)
        draws = Draws(values, components, self._posterior.method)
        return self._by_class(sampled_predictors(self._posterior, self._rows, draws, random)).T


class Probabilities(Tabulated):
    """The table is each probability at evenly spread points of the predictor, or at its draws."""

    def __init__(self, logits: Logits) -> None:
        self._logits, self._shape, self._family = logits, logits._shape, logits._family
        masses = logits._weights
        self._counts = {
            at: 2 ** int(np.ceil(np.log2(max(_POINTS * mass, 8))))
            for at, mass in enumerate(masses)
            if mass > 1e-5
        }
        weights = np.ones(logits._draw_count)
        if not len(weights):
            sizes = [len(even_normal(n, self._family.predictors)) for n in self._counts.values()]
            weights = np.repeat(masses[list(self._counts)] / sizes, sizes)
        self._weights = weights / weights.sum()
        self._block_rows = max(4 * BLOCK_ELEMENTS // (len(weights) * self._family.classes), 1)

    def _at_points(self, means: Array, variances: Array) -> Array:
        parts = [
            predictor_points(means[..., at], variances[..., at], count)
            for at, count in self._counts.items()
        ]
        logs = self._family.log_probabilities(np.concatenate(parts, axis=1))
        return floats(np.exp(logs)).swapaxes(1, 2)

    def _table(self, rows: slice) -> Table:
        if self._logits._draw_count:
            logits = self._logits._drawn(rows)
            by_class = logits.reshape(-1, self._family.classes, logits.shape[1])
            return (softmax(by_class, axis=1).reshape(logits.shape),)
        moments = component_moments(self._logits._posterior, self._logits._rows[rows])
        return (self._at_points(*moments).reshape(-1, len(self._weights)),)

    @cached_property
    def _mean(self) -> Array:
        def average(rows: slice) -> Array:
            if self._logits._draw_count:
                drawn = Probabilities._table(self, rows)[0]
                return floats(drawn.mean(axis=1)).reshape(-1, self._family.classes)
            means, variances = component_moments(self._logits._posterior, self._logits._rows[rows])
            # Where the predictor hardly varies, a few points with its moments do as well.
            narrow = np.einsum("naak->nk", variances).max(axis=1) < 0.02
            result = np.zeros((len(means), self._family.classes))
            for at, mass in enumerate(self._logits._weights if narrow.any() else ()):
                points = predictor_points(means[narrow, :, at], variances[narrow, :, :, at], 8)
                result[narrow] += mass * np.exp(self._family.log_probabilities(points)).mean(axis=1)
            wide = np.flatnonzero(~narrow)
            for run in range(0, len(wide), self._block_rows):
                at_rows = wide[run : run + self._block_rows]
                result[at_rows] = (
                    self._at_points(means[at_rows], variances[at_rows]) @ self._weights
                )
            return result

        return floats(np.concatenate(self._logits._blocks(average)))

    def mean(self) -> Array:
        return self._mean.copy()

    def _table_moments(self, table: Table) -> tuple[Array, Array]:
        mean = table[0] @ self._weights
        return mean, (table[0] - mean[:, None]) ** 2 @ self._weights

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        return floats(np.minimum(((table[0] > x[:, None]) == upper) @ self._weights, 1.0))

    def _ppf(self, table: Table, q: Array) -> Array:
        order, lines = np.argsort(table[0], axis=1), np.arange(len(q))
        below = (np.cumsum(self._weights[order], axis=1) < q[:, None]).sum(axis=1)
        found = table[0][lines, order[lines, np.minimum(below, order.shape[1] - 1)]]
        return np.where((q == 0) | (q == 1), q, found)

    def _logpdf(self, table: Table, x: Array) -> Array:
        """A kernel estimate on the logit scale, shrunk so that it keeps the variance."""
        inside = (x > 0) & (x < 1)
        x = np.where(inside, x, 0.5)
        points = logit(np.clip(table[0], expit(-700), expit(36)))
        mean, variance = Probabilities._table_moments(self, (points,))
        centres = mean[:, None] + np.sqrt(0.9) * (points - mean[:, None])
        each = log_density(logit(x)[:, None] - centres, 0.1 * variance[:, None], np.inf)
        return np.where(
            inside, log_sum_exp(each + np.log(self._weights)) - np.log(x - x * x), -np.inf
        )

    def _require_covariance(self) -> None:
        self._logits._require_covariance()

    def _cov(self) -> Array:
        """Estimate it from a fixed set of joint draws, to about 1%."""
        random, total = np.random.default_rng(0), np.zeros((self._mean.size,) * 2)
        for _ in range(_COVARIANCE_DRAWS // 1000):
            gaps = (Probabilities._sample(self, 1000, random) - self._mean).reshape(1000, -1)
            total += gaps.T @ gaps / _COVARIANCE_DRAWS
        return total

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        logits = self._logits._sample(count, random).reshape(count, *self._shape)
        return floats(np.exp(logits - log_sum_exp(logits)[..., None]))


class Indicators(Tabulated):
    """A new outcome: 1 in the column of its class, 0 in the others."""

    def __init__(self, chances: Distribution) -> None:
        self._chances, self._shape = chances, chances._shape
        self._block_rows = BLOCK_ELEMENTS // self._shape[1]

    @cached_property
    def _mean(self) -> Array:
        return self._chances.mean()

    def _blocks(self, work: Callable[[slice], Any]) -> list[Any]:
        self._mean  # noqa: B018  # found once, before threads ask for it
        return super()._blocks(work)

    def _require_covariance(self) -> None:
        self._chances._require_covariance()

    def _table(self, rows: slice) -> Table:
        return (self._mean[rows].ravel(),)

    def _table_moments(self, table: Table) -> tuple[Array, Array]:
        return table[0], table[0] * (1 - table[0])

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        above = np.where(x < 0, 1.0, np.where(x < 1, table[0], 0.0))
        return above if upper else 1 - above

    def _ppf(self, table: Table, q: Array) -> Array:
        return floats(q > 1 - table[0])

    def _logpdf(self, table: Table, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            return floats(np.log((x == 1) * table[0] + (x == 0) * (1 - table[0])))

    def _cov(self) -> Array:
        matrix = self._chances._cov().reshape(self._shape * 2)
        for row, chances in enumerate(self._mean):
            matrix[row, :, row] = np.diag(chances) - np.outer(chances, chances)
        return matrix.reshape(self._mean.size, -1)

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        cumulative = np.cumsum(self._chances._sample(count, random), axis=2)[..., :-1]
        drawn = (random.random((count, self._shape[0], 1)) > cumulative).sum(axis=2)
        return floats(drawn[..., None] == np.arange(self._shape[1]))
