"""The last step of `infer`: robust intervals, after a fit, an update or a merge."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Indices, Mask, Matrix, floats
from credo.engine.sandwich import widening
from credo.engine.sandwich.influence import Influence
from credo.engine.sandwich.robustness import Robustness, Widening
from credo.engine.sandwich.scatter import Dependence, Scatter, measure
from credo.engine.sandwich.transfer import Transfer
from credo.engine.sandwich.units import stand_ins
from credo.errors import ApproximationWarning, CredoError, CredoWarning, ModelFitWarning, listing
from credo.model.specification import Specification
from credo.posterior.covariances import InRowSpace
from credo.posterior.posterior import Posterior
from credo.rows.chunked import Mapped
from credo.rows.layout import Layout
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows, Source, add
from credo.terms.slopes import is_shrinking

_FEWEST_SPARE_ROWS = 3  # beyond one for each coefficient; fewer say nothing about their variance
_MOST_WARNED_COLUMNS = 2000  # past this, a check that nobody asked for would take seconds


class Earlier(NamedTuple):
    """A model whose rows an update or a merge takes over, and where its parts are now."""

    posteriors: Sequence[Posterior]
    widenings: Sequence[Widening]
    rows: int
    # From its layout, the new layout and the new size, to the `features` and `places` of
    # `Transfer`.
    coefficient_map: Callable[[Layout, Layout, int], tuple[Matrix, Indices]]
    levels: dict[str, tuple[Indices, int]]  # as in `Transfer`


class Request(NamedTuple):
    """What to widen by. If the setting asks for nothing, a plain misfit is still a finding."""

    setting: Robustness
    rows: Source | None = None  # those that no `earlier` model held, after any forgetting
    dependence: Dependence | None = None
    earlier: Sequence[Earlier] = ()
    unread_terms: Sequence[str] = ()  # whose coefficients are a nuisance, such as dummies of units


def shares_of_terms(spec: Specification, width: int) -> Array:
    """Each term counts alike, so that fifty dummies do not drown the one slope beside them."""
    shares, start = np.ones(width), spec.intercept + len(spec.columns)
    for columns in spec.terms.values():
        shares[spec.intercept + np.array(columns, np.intp)] = 1 / max(len(columns), 1)
    for smooth in spec.smooths:
        shares[start : (start := start + smooth.size)] = 1 / smooth.size
    shares = np.tile(shares, spec.family.predictors)
    return floats(shares / shares.sum())


def _obstacle(posterior: Posterior, moments: Moments, forced: bool) -> str:
    """Return why no sandwich can be formed, if that is so."""
    if posterior.is_sketch:
        return "a matrix-free fit has no covariance to compare with"
    if posterior.modes is not None:
        return "the posterior has several modes"
    free = posterior.prior.where(lambda term: not (term.latent or is_shrinking(term)))
    rows = max(moments.weight, moments.rows * forced)
    spare = rows * posterior.layout.predictors - free.sum()
    fewest = 1 if forced else _FEWEST_SPARE_ROWS
    if isinstance(posterior.covariances, InRowSpace) or spare < fewest:
        return "there are too few rows for so many coefficients"
    return ""


def _of_outcome(outcome: int, rows: Rows) -> Rows:
    return replace(rows, y=rows.outcome[:, outcome])


def _own_rows(spec: Specification, source: Source, outcome: int) -> Source:
    if not spec.outcome_columns:
        return source
    change = partial(_of_outcome, outcome)
    return change(source) if isinstance(source, Rows) else Mapped(source, change)


def _curvature_change(moments: Moments, before: Influence, after: Influence) -> float:
    """Return the ratio of a typical row's curvatures at two values of the family's parameters."""
    if not after.family.parameters:
        return 1.0
    a, y = np.zeros((1, after.layout.dimensions)), Outcomes(floats([moments.mean_outcome]))
    a[0, 0] = after.family.start(moments)
    old, new = (
        float(own.family.evaluate(a if a.size > 1 else a[0], y)[2].flat[0])
        for own in (before, after)
    )
    return new / old if min(old, new) > 0 else 1.0


def _carried(
    earlier: Earlier, kept: float, spec: Specification, moments: Moments, at: int, after: Influence
) -> Scatter | None:
    if not earlier.widenings or (scatter := earlier.widenings[at].scatter) is None:
        return None
    before = Influence(earlier.posteriors[at], spec.family, False)
    features, places = earlier.coefficient_map(before.layout, after.layout, len(after.mean))
    change = _curvature_change(moments, before, after)
    return scatter.transferred(
        Transfer(before, after, features, places, earlier.levels, change, kept)
    )


def _few_clusters(
    spec: Specification, doubtful: dict[str, Mask], read: Mask
) -> Iterator[CredoWarning]:
    for unit, found in doubtful.items():
        if names := dict.fromkeys(map(spec.name_of, np.flatnonzero(found & read).tolist())):
            kind = "levels" if unit else "rows"
            yield ApproximationWarning(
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


def _plain_misfit(
    spec: Specification, moments: Moments, posteriors: Sequence[Posterior], source: Source
) -> Iterator[CredoWarning]:
    """For a model that keeps its own posterior, only a plain misfit is worth a warning."""
    layout = posteriors[0].layout
    if layout.width * layout.predictors > _MOST_WARNED_COLUMNS or _obstacle(
        posteriors[0], moments, False
    ):
        return
    for at, posterior in enumerate(posteriors):
        influence, shares = (
            Influence(posterior, spec.family, False),
            shares_of_terms(spec, layout.width),
        )
        factors = _own_rows(spec, source, at).peek(
            partial(widening.plain_misfit, influence, shares)
        )
        if factors is not None:
            yield ModelFitWarning(
                f"The outcomes vary more than the {spec.family_name} model allows in some or all "
                "rows, so its intervals are too narrow: that of "
                f"{spec.name_of(int(factors.argmax()))!r} should be about {factors.max():.1f} "
                'times as wide. Pass robust="auto" to widen them. The estimates stay as they are.',
            )
            return


def widen(
    spec: Specification, moments: Moments, posteriors: Sequence[Posterior], request: Request | None
) -> tuple[Robustness, list[CredoWarning]]:
    """Return the widening of each posterior, and the findings."""
    setting, source, dependence, earlier, unread_terms = request or Request(Robustness())
    if not setting.applies:
        return setting, [] if source is None else [
            *_plain_misfit(spec, moments, posteriors, source)
        ]
    forced, width, dependence = (
        setting.is_forced,
        posteriors[0].layout.width,
        dependence or Dependence(),
    )
    shares, nuisance = shares_of_terms(spec, width), _slopes(spec, unread_terms, width)
    findings: list[CredoWarning] = []
    plan = widening.Plan(
        setting.checked, setting.by_row, setting.unit, shares, nuisance, not spec.family.unit_name
    )
    kept = spec.forgetting ** (moments.rows - np.cumsum([own.rows for own in earlier]))

    def unchecked(reason: str) -> Widening:
        if forced and not earlier:
            posteriors[0].covariances.require_whole("A sandwich")
            raise CredoError(
                f"A sandwich covariance cannot be formed, because {reason}. Use fewer columns, or "
                "fit with robust=False and without sampling weights."
            )
        return Widening(unchecked=reason)

    def of_outcome(at: int) -> Widening:
        if reason := _obstacle(posteriors[0], moments, forced):
            return unchecked(reason)
        influence = Influence(posteriors[at], spec.family, forced and spec.forgetting == 1)
        if not influence.is_well_conditioned:
            return unchecked("the columns are too nearly collinear")
        pairs = zip(earlier, kept, strict=True)
        scatter = reduce(add, (_carried(*own, spec, moments, at, influence) for own in pairs), None)
        if source is not None:
            rows = _own_rows(spec, source, at)
            if spec.family.unit_name and isinstance(rows, Rows):
                rows = stand_ins(influence, rows, not dependence.are_named)
            if scatter:
                scatter = scatter.followed_by(measure(influence, rows, dependence, False, scatter))
            else:
                scatter = widening.gather(influence, rows, dependence, plan, not earlier)
        if scatter is None:
            return unchecked("the merged models kept nothing of their residuals")
        found = widening.widen(influence, scatter, plan, moments.weight)
        findings.extend(_few_clusters(spec, found.doubtful, _slopes(spec, None, width) & ~nuisance))
        return Widening(found.stretch, found.causes, scatter)

    return replace(setting, widenings=tuple(map(of_outcome, range(len(posteriors))))), findings
