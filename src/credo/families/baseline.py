"""What the Cox family learns from the times before a fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.families.options import FamilyOptions
from credo.rows.variable import Variable

MOST_VISITS = 1000  # with more distinct times, no tie is large enough to matter
_MOST_PIECES = 8  # more change no slope, and each costs a predictor
# Times count as rounded if one of them has so many events, and such a share of all.
_TIED_EVENTS, _TIED_SHARE = 5, 0.03
_SHARED_ENTRY, _MOST_SHARED = (
    0.03,
    6,
)  # the share of the rows that makes an entry a knot, and how many


def _counts_at(times: Array, values: Array, weights: Array) -> Array:
    return floats(np.bincount(np.searchsorted(times, values), weights, len(times)))


def with_baseline(options: FamilyOptions, all_times: Variable, seen: Variable) -> FamilyOptions:
    """Return the options with knots and visits. In `seen`, censored times have no weight."""
    times = all_times.distinct()  # if there are very many, only the lowest and the highest
    events, rows = (own.sum(partial(_counts_at, times)) for own in (seen, all_times))
    pieces = int(np.clip(round(events.sum() ** (1 / 3)), 1, _MOST_PIECES))
    knots = np.unique(seen.quantiles((np.arange(pieces + 1) + 0.5) / (pieces + 1)))
    visits = times[(events > 0) | ((rows > 1) & (times > 1e-200))]
    tied = len(times) <= MOST_VISITS and events.max() >= max(
        _TIED_EVENTS, _TIED_SHARE * events.sum()
    )
    if tied:  # a piece without a visit of its own would not be determined
        knots = np.unique(visits[np.minimum(np.searchsorted(visits, knots), len(visits) - 1)])
    if len(knots) < 2:
        knots = times[events > 0][[0, -1]]
    if knots[0] == knots[-1]:
        raise CredoError(
            "All events are at one time, which gives no baseline hazard. Fit family='logistic' to "
            "the event, with link='cloglog'."
        )
    return replace(
        options,
        knots=tuple(np.log(knots - options.origin).tolist()),
        visits=tuple(visits.tolist()) if tied else (),
        last_time=float(times[-1]),
    )


def with_knots_for_strata(options: FamilyOptions, entries: Array, events: Array) -> FamilyOptions:
    """Return the options with the further knots that `strata.Baselines` has.

    The hazard may jump where many rows start, as it does when an effect changes there. Each knot
    has events before it, and the last two are at the end of follow-up and at twice that.
    """
    assert options.last_time is not None
    starts, counts = np.unique(entries[entries > options.origin], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_SHARED]
    shared = starts[commonest[counts[commonest] >= max(_SHARED_ENTRY * len(entries), _TIED_EVENTS)]]
    knots = np.union1d(np.log(shared - options.origin), options.knots)
    earlier = np.sort(np.log(events - options.origin)).searchsorted(knots + 1e-12, "right")
    knots = knots[(np.diff(earlier, prepend=0) > 0) & (earlier < len(events))]
    ends = np.log(options.last_time - options.origin) + np.log([1, 2])
    return replace(options, knots=(*knots.tolist(), *ends.tolist()))
