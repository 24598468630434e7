"""Each approximate method as the driver sees it: a factor for each value of the scales."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from credo.algebra.quadratic import Normalised, Quadratic
from credo.arrays import Array
from credo.distributions.covariances import Factorised
from credo.inference.likelihood import Likelihood
from credo.inference.methods.correction import measure_skew
from credo.inference.methods.differences import bending
from credo.inference.methods.ep import propagate
from credo.inference.methods.laplace import newton
from credo.inference.methods.quadrature import marginal_factor
from credo.inference.scales.driver import Data, Found


@dataclass(eq=False)
class Laplace(Data):
    """With `shared`, values of the scales that leave the likelihood the same share one factor."""

    likelihood: Likelihood
    tolerance: float
    shared: dict[bytes, Found] | None = None
    best: tuple[float, Quadratic] = field(init=False)  # the factor at the most probable scales
    follows_prior = True

    def __post_init__(self) -> None:
        self.best = -np.inf, self.first.factor
        likelihood = self.likelihood
        self.weight, size = likelihood.row_count, likelihood.layout.dimensions
        self.row_work = size * (
            1500 + likelihood.row_count * (1 + likelihood.layout.width**2 / 2000)
        )

    def factor(self, likelihood: Likelihood, density: Quadratic, near: Found, rough: bool) -> Found:
        return Found(newton(likelihood, density, near.factor.point, self.tolerance))

    def correction(self, likelihood: Likelihood, factor: Quadratic, posterior: Normalised) -> Array:
        """What to add to the factor's gradient, to bring the Gaussian's mean to the posterior's."""
        return np.zeros(len(factor.point))

    def find(self, scales: Array, density: Quadratic, near: Found, rough: bool) -> Found:
        likelihood, known = self.likelihood.at(scales), {} if self.shared is None else self.shared
        if (key := scales[: len(likelihood.family.parameters)].tobytes()) not in known:
            # A shared factor may yet serve a heavy node.
            factor, state = self.factor(likelihood, density, near, rough and self.shared is None)
            known[key] = Found(factor.plus(likelihood.constant), state)
        return known[key]

    def expectation(
        self, scales: Array, found: Found, posterior: Normalised, used: float
    ) -> Callable[[Array], Array | float]:
        def expected(points: Array) -> Array | float:
            own = points[:, : len(self.likelihood.family.parameters)]
            distinct, which = np.unique(own, axis=0, return_inverse=True)
            return self.likelihood.in_parameters(posterior, distinct)[which.ravel()]

        return expected if self.likelihood.family.parameters else lambda _: 0.0

    def mean(self, scales: Array, found: Found, posterior: Normalised, log_joint: float) -> Array:
        gradient = self.correction(self.likelihood.at(scales), found.factor, posterior)
        if log_joint > self.best[0]:
            self.best = log_joint, found.factor.tilted(gradient)
        return (
            posterior.mean + posterior.factorisation.solve(gradient)
            if gradient.any()
            else posterior.mean
        )


class CorrectedLaplace(Laplace):
    def correction(self, likelihood: Likelihood, factor: Quadratic, posterior: Normalised) -> Array:
        if len(factor.point) > len(posterior.factorisation.head.upper):  # it has group effects
            found = bending(likelihood, factor.point, posterior.mean, posterior.factorisation)
            return found.gradient
        covariance = Factorised((posterior.factorisation,)).average(np.ones(1), len(factor.point))
        skew = measure_skew(likelihood, factor, posterior.mean, covariance)
        return skew.gradient + skew.drift_gradient


class ExpectationPropagation(Laplace):
    @property
    def state_bytes(self) -> int:  # type: ignore[override]
        return 128 * self.likelihood.row_count

    def factor(self, likelihood: Likelihood, density: Quadratic, near: Found, rough: bool) -> Found:
        return Found(*propagate(likelihood, density, near.factor, near.state, rough))


class Quadrature(Laplace):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.row_work *= 10

    def factor(self, likelihood: Likelihood, density: Quadratic, near: Found, rough: bool) -> Found:
        return Found(*marginal_factor(likelihood, density, near.factor, near.state))


METHODS = {
    "laplace": Laplace,
    "corrected_laplace": CorrectedLaplace,
    "ep": ExpectationPropagation,
    "quadrature": Quadrature,
}
