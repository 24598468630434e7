"""Does a fit agree with its own rows? No sandwich mends a wrong mean or predictive distribution."""

from functools import partial

import numpy as np
from scipy.special import bdtrc

from credo.arrays import Array, Mask, floats
from credo.engine.first_pass import aged
from credo.families.base import Family
from credo.fitted import Model
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows, Source

# A fitted mean fails if it is off by a tenth of the rows' mean or sd, whichever is less, by a
# fiftieth of their sd, and by four standard errors.
_OF_MEAN, _OF_SD, _ERRORS = 0.1, 0.02, 4.0
# 95% intervals fail if they miss three times as many rows as they claim, and not by chance.
_MISSED, _CHANCE = 0.15, 1e-3
_JUDGED_ROWS = 2000  # they give the share that the intervals miss to within about 0.01


def _likeliest(model: Model) -> tuple[Posterior, int, Family]:
    posterior = model.posteriors[0]
    node = int(posterior.weights.argmax())
    return posterior, node, model.spec.family.at(posterior.nodes.points[node])


def _sums(model: Model, source: Source) -> Array:
    """Return the sums of the weights, outcomes, squares, fitted means and noise variances.

    The last is the weight of the rows that lie over 1.96 sds from their fitted mean.
    """
    (posterior, _, family), moments = _likeliest(model), model.moments
    layout, mean, centre = posterior.layout, posterior.mean, moments.mean_outcome

    def sums(rows: Rows) -> Array:
        a, y = layout.predictor(rows, mean), rows.outcome
        with np.errstate(all="ignore"):
            fitted, noise = family.moments(a, rows.outcomes)
            far = (y - fitted) ** 2 > 1.96**2 * noise
        far &= True if rows.censoring is None else rows.censoring == 0
        # A mean beyond every outcome must not excuse itself by the noise that it implies.
        noise = np.where(np.isfinite(noise) & (fitted <= y.max(initial=0)), noise, 0.0)
        values = np.array([np.ones(len(y)), y, (y - centre) ** 2, fitted, noise, far])
        return floats(np.where(rows.repeats > 0, values, 0.0) @ rows.repeats)

    return source.reduce(sums)


def _averaged_mean(model: Model, source: Source) -> float:
    """The sum of the fitted means, each averaged over the uncertainty of its predictor."""
    posterior, node, family = _likeliest(model)
    layout, mean, covariance = posterior.layout, posterior.mean, posterior.covariances.only(node)

    def total(rows: Rows) -> float:
        variances = covariance.of_rows(layout.design(rows))
        variances = np.einsum("naak->nak", variances) if layout.dimensions > 1 else variances
        with np.errstate(all="ignore"):
            means = family.averaged(layout.predictor(rows, mean)[..., None], variances)[:, 0]
        means = means if rows.trials is None else means * rows.trials
        return float(rows.repeats @ np.where(rows.repeats > 0, means, 0.0))

    return source.reduce(total)


def _wrong_mean(model: Model, source: Source, sums: Array) -> str:
    weight, (observed, squares, fitted, noise, _) = sums[0], sums[1:] / sums[0]
    sd = np.sqrt(max(squares - (observed - model.moments.mean_outcome) ** 2, 0))
    error = np.sqrt(max(sd**2, noise) / weight)
    limit = max(_OF_MEAN * min(abs(observed), sd), _OF_SD * sd, _ERRORS * error)
    if not sd or not abs(fitted - observed) > limit:
        return ""
    if not model.posteriors[0].is_sketch:
        fitted = _averaged_mean(model, source) / weight
    if not abs(fitted - observed) > limit:
        return ""
    return (
        f"The model fails a check against its own rows: their fitted mean is {fitted:,.4g}, but "
        f"their outcomes average {observed:,.4g}. Its means, effects and predictions are therefore "
        "biased, which wider intervals cannot mend. Take the logarithm of any skewed predictor, or "
        "choose a family that fits the mean itself: gaussian, poisson or, for amounts, gamma."
    )


def _missed(posterior: Posterior, family: Family, rows: Rows) -> tuple[float, int]:
    """The share of some rows that lie outside their own 95% interval, and how many were judged."""
    rows = rows[np.flatnonzero(rows.repeats)[:: len(rows) // _JUDGED_ROWS + 1]]
    a, outcomes = (
        posterior.layout.predictor(rows, posterior.mean)[..., None],
        rows.outcomes[:, None],
    )
    return float(np.average(lie_outside(family, a, outcomes)[:, 0], weights=rows.repeats)), len(
        rows
    )


def lie_outside(family: Family, a: Array, outcomes: Outcomes) -> Mask:
    """Return whether each outcome lies outside its own 95% interval."""
    sides, support = 0 if outcomes.censoring is None else outcomes.censoring, family.support
    at_most = family.probability(a, outcomes, False)
    at_least = family.probability(a, outcomes.at(outcomes.values - (not support.continuous)), True)
    at_least = np.where((outcomes.values == 0) & support.has_zeros, 1.0, at_least)
    return np.asarray(((at_most < 0.025) & (sides <= 0)) | ((at_least < 0.025) & (sides >= 0)))


def _narrow_predictions(model: Model, source: Source, sums: Array) -> str:
    posterior, _, family = _likeliest(model)
    share, count = sums[-1] / sums[0], min(model.moments.rows, _JUDGED_ROWS)
    if share > _MISSED / 2:  # sds say little of a skewed outcome's tails
        share, count = source.peek(partial(_missed, posterior, family))
    return of_narrow_predictions(family, share, count)


def of_narrow_predictions(family: Family, share: float, count: int) -> str:
    """Return a message, if this share of so many rows outside their intervals is too large."""
    if share <= _MISSED or bdtrc(round(share * count) - 1, count, 0.05) > _CHANCE:
        return ""
    remedy = family.words.overdispersed
    return (
        f"The model fails a check against its own rows: its 95% intervals for new outcomes hold "
        f"only {1 - share:.0%} of them. The intervals and probabilities that it predicts for "
        "single outcomes are too confident. "
        + (f'Use family="{remedy}".' if remedy else "Use a model that lets outcomes vary more.")
    )


def is_judged(spec: Specification) -> bool:
    is_label = spec.family.support.most_classes and "trials" not in spec.per_row
    # Least squares with a learned sd matches the rows' mean and variance by construction.
    return not (
        is_label or spec.family.unit_name or (spec.family.noise_sd is None and spec.intercept)
    )


def failed_checks(model: Model, source: Source) -> list[str]:
    """A message for each way in which the fit contradicts the rows that it was fitted to."""
    if not is_judged(spec := model.spec):
        return []
    sums = _sums(model, source := aged(source, spec.forgetting))
    found = ["" if spec.options.censoring else _wrong_mean(model, source, sums)]
    return list(filter(None, [*found, _narrow_predictions(model, source, sums)]))
