"""Robust intervals for a model, after a fit, an update or a merge."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Indices, Mask, floats
from credo.design.chunked import Mapped
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows, Source, add
from credo.distributions.covariances import InRowSpace
from credo.errors import ApproximationWarning, CredoError, ModelFitWarning, listing, warn
from credo.inference.sandwich import widening
from credo.inference.sandwich.influence import Influence
from credo.inference.sandwich.scatter import Dependence, Scatter, measure
from credo.inference.sandwich.transfer import Transfer
from credo.model.fitted import Model, aged
from credo.model.rebasing import Move, coefficient_map
from credo.model.robustness import Robustness, Widening
from credo.model.specification import Specification
from credo.terms.slopes import is_shrinking

_FEWEST_SPARE_ROWS = 3  # beyond one for each coefficient; fewer say nothing about their variance
_MOST_WARNED_COLUMNS = 2000  # past this, a check that nobody asked for would take seconds


class Earlier(NamedTuple):
    """A model whose rows an update or a merge takes over, and where its parts are now."""

    model: Model
    columns: Move | None = None
    groups: Sequence[Move] = ()
    levels: dict[str, tuple[Indices, int]] = {}  # noqa: RUF012  (as in `Transfer`)


def _shares(spec: Specification, width: int) -> Array:
    """Each term counts alike, so that fifty dummies do not drown the one slope beside them."""
    shares, start = np.ones(width), spec.intercept + len(spec.columns)
    for columns in spec.terms.values():
        shares[spec.intercept + np.array(columns, np.intp)] = 1 / max(len(columns), 1)
    for smooth in spec.smooths:
        shares[start : (start := start + smooth.size)] = 1 / smooth.size
    shares = np.tile(shares, spec.family.predictors)
    return floats(shares / shares.sum())


def _obstacle(model: Model, forced: bool) -> str:
    """Why no sandwich can be formed, if that is so."""
    posterior, moments = model.posteriors[0], model.moments
    if posterior.is_sketch:
        return "a matrix-free fit has no covariance to compare with"
    if posterior.modes is not None:
        return "the posterior has several modes"
    free = posterior.prior.where(lambda term: not (term.latent or is_shrinking(term)))
    rows = max(moments.weight, moments.rows * forced)
    spare = rows * posterior.layout.predictors - free.sum()
    if isinstance(posterior.covariances, InRowSpace) or spare < (
        1 if forced else _FEWEST_SPARE_ROWS
    ):
        return "there are too few rows for so many coefficients"
    return ""


def _influence(model: Model, outcome: int, forced: bool) -> Influence:
    survey_like = forced and model.spec.forgetting == 1
    return Influence(model.posteriors[outcome], model.spec.family, survey_like)


def _of_outcome(outcome: int, rows: Rows) -> Rows:
    return replace(rows, y=rows.outcome[:, outcome])


def _own_rows(model: Model, source: Source, outcome: int) -> Source:
    if not model.spec.outcome_columns:
        return source
    change = partial(_of_outcome, outcome)
    return change(source) if isinstance(source, Rows) else Mapped(source, change)


def _curvature_change(model: Model, before: Influence, after: Influence) -> float:
    """Of a row with the mean outcome, between two values of the family's parameters."""
    if not after.family.parameters:
        return 1.0
    a, y = np.zeros((1, after.layout.dimensions)), Outcomes(floats([model.moments.mean_outcome]))
    a[0, 0] = after.family.start(model.moments)
    old, new = (
        float(own.family.derivatives(a if a.size > 1 else a[0], y)[2].flat[0])
        for own in (before, after)
    )
    return new / old if min(old, new) > 0 else 1.0


def _carried(
    earlier: Earlier, kept: float, model: Model, outcome: int, after: Influence
) -> Scatter | None:
    widenings = earlier.model.robustness.widenings
    if not widenings or (scatter := widenings[outcome].scatter) is None:
        return None
    before = _influence(earlier.model, outcome, False)
    features, places = coefficient_map(
        before.layout, after.layout, len(after.mean), earlier.columns, earlier.groups
    )
    change = _curvature_change(model, before, after)
    return scatter.transferred(
        Transfer(before, after, features, places, earlier.levels, change, kept)
    )


