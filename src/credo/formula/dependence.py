"""Where a formula's rows may depend on each other: within its units, and along its times."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from credo.arrays import Indices
from credo.engine.sandwich.scatter import Dependence
from credo.engine.sandwich.serial import Times
from credo.errors import CredoError
from credo.formula import categories, steps, times
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import STRATA, Expression
from credo.formula.roles import SUBJECT, VISIT
from credo.formula.times import Time
from credo.rows.sources import Rows, Source
from credo.tables.base import Selection
from credo.tables.columns import Chunk, Labels, is_dates
from credo.terms.series import Series

_MANY_LEVELS = (
    10  # from here on a category is a set of units, such as firms, more than of treatments
)
_MOST_SERIES = 100  # with more, the sandwich by unit allows for any correlation within them

SINGLE_ROWS = "row"  # the name of the clusters, where each is one row

Coder = Callable[[Chunk], Indices]


class Factor(NamedTuple):
    levels: list[str]
    labels: Callable[[Chunk], Labels]

    def codes(self, chunk: Chunk) -> Indices:
        known = {level: at for at, level in enumerate(self.levels)}
        return categories.codes(self.labels(chunk), known, chunk, "")


def factors(encoding: Encoding) -> dict[str, Factor]:
    """The group terms' factors, the categories, and what tells curves or series apart."""
    found = {
        ":".join(group["factors"]): Factor(
            group["levels"], partial(encoding.group_labels, group["factors"])
        )
        for group in encoding.groups
        if not group["related"]  # its levels are not independent of each other
    }
    by_levels = {own["factor"]: getattr(own["term"], "labels", ()) for own in encoding.fields}
    for name in encoding.predictor_factors:
        state, by = encoding.states.get(name, {}), encoding.factor(name).by
        if "levels" in state:
            found.setdefault(name, Factor(state["levels"], partial(encoding.labels, name)))
        elif by and (levels := list(state.get("labels") or by_levels.get(name, ()))):
            labels = partial(encoding.factor(name).by_labels, scalings=encoding.scalings)
            found.setdefault(by.name, Factor(levels, labels))
    return found


def units(encoding: Encoding) -> dict[str, list[str]]:
    """The levels of each factor within which rows may depend on each other."""
    groups = {":".join(group["factors"]) for group in encoding.groups}
    return {
        name: factor.levels
        for name, factor in factors(encoding).items()
        if name in groups
        or (len(factor.levels) >= _MANY_LEVELS and not encoding.likelihood.unit_name)
    }


def unread_terms(encoding: Encoding) -> list[str]:
    """Those of a category with many levels, and the terms that stand for its reference level."""
    many = {
        n for n, state in encoding.states.items() if len(state.get("levels", ())) >= _MANY_LEVELS
    }
    many -= {name for name in many if encoding.column_of(name) in encoding.columns_of(VISIT)}
    many |= {
        name
        for name in encoding.states
        if encoding.column_of(name) in encoding.columns_of("clusters")
    }
    found = []
    for prefix, part in encoding.parts.items():
        factors = {
            term: {name for block in own for name, _ in block} for term, own in part.terms.items()
        }
        nuisance = [own for own in factors.values() if own & many]
        found += [
            prefix + term for term, own in factors.items() if any(own <= each for each in nuisance)
        ]
    return found


def _differs(name: str, value: float, chunk: Chunk) -> Indices:
    return np.asarray(chunk.numbers(chunk.columns[name], name) != value, np.intp)


def _series_candidates(encoding: Encoding, first: Chunk) -> dict[str, tuple[int, Coder]]:
    """The factors, and the columns of two values, with their numbers of levels."""
    found: dict[str, tuple[int, Coder]]
    found = {name: (len(own.levels), own.codes) for name, own in factors(encoding).items()}
    for name in (
        name for own in encoding.predictor_factors for name in encoding.factor(own).columns
    ):
        column = first.columns[name]
        if isinstance(column, Labels) and column.order != "boolean":
            continue
        if len(values := np.unique(first.numbers(column, name))) == 2:
            found.setdefault(name, (2, partial(_differs, name, values[0])))
    return found


def _cells(encoding: Encoding, time: Time, series: Coder | None, chunk: Chunk) -> Indices:
    places = time.places(encoding, chunk)
    return places if series is None else series(chunk) * len(time.values) + places


