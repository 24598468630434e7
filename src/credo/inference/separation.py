"""Find directions in which the likelihood rises for ever."""

from dataclasses import replace

import numpy as np

from credo.algebra.factorisation import (
    SingularError,
)
from credo.algebra.precision import Dense
from credo.algebra.quadratic import Quadratic
from credo.arrays import Array, Indices, Mask
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.errors import collecting_warnings
from credo.inference.likelihood import Likelihood
from credo.inference.methods.laplace import newton
from credo.terms.prior import Prior
from credo.terms.slopes import Uniform

_FAR = 1e3  # times a predictor, it turns each chance into nearly 0 or 1


class SeparationError(ArithmeticError):
    def __init__(self, coefficients: Indices) -> None:
        super().__init__(coefficients)
        self.coefficients = coefficients


def _runaway(
    likelihood: Likelihood, data: Quadratic, prior: Quadratic, spread: Array, free: Mask
) -> Indices:
    """The coefficients that keep moving at a point where Newton's method has nothing to gain.

    At a true mode the last step is nil. Under separation, it still moves the rows that it gains
    from by about 1. Weighing by that gain keeps an outlier, which any step moves far, out of it.
    """
    point, layout, family = data.point, likelihood.layout, likelihood.family
    step = (data + prior).normalised.mean - point

    def sums(rows: Rows) -> Array:
        curvature = family.derivatives(layout.predictor(rows, point), rows.outcomes)[2]
        moves = layout.design(rows).times(step).reshape(len(rows), layout.dimensions)
        curvature = curvature.reshape(len(rows), layout.dimensions, layout.dimensions)
        gains = rows.weigh(np.einsum("na,nab,nb->n", moves, curvature, moves))
        return np.array([gains.sum(), gains @ (moves**2).sum(axis=1)])

    gain, weighted_move = likelihood.source.reduce(sums)
    if weighted_move <= 0.005 * gain:
        return np.zeros(0, np.intp)
    sizes = np.abs(step[: len(spread)]) * spread * free
    slopes = sizes.copy()
    slopes[[at for at, *_ in layout.anchors]] = 0
    sizes = slopes if slopes.max(initial=0) > 1e-3 * sizes.max() else sizes
    order = np.argsort(-sizes)
    return order[: np.count_nonzero(sizes > 0.05 * sizes.max())]


def separating(likelihood: Likelihood, start: Array, spread: Array, free: Mask) -> Indices:
    """Which of the `free` coefficients would have no estimate without their prior."""
    faint = Dense(np.diag(np.where(free, 1e-13 * max(likelihood.row_count, 100), 1) * spread**2))
    prior = Quadratic(np.zeros(len(spread)), 0.0, np.zeros(len(spread)), faint)
    likelihood = replace(likelihood, retired=None)
    try:
        with collecting_warnings() as unconverged, np.errstate(invalid="ignore"):
            data = newton(likelihood, prior, start, 1e-4)
        if unconverged:  # a large next step then proves nothing
            return np.zeros(0, np.intp)
        return _runaway(likelihood, data, prior, spread, free)
    except SingularError:  # collinear columns, which have a warning of their own
        return np.zeros(0, np.intp)


def require_mode(
    likelihood: Likelihood, prior: Prior, scales: Array, start: Array, spread: Array
) -> Array:
    """Raise if a coefficient with a flat prior runs away. Returns a point near the mode.

    The intercept is set free for the test: through the column means, its prior would hold such
    a slope at a large and meaningless value.
    """
    layout, (first, *others) = likelihood.layout, prior.terms
    freed = replace(prior, terms=(Uniform(first.at), *others)) if layout.intercept else prior
    density = freed.at(scales, layout.shift)
    try:
        data = newton(likelihood, density, start, 1e-6)
    except SingularError:  # the fit itself will say so, if it is so under the real prior
        return start
    found = _runaway(likelihood, data, density, spread, freed.flat[: len(spread)])
    if prior.flat[found].any():
        raise SeparationError(found)
    return start if len(found) else data.point


def separated_with_levels(likelihood: Likelihood, posterior: Posterior) -> bool:
    """Whether, with the levels' effects, every row fits better the larger all coefficients are."""
    layout, family = likelihood.layout, likelihood.family

    def misfits(rows: Rows) -> float:
        a = _FAR * layout.predictor(rows, posterior.mean)
        with np.errstate(all="ignore"):
            logs = family.kernel(a, rows.outcomes) + family.constant(rows.outcomes)
        return float(rows.repeats @ ~(logs > -1))

    return not likelihood.source.reduce(misfits)
