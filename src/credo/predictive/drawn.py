"""Predictions in any family, as averages over fixed draws of the posterior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credo.arrays import Array, Indices, floats, log_sum_exp
from credo.errors import ModelFitWarning, warn
from credo.families.base import Family
from credo.families.links import Link
from credo.posterior.base import Distribution, Table
from credo.posterior.draws import Draws
from credo.posterior.far_tail import moments_of_draws, warn_if_infinite
from credo.posterior.posterior import Posterior
from credo.predictive.interpolated import mean_by_draw, moments_by_draw
from credo.predictive.of_draws import FromDraws, OfDraws
from credo.predictive.predictor import new_level_variances
from credo.predictive.quantiles import continuous_quantile, count_guess, least_count
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows

# The most that a mean may vary, as a share of the noise's variance; and the draws that then serve.
_TIERS = ((0.003, 16), (0.1, 64), (np.inf, 1024))
_FEW_DRAWS, _TESTED_ROWS = 64, 16  # for a family whose moments are costly
_RARE = 0.01  # a share of the draws, up to which those without a finite variance are ignored


def warn_if_impossible(family: Family, link: Distribution) -> None:
    (low, high), limits = family.limits, np.array(link.interval(0.95))
    if (outside := ((limits < low) | (limits > high)).any(axis=0)).any():
        warn(
            ModelFitWarning,
            f"Under the {family.link.name} link, {outside.sum():,} of the rows (the first is row "
            f"{outside.argmax()}) have a predictor that reaches impossible means, which count as "
            f"the nearest possible one. The {family.links[0].name} link has no such limit.",
        )


def _unbounded_link(family: Family) -> Link | None:
    return family.link if family.support.highest == np.inf else None


def means(posterior: Posterior, rows: Rows, family: Family) -> OfDraws:
    def mean(a: Array, own: Rows, draws: Draws) -> Array:
        drawn = family.at(posterior.parameters[draws.components])
        return mean_by_draw(drawn, a, own.outcomes[:, None])

    return OfDraws(posterior, rows, mean, family.class_columns, True, _unbounded_link(family))


def population_means(posterior: Posterior, rows: Rows, family: Family) -> OfDraws:
    def mean(a: Array, own: Rows, draws: Draws) -> Array:
        spread = new_level_variances(posterior, own)[..., draws.components]
        found = family.at(posterior.parameters[draws.components]).averaged(a, spread)
        return found if own.trials is None else found * own.trials[:, None]

    return OfDraws(posterior, rows, mean, family.class_columns, False, _unbounded_link(family))


def _matched(values: Array, count: int) -> Array:
    """The first draws of each predictor, or of each parameter, with the mean and sd of all."""
    first = values[..., :count] - values[..., :count].mean(axis=-1, keepdims=True)
    varies = np.ptp(first, axis=-1) > 0  # else its sd is only rounding
    stretch = varies * values.std(axis=-1) / np.where(varies, first.std(axis=-1), 1)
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


class NewOutcomes(FromDraws):
    """The table is the predictors' draws, and each row's number, moments and tier."""

    def __init__(self, posterior: Posterior, rows: Rows, family: Family) -> None:
        self._family = family
        super().__init__(posterior, rows)
        if family.mean_cost > 1 and not (family.parameters or rows.groups) and len(rows):
            self._use_few_draws()

    def _use(self, draws: Draws) -> None:
        super()._use(draws)
        self._logs = self._posterior.parameters[draws.components]
        self._drawn = self._family.at(self._logs)

    def _use_few_draws(self) -> None:
        """They have the mean and covariance of all, and serve if noise drowns the rows' doubt."""
        every, count = self._draws, max(_FEW_DRAWS, 4 * self._posterior.prior.size)
        if count < len(every.components):
            values = _matched_jointly(every.values[None], count)[0]
            self._use(replace(every, values=values, components=every.components[:count]))
            spread = self._posterior.layout.predictor(self._rows, values[:, :8])
            spread = self._family.first(spread).var(axis=1)
            widest = np.argsort(-spread)[:_TESTED_ROWS]
            if not self._table(widest)[4].max() < _TIERS[1][0]:
                self._use(every)

    def _table(self, rows: slice | Indices) -> Table:
        a = self._predictors(rows)
        numbers = np.arange(*rows.indices(len(self._rows))) if isinstance(rows, slice) else rows
        with np.errstate(all="ignore"):
            means, noise = moments_by_draw(self._drawn, a, self._rows.outcomes[rows][:, None])
            # A Student-t has a variance if nu is above 2, as it then is in nearly all draws.
            endless = np.isinf(noise)
            noise = np.where(endless & (endless.mean(axis=1) < _RARE)[:, None], np.nan, noise)
            noise = np.nanmean(noise, axis=1, keepdims=True)
            even = np.full(a.shape[-1], 1 / a.shape[-1])
            mean, variance = moments_of_draws(means, even, bool(self._family.support.most_classes))
            if link := _unbounded_link(self._family):
                mean, variance = self._with_endless_tails(
                    floats([mean, variance]), link, self._rows[rows]
                )
            variance = variance + noise[:, 0]
            doubt = np.nan_to_num(means.var(axis=1) / noise[:, 0], nan=np.inf, posinf=np.inf)
        others = a[:, 1:].var(axis=2).T if self._family.further else ()
        doubt = np.maximum(np.max([doubt, *others], axis=0), self._logs.var(axis=0).sum())
        doubt[np.isinf(noise[:, 0]) | np.isinf(mean) | np.isnan(doubt)] = np.inf
        return a, floats(numbers), mean, variance, doubt

    def _table_moments(self, table: Table) -> tuple[Array, Array]:
        return table[2], table[3]

    def mean(self) -> Array:
        warn_if_infinite(self._moments[0], "the outcome in some rows")
        return super().mean()

    def _by_tier(
        self, table: Table, x: Array, work: Callable[[Family, Array, Outcomes, Table], Array]
    ) -> Array:
        """A row whose noise drowns its predictors' doubt needs only a few draws."""
        found, tiers = np.empty(len(x)), np.searchsorted([t[0] for t in _TIERS], table[4])
        for tier in np.unique(tiers):
            at, count = tiers == tier, max(_TIERS[tier][1], 4 * table[0][0, ..., 0].size)
            count = min(count, table[0].shape[-1])
            own = tuple(part[at] for part in table)
            given = self._rows.outcomes[own[1].astype(np.intp)]
            outcomes = replace(given.at(x[at]), censoring=None)[:, None]
            family = self._family.at(_matched(self._logs.T, count).T)
            found[at] = work(family, _matched_jointly(own[0], count), outcomes, own)
        return found

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        return self._by_tier(table, x, lambda f, a, y, _: f.probability(a, y, upper).mean(axis=1))

    def _logpdf(self, table: Table, x: Array) -> Array:
        def average(family: Family, a: Array, outcomes: Outcomes, _: Table) -> Array:
            y = np.where(
                possible := family.support.holds(outcomes), outcomes.values, family.support.stand_in
            )
            each = family.log_density(a, outcomes.at(y))
            return np.where(possible[:, 0], log_sum_exp(each) - np.log(a.shape[-1]), -np.inf)

        return self._by_tier(table, x, average)

    def _ppf(self, table: Table, q: Array) -> Array:
        return self._by_tier(table, q, _quantile)

    def _cov(self) -> Array:
        matrix = means(self._posterior, self._rows, self._family)._cov()
        np.fill_diagonal(matrix, self.var())
        return matrix

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        a, draws = self._sampled(count, random)
        family = self._family.at(self._posterior.parameters[draws.components])
        with np.errstate(all="ignore"):
            return family.draw(a, self._rows.outcomes[:, None], random).T


