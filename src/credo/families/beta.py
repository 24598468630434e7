"""Shares strictly between 0 and 1."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from scipy import special

from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.distributions.links import Logit
from credo.families.base import Where, Words
from credo.families.general import General, Parts, Terms
from credo.families.outcomes import refuse_rows
from credo.priors.scales import LogNormal, Scale


def trigamma(x: Array) -> Array:
    """Six steps of the recurrence, then the asymptotic series: ten times faster than SciPy's."""
    near, far = sum((x + step) ** -2 for step in range(6)), 1 / (x + 6)
    series = np.polyval([5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], far * far)
    return floats(near + far * (1 + far * (0.5 + far * series)))


@dataclass(frozen=True, kw_only=True)
class Beta(General):
    """y ~ Beta(μk, (1 - μ)k), where k is the precision (Ferrari and Cribari-Neto, 2004)."""

    name, continuous, support = "beta", True, Logit()
    links = ("logit", "probit", "cloglog", "log", "identity")
    offset_effect = 0
    words = Words(
        "The log odds of the expected {}",
        "Shares have the variance mean(1 - mean)/(1 + precision).",
    )
    precision: float = 10.0

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("precision",)

    def scales(self, given: Mapping[str, Any], moments: Moments, *_: Any) -> list[Scale]:
        mean = moments.mean_outcome
        start = log(max(mean * (1 - mean) / moments.spread[-1] ** 2, 1.0))
        return [Scale("precision", given.get("precision", LogNormal(3, 2)), start)]

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        y = outcomes.values
        rule = "The beta family needs shares between 0 and 1. Divide percentages by 100."
        refuse_rows((y < 0) | (y > 1), y, what, rule, where)
        rule = (
            "The beta family has no shares of exactly 0 or 1. For counts out of a total, use the "
            "binomial with trials; else the gaussian, with censor_below=0 and censor_above=1."
        )
        refuse_rows((y == 0) | (y == 1), y, what, rule, where)

    def largest(self, outcomes: Outcomes) -> float:
        return 1.0

    def _shapes(self, parts: Parts) -> tuple[Array, Array]:
        return self.precision * special.expit(parts[0]), self.precision * special.expit(-parts[0])

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        (left, right), y = self._shapes(parts), outcomes.values
        yield left * np.log(y) + right * np.log1p(-y) - special.betaln(left, right)
        slope = left * right / self.precision
        yield [gradient := slope * (special.logit(y) - special.psi(left) + special.psi(right))]
        bend = gradient * (right - left) / self.precision
        yield {(0, 0): slope**2 * (trigamma(left) + trigamma(right)) - bend}

    def base(self, outcomes: Outcomes) -> Array:
        return floats(-np.log(outcomes.values) - np.log1p(-outcomes.values))

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        yield (mean := special.expit(parts[0]))
        yield mean * special.expit(-parts[0]) / (1 + self.precision)

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        left, right = self._shapes(parts)
        if upper:
            return floats(special.betainc(right, left, 1 - outcomes.values))
        return floats(special.betainc(left, right, outcomes.values))

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return floats(random.beta(*np.maximum(self._shapes(parts), np.finfo(float).tiny)))

    def latent_variance(self, moments: Moments) -> Array:
        """That of the log odds of a typical share."""
        if self.link_name != "logit":
            return super().latent_variance(moments)
        return floats(sum(map(trigamma, self._shapes([floats(self.start(moments))]))))
