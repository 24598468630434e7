"""Refusals of rows, which name the first."""

from collections.abc import Callable

import numpy as np

from credo.arrays import Array, Mask
from credo.errors import CredoError

_LARGEST_OFFSET = 60.0  # the log of an exposure of 1e26


def refuse_rows(
    bad: Mask, values: Array, what: str, rule: str, where: Callable[[int], str]
) -> None:
    if bad.any():
        at = tuple(np.argwhere(bad)[0])
        value = float(values[at])
        shown = "NaN" if np.isnan(value) else f"{value:.12g}".replace("inf", "infinity")
        column = f", column {at[1]}" if len(at) > 1 else ""
        raise CredoError(f"{what} contains {shown} in {where(int(at[0]))}{column}. {rule}")


def check_trials(trials: Array, where: Callable[[int], str]) -> None:
    bad = (trials < 0) | (trials != np.floor(trials))
    refuse_rows(bad, trials, "trials", "Trials must be whole numbers, zero or more.", where)


def check_counts(y: Array, what: str, where: Callable[[int], str]) -> None:
    refuse_rows(y < 0, y, what, "A count cannot be negative: correct or drop the row.", where)
    rule = "A count must be a whole number. For a rate, give the count, with an offset or trials."
    if y.dtype.kind == "f":
        refuse_rows(y != np.floor(y), y, what, rule, where)


def check_times(family: str, y: Array, what: str, where: Callable[[int], str]) -> None:
    rule = f"The {family} family needs outcomes above zero. "
    refuse_rows(y < 0, y, what, rule + "Correct the row, or use the gaussian.", where)
    remedy = "For a time, give half of the shortest unit. For amounts with zeros, use the tweedie."
    refuse_rows(y == 0, y, what, rule + remedy, where)


def refuse_unlogged(offset: Array, what: str, where: Callable[[int], str]) -> None:
    rule = (
        "That looks like an exposure whose logarithm was not taken. The offset is added to "
        "the linear predictor: give log(exposure)."
    )
    refuse_rows(offset > _LARGEST_OFFSET, offset, what, rule, where)


def check_binary(family: str, y: Array, what: str, where: Callable[[int], str]) -> None:
    rule = f"The {family} family needs 0 or 1; for counts out of trials, use the binomial."
    refuse_rows((y != 0) & (y != 1), y, what, rule, where)
