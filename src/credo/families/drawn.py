"""Predictives of the `General` families, as averages over fixed draws of the posterior."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from credo.arrays import Array, Indices, Mask, floats, log_sum_exp
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.distributions.base import Table
from credo.distributions.draws import Draws
from credo.distributions.far_tail import moments_of_draws, warn_if_infinite
from credo.distributions.of_draws import FromDraws, OfDraws
from credo.distributions.posterior import Posterior
from credo.errors import ModelFitWarning, warn
from credo.families.base import expected_at, places_in_step
from credo.families.responses import count_guess, least_count

if TYPE_CHECKING:
    from credo.families.general import General

# The most that a mean may vary, as a share of the noise's variance; and the draws that then serve.
_TIERS = ((0.003, 16), (0.1, 64), (np.inf, 1024))
_RARE = 0.01


def _warn_if_impossible(posterior: Posterior, rows: Rows, family: "General") -> None:
    low, high = family.limits
    if np.isfinite([low, high]).any() and len(rows):
        ends = np.array(family.predictive(posterior, rows, "link").interval(0.95))
        if (outside := ((ends < low) | (ends > high)).any(axis=0)).any():
            warn(
                ModelFitWarning,
                f"Under the {family.link_name} link, {outside.sum():,} of the rows (the first is "
                f"row {outside.argmax()}) have a predictor that reaches impossible means, which "
                f"count as the nearest possible one. The {family.links[0]} link has no such limit.",
            )


class Means(OfDraws):
    def __init__(self, posterior: Posterior, rows: Rows, family: "General") -> None:
        mean = partial(expected_at, family, posterior)
        super().__init__(posterior, rows, mean, family.class_columns, True, family.has_bounded_mean)
        _warn_if_impossible(posterior, rows, family)


def _matched(values: Array, count: int) -> Array:
    """The first draws of each predictor, or of each parameter, with the mean and sd of all."""
    first = values[..., :count] - values[..., :count].mean(axis=-1, keepdims=True)
    stretch = values.std(axis=-1) / (first.std(axis=-1) + np.finfo(float).tiny)
    return floats(values.mean(axis=-1, keepdims=True) + first * stretch[..., None])


def _matched_jointly(a: Array, count: int) -> Array:
    """Also with the covariance of a row's predictors, where it has several."""
    if a.ndim == 2 or count < 4 * a.shape[1]:
        return _matched(a, count)
    mean = a.mean(axis=-1, keepdims=True)
    gaps = a - mean, a[..., :count] - a[..., :count].mean(axis=-1, keepdims=True)
    tiny = np.finfo(float).tiny ** 0.5 * np.eye(a.shape[1])  # for a predictor that is known
    whole, own = (np.linalg.cholesky(gap @ gap.mT / gap.shape[-1] + tiny) for gap in gaps)
    return floats(mean + whole @ np.linalg.solve(own, gaps[1]))


def tail_at(family: "General", a: Array, outcomes: Outcomes, upper: bool) -> Array:
    """By row and draw, at any value. The outcomes are a column."""
    y, largest = outcomes.values, family.largest(outcomes)
    y = y if family.continuous else np.floor(y)
    inside = (y < largest) & _above_least(family, y)
    with np.errstate(all="ignore"):
        own = outcomes.at(np.where(inside, y, family.continuous / 2))
        return floats(
            np.where(inside, family.tail_of(family.parts(a), own, upper), (y < largest) == upper)
        )


def _above_least(family: "General", y: Array) -> Mask:
    if family.support is None:
        return np.asarray(y > -np.inf)
    return np.asarray(y > 0 if family.continuous and not family.has_zeros else y >= 0)


def density_at(family: "General", a: Array, outcomes: Outcomes) -> Array:
    first, *others = family.split(a)
    if np.isfinite(family.limits).any():
        first = np.clip(first, *family.limits)
        a = np.stack([first, *others], axis=1) if others else first
    if family.steps:
        steps = family.in_order([first, *others])  # type: ignore[attr-defined]
        a = np.concatenate(
            [(first + family.step_sign * steps[:, 0])[:, None], steps[:, 1:] - steps[:, :1]], axis=1
        )
    return family.kernel(a, outcomes) + family.constant(outcomes)


