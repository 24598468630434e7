"""Integrals over the hyperparameters: a grid for one, a lattice for a few, or weighted points.

The trapezoid rule converges exponentially on smooth densities, so steps near one sd suffice.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from credo.arrays import Array, Indices, floats, log_sum_exp, slices
from credo.engine.hyperparameters.weighted_points import resampled, spread_like, weighted_points
from credo.errors import CredoError, NotConvergedError
from credo.posterior.nodes import Nodes
from credo.terms.prior import Prior

Payload = TypeVar("Payload")
# For a density that costs a fit at each point: from points to their log densities and fits.
Evaluate = Callable[[Array], Sequence[tuple[float, Payload]]]
Values = Callable[[Array], Array]
Integral = tuple[Nodes, float, list[Payload]]  # the nodes, the log integral and each node's fit

# By the number of scales: the step in sds, and the fall in log density at which to stop.
_LATTICES = {1: (0.9, 10.0), 2: (1.1, 8.0), 3: (1.3, 7.0), 4: (1.5, 6.0)}
MOST_ON_LATTICE = max(_LATTICES)
# The same for a scale that is cheap to evaluate, and for the last resort when few fits can be kept.
_FINE, _COARSE = (0.6, 20.0), (1.7, 3.0)
_STRETCH = 0.22  # cells widen as cosh(this × sds), so they are twice as wide six sds out
# In a log sd. Its density falls so fast on the right that wider steps would miss the edge.
_WIDEST_SD = 0.7
# Where an sd may be zero, that edge is a cliff. From this sd of its log, the cells above the mode
# narrow, by up to this share.
_LOOSE_SD, _NARROWING = 0.2, 0.5
# Further falls in log mass, past the one at which a lattice stops growing. All cells within the
# first are kept, and a few within the second.
_NEGLIGIBLE, _CLIFF = 8.0, 40.0
_LIKELY_REACH = 4  # cells on each side of the mode, among which the first front is chosen
_CELLS_AN_AXIS = 2**14  # more than any budget, so that each cell has a number of its own
# Effective points. Independent ones would give a 95% limit to 0.03 sd, or at worst to 0.085.
_WANTED_POINTS, _FEWEST_POINTS, _MOST_POINTS = 8000, 1000, 200_000
CLOUD = 8192  # points of equal weight that are kept to show the posterior of θ
_SAMPLED_NODES = 256


class ImproperError(CredoError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "The posterior of the hyperparameters does not level off, so it has no finite "
            "integral. Give the noise and the slopes proper priors, or add rows."
        )


def _nodes(
    points: Array, log_densities: Array, log_cells: Array, widths: Array | None
) -> tuple[Nodes, float]:
    log_masses = log_densities + log_cells
    total = float(log_sum_exp(log_masses))
    weights = np.exp(log_masses - total)
    return Nodes(points, weights / weights.sum(), log_cells, widths), total


def scan(
    log_density: Callable[[Array], Array], low: float, high: float, fine: bool = True
) -> tuple[Nodes, float]:
    """For one scale whose density is cheap on a whole grid. It sees every mode in the range."""
    drop, widest, sharpest = (26.0, 0.35, 0.4) if fine else (12.0, 0.5, 1.0)
    count = int((high - low) / widest) + 2
    for _ in range(40):
        step = (high - low) / (count - 1)
        grid = low + step * np.arange(count)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            values = log_density(grid)
        fall = np.fmax.reduce(values) - values
        kept = np.flatnonzero(fall < drop)
        if not len(kept) or count > 2**16:
            break
        if kept[0] == 0 or kept[-1] == count - 1:
            reach = (high - low) / 2
            low, high = low - reach * (kept[0] == 0), high + reach * (kept[-1] == count - 1)
            count *= 2
            if high - low > 600:
                break
            continue
        core = np.flatnonzero(fall < 4)
        curvature = np.abs(values[core - 1] - 2 * values[core] + values[core + 1]).max()
        if curvature < sharpest:
            widths = np.full((len(kept), 1), step)
            return _nodes(grid[kept, None], values[kept], np.log(widths[:, 0]), widths)
        low, high = grid[kept[0] - 1], grid[kept[-1] + 1]
        finer = max(1.15 * (curvature / sharpest) ** 0.5, 1.5) if curvature < 200 * sharpest else 16
        count = int((kept[-1] - kept[0] + 2) * finer) + 2
    raise ImproperError


def best_rule(
    evaluate: Evaluate[Payload],
    mode: Array,
    curvature: Array,
    prior: Prior,
    budget: int,
    fine: bool = False,
    stacked: Values | None = None,
) -> Integral[Payload]:
    """The nodes, the log integral and each node's fit. About `budget` fits can be kept.

    `stacked` gives log densities alone, if many cost little more than one.
    """
    size = len(mode)
    if not size:
        ((value, payload),) = evaluate(mode[None])
        return Nodes.single(mode), value, [payload]
    settings = [_FINE] * fine + [_LATTICES[size]] if size in _LATTICES else []
    roomy = [setting for setting in settings if budget > 6 * 3**size]
    sds = np.minimum(curvature.diagonal() ** -0.5, _WIDEST_SD)
    narrowing = _NARROWING * prior.is_sd * np.clip(sds / _LOOSE_SD - 1, 0, 1)
    for step, drop in roomy + [_COARSE] * (size <= 3):
        axes = _Axes(sds, narrowing, step, _STRETCH if drop < _FINE[1] else _STRETCH / 4)
        first = axes.likely_cells(curvature, drop) if stacked else np.zeros((1, size), np.intp)
        if (found := _lattice(evaluate, mode, axes, first, drop, budget)) is not None:
            return found
    return _sampled(evaluate, mode, floats(np.linalg.inv(curvature)), prior, budget, stacked)


class _Axes(NamedTuple):
    """Where a lattice's cells lie. They widen toward the tails, but narrow above a loose sd."""

    sds: Array
    narrowing: Array
    step: float
    stretch: float

    def at(self, cells: Indices) -> tuple[Array, Array]:
        """Return the cells' offsets from the mode, and their widths."""
        z = self.step * cells
        offsets = np.sinh(self.stretch * z) / self.stretch
        offsets -= self.narrowing * (np.logaddexp(0, z + 1) - np.logaddexp(0, 1))
        widths = np.cosh(self.stretch * z) - self.narrowing * expit(z + 1)
        return self.sds * offsets, self.sds * self.step * widths

    def likely_cells(self, curvature: Array, drop: float) -> Indices:
        """Return the cells that a Gaussian would fill."""
        size = len(self.sds)
        cells = np.indices((2 * _LIKELY_REACH + 1,) * size).reshape(size, -1).T - _LIKELY_REACH
        away = self.at(cells)[0]
        return cells.compress(np.vecdot(away @ curvature, away) < 2 * drop, axis=0)


