"""What a user can choose about a family, and what it learns from the outcomes before a fit."""

import math
from dataclasses import dataclass

from credo.rows.variable import Variable
from credo.terms.repeated import Repeated

LIMITS = ("censor_below", "censor_above")
CENSORING = ("event", *LIMITS)


@dataclass(frozen=True)
class FamilyOptions:
    link: str | None = None
    power: float | None = None
    further: tuple[str, ...] = ()  # the parameters that have a predictor
    censoring: tuple[str, ...] = ()  # which of `CENSORING` are given
    levels: tuple[str, ...] = ()  # of an ordered outcome
    knots: tuple[float, ...] = ()  # of a baseline hazard, in log time
    visits: tuple[float, ...] = ()  # if times are rounded: an event lies after the visit before it
    last_time: float | None = None  # of follow-up
    by_exposure: bool = False  # whether the variance follows the exposure, as that of a sum does
    late_entry: bool = False  # whether a row's follow-up may start after time zero
    origin: float = 0.0  # the earliest entry, from which a baseline hazard runs
    conditional: bool = False  # whether rows are only compared within sets, or within risk sets
    strata: tuple[str, ...] = ()  # those with enough events for a baseline hazard of their own
    has_thin_strata: bool = False  # whether there are others
    repeated: Repeated | None = None  # the covariance among a subject's visits
    horizon: float | None = None  # at which times are cut off; a question sets it

    @property
    def stops_at(self) -> float | None:
        """The time at which predicted times are cut off: by default, the end of follow-up."""
        horizon = self.horizon or self.last_time
        return None if horizon == math.inf else horizon

    @property
    def end_of_baseline(self) -> float | None:
        """The time after which nothing is known of a baseline hazard, if the family has one."""
        return (self.last_time or math.exp(self.knots[-1])) if self.knots else None


Times = tuple[Variable, Variable]  # the outcomes, and the same with no weight where censored
