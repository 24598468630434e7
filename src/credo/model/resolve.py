"""Turn the user's priors and the columns' scales into one `Prior`."""

from dataclasses import replace
from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from credo.arrays import Array, Indices, floats
from credo.errors import CredoError
from credo.families.base import Intercept
from credo.model.assignment import assign
from credo.model.intercepts import INTERCEPT
from credo.model.mixtures import choices
from credo.model.specification import Specification
from credo.priors.coefficients import (
    ARD,
    IN_OWN_UNITS,
    Cauchy,
    Flat,
    Normal,
    Shrinkage,
    StudentT,
    Weak,
    covariance_root,
)
from credo.priors.hyperpriors import HalfCauchy, Hyperparameter, widened
from credo.rows.moments import Moments
from credo.terms.base import NOISE, TermPrior
from credo.terms.heavy_tailed import Horseshoe, Student
from credo.terms.prior import Prior
from credo.terms.slopes import RELEVANCE, SHRINKAGE, Ordered, Scaled, Uniform


class _Entry(NamedTuple):
    """Coefficients of one predictor, under one of the user's priors. A flat one has no sd."""

    at: Indices
    mean: Array | float = 0.0
    sd: Array | None = None
    multiplier: str | None = None
    correlation_root: Array | None = None
    df: Array | None = None  # of a Student-t
    is_ordered: bool = False  # as thresholds are


def _student(spec: Specification, at: Indices, prior: StudentT | Cauchy) -> _Entry:
    if spec.family.predictors > 1:
        raise CredoError(f"The {spec.family_name} family cannot take {prior}. Use Normal.")
    scale, df = np.full(len(at), float(prior.scale)), np.full(len(at), float(prior.df))
    return _Entry(at, prior.mean, scale, df=df)


def _normal(
    spec: Specification, at: Indices, prior: Normal, what: str, noise_sd: float | None
) -> _Entry:
    if prior.relative_to_noise:
        spec.family.require_noise()
    root = None if prior.cov is None else covariance_root(prior.cov)
    sd = floats(prior.sd) if root is None else floats(np.linalg.norm(root, axis=1))
    for name, values in (("mean", floats(prior.mean)), ("sd" if root is None else "cov", sd)):
        if values.ndim and len(values) != len(at):
            raise CredoError(
                f"The prior's {name} has {len(values)} entries, but it covers {len(at)}: "
                f"{what}. Give one for each; the intercept has a prior of its own."
            )
    unit = (noise_sd or 1.0) if prior.relative_to_noise else 1.0
    multiplier = NOISE if prior.relative_to_noise and noise_sd is None else None
    root = None if root is None else root / sd[:, None]
    return _Entry(at, floats(prior.mean), np.full(len(at), unit) * sd, multiplier, root)


def _term(entries: list[_Entry], starts: range) -> TermPrior:
    """One term for entries of one kind, in every predictor."""
    at = np.concatenate([entry.at + start for start in starts for entry in entries])
    first, entries = entries[0], entries * len(starts)
    if first.sd is None:
        return Uniform(at)
    sd = np.concatenate([floats(entry.sd) for entry in entries])
    if first.multiplier == RELEVANCE:
        return Horseshoe(at, sd)
    if first.df is not None:
        return Student(at, sd, np.concatenate([floats(entry.df) for entry in entries]))
    roots = [entry.correlation_root for entry in entries if entry.correlation_root is not None]
    kind = Ordered if first.is_ordered else Scaled
    return kind(at, sd, first.multiplier, block_diag(*roots) if roots else None)


def _by_kind(intercept: list[_Entry], slopes: list[_Entry]) -> list[list[_Entry]]:
    """The entries that share each term. The intercept's is first, and its own unless a t's."""
    kinds: dict[Any, list[_Entry]] = {}
    for place, entry in enumerate(intercept + slopes):
        kind = (entry.multiplier, entry.sd is None, entry.correlation_root is None)
        key = "t" if entry.df is not None else INTERCEPT if place < len(intercept) else kind
        kinds.setdefault(key, []).append(entry)
    if "t" in kinds and any(entry.multiplier == RELEVANCE for entry in slopes):
        raise CredoError("ARD() cannot be mixed with StudentT or Cauchy. Use Normal for those.")
    return list(kinds.values())