def _warn_of_few_clusters(spec: Specification, doubtful: dict[str, Mask], read: Mask) -> None:
    for unit, found in doubtful.items():
        names = dict.fromkeys(spec.name_of(at) for at in np.flatnonzero(found & read).tolist())
        if names:
            kind = "levels" if unit else "rows"
            warn(
                ApproximationWarning,
                f"The estimate of {listing(names)} rests on only one or two {kind}"
                + f" of {unit!r}" * bool(unit)
                + f", so the data cannot show how much it would differ between such {kind}. Its "
                "interval is the wider of the model's own and the robust one, and may still be too "
                f"narrow. Only more such {kind} can settle it.",
            )


def _slopes(spec: Specification, terms: Sequence[str] | None, width: int) -> Mask:
    """Which of the common coefficients are slopes of these terms, or with None of any."""
    found = np.zeros(width, bool)
    for columns in [range(len(spec.columns))] if terms is None else map(spec.terms.get, terms):
        found[spec.intercept + np.array(columns, np.intp)] = True
    return np.tile(found, spec.family.predictors)


def made_robust(
    model: Model,
    setting: Robustness,
    source: Source | None,
    dependence: Dependence | None = None,
    earlier: Sequence[Earlier] = (),
    unread_terms: Sequence[str] = (),
) -> Model:
    """The model with its widening. `source` has the rows that no `earlier` model held."""
    model.posteriors  # noqa: B018  (solved now, so that a failure or a warning comes now)
    if not setting.applies:
        return model
    spec, weight, forced = model.spec, model.moments.weight, setting.is_forced
    width, dependence = model.posteriors[0].layout.width, dependence or Dependence()
    shares, nuisance = _shares(spec, width), _slopes(spec, unread_terms, width)
    plan = widening.Plan(setting.checked, setting.by_row, setting.unit, shares, nuisance)
    source = None if source is None else aged(source, spec.forgetting)
    later_rows = model.moments.rows - np.cumsum([own.model.moments.rows for own in earlier])
    kept = spec.forgetting**later_rows

    def unchecked(reason: str) -> Widening:
        if forced and not earlier:
            model.posteriors[0].covariances.require_whole("A sandwich")
            raise CredoError(
                f"A sandwich covariance cannot be formed, because {reason}. Use fewer columns, or "
                "fit with robust=False and without sampling weights."
            )
        return Widening(unchecked=reason)

    def of_outcome(outcome: int) -> Widening:
        if reason := _obstacle(model, forced):
            return unchecked(reason)
        influence = _influence(model, outcome, forced)
        if not influence.is_well_conditioned:
            return unchecked("the columns are too nearly collinear")
        parts = (
            _carried(*own, model, outcome, influence) for own in zip(earlier, kept, strict=True)
        )
        scatter = reduce(add, parts, None)
        if source is not None:
            rows = _own_rows(model, source, outcome)
            if scatter:
                scatter = scatter.followed_by(measure(influence, rows, dependence, False, scatter))
            else:
                scatter = widening.gather(influence, rows, dependence, plan, not earlier)
        if scatter is None:
            return unchecked("the merged models kept nothing of their residuals")
        found = widening.widen(influence, scatter, plan, weight)
        _warn_of_few_clusters(spec, found.doubtful, _slopes(spec, None, width) & ~nuisance)
        return Widening(found.stretch, found.causes, scatter if model.memory else None)

    widenings = tuple(map(of_outcome, range(len(model.posteriors))))
    return replace(model, robustness=replace(setting, widenings=widenings))


def warn_of_misfit(model: Model, source: Source) -> None:
    """For an estimator that keeps its own posterior. Only a plain misfit is worth a warning."""
    spec, layout = model.spec, model.posteriors[0].layout
    if layout.width * layout.predictors > _MOST_WARNED_COLUMNS or _obstacle(model, False):
        return
    shares, source = _shares(spec, layout.width), aged(source, spec.forgetting)
    for outcome in range(len(model.posteriors)):
        look = partial(widening.plain_misfit, _influence(model, outcome, False), shares)
        if (factors := _own_rows(model, source, outcome).peek(look)) is not None:
            warn(
                ModelFitWarning,
                f"The outcomes vary more than the {spec.family_name} model allows in some or all "
                "rows, so its intervals are too narrow: that of "
                f"{spec.name_of(int(factors.argmax()))!r} should be about {factors.max():.1f} "
                'times as wide. Pass robust="auto" to widen them. The estimates stay as they are.',
            )
            return
