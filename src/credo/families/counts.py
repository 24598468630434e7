"""Counts without an upper limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log

import numpy as np
from scipy import special

from credo.arrays import Array, floats
from credo.families.base import INTERCEPT_SD, Compiled, Where, Words
from credo.families.binomial import beta_threshold, logistic_derivatives, logistic_gradient
from credo.families.glm import GLM
from credo.families.links import Identity, Log, Logit
from credo.families.outcomes import check_counts
from credo.families.support import COUNTS
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes

_LARGEST_EXACT_RATE = 1e15  # that NumPy can draw from
_POISSON_CONSTANTS = -special.gammaln(np.arange(1.0, 1001))


def gamma_threshold(shape: Array | float, z: Array) -> Array:
    """The log of a gamma quantile, from the nearer end so that the tails keep their digits."""
    below = special.gammaincinv(shape, special.ndtr(z[z < 0]))
    above = special.gammainccinv(shape, special.ndtr(-z[z >= 0]))
    return Log().forward(np.hstack([below, above]))


@dataclass(frozen=True, kw_only=True)
class Poisson(GLM):
    """y ~ Poisson(exp(a))."""

    name, support, links = "poisson", COUNTS, (Log(), Identity())
    takes_rates, priors_need_outcomes = True, False
    words = Words(
        "The log of the expected {}",
        "Counts have a variance equal to their mean.",
        "rows whose counts are all zero from the rest",
        "Every count is zero",
        "negative_binomial",
    )

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_counts(outcomes.values, what, where)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield outcomes.values * a - (rate := np.exp(a))
        yield outcomes.values - rate
        yield rate

    def constant(self, outcomes: Outcomes) -> Array:
        y = outcomes.values
        if len(y) > len(_POISSON_CONSTANTS) > y.max():  # looking up is ten times faster
            return floats(_POISSON_CONSTANTS.take(y.astype(np.intp), mode="wrap"))
        return floats(-special.gammaln(y + 1))

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        return -curvature * variance

    def compiled(self, intercept: float, outcomes: Outcomes) -> Compiled:
        return True, intercept, None

    def typical(self, moments: Moments) -> float:
        return max(moments.mean_outcome, 0.0) + 0.5 / moments.weight

    def intercept_prior(self, moments: Moments, outcome: int) -> tuple[float, float]:
        return 0.0, INTERCEPT_SD

    def information(self, moments: Moments) -> float:
        """A count above 1 adds little to a sample's worth."""
        return min(max(moments.mean_outcome, 1e-3), 0.2)

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        """A table of counts is worth its events, unless each count has noise of its own."""
        each = 1 if self.parameters else max(moments.mean_outcome, 1)
        return moments.weight * each, "rows or events"

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        rate = self.link.inverse(a)
        # NumPy refuses larger rates, where the noise is below 1e-7 of the count.
        huge = rate > _LARGEST_EXACT_RATE
        return np.where(huge, np.round(rate), random.poisson(np.where(huge, 0.0, rate)))

    def draw_positive(self, a: Array, random: np.random.Generator) -> Array:
        """Given that it is not zero: a first event, and those in the time that is left."""
        rate = self.link.inverse(a)
        left = rate + np.log1p(random.random(a.shape) * np.expm1(-rate))
        return 1 + Poisson().draw(self.link.forward(left), Outcomes(a), random)

    def noise_variance(self, mean: Array, variance: Array, outcomes: Outcomes) -> Array:
        return mean

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        tail = special.gammainc if upper else special.gammaincc
        return floats(tail(outcomes.values + 1, self.link.inverse(a)))

    def threshold(self, z: Array, outcomes: Outcomes) -> Array:
        return gamma_threshold(outcomes.values + 1, z)

    def threshold_sd(self, outcomes: Outcomes) -> Array:
        return floats((outcomes.values + 1) ** -0.5)


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Poisson):
    """Variance mean + mean² / shape. In a - log(shape) it is a binomial of y + shape trials."""

    name = "negative_binomial"
    words = Poisson.words._replace(
        scatter="Counts have the variance mean + mean²/shape.", overdispersed=""
    )
    shape: float = 1.0

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("shape",)

    def compiled(self, intercept: float, outcomes: Outcomes) -> Compiled:
        return False, intercept - log(self.shape), outcomes.values + self.shape

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        y = outcomes.values
        return logistic_derivatives(a - np.log(self.shape), y, y + self.shape)

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        y = outcomes.values
        return logistic_gradient(a - np.log(self.shape), y, y + self.shape)

    def constant(self, outcomes: Outcomes) -> Array:
        y = outcomes.values
        if y.ndim == 1 and len(y) > 4 * (top := y.max(initial=0) + 1):  # looking up is far faster
            return floats(self.constant(Outcomes(np.arange(top))).take(y.astype(np.intp)))
        return floats(-np.log(y + self.shape) - special.betaln(y + 1, self.shape))

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        return floats(curvature * np.tanh((a - log(self.shape)) / 2) * variance)

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        noise = self.link.forward(random.gamma(self.shape, 1 / self.shape, a.shape))
        return super().draw(a + noise, outcomes, random)

    def draw_positive(self, a: Array, random: np.random.Generator) -> Array:
        """A first event, and those in the time that is left, at the rate that it suggests."""
        mean, shape = self.link.inverse(a), self.shape
        chance = random.random(a.shape) * np.expm1(-shape * np.log1p(mean / shape))
        waited = shape * np.expm1(-np.log1p(chance) / shape)
        left = (mean - waited) * random.gamma(shape + 1, 1 / (shape + waited))
        return 1 + Poisson().draw(self.link.forward(left), Outcomes(a), random)

    def noise_variance(self, mean: Array, variance: Array, outcomes: Outcomes) -> Array:
        return mean + (mean**2 + variance) / self.shape

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        side = 1 if upper else -1
        shapes = (outcomes.values + 1, self.shape)[::side]
        return floats(special.betainc(*shapes, special.expit(side * (a - np.log(self.shape)))))

    def threshold(self, z: Array, outcomes: Outcomes) -> Array:
        return log(self.shape) + beta_threshold(Logit(), outcomes.values + 1, self.shape, z)

    def threshold_sd(self, outcomes: Outcomes) -> Array:
        return floats(np.sqrt(1 / (outcomes.values + 1) + 1 / self.shape))
