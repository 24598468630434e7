"""Summary rows: mean, sd, lower, upper and the chance of being positive."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincc, gammainccinv, ndtri, poch

from credo.arrays import Array, floats
from credo.posterior.base import check_level
from credo.posterior.derived import Quantities
from credo.posterior.posterior import Posterior
from credo.priors.hyperpriors import PartialCorrelation
from credo.terms.base import NOISE

_FINE_SAMPLE = 8192  # even points, which give a 95% limit to about 0.01 sd


def summary_rows(quantities: Quantities, level: float, neutral: float = 0.0) -> Array:
    """The last column is the chance of a value above `neutral`."""
    ends = quantities.ppf(_tails(level)[:, None])
    return np.column_stack([quantities.mean(), quantities.std(), *ends, quantities.sf(neutral)])


def _tails(level: float) -> Array:
    return floats(0.5 + np.array([-0.5, 0.5]) * check_level(level))


def weighted_row(values: Array, weights: Array, level: float) -> Array:
    """The summary row of weighted points."""
    mean, order = weights @ values, np.argsort(values)
    cumulative = np.cumsum(weights[order]) - weights[order] / 2
    ends = np.interp(_tails(level), cumulative, values[order])
    positive = 1.0 if (values > 0).all() else weights @ (values > 0)
    return np.array([mean, np.sqrt(weights @ (values - mean) ** 2), *ends, positive])


def _conjugate_noise(posterior: Posterior, level: float) -> Array:
    """In each component, sigma² is inverse gamma."""
    shape, weights = posterior.degrees_of_freedom / 2, posterior.weights
    rates = shape * posterior.noise**2
    mean = weights @ np.sqrt(rates) / poch(shape - 0.5, 0.5) if shape > 0.5 else np.inf
    sd = np.sqrt(weights @ rates / (shape - 1) - mean**2) if shape > 1 else np.inf
    tails = _tails(level)
    own = np.log(rates) - np.log(np.maximum(gammainccinv(shape, tails), 1e-300))[:, None]
    low, high = own.min(axis=1), own.max(axis=1)
    for _ in range(45 if len(weights) > 1 else 0):
        middle = (low + high) / 2
        reached = gammaincc(shape, rates * np.exp(-middle)[:, None]) @ weights >= tails
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.array([mean, sd, *np.exp(high / 2), 1.0])


def _log_normal_row(centre: float, sd: float, level: float) -> Array:
    mean, ends = np.exp(centre + sd**2 / 2), np.exp(centre + sd * ndtri(_tails(level)))
    return np.array([mean, mean * np.sqrt(np.expm1(sd**2)), *ends, 1.0])


def hyperparameter_summaries(posterior: Posterior, level: float) -> dict[str, Array]:
    """Summary rows for sigma, shape, and the sds and correlations."""
    nodes, rows, fine = posterior.nodes, {}, dict[str, Array]()
    if nodes.cloud is not None:
        even, found = (
            np.full(len(nodes.cloud), 1 / len(nodes.cloud)),
            posterior.prior.reported(nodes.cloud),
        )
        return {name: weighted_row(values, even, level) for name, values in found.items()}
    for name, values in posterior.prior.reported(nodes.points).items():
        if name == NOISE and np.isfinite(posterior.degrees_of_freedom):
            rows[name] = _conjugate_noise(posterior, level)
            continue
        if nodes.sds is not None:
            at = posterior.prior.position[name]
            rows[name] = _log_normal_row(nodes.points[0, at], nodes.sds[at], level)
            continue
        row = rows[name] = weighted_row(values, nodes.weights, level)
        if posterior.diverges(values**2):
            row[1] = np.inf
        at = posterior.prior.position[name]
        points = nodes.points[:, at]
        bounded = isinstance(posterior.prior.hyperparameters[at].prior, PartialCorrelation)
        transform: Callable[[Array], Array] = np.tanh if bounded else np.exp
        on_an_axis = np.allclose(transform(points), values, 1e-9, 0) and len(np.unique(points)) > 2
        if nodes.widths is not None and on_an_axis:
            grid, cdf = nodes.cdfs[at]
            row[2:4] = transform(np.interp(_tails(level), cdf, grid))
            row[4] = 1 - np.interp(0.0, transform(grid), cdf, left=0.0)
        elif nodes.widths is not None:  # a function of several hyperparameters
            fine = fine or posterior.prior.reported(nodes.even_sample(_FINE_SAMPLE))
            row[2:] = weighted_row(fine[name], np.full(_FINE_SAMPLE, 1 / _FINE_SAMPLE), level)[2:]
    return rows