def _standardises(prior: Any) -> bool:
    return isinstance(prior, Shrinkage) and prior.standardize


def needs_ties(spec: Specification) -> bool:
    return any(_standardises(prior) for *_, prior in assign(spec).slopes)


def _rarity(spec: Specification, moments: Moments) -> Array:
    """A column that is measured from a centre has none, as new rows would move its values."""
    if spec.as_written is None:
        return moments.rarity
    centred = np.diff(sparse.csc_array(spec.as_written).indptr)[int(spec.intercept) :] > 1
    count = len(spec.columns)
    return np.where(centred[:count], 1.0, moments.rarity[:count])


def _of_gaps(own: _Entry, gaps: Array) -> _Entry:
    """Return a normal prior on thresholds, as one on the first and on the others' gaps to it."""
    root = gaps * floats(own.sd)
    root = root if own.correlation_root is None else root @ own.correlation_root
    root = floats(np.linalg.cholesky(root @ root.T))
    sd, mean = floats(np.linalg.norm(root, axis=1)), gaps @ np.broadcast_to(own.mean, len(gaps))
    return _Entry(own.at, mean, sd, None, root / sd[:, None], is_ordered=True)


def _intercepts(
    spec: Specification, origin: Array, defaults: list[Intercept], noise_sd: float | None
) -> list[_Entry]:
    """A default applies at the column means. A user's own is at zero, and moves `origin` there."""
    given, found = assign(spec).named, []
    for run in spec.intercepts.runs:
        places, owner = spec.named_places(run), run.predictors[0]
        if isinstance(given.get(run.key), IN_OWN_UNITS):
            zeros = spec.conversion[places[:1]].toarray()[0, int(spec.intercept) :]
            own = np.flatnonzero(spec.owners[: len(origin)] == owner)
            origin[own] = zeros[own]
        at, prior = (
            spec.fitted_places[places],
            given.get(run.key) or spec.intercepts.default(defaults[owner]),
        )
        if isinstance(prior, Normal):
            entry = _normal(
                spec, at, prior, "the cuts" if len(at) > 1 else "the intercept", noise_sd
            )
            found.append(_of_gaps(entry, spec.intercepts.as_fitted(run)) if len(at) > 1 else entry)
        else:
            found.append(_Entry(at) if isinstance(prior, Flat) else _student(spec, at, prior))
    return found


