"""With many rows, the data's factor changes little and smoothly with the family's parameters.

One pass gives it as a polynomial in their logs, and the integral over them reads no rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement
from operator import add

import numpy as np
import scipy  # it loads optimize, which is slow to import, on first use

from credo.arrays import Array, floats
from credo.engine.factors.newton import find_mode
from credo.engine.factors.skew import drift_excess
from credo.engine.hyperparameters.integrate import integrate
from credo.engine.hyperparameters.method import FactorAt, Method
from credo.engine.likelihood.coupling import Coupling
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import Problem
from credo.linalg.factorisation import FAILURES
from credo.linalg.quadratic import Normalised, Quadratic
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows

_STEP, _NARROW, _FAR, _MOVES = 0.02, 0.04, 0.06, 4  # the first three in a parameter's log
# The rows of a sample, which give a log parameter to about 0.01, and the most turns between fitting
# it and the coefficients.
_PEEKED, _TURNS = 20_000, 6


def _monomials(moves: Array) -> Array:
    """Return the monomials of up to the second degree along the last axis, and then the cubes."""
    padded = np.concatenate([np.ones((*moves.shape[:-1], 1)), moves], axis=-1)
    pairs = np.array(list(combinations_with_replacement(range(padded.shape[-1]), 2))).T
    return np.concatenate([padded[..., pairs[0]] * padded[..., pairs[1]], moves**3], axis=-1)


def _stencil(size: int) -> Array:
    """Return as many points as there are `_monomials`, starting with the centre."""
    axes = np.eye(size)
    mixed = [axes[a] + axes[b] for a in range(size) for b in range(a)]
    return _STEP * np.array([np.zeros(size), *axes, *-axes, *mixed, *(2 * axes)])


def some_rows(likelihood: Likelihood) -> Rows:
    if likelihood.samples:
        return likelihood.samples[-1]
    rows = likelihood.source.peek(
        lambda own: own[np.flatnonzero(own.repeats)[:: len(own) // _PEEKED + 1]]
    )
    return rows.reweighted(max(likelihood.row_count, 1) / len(rows))


def started_from_sample(problem: Problem) -> tuple[Problem, Array]:
    """Fit a sample of the rows, and return the problem with its parameters, and its
    coefficients.
    """
    prior, count, rows = problem.prior, problem.prior.parameters, some_rows(problem.likelihood)
    theta, point, thinning = prior.start, problem.origin, problem.likelihood.row_count / len(rows)
    sample, few = problem.likelihood.on_sample(rows), rows[:: len(rows) // _PEEKED + 1]
    # A sample has the weight of all rows but the noise of few: firm up the prior to match.
    narrow = problem.density(theta) * thinning
    held = narrow.precision.plus_diagonal(
        np.arange(prior.size), thinning * problem.spread**2 / 40 * prior.flat
    )
    narrow = replace(narrow, precision=held)

    def loss(logs: Array) -> float:
        family, whole = sample.family.at(logs), np.append(logs, theta[count:])
        each = family.kernel(a, few.outcomes) + family.constant(few.outcomes)
        total = few.repeats @ each / few.weight + prior.log_hyperprior(whole) / len(few)
        return -float(np.nan_to_num(total, nan=-1e9, neginf=-1e9))

    for _ in range(_TURNS):
        try:
            found = find_mode(sample.at(theta), narrow, point, thinning * prior.size).factor
        except FAILURES:  # the fit to all rows will name the columns, if it is so there too
            return problem, problem.origin
        point = (found + narrow).normalised.mean
        if not np.isfinite(sample.at(theta).gradient(point)[0]):
            point = found.point
        if not count:
            break
        a, before = sample.layout.predictor(few, point), theta[:count].copy()
        reach = [(value - 4, value + 4) for value in before]
        theta[:count] = scipy.optimize.minimize(
            loss, before, method="L-BFGS-B", bounds=reach, options={"gtol": 3e-4}
        ).x
        if np.abs(theta[:count] - before).max() < 0.3:
            break
    # A sample may overstep the limits of a link, which other rows would meet.
    limited = np.isfinite(sample.family.limits).any()
    return problem.starting_at(theta), problem.origin if limited else point


@dataclass(eq=False)
class _Table(Method):
    """Its columns are the value, the log of the curvature's size, and the gradient."""

    centre: Array
    table: Array  # a row for each monomial

    def _at(self, theta: Array) -> Array:
        return _monomials(theta[..., : len(self.centre)] - self.centre) @ self.table

    def multiple(self, theta: Array) -> Array:
        return np.exp(self._at(theta)[..., 1])

    def find(self, theta: Array, density: Quadratic, near: FactorAt, rough: bool) -> FactorAt:
        own, factor = self._at(theta), self.first.factor
        precision = factor.precision * self.multiple(theta)
        return FactorAt(Quadratic(factor.point, own[..., 0], own[..., 2:], precision))

    def expectation(
        self, theta: Array, found: FactorAt, posterior: Normalised, used: float
    ) -> Callable[[Array], Array]:
        step = posterior.mean - found.factor.point
        squares, here = step @ found.factor.precision.times(step) + used, self._at(theta)[1]

        def expected(points: Array) -> Array:
            own = self._at(points)
            return floats(own[:, 0] + own[:, 2:] @ step - np.exp(own[:, 1] - here) * squares / 2)

        return expected


