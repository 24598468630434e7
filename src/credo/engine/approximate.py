"""Gaussian approximations, mixed over the hyperparameters θ, for every likelihood that is not
exact.

The steps are: find the mode, measure the skew there, let the plan choose a method, and integrate
over θ. That takes one factor for all values of θ where it can, and else a factor for each.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credo.arrays import Array
from credo.engine import plan
from credo.engine.factors.differences import laplace_errors
from credo.engine.factors.ep import propagate
from credo.engine.factors.errors import ACCEPTED, Errors, errors_of_moments
from credo.engine.factors.expansion import (
    ExpansionPoint,
    find_expansion,
    first_mode,
    with_one_factor,
)
from credo.engine.factors.level_skew import by_differences, by_rows, with_skewness
from credo.engine.factors.methods import METHODS
from credo.engine.factors.modes import mixed, other_modes
from credo.engine.factors.newton import concave
from credo.engine.factors.row_pairs import with_pairs
from credo.engine.factors.skew import Skew, drift_excess, measure_skew
from credo.engine.factors.tabulated import started_from_sample, tabulated
from credo.engine.factors.warm_start import warm_start
from credo.engine.hyperparameters.integrate import integrate
from credo.engine.hyperparameters.method import FactorAt
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import Problem
from credo.engine.plan import Plan
from credo.errors import Unconverged
from credo.linalg.factorisation import SingularError
from credo.linalg.quadratic import Quadratic
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows

_ONE_FACTOR_ERROR = 0.02  # in posterior sds: well inside the 0.05 that a mean may be off
_NEGLIGIBLE_TILT = 0.05  # in sds of θ, by an estimate that is usually several times too large
_SEEN_MODE = 0.01  # the odds of a second mode, from which it could move an interval's limit
_BETTER_MODE = 0.5  # log odds, from which another mode is taken as the first


class Result(NamedTuple):
    posterior: Posterior
    factor: Quadratic  # of the data, with its constant, at the most probable θ
    problem: Problem  # perhaps with most of its rows condensed into one factor
    skew: Skew | None  # at the mode, if it was measured there
    is_skew_current: bool = True  # False if that was at a poor guess of the family's parameters

    def errors(self) -> Errors:
        """Estimate how far its interval limits are from the exact posterior's."""
        posterior, factor, problem, skew, is_current = self
        heavy_tailed = problem.prior.heavy_tailed
        if posterior.modes is not None or (
            heavy_tailed and not plan.has_ep(problem.likelihood.family)
        ):
            return Errors(np.inf)
        if "laplace" not in posterior.method or heavy_tailed:
            return errors_of_moments(posterior, problem.likelihood, problem.reported)
        if skew and is_current:
            return skew.errors
        return laplace_errors(problem, posterior, factor.point)


def _one_factor_serves(
    problem: Problem, skew: Skew, factor: Quadratic, posterior: Posterior
) -> bool:
    """Whether the data's factor can stay as it is, for every value of the prior's hyperparameters.

    Its error is about the variance of a, times the squared distance of a component from its point.
    """
    if problem.prior.heavy_tailed and (not skew.correctable or skew.drift > 1):
        return False
    if len(posterior.weights) == 1:
        return True
    relative = posterior.diagonals / (posterior.weights @ posterior.diagonals)
    moves = (posterior.means - factor.point) ** 2 / posterior.variance + (relative - 1) ** 2 / 4
    return bool(min(skew.variance, 1) * (posterior.weights @ moves).max() < _ONE_FACTOR_ERROR)


def _with_each_factor(
    problem: Problem,
    chosen: Plan,
    first: FactorAt,
    theta: Array,
    tolerance: float,
    shared: bool = False,
    near: Nodes | None = None,
) -> tuple[Posterior, Quadratic]:
    likelihood, prior = problem.likelihood, problem.prior
    enough = 1e-4 if likelihood.large else 1e-7 if prior.hyperparameters else 0.0
    tolerance = min(max(tolerance, enough), 0.1)
    method = METHODS[chosen.method](first, likelihood, tolerance, {} if shared else None)
    return integrate(method, prior, likelihood.layout, theta, near), method.best[1]


