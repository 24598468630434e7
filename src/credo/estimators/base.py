"""What the three estimators share."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from credo.arrays import Array, Matrix, Seed
from credo.assessment.check import Check, check
from credo.assessment.loo import Loo, leave_one_out
from credo.design.moments import measure
from credo.design.partitioned import Partitioned, is_dask
from credo.design.rows import Rows, Source
from credo.distributions.base import Distribution, check_draws, generator
from credo.errors import CredoError
from credo.estimators import basis as bases
from credo.estimators import dask_inputs, inputs
from credo.frames import summary_frame
from credo.model import predict
from credo.model.fitted import Model
from credo.model.running import Running
from credo.model.solve import prior_as_posterior
from credo.priors.coefficients import Shrinkage
from credo.priors.resolve import depends_on_data, resolve
from credo.priors.specification import Specification
from credo.storage import model_file
from credo.storage.atomic import FilePath
from credo.threads import using_cores

if TYPE_CHECKING:
    import pandas as pd

_STORED = ("n_features_in_", "feature_names_in_", "classes_")


class Estimator(BaseEstimator):  # type: ignore[misc]
    prior: Any
    intercept_prior: Any
    fit_intercept: bool
    basis: Any
    forgetting: float
    n_jobs: int | None
    _settled: Model
    _running: Running | None = None
    _basis: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> Any:
        if self._running is not None:  # a copy must not share the rows that are waiting
            self._model = self._running.settled()
        return super().__getstate__()

    def __sklearn_is_fitted__(self) -> bool:
        return "_settled" in vars(self)

    def _settings(self, y: Any) -> dict[str, Any]:
        """This estimator's own part of the specification."""
        raise NotImplementedError

    def _outcome_coder(self) -> Callable[[Any], Any] | None:
        return None

    def _learn_outcome(self, y: Any, weights: Any, classes: Any) -> None:
        """Called before the first fit, for what must be known to code `y`."""

    @property
    def _model(self) -> Model:
        if "_settled" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if (running := self._running) is not None:
            self._model = running.settled()
        return self._settled

    @_model.setter
    def _model(self, model: Model) -> None:
        self._settled, self._running = model, None

    def _cores(self) -> Any:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise CredoError(
                f"n_jobs must be None or a whole number, not 0; it is {self.n_jobs!r}."
            )
        return using_cores(self.n_jobs)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _check_columns(self, X: Any, reset: bool) -> None:
        state = vars(self)
        if inputs.is_plain(X) and "feature_names_in_" not in state:
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == state.get("n_features_in_"):
                return
        if self._basis is None or np.ndim(X) == 2:  # a basis may take any kind of input
            with inputs.as_credo_errors():
                validate_data(self, X, reset=reset, skip_check_array=True)

    def _features(self, X: Any) -> Matrix:
        if self._basis is None:
            matrix = inputs.as_matrix(X)
            self._check_columns(X, reset=False)
            return matrix
        self._check_columns(X, reset=False)
        matrix = inputs.as_matrix(bases.apply_basis(self._basis, X))
        if matrix.shape[1] != len(self._columns):
            raise CredoError(f"basis gave {matrix.shape[1]} features, not {len(self._columns)}.")
        return matrix

    def _source(
        self, X: Any, y: Any, extras: dict[str, Any], family: str, matrix: Any = None
    ) -> Source:
        code = self._outcome_coder()

        def rows_of(features: Any, y: Any, extras: dict[str, Any], first_row: int) -> Rows:
            coded = y if code is None or y is None else code(y)
            return inputs.build_rows(features, coded, extras, family, first_row)

        if not is_dask(X):
            return rows_of(self._features(X) if matrix is None else matrix, y, extras, 0)
        if self._basis is None:
            self._features(dask_inputs.first_rows(X))
        basis = self._basis

        def block_rows(block: Any, shares: dict[str, Any], first_row: int) -> Rows:
            own = {name: values for name, values in shares.items() if name != "y"}
            features = inputs.as_matrix(bases.apply_basis(basis, block))
            return rows_of(features, shares.get("y"), own, first_row)

        return Partitioned(dask_inputs.map_blocks(block_rows, X, inputs.present(y=y, **extras)))

    def _specification(self, y: Any, extras: dict[str, Any]) -> Specification:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise CredoError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        spec = Specification(
            columns=tuple(self._columns),
            intercept=bool(self.fit_intercept),
            prior=self.prior if isinstance(self.prior, str) else copy.deepcopy(self.prior),
            default_slope_prior=Shrinkage(),
            intercept_prior=self.intercept_prior,
            forgetting=self.forgetting,
            per_row=tuple(name for name in ("offset", "trials") if name in extras),
            **self._settings(y),
        )
        if "trials" in extras and spec.family != "binomial":
            raise CredoError(f"trials needs family='binomial', not the {spec.family} family.")
        if "offset" in extras and spec.family == "multinomial":
            raise CredoError("An offset common to all classes cancels in the multinomial. Drop it.")
        return spec

    def _begin(self, X: Any, y: Any) -> Any:
        """Learn the basis and the columns. Returns the features, if X is in memory."""
        if is_dask(X) and hasattr(self.basis, "transform"):
            raise CredoError("With Dask input, basis must be a function: transform X beforehand.")
        seen = dask_inputs.first_rows(X) if is_dask(X) else X
        self._basis = bases.fit_basis(self.basis, seen, y)
        features = bases.apply_basis(self._basis, seen)
        matrix = inputs.as_matrix(features)
        self._check_columns(seen, reset=True)
        self._columns = bases.feature_names(self._basis, features, matrix.shape[1])
        return None if is_dask(X) else matrix

    def _start(
        self, X: Any, y: Any, extras: dict[str, Any], stream: bool = False, classes: Any = None
    ) -> Self:
        if y is None:
            raise CredoError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        with self._all_or_nothing(), self._cores():
            matrix = self._begin(X, y)
            if matrix is not None and not matrix.shape[0]:
                raise CredoError("Found array with 0 sample(s). There are no rows to fit.")
            self._learn_outcome(y, extras.get("sample_weight"), classes)
            spec = self._specification(y, extras)
            source = self._source(X, y, extras, spec.family, matrix)
            self._model = (Model.begun if stream else Model.fit)(spec, source)
        return self

    def _update(self, X: Any, y: Any, extras: dict[str, Any], classes: Any = None) -> Self:
        if "_settled" not in vars(self):
            empty = not is_dask(X) and getattr(X, "shape", ())[:1] == (0,)
            return self if empty else self._start(X, y, extras, True, classes)
        with self._cores():
            self._model = self._model.updated(self._training_rows(X, y, extras))
        return self

    def _training_rows(self, X: Any, y: Any, extras: dict[str, Any]) -> Source:
        spec = self._model.spec
        inputs.require_same_extras(spec.per_row, extras, to_fit=True)
        if y is None:
            raise CredoError("y is None. Give the outcome of each row.")
        source = self._source(X, y, extras, spec.family)
        if spec.family == "gaussian" and isinstance(source, Rows):
            wanted = (len(spec.outcomes),) if spec.outcomes else ()
            if source.outcome.shape[1:] != wanted:
                shape = (len(source), *wanted)
                raise CredoError(f"y has shape {source.outcome.shape}; the model needs {shape}.")
        return source

    def _new_rows(self, X: Any, offset: Any, trials: Any) -> Rows:
        spec, extras = self._model.spec, inputs.present(offset=offset, trials=trials)
        if spec.per_row or extras:
            inputs.require_same_extras(spec.per_row, extras, to_fit=spec.family == "multinomial")
        features = self._features(X.compute() if is_dask(X) else X)
        return inputs.build_rows(features, None, extras, spec.family)

    def _per_row(self, X: Any, offset: Any, trials: Any, compute: Callable[[Rows], Any]) -> Any:
        """`compute` on the rows. Dask partitions stay on their workers, and results come back."""
        if not is_dask(X):
            with self._cores():
                return compute(self._new_rows(X, offset, trials))
        spec, extras = self._model.spec, inputs.present(offset=offset, trials=trials)
        inputs.require_same_extras(spec.per_row, extras, to_fit=spec.family == "multinomial")
        source = self._source(X, None, extras, spec.family)
        assert isinstance(source, Partitioned)
        return np.concatenate(source.reduce(lambda rows: [compute(rows)]))

    def merge(self, other: Self) -> Self:
        """A new model with the rows of both."""
        ours = self._model
        if type(other) is not type(self):
            raise CredoError(f"Cannot merge a {type(self).__name__} with a {type(other).__name__}.")
        theirs = other._model
        if not np.array_equal(vars(self).get("classes_", ()), vars(other).get("classes_", ())):
            raise CredoError(f"The models differ in classes: {self.classes_} and {other.classes_}.")
        if not bases.same_basis(self._basis, other._basis):
            raise CredoError("The models differ in basis, or in what it learned from their rows.")
        merged = copy.copy(self)
        with self._cores():
            merged._model = ours.merged(theirs)
        return merged

    def predictive(
        self, X: Any, kind: str = "outcome", *, offset: Any = None, trials: Any = None
    ) -> Distribution:
        """The distribution of a new `"outcome"`, of its `"mean"`, or of the `"link"`."""
        rows, model = self._new_rows(X, offset, trials), self._model
        with self._cores():
            return predict.predictive(model.spec, model.posteriors, rows, kind)

    def prior_predictive(
        self, X: Any, kind: str = "outcome", *, offset: Any = None, trials: Any = None
    ) -> Distribution:
        """As `predictive`, before any data. It needs a fit only if the priors are scaled to one."""
        if "_settled" in vars(self):
            spec, moments = self._model.spec, self._model.moments
            rows = self._new_rows(X, offset, trials)
        else:
            blank, extras = clone(self), inputs.present(offset=offset, trials=trials)
            matrix = blank._begin(X, None)
            spec = blank._specification(None, extras)
            if depends_on_data(spec):
                raise NotFittedError(
                    "These priors are scaled to the data, so call fit first. Or give the slopes, "
                    "the intercept and any noise a prior in the data's own units."
                )
            rows = inputs.build_rows(matrix, None, extras, spec.family)
            moments = measure(Rows(np.zeros((1, matrix.shape[1])), np.zeros(1)))
        outcomes = range(max(len(spec.outcomes), 1) if spec.family == "gaussian" else 1)
        with self._cores():
            priors = [prior_as_posterior(spec, resolve(spec, moments, at)) for at in outcomes]
            return predict.predictive(spec, priors, rows, kind)

    def sample_functions(self, n: int, random_state: Seed = None) -> Callable[..., Array]:
        """`f(X)` gives the expected outcome under the same `n` draws at every call."""
        model, frozen = self._model, copy.copy(self)
        count = check_draws(n, len(model.posteriors[0].mean))
        functions = predict.Functions(model.spec, model.posteriors, count, generator(random_state))

        def f(X: Any, *, offset: Any = None, trials: Any = None) -> Array:
            return functions.at(frozen._new_rows(X, offset, trials))

        return f

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Each parameter's mean, sd, interval and chance of being positive."""
        model = self._model
        return summary_frame(*predict.summary_table(model.spec, model.posteriors, level))

    def loo(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Loo:
        """Leave-one-out on the training rows."""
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
        """Whether the approximation is good enough, from the training rows."""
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
        return self._model.log_evidence

    @property
    def method_(self) -> str:
        return self._model.posteriors[0].method

    def save(self, path: FilePath, keep_rows: bool = False) -> None:
        """Write the model file. `keep_rows` also stores the rows that are held for updates."""
        model = self._model
        content = {
            "class": type(self).__name__,
            "settings": self.get_params(deep=False) | {"basis": None},
            "basis": bases.basis_as_data(self._basis),
            "attributes": {name: vars(self)[name] for name in _STORED if name in vars(self)},
            "model": model.for_saving(keep_rows),
        }
        model_file.write(path, "estimator", content)

    @classmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        basis = bases.basis_from_data(content["basis"])
        estimator = cls(**content["settings"] | {"basis": basis and clone(basis)})
        estimator.__dict__.update({k: v for k, v in content["attributes"].items() if k in _STORED})
        estimator._basis, estimator._model = basis, content["model"]
        estimator._columns = list(estimator._model.spec.columns)
        return estimator

    # What `credo.compare` and `credo.average` ask of a model; `Fit` has the same.

    def _own_columns(self, X: Any) -> Any:
        """Models of different columns can share one data frame."""
        names = vars(self).get("feature_names_in_")
        known = names is not None and set(names) <= set(getattr(X, "columns", ()))
        return X[list(names)] if known and names is not None else X

    def _outcome_identity(self) -> str:
        if "classes_" in vars(self):
            return f"the classes {[str(label) for label in self.classes_]}"
        if self._model.spec.family in ("logistic", "probit"):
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
