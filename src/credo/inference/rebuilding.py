"""A factor for each value of the scales, where one frozen factor is not enough."""

from dataclasses import replace

import numpy as np

from credo.arrays import Array
from credo.design.quadratic import Gaussian, Quadratic
from credo.distributions.posterior import Posterior
from credo.inference import conditional, laplace
from credo.inference.conditional import DataFactor
from credo.inference.correction import measure_skew
from credo.inference.ep import propagate
from credo.inference.problem import Problem


class Rebuilding:
    """With `by_shape_only`, values that differ only in the prior's scales share one factor."""

    def __init__(
        self, problem: Problem, method: str, tolerance: float, by_shape_only: bool = False
    ) -> None:
        self.problem, self.method, self.by_shape_only = problem, method, by_shape_only
        self.tolerance = min(max(tolerance, 1e-7 if problem.prior.scales else 0.0), 0.1)
        self.by_shape: dict[float, DataFactor] = {}
        self.best: tuple[float, Quadratic] | None = None

    def _find(self, scales: Array, density: Quadratic, near: DataFactor, rough: bool) -> DataFactor:
        if self.by_shape_only and scales[0] in self.by_shape:
            return self.by_shape[scales[0]]
        likelihood, sites = self.problem.likelihood_at(scales), None
        if self.method == "ep":
            rough = rough and not self.by_shape_only  # a shared factor may yet serve a heavy node
            factor, sites = propagate(likelihood, density, near.factor, near.state, rough)
        else:
            factor = laplace.newton(likelihood, density, near.factor.point, self.tolerance)
        found = DataFactor(factor.plus(likelihood.constant), sites, not self.by_shape_only)
        if self.by_shape_only:
            self.by_shape[scales[0]] = found
        return found

    def _mean(self, scales: Array, factor: Quadratic, gaussian: Gaussian) -> Array:
        mean, pull = gaussian.mean, np.zeros(len(gaussian.mean))
        if self.method == "corrected_laplace":
            covariance = gaussian.factor.root @ gaussian.factor.root.T
            skew = measure_skew(self.problem.likelihood_at(scales), factor, mean, covariance)
            pull = skew.pull + skew.drift_pull
            mean = mean + covariance @ pull
        mass = gaussian.log_mass + float(self.problem.prior.log_scale_density(scales))
        if self.best is None or mass > self.best[0]:
            self.best = mass, factor.pulled(pull)  # a plain factor, which a model file can hold
        return mean

    def integrate(self, first: DataFactor, scales: Array) -> tuple[Posterior, Quadratic]:
        """The posterior, and the data's factor at the most probable scales."""
        likelihood = self.problem.likelihood
        posterior = conditional.integrate(
            lambda at, density, near, rough: self._find(at, density, near or first, rough),
            self.problem.prior,
            likelihood.layout,
            scales,
            warm_bytes=128 * likelihood.row_count if self.method == "ep" else 1,
            adjust=self._mean,
        )
        assert self.best is not None
        return replace(posterior, method=self.method), self.best[1]