def _condensed(problem: Problem, at: ExpansionPoint, unusual: Rows) -> Likelihood:
    """Only the unusual rows stay rows. The others are as good as Gaussian, once corrected."""
    whole, mean, factor = problem.likelihood, at.posterior.mean, at.mode.factor
    few = Likelihood(unusual, whole.layout, whole.family, len(unusual))
    own = few.expand(factor.point)
    theirs = measure_skew(few, own, mean, at.covariance)
    gradient = at.skew.gradient - theirs.gradient
    drift = at.skew.drift_gradient - theirs.drift_gradient
    constant = whole.constant - few.constant - drift_excess(drift, mean - factor.point)
    return replace(few, summarised=(factor + own * -1.0).tilted(gradient + drift).plus(constant))


def _from_expansion(problem: Problem, asked: str, expanded: ExpansionPoint) -> Result:
    """Use one factor for all values of θ, or a table of factors, or else a factor for each."""
    mode, theta, tolerance, posterior, skew, covariance = expanded
    likelihood, prior = problem.likelihood.at(theta), problem.prior
    chosen = plan.method(problem, asked, skew)
    if skew.unusual is not None and plan.condenses(problem, asked, chosen, skew):
        few = replace(problem, likelihood=_condensed(problem, expanded, skew.unusual))
        return approximate(few, asked)
    del expanded

    def result(posterior: Posterior, factor: Quadratic, is_skew_current: bool = True) -> Result:
        posterior = replace(posterior, method=chosen.method, reason=chosen.reason)
        return Result(posterior, factor, problem, skew, is_skew_current)

    serves = _one_factor_serves(problem, skew, mode.factor, posterior)
    if chosen.method == "ep" and serves:
        del covariance, posterior  # with thousands of columns, these are most of the memory
        mode = propagate(likelihood, problem.density(theta), mode.factor)
        posterior = with_one_factor(problem, mode.factor)
        serves = _one_factor_serves(problem, skew, mode.factor, posterior)
    factor, tilt = mode.factor, skew.gradient * (chosen.method == "corrected_laplace")
    tabulates = serves and plan.tabulates(problem, chosen)
    if tabulates and (table := tabulated(problem, factor, theta, tilt, skew.drift_gradient)):
        return result(*table)
    if prior.parameters or not serves:
        found = _with_each_factor(
            problem, chosen, mode, theta, tolerance, serves and skew.correctable
        )
        return result(*found, not prior.parameters or max(skew.errors) <= ACCEPTED / 5)
    evidence = posterior.log_evidence + likelihood.constant
    if chosen.method != "ep":
        evidence += skew.missed_evidence(posterior.mean - factor.point)
        factor = factor.tilted(gradient := skew.drift_gradient + tilt)
        if len(posterior.weights) > 1 and skew.size > _ONE_FACTOR_ERROR:
            del covariance, posterior
            posterior = with_one_factor(problem, factor)  # larger slopes speak for a wider prior
        else:
            posterior = replace(posterior, means=posterior.means + covariance @ gradient)
    posterior = replace(posterior, log_evidence=float(evidence))
    return result(posterior.noting(Unconverged, mode.unconverged), factor.plus(likelihood.constant))


def _at_each_value(problem: Problem, asked: str, mode: FactorAt, theta: Array) -> Result:
    chosen = plan.method(problem, asked, None)
    posterior, factor = _with_each_factor(problem, chosen, mode, theta, problem.tolerance)
    return Result(replace(posterior, **chosen._asdict()), factor, problem, None)


def _near(problem: Problem, asked: str, mode: FactorAt, theta: Array) -> Result:
    """Return the approximation about one mode."""
    if plan.measures_skew(problem):
        return _from_expansion(problem, asked, find_expansion(problem, mode, theta))
    return _at_each_value(problem, asked, mode, theta)


