"""Successes out of trials, and its special cases with one trial."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betainc, betaincinv, betaln, log_ndtr, ndtr

from credo.arrays import Array, floats
from credo.families import links
from credo.families.base import Trials
from credo.families.discrete import Discrete


def logistic_terms(a: Array, successes: Array, trials: Array | None) -> tuple[Array, Array, Array]:
    """Log likelihood, slope and curvature, from one exponential that cannot overflow."""
    positive = np.maximum(a, 0.0)
    small = np.exp(a - 2 * positive)
    normaliser = np.log1p(small)
    normaliser += positive
    larger = 1 / (1 + small)
    small *= larger
    bend = small * larger
    larger -= small
    larger *= a > 0
    chance = np.add(small, larger, out=small)  # np.where is five times slower on random signs
    if trials is None:
        return successes * a - normaliser, successes - chance, bend
    return successes * a - trials * normaliser, successes - trials * chance, trials * bend


def beta_threshold(link: links.Link, left: Array, right: Array | float, z: Array) -> Array:
    """The link of a beta quantile, from the nearer end so that the tails keep their digits."""
    below = z < 0
    quantile = betaincinv(np.where(below, left, right), np.where(below, right, left), ndtr(-abs(z)))
    return np.where(below, 1, -1) * link.forward(quantile)


@dataclass(frozen=True)
class Binomial(Discrete):
    name: ClassVar[str] = "binomial"
    link: ClassVar[links.Sigmoid] = links.Logit()

    def derivatives(self, a: Array, y: Array, trials: Trials) -> tuple[Array, Array, Array]:
        return logistic_terms(a, y, trials)

    def kernel(self, a: Array, y: Array, trials: Trials) -> Array:
        normaliser = np.maximum(a, 0.0) + np.log1p(np.exp(-np.abs(a)))
        return floats(y * a - (normaliser if trials is None else trials * normaliser))

    def constant(self, y: Array, trials: Trials) -> Array:
        if trials is None:
            return np.zeros(y.shape)
        return floats(-np.log1p(trials) - betaln(y + 1, trials - y + 1))

    def skew(self, a: Array, slope: Array, bend: Array, variance: Array) -> Array:
        return floats(bend * np.tanh(a / 2) * variance)

    def start(self, mean_outcome: float, mean_trials: float, weight: float) -> float:
        rate = (mean_outcome * weight + 0.5) / (mean_trials * weight + 1)
        return float(self.link.forward(np.array(rate)))

    def tilted(
        self,
        mean: Array,
        variance: Array,
        y: Array,
        trials: Trials,
        power: Array | None = None,
        near: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        if (trials is not None and (trials != 1).any()) or power is not None:
            return super().tilted(mean, variance, y, trials, power, near)
        sign = 2 * y - 1
        value, slope, bend = self.link.log_average(sign * mean, variance)
        kept = 1 - bend * variance
        return value, sign * slope / kept, np.maximum(bend, 0.0) / kept

    def draw(self, a: Array, trials: Trials, random: np.random.Generator) -> Array:
        count = 1 if trials is None else trials.astype(np.int64)
        return floats(random.binomial(count, self.link.inverse(a)))

    def noise_variance(self, mean: Array, variance: Array, trials: Trials) -> Array:
        return floats(self.largest(trials) * np.maximum(mean * (1 - mean) - variance, 0.0))

    def largest(self, trials: Trials) -> Array | float:
        return 1.0 if trials is None else trials

    def average_tail(
        self, count: Array, mean: Array, variance: Array, trials: Trials, upper: bool
    ) -> Array:
        if trials is None:
            return self.link.average(mean if upper else -mean, variance)
        return super().average_tail(count, mean, variance, trials, upper)

    def _tail(self, count: Array, a: Array, trials: Trials, upper: bool) -> Array:
        failures = self.largest(trials) - count
        if upper:
            return floats(betainc(count + 1, failures, self.link.inverse(a)))
        return floats(betainc(failures, count + 1, self.link.inverse(-a)))

    def _threshold(self, count: Array, z: Array, trials: Trials) -> Array:
        return beta_threshold(self.link, count + 1, self.largest(trials) - count, z)

    def _threshold_sd(self, count: Array, trials: Trials) -> Array:
        return floats(np.sqrt(1 / (count + 1) + 1 / (self.largest(trials) - count)))


@dataclass(frozen=True)
class Logistic(Binomial):
    name: ClassVar[str] = "logistic"


@dataclass(frozen=True)
class Probit(Binomial):
    """One trial a row."""

    name: ClassVar[str] = "probit"
    link: ClassVar[links.Sigmoid] = links.Probit()

    def derivatives(self, a: Array, y: Array, trials: Trials) -> tuple[Array, Array, Array]:
        sign = 2 * y - 1
        z = sign * a
        value = log_ndtr(z)
        hazard = np.exp(links.log_normal_density(z) - value)
        return value, sign * hazard, hazard * np.maximum(z + hazard, 0.0)

    def kernel(self, a: Array, y: Array, trials: Trials) -> Array:
        return floats(log_ndtr((2 * y - 1) * a))

    def skew(self, a: Array, slope: Array, bend: Array, variance: Array) -> Array:
        return (bend * (a + 2 * slope) - slope) * variance
