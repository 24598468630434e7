"""Leave-one-out without refitting: divide each row's factor out of the posterior.

The few rows for which that division is not accurate are refitted.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from credo.arrays import LOG_TWO_PI, Array, Mask, floats, log_sum_exp, slices
from credo.design.rows import Rows, Source
from credo.design.summary import summarise
from credo.distributions.classes import predictor_points
from credo.distributions.mixture import log_density
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import component_moments, rows_at_once
from credo.distributions.responses import families_of
from credo.errors import CredoError, collecting_warnings, warn
from credo.families.base import Family
from credo.families.discrete import Discrete
from credo.families.multinomial import Multinomial
from credo.inference.ep import cavity, own_power
from credo.model import solve
from credo.model.explain import naming_causes
from credo.model.fitted import Model
from credo.model.predict import predictive
from credo.priors.specification import Specification
from credo.threads import using_cores

# Above these leverages, the division magnifies the method's own error too much.
_LEVERAGE = {"exact": 1 - 1e-8, "ep": 0.99, "laplace": 0.9, "corrected_laplace": 0.7}
_DIVERGENCE = 50.0
_REFITS, _REFIT_ROWS = 30, 3_000_000


class Parts(NamedTuple):
    """By row and component, with the row left out."""

    density: Array  # the log density of its outcome
    evidence: Array  # the log of what it adds to the component's evidence
    leverage: Array
    centre: Array  # of the predictor; for the multinomial, the classes' probabilities
    spread: Array  # its variance; for the Gaussian family, with the noise


@dataclass(frozen=True, eq=False)
class Loo:
    """`pointwise` is each row's left-out log density; `elpd` is their sum, with the weights."""

    elpd: float
    se: float
    pointwise: Array = field(repr=False)


def total_and_error(pointwise: Array, weights: Array) -> tuple[float, float]:
    present = weights > 0
    values, weights = pointwise[present], weights[present]
    total, count = float(weights @ values), float(weights.sum())
    if not np.isfinite(total) or count <= 1:
        return total, np.inf
    return total, float(np.sqrt(weights @ (values - total / count) ** 2 * count / (count - 1)))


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
            slope = slope + each.skew(mean, variance, y, trials) / 2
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


def log_densities(spec: Specification, posteriors: tuple[Posterior, ...], rows: Rows) -> Array:
    """Each row's log predictive density, summed over its outcome columns."""
    distribution = predictive(spec, posteriors, rows, "outcome")
    if spec.family == "multinomial":
        return floats(distribution.logpdf(1.0)[np.arange(len(rows)), rows.outcome.astype(np.intp)])
    values = distribution.logpdf(rows.outcome)
    return floats(values.sum(axis=1) if values.ndim == 2 else values)


def _refit(model: Model, rows: Rows, row: int) -> float:
    """Under the prior of the whole fit, whose scales come from all rows."""
    spec, weights = model.spec, rows.repeats.copy()
    weights[row] -= min(weights[row], 1)
    others, kept = replace(rows, weights=weights), weights.sum() / model.moments.weight
    moments = replace(model.moments, weight=weights.sum(), squares=model.moments.squares * kept)
    try:
        with collecting_warnings(), naming_causes(spec):
            if spec.family != "gaussian":
                posteriors: tuple[Posterior, ...] = (solve.solve_glm(spec, moments, others)[0],)
            elif spec.groups:
                posteriors = (solve.solve_grouped_linear(spec, moments, others),)
            else:
                posteriors = solve.solve_linear(spec, moments, summarise(others))
    except CredoError:
        warn(
            f"Without row {row} the model has no posterior, so that row's left-out log density is "
            "minus infinity. Use a proper prior, such as prior=Weak()."
        )
        return -np.inf
    if posteriors[0].method == "exact" and rows.noise_sd is None and rows.repeats[row] >= 1:
        # A gross outlier lies beyond the other rows' grid of scales; the evidences need no tails.
        pairs = zip(model.posteriors, posteriors, strict=True)
        return sum(whole.log_evidence - rest.log_evidence for whole, rest in pairs)
    return float(log_densities(spec, posteriors, rows[row : row + 1])[0])


def pointwise_loo(model: Model, source: Source) -> tuple[Array, Array]:
    """Each row's left-out log density, and its weight."""
    model.require_training_rows(source, "loo")
    posteriors = [p if p.method == "exact" else p.compact for p in model.posteriors]
    family = None if model.spec.family == "gaussian" else model.family

    def of_part(rows: Rows) -> Array:
        result = np.array([np.zeros(len(rows)), np.zeros(len(rows)), rows.repeats])
        for column, posterior in enumerate(posteriors):
            parts, log_weights, doubtful = left_out(posterior, rows, family, column)
            result[:2] += [log_sum_exp(log_weights + parts.density), doubtful]
        return result

    def of_block(rows: Rows) -> list[Array]:
        step = rows_at_once(posteriors[0], 16)
        return [of_part(rows[part]) for part in slices(len(rows), step) if len(rows)]

    with using_cores():
        pointwise, doubtful, weights = np.concatenate(source.reduce(of_block), axis=1)
        worst_first = [int(row) for row in np.argsort(pointwise) if doubtful[row]]
        allowed = min(_REFITS, _REFIT_ROWS // len(pointwise)) if isinstance(source, Rows) else 0
        for row in worst_first[:allowed]:
            assert isinstance(source, Rows)
            pointwise[row] = _refit(model, source, row)
    if left := sorted(worst_first[allowed:]):
        warn(
            f"{len(left):,} rows (the first is row {left[0]}) each move the posterior so much that "
            "their left-out densities are rough. Confirm a close comparison by cross-validation."
        )
    return pointwise, weights


def leave_one_out(model: Model, source: Source) -> Loo:
    pointwise, weights = pointwise_loo(model, source)
    return Loo(*total_and_error(pointwise, weights), pointwise)
