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
_LEAST_CURVATURE = 0.05  # of the parabola, in units in which the posterior's is 1
_STEP = 1e-5  # of central differences in θ


def _jacobians(function: Function, points: Array) -> Array:
    """Return derivatives by point, by axis of θ, and then by the function's own axis."""
    steps, size = _STEP * np.eye(points.shape[1]), points.shape[1]
    above, below = (function((points[:, None] + s).reshape(-1, size)) for s in (steps, -steps))
    return floats((above - below) / (2 * _STEP)).reshape(*points.shape, -1)


def _parabola(x: Array, jacobians: Array, values: Array, slopes: Array) -> Function:
    """Return the concave parabola that best fits the gradients, and then the values."""
    count, size = x.shape
    weights = np.exp(-np.vecdot(x, x) / (4 * size))[:, None]
    lines = np.column_stack([np.ones(count), -x])
    columns = (jacobians[..., None] * lines[:, None, None]).reshape(count, size, -1)
    columns, seen = (columns * weights[..., None]).reshape(count * size, -1), slopes * weights
    found = np.linalg.solve(
        columns.T @ columns + 1e-6 * np.eye(columns.shape[1]), seen.ravel() @ columns
    )
    gradient, curvature = np.split(found.reshape(size, -1), [1], axis=1)
    sizes, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    root = vectors * np.sqrt(np.maximum(sizes, _LEAST_CURVATURE) / 2)

    def shape(x: Array) -> Array:
        return floats(x @ gradient[:, 0] - ((x @ root) ** 2).sum(axis=1))

    height = np.average(values - shape(x), weights=weights[:, 0])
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


def kriged(prior: Prior, points: Array, values: Array, gradients: Array, cloud: Array) -> Function:
    """Return the log density through these. `cloud` shows the region that matters."""
    typical, sds = np.quantile(cloud, 0.75, axis=0), cloud.std(axis=0)
    natural = prior.natural_coordinates(cloud, typical)
    centre = natural.mean(axis=0)
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(natural.T)))).T

    def coordinates(theta: Array) -> Array:
        return floats((prior.natural_coordinates(theta, typical) - centre) @ whitening)

    def less(function: Function) -> tuple[Array, Array]:
        slopes = gradients - _jacobians(function, points)[..., 0]
        return values - function(points), slopes * sds

    known = coordinates(points), _jacobians(coordinates, points) * sds[:, None]
    parabola = _parabola(*known, *less(prior.log_hyperprior))
    missed = _process(
        *known, *less(lambda at: prior.log_hyperprior(at) + parabola(coordinates(at)))
    )

    def log_density(theta: Array) -> Array:
        return floats(prior.log_hyperprior(theta) + parabola(x := coordinates(theta)) + missed(x))

    return log_density
