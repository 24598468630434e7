"""A cheap copy of a costly log density of θ, through known values and gradients.

The hyperprior is known, so only the likelihood is learned. In θ that has long flat tails and
funnels, but in the sds themselves and the roots of covariances it is nearly a parabola. So it is
fitted there, by a parabola and then by Gaussian process regression on what that misses (Rasmussen
and Williams, 2006, section 9.4).
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from credo.arrays import BLOCK_ELEMENTS, Array, floats, slices
from credo.terms.prior import Prior

Function = Callable[[Array], Array]  # of a row for each point

# The candidates, of which the marginal likelihood picks one: lengths, in typical distances between
# points; and the noise of a gradient, which is only approximate under Laplace's method.
_LENGTHS, _GRADIENT_NOISES = (1.0, 2.0), (1e-6, 1e-3, 1.0)
_VALUE_NOISE = 1e-6  # like those, a variance over the function's own
_LEAST_CURVATURE = 0.2  # beyond the known points, in units in which the posterior's is 1
_LEAST_NOISE = (
    0.5  # a gradient's variance in those units, so that no one point outweighs the others
)
_MOST_NUMBERS = 1000  # values and slopes, whose Gaussian process then takes a fifth of a second
_LEAST_HEADROOM = 2.0  # in the log density, by which a correction may exceed all known ones
_STEP = 1e-5  # of central differences in θ


def _jacobians(function: Function, points: Array) -> Array:
    """Return derivatives by point, by axis of θ, and then by the function's own axis."""
    steps, size = _STEP * np.eye(points.shape[1]), points.shape[1]
    above, below = (function((points[:, None] + s).reshape(-1, size)) for s in (steps, -steps))
    return floats((above - below) / (2 * _STEP)).reshape(*points.shape, -1)


def _parabola(x: Array, jacobians: Array, values: Array, slopes: Array, trust: float) -> Function:
    """Return the parabola that best fits the gradients, and then the values.

    Beyond `trust` times as far as the known points, it can only curve downward.
    """
    count, size = x.shape
    inverses = np.linalg.solve(jacobians.mT @ jacobians + 1e-10 * np.eye(size), jacobians.mT)
    gradients, distances = np.vecdot(inverses, slopes[:, None]), np.vecdot(x, x)
    nearness = np.exp((distances.min() - distances) / (2 * size))
    # Where an sd is nearly zero, its gradient in θ says little about that in x.
    weights = (nearness[:, None] / (np.vecdot(inverses, inverses) + _LEAST_NOISE)).T
    lines = np.column_stack([np.ones(count), -x])
    weighted = lines.T * weights[:, None]
    normal = weighted @ lines + 1e-6 * np.eye(size + 1)
    found = np.linalg.solve(normal, weighted @ gradients.T[..., None])[..., 0]
    sizes, vectors = np.linalg.eigh((found[:, 1:] + found[:, 1:].T) / 2)
    reach = trust * np.abs(x @ vectors).max(axis=0)

    def shape(x: Array) -> Array:
        along = np.abs(x @ vectors)
        beyond = np.maximum(along - reach, 0)
        bends = np.where(sizes > 0, along, along - beyond) ** 2 @ sizes
        return floats(x @ found[:, 0] - (bends + _LEAST_CURVATURE * np.vecdot(beyond, beyond)) / 2)

    height = np.average(values - shape(x), weights=nearness)
    return lambda x: height + shape(x)


def _covariance(x: Array, jacobians: Array) -> Array:
    """Return that of all the values and then all the slopes, in units of the length."""
    gaps, flat = x[:, None] - x, jacobians.reshape(-1, x.shape[1])
    kernel, along = np.exp(-np.vecdot(gaps, gaps) / 2), np.einsum("jaf,ijf->ija", jacobians, gaps)
    mixed = (kernel[..., None] * along).reshape(len(x), -1)
    both = (flat @ flat.T).reshape(x.shape * 2)
    both += along.transpose(1, 2, 0)[..., None] * along[:, None]
    both *= kernel[:, None, :, None]
    return np.block([[kernel, mixed], [mixed.T, both.reshape(x.size, x.size)]])


def _process(x: Array, jacobians: Array, values: Array, slopes: Array) -> Function:
    candidates, seen = [], np.append(values, slopes)
    for length in np.sqrt(2 * x.shape[1]) * floats(_LENGTHS):
        covariance = _covariance(x / length, jacobians / length)
        for noise in _GRADIENT_NOISES:
            noises = np.repeat([_VALUE_NOISE, noise / length**2], [len(x), x.size])
            with suppress(np.linalg.LinAlgError):
                factor = cho_factor(covariance + np.diag(noises), check_finite=False)
                weights = cho_solve(factor, seen, check_finite=False)
                misfit = len(seen) * np.log(seen @ weights + 1e-300) / 2
                candidates.append((misfit + np.log(factor[0].diagonal()).sum(), length, weights))
    _, length, weights = min(candidates, key=lambda candidate: candidate[0])
    known = x / length
    tilts = np.einsum("ja,jaf->jf", weights[len(x) :].reshape(x.shape), jacobians / length)
    heights = weights[: len(x)] - np.vecdot(known, tilts)

    def of_part(x: Array) -> Array:
        squares = np.vecdot(x, x)[:, None] - 2 * x @ known.T + np.vecdot(known, known)
        return floats(np.vecdot(np.exp(-squares / 2), heights + x @ tilts.T))

    step = BLOCK_ELEMENTS // len(known)
    return lambda x: np.concatenate([of_part(x[part] / length) for part in slices(len(x), step)])


def kriged(
    prior: Prior,
    rough: Function,
    known: tuple[Array, Array, Array],
    cloud: Array,
    trust: float = 1.0,
) -> Function:
    """Return the log density through the `known` points, values and gradients.

    `rough` is a first guess at it, and `cloud` shows the region that matters.
    """
    points, values, gradients = known
    typical, sds = np.quantile(cloud, 0.75, axis=0), cloud.std(axis=0)
    natural = prior.natural_coordinates(cloud, typical)
    centre = natural.mean(axis=0)
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(natural.T)))).T

    def coordinates(theta: Array) -> Array:
        return floats((prior.natural_coordinates(theta, typical) - centre) @ whitening)

    def less(function: Function) -> tuple[Array, Array]:
        slopes = gradients - _jacobians(function, points)[..., 0]
        return values - function(points), slopes * sds

    places = coordinates(points), _jacobians(coordinates, points) * sds[:, None]
    parabola = _parabola(*places, *less(rough), trust)

    def smooth(theta: Array) -> Array:
        return floats(rough(theta) + parabola(coordinates(theta)))

    is_small = points.size + len(points) <= _MOST_NUMBERS
    missed = _process(*places, *less(smooth)) if is_small else lambda _: 0.0
    # Far from the known points, the correction could otherwise raise a peak of its own.
    known_gains = values - rough(points)
    most = known_gains.max() + max(np.ptp(known_gains), _LEAST_HEADROOM)
    return lambda theta: (
        rough(theta) + np.minimum(parabola(x := coordinates(theta)) + missed(x), most)
    )
