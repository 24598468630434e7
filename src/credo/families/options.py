"""What a user can choose about a family, and what it learns from the outcomes before a fit."""

from dataclasses import dataclass

CENSORING = ("event", "censor_below", "censor_above")


@dataclass(frozen=True)
class FamilyOptions:
    link: str | None = None
    power: float | None = None
    further: tuple[str, ...] = ()  # the parameters that have a predictor
    censoring: tuple[str, ...] = ()  # which of `CENSORING` are given
    levels: tuple[str, ...] = ()  # of an ordered outcome
    knots: tuple[float, ...] = ()  # of a baseline hazard, in log time
