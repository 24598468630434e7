"""The routes of `infer` for likelihoods that are not exact. `linear.py` has the others."""

from dataclasses import replace
from functools import partial

import numpy as np

from credo.arrays import Indices, dense
from credo.engine import findings, plan
from credo.engine.approximate import Result, approximate, improved
from credo.engine.approximation import Approximation, Data
from credo.engine.factors.errors import PROMISED, errors_of_moments
from credo.engine.factors.separation import separating_columns
from credo.engine.large.fitting import SKETCH_DRAWS, fit
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import Problem
from credo.engine.likelihood.row_space import RowSpace, foldable
from credo.engine.refine.rows import exact_target
from credo.engine.structure import with_best_structure
from credo.engine.summaries.stream import SummarisedRows, parabolas_of, total_curvature
from credo.engine.summaries.whole import Gaussians
from credo.errors import ApproximationWarning, Unconverged
from credo.families.conditional import Conditional
from credo.limits import require_memory
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.rows.moments import measure
from credo.rows.shift import choose_shift
from credo.rows.sources import Rows
from credo.terms.prior import Prior

_SUSPECT_SD = 0.1  # a separating column keeps more than this share of its prior sd
_SUSPECT_VARIANCE = 0.2  # and leaves the predictor of its rows with more than this variance


def _require_room(prior: Prior) -> None:
    remedy = (
        "Use fewer columns or classes, or merge rare levels. method='auto' needs no covariance for "
        "rows in memory, without groups, under Shrinkage, Weak or Normal priors."
    )
    what = f"The covariance of {prior.dense_size:,} coefficients"
    require_memory(prior.dense_size**2, what, remedy)


def _likelihood(spec: Specification, data: Data, prior: Prior) -> Likelihood:
    start, earlier = data.start, data.earlier
    if start and prior.layout_near(start.likelihood.layout) is start.likelihood.layout:
        return start.likelihood
    layout = earlier.layout if earlier else spec.layout(data.source.peek(choose_shift))
    likelihood = Likelihood(data.source, prior.layout_near(layout), spec.family, data.row_count)
    return (earlier.added_to(likelihood) if earlier else likelihood).with_samples()


def _separating(problem: Problem, result: Result) -> Indices:
    """Return the columns that separate the outcomes, if the posterior looks as though some do."""
    posterior, prior = result.posterior, problem.prior
    theta = posterior.weights @ posterior.nodes.points
    if result.skew and result.problem.likelihood.source is problem.likelihood.source:
        suspected = result.skew.variance > _SUSPECT_VARIANCE
    else:
        named = ~prior.where(lambda term: term.latent)
        suspected = any(
            np.sqrt(posterior.variance[named]) > _SUSPECT_SD * prior.sd_at(theta)[named]
        )
    if not (suspected and problem.likelihood.family.can_separate):
        return np.zeros(0, np.intp)
    start = result.factor.point if prior.is_dense else problem.origin
    return separating_columns(problem, theta, start)


def _with_baselines(posterior: Posterior, likelihood: Likelihood) -> Posterior:
    family, rows, layout = likelihood.family, likelihood.source, posterior.layout
    if not isinstance(family, Conditional):
        return posterior
    assert isinstance(rows, Rows)
    a, columns = layout.predictor(rows, posterior.mean), dense(rows.X) - layout.shift
    return replace(posterior, baselines=family.baselines(a, rows.outcomes, columns, posterior.mean))


