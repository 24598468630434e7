"""Counts without an upper limit."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np
from scipy import special

from credo.arrays import Array, floats
from credo.families import links
from credo.families.base import Trials
from credo.families.binomial import beta_threshold, logistic_terms
from credo.families.discrete import Discrete

Level = TypeVar("Level", Array, float)

_LARGEST_EXACT_RATE = 1e15
_POISSON_CONSTANTS = -special.gammaln(np.arange(1.0, 1001))


@dataclass(frozen=True)
class Poisson(Discrete):
    name: ClassVar[str] = "poisson"
    link: ClassVar[links.Link] = links.Log()

    def derivatives(self, a: Array, y: Array, trials: Trials) -> tuple[Array, Array, Array]:
        rate = self.link.inverse(a)
        return y * a - rate, y - rate, rate

    def constant(self, y: Array, trials: Trials) -> Array:
        if len(y) > len(_POISSON_CONSTANTS) > y.max():  # looking up is ten times faster
            return floats(_POISSON_CONSTANTS.take(y.astype(np.intp), mode="wrap"))
        return floats(-special.gammaln(y + 1))

    def skew(self, a: Array, slope: Array, bend: Array, variance: Array) -> Array:
        return -bend * variance

    def start(self, mean_outcome: float, mean_trials: float, weight: float) -> float:
        return float(np.log(max(mean_outcome, 0.0) + 0.5 / weight))

    def draw(self, a: Array, trials: Trials, random: np.random.Generator) -> Array:
        rate = self.link.inverse(a)
        # NumPy refuses larger rates, where the noise is below 1e-7 of the count.
        huge = rate > _LARGEST_EXACT_RATE
        return np.where(huge, np.round(rate), random.poisson(np.where(huge, 0.0, rate)))

    def noise_variance(self, mean: Array, variance: Array, trials: Trials) -> Array:
        return mean

    def largest(self, trials: Trials) -> Array | float:
        return np.inf

    def _tail(self, count: Array, a: Array, trials: Trials, upper: bool) -> Array:
        tail = special.gammainc if upper else special.gammaincc
        return floats(tail(count + 1, self.link.inverse(a)))

    def _threshold(self, count: Array, z: Array, trials: Trials) -> Array:
        below = special.gammaincinv(count + 1, special.ndtr(z[z < 0]))
        above = special.gammainccinv(count + 1, special.ndtr(-z[z >= 0]))
        return floats(np.log(np.hstack([below, above])))

    def _threshold_sd(self, count: Array, trials: Trials) -> Array:
        return floats((count + 1) ** -0.5)


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Variance mean + mean² / shape. In a - log(shape) it is a binomial of y + shape trials."""

    name: ClassVar[str] = "negative_binomial"
    shape: float = 1.0

    def as_binomial(self, a: Level, y: Array) -> tuple[Level, Array]:
        """The log odds and the trials."""
        return a - float(np.log(self.shape)), y + self.shape

    def derivatives(self, a: Array, y: Array, trials: Trials) -> tuple[Array, Array, Array]:
        odds, total = self.as_binomial(a, y)
        return logistic_terms(odds, y, total)

    def constant(self, y: Array, trials: Trials) -> Array:
        return floats(-np.log(y + self.shape) - special.betaln(y + 1, self.shape))

    def skew(self, a: Array, slope: Array, bend: Array, variance: Array) -> Array:
        return floats(bend * np.tanh((a - np.log(self.shape)) / 2) * variance)

    def draw(self, a: Array, trials: Trials, random: np.random.Generator) -> Array:
        noise = self.link.forward(random.gamma(self.shape, 1 / self.shape, a.shape))
        return super().draw(a + noise, trials, random)

    def noise_variance(self, mean: Array, variance: Array, trials: Trials) -> Array:
        return mean + (mean**2 + variance) / self.shape

    def _tail(self, count: Array, a: Array, trials: Trials, upper: bool) -> Array:
        odds = a - np.log(self.shape)
        if upper:
            return floats(special.betainc(count + 1, self.shape, special.expit(odds)))
        return floats(special.betainc(self.shape, count + 1, special.expit(-odds)))

    def _threshold(self, count: Array, z: Array, trials: Trials) -> Array:
        return floats(np.log(self.shape) + beta_threshold(links.Logit(), count + 1, self.shape, z))

    def _threshold_sd(self, count: Array, trials: Trials) -> Array:
        return floats(np.sqrt(1 / (count + 1) + 1 / self.shape))
