"""An integral over many scales, or costly ones, from a number of fits that grows only in step.

Values and gradients along each axis give a cheap stand-in for the log density, with its skew and
its correlations. That gives the scales' own posterior and the evidence. A few points that spread
like it become the components, and their true densities test it (after Martins et al., 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from credo.arrays import Array, floats, log_sum_exp
from credo.distributions.nodes import Nodes
from credo.inference.scales.rules import Evaluate, Payload, even_points

# From a point to the log density, its gradient, and a curvature along each axis that is too large.
Slopes = Callable[[Array], tuple[float, Array, Array]]

_REACH, _CLOUD, _CORRELATED = 2.0, 4096, 0.6
_LEAST_FALL, _MOST_FALL = 1.3, 5.0  # at an axis's outermost point, and at its innermost


def _em_step(gradient: Array, curvature: Array) -> Array:
    """Exact for the log of an sd, if the coefficients were known."""
    return floats(-np.log(np.clip(1 - 2 * gradient / curvature, 0.02, 50)) / 2)


def _near_mode(slopes: Slopes, point: Array) -> tuple[Array, tuple[float, Array, Array], Array]:
    """EM steps, each lengthened by a secant. With the slopes there, and a guess at the sds."""
    here, gains = slopes(point), np.full(len(point), 1.5)
    for _ in range(40):
        plain = _em_step(*here[1:])
        step = np.clip(gains * plain, -1.5, 1.5)
        if step @ here[1] < 0.15 * len(point):
            break
        if not (there := slopes(point + step))[0] > here[0] - 0.5:
            if (gains <= 0.25).all():
                break
            gains = np.maximum(gains / 4, 0.25)
            continue
        with np.errstate(all="ignore"):
            secants = step / (plain - _em_step(*there[1:]))
        telling = np.abs(step * here[1]) > 0.02 * (step @ here[1])
        gains = np.where(
            telling, np.clip(np.where(secants > 0, secants, np.inf), 0.7, 4 * gains), gains
        )
        point, here = point + step, there
    return point, here, floats(np.minimum((np.maximum(gains, 1) / here[2]) ** 0.5, 0.7))


class _Axis(NamedTuple):
    """Its points in order, with the centre among them. Values and gradients are less the centre's."""

    places: Array
    values: Array
    gradients: Array  # points x axes

    def along(self, x: Array, own: int) -> tuple[Array, Array]:
        """The log density, and the gradient across. Beyond the last point it goes on as a parabola."""
        from scipy.interpolate import CubicHermiteSpline, make_interp_spline

        places, slopes = self.places, self.gradients[:, own]
        inside = np.clip(x, places[0], places[-1])
        spline, beyond = CubicHermiteSpline(places, self.values, slopes), x - inside
        bends = np.minimum(spline(places[[0, -1]], 2), -0.02 * slopes[[0, -1]] ** 2 - 1e-3)
        value = spline(inside) + beyond * (
            spline(inside, 1) + np.where(beyond < 0, *bends) * beyond / 2
        )
        return value, floats(make_interp_spline(places, self.gradients, 1)(x))


def _walk(slopes: Slopes, centre: Array, top: tuple[float, Array], axes: Array, own: int) -> _Axis:
    found = {0.0: (0.0, np.zeros(len(centre)))}
    for side in (-1.0, 1.0):
        near, far, place = 0.0, np.inf, _REACH
        for _ in range(8):
            value, gradient, _ = slopes(centre + side * place * axes[:, own])
            fall = top[0] + side * place * top[1][own] - value
            if fall < 4 * _MOST_FALL:
                found[side * place] = -fall, gradient @ axes - top[1]
            if fall < _LEAST_FALL or top[0] - value < _LEAST_FALL / 2:
                near = place
            elif not fall <= _MOST_FALL and not near:
                far = place
            elif side * place in found:
                break
            else:
                far = place
            stretch = np.clip(np.sqrt(2.5 / max(np.nan_to_num(fall, nan=np.inf), 1e-3)), 0.2, 2.5)
            place = (
                place * stretch
                if near < place * stretch < far and stretch != 1
                else (near + min(far, 4 * near)) / 2
            )
    places = sorted(found)
    return _Axis(np.array(places), *(np.array([found[p][at] for p in places]) for at in (0, 1)))


