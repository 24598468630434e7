"""Successes out of trials, where each row has a chance of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from scipy import special

from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.families.base import Family, Where, Words
from credo.families.beta import trigamma
from credo.families.binomial import Binomial
from credo.families.support import SUCCESSES
from credo.linalg.quadrature import hermite
from credo.priors.hyperpriors import Hyperparameter, LogNormal
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes

_SUMMED_TRIALS = 100  # up to so many, summing the chances is no slower than quadrature
_TAIL_POINTS = 20  # they give a tail to about seven decimals


def _exceeds(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
    """The chance that one beta variable exceeds another, as an integral over the narrower one."""
    swap = trigamma(first[0]) + trigamma(first[1]) > trigamma(second[0]) + trigamma(second[1])
    # If the second is the narrower, take one less each: 1 - second > 1 - first.
    narrow = [np.where(swap, *pair) for pair in zip(second[::-1], first, strict=True)]
    wide = [np.where(swap, *pair) for pair in zip(first[::-1], second, strict=True)]
    total = np.zeros(swap.shape)
    for point, weight in zip(*hermite(_TAIL_POINTS), strict=True):
        total += weight * special.betainc(*wide, special.betaincinv(*narrow, special.ndtr(point)))
    return total


@dataclass(frozen=True, kw_only=True)
class BetaBinomial(Family):
    """y ~ Binomial(trials, p), with p ~ Beta(μk, (1 - μ)k) and k the precision (Williams, 1975).

    The variance of y is the binomial's, times (k + trials) / (k + 1).
    """

    name, support, takes_censoring = "beta_binomial", SUCCESSES, ()
    per_row, links = Binomial.per_row, Binomial.links
    words = Words(
        Binomial.words.predictor,
        "Each row's own chance varies about that, with the variance p(1 - p)/(1 + precision).",
        Binomial.words.separated,
    )
    precision: float = 10.0

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("precision",)

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *_: Any
    ) -> list[Hyperparameter]:
        if moments.observations <= moments.weight and "precision" not in given:
            raise CredoError(
                "The beta_binomial family needs rows with more than one trial, to learn how much "
                "their chances vary. Give trials, or use family='logistic'."
            )
        # The log odds vary by 1 / (precision μ (1 - μ)), so a rare outcome needs a larger
        # precision.
        chance = self.typical(moments)
        centre = 3 - log(4 * chance * (1 - chance))
        prior = given.get("precision", LogNormal(centre, 2))
        return [Hyperparameter("precision", prior, centre - 1, is_precision=True)]

    def typical(self, moments: Moments) -> float:
        return Binomial().typical(moments)

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        return min(Binomial().evidence_count(moments), super().evidence_count(moments))

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        Binomial().check(outcomes, what, where)

    def _shapes(self, a: Array) -> tuple[Array, Array]:
        return self.precision * special.expit(a), self.precision * special.expit(-a)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        (left, right), y = self._shapes(a), outcomes.values
        after = left + y, right + (self.support.largest(outcomes) - y)
        yield special.betaln(*after) - special.betaln(left, right)
        slope = left * right / self.precision
        gains = (
            special.psi(after[0]) - special.psi(left),
            special.psi(after[1]) - special.psi(right),
        )
        yield (gradient := slope * (gains[0] - gains[1]))
        falls = trigamma(left) + trigamma(right) - sum(map(trigamma, after))
        yield slope**2 * falls - gradient * (right - left) / self.precision

    def constant(self, outcomes: Outcomes) -> Array:
        return Binomial().constant(outcomes)

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        trials = self.support.largest(outcomes)
        yield (mean := trials * special.expit(a))
        yield mean * special.expit(-a) * (self.precision + trials) / (self.precision + 1)

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        left, right, y, trials = np.broadcast_arrays(
            *self._shapes(a), outcomes.values, self.support.largest(outcomes)
        )
        if upper:  # more than y successes are at most this many failures
            left, right, y = right, left, trials - y - 1
        found, few = np.empty(y.shape), trials <= _SUMMED_TRIALS
        # At most y successes: the chance lies below the (y + 1)th of so many uniform numbers.
        found[~few] = _exceeds((y[~few] + 1, (trials - y)[~few]), (left[~few], right[~few]))
        left, right, y, trials = (values[few] for values in (left, right, y, trials))
        logs = special.betaln(left, right + trials) - special.betaln(left, right)
        total = np.zeros(len(y))
        for count in range(int(y.max(initial=0)) + 1):
            total += np.where(count <= y, np.exp(logs), 0.0)
            rest = np.maximum(trials - count - 1, 0)
            logs += np.log((rest + 1) * (left + count) / ((count + 1) * (right + rest)))
        found[few] = total
        return found

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        chances = random.beta(*np.maximum(self._shapes(a), np.finfo(float).tiny))
        return floats(
            random.binomial(np.asarray(self.support.largest(outcomes), np.int64), chances)
        )
