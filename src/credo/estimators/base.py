"""What the three estimators share."""

from collections.abc import Callable
from functools import partial
from math import isfinite
from numbers import Integral
from threading import RLock
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from credo.arrays import Array, Seed
from credo.atomic import PathOrFile
from credo.checks.check import Check, check
from credo.checks.loo import Loo, leave_one_out
from credo.errors import CredoError
from credo.estimators import basis as bases
from credo.estimators import inputs, intake, learning, prior_settings
from credo.families.support import REAL
from credo.fitted import Model
from credo.frames import own_columns, summary_frame
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.model_file import archive
from credo.posterior.base import Distribution, check_draws, generator
from credo.questions import predict
from credo.questions.prior_only import prior_as_posterior, without_rows
from credo.rows.layout import Layout
from credo.rows.outcomes import Outcomes
from credo.rows.partitioned import Partitioned, is_dask
from credo.rows.sources import Rows, Source
from credo.threads import using_cores
from credo.updating.running import Running
from credo.updating.tracking import Tracker

if TYPE_CHECKING:
    import pandas as pd

_STORED = ("n_features_in_", "feature_names_in_", "classes_", "class_weight_", "centres_")
_SCALED_TO_DATA = (
    "These priors are scaled to the data, so call fit first. Or give the slopes, the intercept and "
    "any noise a prior in the data's own units, such as Normal(0, 1)."
)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Reading never changes an estimator, and a change takes effect in one assignment."""

    basis: Any
    prior: Any
    fit_intercept: bool
    _basis: Any  # as fitted
    _columns: list[str]
    intercept_prior: Any
    forgetting: float
    n_jobs: int | None
    robust: bool | str
    _state: Model | Running

    # A model that was given an offset is wrong without it, so scikit-learn need not ask.
    __metadata_request__fit = __metadata_request__partial_fit = {"offset": True}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__score = {"offset": True}  # noqa: RUF012

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _outcome_coder(self) -> Callable[[Any], Any] | None:
        return None

    def _may_centre(self) -> bool:
        return True

    def _own_columns(self, X: Any) -> Any:
        return own_columns(X, vars(self).get("feature_names_in_"))

    def __getstate__(self) -> Any:
        state = dict(super().__getstate__())
        state.pop("_writing", None)
        # A copy must not share the rows that are waiting.
        return state | {"_state": self._unsolved} if "_state" in state else state

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings. `deep` adds those of the priors and the basis, such as `prior__sd`.

        Examples
        --------
        >>> import credo
        >>> credo.BayesianGLM(prior=credo.Normal(0, 2)).get_params()["prior__sd"]
        2
        """
        own: dict[str, Any] = super().get_params(deep)
        return own | prior_settings.listed(own) if deep else own

    def set_params(self, **params: Any) -> Self:
        """Change settings, also inside a prior: `prior__sd`, or in a dict `prior__age__sd`.

        Parameters
        ----------
        params
            The new values, by name.

        Returns
        -------
        The estimator.

        Examples
        --------
        >>> import credo
        >>> credo.BayesianGLM(prior=credo.Normal(0, 2)).set_params(prior__sd=3).prior
        Normal(0, 3)
        """
        super().set_params(**prior_settings.folded(params, self.get_params(deep=False)))
        return self

    def _settings(self, y: Any, extras: dict[str, Any]) -> dict[str, Any]:
        """This estimator's own part of the specification."""
        raise NotImplementedError

    def _learn_outcome(self, y: Any, weights: Any, classes: Any) -> None:
        """Called before the first fit, for what must be known to code `y`."""

    def _fitted_state(self) -> Model | Running:
        if "_state" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    @property
    def _unsolved(self) -> Model:
        """The model with every row so far, which need not have a posterior yet."""
        state = self._fitted_state()
        return state.settled() if isinstance(state, Running) else state

    @property
    def _model(self) -> Model:
        """The solved model. Its findings are warned of when it is first read."""
        (model := self._unsolved).posteriors  # noqa: B018
        return learning.announced(model)

    @property
    def _spec(self) -> Specification:
        return self._fitted_state().spec

    def _twin(self) -> Self:
        """A copy that shares all, and costs a microsecond."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    def _one_writer(self) -> Any:
        state = self.__dict__
        return state.get("_writing") or state.setdefault("_writing", RLock())

    def _cores(self) -> Any:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise CredoError(
                f"n_jobs must be None or a whole number, not 0; it is {self.n_jobs!r}."
            )
        return using_cores(self.n_jobs)

    def _single_outcome(self, y: Any) -> tuple[float | None, bool]:
        """One row's outcome as a number, if it plainly is one, and whether that is checked."""
        numeric = isinstance(y, float | int | np.integer | np.floating)
        return float(y) if numeric else None, self._state.spec.family.support == REAL

    def merge(self, other: Self) -> Self:
        """Combine two models of different rows.

        Parameters
        ----------
        other
            A fitted estimator with the same settings and columns.

        Returns
        -------
        A new estimator, of the rows of both.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> model.merge(model).coef_.round(1).tolist()
        [1.0]
        """
        return learning.merge(self, other)

    def drop_rows(self) -> Self:
        """Forget the recent training rows that the model holds.

        Predictions stay as they are. Later updates are less exact, as after `save`.

        Returns
        -------
        The estimator.

        Examples
        --------
        >>> import credo, pickle
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 2, 3, 5, 9, 14]
        >>> shared = pickle.dumps(credo.BayesianGLM().fit(X, y).drop_rows())
        """
        with self._one_writer():
            self._state = self._model.for_saving(keep_rows=False)
        return self

    def save(self, path: PathOrFile, keep_rows: bool = False) -> None:
        """Write the model file, for `credo.load`. Unlike a pickle, it opens in later releases.

        Parameters
        ----------
        path
            The file, which is replaced all at once; or a file object open for writing bytes.
        keep_rows
            Also store the recent rows, which make later updates more exact.

        Examples
        --------
        >>> import credo
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
        >>> model = credo.BayesianLinearRegression().fit(X, y)
        >>> model.save("model.credo")
        """
        model = self._model
        content = {
            "class": type(self).__name__,
            "settings": self.get_params(deep=False) | {"basis": None},
            "basis": bases.basis_as_data(self._basis),
            "attributes": {name: vars(self)[name] for name in _STORED if name in vars(self)},
            "model": model.for_saving(keep_rows),
        }
        archive.write(path, "estimator", content)

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        basis = bases.basis_from_data(content["basis"])
        estimator = cls(**content["settings"] | {"basis": basis and clone(basis)})
        attributes = {k: v for k, v in content["attributes"].items() if k in _STORED}
        if any(None in np.array(values, object).ravel().tolist() for values in attributes.values()):
            raise ValueError("a name or a class is missing")
        estimator.__dict__.update(attributes)
        estimator._basis, estimator._state = basis, content["model"]
        spec = estimator._model.spec
        estimator._columns = list(spec.columns[: np.count_nonzero(spec.owners == 0)])
        return estimator

    def _new_extras(self, offset: Any, trials: Any) -> dict[str, Any]:
        spec, extras = self._spec, inputs.present(offset=offset, trials=trials)
        inputs.require_same_extras(spec.per_row, extras, to_fit="offset" not in spec.family.per_row)
        return extras

    def _new_rows(self, X: Any, offset: Any, trials: Any) -> Rows:
        extras = self._new_extras(offset, trials)
        features = intake.features_of(self, X.compute() if is_dask(X) else X)
        return inputs.build_rows(features, None, extras, self._spec.family)

    def _per_row(self, X: Any, offset: Any, trials: Any, compute: Callable[[Rows], Any]) -> Any:
        """`compute` on the rows. Dask partitions stay on their workers, and results come back."""
        if not is_dask(X):
            with self._cores():
                return compute(self._new_rows(X, offset, trials))
        source = intake.source_of(self, X, None, self._new_extras(offset, trials), self._spec)
        assert isinstance(source, Partitioned)
        return np.concatenate(source.reduce(lambda rows: [compute(rows)]))

    def predictive(
        self,
        X: Any,
        kind: str = "outcome",
        *,
        offset: Any = None,
        trials: Any = None,
        horizon: float | None = None,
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
        horizon
            For times to an event, as in `Fit.predictive`. For the Cox family it is by default the
            last time of follow-up, which is also where `predict` stops.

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
            return predict.predictive(model.spec.up_to(horizon), model.posteriors, rows, kind)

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
        intake.learn_columns(blank, X, None)
        with self._cores():
            model = without_rows(learning.specification(blank, None, extras), kind == "outcome")
        if model is None:
            raise NotFittedError(_SCALED_TO_DATA)
        blank._state = model
        return blank

    def sample_functions(self, n: int, random_state: Seed = None) -> Callable[..., Array]:
        """Draw regression functions from the posterior, or before any rows from proper priors.

        While rows arrive one at a time, one draw takes microseconds: docs/production.md says how.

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
        if offset is None and trials is None and intake.is_plain(self, X):
            a = tracker.predictor(X, drawn)
            if isfinite(a.dot(a)):
                return spec.family.mean(a, Outcomes(a))[None]
        rows = self._new_rows(X, offset, trials)
        rows.require_finite(spec.feature_names)
        a = Layout(spec.intercept, tracker.shift[1:-1]).predictor(rows, drawn)
        return spec.family.mean(a, rows.outcomes)[None]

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
            return leave_one_out(self._model, learning.training_rows(self, X, y, extras))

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
            return check(self._model, learning.training_rows(self, X, y, extras), random_state)

    @property
    def posterior_(self) -> Distribution:
        """The coefficients' posterior, with their `names`."""
        model = self._model.widened
        return predict.coefficients(model.spec, model.posteriors)

    def _coefficient_table(self) -> Array:
        spec = self._model.spec
        table = self.posterior_.mean().reshape(-1, len(spec.coefficient_names))
        has_intercept = spec.intercept and spec.intercepts.are_reported_first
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

    # The methods of `checks.comparable.Comparable`.

    def _outcome_identity(self) -> str:
        if "classes_" in vars(self):
            return f"the classes {[str(label) for label in self.classes_]}"
        if (
            self._model.spec.family.support.most_classes
            and "trials" not in self._model.spec.family.per_row
        ):
            return "the classes ['0', '1']"
        return f"{max(len(self._model.spec.outcomes), 1)} numeric column(s)"

    def _compared_rows(
        self, X: Any, y: Any = None, sample_weight: Any = None, **extras: Any
    ) -> tuple[Source, Any]:
        wanted = {name: extras.get(name) for name in self._model.spec.per_row}
        given = inputs.present(sample_weight=sample_weight, **wanted)
        return learning.training_rows(self, self._own_columns(X), y, given), ()

    def _own_predictive(self, X: Any, kind: str, **extras: Any) -> Distribution:
        return self.predictive(self._own_columns(X), kind, **extras)
