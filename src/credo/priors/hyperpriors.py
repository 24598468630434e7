"""Priors for standard deviations and other scales. Each gives the density of the log scale."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import exp, lgamma, log, pi, sqrt
from typing import Any, TypeAlias

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, floats
from credo.priors.coefficients import finite_number, positive_number


def _log_half_t(log_value: Array, df: float, scale: float) -> Array:
    relative = log_value - log(scale * sqrt(df))
    constant = log(2 / sqrt(pi)) + lgamma((df + 1) / 2) - lgamma(df / 2)
    return floats(constant + relative - (df + 1) / 2 * np.logaddexp(0, 2 * relative))


@dataclass(frozen=True)
class HalfNormal:
    """The positive half of a normal distribution, for an sd or for `shape`.

    Parameters
    ----------
    scale
        The normal's sd.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"sigma": credo.HalfNormal(1)})
    """

    scale: float

    def __post_init__(self) -> None:
        positive_number(self.scale, "HalfNormal's scale")

    def _log_density(self, log_value: Array) -> Array:
        relative = log_value - log(self.scale)
        return floats(log(2) + relative - 0.5 * (LOG_TWO_PI + np.exp(2 * relative)))


@dataclass(frozen=True)
class HalfCauchy:
    """The positive half of a Cauchy distribution, for an sd or for `shape`.

    Parameters
    ----------
    scale
        The median.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"sigma": credo.HalfCauchy(1)})
    """

    scale: float

    def __post_init__(self) -> None:
        positive_number(self.scale, "HalfCauchy's scale")

    def _log_density(self, log_value: Array) -> Array:
        return _log_half_t(log_value, 1, self.scale)


@dataclass(frozen=True)
class InverseGamma:
    """A prior on the noise variance v, with a density of v^(-shape - 1) exp(-scale / v).

    Parameters
    ----------
    shape, scale
        Both positive.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"sigma": credo.InverseGamma(2, 0.1)})
    """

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
    """The positive half of a Student-t distribution, for an sd or for `shape`.

    Parameters
    ----------
    df, scale
        Its degrees of freedom and its width.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"sigma": credo.HalfT(3, 1)})
    """

    df: float
    scale: float

    def __post_init__(self) -> None:
        positive_number(self.df, "HalfT's df")
        positive_number(self.scale, "HalfT's scale")

    def _log_density(self, log_value: Array) -> Array:
        return _log_half_t(log_value, self.df, self.scale)


@dataclass(frozen=True)
class LogNormal:
    """A prior for an sd or for `shape`, whose logarithm is normal.

    Parameters
    ----------
    mean, sd
        Of the logarithm.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"sigma": credo.LogNormal(0, 1)})
    """

    mean: float
    sd: float

    def __post_init__(self) -> None:
        positive_number(self.sd, "LogNormal's sd")
        finite_number(self.mean, "LogNormal's mean")

    @property
    def scale(self) -> float:
        """The median."""
        return exp(self.mean)

    def _log_density(self, log_value: Array) -> Array:
        return -0.5 * (((log_value - self.mean) / self.sd) ** 2 + LOG_TWO_PI) - log(self.sd)


@dataclass(frozen=True)
class Gamma:
    """A prior for an sd or for `shape`, with a density of x^(shape - 1) exp(-rate x).

    Parameters
    ----------
    shape, rate
        Both positive. The mean is shape / rate.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"sigma": credo.Gamma(2, 4)})
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        positive_number(self.shape, "Gamma's shape")
        positive_number(self.rate, "Gamma's rate")

    @property
    def scale(self) -> float:
        """The mean."""
        return self.shape / self.rate

    def _log_density(self, log_value: Array) -> Array:
        relative = log_value + log(self.rate)
        return floats(self.shape * relative - np.exp(relative) - lgamma(self.shape))


@dataclass(frozen=True)
class Exponential:
    """A prior for an sd or for `shape`, with a density of exp(-rate x).

    Parameters
    ----------
    rate
        One over the mean.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"sigma": credo.Exponential(1)})
    """

    rate: float

    def __post_init__(self) -> None:
        positive_number(self.rate, "Exponential's rate")

    @property
    def scale(self) -> float:
        """The mean."""
        return 1 / self.rate

    def _log_density(self, log_value: Array) -> Array:
        return Gamma(1, self.rate)._log_density(log_value)


@dataclass(frozen=True)
class PartialCorrelation:
    """Beta(shape, shape) on (-1, 1), as a density of the inverse hyperbolic tangent."""

    shape: float

    def _log_density(self, log_value: Array) -> Array:
        constant = log(2) + lgamma(2 * self.shape) - 2 * lgamma(self.shape)
        return floats(constant - 2 * self.shape * np.logaddexp(log_value, -log_value))


Hyperprior: TypeAlias = (
    HalfNormal
    | HalfCauchy
    | HalfT
    | LogNormal
    | Gamma
    | Exponential
    | Conjugate
    | PartialCorrelation
)

# What a user may give an sd or a shape.
FOR_POSITIVES = (HalfNormal, HalfCauchy, HalfT, LogNormal, Gamma, Exponential)
POWER = "power"
JEFFREYS = Conjugate(0.0)
UNIFORM = Conjugate(-0.5)


def log_density(prior: Hyperprior, log_value: Array) -> Array:
    return prior._log_density(log_value)


def tweedie_power(value: Array) -> Array:
    """Map any number to a power from 1.01 to 1.99. Nearer to 1, the density has many spikes."""
    return floats(1.5 + 0.49 * np.tanh(value))


@dataclass(frozen=True)
class Hyperparameter:
    """An unknown that is integrated over: the log of a positive, or the artanh of a correlation.

    With `per_noise`, the prior is on its ratio to the noise sd. With `per_power`, the log of a
    typical outcome, it is on its ratio to that outcome^(2 - power).
    """

    name: str
    prior: Hyperprior
    start: float
    per_noise: bool = False
    per_power: float = 0.0
    is_precision: bool = (
        False  # if so, the likelihood levels off where it is large, and not near zero
    )

    def value(self, at: Array) -> Array:
        """Return a family's parameter on its own scale."""
        return tweedie_power(at) if self.name == POWER else np.exp(at)

    @staticmethod
    def of_sd(name: str, given: Mapping[str, Any], unit: float) -> "Hyperparameter":
        """Return an sd of about `unit`, under the user's prior or the default half-t."""
        prior = given.get(name, HalfT(4, unit))
        return Hyperparameter(name, prior, log(min(unit / 2, prior.scale)))


def widened(scale: Hyperparameter, factor: float) -> Hyperparameter:
    """With a prior that is wider by this factor. One with a peak keeps its centre."""
    match prior := scale.prior:
        case HalfNormal() | HalfCauchy() | HalfT():
            prior = replace(prior, scale=prior.scale * factor)
        case Exponential(rate):
            prior = Exponential(rate / factor)
        case LogNormal(mean, sd):
            prior = LogNormal(mean, sd * factor)
        case Gamma(shape, rate) | Conjugate(shape, rate) if rate:
            prior = replace(prior, shape=shape / factor**2, rate=rate / factor**2)
    return replace(scale, prior=prior)
