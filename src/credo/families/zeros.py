"""Outcomes with more zeros than their family allows. A second predictor, `zero`, is a log odds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from credo.arrays import Array, Mask, floats
from credo.errors import CredoError
from credo.families.base import Family, Intercept, Where, Words, stacked, symmetric
from credo.families.counts import NegativeBinomial, Poisson
from credo.families.gamma import Gamma
from credo.families.laws import log_one_minus_exp, logistic, softplus
from credo.families.links import Log
from credo.families.location import Lognormal
from credo.families.outcomes import refuse_rows
from credo.families.support import COUNTS, POSITIVE_OR_ZERO
from credo.priors.hyperpriors import Hyperparameter
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes

ZERO = "zero"


@dataclass(frozen=True, kw_only=True)
class _WithZeros(Family):
    """With the chance g(zero) a row is zero. Otherwise it depends on the `inner` family."""

    links, takes_further, takes_censoring = (Log(),), (ZERO,), ()
    inner: Family

    @property
    def further(self) -> tuple[str, ...]:
        return (ZERO,)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.inner.parameters

    def at(self, logs: Array) -> Self:
        return replace(self, inner=self.inner.at(logs))

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *others: Any
    ) -> list[Hyperparameter]:
        return self.inner.hyperparameters(given, moments, *others)

    def further_intercepts(self, moments: Moments) -> list[Intercept]:
        return [Intercept(-0.5, 0.0, 2.5)]

    def _share(self, a: Array) -> Array:
        """Return what the inner family's chance of each positive outcome is multiplied by."""
        return floats(logistic(-a[:, 1]))

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        own, share = self.inner.moments(a[:, 0], outcomes), self._share(a)
        yield share * (mean := next(own))
        yield share * (next(own) + (1 - share) * mean**2)

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        own = self._share(a) * self.inner.probability(a[:, 0], outcomes, upper)
        return own if upper else own + logistic(a[:, 1])

    def _draw_unless_zero(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return self.inner.draw(a, outcomes, random)

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        values = self._draw_unless_zero(a[:, 0], outcomes, random)
        return floats(values * (random.random(values.shape) < logistic(-a[:, 1])))


def _hurdle(a: Array, is_zero: Mask, positive: Iterator[Array]) -> Iterator[Array]:
    """Yield the derivatives of a hurdle model, from those of its positive outcomes."""
    yield np.where(is_zero, a[:, 1], next(positive)) - softplus(a[:, 1])
    yield stacked(np.where(is_zero, 0.0, next(positive)), is_zero - (chance := logistic(a[:, 1])))
    yield symmetric({(0, 0): np.where(is_zero, 0.0, next(positive)), (1, 1): chance * (1 - chance)})


@dataclass(frozen=True, kw_only=True)
class _Counts(_WithZeros):
    support, takes_rates = COUNTS, True
    inner: Poisson = field(default_factory=Poisson)

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        self.inner.check(outcomes, what, where)

    def constant(self, outcomes: Outcomes) -> Array:
        return self.inner.constant(outcomes)

    def typical(self, moments: Moments) -> float:
        return self.inner.typical(moments)

    def intercept_prior(self, moments: Moments, outcome: int) -> tuple[float, float]:
        return self.inner.intercept_prior(moments, outcome)

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        return self.inner.evidence_count(moments)


@dataclass(frozen=True, kw_only=True)
class ZeroInflatedPoisson(_Counts):
    """A row that is not an extra zero is a count, which may be zero too (Lambert, 1992)."""

    name, has_one_mode = "zero_inflated_poisson", False
    words = Poisson.words._replace(
        predictor="The log of the expected {}, where it is not an extra zero,",
        scatter="A row is an extra zero with the log odds 'zero'.",
        overdispersed="zero_inflated_negative_binomial",
        needless="the counts need no extra zeros",
    )

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        zero, is_zero = a[:, 1], outcomes.values == 0
        count = next(own := self.inner.derivatives(a[:, 0], outcomes))
        yield np.where(is_zero, zero + softplus(count - zero), count) - softplus(zero)
        extra, chance = (
            is_zero * logistic(zero - count),
            logistic(zero),
        )  # given the outcome, and before
        yield stacked((1 - extra) * (slope := next(own)), extra - chance)
        doubt = extra * (1 - extra)
        first = (1 - extra) * next(own) - doubt * slope**2
        yield symmetric({(0, 0): first, (0, 1): doubt * slope, (1, 1): chance - chance**2 - doubt})


@dataclass(frozen=True, kw_only=True)
class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson):
    name = "zero_inflated_negative_binomial"
    words = ZeroInflatedPoisson.words._replace(overdispersed="")
    inner: Poisson = field(default_factory=NegativeBinomial)


