"""Scorers for scikit-learn's cross-validation. They take credo's estimators, also in pipelines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from credo.design.rows import Rows
from credo.distributions.base import check_level
from credo.errors import CredoError
from credo.estimators.base import Estimator
from credo.estimators.inputs import present
from credo.model.fitted import Model
from credo.model.predict import log_densities, predictive


def _held_out(estimator: Any, X: Any, y: Any, extras: dict[str, Any]) -> tuple[Model, Rows]:
    while isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    if not isinstance(estimator, Estimator):
        raise CredoError(f"This scorer needs a credo estimator, not a {type(estimator).__name__}.")
    rows = estimator._training_rows(X, y, present(**extras))
    if not isinstance(rows, Rows):
        raise CredoError("Scorers need rows in memory: compute X and y first.")
    return estimator._model, rows


def log_density_scorer(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, **extras: Any
) -> float:
    """The mean log predictive density: `scoring=credo.log_density_scorer`."""
    model, rows = _held_out(estimator, X, y, extras | {"sample_weight": sample_weight})
    return float(
        np.average(log_densities(model.spec, model.posteriors, rows), weights=rows.weights)
    )


def _coverage(
    level: float, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **extras: Any
) -> float:
    model, rows = _held_out(estimator, X, y, extras | {"sample_weight": sample_weight})
    if model.spec.family.predictors > 1:
        raise CredoError("Classes have no order, and so no intervals. Use log_density_scorer.")
    lower, upper = predictive(model.spec, model.posteriors, rows, "outcome").interval(level)
    inside = (lower <= rows.outcome) & (rows.outcome <= upper)
    return float(np.average(inside, axis=0, weights=rows.weights).mean())


def coverage_scorer(level: float = 0.95) -> Callable[..., float]:
    """The share of outcomes inside their interval: `scoring=credo.coverage_scorer(0.9)`.

    The ideal is `level`, not 1, so report it; do not search for its maximum.
    """
    return partial(_coverage, check_level(level))
