"""Amounts that may be exactly zero, such as claims and rainfall."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import log
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from credo.arrays import Array, floats, log_sum_exp
from credo.errors import CredoError
from credo.families.base import Family, Where, Words
from credo.families.links import Identity, Log
from credo.families.options import FamilyOptions
from credo.families.outcomes import refuse_rows
from credo.families.support import POSITIVE_OR_ZERO
from credo.priors.hyperpriors import (
    POWER,
    Hyperparameter,
    LogNormal,
    PartialCorrelation,
    tweedie_power,
)
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes

_TERMS = 41  # of the series, which reach over ten sds on each side of its peak
_KNOT_SPACING = 0.05  # of its table, whose cubics then err by under 1e-8


def _stride(peak: Array, shape: Array | float) -> Array:
    """Terms near this index change so slowly that one in so many gives their sum."""
    return floats(np.maximum(np.floor(0.6 * np.sqrt(peak / (1 + shape))), 1))


@lru_cache(maxsize=16)
def _cubics(shape: float, low: int, high: int) -> Array:
    """Through the series from `low` to `high`: the coefficients of each step between knots."""
    from scipy.interpolate import CubicSpline

    steps = np.arange(-4, round((high - low) / _KNOT_SPACING) + 5)
    return floats(CubicSpline(steps, _summed_series(low + _KNOT_SPACING * steps, shape)).c[:, 4:])


def _log_series(t: Array, shape: float) -> Array:
    """The series is smooth, so for many rows a table is far cheaper."""
    if len(t) < 1000 or 4 * np.ptp(t) > _KNOT_SPACING * len(t):
        return _summed_series(t, shape)
    low, high = 4 * int(t.min() // 4), 4 * int(t.max() // 4 + 1)  # so that blocks share tables
    at = (place := (t - low) / _KNOT_SPACING).astype(np.intp)
    place -= at
    total, *others = (row.take(at) for row in _cubics(shape, low, high))
    for coefficients in others:
        total *= place
        total += coefficients
    return floats(total)


def _summed_series(t: Array, shape: float) -> Array:
    """log Σ exp(jt) / (j! Γ(j shape)), over the j around the peak (Dunn and Smyth, 2005)."""
    peak = np.exp((t - shape * log(shape)) / (1 + shape))[:, None]
    stride = _stride(peak, shape)
    j = np.maximum(np.round(peak) - _TERMS // 2 * stride, 1) + stride * np.arange(_TERMS)
    terms = j * t[:, None] - special.gammaln(j + 1) - special.gammaln(j * shape)
    return floats(log_sum_exp(terms) + np.log(stride[:, 0]))


@dataclass(frozen=True, kw_only=True)
class Tweedie(Family):
    """A Poisson number of gamma amounts, of variance dispersion × μ^power (Jørgensen, 1987)."""

    name, support, links = "tweedie", POSITIVE_OR_ZERO, (Log(), Identity())
    takes_rates = follows_exposure = is_log_concave = has_closed_skew = True
    words = Words(
        "The log of the expected {}",
        "Outcomes have the variance dispersion × mean^power, and may be zero.",
        "rows whose outcomes are all zero from the rest",
        "Every outcome is zero",
    )
    dispersion: float = 1.0
    power: float = 1.5
    power_is_known: bool = False

    def configured(self, options: FamilyOptions, classes: int, noise_sd: float | None) -> Family:
        power = self.power if options.power is None else options.power
        if not isinstance(power, Real) or not 1 < power < 2:
            raise CredoError(
                f"power must lie between 1 and 2, not {power!r}. For 1 use the poisson family, and "
                "for 2 the gamma."
            )
        return replace(self, power=float(power), power_is_known=options.power is not None)

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("dispersion",) if self.power_is_known else ("dispersion", POWER)

    def at(self, logs: Array) -> Self:
        power = self.power if self.power_is_known else tweedie_power(logs[..., 1])
        return replace(self, dispersion=np.exp(logs[..., 0]), power=power)  # type: ignore[arg-type]

    def typical(self, moments: Moments) -> float:
        if moments.mean_outcome <= 1e-12 * moments.spread[-1] or moments.constant[-1]:
            raise CredoError("The tweedie family needs outcomes that differ, and some above zero.")
        return moments.mean_outcome

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *_: Any
    ) -> list[Hyperparameter]:
        """The dispersion has the units of y^(2 - power), which its default prior follows."""
        size = log(self.typical(moments))
        start = 2 * log(moments.spread[-1]) - self.power * size
        if "dispersion" in given:
            own = Hyperparameter("dispersion", given["dispersion"], start)
        elif self.power_is_known:
            own = Hyperparameter("dispersion", LogNormal((2 - self.power) * size, 2), start)
        else:
            own = Hyperparameter("dispersion", LogNormal(0, 2), start, per_power=size)
        return [own, Hyperparameter(POWER, PartialCorrelation(1), 0.0)][: len(self.parameters)]

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        rule = "The tweedie family needs outcomes of zero or more. Else use the gaussian."
        refuse_rows(outcomes.values < 0, outcomes.values, what, rule, where)

    def _exposure_factor(self, outcomes: Outcomes) -> Array | float:
        """A longer exposure brings more amounts, and not larger ones."""
        return 1.0 if outcomes.exposure is None else floats(outcomes.exposure ** (1 - self.power))

    def _compound(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array, float]:
        """The mean number of amounts, and the scale and the shape of each."""
        p, phi = self.power, self.dispersion * self._exposure_factor(outcomes)
        rate = np.exp((2 - p) * a) / (phi * (2 - p))
        return rate, np.exp((p - 1) * a) * (phi * (p - 1)), (2 - p) / (p - 1)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        (rate, scale, _), p = self._compound(a, outcomes), self.power
        yield -rate - (scaled := outcomes.values / scale)
        yield (p - 1) * scaled - (2 - p) * rate
        yield (p - 1) ** 2 * scaled + (2 - p) ** 2 * rate

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        p = self.power
        return ((2 * p - 3) * curvature + (p - 1) * (2 - p) * gradient) * variance

    def constant(self, outcomes: Outcomes) -> Array:
        pairs = np.column_stack(np.broadcast_arrays(self.dispersion, self.power))
        distinct, which = (
            np.unique(pairs, axis=0, return_inverse=True)
            if len(pairs) > 1
            else (pairs, np.zeros(1, int))
        )
        y = outcomes.values.ravel()
        logs, found = (
            np.log(y[positive := np.flatnonzero(y > 0)]),
            np.zeros((len(distinct), len(y))),
        )
        for own, (phi, p) in zip(found, distinct, strict=True):
            shape = (2 - p) / (p - 1)
            t = shape * (logs - log(phi * (p - 1))) - log(phi * (2 - p))
            if outcomes.exposure is not None:
                t += np.log(outcomes.exposure.ravel()[positive])
            own[positive] = _log_series(t, shape) - logs
        return floats(found[which.ravel()].T if outcomes.values.ndim > 1 else found[0])

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield np.exp(a)
        yield self.dispersion * self._exposure_factor(outcomes) * np.exp(self.power * a)

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        """The tail away from the mean, as a sum over the number of amounts."""
        (rate, scale, shape), y = self._compound(a, outcomes), outcomes.values
        peak = y ** (2 - self.power) / (
            self.dispersion * self._exposure_factor(outcomes) * (2 - self.power)
        )
        above, scaled = y > np.exp(a), y / scale
        rate, peak, shapes = np.broadcast_arrays(rate, peak, shape)
        stride, reach = _stride(peak, shapes), 7 * np.sqrt(peak) + 4
        j, total = np.maximum(np.floor(peak - reach), 1), np.where(above, 0.0, np.exp(-rate))
        while (at := (j < peak + reach + 4) & (y > 0)).any():
            count, side, sums = j[at], above[at], np.empty(at.sum())
            for tail, own in ((special.gammaincc, side), (special.gammainc, ~side)):
                sums[own] = tail((count * shapes[at])[own], scaled[at][own])
            logs = count * np.log(rate[at]) - rate[at] - special.gammaln(count + 1)
            total[at] += stride[at] * np.exp(logs) * sums
            j += stride
        return floats(np.where(above == upper, total, 1 - total))

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        rate, scale, shape = self._compound(a, outcomes)
        return floats(random.gamma(shape * random.poisson(np.minimum(rate, 1e15))) * scale)
