"""From a specification and what is kept of the rows, to the posteriors."""

from dataclasses import replace

import numpy as np

from credo.arrays import Array, dense, floats
from credo.design.layout import Layout
from credo.design.moments import Moments, measure
from credo.design.precision import Precision
from credo.design.quadratic import Quadratic
from credo.design.rows import Rows, Source
from credo.design.summary import Summary, choose_shift, row_precisions
from credo.distributions.posterior import Posterior
from credo.errors import CredoError, warn
from credo.families.catalogue import family_named
from credo.inference import factors, glm, linear, rowspace
from credo.inference.likelihood import Likelihood
from credo.inference.stream import Retired, shape_polynomial
from credo.limits import require_memory
from credo.model import explain
from credo.priors.prior import Kind, Prior
from credo.priors.resolve import resolve
from credo.priors.scales import Conjugate
from credo.priors.specification import Specification

_STREAM_ERROR = 0.2


def working_layout(spec: Specification, shift: Array) -> Layout:
    columns = len(spec.feature_names)
    return Layout(spec.intercept, shift[:columns] * spec.intercept, spec.predictors)


def _rounding(spec: Specification, moments: Moments, outcome: int) -> float:
    at = len(spec.feature_names) + outcome
    known = spec.noise_sd is not None or "noise_sd" in spec.per_row
    return 0.0 if known else linear.rounding_of(moments.mean[at], moments.spread[at])


def _finish_linear(
    posterior: Posterior, moments: Moments, by_row: bool, rounding: float
) -> Posterior:
    if np.exp(posterior.weights @ np.log(posterior.noise)) < 300 * rounding:
        warn(
            "The fit is perfect, or the outcome is constant: sigma stops at the rounding of y, and "
            "the intervals are as narrow. Check that no column is computed from the outcome, or "
            "give noise_sd."
        )
    if not by_row:
        return posterior
    typical = moments.weight * np.log(posterior.noise[0])
    return replace(
        posterior, log_evidence=posterior.log_evidence + typical - moments.total_log_noise
    )


def solve_linear(spec: Specification, moments: Moments, summary: Summary) -> tuple[Posterior, ...]:
    by_row = "noise_sd" in spec.per_row
    weight, noise_sd = summary.weight, None
    if by_row:  # one typical sd stands for all, and each row is weighted by its ratio to that
        weight, noise_sd = moments.weight, float(np.sqrt(moments.weight / summary.weight))
        summary = summary.discounted(noise_sd**2)
    posteriors = []
    for outcome in range(max(len(spec.outcomes), 1)):
        prior, rounding = (
            resolve(spec, moments, outcome, noise_sd),
            _rounding(spec, moments, outcome),
        )
        posterior = linear.from_summary(summary, prior, outcome, weight, rounding)
        posteriors.append(_finish_linear(posterior, moments, by_row, rounding))
    return tuple(posteriors)


def solve_grouped_linear(spec: Specification, moments: Moments, source: Source) -> Posterior:
    by_row, noise_sd = "noise_sd" in spec.per_row, None
    if by_row:
        total = source.reduce(lambda rows: float(floats(row_precisions(rows)).sum()))
        noise_sd = float(np.sqrt(moments.weight / total))
    prior, rounding = resolve(spec, moments, 0, noise_sd), _rounding(spec, moments, 0)
    layout = working_layout(spec, source.peek(choose_shift))
    posterior = linear.with_groups(source, prior, layout, moments.weight, rounding)
    explain.warn_of_redundancy(spec, moments, None)
    return _finish_linear(posterior, moments, by_row, rounding)


def _solve_wide(spec: Specification, rows: Rows, prior: Prior) -> Posterior | None:
    folded = rowspace.foldable(prior, len(rows))
    if folded is None:
        return None
    what = f"The span of {len(rows):,} rows of {len(prior.mean):,} columns"
    require_memory(len(rows) * len(prior.mean), what, "Use fewer columns.")
    space = rowspace.RowSpace.of(dense(rows.X) - prior.layout.shift, prior, folded)
    offset = space.offset if rows.offset is None else space.offset + rows.offset
    inner, inner_prior = replace(rows, X=space.columns, offset=offset), space.inner_prior
    likelihood = Likelihood(inner, inner_prior.layout, family_named(spec.family), len(rows))
    return space.lift(glm.fit(likelihood, inner_prior, measure(inner), spec.method).posterior)


def solve_glm(
    spec: Specification, moments: Moments, source: Source, retired: Retired | None = None
) -> tuple[Posterior, Retired | None]:
    """The posterior, and all of its rows as one factor, where that can be formed."""
    prior = resolve(spec, moments)
    if isinstance(source, Rows) and not retired and (wide := _solve_wide(spec, source, prior)):
        return wide, None
    width = prior.corner
    remedy = "Use fewer columns or classes, or merge rare levels."
    require_memory(width**2, f"The covariance of {width:,} coefficients", remedy)
    layout = retired.layout if retired else working_layout(spec, source.peek(choose_shift))
    count = len(source) if isinstance(source, Rows) else moments.rows
    likelihood = Likelihood(source, layout, family_named(spec.family, len(spec.outcomes)), count)
    weight = moments.weight
    if retired:
        likelihood = replace(likelihood, retired=retired.factor, retired_shape=retired.shape)
    if isinstance(source, Rows):
        weight = source.weight + (retired.weight if retired else 0.0)
    result = glm.fit(likelihood, prior, moments, spec.method)
    precision, posterior = result.factor.precision, result.posterior
    curvature = glm.total_curvature(precision, likelihood, moments)
    if len(result.separating):
        explain.warn_of_separation(spec, result.separating)
    # Under separation most rows have no curvature, and sound columns can look collinear.
    gram = None if len(result.separating) else precision.corner
    explain.warn_of_redundancy(spec, moments, gram)
    if retired and (error := retired.error(posterior.mean, weight, curvature)) > _STREAM_ERROR:
        explain.warn_of_drift(error)
    if prior.groups:
        return posterior, None
    return posterior, Retired(layout, result.factor, weight, curvature, shape_polynomial(posterior))


def prior_as_posterior(spec: Specification, prior: Prior) -> Posterior:
    """The posterior after no rows."""
    noise = prior.scales[0].prior if prior.noise_sd is None else None
    if Kind.FLAT in prior.kinds or (isinstance(noise, Conjugate) and not noise.rate):
        raise CredoError(
            "The prior predictive needs proper priors, and a flat one has no distribution. Give "
            "the slopes, the intercept and any noise one each: for example prior=Normal(0, 1), "
            "intercept_prior=Normal(0, 10), noise_prior=HalfNormal(1)."
        )
    if Kind.RELEVANCE in prior.kinds:
        raise CredoError("ARD's heavy-tailed prior has no prior predictive here. Use Shrinkage().")
    if spec.family == "gaussian":
        width = len(prior.layout.shift) + 1
        nothing = Summary(np.zeros(width), np.zeros((1, 1 + width)))
        return linear.from_summary(nothing, prior, 0, 0.0, 0.0)
    require_memory(prior.size**2, "The prior's covariance", "Use fewer columns.")
    zeros, flat = np.zeros(prior.size), Precision(np.zeros((prior.size, prior.size)))
    return factors.posterior_of(Quadratic(zeros, 0.0, zeros, flat), prior, prior.layout)
