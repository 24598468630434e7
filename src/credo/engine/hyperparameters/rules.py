"""Integrals over the hyperparameters: a grid for one, a lattice for a few, even points for more.

The trapezoid rule converges exponentially on smooth densities, so steps near one sd suffice.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.special import logit

from credo.arrays import Array, floats, log_sum_exp
from credo.errors import CredoError, listing
from credo.linalg.quadrature import even_cube
from credo.posterior.nodes import Nodes

Payload = TypeVar("Payload")
# For a density that costs a fit at each point: from points to their log densities and fits.
Evaluate = Callable[[Array], Sequence[tuple[float, Payload]]]

# By the number of scales: the step in sds, and the fall in log density at which to stop.
_LATTICES = {1: (0.9, 10.0), 2: (1.1, 8.0), 3: (1.3, 7.0), 4: (1.5, 6.0)}
# The same for a scale that is cheap to evaluate, and for the last resort when few fits can be kept.
_FINE, _COARSE = (0.6, 20.0), (1.7, 3.0)
_STRETCH = 0.22  # cells widen as cosh(this × sds), so they are twice as wide six sds out
# In a log sd. Its density falls so fast on the right that wider steps would miss the edge.
_WIDEST_SD = 0.7
_ROUGH = 0.1  # in posterior sds
_EVENNESS = 0.4  # the error of even points, over that of random ones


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
    evaluate: Evaluate[Payload], mode: Array, curvature: Array, budget: int, fine: bool = False
) -> tuple[Nodes, float, list[Payload]]:
    """The nodes, the log integral and each node's fit. About `budget` fits can be kept."""
    size = len(mode)
    if not size:
        ((value, payload),) = evaluate(mode[None])
        return Nodes.single(mode), value, [payload]
    settings = [_FINE] * fine + [_LATTICES[size]] if size in _LATTICES else []
    roomy = [setting for setting in settings if budget > 6 * 3**size]
    sds = np.minimum(curvature.diagonal() ** -0.5, _WIDEST_SD)
    for step, drop in roomy + [_COARSE] * (size <= 3):
        if (found := _lattice(evaluate, mode, sds, step, drop, budget)) is not None:
            return found
    return even_points(evaluate, mode, floats(np.linalg.inv(curvature)), budget)


def _lattice(
    evaluate: Evaluate[Payload], mode: Array, sds: Array, step: float, drop: float, budget: int
) -> tuple[Nodes, float, list[Payload]] | None:
    """Fill outward from the mode, a whole front in each call. Cells widen toward the tails."""
    stretch = _STRETCH if drop < _FINE[1] else _STRETCH / 4
    moves = np.concatenate([np.eye(len(mode), dtype=int), -np.eye(len(mode), dtype=int)])
    front, best, cells = [(0,) * len(mode)], -np.inf, list[Any]()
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


def even_points(
    evaluate: Evaluate[Payload], centre: Array, covariance: Array, count: int
) -> tuple[Nodes, float, list[Payload]]:
    """Importance weights on evenly spread points with logistic tails, refitted twice."""
    for size in (count // 4, count // 3, count):
        uniform = even_cube(max(size // 2, 2 * len(centre)), len(centre))
        uniform = np.concatenate([uniform, 1 - uniform])
        root = 0.6 * np.linalg.cholesky(covariance)
        points = centre + logit(uniform) @ root.T
        log_proposal = np.log(uniform * (1 - uniform) / root.diagonal()).sum(axis=1)
        fits = evaluate(points)
        values = np.array([fit[0] for fit in fits])
        nodes, total = _nodes(points, values, -log_proposal - np.log(len(points)), None)
        effective = 1 / (nodes.weights**2).sum()
        trust = effective / (effective + 2 * len(centre))
        mean = nodes.weights @ points
        spread = ((points - mean).T * nodes.weights) @ (points - mean)
        centre = trust * mean + (1 - trust) * centre
        covariance = trust * spread + (1 - trust) * covariance
    kept = np.flatnonzero(nodes.weights > 1e-7)
    nodes = _nodes(points[kept], values[kept], nodes.log_cells[kept], None)[0]
    return nodes, total, [fits[at][1] for at in kept.tolist()]


def roughness(nodes: Nodes, reported: Mapping[str, Array]) -> str:
    """Return a message if even points are too few, by the error of an interval's tail mass."""
    weights, errors = nodes.weights, dict[str, float]()
    even = nodes.widths is None and nodes.cloud is None and len(weights) > 1
    for name, values in reported.items() if even else ():
        order, sd = np.argsort(values), np.sqrt(weights @ (values - weights @ values) ** 2)
        for tail in (0.025, 0.975):
            low, end, high = np.interp(
                tail + np.array([-0.015, 0, 0.015]), np.cumsum(weights[order]), values[order]
            )
            error = np.linalg.norm(weights * ((values < end) - tail)) * (high - low) / 0.03 / sd
            errors[name] = max(errors.get(name, 0.0), _EVENNESS * float(error))
    if not (rough := [name for name, error in errors.items() if error > _ROUGH]):
        return ""
    return (
        f"With {nodes.points.shape[1]} variance parameters, the interval limits of "
        f"{listing(rough)} may be off by about {max(errors.values()):.1f} sd. Fewer group or "
        "smooth terms, or narrower priors on their sds, make them finer."
    )
