"""An integral over many hyperparameters, or costly ones, from few fits.

A stand-in for the log density gives the hyperparameters' own posterior and the evidence. A few
points that spread like it become the components, and their true densities test it. Where it errs,
kriging through further true values corrects it.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from credo.arrays import Array, floats, log_sum_exp
from credo.engine.hyperparameters.kriging import Function, kriged
from credo.engine.hyperparameters.rules import CLOUD, Evaluate, Integral, Payload
from credo.engine.hyperparameters.stand_in import Slopes, find_stand_in, star
from credo.engine.hyperparameters.weighted_points import resampled, spread_like, weighted_points
from credo.linalg.quadrature import even_normal
from credo.posterior.nodes import Nodes
from credo.terms.prior import Prior

# From an integral to the number of nodes that it needs; from None to the number for any posterior.
Counted = Callable[[Integral[Any] | None], int]

_SOUND = 0.2  # the error in a log density that moves interval limits by up to 0.1 sd
_MOST_KNOWN = 4000  # values and slopes, whose kriging then takes seconds
_TELLING_FALL = 10.0  # in the log density, past which a point says little about the bulk
_ATTEMPTS = 5  # at nodes that agree with the kriging; two are usually enough
_STRETCH = 1.2  # of the cloud, for new points to reach a tail that the kriging makes too light


class Effort(Enum):
    LEAST = auto()  # fits are costly, so those along the axes may serve as the nodes
    USUAL = auto()  # the stand-in is corrected only if the nodes show that it errs
    FULL = auto()  # few rows leave θ skewed, so the stand-in is always corrected


class Design(NamedTuple):
    """A cheap log density of θ, and points of equal weight that follow it."""

    log_density: Callable[[Array], Array]
    cloud: Array
    log_integral: float
    is_kriged: bool = False

    @staticmethod
    def of(
        log_density: Function, centre: Array, covariance: Array, wanted: int = CLOUD
    ) -> "Design | None":
        found = weighted_points(log_density, centre, covariance, wanted, 8 * wanted)
        if not found.effective > wanted / 8:
            return None
        cloud = resampled(found.points, found.weights, CLOUD)
        return Design(log_density, cloud, found.log_integral)

    def nodes(self, evaluate: Evaluate[Payload], count: int) -> tuple[Integral[Payload], float]:
        """Return so many nodes, and the sd of the cheap log density's error at them."""
        points = spread_like(self.cloud, count)
        values, payloads = zip(*evaluate(points), strict=True)
        errors = np.nan_to_num(np.array(values) - self.log_density(points), neginf=-1e3)
        log_weights = errors - log_sum_exp(errors)
        total = self.log_integral + float(log_sum_exp(errors)) - np.log(count)
        cells = log_weights + total - np.array(values)
        plain = Nodes(points, np.full(count, 1 / count), cells, cloud=self.cloud)
        if (error := float(errors.std())) > _SOUND:
            return (plain, total, []), error
        return (reweighted(plain, np.exp(log_weights)), total, list(payloads)), error


class _Known:
    """The true values and gradients so far."""

    def __init__(self, slopes: Slopes, prior: Prior) -> None:
        self._slopes, self.prior, self.found = slopes, prior, list[tuple[Array, float, Array]]()

    def slopes(self, point: Array) -> tuple[float, Array, Array]:
        found = self._slopes(point)
        self.found.append((point, *found[:2]))
        return found

    def design(self, cloud: Array, is_final: bool = False) -> Design | None:
        """Return the design through them. `cloud` is a guess at its own."""
        points, values, gradients = map(np.array, zip(*self.found, strict=True))
        if not np.isfinite(values).any():
            return None
        kept = values > values.max() - _TELLING_FALL - points.shape[1]
        log_density = kriged(self.prior, points[kept], values[kept], gradients[kept], cloud)
        spread, wanted = np.atleast_2d(np.cov(cloud.T)), CLOUD if is_final else CLOUD // 6
        design = Design.of(log_density, cloud.mean(axis=0), spread, wanted)
        return design and design._replace(is_kriged=True)


