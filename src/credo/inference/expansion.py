"""One factor for all values of the scales: Laplace's, expanded near their posterior."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from credo.algebra.factorisation import (
    SingularError,
)
from credo.algebra.quadratic import Quadratic
from credo.arrays import Array
from credo.distributions.posterior import Posterior
from credo.errors import collecting_warnings
from credo.inference.methods import laplace
from credo.inference.methods.correction import Skew, measure_skew
from credo.inference.problem import Problem
from credo.inference.scales.driver import of_fixed_factor
from credo.inference.separation import SeparationError, require_mode
from credo.inference.warm_start import warm_start

_NEGLIGIBLE_DRIFT = 3e-4
_MOVES = 5


class ExpansionPoint(NamedTuple):
    scales: Array
    tolerance: float  # to which the mode was found
    factor: Quadratic
    posterior: Posterior  # with the factor frozen
    skew: Skew
    covariance: Array


def _mode(problem: Problem, scales: Array, start: Array) -> Quadratic:
    likelihood, prior = problem.likelihood.at(scales), problem.prior
    if prior.flat.any():
        start = require_mode(likelihood, prior, scales, start, problem.spread)
    return laplace.newton(likelihood, problem.density(scales), start, problem.tolerance)


def first_mode(problem: Problem, head_start: Quadratic | None) -> tuple[Quadratic, Array]:
    """The data's factor at the mode for rough values of the scales, and those values."""
    start, scales = warm_start(problem, head_start)
    if start is not None:
        # Where a sample lacks some column's few rows, it can point to where the likelihood is flat.
        with suppress(SingularError, SeparationError), collecting_warnings() as trouble:
            factor = _mode(problem, scales, start)
            if not trouble:
                return factor, scales
    return _mode(problem, scales, problem.origin), scales


def frozen(problem: Problem, factor: Quadratic) -> Posterior:
    """Integrate over the prior's scales, as if the factor did not depend on them."""
    return of_fixed_factor(
        factor,
        problem.prior.without_parameters(),
        problem.likelihood.layout,
        problem.moments.weight,
    )


def _centre(posterior: Posterior, scales: Array) -> tuple[Array, bool]:
    """The scales moved to their posterior mean, and whether they were within a third of an sd."""
    points = posterior.nodes.points
    mean, held = posterior.weights @ points, len(scales) - points.shape[1]
    near = (mean - scales[held:]) ** 2 <= posterior.weights @ (points - mean) ** 2 / 9
    return np.append(scales[:held], mean), bool(near.all())


def find_expansion(problem: Problem, head_start: Quadratic | None) -> ExpansionPoint:
    """Expand again, nearer the posterior, until the distance to it no longer matters."""
    (factor, scales), tolerance = first_mode(problem, head_start), problem.tolerance
    heavy_tailed, remaining = bool(problem.prior.heavy_tailed), _MOVES
    while True:
        likelihood, posterior = problem.likelihood.at(scales), frozen(problem, factor)
        (centre, centred), covariance = (
            _centre(posterior, scales),
            posterior.covariances.average(posterior.weights, problem.prior.size),
        )
        skew = measure_skew(likelihood, factor, posterior.mean, covariance, problem.reported)
        exact = centred and tolerance == laplace.STRICT and not heavy_tailed
        # Next to Laplace's own error, which grows with the variance, more drift is harmless.
        negligible = max(_NEGLIGIBLE_DRIFT, 0.02 * min(skew.variance, 0.15) * likelihood.large)
        hopeless = not remaining or (heavy_tailed and skew.drift > 1)
        if skew.drift < negligible or exact or hopeless:
            return ExpansionPoint(scales, tolerance, factor, posterior, skew, covariance)
        start, scales = posterior.mean if skew.drift < 1 else factor.point, centre
        remaining -= 1
        del posterior, covariance  # with thousands of columns, these are most of the memory
        if heavy_tailed:
            factor = likelihood.expand(start)
        else:
            tolerance = laplace.STRICT if centred else tolerance
            reachable = max(tolerance, 1e-4 * likelihood.large)
            factor = laplace.newton(likelihood, problem.density(scales), start, reachable)
