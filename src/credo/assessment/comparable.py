"""What `compare` and `average` ask of a model. The estimators and `Fit` provide it."""

from collections.abc import Mapping
from typing import Any, Protocol

from credo.design.rows import Source
from credo.distributions.base import Distribution
from credo.errors import CredoError
from credo.model.fitted import Model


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


def require_comparable(models: Mapping[Any, Comparable]) -> None:
    if not models:
        raise CredoError("There are no models. Give a dict of fitted models, by name.")
    for name, model in models.items():
        if not hasattr(model, "_model"):
            raise CredoError(f"{name!r} is not a fitted credo model. Fit it first.")
    (first, one), *others = models.items()
    for name, other in others:
        if other._outcome_identity() != one._outcome_identity():
            raise CredoError(
                f"{first!r} and {name!r} model different outcomes: {one._outcome_identity()} and "
                f"{other._outcome_identity()}. Only models of one outcome can be set side by side."
            )
