"""Priors for standard deviations and other scales. Each gives the density of the log scale."""

from dataclasses import dataclass
from math import lgamma, log, pi, sqrt
from typing import TypeAlias

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, floats
from credo.priors.coefficients import positive_number


def _log_half_t(log_value: Array, freedom: float, scale: float) -> Array:
    relative = log_value - log(scale * sqrt(freedom))
    constant = log(2 / sqrt(pi)) + lgamma((freedom + 1) / 2) - lgamma(freedom / 2)
    return floats(constant + relative - (freedom + 1) / 2 * np.logaddexp(0, 2 * relative))


@dataclass(frozen=True)
class HalfNormal:
    """The positive half of a normal distribution, for an sd or for `shape`."""

    scale: float

    def __post_init__(self) -> None:
        positive_number(self.scale, "HalfNormal's scale")

    def _log_density(self, log_value: Array) -> Array:
        relative = log_value - log(self.scale)
        return floats(log(2) + relative - 0.5 * (LOG_TWO_PI + np.exp(2 * relative)))


@dataclass(frozen=True)
class HalfCauchy:
    """The positive half of a Cauchy distribution, for an sd or for `shape`."""

    scale: float

    def __post_init__(self) -> None:
        positive_number(self.scale, "HalfCauchy's scale")

    def _log_density(self, log_value: Array) -> Array:
        return _log_half_t(log_value, 1, self.scale)


@dataclass(frozen=True)
class InverseGamma:
    """A prior on the noise variance."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        positive_number(self.shape, "InverseGamma's shape")
        positive_number(self.scale, "InverseGamma's scale")


@dataclass(frozen=True)
class Conjugate:
    """exp(constant) / sd^(2 shape) / exp(rate / sd²): the inverse gamma and its improper limits."""

    shape: float
    rate: float = 0.0

    @property
    def constant(self) -> float:
        return log(2) + self.shape * log(self.rate) - lgamma(self.shape) if self.rate else 0.0

    def _log_density(self, log_value: Array) -> Array:
        decay = self.rate * np.exp(-2 * log_value) if self.rate else 0.0
        return floats(self.constant - 2 * self.shape * log_value - decay)


@dataclass(frozen=True)
class HalfT:
    freedom: float
    scale: float

    def _log_density(self, log_value: Array) -> Array:
        return _log_half_t(log_value, self.freedom, self.scale)


@dataclass(frozen=True)
class LogNormal:
    mean: float
    sd: float

    def _log_density(self, log_value: Array) -> Array:
        return -0.5 * (((log_value - self.mean) / self.sd) ** 2 + LOG_TWO_PI) - log(self.sd)


@dataclass(frozen=True)
class PartialCorrelation:
    """Beta(shape, shape) on (-1, 1), as a density of the inverse hyperbolic tangent."""

    shape: float

    def _log_density(self, log_value: Array) -> Array:
        constant = log(2) + lgamma(2 * self.shape) - 2 * lgamma(self.shape)
        return floats(constant - 2 * self.shape * np.logaddexp(log_value, -log_value))


ScalePrior: TypeAlias = HalfNormal | HalfCauchy | Conjugate | HalfT | LogNormal | PartialCorrelation

JEFFREYS = Conjugate(0.0)
UNIFORM = Conjugate(-0.5)


def log_density(prior: ScalePrior, log_value: Array) -> Array:
    return prior._log_density(log_value)
