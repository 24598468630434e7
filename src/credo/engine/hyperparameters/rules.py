"""Integrals over the hyperparameters: a grid for one, a lattice for a few, or weighted points.

The trapezoid rule converges exponentially on smooth densities, so steps near one sd suffice.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from credo.arrays import Array, floats, log_sum_exp, slices
from credo.engine.hyperparameters.weighted_points import resampled, spread_like, weighted_points
from credo.errors import CredoError, NotConvergedError
from credo.posterior.nodes import Nodes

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
    ahead = curvature if stacked else None
    for step, drop in roomy + [_COARSE] * (size <= 3):
        if (found := _lattice(evaluate, mode, sds, step, drop, budget, ahead)) is not None:
            return found
    return _sampled(evaluate, mode, floats(np.linalg.inv(curvature)), budget, stacked)


def _likely_cells(
    sds: Array, spacing: Array, curvature: Array, drop: float
) -> list[tuple[int, ...]]:
    """Return the cells that a Gaussian would fill. `spacing` has the places on an axis, in sds."""
    reach = len(spacing) // 2
    cells = np.indices((len(spacing),) * len(sds)).reshape(len(sds), -1).T
    away = spacing[cells] * sds
    return list(map(tuple, (cells[np.vecdot(away @ curvature, away) < 2 * drop] - reach).tolist()))


def _lattice(
    evaluate: Evaluate[Payload],
    mode: Array,
    sds: Array,
    step: float,
    drop: float,
    budget: int,
    curvature: Array | None,
) -> Integral[Payload] | None:
    """Fill outward from the mode, a whole front in each call. Cells widen toward the tails.

    With a `curvature`, the first front is all that a Gaussian would fill.
    """
    stretch = _STRETCH if drop < _FINE[1] else _STRETCH / 4
    moves = np.concatenate([np.eye(len(mode), dtype=int), -np.eye(len(mode), dtype=int)])
    front, best, cells = [(0,) * len(mode)], -np.inf, list[Any]()
    if curvature is not None:
        front = _likely_cells(
            sds, np.sinh(stretch * step * np.arange(-4, 5)) / stretch, curvature, drop
        )
    seen = set(front)
    while front:
        if len(cells) + len(front) > budget:
            return None
        z = stretch * step * np.array(front)
        away, widths = sds * np.sinh(z) / stretch, sds * step * np.cosh(z)
        if np.abs(away).max() > 200:
            raise ImproperError
        values, payloads = zip(*evaluate(mode + away), strict=True)
        masses = np.array(values) + np.log(widths).sum(axis=1)
        cells += zip(masses, mode + away, widths, values, payloads, strict=True)
        best, order = max(best, masses.max()), np.argsort(-masses)
        heavy = np.array(front)[order[masses[order] > best - drop]]
        beside = map(tuple, (heavy[:, None] + moves).reshape(-1, len(mode)).tolist())
        seen.update(front := [cell for cell in dict.fromkeys(beside) if cell not in seen])
    _, points, sizes, values, payloads = zip(
        *(c for c in cells if c[0] > best - drop - 8), strict=True
    )
    edges = np.array(sizes)
    return *_nodes(np.array(points), np.array(values), np.log(edges).sum(axis=1), edges), list(
        payloads
    )


def _sampled(
    evaluate: Evaluate[Payload], mode: Array, covariance: Array, budget: int, stacked: Values | None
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
    points = spread_like(cloud, max(min(budget, _SAMPLED_NODES), 2 * len(mode) + 3))
    values, payloads = zip(*evaluate(points), strict=True)
    kept = np.flatnonzero(np.isfinite(values))
    weights = np.full(len(kept), 1 / len(kept))
    cells = np.log(weights) + found.log_integral - np.array(values)[kept]
    nodes = Nodes(points[kept], weights, cells, cloud=cloud)
    return nodes, found.log_integral, [payloads[at] for at in kept.tolist()]
