"""Each row's prediction without that row, by dividing its factor out of the posterior."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from credo.arrays import (
    BLOCK_ELEMENTS,
    LOG_TWO_PI,
    Array,
    Indices,
    Mask,
    floats,
    log_sum_exp,
    slices,
)
from credo.checks.units import left_out_subjects, unit_log_likelihoods
from credo.families.base import ClosedForm, Family
from credo.families.glm import GLM
from credo.families.multinomial import Multinomial
from credo.families.tilted import cavity
from credo.posterior.draws import Draws
from credo.posterior.mixture import log_density, standard_cdf
from credo.posterior.posterior import Posterior
from credo.predictive.classes import predictor_points
from credo.predictive.interpolated import mean_by_draw
from credo.predictive.of_draws import even_draws
from credo.predictive.predictor import component_moments, drawn_predictors, rows_at_once
from credo.rows.sources import Rows
from credo.rows.units import unit_totals, whole_units

# Above these leverages, the division magnifies the method's own error too much.
_LEVERAGE = {"exact": 1 - 1e-8, "ep": 0.99, "laplace": 0.9, "corrected_laplace": 0.7}
_LEVERAGE |= {"variational": _LEVERAGE["laplace"], "quadrature": _LEVERAGE["ep"]}
# A row is refitted if leaving it out divides the effective number of components, or draws, by more.
_DIVERGENCE, _DRAWN_DIVERGENCE = 50.0, 30.0
_UNIT_CELLS, _FEWEST_DRAWS = 2**22, 64  # rows x draws, for a set so large that it has fewer draws


class _Parts(NamedTuple):
    """Results with each row left out, by row and by component of the posterior."""

    density: Array  # the log density of its outcome
    evidence: Array  # the log of what it adds to the component's evidence
    leverage: Array
    mean: Callable[[], Array]  # of its outcome; for labels, of each class
    cdf: Callable[[], Array]  # at its outcome


class LeftOut(NamedTuple):
    parts: _Parts
    log_weights: Array  # of the components, without each row
    doubtful: Mask  # where that is rough

    @property
    def log_density(self) -> Array:
        return log_sum_exp(self.log_weights + self.parts.density)

    @property
    def log_density_of_unit(self) -> Array:
        """For each row: that of all the outcomes in its set, stratum or subject."""
        return log_sum_exp(self.log_weights + self.parts.evidence)

    def average(self, by_component: Array) -> Array:
        return floats(np.einsum("nk,n...k->n...", np.exp(self.log_weights), by_component))


def _by_draws(posterior: Posterior, rows: Rows, family: Family, draws: Draws) -> LeftOut:
    """Each draw is a component, which loses the row's likelihood (Gelfand, Dey and Chang, 1992)."""
    family, outcomes = family.at(posterior.parameters[draws.components]), rows.outcomes[:, None]
    if family.leaves_out_units:
        draws = draws.thinned(max(_UNIT_CELLS // len(rows), _FEWEST_DRAWS))
        a = posterior.layout.predictor(rows, draws.values)
        density = evidence = unit_log_likelihoods(posterior, family, rows, draws)[rows.units]
    else:
        density = family.log_density(a := drawn_predictors(posterior, rows, draws), outcomes)
        evidence = rows.own_weight[:, None] * density
    # A Gaussian's draw may make a row impossible, which no draw of the exact posterior does.
    logs = np.where(np.isfinite(evidence), -evidence, -np.inf)
    log_weights = logs - log_sum_exp(logs)[:, None]
    doubtful = np.exp(2 * log_weights).sum(axis=1) * len(draws.components) > _DRAWN_DIVERGENCE
    mean = partial(mean_by_draw, family, a, outcomes)
    cdf = partial(family.probability, a, outcomes, False)
    return LeftOut(_Parts(density, evidence, np.zeros(0), mean, cdf), log_weights, doubtful)


def _of_linear_model(posterior: Posterior, rows: Rows, family: Family) -> _Parts:
    """With leverage h, the residual e becomes e / (1 - h) (Belsley, Kuh and Welsch, 1980)."""
    y = rows.outcome[:, None]
    means, variances = component_moments(posterior, rows)
    noise = posterior.prior.noise_of_rows(posterior.noise, rows.noise_sd) ** 2
    share, df = rows.own_weight[:, None], posterior.degrees_of_freedom
    leverage, residual = share * variances / noise, y - means
    kept = np.maximum(1 - leverage, 1e-12)
    squares, gap = share * residual**2 / (kept * noise), residual / kept
    spread, left = noise + variances / kept, np.maximum(df - share, 1e-9)
    evidence = (np.log(kept) - share * (LOG_TWO_PI + np.log(noise))) / 2
    if np.isinf(df):
        evidence -= squares / 2
    else:  # the row also leaves the noise's sum of squares, and takes its degree of freedom along
        remaining = 1 - squares / df
        leverage = np.where((remaining < 1e-8) | (df <= share), 1.0, leverage)
        remaining = np.maximum(remaining, 1e-12)
        evidence += gammaln(df / 2) - gammaln(left / 2) - share / 2 * np.log(df / 2)
        evidence += left / 2 * np.log(remaining)
        spread *= remaining * df / left

    def cdf() -> Array:
        return standard_cdf(gap / np.sqrt(spread), max(df - 1, 0.1))

    return _Parts(log_density(gap, spread, left), evidence, leverage, lambda: y - gap, cdf)


def _of_subjects(posterior: Posterior, rows: Rows, family: Family) -> _Parts:
    means, variances, leverage = left_out_subjects(posterior, rows)
    gaps = rows.outcome[:, None] - means
    density = log_density(gaps, variances, np.inf)
    evidence = unit_totals(np.asarray(rows.units), rows.weigh(density))[rows.units]
    cdf = partial(standard_cdf, gaps / np.sqrt(variances), np.inf)
    return _Parts(density, evidence, leverage, lambda: means, cdf)


def _cavity(family: Family, method: str, rows: Rows, mean: Array, variance: Array) -> list[Array]:
    """Return one component's density, evidence and leverage, and its cavity's moments."""
    outcomes, share = rows.outcomes, rows.own_weight
    power = np.where(share > 0, share, 1.0)
    light, by_sites = None if (power == 1).all() else power, "laplace" not in method
    _, gradient, curvature = family.evaluate(mean, outcomes)
    if method == "corrected_laplace":
        gradient = gradient + family.skew(mean, outcomes, gradient, curvature, variance) / 2
    if by_sites:  # start from the marginal itself, and find EP's site again
        gradient, curvature = np.zeros((2, len(rows)))
    for _ in range(60):
        centre, spread = cavity(mean, variance, share * gradient, share * curvature)
        evidence, matched, wanted = family.tilted(centre, spread, outcomes, light)
        matched, wanted = (matched - wanted * (mean - centre)) / power, wanted / power
        change = np.abs(wanted - curvature) * spread + np.abs(matched - gradient) * np.sqrt(spread)
        if not (unsettled := (share * change > 1e-3) & by_sites).any():
            break
        gradient = gradient + 0.8 * (matched - gradient)
        curvature = curvature + 0.8 * (wanted - curvature)
    density = evidence if light is None else family.tilted(centre, spread, outcomes)[0]
    leverage = np.where(unsettled & (change > 0.05), 1.0, share * curvature * variance)
    return [density, evidence * (share > 0), leverage, centre, spread]


def _of_glm(posterior: Posterior, rows: Rows, family: Family) -> _Parts:
    """A row's cavity is its left-out posterior (Vehtari et al., 2016)."""
    assert isinstance(family, GLM)
    means, variances = component_moments(posterior, rows)
    families = list(map(family.at, posterior.parameters))
    each = zip(families, means.T, variances.T, strict=True)
    found = [_cavity(own, posterior.method, rows, *moments) for own, *moments in each]
    density, evidence, leverage, centre, spread = np.stack(found, axis=-1)

    def cdf() -> Array:
        each = zip(families, centre.T, spread.T, strict=True)
        return np.column_stack(
            [f.average_probability(m, v, rows.outcomes, False) for f, m, v in each]
        )

    def mean() -> Array:
        trials = 1.0 if rows.trials is None else rows.trials[:, None]
        return family.averaged(centre, spread) * trials

    return _Parts(density, evidence, leverage, mean, cdf)


def _of_classes(posterior: Posterior, rows: Rows, family: Family) -> _Parts:
    """The row's Gaussian factor is divided out, and the cavity is averaged over even points."""
    assert isinstance(family, Multinomial)
    means, variances = component_moments(posterior, rows)
    y, share = rows.outcome.astype(np.intp), rows.own_weight
    parts = np.empty((3, len(y), len(posterior.weights)))
    classes = np.empty((len(y), family.classes, len(posterior.weights)))
    for at in range(len(posterior.weights)):
        mean, variance = means[..., at], variances[..., at]
        _, gradient, curvature = family.evaluate(mean, rows.outcomes)
        if posterior.method != "laplace":
            chances = np.exp(family.log_probabilities(predictor_points(mean, variance, 64)))
            gradient = family.basis.T[y] - chances.mean(axis=1) @ family.basis.T
        held = share[:, None, None] * variance @ curvature
        leverage = np.einsum("naa->n", held)
        held *= (0.9 / np.maximum(leverage, 0.9))[:, None, None]
        spread = floats(np.linalg.solve(np.eye(family.predictors) - held, variance))
        centre = mean - np.einsum("nab,nb->na", spread, gradient * share[:, None])
        every = family.log_probabilities(predictor_points(centre, spread, 256))
        logs, classes[..., at] = every[np.arange(len(y)), :, y], np.exp(every).mean(axis=1)
        averages = [log_sum_exp(v) - np.log(logs.shape[1]) for v in (logs, logs * share[:, None])]
        parts[..., at] = *averages, leverage
    upto = (np.arange(family.classes) <= y[:, None])[..., None]
    return _Parts(parts[0], parts[1], parts[2], lambda: classes, lambda: (classes * upto).sum(1))


_CLOSED_FORMS = {
    ClosedForm.NORMAL_NOISE: _of_linear_model,
    ClosedForm.THROUGH_LINK: _of_glm,
    ClosedForm.CLASSES: _of_classes,
}


def _draws(posterior: Posterior, family: Family) -> Draws | None:
    if not family.closed_form:
        return even_draws(posterior)
    return posterior.binned.draws if posterior.binned else None


def left_out(posterior: Posterior, rows: Rows, family: Family) -> LeftOut:
    if draws := _draws(posterior, family):
        return _by_draws(posterior, rows, family, draws)
    assert family.closed_form
    closed_form = _of_subjects if family.leaves_out_units else _CLOSED_FORMS[family.closed_form]
    parts = closed_form(posterior, rows, family)
    sound = parts.leverage < _LEVERAGE[posterior.method]
    doubtful = ~sound @ posterior.weights > 0.01
    lost = np.where(sound | doubtful[:, None], parts.evidence, np.inf)
    log_weights = np.log(posterior.weights) - lost
    log_weights -= log_sum_exp(log_weights)[:, None]
    doubtful |= np.exp(2 * log_weights) @ (1 / posterior.weights) > _DIVERGENCE
    return LeftOut(parts, log_weights, doubtful)


def in_blocks(posterior: Posterior, family: Family, rows: Rows) -> list[tuple[Indices, Rows]]:
    """Return the rows, with their numbers, in blocks that are small enough to leave out at once."""
    step = rows_at_once(posterior, 16)
    if draws := _draws(posterior, family):
        step = max(BLOCK_ELEMENTS // (len(draws.components) * family.dimensions), 1)
    if family.leaves_out_units:
        blocks = whole_units(np.asarray(rows.units), step if draws else 64 * step)
        return [(at, rows[at].renumbered()) for at in blocks]
    numbers = np.arange(len(rows))
    return [(numbers[part], rows[part]) for part in slices(len(rows), step) if len(rows)]
