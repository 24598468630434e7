"""The skew of a posterior, from differences of the likelihood's derivatives.

It serves any family and any design. The mean lies about S Φᵀ(third derivatives · V) / 2 from the
mode, where V is the covariance of a row's predictors (Tierney and Kadane, 1986).
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from credo.algebra.factorisation import Factorisation
from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats, slices
from credo.design.layout import Layout
from credo.design.rows import Rows, add
from credo.families.base import Family
from credo.inference.likelihood import Likelihood

_STEP = 0.1  # in a predictor's sds
_ROWS_A_COEFFICIENT = 100


class Bending(NamedTuple):
    """The last three have a value for each of some directions, which are an sd long."""

    gradient: Array  # add to the factor's, to move its mean to the posterior's
    drift: Array  # the part of that which comes from having expanded away from the mode
    missed: Array  # roughly, by Laplace's log evidence
    third: Array
    fourth: Array
    widening: Array  # how much the curvature's mean over the posterior differs from the mode's


def row_variances(layout: Layout, rows: Rows, factorisation: Factorisation) -> Array:
    """Rows x predictors x predictors, also where there is one."""
    variances = layout.design(rows).variances(factorisation)
    return variances.reshape(len(rows), layout.dimensions, layout.dimensions)


def _influential(rows: Rows, leverages: Array) -> tuple[Indices, Rows]:
    """A sample by leverage, weighted up. Every coefficient keeps about as many of its rows."""
    chances = np.minimum(_ROWS_A_COEFFICIENT * np.abs(rows.weigh(leverages)), 1.0)
    at = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
    return at, rows[at].reweighted(1 / chances[at])


def _of_rows(
    family: Family,
    layout: Layout,
    sampling: bool,
    points: Array,
    factorisation: Factorisation,
    directions: Array,
    rows: Rows,
) -> tuple[Array, ...]:
    size = layout.dimensions

    def derivatives(a: Array) -> tuple[Array, Array]:
        _, gradient, curvature = family.derivatives(a if size > 1 else a[:, 0], rows.outcomes)
        return gradient.reshape(-1, size), curvature.reshape(-1, size, size)

    both = layout.predictor(rows, points).reshape(len(rows), size, 2)
    variances, (gradient, curvature) = (
        row_variances(layout, rows, factorisation),
        derivatives(both[..., 0]),
    )
    if sampling:
        at, rows = _influential(rows, np.einsum("nab,nab->n", curvature, variances))
        both, variances, gradient, curvature = (
            v[at] for v in (both, variances, gradient, curvature)
        )
    design, a, move = layout.design(rows), both[..., 0], both[..., 1] - both[..., 0]
    drift = derivatives(a + move)[0] - gradient + (curvature @ move[..., None])[..., 0]
    skew, change = np.zeros(a.shape), np.zeros(curvature.shape)
    for axis, unit in enumerate(np.eye(size)):
        step = _STEP * np.sqrt(variances[:, axis, axis, None] + np.finfo(float).tiny)
        above, below = (derivatives(a + side * step * unit)[1] for side in (1, -1))
        skew -= ((above - below) @ variances[:, :, axis, None])[..., 0] / (2 * step)
        change += (above + below - 2 * curvature) / (2 * _STEP**2)

    def summed(per_row: Array) -> Array:
        return design.transposed_times(rows.weigh(per_row if size > 1 else per_row[:, 0]))

    missed = rows.repeats @ np.einsum("nab,nab->n", change, variances) / 4
    sums = np.zeros((3, directions.shape[1]))
    for part in slices(directions.shape[1], BLOCK_ELEMENTS // max(a.size, 1)) if len(rows) else ():
        moves = design.times(directions[:, part]).reshape(len(rows), size, -1)
        lines = (a[..., None] + t * moves for t in range(-2, 3))
        values = [
            rows.repeats @ family.kernel(v if size > 1 else v[:, 0], rows.outcomes[:, None])
            for v in lines
        ]
        sums[:2, part] = np.array([[-0.5, 1, 0, -1, 0.5], [1, -4, 6, -4, 1]]) @ values
        sums[2, part] = rows.repeats @ ((change @ moves) * moves).sum(axis=1)
    return summed(skew / 2 + drift), summed(drift), missed, *sums


def bending(
    likelihood: Likelihood,
    point: Array,
    mode: Array,
    factorisation: Factorisation,
    directions: Array | None = None,
) -> Bending:
    """For a likelihood that was expanded at `point`. `directions` has a column for each."""
    layout, family = likelihood.layout, likelihood.family
    directions = np.zeros((len(point), 0)) if directions is None else directions
    given = family, layout, likelihood.large, np.column_stack([point, mode]), factorisation
    of_rows = partial(_of_rows, *given, directions)
    step = max(8 * BLOCK_ELEMENTS // (layout.dimensions * (layout.width + layout.dimensions)), 4096)

    def visit(rows: Rows) -> tuple[Array, ...]:
        present = rows if rows.repeats.all() else rows[np.flatnonzero(rows.repeats)]
        whole = len(present) <= step or rows.groups
        parts = [present] if whole else (present[at] for at in slices(len(present), step))
        with np.errstate(all="ignore"):
            return reduce(add, map(of_rows, parts))

    return Bending(*map(floats, likelihood.source.reduce(visit)))
