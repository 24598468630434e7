"""Ordered labels, such as ratings."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from credo import limits
from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.distributions.base import Distribution
from credo.distributions.posterior import Posterior
from credo.families.base import Where, Words
from credo.families.classes import Indicators
from credo.families.general import Parts, Terms
from credo.families.laws import OF_LINK, Law, log_one_minus_exp
from credo.families.stepped import Stepped, between


@dataclass(frozen=True, kw_only=True)
class Ordinal(Stepped):
    """P(y ≤ k) = g(cut_k - a) (McCullagh, 1980). The outcome is the number of its level."""

    name, continuous, most_classes, has_constant = "ordinal", False, limits.ORDERED_LEVELS, False
    links, takes_censoring, step_sign, step_key = ("logit", "probit", "cloglog"), (), -1, "cut"
    words = Words("The tendency to a higher {}", separated="the lower levels from the higher")

    def __post_init__(self) -> None:
        scatter = f"Cuts on the {self.link_name} scale turn it into the chance of each level."
        self._shadow(words=self.words._replace(scatter=scatter))
        self._shadow(gives_ratios=self.link_name != "probit")

    @property
    def relinks(self) -> bool:
        return False

    @property
    def law(self) -> Law:
        return OF_LINK[self.link_name]

    @property
    def class_columns(self) -> int:
        return len(self.options.levels)

    @property
    def steps(self) -> int:
        return max(self.class_columns - 2, 1)

    @property
    def step_names(self) -> tuple[str, ...]:
        return tuple(f"cut[{low}|{high}]" for low, high in pairwise(self.options.levels))

    def first_steps(self) -> Array:
        return self.law.quantile(np.arange(1, self.steps + 2) / (self.steps + 2))

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """The formula codes the labels itself."""

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        y, law = outcomes.values, self.law
        lowest, highest = y == 0, y == self.steps + 1
        low, high, ordered = between(parts, y - 1)
        low, high = low - parts[0], high - parts[0]
        # The difference is taken in the nearer tail.
        side = np.where(highest | (~lowest & (low + high > 0)), 1.0, -1.0)
        larger = law.log_tail(np.where(side > 0, low, high), side)
        lesser = np.where(
            lowest | highest, -np.inf, law.log_tail(np.where(side > 0, high, low), side)
        )
        value = larger + log_one_minus_exp(lesser - larger)
        yield np.where(ordered, value, -np.inf)
        below, above = law.density(low), law.density(high)
        down = np.where(lowest, 0.0, -np.exp(next(below) - value))
        up = np.where(highest, 0.0, np.exp(next(above) - value))
        own = range(1, self.steps + 1)
        yield [-down - up, *(up * (y == k) + down * (y == k + 1) for k in own)]
        downs, ups, both = down * (down - next(below)), up * (up - next(above)), down * up
        found = {(0, 0): downs + ups + 2 * both}
        for k in own:
            found[0, k] = -(ups + both) * (y == k) - (downs + both) * (y == k + 1)
            found[k, k] = ups * (y == k) + downs * (y == k + 1)
            found |= {(k - 1, k): both * (y == k)} if k > 1 else {}
        yield found

    def _cuts(self, parts: Parts) -> Array:
        """Less the predictor: rows x cuts, and perhaps x draws."""
        return floats(self.in_order(parts) - parts[0][:, None])

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        cuts = self._cuts(parts)
        below, above = (np.exp(self.law.log_tail(cuts, side)) for side in (-1.0, 1.0))
        inner = np.where(cuts[:, 1:] > 0, -np.diff(above, axis=1), np.diff(below, axis=1))
        yield (chances := np.concatenate([below[:, :1], inner, above[:, -1:]], axis=1))
        yield chances * (1 - chances)

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        cut = between(parts, outcomes.values)[0] - parts[0]
        return np.exp(self.law.log_tail(cut, 1.0 if upper else -1.0))

    def largest(self, outcomes: Outcomes) -> float:
        return self.steps + 1

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        errors = self.law.draw(parts[0].shape, random)
        return floats((errors[:, None] > self._cuts(parts)).sum(axis=1))

    def latent_variance(self, moments: Moments) -> Array:
        return floats(self.law.variance)

    def predictive(self, posterior: Posterior, rows: Rows, kind: str) -> Distribution:
        if kind == "outcome":
            return Indicators(super().predictive(posterior, rows, "mean"))
        return super().predictive(posterior, rows, kind)
