"""Weighted points from a density of many hyperparameters, by adaptive importance sampling.

Each round draws from a mixture of Student-t's that was fitted to all the rounds before (Cappé et
al., 2008). It goes on until the points are worth enough independent ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, floats, log_sum_exp
from credo.linalg.student_mixture import StudentMixture, effective_count
from credo.terms.prior import Prior

# Degrees of freedom: so that the tails outlast a log sd's, which fall only exponentially; and for a
# density that is known to be nearly Gaussian.
HEAVY_TAILS, LIGHT_TAILS = 9.0, 50.0
_EFFICIENT = 0.7  # a share of effective points, from which another fit would mostly add noise
_MOST_PARTS, _POINTS_A_NUMBER = 12, 1.5  # of a mixture; effective points for each number it has
_SWEEPS, _AXES_A_STEP = 5, 7  # after which nine in ten of the values on an axis are new
_OFFERED, _EXCHANGES = (
    2048,
    100,
)  # of points, in choosing a few; more match the moments little better
_LEAST_SHARE = 0.03  # of effective points, below which the weights are tempered for the next fit


class Weighted(NamedTuple):
    points: Array
    weights: Array
    log_integral: float

    @property
    def effective(self) -> float:
        return effective_count(self.weights)


def _normalised(logs: Array) -> Array:
    return floats(np.exp(logs - log_sum_exp(logs)))


def weighted_points(
    log_density: Callable[[Array], Array],
    centre: Array,
    covariance: Array,
    wanted: int,
    most: int,
    df: float = HEAVY_TAILS,
) -> Weighted:
    """Return points that are worth `wanted` independent ones, or else stop at about `most`.

    Each point is weighed as a draw from all the rounds' mixtures together (Cornuet et al., 2012).
    """
    size, random = len(centre), np.random.default_rng(0)
    mixture = StudentMixture(
        np.ones(1), centre[None], floats(np.linalg.cholesky(covariance))[None], df
    )
    rounds, count = list[tuple[StudentMixture, int]](), max(wanted // 4, 40 * size)
    points, values, offered = np.zeros((0, size)), np.zeros(0), np.zeros(0)
    while True:
        new = mixture.draw(count, random)
        earlier = [log_sum_exp(own.log_parts(new), 0) + np.log(drawn) for own, drawn in rounds]
        offered = np.append(offered, np.logaddexp.reduce([np.full(count, -np.inf), *earlier]))
        points, values = np.vstack([points, new]), np.append(values, log_density(new))
        latest = log_sum_exp(mixture.log_parts(points), 0) + np.log(count)
        offered = np.logaddexp(offered, latest)
        rounds.append((mixture, count))
        logs = np.fmax(values - offered, -np.inf)
        # The mixture was fitted to the older points, so they would make the integral too small.
        integral = float(log_sum_exp(np.fmax(values - latest, -np.inf)[-count:]))
        found = Weighted(points, _normalised(logs), integral)
        if found.effective >= wanted or len(points) >= most:
            return found
        weights, power = found.weights, 1.0
        while (
            effective_count(weights) < _LEAST_SHARE * min(len(points), 2 * count) and power > 1e-3
        ):
            power *= 0.8
            weights = _normalised(power * logs)
        heavy = np.flatnonzero(weights > 0.02 / len(weights))
        parts = min(
            effective_count(weights) / (_POINTS_A_NUMBER * size * (size + 3) / 2), _MOST_PARTS
        )
        is_near = power > 0.5  # until then, many small rounds of one part get there soonest
        is_good = df == LIGHT_TAILS and found.effective > _EFFICIENT * len(points)
        for _ in range(0 if is_good else 3):
            mixture = mixture.split() if is_near and len(mixture.shares) + 1 <= parts else mixture
            mixture = mixture.fitted(points[heavy], weights[heavy])
        needed = ((1 + is_good / 20) * wanted / found.effective - 1) * len(points)
        count = (
            int(np.clip(needed, count / 2, (8 if is_good else 1.6) * count)) if is_near else count
        )


def resampled(points: Array, weights: Array, count: int) -> Array:
    """Return points of equal weight, which have the weighted points' quantiles on each axis."""
    shares = (np.arange(count) + 0.5) / count
    found = points[np.searchsorted(np.cumsum(weights)[:-1], shares)]
    for own, values in zip(found.T, points.T, strict=True):
        order = values.argsort()
        own[own.argsort()] = np.interp(
            shares, np.cumsum(weights[order]) - weights[order] / 2, values[order]
        )
    return found


def moved(log_density: Callable[[Array], Array], cloud: Array) -> Array:
    """Return points that were resampled from too few, once Metropolis's rule has parted them.

    Each step offers every point new values on a few axes, which succeeds where new values on all
    of them would not.
    """
    (count, size), random = cloud.shape, np.random.default_rng(0)
    values, df = log_density(cloud), HEAVY_TAILS
    for _ in range(_SWEEPS):
        centre, sds = cloud.mean(axis=0), cloud.std(axis=0)
        sizes, vectors = np.linalg.eigh(np.corrcoef(cloud.T))
        root = vectors * np.sqrt(sizes) @ vectors.T * sds  # symmetric, so its axes are near θ's own
        white = (cloud - centre) @ np.linalg.inv(root)
        for axes in np.array_split(random.permutation(size), -(-size // _AXES_A_STEP)):
            offered = white.copy()
            offered[:, axes] = random.standard_t(df, (count, len(axes))) * np.sqrt(1 - 1 / df)
            new, old = (
                np.log1p(own[:, axes] ** 2 / (df - 1)).sum(axis=1) for own in (offered, white)
            )
            there = log_density(centre + offered @ root)
            taken = there - values + (df + 1) / 2 * (new - old) > -random.exponential(size=count)
            white[taken], values[taken] = offered[taken], there[taken]
        cloud = centre + white @ root
    return cloud


def spread_like(cloud: Array, count: int, prior: Prior) -> Array:
    """Return a few of the cloud's own points, chosen by exchanges to have its first moments.

    Points that were moved to match those exactly could leave a narrow ridge of the density. The
    moments are of the sds, which the coefficients follow. Those of their logs would mostly show how
    near zero the smallest ones lie.
    """
    random = np.random.default_rng(0)
    z = prior.natural_coordinates(cloud, np.quantile(cloud, 0.75, axis=0))
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    first, second = np.triu_indices(z.shape[1] * (z.shape[1] ** 2 < 2 * count), 1)
    moments = np.hstack([2 * z, z**2, z[:, first] * z[:, second], z**3 / 5, z**4 / 25])
    offered = random.permutation(len(cloud))[: max(_OFFERED, 2 * count)]
    moments = (moments - moments.mean(axis=0))[offered]
    chosen, sizes = np.arange(count), np.vecdot(moments, moments)
    total = moments[chosen].sum(axis=0)
    for place in np.resize(np.arange(count), _EXCHANGES + 2 * count):
        total -= moments[chosen[place]]
        misfits = sizes + 2 * moments @ total
        misfits[np.delete(chosen, place)] = np.inf
        chosen[place] = misfits.argmin()
        total += moments[chosen[place]]
    return cloud[offered[chosen]]
