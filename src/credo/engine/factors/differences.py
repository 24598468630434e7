"""The skew of a posterior in any family and any design, from differences of the likelihood."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats, slices
from credo.engine.factors.errors import (
    LAPLACE_WIDENING,
    Errors,
    hyperparameter_error,
    limit_error,
    watched,
    wide_node,
)
from credo.engine.factors.newton import find_mode
from credo.engine.factors.skew import Skew
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import Problem
from credo.families.base import SKEW_STEP, Family
from credo.families.conditional import Conditional
from credo.linalg.factorisation import Factorisation
from credo.linalg.quadratic import Normalised, Quadratic
from credo.posterior.posterior import Posterior
from credo.rows.layout import Layout
from credo.rows.sources import Rows, add
from credo.rows.units import within_units

_ROWS_A_COEFFICIENT = 100  # of a sample by leverage, whose error in a mean is then under 0.01 sd
_UNCERTAIN_LOG = 0.2  # the sd of a parameter's log, from which the skew may differ along its range


class _Sums(NamedTuple):
    """Sums over the rows. The last three have a value for each of some directions, an sd long."""

    gradient: Array  # as in `Skew`
    drift_gradient: Array
    leverage: Array
    drift: Array  # the change in the leverages, from the point of expansion to the mode
    missed: Array  # roughly, by Laplace's log evidence
    third: Array  # derivative
    fourth: Array
    widening: Array  # how much the curvature's mean over the posterior differs from the mode's


def _influential(rows: Rows, leverages: Array) -> tuple[Indices, Rows]:
    """Return a sample by leverage, weighted up.

    Every coefficient keeps about as many of its rows.
    """
    chances = np.minimum(_ROWS_A_COEFFICIENT * np.abs(rows.weigh(leverages)), 1.0)
    at = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
    return at, rows[at].reweighted(1 / chances[at])


def _along_lines(family: Family, rows: Rows, a: Array, moves: Array) -> Array:
    """Return the log likelihood's third and fourth derivatives along each of the moves."""
    lines = (a[..., None] + t * moves for t in range(-2, 3))
    values = [rows.repeats @ family.kernel(line, rows.outcomes[:, None]) for line in lines]
    return floats(np.array([[-0.5, 1, 0, -1, 0.5], [1, -4, 6, -4, 1]]) @ values)


