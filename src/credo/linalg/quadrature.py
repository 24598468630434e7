"""Fixed points and weights for integrals."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from credo.arrays import Array, floats


@cache
def hermite(count: int) -> tuple[Array, Array]:
    """Points and weights for a mean over the standard normal."""
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return floats(points), floats(weights / weights.sum())


@cache
def legendre(count: int) -> tuple[Array, Array]:
    """Points and weights for an integral over [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return floats((points + 1) / 2), floats(weights / 2)


def even_cube(count: int, dimensions: int) -> Array:
    """Points that fill the unit cube evenly: multiples of the generalised golden ratio."""
    ratio = 2.0
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    steps = ratio ** -np.arange(1.0, dimensions + 1)
    points = 0.5 + np.arange(1, count + 1)[:, None] * steps
    return floats(points - np.floor(points))  # three times as fast as %


@cache
def even_normal(count: int, dimensions: int) -> Array:
    """Evenly spread standard normal points, with exact moments up to the third."""
    half = ndtri(even_cube(max(count // 2, 4 * dimensions), dimensions))
    points = np.concatenate([half, -half])
    values, vectors = np.linalg.eigh(points.T @ points / len(points))
    return floats(points @ (vectors / np.sqrt(values)) @ vectors.T)


def normal_rule(dimensions: int, widest: float) -> tuple[Array, Array]:
    """Points (a row each) and weights for a smooth function of normals, of up to this variance."""
    if dimensions > 2:
        points = even_normal(128, dimensions)
        return points, np.full(len(points), 1 / len(points))
    nodes, weights = hermite(4 if widest < 0.3 else 8 if widest < 2 else 20)
    at = np.array(list(np.ndindex((len(nodes),) * dimensions)), np.intp)
    return nodes[at], weights[at].prod(axis=1)
