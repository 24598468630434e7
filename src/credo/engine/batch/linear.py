"""Many linear models, each exact given its noise sd."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from credo.arrays import LOG_TWO_PI, Array, floats, log_sum_exp
from credo.engine.batch.posteriors import CELLS, GRID, Posteriors
from credo.engine.batch.stack import Priors, Stack, StackedMoments
from credo.model.assignment import assign
from credo.model.specification import Specification
from credo.priors.hyperpriors import log_density
from credo.terms.base import NOISE
from credo.terms.prior import Prior

_ONLY_PRIOR = 1 - 1e-9  # its share of a precision, from which the rows say nothing of that sum
_PERFECT = 1e-12  # the residuals' share of the outcome's squares, below which digits are lost
_AT_THE_EDGE = 1e-4  # the most of a variance that may lie at an end of the grid
_RESOLVED = 0.35  # the most weight that a node may have


def roots(precisions: Array) -> tuple[Array, Array]:
    """Return R with RRᵀ = the inverse, and log |R|. Both are NaN for a matrix that is singular."""
    sizes = np.sqrt(np.maximum(precisions.diagonal(0, 1, 2), 1e-300))
    scaled = precisions / sizes[:, None] / sizes[..., None]
    is_regular = np.isfinite(scaled).all(axis=(1, 2))
    scaled[~is_regular] = np.eye(sizes.shape[1])
    try:
        lower = np.linalg.cholesky(scaled)
    except np.linalg.LinAlgError:
        is_regular &= np.linalg.eigvalsh(scaled)[:, 0] > 1e-12
        lower = np.linalg.cholesky(
            np.where(is_regular[:, None, None], scaled, np.eye(sizes.shape[1]))
        )
    pivots = lower.diagonal(0, 1, 2)
    sizes[~is_regular | (pivots.min(axis=1) < 1e-5)] = np.nan
    return floats(np.linalg.inv(lower).mT / sizes[..., None]), -np.log(sizes * pivots).sum(axis=1)


def solve(
    spec: Specification, prior: Prior, stack: Stack, moments: StackedMoments, priors: Priors
) -> tuple[Posteriors, Array]:
    """Return the posteriors, and their errors: zero, or infinite where this route fails."""
    size, count = prior.size, len(stack)
    weights = stack.weights if stack.noise_sd is None else stack.weights / stack.noise_sd**2
    guess = (
        moments.sds[:, -1] + 1e-300 if prior.noise_sd is None else np.full(count, prior.noise_sd)
    )
    guess = np.ones(count) if stack.noise_sd is not None else guess
    precisions = weights / guess[:, None] ** 2
    root, log_root = roots(stack.gram(precisions) + priors.precision)
    root = np.where((is_singular := np.isnan(log_root))[:, None, None], 0.0, root)
    shares, axes = np.linalg.eigh(root.mT @ priors.precision @ root)
    basis, point = root @ axes, np.zeros((count, size))
    point[:, 0] = moments.mean[:, -1] * spec.intercept
    for is_last in (False, True):  # residuals from near the mean are small, so nothing cancels
        residuals, (value, pull) = stack.y - stack.predictor(point), priors.at(point)
        of_data = (stack.transposed_times(precisions * residuals)[:, None] @ basis)[:, 0]
        of_prior = (pull[:, None] @ basis)[:, 0]
        point = point if is_last else point + (basis @ (of_data + of_prior)[..., None])[..., 0]
    squares, shares = np.vecdot(precisions * residuals, residuals), np.clip(shares, 0, 1)
    noise, is_sound = np.log(guess)[:, None] * [1, 1, 0], ~is_singular
    if has_grid := prior.noise_sd is None:
        least = squares - (of_data**2 / np.maximum(1 - shares, 1 - _ONLY_PRIOR)).sum(axis=1)
        spare = moments.weight - size
        is_sound &= (
            (shares.max(axis=1) < _ONLY_PRIOR) & (least > _PERFECT * moments.weight) & (spare >= 1)
        )
        noise[:, 1] += np.log(np.where(is_sound, least, 1) / np.maximum(spare, 1)) / 2
        noise[:, 2] = (2 * np.maximum(spare, 1)) ** -0.5
    nothing = np.zeros((count, len(GRID) if has_grid else 1))
    found = Posteriors(
        moments, point, basis, shares, of_data, of_prior, noise, nothing, value, nothing[:, :0]
    )
    means, variances = found.white_moments(logs := found.logs)
    joint = (means**2 / variances + np.log(variances)).sum(axis=2) / 2
    joint -= (
        squares[:, None] * np.exp(2 * (noise[:, :1] - logs)) / 2 + moments.weight[:, None] * logs
    )
    if has_grid:
        own = prior.hyperparameters[0].prior
        follows_outcome = NOISE not in assign(spec).named and hasattr(own, "scale")
        joint += log_density(own, logs - priors.log_units[:, None] * follows_outcome)
        joint += np.log(noise[:, 2:] * CELLS)
    weights = softmax(joint, axis=1)
    if has_grid:
        spreads = weights * variances.max(axis=2)
        is_sound &= np.maximum(weights[:, 0], spreads[:, -1] / spreads.sum(axis=1)) < _AT_THE_EDGE
        is_sound &= weights.max(axis=1) < _RESOLVED
    constant = value + log_root - moments.weight * LOG_TWO_PI / 2 - moments.extras[:, 2]
    found = replace(found, weights=weights, log_evidence=constant + log_sum_exp(joint))
    return found, np.where(is_sound, 0.0, np.inf)
