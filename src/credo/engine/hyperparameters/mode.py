"""The mode of the hyperparameters' posterior, and its curvature there."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, floats
from credo.linalg.factorisation import FAILURES

_LONGEST_STEP = 2.5  # a twelvefold change in an sd


class Local(NamedTuple):
    """A log density near one point."""

    value: float
    gradient: Array
    curvature: Callable[[], Array]


# From a point, and the step along each axis over which to measure the curvature.
Measure = Callable[[Array, Array], Local]


def by_gradients(
    with_gradient: Callable[[Array], tuple[float, Array]], point: Array, steps: Array
) -> Local:
    value, gradient = with_gradient(point)

    def change(move: Array, at: int) -> Array:
        try:
            return floats((gradient - with_gradient(point + move)[1]) / move[at])
        except FAILURES:  # as if a wall stood there
            return floats(move * 50 / move[at] ** 3)

    def curvature() -> Array:
        rows = floats(list(map(change, np.diag(np.copysign(steps, gradient)), range(len(point)))))
        return (rows + rows.T) / 2

    return Local(value, gradient, curvature)


def by_differences(values: Callable[[Array], Array], point: Array, steps: Array) -> Local:
    size, moves = len(point), np.diag(steps)
    first, second = np.triu_indices(size, 1)
    moves = np.vstack([moves, moves[first] + moves[second]])
    found = values(point + np.vstack([0 * point, moves, -moves]))
    above, below = np.fmax(found[1:] - found[0], -1e6).reshape(2, -1)
    bends = -above - below
    curvature = np.diag(bends[:size])
    curvature[first, second] = curvature[second, first] = (
        bends[size:] - bends[first] - bends[second]
    ) / 2
    gradient = (above - below)[:size] / (2 * steps)
    return Local(float(found[0]), gradient, lambda: floats(curvature / np.outer(steps, steps)))


def find_peak(measure: Measure, start: Array, most_steps: int = 60) -> tuple[Array, Array]:
    """Newton's method. The curvature is measured over about half an sd."""
    if not len(start):
        return start, np.zeros((0, 0))
    point, steps = start, np.full(len(start), 0.1)
    here = measure(point, steps)
    for _ in range(most_steps):
        curvature = here.curvature()
        sds = np.maximum(curvature.diagonal(), 0.25) ** -0.5
        # Away from the mode the density may be flat, or curve upward.
        values, vectors = np.linalg.eigh(curvature * np.outer(sds, sds))
        curvature = (vectors * np.maximum(np.abs(values), 0.05)) @ vectors.T / np.outer(sds, sds)
        step, wanted = np.linalg.solve(curvature, here.gradient), np.minimum(0.5 * sds, 0.3)
        if step @ here.gradient < 0.1 and (steps < 30 * wanted).all():
            return point + step, curvature
        step *= min(1.0, _LONGEST_STEP / max(np.abs(step).max(), 1e-12))
        for _ in range(5):
            with suppress(*FAILURES):
                if (there := measure(point + step, wanted)).value > here.value:
                    point, here = point + step, there
                    break
            step /= 3
        else:
            if (steps < 3 * wanted).all():
                break
            here = measure(point, wanted)
        steps = wanted
    return point, curvature  # the lattice climbs any way that is left
