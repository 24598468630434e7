"""Find directions in which the likelihood rises for ever."""

from dataclasses import replace

import numpy as np

from credo.arrays import Array, Indices, Mask
from credo.engine.factors.newton import find_mode
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import Problem
from credo.linalg.factorisation import SingularError
from credo.linalg.precision import Dense
from credo.linalg.quadratic import Quadratic
from credo.posterior.posterior import Posterior
from credo.rows.layout import WithoutGroups
from credo.rows.sources import Rows
from credo.rows.units import within_units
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
        curvature = family.evaluate(layout.predictor(rows, point), rows.outcomes)[2]
        moves = layout.design(rows).times(step).reshape(len(rows), layout.dimensions)
        if rows.units is not None:  # a move that a whole unit shares changes nothing
            moves = within_units(rows.units, moves, rows.weigh(curvature))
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


def separating_columns(problem: Problem, theta: Array, start: Array) -> Indices:
    """Return the coefficients that would have no estimate without their prior.

    Columns that separate the outcomes on their own do so whatever any group effects are.
    """
    likelihood, spread = problem.likelihood.at(theta), problem.spread
    layout, free = likelihood.layout, ~problem.prior.where(lambda term: term.latent)[: len(spread)]
    if problem.moments.observations <= 2 * layout.width or likelihood.summarised is not None:
        return np.zeros(0, np.intp)  # so few rows always separate, and a summary hides its rows
    if not problem.prior.is_dense:
        bare = WithoutGroups(layout.intercept, layout.shift, layout.predictors, layout.roles)
        likelihood, start = replace(likelihood, layout=bare), start[: len(spread)]
    faint = Dense(np.diag(np.where(free, 1e-13 * max(likelihood.row_count, 100), 1) * spread**2))
    prior = Quadratic(np.zeros(len(spread)), 0.0, np.zeros(len(spread)), faint)
    try:
        data, _, unconverged = find_mode(likelihood, prior, start, 1e-4)
        if unconverged:  # a large next step then proves nothing
            return np.zeros(0, np.intp)
        return _runaway(likelihood, data, prior, spread, free)
    except SingularError:  # collinear columns, which have a warning of their own
        return np.zeros(0, np.intp)


def require_mode(
    likelihood: Likelihood, prior: Prior, theta: Array, start: Array, spread: Array
) -> Array:
    """Raise if a coefficient with a flat prior runs away. Returns a point near the mode.

    The intercept is set free for the test: through the column means, its prior would hold such
    a slope at a large and meaningless value.
    """
    layout, (first, *others) = likelihood.layout, prior.terms
    freed = replace(prior, terms=(Uniform(first.at), *others)) if layout.intercept else prior
    density = freed.at(theta, layout.shift)
    try:
        data = find_mode(likelihood, density, start, 1e-6).factor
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
