"""A likelihood with its prior, and the rough sizes that the methods start from."""

from dataclasses import dataclass

import numpy as np

from credo.arrays import Array
from credo.design.moments import Moments
from credo.design.quadratic import Quadratic
from credo.inference.laplace import STRICT
from credo.inference.likelihood import Likelihood
from credo.priors.prior import SHAPE, Kind, Prior


@dataclass(frozen=True, eq=False)
class Problem:
    likelihood: Likelihood
    prior: Prior
    moments: Moments

    def likelihood_at(self, scales: Array) -> Likelihood:
        at = self.prior.position.get(SHAPE)
        return self.likelihood if at is None else self.likelihood.with_shape(np.exp(scales[at]))

    def density(self, scales: Array) -> Quadratic:
        return self.prior.at(scales, self.likelihood.layout.shift)

    @property
    def spread(self) -> Array:
        """The sd of each coefficient's column; 1 for an intercept."""
        layout = self.likelihood.layout
        one = np.append(np.ones(int(layout.intercept)), self.moments.spread[: len(layout.shift)])
        return np.tile(one, layout.predictors)

    @property
    def _mean_outcome(self) -> float:
        return float(self.moments.mean[-1]) + self.moments.mean_offset

    @property
    def origin(self) -> Array:
        """Where a stream left off; else no slopes, and an intercept that fits the mean outcome."""
        likelihood, moments = self.likelihood, self.moments
        if likelihood.retired is not None:
            return likelihood.retired.point
        origin = np.zeros(self.prior.size)
        if likelihood.layout.intercept:
            level = likelihood.family.start(self._mean_outcome, moments.mean_trials, moments.weight)
            origin[0] = level - moments.mean_offset
        return origin

    @property
    def information(self) -> float:
        """Roughly the rows' summed curvature. A count above 1 adds little to a sample's worth."""
        rate = self._mean_outcome / max(self.moments.mean_trials, 1)
        binary = self.likelihood.family.name in ("logistic", "probit", "binomial")
        return self.moments.weight * min(max(rate * (1 - rate) if binary else rate, 1e-3), 0.2)

    @property
    def tolerance(self) -> float:
        """With many rows the last Newton step is exact from far off; `Skew.drift` confirms it."""
        if not self.likelihood.large or Kind.FLAT in self.prior.kinds or self.prior.groups:
            return STRICT
        # What is left to go bends the Hessian, and few columns each take more of that.
        return min(1e-4 * self.information * min(self.prior.size / 50, 1), 25.0)
