"""A weighted mixture of fitted models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from credo.arrays import Array, floats
from credo.checks.comparable import Comparable, comparable
from credo.errors import CredoError, listing
from credo.posterior.base import Distribution
from credo.predictive.averaged import Averaged


class Average:
    """A mixture of models. Its methods take what the models' own do."""

    def __init__(self, models: list[Comparable], weights: Array) -> None:
        self._models, self._weights = models, weights

    def _horizon(self, kind: str, horizon: float | None) -> float | None:
        """Times can only be mixed if they stop at one horizon, so the earliest holds for all."""
        each = (model._model.spec.horizon(kind, horizon) for model in self._models)
        return min(filter(None, each), default=None)

    def predictive(
        self, X: Any, kind: str = "outcome", *, horizon: float | None = None, **row_arguments: Any
    ) -> Distribution:
        kinds = {model._model.spec.family.support.continuous for model in self._models}
        if kind == "outcome" and len(kinds) > 1:
            raise CredoError("Continuous and discrete outcomes cannot be mixed. Use kind='mean'.")
        row_arguments["horizon"] = self._horizon(kind, horizon) or horizon
        parts = [model._own_predictive(X, kind, **row_arguments) for model in self._models]
        return Averaged(parts, self._weights, kind == "outcome" and kinds == {False})

    def predict(self, X: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._models[0]._predict_with(self, X, *arguments, **keywords)

    def predict_proba(self, X: Any, **row_arguments: Any) -> Array:
        """Return the probabilities of averaged classifiers, with a column for each class."""
        chances = self.predictive(X, "mean", **row_arguments).mean()
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])


def average(models: Mapping[Any, Any] | Sequence[Any], weights: Any) -> Average:
    """Mix the predictions of fitted models.

    Parameters
    ----------
    models
        A dict by name, or a list.
    weights
        By name, as `compare`'s column is, or in the models' order.

    Returns
    -------
    A mixture with `predict`, `predictive` and, for classes, `predict_proba`.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fits = {formula: credo.fit(formula, data) for formula in ("y ~ x", "y ~ I(x > 3)")}
    >>> credo.average(fits, [0.8, 0.2]).predict({"x": [2]})["mean"].round().tolist()
    [2.0]
    """
    named = comparable(models if isinstance(models, Mapping) else dict(enumerate(models)))
    if isinstance(weights, Mapping | pd.Series) and isinstance(models, Mapping):
        if set(weights.keys()) != set(named):
            raise CredoError(f"weights must have the models' names: {listing(named)}.")
        weights = [weights[name] for name in named]
    elif isinstance(weights, pd.Series) and not weights.index.equals(pd.RangeIndex(len(named))):
        raise CredoError("The weights are by name, so give the models as a dict by name too.")
    shares = floats(weights)
    if shares.shape != (len(named),) or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise CredoError(f"weights must be {len(named)} numbers, none negative and not all zero.")
    used = [model for model, share in zip(named.values(), shares, strict=True) if share]
    return Average(used, shares[shares > 0] / shares.sum())
