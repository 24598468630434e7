"""The mode of the hyperparameters' posterior, and its curvature there."""

from collections.abc import Callable

import numpy as np

from credo.arrays import Array
from credo.linalg.factorisation import FAILURES

_LONGEST_STEP = 2.5  # a twelvefold change in an sd


def find_peak(
    with_gradient: Callable[[Array], tuple[float, Array]], start: Array
) -> tuple[Array, Array]:
    """Newton's method. The curvature is the gradient's change over about half an sd."""

    def guarded(point: Array) -> tuple[float, Array | None]:
        try:
            return with_gradient(point)
        except FAILURES:
            return -np.inf, None

    point, curvature, steps = start, np.zeros((0, 0)), np.full(len(start), 0.1)
    value, gradient = with_gradient(start) if len(start) else (0.0, start)
    for _ in range(60 if len(start) else 0):
        rows = []
        for at, move in enumerate(np.diag(np.copysign(steps, gradient))):
            beside = guarded(point + move)[1]
            rows.append(
                move * 50 / move[at] ** 3 if beside is None else (gradient - beside) / move[at]
            )
        curvature = (np.array(rows) + np.array(rows).T) / 2
        sds = np.maximum(curvature.diagonal(), 0.25) ** -0.5
        # Away from the mode the density may be flat, or curve upward.
        values, vectors = np.linalg.eigh(curvature * np.outer(sds, sds))
        curvature = (vectors * np.maximum(np.abs(values), 0.05)) @ vectors.T / np.outer(sds, sds)
        step, wanted = np.linalg.solve(curvature, gradient), np.minimum(0.5 * sds, 0.3)
        if step @ gradient < 0.1 and (steps < 30 * wanted).all():
            return point + step, curvature
        step *= min(1.0, _LONGEST_STEP / max(np.abs(step).max(), 1e-12))
        for _ in range(5):
            reached, there = guarded(point + step)
            if reached > value and there is not None:
                point, value, gradient = point + step, reached, there
                break
            step /= 3
        else:
            if (steps < 3 * wanted).all():
                break
        steps = wanted
    return point, curvature  # the lattice climbs any way that is left
