"""Survival curves: for each row, and averaged over rows beside the data's own estimate."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from credo.analysis.columns import meanings
from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.fitted import Model
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.limits import require_memory
from credo.posterior.base import Distribution, check_level
from credo.questions import predict
from credo.report import plots
from credo.rows.sources import Rows
from credo.tables.columns import Chunk, as_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The times, rows and draws of a plotted curve, enough for its band to look smooth.
_TIMES, _ROWS, _DRAWS = 60, 300, 1000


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


def _kaplan_meier(rows: Rows) -> tuple[Array, Array] | None:
    if (
        rows.y is None
        or not np.array_equal(rows.repeats, rows.repeats.round())
        or rows.weight > 1e6
    ):
        return None
    from scipy import stats  # slow to import

    sides = np.zeros(len(rows)) if rows.censoring is None else rows.censoring
    if (sides < 0).any():
        return None
    y, censored = (
        np.repeat(values, rows.repeats.astype(np.intp)) for values in (rows.y, sides > 0)
    )
    curve = stats.ecdf(stats.CensoredData.right_censored(y, censored)).sf
    return np.append(0.0, curve.quantiles), np.append(1.0, curve.probabilities)


def survival_figure(
    model: Model, encoding: Encoding, chunk: Chunk, by: str | None, level: float
) -> "Figure":
    """A curve for the rows of each level of `by`."""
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
    lines, tails = [], 0.5 + np.array([-0.5, 0.5]) * check_level(level)
    for label, chosen in splits.items():
        own = rows[np.flatnonzero(chosen & (rows.repeats > 0))]
        few = own[random.permutation(len(own))[:_ROWS]]
        drawn = predict.survival(model.spec, model.posteriors[0], few, times).sample(_DRAWS, random)
        means = np.average(drawn, 1, few.repeats)
        lower, upper = np.quantile(means, tails, axis=0)
        lines.append(plots.Line(label, means.mean(axis=0), lower, upper, _kaplan_meier(own)))
    return plots.survival(times, lines, expression(*encoding.outcome).name)
