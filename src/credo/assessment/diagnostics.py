"""Warnings about a fitted model that an analyst would want before reading its table."""

from collections.abc import Sequence

import numpy as np

from credo.arrays import Array
from credo.design.rows import Rows, Source
from credo.errors import listing, warn
from credo.families.discrete import Discrete
from credo.model.explain import COLLINEAR, DRIFTED, SEPARATED
from credo.model.fitted import Model
from credo.model.predict import coefficients
from credo.priors.prior import Kind

_ROWS_A_COEFFICIENT = 3
_DOMINATED, _CONTRADICTED = 0.7, 3.5
_INFLATION, _MOST_COLUMNS = 200.0, 500
_DISPERSION = 1.5
_OVERDISPERSED = "The counts are overdispersed"


def _few_rows(model: Model) -> bool:
    spec, moments, prior = model.spec, model.moments, model.posteriors[0].prior
    unshrunk = int((prior.having(Kind.FIXED) | prior.having(Kind.FLAT)).sum())
    rows, what = moments.weight, "rows"
    if spec.family in ("logistic", "probit"):
        rate = moments.mean[-1] + moments.mean_offset
        rows, what = rows * min(rate, 1 - rate), "rows of the rarer class"
    if unshrunk < 4 or rows >= _ROWS_A_COEFFICIENT * unshrunk:
        return False
    warn(
        f"There are only {rows:,.0f} {what} for {unshrunk:,} coefficients "
        f"({listing(spec.columns, 3)}): too few rows to estimate each on its own. "
        "prior=Shrinkage() will predict better."
    )
    return True


def _prior_against_data(model: Model, explained: bool) -> None:
    spec, posterior = model.spec, model.posteriors[0]
    prior, names = posterior.prior, np.array(spec.coefficient_names)
    if prior.layout.predictors > 1:
        return
    named = slice(len(names))
    judged = (prior.having(Kind.FIXED) | prior.having(Kind.RELATIVE))[named]
    judged[: int(spec.intercept and prior.layout.shift.any())] = False  # that prior is not at zero
    judged[int(spec.intercept) :] &= np.logical_not(model.moments.constant[: len(spec.columns)])
    after = coefficients(spec, [posterior])
    sd = prior.sd_at(posterior.weights @ posterior.nodes.points)[named]
    kept = np.where(judged, after.std() / sd, 0.0)
    # Given the prior, the posterior mean has the variance that the data took away.
    surprise = np.abs(after.mean() - prior.mean[named]) / (
        sd * np.sqrt(np.maximum(1 - kept**2, 0.01))
    )
    if (conflict := judged & (surprise > _CONTRADICTED)).any():
        warn(
            f"The prior contradicts the data for {listing(names[conflict])}: they are up to "
            f"{surprise[conflict].max():.0f} sds apart, and the posterior is a compromise that "
            "fits neither. Check the prior's units, or widen it."
        )
    if (dominated := kept > _DOMINATED).any() and not explained:
        warn(
            f"The prior dominates the data for {listing(names[dominated])}: the posterior is "
            "nearly as wide as the prior, so the result mostly repeats what was assumed."
        )


def _near_collinearity(model: Model) -> bool:
    spec = model.spec
    if (
        not 1 < len(spec.columns) <= _MOST_COLUMNS
        or spec.outcomes
        or not model.posteriors[0].has_variance
    ):
        return False
    first = int(spec.intercept)
    covariance = coefficients(spec, model.posteriors).cov()[first:, first:]
    sd = np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    inflation = vectors**2 @ (1 / np.maximum(values, 1e-15))
    if (tangled := inflation > _INFLATION).any():
        warn(
            f"Columns {listing(np.array(spec.columns)[tangled])} are nearly collinear, so their "
            "separate coefficients are poorly determined. Predictions are sound; centre the "
            "columns or drop one."
        )
    return bool(tangled.any())


def _overdispersion(model: Model, source: Source) -> None:
    family, posterior = model.family, model.posteriors[0]
    assert isinstance(family, Discrete)
    layout, mean = posterior.layout, posterior.mean

    def pearson(rows: Rows) -> Array:
        rate = family.link.inverse(layout.predictor(rows, mean))
        variance = family.noise_variance(rate, np.zeros(len(rows)), rows.trials)
        gap = rows.outcome - rate * (1.0 if rows.trials is None else rows.trials)
        return np.array([rows.repeats @ (gap**2 / np.maximum(variance, 0.1)), rows.repeats.sum()])

    squares, weight = source.reduce(pearson)
    freedom = weight - len(model.spec.coefficient_names)
    if freedom > 0 and squares / freedom > max(_DISPERSION, 1 + 4 * np.sqrt(2 / freedom)):
        remedy = (
            "family='negative_binomial'" if family.name == "poisson" else "a group term, (1 | row)"
        )
        warn(
            f"{_OVERDISPERSED}: they vary {squares / freedom:.1f} times as much as the "
            f"{family.name} family allows, so the intervals are too narrow. Use {remedy}"
            f"{' (the negative binomial)' * (family.name == 'poisson')}."
        )


def diagnose(model: Model, source: Source | None, earlier: list[str]) -> None:
    """`earlier` are the fit's own warnings: a cause that they name is not told again."""
    explained = _few_rows(model) or any(text.endswith((COLLINEAR, SEPARATED)) for text in earlier)
    explained = explained or _near_collinearity(model)
    _prior_against_data(model, explained)
    if source is not None and (model.spec.family == "poisson" or "trials" in model.spec.per_row):
        _overdispersion(model, source)


def still_standing(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    """The warnings about rows that an updated model no longer holds, unless `later` repeats one."""
    kept = []
    for opening in (_OVERDISPERSED, DRIFTED):
        if not any(text.startswith(opening) for text in later):
            kept += [text for text in earlier if text.startswith(opening)][:1]
    return kept
