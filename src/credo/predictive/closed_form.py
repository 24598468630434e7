"""Expected outcomes and new outcomes of the classical generalised linear models, by quadrature."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from credo.arrays import Array, Indices, floats, log_sum_exp, slices
from credo.families.base import Family
from credo.families.glm import GLM
from credo.families.links import Log
from credo.posterior.base import Table, Tabulated
from credo.posterior.coefficients import covariance_of
from credo.posterior.draws import FOR_ROWS
from credo.posterior.far_tail import exponential_moments, is_wide, warn_if_infinite
from credo.posterior.mixture import mixture_moments
from credo.predictive.predictor import Predictor
from credo.predictive.quantiles import continuous_quantile, count_guess, least_count
from credo.rows.outcomes import Outcomes

_PAIRS_AT_ONCE = 4096  # of a row and a component, whose quadrature points then stay in the cache


class Expected(Tabulated):
    """The inverse link of the predictor, times the trials. The table adds them as a third part."""

    def __init__(self, predictor: Predictor, family: Family) -> None:
        assert isinstance(family, GLM)
        self._predictor, self._family, self._link = predictor, family, family.link
        self._shape, self._weights = predictor._shape, predictor._weights
        self._block_rows = max(predictor._block_rows // 4, min(predictor._block_rows, 64))
        trials = predictor._rows.trials
        self._has_trials = trials is not None
        self._trials = np.ones(self._shape) if trials is None else trials
        predictor._prepare()

    def _table(self, rows: slice) -> Table:
        return (*self._predictor._table(rows), self._trials[rows])

    def _link_moments(self, table: Table) -> tuple[Array, Array]:
        """Each component's mean and variance of the inverse link."""
        if not isinstance(self._link, Log):
            return self._link.average(*table[:2]), self._link.variance(*table[:2])
        return exponential_moments(self._predictor, table)

    @cached_property
    def _mean(self) -> Array:
        def average(rows: slice) -> Array:
            table = self._table(rows)
            wide = isinstance(self._link, Log) and is_wide(table, self._weights).any()
            means = self._link_moments(table)[0] if wide else self._link.average(*table[:2])
            return floats(means @ self._weights * table[2])

        return floats(np.concatenate(self._blocks(average)))

    def mean(self) -> Array:
        warn_if_infinite(self._mean, "the expected outcome in some rows")
        return self._mean.copy()

    def _table_moments(self, table: Table) -> tuple[Array, Array]:
        means, variances = self._link_moments(table)
        trials = table[2][:, None]
        with np.errstate(over="ignore"):
            spread = variances * trials**2 + self._noise(means, variances, table[2])
        return mixture_moments(self._weights, means * trials, spread)

    def _noise(self, means: Array, variances: Array, trials: Array) -> Array | float:
        return 0.0

    def _as_predictor(self, table: Table, x: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._link.forward(np.nan_to_num(x / table[2], nan=1.0, posinf=np.inf))

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        return self._predictor._tail(table, self._as_predictor(table, x), upper)

    def _ppf(self, table: Table, q: Array) -> Array:
        return self._link.inverse(self._predictor._ppf(table, q)) * table[2]

    def _logpdf(self, table: Table, x: Array) -> Array:
        a = self._as_predictor(table, x)
        inside = np.isfinite(a)
        a = np.where(inside, a, 0.0)
        stretch = self._link.log_derivative(a) + np.log(np.where(inside, table[2], 1.0))
        return np.where(inside, self._predictor._logpdf(table, a) - stretch, -np.inf)

    def _require_covariance(self) -> None:
        self._predictor._require_covariance()

    def _cov(self) -> Array:
        if self._predictor._has_bins:
            matrix = covariance_of(Expected._sample(self, 4 * FOR_ROWS, np.random.default_rng(0)).T)
            alone = Expected(self._predictor, self._family).std()
            stretch = alone / np.sqrt(matrix.diagonal() + np.finfo(float).tiny)
            matrix *= np.outer(stretch, stretch)
            np.fill_diagonal(matrix, self.var())
            return matrix
        centres, total = self._predictor._centres(), np.zeros(self._shape * 2)
        averages = np.empty_like(centres)
        for at, alone in enumerate(np.eye(len(self._weights))):
            within = self._predictor._within(alone)
            total += self._weights[at] * self._link.covariance(centres[:, at], within)
            averages[:, at] = self._link.average(centres[:, at], within.diagonal())
        matrix = (total + self._predictor._between(averages)) * np.outer(self._trials, self._trials)
        np.fill_diagonal(matrix, self.var())
        return floats(matrix)

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return self._link.inverse(self._predictor._sample(count, random)) * self._trials


class NewOutcomes(Expected):
    """A new outcome."""

    @cached_property
    def _families(self) -> list[tuple[GLM, Indices]]:
        """The family at each value of its parameters, and the components that have that value."""
        parameters = self._predictor._parameters
        values, which = np.unique(parameters, axis=0, return_inverse=True)
        return [
            (self._family.at(logs), np.flatnonzero(which == at)) for at, logs in enumerate(values)
        ]

    def _outcomes(self, values: Array, trials: Array) -> Outcomes:
        return Outcomes(values, trials if self._has_trials else None)

    def _each(
        self, compute: Callable[..., Array], means: Array, variances: Array, outcomes: Outcomes
    ) -> Array:
        """Return a value by row and component. `compute` takes a family, moments and outcomes."""
        result = np.empty(means.shape)
        for family, own in self._families:
            for part in slices(len(own), _PAIRS_AT_ONCE // max(len(means), 1)):
                at = own[part]
                given = outcomes[np.repeat(np.arange(len(means)), len(at))]
                values = compute(family, means[:, at].ravel(), variances[:, at].ravel(), given)
                result[:, at] = values.reshape(-1, len(at))
        return result

    def _noise(self, means: Array, variances: Array, trials: Array) -> Array | float:
        given = self._outcomes(trials, trials)
        return self._each(type(self._family).noise_variance, means, variances, given)

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        outcomes = self._outcomes(x if self._family.support.continuous else np.floor(x), table[2])
        average = partial(type(self._family).average_probability, upper=upper)
        tails = self._each(average, table[0], table[1], outcomes)
        return floats(
            np.where((tails == 1).all(axis=1), 1.0, np.minimum(tails @ self._weights, 1.0))
        )

    def _logpdf(self, table: Table, x: Array) -> Array:
        outcomes, support = self._outcomes(x, table[2]), self._family.support
        given = outcomes.at(np.where(possible := support.holds(outcomes), x, support.stand_in))
        each = self._each(lambda family, *at: family.tilted(*at)[0], table[0], table[1], given)
        return np.where(possible, log_sum_exp(each + np.log(self._weights)), -np.inf)

    def _ppf(self, table: Table, q: Array) -> Array:
        def cdf(rows: Indices, values: Array) -> Array:
            return self._tail(tuple(part[rows] for part in table), values, False)

        if self._family.support.continuous:
            return continuous_quantile(cdf, q, self._link, table[0] @ self._weights, 1 + 0 * q)
        largest, probe = self._family.support.largest(self._outcomes(q, table[2])), 0 * q
        if np.max(largest) > 1:
            probe = count_guess(*self._table_moments(table), q, self._has_trials)
        return least_count(cdf, q, probe, largest)

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        components, draws, _ = self._predictor._draw(count, random)
        for component in np.unique(components):
            at = components == component
            family = self._family.at(self._predictor._posterior.parameters[component])
            draws[at] = family.draw(draws[at], self._predictor._rows.outcomes, random)
        return draws
