"""How an estimator fits its model, updates it and merges it."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from credo.arrays import Array, floats
from credo.engine.first_pass import aged
from credo.engine.sandwich.robust import Earlier, Request
from credo.engine.sandwich.robustness import Robustness
from credo.errors import CredoError, issue
from credo.estimators import basis as bases
from credo.estimators import centring, inputs, intake
from credo.fitted import Model
from credo.model.specification import Specification
from credo.priors.coefficients import Shrinkage
from credo.rows.partitioned import is_dask
from credo.rows.sources import Rows, Source
from credo.updating import update
from credo.updating.rebasing import as_earlier
from credo.updating.running import Running
from credo.updating.update import begun, refuse_if_inexact

if TYPE_CHECKING:
    from credo.estimators.base import Estimator

    E = TypeVar("E", bound=Estimator)


def announced(model: Model) -> Model:
    while model.news:
        issue(model.news.pop(0))
    return model


def specification(estimator: "Estimator", y: Any, extras: dict[str, Any]) -> Specification:
    if not isinstance(estimator.fit_intercept, bool | np.bool_):
        raise CredoError(f"fit_intercept must be True or False, not {estimator.fit_intercept!r}.")
    spec = Specification(
        columns=tuple(estimator._columns),
        intercept=bool(estimator.fit_intercept),
        prior=estimator.prior
        if isinstance(estimator.prior, str)
        else copy.deepcopy(estimator.prior),
        default_slope_prior=Shrinkage(),
        intercept_prior=estimator.intercept_prior,
        forgetting=estimator.forgetting,
        per_row=tuple(name for name in ("offset", "trials") if name in extras),
        **estimator._settings(y, extras),
    )
    if shared := spec.family.shares_terms:
        names = [f"{name}:{column}" for name in shared for column in spec.columns]
        owners = np.repeat(np.arange(1 + len(shared)), len(spec.columns)).tolist()
        return replace(spec, columns=(*spec.columns, *names), further_columns=tuple(owners))
    if "centres_" in vars(estimator):
        return replace(spec, as_written=centring.conversion(estimator._basis, estimator.centres_))
    return spec


def start(
    estimator: "E",
    X: Any,
    y: Any,
    extras: dict[str, Any],
    stream: bool = False,
    classes: Any = None,
) -> "E":
    if y is None:
        raise CredoError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    with estimator._one_writer(), estimator._cores():
        draft = estimator._twin()
        matrix = intake.learn_columns(draft, X, y, extras.get("sample_weight"))
        if matrix is not None and not matrix.shape[0]:
            raise CredoError("Found array with 0 sample(s). There are no rows to fit.")
        draft._learn_outcome(y, extras.get("sample_weight"), classes)
        spec = specification(draft, y, extras)
        source = intake.source_of(draft, X, y, extras, spec, matrix)
        setting = Robustness.of(estimator.robust, takes_clusters=False)
        if stream and not setting.applies:
            draft._state = announced(begun(spec, source))
        else:
            widening = Request(setting, aged(source, spec.forgetting))
            draft._state = announced(Model.fit(spec, source, widening))
        estimator.__dict__ = draft.__dict__
    return estimator


def add_rows(estimator: "E", X: Any, y: Any, extras: dict[str, Any], classes: Any = None) -> "E":
    with estimator._one_writer():
        if "_state" not in vars(estimator):
            empty = not is_dask(X) and getattr(X, "shape", ())[:1] == (0,)
            return estimator if empty else start(estimator, X, y, extras, True, classes)
        if extras or not _queue(estimator, X, y):
            with estimator._cores():
                model, source = estimator._unsolved, training_rows(estimator, X, y, extras)
                draft, carried, earlier = estimator._twin(), model, as_earlier(model)
                if "centres_" in vars(estimator):
                    given = inputs.framed(X, vars(estimator).get("feature_names_in_"))
                    means = centring.input_means(given, extras.get("sample_weight"))
                    draft.centres_ = _pooled_centres(estimator, *means)
                    carried, earlier = _recentred(estimator, draft.centres_)
                    source = training_rows(draft, X, y, extras)
                widening = None
                if model.robustness.applies:
                    rows = aged(source, model.spec.forgetting)
                    widening = Request(model.robustness, rows, None, [earlier])
                refuse_if_inexact(later := update.updated(carried, source, widening))
                draft._state = announced(later)
                estimator.__dict__ = draft.__dict__
    return estimator


def _pooled_centres(estimator: "Estimator", means: Array, weight: float) -> Array:
    share = weight / max(estimator._unsolved.moments.weight + weight, 1e-300)
    return floats(estimator.centres_ + share * (means - estimator.centres_))


def _recentred(estimator: "Estimator", centres: Array | None) -> tuple[Model, Earlier]:
    if centres is None:
        return estimator._unsolved, as_earlier(estimator._unsolved)
    return centring.recentred(estimator._unsolved, estimator._basis, estimator.centres_, centres)


def _queue(estimator: "Estimator", X: Any, y: Any) -> bool:
    """The quick way in, for one plain row."""
    single = (y.shape if type(y) is np.ndarray else type(y) is list and (len(y),)) == (1,)
    if not (single and intake.is_plain(estimator, X) and len(X) == 1):
        return False
    outcome, checked = estimator._single_outcome(y[0])
    if outcome is None:
        return False
    if not isinstance(running := estimator._state, Running):
        if not Running.suits(running):
            return False
        running = estimator._state = Running(running)
    return running.add(X[0], outcome, checked)


def training_rows(
    estimator: "Estimator", X: Any, y: Any, extras: dict[str, Any], held_out: bool = False
) -> Source:
    spec = estimator._spec
    inputs.require_same_extras(spec.per_row, extras, to_fit=True)
    if y is None:
        raise CredoError("y is None. Give the outcome of each row.")
    source = intake.source_of(estimator, X, y, extras, spec, held_out=held_out)
    if spec.family.outcome_axes > 1 and isinstance(source, Rows):
        wanted = (len(spec.outcomes),) if spec.outcomes else ()
        if source.outcome.shape[1:] != wanted:
            shape = (len(source), *wanted)
            raise CredoError(f"y has shape {source.outcome.shape}; the model needs {shape}.")
    return source


def merge(estimator: "E", other: "E") -> "E":
    ours = estimator._unsolved
    if type(other) is not type(estimator):
        raise CredoError(
            f"Cannot merge a {type(estimator).__name__} with a {type(other).__name__}."
        )
    theirs = other._unsolved
    if not np.array_equal(vars(estimator).get("classes_", ()), vars(other).get("classes_", ())):
        raise CredoError(
            f"The models differ in classes: {estimator.classes_} and {other.classes_}."
        )
    if not np.array_equal(*(vars(each).get("class_weight_", ()) for each in (estimator, other))):
        raise CredoError("The models differ in class_weight. Give both the same dict.")
    if not bases.same_basis(estimator._basis, other._basis):
        raise CredoError("The models differ in basis, or in what it learned from their rows.")
    if ("centres_" in vars(estimator)) != ("centres_" in vars(other)):
        raise CredoError("Only one of the models centred its inputs. Fit both again.")
    merged, centres = copy.copy(estimator), None
    if "centres_" in vars(estimator):
        centres = merged.centres_ = _pooled_centres(
            estimator, other.centres_, theirs.moments.weight
        )
    with estimator._cores():
        (first, before), (second, after) = (
            _recentred(estimator, centres),
            _recentred(other, centres),
        )
        setting = ours.robustness.beside(theirs.robustness)
        widening = Request(setting, earlier=[before, after]) if setting.applies else None
        refuse_if_inexact(both := update.merged(first, second, widening))
        merged._state = announced(both)
    return merged
