"""The baseline hazards of a Cox model whose slopes come from the partial likelihood.

Given the slopes, the rise of a stratum's cumulative hazard between two knots has a gamma posterior,
whose mean is close to Breslow's (1972) estimate (Kalbfleisch, 1978). Where a stratum has few rows
at risk, it follows the shape of all the strata together.
"""

from dataclasses import dataclass, replace

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.errors import CredoError
from credo.families.risk_sets import RiskSets
from credo.rows.outcomes import Outcomes
from credo.rows.units import summing

FEWEST_EVENTS = 5  # of a stratum with a baseline. Fewer say little, and would give their rows away
_FEWEST_ROWS = 3  # whose mean columns are kept, for the same reason
_BORROWED = 0.5  # events between two knots, as under Jeffreys's prior for a rate
_LAST_SHAPE = 100.0  # after the last follow-up, the hazard stays within about 10% of its average


@dataclass(frozen=True, eq=False)
class Baselines:
    """Each array has an axis for the strata, and one for the stretches of time up to each knot."""

    rises: Array  # of the cumulative hazard, at a predictor of zero
    shapes: Array  # of their gamma distributions
    centres: Array  # with a last axis of columns: the mean of the rows at risk
    slopes: Array  # at which the rises were found

    def predictors(
        self, a: Array, strata: Indices, slopes: Array, random: np.random.Generator | None
    ) -> Array:
        """Return those of `Cox`, from draws of the log hazard ratios and of the slopes.

        Without `random`, a stratum's draws are the same at every call, and are scaled to their
        exact mean so that a few of them serve. The last knot lies at twice the follow-up.
        """
        if strata.max(initial=0) >= len(self.rises):
            raise CredoError("Some rows are in a stratum that the fit never saw. Leave them out.")
        found = np.empty((len(a), self.rises.shape[1] + 1, a.shape[1]))
        for stratum in np.unique(strata).tolist():
            shapes = np.append(self.shapes[stratum], _LAST_SHAPE)[:, None]
            own = random or np.random.default_rng(stratum)
            noise = own.gamma(shapes, 1 / shapes, found.shape[1:]) + 1e-9
            if random is None:
                noise /= noise.mean(axis=1, keepdims=True)
            moved = np.exp(
                self.centres[stratum] @ (self.slopes[:, None] - slopes[: len(self.slopes)])
            )
            hazards = (self.rises[stratum, :, None] * moved * noise[:-1]).cumsum(axis=0)
            logs = np.log(np.vstack([hazards, hazards[-1] * (1 + noise[-1])]))
            logs[1:] -= logs[0]
            found[strata == stratum] = logs
        found[:, 0] += a
        return found


def estimate(
    a: Array, outcomes: Outcomes, columns: Array, slopes: Array, ends: Array, count: int
) -> Baselines:
    """Return those of the first `count` strata. `ends` has the times of the knots."""
    assert outcomes.units is not None
    is_own = outcomes.units.any()
    sets = RiskSets(replace(outcomes, units=None)) if is_own else RiskSets.of(outcomes)
    pooled, kept = sets.hazards(a), outcomes.units < count
    adding = summing(outcomes.units * kept, count, sets.weights * kept)
    stretch_of = ends[:-1].searchsorted(sets.times[sets.time_of] * (1 - 1e-12))
    weights, steps = sets.by_time.data, 1 / pooled.totals[:, 0]
    rises, squares, numbers = (
        np.bincount(stretch_of, weights * steps**power, len(ends)) for power in (1, 2, 0)
    )
    events, expected = np.zeros((2, count, len(ends)))
    centres = np.zeros((count, len(ends), len(slopes)))
    overall = adding @ (pooled.expected * columns) / np.maximum(adding @ pooled.expected, 1e-300)
    for at in range(len(ends)):
        inside = floats(stretch_of == at)[:, None]
        own = np.maximum(pooled.ratios * sets.accumulated(inside / pooled.totals), 0)
        events[:, at], expected[:, at] = (adding @ np.hstack([sets.at_own_event(inside), own])).T
        many = adding @ (own > 1e-9 * pooled.expected) >= _FEWEST_ROWS
        means = adding @ (own * columns) / np.maximum(expected[:, at, None], 1e-300)
        centres[:, at] = np.where(many, means, overall)
    totals = events.sum(axis=1, keepdims=True) + 1e-3
    levels, shapes = totals / (expected.sum(axis=1, keepdims=True) + 1e-3), events + _BORROWED
    ratios = shapes / (expected + _BORROWED / levels)
    # An event counts for less where the risk sets between two knots differ much in size.
    evenness = np.where(numbers > 0, rises**2 / np.maximum(squares * numbers, 1e-300), 1.0)
    shapes = shapes * evenness * totals / shapes.sum(axis=1, keepdims=True)
    rises = np.maximum(rises, 1e-3 * np.median(rises[numbers > 0])) * np.exp(-a.mean())
    return Baselines(rises * ratios, shapes, centres, slopes)
