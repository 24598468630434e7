"""Does a hazard ratio change over time? The score test of Grambsch and Therneau (1994).

Each coefficient is allowed to change as β + c g(t), where g rises from 0 at the first event to 1 at
the last, in step with the share of rows that have had their event. One Newton step from the fit
estimates c.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, dense, floats
from credo.errors import CredoError
from credo.families.risk_sets import RiskSets
from credo.fitted import Model
from credo.rows.sources import Rows

_EVENTS_A_PERIOD, _MOST_PERIODS = 15, 8  # with fewer events, a period's estimate is mostly noise
_NO_INFORMATION = 1e-9  # as a share of a column's own: what is left is rounding


class Trends(NamedTuple):
    """For each named column: c, and how its coefficient departs from the fitted one by period."""

    changes: Array
    sds: Array
    times: Array  # the median event of each period
    departures: Array  # periods x columns
    departure_sds: Array


def kaplan_meier(rows: Rows) -> tuple[Array, Array]:
    """Return the times of the events, and the estimated chance of lasting beyond each."""
    sets = RiskSets(replace(rows.outcomes, units=None))
    at_risk = sets.sums(rows.repeats[:, None])[np.diff(sets.time_of, prepend=-1) > 0, 0]
    return sets.times[::-1], floats(np.cumprod(np.maximum(1 - sets.tied / at_risk, 0)[::-1]))


def _estimates(scores: Array, information: Array, whole: Array) -> tuple[Array, Array]:
    is_known = information > _NO_INFORMATION * whole
    variances = 1 / np.where(is_known, information, 1.0)
    return scores * variances * is_known, np.where(is_known, np.sqrt(variances), np.inf)


def trends(model: Model, rows: Rows) -> Trends:
    spec, posterior, count = model.spec, model.posteriors[0], len(model.spec.columns)
    if not spec.options.knots or not count:
        raise CredoError("The check of proportional hazards needs a cox fit with some predictors.")
    model.require_training_rows(rows, "The check of proportional hazards")
    a = posterior.layout.predictor(rows, posterior.mean)
    hazards = (sets := RiskSets.of(rows.outcomes)).hazards(a if a.ndim == 1 else a[:, 0])
    columns = (dense(rows.X) - model.moments.mean[:-1]) / model.moments.spread[:-1]
    means, repeats = hazards.means(columns), sets.by_time.data
    observed = sets.events @ rows.weigh(columns) - sets.by_time @ means

    def information(by_time: Array) -> Array:
        own = by_time[sets.time_of, None]
        expected = rows.weigh(hazards.ratios * sets.accumulated(own / hazards.totals))
        return floats(columns.T @ (expected * columns) - means.T @ (means * own * repeats[:, None]))

    times, lasting = kaplan_meier(rows)
    # Under late entry an early event can empty the risk set, and then that curve says nothing more.
    ranks = np.cumsum(np.bincount(places := times.searchsorted(sets.times), sets.tied))
    gone = ranks if lasting[:-1].min(initial=1) == 0 else 1 - np.append(1, lasting[:-1])
    g = (gone[places] - gone[0]) / max(gone[-1] - gone[0], 1e-300)
    whole, mixed, squared = (information(g**power) for power in range(3))
    through = mixed @ np.linalg.pinv(whole, 1e-12, hermitian=True)  # the slopes are fitted again
    scores = g @ observed - through @ observed.sum(axis=0)
    changes = _estimates(scores, (squared - through @ mixed).diagonal(), whole.diagonal())
    periods = int(np.clip(ranks[-1] // _EVENTS_A_PERIOD, 2, _MOST_PERIODS))
    period_of = np.minimum((ranks[places] - sets.tied / 2) * periods // ranks[-1], periods - 1)
    inside = [floats(period_of == at) for at in np.unique(period_of)]
    each = [
        _estimates(own @ observed, information(own).diagonal(), whole.diagonal()) for own in inside
    ]
    middles, sds = floats([np.median(sets.times[own > 0]) for own in inside]), model.moments.spread
    departures, departure_sds = np.swapaxes(each, 0, 1)[..., :count] / sds[:count]
    change, sd = np.array(changes)[:, :count] / sds[:count]
    return Trends(change, sd, middles, departures, departure_sds)
