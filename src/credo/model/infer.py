"""`infer`: the only way from a model and its rows to a posterior."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from credo.arrays import Indices, dense
from credo.design.moments import Moments, measure
from credo.design.rows import Rows, Source
from credo.design.shift import choose_shift
from credo.design.sufficient import SufficientStatistics, sufficient_statistics
from credo.distributions.posterior import Posterior
from credo.errors import Unconverged, collecting_warnings, issue
from credo.inference import approximate, end_error, general, rowspace
from credo.inference.likelihood import Likelihood
from credo.inference.plan import Route, needs_refining, plan_for_size, route
from credo.inference.problem import Problem
from credo.inference.refinement.finish import finish
from credo.inference.refinement.rows import exact_target
from credo.inference.separation import separated_with_levels
from credo.inference.stream import (
    Retired,
)
from credo.limits import require_memory
from credo.model import explain, large, linear
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.model.starting import HeadStart, likelihood_of
from credo.model.structure import with_best_structure
from credo.model.summarising import Fitted, needs_mixture, warn_of_summary
from credo.terms.prior import Prior

_TOLERABLE_LEVELS = 0.4  # where chains are slow, such a skew in single levels is only reported


class Solution(NamedTuple):
    posteriors: tuple[Posterior, ...]  # one for each outcome column of the linear model; else one
    summary: Retired | None = None  # all rows as one factor, where an update needs and can have it


def infer(
    spec: Specification,
    moments: Moments,
    data: Source | SufficientStatistics,
    earlier: Retired | None = None,
    start: HeadStart | None = None,
    refine: bool = True,
) -> Solution:
    """Plan the route, mix Gaussians over the scales, and refine them by draws if they need it.

    `earlier` summarises rows that are gone, and `start` is what a first pass has already found.
    """
    if isinstance(data, SufficientStatistics):
        return Solution(linear.from_statistics(spec, moments, data))
    if earlier and spec.method == "variational":  # it needs the rows themselves
        spec = replace(spec, method="auto")
    prior = resolve(spec, moments)
    match route(spec.family, prior, spec.method, None if earlier else data):
        case Route.STATISTICS:
            return infer(spec, moments, sufficient_statistics(data))
        case Route.EXACT:
            posterior, summary = linear.from_rows(spec, moments, data, earlier)
            return Solution((posterior,), summary)
        case Route.VARIATIONAL:
            return _variational(spec, moments, data, prior)
        case Route.ROW_SPACE:
            return Solution((_in_row_space(spec, data, prior, refine),))
    prior = prior if earlier else with_best_structure(prior, data)
    _require_room(prior)
    likelihood = _likelihood(spec, moments, data, prior, earlier, start)
    found = _gaussians(spec, Problem(likelihood, prior, moments, spec.reporting), start)
    fitted = Fitted(spec, moments, likelihood, found.posterior, found.factor, earlier)
    _warn_of_columns(fitted, found.separating)
    if earlier and warn_of_summary(spec, earlier, fitted.staleness):
        refine = False  # no draws could mend that
    exact, forced = found.condensed or likelihood, needs_mixture(earlier, fitted.staleness)
    posterior, error = _refined(spec, found.posterior, exact, found.end_error, refine, forced)
    return Solution((posterior,), fitted.summary(error))


def _require_room(prior: Prior) -> None:
    remedy = (
        "Use fewer columns or classes, or merge rare levels. method='auto' needs no covariance for "
        "rows in memory, without groups, under Shrinkage, Weak or Normal priors."
    )
    what = f"The covariance of {prior.dense_size:,} coefficients"
    require_memory(prior.dense_size**2, what, remedy)


def _likelihood(
    spec: Specification,
    moments: Moments,
    source: Source,
    prior: Prior,
    earlier: Retired | None,
    start: HeadStart | None,
) -> Likelihood:
    if start and prior.layout_near(start.likelihood.layout) is start.likelihood.layout:
        return start.likelihood
    layout = earlier.layout if earlier else spec.layout(source.peek(choose_shift))
    count = len(source) if isinstance(source, Rows) else moments.rows
    return likelihood_of(spec, source, count, prior.layout_near(layout), earlier)


def _gaussians(
    spec: Specification, problem: Problem, start: HeadStart | None
) -> approximate.Result:
    """If they did not converge, their error counts as infinite, so that draws take over."""
    with collecting_warnings() as found:
        if spec.is_general:
            result = general.fit(problem, spec.method)
        else:
            result = approximate.fit(problem, spec.method, start.factor if start else None)
    for warning in found:
        issue(warning)
    if any(isinstance(warning, Unconverged) for warning in found):
        return result._replace(end_error=end_error.Errors(np.inf))
    return result


def _warn_of_columns(fitted: Fitted, separating: Indices) -> None:
    spec, moments, likelihood, posterior, factor, earlier = fitted
    by_levels = spec.groups and spec.family.has_bounded_mean and not earlier
    if len(separating):
        explain.warn_of_separation(spec, separating, posterior, likelihood.source)
    elif by_levels and separated_with_levels(likelihood, posterior):
        explain.warn_of_separating_groups(spec)
    # Under separation most rows have no curvature, and sound columns can look collinear.
    gram = None if len(separating) else factor.precision.head
    explain.warn_of_redundancy(spec, moments, posterior.prior, gram)


def _refined(
    spec: Specification,
    posterior: Posterior,
    likelihood: Likelihood,
    errors: end_error.Errors | None,
    refine: bool,
    forced: bool = False,
) -> tuple[Posterior, float]:
    """The posterior, with draws if need be, and the estimated error of its Gaussians' limits."""
    if spec.method not in ("auto", "refined"):
        return posterior, 0.0
    errors = errors or end_error.estimate(posterior, likelihood, spec.reporting)
    error, is_slow = max(errors), likelihood.row_count > end_error.SLOW_CHAINS
    tolerable = np.inf if posterior.method == "quadrature" else _TOLERABLE_LEVELS * is_slow
    if spec.method == "auto" and errors.common <= end_error.ACCEPTED < errors.levels <= tolerable:
        return replace(posterior, level_error=errors.levels), error
    if refine and (forced or needs_refining(spec.method, error)):
        target = partial(exact_target, posterior, likelihood)
        posterior = finish(posterior, target, spec.method == "refined", error)
    return posterior, error