@dataclass(frozen=True, eq=False)
class _StandIn:
    centre: Array
    axes: Array  # a column each
    value: float
    gradient: Array  # along those
    walks: list[_Axis]

    @property
    def curvature(self) -> Array:
        """From the nearest points on both sides."""
        rows = []
        for walk in self.walks:
            at = int(np.searchsorted(walk.places, 0))
            rows.append(
                (walk.gradients[at - 1] - walk.gradients[at + 1])
                / np.ptp(walk.places[[at - 1, at + 1]])
            )
        return floats(np.array(rows) + np.array(rows).T) / 2

    def __call__(self, points: Array) -> Array:
        """Each pair of axes adds what is right along both."""
        x, curvature = np.linalg.solve(self.axes, (points - self.centre).T).T, self.curvature
        total = self.value + x @ self.gradient
        for own, walk in enumerate(self.walks):
            value = walk.along(x[:, own], own)[0]
            # Past an axis's last point, nothing supports a pull that is not linear in it.
            inside = np.clip(x[:, own], walk.places[0], walk.places[-1])
            extra = (walk.along(inside, own)[1] + inside[:, None] * curvature[own]) * np.clip(
                x, *self._limits
            )
            pairs = extra - x[:, own, None] * curvature[own] * x / 2
            total += value + pairs.sum(axis=1) - pairs[:, own]
        return floats(total)

    @property
    def _limits(self) -> tuple[Array, Array]:
        ends = np.array([walk.places[[0, -1]] for walk in self.walks])
        return ends[:, 0], ends[:, 1]


def _stand_in(slopes: Slopes, start: Array) -> tuple[_StandIn, Array] | None:
    """With the covariance that its curvature implies. None if the density has no clear peak."""
    centre, here, sds = _near_mode(slopes, start)
    axes = np.diag(sds)
    for _ in range(6):
        top = here[0], here[1] @ axes
        walks = [_walk(slopes, centre, top, axes, own) for own in range(len(centre))]
        if not all(walk.places[0] < 0 < walk.places[-1] for walk in walks):
            return None
        found = _StandIn(centre, axes, *top, walks)
        sizes = np.sqrt(np.abs(found.curvature.diagonal()))
        values, vectors = np.linalg.eigh(found.curvature / np.outer(sizes, sizes))
        root = vectors / np.sqrt(np.maximum(np.abs(values), 0.02)) @ vectors.T / sizes[:, None]
        step = root @ root.T @ top[1]
        if step @ top[1] < 1 and values[0] > 1 - _CORRELATED:
            return found, axes @ root @ root.T @ axes.T
        step = axes @ step
        step /= max(np.abs(step).max(), 1)
        if (there := slopes(centre + step))[0] > here[0]:
            centre, here = centre + step, there
        axes = axes @ root if values[0] <= 1 - _CORRELATED else axes / sizes
    return None


def resampled(points: Array, weights: Array, count: int) -> Array:
    return points[np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + 0.5) / count)]


def _spread_like(cloud: Array, count: int) -> Array:
    """Points with the cloud's mean and covariance, and along each axis its quantiles."""
    size, random = cloud.shape[1], np.random.default_rng(0)
    scores = ndtri((np.arange(count) + 0.5) / count)
    strata = np.array([own.mean(axis=0) for own in np.array_split(np.sort(cloud, axis=0), count)])
    root, points = (
        np.linalg.cholesky(np.atleast_2d(np.cov(cloud.T))),
        random.permuted(np.tile(scores, (size, 1)), axis=1).T,
    )
    for turn in range(6):
        if turn:
            points = np.take_along_axis(strata, points.argsort(axis=0).argsort(axis=0), 0)
        gaps = points - points.mean(axis=0)
        own = np.linalg.cholesky(gaps.T @ gaps / count + 1e-9 * np.diag(gaps.var(axis=0)))
        points = cloud.mean(axis=0) + np.linalg.solve(own, gaps.T).T @ root.T
    return floats(points)


def designed(
    slopes: Slopes, evaluate: Evaluate[Payload], start: Array
) -> tuple[Nodes, float, list[Payload], float] | None:
    """The nodes, the log integral, each node's fit, and the stand-in's error in the log density."""
    if (found := _stand_in(slopes, start)) is None:
        return None
    stand_in, covariance = found
    fine, total, _ = even_points(
        lambda at: [(v, None) for v in stand_in(at).tolist()],
        stand_in.centre,
        covariance,
        4 * _CLOUD,
    )
    points = _spread_like(resampled(fine.points, fine.weights, _CLOUD), 2 * len(start) + 3)
    values, payloads = zip(*evaluate(points), strict=True)
    if not np.isfinite(errors := np.array(values) - stand_in(points)).all():
        return None
    log_weights = errors - log_sum_exp(errors)
    total += float(log_sum_exp(errors)) - np.log(len(points))
    plain = Nodes(
        points,
        np.full(len(points), 1 / len(points)),
        log_weights + total - np.array(values),
        cloud=resampled(fine.points, fine.weights, _CLOUD),
    )
    return reweighted(plain, np.exp(log_weights)), total, list(payloads), float(errors.std())


def reweighted(nodes: Nodes, weights: Array) -> Nodes:
    """A cloud follows, by the straight tilt that moves the nodes' mean as far."""
    if nodes.cloud is None:
        return replace(nodes, weights=weights)
    gaps = nodes.cloud - nodes.cloud.mean(axis=0)
    tilt = np.exp(
        gaps @ np.linalg.solve(gaps.T @ gaps / len(gaps), (weights - nodes.weights) @ nodes.points)
    )
    return replace(
        nodes, weights=weights, cloud=resampled(nodes.cloud, tilt / tilt.sum(), len(gaps))
    )
