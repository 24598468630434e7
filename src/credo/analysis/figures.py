"""The numbers behind each kind of plot."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from credo.analysis.effects import effect_curves, outcome_label
from credo.assessment.calibration import chances_and_events, quantile_residuals
from credo.errors import CredoError, listing
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.model.fitted import Model
from credo.model.specification import INTERCEPT
from credo.report import plots
from credo.tables.base import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTS = ("coefficients", "effects", "calibration", "residuals")
MOST_CURVES = 12


def figure(
    kind: str,
    model: Model,
    encoding: Encoding,
    summary: Callable[[float], pd.DataFrame],
    rows: Selection | None,
    level: float = 0.95,
) -> "Figure":
    if kind not in _PLOTS:
        raise CredoError(f"Unknown plot {kind!r}. Use one of {listing(_PLOTS)}.")
    if kind == "coefficients":
        wide, narrow = summary(level), summary(0.5)
        slopes = [name.rpartition(":")[2] != INTERCEPT for name in wide.index]
        shown = np.array(slopes) if any(slopes) else np.ones(len(wide), bool)
        return plots.coefficients(wide[shown], narrow[shown], level)
    if rows is None:
        raise CredoError(f"The {kind} plot needs the table: plot({kind!r}, data).")
    if not (chunk := rows.whole()).length:
        raise CredoError("There are no complete rows to plot.")
    if kind == "effects":
        curves = effect_curves(model, encoding, chunk, MOST_CURVES, level)
        if not curves:
            raise CredoError("The formula has no columns whose effects could be drawn.")
        return plots.effects(curves, outcome_label(encoding))
    training = encoding.rows(chunk, training=True)
    if kind == "calibration" and encoding.classes:
        return plots.class_calibration(*chances_and_events(model, training))
    means, scores = quantile_residuals(model, training)
    if kind == "calibration":
        return plots.interval_calibration(scores)
    return plots.residuals(means, scores, expression(*encoding.outcome).name)
