"""A fitted formula's predictions for a table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from credo.analysis.columns import meanings, predictor_columns
from credo.analysis.fitted_formula import FittedFormula, with_present
from credo.analysis.predictions import indexed_like, prediction_table, with_horizon
from credo.analysis.survival import checked_times, of_subjects, survival_table, with_extrapolation
from credo.analysis.unknown import admitted, report_unknown, with_forecasts
from credo.arrays import Array, Indices
from credo.errors import CredoError, DataWarning, listing, warn
from credo.fitted import no_rows
from credo.formula.encoding import Encoding
from credo.formula.expressions import STRATA, expression
from credo.formula.missing import complete_rows, incomplete, report_unpredicted
from credo.formula.roles import SUBJECT, VISIT
from credo.formula.units import refuse_repeated_visits
from credo.imputation.stored import Completions
from credo.posterior.base import Distribution
from credo.predictive.completed import Completed
from credo.predictive.gapped import Gapped
from credo.questions import predict
from credo.questions.derived import warn_of_skewed_levels
from credo.questions.prior_only import prior_as_posterior, with_proper_intercept
from credo.rows.sources import Rows
from credo.rows.units import whole_units
from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk, is_missing
from credo.tables.opening import open_table

# Stratified completions of a row, which give a limit to about 0.02 sd; and the rows of a block.
_COMPLETIONS, _INCOMPLETE_AT_ONCE = 128, 256


def needed(fit: FittedFormula, kind: str, groups: str) -> Wanted:
    encoding = fit.encoding
    if kind == "link":
        encoding = replace(
            encoding, extras={n: e for n, e in encoding.extras.items() if n != STRATA}
        )
    return encoding.wanted(False, kind == "outcome", meanings(encoding, groups))


def uses_outcomes(fit: FittedFormula, kind: str) -> bool:
    """Whether a prediction depends on those of the other rows in its subject or its matched set."""
    if fit.encoding.options.repeated:
        return kind == "outcome"
    return kind != "link" and fit.encoding.options.conditional and bool(fit.encoding.classes)


def _with_known_outcomes(encoding: Encoding, chunk: Chunk, rows: Rows) -> Rows:
    """An outcome that is not known is NaN. A matched set with such a row has one case."""
    columns, y = expression(*encoding.outcome).columns, np.full(chunk.length, np.nan)
    if set(columns) <= chunk.columns.keys():
        known = np.flatnonzero(~np.any([is_missing(chunk.columns[n]) for n in columns], axis=0))
        y[known] = encoding.outcomes(chunk[known]) if len(known) else []
    units = np.asarray(rows.units)
    if not encoding.options.repeated:
        is_open = np.bincount(units, np.isnan(y))[units] > 0
        y = np.where(is_open, ~pd.Index(units).duplicated(), y)
        weights = encoding.repeats(chunk)
        return replace(
            rows, y=y, weights=None if weights is None else np.where(is_open, 1, weights)
        )
    if encoding.has(SUBJECT, chunk):
        subjects, labels = encoding.role_labels(SUBJECT, chunk), encoding.units(chunk)[1]
        refuse_repeated_visits(subjects, encoding.role_labels(VISIT, chunk), chunk)
        lacking = {labels[at] for at in np.flatnonzero(np.bincount(units, ~np.isnan(y)) == 0)}
        if lacking := lacking & set(encoding.subjects):
            warn(
                DataWarning,
                f"The fit had outcomes for the subjects {listing(sorted(lacking))}, but it keeps "
                "no rows, and this table has none of those outcomes. They are predicted as new "
                "subjects. To use their other visits, add those rows with their outcomes.",
            )
    return replace(rows, y=y)


def wanted_of(fit: FittedFormula, table: Table, kind: str, groups: str) -> Wanted:
    wanted, encoding = needed(fit, kind, groups), fit.encoding
    outcome, trials = expression(*encoding.outcome).columns, encoding.columns_of("trials")
    if uses_outcomes(fit, kind):
        others = [*encoding.columns_of(SUBJECT), *encoding.columns_of("weights")]
        optional = [name for name in outcome if name not in wanted.names]
        wanted = replace(wanted, categories=encoding.label_columns, may_be_empty=optional)
        wanted = with_present(table, wanted, [*outcome, *others])
    if imputation := fit.imputation:
        known = imputation.wanted(encoding)
        helpful = [n for n in (*imputation.using, *encoding.label_columns) if n not in wanted.names]
        may_be_empty = [*wanted.may_be_empty, *imputation.columns, *helpful]
        wanted = replace(wanted, as_text=known.as_text, may_be_empty=may_be_empty)
        wanted = with_present(table, replace(wanted, categories=known.categories), helpful)
    if set(outcome) & set(trials):  # as in cbind(): rows without outcomes have one trial each
        unknown = set(trials) - set(predictor_columns(encoding))
        wanted = replace(wanted, names=[name for name in wanted.names if name not in unknown])
        wanted = with_present(table, wanted, trials)
    if kind != "outcome" or encoding.weight_kind != "precision":
        return wanted
    wanted = with_present(table, wanted, encoding.columns_of("weights"))
    if not set(encoding.columns_of("weights")) <= set(wanted.names):
        raise CredoError(
            "An outcome's noise depends on its precision weight, and the rows have none. Add "
            f'{encoding.extras["weights"][0]}, or predict their means with kind="mean".'
        )
    return wanted


def to_predict(fit: FittedFormula, data: Any, kind: str, groups: str) -> Selection:
    table = open_table(data, fit.options, needed(fit, kind, groups).names)
    selection = table.select(wanted_of(fit, table, kind, groups))
    return fit.together(selection) if uses_outcomes(fit, kind) else selection


def chunk_predictive(
    fit: FittedFormula,
    chunk: Chunk,
    kind: str,
    groups: str,
    unknown: str,
    prior: bool = False,
    times: Array | None = None,
    horizon: float | None = None,
) -> Distribution:
    model, encoding, present = fit.answering, fit.encoding, ~incomplete(chunk)[0]
    chunk, ways, posterior = (
        complete_rows(chunk),
        meanings(encoding, groups),
        model.posteriors[0],
    )
    if prior:
        rows = no_rows(model.spec)
        posterior = prior_as_posterior(model.spec, with_proper_intercept(model), rows)
    if kind != "outcome" and ("fitted" in ways or encoding.fields):
        warn_of_skewed_levels(posterior.level_error)
    filled = _with_any_values(fit, chunk)
    posterior, encoding, able = admitted(model, posterior, encoding, filled, unknown)
    if not able.all():
        chunk, filled, present[present] = chunk[kept := np.flatnonzero(able)], filled[kept], able
    posterior = with_forecasts(posterior, encoding, filled)
    rows = encoding.rows(filled, False, ways, forecasting=True)
    if together := uses_outcomes(fit, kind) and times is None:
        rows = _with_known_outcomes(encoding, filled, rows)

    spec = model.spec.up_to(horizon)

    def of(own: Rows) -> Distribution:
        if times is not None:
            return predict.survival(spec, posterior, own, times)
        if "population" in ways and kind in ("mean", "link"):
            return predict.population_mean(spec, posterior, own, kind)
        return predict.predictive(spec, [posterior], own, kind)

    found = fit.imputation and fit.imputation.completions(fit.encoding, chunk, _COMPLETIONS)
    inner = (
        _mixed(of, encoding, ways, rows, found, together) if found and found.columns else of(rows)
    )
    return inner if present.all() else Gapped(inner, np.flatnonzero(present), len(present))


def _with_any_values(fit: FittedFormula, chunk: Chunk) -> Chunk:
    return fit.imputation.with_any_values(fit.encoding, chunk) if fit.imputation else chunk


def _mixed(
    of: Callable[[Rows], Distribution],
    encoding: Encoding,
    ways: list[str],
    rows: Rows,
    completions: Completions,
    together: bool,
) -> Distribution:
    """If rows are predicted `together`, each completion has subjects or sets of its own."""
    units = np.asarray(rows.units) if together else np.arange(len(rows))

    def of_rows(numbers: Indices, chosen: Indices) -> Distribution:
        own = rows[np.tile(numbers, len(chosen))]
        own = encoding.with_predictors(own, completions.of(numbers, chosen), ways)
        if together:
            moves = np.arange(len(chosen)).repeat(len(numbers)) * (units.max() + 1)
            own = replace(own, units=own.units + moves).renumbered()
        return of(own)

    affected = np.flatnonzero(np.isin(units, units[completions.rows]))
    blocks = [affected[own] for own in whole_units(units[affected], _INCOMPLETE_AT_ONCE)]
    return Completed(of_rows, len(rows), blocks, completions.count)


def report_gaps(fit: FittedFormula, selection: Selection, unknown: str) -> None:
    report_unpredicted(selection, fit.missing)
    if fit.imputation:
        selection = selection.map(partial(_with_any_values, fit))
    report_unknown(fit.encoding, selection, unknown)


def whole_predictive(
    fit: FittedFormula,
    data: Any,
    kind: str,
    groups: str,
    unknown: str,
    prior: bool,
    horizon: float | None = None,
) -> Distribution:
    chunk = to_predict(fit, data, kind, groups).whole()
    report_gaps(fit, Selection.of(chunk), unknown)
    return chunk_predictive(fit, chunk, kind, groups, unknown, prior, horizon=horizon)


def predictions(
    fit: FittedFormula,
    data: Any,
    kind: str,
    level: float,
    groups: str,
    median: bool,
    unknown: str | None,
    horizon: float | None,
) -> pd.DataFrame:
    selection, way = to_predict(fit, data, kind, groups), fit.unknown(unknown)
    report_gaps(fit, selection, way)
    parts = [
        chunk_predictions(fit, c, kind, level, groups, median, way, horizon)
        for c in selection.chunks()
    ]
    table = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
    return with_horizon(indexed_like(table, data), fit.model.spec.horizon(kind, horizon))


def survival(
    fit: FittedFormula, data: Any, times: Any, level: float, groups: str, subject: str | None
) -> pd.DataFrame:
    at, way = checked_times(times), fit.unknown(None)
    if subject is not None:
        return with_extrapolation(of_subjects(fit, data, at, level, groups, subject), fit, at)
    chunk = to_predict(fit, data, "mean", groups).whole()
    report_gaps(fit, Selection.of(chunk), way)
    curves = chunk_predictive(fit, chunk, "mean", groups, way, times=at)
    index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(chunk.length)
    return with_extrapolation(survival_table(curves, index.to_flat_index(), at, level), fit, at)


def chunk_predictions(
    fit: FittedFormula,
    chunk: Chunk,
    kind: str,
    level: float,
    groups: str,
    median: bool,
    unknown: str,
    horizon: float | None,
) -> pd.DataFrame:
    predictive = partial(
        chunk_predictive, fit, chunk, groups=groups, unknown=unknown, horizon=horizon
    )
    return prediction_table(fit.encoding.classes, predictive, kind, level, median)
