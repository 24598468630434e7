"""Ordered labels, such as ratings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from credo import limits
from credo.arrays import Array, floats
from credo.families.base import Family, Thresholds, Where, Words, stacked, symmetric
from credo.families.laws import Law, log_one_minus_exp
from credo.families.links import FOR_PROBABILITIES, Identity, Link
from credo.families.stepped import Stepped, between, in_order
from credo.families.support import Support
from credo.rows.outcomes import Outcomes


class _Cut(NamedTuple):
    """One of the two cuts around each row's level."""

    pull: Array  # the slope of the level's log chance
    slope: Array  # the first two derivatives of the log density at the cut
    bend: Array
    variance: Array

    def skew(self, other: "_Cut", covariance: Array) -> Array:
        """Return the derivative in this cut of the log chance's Hessian times the covariance."""
        pull, slope, both = self.pull, self.slope, self.pull * other.pull
        own = pull * (slope**2 + self.bend - pull * (3 * slope - 2 * pull))
        mixed = 2 * covariance * (2 * pull - slope)
        mixed += other.variance * (2 * other.pull - other.slope)
        return self.variance * own + both * mixed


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

    def _interval(self, a: Array, y: Array) -> Iterator[Any]:
        """Yield the log chance of each row's level, and then what the two cuts around it add.

        For each cut, that is the log chance's slope in it, and the derivatives of its log density.
        """
        law, lowest, highest = self.law, y == 0, y == self.thresholds.later + 1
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
        yield np.where(lowest, 0.0, -np.exp(next(below) - value)), below
        yield np.where(highest, 0.0, np.exp(next(above) - value)), above

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield next(interval := self._interval(a, y := outcomes.values))
        (down, below), (up, above) = interval
        own = range(1, self.thresholds.later + 1)
        yield stacked(-down - up, *(up * (y == k) + down * (y == k + 1) for k in own))
        downs, ups, both = down * (down - next(below)), up * (up - next(above)), down * up
        found = {(0, 0): downs + ups + 2 * both}
        for k in own:
            found[0, k] = -(ups + both) * (y == k) - (downs + both) * (y == k + 1)
            found[k, k] = ups * (y == k) + downs * (y == k + 1)
            found |= {(k - 1, k): both * (y == k)} if k > 1 else {}
        yield symmetric(found)

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        """A row depends only on the two cuts around its level, less the predictor."""
        _, (down, below), (up, above) = self._interval(a, y := outcomes.values)
        cuts = np.eye(self.dimensions)
        cuts[:, 0] = -1
        low, high = (cuts.take(at.astype(np.intp), 0, mode="clip") for at in (y - 1, y))
        of_low, of_high = (np.einsum("nab,nb->na", variance, own) for own in (low, high))
        shared = np.vecdot(low, of_high)
        lower = _Cut(down, next(below), next(below), np.vecdot(low, of_low))
        upper = _Cut(up, next(above), next(above), np.vecdot(high, of_high))
        return floats(
            low * lower.skew(upper, shared)[:, None] + high * upper.skew(lower, shared)[:, None]
        )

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
