"""Decide which kinds of misfit the rows show, and find the covariance that allows for them.

A sandwich is noisy, and with heavy tails it is often too small. So it replaces the model's own
covariance only where it is both clearly and notably larger, and only in the directions where it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Mask, floats
from credo.engine.sandwich import sampling
from credo.engine.sandwich.estimate import (
    TINY,
    Estimate,
    at_least,
    beyond,
    chance_of_more,
    raised,
    stretch_to,
)
from credo.engine.sandwich.influence import Common, Influence, t_factor
from credo.engine.sandwich.rows import RowScatter, Sums, of_rows, rough_sums, without_leverage
from credo.engine.sandwich.scatter import Dependence, Scatter, measure
from credo.rows.sources import Rows, Source

# How often each kind of check may widen a fit whose model is right. These were tuned on simulated
# and real tables, so that such fits are on average under 4% wider. See docs/accuracy.md.
_ROWS_LEVEL, _CLUSTERS_LEVEL, SERIAL_LEVEL = 0.04, 0.05, 0.05
# Once the rows contradict the model, a false alarm costs little and a missed one as much as ever.
_CLUSTERS_LEVEL_AFTER_MISFIT = 0.4
NOTABLE = 1.1**2  # of a variance: a 95% interval that is a tenth too narrow covers 92.5%
_SUSPECT = 1.1  # a sample's ratio, from which all rows must show whether it is notable
_FEWEST_LEVELS = 5  # of a unit: with fewer, the dependence within them cannot be told from chance
_ROWS_A_CLUSTER = 4  # a coefficient that rests on fewer is short of rows, and not of clusters
_MOST_NAMED = 20  # coefficients that a cause keeps for its message
# An estimator only warns, and must not do so by chance, or of intervals that are nearly right.
_WARNING_LEVEL, _WARNED = 1e-4, 1.25**2

DISPERSION, SPREAD, CLUSTERS, SERIAL = "dispersion", "spread", "clusters", "serial"


class Plan(NamedTuple):
    """Which sandwiches apply, and how much each common coefficient matters to a reader."""

    checked: bool  # whether misfit is looked for
    by_row: bool  # whether the sandwich of independent rows applies in any case
    unit: str  # a unit whose sandwich applies in any case, or empty
    shares: Array  # of the chance of a false alarm; they add up to 1
    nuisance: Mask  # the dummies of categories with many levels
    has_single_rows: (
        bool  # whether the model takes rows as independent, so that they can be checked
    )


@dataclass(frozen=True)
class Cause:
    """A kind of misfit that was found."""

    kind: str
    coefficients: tuple[int, ...]  # those that it makes notably less certain, the worst first
    name: str = ""  # of the unit or the time
    by: str = ""  # what tells several series apart
    evenly_spaced: bool = False  # whether the time is
    ratio: float = 1.0  # for overdispersion: how many times the family's variance the rows show


def _affected(estimate: Estimate) -> tuple[int, ...]:
    variances = np.where(estimate.trusted, estimate.variances(), 1.0)
    order = np.argsort(-variances, kind="stable")[:_MOST_NAMED]
    return tuple(order[variances[order] > NOTABLE].tolist())


class Outcome(NamedTuple):
    stretch: Array | None
    causes: tuple[Cause, ...]  # the one that matters most comes first
    doubtful: dict[str, Mask]  # by unit: the coefficients that rest on one or two of its levels


def _levels(shares: Array, count: int, level: float) -> Array:
    """Return the test's level for each coefficient, and then for each predictor's dispersion."""
    predictors = count - len(shares)
    return level * np.append(shares, np.full(predictors, 1 / (2 * predictors)))


def misfit_of_rows(
    influence: Influence | Common, sums: Sums, shares: Array, notable: float = NOTABLE
) -> Mask:
    """For each of the `sums`, whether the rows vary clearly and notably more than is expected."""
    count = len(shares)
    variances = sums.ratios
    variances[:count] = 1 + (sums.observed - sums.expected)[:count]
    levels = _levels(shares, len(variances), _ROWS_LEVEL)
    # Where the family fits the overall spread itself, a false alarm widens far less.
    levels[:count] *= 2 if influence.family.parameters else 1
    return np.asarray((levels > sums.chances(influence).T).T & (variances > notable))


def _error_of_ratios(influence: Influence, rows: RowScatter) -> float:
    """Return roughly by how much the rows of a right model may seem to vary too much.

    The test takes what a level's other rows say of its effect to be normal. That fails as far as
    the effect rests on single rows and is uncertain. The test of whole levels does not need it.
    """
    if influence.is_at_mode or len(influence.mean) == influence.count:
        return 0.0
    first = Sums(*rows.sums[:, influence.count])
    leverage = float(first.leverage / np.maximum(first.expected, TINY))
    variance = leverage * rows.weight / max(float(first.expected), TINY)
    return float(np.clip(leverage * min(variance / influence.family.width**2, 1), 0, 1))


def gather(
    influence: Influence, source: Source, dependence: Dependence, plan: Plan, is_whole: bool
) -> Scatter:
    """`is_whole` says that these are all the model's rows."""
    if dependence.units or dependence.times or not is_whole:
        return measure(influence, source, dependence, is_whole)
    found = sampling.representative(influence, source, True) if isinstance(source, Rows) else None
    if found is None:
        return Scatter(of_rows(influence, source, matrices=True))
    assert isinstance(source, Rows)
    sampled, whole = found
    if plan.by_row or misfit_of_rows(influence, Sums(*sampled.sums), plan.shares, _SUSPECT).any():
        return Scatter(without_leverage(influence, source, whole))
    return Scatter(sampled)


