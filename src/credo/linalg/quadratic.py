"""A Gaussian factor in the coefficients: a prior, or what the data say, or their product."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, floats
from credo.linalg.factorisation import Factorisation
from credo.linalg.precision import Precision


@dataclass(frozen=True, eq=False)
class Normalised:
    """N(mean, S), with S factored. `log_mass` is the log of the integral that was divided out."""

    mean: Array
    factorisation: Factorisation
    log_mass: Any


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log factor value + gradientᵀd - dᵀPd / 2, where d = w - point and P is the precision.

    Holding the point near the posterior, not at zero, spares large terms that would cancel.
    The value, the gradient and P may have a leading axis, for a stack of factors.
    """

    point: Array
    value: Any
    gradient: Array
    precision: Precision

    def at(self, point: Array) -> "Quadratic":
        """The same factor, expanded about another point."""
        if point is self.point:
            return self
        step = point - self.point
        fall = self.precision.times(step)
        value = self.value + (self.gradient - 0.5 * fall) @ step
        return Quadratic(point, value, self.gradient - fall, self.precision)

    def values(self, points: Array) -> Array:
        """The log factor at each column."""
        steps = points - self.point[:, None]
        slopes = self.gradient[:, None] - self.precision @ steps / 2
        return floats(self.value + np.einsum("is,is->s", slopes, steps))

    def gradients(self, points: Array) -> Array:
        """Its gradient at each column."""
        return self.gradient[:, None] - self.precision @ (points - self.point[:, None])

    def __add__(self, other: "Quadratic") -> "Quadratic":
        other = other.at(self.point)
        gradient = self.gradient + other.gradient
        return Quadratic(
            self.point, self.value + other.value, gradient, self.precision + other.precision
        )

    def __mul__(self, power: float | Array) -> "Quadratic":
        gradient = np.multiply.outer(power, self.gradient)
        return Quadratic(self.point, self.value * power, gradient, self.precision * power)

    def plus(self, constant: float | Array) -> "Quadratic":
        return Quadratic(self.point, self.value + constant, self.gradient, self.precision)

    def tilted(self, gradient: Array) -> "Quadratic":
        """Return it with this added to its gradient, which moves a posterior's mean by
        S times it.
        """
        return Quadratic(self.point, self.value, self.gradient + gradient, self.precision)

    @cached_property
    def normalised(self) -> Normalised:
        """Mean point + P⁻¹g, and log mass value + gᵀP⁻¹g / 2 + log |2πP⁻¹| / 2."""
        factorisation = self.precision.factorise()
        step = factorisation.solve(self.gradient[..., None])[..., 0]
        volume = 0.5 * (len(self.point) * LOG_TWO_PI + factorisation.log_det)
        peak = self.value + 0.5 * np.vecdot(step, self.gradient)
        return Normalised(self.point + step, factorisation, peak + volume)
