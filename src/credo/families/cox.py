"""Times to an event, with proportional hazards and a flexible baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from scipy import special

from credo.arrays import Array, Mask, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.families.base import Where, Words
from credo.families.general import Parts, Terms
from credo.families.laws import Gumbel
from credo.families.outcomes import check_times
from credo.families.stepped import Stepped, between


@dataclass(frozen=True, kw_only=True)
class Cox(Stepped):
    """The log cumulative hazard is a + s(log t) (Cox, 1972; Royston and Parmar, 2002).

    s is straight between knots and beyond them, so each piece is a Weibull's. The thresholds are
    its values at the knots. If the times are rounded to visits, an event is only known to lie
    between its visit and the one before (Prentice and Gloeckler, 1978).
    """

    name, continuous, links, gives_survival = "cox", True, ("log",), True
    takes_censoring, step_sign = ("event", "censor_above"), 1
    offset_effect, ratio_words, mean_cost, has_baseline = -1, "hazards", 100, True
    words = Words(
        "The log hazard of {}",
        "The baseline hazard follows the data.",
        "rows without events from the rest",
    )

    @property
    def steps(self) -> int:
        return max(len(self.options.knots) - 1, 1)

    def first_steps(self) -> Array:
        """A shallow curve through the knots, under which no row's hazard is extreme."""
        knots = floats(self.options.knots)
        return floats((knots - knots[-1]) * 2 / (knots[-1] - knots[0]))

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_times(self.name, outcomes.values, what, where)

    def _place(self, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        """Each time's piece, how far along that it lies, and the piece's length."""
        knots, x = floats(self.options.knots), np.log(outcomes.values)
        piece = np.searchsorted(knots[1:-1], x)
        length = np.diff(knots)[piece]
        return floats(piece), (x - knots[piece]) / length, length

    def _visit_before(self, outcomes: Outcomes) -> Array:
        return floats(
            np.append(0.0, self.options.visits)[
                np.searchsorted(self.options.visits, outcomes.values)
            ]
        )

    def _hazard(self, parts: Parts, outcomes: Outcomes) -> tuple[Array, list[Any], Mask]:
        """The cumulative hazard, each predictor's share in its log, and whether it rises."""
        piece, along, _ = self._place(outcomes)
        low, high, ordered = between(parts, piece)
        shares = [
            along * (piece == k - 1) + (1 - along) * (piece == k) for k in range(1, self.steps + 1)
        ]
        return np.exp(parts[0] + low + along * (high - low)), [1.0, *shares], ordered

    def _terms_between_visits(self, parts: Parts, outcomes: Outcomes) -> Terms:
        """With H and G the hazards at a visit and the one before: log(exp(-G) - exp(-H))."""
        before, event = (
            self._visit_before(outcomes),
            outcomes.censoring is None or outcomes.censoring == 0,
        )
        now, shares, ordered = self._hazard(parts, outcomes)
        then, earlier, _ = self._hazard(
            parts, outcomes.at(np.where(before > 0, before, outcomes.values))
        )
        then = then * (before > 0)
        yield np.where(
            ordered, np.where(event, np.log(-np.expm1(then - now)) - then, -now), -np.inf
        )
        odds = np.where(event, 1 / np.expm1(now - then), -1.0)  # a censored row has just -H
        by_now, by_then, bend = odds * now, -(1 + odds) * then, odds * (1 + odds)
        yield [by_now * a + by_then * b for a, b in zip(shares, earlier, strict=True)]
        rises = [now * a - then * b for a, b in zip(shares, earlier, strict=True)]
        yield {
            (j, k): bend * rises[j] * rises[k]
            - by_now * (shares[j] * shares[k])
            - by_then * (earlier[j] * earlier[k])
            for j, k in combinations_with_replacement(range(len(shares)), 2)
        }

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        if self.options.visits:
            yield from self._terms_between_visits(parts, outcomes)
            return
        piece, along, length = self._place(outcomes)
        low, high, ordered = between(parts, piece)
        event = 1.0 if outcomes.censoring is None else floats(outcomes.censoring == 0)
        hazard = np.exp(logs := parts[0] + low + along * (high - low))
        yield np.where(ordered, event * (logs + np.log((high - low) / length)) - hazard, -np.inf)
        own, excess, steep = range(1, self.steps + 1), event - hazard, event / (high - low)
        shares = {k: along * (piece == k - 1) + (1 - along) * (piece == k) for k in own}
        signs = {k: 1.0 * (piece == k - 1) - (piece == k) for k in own}
        yield [excess, *(excess * shares[k] + steep * signs[k] for k in own)]
        found = {(0, 0): hazard} | {(0, k): hazard * shares[k] for k in own}
        for j, k in [*zip(own, own, strict=True), *pairwise(own)]:
            found[j, k] = found[0, j] * shares[k] + steep**2 * (signs[j] * signs[k])
        yield found

    censored_terms = terms

    def base(self, outcomes: Outcomes) -> Array:
        """A chance between visits is divided by their gap, so it compares with other densities."""
        return floats(-np.log(outcomes.values - self._visit_before(outcomes)))

    def _pieces(self, parts: Parts) -> Iterator[tuple[Array, Array, Array, Array]]:
        """In each, log t = start + stretch × log H, while log H runs from `low` to `high`."""
        logs, knots = self.in_order(parts).swapaxes(0, 1) + parts[0], self.options.knots
        for at in range(self.steps):
            stretch = (knots[at + 1] - knots[at]) / np.maximum(logs[at + 1] - logs[at], 1e-12)
            low = logs[at] if at else floats(-np.inf)
            high = logs[at + 1] if at + 1 < self.steps else floats(np.inf)
            yield knots[at] - stretch * logs[at], stretch, low, high

    def _moment(self, parts: Parts, order: int, end: float = np.inf) -> Array:
        """Over the events before the log time `end`. H at an event is standard exponential."""
        total = np.zeros(parts[0].shape)
        for start, stretch, low, high in self._pieces(parts):
            shape, high = 1 + order * stretch, np.minimum(high, (end - start) / stretch)
            mass = special.gammainc(shape, np.exp(high)) - special.gammainc(shape, np.exp(low))
            total += np.exp(order * start + special.gammaln(shape) + np.log(np.maximum(mass, 0)))
        return total

    def restricted_mean(self, parts: Parts, horizon: float) -> Array:
        end = Outcomes(np.full((len(parts[0]), *[1] * (parts[0].ndim - 1)), horizon))
        return self._moment(parts, 1, np.log(horizon)) + horizon * self.tail_of(parts, end, True)

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        yield (mean := self._moment(parts, 1))
        yield self._moment(parts, 2) - mean**2

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        piece, along, _ = self._place(outcomes)
        first = self.in_order(parts).swapaxes(0, 1)
        low, high, _ = between([first[0], *(first[1:] - first[0])], piece)
        logs = parts[0] + first[0] + low + along * (high - low)
        return np.exp(Gumbel().log_tail(logs, 1.0 if upper else -1.0))

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        logs, found = Gumbel().draw(parts[0].shape, random), np.zeros(parts[0].shape)
        for start, stretch, low, _ in self._pieces(parts):
            found = np.where(logs > low, start + stretch * logs, found)
        return np.exp(found)

    def latent_variance(self, moments: Moments) -> Array:
        return floats(Gumbel.variance)
