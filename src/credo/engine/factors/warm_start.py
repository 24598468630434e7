"""Get near the mode of many rows: fit a sample, then let its curvature guide gradient passes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credo.arrays import Array
from credo.engine.factors.newton import improves
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import Problem
from credo.linalg.factorisation import Factorisation, SingularError
from credo.linalg.precision import Precision
from credo.linalg.quadratic import Quadratic
from credo.rows.moments import Moments
from credo.rows.sources import Rows
from credo.terms.slopes import SHRINKAGE, Scaled

_GRADIENT_STEPS = 25  # after so many, Newton's method would have been cheaper
# The share of the decrement that a first step is expected to leave, if nothing better is known.
_USUAL_CONTRACTION = 0.02
# A column with under this share of its expected curvature has next to no rows in the sample.
_UNSEEN = 1e-3


def _bfgs_step(ascent: Array, guess: Factorisation, pairs: list[tuple[Array, Array]]) -> Array:
    if not pairs:
        return guess.solve(ascent)
    step, fall = pairs[-1]
    along = (step @ ascent) / (step @ fall)
    earlier = _bfgs_step(ascent - along * fall, guess, pairs[:-1])
    result: Array = earlier + step * (along - (fall @ earlier) / (step @ fall))
    return result


def _quasi_newton(
    likelihood: Likelihood,
    prior_near: Callable[[Array], Quadratic],
    start: Quadratic,
    tolerance: float,
    contraction: float = _USUAL_CONTRACTION,
) -> Array:
    """BFGS, by gradient passes alone. `start` has a guess for its precision. It gives up if misled.

    The last step is taken unseen, since the caller's next pass looks at it anyway.
    `contraction` is how much the first step is expected to shrink the decrement.
    """
    point, value, gradient = start.point, start.value, start.gradient
    prior = prior_near(point)
    guess = (start.precision + prior.precision).factorise()
    pairs: list[tuple[Array, Array]] = []
    last = np.inf
    for _ in range(_GRADIENT_STEPS):
        density = prior.at(point)
        ascent = gradient + density.gradient
        step = _bfgs_step(ascent, guess, pairs)
        decrement = float(step @ ascent)
        # Each step shrinks the decrement by about as much as the last one did.
        if decrement * min(2 * decrement / last if pairs else contraction, 1.0) < tolerance:
            return point + step
        for _ in range(3):
            reached, new_gradient = likelihood.gradient(point + step)
            after = prior.at(point + step)
            if improves(reached + after.value, value + density.value, float(step @ ascent)):
                break
            step = step / 4
        else:
            break
        fall = ascent - new_gradient - after.gradient
        if step @ fall > 0:
            pairs.append((step, fall))
        point, value, gradient, last = point + step, reached, new_gradient, decrement
        prior = prior_near(point)
    return point


class _TrackingPrior:
    """The prior at about the scale that given slopes suggest, which many rows pin down."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.theta = problem, problem.prior.start
        self.density = problem.density(self.theta)

    def __call__(self, point: Array) -> Quadratic:
        prior = self.problem.prior
        for term in prior.terms_of(Scaled):
            if term.multiplier != SHRINKAGE or not point[term.at].any():
                continue
            log_size = np.log(np.mean((point[term.at] / term.sd) ** 2)) / 2
            if abs(log_size - self.theta[prior.position[SHRINKAGE]]) > 0.05:
                self.theta[prior.position[SHRINKAGE]] = log_size
                self.density = self.problem.density(self.theta)
        return self.density


def _narrower(factor: Quadratic, diagonal: Array) -> Quadratic:
    return replace(
        factor, precision=factor.precision.plus_diagonal(np.arange(len(diagonal)), diagonal)
    )


def _fit_sample(problem: Problem, rows: Rows, point: Array) -> tuple[Array, Precision]:
    """The sample's mode, roughly, and its curvature at the point that it started from."""
    likelihood = problem.likelihood.at(problem.prior.start)
    sample, thinning = likelihood.on_sample(rows), likelihood.row_count / len(rows)
    start = sample.expand(point)
    # A sample has the weight of all rows but the noise of few: firm up the prior to match.
    narrow = problem.density(problem.prior.start) * thinning
    # A tenth of a row's worth, to hold a slope that has a flat prior and no rows in the sample.
    narrow = _narrower(narrow, thinning * problem.spread**2 / 40)
    return _quasi_newton(
        sample, lambda _: narrow, start, thinning * len(point) / 10
    ), start.precision


def _fit_samples(problem: Problem) -> tuple[Array, Precision] | None:
    """A point, and the curvature near it."""
    samples = problem.likelihood.samples
    try:
        # The first curvature is from far off, so the largest sample always has a second turn.
        return _fit_sample(
            problem, samples[-1], _fit_sample(problem, samples[0], problem.origin)[0]
        )
    except SingularError:  # the fit to all rows will name the columns, if it is so there too
        return None


def _with_unseen_columns(problem: Problem, start: Quadratic) -> Quadratic:
    """A column that the sample missed gets the curvature that its spread suggests."""
    usual = problem.information * problem.spread**2
    unseen = start.precision.diagonal() < _UNSEEN * usual
    return _narrower(start, unseen * usual) if unseen.any() else start


def head_start(problem: Problem, shift: Array) -> tuple[Quadratic, Moments] | None:
    """The first pass of `warm_start`, for a problem that knows only a sample's moments.

    The same pass measures all rows, about `shift`.
    """
    if (found := _fit_samples(problem)) is None:
        return None
    likelihood = problem.likelihood.at(problem.prior.start)
    value, gradient, moments = likelihood.gradient_and_moments(found[0], shift)
    return Quadratic(found[0], value, gradient, found[1]), moments


def warm_start(problem: Problem, start: Quadratic | None) -> tuple[Array | None, Array]:
    """Coefficients near the mode if there is a sample, and hyperparameters that suit them."""
    prior_near = _TrackingPrior(problem)
    likelihood = problem.likelihood.at(prior_near.theta)
    if start is None and likelihood.samples and (found := _fit_samples(problem)):
        start = Quadratic(found[0], *likelihood.gradient(found[0]), found[1])
    if start is None:
        return None, prior_near.theta
    start = _with_unseen_columns(problem, start)
    # A sample of m effective rows has a curvature whose squared error is about coefficients / m.
    thinning = likelihood.row_count / len(likelihood.samples[-1])
    contraction = 0.35 * len(start.point) * thinning / problem.information
    point = _quasi_newton(likelihood, prior_near, start, 0.7 * problem.tolerance, contraction)
    return point, prior_near.theta
