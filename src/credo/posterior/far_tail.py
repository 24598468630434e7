"""Means and variances that only the far tail of a distribution decides.

Under a heavy-tailed group sd, a new level's rate has no finite mean. A sum over a finite grid, or
over draws, still gives a number, which depends on where the grid happens to end. Such a moment is
reported as infinite, and the tables add the median.
"""

import numpy as np

from credo.arrays import Array, Mask, floats
from credo.errors import PriorWarning, warn
from credo.families.links import Log
from credo.posterior.base import Table
from credo.posterior.coefficients import PosteriorMixture
from credo.posterior.mixture import mixture_moments

# The outermost probability, and the share of a moment that it may carry: for the mean, then for
# the variance. Draws from a lognormal reach these when its log has an sd of 2.2, and of 1.7.
_TAILS = ((0.001, 0.2), (0.005, 0.8))
# The variance of a Gaussian approximation to log x, past which the mean of x, and then its
# variance, rest on values over four sds out. No approximation is accurate there.
_LONGEST_REACH = (16.0, 4.0**2 / 2)


def _in_far_tail(terms: Array, weights: Array, tail: float, share: float) -> Mask:
    """Whether the largest terms of each row's weighted sum, of weight `tail`, exceed that share."""
    order = np.argsort(-terms, axis=1)
    ordered, masses = np.take_along_axis(terms, order, 1), weights[order]
    within = np.clip(tail - (masses.cumsum(axis=1) - masses), 0, masses)
    total = terms @ weights
    return np.asarray(~np.isfinite(total) | ((within * ordered).sum(axis=1) > share * total))


def undetermined(means: Array, variances: Array | float, weights: Array) -> Mask:
    """Return whether the far tail decides the mean, and the variance, of each row's mixture."""
    with np.errstate(over="ignore", invalid="ignore"):
        squares = variances + (means - (means @ weights)[:, None]) ** 2
        # Where the spread is tiny beside the mean, it may be nothing but rounding.
        varies = ~(squares @ weights < 1e-12 * (means @ weights) ** 2)
        of_mean = _in_far_tail(np.abs(means), weights, *_TAILS[0])
        return np.array([of_mean, of_mean | varies & _in_far_tail(squares, weights, *_TAILS[1])])


def moments_of_draws(values: Array, weights: Array, bounded: bool) -> Array:
    """The mean and variance of each row. Those of `bounded` values are always finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        mean, variance = mixture_moments(weights, values, np.zeros(()))
        # The test sorts the draws, so it is spared where none of them lies far out.
        far = ~(np.ptp(values, axis=1) ** 2 <= 100 * variance) | np.isinf(variance)
    if not bounded and len(at := np.flatnonzero(far)):
        no_mean, no_variance = undetermined(values[at], 0.0, weights)
        mean[at[no_mean]] = np.where(mean[at[no_mean]] < 0, -np.inf, np.inf)
        variance[at[no_variance]] = np.inf
    return np.array([mean, variance])


def _within_the_draws(table: Table) -> Array:
    """The bins' variances, such that no bin's mean of exp(2a) is above the top bin's.

    The wide bin of a long lower tail would otherwise reach far above every draw.
    """
    mean, variance = table[:2]
    top = np.take_along_axis(mean + variance, mean.argmax(axis=1)[:, None], 1)
    return floats(np.where(variance > 1, np.clip(top - mean, 1, variance), variance))


def is_wide(table: Table, weights: Array) -> Mask:
    """Whether a far tail could matter."""
    return np.asarray(np.maximum(table[1].max(axis=1), mixture_moments(weights, *table[:2])[1]) > 1)


def exponential_moments(a: PosteriorMixture, table: Table) -> tuple[Array, Array]:
    """Each component's mean and variance of exp(a). All are infinite where the mixture's is."""
    means, variances = Log().average(*table[:2]), Log().variance(*table[:2])
    if not len(wide := np.flatnonzero(is_wide(table, a._weights))):
        return means, variances
    table = table[0][wide], table[1][wide]
    if a._has_bins:
        table = table[0], _within_the_draws(table)
        means[wide], variances[wide] = Log().average(*table), Log().variance(*table)
    infinite = undetermined(means[wide], variances[wide], a._weights)
    if not a._has_bins and a._posterior.method != "exact":
        infinite |= np.less.outer(_LONGEST_REACH, table[1] @ a._weights)
    means[wide[infinite[0]]], variances[wide[infinite[1]]] = np.inf, np.inf
    return means, variances


def warn_if_infinite(means: Array, what: str) -> None:
    if np.isinf(means).any():
        warn(
            PriorWarning,
            f"The mean of {what} is infinite, or lies too far out in the tail to be computed, and "
            "is given as inf. This happens where the data set no upper limit, as with few groups, "
            "a new level or separation. The median and the interval are sound. A narrower prior, "
            "such as HalfNormal(0.5) on a group sd, may give a finite mean.",
        )
