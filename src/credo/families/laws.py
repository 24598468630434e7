"""Standard distributions of an error, whose cdfs also serve as inverse links."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from credo.arrays import LOG_TWO_PI, Array, floats

Side = Array | float  # 1 for the tail above, -1 for the tail below


def log_one_minus_exp(x: Array) -> Array:
    """Return log(1 - exp(x)) for x ≤ 0, with full precision throughout (Mächler, 2012)."""
    return floats(np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x))))


def log_normal_density(z: Array) -> Array:
    return -0.5 * (z * z + LOG_TWO_PI)


def softplus(x: Array) -> Array:
    return floats(np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))))


@np.errstate(over="ignore")
def logistic(x: Array) -> Array:
    """Return SciPy's `expit`, which takes three times as long."""
    return floats(1 / (1 + np.exp(-x)))


class Law(ABC):
    """`density` and `tail` yield a log, then its first and second derivatives, as far as asked."""

    @property
    @abstractmethod
    def variance(self) -> Array | float: ...

    @abstractmethod
    def density(self, z: Array) -> Iterator[Array]: ...

    @abstractmethod
    def log_tail(self, z: Array, side: Side) -> Array: ...

    @abstractmethod
    def quantile(self, q: Array) -> Array: ...

    def draw(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return self.quantile(random.uniform(np.finfo(float).tiny, 1, shape))

    def tail(self, z: Array, side: Side) -> Iterator[Array]:
        yield (value := self.log_tail(z, side))
        density = self.density(z)
        yield (slope := -side * np.exp(next(density) - value))
        yield slope * (next(density) - slope)


class Normal(Law):
    variance = 1.0

    def density(self, z: Array) -> Iterator[Array]:
        yield log_normal_density(z)
        yield -z
        yield np.full(z.shape, -1.0)

    def log_tail(self, z: Array, side: Side) -> Array:
        return floats(special.log_ndtr(-side * z))

    def quantile(self, q: Array) -> Array:
        return floats(special.ndtri(q))


class Logistic(Law):
    variance = np.pi**2 / 3

    def density(self, z: Array) -> Iterator[Array]:
        yield z - 2 * softplus(z)
        yield (slope := -np.tanh(z / 2))
        yield (slope**2 - 1) / 2

    def log_tail(self, z: Array, side: Side) -> Array:
        return -softplus(side * z)

    def quantile(self, q: Array) -> Array:
        return floats(special.logit(q))


class Gumbel(Law):
    """The Gumbel distribution of minima, which is that of the log of a standard exponential
    variable.
    """

    variance = np.pi**2 / 6

    def density(self, z: Array) -> Iterator[Array]:
        yield z - (hazard := np.exp(z))
        yield 1 - hazard
        yield -hazard

    def log_tail(self, z: Array, side: Side) -> Array:
        above = -np.exp(z)
        if np.all(side > 0):
            return above
        return floats(np.where(side > 0, above, np.where(z < -40, z, log_one_minus_exp(above))))

    def tail(self, z: Array, side: Side) -> Iterator[Array]:
        above = -np.exp(z)  # its own derivative, which the general form would lose to rounding
        if np.all(side > 0):
            return iter([above] * 3)
        return (np.where(side > 0, above, below) for below in super().tail(z, -1.0))

    def quantile(self, q: Array) -> Array:
        return floats(np.log(-np.log1p(-q)))


@dataclass(frozen=True)
class Student(Law):
    nu: float

    @property
    def variance(self) -> Array:
        return floats(np.where(self.nu > 2, self.nu / (floats(self.nu) - 2), np.inf))

    def density(self, z: Array) -> Iterator[Array]:
        nu, squares = self.nu, z * z
        yield -special.betaln(nu / 2, 0.5) - (np.log(nu) + (nu + 1) * np.log1p(squares / nu)) / 2
        yield -z * (weight := (nu + 1) / (nu + squares))
        yield weight * (squares - nu) / (nu + squares)

    def log_tail(self, z: Array, side: Side) -> Array:
        return floats(np.log(special.stdtr(self.nu, -side * z)))

    def quantile(self, q: Array) -> Array:
        return floats(special.stdtrit(self.nu, q))

    def draw(self, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        return floats(random.standard_t(self.nu, shape))
