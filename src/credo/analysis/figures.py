"""The numbers behind each kind of plot."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from credo.analysis import checks, parameters
from credo.analysis.columns import meanings, own_spelling, predictor_columns
from credo.analysis.curves import Curves, outcome_label, outcome_name
from credo.analysis.description import without_lines
from credo.analysis.holes_figure import holes_figure
from credo.analysis.survival import hazards_figure, survival_figure
from credo.checks.calibration import chances_and_events, plotted_rows, quantile_residuals
from credo.checks.hazards import trends
from credo.checks.replication import Replication
from credo.errors import CredoError, listing
from credo.formula.encoding import Encoding
from credo.formula.expressions import Expression
from credo.formula.missing import complete_rows
from credo.model.intercepts import INTERCEPT
from credo.report import plots
from credo.tables.columns import Chunk, as_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from credo.analysis.fit import Fit

_PLOTS = (
    "coefficients",
    "groups",
    "effects",
    "calibration",
    "residuals",
    "predictive",
    "survival",
    "proportional_hazards",
    "missing",
)
MOST_CURVES = 12  # panels, which fill a page


def coefficients(fit: "Fit", level: float) -> "Figure":
    wide, narrow = (without_lines(fit._encoding, fit.summary(each)) for each in (level, 0.5))
    slopes = [name.rpartition(":")[2] != INTERCEPT for name in wide.index]
    shown = np.array(slopes) if any(slopes) else np.ones(len(wide), bool)
    return plots.coefficients(wide[shown], narrow[shown], level)


def group_tables(fit: "Fit", level: float) -> dict[str, pd.DataFrame]:
    """Return a table for each effect, with a row for each level."""
    table, tables, start = fit.group_effects(level), {}, 0
    for group in (fit._model.spec.groups[at] for at in parameters.groups_as_written(fit._fitted)):
        for effect in group.shown_effects:
            own, start = table.iloc[start : start + len(group.levels)], start + len(group.levels)
            tables[f"{effect}|{group.name}"] = own.set_axis(list(group.levels))
    return tables


def _surface_columns(encoding: Encoding) -> list[list[str]]:
    factors = (encoding.factor(name) for name in encoding.common_factors)
    pairs = ([Expression("", f.tree).columns, f.beside.columns] for f in factors if f.beside)
    return [x + z for x, z in pairs if len(x) == len(z) == 1 and x != z]


def _own_split(encoding: Encoding, chunk: Chunk, name: str) -> str | None:
    """The column whose few levels each have their own curve or series along this one."""
    for factor in map(encoding.factor, encoding.common_factors):
        if factor.by and factor.columns[0] == name and factor.by.name in chunk.columns:
            return (
                factor.by.name
                if len(as_labels(chunk.columns[factor.by.name]).names) <= len(plots.COLOURS)
                else None
            )
    return None


def curves(
    fit: "Fit", chunk: Chunk, level: float, column: str | None = None, by: str | None = None
) -> list[plots.Curve]:
    encoding = fit._encoding
    by = None if by is None else own_spelling(encoding, by, "by")
    mapped = {name for pair in _surface_columns(encoding) for name in pair}
    names = [n for n in predictor_columns(encoding) if n != by and (by or n not in mapped)][
        :MOST_CURVES
    ]
    if column is not None:
        names = [own_spelling(encoding, column, "column")]
    if by in names:
        raise CredoError(f"{by!r} is both column and by. Split the curve by another column.")
    drawn = Curves(fit._fitted.answering, encoding, chunk, level)
    splits = [by or _own_split(encoding, chunk, name) for name in names]
    return [
        drawn.along(name, split, meanings(encoding, "typical", [name, split or ""]))
        for name, split in zip(names, splits, strict=True)
    ]


def surfaces(fit: "Fit", chunk: Chunk, level: float) -> list[plots.Surface]:
    pairs, ways = _surface_columns(fit._encoding), meanings(fit._encoding, "typical")
    return [
        Curves(fit._fitted.answering, fit._encoding, chunk, level).surface(pair, ways)
        for pair in pairs
    ]


def left_out(fit: "Fit", chunk: Chunk, kind: str) -> "Figure":
    model, encoding = fit._model, fit._encoding
    if kind == "residuals" and model.spec.classes:
        raise CredoError(
            "Classes have no mean to plot residuals against. Use plot('calibration', data)."
        )
    rows = plotted_rows(model, encoding.rows(chunk, training=True))
    if kind == "calibration" and encoding.classes:
        return plots.class_calibration(*chances_and_events(model, rows))
    means, scores = quantile_residuals(model, rows)
    if kind == "calibration":
        return plots.interval_calibration(scores)
    return plots.residuals(means, scores, outcome_name(encoding))


def replicated(fit: "Fit", found: Replication, level: float) -> "Figure":
    if fit._encoding.classes:
        return plots.replicated_shares(checks.replication_table(fit._fitted, found, level), level)
    return plots.replicated_outcomes(found.outcomes, outcome_name(fit._encoding))


def figure(
    fit: "Fit", kind: str, data: Any, column: str | None, by: str | None, level: float
) -> "Figure":
    encoding = fit._encoding
    if kind not in _PLOTS:
        raise CredoError(f"Unknown plot {kind!r}. Use one of {listing(_PLOTS)}.")
    if kind != "effects" and (column, None if kind == "survival" else by) != (None, None):
        raise CredoError(f"column and by belong to the effects plot, not to {kind!r}.")
    if kind == "coefficients":
        return coefficients(fit, level)
    if kind == "groups":
        return plots.forest(group_tables(fit, level), level)
    if data is None:
        raise CredoError(f"The {kind} plot needs the table: plot({kind!r}, data).")
    if kind == "missing":
        return holes_figure(fit._fitted, data)
    if kind in ("proportional_hazards", "calibration", "residuals"):
        fit = fit._on_one_table(data)
    wanted, seen = encoding.wanted(kind != "effects", noise=False), encoding.wanted(training=True)
    if not (chunk := complete_rows(fit._fitted.select(data, wanted, seen.names).whole())).length:
        raise CredoError("There are no complete rows to plot.")
    if kind == "survival":
        by = None if by is None else own_spelling(encoding, by, "by")
        return survival_figure(fit._fitted.answering, encoding, chunk, by, level)
    if kind == "proportional_hazards":
        changes = trends(fit._model, encoding.rows(chunk, training=True))
        return hazards_figure(fit._model, encoding, changes, level)
    if kind == "predictive":
        return replicated(fit, checks.replication(fit._fitted, chunk), level)
    if kind != "effects":
        return left_out(fit, chunk, kind)
    maps = surfaces(fit, chunk, level) if (column, by) == (None, None) else []
    if not (found := curves(fit, chunk, level, column, by)) and not maps:
        raise CredoError("The formula has no columns whose effects could be drawn.")
    return plots.effects(found, outcome_label(encoding), maps)
