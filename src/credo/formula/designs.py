"""What a fit learns about a study's design before it starts, and the designs that it refuses."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import gammaln, xlogy

from credo import limits
from credo.arrays import Array, floats
from credo.errors import CredoError, DataWarning, listing, warn
from credo.families.baseline import with_knots_for_strata
from credo.families.catalogue import FAMILIES
from credo.families.options import FamilyOptions
from credo.families.outcomes import refuse_rows
from credo.families.strata import FEWEST_EVENTS
from credo.formula import dependence, units
from credo.formula.encoding import SPELL_START, Encoding
from credo.formula.expressions import STRATA, expression, text_of
from credo.formula.roles import ENTRY, SUBJECT, VISIT
from credo.tables.base import Selection
from credo.tables.columns import Chunk
from credo.terms.repeated import STRUCTURES, UNSTRUCTURED, Autoregressive

# The keys of `Encoding.totals`: rows that were joined to another, sets or subjects, sets that tell
# nothing, and the sums of a meta-analysis's precisions and of their squares.
JOINED, UNITS, UNINFORMATIVE, PRECISION, SQUARED_PRECISION = (
    *("joined", "units", "uninformative", "precision", "squared precision"),
)
# A factor is taken for matched sets if it has so many levels, and they are this unlikely to hold
# equally many cases by chance. With a coefficient for each, a larger set biases an odds ratio by
# under 2%.
_FEWEST_SETS, _BY_CHANCE, _LARGEST_SET = 5, 1e-3, 50


class MatchedStudyError(CredoError):
    """The formula has an intercept for each matched set. `formula` has strata() in its place."""

    formula = finding = ""


def joined(encoding: Encoding, rows: Selection) -> tuple[Selection, int]:
    """Return the rows with one for each spell of follow-up, and by how many they became fewer."""
    if ENTRY not in encoding.extras:
        return rows, 0
    continued, began = encoding.spells(chunk := rows.whole())
    chunk = replace(chunk, columns=chunk.columns | {SPELL_START: began})
    fewer = int(continued.sum())
    return Selection.of(chunk[np.flatnonzero(~continued)] if fewer else chunk), fewer


def with_entries(encoding: Encoding, rows: Selection, has_levels: bool) -> FamilyOptions:
    """Return the options, which say whether only rows of one set or risk set are compared."""
    options, conditional = encoding.options, STRATA in encoding.extras
    if conditional and has_levels:
        raise CredoError(
            "strata() cannot stand beside a group term, a series or a map. To allow for "
            "dependence within groups, leave out the term and pass their column as robust."
        )
    if ENTRY not in encoding.extras:
        return replace(options, conditional=conditional)
    entries, family = encoding.entries(rows.whole()), FAMILIES.get(encoding.family)
    if not (family and family.thresholds):  # only a baseline hazard has no origin of its own
        return replace(options, conditional=conditional, late_entry=True)
    conditional |= bool(np.ptp(entries)) and not has_levels
    return replace(options, conditional=conditional, late_entry=True, origin=float(entries.min()))


def with_visits(encoding: Encoding, chunk: Chunk) -> Encoding:
    repeated, subjects = encoding.options.repeated, encoding.role_labels(SUBJECT, chunk)
    assert repeated
    if "weights" in encoding.extras:
        raise CredoError("repeated() takes no weights, as each row is one visit. Leave them out.")
    labels, is_ordered = (
        encoding.role_labels(VISIT, chunk),
        STRUCTURES[repeated.structure].is_ordered,
    )
    visits = units.ordered_visits(expression(*encoding.extras[VISIT]), labels, is_ordered)
    if repeated.structure == UNSTRUCTURED and len(visits) > limits.UNSTRUCTURED_VISITS:
        raise CredoError(
            f"An unstructured covariance takes up to {limits.UNSTRUCTURED_VISITS} visits, and "
            f"there are {len(visits)}. Give it a structure, as in repeated(visit | id, 'toeplitz')."
        )
    units.refuse_repeated_visits(subjects, labels, chunk)
    options = replace(encoding.options, repeated=replace(repeated, visits=visits))
    names = encoding.units(chunk)[1]
    return replace(encoding, options=options, subjects=names, totals={UNITS: len(names)})


def _check_subjects(encoding: Encoding, chunk: Chunk) -> None:
    repeated, rows = encoding.options.repeated, encoding.rows(chunk, training=True)
    assert repeated
    assert rows.units is not None
    if encoding.fields or any(group["related"] for group in encoding.groups):
        raise CredoError("repeated() cannot stand beside a series, a map or a known covariance.")
    count, one_row = len(encoding.subjects), np.zeros(len(encoding.subjects), np.intp)
    one_row[rows.units] = np.arange(len(rows))
    for term, group in zip(encoding.group_terms, rows.groups, strict=True):
        if (moved := group.codes != group.codes[one_row][rows.units]).any():
            raise CredoError(
                f"The subject {encoding.subjects[rows.units[moved.argmax()]]!r} has rows in two "
                f"levels of {term.name!r}. Beside repeated(), a group must hold whole subjects. "
                f"Write C({term.name}) in place of its group term."
            )
        if group.levels == count and STRUCTURES[repeated.structure] is not Autoregressive:
            raise CredoError(
                f"The {repeated.structure} covariance already describes how subjects differ, so "
                f"the data cannot tell it from the group term of {term.name!r}. Leave that out, or "
                "use 'ar1'."
            )
    attended = np.zeros((count, len(repeated.visits)))
    attended[rows.units, rows.visits] = 1
    if attended.sum(axis=1).max() < 2:
        raise CredoError("No subject has two visits, so nothing is repeated. Check the subjects.")
    pairs = np.argwhere(np.triu(attended.T @ attended == 0))
    if len(pairs) and repeated.structure == UNSTRUCTURED:
        names = ["cor({},{})".format(*map(repeated.visits.__getitem__, pair)) for pair in pairs]
        warn(
            DataWarning,
            f"No subject has both visits of {listing(names)}. Such a correlation comes from its "
            "prior, within the limits that the other correlations set.",
            lasting=True,
        )


def _with_strata(encoding: Encoding, chunk: Chunk) -> Encoding:
    """Count the sets, and find the strata that have enough events for a baseline hazard."""
    (codes, labels), options = encoding.units(chunk), encoding.options
    y, weights = encoding.outcomes(chunk), encoding.repeats(chunk)
    weights = np.ones(len(y)) if weights is None else weights
    if not options.knots:
        rule = "In a matched set, a weight must be a whole number of repeats of its row."
        refuse_rows(weights != weights.round(), weights, "weights", rule, chunk.where)
        cases, sizes = np.bincount(codes, weights * y), np.bincount(codes, weights)
        if (useless := (cases == 0) | (cases == sizes)).all():
            raise CredoError(
                f"No level of {encoding.extras[STRATA][0]!r} has both a case and a control, so "
                "there is nothing to compare. Check that it is the column of the matched sets."
            )
        return replace(encoding, totals={UNITS: len(labels), UNINFORMATIVE: int(useless.sum())})
    sides = encoding.censoring(y, chunk)
    events = weights * (sides is None or sides == 0)
    counts = np.bincount(codes, np.maximum(events, events > 0))
    enough = np.flatnonzero((counts >= FEWEST_EVENTS) | (len(labels) == 1))
    entries = encoding.entries(chunk) if ENTRY in encoding.extras else np.zeros(0)
    options = replace(
        with_knots_for_strata(options, entries, y[events > 0]),
        strata=tuple(sorted(labels[at] for at in enough)),
        has_thin_strata=len(enough) < len(labels),
    )
    totals = {UNITS: len(labels), UNINFORMATIVE: float((counts == 0).sum())}
    return replace(encoding, options=options, totals=totals)


def precisions(encoding: Encoding, rows: Selection) -> dict[str, float]:
    """Return the totals that the I² of a meta-analysis needs."""

    def sums(chunk: Chunk) -> Array:
        own, weights = floats(encoding.extra("noise_sd", chunk)) ** -2, encoding.repeats(chunk)
        return floats((np.array([own, own**2]) * (1 if weights is None else weights)).sum(axis=1))

    if "noise_sd" not in encoding.extras or not encoding.groups:
        return {}
    return dict(zip((PRECISION, SQUARED_PRECISION), rows.reduce(sums).tolist(), strict=True))


def completed(encoding: Encoding, rows: Selection, fewer: int) -> Encoding:
    """Return the encoding with all that its design needs. `fewer` is as `joined` gave it."""
    if encoding.options.repeated:
        _check_subjects(encoding, rows.whole())
    if encoding.options.conditional:
        if not (encoding.terms or encoding.smooths):
            raise CredoError(
                "With strata() or late entry, the cox and logistic families have no intercept, so "
                "the formula needs a predictor. For survival curves alone, use the weibull family."
            )
        encoding = _with_strata(encoding, rows.whole())
    totals = encoding.totals | precisions(encoding, rows) | ({JOINED: fewer} if fewer else {})
    return replace(encoding, totals=totals)


def _cases_and_rows(encoding: Encoding, factor: dependence.Factor, chunk: Chunk) -> Array:
    weights = np.ones(chunk.length) if (own := encoding.repeats(chunk)) is None else own
    codes, each = factor.codes(chunk), (weights * encoding.outcomes(chunk), weights)
    return floats([np.bincount(codes, own, len(factor.levels)) for own in each])


def _matched_study(encoding: Encoding, name: str, cases: float) -> MatchedStudyError:
    column = text_of(encoding.factor(name).tree) if name in encoding.factors else name
    finding = (
        f"Each level of {name!r} holds the same number of cases, {cases:g}, so this looks like a "
        "matched study. An intercept for each set, with or without pooling, would bias the odds "
        "ratios."
    )
    otherwise = "If the numbers are equal for another reason, family='binomial' with trials='1'"
    error = MatchedStudyError(
        f"{finding} Write strata({column}) in its place, and leave out other group terms and any "
        f"column that is constant within the sets. {otherwise} fits it as written."
    )
    own = "`?" + r"\s*".join(map(re.escape, name.replace(" ", ""))) + "`?"
    term = rf"(?<=[~+])\s*(?:{own}|\(\s*1\s*\|\s*{own}\s*\))(?=\s*(?:\+|$))"
    error.formula = re.sub(term, lambda _: f" strata({column})", encoding.formula)
    error.finding = (
        f"{finding} The fit therefore has strata({column}) in place of that term. Write it so to "
        f"avoid this warning. {otherwise} fits the formula as written."
    )
    return error


def refuse_matched_sets(encoding: Encoding, rows: Selection, count: int, every: Selection) -> None:
    """The usual likelihood is biased where the design has fixed the number of cases in each set.

    `every` also has the rows that were dropped, each of which may have been some set's case.
    """
    if encoding.likelihood.with_strata(encoding.options) is None or len(encoding.classes) != 2:
        return
    groups = {term.name for term in encoding.group_terms}
    for name, factor in dependence.factors(encoding).items():
        levels = len(factor.levels)
        if levels < _FEWEST_SETS or (count > _LARGEST_SET * levels and name not in groups):
            continue
        cases, sizes = rows.reduce(partial(_cases_and_rows, encoding, factor))
        most, rate = cases.max(), cases.sum() / sizes.sum()
        full, short = sizes[cases == most], (most - cases).sum()
        ways = gammaln(full + 1) - gammaln(most + 1) - gammaln(full - most + 1)
        log_chance = (ways + xlogy(most, rate) + xlogy(full - most, 1 - rate)).sum()
        is_suspect = (
            log_chance < np.log(_BY_CHANCE) and 5 * short <= cases.sum() and full.min() > most
        )
        if is_suspect and (not short or short <= every.reduce(lambda own: own.length) - count):
            raise _matched_study(encoding, name, most)
