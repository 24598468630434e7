"""From a specification and rows to the posterior, for the families that are not Gaussian."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from credo.algebra.quadratic import Quadratic
from credo.arrays import dense
from credo.design.chunked import Chunked
from credo.design.layout import Layout
from credo.design.moments import Moments, measure
from credo.design.rows import Rows, Source
from credo.design.shift import choose_shift
from credo.design.ties import ties_of
from credo.distributions.posterior import Posterior
from credo.errors import Unconverged, collecting_warnings, issue
from credo.inference import approximate, end_error, general, rowspace
from credo.inference.likelihood import Likelihood
from credo.inference.plan import needs_refining, plan_for_size
from credo.inference.problem import Problem
from credo.inference.refinement.finish import finish
from credo.inference.refinement.rows import exact_target
from credo.inference.sampling import Thinner
from credo.inference.separation import separated_with_levels
from credo.inference.stream import (
    Retired,
    parabolas_of,
    parameter_skew,
    summarised,
    total_curvature,
)
from credo.inference.warm_start import head_start
from credo.limits import require_memory
from credo.model import explain
from credo.model.resolve import needs_ties, resolve
from credo.model.solve_large import solve_large
from credo.model.specification import Specification
from credo.model.structure import with_best_structure
from credo.terms.prior import Prior
from credo.threads import LARGE_MATRIX

_TOLERABLE_LEVELS = 0.4  # where chains are slow, such a skew in single levels is only reported


class HeadStart(NamedTuple):
    likelihood: Likelihood
    factor: Quadratic | None = None  # its precision is a sample's


def _finished(
    spec: Specification,
    posterior: Posterior,
    likelihood: Likelihood,
    errors: end_error.Errors | None,
    refine: bool,
    older: float = 0.0,
) -> tuple[Posterior, float]:
    """Refined if need be, with the estimated error of the Gaussians' interval ends.

    `older` is the error that comes from summarised rows, where draws can mend it.
    """
    if spec.method not in ("auto", "refined"):
        return posterior, 0.0
    errors = errors or end_error.estimate(posterior, likelihood, spec.reporting)
    error, tolerable = (
        max(errors),
        _TOLERABLE_LEVELS * (likelihood.row_count > end_error.SLOW_CHAINS),
    )
    tolerable = np.inf if posterior.method == "quadrature" else tolerable
    if spec.method == "auto" and errors.common <= end_error.ACCEPTED < errors.levels <= tolerable:
        return replace(posterior, level_error=errors.levels), error
    if refine and needs_refining(spec.method, max(error, older)):
        target = partial(exact_target, posterior, likelihood)
        posterior = finish(posterior, target, spec.method == "refined", error)
    return posterior, error


def _gaussians(
    spec: Specification, problem: Problem, head_start: Quadratic | None = None
) -> approximate.Result:
    """If they did not converge, their error counts as infinite, so that draws take over."""
    with collecting_warnings() as found:
        if spec.is_general:
            result = general.fit(problem, spec.method)
        else:
            result = approximate.fit(problem, spec.method, head_start)
    for warning in found:
        issue(warning)
    if any(isinstance(warning, Unconverged) for warning in found):
        return result._replace(end_error=end_error.Errors(np.inf))
    return result


def _solve_wide(spec: Specification, rows: Rows, prior: Prior, refine: bool) -> Posterior | None:
    folded = rowspace.foldable(prior, len(rows))
    if folded is None:
        return None
    what = f"The span of {len(rows):,} rows of {len(prior.mean):,} columns"
    require_memory(len(rows) * len(prior.mean), what, "Use fewer columns.")
    space = rowspace.RowSpace.of(dense(rows.X) - prior.layout.shift, prior, folded)
    offset = space.offset if rows.offset is None else space.offset + rows.offset
    inner, inner_prior = replace(rows, X=space.columns, offset=offset), space.inner_prior
    likelihood = Likelihood(inner, inner_prior.layout, spec.family, len(rows))
    problem = Problem(likelihood, inner_prior, measure(inner))
    result, whole = (
        _gaussians(spec, problem),
        Likelihood(rows, prior.layout, spec.family, len(rows)),
    )
    unconverged = result.end_error if result.end_error == (np.inf, 0.0) else None
    return _finished(spec, space.lift(result.posterior), whole, unconverged, refine)[0]


def _likelihood(
    spec: Specification, source: Source, count: int, layout: Layout, retired: Retired | None = None
) -> Likelihood:
    likelihood = Likelihood(source, layout, spec.family, count)
    if retired:
        factor = retired.layout.move_factor(retired.factor, layout.shift)
        mixture = tuple(retired.layout.move_factor(own, layout.shift) for own in retired.mixture)
        likelihood = replace(
            likelihood,
            retired=factor,
            parabolas=retired.parabolas,
            retired_mixture=mixture,
            coupling=retired.coupling
            and retired.coupling.mapped(partial(retired.layout.move_factor, shift=layout.shift)),
        )
    return likelihood.with_samples()


def measure_and_start(spec: Specification, source: Source) -> tuple[Moments, HeadStart | None]:
    """The rows' moments. On many rows, the pass that measures them takes the first gradient too."""
    shift = source.peek(choose_shift)
    plain = spec.intercept and spec.family.dimensions == 1 and spec.forgetting == 1
    plain = plain and not (spec.family.parameters or spec.family.general or spec.levelled)
    # With many columns the pass saves little, and the sample's curvature is too large to keep.
    if plain and isinstance(source, Rows) and len(shift) < LARGE_MATRIX:
        likelihood = _likelihood(spec, source, len(source), spec.layout(shift))
        rough = measure(likelihood.samples[0], shift) if likelihood.samples else None
        if rough and rough.weight:
            problem = Problem(likelihood, resolve(spec, rough), rough)
            same = problem.prior.layout_near(likelihood.layout) is likelihood.layout
            if same and (found := head_start(problem, shift)):
                ties = ties_of(source) if needs_ties(spec) else None
                return replace(found[1], ties=ties), HeadStart(likelihood, found[0])
    if isinstance(source, Chunked) and spec.forgetting == 1 and not spec.levelled:
        thinner = Thinner()
        moments = measure(
            Chunked(lambda: thinner.taking_from(source.read())), shift, needs_ties(spec)
        )
        likelihood = Likelihood(source, spec.layout(shift), spec.family, moments.rows)
        return moments, HeadStart(likelihood.with_samples(thinner.sample()))
    return measure(source, shift, needs_ties(spec)), None