def _lattice(
    evaluate: Evaluate[Payload], mode: Array, axes: _Axes, front: Indices, drop: float, budget: int
) -> Integral[Payload] | None:
    """Fill outward from the first `front` of cells, a whole front in each call."""
    size, best = len(mode), -np.inf
    moves = np.vstack([np.eye(size, dtype=np.intp), -np.eye(size, dtype=np.intp)])
    strides = _CELLS_AN_AXIS ** np.arange(size)
    seen, fronts, payloads = set((front @ strides).tolist()), [], list[Payload]()
    while len(front):
        if len(seen) > budget:
            return None
        away, widths = axes.at(front)
        if np.abs(away).max() > 200:
            raise ImproperError
        values, fits = zip(*evaluate(mode + away), strict=True)
        masses = values + np.log(widths).sum(axis=1)
        fronts.append((masses, mode + away, widths, values))
        payloads += fits
        best, order = max(best, masses.max()), np.argsort(-masses)
        beside = (front[order[masses[order] > best - drop], None] + moves).reshape(-1, size)
        new = {key: at for at, key in enumerate((beside @ strides).tolist()) if key not in seen}
        seen.update(new)
        front = beside[list(new.values())]
    masses, points, widths, logs = map(np.concatenate, zip(*fronts, strict=True))
    is_kept, order = masses > best - drop - _NEGLIGIBLE, np.argsort(-masses)
    for along in points[order].T:  # the heaviest cell at each place shows where a cliff lies
        is_kept[order[np.unique(along, return_index=True)[1]]] = True
    kept = np.flatnonzero(is_kept & (masses > best - drop - _CLIFF))
    nodes = _nodes(points[kept], logs[kept], np.log(widths[kept]).sum(axis=1), widths[kept])
    return *nodes, [payloads[at] for at in kept.tolist()]


def _sampled(
    evaluate: Evaluate[Payload],
    mode: Array,
    covariance: Array,
    prior: Prior,
    budget: int,
    stacked: Values | None,
) -> Integral[Payload]:
    """Many weighted points give the posterior of θ. A few that spread like them are the nodes."""

    def log_density(points: Array) -> Array:
        parts = (points[part] for part in slices(len(points), budget))
        return floats([value for part in parts for value, _ in evaluate(part)])

    found = weighted_points(stacked or log_density, mode, covariance, _WANTED_POINTS, _MOST_POINTS)
    if not found.effective >= _FEWEST_POINTS:
        raise NotConvergedError(
            f"The integral over the {len(mode)} variance parameters did not converge, because the "
            "data say too little about them. Use fewer group or smooth terms, write (x || g) to "
            "drop the correlations, or give their sds narrower priors."
        )
    cloud = resampled(found.points, found.weights, CLOUD)
    points = spread_like(cloud, max(min(budget, _SAMPLED_NODES), 2 * len(mode) + 3), prior)
    values, payloads = zip(*evaluate(points), strict=True)
    kept = np.flatnonzero(np.isfinite(values))
    weights = np.full(len(kept), 1 / len(kept))
    cells = np.log(weights) + found.log_integral - np.array(values)[kept]
    nodes = Nodes(points[kept], weights, cells, cloud=cloud)
    return nodes, found.log_integral, [payloads[at] for at in kept.tolist()]
