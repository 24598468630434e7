"""A posterior that follows single rows in microseconds, for Thompson sampling.

Each row joins the data's Gaussian factor as the site that matches its tilted moments: assumed
density filtering (Opper, 1998), which is exact for the Gaussian family. The hyperparameters keep
the distribution that they had at the start, as a few equally likely values.
"""

from math import isfinite, sqrt

import numpy as np
from scipy.linalg import blas, lapack

from credo.arrays import Array, floats
from credo.families.base import Family
from credo.posterior.nodes import Nodes
from credo.rows.outcomes import Outcomes
from credo.terms.prior import Prior

_THETA_VALUES = 32  # equally likely values, which reach the 1.6% tails of θ
# Relative to its column. Below these, the normal equations lose digits that matter.
_PIVOT_FOR_MEANS, _PIVOT_FOR_DRAWS = 1e-2, 1e-5
_SPARE_CORNER = 1e200  # lets a Cholesky factor carry the right side along in its last column


class Tracker:
    """`data` holds the normal equations of [1, x, y] - `shift`, without the 1 if no intercept."""

    def __init__(
        self,
        family: Family | None,  # None for the linear model, whose rows need no matching
        prior: Prior,
        nodes: Nodes,
        data: Array,
        shift: Array,
        degrees_of_freedom: float = np.inf,
    ) -> None:
        self.data, self.shift, self.df = np.asfortranarray(data), shift, degrees_of_freedom
        self.first = int(not prior.layout.intercept)
        count = _THETA_VALUES if len(nodes.weights) > 1 else 1
        # In order, so that the values are quantiles, and none is an outlying node of little weight.
        order = np.argsort(nodes.points.sum(axis=1))
        picked = order[
            np.cumsum(nodes.weights[order]).searchsorted((np.arange(count) + 0.5) / count)
        ]
        points = np.vstack([nodes.points[picked], nodes.weights @ nodes.points])  # typical: last
        self.family = family and family.at(points[-1])
        self.noise = prior.noise_at(points)
        density = prior.at(points, shift[1:-1])
        centre = density.point.copy()
        centre[: 1 - self.first] -= shift[-1]
        priors = np.zeros((len(points), *data.shape))
        priors[:, :-1, :-1] = density.precision.head
        priors[:, -1, :-1] = density.precision.head @ centre
        priors *= self.noise[:, None, None] ** 2
        priors[:, -1, -1] = _SPARE_CORNER
        self.priors = list(priors.mT)

    def _upper(self, value: int, smallest_pivot: float) -> Array | None:
        joint = self.data + self.priors[value]
        upper, failed = lapack.dpotrf(joint, clean=0)
        pivots = upper.diagonal()
        if failed or not (pivots * pivots / joint.diagonal()).min() > smallest_pivot**2:
            return None
        return floats(upper)

    def add(self, row: Array, kept: float) -> bool:
        """Take in [1, x, y], after discounting. False if it could not, which spoils the tracker."""
        centred, curvature = (row - self.shift)[self.first :], 1.0
        if kept < 1:
            self.data *= kept
        if self.family is not None:
            if (upper := self._upper(-1, _PIVOT_FOR_DRAWS)) is None:
                return False
            white = lapack.dtrtrs(upper, centred, trans=1)[0][:-1]
            mean = blas.ddot(white, upper[:-1, -1])
            moments = floats([[mean], [blas.ddot(white, white)]])
            _, (gradient,), (curvature,) = self.family.tilted(
                moments[0], moments[1], Outcomes(row[-1:])
            )
            curvature = max(curvature, 1e-12)
            centred[-1] = mean + gradient / curvature
            if not isfinite(centred[-1]):
                return False
        self.data = blas.dsyr(curvature, centred, a=self.data, overwrite_a=1)
        return True

    def mean(self) -> Array | None:
        """The coefficients at the typical hyperparameters, or None where they would not be
        accurate.
        """
        upper = self._upper(-1, _PIVOT_FOR_MEANS)
        return None if upper is None else self._solved(upper, upper[:-1, -1])

    def draw(self, random: np.random.Generator) -> Array | None:
        value = int(random.random() * (len(self.priors) - 1))
        if (upper := self._upper(value, _PIVOT_FOR_DRAWS)) is None:
            return None
        sd = self.noise[value]
        if self.df < np.inf:
            sd *= sqrt(self.df / random.chisquare(self.df))
        return self._solved(upper, upper[:-1, -1] + random.normal(0.0, sd, len(upper) - 1))

    def _solved(self, upper: Array, white: Array) -> Array:
        coefficients: Array = lapack.dtrtrs(upper[:-1, :-1], white)[0]
        if not self.first:
            coefficients[0] += self.shift[-1]
        return coefficients

    def predictor(self, X: Array, coefficients: Array) -> Array:
        """Return the predictor for a vector of coefficients, or for a column each."""
        if self.first:
            return floats(X.dot(coefficients))
        return floats((X - self.shift[1:-1]).dot(coefficients[1:]) + coefficients[0])