def _variational(spec: Specification, moments: Moments, rows: Source, prior: Prior) -> Solution:
    chosen = plan_for_size(spec.family, prior, spec.method, rows)
    assert chosen is not None
    assert isinstance(rows, Rows)
    if chosen.method == "variational":
        _require_room(prior)
    posterior, summary = large.solve(spec, moments, rows, prior, chosen)
    return Solution((posterior,), summary)


def _in_row_space(spec: Specification, rows: Source, prior: Prior, refine: bool) -> Posterior:
    """With more columns than rows, the data inform only the rows' span."""
    assert isinstance(rows, Rows)
    folded = rowspace.foldable(prior, len(rows))
    assert folded is not None
    what = f"The span of {len(rows):,} rows of {len(prior.mean):,} columns"
    require_memory(len(rows) * len(prior.mean), what, "Use fewer columns.")
    space = rowspace.RowSpace.of(dense(rows.X) - prior.layout.shift, prior, folded)
    offset = space.offset if rows.offset is None else space.offset + rows.offset
    inner, inner_prior = replace(rows, X=space.columns, offset=offset), space.inner_prior
    likelihood = Likelihood(inner, inner_prior.layout, spec.family, len(rows))
    found = _gaussians(spec, Problem(likelihood, inner_prior, measure(inner)), None)
    whole = Likelihood(rows, prior.layout, spec.family, len(rows))
    unconverged = found.end_error if found.end_error == (np.inf, 0.0) else None
    return _refined(spec, space.lift(found.posterior), whole, unconverged, refine)[0]