def _curvature_size(likelihood: Likelihood, rows: Rows, a: Array, logs: Array) -> float:
    curvature = likelihood.family.at(logs).evaluate(a, rows.outcomes)[2]
    return float(np.log(np.abs(rows.repeats @ curvature.reshape(len(rows), -1)[:, 0])))


def expanded_in_parameters(
    likelihood: Likelihood, factor: Quadratic, centre: Array
) -> tuple[float, Array, Coupling]:
    """The value, parabolas and coupling of a factor taken at these logs of the parameters."""
    count, point, stencil = len(centre), factor.point, _stencil(len(centre))
    rows = some_rows(likelihood)[:5000]
    a = likelihood.layout.predictor(rows, point)
    sizes = [_curvature_size(likelihood, rows, a, centre + move) for move in stencil]
    found = np.column_stack([sizes, likelihood.by_parameters(point, centre + stencil)])
    table = floats(np.linalg.solve(_monomials(stencil), found))
    second = np.zeros((count, count))
    second[np.triu_indices(count)] = table[1 + count : -count, 1]
    own, mixed = second.diagonal(), np.triu(second, 1) + np.triu(second, 1).T
    linear = table[1 : 1 + count, 1] - mixed @ centre - 2 * own * centre
    constants = -own * centre**2 - linear * centre - centre * (mixed @ centre) / 2
    slopes = [Quadratic(point, 0.0, r[2:], factor.precision * r[0]) for r in table[1 : 1 + count]]
    if not likelihood.large:  # else the curvature's change is too slight to be worth two passes
        bare = replace(likelihood, summarised=None, coupling=None, uncoupled=None)
        for at, step in enumerate(_STEP * np.eye(count)):
            above, below = (
                bare.at(centre + move).expand(point).precision for move in (step, -step)
            )
            slopes[at] = replace(slopes[at], precision=(above + below * -1.0) * (0.5 / _STEP))
    base = reduce(
        add, (slope * -value for slope, value in zip(slopes, centre.tolist(), strict=True))
    )
    parabolas = np.column_stack([own, linear, constants])
    return float(table[0, 1]), parabolas, Coupling(centre, base, tuple(slopes), mixed)


def tabulated(
    problem: Problem, factor: Quadratic, theta: Array, skew: Array, drift: Array
) -> tuple[Posterior, Quadratic] | None:
    """Return the posterior and the best factor, from the factor at θ less its constant. `skew` and
    `drift` add to its gradient.

    None if the parameters are too uncertain for a polynomial.
    """
    likelihood, prior, count = problem.likelihood, problem.prior, problem.prior.parameters
    rows, stencil = some_rows(likelihood)[:5000], _stencil(count)
    a, centre, own = likelihood.layout.predictor(rows, factor.point), theta[:count], theta[:count]

    def size(logs: Array) -> float:
        return _curvature_size(likelihood, rows, a, logs)

    for _ in range(_MOVES):
        found = likelihood.by_parameters(factor.point, centre + stencil)
        sizes = np.array([size(centre + move) for move in stencil]) - size(own)
        rows_of_table = np.column_stack([found[:, 0], sizes, found[:, 1:] + skew + drift])
        table = floats(np.linalg.solve(_monomials(stencil), rows_of_table))
        second = np.zeros((count, count))
        second[np.triu_indices(count)] = -table[1 + count : -count, 0]
        if not np.isfinite(table).all() or np.linalg.eigvalsh(second + second.T)[0] < _NARROW**-2:
            return None
        data = _Table(FactorAt(factor), centre, table, weight=problem.moments.weight)
        posterior = integrate(data, prior, likelihood.layout, np.append(centre, theta[count:]))
        mean = posterior.weights @ posterior.nodes.points
        sds = np.sqrt(posterior.weights @ (posterior.parameters - mean[:count]) ** 2)
        best = data.find(mean, factor, data.first, False).factor
        if np.abs(mean[:count] - own).max() > _FAR:
            own = mean[:count]
            there, tolerance = likelihood.at(mean), min(problem.tolerance, 0.1)
            factor = find_mode(there, problem.density(mean), factor.point, tolerance).factor
            a, drift = likelihood.layout.predictor(rows, factor.point), 0 * drift
        elif ((mean[:count] - centre) ** 2 < (0.5 if count == 1 else 0.02) * sds).all():
            excess = drift_excess(drift, posterior.mean - factor.point)
            return replace(posterior, log_evidence=posterior.log_evidence - excess), best
        centre = mean[:count]
    return None
