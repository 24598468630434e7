"""Where a table's holes are, and what was imputed in them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from credo.analysis.fitted_formula import FittedFormula
from credo.errors import CredoError
from credo.report import holes
from credo.tables.columns import label_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COPIES = 20  # whose imputed values together give a smooth histogram


def holes_figure(fit: FittedFormula, data: Any) -> "Figure":
    if not (fit.imputation and fit.imputation.holes):
        raise CredoError("This fit imputed nothing. Fit a table with holes, with missing='impute'.")
    chunk, found = fit.completions(data, fit.encoding.wanted(training=True), (), _COPIES)
    if not found.columns:
        raise CredoError("These rows have no missing predictors. Give the table that was fitted.")
    is_empty, columns = pd.DataFrame(index=range(chunk.length)), []
    for covariate, _, imputed in sorted(found.columns, key=lambda own: -len(own[1])):
        is_empty[covariate.name] = np.isnan(values := covariate.read(chunk))
        names = (
            [] if covariate.scale else covariate.labels or list(map(label_of, covariate.classes))
        )
        seen, imputed = values[~np.isnan(values)], imputed.ravel()
        if names and not covariate.labels:
            seen, imputed = (covariate.class_of(own).astype(float) for own in (seen, imputed))
        columns.append(holes.Column(covariate.name, seen, imputed, list(names)))
    return holes.figure(is_empty.value_counts(), columns)