def by_gaussians(spec: Specification, data: Data, prior: Prior) -> list[Approximation]:
    earlier, refinable = data.earlier, spec.method in ("auto", "refined")
    _require_room(prior := prior if earlier else with_best_structure(prior, data.source))
    problem = Problem(_likelihood(spec, data, prior), prior, data.moments, spec.reporting)
    result = approximate(problem, spec.method, data.start.factor if data.start else None)
    result, errors = improved(result, spec.method)
    gaussians = Gaussians(spec, problem, result.posterior, result.factor, earlier)
    found = findings.of_columns(gaussians, _separating(problem, result))
    stale = gaussians.stale_summary()  # which no draws could mend
    posterior = _with_baselines(result.posterior.noting_all([*found, *stale]), problem.likelihood)
    target = partial(exact_target, posterior, result.problem.likelihood)
    needs_draws = refinable and gaussians.needs_mixture
    summary = gaussians.summary(max(errors))
    return [Approximation(posterior, summary, errors, None if stale else target, needs_draws)]


def in_row_space(spec: Specification, data: Data, prior: Prior) -> list[Approximation]:
    """With more columns than rows, the data inform only the rows' span."""
    rows, folded = data.rows, foldable(prior, data.row_count)
    assert isinstance(rows, Rows)
    assert folded is not None
    what = f"The span of {len(rows):,} rows of {prior.size:,} columns"
    require_memory(len(rows) * prior.size, what, "Use fewer columns.")
    space = RowSpace.of(dense(rows.X) - prior.layout.shift, prior, folded)
    offset = space.offset if rows.offset is None else space.offset + rows.offset
    inner, inner_prior = replace(rows, X=space.columns, offset=offset), space.inner_prior
    likelihood = Likelihood(inner, inner_prior.layout, spec.family, len(rows))
    result = approximate(Problem(likelihood, inner_prior, measure(inner)), spec.method)
    posterior = space.lift(result.posterior)
    if spec.method not in ("auto", "refined"):
        return [Approximation(posterior)]
    whole = Likelihood(rows, prior.layout, spec.family, len(rows))
    errors = errors_of_moments(posterior, whole, spec.reporting)
    return [Approximation(posterior, None, errors, partial(exact_target, posterior, whole))]


def _doubt(method: str, size: int, error: float) -> str:
    amount = f"about {error:.1f} sd" if error < 1 else "several tenths of an sd, or more"
    doubt = f"Interval limits may be off by {amount}; predictions suffer far less."
    if method == "matrix_free":
        doubt = (
            f"Its sds come from {SKETCH_DRAWS} draws, so each is good to about 7%, and its "
            "intervals ignore skew."
        )
    return (
        f"With {size:,} coefficients, the posterior is approximated by one Gaussian. {doubt} To "
        f"accept that, pass method={method!r}."
    )


def variational(spec: Specification, data: Data, prior: Prior) -> list[Approximation]:
    rows, moments = data.rows, data.moments
    chosen = plan.for_size(spec.family, prior, spec.method, rows)
    assert chosen is not None
    assert isinstance(rows, Rows)
    if chosen.method == "variational":
        _require_room(prior)
    likelihood = Likelihood(rows, layout := spec.layout(choose_shift(rows)), spec.family, len(rows))
    posterior, factor, error, converged = fit(Problem(likelihood, prior, moments), chosen)
    if not converged:
        posterior = posterior.noting(
            Unconverged,
            "The variational fit did not converge. Use a narrower prior, such as Shrinkage(), or "
            "drop columns that repeat others.",
        )
    posterior = posterior.noting_all(findings.of_redundancy(spec, moments, prior, None))
    if spec.method == "auto":
        measurable = factor is not None and plan.has_ep(spec.family)
        error += (
            max(errors_of_moments(posterior, likelihood, spec.reporting)) if measurable else np.inf
        )
        if error > PROMISED:
            posterior = posterior.noting(
                ApproximationWarning, _doubt(chosen.method, prior.size, error)
            )
    if factor is None:
        return [Approximation(posterior)]
    curvature = total_curvature(factor.precision, layout, moments)
    parabolas, skew = parabolas_of(posterior), min(error, 1.0)
    return [
        Approximation(
            posterior, SummarisedRows(layout, factor, rows.weight, curvature, parabolas, None, skew)
        )
    ]
