"""The fit of a family that is not Gaussian: find the mode, plan, and integrate over the scales."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credo.algebra.quadratic import Quadratic
from credo.arrays import Array, Indices
from credo.design.layout import WithoutGroups
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.inference.end_error import ACCEPTED, Errors
from credo.inference.expansion import ExpansionPoint, find_expansion, first_mode, frozen
from credo.inference.likelihood import Likelihood
from credo.inference.methods.correction import Skew, drift_excess, measure_skew
from credo.inference.methods.ep import propagate
from credo.inference.methods.refitted import METHODS
from credo.inference.methods.tabulated import started_from_sample, tabulated
from credo.inference.plan import Plan, plan, plan_for_groups
from credo.inference.problem import Problem
from credo.inference.scales.driver import Found, integrate
from credo.inference.separation import separating

_FROZEN_ERROR = 0.02  # in posterior sds: well inside the 0.05 that a mean may be off
_SUSPECT_SD = 0.1  # over the prior's: a separating column keeps more than this


class Result(NamedTuple):
    posterior: Posterior
    factor: Quadratic  # of the data, with its constant, at the most probable scales
    separating: Indices
    end_error: Errors | None = None  # if finding the posterior has already measured it
    condensed: Likelihood | None = None  # the same likelihood, with most rows as one factor


def _one_factor_serves(
    problem: Problem, skew: Skew, factor: Quadratic, posterior: Posterior
) -> bool:
    """Whether the data's factor can stay as it is, for every value of the prior's scales.

    Its error is about the variance of a times the squared distance of a component from its point.
    """
    if problem.prior.heavy_tailed and (not skew.correctable or skew.drift > 1):
        return False
    if len(posterior.weights) == 1:
        return True
    relative = posterior.diagonals / (posterior.weights @ posterior.diagonals)
    moves = (posterior.means - factor.point) ** 2 / posterior.variance + (relative - 1) ** 2 / 4
    return bool(min(skew.variance, 1) * (posterior.weights @ moves).max() < _FROZEN_ERROR)


def separating_columns(problem: Problem, scales: Array, start: Array, suspected: bool) -> Indices:
    """Columns that separate the outcomes on their own do so whatever any group effects are."""
    likelihood, spread = problem.likelihood.at(scales), problem.spread
    layout, free = likelihood.layout, ~problem.prior.where(lambda term: term.latent)[: len(spread)]
    enough_rows = problem.moments.observations > 2 * layout.width  # fewer always separate
    if not (suspected and enough_rows) or likelihood.retired is not None:
        return np.zeros(0, np.intp)
    if not problem.prior.is_dense:
        bare = WithoutGroups(layout.intercept, layout.shift, layout.predictors, layout.roles)
        likelihood = replace(likelihood, layout=bare)
    return separating(likelihood, start[: len(spread)], spread, free)


def _refitted(
    problem: Problem,
    chosen: Plan,
    first: Found,
    scales: Array,
    tolerance: float,
    shared: bool = False,
) -> tuple[Posterior, Quadratic]:
    """With the method's factor sought again for each value of the scales."""
    tolerance = min(max(tolerance, 1e-7 if problem.prior.scales else 0.0), 0.1)
    data = METHODS[chosen.method](first, problem.likelihood, tolerance, {} if shared else None)
    posterior = integrate(data, problem.prior, problem.likelihood.layout, scales)
    return replace(posterior, method=chosen.method, reason=chosen.reason), data.best[1]


def _without_covariance(problem: Problem, asked: str) -> Result:
    """Too many levels for a dense covariance, which measuring the skew would need."""
    factor, scales = first_mode(problem, None)
    chosen = plan_for_groups(problem.likelihood, problem.prior, asked)
    posterior, factor = _refitted(problem, chosen, Found(factor), scales, problem.tolerance)
    named = ~problem.prior.where(lambda term: term.latent)
    kept = np.sqrt(posterior.variance[named]) / problem.prior.sd_at(scales)[named]
    return Result(
        posterior,
        factor,
        separating_columns(problem, scales, problem.origin, any(kept > _SUSPECT_SD)),
    )


