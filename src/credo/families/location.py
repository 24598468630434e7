"""Outcomes, or their logs, that are the predictor plus sigma times a standard error term."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import log
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln, ndtri_exp

from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.families import laws
from credo.families.base import Family, Intercept, Where, Words, stacked, symmetric
from credo.families.links import Identity, Link, Log
from credo.families.options import FamilyOptions
from credo.families.outcomes import check_times
from credo.families.support import POSITIVE, REAL
from credo.priors.hyperpriors import HalfCauchy, HalfT, Hyperparameter, LogNormal
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes
from credo.terms.base import NOISE

# The chance of nu < 1 from which a mean is refused. The prior alone gives 2%.
_NO_MEAN = 0.25
# Fewer studies get a wider prior, so that even two cover their true mean 93% of the time.
_TELLING_STUDIES = 8


@dataclass(frozen=True, kw_only=True)
class Located(Family):
    """If sigma has a predictor of its own, it is the exponential of that.

    A row's own `noise_sd` replaces a known sigma, and multiplies an unknown one.
    """

    support, takes_further = REAL, (NOISE,)
    links: ClassVar[tuple[Link, ...]] = (Identity(), Log())
    sigma: float = 1.0
    sigma_varies: bool = False
    known: bool = False

    @property
    @abstractmethod
    def law(self) -> laws.Law: ...

    def configured(self, options: FamilyOptions, classes: int, noise_sd: float | None) -> Family:
        if noise_sd is None:
            return replace(self, sigma_varies=bool(options.further))
        if options.further:
            raise CredoError("With a known noise_sd, sigma takes no predictor. Leave one out.")
        return replace(self, sigma=noise_sd, known=True)

    @property
    def further(self) -> tuple[str, ...]:
        return (NOISE,) * self.sigma_varies

    @property
    def parameters(self) -> tuple[str, ...]:
        return (NOISE,) * (not (self.sigma_varies or self.known))

    @property
    def is_log_concave(self) -> bool:  # type: ignore[override]
        return self.has_one_mode and not self.sigma_varies

    @property
    def width(self) -> float:
        return self.sigma

    def _spread(self, moments: Moments) -> float:
        return float(moments.spread[-1])

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *_: Any
    ) -> list[Hyperparameter]:
        spread = self._spread(moments)
        sigma = Hyperparameter(NOISE, given.get(NOISE, HalfCauchy(spread)), log(spread / 2))
        return [sigma] * (not (self.sigma_varies or self.known))

    def unit(self, moments: Moments, outcome: int) -> float:
        """Studies may agree by chance, so for a few of them it is more than the sd of y."""
        spread = super().unit(moments, outcome)
        if not (self.known and self.is_additive):
            return spread
        known, few = self.sigma * moments.typical_noise, _TELLING_STUDIES / moments.observations
        return max(few, 1) * (known if moments.constant[outcome] else max(spread, known))

    def further_intercepts(self, moments: Moments) -> list[Intercept]:
        level = log(self._spread(moments))
        return [Intercept(level, level, 2.5)] * self.sigma_varies

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """Every finite number will do."""

    def _sigma(self, a: Array, outcomes: Outcomes) -> Array:
        sigma = floats(np.exp(a[:, 1]) if self.sigma_varies else self.sigma)
        if outcomes.noise_sd is None:
            return sigma
        return floats(outcomes.noise_sd * (1.0 if self.known else sigma))

    def _scores(self, a: Array, outcomes: Outcomes, sigma: Array) -> Array:
        return (self.support.link.forward(outcomes.values) - self.first(a)) / sigma

    def _chained(self, a: Array, outcomes: Outcomes, observed: bool) -> Iterator[Array]:
        """The chain rule, from the law's derivatives in z = (y - location) / sigma."""
        z = self._scores(a, outcomes, sigma := self._sigma(a, outcomes))
        own = self.law.density(z) if observed else self.law.tail(z, floats(outcomes.censoring))
        yield next(own) - observed * (a[:, 1] if self.sigma_varies else np.log(sigma))
        first = next(own)
        if not self.sigma_varies:
            yield first / -sigma
            yield next(own) / -(sigma**2)
            return
        yield stacked(-first / sigma, -z * first - observed)
        mixed = z * (second := next(own)) + first
        yield symmetric({(0, 0): -second / sigma**2, (0, 1): -mixed / sigma, (1, 1): -z * mixed})

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return self._chained(a, outcomes, True)

    def tail_derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return self._chained(a, outcomes, False)

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield (location := self.first(a))
        yield self._sigma(a, outcomes) ** 2 * self.law.variance + 0 * location

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        z = self._scores(a, outcomes, self._sigma(a, outcomes))
        return np.exp(self.law.log_tail(z, 1.0 if upper else -1.0))

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        errors = self.law.draw((location := self.first(a)).shape, random)
        return self.support.link.inverse(location + self._sigma(a, outcomes) * errors)

    def latent_variance(self, moments: Moments) -> Array:
        if self.sigma_varies:
            return super().latent_variance(moments)
        with np.errstate(divide="ignore"):
            return floats((self.sigma * moments.typical_noise) ** 2 * self.law.variance)


