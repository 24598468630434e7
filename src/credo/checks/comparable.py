"""What `compare` and `average` ask of a model. The estimators and `Fit` provide it."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Protocol

from credo.errors import CredoError
from credo.fitted import Model
from credo.frames import own_columns
from credo.posterior.base import Distribution
from credo.rows.sources import Source


class Comparable(Protocol):
    @property
    def _model(self) -> Model: ...

    def _outcome_identity(self) -> str:
        """Words for the outcome, which are the same for all models of it."""

    def _compared_rows(self, *data: Any, **row_arguments: Any) -> tuple[Source, Any]:
        """The training rows, and a mask of those that were dropped from the data."""

    def _own_predictive(self, data: Any, kind: str, **row_arguments: Any) -> Distribution:
        """The predictive, from data that may hold other models' columns too."""

    def _predict_with(self, mixture: Any, data: Any, *arguments: Any, **keywords: Any) -> Any:
        """What this model's `predict` would return, from the mixture's predictives."""


def unwrapped(model: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The estimator at the end of fitted pipelines and searches, and what they do to X."""
    steps = []
    while hasattr(model, "steps") or hasattr(model, "best_estimator_"):
        if hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            steps += [model[:-1]] if len(model) > 1 else []
            model = model[-1]
    return model, lambda X: reduce(lambda features, step: step.transform(features), steps, X)


class _Piped:
    """A pipeline, as a `Comparable`."""

    def __init__(self, model: Any) -> None:
        self._last, self._transform = unwrapped(model)
        self._names = getattr(model, "feature_names_in_", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_last"), name)

    def _features(self, X: Any) -> Any:
        return self._transform(own_columns(X, self._names))

    def _compared_rows(self, X: Any, *data: Any, **row_arguments: Any) -> Any:
        return self._last._compared_rows(self._features(X), *data, **row_arguments)

    def _own_predictive(self, X: Any, kind: str, **row_arguments: Any) -> Any:
        return self._last._own_predictive(self._features(X), kind, **row_arguments)


def comparable(given: Mapping[Any, Any]) -> dict[Any, Comparable]:
    """The models, if they are fitted to one outcome."""
    if not given:
        raise CredoError("There are no models. Give a dict of fitted models, by name.")
    models: dict[Any, Any] = {}
    for name, model in given.items():
        last = unwrapped(model)[0]
        if not hasattr(last, "_model"):
            raise CredoError(f"{name!r} is not a fitted credo model. Fit it first.")
        models[name] = model if last is model else _Piped(model)
    (first, one), *others = models.items()
    for name, other in others:
        if other._outcome_identity() != one._outcome_identity():
            raise CredoError(
                f"{first!r} and {name!r} model different outcomes: {one._outcome_identity()} and "
                f"{other._outcome_identity()}. Only models of one outcome can be set side by side."
            )
    return models