def _learned(known: _Known, cloud: Array) -> Design | None:
    """Add true values until the kriging foretells the next ones, out into its tails."""
    size, random = cloud.shape[1], np.random.default_rng(len(known.found))
    design = known.design(cloud)
    while design and len(known.found) < min(_MOST_KNOWN / (size + 1), 20 * size**2 + 20):
        cloud, centre = design.cloud, np.median(design.cloud, axis=0)
        outermost = cloud.argsort(axis=0)[[CLOUD // 50, -CLOUD // 200]].ravel()
        others = cloud[random.choice(CLOUD, max(4, len(known.found) // 4 - 2 * size), False)]
        points = np.vstack([cloud[outermost], centre + _STRETCH * (others - centre)])
        true, foretold = floats([known.slopes(at)[0] for at in points]), design.log_density(points)
        if not (fitted := np.isfinite(true)).any():
            return None
        true, foretold = true[fitted], foretold[fitted]
        # An error matters less where both densities are far below those of most of the cloud.
        low = np.quantile(design.log_density(cloud[::8]), 0.1)
        shares = np.exp(np.minimum(np.maximum(true, foretold) - low, 0) / 2)
        errors = np.maximum(true - foretold, -3)
        error = np.sqrt(np.mean((shares * (errors - np.average(errors, weights=shares))) ** 2))
        better = known.design(cloud, error < _SOUND)
        if better and error < _SOUND:
            return better
        design = better or design
    return None


def _with_nodes(
    known: _Known, design: Design | None, evaluate: Evaluate[Payload], count: int, counted: Counted
) -> Integral[Payload] | None:
    """Return the design's integral, once it is right at its nodes and has enough of them."""
    for _ in range(_ATTEMPTS):
        if design is None:
            break
        result, error = design.nodes(evaluate, count)
        if error > (_SOUND if design.is_kriged else _SOUND / 2):
            design = _learned(known, design.cloud)
        elif (wanted := counted(result)) > count:
            count = wanted
        else:
            return result
    return None


def designed_near(
    slopes: Slopes, evaluate: Evaluate[Payload], prior: Prior, cloud: Array, count: int
) -> Integral[Payload] | None:
    """Return the integral with so many nodes, given a cloud from a similar posterior of θ."""
    known, centre = _Known(slopes, prior), cloud.mean(axis=0)
    for point in spread_like(cloud, 2 * len(centre) + 3):
        known.slopes(centre + _STRETCH * (point - centre))
    return _with_nodes(known, _learned(known, cloud), evaluate, count, lambda _: count)


def designed(
    slopes: Slopes,
    evaluate: Evaluate[Payload],
    prior: Prior,
    start: Array,
    effort: Effort,
    counted: Counted,
) -> Integral[Payload] | None:
    """Return None if no stand-in serves."""
    known, count = _Known(slopes, prior), 2 * len(start) + 3
    if (found := find_stand_in(known.slopes, start)) is None:
        return None
    stand_in, covariance = found
    design = None if effort is Effort.FULL else Design.of(stand_in, stand_in.centre, covariance)
    if design and effort is Effort.LEAST and (ends := star(stand_in, design.cloud)):
        points, weights = ends
        values, payloads = zip(*evaluate(points), strict=True)
        cells = np.log(weights) + design.log_integral - np.array(values)
        result = (
            Nodes(points, weights, cells, cloud=design.cloud),
            design.log_integral,
            list(payloads),
        )
        if (count := counted(result)) <= len(points):
            return result
    if design is None:
        normal = even_normal(CLOUD, len(start)) @ np.linalg.cholesky(covariance).T
        design, count = _learned(known, stand_in.centre + normal), max(count, counted(None))
    return _with_nodes(known, design, evaluate, count, counted)


def reweighted(nodes: Nodes, weights: Array) -> Nodes:
    """Return the nodes with new weights. Their sample of θ is exponentially tilted to match."""
    if nodes.cloud is None:
        return replace(nodes, weights=weights)
    gaps = nodes.cloud - nodes.cloud.mean(axis=0)
    tilt = np.exp(
        gaps @ np.linalg.solve(gaps.T @ gaps / len(gaps), (weights - nodes.weights) @ nodes.points)
    )
    return replace(
        nodes, weights=weights, cloud=resampled(nodes.cloud, tilt / tilt.sum(), len(gaps))
    )