class NewOutcomes(FromDraws):
    """The table is the predictors' draws, the trials, and each row's moments, tier and exposure."""

    def __init__(self, posterior: Posterior, rows: Rows, family: "General") -> None:
        super().__init__(posterior, rows)
        self._family, self._logs = family, posterior.parameters[self._draws.components]
        self._drawn = family.at(self._logs)
        _warn_if_impossible(posterior, rows, family)

    def _table(self, rows: slice) -> Table:
        a, given = self._predictors(rows), self._rows.trials
        trials = np.ones(len(a)) if given is None else given[rows]
        with np.errstate(all="ignore"):
            means, noise = (
                m * trials[:, None] for m in self._drawn.moments_of(self._drawn.parts(a))
            )
            noise = noise * self._drawn.noise_factor(self._rows.outcomes[rows][:, None])
            # A Student-t has a variance if nu is above 2, as it then is in nearly all draws.
            endless = np.isinf(noise)
            noise = np.where(endless & (endless.mean(axis=1) < _RARE)[:, None], np.nan, noise)
            noise = np.nanmean(noise, axis=1, keepdims=True)
            even = np.full(a.shape[-1], 1 / a.shape[-1])
            mean, variance = moments_of_draws(means, even, self._family.has_bounded_mean)
            variance = variance + noise[:, 0]
            doubt = np.nan_to_num(means.var(axis=1) / noise[:, 0], nan=np.inf, posinf=np.inf)
        others = [part.var(axis=1) for part in self._family.split(a)[1:] if self._family.further]
        doubt = np.max([doubt, *others, 0 * mean + self._logs.var(axis=0).sum()], axis=0)
        doubt[np.isinf(noise[:, 0]) | np.isnan(doubt)] = np.inf
        exposure = trials if self._rows.exposure is None else self._rows.exposure[rows]
        return a, trials, mean, variance, doubt, exposure

    def _table_moments(self, table: Table) -> tuple[Array, Array]:
        return table[2], table[3]

    def mean(self) -> Array:
        warn_if_infinite(self._moments[0], "the outcome in some rows")
        return super().mean()

    def _by_tier(
        self, table: Table, x: Array, work: Callable[["General", Array, Outcomes, Table], Array]
    ) -> Array:
        """A row whose noise drowns its predictors' doubt needs only a few draws."""
        found, tiers = np.empty(len(x)), np.searchsorted([t[0] for t in _TIERS], table[4])
        for tier in np.unique(tiers):
            at, count = tiers == tier, max(_TIERS[tier][1], 4 * self._family.dimensions)
            own = tuple(part[at] for part in table)
            trials, exposure = (
                None if given is None else own[place]
                for given, place in ((self._rows.trials, 1), (self._rows.exposure, 5))
            )
            outcomes = Outcomes(x[at], trials, exposure=exposure)[:, None]
            family = self._family.at(_matched(self._logs.T, count).T)
            found[at] = work(family, _matched_jointly(own[0], count), outcomes, own)
        return found

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        return self._by_tier(table, x, lambda f, a, y, _: tail_at(f, a, y, upper).mean(axis=1))

    def _logpdf(self, table: Table, x: Array) -> Array:
        def average(family: "General", a: Array, outcomes: Outcomes, _: Table) -> Array:
            y, largest = outcomes.values, family.largest(outcomes)
            possible = _above_least(family, y) & np.isfinite(y)
            possible &= y < largest if family.continuous else (y <= largest) & (y == np.floor(y))
            each = density_at(family, a, outcomes.at(np.where(possible, y, family.continuous / 2)))
            return np.where(possible[:, 0], log_sum_exp(each) - np.log(a.shape[-1]), -np.inf)

        return self._by_tier(table, x, average)

    def _ppf(self, table: Table, q: Array) -> Array:
        return self._by_tier(table, q, _amount if self._family.continuous else _count)

    def _cov(self) -> Array:
        matrix = Means(self._posterior, self._rows, self._family)._cov()
        np.fill_diagonal(matrix, self.var())
        return matrix

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        a, draws = self._sampled(count, random)
        family = self._family.at(self._posterior.parameters[draws.components])
        with np.errstate(all="ignore"):
            return family.draw_from(family.parts(a), self._rows.outcomes[:, None], random).T


