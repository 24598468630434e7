"""Expected outcomes and new outcomes of the families that have a link."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import gammaincinv, ndtri

from credo.arrays import Array, Indices, Mask, floats, log_sum_exp, slices
from credo.design.outcomes import Outcomes
from credo.distributions.base import Table, Tabulated
from credo.distributions.coefficients import covariance_of
from credo.distributions.draws import FOR_ROWS
from credo.distributions.far_tail import exponential_moments, is_wide, warn_if_infinite
from credo.distributions.links import Log
from credo.distributions.mixture import mixture_moments
from credo.distributions.predictor import Predictor

if TYPE_CHECKING:
    from credo.families.univariate import Univariate

_LARGEST_COUNT = 2.0**53
_PAIRS_AT_ONCE = 4096


class Expected(Tabulated):
    """The inverse link of the predictor, times the trials. The table adds them as a third part."""

    def __init__(self, predictor: Predictor, family: "Univariate") -> None:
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
        if self._predictor._binned:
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


class _Outcome(Expected):
    """A new outcome."""

    @cached_property
    def _families(self) -> list[tuple["Univariate", Indices]]:
        """The family at each value of its parameters, and the components that have that value."""
        parameters = (self._predictor._binned or self._predictor._posterior).parameters
        values, which = np.unique(parameters, axis=0, return_inverse=True)
        return [
            (self._family.at(logs), np.flatnonzero(which == at)) for at, logs in enumerate(values)
        ]

    def _outcomes(self, values: Array, trials: Array) -> Outcomes:
        return Outcomes(values, trials if self._has_trials else None)

    def _each(
        self, compute: Callable[..., Array], means: Array, variances: Array, outcomes: Outcomes
    ) -> Array:
        """By row and component. `compute` takes a family, means, variances and outcomes."""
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

    def _inside(self, outcomes: Outcomes) -> Mask:
        low = outcomes.values > 0 if self._family.continuous else outcomes.values >= 0
        return np.asarray(low & (outcomes.values < self._family.largest(outcomes)))

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        outcomes = self._outcomes(x if self._family.continuous else np.floor(x), table[2])
        inside = self._inside(outcomes)
        result = floats((x < self._family.largest(outcomes)) == upper)
        average = partial(type(self._family).average_tail, upper=upper)
        tails = self._each(average, table[0][inside], table[1][inside], outcomes[inside])
        result[inside] = np.minimum(tails @ self._weights, 1.0)
        return result

    def _logpdf(self, table: Table, x: Array) -> Array:
        outcomes = self._outcomes(x, table[2])
        possible = self._inside(outcomes)
        if not self._family.continuous:
            at_top = np.isfinite(x) & (x == self._family.largest(outcomes))
            possible = (possible | at_top) & (x == np.floor(x))
        given = outcomes.at(np.where(possible, x, self._family.continuous / 2))
        each = self._each(lambda family, *at: family.tilted(*at)[0], table[0], table[1], given)
        return np.where(possible, log_sum_exp(each + np.log(self._weights)), -np.inf)

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        components, draws, _ = self._predictor._draw(count, random)
        for component in np.unique(components):
            at = components == component
            family = self._family.at(self._predictor._posterior.parameters[component])
            draws[at] = family.draw(draws[at], self._predictor._rows.outcomes, random)
        return draws


class Amounts(_Outcome):
    """A new outcome with a density."""

    def _ppf(self, table: Table, q: Array) -> Array:
        """The root of the cdf, sought on the scale of the link."""
        at = np.flatnonzero((q > 0) & (q < 1))

        def excess(a: Array, row: Array) -> Array:
            rows = np.broadcast_to(row, a.shape).ravel().astype(np.intp)
            cdf = self._tail(
                tuple(part[rows] for part in table), self._link.inverse(a.ravel()), False
            )
            return floats(cdf - q[rows]).reshape(a.shape)

        centre, a = table[0][at] @ self._weights, np.where(q > 0, np.inf, -np.inf)
        from scipy.optimize import elementwise

        ends = elementwise.bracket_root(excess, centre - 1, centre + 1, args=(at,)).bracket
        a[at] = elementwise.find_root(excess, ends, args=(at,), tolerances={"xatol": 1e-9}).x
        return self._link.inverse(a)


def count_guess(mean: Array, variance: Array, q: Array, bounded: bool) -> Array:
    """The quantile of a gamma with the same mean and variance, or of a normal if bounded."""
    with np.errstate(all="ignore"):
        if bounded:
            guess = mean + np.sqrt(variance) * ndtri(q)
        else:
            guess = gammaincinv(mean**2 / variance, q) * variance / mean
    return floats(np.round(np.clip(np.nan_to_num(guess), 0, 1e12)))


def least_count(
    cdf: Callable[[Any, Array], Array], q: Array, probe: Array, largest: Array
) -> Array:
    """The least count whose cdf reaches q: gallop away from a guess, then bisect.

    `cdf` takes the places of some rows, and a count for each.
    """
    low, high = np.full(q.shape, -1.0), np.where(q == 0, 0.0, largest)
    active, stride = np.flatnonzero((q > 0) & (q < 1) & (high > 0)), 1.0
    while len(active):
        at = np.clip(probe[active], low[active] + 1, high[active] - 1)
        reached = cdf(active, at) >= q[active]
        low[active] = np.where(reached, low[active], at)
        high[active] = np.where(reached, at, high[active])
        middle = np.floor((low[active] + high[active]) / 2)
        down, up = np.maximum(at - stride, middle), np.minimum(at + stride, middle)
        probe[active] = np.where(reached, down, up)
        stride *= 2 if stride < 16 else 8
        active = active[(high[active] - low[active] > 1) & (low[active] < _LARGEST_COUNT / 2)]
    return high


class Counts(_Outcome):
    """A new outcome that is 0 or 1, or a count."""

    def _ppf(self, table: Table, q: Array) -> Array:
        largest = np.broadcast_to(self._family.largest(self._outcomes(q, table[2])), q.shape)
        probe = np.zeros(q.shape)
        if largest.max() > 1:
            probe = count_guess(*self._table_moments(table), q, self._has_trials)

        def cdf(rows: Indices, counts: Array) -> Array:
            return self._tail(tuple(part[rows] for part in table), counts, False)

        return least_count(cdf, q, probe, largest)