@dataclass(frozen=True, kw_only=True)
class StudentT(Located):
    """Heavy-tailed noise, which outliers hardly move (Lange, Little and Taylor, 1989)."""

    name, has_one_mode, per_row = "student_t", False, ("offset", "noise_sd")
    words = Words("The centre of {}", "Outcomes scatter about it with Student-t noise.")
    nu: float = 5.0

    def require_mean(self, logs: Array, weights: Array) -> None:
        if (chance := weights @ (self.at(logs).nu <= 1)) > _NO_MEAN:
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

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *_: Any
    ) -> list[Hyperparameter]:
        return [
            *super().hyperparameters(given, moments),
            Hyperparameter("nu", given.get("nu", LogNormal(2, 1)), 2.0, is_precision=True),
        ]


@dataclass(frozen=True, kw_only=True)
class _Times(Located):
    """log t = a + sigma × error: accelerated failure time (Kalbfleisch and Prentice, 2002)."""

    support, links = POSITIVE, (Log(),)
    gives_survival = takes_entry = True

    def _spread(self, moments: Moments) -> float:
        return 1.0

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *_: Any
    ) -> list[Hyperparameter]:
        return [Hyperparameter(NOISE, given.get(NOISE, HalfT(4, 2.5)), 0.0)] * (
            not self.sigma_varies
        )

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_times(self.name, outcomes.values, what, where)

    def constant(self, outcomes: Outcomes) -> Array:
        return -np.log(outcomes.values)

    @abstractmethod
    def _error_at(self, log_survival: Array) -> Array: ...

    def time_at(self, a: Array, log_survival: Array) -> Array:
        sigma = self._sigma(a, Outcomes(log_survival))
        return np.exp(self.first(a) + sigma * self._error_at(log_survival))

    @abstractmethod
    def _log_moment(self, order: Array) -> Array:
        """Return log E exp(order × error)."""

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        sigma = self._sigma(a, outcomes)
        yield (mean := np.exp(self.first(a) + (first := self._log_moment(sigma))))
        yield mean**2 * np.expm1(self._log_moment(2 * sigma) - 2 * first)


@dataclass(frozen=True, kw_only=True)
class Weibull(_Times):
    name, law = "weibull", laws.Gumbel()
    words = Words("The log of the typical {}", "Times follow a Weibull distribution.")

    def _error_at(self, log_survival: Array) -> Array:
        return np.log(-log_survival)

    def _log_moment(self, order: Array) -> Array:
        return floats(gammaln(1 + order))


@dataclass(frozen=True, kw_only=True)
class Lognormal(_Times):
    name, law = "lognormal", laws.Normal()
    words = Words("The log of the median {}", "Its log has normal noise.")

    def _error_at(self, log_survival: Array) -> Array:
        return floats(-ndtri_exp(log_survival))

    def _log_moment(self, order: Array) -> Array:
        return order**2 / 2
