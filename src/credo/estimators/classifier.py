"""The estimator whose outcome is a label."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from credo.arrays import Array, floats
from credo.errors import CredoError, listing
from credo.estimators import labels, learning
from credo.estimators.base import Estimator
from credo.estimators.inputs import present
from credo.families.catalogue import for_labels
from credo.questions.predict import class_probabilities
from credo.rows.partitioned import is_dask


class BayesianLogisticRegression(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Logistic regression, multinomial from three classes on, with its posterior.

    Parameters
    ----------
    prior
        For the slopes, or a dict by name. "auto" is `Shrinkage()`.
    intercept_prior
        "auto" is a normal of sd 10, at the column means.
    method
        "laplace", "corrected_laplace", "ep", or "refined": finished against the exact
        posterior, with no limit on the work. "auto" picks the cheapest that is accurate.
    fit_intercept
        Whether the model has an intercept.
    basis
        A function or a scikit-learn transformer from inputs to features.
    forgetting
        The share of its weight that a row keeps each time a later row arrives.
    n_jobs
        Threads. None uses the cores available.
    class_weight
        A dict from label to weight, or "balanced" for classes of equal total weight. The
        probabilities are then those of a population with these shares.
    robust
        "auto" widens the intervals where the outcomes vary more than the model allows, and True
        always gives a sandwich covariance. False keeps the model's own posterior, and `fit` warns
        if its intervals are plainly too narrow.

    Examples
    --------
    >>> import credo
    >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> model = credo.BayesianLogisticRegression().fit(X, y)
    >>> model.predict([[0], [9]]).tolist()
    ['no', 'yes']
    """

    __metadata_request__predict_proba = {"offset": True}  # noqa: RUF012
    __metadata_request__predict_log_proba = {"offset": True}  # noqa: RUF012
    __metadata_request__decision_function = {"offset": True}  # noqa: RUF012

    def __init__(
        self,
        prior: Any = "auto",
        *,
        intercept_prior: Any = "auto",
        method: str = "auto",
        fit_intercept: bool = True,
        basis: Any = None,
        forgetting: float = 1.0,
        n_jobs: int | None = None,
        class_weight: Any = None,
        robust: bool | str = False,
    ) -> None:
        self.prior = prior
        self.intercept_prior = intercept_prior
        self.method = method
        self.fit_intercept = fit_intercept
        self.basis = basis
        self.forgetting = forgetting
        self.n_jobs = n_jobs
        self.class_weight = class_weight
        self.robust = robust

    def _learn_outcome(self, y: Any, weights: Any, classes: Any) -> None:
        if classes is None and is_dask(y):
            import dask.array as da

            classes = (y.unique() if hasattr(y, "unique") else da.unique(y)).compute()
        given = labels.checked(y if classes is None else np.asarray(classes))
        self.classes_ = labels.distinct(given)
        labels.check_classes(self.classes_)
        shares = np.asarray(weights)
        if classes is None and shares.shape == given.shape and shares.any():
            labels.check_classes(labels.distinct(given[shares != 0]))
        self.__dict__.pop("class_weight_", None)
        if self.class_weight is not None:
            rows = None if is_dask(y) else y
            self.class_weight_ = labels.weights(self.class_weight, self.classes_, rows, weights)

    def _single_outcome(self, y: Any) -> tuple[float | None, bool]:
        known = self.classes_.tolist()
        plain = isinstance(y, str | int | float | np.generic) and "class_weight_" not in vars(self)
        label = y.item() if isinstance(y, np.generic) else y
        return known.index(label) if plain and label in known else None, True

    def _outcome_coder(self) -> Callable[[Any], Any]:
        return partial(labels.codes, self.classes_)

    def _settings(self, y: Any, extras: dict[str, Any]) -> dict[str, Any]:
        several = y is not None and len(self.classes_) > 2
        outcomes = tuple(str(label) for label in self.classes_) if several else ()
        return {
            "family_name": for_labels(len(outcomes) or 2),
            "outcomes": outcomes,
            "method": self.method,
        }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Find the posterior.

        Parameters
        ----------
        X
            Rows by columns: an array, a data frame, a sparse matrix or a Dask collection.
        y
            The labels, of any type.
        sample_weight
            How many times each row counts.
        offset
            A known part of each row's linear predictor.

        Returns
        -------
        The estimator.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> model = credo.BayesianLogisticRegression().fit(X, y)
        >>> model.classes_.tolist()
        ['no', 'yes']
        """
        return learning.start(self, X, y, present(sample_weight=sample_weight, offset=offset))

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Add rows. The result stays near one fit to all rows, or the rows are refused.

        Parameters
        ----------
        X
            Rows by columns: an array, a data frame, a sparse matrix or a Dask collection.
        y
            The labels.
        sample_weight
            How many times each row counts.
        offset
            A known part of each row's linear predictor.
        classes
            All labels, in the first call, if its rows do not hold them all.

        Returns
        -------
        The estimator.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> model = credo.BayesianLogisticRegression().partial_fit(X[:2], y[:2], ["no", "yes"])
        >>> model.partial_fit(X[2:], y[2:]).coef_.shape
        (1, 1)
        """
        known = vars(self).get("classes_")
        if known is None and isinstance(self.class_weight, str):
            raise CredoError(
                f"class_weight={self.class_weight!r} needs all rows at once. For partial_fit, give "
                "a dict from label to weight."
            )
        if (
            classes is not None
            and known is not None
            and list(classes) != known.tolist()
            and not np.array_equal(np.unique(classes), known)
        ):
            raise CredoError(f"classes must stay those of the first call: {listing(known)}.")
        return learning.add_rows(
            self, X, y, present(sample_weight=sample_weight, offset=offset), classes
        )

    def predict_proba(
        self, X: Any, integration: str = "quadrature", *, offset: Any = None, trials: Any = None
    ) -> Array:
        """Each class's probability.

        Parameters
        ----------
        X
            The rows, with the columns that the model was fitted to.
        integration
            How to average over the posterior: "quadrature", the shortcut "probit", or
            "plugin", which does not.
        offset, trials
            One value for each row. They are needed if the fit had them.

        Returns
        -------
        Rows by classes.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> model = credo.BayesianLogisticRegression().fit(X, y)
        >>> model.predict_proba([[3.5]]).round(1).tolist()
        [[0.5, 0.5]]
        """
        model = self._model.widened
        compute = partial(
            class_probabilities, model.spec, model.posteriors[0], integration=integration
        )
        return floats(self._per_row(X, offset, trials, compute))

    def predict_log_proba(
        self, X: Any, integration: str = "quadrature", *, offset: Any = None
    ) -> Array:
        """The log of `predict_proba`.

        Parameters
        ----------
        X, integration, offset
            As for `predict_proba`.

        Returns
        -------
        Rows by classes.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> model = credo.BayesianLogisticRegression().fit(X, y)
        >>> model.predict_log_proba([[3.5]]).round(1).tolist()
        [[-0.7, -0.7]]
        """
        chances = self.predict_proba(X, integration, offset=offset)
        with np.errstate(divide="ignore"):
            return floats(np.log(chances))

    def decision_function(self, X: Any, *, offset: Any = None, trials: Any = None) -> Array:
        """The log odds of `predict_proba`; from three classes on, its log.

        Parameters
        ----------
        X
            The rows, with the columns that the model was fitted to.
        offset, trials
            One value for each row. They are needed if the fit had them.

        Returns
        -------
        One value for each row, or rows by classes.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> model = credo.BayesianLogisticRegression().fit(X, y)
        >>> (model.decision_function([[0], [9]]) > 0).tolist()
        [False, True]
        """
        chances = self.predict_proba(X, offset=offset, trials=trials)
        logs = np.log(np.maximum(chances, np.finfo(float).tiny))
        return floats(logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs)

    def predict(self, X: Any, *, offset: Any = None, trials: Any = None) -> Any:
        """The most probable label.

        Parameters
        ----------
        X
            The rows, with the columns that the model was fitted to.
        offset, trials
            One value for each row. They are needed if the fit had them.

        Returns
        -------
        One label for each row.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> model = credo.BayesianLogisticRegression().fit(X, y)
        >>> model.predict([[9]]).tolist()
        ['yes']
        """
        return self._predict_with(self, X, offset=offset, trials=trials)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of labels that `predict` gets right.

        Parameters
        ----------
        X, y, sample_weight, offset
            The rows, as `fit` takes them.

        Returns
        -------
        The score. Higher is better.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> credo.BayesianLogisticRegression().fit(X, y).score(X, y) > 0.5
        True
        """
        predicted = self.predict(X, offset=offset)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def _predict_with(self, mixture: Any, X: Any, **extras: Any) -> Any:
        chances = mixture.predict_proba(X, **extras)
        return self.classes_[chances.argmax(axis=1)]

    @property
    def coef_(self) -> Array:
        """The slopes' posterior means."""
        return self._coefficient_table()[:, 1:]

    @property
    def intercept_(self) -> Array:
        """The intercept's posterior mean."""
        return self._coefficient_table()[:, 0]
