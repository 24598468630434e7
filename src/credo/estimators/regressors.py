"""The estimators whose outcome is a number."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from credo.arrays import Array
from credo.errors import CredoError
from credo.estimators import intake, learning
from credo.estimators.base import Estimator
from credo.estimators.inputs import build_rows, present
from credo.families.base import Family
from credo.families.catalogue import FAMILIES, family_named
from credo.families.gaussian import Gaussian
from credo.families.options import FamilyOptions, Times
from credo.families.support import REAL
from credo.questions import predict
from credo.rows.sources import Rows
from credo.rows.variable import InMemory, Variable
from credo.updating.running import Running


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def predict(
        self, X: Any, return_std: bool = False, *, offset: Any = None, trials: Any = None
    ) -> Any:
        """Predict each row's mean outcome.

        Parameters
        ----------
        X
            The rows, with the columns that the model was fitted to.
        return_std
            Also give the sd of a new outcome.
        offset, trials
            One value for each row. They are needed if the fit had them.

        Returns
        -------
        The means, or the means and the sds.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> model.predict([[3.5]]).round(1).tolist()
        [3.5]
        """
        model = self._model
        spec, posteriors = model.spec, model.widened.posteriors

        def compute(rows: Rows) -> Array:
            outcome = predict.predictive(spec, posteriors, rows, "outcome", keep=False)
            return np.stack([outcome.mean(), outcome.std()], 1) if return_std else outcome.mean()

        result = self._per_row(X, offset, trials, compute)
        return (result[:, 0], result[:, 1]) if return_std else result

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> float:
        """The R² of `predict`.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            The rows, as `fit` takes them.

        Returns
        -------
        The score. Higher is better.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 2, 3, 5, 9, 14]
        >>> credo.BayesianGLM().fit(X, y).score(X, y) > 0.5
        True
        """
        predicted = self.predict(X, offset=offset, trials=trials)
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def _predict_with(self, mixture: Any, X: Any, return_std: bool = False, **extras: Any) -> Any:
        outcome = mixture.predictive(X, "outcome" if return_std else "mean", **extras)
        return (outcome.mean(), outcome.std()) if return_std else outcome.mean()

    @property
    def coef_(self) -> Array:
        """The slopes' posterior means."""
        slopes = self._coefficient_table()[:, 1:]
        return slopes if self._model.spec.outcomes else slopes[0]

    @property
    def intercept_(self) -> Any:
        """The intercept's posterior mean."""
        intercepts = self._coefficient_table()[:, 0]
        return intercepts if self._model.spec.outcomes else float(intercepts[0])


class BayesianLinearRegression(Regressor):
    """Linear regression with its exact posterior.

    Parameters
    ----------
    prior
        For the slopes, or a dict by name. "auto" is `Shrinkage()`.
    intercept_prior
        "auto" is flat.
    noise_sd, noise_prior
        The known noise sd. With None it is inferred, under `noise_prior`.
    fit_intercept
        Whether the model has an intercept.
    basis
        A function or a scikit-learn transformer from inputs to features.
    forgetting
        The share of its weight that a row keeps each time a later row arrives.
    n_jobs
        Threads. None uses the cores available.
    method
        Under `ARD()` or a heavy-tailed prior, "auto" finishes with draws from the exact posterior.
        "ep" is far quicker and predicts as well, but the slopes' interval limits are then rough.
    robust
        "auto" widens the intervals where the outcomes vary more than the model allows, and True
        always gives a sandwich covariance. False keeps the model's own posterior, and `fit` warns
        if its intervals are plainly too narrow.

    Examples
    --------
    >>> import credo
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
    >>> model = credo.BayesianLinearRegression().fit(X, y)
    >>> model.coef_.round(1).tolist()
    [1.0]
    """

    def __init__(
        self,
        prior: Any = "auto",
        *,
        intercept_prior: Any = "auto",
        noise_sd: float | None = None,
        noise_prior: Any = "auto",
        fit_intercept: bool = True,
        basis: Any = None,
        forgetting: float = 1.0,
        n_jobs: int | None = None,
        robust: bool | str = False,
        method: str = "auto",
    ) -> None:
        self.prior = prior
        self.intercept_prior = intercept_prior
        self.noise_sd = noise_sd
        self.noise_prior = noise_prior
        self.fit_intercept = fit_intercept
        self.basis = basis
        self.forgetting = forgetting
        self.n_jobs = n_jobs
        self.robust = robust
        self.method = method

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _settings(self, y: Any, extras: dict[str, Any]) -> dict[str, Any]:
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        names = (
            getattr(y, "columns", [f"y{at}" for at in range(shape[1])]) if len(shape) == 2 else []
        )
        return {
            "family_name": Gaussian.name,
            "outcomes": tuple(str(name) for name in names),
            "method": self.method,
            "noise_sd": self.noise_sd,
            "noise_prior": self.noise_prior,
        }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Find the posterior.

        Parameters
        ----------
        X
            Rows by columns: an array, a data frame, a sparse matrix or a Dask collection.
        y
            The outcomes. There may be several columns.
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
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> credo.BayesianLinearRegression().fit(X, y).posterior_.names
        ['Intercept', 'x0']
        """
        return learning.start(self, X, y, present(sample_weight=sample_weight, offset=offset))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Add rows. The result equals one fit to all rows.

        Parameters
        ----------
        X
            Rows by columns: an array, a data frame, a sparse matrix or a Dask collection.
        y
            The outcomes. There may be several columns.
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
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().partial_fit(X[:3], y[:3])
        >>> model.partial_fit(X[3:], y[3:]).coef_.shape
        (1,)
        """
        return learning.add_rows(self, X, y, present(sample_weight=sample_weight, offset=offset))

    def predict(
        self, X: Any, return_std: bool = False, *, offset: Any = None, trials: Any = None
    ) -> Any:
        running = vars(self).get("_state")
        quick = not return_std and offset is None and trials is None and intake.is_plain(self, X)
        if quick and len(X) == 1 and isinstance(running, Running):
            mean = running.mean(X)
            if mean is not None:
                return mean
        return super().predict(X, return_std, offset=offset, trials=trials)


