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
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.errors import CredoError
from credo.families.base import Where, Words
from credo.families.general import General, Parts, Terms
from credo.families.options import FamilyOptions
from credo.families.outcomes import refuse_rows
from credo.priors.scales import POWER, LogNormal, PartialCorrelation, Scale, tweedie_power

_TERMS, _KNOT_SPACING = 41, 0.05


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
class Tweedie(General):
    """A Poisson number of gamma amounts, of variance dispersion × μ^power (Jørgensen, 1987)."""

    name, continuous, links, has_zeros = "tweedie", True, ("log", "identity"), True
    takes_rates = follows_exposure = True
    words = Words(
        "The log of the expected {}",
        "Outcomes have the variance dispersion × mean^power, and may be zero.",
        "rows whose outcomes are all zero from the rest",
        "Every outcome is zero",
    )
    dispersion: float = 1.0
    power: float = 1.5

    def with_options(self, options: FamilyOptions) -> Self:
        power = self.power if options.power is None else options.power
        if not isinstance(power, Real) or not 1 < power < 2:
            raise CredoError(
                f"power must lie between 1 and 2, not {power!r}. For 1 use the poisson family, and "
                "for 2 the gamma."
            )
        return replace(super().with_options(options), power=float(power))

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("dispersion",) if self.options.power else ("dispersion", POWER)

    def at(self, logs: Array) -> Self:
        power = self.power if self.options.power else tweedie_power(logs[..., 1])
        return replace(self, dispersion=np.exp(logs[..., 0]), power=power)  # type: ignore[arg-type]

    def typical(self, moments: Moments) -> float:
        if moments.mean_outcome <= 1e-12 * moments.spread[-1] or moments.constant[-1]:
            raise CredoError("The tweedie family needs outcomes that differ, and some above zero.")
        return moments.mean_outcome

    def scales(self, given: Mapping[str, Any], moments: Moments, *_: Any) -> list[Scale]:
        """The dispersion has the units of y^(2 - power), which its default prior follows."""
        size = log(self.typical(moments))
        start = 2 * log(moments.spread[-1]) - self.power * size
        if "dispersion" in given:
            own = Scale("dispersion", given["dispersion"], start)
        elif self.options.power:
            own = Scale("dispersion", LogNormal((2 - self.power) * size, 2), start)
        else:
            own = Scale("dispersion", LogNormal(0, 2), start, per_power=size)
        return [own, Scale(POWER, PartialCorrelation(1), 0.0)][: len(self.parameters)]

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        rule = "The tweedie family needs outcomes of zero or more. Else use the gaussian."
        refuse_rows(outcomes.values < 0, outcomes.values, what, rule, where)

    def noise_factor(self, outcomes: Outcomes) -> Array | float:
        """A longer exposure brings more amounts, and not larger ones."""
        return 1.0 if outcomes.exposure is None else floats(outcomes.exposure ** (1 - self.power))

    def _compound(self, parts: Parts, outcomes: Outcomes) -> tuple[Array, Array, float]:
        """The mean number of amounts, and the scale and the shape of each."""
        p, phi = self.power, self.dispersion * self.noise_factor(outcomes)
        rate = np.exp((2 - p) * parts[0]) / (phi * (2 - p))
        return rate, np.exp((p - 1) * parts[0]) * (phi * (p - 1)), (2 - p) / (p - 1)

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        (rate, scale, _), p = self._compound(parts, outcomes), self.power
        yield -rate - (scaled := outcomes.values / scale)
        yield [(p - 1) * scaled - (2 - p) * rate]
        yield {(0, 0): (p - 1) ** 2 * scaled + (2 - p) ** 2 * rate}

    @property
    def knows_skew(self) -> bool:
        return not (self.relinks or self.options.censoring)

    def skew(self, a: Array, gradient: Array, curvature: Array, variance: Array) -> Array:
        p = self.power
        return ((2 * p - 3) * curvature + (p - 1) * (2 - p) * gradient) * variance

    def base(self, outcomes: Outcomes) -> Array:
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

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        yield np.exp(parts[0])
        yield self.dispersion * np.exp(self.power * parts[0])

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        """The tail away from the mean, as a sum over the number of amounts."""
        (rate, scale, shape), y = self._compound(parts, outcomes), outcomes.values
        peak = y ** (2 - self.power) / (
            self.dispersion * self.noise_factor(outcomes) * (2 - self.power)
        )
        above, scaled = y > np.exp(parts[0]), y / scale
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

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        rate, scale, shape = self._compound(parts, outcomes)
        return floats(random.gamma(shape * random.poisson(np.minimum(rate, 1e15))) * scale)
