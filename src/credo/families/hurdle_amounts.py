"""Amounts that are often zero: one predictor for the chance of a zero, and one for the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit

from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.errors import CredoError
from credo.families.adapted import Adapted
from credo.families.base import Further, Where, Words
from credo.families.gamma import Gamma
from credo.families.general import General, Parts, Terms
from credo.families.laws import softplus
from credo.families.location import Lognormal
from credo.families.outcomes import refuse_rows
from credo.families.zeros import ZERO, ZERO_INTERCEPT
from credo.priors.scales import Scale


@dataclass(frozen=True, kw_only=True)
class _HurdleAmount(General):
    """With the chance g(zero) a row is zero, and else it follows `positive` (Cragg, 1971)."""

    continuous, has_zeros, links, takes_censoring = True, True, ("log",), ()
    takes_further = shares_terms = (ZERO,)
    positive: General

    @property
    def further(self) -> tuple[str, ...]:
        return (ZERO,)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.positive.parameters

    def at(self, logs: Array) -> Self:
        return replace(self, positive=self.positive.at(logs))

    def scales(self, given: Mapping[str, Any], moments: Moments, *others: Any) -> list[Scale]:
        return self.positive.scales(given, moments, *others)

    def typical(self, moments: Moments) -> float:
        if moments.mean_outcome <= 1e-12 * moments.spread[-1]:
            raise CredoError(f"The {self.name} family needs some outcomes above zero.")
        return moments.mean_outcome

    def further_intercepts(self, moments: Moments) -> list[Further]:
        return [ZERO_INTERCEPT]

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        rule = f"The {self.name} family needs outcomes of zero or more. Else use the gaussian."
        refuse_rows(outcomes.values < 0, outcomes.values, what, rule, where)

    @staticmethod
    def _above_zero(outcomes: Outcomes) -> Outcomes:
        """Zeros get a stand-in, whose results are not used."""
        return outcomes.at(np.where(outcomes.values > 0, outcomes.values, 1.0))

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        (a, zero), is_zero = parts, outcomes.values == 0
        own = self.positive.terms([a], self._above_zero(outcomes))
        yield np.where(is_zero, zero, next(own)) - softplus(zero)
        yield [np.where(is_zero, 0.0, next(own)[0]), is_zero - (chance := expit(zero))]
        yield {(0, 0): np.where(is_zero, 0.0, next(own)[0, 0]), (1, 1): chance * (1 - chance)}

    def base(self, outcomes: Outcomes) -> Array:
        return np.where(outcomes.values > 0, self.positive.base(self._above_zero(outcomes)), 0.0)

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        own, share = self.positive.moments_of(parts[:1]), expit(-parts[1])
        yield share * (mean := next(own))
        yield share * (next(own) + (1 - share) * mean**2)

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        own = self.positive.tail_of(parts[:1], self._above_zero(outcomes), upper)
        own = expit(-parts[1]) * np.where(outcomes.values > 0, own, float(upper))
        return floats(own if upper else own + expit(parts[1]))

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        amounts = self.positive.draw_from(parts[:1], outcomes, random)
        return floats(amounts * (random.random(amounts.shape) < expit(-parts[1])))


_WORDS = Words(
    "The log of the expected {}, where it is above zero,",
    "A row is zero with the log odds 'zero'.",
    "rows whose outcomes are all zero from the rest",
    "Every outcome is zero",
    needless="no outcome is zero",
)


@dataclass(frozen=True, kw_only=True)
class HurdleGamma(_HurdleAmount):
    name, words = "hurdle_gamma", _WORDS
    positive: General = field(default_factory=lambda: Adapted(plain=Gamma()))


@dataclass(frozen=True, kw_only=True)
class HurdleLognormal(_HurdleAmount):
    name = "hurdle_lognormal"
    words = _WORDS._replace(predictor="The log of the median {}, where it is above zero,")
    positive: General = field(default_factory=Lognormal)
