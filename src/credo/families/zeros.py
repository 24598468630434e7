"""Counts with more zeros than their family allows. A second predictor, `zero`, is a log odds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.families.adapted import Around
from credo.families.base import Further, Words
from credo.families.counts import NegativeBinomial, Poisson
from credo.families.general import Parts, Terms
from credo.families.laws import log_one_minus_exp, softplus
from credo.families.univariate import Univariate

ZERO = "zero"
ZERO_INTERCEPT = Further(-0.5, 0.0, 2.5)


@dataclass(frozen=True, kw_only=True)
class _ExtraZeros(Around):
    continuous, links, takes_rates = False, ("log",), True
    takes_further, takes_censoring = (ZERO,), ()
    plain: Univariate = field(default_factory=Poisson)

    @property
    def further(self) -> tuple[str, ...]:
        return (ZERO,)

    def further_intercepts(self, moments: Moments) -> list[Further]:
        return [ZERO_INTERCEPT]

    def level(self, moments: Moments, outcome: int) -> float:
        return self.plain.level(moments, outcome)

    def _share(self, parts: Parts) -> Array:
        """What the chance of each positive count is multiplied by."""
        return floats(expit(-parts[1]))

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        (mean, variance), share = self.plain_moments(parts[0]), self._share(parts)
        yield share * mean
        yield share * (variance + (1 - share) * mean**2)

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        above = self._share(parts) * self.plain.tail(parts[0], outcomes, True)
        return above if upper else self._below(parts, outcomes)

    def _below(self, parts: Parts, outcomes: Outcomes) -> Array:
        return floats(
            expit(parts[1]) + self._share(parts) * self.plain.tail(parts[0], outcomes, False)
        )


@dataclass(frozen=True, kw_only=True)
class ZeroInflatedPoisson(_ExtraZeros):
    """With the chance g(zero) a row is zero, and else a count that may be too (Lambert, 1992)."""

    name, concave = "zero_inflated_poisson", False
    words = Words(
        "The log of the expected {}, where it is not an extra zero,",
        "A row is an extra zero with the log odds 'zero'.",
        "rows whose counts are all zero from the rest",
        "Every count is zero",
        "zero_inflated_negative_binomial",
        "the counts need no extra zeros",
    )

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        (a, zero), is_zero = parts, outcomes.values == 0
        count = next(own := self.plain_terms(a, outcomes))
        yield np.where(is_zero, zero + softplus(count - zero), count) - softplus(zero)
        extra, chance = is_zero * expit(zero - count), expit(zero)  # given the outcome, and before
        yield [(1 - extra) * (slope := next(own)), extra - chance]
        doubt = extra * (1 - extra)
        yield {
            (0, 0): (1 - extra) * next(own) - doubt * slope**2,
            (0, 1): doubt * slope,
            (1, 1): chance * (1 - chance) - doubt,
        }

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        counts = self.plain.draw(parts[0], outcomes, random)
        return counts * (random.random(counts.shape) < self._share(parts))


@dataclass(frozen=True, kw_only=True)
class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson):
    name, words = (
        "zero_inflated_negative_binomial",
        ZeroInflatedPoisson.words._replace(overdispersed=""),
    )
    plain: Univariate = field(default_factory=NegativeBinomial)


@dataclass(frozen=True, kw_only=True)
class HurdlePoisson(_ExtraZeros):
    """With the chance g(zero) a row is zero, and else a count that is not (Mullahy, 1986)."""

    name = "hurdle_poisson"
    words = ZeroInflatedPoisson.words._replace(
        predictor="The log of the rate behind the positive values of {}",
        scatter="A row is zero with the log odds 'zero'.",
        separated="rows with no count above 1 from the rest",
        all_alike="No count is above 1",
        overdispersed="hurdle_negative_binomial",
        needless="no count is zero",
    )

    shares_terms = (ZERO,)  # else nothing could change the chance of a zero

    def _of_zero(self, a: Array) -> Iterator[Array]:
        return self.plain_terms(a, Outcomes(np.zeros(())))

    def _share(self, parts: Parts) -> Array:
        positive = -np.expm1(next(self._of_zero(parts[0])))
        return floats(expit(-parts[1]) / np.maximum(positive, np.finfo(float).tiny))

    def _below(self, parts: Parts, outcomes: Outcomes) -> Array:
        nothing = np.exp(next(self._of_zero(parts[0])))
        between = self._share(parts) * (self.plain.tail(parts[0], outcomes, False) - nothing)
        above = self.tail_of(parts, outcomes, True)
        return floats(np.where(above < 0.5, 1 - above, expit(parts[1]) + between))

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        (a, zero), is_zero = parts, outcomes.values == 0
        own, lost = self.plain_terms(a, outcomes), self._of_zero(a)
        count = next(own) - log_one_minus_exp(nothing := next(lost))
        yield np.where(is_zero, zero, count) - softplus(zero)
        odds, slope, chance = 1 / np.expm1(-nothing), next(lost), expit(zero)
        yield [np.where(is_zero, 0.0, next(own) + odds * slope), is_zero - chance]
        curvature = next(own) + odds * (next(lost) - (1 + odds) * slope**2)
        yield {(0, 0): np.where(is_zero, 0.0, curvature), (1, 1): chance * (1 - chance)}

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        counts = self.plain.draw_positive(parts[0], random)  # type: ignore[attr-defined]
        return floats(counts * (random.random(counts.shape) < expit(-parts[1])))


@dataclass(frozen=True, kw_only=True)
class HurdleNegativeBinomial(HurdlePoisson):
    name, words = "hurdle_negative_binomial", HurdlePoisson.words._replace(overdispersed="")
    plain: Univariate = field(default_factory=NegativeBinomial)
