"""Ordered labels, such as ratings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from credo import limits
from credo.arrays import Array, floats
from credo.families.base import Family, Thresholds, Where, Words, stacked, symmetric
from credo.families.laws import Law, log_one_minus_exp
from credo.families.links import FOR_PROBABILITIES, Identity, Link
from credo.families.stepped import Stepped, between, in_order
from credo.families.support import Support
from credo.rows.outcomes import Outcomes


@dataclass(frozen=True, kw_only=True)
class Ordinal(Stepped):
    """P(y ≤ k) = g(cut_k - a) (McCullagh, 1980). The outcome is the number of its level."""

    name, has_constant, takes_censoring = "ordinal", False, ()
    links = FOR_PROBABILITIES[:3]

    @cached_property
    def words(self) -> Words:  # type: ignore[override]
        scatter = f"Cuts on the {self.link.name} scale turn it into the chance of each level."
        return Words("The tendency to a higher {}", scatter, "the lower levels from the higher")

    @cached_property
    def support(self) -> Support:  # type: ignore[override]
        highest = self.thresholds.later + 1
        return Support(False, Identity(), 0, highest, False, limits.ORDERED_LEVELS, ordered=True)

    def with_link(self, link: Link) -> Family:
        return self  # the link is the cdf of its error term

    @cached_property
    def link(self) -> Link:
        return next((own for own in self.links if own.name == self.options.link), self.links[0])

    @property
    def law(self) -> Law:
        assert self.link.law
        return self.link.law

    @property
    def class_columns(self) -> int:
        return len(self.options.levels)

    @cached_property
    def thresholds(self) -> Thresholds:
        names = tuple(f"cut[{low}|{high}]" for low, high in pairwise(self.options.levels))
        return Thresholds(max(self.class_columns - 2, 1), -1, "cut", names)

    def first_steps(self) -> Array:
        return self.law.quantile(
            np.arange(1, self.thresholds.later + 2) / (self.thresholds.later + 2)
        )

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """The formula codes the labels itself."""

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        y, law = outcomes.values, self.law
        lowest, highest = y == 0, y == self.thresholds.later + 1
        low, high, ordered = between(a, y - 1)
        low, high = low - a[:, 0], high - a[:, 0]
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
        own = range(1, self.thresholds.later + 1)
        yield stacked(-down - up, *(up * (y == k) + down * (y == k + 1) for k in own))
        downs, ups, both = down * (down - next(below)), up * (up - next(above)), down * up
        found = {(0, 0): downs + ups + 2 * both}
        for k in own:
            found[0, k] = -(ups + both) * (y == k) - (downs + both) * (y == k + 1)
            found[k, k] = ups * (y == k) + downs * (y == k + 1)
            found |= {(k - 1, k): both * (y == k)} if k > 1 else {}
        yield symmetric(found)

    def _cuts(self, a: Array) -> Array:
        """Return the cuts less the predictor, as rows x cuts, and perhaps x draws."""
        return floats(in_order(a) - a[:, 0][:, None])

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        cuts = self._cuts(a)
        below, above = (np.exp(self.law.log_tail(cuts, side)) for side in (-1.0, 1.0))
        inner = np.where(cuts[:, 1:] > 0, -np.diff(above, axis=1), np.diff(below, axis=1))
        yield (chances := np.concatenate([below[:, :1], inner, above[:, -1:]], axis=1))
        yield chances * (1 - chances)

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        cut = between(a, outcomes.values)[0] - a[:, 0]
        return np.exp(self.law.log_tail(cut, 1.0 if upper else -1.0))

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        errors = self.law.draw(a[:, 0].shape, random)
        return floats((errors[:, None] > self._cuts(a)).sum(axis=1))
