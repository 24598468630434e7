"""Moments of exp(a), where the far tail of `a` would carry them.

Under a heavy-tailed group sd a new level's rate has no finite mean. For a level without events it
has one, but a Gaussian's upper tail is far too long for it. Either way the plain formula gives a
number such as 1e15, which says nothing. Such a value is capped at a high quantile, with a warning.
"""

import numpy as np
from scipy.special import log_ndtr

from credo.arrays import Array, Mask, floats, log_sum_exp
from credo.distributions.base import Table
from credo.distributions.coefficients import PosteriorMixture
from credo.distributions.links import Log
from credo.distributions.mixture import mixture_moments
from credo.errors import ApproximationWarning, warn

CAP = 0.99
# A moment is capped if that much of it lies beyond that quantile: the mean's, then the square's.
# One lognormal reaches these when its log has an sd of about 2.
_TESTS = ((0.2, 0.999), (0.5, 0.9999))


def _log_capped(table: Table, cap: Array, power: int) -> Array:
    """The log of each component's mean of exp(power * min(a, cap))."""
    mean, variance = table[:2]
    sd = np.sqrt(np.maximum(variance, np.finfo(float).tiny))
    z = (cap[:, None] - mean) / sd
    below = power * mean + power**2 * variance / 2 + log_ndtr(z - power * sd)
    return np.asarray(np.logaddexp(below, power * cap[:, None] + log_ndtr(-z)))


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


def exponential_moments(a: PosteriorMixture, table: Table) -> tuple[Array, Array, Mask]:
    """Each component's mean and variance of exp(a), and for which values each was capped."""
    means, variances = Log().average(*table[:2]), Log().variance(*table[:2])
    capped = np.zeros((2, len(means)), bool)
    wide = np.flatnonzero(is_wide(table, a._weights))
    if not len(wide) or a._posterior.method == "exact":  # a prior's own lognormal is as it is
        return means, variances, capped
    table, log_weights = (table[0][wide], table[1][wide]), np.log(a._weights)
    if a._binned:
        table = table[0], _within_the_draws(table)
        means[wide], variances[wide] = Log().average(*table), Log().variance(*table)
    for power, (share, quantile) in enumerate(_TESTS, 1):
        near = _log_capped(table, a._ppf(table, np.full(len(wide), quantile)), power)
        whole = power * table[0] + power**2 * table[1] / 2
        lost = log_sum_exp(near + log_weights) - log_sum_exp(whole + log_weights)
        capped[power - 1 :, wide] |= lost < np.log1p(-share)
    cap = a._ppf(table, np.full(len(wide), CAP))
    first, second = (Log().inverse(_log_capped(table, cap, power)) for power in (1, 2))
    mean_too, either = capped[:, wide, None]
    means[wide] = np.where(mean_too, first, means[wide])
    with np.errstate(invalid="ignore"):
        # So that mixing these components, with the means returned, gives the capped variance.
        gaps = [(each - (each @ a._weights)[:, None]) ** 2 for each in (first, means[wide])]
        spread = np.maximum(second - first**2, 0.0) + gaps[0] - gaps[1]
    variances[wide] = np.where(either, spread, variances[wide])
    return means, variances, capped


def warn_of_cap(what: str) -> None:
    warn(
        ApproximationWarning,
        f"The far tail alone would decide the mean or sd of the {what}, as happens with few "
        "groups, a new level or a level without events. They are given with the value capped at "
        f"its {CAP:.0%} quantile. Rely on the interval, or set a firmer prior, such as "
        "HalfNormal(1) on a group sd.",
    )
