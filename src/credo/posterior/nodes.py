"""A rule for integrals over the hyperparameters, and the smooth distribution that its points stand
for.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from credo.arrays import Array, Indices, floats
from credo.linalg.quadrature import even_cube

FINE_POINTS = 64  # in a cell


def _slopes(grid: Array, values: Array, count: int) -> Array:
    """Return the slope at each point of the polynomial through so many points around it."""
    count = min(len(grid), count)
    near = np.clip(np.arange(len(grid)) - count // 2, 0, len(grid) - count)[:, None] + np.arange(
        count
    )
    spans = np.ptp(grid[near], axis=1)
    powers = ((grid[near] - grid[:, None]) / spans[:, None])[..., None] ** np.arange(count)
    return floats(np.linalg.solve(powers, values[near, None])[:, 1, 0] / spans)


@dataclass(frozen=True, eq=False)
class Nodes:
    points: Array  # components x scales
    weights: Array  # the posterior mass of each
    log_cells: Array  # the log of the volume that each stands for
    widths: Array | None = None  # on a lattice, each cell's edges
    sds: Array | None = (
        None  # about a single point, if the hyperparameters were not integrated over
    )
    # Many points of equal weight, where the nodes are too few to show it.
    cloud: Array | None = None
    stencil: int = 5  # points that give a slope: a log sd's density falls too fast for three
    # If given, the cubics go through log(headroom + the fall in log density), which a cliff in the
    # density leaves smooth.
    headroom: float | None = 4.0

    @staticmethod
    def single(point: Array) -> "Nodes":
        return Nodes(point[None, :], np.ones(1), np.zeros(1))

    @cached_property
    def cdfs(self) -> list[tuple[Array, Array]]:
        """A fine table of the cdf on each axis of a lattice, from cubics through its
        log density.
        """
        return [self._cdf(axis) for axis in range(self.points.shape[1])]

    def _cdf(self, axis: int) -> tuple[Array, Array]:
        assert self.widths is not None
        grid, first, where = np.unique(self.points[:, axis], return_index=True, return_inverse=True)
        if len(grid) < 3:
            return grid[[0, -1]] + self.widths[first[[0, -1]], axis] * [-0.5, 0.5], np.array(
                [0.0, 1.0]
            )
        log_density = np.log(np.bincount(where, self.weights) / self.widths[first, axis])
        top = log_density.max() + (self.headroom or 0.0)
        values = -np.log(top - log_density) if self.headroom else log_density
        slopes, gaps = _slopes(grid, values, self.stencil), np.diff(grid)
        t = (np.arange(FINE_POINTS)[:, None] + 0.5) / FINE_POINTS
        left = (1 + 2 * t) * values[:-1] + t * gaps * slopes[:-1]
        right = (3 - 2 * t) * values[1:] - (1 - t) * gaps * slopes[1:]
        curve = (1 - t) ** 2 * left + t**2 * right
        curve = top - np.exp(-curve) if self.headroom else curve
        # A cliff makes a cubic overshoot.
        curve = np.minimum(curve, np.maximum(log_density[:-1], log_density[1:]) + 1)
        cumulative = np.cumsum((np.exp(curve - curve.max()) * gaps).T)
        return (grid[:-1] + (t + 0.5 / FINE_POINTS) * gaps).T.ravel(), cumulative / cumulative[-1]

    def _inside(self, components: Indices, uniform: Array) -> Array:
        """Along each axis, a cell takes its share of the smooth marginal."""
        inside = np.empty(uniform.shape)
        for axis, points in enumerate(self.points.T):
            where = np.unique(points, return_inverse=True)[1]
            masses, (grid, cdf), own = (
                np.bincount(where, self.weights),
                self.cdfs[axis],
                where[components],
            )
            inside[:, axis] = np.interp(
                np.cumsum(masses)[own] - (1 - uniform[:, axis]) * masses[own], cdf, grid
            )
        return inside

    @cached_property
    def _sharpening(self) -> Array:
        """The map that restores the correlations, which spreading each axis alone would blur."""
        count, size = self.points.shape
        places = np.tile((np.arange(16) + 0.5) / 16, count)[:, None].repeat(size, axis=1)
        inside = self._inside(np.arange(count).repeat(16), places).reshape(count, 16, size)
        exact, blurred = (
            np.atleast_2d(np.cov(p.T, aweights=self.weights, ddof=0))
            for p in (self.points, inside.mean(axis=1))
        )
        blurred += np.diag(self.weights @ inside.var(axis=1))
        # The marginals are right already.
        stretch = np.sqrt(blurred.diagonal() / (exact.diagonal() + 1e-300))
        values, vectors = linalg.eigh(exact * np.outer(stretch, stretch), blurred)
        return floats(vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T @ blurred)

    def spread(self, components: Indices, uniform: Array) -> Array:
        """Points at these places in their nodes' cells."""
        if self.cloud is not None:
            return self.cloud[(uniform[:, 0] * len(self.cloud)).astype(np.intp)]
        if self.widths is None:
            return self.points[components]
        if self.points.shape[1] == 1:
            return self._inside(components, uniform)
        centre = self.weights @ self.points
        return floats(centre + (self._inside(components, uniform) - centre) @ self._sharpening)

    def even_sample(self, count: int) -> Array:
        """Points of equal weight, evenly spread within the cells."""
        cells = np.searchsorted(np.cumsum(self.weights)[:-1], (np.arange(count) + 0.5) / count)
        return self.spread(cells, even_cube(count, self.points.shape[1]))


def peak(points: Array, log_densities: Array) -> Array:
    """Return where the parabola through the highest point and its neighbours peaks, by row."""
    at = np.clip(log_densities.argmax(axis=-1), 1, points.shape[-1] - 2)[..., None] + np.arange(
        -1, 2
    )
    x, y = (np.take_along_axis(own, at, -1).T for own in (points, log_densities))
    slopes, middles = np.diff(y, axis=0) / np.diff(x, axis=0), (x[1:] + x[:-1]) / 2
    share = slopes[0] / np.maximum(slopes[0] - slopes[1], 1e-300)
    return floats(middles[0] + np.clip(share, 0, 1) * (middles[1] - middles[0]))
