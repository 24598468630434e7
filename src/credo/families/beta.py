"""Shares strictly between 0 and 1."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from scipy import special

from credo.arrays import Array, floats
from credo.families.base import Family, Where, Words
from credo.families.links import FOR_PROBABILITIES
from credo.families.outcomes import refuse_rows
from credo.families.support import SHARES
from credo.priors.hyperpriors import Hyperparameter, LogNormal
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes


def trigamma(x: Array) -> Array:
    """Six steps of the recurrence, then the asymptotic series: ten times faster than SciPy's."""
    near, far = sum((x + step) ** -2 for step in range(6)), 1 / (x + 6)
    series = np.polyval([5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], far * far)
    return floats(near + far * (1 + far * (0.5 + far * series)))


@dataclass(frozen=True, kw_only=True)
class Beta(Family):
    """y ~ Beta(μk, (1 - μ)k), where k is the precision (Ferrari and Cribari-Neto, 2004)."""

    name, support, links, offset_effect = "beta", SHARES, FOR_PROBABILITIES, 0
    words = Words(
        "The log odds of the expected {}",
        "Shares have the variance mean(1 - mean)/(1 + precision).",
    )
    precision: float = 10.0

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("precision",)

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *_: Any
    ) -> list[Hyperparameter]:
        mean = moments.mean_outcome
        start = log(max(mean * (1 - mean) / moments.spread[-1] ** 2, 1.0))
        return [
            Hyperparameter(
                "precision", given.get("precision", LogNormal(3, 2)), start, is_precision=True
            )
        ]

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        y = outcomes.values
        rule = "The beta family needs shares between 0 and 1. Divide percentages by 100."
        refuse_rows((y < 0) | (y > 1), y, what, rule, where)
        rule = (
            "The beta family has no shares of exactly 0 or 1. For counts out of a total, use the "
            "binomial with trials; else the gaussian, with censor_below=0 and censor_above=1."
        )
        refuse_rows((y == 0) | (y == 1), y, what, rule, where)

    def _shapes(self, a: Array) -> tuple[Array, Array]:
        return self.precision * special.expit(a), self.precision * special.expit(-a)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        (left, right), y = self._shapes(a), outcomes.values
        yield left * np.log(y) + right * np.log1p(-y) - special.betaln(left, right)
        slope = left * right / self.precision
        yield (gradient := slope * (special.logit(y) - special.psi(left) + special.psi(right)))
        skew = gradient * (right - left) / self.precision
        yield slope**2 * (trigamma(left) + trigamma(right)) - skew

    def constant(self, outcomes: Outcomes) -> Array:
        return floats(-np.log(outcomes.values) - np.log1p(-outcomes.values))

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield (mean := special.expit(a))
        yield mean * special.expit(-a) / (1 + self.precision)

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        left, right = self._shapes(a)
        if upper:
            return floats(special.betainc(right, left, 1 - outcomes.values))
        return floats(special.betainc(left, right, outcomes.values))

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return floats(random.beta(*np.maximum(self._shapes(a), np.finfo(float).tiny)))

    def latent_variance(self, moments: Moments) -> Array:
        """That of the log odds of a typical share."""
        return floats(sum(map(trigamma, self._shapes(floats(self.start(moments))))))
