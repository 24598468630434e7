"""The rows that are at risk at each event, and the sums over them in Cox's partial likelihood.

Tied events follow Efron (1977). The l-th of d tied events is compared with the rows at risk, less
the share l / d of the tied ones. So there is one comparison for each event.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, floats
from credo.rows.outcomes import Outcomes
from credo.rows.units import summing, within_units

_MOST_TIES = 256  # past this, the comparisons of one time are thinned, by the midpoint rule
# Up to so many entries, or so many a row, every risk set is listed. No sum then has to subtract.
_LISTED, _LISTED_A_ROW = 200_000, 8


def _runs(starts: Indices, lengths: Indices) -> Indices:
    """Return start, start + 1, ... for each run, end to end."""
    shifts: Indices = np.repeat(starts - lengths.cumsum() + lengths, lengths)
    return shifts + np.arange(len(shifts))


class RiskSets:
    """The times of events are numbered stratum by stratum, from the latest to the earliest."""

    def __init__(self, outcomes: Outcomes) -> None:
        stop, count = outcomes.values.ravel(), len(outcomes.values)
        self.weights = np.ones(count) if outcomes.weights is None else outcomes.weights.ravel()
        self.strata = np.zeros(count, np.intp) if outcomes.units is None else outcomes.units.ravel()
        self.is_event = np.ravel(outcomes.observed) * (self.weights > 0)
        events = np.flatnonzero(self.is_event)
        distinct = np.unique(stop[events])

        def keys(times: Array | float) -> Indices:
            return (
                self.strata * (len(distinct) + 1)
                + len(distinct)
                - distinct.searchsorted(times, "right")
            )

        own = keys(stop)
        known, place = np.unique(own[events], return_inverse=True)
        first = known.searchsorted(own)
        end = known.searchsorted(
            keys(-np.inf if outcomes.entry is None else outcomes.entry.ravel())
        )
        self.times = distinct[len(distinct) - 1 - known % (len(distinct) + 1)]
        self.events = sparse.csr_array((np.ones(len(events)), (place, events)), (len(known), count))
        self.tied = floats(self.events @ self.weights)  # the number of events at each time
        self._is_listed = (end - first).sum() <= max(_LISTED, _LISTED_A_ROW * count)
        self._at_risk = self._membership(first, end)
        counts = np.minimum(np.ceil(self.tied - 1e-9), _MOST_TIES).astype(np.intp).clip(1)
        self.time_of = np.repeat(np.arange(len(known)), counts)  # for each comparison
        steps = (_runs(0 * counts, counts) + 0.5) / counts[self.time_of]
        self.shares_gone = np.maximum(steps - 0.5 / self.tied[self.time_of], 0)[:, None]
        self.by_time = summing(self.time_of, len(known), (self.tied / counts)[self.time_of])

    def _membership(self, first: Indices, end: Indices) -> Matrix:
        """Return times x rows: who is at risk or, if that is not listed, who comes and who goes."""
        count, times = len(first), len(self.times)
        if self._is_listed:
            places, starts = _runs(first, end - first), np.append(0, (end - first).cumsum())
            return sparse.csc_array((np.ones(len(places)), places, starts), (times, count))
        signs, places = np.outer(end > first, [1.0, -1.0]), np.column_stack([first, end])
        parts = signs.ravel(), places.ravel(), 2 * np.arange(count + 1)
        return sparse.csc_array(parts, (times + 1, count))

    @staticmethod
    def of(outcomes: Outcomes) -> "RiskSets":
        cache = {} if outcomes.cache is None else outcomes.cache
        if "risk sets" not in cache:
            cache["risk sets"] = RiskSets(outcomes)
        found: RiskSets = cache["risk sets"]
        return found

    def sums(self, by_row: Array) -> Array:
        """Return the sum over the rows in each comparison. Both have a column for each quantity."""
        at_risk = self._at_risk @ by_row
        at_risk = at_risk if self._is_listed else at_risk[:-1].cumsum(axis=0)
        if len(self.time_of) == len(self.times):
            return floats(at_risk)
        return floats(
            at_risk[self.time_of] - self.shares_gone * (self.events @ by_row)[self.time_of]
        )

    def accumulated(self, by_comparison: Array) -> Array:
        """Return each row's sum over the comparisons that it takes part in."""
        by_time = self.by_time @ by_comparison
        if not self._is_listed:
            by_time = np.vstack([by_time[::-1].cumsum(axis=0)[::-1], 0 * by_time[:1]])
        found = self._at_risk.T @ by_time
        if len(self.time_of) > len(self.times):
            found -= self.events.T @ (self.by_time @ (self.shares_gone * by_comparison))
        return floats(found)

    def at_own_event(self, by_comparison: Array) -> Array:
        """Return the mean over the comparisons at each row's event; zero if it has none."""
        return floats(self.events.T @ (self.by_time @ by_comparison / self.tied[:, None]))

    def hazards(self, a: Array) -> "Hazards":
        """Take the predictors of one draw, or of several as columns."""
        a = a.reshape(len(a), -1)
        centred = within_units(self.strata, a, self.weights) if self.strata.any() else a - a.mean(0)
        return Hazards(self, centred)


@dataclass(frozen=True, eq=False)
class Hazards:
    """The risk sets under given log hazard ratios `a`."""

    sets: RiskSets
    a: Array

    @cached_property
    def ratios(self) -> Array:
        return np.exp(self.a)

    @cached_property
    def totals(self) -> Array:
        """The summed hazard ratio in each comparison."""
        return self.sets.sums(self.sets.weights[:, None] * self.ratios)

    @property
    def log_likelihoods(self) -> Array:
        of_others = self.sets.at_own_event(np.log(self.totals))
        return floats(self.sets.is_event[:, None] * self.a - of_others)

    @cached_property
    def expected(self) -> Array:
        """Each row's expected number of events, which is its cumulative hazard."""
        return self.ratios * self.sets.accumulated(1 / self.totals)

    def means(self, columns: Array) -> Array:
        """Return their means in each comparison, in which a row counts by its hazard."""
        return self.sets.sums(self.sets.weights[:, None] * self.ratios * columns) / self.totals

    def curved(self, moves: Array) -> Array:
        """Return minus the Hessian in `a` times these columns, for a weight of 1 in each row."""
        of_means = self.sets.accumulated(self.means(moves) / self.totals)
        return self.expected * moves - self.ratios * of_means
