"""Quantiles of new outcomes, from their cdf."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv, ndtri

from credo.arrays import Array, Indices, floats
from credo.families.links import Link

Cdf = Callable[[Indices, Array], Array]  # takes the places of some rows, and a value for each

_LARGEST_COUNT = 2.0**53  # past this, floats no longer hold every whole number


def count_guess(mean: Array, variance: Array, q: Array, bounded: bool) -> Array:
    """Return the quantile of a gamma with this mean and variance, or of a normal if `bounded`."""
    with np.errstate(all="ignore"):
        if bounded:
            guess = mean + np.sqrt(variance) * ndtri(q)
        else:
            guess = gammaincinv(mean**2 / variance, q) * variance / mean
    return floats(np.round(np.clip(np.nan_to_num(guess), 0, 1e12)))


def least_count(cdf: Cdf, q: Array, probe: Array, largest: Array | float) -> Array:
    """Return the least count whose cdf reaches q. It gallops away from a guess, then bisects."""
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


def continuous_quantile(
    cdf: Cdf, q: Array, link: Link, centre: Array, width: Array, at_least: Array | float = 0.0
) -> Array:
    """Return the root of cdf - q, sought on the link's scale, within some `width` of `centre`.

    `at_least` is the chance of the lowest outcome.
    """
    from scipy.optimize import elementwise

    found, at = np.where(q > at_least, np.inf, -np.inf), np.flatnonzero((q > at_least) & (q < 1))

    def excess(t: Array, row: Array) -> Array:
        rows = np.broadcast_to(row, t.shape).ravel().astype(np.intp)
        values = link.inverse(centre[rows] + width[rows] * t.ravel())
        return floats(cdf(rows, values) - q[rows]).reshape(t.shape)

    with np.errstate(all="ignore"):
        bracket = elementwise.bracket_root(excess, -1.0, 1.0, args=(at,)).bracket
        root = elementwise.find_root(excess, bracket, args=(at,), tolerances={"xatol": 1e-9}).x
        found[at] = centre[at] + width[at] * root
        return link.inverse(found)
