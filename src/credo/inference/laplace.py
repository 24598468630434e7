"""The mode, and the data's Gaussian factor there."""

from collections.abc import Callable

import numpy as np

from credo.arrays import Array
from credo.design.precision import Cholesky, Precision
from credo.design.quadratic import Quadratic
from credo.errors import warn
from credo.inference.likelihood import Likelihood

# Tolerances are squared Newton decrements: squared distances to the mode, in posterior sds.
STRICT = 1e-11
_STALLED = 1e-5
_NEWTON_STEPS, _GRADIENT_STEPS = 200, 25


def _improves(reached: float, value: float, promised: float) -> bool:
    return bool(reached >= value + 1e-4 * promised - 1e-13 * abs(value))


def newton(
    likelihood: Likelihood,
    prior: Quadratic,
    start: Array,
    tolerance: float = STRICT,
) -> Quadratic:
    """Damped Newton steps. The result is expanded where the next step is within the tolerance."""
    data, last = likelihood.expand(start), np.inf
    for _ in range(_NEWTON_STEPS):
        joint = data + prior
        point, value, gradient = joint.point, joint.value, joint.gradient
        step = joint.precision.factor().solve(gradient)
        del joint
        decrement = float(step @ gradient)
        if decrement < tolerance or last <= decrement < _STALLED:
            return data
        last, size = decrement, 1.0
        candidate: Quadratic | None = likelihood.expand(point + step)
        assert candidate is not None
        reached = candidate.value
        while size > 1e-14 and decrement > _STALLED:
            if _improves(reached + prior.at(point + size * step).value, value, size * decrement):
                break
            size, candidate = size * (0.5 if np.isfinite(reached) else 0.1), None
            reached = likelihood.slope(point + size * step)[0]
        if size <= 1e-14:
            break
        data = candidate or likelihood.expand(point + size * step)
    warn(
        f"Newton's method did not converge: it stopped {last**0.5:.2g} posterior sds from the "
        "mode. Use a firmer prior, and look for extreme values in the columns."
    )
    return data


def quasi_newton(
    likelihood: Likelihood,
    prior_near: Callable[[Array], Quadratic],
    start: Array,
    curvature: Precision,
    tolerance: float,
    contraction: float = 0.02,
) -> Array:
    """BFGS from a guess at the curvature, by gradient passes alone. It gives up if misled.

    The last step is taken unseen, since the caller's next pass looks at it anyway.
    `contraction` is how much the first step is expected to shrink the decrement.
    """
    prior = prior_near(start)
    guess: Cholesky = (curvature + prior.precision).factor()
    point, (value, gradient) = start, likelihood.slope(start)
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
            reached, new_gradient = likelihood.slope(point + step)
            after = prior.at(point + step)
            if _improves(reached + after.value, value + density.value, float(step @ ascent)):
                break
            step = step / 4
        else:
            break
        fall = ascent - new_gradient - after.gradient
        pairs += [(step, fall)] * (float(step @ fall) > 0)
        point, value, gradient, last = point + step, reached, new_gradient, decrement
        prior = prior_near(point)
    return point


def _bfgs_step(ascent: Array, guess: Cholesky, pairs: list[tuple[Array, Array]]) -> Array:
    if not pairs:
        return guess.solve(ascent)
    step, fall = pairs[-1]
    along = (step @ ascent) / (step @ fall)
    earlier = _bfgs_step(ascent - along * fall, guess, pairs[:-1])
    result: Array = earlier + step * (along - (fall @ earlier) / (step @ fall))
    return result


def warm_start(
    likelihood: Likelihood,
    prior_near: Callable[[Array], Quadratic],
    start: Array,
    tolerance: float,
    information: float,
) -> Array:
    """Near the mode of many rows: fit a sample, then let its curvature guide gradient passes."""
    sample = likelihood.sample
    if sample is None:
        return start
    thinning = likelihood.row_count / len(sample.source)  # type: ignore[arg-type]
    # The sample has the weight of all rows but the noise of few: firm up the prior to match.
    firm = prior_near(start) * thinning
    close = thinning * len(start) / 100
    point = quasi_newton(sample, lambda _: firm, start, sample.expand(start).precision, close)
    curvature = sample.expand(point).precision
    # A sample of m effective rows has a curvature whose squared error is about coefficients / m.
    contraction = 0.35 * len(start) * thinning / information
    return quasi_newton(likelihood, prior_near, point, curvature, 0.7 * tolerance, contraction)
