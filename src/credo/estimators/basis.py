"""`basis=`: a function or a scikit-learn transformer from inputs to features."""

import warnings
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.kernel_approximation import RBFSampler
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

from credo.errors import CredoError, listing

_STORABLE = {k.__name__: k for k in (PolynomialFeatures, StandardScaler, MinMaxScaler, RBFSampler)}


def fit_basis(basis: Any, X: Any, y: Any) -> Any:
    if hasattr(basis, "transform"):
        return clone(basis).fit(X, y)
    if basis is not None and not callable(basis):
        raise CredoError(f"basis must be a function or a scikit-learn transformer, not {basis!r}.")
    return basis


def apply_basis(basis: Any, X: Any) -> Any:
    if basis is None:
        return X
    inputs = np.asarray(X) if isinstance(X, list | tuple) else X
    features = basis.transform(inputs) if hasattr(basis, "transform") else basis(inputs)
    if np.shape(features)[:1] != np.shape(inputs)[:1]:
        raise CredoError(
            f"basis turned {np.shape(inputs)[0]:,} rows into shape {np.shape(features)}. "
            "It must return one row of features for each row of input."
        )
    return np.reshape(features, (-1, 1)) if np.ndim(features) == 1 else features


def feature_names(basis: Any, features: Any, count: int) -> list[str]:
    columns = getattr(features, "columns", None)
    if columns is None and hasattr(basis, "get_feature_names_out"):
        try:
            columns = basis.get_feature_names_out()
        except AttributeError:  # a pipeline has the method even where one of its steps does not
            columns = None
    if columns is None or not all(isinstance(name, str) for name in columns):
        return [f"x{at}" for at in range(count)]
    return [str(name) for name in columns]


def same_basis(left: Any, right: Any) -> bool:
    if not hasattr(left, "transform"):
        return left is right
    if type(left) is type(right) is _STORABLE.get(type(left).__name__):
        # A hash would tell a loaded basis from its twin, by types and identities that files lose.
        return _equal(basis_as_data(left), basis_as_data(right))
    return bool(joblib.hash(left) == joblib.hash(right))


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(_equal(left[key], right[key]) for key in left)
    return bool(np.array_equal(left, right)) or bool(joblib.hash(left) == joblib.hash(right))


def basis_as_data(fitted: Any) -> dict[str, Any] | None:
    if fitted is None:
        return None
    if _STORABLE.get(type(fitted).__name__) is not type(fitted):
        raise CredoError(
            "This basis cannot be stored as data, and a model file never holds code. Use one of "
            f"{listing(_STORABLE)}, or a formula, or fit and save a model of the features."
        )
    learned = {name: value for name, value in vars(fitted).items() if _is_learned(name)}
    return {"class": type(fitted).__name__, "settings": fitted.get_params(), "learned": learned}


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def basis_from_data(data: dict[str, Any] | None) -> Any:
    if data is None:
        return None
    basis, learned = _STORABLE[data["class"]](**data["settings"]), data["learned"]
    # Fitting fills in private attributes, which are scikit-learn's to change between releases.
    basis.fit(np.arange(2.0)[:, None] * np.ones(learned["n_features_in_"]))
    vars(basis).update({name: value for name, value in learned.items() if _is_learned(name)})
    with warnings.catch_warnings(action="ignore"):  # parts that do not fit together fail here
        basis.transform(np.ones((1, learned["n_features_in_"])))
    return basis
