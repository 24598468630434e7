"""Successes out of trials, and its special cases with one trial."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betainc, betaincinv, betaln, erfcx, ndtr

from credo.arrays import Array, floats
from credo.families import laws
from credo.families import links as inverse_links
from credo.families.base import Compiled, Family, Where, Words
from credo.families.glm import GLM
from credo.families.links import FOR_PROBABILITIES, Link, Sigmoid
from credo.families.matched import Matched
from credo.families.options import FamilyOptions
from credo.families.outcomes import check_binary, check_counts, refuse_rows
from credo.families.support import SUCCESSES
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes


def logistic_derivatives(a: Array, successes: Array, trials: Array | None) -> Iterator[Array]:
    """Yield the binomial's derivatives under the logit, by an exponential that cannot overflow."""
    small = np.abs(a)
    normaliser = np.log1p(np.exp(np.negative(small, out=small), out=small))
    normaliser += np.maximum(a, 0.0)
    yield successes * a - (normaliser if trials is None else trials * normaliser)
    larger = 1 / (1 + small)
    small *= larger
    curvature = small * larger
    larger -= small
    larger *= a > 0
    chance = np.add(small, larger, out=small)  # np.where is five times slower on random signs
    yield successes - (chance if trials is None else trials * chance)
    yield curvature if trials is None else trials * curvature


def logistic_gradient(a: Array, successes: Array, trials: Array | float) -> Array:
    odds_against = inverse_links.Log().inverse(-a)
    odds_against += 1
    return floats(successes - trials / odds_against)


def beta_threshold(link: Link, left: Array, right: Array | float, z: Array) -> Array:
    """The link of a beta quantile, from the nearer end so that the tails keep their digits."""
    below = z < 0
    quantile = betaincinv(np.where(below, left, right), np.where(below, right, left), ndtr(-abs(z)))
    return np.where(below, 1, -1) * link.forward(quantile)


@dataclass(frozen=True, kw_only=True)
class Binomial(GLM):
    """y ~ Binomial(trials, g(a)), where g is the logistic function. Without trials there is one."""

    name, support, takes_censoring, priors_need_outcomes = "binomial", SUCCESSES, (), False
    words = Words(
        "The log odds of a success in {}", "", "the two classes", overdispersed="beta_binomial"
    )
    per_row: ClassVar[tuple[str, ...]] = ("offset", "trials")
    links: ClassVar[tuple[Link, ...]] = FOR_PROBABILITIES

    @property
    def link(self) -> Sigmoid:
        assert isinstance(self.links[0], Sigmoid)
        return self.links[0]

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_counts(outcomes.values, what, where)
        rule = "That is more successes than trials. Give each row's total as trials."
        refuse_rows(
            outcomes.values > self.support.largest(outcomes), outcomes.values, what, rule, where
        )

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return logistic_derivatives(a, outcomes.values, outcomes.trials)

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        return logistic_gradient(a, outcomes.values, self.support.largest(outcomes))

    def constant(self, outcomes: Outcomes) -> Array:
        if (trials := outcomes.trials) is None:
            return super().constant(outcomes)
        return floats(-np.log1p(trials) - betaln(outcomes.values + 1, trials - outcomes.values + 1))

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        return floats(curvature * np.tanh(a / 2) * variance)

    def compiled(self, intercept: float, outcomes: Outcomes) -> Compiled:
        return False, intercept, outcomes.trials

    def typical(self, moments: Moments) -> float:
        return (moments.mean_outcome * moments.weight + 0.5) / (moments.observations + 1)

    def information(self, moments: Moments) -> float:
        rate = moments.mean_outcome / max(moments.observations / moments.weight, 1)
        return min(max(rate * (1 - rate), 1e-3), 0.2)

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        events = moments.weight * moments.mean_outcome
        return min(events, moments.observations - events), "outcomes of the rarer class"

    def tilted(
        self,
        mean: Array,
        variance: Array,
        outcomes: Outcomes,
        power: Array | None = None,
        near: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        if power is not None or (outcomes.trials is not None and (outcomes.trials != 1).any()):
            return super().tilted(mean, variance, outcomes, power, near)
        sign = 2 * outcomes.values - 1
        value, gradient, curvature = self.link.log_average(sign * mean, variance)
        kept = 1 - curvature * variance
        return value, sign * gradient / kept, np.maximum(curvature, 0.0) / kept

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return floats(
            random.binomial(
                np.asarray(self.support.largest(outcomes), np.int64), self.link.inverse(a)
            )
        )

    def noise_variance(self, mean: Array, variance: Array, outcomes: Outcomes) -> Array:
        return floats(
            self.support.largest(outcomes) * np.maximum(mean * (1 - mean) - variance, 0.0)
        )

    def average_tail(self, mean: Array, variance: Array, outcomes: Outcomes, upper: bool) -> Array:
        if outcomes.trials is None:
            return self.link.average(mean if upper else -mean, variance)
        return super().average_tail(mean, variance, outcomes, upper)

    def _shapes(self, outcomes: Outcomes) -> tuple[Array, Array]:
        """P(y > value) is the cdf of a beta distribution with these shapes, at the chance."""
        return outcomes.values + 1, self.support.largest(outcomes) - outcomes.values

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        side = 1 if upper else -1
        return floats(betainc(*self._shapes(outcomes)[::side], self.link.inverse(side * a)))

    def threshold(self, z: Array, outcomes: Outcomes) -> Array:
        return beta_threshold(self.link, *self._shapes(outcomes), z)

    def threshold_sd(self, outcomes: Outcomes) -> Array:
        return floats(np.sqrt(sum(1 / shape for shape in self._shapes(outcomes))))


@dataclass(frozen=True, kw_only=True)
class Logistic(Binomial):
    """The binomial with one trial a row."""

    name, has_constant, per_row = "logistic", False, ("offset",)
    words = Words("The log odds that {}", separated=Binomial.words.separated)

    def with_link(self, link: Link) -> Family | None:
        return Probit() if isinstance(link, inverse_links.Probit) else None

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_binary(self.name, outcomes.values, what, where)

    def with_strata(self, options: FamilyOptions) -> Family | None:
        return Matched() if options.link in (None, Matched.links[0].name) else None


@dataclass(frozen=True, kw_only=True)
class Probit(Logistic):
    """One trial a row, with the normal cdf for g. Unlike `Linked`, it keeps the closed forms."""

    name, links = "probit", (inverse_links.Probit(),)
    words = Logistic.words._replace(predictor="The normal score of the chance that {}")

    def with_strata(self, options: FamilyOptions) -> None:
        """Only under the logit does conditioning remove a set's intercept."""

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        tail = laws.Normal().tail(a, 1 - 2 * outcomes.values)
        yield next(tail)
        yield next(tail)
        yield np.maximum(-next(tail), 0.0)

    def compiled(self, intercept: float, outcomes: Outcomes) -> Compiled:
        return None

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        sign = 2 * outcomes.values - 1
        return floats(sign * np.sqrt(2 / np.pi) / erfcx(-sign / np.sqrt(2) * a))

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        return (curvature * (a + 2 * gradient) - gradient) * variance
