"""The integral of a log-concave likelihood against a normal density, one for each row.

The points follow the product, not the normal: a count in the millions is a spike under a wide
normal, and a count of zero is a wall across it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, floats, log_sum_exp, slices
from credo.linalg.quadrature import hermite, legendre
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows

Terms = Callable[[Array], Sequence[Array]]

Evaluate = Callable[[Array, Outcomes, int], Sequence[Array]]  # as `Family.evaluate`

_DROP = 23.0  # in the log density, past which a tail holds under 1e-10 of the mass
_NEAR_PEAK = 0.03  # in sds: the peak only places the points
_NEARLY_NORMAL_SD = 0.8  # up to this, 32 Hermite points give seven digits
_SMALLEST_VARIANCE = 1e-9  # below it, the site's precision would be lost to rounding
_ROWS_AT_ONCE = 4096  # so that their points stay in the processor's cache


def _peak(terms: Terms, mean: Array, variance: Array, near: Array) -> tuple[Array, Array, Array]:
    """The product's mode, log height and sd, by Newton steps held inside a bracket."""
    mode, reach = near, np.full(mean.shape, 2.0)
    low, high = np.full(mean.shape, -np.inf), np.full(mean.shape, np.inf)
    for _ in range(200):
        value, own, curvature = terms(mode)
        gradient, precision = own - (mode - mean) / variance, curvature + 1 / variance
        step = np.where(np.isinf(precision), np.sign(gradient) * 1e300, gradient / precision)
        if (step**2 * precision).max(initial=0) < _NEAR_PEAK**2:
            break
        if np.abs(step).max() < 0.5:  # the curvature changes little over such a step
            mode = mode + step
            continue
        low, high = np.where(step > 0, mode, low), np.where(step < 0, mode, high)
        # Far above the mode of an exponential, Newton's steps are all near 1: lengthen them.
        crawling = (np.abs(step) > 0.5) & np.isinf(low + high)
        proposal = mode + np.where(crawling, np.sign(step) * reach, np.clip(step, -reach, reach))
        reach = reach * 2
        stuck = (proposal < low) | (proposal > high) | (np.abs(step) > 0.5)
        mode = np.where(stuck & np.isfinite(low + high), (low + high) / 2, proposal)
    return mode, value - 0.5 * (mode - mean) ** 2 / variance, floats(precision**-0.5)


def _edge(log_product: Callable[[Array], Array], floor: Array, furthest: Array) -> Array:
    """How far from the mode the log product falls to the floor, by bisection of the log."""
    near, far = furthest * 1e-7, furthest
    for _ in range(8):
        middle = far * np.sqrt(near / far)
        inside = log_product(middle) > floor
        near, far = np.where(inside, middle, near), np.where(inside, far, middle)
    return far


def own_power(rows: Rows) -> Array | None:
    """How much of its likelihood one site of each row stands for; None for all of it."""
    if rows.weights is None or not (light := (rows.weights < 1) & (rows.weights > 0)).any():
        return None
    return np.where(light, rows.weights, 1.0)


def cavity(mean: Array, variance: Array, gradient: Array, precision: Array) -> tuple[Array, Array]:
    """A marginal with its site divided out. `gradient` is the site's, at the marginal's mean."""
    # A row that alone fixes a coefficient with a flat prior leaves a flat cavity.
    widened = variance / np.maximum(1 - precision * variance, 1e-8)
    return mean - widened * gradient, floats(widened)


def tilted_moments(
    evaluate: Evaluate,
    width: float,
    mean: Array,
    variance: Array,
    outcomes: Outcomes,
    power: Array | None,
    near: Array | None,
) -> Array:
    """Return the log integral, and the gradient at `mean` and the precision of the matching site.

    The work is done in units of the likelihood's `width`. `near` is a guess at the product's mode.
    """

    def scaled(a: Array, own: Outcomes, order: int) -> Sequence[Array]:
        found = evaluate(a * width, own, order)
        return [part * width**at for at, part in enumerate(found)]

    result, near = np.empty((3, len(mean))), mean if near is None else near
    # Rows of like variance go together, so that narrow ones get the cheap rule.
    order = np.argsort(variance) if len(mean) > _ROWS_AT_ONCE else np.arange(len(mean))
    for part in slices(len(mean), _ROWS_AT_ONCE):
        at = order[part, None]
        normal = mean[at] / width, variance[at] / width**2, near[at] / width
        powers = None if power is None else power[at]
        own = evaluate if width == 1 else scaled
        result[:, order[part]] = _of_columns(own, outcomes[at], powers, *normal)
    return result / width ** np.arange(3.0)[:, None]


def _of_columns(
    evaluate: Evaluate,
    outcomes: Outcomes,
    power: Array | None,
    mean: Array,
    variance: Array,
    near: Array,
) -> tuple[Array, Array, Array]:
    variance = np.maximum(variance, _SMALLEST_VARIANCE)

    def terms(a: Array, order: int = 2) -> Sequence[Array]:
        found = evaluate(a, outcomes, order)
        return found if power is None else [power * part for part in found]

    def log_product(away: Array) -> Array:
        return terms(mode + away, 0)[0] - 0.5 * (mode - mean + away) ** 2 / variance

    with np.errstate(over="ignore", invalid="ignore"):
        mode, height, sd = _peak(terms, mean, variance, near)
        if (widest := sd.max(initial=0)) < _NEARLY_NORMAL_SD:
            points, weights = hermite(7 if widest < 0.05 else 16 if widest < 0.3 else 32)
            away = sd * points
            log_cell = np.log(sd * weights) + 0.5 * (points**2 + LOG_TWO_PI)
        else:
            points, weights = legendre(20 if widest < 1.5 else 64)
            # The product falls at least as fast as the normal alone.
            furthest = np.sqrt(2 * _DROP * variance)
            left, right = (_edge(log_product, height - _DROP, s * furthest) for s in (-1, 1))
            away = np.hstack([left * points, right * points])
            log_cell = np.log(np.hstack([-left * weights, right * weights]))
        log_mass = np.fmax(log_product(away), -np.inf) + log_cell
    total = log_sum_exp(log_mass)
    share = np.exp(log_mass - total[:, None])
    centre = (share * away).sum(axis=1)
    spread = (share * (away - centre[:, None]) ** 2).sum(axis=1)
    return (
        total - 0.5 * (LOG_TWO_PI + np.log(variance[:, 0])),
        ((mode - mean)[:, 0] + centre) / spread,
        np.maximum(1 / spread - 1 / variance[:, 0], 0.0),
    )
