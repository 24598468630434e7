"""Leave-one-out scores. Only the few rows whose left-out prediction is rough are refitted."""

from dataclasses import dataclass, field, replace

import numpy as np

from credo.arrays import Array, Indices, Mask, floats
from credo.checks.left_out import in_blocks, left_out
from credo.checks.small_levels import left_out_of_small_levels
from credo.engine import plan
from credo.engine.approximation import Data
from credo.engine.findings import naming_causes
from credo.engine.infer import infer
from credo.errors import CredoError, NotConvergedError, PriorWarning, warn
from credo.fitted import Model
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.questions.predict import log_densities
from credo.rows.chunked import Joined, Mapped
from credo.rows.sources import Rows, Source
from credo.threads import using_cores

# The most refits, and the most rows that they read together: a few seconds' worth.
_REFITS, _REFIT_ROWS = 30, 3_000_000


@dataclass(frozen=True, eq=False)
class Loo:
    """`pointwise` is each row's left-out log density; `elpd` is their sum, with the weights.

    Where whole levels were left out, it has one for each of `levels`.
    """

    elpd: float
    se: float
    pointwise: Array = field(repr=False)
    levels: tuple[str, ...] = field(default=(), repr=False)


def total_and_error(pointwise: Array, weights: Array) -> tuple[float, float]:
    present = weights > 0
    values, weights = pointwise[present], weights[present]
    total, count = float(weights @ values), float(weights.sum())
    if not np.isfinite(total) or count <= 1:
        return total, np.inf
    return total, float(np.sqrt(weights @ (values - total / count) ** 2 * count / (count - 1)))


def _without(
    model: Model, spec: Specification, others: Source, weight: float, what: str
) -> tuple[Posterior, ...] | None:
    """Return the posteriors of the remaining rows, under the prior of the whole fit."""
    whole, kept = model.moments, weight / model.moments.weight
    ties = whole.ties and replace(whole.ties, weights=whole.ties.weights * kept)
    moments = replace(whole, weight=weight, squares=whole.squares * kept, ties=ties)
    # None leave the prior.
    moments = replace(moments, extras=whole.extras * kept) if kept else whole
    try:
        with naming_causes(spec):
            return infer(spec, Data(moments, others)).posteriors
    except NotConvergedError:
        if spec.method == model.spec.method:
            raise
        return _without(model, model.spec, others, weight, what)
    except CredoError:
        warn(
            PriorWarning,
            f"Without {what} the model has no posterior, so its left-out log density is "
            "minus infinity. Use a proper prior, such as prior=Weak().",
        )
        return None


def _refit(model: Model, rows: Rows, fold: list[int], rest: Source | None) -> list[float]:
    """The log density of each row of the fold, given the rows outside it and the `rest`."""
    spec, weights, first = model.spec, rows.repeats.copy(), fold[0]
    spec = replace(spec, method=plan.for_refits(spec, model.posteriors[0]))
    weights[fold] -= rows.own_weight[fold]
    kept = replace(rows, weights=weights)
    if rest is None:
        posteriors = _without(model, spec, kept, kept.weight, f"row {first}")
    else:
        weight = model.moments.weight - rows.own_weight[fold].sum()
        posteriors = _without(model, spec, Joined(kept, rest), weight, "one of the rows")
    if not posteriors:
        return [-np.inf] * len(fold)
    alone = len(fold) == 1 and rows.own_weight[first] == 1
    if posteriors[0].method == "exact" and rows.noise_sd is None and alone:
        # A gross outlier lies beyond the other rows' grid of scales; the evidences need no tails.
        pairs = zip(model.posteriors, posteriors, strict=True)
        return [sum(whole.log_evidence - rest.log_evidence for whole, rest in pairs)]
    return list(log_densities(spec, posteriors, rows[np.array(fold)]))


def _folds(worst_first: list[int], count: int) -> list[list[int]]:
    """The worst `count` rows one by one, and the rest dealt into as many folds."""
    rest = sorted(worst_first[count:])
    dealt = [rest[at::count] for at in range(min(count, len(rest)))]
    return [[row] for row in worst_first[:count]] + dealt


def _by_evidence(model: Model, rows: Rows, codes: Indices, levels: dict[int, str]) -> Array:
    """The joint density of a level's rows is the evidence of all rows over that of the others."""
    spec = replace(model.spec, method=plan.for_evidence(model.spec, model.posteriors[0]))

    def evidence(weights: Array, what: str) -> float:
        others = replace(rows, weights=weights)
        if not (found := _without(model, spec, others, others.weight, what)):
            return np.inf
        # The prior had the whole fit's typical noise sd, and the likelihood needs these rows'.
        assumed = others.weight * np.log(model.moments.typical_noise)
        own = 0.0 if rows.noise_sd is None else weights @ np.log(rows.noise_sd)
        return float(found[0].log_evidence + (assumed - own) * spec.family.scales_by_noise)

    with using_cores():
        whole = evidence(rows.repeats, "any row")
        rest = [evidence(rows.repeats * (codes != at), what) for at, what in levels.items()]
    return whole - floats(rest)


