"""A heavy-tailed prior: expectation propagation with one site on each of its slopes.

A site multiplies the slab, in units of the slope's `sd`. Their product is held no wider than the
term allows, where a slope is torn between noise and signal; its mean is matched regardless.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, floats, log_sum_exp
from credo.linalg.quadratic import Quadratic
from credo.terms.heavy_tailed import HeavyTailed
from credo.terms.prior import Prior
from credo.terms.slopes import is_shrinking

# The most sweeps over the sites, and the most turns between them and the data's factor.
_SWEEPS, _ALTERNATIONS = 300, 40
_TOLERANCE = 1e-4  # in posterior sds, and in relative variances


class Sites(NamedTuple):
    values: Array  # precisions, then natural means
    shares: Array  # how many slopes each normal of the mixture accounts for
    trace: float  # of the sites' precision times the posterior's covariance
    unconverged: str = ""

    def expectation(self, prior: Prior, theta: Array, points: Array) -> Array:
        """The expected log weights of the mixture, if its scale were at each point."""
        assert prior.heavy_tailed
        log_weights = prior.heavy_tailed.mixture(prior.named(points), prior.named(theta))[1]
        follows = prior.where(is_shrinking)[prior.heavy_tailed.at[0]]
        return floats(log_weights @ self.shares) if follows else np.zeros(len(points))


def _with_sites(slab: Quadratic, term: HeavyTailed, sites: Array) -> Quadratic:
    gradient = np.zeros(len(slab.point))
    gradient[term.at] = sites[1] / term.sd
    precision = slab.precision.plus_diagonal(term.at, sites[0] / term.sd**2)
    return Quadratic(slab.point, slab.value, gradient, precision)


def settle(
    find: Callable[[Quadratic], Quadratic],
    follows_prior: bool,
    slab: Quadratic,
    prior: Prior,
    theta: Array,
    near: Sites | None,
) -> tuple[Quadratic, Sites]:
    """A Gaussian that stands in for the prior, and its sites. `find` gives the data's factor."""
    term = prior.heavy_tailed
    assert term
    values = np.zeros((2, len(term.at))) if near is None else near.values
    data, mixture = find(_with_sites(slab, term, values)), term.mixture(prior.named(theta))
    for _ in range(_ALTERNATIONS):
        density, sites, change = _propagate(data, slab, term, *mixture, values)
        if not follows_prior:
            break
        before, data, values = (data + density).normalised, find(density), sites.values
        moved = (data + density).normalised.mean - before.mean
        change = max(change, float(np.abs(moved / np.sqrt(before.factorisation.variances)).max()))
        if change < 30 * _TOLERANCE:
            break
    if change > 0.05 and not term.smooth:
        return density, sites._replace(
            unconverged="ARD did not converge: the data do not settle which slopes matter. "
            "Use method='auto' or prior=Shrinkage()."
        )
    return density, sites


def _propagate(
    data: Quadratic,
    slab: Quadratic,
    term: HeavyTailed,
    variances: Array,
    log_weights: Array,
    sites: Array,
) -> tuple[Quadratic, Sites, float]:
    """Run EP on the prior alone. Return its Gaussian stand-in, its sites and their last change."""
    at, unit, slab_precision = term.at, term.sd, term.slab**-2
    damping, last = 0.7, np.inf
    for _ in range(_SWEEPS):
        gaussian = (data + _with_sites(slab, term, sites)).normalised
        mean, variance = (
            (gaussian.mean - slab.point)[at] / unit,
            gaussian.factorisation.variances[at] / unit**2,
        )
        precision = np.maximum(1 / variance - slab_precision - sites[0], 0.0)
        natural_mean = mean / variance - sites[1]
        narrowed = variances / (1 + precision[:, None] * variances)
        centres = natural_mean[:, None] * narrowed
        log_terms = (
            log_weights + (np.log(narrowed / variances) + natural_mean[:, None] * centres) / 2
        )
        log_tilted = log_sum_exp(log_terms)
        share = np.exp(log_terms - log_tilted[:, None])
        new_mean = (share * centres).sum(axis=1)
        new_variance = (share * (narrowed + (centres - new_mean[:, None]) ** 2)).sum(axis=1)
        total = np.maximum(1 / new_variance, precision + term.widest**-2)
        change = float(
            max(
                np.abs((new_mean - mean) / np.sqrt(variance)).max(),
                np.abs(total * variance - 1).max(),
            )
        )
        if change < _TOLERANCE:
            break
        damping, last = (max(damping * 0.8, 0.15) if change > last else damping), change
        wanted = np.array([total - precision - slab_precision, new_mean * total - natural_mean])
        sites = sites + damping * (wanted - sites)
    log_standing = (np.log(variance * slab_precision) + mean**2 / variance) / 2
    value = float((log_tilted - log_standing).sum())
    found = Sites(sites, share.sum(axis=0), float(sites[0] @ variance))
    return _with_sites(slab, term, sites).plus(value), found, change