def _times(family: Family, y: Any, weights: Any) -> Times:
    """Return the outcomes, none of which is censored, for a family that learns from them."""
    rows = build_rows(
        np.zeros((len(y := np.asarray(y)), 0)), y, present(sample_weight=weights), family
    )
    scale = max(len(rows) / max(rows.weight, 1e-300), 1)
    times = Variable(InMemory(rows), lambda own: own.outcome, lambda own: scale * own.repeats)
    return times, times


class BayesianGLM(Regressor):
    """Regression for counts, proportions and positive amounts.

    Parameters
    ----------
    family
        Any of `credo.fit`'s whose outcome is one number, such as "poisson", "binomial", "gamma",
        "tweedie", "beta" or "student_t". A chance of extra zeros is the same in every row.
    link
        In place of the family's usual one.
    power
        Fixes the power of the Tweedie family, between 1 and 2.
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
    robust
        "auto" widens the intervals where the outcomes vary more than the model allows, and True
        always gives a sandwich covariance. False keeps the model's own posterior, and `fit` warns
        if its intervals are plainly too narrow.

    Examples
    --------
    >>> import credo
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 2, 3, 5, 9, 14]
    >>> credo.BayesianGLM("poisson").fit(X, y).coef_.round(1).tolist()
    [0.6]
    """

    __metadata_request__fit = __metadata_request__partial_fit = {"trials": True}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__score = {"trials": True}  # noqa: RUF012

    def __init__(
        self,
        family: str = "poisson",
        prior: Any = "auto",
        *,
        intercept_prior: Any = "auto",
        method: str = "auto",
        fit_intercept: bool = True,
        basis: Any = None,
        forgetting: float = 1.0,
        n_jobs: int | None = None,
        link: str | None = None,
        power: float | None = None,
        robust: bool | str = False,
    ) -> None:
        self.family = family
        self.link = link
        self.power = power
        self.prior = prior
        self.intercept_prior = intercept_prior
        self.method = method
        self.fit_intercept = fit_intercept
        self.basis = basis
        self.forgetting = forgetting
        self.n_jobs = n_jobs
        self.robust = robust

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(FAMILIES.get(self.family), "support", None) != REAL
        return tags

    def _settings(self, y: Any, extras: dict[str, Any]) -> dict[str, Any]:
        family = family_named(self.family)
        if family.support.ordered:
            raise CredoError("The ordinal family needs labels with an order. Use credo.fit.")
        if family.outcome_axes > 1 or family.class_columns:
            raise CredoError(
                f"The {self.family} family has an estimator of its own: BayesianLinearRegression "
                "or BayesianLogisticRegression."
            )
        options = FamilyOptions(self.link, self.power)
        if y is not None:
            options = family.learned(
                options, partial(_times, family, y, extras.get("sample_weight"))
            )
        return {"family_name": self.family, "method": self.method, "options": options}

    def _may_centre(self) -> bool:
        return family_named(self.family).dimensions == 1

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Self:
        """Find the posterior.

        Parameters
        ----------
        X
            Rows by columns: an array, a data frame, a sparse matrix or a Dask collection.
        y
            The outcomes.
        sample_weight
            How many times each row counts. If `y` holds rates, their exposures.
        offset
            A known part of each row's linear predictor.
        trials
            For the binomial, the total that each `y` is out of.

        Returns
        -------
        The estimator.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 2, 3, 5, 9, 14]
        >>> credo.BayesianGLM().fit(X, y).posterior_.names
        ['Intercept', 'x0']
        """
        return learning.start(
            self, X, y, present(sample_weight=sample_weight, offset=offset, trials=trials)
        )

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Self:
        """Add rows. The result stays near one fit to all rows, or the rows are refused.

        Parameters
        ----------
        X
            Rows by columns: an array, a data frame, a sparse matrix or a Dask collection.
        y
            The outcomes.
        sample_weight
            How many times each row counts. If `y` holds rates, their exposures.
        offset
            A known part of each row's linear predictor.
        trials
            For the binomial, the total that each `y` is out of.

        Returns
        -------
        The estimator.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 2, 3, 5, 9, 14]
        >>> model = credo.BayesianGLM().partial_fit(X[:3], y[:3])
        >>> model.partial_fit(X[3:], y[3:]).coef_.shape
        (1,)
        """
        extras = present(sample_weight=sample_weight, offset=offset, trials=trials)
        return learning.add_rows(self, X, y, extras)
