"""A cheap stand-in for a costly log density of θ, from a few fits along each axis.

Values and gradients there give its skew and its correlations (after Martins et al., 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, floats

# From a point to the log density, its gradient, and a curvature along each axis that is too large.
Slopes = Callable[[Array], tuple[float, Array, Array]]

# How far each axis is probed, in sds, and the correlation from which the axes are rotated.
_REACH, _CORRELATED = 2.0, 0.6
_INTERACTING = 0.25  # the pull on one axis, in its sds, from the end of another
_LEAST_FALL, _MOST_FALL = 1.3, 5.0  # at an axis's outermost point, and at its innermost


def _em_step(gradient: Array, curvature: Array) -> Array:
    """Return an EM step, which would be exact for a log sd if the coefficients were known."""
    return floats(-np.log(np.clip(1 - 2 * gradient / curvature, 0.02, 50)) / 2)


def near_mode(slopes: Slopes, point: Array) -> tuple[Array, tuple[float, Array, Array], Array]:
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
    """Its points in order, the centre among them. Values and gradients are less the centre's."""

    places: Array
    values: Array
    gradients: Array  # points x axes

    def density(self, x: Array, own: int) -> Array:
        """Past the last point its bend keeps changing by the same factor, as a log sd's does."""
        from scipy.interpolate import CubicHermiteSpline

        places, slopes = self.places, self.gradients[:, own]
        spline, inside = (
            CubicHermiteSpline(places, self.values, slopes),
            np.clip(x, *places[[0, -1]]),
        )
        halves = np.array([places[0] - places[1], places[-1] - places[-2]]) / 2
        middles = places[[0, -1]] - halves
        second = np.minimum(spline(middles, 2), -1e-3)
        rates = np.clip(spline(middles, 3) / second * halves, -1, 0.5) / halves
        rate, bend = (
            np.where(x < inside, *pair) for pair in (rates, second * np.exp(rates * halves))
        )
        grown = np.clip(rate * (beyond := x - inside), None, 30)
        curve = np.where(
            np.abs(grown) < 1e-4, beyond**2 / 2, (np.expm1(grown) - grown) / (rate**2 + 1e-300)
        )
        slope = np.where(x < inside, max(slopes[0], 0.05), min(slopes[-1], -0.05))
        return floats(spline(inside) + beyond * slope + bend * curve)

    def across(self, inside: Array) -> Array:
        return np.column_stack([np.interp(inside, self.places, own) for own in self.gradients.T])


def _walk(slopes: Slopes, centre: Array, top: tuple[float, Array], axes: Array, own: int) -> _Axis:
    found = {0.0: (0.0, np.zeros(len(centre)))}
    for side in (-1.0, 1.0):
        near, far, place = 0.0, np.inf, _REACH + 0.4 * (len(centre) == 4)
        for _ in range(8):
            value, gradient, _ = slopes(centre + (side * place) * axes[:, own])
            fall = top[0] + side * place * top[1][own] - value
            if fall < 4 * _MOST_FALL:
                found[side * place] = -fall, gradient @ axes - top[1]
            if fall < _MOST_FALL < top[0] - value:  # a straight tail, parallel to the tangent
                break
            if fall < _LEAST_FALL or top[0] - value < _LEAST_FALL / 2:
                near = place
            elif side * place in found and (near or fall <= _MOST_FALL):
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
class StandIn:
    """A function of θ that has the true values and gradients along its axes."""

    centre: Array
    axes: Array  # a column each
    value: float
    gradient: Array  # along those
    walks: list[_Axis]

    @cached_property
    def curvature(self) -> Array:
        """The curvature, from the gradients at the nearest points on both sides."""
        rows = []
        for walk in self.walks:
            at = int(np.searchsorted(walk.places, 0))
            rows.append(
                (walk.gradients[at - 1] - walk.gradients[at + 1])
                / np.ptp(walk.places[[at - 1, at + 1]])
            )
        return floats(np.array(rows) + np.array(rows).T) / 2

    def point(self, axis: int, place: float) -> Array:
        return floats(self.centre + place * self.axes[:, axis])

    def __call__(self, points: Array) -> Array:
        """Each pair of axes adds what is right along both."""
        x, curvature = np.linalg.solve(self.axes, (points - self.centre).T).T, self.curvature
        total = self.value + x @ self.gradient
        # An axis's own tail may fall only linearly, and then products of two must not outgrow it.
        bounded = np.clip(x, *(1.5 * limit for limit in self._limits))
        for own, walk in enumerate(self.walks):
            value = walk.density(floats(x[:, own]), own)
            # Past an axis's last point, nothing supports a pull that is not linear in it.
            inside = np.clip(x[:, own], walk.places[0], walk.places[-1])
            extra = (walk.across(inside) + inside[:, None] * curvature[own]) * np.clip(
                x, *self._limits
            )
            pairs = extra - bounded[:, own, None] * curvature[own] * bounded / 2
            total += value + pairs.sum(axis=1) - pairs[:, own]
        return floats(total)

    @property
    def _limits(self) -> tuple[Array, Array]:
        ends = np.array([walk.places[[0, -1]] for walk in self.walks])
        return ends[:, 0], ends[:, 1]


def find_stand_in(slopes: Slopes, start: Array) -> tuple[StandIn, Array] | None:
    """Return the stand-in and the covariance of its curvature, or None if it has no clear peak."""
    centre, here, sds = near_mode(slopes, start)
    if not np.isfinite(here[0]):
        return None
    axes = np.diag(sds)
    for _ in range(6):
        top = here[0], here[1] @ axes
        walks = [_walk(slopes, centre, top, axes, own) for own in range(len(centre))]
        if not all(walk.places[0] < 0 < walk.places[-1] for walk in walks):
            return None
        found = StandIn(centre, axes, *top, walks)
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


def star(stand_in: StandIn, cloud: Array) -> tuple[Array, Array] | None:
    """The centre and the axes' ends, weighted for the cloud's moments, if axes hardly interact."""
    x, curvature = np.linalg.solve(stand_in.axes, (cloud - stand_in.centre).T), stand_in.curvature
    points, weights, sds = [stand_in.centre], [], x.std(axis=1)
    for own, walk in enumerate(stand_in.walks):
        ends = walk.places[[0, -1]]
        unexplained = (walk.gradients[[0, -1]] + np.outer(ends, curvature[own])) * sds
        if np.abs(np.delete(unexplained, own, axis=1)).max(initial=0) > _INTERACTING:
            return None
        points += [stand_in.point(own, end) for end in ends]
        weights += list(np.linalg.solve([ends, ends**2], [x[own].mean(), (x[own] ** 2).mean()]))
    if min(weights) <= 0 or sum(weights) > 1.1:
        return None
    shares = np.array([max(1 - sum(weights), 0.01), *weights])
    return np.array(points), shares / shares.sum()
