"""Positive amounts whose sd grows in proportion to their mean, such as costs and durations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from credo.arrays import Array, floats
from credo.families.base import Where, Words
from credo.families.counts import gamma_threshold
from credo.families.glm import GLM
from credo.families.links import Identity, Log
from credo.families.outcomes import refuse_rows
from credo.families.support import POSITIVE
from credo.rows.outcomes import Outcomes


@dataclass(frozen=True, kw_only=True)
class Gamma(GLM):
    """y has the mean μ = exp(a) and the variance μ² / shape (McCullagh and Nelder, 1989, ch. 8).

    With k the shape, log p(y) = -k (a + y / μ) + k log(k y) - log y - log Γ(k).
    """

    name, support, links, gives_survival = "gamma", POSITIVE, (Log(), Identity()), True
    words = Words("The log of the expected {}", "Outcomes have the variance mean²/shape.")
    shape: float = 1.0

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("shape",)

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        rule = (
            "The gamma family needs outcomes above zero. For amounts with zeros use the tweedie, "
            "and for counts the negative_binomial."
        )
        refuse_rows(outcomes.values <= 0, outcomes.values, what, rule, where)

    def _standardised(self, a: Array, outcomes: Outcomes) -> Array:
        """k y / μ, which is a gamma variable of scale 1."""
        return self.shape * outcomes.values * self.link.inverse(-a)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield -self.shape * a - (ratio := self._standardised(a, outcomes))
        yield ratio - self.shape
        yield ratio

    def constant(self, outcomes: Outcomes) -> Array:
        logs = np.log(outcomes.values)
        return floats(self.shape * (np.log(self.shape) + logs) - logs - special.gammaln(self.shape))

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        return curvature * variance

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return self.link.inverse(a) * random.gamma(self.shape, 1 / self.shape, a.shape)

    def noise_variance(self, mean: Array, variance: Array, outcomes: Outcomes) -> Array:
        return (mean**2 + variance) / self.shape

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        tail = special.gammaincc if upper else special.gammainc
        return floats(tail(self.shape, self._standardised(a, outcomes)))

    def threshold(self, z: Array, outcomes: Outcomes) -> Array:
        quantiles = gamma_threshold(self.shape, -z[::-1])[::-1]  # it takes z in rising order
        return floats(np.log(self.shape * outcomes.values) - quantiles)

    def threshold_sd(self, outcomes: Outcomes) -> Array:
        return np.full(outcomes.values.shape, special.polygamma(1, self.shape) ** 0.5)
