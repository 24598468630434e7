"""Where to expand the log likelihood: at its mode, for hyperparameters near their posterior."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from credo.arrays import Array
from credo.engine.factors.differences import skew_by_differences
from credo.engine.factors.newton import find_mode
from credo.engine.factors.separation import SeparationError, require_mode
from credo.engine.factors.skew import Skew, measure_skew
from credo.engine.hyperparameters.integrate import of_fixed_factor
from credo.engine.hyperparameters.method import FactorAt
from credo.engine.likelihood.problem import STRICT, Problem
from credo.linalg.factorisation import SingularError
from credo.linalg.quadratic import Quadratic
from credo.posterior.posterior import Posterior

# In the squared change of the predictor. Under this, no mean moves by 0.001 sd on a million rows.
_NEGLIGIBLE_DRIFT = 3e-4
_MOVES = 5  # of the point; two are almost always enough


class ExpansionPoint(NamedTuple):
    mode: FactorAt
    theta: Array
    tolerance: float  # to which the mode was found
    posterior: Posterior  # with this one factor at every value of θ
    skew: Skew
    covariance: Array


def _mode(problem: Problem, theta: Array, start: Array) -> FactorAt:
    likelihood, prior = problem.likelihood.at(theta), problem.prior
    if prior.flat.any() and likelihood.family.has_one_mode:
        start = require_mode(likelihood, prior, theta, start, problem.spread)
    return find_mode(likelihood, problem.density(theta), start, problem.tolerance)


def first_mode(problem: Problem, start: Array | None, theta: Array) -> FactorAt:
    """Return the factor at the mode for rough values of θ, searching from `start` if that works."""
    if start is not None:
        # Where a sample lacks some column's few rows, it can point to where the likelihood is flat.
        with suppress(SingularError, SeparationError):
            if not (found := _mode(problem, theta, start)).unconverged:
                return found
    return _mode(problem, theta, problem.origin)


def with_one_factor(problem: Problem, factor: Quadratic) -> Posterior:
    """Integrate over the prior's hyperparameters, as if the factor did not depend on them."""
    prior = problem.prior.without_parameters()
    return of_fixed_factor(factor, prior, problem.likelihood.layout, problem.moments.weight)


def _centre(posterior: Posterior, theta: Array) -> tuple[Array, bool]:
    """Return θ moved to its posterior mean, and whether it was within a third of an sd of that."""
    points = posterior.nodes.points
    mean, held = posterior.weights @ points, len(theta) - points.shape[1]
    near = (mean - theta[held:]) ** 2 <= posterior.weights @ (points - mean) ** 2 / 9
    return np.append(theta[:held], mean), bool(near.all())


def find_expansion(problem: Problem, mode: FactorAt, theta: Array) -> ExpansionPoint:
    """Expand again, nearer the posterior, until the distance to it no longer matters."""
    tolerance, heavy_tailed, remaining = problem.tolerance, bool(problem.prior.heavy_tailed), _MOVES
    while True:
        likelihood, factor = problem.likelihood.at(theta), mode.factor
        centre, centred = _centre(posterior := with_one_factor(problem, factor), theta)
        covariance = posterior.covariances.average(posterior.weights, problem.prior.size)
        if likelihood.family.has_closed_skew:
            skew = measure_skew(likelihood, factor, posterior.mean, covariance, problem.reported)
        else:
            skew = skew_by_differences(problem, posterior, factor, centre)
        exact = centred and tolerance == STRICT and not heavy_tailed
        # Next to Laplace's own error, which grows with the variance, more drift is harmless.
        negligible = max(_NEGLIGIBLE_DRIFT, 0.02 * min(skew.variance, 0.15) * likelihood.large)
        hopeless = not remaining or (heavy_tailed and skew.drift > 1)
        if skew.drift < negligible or exact or hopeless:
            return ExpansionPoint(mode, theta, tolerance, posterior, skew, covariance)
        start, theta = posterior.mean if skew.drift < 1 else factor.point, centre
        remaining -= 1
        del posterior, covariance  # with thousands of columns, these are most of the memory
        if heavy_tailed:
            mode = FactorAt(likelihood.expand(start))
        else:
            tolerance = STRICT if centred else tolerance
            reachable = max(tolerance, 1e-4 * likelihood.large)
            mode = find_mode(likelihood, problem.density(theta), start, reachable)
