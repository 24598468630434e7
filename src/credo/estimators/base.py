"""What the three estimators can say once they are fitted."""

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from credo.arrays import Array, Seed
from credo.assessment.check import Check, check
from credo.assessment.loo import Loo, leave_one_out
from credo.design.layout import Layout
from credo.design.outcomes import Outcomes
from credo.design.partitioned import Partitioned, is_dask
from credo.design.rows import Rows, Source
from credo.distributions.base import Distribution, check_draws, generator
from credo.estimators import inputs
from credo.estimators.learner import Learner
from credo.frames import summary_frame
from credo.inference.tracking import Tracker
from credo.model import predict
from credo.model.prior_only import prior_as_posterior, without_rows
from credo.model.resolve import resolve
from credo.model.running import Running

if TYPE_CHECKING:
    import pandas as pd

_SCALED_TO_DATA = (
    "These priors are scaled to the data, so call fit first. Or give the slopes, the intercept and "
    "any noise a prior in the data's own units, such as Normal(0, 1)."
)


class Estimator(Learner):
    # A model that was given an offset is wrong without it, so scikit-learn need not ask.
    __metadata_request__fit = __metadata_request__partial_fit = {"offset": True}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__score = {"offset": True}  # noqa: RUF012

    def _new_extras(self, offset: Any, trials: Any) -> dict[str, Any]:
        spec, extras = self._spec, inputs.present(offset=offset, trials=trials)
        inputs.require_same_extras(spec.per_row, extras, to_fit="offset" not in spec.family.per_row)
        return extras

    def _new_rows(self, X: Any, offset: Any, trials: Any) -> Rows:
        extras = self._new_extras(offset, trials)
        features = self._features(X.compute() if is_dask(X) else X)
        return inputs.build_rows(features, None, extras, self._spec.family)

    def _per_row(self, X: Any, offset: Any, trials: Any, compute: Callable[[Rows], Any]) -> Any:
        """`compute` on the rows. Dask partitions stay on their workers, and results come back."""
        if not is_dask(X):
            with self._cores():
                return compute(self._new_rows(X, offset, trials))
        source = self._source(X, None, self._new_extras(offset, trials), self._spec)
        assert isinstance(source, Partitioned)
        return np.concatenate(source.reduce(lambda rows: [compute(rows)]))

    def predictive(
        self, X: Any, kind: str = "outcome", *, offset: Any = None, trials: Any = None
    ) -> Distribution:
        """The joint distribution of predictions. Before any rows, that of proper priors.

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
        if not self.__sklearn_is_fitted__():
            return self.prior_predictive(X, kind, offset=offset, trials=trials)
        rows, model = self._new_rows(X, offset, trials), self._model.widened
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
        if not self.__sklearn_is_fitted__():
            blank = self._before_rows(X, inputs.present(offset=offset, trials=trials), kind)
            return blank.predictive(X, kind, offset=offset, trials=trials)
        rows, model = self._new_rows(X, offset, trials), self._model
        outcomes = range(max(model.spec.outcome_columns, 1))
        with self._cores():
            priors = [
                prior_as_posterior(model.spec, resolve(model.spec, model.moments, at))
                for at in outcomes
            ]
            return predict.predictive(model.spec, priors, rows, kind)

    def _before_rows(self, X: Any, extras: dict[str, Any], kind: str) -> Self:
        """A twin for X's columns, whose posterior is the prior."""
        blank = self._twin()
        blank._learn_columns(X, None)
        with self._cores():
            model = without_rows(blank._specification(None, extras), kind == "outcome")
        if model is None:
            raise NotFittedError(_SCALED_TO_DATA)
        blank._state = model
        return blank

    def sample_functions(self, n: int, random_state: Seed = None) -> Callable[..., Array]:
        """Draw regression functions from the posterior, or before any rows from proper priors.

        While rows arrive one at a time, one draw takes microseconds: docs/large-data.md says how.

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
        random, frozen = generator(random_state), self._twin()
        state = vars(frozen).get("_state")
        if state is None:
            return frozen._prior_functions(check_draws(n, 1), random)
        if (
            isinstance(state, Running)
            and type(n) is int
            and n == 1
            and (drawn := state.draw(random))
        ):
            return partial(frozen._tracked_function, *drawn)
        frozen._state = frozen._model
        model = frozen._state.widened
        count = check_draws(n, len(model.posteriors[0].mean))
        functions = predict.Functions(model.spec, model.posteriors, count, random)

        def f(X: Any, *, offset: Any = None, trials: Any = None) -> Array:
            return functions.at(frozen._new_rows(X, offset, trials))

        return f

    def _tracked_function(
        self, tracker: Tracker, drawn: Array, X: Any, *, offset: Any = None, trials: Any = None
    ) -> Array:
        spec = self._state.spec
        if offset is None and trials is None and self._is_plain(X):
            a = tracker.predictor(X, drawn)
            if isfinite(a.dot(a)):
                return spec.family.expected(a[None], Outcomes(a))
        rows = self._new_rows(X, offset, trials)
        rows.require_finite(spec.feature_names)
        a = Layout(spec.intercept, tracker.shift[1:-1]).predictor(rows, drawn)
        return spec.family.expected(a[None], rows.outcomes)

    def _prior_functions(self, count: int, random: np.random.Generator) -> Callable[..., Array]:
        """The first call shows the columns, so the draws wait for it."""
        seed, drawn = random.integers(2**63), list[Callable[..., Array]]()
        if self.prior == "auto":
            raise NotFittedError(_SCALED_TO_DATA)

        def f(X: Any, *, offset: Any = None, trials: Any = None) -> Array:
            if not drawn:
                blank = self._before_rows(X, inputs.present(offset=offset, trials=trials), "mean")
                drawn.append(blank.sample_functions(count, np.random.default_rng(seed)))
            return drawn[0](X, offset=offset, trials=trials)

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
        model = self._model.widened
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
        model = self._model.widened
        return predict.coefficients(model.spec, model.posteriors)

    def _coefficient_table(self) -> Array:
        spec = self._model.spec
        table = self.posterior_.mean().reshape(-1, len(spec.coefficient_names))
        has_intercept = spec.intercept and not spec.family.steps
        table = table[:, : has_intercept + len(self._columns)]
        return table if has_intercept else np.column_stack([np.zeros(len(table)), table])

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
