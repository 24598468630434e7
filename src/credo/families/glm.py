"""The optional abilities of the classical generalised linear models.

Their outcome is zero or more, and its mean is the inverse link of one predictor, times any trials.
That gives closed forms for predictions, which are faster and more exact than draws.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from credo.arrays import Array, floats
from credo.families.base import ClosedForm, Family
from credo.families.links import IntegrableLink
from credo.linalg.quadrature import hermite
from credo.rows.outcomes import Outcomes


@dataclass(frozen=True, kw_only=True)
class GLM(Family):
    is_log_concave = has_closed_skew = has_orthogonal_parameters = True
    closed_form = ClosedForm.THROUGH_LINK

    @property
    def link(self) -> IntegrableLink:
        assert isinstance(self.links[0], IntegrableLink)
        return self.links[0]

    @abstractmethod
    def noise_variance(self, mean: Array, variance: Array, outcomes: Outcomes) -> Array:
        """Return E Var(y | a), from the mean and the variance of the inverse link."""

    @abstractmethod
    def threshold(self, z: Array, outcomes: Outcomes) -> Array:
        """Return the `a` at which P(y > value) equals the normal cdf of z."""

    @abstractmethod
    def threshold_sd(self, outcomes: Outcomes) -> Array:
        """Return roughly the width, in `a`, over which P(y > value) rises from 0 to 1."""

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        mean = self.link.inverse(a)
        yield mean if outcomes.trials is None else mean * outcomes.trials
        yield self.noise_variance(mean, np.zeros(()), outcomes)

    def averaged(self, a: Array, variance: Array) -> Array:
        return self.link.average(a, variance)

    def average_probability(
        self, mean: Array, variance: Array, outcomes: Outcomes, upper: bool
    ) -> Array:
        """Return the `average_tail` at any whole or continuous values, also outside the support."""
        inside = self.support.splits(outcomes)
        found = floats((outcomes.values < self.support.largest(outcomes)) == upper)
        found[inside] = self.average_tail(mean[inside], variance[inside], outcomes[inside], upper)
        return found

    def average_tail(self, mean: Array, variance: Array, outcomes: Outcomes, upper: bool) -> Array:
        """Return the mean of the `tail` for a ~ N(mean, variance).

        The tail is a smooth step in `a`. The integral runs over the narrower of the normal and
        the step, so that the other is smooth between the points.
        """
        sd = np.sqrt(variance)
        ratio, result = sd / self.threshold_sd(outcomes), np.empty(len(mean))
        for low, high, size in ((-1, 0.02, 3), (0.02, 0.15, 6), (0.15, 1, 40), (1, np.inf, 40)):
            at = np.flatnonzero((ratio > low) & (ratio <= high))[:, None]
            points, weights = hermite(size)
            if high <= 1:
                tails = self.tail(mean[at] + sd[at] * points, outcomes[at], upper)
            else:
                gap = (self.threshold(points, outcomes[at]) - mean[at]) / sd[at]
                tails = ndtr(-gap if upper else gap)
            result[at[:, 0]] = tails @ weights
        return floats(result)
