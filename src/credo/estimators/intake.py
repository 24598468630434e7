"""The part of an estimator that learns its columns, and turns its inputs into rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from credo.arrays import Matrix, dense
from credo.design.partitioned import Partitioned, is_dask
from credo.design.rows import Rows, Source
from credo.errors import CredoError
from credo.estimators import basis as bases
from credo.estimators import centring, dask_inputs, inputs
from credo.frames import own_columns
from credo.model.specification import Specification


class Intake(BaseEstimator):  # type: ignore[misc]
    basis: Any
    prior: Any
    fit_intercept: bool
    _basis: Any  # as fitted
    _columns: list[str]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _outcome_coder(self) -> Callable[[Any], Any] | None:
        return None

    def _may_centre(self) -> bool:
        return True

    def _learn_columns(self, X: Any, y: Any, weights: Any = None) -> Any:
        """Learn the basis and the columns. Returns the features, if X is in memory."""
        if is_dask(X) and hasattr(self.basis, "transform"):
            raise CredoError("With Dask input, basis must be a function: transform X beforehand.")
        seen = dask_inputs.first_rows(X) if is_dask(X) else inputs.framed(X, None)
        self._basis = bases.fit_basis(self.basis, seen, y)
        self.__dict__.pop("centres_", None)
        if self._may_centre() and centring.applies(
            self._basis, self.prior, self.fit_intercept, seen
        ):
            self.centres_ = centring.input_means(seen, weights)[0]
        features = self._expanded(seen)
        matrix = inputs.as_matrix(features)
        self._check_columns(seen, reset=True)
        self._columns = bases.feature_names(self._basis, features, matrix.shape[1])
        return None if is_dask(X) else matrix

    def _expanded(self, X: Any) -> Any:
        if "centres_" in vars(self):
            X = (X if hasattr(X, "columns") else dense(inputs.as_matrix(X))) - self.centres_
        return bases.apply_basis(self._basis, X)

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
        X = inputs.framed(X, vars(self).get("feature_names_in_"))
        if self._basis is None:
            matrix = inputs.as_matrix(X)
            self._check_columns(X, reset=False)
            return matrix
        self._check_columns(X, reset=False)
        matrix = inputs.as_matrix(self._expanded(X))
        if matrix.shape[1] != len(self._columns):
            raise CredoError(f"basis gave {matrix.shape[1]} features, not {len(self._columns)}.")
        return matrix

    def _source(
        self,
        X: Any,
        y: Any,
        extras: dict[str, Any],
        spec: Specification,
        matrix: Any = None,
        held_out: bool = False,
    ) -> Source:
        code, by_class = (
            self._outcome_coder(),
            None if held_out else vars(self).get("class_weight_"),
        )

        family, copies = spec.family, len(spec.columns) // max(len(self._columns), 1)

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
            return rows_of(self._features(X) if matrix is None else matrix, y, extras, 0)
        if self._basis is None:
            self._features(dask_inputs.first_rows(X))
        basis = self._basis

        def block_rows(block: Any, shares: dict[str, Any], first_row: int) -> Rows:
            own = {name: values for name, values in shares.items() if name != "y"}
            features = inputs.as_matrix(bases.apply_basis(basis, block))
            return rows_of(features, shares.get("y"), own, first_row)

        return Partitioned(dask_inputs.map_blocks(block_rows, X, inputs.present(y=y, **extras)))

    def _own_columns(self, X: Any) -> Any:
        return own_columns(X, vars(self).get("feature_names_in_"))
