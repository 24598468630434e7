"""How an estimator learns its columns, and turns its inputs into rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from credo.arrays import Matrix, dense
from credo.errors import CredoError
from credo.estimators import basis as bases
from credo.estimators import centring, dask_inputs, inputs
from credo.model.specification import Specification
from credo.rows.partitioned import Partitioned, is_dask
from credo.rows.sources import Rows, Source

if TYPE_CHECKING:
    from credo.estimators.base import Estimator


def learn_columns(estimator: "Estimator", X: Any, y: Any, weights: Any = None) -> Any:
    """Learn the basis and the columns. Returns the features, if X is in memory."""
    if is_dask(X) and hasattr(estimator.basis, "transform"):
        raise CredoError("With Dask input, basis must be a function: transform X beforehand.")
    seen = dask_inputs.first_rows(X) if is_dask(X) else inputs.framed(X, None)
    estimator._basis = bases.fit_basis(estimator.basis, seen, y)
    estimator.__dict__.pop("centres_", None)
    if estimator._may_centre() and centring.applies(
        estimator._basis, estimator.prior, estimator.fit_intercept, seen
    ):
        estimator.centres_ = centring.input_means(seen, weights)[0]
    features = _expanded(estimator, seen)
    matrix = inputs.as_matrix(features)
    _check_columns(estimator, seen, reset=True)
    estimator._columns = bases.feature_names(estimator._basis, features, matrix.shape[1])
    return None if is_dask(X) else matrix


def _expanded(estimator: "Estimator", X: Any) -> Any:
    if "centres_" in vars(estimator):
        X = (X if hasattr(X, "columns") else dense(inputs.as_matrix(X))) - estimator.centres_
    return bases.apply_basis(estimator._basis, X)


def _check_columns(estimator: "Estimator", X: Any, reset: bool) -> None:
    state = vars(estimator)
    if inputs.is_plain(X) and "feature_names_in_" not in state:
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == state.get("n_features_in_"):
            return
    if estimator._basis is None or np.ndim(X) == 2:  # a basis may take any kind of input
        with inputs.as_credo_errors():
            validate_data(estimator, X, reset=reset, skip_check_array=True)


def features_of(estimator: "Estimator", X: Any) -> Matrix:
    X = inputs.framed(X, vars(estimator).get("feature_names_in_"))
    if estimator._basis is None:
        matrix = inputs.as_matrix(X)
        _check_columns(estimator, X, reset=False)
        return matrix
    _check_columns(estimator, X, reset=False)
    matrix = inputs.as_matrix(_expanded(estimator, X))
    if matrix.shape[1] != len(estimator._columns):
        raise CredoError(f"basis gave {matrix.shape[1]} features, not {len(estimator._columns)}.")
    return matrix


def source_of(
    estimator: "Estimator",
    X: Any,
    y: Any,
    extras: dict[str, Any],
    spec: Specification,
    matrix: Any = None,
    held_out: bool = False,
) -> Source:
    code, by_class = (
        estimator._outcome_coder(),
        None if held_out else vars(estimator).get("class_weight_"),
    )

    family, copies = spec.family, len(spec.columns) // max(len(estimator._columns), 1)

    def rows_of(features: Any, y: Any, extras: dict[str, Any], first_row: int) -> Rows:
        if copies > 1:  # a further predictor has the same columns
            side_by_side = sparse.hstack if sparse.issparse(features) else np.hstack
            features = inputs.as_matrix(side_by_side([features] * copies))
        if code is None or y is None:
            return inputs.build_rows(features, y, extras, family, first_row)
        coded = code(y)  # which has checked all but its length
        inputs.require_length(coded, "y", features.shape[0])
        rows = replace(inputs.build_rows(features, None, extras, family, first_row), y=coded)
        return rows if by_class is None else rows.reweighted(by_class[coded.astype(np.intp)])

    if not is_dask(X):
        return rows_of(features_of(estimator, X) if matrix is None else matrix, y, extras, 0)
    if estimator._basis is None:
        features_of(estimator, dask_inputs.first_rows(X))
    basis = estimator._basis

    def block_rows(block: Any, shares: dict[str, Any], first_row: int) -> Rows:
        own = {name: values for name, values in shares.items() if name != "y"}
        features = inputs.as_matrix(bases.apply_basis(basis, block))
        return rows_of(features, shares.get("y"), own, first_row)

    return Partitioned(dask_inputs.map_blocks(block_rows, X, inputs.present(y=y, **extras)))


def is_plain(estimator: "Estimator", X: Any) -> bool:
    """Whether X is the features, with nothing left to check but that they are finite."""
    state = vars(estimator)
    plain = inputs.is_plain(X) and X.shape[1] == state.get("n_features_in_")
    return plain and "feature_names_in_" not in state and estimator._basis is None