def _quantile(family: Family, a: Array, outcomes: Outcomes, table: Table) -> Array:
    """The outcomes' values are the probabilities."""
    q, support = outcomes.values[:, 0], family.support

    def cdf(at: Indices, x: Array) -> Array:
        return floats(family.probability(a[at], outcomes[at].at(x[:, None]), False).mean(axis=1))

    if not support.continuous:
        guess = count_guess(table[2], table[3], q, outcomes.trials is not None)
        return least_count(cdf, q, guess, np.ravel(support.largest(outcomes)))
    with np.errstate(all="ignore"):  # the search starts from between some drawn outcomes
        some = support.link.forward(family.draw(a, outcomes, np.random.default_rng(0)))
    some = np.sort(np.where(np.isfinite(some), some, family.first(a)))
    centre = some[np.arange(len(q)), (q * (some.shape[1] - 1)).astype(np.intp)]
    width = np.subtract(*np.quantile(some, [0.9, 0.1], axis=1)) / 4 + 1e-9 * np.abs(centre)
    at_zero = cdf(np.arange(len(q)), 0 * q) if support.has_zeros else 0.0
    return continuous_quantile(cdf, q, support.link, centre, width, at_zero)


def log_densities(posterior: Posterior, rows: Rows, family: Family) -> Array:
    """Return the log densities of the rows' own outcomes, censored or not."""

    def density(a: Array, own: Rows, draws: Draws) -> Array:
        drawn = family.at(posterior.parameters[draws.components])
        each = drawn.log_density(a, own.outcomes[:, None])
        return floats(log_sum_exp(each) - np.log(a.shape[-1]))[:, None]

    found = OfDraws(posterior, rows, density)
    return floats(np.concatenate(found._blocks(found._values)))[:, 0]
