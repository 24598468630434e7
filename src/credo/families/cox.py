"""Times to an event, with proportional hazards and a flexible baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from scipy import special

from credo.arrays import Array, Mask, floats
from credo.families.base import Family, Thresholds, Where, Words, stacked, symmetric
from credo.families.baseline import with_baseline
from credo.families.laws import Gumbel
from credo.families.links import Log
from credo.families.options import FamilyOptions, Times
from credo.families.outcomes import check_times
from credo.families.partial import PartialLikelihood
from credo.families.stepped import Stepped, between, in_order
from credo.families.support import POSITIVE
from credo.families.wrappers import Truncated
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes

_SOONEST = 1e-300  # stands for a time of zero, which has no logarithm


@dataclass(frozen=True, kw_only=True)
class Cox(Stepped):
    """The log cumulative hazard is a + s(log t) (Cox, 1972; Royston and Parmar, 2002).

    s is straight between knots and beyond them, so each piece is a Weibull's. The thresholds are
    its values at the knots. If the times are rounded to visits, an event is only known to lie
    between its visit and the one before (Prentice and Gloeckler, 1978). Under late entry, t counts
    from the earliest entry.
    """

    name, support, links, gives_survival = "cox", POSITIVE, (Log(),), True
    takes_censoring, takes_entry = ("event", "censor_above"), True
    offset_effect, ratio_words, mean_cost = -1, "hazards", 100
    why_not_updated = "the knots of its baseline hazard follow all the times"
    words = Words(
        "The log hazard of {}",
        "The baseline hazard follows the data.",
        "rows without events from the rest",
    )

    @cached_property
    def thresholds(self) -> Thresholds:
        return Thresholds(
            max(len(self.options.knots) - 1, 1), 1, "log cumulative hazard at each knot"
        )

    def learned(self, options: FamilyOptions, outcome: Callable[[], Times]) -> FamilyOptions:
        return with_baseline(options, *outcome())

    def with_strata(self, options: FamilyOptions) -> Family:
        return PartialLikelihood(
            inner=Truncated(inner=self, origin=options.origin), options=options
        )

    def first_steps(self) -> Array:
        """A shallow curve through the knots, under which no row's hazard is extreme."""
        knots = floats(self.options.knots)
        return floats((knots - knots[-1]) * 2 / (knots[-1] - knots[0]))

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_times(self.name, outcomes.values, what, where)

    def _place(self, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        """Each time's piece, how far along that it lies, and the piece's length."""
        knots = floats(self.options.knots)
        x = np.log(np.maximum(outcomes.values - self.options.origin, _SOONEST))
        piece = np.searchsorted(knots[1:-1], x)
        length = np.diff(knots)[piece]
        return floats(piece), (x - knots[piece]) / length, length

    def _visit_before(self, outcomes: Outcomes, or_at: bool = False) -> Array:
        visits = np.append(self.options.origin, self.options.visits)
        return floats(
            visits[visits[1:].searchsorted(outcomes.values, "right" if or_at else "left")]
        )

    def _hazard(self, a: Array, outcomes: Outcomes) -> tuple[Array, list[Any], Mask]:
        """The cumulative hazard, each predictor's share in its log, and whether it rises."""
        piece, along, _ = self._place(outcomes)
        low, high, ordered = between(a, piece)
        shares = [
            along * (piece == k - 1) + (1 - along) * (piece == k)
            for k in range(1, self.thresholds.later + 1)
        ]
        return np.exp(a[:, 0] + low + along * (high - low)), [1.0, *shares], ordered

    def _terms_between_visits(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        """An event has log(exp(-G) - exp(-H)), for the hazards H at its visit and G before."""
        before, event = self._visit_before(outcomes), outcomes.observed
        if outcomes.entry is not None:  # a row is at risk from one visit to another
            outcomes = outcomes.at(self._visit_before(outcomes, or_at=True))
        now, shares, ordered = self._hazard(a, outcomes)
        is_later = before > self.options.origin
        then, earlier, _ = self._hazard(a, outcomes.at(np.where(is_later, before, outcomes.values)))
        then = then * is_later
        yield np.where(
            ordered, np.where(event, np.log(-np.expm1(then - now)) - then, -now), -np.inf
        )
        odds = np.where(event, 1 / np.expm1(now - then), -1.0)  # a censored row has just -H
        by_now, by_then, second = odds * now, -(1 + odds) * then, odds * (1 + odds)
        pairs = list(zip(shares, earlier, strict=True))
        yield stacked(*(by_now * share + by_then * other for share, other in pairs))
        rises = [now * share - then * other for share, other in pairs]
        yield symmetric(
            {
                (j, k): second * rises[j] * rises[k]
                - by_now * (shares[j] * shares[k])
                - by_then * (earlier[j] * earlier[k])
                for j, k in combinations_with_replacement(range(len(shares)), 2)
            }
        )

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        if self.options.visits:
            yield from self._terms_between_visits(a, outcomes)
            return
        piece, along, length = self._place(outcomes)
        low, high, ordered = between(a, piece)
        event = outcomes.observed
        hazard = np.exp(logs := a[:, 0] + low + along * (high - low))
        yield np.where(ordered, event * (logs + np.log((high - low) / length)) - hazard, -np.inf)
        own, excess, steep = (
            range(1, self.thresholds.later + 1),
            event - hazard,
            event / (high - low),
        )
        shares = {k: along * (piece == k - 1) + (1 - along) * (piece == k) for k in own}
        signs = {k: 1.0 * (piece == k - 1) - (piece == k) for k in own}
        yield stacked(excess, *(excess * shares[k] + steep * signs[k] for k in own))
        found = {(0, 0): hazard} | {(0, k): hazard * shares[k] for k in own}
        for j, k in [*zip(own, own, strict=True), *pairwise(own)]:
            found[j, k] = found[0, j] * shares[k] + steep**2 * (signs[j] * signs[k])
        yield symmetric(found)

    def constant(self, outcomes: Outcomes) -> Array:
        """A chance between visits is divided by their gap, so it compares with other densities."""
        gaps = np.maximum(outcomes.values - self._visit_before(outcomes), _SOONEST)
        return floats(-np.log(gaps) * outcomes.observed)

    def _pieces(self, a: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield the pieces. In each, log t = start + stretch × log H, while log H runs from `low`
        to `high`.
        """
        logs, knots = in_order(a).swapaxes(0, 1) + a[:, 0], self.options.knots
        for at in range(self.thresholds.later):
            stretch = (knots[at + 1] - knots[at]) / np.maximum(logs[at + 1] - logs[at], 1e-12)
            low = logs[at] if at else floats(-np.inf)
            high = logs[at + 1] if at + 1 < self.thresholds.later else floats(np.inf)
            yield knots[at] - stretch * logs[at], stretch, low, high

    def _moment(self, a: Array, order: int, end: float = np.inf) -> Array:
        """Return E t^order over the events before the log time `end`. H is standard exponential."""
        total = np.zeros(a[:, 0].shape)
        for start, stretch, low, high in self._pieces(a):
            shape, high = 1 + order * stretch, np.minimum(high, (end - start) / stretch)
            mass = special.gammainc(shape, np.exp(high)) - special.gammainc(shape, np.exp(low))
            total += np.exp(order * start + special.gammaln(shape) + np.log(np.maximum(mass, 0)))
        return total

    def restricted_moments(self, a: Array, horizon: float) -> Iterator[Array]:
        end = Outcomes(np.full((len(a), *[1] * (a.ndim - 2)), horizon))
        length = max(horizon - self.options.origin, _SOONEST)
        survival = self.tail(a, end, True)
        lasted = self._moment(a, 1, np.log(length)) + length * survival
        yield horizon - length + lasted
        yield self._moment(a, 2, np.log(length)) + length**2 * survival - lasted**2

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        """They stop at the end of follow-up, since the data say nothing of the hazard after it."""
        if horizon := self.options.stops_at:
            yield from self.restricted_moments(a, horizon)
        else:
            yield (mean := self._moment(a, 1)) + self.options.origin
            yield self._moment(a, 2) - mean**2

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        piece, along, _ = self._place(outcomes)
        low, high, _ = between(a := self.nearest_possible(a), piece)
        logs = a[:, 0] + low + along * (high - low)
        return np.exp(Gumbel().log_tail(logs, 1.0 if upper else -1.0))

    def time_at(self, a: Array, log_survival: Array) -> Array:
        logs, found = np.log(-log_survival), np.zeros(a[:, 0].shape)
        for start, stretch, low, _ in self._pieces(a):
            found = np.where(logs > low, start + stretch * logs, found)
        return np.exp(found) + self.options.origin

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return self.time_at(a, -np.exp(Gumbel().draw(a[:, 0].shape, random)))

    def latent_variance(self, moments: Moments) -> Array:
        return floats(Gumbel.variance)
