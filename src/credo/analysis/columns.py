"""The columns of a table as a fitted formula sees them: their levels, and setting their values."""

import ast
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from credo.arrays import Array, floats
from credo.errors import CredoError, listing, nearest
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import CALENDAR, STRATA, Expression, called_name
from credo.tables.columns import Chunk, Column, Labels, as_labels, is_dates
from credo.terms.map import Map

_MEANINGS = ("population", "fitted", "typical")
_STEPPED = ("floor", "ceil", "round", "sign", "where", *CALENDAR)


def columns_in(encoding: Encoding, factors: Iterable[str]) -> list[str]:
    return list(
        dict.fromkeys(column for name in factors for column in encoding.factor(name).columns)
    )


def predictor_columns(encoding: Encoding) -> list[str]:
    """Those of the common terms."""
    return columns_in(encoding, encoding.common_factors)


def own_spelling(encoding: Encoding, name: Any, what: str) -> str:
    """The model's name for one of its columns."""
    known = encoding.wanted(training=False, noise=False).names
    alike = [own for own in known if own.casefold() == str(name).strip().casefold()]
    if not (isinstance(name, str) and name in known) and len(alike) != 1:
        raise CredoError(
            f"The model does not use a column {name!r}, which {what} names."
            f"{nearest(str(name), known)} It uses {listing(known)}."
        )
    return name if name in known else alike[0]


def meanings(encoding: Encoding, groups: str, named: Collection[str] = ()) -> list[str]:
    """What `groups` means for each term. One whose factors are all `named` stays fitted."""
    if not isinstance(groups, str) or groups not in _MEANINGS:
        raise CredoError(f"groups must be one of {listing(_MEANINGS)}, not {groups!r}.")
    terms = (columns_in(encoding, group["factors"]) for group in encoding.groups)
    return ["fitted" if set(columns) <= set(named) else groups for columns in terms]


def model_levels(encoding: Encoding, name: str) -> tuple[list[str], str] | None:
    """A column's levels and the reference among them, if the model lists them."""

    def is_column(factor: str) -> bool:
        return getattr(encoding.factor(factor).tree, "id", None) == name

    for factor, state in encoding.states.items():
        if "levels" in state and is_column(factor):
            return state["levels"], state["base"] if state["contrast"] == "T" else state["levels"][
                0
            ]
    if (strata := encoding.options.strata) and encoding.extras.get(STRATA) == (name, True):
        return list(strata), strata[0]
    for own in encoding.fields:
        if isinstance(own["term"], Map) and is_column(own["factor"]):
            return list(own["term"].labels), own["term"].labels[0]
    for factor, state in encoding.states.items():
        if state.get("labels") and (by := encoding.factor(factor).by) and by.name == name:
            return state["labels"], state["labels"][0]
    if name not in columns_in(encoding, encoding.predictor_factors):
        for group in encoding.groups:
            if len(group["factors"]) == 1 and is_column(group["factors"][0]):
                return group["levels"], group["levels"][0]
    return None


def levels_of(encoding: Encoding, chunk: Chunk, name: str) -> list[str] | None:
    """None for a quantity."""
    if known := model_levels(encoding, name):
        return known[0]
    grouping = columns_in(encoding, (f for group in encoding.groups for f in group["factors"]))
    grouping += encoding.columns_of(STRATA)
    only_groups = name in grouping and name not in columns_in(encoding, encoding.predictor_factors)
    column = chunk.columns.get(name)
    counted = is_dates(column) and not only_groups  # a factor of dates has been found above
    if column is not None and not counted and (isinstance(column, Labels) or only_groups):
        levels = Tally.of(as_labels(column, name)).levels
        return ["False", "True"] if getattr(column, "order", "") == "boolean" else levels
    return None


def has_steps(encoding: Encoding, name: str) -> bool:
    """Whether the formula jumps as this number changes."""
    factors = [f for f in map(encoding.factor, encoding.predictor_factors) if name in f.columns]
    return any(
        isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod)
        or (isinstance(node, ast.Call) and called_name(node.func) in _STEPPED)
        for factor in factors
        for node in ast.walk(factor.tree)
    ) or any(factor.expansion == "C" for factor in factors)


def column_of(values: list[Any], like: Column | None) -> Column:
    """Labels or numbers, held as the table holds that column."""
    if not isinstance(values[0], str):
        return floats(values)
    if isinstance(like, np.ndarray):
        with suppress(ValueError):
            return floats(list(map(float, values)))
    if getattr(like, "order", "") == "boolean" and set(values) <= {"False", "True"}:
        return Labels.of_truths(np.array(values) == "True")
    return Labels(np.arange(len(values)), tuple(values))


def is_time_of_series(encoding: Encoding, name: str) -> bool:
    return any(
        name in Expression(name, encoding.factor(own["factor"]).tree).columns
        for own in encoding.fields
    )


def with_days(encoding: Encoding, chunk: Chunk, kept: Collection[str] = ()) -> Chunk:
    """With the dates that the model counts in days as numbers, which can be averaged and set."""
    own = set(encoding.wanted(training=False, noise=False).names) - set(kept)
    dated = (
        n
        for n, c in chunk.columns.items()
        if n in own and is_dates(c) and not levels_of(encoding, chunk, n)
    )
    days = {name: chunk.numbers(chunk.columns[name], name) for name in dated}
    return replace(chunk, columns=chunk.columns | days)


def with_values(chunk: Chunk, values: dict[str, Any]) -> Chunk:
    """Return the chunk with these columns set to one value in every row."""
    first = np.zeros(chunk.length, np.intp)
    added = {name: column_of([v], chunk.columns.get(name))[first] for name, v in values.items()}
    return replace(chunk, columns=chunk.columns | added)


def row_weights(encoding: Encoding, chunk: Chunk) -> tuple[Array, list[str]]:
    """The fit's own weights times the trials, where the table has them, and their names."""
    weights = np.ones(chunk.length)
    used: list[str] = []
    for extra in ("weights", "trials"):
        if (values := encoding.extra(extra, chunk)) is not None:
            weights, used = weights * values, [*used, encoding.extras[extra][0]]
    return weights, used
