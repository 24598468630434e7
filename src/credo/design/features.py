"""One block of features, and the few products that inference takes with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix, floats, slices, times
from credo.design.precision import Cholesky, Precision

_SPARSE_PANEL = 512


class Design(ABC):
    @abstractmethod
    def times(self, coefficients: Array) -> Array:
        """The linear predictor of a coefficient vector, or of each column of a matrix."""

    @abstractmethod
    def transposed_times(self, per_row: Array) -> Array: ...

    @abstractmethod
    def gram(self, weights: Array | None) -> Precision: ...

    def squares(self, root: Array, scalings: Array) -> Array:
        """Each row's variance under `root @ diag(s) @ root.T`, for each row s of `scalings`."""
        projected = self.times(root)
        return floats(np.square(projected, out=projected) @ scalings.T)

    def variances(self, factor: Cholesky) -> Array:
        """The variance of each row's linear predictor."""
        return self.squares(factor.root, np.ones((1, len(factor.root))))[..., 0]


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


@dataclass(frozen=True, eq=False)
class Features(Design):
    """Dense or sparse columns, after a column of ones that is never stored."""

    matrix: Matrix
    intercept: bool

    def times(self, coefficients: Array) -> Array:
        if not self.intercept:
            return times(self.matrix, coefficients)
        product = times(self.matrix, coefficients[1:])
        product += coefficients[0]
        return product

    def transposed_times(self, per_row: Array) -> Array:
        product = times(self.matrix.T, per_row)
        if not self.intercept:
            return product
        return np.concatenate([per_row.sum(axis=0, keepdims=True), product])

    def gram(self, weights: Array | None) -> Precision:
        rows, columns = self.matrix.shape
        first = int(self.intercept)
        gram = np.empty((first + columns, first + columns))
        if sparse.issparse(self.matrix):
            left = (self.matrix if weights is None else scale_rows(self.matrix, weights)).T.tocsr()
            # A panel at a time, because a sparse product that fills up is larger than a dense one.
            for panel in slices(columns, _SPARSE_PANEL):
                gram[first:, first:][panel] = (left[panel] @ self.matrix).toarray()
        elif weights is None:
            gram[first:, first:] = times(self.matrix.T, self.matrix)
        elif weights.min(initial=0) >= 0:
            scaled = scale_rows(self.matrix, np.sqrt(weights))
            gram[first:, first:] = times(scaled.T, scaled)  # one array twice: BLAS computes half
        else:
            gram[first:, first:] = times(scale_rows(self.matrix, weights).T, self.matrix)
        if self.intercept:
            edge = self.transposed_times(np.ones(rows) if weights is None else weights)
            gram[0], gram[:, 0] = edge, edge
        return Precision(gram)

    def squares(self, root: Array, scalings: Array) -> Array:
        """A pooled posterior's root is lower triangular: in panels, its zeros cost nothing."""
        first = int(self.intercept)
        many = not sparse.issparse(self.matrix) and self.matrix.size > 2**15
        if not many or len(scalings) > 1 or np.triu(root, 1).any():
            return super().squares(root, scalings)
        total = np.zeros(len(self.matrix))
        for panel in slices(len(root), max(len(root) // 4 + 1, 32)):
            used = max(panel.start - first, 0)
            scaled = root[:, panel] * np.sqrt(scalings[0, panel])
            projected = scaled[first + used :].T @ self.matrix[:, used:].T
            if first and not panel.start:
                projected[0] += scaled[0, 0]
            total += np.einsum("ij,ij->j", projected, projected)
        return total[:, None]

    def row_products(self, other: Array) -> Array:
        """Each row's features, dotted with the same row of `other`."""
        slopes = other[:, int(self.intercept) :]
        if sparse.issparse(self.matrix):
            products = floats((self.matrix * slopes).sum(axis=1))
        else:
            products = floats(np.einsum("ij,ij->i", self.matrix, slopes))
        return products + other[:, 0] if self.intercept else products

    def explicit(self) -> Matrix:
        """The columns with their ones written out."""
        if not self.intercept:
            return self.matrix
        ones = np.ones((self.matrix.shape[0], 1))
        if sparse.issparse(self.matrix):
            return sparse.hstack([ones, self.matrix], format="csr")
        return np.hstack([ones, self.matrix])


@dataclass(frozen=True, eq=False)
class Repeated(Design):
    """The same features for several linear predictors: per-row results gain an axis for each."""

    features: Features
    predictors: int

    def times(self, coefficients: Array) -> Array:
        parts = np.split(coefficients, self.predictors)
        return np.stack([self.features.times(part) for part in parts], axis=1)

    def transposed_times(self, per_row: Array) -> Array:
        return np.concatenate(
            [self.features.transposed_times(per_row[:, at]) for at in range(self.predictors)]
        )

    def gram(self, weights: Array | None) -> Precision:
        assert weights is not None
        span = range(self.predictors)
        lower = {
            (a, b): self.features.gram(weights[:, a, b]).corner for a in span for b in range(a + 1)
        }
        return Precision(np.block([[lower[max(a, b), min(a, b)] for b in span] for a in span]))

    def squares(self, root: Array, scalings: Array) -> Array:
        projected = self.times(root)
        return np.stack([(projected * scaling) @ projected.mT for scaling in scalings], axis=-1)
