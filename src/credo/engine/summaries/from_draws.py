"""The skewed likelihood of rows that are gone, recovered from draws of their posterior.

A mixture of normals is fitted to the draws by EM. Dividing each normal by the prior leaves a sum of
Gaussian factors. Unlike higher derivatives of the likelihood, it cannot be solved for the rows.
"""

from dataclasses import replace

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, floats, log_sum_exp
from credo.engine.factors.errors import wide_node
from credo.engine.summaries.stream import SummarisedRows
from credo.linalg.precision import Dense
from credo.linalg.quadratic import Quadratic
from credo.posterior.posterior import Posterior

# With more coefficients, a few normals no longer hold the skew in every direction.
_MOST_COEFFICIENTS, _NORMALS, _EM_STEPS = 16, 8, 40


def _mixture(white: Array, weights: Array) -> list[Quadratic]:
    """Each normal's log density, times its share, for standardised draws in columns."""
    size, random = len(white), np.random.default_rng(0)
    # The skew lies mostly along one direction, so the normals start in a row along it.
    along = (white @ (weights * (white**2).sum(axis=0))) @ white
    ranks = np.argsort(np.argsort(along + along.std() * random.normal(0, 0.5, len(along))))
    shares = floats(ranks * _NORMALS // len(ranks) == np.arange(_NORMALS)[:, None])
    for _ in range(_EM_STEPS):
        normals = []
        for own in shares * weights:
            gaps = white - (mean := white @ own / own.sum())[:, None]
            spare = size / len(own)  # a few draws' worth of the whole covariance keeps it regular
            covariance = ((gaps * own) @ gaps.T + spare * np.eye(size)) / (own.sum() + spare)
            peak = np.log(own.sum()) - (np.linalg.slogdet(covariance)[1] + size * LOG_TWO_PI) / 2
            normals.append(
                Quadratic(mean, peak, 0 * mean, Dense(floats(np.linalg.inv(covariance))))
            )
        logs = np.array([normal.values(white) for normal in normals])
        shares = np.exp(logs - log_sum_exp(logs, 0))
    return normals


def with_skew(summarised: SummarisedRows, posterior: Posterior) -> SummarisedRows:
    """With its `mixture`, if the posterior is that of these rows alone, and has draws."""
    prior, nodes, draws = posterior.prior, posterior.nodes, posterior.draws
    if not draws or prior.size > _MOST_COEFFICIENTS or not prior.is_dense or prior.heavy_tailed:
        return summarised
    if summarised.coupling:  # the draws' skew then lies in the family's parameters too
        return summarised
    shift = summarised.layout.shift
    values = posterior.layout.move_coefficients(draws.values, shift)
    # Under hyperparameters the prior is itself a mixture. Weights turn it into one Gaussian.
    typical = prior.at(nodes.points[wide_node(posterior)], shift)
    each = np.array([prior.at(point, shift).values(values) for point in nodes.points])
    masses = nodes.log_cells + prior.log_hyperprior(nodes.points)
    logs = typical.values(values) - log_sum_exp(each + masses[:, None], 0)
    weights = np.exp(logs - log_sum_exp(logs))
    gaps = values - (mean := values @ weights)[:, None]
    root = floats(np.linalg.cholesky((gaps * weights) @ gaps.T))
    inverse = floats(np.linalg.inv(root))
    constant = (summarised.factor + typical).normalised.log_mass - np.log(root.diagonal()).sum()
    normals = (
        Quadratic(
            mean + root @ normal.point,
            normal.value + constant,
            normal.gradient,
            Dense(inverse.T @ normal.precision.head @ inverse),
        )
        for normal in _mixture(inverse @ gaps, weights)
    )
    return replace(summarised, mixture=tuple(normal + typical * -1.0 for normal in normals))
