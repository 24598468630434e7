"""An integral over many hyperparameters, or costly ones, from few fits.

A stand-in for the log density gives the hyperparameters' own posterior and the evidence. A few
points that spread like it become the components, and their true densities test it. Where it errs,
kriging through further true values corrects it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from credo.arrays import Array, floats, log_sum_exp
from credo.engine.hyperparameters.kriging import Function, kriged
from credo.engine.hyperparameters.mode import by_differences, find_peak
from credo.engine.hyperparameters.rules import CLOUD, MOST_ON_LATTICE, Integral
from credo.engine.hyperparameters.stand_in import find_stand_in, near_mode, star
from credo.engine.hyperparameters.weighted_points import (
    HEAVY_TAILS,
    LIGHT_TAILS,
    moved,
    resampled,
    spread_like,
    weighted_points,
)
from credo.linalg.quadrature import even_normal
from credo.posterior.nodes import Nodes
from credo.terms.prior import Prior

# From an integral to the number of nodes that it needs; from None to the number for any posterior.
Counted = Callable[[Integral[Any] | None], int]

_SOUND = 0.2  # the error in a log density that moves interval limits by up to 0.1 sd
_WEIGHABLE = 0.8  # and that at which importance weights keep half of the points' worth
_WORST_ERROR = 3.0  # a point whose error is further below the typical one has next to no weight
_FALSE_PEAK = 2.0  # an excess in the log density that no error of shape explains
_IMPOSSIBLE = 1e3  # stands for an infinite error
_MOST_KNOWN = 1000  # fits
_TELLING_FALL = 10.0  # in the log density, past which a point says little about the bulk
_ATTEMPTS = 5  # at nodes that agree with the kriging; two are usually enough
_WEIGHINGS = 2  # of a whole cloud, after which sampling the true density costs no more
MANY = 12  # hyperparameters, from which importance sampling needs help
_MOST_POINTS, _FEWEST_EFFECTIVE = (
    25_000,
    100,
)  # that it then tries, and that give the evidence to 0.1
# The posterior sd of a hyperparameter, from which a stand-in may miss a shoulder, such as that of
# an sd which could be zero.
_LOOSE = 0.12
_FAR = 2.0  # times as far as a cloud's outermost points, at which such a shoulder is first sought
_STRETCH = 1.2  # of the cloud, for new points to reach a tail that the kriging makes too light
# A larger cloud, for the far limits of sds that rest on few subjects: its points, and its numbers.
_LARGE_CLOUD, _CLOUD_NUMBERS, _FEW_SUBJECTS = 4 * CLOUD, 2**19, 80
_GUIDED_TRUST = 3.0  # as in `kriged`: what a close guess misses is a parabola far into the tails


class Effort(Enum):
    LEAST = auto()  # fits are costly, so those along the axes may serve as the nodes
    USUAL = auto()  # the stand-in is corrected only if the nodes show that it errs
    FULL = auto()  # few rows or many correlations leave θ skewed, so kriging comes first
    GUIDED = auto()  # the rough density is close, as it is for a covariance over visits


def _sound(size: int) -> float:
    """Return the error allowed. Among many hyperparameters, each one bears only a part of it."""
    return _SOUND * float(np.sqrt(max(size / MANY, 1)))


class Density(Protocol):
    """The true log density of θ, which costs a fit at each point."""

    prior: Prior
    is_cheap: bool  # whether thousands of its values take only seconds

    def slopes(self, theta: Array) -> tuple[float, Array, Array]:
        """Return what `stand_in.Slopes` describes."""

    def nodes(self, points: Array) -> Sequence[tuple[float, Any]]:
        """Return each point's value and fit."""

    def values(self, points: Array) -> Array: ...

    def rough(self, cloud: Array) -> Function:
        """Return a cheap guess at it, where these points lie."""


