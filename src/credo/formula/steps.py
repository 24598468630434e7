"""The clock and the step of a series: calendar months, local days, elapsed time, or a number."""

import numpy as np

from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.tables import dates
from credo.terms.base import Steps

# The clocks. `Series.clock` holds one, or "" for a plain number.
DAYS, ELAPSED, MONTHS = "days", "elapsed", "months"
# Dates that are written as one number: their digits, and their format if pandas has one.
_IN_DIGITS = {
    "yyyyq": (5, ""),
    "yyyymm": (6, "%Y%m"),
    "yyyyww": (6, "%G%V%u"),
    "yyyymmdd": (8, "%Y%m%d"),
}
_YEARS = (1700, 2200)  # outside these, such a number is more likely a count
_CALENDAR_STEPS = ((27.9, 31.1), (88.9, 92.1), (364.9, 366.1))  # in days
_SHORTEST_MONTH = 25  # days between monthly dates that are moved to working days
_LONGEST = 1e12  # steps


def slack(step: float, clock: str) -> float:
    """How far from the grid a time may lie, in steps. Days that stand for months differ."""
    in_days = not clock and any(low < step < high for low, high in _CALENDAR_STEPS)
    return 0.15 if in_days else 0.02


def as_days(values: Array, digits: str) -> Array:
    """NaN where a number is no such date."""
    if digits != "yyyyq":
        return dates.days_of_digits(values, _IN_DIGITS[digits][1]) if digits else values
    year, quarter = np.divmod(values, 10)
    return as_days(
        np.where((quarter >= 1) & (quarter <= 4), 100 * year + 3 * quarter - 2, 0), "yyyymm"
    )


def on_clock(days: Array, clock: str) -> Array:
    return dates.months_of(days) if clock == MONTHS else days


def _digits(times: Array) -> str:
    """The way in which these numbers spell dates, if they do and that bears on their steps."""
    for name, (count, _) in _IN_DIGITS.items():
        years = times[[0, -1]] // 10 ** (count - 4)
        plausible = (
            _YEARS[0] <= years[0] and years[1] <= _YEARS[1] and (years[0] < years[1] or count == 8)
        )
        if plausible and not _is_even(times) and not np.isnan(as_days(times, name)).any():
            return name
    return ""


def _is_even(times: Array) -> bool:
    return bool(np.ptp(gaps := np.diff(times)) < 1e-6 * gaps.min())


def _is_on_grid(times: Array) -> bool:
    steps = (gaps := np.diff(times)) / max(gaps.min(), 1e-9)
    return bool(gaps.min() > 0 and np.abs(steps - steps.round()).max() < 1e-4)


def _clock(local: Array, elapsed: Array) -> str:
    """Months, unless the dates follow a shorter rhythm, as every fourth Monday does."""
    if np.diff(dates.months_of(local)).min() > 0 and np.diff(local).min() >= _SHORTEST_MONTH:
        spread = np.ptp(dates.day_of_month(local))
        same_day = spread == 0 or np.ptp(dates.day_of_month(local + 1)) == 0
        near = spread <= 6  # such as each month's last working day
        if same_day or (near and not _is_on_grid(local)):
            return MONTHS
    # Across a change of daylight saving, hours follow the elapsed time and days the local clock.
    return (
        ELAPSED
        if np.diff(elapsed).min() < 0.9
        and not _is_even(local)
        and (local != elapsed).any()
        and _is_on_grid(elapsed)
        else DAYS
    )


def _step(times: Array, name: str, clock: str) -> float:
    gaps = np.diff(times)
    usual = gaps[gaps < 1.2 * gaps.min()].mean()
    step = float(np.ptp(times) / np.round(gaps / usual).sum())
    places, room = (times - times[0]) / step, slack(step, clock)
    whole = (times == times.round()).all()
    if (
        np.abs(places - places.round()).max() <= (room if not whole or room > 0.1 else 0)
        and places[-1] < _LONGEST
    ):
        return step
    if whole and np.ptp(times) < _LONGEST:
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    at = int(np.abs(places - places.round()).argmax())
    raise CredoError(
        f"{name!r} needs equally spaced times, with any gaps. The closest two are {gaps.min():.6g} "
        f"apart, and {times[at]:.10g} is no whole number of such steps after {times[0]:.10g}. "
        "Round the times to a unit, as in ar1(round(24 * day)), or use a smooth, s(time)."
    )


def learn(times: Array, elapsed: Array | None, name: str) -> Steps:
    """Find the grid of distinct times in order. Dates are local, and `elapsed` is in UTC."""
    digits = _digits(times) if elapsed is None else ""
    if digits:
        times = elapsed = as_days(times, digits)
    clock = "" if elapsed is None else _clock(times, elapsed)
    times = np.unique(floats(elapsed) if clock == ELAPSED else on_clock(times, clock))
    return Steps(float(times[0]), _step(times, name, clock), clock, digits)


def are_even(times: Array, is_date: bool) -> bool:
    """Whether a series could have these times, with steps not far shorter than most gaps."""
    try:
        found = learn(times, times if is_date else None, "")
    except CredoError:
        return False
    gaps = np.diff(on_clock(as_days(times, found.digits), found.clock))
    return bool(np.median(gaps) < 3 * found.step)


def in_words(step: float, clock: str) -> str:
    if not clock:
        return f"{step:.4g}"
    units = (
        {"year": 12, "month": 1}
        if clock == MONTHS
        else {"week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}
    )
    counts = ((step / size, unit) for unit, size in units.items())
    count, unit = next(
        (own for own in counts if own[0] > 0.99 and abs(own[0] - round(own[0])) < 1e-4),
        (86_400 * step, "second"),
    )
    return f"{count:.4g} {unit}" + "s" * (abs(count - 1) > 1e-4)