def _cdf(family: "General", a: Array, outcomes: Outcomes, at: Indices, x: Array) -> Array:
    return floats(tail_at(family, a[at], outcomes[at].at(x[:, None]), False).mean(axis=1))


def _count(family: "General", a: Array, outcomes: Outcomes, table: Table) -> Array:
    q, largest = outcomes.values[:, 0], np.broadcast_to(family.largest(outcomes), (len(a), 1))
    guess = count_guess(table[2], table[3], q, outcomes.trials is not None)
    return least_count(partial(_cdf, family, a, outcomes), q, guess, largest[:, 0])


def _amount(family: "General", a: Array, outcomes: Outcomes, _: Table) -> Array:
    """The root of the cdf, sought where the outcome has no limits, from between some draws."""
    q, support, every = outcomes.values[:, 0], family.support, np.arange(len(a))
    back = (lambda t: t) if support is None else support.inverse
    least = _cdf(family, a, outcomes, every, 0 * q) if family.has_zeros else 0.0
    found, at = np.where(q > least, np.inf, -np.inf), np.flatnonzero((q > least) & (q < 1))

    def excess(t: Array, row: Array) -> Array:
        rows = np.broadcast_to(row, t.shape).ravel().astype(np.intp)
        return floats(_cdf(family, a, outcomes, rows, back(t.ravel())) - q[rows]).reshape(t.shape)

    with np.errstate(all="ignore"):
        some = family.draw_from(family.parts(a[at]), outcomes[at], np.random.default_rng(0))
        some = some if support is None else support.forward(some)
        some = np.where(np.isfinite(some), some, family.parts(a[at])[0])
        centre = np.take_along_axis(
            np.sort(some), (q[at, None] * some.shape[1]).astype(np.intp), 1
        )[:, 0]
        width = np.subtract(*np.quantile(some, [0.9, 0.1], axis=1)) / 4 + 1e-9 * np.abs(centre)

        def scaled(t: Array, row: Array, centre: Array, width: Array) -> Array:
            return excess(centre + width * t, row)

        given = (at, centre, width)
        from scipy.optimize import elementwise

        ends = elementwise.bracket_root(scaled, -1.0, 1.0, args=given).bracket
        root = elementwise.find_root(scaled, ends, args=given, tolerances={"xatol": 1e-8}).x
        found[at] = centre + width * root
        return back(found)


def log_densities(posterior: Posterior, rows: Rows, family: "General") -> Array:
    """Of the rows' own outcomes, censored or not."""

    def density(a: Array, own: Rows, draws: Draws) -> Array:
        drawn = family.at(posterior.parameters[draws.components])
        each = density_at(drawn, a, own.outcomes[:, None])
        return floats(log_sum_exp(each) - np.log(a.shape[-1]))[:, None]

    found = OfDraws(posterior, rows, density)
    return floats(np.concatenate(found._blocks(found._values)))[:, 0]


def places(family: "General", a: Array, rows: Rows, density: Array) -> tuple[Array, Array]:
    """By row and draw, the mean and the cdf at the outcome.

    Where the outcome has a mass, or is censored, its place is drawn within that.
    """
    outcomes, mass = replace(rows.outcomes, censoring=None)[:, None], np.exp(density)
    y, uniform = outcomes.values, places_in_step(rows)
    has_mass = (y == 0) & family.has_zeros | (not family.continuous)
    found = tail_at(family, a, outcomes, False) - has_mass * (1 - uniform) * mass
    if rows.censoring is not None:
        side = rows.censoring[:, None]
        found = np.where(side == 0, found, (side > 0) * (1 - mass) + uniform * mass)
    means = np.moveaxis(family.expected(np.moveaxis(a, -1, 0), rows.outcomes), 0, -1)
    return (mass if family.class_columns else means), found