def _with_other_modes(problem: Problem, asked: str, result: Result) -> Result:
    def search(found: Result) -> tuple[Array, list[tuple[float, Array]]]:
        theta = found.posterior.nodes.points[found.posterior.weights.argmax()]
        at = problem.likelihood.at(theta), problem.density(theta), found.factor.point
        return theta, other_modes(*at, found.posterior.method == plan.BY_QUADRATURE.method)

    theta, modes = search(result)
    if modes and modes[0][0] > _BETTER_MODE:
        result = _near(problem, asked, first_mode(problem, modes[0][1], theta), theta)
        theta, modes = search(result)
    if not (others := [point for odds, point in modes if odds > np.log(_SEEN_MODE)]):
        return result
    each = (first_mode(problem, point, theta) for point in (result.factor.point, *others))
    parts = [_at_each_value(problem, asked, mode, theta).posterior for mode in each]
    return result._replace(posterior=mixed(parts))


def _first_factor(problem: Problem, asked: str, start: Array | None, theta: Array) -> FactorAt:
    """Quadrature needs no joint mode. There is none if effects can match rows with their own sd."""
    try:
        mode = first_mode(problem, start, theta)
    except SingularError:
        if not plan.starts_with_quadrature(problem, asked):
            raise
    else:
        if not (mode.unconverged and plan.starts_with_quadrature(problem, asked)):
            return mode
    return FactorAt(concave(problem.likelihood.at(theta)).expand(problem.origin))


def approximate(problem: Problem, asked: str, head_start: Quadratic | None = None) -> Result:
    """`head_start` is a gradient near the mode, if the first pass over the rows took one."""
    likelihood, start = problem.likelihood, None
    if coupling := likelihood.coupling:
        rest = problem.prior.start[len(coupling.centre) :]
        problem = problem.starting_at(np.append(coupling.centre, rest))
    elif plan.starts_from_sample(problem):
        problem, start = started_from_sample(problem)
    theta = problem.prior.start
    if plan.starts_by_gradients(problem):
        start, theta = warm_start(problem, head_start)
    result = _near(problem, asked, _first_factor(problem, asked, start, theta), theta)
    return _with_other_modes(problem, asked, result) if plan.seeks_modes(problem) else result


def _with_errors(result: Result) -> tuple[Result, Errors]:
    """Group effects get their skew, and EP's evidence gets its correction, where they matter."""
    posterior, problem = result.posterior, result.problem
    if posterior.method == plan.BY_QUADRATURE.method and posterior.modes is None:
        posterior, errors = with_skewness(problem, posterior, by_differences)
        return result._replace(posterior=posterior), errors
    errors = result.errors()
    if posterior.method != "ep" or posterior.modes is not None:
        return result, errors
    if (left := errors.hyperparameters) > _NEGLIGIBLE_TILT:
        posterior, left = with_pairs(posterior, problem.likelihood)
    if max(errors.common, errors.levels) > ACCEPTED and plan.has_level_integrals(problem):
        posterior, errors = with_skewness(problem, posterior, by_rows)
    errors = errors._replace(hyperparameters=left)
    return result._replace(posterior=posterior), errors


def improved(result: Result, asked: str) -> tuple[Result, Errors]:
    """Return the best result that needs no draws, and the errors of its interval limits."""
    if asked != "auto":
        return result, result.errors() if asked == "refined" else Errors(0.0)
    result, errors = _with_errors(result)
    posterior, problem = result.posterior, result.problem
    if posterior.modes is not None or not plan.retries(problem, asked, posterior.method, errors):
        return result, errors
    theta, chosen = posterior.weights @ posterior.nodes.points, plan.BY_QUADRATURE
    posterior, factor = _with_each_factor(
        problem, chosen, FactorAt(result.factor), theta, 0.0, near=posterior.nodes
    )
    other = _with_errors(Result(replace(posterior, **chosen._asdict()), factor, problem, None))
    is_better = (
        other[1].of_summary < max(errors.of_summary, ACCEPTED) and not posterior.is_unconverged
    )
    return other if is_better else (result, errors)