def resolve(
    spec: Specification, moments: Moments, outcome: int = 0, noise_sd: float | None = None
) -> Prior:
    """The prior for one outcome column. `noise_sd` stands in for a noise that differs by row."""
    spec = choices(spec)[0][1]  # of a mixture, the first component stands in
    family, assignment, first = spec.family, assign(spec), int(spec.intercept)
    columns, given, spread = len(spec.feature_names), assignment.named, moments.spread
    unit, noise_sd = (
        family.unit(moments, columns + outcome),
        family.noise_sd and (noise_sd or family.noise_sd),
    )
    defaults = [Intercept(0.0, *family.intercept_prior(moments, columns + outcome))]
    defaults += family.further_intercepts(moments)
    informed = ~moments.idle(spec.intercept)  # an idle column must not change the others' priors

    rarity, main = _rarity(spec, moments), spec.owners[:columns] == 0
    units = np.where(main, unit, 1.0)  # a further predictor is a log or a log odds
    levels = floats([each.mean for each in defaults])[spec.owners[:columns]]

    def sharing(kind: type) -> float:
        """How many columns share a learned scale. A rare one counts for less."""
        counts = (
            (informed[own] * (rarity[own] ** 2 if _standardises(p) else 1)).sum()
            for _, own, p in assignment.slopes
            if isinstance(p, kind)
        )
        return float(sum(counts)) or 1.0

    def slopes(key: str, own: Indices, prior: Any) -> _Entry:
        # Columns that stand for the intercept must not be pulled toward zero.
        mean = 0.0 if spec.implied_intercept is None else spec.implied_intercept[own] * levels[own]
        match prior:
            case Flat():
                return _Entry(own + first)
            case Weak(scale):
                return _Entry(own + first, mean, scale * units[own] / spread[own])
            case Shrinkage(standardize):
                squares = spread[own][informed[own]] ** 2
                own_sds = spread[own] / rarity[own]
                sds = own_sds if standardize or not len(squares) else squares.mean() ** 0.5
                return _Entry(
                    own + first,
                    mean,
                    units[own] / unit * sharing(Shrinkage) ** -0.5 / sds,
                    SHRINKAGE,
                )
            case StudentT() | Cauchy():
                return _student(spec, own + first, prior)
            case ARD():
                return _Entry(own + first, mean, units[own] / spread[own], RELEVANCE)
        return _normal(
            spec, own + first, prior, "the slopes" if key == "*" else repr(key), noise_sd
        )

    entries = [slopes(*each) for each in assignment.slopes]
    multipliers = {entry.multiplier for entry in entries if entry.sd is not None}
    # Under precision weights, a typical row's noise sd is sigma times this.
    typical = moments.typical_noise if noise_sd is None else 1.0
    scale_free = multipliers <= {NOISE, SHRINKAGE} and not spec.latent
    hyperparameters = [
        widened(s, spec.widening)
        for s in family.hyperparameters(given, moments, unit / typical, scale_free)
    ]
    residuals = None
    if repeated := spec.options.repeated:
        residuals, of_visits = repeated.prior(given, unit)
        hyperparameters += [widened(own, spec.widening) for own in of_visits]
    if SHRINKAGE in multipliers:
        shrinkage = Hyperparameter(SHRINKAGE, family.shrinkage_prior, log(unit), per_noise=True)
        hyperparameters.append(widened(shrinkage, typical if family.scales_by_noise else unit))
    if RELEVANCE in multipliers:
        hyperparameters.append(
            Hyperparameter(RELEVANCE, HalfCauchy(1 / sharing(ARD)), -log(sharing(ARD)))
        )

    layout = spec.layout(moments.mean)
    intercepts = _intercepts(spec, layout.shift, defaults, noise_sd)
    size = family.predictors * layout.width
    starts, place = range(0, size, layout.width), first + len(spec.columns)
    intercepts, entries = (
        [e if e.sd is None else e._replace(sd=e.sd * spec.widening) for e in own]
        for own in (intercepts, entries)
    )
    terms = [
        _term(own, starts) for own in _by_kind(intercepts[:first], [*entries, *intercepts[first:]])
    ]
    places = []
    for smooth in spec.smooths:
        at = np.add.outer(starts, place + np.arange(smooth.size)).ravel()
        places.append((at, spec.owners[place - first]))
        place += smooth.size
    for group, owner in zip(spec.levelled, spec.owners[columns:], strict=True):
        places.append((size + np.arange(group.size), owner))
        size += group.size
    for declared, (at, owner) in zip(spec.latent, places, strict=True):
        term, own = declared.prior(at, given, 1.0 if owner else unit)
        hyperparameters += [widened(scale, spec.widening) for scale in own]
        terms.append(term)
    mean = np.zeros(size)
    # Under one prior for every class, a common mean is a shift that the report centres away.
    for entry in (*intercepts, *entries) if family.predictors == 1 else ():
        mean[entry.at] = entry.mean
    if any(term.needs_sparse_tail for term in spec.levelled):
        layout = replace(layout, is_sparse=True)
    return Prior(
        layout,
        mean,
        tuple(terms),
        tuple(hyperparameters),
        len(family.parameters),
        noise_sd,
        residuals,
    )


def noise_depends_on_data(spec: Specification) -> bool:
    """Whether an unknown noise sd has a default prior in the outcome's units."""
    slopes, named = assign(spec).slopes, assign(spec).named
    absolute = any(isinstance(p, Normal) and not p.relative_to_noise for *_, p in slopes)
    return absolute and spec.family.noise_sd is None and NOISE not in named


def slopes_depend_on_data(spec: Specification) -> bool:
    return any(not isinstance(prior, (*IN_OWN_UNITS, Flat)) for *_, prior in assign(spec).slopes)
