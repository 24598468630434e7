"""The part of an estimator that holds its model: fitting, updating, merging and saving."""

import copy
from dataclasses import replace
from numbers import Integral
from threading import RLock
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from credo.arrays import Array, floats
from credo.atomic import PathOrFile
from credo.design.partitioned import is_dask
from credo.design.rows import Rows, Source
from credo.errors import CredoError, refusing_inexact
from credo.estimators import basis as bases
from credo.estimators import centring, inputs, prior_settings
from credo.estimators.intake import Intake
from credo.model.fitted import Model
from credo.model.robust import Earlier, made_robust, warn_of_misfit
from credo.model.robustness import Robustness
from credo.model.running import Running
from credo.model.specification import Specification
from credo.model_file import archive
from credo.priors.coefficients import Shrinkage
from credo.threads import using_cores

_STORED = ("n_features_in_", "feature_names_in_", "classes_", "class_weight_", "centres_")


class Learner(Intake):
    """Reading never changes an estimator, and a change takes effect in one assignment."""

    intercept_prior: Any
    forgetting: float
    n_jobs: int | None
    robust: bool | str
    _state: Model | Running

    def __getstate__(self) -> Any:
        state = dict(super().__getstate__())
        state.pop("_writing", None)
        # A copy must not share the rows that are waiting.
        return state | {"_state": self._model} if "_state" in state else state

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
    def _model(self) -> Model:
        state = self._fitted_state()
        return state.settled() if isinstance(state, Running) else state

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
            **self._settings(y, extras),
        )
        if shared := spec.family.shares_terms:
            names = [f"{name}:{column}" for name in shared for column in spec.columns]
            owners = np.repeat(np.arange(1 + len(shared)), len(spec.columns)).tolist()
            return replace(spec, columns=(*spec.columns, *names), further_columns=tuple(owners))
        if "centres_" in vars(self):
            return replace(spec, as_written=centring.conversion(self._basis, self.centres_))
        return spec

    def _start(
        self, X: Any, y: Any, extras: dict[str, Any], stream: bool = False, classes: Any = None
    ) -> Self:
        if y is None:
            raise CredoError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        with self._one_writer(), self._cores():
            draft = self._twin()
            matrix = draft._learn_columns(X, y, extras.get("sample_weight"))
            if matrix is not None and not matrix.shape[0]:
                raise CredoError("Found array with 0 sample(s). There are no rows to fit.")
            draft._learn_outcome(y, extras.get("sample_weight"), classes)
            spec = draft._specification(y, extras)
            source = draft._source(X, y, extras, spec, matrix)
            if (setting := Robustness.of(self.robust, takes_clusters=False)).applies:
                draft._state = made_robust(Model.fit(spec, source), setting, source)
            elif stream:
                draft._state = Model.begun(spec, source)
            else:
                draft._state = Model.fit(spec, source)
                warn_of_misfit(draft._state, source)
            self.__dict__ = draft.__dict__
        return self

    def _update(self, X: Any, y: Any, extras: dict[str, Any], classes: Any = None) -> Self:
        with self._one_writer():
            if "_state" not in vars(self):
                empty = not is_dask(X) and getattr(X, "shape", ())[:1] == (0,)
                return self if empty else self._start(X, y, extras, True, classes)
            if extras or not self._queue(X, y):
                with self._cores():
                    model, source = self._model, self._training_rows(X, y, extras)
                    draft, carried, earlier = self._twin(), model, Earlier(model)
                    if "centres_" in vars(self):
                        given = inputs.framed(X, vars(self).get("feature_names_in_"))
                        means = centring.input_means(given, extras.get("sample_weight"))
                        draft.centres_ = self._pooled_centres(*means)
                        carried, earlier = self._recentred(draft.centres_)
                        source = draft._training_rows(X, y, extras)
                    with refusing_inexact(model.told):
                        (later := carried.updated(source)).vet()
                    if model.robustness.applies and later is not model:
                        later = made_robust(later, model.robustness, source, None, [earlier])
                    draft._state = later
                    self.__dict__ = draft.__dict__
        return self

    def _pooled_centres(self, means: Array, weight: float) -> Array:
        share = weight / max(self._model.moments.weight + weight, 1e-300)
        return floats(self.centres_ + share * (means - self.centres_))

    def _recentred(self, centres: Array | None) -> tuple[Model, Earlier]:
        if centres is None:
            return self._model, Earlier(self._model)
        return centring.recentred(self._model, self._basis, self.centres_, centres)

    def _is_plain(self, X: Any) -> bool:
        """Whether X is the features, with nothing left to check but that they are finite."""
        state = vars(self)
        plain = inputs.is_plain(X) and X.shape[1] == state.get("n_features_in_")
        return plain and "feature_names_in_" not in state and self._basis is None

    def _single_outcome(self, y: Any) -> tuple[float | None, bool]:
        """One row's outcome as a number, if it plainly is one, and whether that is checked."""
        numeric = isinstance(y, float | int | np.integer | np.floating)
        return float(y) if numeric else None, self._state.spec.family.is_exact

    def _queue(self, X: Any, y: Any) -> bool:
        """The quick way in, for one plain row."""
        single = (y.shape if type(y) is np.ndarray else type(y) is list and (len(y),)) == (1,)
        if not (single and self._is_plain(X) and len(X) == 1):
            return False
        outcome, checked = self._single_outcome(y[0])
        if outcome is None:
            return False
        if not isinstance(running := self._state, Running):
            if not Running.suits(running):
                return False
            running = self._state = Running(running)
        return running.add(X[0], outcome, checked)

    def _training_rows(
        self, X: Any, y: Any, extras: dict[str, Any], held_out: bool = False
    ) -> Source:
        spec = self._spec
        inputs.require_same_extras(spec.per_row, extras, to_fit=True)
        if y is None:
            raise CredoError("y is None. Give the outcome of each row.")
        source = self._source(X, y, extras, spec, held_out=held_out)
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
        if not np.array_equal(*(vars(each).get("class_weight_", ()) for each in (self, other))):
            raise CredoError("The models differ in class_weight. Give both the same dict.")
        if not bases.same_basis(self._basis, other._basis):
            raise CredoError("The models differ in basis, or in what it learned from their rows.")
        if ("centres_" in vars(self)) != ("centres_" in vars(other)):
            raise CredoError("Only one of the models centred its inputs. Fit both again.")
        merged, centres = copy.copy(self), None
        if "centres_" in vars(self):
            centres = merged.centres_ = self._pooled_centres(other.centres_, theirs.moments.weight)
        with self._cores():
            (first, before), (second, after) = self._recentred(centres), other._recentred(centres)
            with refusing_inexact(ours.told + theirs.told):
                merged._state = first.merged(second)
                merged._state.vet()
            if (setting := ours.robustness.beside(theirs.robustness)).applies:
                merged._state = made_robust(merged._state, setting, None, None, [before, after])
        return merged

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