def _ways_along(
    encoding: Encoding, time: Time, rows: Selection, first: Chunk
) -> Iterable[tuple[Times, Coder]]:
    """All rows of a time added up; and if there are several, the series that they belong to."""
    length, name = len(time.values), time.variable.name
    spaced = not encoding.fields and steps.are_even(time.values, is_dates(first.columns.get(name)))
    yield Times(name, "", 1, length, spaced), partial(_cells, encoding, time, None)
    most = min(1.5 * time.rows, _MOST_SERIES, 4 * times.MOST_TIMES / length)
    ways = [
        (Times(name, by, levels, length, spaced), partial(_cells, encoding, time, coder))
        for by, (levels, coder) in (
            _series_candidates(encoding, first) if most >= 2 else {}
        ).items()
        if 1 < levels <= most
    ]

    def counts(chunk: Chunk) -> tuple[Indices, ...]:
        return tuple(
            np.bincount(coder(chunk), minlength=own.series * length) for own, coder in ways
        )

    filled = list(map(np.count_nonzero, rows.reduce(counts))) if ways else [0]
    if max(filled) > 1.3 * length:  # else the factor changes with the time, as a step does
        yield ways[int(np.argmax(filled))]


def _named_clusters(encoding: Encoding, rows: Selection) -> dict[str, Factor]:
    name = encoding.extras["clusters"][0]
    labels = partial(encoding.role_labels, "clusters")
    levels = rows.reduce(lambda chunk: Tally.of(labels(chunk))).levels
    if len(levels) < 2:
        raise CredoError(
            f"robust needs at least two clusters, and {name!r} has only one. Name another column, "
            "or give robust=True for independent rows."
        )
    return {name: Factor(levels, labels)}


def _coded(encoding: Encoding, coders: list[Coder], rows: Rows | None, chunk: Chunk) -> Rows:
    rows = encoding.rows(chunk, training=True) if rows is None else rows
    return replace(rows, clusters=np.column_stack([coder(chunk) for coder in coders]))


def _series_of(encoding: Encoding) -> Iterable[tuple[Expression, Series]]:
    pairs = ((encoding.factor(own["factor"]).by, own["term"]) for own in encoding.fields)
    return ((by, term) for by, term in pairs if by and isinstance(term, Series))


def own_unit(encoding: Encoding) -> str:
    """Return the name of what is independent, where a unit of the likelihood has several rows."""
    if encoding.options.strata:
        return SINGLE_ROWS
    return encoding.extras[STRATA if STRATA in encoding.extras else SUBJECT][0]


def _with_own_units(
    encoding: Encoding, chunk: Chunk, rows: Rows, chosen: dict[str, Factor]
) -> tuple[Dependence, Source]:
    """In a stratum with many events, each row's score is as good as independent of the others'."""
    codes, are_named = (
        {name: own.codes(chunk) for name, own in chosen.items()},
        "clusters" in encoding.extras,
    )
    if not are_named:
        own = np.asarray(rows.units)
        own = np.where(own < len(encoding.options.strata), -1 - np.arange(len(rows)), own)
        codes = {own_unit(encoding): pd.factorize(own)[0]} | codes
    counts = {name: int(own.max()) + 1 for name, own in codes.items()}
    coded = replace(rows, clusters=np.column_stack(list(codes.values())))
    coded.cache.update(rows.cache)  # so that the risk sets are not sorted again
    return Dependence(counts, are_named=are_named), coded


def find(
    encoding: Encoding, rows: Selection, source: Source, checked: bool
) -> tuple[Dependence, Source]:
    """Return it, and the rows with their codes. Unless `checked`, only named clusters count."""
    known, ways = factors(encoding), list[tuple[Times, Coder]]()
    named = _named_clusters(encoding, rows) if "clusters" in encoding.extras else {}
    groups = [":".join(g["factors"]) for g in encoding.groups if named and not g["related"]]
    names = units(encoding) if checked else groups
    chosen = named | {name: known[name] for name in names}
    if encoding.likelihood.unit_name and isinstance(source, Rows):
        return _with_own_units(encoding, rows.whole(), source, chosen)
    if checked:
        first = next(chunk for chunk in rows.chunks() if chunk.length)
        found = times.find(encoding, rows, first)
        ways = [way for time in found for way in _ways_along(encoding, time, rows, first)]
    dependence = Dependence(
        {name: len(own.levels) for name, own in chosen.items()},
        tuple(own for own, _ in ways),
        {
            (term.name, by.name): term.series_of_coefficients
            for by, term in _series_of(encoding)
            if checked
        },
    )
    if not (coders := [*(own.codes for own in chosen.values()), *(coder for _, coder in ways)]):
        return dependence, source
    encoded = source if isinstance(source, Rows) else None
    return dependence, rows.as_source(partial(_coded, encoding, coders, encoded))
