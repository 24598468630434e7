"""Survival curves: for each row, and averaged over rows beside the data's own estimate."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from credo.analysis.answer import answer
from credo.analysis.columns import meanings
from credo.analysis.fitted_formula import FittedFormula
from credo.arrays import Array, floats
from credo.checks.hazards import Trends, kaplan_meier
from credo.errors import CredoError
from credo.families.outcomes import refuse_rows
from credo.fitted import Model
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.formula.missing import usable_rows
from credo.formula.roles import ENTRY
from credo.formula.units import numbered_units
from credo.limits import require_memory
from credo.posterior.base import Distribution, check_level
from credo.questions import predict
from credo.report import plots
from credo.rows.sources import Rows
from credo.rows.units import whole_units
from credo.tables.columns import Chunk, as_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The times, rows and draws of a plotted curve, enough for its band to look smooth.
_TIMES, _ROWS, _DRAWS = 60, 300, 1000
_PANELS = 12  # which fill a page


def checked_times(times: Any) -> Array:
    try:
        values = np.atleast_1d(floats(times))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        raise CredoError("times must be a number or a list of numbers, zero or more.")
    return values


def survival_table(curves: Distribution, index: Any, times: Array, level: float) -> pd.DataFrame:
    require_memory(
        8 * len(index) * len(times), "The survival curves", "Ask for fewer rows or times."
    )
    columns = {"mean": curves.mean(), "sd": curves.std()}
    columns["lower"], columns["upper"] = curves.interval(level)
    rows = pd.MultiIndex.from_product([index, times], names=["row", "time"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, rows)


def with_extrapolation(table: pd.DataFrame, fit: FittedFormula, times: Array) -> pd.DataFrame:
    """Add a sentence to the table if a Cox model was asked about times after its follow-up."""
    if times.max() <= (end := fit.encoding.options.last_time or np.inf):
        return table
    return answer(
        table,
        f"Follow-up ended at {end:.6g}. The chances for later times assume that the hazard keeps "
        "its last trend, and their intervals do not allow for a change in it.",
    )


def of_subjects(
    fit: FittedFormula, data: Any, times: Array, level: float, groups: str, subject: str
) -> pd.DataFrame:
    """Return a curve for each subject, which follows its rows from the first of their starts."""
    encoding, model, ways = fit.encoding, fit.answering, meanings(fit.encoding, groups)
    if ENTRY not in encoding.extras or not isinstance(subject, str):
        raise CredoError(
            "subject names the column that joins rows of Surv(start, stop, event). Leave it out "
            "for a curve for each row."
        )
    wanted, ends = encoding.wanted(False, False, ways), expression(*encoding.outcome).columns
    names = list(dict.fromkeys([*wanted.names, subject, *ends, *encoding.columns_of(ENTRY)]))
    wanted = replace(wanted, names=names, categories=[*wanted.categories, subject])
    chunk = usable_rows(fit.select(data, wanted), "error")[0].whole()
    codes, labels = numbered_units(as_labels(chunk.columns[subject], subject), (), chunk)
    order = np.lexsort((encoding.entries(chunk), codes))
    chunk, codes, tails = chunk[order], codes[order], _tails(level)
    entry, stop = encoding.entries(chunk), encoding.numbers(encoding.outcome, chunk)
    is_last, rule = np.diff(codes, append=-1) != 0, "The subject's next row starts before that."
    refuse_rows(~is_last & (stop > np.roll(entry, -1)), stop, "The stop", rule, chunk.where)
    rows = encoding.rows(chunk, False, ways)
    rows, parts = replace(rows, y=np.where(is_last, np.inf, stop), entry=entry), []
    for block in whole_units(codes, _ROWS // len(times)):
        curves = predict.survival(model.spec, model.posteriors[0], rows[block], times)
        by_row = curves._values(slice(None)).reshape(len(block), len(times), -1)
        own = np.multiply.reduceat(by_row, np.flatnonzero(np.diff(codes[block], prepend=-1)))
        parts.append(np.stack([own.mean(-1), own.std(-1), *np.quantile(own, tails, axis=-1)], -1))
    index = pd.MultiIndex.from_product([labels, times], names=[subject, "time"])
    return pd.DataFrame(np.vstack(parts).reshape(-1, 4), index, ["mean", "sd", "lower", "upper"])


def _tails(level: float) -> Array:
    return floats(0.5 + np.array([-0.5, 0.5]) * check_level(level))


def _steps(rows: Rows) -> tuple[Array, Array] | None:
    """Return the corners of the Kaplan-Meier estimate, if the rows have one."""
    if rows.censoring is not None and ((rows.censoring < 0).any() or rows.censoring.all()):
        return None
    times, lasting = kaplan_meier(rows)
    return np.r_[0.0, times, rows.outcome.max()], np.r_[1.0, lasting, lasting[-1]]


def hazards_table(model: Model, found: Trends, level: float) -> pd.DataFrame:
    scores = found.changes / found.sds
    ends = found.changes + np.outer(ndtri(_tails(level)), found.sds)
    columns = {"change": found.changes, "sd": found.sds, "lower": ends[0], "upper": ends[1]}
    table = pd.DataFrame(columns, pd.Index(model.spec.columns, name="name"))
    return answer(
        table.assign(p_value=2 * ndtr(-np.abs(scores))),
        "This is how much each log hazard ratio changes from the first event to the last, with a "
        f"{100 * level:g}% interval. If the interval excludes zero, the hazards are not "
        "proportional, and the coefficient in summary() is an average over time.",
    )


def hazards_figure(model: Model, encoding: Encoding, found: Trends, level: float) -> "Figure":
    shown = np.sort(np.argsort(-np.abs(found.changes / found.sds))[:_PANELS])
    halves = ndtri(_tails(level)[1]) * found.departure_sds
    panels = {model.spec.columns[at]: (found.departures[:, at], halves[:, at]) for at in shown}
    return plots.departures(found.times, panels, expression(*encoding.outcome).name)


def survival_figure(
    model: Model, encoding: Encoding, chunk: Chunk, by: str | None, level: float
) -> "Figure":
    """A curve for the rows of each level of `by`."""
    model.spec.family.require_outcomes()
    rows, random = (
        encoding.rows(chunk, True, meanings(encoding, "fitted")),
        np.random.default_rng(0),
    )
    times, splits = np.linspace(0, rows.outcome.max(), _TIMES), {"": np.ones(len(rows), bool)}
    if by is not None:
        labels = as_labels(chunk.columns[by], by)
        if len(levels := Tally.of(labels).levels) > len(plots.COLOURS):
            raise CredoError(
                f"{by!r} has {len(levels):,} values, and the plot has room for "
                f"{len(plots.COLOURS)}. Split by a column with fewer, or use survival()."
            )
        splits = {f"{by}={v}": labels.codes == labels.names.index(v) for v in levels}
    lines, tails = [], _tails(level)
    for label, chosen in splits.items():
        own = rows[np.flatnonzero(chosen & (rows.repeats > 0))]
        few = own.as_spells()
        few = replace(few[random.permutation(len(few))[:_ROWS]], y=None, entry=None)
        drawn = predict.survival(model.spec, model.posteriors[0], few, times).sample(_DRAWS, random)
        means = np.average(drawn, 1, few.repeats)
        lower, upper = np.quantile(means, tails, axis=0)
        lines.append(plots.Line(label, means.mean(axis=0), lower, upper, _steps(own)))
    return plots.survival(times, lines, expression(*encoding.outcome).name)
