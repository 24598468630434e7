"""Integrals over the unknown scales: a grid for one, a lattice for a few, even points for more.

The trapezoid rule converges exponentially on smooth densities, so steps near one sd suffice.
"""

import heapq
from collections.abc import Callable
from itertools import combinations
from math import cosh, log, prod, sinh
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import logit

from credo.arrays import Array, floats, log_sum_exp
from credo.distributions.posterior import Nodes
from credo.errors import ApproximationWarning, CredoError, warn
from credo.quadrature import even_cube

Payload = TypeVar("Payload")

# By the number of scales: the step in sds, and the fall in log density at which to stop.
_LATTICES = {1: (0.9, 10.0), 2: (1.1, 8.0), 3: (1.4, 6.5), 4: (1.65, 5.0)}
_FINE, _COARSE = (0.6, 20.0), (1.7, 3.0)
_STRETCH = 0.22
_WIDEST_SD = 0.7
_EVEN_POINTS = 1200

_IMPROPER = (
    "The posterior of the unknown scales does not level off, so it has no finite integral. "
    "Give the noise and the slopes proper priors, or add rows."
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
        bend = np.abs(values[core - 1] - 2 * values[core] + values[core + 1]).max()
        if bend < sharpest:
            widths = np.full((len(kept), 1), step)
            return _nodes(grid[kept, None], values[kept], np.log(widths[:, 0]), widths)
        low, high = grid[kept[0] - 1], grid[kept[-1] + 1]
        finer = max(1.15 * (bend / sharpest) ** 0.5, 1.5) if bend < 200 * sharpest else 16
        count = int((kept[-1] - kept[0] + 2) * finer) + 2
    raise CredoError(_IMPROPER)


class _Cell(NamedTuple, Generic[Payload]):
    point: Array
    widths: tuple[float, ...]
    log_density: float
    log_mass: float
    payload: Payload


class Integral(Generic[Payload]):
    """For a density that costs a fit at each point. `evaluate` returns the log and that fit."""

    def __init__(self, evaluate: Callable[[Array], tuple[float, Payload]], start: Array) -> None:
        self.evaluate = evaluate
        self.mode, self.bend = self._find_mode(start) if len(start) else (start, np.zeros((0, 0)))

    def _find_mode(self, start: Array) -> tuple[Array, Array]:
        """Newton's method by differences, with steps as wide as the density itself."""

        def density(point: Array) -> float:
            return self.evaluate(point)[0]

        point, value, steps = start, density(start), np.full(len(start), 0.1)
        for _ in range(60):
            moves = np.diag(steps)
            up, down = (np.array([density(point + s * move) for move in moves]) for s in (1, -1))
            up, down = (np.where(np.isfinite(side), side, value - 50) for side in (up, down))
            gradient, bend = (up - down) / 2, np.diag(2 * value - up - down)
            for a, b in combinations(range(len(point)), 2):
                both = max(density(point + moves[a] + moves[b]), value - 1e3 - abs(gradient).sum())
                bend[a, b] = bend[b, a] = up[a] + up[b] - both - value
            sharpness = np.maximum(bend.diagonal() / steps**2, 0.25)
            unit = sharpness**-0.5
            values, vectors = np.linalg.eigh(bend * np.outer(unit / steps, unit / steps))
            bend = (vectors * np.maximum(np.abs(values), 0.05)) @ vectors.T / np.outer(unit, unit)
            step = np.linalg.solve(bend, gradient / steps)
            wanted = np.minimum(0.5 * unit, 0.3)
            if step @ bend @ step < 0.1 and (steps < 30 * wanted).all():
                return point + step, bend
            step *= min(1.0, 2.5 / max(np.abs(step).max(), 1e-12))
            for _ in range(5):
                if (reached := density(point + step)) > value:
                    point, value = point + step, reached
                    break
                step /= 3
            else:
                if (steps < 3 * wanted).all():
                    break
            steps = wanted
        return point, bend  # the lattice climbs any way that is left

    def rule(self, budget: int, fine: bool = False) -> tuple[Nodes, float, list[Payload]]:
        """The nodes, the log integral and each node's fit. About `budget` fits can be kept."""
        size = len(self.mode)
        if not size:
            value, payload = self.evaluate(self.mode)
            return Nodes.single(self.mode), value, [payload]
        settings = [_FINE] * fine + [_LATTICES[size]] if size in _LATTICES else []
        roomy = [setting for setting in settings if budget > 6 * 3**size]
        for step, drop in roomy + [_COARSE] * (size <= 3):
            if (found := self._lattice(step, drop, budget)) is not None:
                return found
        return self._even_points(min(budget, _EVEN_POINTS))

    def _lattice(
        self, step: float, drop: float, budget: int
    ) -> tuple[Nodes, float, list[Payload]] | None:
        """Fill outward from the mode, the heaviest cell first. Cells widen toward the tails."""
        sd = np.minimum(self.bend.diagonal() ** -0.5, _WIDEST_SD).tolist()
        stretch = _STRETCH if drop < _FINE[1] else _STRETCH / 4

        def place(unit: float, count: int) -> tuple[float, float]:
            z = stretch * step * count
            return unit * sinh(z) / stretch, unit * step * cosh(z)

        origin = (0,) * len(sd)
        queue, seen, best = [(0.0, origin)], {origin}, -np.inf
        cells: list[_Cell[Payload]] = []
        while (queue and -queue[0][0] > best - drop) or not cells:
            if len(cells) > budget:
                return None
            index = heapq.heappop(queue)[1]
            away, widths = zip(*map(place, sd, index), strict=True)
            if max(map(abs, away)) > 200:
                raise CredoError(_IMPROPER)
            point = self.mode + away
            value, payload = self.evaluate(point)
            mass = value + log(prod(widths))
            cells.append(_Cell(point, widths, value, mass, payload))
            best = max(best, mass)
            for axis in range(len(sd)):
                for move in (-1, 1):
                    neighbour = (*index[:axis], index[axis] + move, *index[axis + 1 :])
                    if neighbour not in seen and mass > best - drop:
                        seen.add(neighbour)
                        heapq.heappush(queue, (-mass, neighbour))
        kept = (cell for cell in cells if cell.log_mass > best - drop - 8)
        points, sizes, values, _, payloads = zip(*kept, strict=True)
        edges = np.array(sizes)
        nodes, total = _nodes(np.array(points), np.array(values), np.log(edges).sum(axis=1), edges)
        return nodes, total, list(payloads)

    def _even_points(self, count: int) -> tuple[Nodes, float, list[Payload]]:
        """Importance weights on evenly spread points with logistic tails, refitted twice."""
        centre, covariance = self.mode, floats(np.linalg.inv(self.bend))
        for size in (count // 4, count // 3, count):
            uniform = even_cube(max(size // 2, 2 * len(centre)), len(centre))
            uniform = np.concatenate([uniform, 1 - uniform])
            root = 0.6 * np.linalg.cholesky(covariance)
            points = centre + logit(uniform) @ root.T
            log_proposal = np.log(uniform * (1 - uniform) / root.diagonal()).sum(axis=1)
            fits = [self.evaluate(point) for point in points]
            values = np.array([fit[0] for fit in fits])
            nodes, total = _nodes(points, values, -log_proposal - np.log(len(points)), None)
            effective = 1 / (nodes.weights**2).sum()
            trust = effective / (effective + 2 * len(centre))
            mean = nodes.weights @ points
            spread = ((points - mean).T * nodes.weights) @ (points - mean)
            centre = trust * mean + (1 - trust) * centre
            covariance = trust * spread + (1 - trust) * covariance
        if effective < 100:
            warn(
                ApproximationWarning,
                f"The integral over {len(centre)} unknown scales rests on {effective:.0f} "
                "effective points, so the scales' summaries are good to only "
                f"{effective**-0.5:.1f} sd. Use fewer group or smooth terms, or firmer priors on "
                "their sds.",
            )
        kept = np.flatnonzero(nodes.weights > 1e-7)
        nodes = _nodes(points[kept], values[kept], nodes.log_cells[kept], None)[0]
        return nodes, total, [fits[at][1] for at in kept]