def plain_misfit(influence: Influence, shares: Array, rows: Rows) -> Array | None:
    """If some of the rows leave no doubt of misfit: how much wider each interval should be."""
    if not len(rows):
        return None
    samples = sampling.strata(rows, sampling.first_size(influence, rows))
    observed, expected = sum(factor * rough_sums(influence, own) for own, factor in samples)  # type: ignore[misc]
    spare = max(1 - influence.count / len(rows), 0.5)
    if not (observed > _WARNED * spare * expected).any() or not influence.is_well_conditioned:
        return None
    sums = Sums(*sampling.of_strata(influence, samples, False)[0].sums)
    ratios, count = sums.ratios, influence.count
    found = (sums.chances(influence) < _levels(shares, len(ratios), _WARNING_LEVEL)) & (
        ratios > _WARNED
    )
    judged = found[:count] | found[count + influence.predictor_of]
    from_rows = np.clip(influence.from_rows(influence.columns).diagonal(), 0, 1)
    variances = 1 + from_rows * (ratios[:count] - 1) * judged
    return floats(np.sqrt(np.maximum(variances, 1))) if variances.max() > _WARNED else None


class _Widener:
    """Holds the estimate for independent rows, against which dependence is judged."""

    def __init__(self, influence: Influence, rows: RowScatter, plan: Plan) -> None:
        self.influence, self.plan, count = influence, plan, influence.count
        self.sums, self.causes = Sums(*rows.sums), dict[Cause, float]()
        self.own = Sums(*rows.sums[:, :count])
        notable = NOTABLE * (1 + _error_of_ratios(influence, rows))
        misfit = misfit_of_rows(influence, self.sums, plan.shares, notable) & plan.has_single_rows
        overdispersed, of_coefficient = misfit[count:], count + influence.predictor_of
        self.dispersion = np.where(misfit, self.sums.ratios, 1.0)[of_coefficient]
        self.independent: Estimate | None = None
        self.covariance = influence.correlation
        if plan.by_row or (plan.checked and misfit.any()):
            self.independent = rows.estimate(influence, not plan.by_row)
            self.covariance = self.independent.covariance(influence, self.dispersion)
        if self.independent and not plan.by_row:
            # The pooled dispersion is the steadier estimate, so no variance falls below it.
            tails = t_factor(np.maximum(self.sums.observed_degrees_of_freedom, 2))[of_coefficient]
            pooled = self.independent._replace(
                ratios=self.dispersion * np.where(misfit[of_coefficient], tails, 1)
            )
            floored = at_least(self.covariance, influence.correlation)
            self.covariance = raised(
                floored,
                pooled.variances() / max(influence.tail_factor * influence.own_t_factor, 1),
                influence.correlation,
            )
            ratio = float(self.sums.ratios[count:][overdispersed].max(initial=1.0))
            kind = DISPERSION if overdispersed.any() else SPREAD
            self._note(Cause(kind, _affected(self.independent), ratio=ratio), self.independent, 1.0)
        self.of_rows = self.covariance

    def _note(self, cause: Cause, estimate: Estimate, without: Array | float) -> None:
        """Record a cause, with the most by which it multiplies a variance."""
        factors = estimate.variances() / np.maximum(without, 1)
        self.causes[cause] = float(factors[estimate.trusted].max(initial=1.0))

    @property
    def row_ratios(self) -> Array:
        if self.independent is None:
            return np.ones(self.influence.count)
        ratios = self.independent.ratios
        return ratios if self.plan.by_row else np.maximum(ratios, self.dispersion)

    def is_notable(self, estimate: Estimate) -> Mask:
        usual = estimate._replace(ratios=self.row_ratios).variances()
        return np.asarray(estimate.trusted & (estimate.variances() > NOTABLE * usual))

    def include(self, cause: Cause, estimate: Estimate, adds: bool) -> None:
        """Crossed units each add their own excess (Cameron, Gelbach and Miller, 2011)."""
        own = estimate.covariance(self.influence, self.dispersion, self.plan.nuisance)
        if adds:
            self.covariance = self.covariance + beyond(own, self.of_rows)
        else:
            self.covariance = at_least(own, self.covariance)
        self._note(cause, estimate, estimate._replace(ratios=self.row_ratios).variances())

    def check_clusters(self, name: str, estimate: Estimate, nesting: set[frozenset[str]]) -> None:
        variances = 2 / np.maximum(estimate.degrees_of_freedom, 1e-3) + self.own.rarity
        chances = chance_of_more(estimate.ratios / self.row_ratios, variances)
        shares = self.plan.shares * estimate.trusted
        level = _CLUSTERS_LEVEL_AFTER_MISFIT if self.causes else _CLUSTERS_LEVEL
        if (self.is_notable(estimate) & (chances * shares.sum() < level * shares)).any():
            earlier = [cause.name for cause in self.causes if cause.kind == CLUSTERS]
            crossed = all(frozenset((name, other)) not in nesting for other in earlier)
            self.include(Cause(CLUSTERS, _affected(estimate), name), estimate, crossed)

    def check_series(self, scatter: Scatter) -> None:
        influence = self.influence
        for series in scatter.series.values():
            if series.chance >= SERIAL_LEVEL / len(scatter.series):
                continue
            independent = self.independent or Estimate(
                0 * influence.correlation,
                influence.from_rows(influence.columns),
                self.row_ratios,
                self.own.degrees_of_freedom,
            )
            pooled = self.sums.ratios[influence.count + influence.predictor_of]
            unevenness = (
                np.maximum(self.row_ratios / pooled, 1)
                if self.independent
                else np.ones(influence.count)
            )
            estimate = series.estimate(independent._replace(ratios=self.row_ratios), unevenness)
            if self.is_notable(estimate).any():
                cause = Cause(
                    SERIAL, _affected(estimate), series.name, series.by, series.evenly_spaced
                )
                self.include(cause, estimate, adds=False)


