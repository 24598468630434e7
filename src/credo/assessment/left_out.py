"""Each row's prediction without that row, by dividing its factor out of the posterior."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from credo.arrays import LOG_TWO_PI, Array, Mask, floats, log_sum_exp
from credo.design.rows import Rows
from credo.distributions.classes import predictor_points
from credo.distributions.mixture import log_density
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import component_moments
from credo.distributions.responses import families_of
from credo.families.base import Family
from credo.families.discrete import Discrete
from credo.families.multinomial import Multinomial
from credo.inference.ep import cavity, own_power

# Above these leverages, the division magnifies the method's own error too much.
_LEVERAGE = {"exact": 1 - 1e-8, "ep": 0.99, "laplace": 0.9, "corrected_laplace": 0.7}
_DIVERGENCE = 50.0


class Parts(NamedTuple):
    """By row and component, with the row left out."""

    density: Array  # the log density of its outcome
    evidence: Array  # the log of what it adds to the component's evidence
    leverage: Array
    centre: Array  # of the predictor; for the multinomial, the classes' probabilities
    spread: Array  # its variance; for the Gaussian family, with the noise


def _gaussian(posterior: Posterior, rows: Rows, y: Array) -> Parts:
    means, variances = component_moments(posterior, rows)
    noise = posterior.noise[None, :] ** 2 if rows.noise_sd is None else rows.noise_sd[:, None] ** 2
    share, freedom = np.minimum(rows.repeats, 1)[:, None], posterior.freedom
    leverage, residual = share * variances / noise, y[:, None] - means
    kept = np.maximum(1 - leverage, 1e-12)
    squares = share * residual**2 / (kept * noise)
    centre, spread = y[:, None] - residual / kept, noise + variances / kept
    evidence = (np.log(kept) - share * (LOG_TWO_PI + np.log(noise))) / 2
    if np.isinf(freedom):
        density = log_density(residual / kept, spread, freedom)
        return Parts(density, evidence - squares / 2, leverage, centre, spread)
    # The row also leaves the noise's sum of squares, and takes its degree of freedom along.
    left, remaining = np.maximum(freedom - share, 1e-9), 1 - squares / freedom
    leverage = np.where((remaining < 1e-8) | (freedom <= share), 1.0, leverage)
    remaining = np.maximum(remaining, 1e-12)
    evidence += gammaln(freedom / 2) - gammaln(left / 2) - share / 2 * np.log(freedom / 2)
    evidence += left / 2 * np.log(remaining)
    spread *= remaining * freedom / left
    return Parts(log_density(residual / kept, spread, left), evidence, leverage, centre, spread)


def _discrete(posterior: Posterior, rows: Rows, family: Discrete) -> Parts:
    means, variances = component_moments(posterior, rows)
    y, trials, light = rows.outcome, rows.trials, own_power(rows)
    share, power = np.minimum(rows.repeats, 1), 1.0 if light is None else light
    parts = np.empty((5, *means.shape))
    for at, each in enumerate(families_of(posterior, family)):
        mean, variance = means[:, at], variances[:, at]
        _, slope, bend = each.derivatives(mean, y, trials)
        if posterior.method == "corrected_laplace":
            slope = slope + each.skew(mean, slope, bend, variance) / 2
        if posterior.method == "ep":  # start from the marginal itself, and find EP's site again
            slope, bend = np.zeros((2, len(y)))
        for _ in range(60):
            centre, spread = cavity(mean, variance, share * slope, share * bend)
            evidence, pull, wanted = each.tilted(centre, spread, y, trials, light)
            pull, wanted = (pull - wanted * (mean - centre)) / power, wanted / power
            change = np.abs(wanted - bend) * spread + np.abs(pull - slope) * np.sqrt(spread)
            unsettled = (share * change > 1e-3) & (posterior.method == "ep")
            if not unsettled.any():
                break
            slope, bend = slope + 0.8 * (pull - slope), bend + 0.8 * (wanted - bend)
        density = evidence if light is None else each.tilted(centre, spread, y, trials)[0]
        leverage = np.where(unsettled & (change > 0.05), 1.0, share * bend * variance)
        parts[:, :, at] = density, evidence * (share > 0), leverage, centre, spread
    return Parts(*parts)


def _multinomial(posterior: Posterior, rows: Rows, family: Multinomial) -> Parts:
    means, variances = component_moments(posterior, rows)
    y, share = rows.outcome, np.minimum(rows.repeats, 1)
    parts = np.empty((3, len(y), len(posterior.weights)))
    classes = np.empty((*parts.shape[1:], family.classes))
    for at in range(len(posterior.weights)):
        mean, variance = means[..., at], variances[..., at]
        _, slope, bend = family.derivatives(mean, y, None)
        if posterior.method != "laplace":
            sampled = predictor_points(mean, variance, 64)
            chances = np.exp(family.log_probabilities(sampled)).mean(axis=1)
            slope = family.basis.T[y.astype(np.intp)] - chances @ family.basis.T
        held = share[:, None, None] * variance @ bend
        leverage = np.einsum("naa->n", held)
        held *= (0.9 / np.maximum(leverage, 0.9))[:, None, None]
        spread = floats(np.linalg.solve(np.eye(family.predictors) - held, variance))
        centre = mean - np.einsum("nab,nb->na", spread, slope * share[:, None])
        every = family.log_probabilities(predictor_points(centre, spread, 256))
        logs, classes[:, at] = (
            every[np.arange(len(y)), :, y.astype(np.intp)],
            np.exp(every).mean(axis=1),
        )
        density, evidence = (
            log_sum_exp(values) - np.log(logs.shape[1]) for values in (logs, logs * share[:, None])
        )
        parts[:, :, at] = density, evidence, leverage
    return Parts(parts[0], parts[1], parts[2], classes, np.zeros(0))


def left_out(
    posterior: Posterior, rows: Rows, family: Family | None, column: int = 0
) -> tuple[Parts, Array, Mask]:
    """The parts, the components' log weights without each row, and where that is rough."""
    if isinstance(family, Multinomial):
        parts = _multinomial(posterior, rows, family)
    elif isinstance(family, Discrete):
        parts = _discrete(posterior, rows, family)
    else:
        parts = _gaussian(posterior, rows, rows.outcome.reshape(len(rows), -1)[:, column])
    sound = parts.leverage < _LEVERAGE[posterior.method]
    doubtful = ~sound @ posterior.weights > 0.01
    log_weights = np.log(posterior.weights) - np.where(
        sound | doubtful[:, None], parts.evidence, np.inf
    )
    log_weights -= log_sum_exp(log_weights)[:, None]
    doubtful |= np.exp(2 * log_weights) @ (1 / posterior.weights) > _DIVERGENCE
    return parts, log_weights, doubtful
