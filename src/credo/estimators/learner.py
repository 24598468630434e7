"""The part of an estimator that holds its model: fitting, updating, merging and saving."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from credo.atomic import FilePath
from credo.design.partitioned import is_dask
from credo.design.rows import Rows, Source
from credo.errors import CredoError
from credo.estimators import basis as bases
from credo.estimators import inputs
from credo.estimators.intake import Intake
from credo.model.fitted import Model
from credo.model.running import Running
from credo.model.specification import Specification
from credo.model_file import archive
from credo.priors.coefficients import Shrinkage
from credo.threads import using_cores

_STORED = ("n_features_in_", "feature_names_in_", "classes_")


class Learner(Intake):
    prior: Any
    intercept_prior: Any
    fit_intercept: bool
    forgetting: float
    n_jobs: int | None
    _settled: Model
    _running: Running | None = None  # single rows that have yet to join the model

    def __getstate__(self) -> Any:
        if self._running is not None:  # a copy must not share the rows that are waiting
            self._model = self._running.settled()
        return super().__getstate__()

    def __sklearn_is_fitted__(self) -> bool:
        return "_settled" in vars(self)

    def _settings(self, y: Any) -> dict[str, Any]:
        """This estimator's own part of the specification."""
        raise NotImplementedError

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

    def _specification(self, y: Any, extras: dict[str, Any]) -> Specification:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise CredoError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        return Specification(
            columns=tuple(self._columns),
            intercept=bool(self.fit_intercept),
            prior=self.prior if isinstance(self.prior, str) else copy.deepcopy(self.prior),
            default_slope_prior=Shrinkage(),
            intercept_prior=self.intercept_prior,
            forgetting=self.forgetting,
            per_row=tuple(name for name in ("offset", "trials") if name in extras),
            **self._settings(y),
        )

    def _start(
        self, X: Any, y: Any, extras: dict[str, Any], stream: bool = False, classes: Any = None
    ) -> Self:
        if y is None:
            raise CredoError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        with self._all_or_nothing(), self._cores():
            matrix = self._learn_columns(X, y)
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
        if spec.family.is_exact and isinstance(source, Rows):
            wanted = (len(spec.outcomes),) if spec.outcomes else ()
            if source.outcome.shape[1:] != wanted:
                shape = (len(source), *wanted)
                raise CredoError(f"y has shape {source.outcome.shape}; the model needs {shape}.")
        return source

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

    def save(self, path: FilePath, keep_rows: bool = False) -> None:
        """Write the model file, for `credo.load`. Unlike a pickle, it opens in later releases.

        Parameters
        ----------
        path
            The file. It is replaced all at once.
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
        estimator._basis, estimator._model = basis, content["model"]
        estimator._columns = list(estimator._model.spec.columns)
        return estimator
