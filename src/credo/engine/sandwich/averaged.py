"""A row's derivatives, averaged over the uncertain effect of its level.

At the posterior mean it is the average gradient that balances the prior. The gradient at the mean
itself is off by as much as a small group's whole contribution.

Where a level's effect is very uncertain it is also skewed: the rows rule out one side of it. A
normal would put weight on that side, where the gradient is large. So the average is taken over the
row's likelihood times a normal, and the normal is chosen to give the posterior's mean and variance.
Under EP, that normal is the row's cavity.
"""

import numpy as np

from credo.arrays import Array, floats, slices
from credo.families.base import Family
from credo.rows.outcomes import Outcomes

_NEARLY_NORMAL_SD = 0.4  # in the family's `width`; up to this, three Hermite points are enough
_REACH, _SPACING = 5.0, 0.8  # of the grid: in sds, and at most in the family's `width`
_GRID_SIZES = np.array([13, 25, 49, 97, 193])
_CELLS = 2**16  # rows x points x predictors, few enough to stay in the processor's cache
_STEPS, _CONVERGED = 30, 1e-4  # of Newton's method, and the error of the moments that ends it


def _matched(log_likelihood: Array, grid: Array) -> Array:
    """Return weights on the grid with the mean 0 and the variance 1, for each row.

    They are the likelihood times exp(h z + k z²). Newton's method finds h and k, of which the
    log of the weights' total is a convex function.
    """
    powers = grid[:, None] ** np.arange(5)
    natural = np.tile([0.0, -0.5], (len(log_likelihood), 1))
    for _ in range(_STEPS):
        logs = log_likelihood + natural @ powers[:, 1:3].T
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        total, *moments = (weights @ powers).T
        mean, square, third, fourth = moments / total
        if not (np.abs(mean) + np.abs(square - 1) > _CONVERGED).any():
            break
        own, cross, other = square - mean**2, third - mean * square, fourth - square**2
        step = (
            np.stack(
                [cross * (square - 1) - other * mean, cross * mean - own * (square - 1)], axis=1
            )
            / (own * other - cross**2 + 1e-12)[:, None]
        )
        natural += step / np.maximum(np.abs(step) @ [0.5, 2.0], 1)[:, None]
    return floats(weights / total[:, None])


def _on_grid(
    family: Family, a: Array, outcomes: Outcomes, at: int, sds: Array, points: int
) -> tuple[Array, Array]:
    """Return the mean gradient, and the curvature of the Gaussian that stands for the row."""
    (count, size), grid = a.shape, np.linspace(-_REACH, _REACH, points)
    spread = a.repeat(points, axis=0)
    spread[:, at] += np.outer(sds, grid).ravel()
    value, gradient, curvature = family.evaluate(
        spread if size > 1 else spread[:, 0], outcomes[np.arange(count).repeat(points)]
    )
    weights = _matched(value.reshape(count, points), grid)[:, None]
    gradient, curvature = (
        np.where(weights.mT > 0, part.reshape(count, points, -1), 0.0)
        for part in (gradient, curvature)
    )
    mean, slope = weights @ gradient, (weights * grid) @ gradient
    # Louis's (1982) identity, less the part of the gradient's variance that the effect explains.
    unexplained = gradient - mean - grid[:, None] * slope
    curvature = (weights @ curvature).reshape(count, size, size)
    return mean[:, 0], curvature - (weights * unexplained.mT) @ unexplained


def changes(
    family: Family, a: Array, outcomes: Outcomes, at: int, sds: Array, found: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Return how the gradients and curvatures `found` at `a` change, if one predictor has `sds`."""
    (gradient, curvature), step = found, np.zeros(found[0].shape)
    step[:, at] = np.sqrt(3) * sds
    sides = (family.gradient(a + sign * step.reshape(a.shape), outcomes) for sign in (1, -1))
    of_gradient = (floats(sum(sides)).reshape(gradient.shape) - 2 * gradient) / 6
    of_curvature, widths = np.zeros(curvature.shape), sds / family.width
    wide = np.flatnonzero(widths > _NEARLY_NORMAL_SD)
    sizes = _GRID_SIZES[_GRID_SIZES[:-1].searchsorted(2 * _REACH * widths[wide] / _SPACING)]
    for points in np.unique(sizes).tolist():
        rows = wide[sizes == points]
        for part in slices(len(rows), max(_CELLS // (points * gradient.shape[1]), 1)):
            own = rows[part]
            averaged = _on_grid(
                family, a.reshape(gradient.shape)[own], outcomes[own], at, sds[own], points
            )
            of_gradient[own] = averaged[0] - gradient[own]
            of_curvature[own] = averaged[1] - curvature[own]
    # Under a link with limits, a row's range may hold impossible values.
    possible = np.isfinite(of_gradient).all(axis=1) & np.isfinite(of_curvature).all(axis=(1, 2))
    of_gradient[~possible], of_curvature[~possible] = 0.0, 0.0
    return of_gradient, of_curvature
