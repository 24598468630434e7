"""A Gaussian factor in the coefficients: a prior, or what the data say, or their product."""

from dataclasses import dataclass
from functools import cached_property

from credo.arrays import LOG_TWO_PI, Array
from credo.design.layout import Layout
from credo.design.precision import Cholesky, Precision


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A normalised factor. `log_mass` is the log of the integral that it was divided by."""

    mean: Array
    factor: Cholesky
    log_mass: float


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A log factor, by its value, gradient and negative Hessian at a point.

    Holding the point near the posterior, not at zero, spares large terms that would cancel.
    """

    point: Array
    value: float
    gradient: Array
    precision: Precision

    def at(self, point: Array) -> "Quadratic":
        if point is self.point:
            return self
        step = point - self.point
        bend = self.precision @ step
        value = self.value + float(step @ (self.gradient - 0.5 * bend))
        return Quadratic(point, value, self.gradient - bend, self.precision)

    def __add__(self, other: "Quadratic") -> "Quadratic":
        other = other.at(self.point)
        return Quadratic(
            self.point,
            self.value + other.value,
            self.gradient + other.gradient,
            self.precision + other.precision,
        )

    def __mul__(self, power: float) -> "Quadratic":
        return Quadratic(
            self.point, self.value * power, self.gradient * power, self.precision * power
        )

    def plus(self, constant: float) -> "Quadratic":
        return Quadratic(self.point, self.value + constant, self.gradient, self.precision)

    def pulled(self, pull: Array) -> "Quadratic":
        return Quadratic(self.point, self.value, self.gradient + pull, self.precision)

    def moved(self, layout: Layout, shift: Array) -> "Quadratic":
        """The same factor, with the intercept taken at `shift` in place of the layout's."""
        if not layout.intercept or shift is layout.shift:
            return self
        assert self.precision.cross is None
        corner = layout.move_features(layout.move_features(self.precision.corner, shift).T, shift)
        return Quadratic(
            layout.move_coefficients(self.point, shift),
            self.value,
            layout.move_features(self.gradient, shift),
            Precision(corner, self.precision.blocks),
        )

    @cached_property
    def gaussian(self) -> Gaussian:
        factor = self.precision.factor()
        step = factor.solve(self.gradient)
        volume = 0.5 * (len(step) * LOG_TWO_PI + factor.log_det)
        peak = self.value + 0.5 * float(step @ self.gradient)
        return Gaussian(self.point + step, factor, peak + volume)
