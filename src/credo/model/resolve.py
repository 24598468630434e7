"""Turn the user's priors and the columns' scales into one `Prior`."""

from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from credo.arrays import Array, Indices, floats
from credo.design.layout import Layout
from credo.design.moments import Moments
from credo.errors import CredoError
from credo.model.assignment import assign
from credo.model.specification import INTERCEPT, Specification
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
from credo.priors.scales import HalfCauchy, Scale, widened
from credo.terms.base import NOISE, Term
from credo.terms.heavy_tailed import Horseshoe, Student
from credo.terms.prior import Prior
from credo.terms.slopes import RELEVANCE, SHRINKAGE, Scaled, Uniform


class _Entry(NamedTuple):
    """Coefficients of one predictor, under one of the user's priors. A flat one has no sd."""

    at: Indices
    mean: Array | float = 0.0
    sd: Array | None = None
    multiplier: str | None = None
    correlation_root: Array | None = None
    df: Array | None = None  # of a Student-t


def _student(spec: Specification, at: Indices, prior: StudentT | Cauchy) -> _Entry:
    if spec.family.predictors > 1:
        raise CredoError(f"The {spec.family_name} family cannot take {prior}. Use Normal.")
    scale, df = np.full(len(at), float(prior.scale)), np.full(len(at), float(prior.df))
    return _Entry(at, prior.mean, scale, df=df)


def _normal(
    spec: Specification, at: Indices, prior: Normal, what: str, noise_sd: float | None
) -> _Entry:
    if prior.relative_to_noise and not spec.family.is_exact:
        raise CredoError(f"The {spec.family_name} family has no noise sd: drop relative_to_noise.")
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


def _term(entries: list[_Entry], starts: range) -> Term:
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
    return Scaled(at, sd, first.multiplier, block_diag(*roots) if roots else None)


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
    return np.where(centred, 1.0, moments.rarity[: len(centred)])


def resolve(
    spec: Specification, moments: Moments, outcome: int = 0, noise_sd: float | None = None
) -> Prior:
    """The prior for one outcome column. `noise_sd` stands in for a noise that differs by row."""
    family, assignment, first = spec.family, assign(spec), int(spec.intercept)
    columns, given, spread = len(spec.feature_names), assignment.named, moments.spread
    unit, level = family.unit(moments, columns + outcome), family.level(moments, columns + outcome)
    noise_sd = None if family.is_exact and family.parameters else noise_sd or spec.noise_sd or 1.0
    informed = ~moments.idle(spec.intercept)  # an idle column must not change the others' priors

    rarity = _rarity(spec, moments)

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
        mean = 0.0 if spec.implied_intercept is None else spec.implied_intercept[own] * level
        match prior:
            case Flat():
                return _Entry(own + first)
            case Weak(scale):
                return _Entry(own + first, mean, scale * unit / spread[own])
            case Shrinkage(standardize):
                squares = spread[own][informed[own]] ** 2
                own_sds = spread[own] / rarity[own]
                sds = own_sds if standardize or not len(squares) else squares.mean() ** 0.5
                return _Entry(
                    own + first,
                    mean,
                    np.full(len(own), sharing(Shrinkage) ** -0.5) / sds,
                    SHRINKAGE,
                )
            case StudentT() | Cauchy():
                return _student(spec, own + first, prior)
            case ARD():
                return _Entry(own + first, mean, unit / spread[own], RELEVANCE)
        return _normal(
            spec, own + first, prior, "the slopes" if key == "*" else repr(key), noise_sd
        )

    entries = [slopes(*each) for each in assignment.slopes]
    multipliers = {entry.multiplier for entry in entries if entry.sd is not None}
    # Under precision weights, a typical row's noise sd is sigma times this.
    typical = moments.typical_noise if noise_sd is None else 1.0
    scale_free = multipliers <= {NOISE, SHRINKAGE} and not spec.latent
    scales = [widened(s, spec.widening) for s in family.scales(given, unit / typical, scale_free)]
    if SHRINKAGE in multipliers:
        shrinkage = Scale(SHRINKAGE, family.shrinkage_prior, log(unit), per_noise=True)
        scales.append(widened(shrinkage, typical))
    if RELEVANCE in multipliers:
        scales.append(Scale(RELEVANCE, HalfCauchy(1 / sharing(ARD)), -log(sharing(ARD))))

    origin, at = moments.mean[:columns] * first, np.zeros(first, np.intp)
    if isinstance(stated := given.get(INTERCEPT), IN_OWN_UNITS):  # on the value at zero, as written
        origin = np.zeros(columns)
        if spec.as_written is not None:
            origin[: len(spec.columns)] = spec.as_written[:1, 1:].toarray()[0]
        intercept = (
            _normal(spec, at, stated, "the intercept", noise_sd)
            if isinstance(stated, Normal)
            else _student(spec, at, stated)
        )
    elif stated is None and family.intercept_sd < np.inf:
        intercept = _Entry(at, level, np.full(1, family.intercept_sd))
    else:
        intercept = _Entry(at)

    size = family.predictors * (first + columns)
    starts, place = range(0, size, first + columns), len(spec.coefficient_names)
    intercept, *entries = (
        entry if entry.sd is None else entry._replace(sd=entry.sd * spec.widening)
        for entry in (intercept, *entries)
    )
    terms = [_term(own, starts) for own in _by_kind([intercept] * first, entries)]
    for declared in spec.latent:
        term, own_scales = declared.build(place + np.arange(declared.size), given, unit)
        scales += [widened(scale, spec.widening) for scale in own_scales]
        terms, place = [*terms, term], place + declared.size
    mean = np.zeros(max(size, place))
    # Under one prior for every class, a common mean is a shift that the report centres away.
    for entry in (intercept, *entries) if family.predictors == 1 else ():
        mean[entry.at] = entry.mean
    layout = Layout(spec.intercept, origin, family.predictors)
    return Prior(layout, mean, tuple(terms), tuple(scales), len(family.parameters), noise_sd)


def depends_on_data(spec: Specification) -> bool:
    """Whether any part of the prior is scaled or centred by the rows."""
    assignment, family = assign(spec), spec.family
    if any(not isinstance(prior, (*IN_OWN_UNITS, Flat)) for _, _, prior in assignment.slopes):
        return True
    if not family.is_exact:
        return spec.intercept and INTERCEPT not in assignment.named
    absolute = any(isinstance(p, Normal) and not p.relative_to_noise for *_, p in assignment.slopes)
    return absolute and spec.noise_sd is None and NOISE not in assignment.named
