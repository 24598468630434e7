"""What the three estimators can say once they are fitted."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from credo.arrays import Array, Seed
from credo.assessment.check import Check, check
from credo.assessment.loo import Loo, leave_one_out
from credo.design.moments import measure
from credo.design.partitioned import Partitioned, is_dask
from credo.design.rows import Rows, Source
from credo.distributions.base import Distribution, check_draws, generator
from credo.estimators import inputs
from credo.estimators.learner import Learner
from credo.frames import summary_frame
from credo.model import predict
from credo.model.prior_only import prior_as_posterior
from credo.model.resolve import depends_on_data, resolve

if TYPE_CHECKING:
    import pandas as pd


class Estimator(Learner):
    def _new_extras(self, offset: Any, trials: Any) -> dict[str, Any]:
        spec, extras = self._model.spec, inputs.present(offset=offset, trials=trials)
        inputs.require_same_extras(spec.per_row, extras, to_fit="offset" not in spec.family.per_row)
        return extras

    def _new_rows(self, X: Any, offset: Any, trials: Any) -> Rows:
        extras = self._new_extras(offset, trials)
        features = self._features(X.compute() if is_dask(X) else X)
        return inputs.build_rows(features, None, extras, self._model.spec.family)

    def _per_row(self, X: Any, offset: Any, trials: Any, compute: Callable[[Rows], Any]) -> Any:
        """`compute` on the rows. Dask partitions stay on their workers, and results come back."""
        if not is_dask(X):
            with self._cores():
                return compute(self._new_rows(X, offset, trials))
        source = self._source(X, None, self._new_extras(offset, trials), self._model.spec.family)
        assert isinstance(source, Partitioned)
        return np.concatenate(source.reduce(lambda rows: [compute(rows)]))

    def predictive(
        self, X: Any, kind: str = "outcome", *, offset: Any = None, trials: Any = None
    ) -> Distribution:
        """The joint distribution of predictions.

        Parameters
        ----------
        X
            The rows, with the columns that the model was fitted to.
        kind
            "outcome" for a new observation, "mean" for its expected value, or "link" for
            the linear predictor.
        offset, trials
            One value for each row. They are needed if the fit had them.

        Returns
        -------
        A distribution with a value for each row.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> model.predictive([[3.5]]).sf(3.5).round(1).tolist()
        [0.5]
        """
        rows, model = self._new_rows(X, offset, trials), self._model
        with self._cores():
            return predict.predictive(model.spec, model.posteriors, rows, kind)

    def prior_predictive(
        self, X: Any, kind: str = "outcome", *, offset: Any = None, trials: Any = None
    ) -> Distribution:
        """As `predictive`, before any data. It needs a fit only if the priors are scaled to one.

        Parameters
        ----------
        X
            The rows, with the columns that the model was fitted to.
        kind
            "outcome" for a new observation, "mean" for its expected value, or "link" for
            the linear predictor.
        offset, trials
            One value for each row. They are needed if the fit had them.

        Returns
        -------
        A distribution with a value for each row.

        Examples
        --------
        >>> import credo
        >>> model = credo.BayesianGLM("poisson", credo.Normal(0, 1), fit_intercept=False)
        >>> model.prior_predictive([[2.0]], "link").std().tolist()
        [2.0]
        """
        if self.__sklearn_is_fitted__():
            spec, moments = self._model.spec, self._model.moments
            rows = self._new_rows(X, offset, trials)
        else:
            blank, extras = clone(self), inputs.present(offset=offset, trials=trials)
            matrix = blank._learn_columns(X, None)
            spec = blank._specification(None, extras)
            if depends_on_data(spec):
                raise NotFittedError(
                    "These priors are scaled to the data, so call fit first. Or give the slopes, "
                    "the intercept and any noise a prior in the data's own units."
                )
            rows = inputs.build_rows(matrix, None, extras, spec.family)
            moments = measure(Rows(np.zeros((1, matrix.shape[1])), np.zeros(1)))
        outcomes = range(max(spec.outcome_columns, 1))
        with self._cores():
            priors = [prior_as_posterior(spec, resolve(spec, moments, at)) for at in outcomes]
            return predict.predictive(spec, priors, rows, kind)

    def sample_functions(self, n: int, random_state: Seed = None) -> Callable[..., Array]:
        """Draw regression functions from the posterior.

        Parameters
        ----------
        n
            How many.
        random_state
            A seed, or a NumPy generator.

        Returns
        -------
        `f`, where `f(X)` is the expected outcome under the same draws at every call.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> model.sample_functions(20)(X).shape
        (20, 6)
        """
        model, frozen = self._model, copy.copy(self)
        count = check_draws(n, len(model.posteriors[0].mean))
        functions = predict.Functions(model.spec, model.posteriors, count, generator(random_state))

        def f(X: Any, *, offset: Any = None, trials: Any = None) -> Array:
            return functions.at(frozen._new_rows(X, offset, trials))

        return f

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Summarise each parameter's posterior.

        Parameters
        ----------
        level
            The probability that each interval holds.

        Returns
        -------
        A data frame with a row for each parameter: `mean`, `sd`, `lower`, `upper`, and
        `p_positive`, the chance that it is above zero.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> list(model.summary().index)
        ['Intercept', 'x0', 'sigma']
        """
        model = self._model
        return summary_frame(*predict.summary_table(model.spec, model.posteriors, level))

    def loo(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Loo:
        """Score each row as if it had been left out of the fit.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As they were given to `fit`.

        Returns
        -------
        A result with `elpd`, the summed log density, its standard error `se`, and `pointwise`.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> len(model.loo(X, y).pointwise)
        6
        """
        extras = inputs.present(sample_weight=sample_weight, offset=offset, trials=trials)
        with self._cores():
            return leave_one_out(self._model, self._training_rows(X, y, extras))

    def check(
        self,
        X: Any,
        y: Any,
        random_state: Seed = 0,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Check:
        """Test the approximation against the exact posterior.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As they were given to `fit`.
        random_state
            A seed, or a NumPy generator.

        Returns
        -------
        A verdict with `ok`, `advice`, `pareto_k` and a corrected `summary()`.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> model.check(X, y).ok
        True
        """
        extras = inputs.present(sample_weight=sample_weight, offset=offset, trials=trials)
        with self._cores():
            return check(self._model, self._training_rows(X, y, extras), random_state)

    @property
    def posterior_(self) -> Distribution:
        """The coefficients' posterior, with their `names`."""
        return predict.coefficients(self._model.spec, self._model.posteriors)

    def _coefficient_table(self) -> Array:
        spec = self._model.spec
        table = self.posterior_.mean().reshape(-1, len(spec.coefficient_names))
        return table if spec.intercept else np.column_stack([np.zeros(len(table)), table])

    @property
    def log_evidence_(self) -> float | None:
        """The log marginal likelihood; None under flat slopes, which have none."""
        return self._model.log_evidence

    @property
    def method_(self) -> str:
        """How the posterior was found."""
        return self._model.posteriors[0].method

    # The methods of `assessment.comparable.Comparable`.

    def _outcome_identity(self) -> str:
        if "classes_" in vars(self):
            return f"the classes {[str(label) for label in self.classes_]}"
        if self._model.spec.family.most_classes and "trials" not in self._model.spec.family.per_row:
            return "the classes ['0', '1']"
        return f"{max(len(self._model.spec.outcomes), 1)} numeric column(s)"

    def _compared_rows(
        self, X: Any, y: Any = None, sample_weight: Any = None, **extras: Any
    ) -> tuple[Source, Any]:
        wanted = {name: extras.get(name) for name in self._model.spec.per_row}
        given = inputs.present(sample_weight=sample_weight, **wanted)
        return self._training_rows(self._own_columns(X), y, given), ()

    def _own_predictive(self, X: Any, kind: str, **extras: Any) -> Distribution:
        return self.predictive(self._own_columns(X), kind, **extras)