def _require_room(prior: Prior) -> None:
    remedy = (
        "Use fewer columns or classes, or merge rare levels. method='auto' needs no covariance for "
        "rows in memory, without groups, under Shrinkage, Weak or Normal priors."
    )
    what = f"The covariance of {prior.dense_size:,} coefficients"
    require_memory(prior.dense_size**2, what, remedy)


def solve_glm(
    spec: Specification,
    moments: Moments,
    source: Source,
    retired: Retired | None = None,
    start: HeadStart | None = None,
    refine: bool = True,
) -> tuple[Posterior, Retired | None]:
    """The posterior, and all of its rows as one factor, where that can be formed."""
    prior = resolve(spec, moments)
    prior = prior if retired else with_best_structure(prior, source)
    if retired and spec.method == "variational":  # it needs the rows themselves
        spec = replace(spec, method="auto")
    if chosen := plan_for_size(spec.family, prior, spec.method, None if retired else source):
        assert isinstance(source, Rows)
        if chosen.method == "variational":
            _require_room(prior)
        return solve_large(spec, moments, source, prior, chosen)
    if (
        isinstance(source, Rows)
        and not (retired or spec.family.general)
        and (wide := _solve_wide(spec, source, prior, refine))
    ):
        return wide, None
    _require_room(prior)
    count, weight = moments.rows, moments.weight
    if isinstance(source, Rows):
        count, weight = len(source), source.weight + (retired.weight if retired else 0.0)
    if start and prior.layout_near(start.likelihood.layout) is start.likelihood.layout:
        likelihood, layout = start.likelihood, start.likelihood.layout
    else:
        layout = retired.layout if retired else spec.layout(source.peek(choose_shift))
        layout = prior.layout_near(layout)
        likelihood = _likelihood(spec, source, count, layout, retired)
    problem = Problem(likelihood, prior, moments, spec.reporting)
    result = _gaussians(spec, problem, start.factor if start else None)
    precision, posterior = result.factor.precision, result.posterior
    by_levels = spec.groups and spec.family.has_bounded_mean and not retired
    if len(result.separating):
        explain.warn_of_separation(spec, result.separating, posterior, source)
    elif by_levels and separated_with_levels(likelihood, posterior):
        explain.warn_of_separating_groups(spec)
    # Under separation most rows have no curvature, and sound columns can look collinear.
    gram = None if len(result.separating) else precision.head
    explain.warn_of_redundancy(spec, moments, prior, gram)
    if layout.is_sparse or spec.family.has_baseline or posterior.modes is not None:
        return _finished(spec, posterior, likelihood, result.end_error, refine)[0], None
    curvature = total_curvature(precision, layout, moments)
    older = 0.0
    if retired:
        mean = layout.move_coefficients(posterior.mean, retired.layout.shift)
        drift, lost = retired.error(mean, weight, curvature), retired.lost_skew(weight)
        drift += retired.parameter_error(posterior.weights @ posterior.parameters, weight)
        if explain.warn_of_summary(spec, retired, drift, lost):
            refine = False  # no draws could mend that
        elif retired.mixture and max(drift, lost) > end_error.ACCEPTED / 4:
            older = 1.0  # only draws can use the mixture
    finished, error = _finished(
        spec, posterior, result.condensed or likelihood, result.end_error, refine, older
    )
    factor, parabolas, coupling = result.factor, parabolas_of(posterior), None
    if spec.is_general:
        factor, parabolas, coupling = summarised(likelihood, posterior, factor, retired)
        error = max(error, parameter_skew(posterior) * (spec.method == "auto"))
    whole = Retired(
        layout, factor, weight, curvature, parabolas, None, min(error, 1.0), coupling=coupling
    )
    return finished, whole.remembering(retired) if retired else whole