def widen(influence: Influence, scatter: Scatter, plan: Plan, weight: float) -> Outcome:
    """`weight` is that of all the model's rows."""
    widener, doubtful = _Widener(influence, scatter.rows, plan), {}
    has_rows = widener.own.degrees_of_freedom >= _ROWS_A_CLUSTER
    if plan.unit:
        estimate = scatter.clusters[plan.unit].estimate(influence, weight)
        covariance = estimate.covariance(influence, widener.dispersion, plan.nuisance)
        return Outcome(stretch_to(influence, covariance), (), {plan.unit: ~estimate.trusted})
    if widener.independent and plan.by_row:
        doubtful[""] = ~widener.independent.trusted
    if plan.checked:
        nesting = set(map(frozenset, scatter.nesting))
        for name, clusters in scatter.clusters.items():
            if np.count_nonzero(clusters.rows) >= _FEWEST_LEVELS:
                estimate = clusters.estimate(influence, weight)
                judged = floats(estimate.from_rows.diagonal()) > 0.5  # else the prior decides
                doubtful[name] = ~estimate.trusted & has_rows & judged
                widener.check_clusters(name, estimate, nesting)
        widener.check_series(scatter)
    stretch = stretch_to(influence, widener.covariance) if plan.by_row or widener.causes else None
    causes = sorted(widener.causes, key=widener.causes.__getitem__, reverse=True)
    return Outcome(stretch, tuple(causes), doubtful)
