"""The mode of the posterior at given hyperparameters, by Newton's method.

The log likelihood's expansion there is the factor of Laplace's method (Bishop, 2006, section 4.4).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from credo.arrays import Array
from credo.engine.hyperparameters.method import FactorAt
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import STRICT
from credo.families.wrappers import Wrapper
from credo.linalg.factorisation import FAILURES
from credo.linalg.quadratic import Quadratic
from credo.rows.outcomes import Outcomes

_STALLED = 1e-5  # below this, a step that does not help is put down to rounding
_AT_SADDLE = 1e-6  # where the true curvature is indefinite, convergence is only linear
_BLOCKED_STEPS = 8  # in a row, each cut short by an impossible mean: the peak lies on that edge
_NEWTON_STEPS = 200  # separated data, the slowest case, need about 40


@dataclass(frozen=True, kw_only=True)
class _Absolute(Wrapper):
    """A family in which each row's curvature has the absolute values of its eigenvalues."""

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield from islice(own := self.inner.derivatives(a, outcomes), 2)
        if self.dimensions == 1:
            yield np.abs(next(own))
            return
        curvature = np.nan_to_num(next(own), posinf=0, neginf=0)
        sizes = np.sqrt(np.abs(curvature.diagonal(0, 1, 2)).mean(axis=0) + np.finfo(float).tiny)
        values, vectors = np.linalg.eigh(curvature / (units := np.outer(sizes, sizes)))
        yield (vectors * np.abs(values)[:, None]) @ vectors.mT * units


def concave(likelihood: Likelihood) -> Likelihood:
    """Return it with any negative curvature removed. Units of several rows have none."""
    family = likelihood.family
    return likelihood if family.unit_name else replace(likelihood, family=_Absolute(inner=family))


def improves(reached: float, value: float, promised: float) -> bool:
    """Whether a step gained a fair part of what its slope promised, give or take rounding."""
    return bool(reached >= value + 1e-4 * promised - 1e-13 * abs(value))


def _step(data: Quadratic, prior: Quadratic) -> tuple[float, Array, float]:
    """Return the log posterior's value, Newton's step, and its squared decrement."""
    joint = data + prior
    step = joint.precision.factorise().solve(joint.gradient)
    return joint.value, step, float(step @ joint.gradient)


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def find_mode(
    likelihood: Likelihood, prior: Quadratic, start: Array, tolerance: float = STRICT
) -> FactorAt:
    """Return the likelihood's expansion at a point whose next step is within the tolerance.

    Steps are damped. Where the Hessian is indefinite, they use the rows' absolute curvatures.
    """
    data, last, blocked = likelihood.expand(start), np.inf, 0
    has_edges = np.isfinite(likelihood.family.limits).any()
    for _ in range(_NEWTON_STEPS):
        point, enough = data.point, tolerance
        try:
            value, step, decrement = _step(data, prior)
        except FAILURES:
            if likelihood.family.unit_name:  # it is concave, and its rows have no own curvature
                raise
            data, enough = concave(likelihood).expand(point), _AT_SADDLE
            value, step, decrement = _step(data, prior)
        if decrement < enough or last <= decrement < _STALLED:
            return FactorAt(data)
        last, size = decrement, 1.0
        candidate = likelihood.expand(point + step)  # the whole step is usually taken
        reached = candidate.value
        blocked = blocked + 1 if has_edges and not np.isfinite(reached) else 0
        while size > 1e-14 and decrement > _STALLED:
            if improves(reached + prior.at(point + size * step).value, value, size * decrement):
                break
            size *= 0.5 if np.isfinite(reached) else 0.1
            reached = likelihood.gradient(point + size * step)[0]
        if size <= 1e-14 or (blocked > _BLOCKED_STEPS and size < 1e-3):
            break
        data = candidate if size == 1 else likelihood.expand(point + size * step)
    message = (
        f"Newton's method did not converge: it stopped {last**0.5:.2g} posterior sds from the "
        "mode. Use a narrower prior, and look for extreme values in the columns."
    )
    return FactorAt(data, unconverged=message)
