"""Marginals that are mixtures of normals or of Student-t's. The table is (centres, variances)."""

import numpy as np
from scipy import special

from credo.arrays import LOG_TWO_PI, Array, floats, log_sum_exp
from credo.posterior.base import Table, Tabulated

_TINY = float(np.finfo(float).tiny)


def standard_cdf(z: Array, degrees_of_freedom: float) -> Array:
    return floats(
        special.ndtr(z) if np.isinf(degrees_of_freedom) else special.stdtr(degrees_of_freedom, z)
    )


def _standard_quantile(q: Array, degrees_of_freedom: float) -> Array:
    if np.isinf(degrees_of_freedom):
        return floats(special.ndtri(q))
    distinct, where = np.unique(q, return_inverse=True)  # the t quantile is slow, and q repeats
    return floats(
        np.where(distinct == 0, -np.inf, special.stdtrit(degrees_of_freedom, distinct))[where]
    )


def log_density(gap: Array, variance: Array, degrees_of_freedom: float | Array) -> Array:
    """Return the log density of a normal or a t, at this distance from its centre."""
    variance = np.maximum(variance, _TINY)
    with np.errstate(over="ignore"):
        squared = gap**2 / variance
    if np.isinf(degrees_of_freedom).all():
        return floats(-0.5 * (squared + LOG_TWO_PI + np.log(variance)))
    constant = -special.betaln(degrees_of_freedom / 2, 0.5) - 0.5 * np.log(
        degrees_of_freedom * variance
    )
    return floats(constant - (degrees_of_freedom + 1) / 2 * np.log1p(squared / degrees_of_freedom))


def mixture_moments(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    mean = means @ weights
    with np.errstate(over="ignore", invalid="ignore"):
        variance = (variances + (means - mean[:, None]) ** 2) @ weights
    return mean, np.where(np.isinf(mean), np.inf, variance)


class Mixture(Tabulated):
    _weights: Array
    _degrees_of_freedom: float = np.inf

    def _table_moments(self, table: Table) -> tuple[Array, Array]:
        return mixture_moments(self._weights, table[0], self._inflated(table[1]))

    def _inflated(self, squared_scales: Array) -> Array:
        return squared_scales

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (x[:, None] - table[0]) / np.sqrt(table[1])
        z = np.where(np.isnan(z), np.inf, z)  # at a point mass
        return np.minimum(
            standard_cdf(-z if upper else z, self._degrees_of_freedom) @ self._weights, 1.0
        )

    def _logpdf(self, table: Table, x: Array) -> Array:
        each = log_density(x[:, None] - table[0], table[1], self._degrees_of_freedom)
        return log_sum_exp(each + np.log(self._weights))

    def _ppf(self, table: Table, q: Array) -> Array:
        """Newton steps on the lesser tail, held between the components' own quantiles."""
        z = _standard_quantile(q, self._degrees_of_freedom)
        ends = np.isinf(z)
        own = table[0] + np.sqrt(table[1]) * np.where(ends, 0.0, z)[:, None]
        x = own @ self._weights
        low, high, scale = own.min(axis=1), own.max(axis=1), np.sqrt(table[1]) @ self._weights
        active = np.flatnonzero((high - low > 1e-10 * scale) & ~ends)
        side, target = np.where(q > 0.5, -1.0, 1.0), np.minimum(q, 1 - q)
        for _ in range(200):
            if not len(active):
                break
            at, part = x[active], (table[0][active], table[1][active])
            flipped = (part[0] * side[active, None], part[1])
            tail = Mixture._tail(self, flipped, at * side[active], False)
            excess = side[active] * (tail - target[active])
            low[active] = np.where(excess < 0, at, low[active])
            high[active] = np.where(excess > 0, at, high[active])
            with np.errstate(all="ignore"):
                proposal = at - excess / np.exp(Mixture._logpdf(self, part, at))
            inside = (proposal >= low[active]) & (proposal <= high[active])
            x[active] = np.where(inside, proposal, (low[active] + high[active]) / 2)
            # The step just taken squares this error.
            done = inside & (np.abs(excess) < 1e-5 * target[active])
            active = active[~done & (x[active] != at)]
        return np.where(ends, z, x)