def _many_rows(problem: Problem) -> bool:
    likelihood = problem.likelihood
    enough = likelihood.large or likelihood.row_count > 2000 + 50 * problem.prior.size
    return enough and likelihood.retired is None


def _condensed(problem: Problem, at: ExpansionPoint, unusual: Rows) -> Likelihood:
    """Only the unusual rows stay rows. The others are as good as Gaussian, once corrected."""
    whole, mean, point = problem.likelihood, at.posterior.mean, at.factor.point
    few = Likelihood(unusual, whole.layout, whole.family, len(unusual))
    own = few.expand(point)
    theirs = measure_skew(few, own, mean, at.covariance)
    gradient = at.skew.gradient - theirs.gradient
    drift = at.skew.drift_gradient - theirs.drift_gradient
    constant = whole.constant - few.constant - drift_excess(drift, mean - point)
    return replace(few, retired=(at.factor + own * -1.0).tilted(gradient + drift).plus(constant))


def fit(problem: Problem, asked: str, head_start: Quadratic | None = None) -> Result:
    if not problem.prior.is_dense:
        return _without_covariance(problem, asked)
    if problem.prior.parameters and _many_rows(problem):
        problem = started_from_sample(problem)[0]
    expanded = find_expansion(problem, head_start)
    scales, tolerance, factor, posterior, skew, covariance = expanded
    likelihood, sites = problem.likelihood.at(scales), None
    chosen = plan(likelihood.family, problem.prior, asked, skew)
    found = separating_columns(problem, scales, factor.point, skew.variance > 0.2)
    simple = not problem.prior.parameters and likelihood.retired is None and asked != "laplace"
    if skew.unusual is not None and simple and (chosen.method == "ep" or skew.end_error > ACCEPTED):
        condensed = _condensed(problem, expanded, skew.unusual)
        result = fit(replace(problem, likelihood=condensed), asked)
        return result._replace(separating=found, condensed=condensed)
    del expanded
    serves = _one_factor_serves(problem, skew, factor, posterior)
    # The skew was measured at a first guess of the family's parameters, which may be far off.
    guessed = problem.prior.parameters and skew.end_error > ACCEPTED / 5
    unknown = chosen.method == "ep" or problem.prior.heavy_tailed or guessed
    error = None if unknown else Errors(skew.end_error)
    if chosen.method == "ep" and serves:
        del covariance, posterior  # with thousands of columns, these are most of the memory
        factor, sites = propagate(likelihood, problem.density(scales), factor)
        posterior = frozen(problem, factor)
        serves = _one_factor_serves(problem, skew, factor, posterior)
    many = _many_rows(problem) and not problem.prior.heavy_tailed
    if problem.prior.parameters and many and serves and chosen.method != "ep":
        tilt = skew.gradient * (chosen.method == "corrected_laplace")
        if table := tabulated(problem, factor, scales, tilt, skew.drift_gradient):
            posterior = replace(table[0], method=chosen.method, reason=chosen.reason)
            return Result(posterior, table[1], found, Errors(skew.end_error))
    if problem.prior.parameters or not serves:
        shared = serves and skew.correctable
        return Result(
            *_refitted(problem, chosen, Found(factor, sites), scales, tolerance, shared),
            found,
            error,
        )
    evidence = posterior.log_evidence + likelihood.constant
    if chosen.method != "ep":
        evidence += skew.missed_evidence(posterior.mean - factor.point)
        gradient = skew.drift_gradient + skew.gradient * (chosen.method == "corrected_laplace")
        factor = factor.tilted(gradient)
        if len(posterior.weights) > 1 and skew.size > _FROZEN_ERROR:
            del covariance, posterior
            posterior = frozen(problem, factor)  # larger slopes speak for a wider prior
        else:
            posterior = replace(posterior, means=posterior.means + covariance @ gradient)
    posterior = replace(
        posterior, log_evidence=float(evidence), method=chosen.method, reason=chosen.reason
    )
    return Result(posterior, factor.plus(likelihood.constant), found, error)
