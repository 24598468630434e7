"""ARD: expectation propagation with one site on each slope's heavy-tailed prior."""

import numpy as np

from credo.arrays import Array, Indices, log_sum_exp
from credo.design.precision import Precision
from credo.design.quadratic import Quadratic
from credo.priors.prior import Kind, Prior

_SWEEPS = 300
TOLERANCE = 1e-4


def _site_factor(
    slab: Quadratic, at: Indices, unit: Array, sites: Array, value: float
) -> Quadratic:
    corner, gradient = np.zeros_like(slab.precision.corner), np.zeros(len(slab.point))
    corner[at, at], gradient[at] = sites[0] / unit**2, sites[1] / unit
    return slab + Quadratic(slab.point, value, gradient, Precision(corner))


def relevance_prior(
    data: Quadratic, prior: Prior, scales: Array, shift: Array, sites: Array | None = None
) -> tuple[Quadratic, Array, float]:
    """A Gaussian that stands in for the prior given these data, its sites, and their last change.

    Each site multiplies the slab, in units of the slope's `sd`. Its precision is held at zero or
    above, where a slope is torn between noise and signal; its mean is matched regardless.
    """
    slab = prior.at(scales, shift)
    at = np.flatnonzero(prior.having(Kind.RELEVANCE))
    unit = prior.sd[at]
    slab_precision = (unit / prior.sd_at(scales)[at]) ** 2
    variances, log_weights = prior.local_scales(scales)
    if sites is None:
        sites = np.zeros((2, len(at)))
    damping, last = 0.7, np.inf
    for _ in range(_SWEEPS):
        gaussian = (data + _site_factor(slab, at, unit, sites, 0.0)).gaussian
        mean, variance = (
            (gaussian.mean - slab.point)[at] / unit,
            gaussian.factor.variances[at] / unit**2,
        )
        precision = np.maximum(1 / variance - slab_precision - sites[0], 0.0)
        pull = mean / variance - sites[1]
        narrowed = variances / (1 + precision[:, None] * variances)
        centres = pull[:, None] * narrowed
        log_terms = log_weights + (np.log(narrowed / variances) + pull[:, None] * centres) / 2
        log_tilted = log_sum_exp(log_terms)
        share = np.exp(log_terms - log_tilted[:, None])
        new_mean = (share * centres).sum(axis=1)
        new_variance = (share * (narrowed + (centres - new_mean[:, None]) ** 2)).sum(axis=1)
        total = np.maximum(1 / new_variance, precision + slab_precision)
        change = float(
            max(
                np.abs((new_mean - mean) / np.sqrt(variance)).max(),
                np.abs(total * variance - 1).max(),
            )
        )
        if change < TOLERANCE:
            break
        damping, last = (max(damping * 0.8, 0.15) if change > last else damping), change
        wanted = np.array([total - precision - slab_precision, new_mean * total - pull])
        sites = sites + damping * (wanted - sites)
    log_standing = (np.log(variance * slab_precision) + mean**2 / variance) / 2
    value = float((log_tilted - log_standing).sum())
    return _site_factor(slab, at, unit, sites, value), sites, change