@dataclass(frozen=True, kw_only=True)
class HurdlePoisson(_Counts):
    """A row that is not zero is a count, given that the count is not zero (Mullahy, 1986)."""

    name = "hurdle_poisson"
    words = Words(
        "The log of the rate behind the positive values of {}",
        "A row is zero with the log odds 'zero'.",
        "rows with no count above 1 from the rest",
        "No count is above 1",
        "hurdle_negative_binomial",
        "no count is zero",
    )
    shares_terms = (ZERO,)  # else nothing could change the chance of a zero

    def _of_zero(self, a: Array) -> Iterator[Array]:
        return self.inner.derivatives(a[:, 0], Outcomes(np.zeros(())))

    def _share(self, a: Array) -> Array:
        positive = -np.expm1(next(self._of_zero(a)))
        return floats(logistic(-a[:, 1]) / np.maximum(positive, np.finfo(float).tiny))

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        above = super().tail(a, outcomes, True)
        if upper:
            return above
        below = super().tail(a, outcomes, False) - self._share(a) * np.exp(next(self._of_zero(a)))
        return floats(np.where(above < 0.5, 1 - above, below))

    def _truncated(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        own, lost = self.inner.derivatives(a[:, 0], outcomes), self._of_zero(a)
        yield next(own) - log_one_minus_exp(nothing := next(lost))
        odds, slope = 1 / np.expm1(-nothing), next(lost)
        yield next(own) + odds * slope
        yield next(own) + odds * (next(lost) - (1 + odds) * slope**2)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return _hurdle(a, outcomes.values == 0, self._truncated(a, outcomes))

    def _draw_unless_zero(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return self.inner.draw_positive(a, random)


@dataclass(frozen=True, kw_only=True)
class HurdleNegativeBinomial(HurdlePoisson):
    name, words = "hurdle_negative_binomial", HurdlePoisson.words._replace(overdispersed="")
    inner: Poisson = field(default_factory=NegativeBinomial)


@dataclass(frozen=True, kw_only=True)
class HurdleGamma(_WithZeros):
    """A row that is not zero is a positive amount (Cragg, 1971)."""

    name, support, shares_terms = "hurdle_gamma", POSITIVE_OR_ZERO, (ZERO,)
    words = Words(
        "The log of the expected {}, where it is above zero,",
        "A row is zero with the log odds 'zero'.",
        "rows whose outcomes are all zero from the rest",
        "Every outcome is zero",
        needless="no outcome is zero",
    )
    inner: Family = field(default_factory=Gamma)

    def typical(self, moments: Moments) -> float:
        if moments.mean_outcome <= 1e-12 * moments.spread[-1]:
            raise CredoError(f"The {self.name} family needs some outcomes above zero.")
        return moments.mean_outcome

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        rule = f"The {self.name} family needs outcomes of zero or more. Else use the gaussian."
        refuse_rows(outcomes.values < 0, outcomes.values, what, rule, where)

    def _above_zero(self, outcomes: Outcomes) -> Outcomes:
        return outcomes.at(np.where(outcomes.values > 0, outcomes.values, self.support.stand_in))

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        positive = self.inner.derivatives(a[:, 0], self._above_zero(outcomes))
        return _hurdle(a, outcomes.values == 0, positive)

    def constant(self, outcomes: Outcomes) -> Array:
        return np.where(outcomes.values > 0, self.inner.constant(self._above_zero(outcomes)), 0.0)


@dataclass(frozen=True, kw_only=True)
class HurdleLognormal(HurdleGamma):
    name = "hurdle_lognormal"
    words = HurdleGamma.words._replace(
        predictor="The log of the median {}, where it is above zero,"
    )
    inner: Family = field(default_factory=Lognormal)
