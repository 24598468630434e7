"""What a user can choose about a family, and what it learns from the outcomes before a fit."""

from dataclasses import dataclass

from credo.rows.variable import Variable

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
    horizon: float | None = None  # at which a mean time is cut off; a question sets it


Times = tuple[Variable, Variable]  # the outcomes, and the same with no weight where censored
