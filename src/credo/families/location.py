"""Outcomes, or their logs, that are the predictor plus sigma times a standard error term."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import log
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.distributions.links import Log
from credo.distributions.posterior import Posterior
from credo.errors import CredoError
from credo.families import laws
from credo.families.base import Further, Where, Words
from credo.families.gaussian import Gaussian
from credo.families.general import General, Parts, Terms
from credo.families.outcomes import check_times
from credo.priors.scales import HalfCauchy, HalfT, LogNormal, Scale
from credo.terms.base import NOISE

_NO_MEAN = 0.25  # the prior alone gives 2%, and with few rows the posterior stays near that


@dataclass(frozen=True, kw_only=True)
class Located(General):
    """With a predictor of its own, sigma is the exponential of that."""

    continuous, takes_further = True, (NOISE,)
    links: ClassVar[tuple[str, ...]] = ("identity", "log")
    support, gives_ratios = None, False
    sigma: float = 1.0

    @property
    @abstractmethod
    def law(self) -> laws.Law: ...

    @property
    def parameters(self) -> tuple[str, ...]:
        return () if self.further else (NOISE,)

    def _spread(self, moments: Moments) -> float:
        return float(moments.spread[-1])

    def scales(self, given: Mapping[str, Any], moments: Moments, *_: Any) -> list[Scale]:
        spread = self._spread(moments)
        return [Scale(NOISE, given.get(NOISE, HalfCauchy(spread)), log(spread / 2))] * (
            not self.further
        )

    def further_intercepts(self, moments: Moments) -> list[Further]:
        level = log(self._spread(moments))
        return [Further(level, level, 2.5)] * len(self.further)

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """Every finite number will do."""

    def _sigma(self, parts: Parts) -> Array:
        return floats(np.exp(parts[1]) if self.further else self.sigma)

    def _scores(self, parts: Parts, outcomes: Outcomes, sigma: Array) -> Array:
        y = outcomes.values if self.support is None else self.support.forward(outcomes.values)
        return floats((y - parts[0]) / sigma)

    def _own(self, z: Array, censoring: Array | None) -> Iterator[Array]:
        """The law's density, or in censored rows its tail."""
        at = np.zeros(0, np.intp) if censoring is None else np.flatnonzero(censoring)
        tails = self.law.tail(z[at], censoring[at]) if censoring is not None else None
        for values in self.law.density(z):
            if tails:
                values[at] = next(tails)
            yield values

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        sigma, seen = self._sigma(parts), 1.0
        if outcomes.censoring is not None:
            seen = floats(outcomes.censoring == 0)  # type: ignore[assignment]
        own = self._own(z := self._scores(parts, outcomes, sigma), outcomes.censoring)
        yield next(own) - seen * (parts[1] if self.further else np.log(sigma))
        first = next(own)
        yield [-first / sigma, *([-z * first - seen] if self.further else [])]
        found = {(0, 0): -(second := next(own)) / sigma**2}
        if self.further:
            found |= {(0, 1): -(mixed := z * second + first) / sigma, (1, 1): -z * mixed}
        yield found

    censored_terms = terms

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        yield parts[0]
        yield self._sigma(parts) ** 2 * self.law.variance + 0 * parts[0]

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        z = self._scores(parts, outcomes, self._sigma(parts))
        return np.exp(self.law.log_tail(z, 1.0 if upper else -1.0))

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        y = floats(parts[0] + self._sigma(parts) * self.law.draw(parts[0].shape, random))
        return y if self.support is None else self.support.inverse(y)

    def latent_variance(self, moments: Moments) -> Array:
        if self.further or self.link_name != self.links[0]:
            return super().latent_variance(moments)
        with np.errstate(divide="ignore"):
            return floats(self.sigma**2 * self.law.variance)


@dataclass(frozen=True, kw_only=True)
class Normal(Located):
    """The Gaussian family, where a link, censoring or a predictor for sigma leaves it inexact."""

    name, words, law = Gaussian.name, Gaussian.words, laws.Normal()


@dataclass(frozen=True, kw_only=True)
class StudentT(Located):
    """Heavy-tailed noise, which outliers hardly move (Lange, Little and Taylor, 1989)."""

    name, concave = "student_t", False
    words = Words("The centre of {}", "Outcomes scatter about it with Student-t noise.")
    nu: float = 5.0

    def require_mean(self, posterior: Posterior) -> None:
        chance = posterior.weights @ (self.at(posterior.parameters).nu <= 1)
        if chance > _NO_MEAN:
            raise CredoError(
                f"The fitted tails are so heavy that nu is below 1 with a chance of {chance:.0%}, "
                "and such a Student-t has no mean. Its coefficients describe the typical outcome. "
                'For the mean, fit family="gaussian", whose intervals allow for heavy tails.'
            )

    @property
    def law(self) -> laws.Law:
        return laws.Student(self.nu)

    @property
    def parameters(self) -> tuple[str, ...]:
        return *super().parameters, "nu"

    def scales(self, given: Mapping[str, Any], moments: Moments, *_: Any) -> list[Scale]:
        return [*super().scales(given, moments), Scale("nu", given.get("nu", LogNormal(2, 1)), 2.0)]


@dataclass(frozen=True, kw_only=True)
class _Times(Located):
    """log t = a + sigma × error: accelerated failure time (Kalbfleisch and Prentice, 2002)."""

    links, gives_ratios, gives_survival = ("log",), True, True
    support = Log()  # type: ignore[assignment]

    def _spread(self, moments: Moments) -> float:
        return 1.0

    def scales(self, given: Mapping[str, Any], moments: Moments, *_: Any) -> list[Scale]:
        return [Scale(NOISE, given.get(NOISE, HalfT(4, 2.5)), 0.0)] * (not self.further)

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_times(self.name, outcomes.values, what, where)

    def base(self, outcomes: Outcomes) -> Array:
        return -np.log(outcomes.values)

    @abstractmethod
    def _log_moment(self, order: Array) -> Array:
        """log E exp(order × error)."""

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        sigma = self._sigma(parts)
        yield (mean := np.exp(parts[0] + (first := self._log_moment(sigma))))
        yield mean**2 * np.expm1(self._log_moment(2 * sigma) - 2 * first)


@dataclass(frozen=True, kw_only=True)
class Weibull(_Times):
    name, law = "weibull", laws.Gumbel()
    words = Words("The log of the typical {}", "Times follow a Weibull distribution.")

    def _log_moment(self, order: Array) -> Array:
        return floats(gammaln(1 + order))


@dataclass(frozen=True, kw_only=True)
class Lognormal(_Times):
    name, law = "lognormal", laws.Normal()
    words = Words("The log of the median {}", "Its log has normal noise.")

    def _log_moment(self, order: Array) -> Array:
        return order**2 / 2
