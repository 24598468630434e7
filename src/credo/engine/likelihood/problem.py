"""A likelihood with its prior, and the rough sizes that the methods start from."""

from dataclasses import dataclass, replace

import numpy as np

from credo.arrays import Array, Matrix
from credo.engine.likelihood.likelihood import Likelihood
from credo.linalg.quadratic import Quadratic
from credo.rows.moments import Moments
from credo.terms.prior import Prior

# Tolerances are squared Newton decrements, which are squared distances to the mode in posterior
# sds.
STRICT = 1e-11


@dataclass(frozen=True, eq=False)
class Problem:
    likelihood: Likelihood
    prior: Prior
    moments: Moments
    reported: Matrix | None = None  # a row of weights for each coefficient that users see

    def density(self, theta: Array) -> Quadratic:
        return self.prior.at(theta, self.likelihood.layout.shift)

    def starting_at(self, theta: Array) -> "Problem":
        """Return it with these first guesses of the hyperparameters."""
        pairs = zip(self.prior.hyperparameters, theta.tolist(), strict=True)
        starts = tuple(replace(scale, start=value) for scale, value in pairs)
        return replace(self, prior=replace(self.prior, hyperparameters=starts))

    @property
    def spread(self) -> Array:
        """The sd of each coefficient's column; 1 for an intercept."""
        layout = self.likelihood.layout
        one = np.append(np.ones(int(layout.intercept)), self.moments.spread[: len(layout.shift)])
        return np.tile(np.append(one, np.ones(layout.width - len(one))), layout.predictors)

    @property
    def origin(self) -> Array:
        """Where a stream left off; else no slopes, and an intercept that fits the mean outcome."""
        likelihood, moments = self.likelihood, self.moments
        if likelihood.summarised is not None:
            return likelihood.summarised.point
        origin = np.zeros(self.prior.size)
        if likelihood.layout.intercept:
            origin[0] = likelihood.family.start(moments) - moments.mean_offset
        if roles := likelihood.layout.roles:
            starts = [each.start for each in likelihood.family.further_intercepts(moments)]
            width = likelihood.layout.width
            origin[width - len(roles.intercepts) : width] = [
                starts[at - 1] for at in roles.intercepts
            ]
        return origin

    @property
    def information(self) -> float:
        """A rough value of the rows' summed curvature."""
        return self.moments.weight * self.likelihood.family.information(self.moments)

    @property
    def tolerance(self) -> float:
        """With many rows the last Newton step is exact from far off; `Skew.drift` confirms it."""
        if not self.likelihood.large or self.prior.flat.any() or not self.prior.is_dense:
            return STRICT
        # What is left to go bends the Hessian, and few columns each take more of that.
        return min(1e-4 * self.information * min(self.prior.size / 50, 1), 25.0)
