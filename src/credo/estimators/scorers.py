"""Scorers for scikit-learn. They take credo's estimators, also in pipelines and searches."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from credo.arrays import Array, floats
from credo.checks.comparable import unwrapped
from credo.errors import CredoError, listing
from credo.estimators import learning
from credo.estimators.base import Estimator
from credo.estimators.inputs import present
from credo.fitted import Model
from credo.posterior.base import check_level
from credo.questions.predict import log_densities, predictive
from credo.rows.sources import Rows


class Scorer:
    """The weighted mean of a score for each row. It asks scikit-learn for all that rows carry."""

    def __init__(self, name: str, of_rows: Callable[[Model, Rows], Array]) -> None:
        self.__name__, self._of_rows = name, of_rows
        self._requests: dict[str, Any] = dict.fromkeys(("sample_weight", "offset", "trials"), True)

    def __repr__(self) -> str:
        return self.__name__

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **extras: Any
    ) -> float:
        estimator, transform = unwrapped(estimator)
        if not isinstance(estimator, Estimator):
            kind = type(estimator).__name__
            raise CredoError(f"This scorer needs a credo estimator, not a {kind}.")
        given = present(sample_weight=sample_weight, **extras)
        rows = learning.training_rows(estimator, transform(X), y, given, held_out=True)
        if not isinstance(rows, Rows):
            raise CredoError("Scorers need rows in memory: compute X and y first.")
        return float(
            np.average(self._of_rows(estimator._model.widened, rows), weights=rows.weights)
        )

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=repr(self))
        for name, alias in self._requests.items():
            request.score.add_request(param=name, alias=alias)
        return request

    def set_score_request(self, **aliases: Any) -> Self:
        """As for scikit-learn's scorers. The shared `log_density_scorer` returns a changed copy."""
        if unknown := aliases.keys() - self._requests.keys():
            raise CredoError(f"A scorer takes {listing(self._requests)}, not {listing(unknown)}.")
        scorer = copy.copy(self) if self is log_density_scorer else self
        scorer._requests = self._requests | aliases
        return scorer

    def _accept_sample_weight(self) -> bool:
        """Without routing, a search asks this of each scorer in a dict."""
        return True


def _log_densities(model: Model, rows: Rows) -> Array:
    return log_densities(model.spec, model.posteriors, rows)


log_density_scorer = Scorer("log_density_scorer", _log_densities)
log_density_scorer.__doc__ = """Score held-out rows. Use it as `scoring=credo.log_density_scorer`.

    Parameters
    ----------
    estimator
        A fitted credo estimator, or a pipeline or a search that ends in one.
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


def _covered(level: float, model: Model, rows: Rows) -> Array:
    if model.spec.family.predictors > 1:
        raise CredoError("Classes have no order, and so no intervals. Use log_density_scorer.")
    lower, upper = predictive(model.spec, model.posteriors, rows, "outcome").interval(level)
    inside = (lower <= rows.outcome) & (rows.outcome <= upper)
    return floats(inside.reshape(len(rows), -1).mean(axis=1))


def coverage_scorer(level: float = 0.95) -> Scorer:
    """Make a scorer of the share of outcomes that lie inside their interval.

    The ideal is `level`, not 1, so report it; do not search for its maximum.

    Parameters
    ----------
    level
        The probability that each interval holds.

    Returns
    -------
    A scorer for scikit-learn's `scoring=`.

    Examples
    --------
    >>> import credo
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
    >>> model = credo.BayesianLinearRegression().fit(X, y)
    >>> credo.coverage_scorer(0.99)(model, X, y)
    1.0
    """
    return Scorer(f"coverage_scorer({level})", partial(_covered, check_level(level)))
