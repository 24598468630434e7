"""What EP misses of the evidence, and so of the posterior of the hyperparameters θ.

EP allows for each row's own skew, but not for that which two rows have together. The leading term
for a pair is the product of their skewnesses, times the cube of their predictors' correlation, over
6 (Opper, Paquet and Winther, 2013). It is small, but thousands of levels add it up, and it grows
with their sd. So EP's sds come out too low.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from credo.arrays import BLOCK_ELEMENTS, Array, floats, log_sum_exp, slices
from credo.engine.hyperparameters.sparse_design import reweighted
from credo.engine.likelihood.likelihood import Likelihood
from credo.linalg.quadrature import hermite
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows

_SAMPLED_ROWS = 128  # each is paired with all rows, which gives the sum to about 5%
_POINTS, _MATCHING_STEPS = 24, 5
_REACH = 1.5  # in sds of θ, at which the sum is measured on each side
# The share of the correction that may be wrong. Against quadrature it was at most 0.19, in binary
# and count outcomes with 2 to 30 rows a level and sds from 0.7 to 4.
_DOUBTFUL_SHARE = 0.2


def _skewness(log_likelihoods: Array) -> Array:
    """Return that of each row's likelihood times its cavity, from the former at Hermite's points.

    The cavity is the Gaussian that gives the product a mean of 0 and a variance of 1.
    """
    points, weights = hermite(_POINTS)
    basis = np.array([points, points**2 - 1])
    logs = log_likelihoods - (log_likelihoods @ (weights * basis).T / [1, 2]) @ basis
    for _ in range(_MATCHING_STEPS):
        shares = softmax(logs + np.log(weights), axis=1)
        mean, squares, cubes = (shares @ points[:, None] ** [1, 2, 3]).T
        variance = squares - mean**2
        logs += np.outer(1 / variance - 1, points**2 / 2) - np.outer(mean / variance, points)
    return floats((cubes - 3 * mean * squares + 2 * mean**3) / variance**1.5)


class _AtNode:
    """The rows under one component of the posterior."""

    def __init__(self, posterior: Posterior, likelihood: Likelihood, node: int) -> None:
        self.layout, self.mean = posterior.layout, posterior.means[node]
        self.covariance = posterior.covariances.only(node)
        self.family = likelihood.family.at(posterior.nodes.points[node])

    def moments(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Return the sd and the skewness of each row's predictor, and its number of sites."""
        sds = np.sqrt(self.covariance.of_rows(self.layout.design(rows))[:, 0]) + 1e-150
        a = self.layout.predictor(rows, self.mean)[:, None] + sds[:, None] * hermite(_POINTS)[0]
        powers = np.minimum(rows.repeats, 1)[:, None]
        with np.errstate(all="ignore"):
            skewness = _skewness(powers * self.family.kernel(a, rows.outcomes[:, None]))
        return sds, skewness, np.maximum(rows.repeats, 1)

    def sample(self, row_count: int, rows: Rows) -> list[tuple[Rows, Array]]:
        """Return some of the rows, mostly skewed ones, and how many sites each stands for."""
        _, skewness, sites = self.moments(rows)
        sizes = np.abs(skewness := np.nan_to_num(skewness))
        chances, order = sites * (sizes + sizes.mean() / 3 + 1e-300), np.argsort(skewness)
        count = int(np.ceil(_SAMPLED_ROWS * len(rows) / row_count))
        places = (np.arange(count) + 0.5) / count * chances.sum()
        at = order[np.cumsum(chances[order])[:-1].searchsorted(places)]
        return [(rows[at], sites[at] * chances.sum() / (count * chances[at]))]

    def missed(self, likelihood: Likelihood, sample: Rows, stand_for: Array) -> float:
        """Return the sum over all pairs of sites."""
        sds, skewness, _ = self.moments(sample)
        directions = self.layout.design(sample).transposed_times(np.diag(1 / sds))
        moves = self.covariance.times(np.ones(1), directions)

        def of_block(rows: Rows) -> Array:
            own_sds, own, sites = self.moments(rows)
            covariances = self.layout.design(rows).times(moves)
            return floats((sites * own / own_sds**3) @ (covariances * covariances * covariances))

        def of_rows(rows: Rows) -> Array:
            parts = slices(len(rows), 4 * BLOCK_ELEMENTS // len(sample))
            return floats(sum(of_block(rows[part]) for part in parts))

        with_others = likelihood.source.reduce(of_rows) - skewness
        return float(stand_for @ (skewness * with_others)) / 12


def _coordinates(posterior: Posterior) -> Array:
    """Return the nodes in standardised coordinates, in which the sum is nearly linear."""
    weights, points = posterior.weights, posterior.nodes.points
    found = posterior.prior.natural_coordinates(points, weights @ points + 1)
    found -= weights @ found
    return floats(found / np.sqrt(weights @ found**2 + 1e-300))


def with_pairs(posterior: Posterior, likelihood: Likelihood) -> tuple[Posterior, float]:
    """Return it with the nodes weighed again, and the error that is left in θ, in sds."""
    weights, points, places = posterior.weights, posterior.nodes.points, _coordinates(posterior)
    axes = _REACH * np.eye(points.shape[1])
    wanted = np.vstack([0 * axes[0], axes, -axes])
    central, *outer = ((places - wanted[:, None]) ** 2).sum(axis=2).argmin(axis=1).tolist()
    sampler = partial(_AtNode(posterior, likelihood, central).sample, likelihood.row_count)
    parts, stand_for = zip(*likelihood.source.reduce(sampler), strict=True)
    sample, measured = (Rows.joined(parts), np.concatenate(stand_for)), sorted({central, *outer})
    missed = [_AtNode(posterior, likelihood, at).missed(likelihood, *sample) for at in measured]
    if not np.isfinite(missed).all():
        return posterior, np.inf
    lines = np.column_stack([np.ones(len(weights)), np.clip(places, -4, 4)])
    logs = np.log(weights + 1e-300) + lines @ np.linalg.lstsq(lines[measured], missed, 0.02)[0]
    moved = np.exp(logs - (total := float(log_sum_exp(logs))))
    shifts = (moved - weights) @ points / np.sqrt(weights @ (points - weights @ points) ** 2)
    evidence = posterior.log_evidence + total
    corrected = replace(posterior, nodes=reweighted(posterior.nodes, moved), log_evidence=evidence)
    return corrected, _DOUBTFUL_SHARE * float(np.abs(shifts).max())