class Design(NamedTuple):
    """A cheap log density of θ, and points of equal weight that follow it."""

    log_density: Callable[[Array], Array]
    cloud: Array
    log_integral: float
    is_kriged: bool = False
    error_at_peak: float = 0.0  # the true log density less this one, where the former was highest

    @staticmethod
    def of(
        log_density: Function,
        centre: Array,
        covariance: Array,
        wanted: int = CLOUD,
        df: float = HEAVY_TAILS,
    ) -> "Design | None":
        most = max(_MOST_POINTS, 2 * wanted) if len(centre) >= MANY else 8 * wanted
        found = weighted_points(log_density, centre, covariance, wanted, most, df)
        if not found.effective > (_FEWEST_EFFECTIVE if len(centre) >= MANY else wanted / 8):
            return None
        cloud = resampled(found.points, found.weights, max(wanted, CLOUD))
        if wanted >= CLOUD and found.effective < (0.7 if df == HEAVY_TAILS else 0.4) * CLOUD:
            cloud = moved(log_density, cloud)
        return Design(log_density, cloud, found.log_integral)

    def errors(self, points: Array, true: Array) -> tuple[Array, float]:
        """Return its errors at these points, less their mean; and that mean.

        An error counts for less where both densities are far below those of most of the cloud.
        """
        foretold, low = (
            self.log_density(points),
            np.quantile(self.log_density(self.cloud[:: 8 * len(self.cloud) // CLOUD]), 0.1),
        )
        shares = np.exp(np.minimum(np.maximum(true, foretold) - low, 0) / 2) + 1e-300
        errors = np.fmax(true - foretold, -_IMPOSSIBLE)
        errors = np.maximum(errors, np.median(errors) - _WORST_ERROR)
        mean = float(np.average(errors, weights=shares))
        return floats(shares * (errors - mean)), mean

    def is_misplaced(self, mean_error: float) -> bool:
        """Whether the cloud lies on a false peak, of which even the shape may be right."""
        return bool(self.error_at_peak - mean_error > _FALSE_PEAK + self.cloud.shape[1] / 10)

    def nodes(self, density: Density, count: int) -> tuple[Integral[Any], float]:
        """Return so many nodes, and the sd of the cheap log density's error at them."""
        points = spread_like(self.cloud, count, density.prior)
        values, payloads = zip(*density.nodes(points), strict=True)
        errors, shift = self.errors(points, floats(values))
        log_weights = errors - log_sum_exp(errors)
        total = self.log_integral + shift + float(log_sum_exp(errors)) - np.log(count)
        cells = log_weights + total - np.array(values)
        plain = Nodes(points, np.full(count, 1 / count), cells, cloud=self.cloud)
        error = float(errors.std()) if np.isfinite(values).all() else np.inf
        error = np.inf if self.is_misplaced(shift) else error
        if error > _sound(size := points.shape[1]):
            return (plain, total, []), error
        if size >= MANY:  # the errors at so few nodes would be mostly noise
            return (plain, total, list(payloads)), error
        return (reweighted(plain, np.exp(log_weights)), total, list(payloads)), error


class _Known:
    """The true values and gradients so far."""

    def __init__(self, density: Density) -> None:
        self.density, self.found = density, list[tuple[Array, float, Array]]()
        self._has_cloud, self.df, self.cloud_size, self.trust = False, HEAVY_TAILS, CLOUD, 1.0

    def slopes(self, point: Array) -> tuple[float, Array, Array]:
        found = self.density.slopes(point)
        self.found.append((point, *found[:2]))
        return found

    def design(self, cloud: Array, is_final: bool = False) -> Design | None:
        """Return the design through them. `cloud` is a guess at its own."""
        points, values, gradients = map(np.array, zip(*self.found, strict=True))
        if not np.isfinite(values).any():
            return None
        kept = values > values.max() - _TELLING_FALL - points.shape[1]
        known, rough = (points[kept], values[kept], gradients[kept]), self.density.rough(cloud)
        log_density = kriged(self.density.prior, rough, known, cloud, self.trust)
        spread, wanted = np.atleast_2d(np.cov(cloud.T)), self.cloud_size if is_final else CLOUD // 6
        if len(centre := cloud.mean(axis=0)) >= MANY and not self._has_cloud:
            # The sampling could not find its own way from a poor guess.
            centre, curvature = find_peak(partial(by_differences, log_density), centre)
            spread = floats(np.linalg.inv(curvature))
        design = Design.of(log_density, centre, floats(spread), wanted, self.df)
        self._has_cloud = True
        error = values.max() - log_density(points[[values.argmax()]])[0]
        return design and design._replace(is_kriged=True, error_at_peak=float(error))


def _foretold_error(known: _Known, design: Design, reach: float) -> float:
    """Add true values, out into the design's tails, and return the sd of its errors at them."""
    cloud, random = design.cloud, np.random.default_rng(len(known.found))
    centre, wanted = np.median(cloud, axis=0), max(4, len(known.found) // 4 - 2 * cloud.shape[1])
    outermost = cloud[cloud.argsort(axis=0)[[len(cloud) // 50, -len(cloud) // 200]].ravel()]
    others = cloud[random.choice(len(cloud), wanted, False)]
    points = centre + np.vstack([reach * (outermost - centre), _STRETCH * (others - centre)])
    true = floats([known.slopes(at)[0] for at in points])
    if not (fitted := np.isfinite(true)).any():
        return np.inf
    errors, mean = design.errors(points[fitted], true[fitted])
    return np.inf if design.is_misplaced(mean) else float(np.sqrt(np.mean(errors**2)))


def _weighed(known: _Known, design: Design | None) -> Design | None:
    """Return the design of the true density, which costs a fit at each point of the cloud.

    If a few points take most of the weight, the kriging has missed a region, and learns from them.
    """
    true = known.density.values
    for _ in range(_WEIGHINGS):
        if design is None:
            break
        cloud, count = design.cloud, len(design.cloud)
        errors = np.fmax(true(cloud) - design.log_density(cloud), -_IMPOSSIBLE)
        weights = np.exp(errors - (total := float(log_sum_exp(errors))))
        if design.is_misplaced(mean := total - np.log(count)):
            break
        if weights @ weights < 4 / count:
            return Design(true, resampled(cloud, weights, count), design.log_integral + mean, True)
        for at in np.argsort(-weights)[: cloud.shape[1]]:
            known.slopes(cloud[at])
        design = known.design(cloud, is_final=True)
    return None


def _learned(known: _Known, cloud: Array) -> Design | None:
    """Add true values until the kriging foretells the next ones.

    If it stops improving, and there are too many hyperparameters for a lattice, its whole cloud is
    weighed by the true density.
    """
    size, design, errors = cloud.shape[1], known.design(cloud), [np.inf] * 2
    if design and size < MANY:
        _foretold_error(known, design, _FAR)
        design = known.design(design.cloud) or design
    while design and len(known.found) < min(_MOST_KNOWN, 20 * size**2 + 20):
        errors.append(error := _foretold_error(known, design, 1.0))
        is_sound = error < _sound(size) / (1 if size >= MANY else 2)  # a heavy tail needs that
        has_stalled = size > MOST_ON_LATTICE and _WEIGHABLE > error > 0.7 * errors[-3]
        better = known.design(design.cloud, is_sound or has_stalled)
        if better and (is_sound or has_stalled):
            return better if is_sound else _weighed(known, better)
        design = better or design
    return None


def _with_nodes(
    known: _Known, design: Design | None, count: int, counted: Counted
) -> Integral[Any] | None:
    """Return the design's integral, once it is right at its nodes and has enough of them."""
    density = known.density
    for _ in range(_ATTEMPTS):
        if design is None:
            break
        result, error = design.nodes(density, count)
        if error > _sound(size := design.cloud.shape[1]) / (1 if design.is_kriged else 2):
            weighs = density.is_cheap and size > MOST_ON_LATTICE and error < _WEIGHABLE
            design = _weighed(known, design) if weighs else _learned(known, design.cloud)
        elif (wanted := counted(result)) > count:
            count = wanted
        else:
            return result
    return None


def _add_points(known: _Known, cloud: Array) -> None:
    centre = cloud.mean(axis=0)
    for point in spread_like(cloud, 2 * len(centre) + 3, known.density.prior):
        known.slopes(centre + _STRETCH * (point - centre))


def _kriged_near(known: _Known, cloud: Array, count: int, counted: Counted) -> Integral[Any] | None:
    _add_points(known, cloud)
    return _with_nodes(known, _learned(known, cloud), count, counted)


def _guided(known: _Known, centre: Array, count: int, counted: Counted) -> Integral[Any] | None:
    """The rough density gives the spread, so one set of true values usually serves.

    With few subjects the tails are long, and the true density is used wherever it is cheap.
    """
    density, size, residuals = known.density, len(centre), known.density.prior.residuals
    assert residuals
    rough = partial(by_differences, density.rough(centre[None]))
    covariance = floats(np.linalg.inv(find_peak(rough, centre, most_steps=1)[1]))
    if residuals.counts.min() < _FEW_SUBJECTS:
        known.cloud_size = _LARGE_CLOUD if size * _LARGE_CLOUD <= _CLOUD_NUMBERS else CLOUD
        if density.is_cheap and size < MANY:
            design = Design.of(density.values, centre, covariance, known.cloud_size)
            return _with_nodes(known, design, count, counted)
    white = np.random.default_rng(0).standard_normal((CLOUD // 4, size))
    cloud = centre + white @ np.linalg.cholesky(covariance).T
    if size > residuals.size:  # the sd of another term may have a long tail
        return _kriged_near(known, cloud, count, counted)
    known.trust = _GUIDED_TRUST
    known.df = LIGHT_TAILS if residuals.counts.min() > size / 4 + 10 else HEAVY_TAILS
    _add_points(known, cloud)
    return _with_nodes(known, known.design(cloud, True) or _learned(known, cloud), count, counted)


def designed_near(density: Density, cloud: Array, count: int) -> Integral[Any] | None:
    """Return the integral with so many nodes, given a cloud from a similar posterior of θ."""
    return _kriged_near(_Known(density), cloud, count, lambda _: count)


def designed(
    density: Density, start: Array, effort: Effort, counted: Counted
) -> Integral[Any] | None:
    """Return None if no stand-in serves."""
    known, count = _Known(density), 2 * len(start) + 3
    if effort is Effort.GUIDED:
        return _guided(known, near_mode(known.slopes, start)[0], max(count, counted(None)), counted)
    if effort is Effort.FULL:
        centre, _, sds = near_mode(known.slopes, start)
        cloud = centre + even_normal(CLOUD, len(start)) * sds
        return _kriged_near(known, cloud, max(count, counted(None)), counted)
    if (found := find_stand_in(known.slopes, start)) is None:
        return None
    stand_in, covariance = found
    design = Design.of(stand_in, stand_in.centre, covariance)
    if design and (design.cloud.std(axis=0) > _LOOSE).any():
        if len(start) <= 2 and effort is not Effort.LEAST:  # a lattice then costs about the same
            return None
        return _with_nodes(known, _learned(known, design.cloud), max(count, counted(None)), counted)
    if design and effort is Effort.LEAST and (ends := star(stand_in, design.cloud)):
        points, weights = ends
        values, payloads = zip(*density.nodes(points), strict=True)
        cells = np.log(weights) + design.log_integral - np.array(values)
        nodes = Nodes(points, weights, cells, cloud=design.cloud)
        if (count := counted(result := (nodes, design.log_integral, list(payloads)))) <= len(
            points
        ):
            return result
        if len(start) == 1:  # a lattice then has fewer nodes
            return None
    if design is None:
        normal = even_normal(CLOUD, len(start)) @ np.linalg.cholesky(covariance).T
        design, count = _learned(known, stand_in.centre + normal), max(count, counted(None))
    return _with_nodes(known, design, count, counted)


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