def _without_each_unit(model: Model, rows: Rows) -> tuple[Array, Array]:
    units, posterior, family = np.asarray(rows.units), model.posteriors[0], model.spec.family
    pointwise, doubtful = np.zeros((2, units.max() + 1))
    with using_cores():
        for at, own in in_blocks(posterior, family, rows):
            left = left_out(posterior, own, family)
            pointwise[units[at]], doubtful[units[at]] = left.log_density_of_unit, left.doubtful
    worst = [int(at) for at in np.argsort(pointwise) if doubtful[at]]
    if worst := worst[: int(np.clip(_REFIT_ROWS // len(rows), 2, _REFITS))]:
        names = dict.fromkeys(worst, f"one {family.unit_name}")
        pointwise[worst] = _by_evidence(model, rows, units, names)
    return pointwise, floats(np.bincount(units, rows.repeats) > 0)


def pointwise_loo(model: Model, source: Source) -> tuple[Array, Array]:
    """Return the left-out log density and the weight of each row, or of each larger unit."""
    model.require_training_rows(source, "loo")
    posteriors = [p if p.method == "exact" else p.compact for p in model.posteriors]
    family = model.spec.family
    if family.leaves_out_units and isinstance(source, Rows):
        return _without_each_unit(model, source)

    def of_part(rows: Rows) -> Array:
        result = np.array([np.zeros(len(rows)), np.zeros(len(rows)), rows.repeats])
        for posterior, own in zip(posteriors, rows.by_outcome(), strict=True):
            left = left_out(posterior, own, family)
            result[:2] += [left.log_density, left.doubtful]
        return result

    def of_block(rows: Rows) -> list[Array]:
        return [of_part(own) for _, own in in_blocks(posteriors[0], family, rows)]

    def is_doubtful(rows: Rows) -> Mask:
        return np.asarray(np.hstack([np.zeros((3, 0)), *of_block(rows)])[1] > 0)

    def doubtful_rows(rows: Rows) -> list[Rows]:
        return [rows[np.flatnonzero(is_doubtful(rows))]]

    def other_rows(rows: Rows) -> Rows:
        return rows.reweighted(floats(~is_doubtful(rows)))

    with using_cores():
        pointwise, doubtful, weights = np.concatenate(source.reduce(of_block), axis=1)
        if isinstance(source, Rows):
            exact = left_out_of_small_levels(posteriors[0], family, source)
            pointwise, doubtful = (
                np.where(np.isnan(exact), pointwise, exact),
                doubtful * np.isnan(exact),
            )
        worst_first = [int(row) for row in np.argsort(pointwise) if doubtful[row]]
        folds = _folds(worst_first, int(np.clip(_REFIT_ROWS // len(pointwise), 2, _REFITS)))
        if isinstance(source, Rows):
            for fold in folds:
                pointwise[fold] = _refit(model, source, fold, None)
        elif folds:  # only the doubtful rows are brought into memory
            places = np.flatnonzero(doubtful)
            held, rest = Rows.joined(source.reduce(doubtful_rows)), Mapped(source, other_rows)
            for fold in folds:
                own = np.searchsorted(places, fold).tolist()
                pointwise[fold] = _refit(model, held, own, rest)
    return pointwise, weights


def leave_one_out(model: Model, source: Source) -> Loo:
    pointwise, weights = pointwise_loo(model, source)
    return Loo(*total_and_error(pointwise, weights), pointwise)


def leave_levels_out(model: Model, rows: Rows, codes: Indices, levels: tuple[str, ...]) -> Loo:
    model.require_training_rows(rows, "loo")
    if model.spec.family.leaves_out_units:
        units = np.asarray(rows.units)
        if np.unique(units * len(levels) + codes).size > np.unique(units).size:
            name = model.spec.family.unit_name
            raise CredoError(
                f"groups must keep each {name} whole. Leave it out to score each {name}."
            )
    pointwise = _by_evidence(model, rows, codes, {at: repr(n) for at, n in enumerate(levels)})
    return Loo(
        *total_and_error(pointwise, floats(np.bincount(codes, rows.repeats) > 0)), pointwise, levels
    )
