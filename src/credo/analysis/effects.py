"""What the model expects when one column is set to chosen values."""

from dataclasses import replace
from typing import Any

import numpy as np

from credo.arrays import Array, floats
from credo.errors import CredoError, listing, nearest
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.model import derived
from credo.model.fitted import Model
from credo.model.predict import predictive
from credo.report.plots import Curve
from credo.tables.columns import Chunk, Labels, as_labels, label_of

_CURVE_POINTS, _MOST_LEVELS_DRAWN = 80, 25


def _with_value(chunk: Chunk, name: str, value: Any) -> Chunk:
    if isinstance(value, str):
        return replace(
            chunk, columns=chunk.columns | {name: Labels(np.zeros(chunk.length, np.intp), (value,))}
        )
    return replace(chunk, columns=chunk.columns | {name: np.full(chunk.length, float(value))})


def predictor_columns(encoding: Encoding) -> list[str]:
    names = [name for term in encoding.terms.values() for block in term for name, _ in block]
    factors = (encoding.factor(name) for name in (*names, *encoding.smooths))
    return list(dict.fromkeys(column for factor in factors for column in factor.columns))


def _levels_of(encoding: Encoding, chunk: Chunk, name: str) -> list[str] | None:
    """A column's levels, the reference first; None for a quantity."""
    for factor, state in encoding.states.items():
        if "levels" in state and getattr(encoding.factor(factor).tree, "id", None) == name:
            first = [state["base"]] * (state["contrast"] == "T")
            return list(dict.fromkeys([*first, *state["levels"]]))
    column = chunk.columns[name]
    return Tally.of(column).levels if isinstance(column, Labels) else None


def effect_rows(
    model: Model, encoding: Encoding, chunk: Chunk, name: str, low: Any, high: Any, level: float
) -> tuple[list[str], Array]:
    known = encoding.wanted(training=False, noise=False).names
    if name not in known:
        raise CredoError(
            f"The model does not use a column {name!r}.{nearest(name, known)} It uses "
            f"{listing(known)}."
        )
    if not chunk.length:
        raise CredoError("There are no complete rows to average over.")
    if (levels := _levels_of(encoding, chunk, name)) is not None:
        low = levels[0] if low is None else label_of(low)
        highs: list[Any] = [v for v in levels if v != low] if high is None else [label_of(high)]
    else:
        values = chunk.numbers(chunk.columns[name], name)
        ends = np.quantile(values, [0.25, 0.75])
        if ends[0] == ends[1] or len(np.unique(values)) <= 2:
            ends = np.quantile(values, [0, 1])
        low, highs = ends[0] if low is None else low, [ends[1] if high is None else high]
    weights = encoding.extra("weights", chunk)
    before = replace(encoding.rows(_with_value(chunk, name, low), False), weights=weights)
    names, rows = [], []
    for value in highs:
        shown = [v if isinstance(v, str) else f"{v:.6g}" for v in (low, value)]
        change = f"{name}: {shown[0]} to {shown[1]}"
        names += [f"{label}:{change}" for label in model.spec.outcomes] or [change]
        after = encoding.rows(_with_value(chunk, name, value), False)
        rows.append(derived.average_change(model, before, after, level))
    return names, np.concatenate(rows)


def _typical_row(encoding: Encoding, chunk: Chunk) -> Chunk:
    """Each column at its median or its commonest level."""
    row = chunk[np.zeros(1, np.intp)]
    for name, column in chunk.columns.items():
        if _levels_of(encoding, chunk, name) is None:
            row = _with_value(row, name, np.quantile(floats(column), 0.5, method="nearest"))
        else:
            row = _with_value(row, name, Tally.of(as_labels(column)).counts.most_common(1)[0][0])
    return row


def effect_curves(
    model: Model, encoding: Encoding, chunk: Chunk, most: int, level: float
) -> list[Curve]:
    """The expected outcome along each column, for a typical row of a typical group."""
    typical, curves = _typical_row(encoding, chunk), []
    for name in predictor_columns(encoding)[:most]:
        levels = _levels_of(encoding, chunk, name)
        positions: Any
        if levels is None:
            distinct = np.unique(floats(chunk.columns[name]))
            positions = np.linspace(distinct[0], distinct[-1], _CURVE_POINTS)
            column: Any = distinct if len(distinct) <= 2 else positions
            positions = [label_of(value) for value in distinct] if len(distinct) <= 2 else positions
        else:
            positions = levels[:_MOST_LEVELS_DRAWN]
            column = Labels(np.arange(len(positions)), tuple(positions))
        grid = typical[np.zeros(len(column), np.intp)]
        rows = encoding.rows(replace(grid, columns=grid.columns | {name: column}), False)
        rows = replace(
            rows, groups=tuple(replace(g, values=0 * g.values) for g in rows.groups), trials=None
        )
        expected = predictive(model.spec, model.posteriors, rows, "mean")
        curves.append(
            Curve(name, positions, expected.mean(), *expected.interval(level), model.spec.outcomes)
        )
    return curves


def outcome_label(encoding: Encoding) -> str:
    name = expression(*encoding.outcome).name
    if len(encoding.classes) > 2 or "trials" in encoding.extras:
        return "probability"
    return f"P({name} = {encoding.classes[1]})" if encoding.classes else name
