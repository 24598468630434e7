"""Laplace's method: the Gaussian with the posterior's mode and curvature (Bishop, 2006, 4.4).

The data's factor is the log likelihood's expansion at the mode, with precision Σ curvature φφᵀ.
"""

import numpy as np

from credo.algebra.quadratic import Quadratic
from credo.arrays import Array
from credo.errors import Unconverged, warn
from credo.inference.likelihood import Likelihood

# Tolerances are squared Newton decrements: squared distances to the mode, in posterior sds.
STRICT = 1e-11
_STALLED = 1e-5
_NEWTON_STEPS = 200


def improves(reached: float, value: float, promised: float) -> bool:
    """Whether a step gained a fair part of what its slope promised, give or take rounding."""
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
        step = joint.precision.factorise().solve(gradient)
        del joint
        decrement = float(step @ gradient)
        if decrement < tolerance or last <= decrement < _STALLED:
            return data
        last, size = decrement, 1.0
        candidate = likelihood.expand(point + step)  # the whole step is usually taken
        reached = candidate.value
        while size > 1e-14 and decrement > _STALLED:
            if improves(reached + prior.at(point + size * step).value, value, size * decrement):
                break
            size *= 0.5 if np.isfinite(reached) else 0.1
            reached = likelihood.gradient(point + size * step)[0]
        if size <= 1e-14:
            break
        data = candidate if size == 1 else likelihood.expand(point + size * step)
    warn(
        Unconverged,
        f"Newton's method did not converge: it stopped {last**0.5:.2g} posterior sds from the "
        "mode. Use a narrower prior, and look for extreme values in the columns.",
    )
    return data