def _of_rows(
    family: Family,
    layout: Layout,
    sampling: bool,
    points: Array,
    factorisation: Factorisation,
    directions: Array | None,
    rows: Rows,
) -> tuple[Array, ...]:
    size = layout.dimensions

    def matrices(values: Array) -> Array:
        return values.reshape(-1, size, size)

    def traces(curvature: Array) -> Array:
        return floats(np.einsum("nab,nab->n", matrices(curvature), matrices(variances)))

    a, at_mode = np.moveaxis(layout.predictor(rows, points), -1, 0)
    variances = layout.design(rows).variances(factorisation)
    _, gradient, curvature = family.evaluate(a, rows.outcomes)
    if sampling:
        at, rows = _influential(rows, traces(curvature))
        a, at_mode, variances = a[at], at_mode[at], variances[at]
        gradient, curvature = gradient[at], curvature[at]
    design, outcomes = layout.design(rows), rows.outcomes
    value, *there = family.evaluate(at_mode, outcomes, 1 if directions is None else 2)
    expected = matrices(curvature) @ (at_mode - a).reshape(-1, size, 1)
    each = family.skew(a, outcomes, gradient, curvature, variances) / 2
    gradients = [each, there[0] - gradient + expected.reshape(a.shape)]
    gradients = [design.transposed_times(rows.weigh(own)) for own in gradients]
    if directions is None:
        return tuple(gradients)
    change = np.zeros(curvature.shape)
    for axis, unit in enumerate(np.eye(size)):
        step = (SKEW_STEP * np.sqrt(matrices(variances)[:, axis, axis, None]) * unit).reshape(
            a.shape
        )
        above, below = (family.evaluate(a + side * step, outcomes)[2] for side in (1, -1))
        change += (above + below - 2 * curvature) / (2 * SKEW_STEP**2)
    along = np.zeros((3, directions.shape[1]))
    for part in slices(directions.shape[1], BLOCK_ELEMENTS // max(a.size, 1)) if len(rows) else ():
        moves = design.times(directions[:, part])
        along[:2, part] = _along_lines(family, rows, a, moves)
        moves = moves.reshape(len(rows), size, -1)
        along[2, part] = rows.repeats @ ((matrices(change) @ moves) * moves).sum(axis=1)
    drift = np.where(np.isfinite(value), np.abs(traces(there[1] - curvature)), np.inf)
    totals = [np.abs(traces(curvature)), drift, traces(change) / 4] @ rows.repeats
    return *gradients, *totals, *along


def _of_units(
    family: Conditional,
    layout: Layout,
    points: Array,
    factorisation: Factorisation,
    directions: Array | None,
    rows: Rows,
) -> tuple[Array, ...]:
    """As `_of_rows`, where the rows of a unit are not independent.

    The differences are then taken along each axis of the posterior, for all rows at once.
    """
    assert rows.units is not None
    design, outcomes, units = layout.design(rows), rows.outcomes, rows.units
    a, at_mode = layout.predictor(rows, points).T
    _, gradient, curvature = family.evaluate(a, outcomes)
    root, step, weights = (
        factorisation.head.root,
        BLOCK_ELEMENTS // len(rows),
        rows.weigh(curvature),
    )
    variances, each, change = np.zeros((3, len(rows)))
    for part in slices(len(root), step):
        moves = within_units(units, design.times(root[:, part]), weights)
        variances += np.vecdot(moves, moves)
        for side in (SKEW_STEP, -SKEW_STEP):
            _, slopes, bends = family.evaluate(a[:, None] + side * moves, outcomes[:, None])
            each += (slopes - gradient[:, None]).sum(axis=1) / (2 * SKEW_STEP**2)
            change += (bends - curvature[:, None]).sum(axis=1) / (2 * SKEW_STEP**2)
    _, *there = family.evaluate(at_mode, outcomes)
    expected = family.curvature(a, outcomes)((at_mode - a)[:, None])[:, 0]
    gradients = [each, there[0] - gradient + expected]
    gradients = [design.transposed_times(rows.weigh(own)) for own in gradients]
    if directions is None:
        return tuple(gradients)
    along = np.zeros((3, directions.shape[1]))
    for part in slices(directions.shape[1], step):
        moves = within_units(units, design.times(directions[:, part]), weights)
        along[:2, part] = _along_lines(family, rows, a, moves)
        along[2, part] = rows.weigh(change) @ moves**2 / np.maximum(weights @ moves**2, 1)
    totals = (variances * [curvature, np.abs(there[1] - curvature), change / 4]) @ rows.repeats
    return *gradients, *totals, *along


def _summed(
    likelihood: Likelihood, point: Array, posterior: Normalised, directions: Array | None = None
) -> list[Array]:
    """Sum over the rows of a likelihood that was expanded at `point`.

    `directions` has a column for each.
    """
    layout, points = likelihood.layout, np.column_stack([point, posterior.mean])
    if isinstance(family := likelihood.family, Conditional):
        of_units = partial(_of_units, family, layout, points, posterior.factorisation, directions)
        with np.errstate(all="ignore"):
            return list(map(floats, likelihood.source.reduce(of_units)))
    given = family, layout, likelihood.large, points, posterior.factorisation
    of_rows = partial(_of_rows, *given, directions)
    step = max(8 * BLOCK_ELEMENTS // (layout.dimensions * (layout.width + layout.dimensions)), 4096)

    def visit(rows: Rows) -> tuple[Array, ...]:
        present = rows if rows.repeats.all() else rows[np.flatnonzero(rows.repeats)]
        whole = len(present) <= step or rows.groups
        parts = [present] if whole else (present[at] for at in slices(len(present), step))
        with np.errstate(all="ignore"):
            return reduce(add, map(of_rows, parts))

    return list(map(floats, likelihood.source.reduce(visit)))


def within_reason(gradient: Array, posterior: Normalised) -> tuple[Array, float]:
    """Return it cut to a move of one sd, past which no expansion can tell; and its move before."""
    gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
    moves = posterior.factorisation.solve(gradient) ** 2 / posterior.factorisation.variances
    return gradient / max(size := float(np.sqrt(moves.max())), 1.0), size


def mean_correction(likelihood: Likelihood, point: Array, posterior: Normalised) -> Array:
    """Return the sum of the two gradients of `Skew`."""
    return within_reason(floats(sum(_summed(likelihood, point, posterior))), posterior)[0]


def skew_by_differences(
    problem: Problem, posterior: Posterior, factor: Quadratic, theta: Array
) -> Skew:
    """Return the skew at this value of θ, along the coefficients that the summary reports."""
    one = (factor + problem.density(theta)).normalised
    directions = watched(posterior, problem.reported)
    if problem.prior.is_dense:  # a prediction far out, where all slopes push one way
        extreme = factor.precision.times(posterior.layout.slopes_of(one.mean))
        directions = np.column_stack([extreme, directions])
    moves = one.factorisation.solve(directions)
    moves /= np.sqrt((directions * moves).sum(axis=0) + np.finfo(float).tiny)
    sums = _Sums._make(_summed(problem.likelihood.at(theta), factor.point, one, moves))
    with np.errstate(all="ignore"):
        asymmetry, widening = limit_error(sums.third, sums.fourth), np.abs(sums.widening)
        # Laplace's evidence misses this for each latent coefficient (Shun and McCullagh, 1995).
        missed = np.abs(sums.fourth / 8 + 5 * sums.third**2 / 24) / 2
        errors = Errors.of(
            posterior,
            asymmetry + LAPLACE_WIDENING * widening,
            hyperparameter_error(posterior, missed),
        )
        sizes = [2 * widening.max(), (sums.drift / (sums.leverage + 1e-300)) ** 2, asymmetry.max()]
    variance, drift, worst = np.nan_to_num(sizes, nan=np.inf, posinf=np.inf).tolist()
    (gradient, size), stale = (within_reason(own, one) for own in sums[:2])
    return Skew(gradient, stale[0], size, variance, drift, worst, errors, float(sums.missed))


def _outer_nodes(posterior: Posterior) -> Iterator[int]:
    """Yield the heaviest node toward each limit of each uncertain parameter of the family."""
    weights = posterior.weights
    for logs in posterior.parameters.T:
        sd = np.sqrt(weights @ (gaps := logs - weights @ logs) ** 2)
        for side in (1, -1) if sd > _UNCERTAIN_LOG else ():
            yield int((weights * (side * gaps > 0.8 * sd)).argmax())


def laplace_errors(problem: Problem, posterior: Posterior, start: Array) -> Errors:
    """Return the errors of corrected Laplace, at the values of θ where they are the largest."""

    def measured(node: int) -> Skew:
        theta = posterior.nodes.points[node]
        own = find_mode(problem.likelihood.at(theta), problem.density(theta), start, 1e-4)
        return skew_by_differences(problem, posterior, own.factor, theta)

    found = [measured(node) for node in {wide_node(posterior), *_outer_nodes(posterior)}]
    # An error in the evidence that changes with the family's parameters tilts their posterior.
    tilt = np.nan_to_num(np.ptp([skew.missed for skew in found]), nan=np.inf, posinf=np.inf)
    return Errors(*np.max([(0.0, 0.0, tilt), *(skew.errors for skew in found)], axis=0).tolist())
