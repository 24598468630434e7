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
    """Score held-out rows. Use it as `scoring=credo.log_density_scorer`.

    Parameters
    ----------
    estimator
        A fitted credo estimator, or a pipeline that ends in one.
    X, y, sample_weight, **extras
        The rows, with any `offset` and `trials`.

    Returns
    -------
    The mean log predictive density. Higher is better.

    Examples
    --------
    >>> import credo
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
    >>> model = credo.BayesianLinearRegression().fit(X, y)
    >>> credo.log_density_scorer(model, X, y) > 0
    True
    """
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
    """Make a scorer of the share of outcomes that lie inside their interval.

    The ideal is `level`, not 1, so report it; do not search for its maximum.

    Parameters
    ----------
    level
        The probability that each interval holds.

    Returns
    -------
    A function for scikit-learn's `scoring=`.

    Examples
    --------
    >>> import credo
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
    >>> model = credo.BayesianLinearRegression().fit(X, y)
    >>> credo.coverage_scorer(0.99)(model, X, y)
    1.0
    """
    return partial(_coverage, check_level(level))
