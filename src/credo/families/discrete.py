"""What the families of whole numbers share: EP's integrals, and the predictive cdf."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import ndtr

from credo.arrays import Array, Indices, floats, slices
from credo.families.base import Family, Trials
from credo.families.links import Link
from credo.families.tilted import tilted_moments
from credo.quadrature import hermite

_ROWS_AT_ONCE = 4096


def _take(values: Array | None, rows: Indices) -> Array | None:
    return None if values is None else values[rows]


class Discrete(Family):
    link: ClassVar[Link]

    @abstractmethod
    def draw(self, a: Array, trials: Trials, random: np.random.Generator) -> Array: ...

    @abstractmethod
    def noise_variance(self, mean: Array, variance: Array, trials: Trials) -> Array:
        """The outcome's expected variance given `a`, from the moments of the inverse link."""

    @abstractmethod
    def largest(self, trials: Trials) -> Array | float: ...

    @abstractmethod
    def _tail(self, count: Array, a: Array, trials: Trials, upper: bool) -> Array:
        """P(y <= count), or P(y > count), given `a`."""

    @abstractmethod
    def _threshold(self, count: Array, z: Array, trials: Trials) -> Array:
        """The `a` at which P(y > count) is the normal cdf of z."""

    @abstractmethod
    def _threshold_sd(self, count: Array, trials: Trials) -> Array:
        """Roughly how wide that step is, in `a`."""

    def tilted(
        self,
        mean: Array,
        variance: Array,
        y: Array,
        trials: Trials,
        power: Array | None = None,
        near: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """For a ~ N(mean, variance): the log mean of the likelihood, and the matching site.

        `near` is a guess at the mode of their product.
        """
        result = np.empty((3, len(y)))
        # Rows of like variance go together, so that narrow ones get the cheap rule.
        order = np.argsort(variance) if len(y) > _ROWS_AT_ONCE else np.arange(len(y))
        for part in slices(len(y), _ROWS_AT_ONCE):
            at = order[part, None]
            result[:, order[part]] = self._tilted_columns(
                mean[at],
                variance[at],
                y[at],
                _take(trials, at),
                _take(power, at),
                (mean if near is None else near)[at],
            )
        constant = self.constant(y, trials)
        return result[0] + (constant if power is None else power * constant), result[1], result[2]

    def _tilted_columns(
        self,
        mean: Array,
        variance: Array,
        y: Array,
        trials: Trials,
        power: Array | None,
        near: Array,
    ) -> tuple[Array, Array, Array]:
        def terms(a: Array) -> tuple[Array, Array, Array]:
            value, slope, bend = self.derivatives(a, y, trials)
            if power is None:
                return value, slope, bend
            return power * value, power * slope, power * bend

        def kernel(a: Array) -> Array:
            value = self.kernel(a, y, trials)
            return value if power is None else power * value

        return tilted_moments(terms, kernel, mean, variance, near)

    def average_tail(
        self, count: Array, mean: Array, variance: Array, trials: Trials, upper: bool
    ) -> Array:
        """A tail probability for a ~ N(mean, variance), at counts inside the outcome's range.

        The tail is a smooth step in `a`. The integral runs over the narrower of the normal and
        the step, so that the other is smooth between the points.
        """
        sd = np.sqrt(variance)
        ratio = sd / self._threshold_sd(count, trials)
        result = np.empty(len(count))
        for low, high, size in ((-1, 0.02, 3), (0.02, 0.15, 6), (0.15, 1, 40), (1, np.inf, 40)):
            at = np.flatnonzero((ratio > low) & (ratio <= high))[:, None]
            points, weights = hermite(size)
            if high <= 1:
                tails = self._tail(count[at], mean[at] + sd[at] * points, _take(trials, at), upper)
            else:
                gap = (self._threshold(count[at], points, _take(trials, at)) - mean[at]) / sd[at]
                tails = ndtr(-gap if upper else gap)
            result[at[:, 0]] = tails @ weights
        return floats(result)
