"""One block of features, and the few products that inference takes with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix, floats, slices
from credo.linalg.factorisation import Factorisation
from credo.linalg.precision import Dense, Precision
from credo.rows import products


class Design(ABC):
    @abstractmethod
    def times(self, coefficients: Array) -> Array:
        """The linear predictor of a coefficient vector, or of each column of a matrix."""

    @abstractmethod
    def transposed_times(self, per_row: Array) -> Array: ...

    @abstractmethod
    def gram(self, weights: Array | None) -> Precision: ...

    def gradient_and_gram(self, per_row: Array, weights: Array) -> tuple[Array, Precision]:
        """Both sums over the rows, in one read of them where that is possible."""
        return self.transposed_times(per_row), self.gram(weights)

    def plus(self, extra: list[Matrix]) -> "Design":
        """Return it with these added to each predictor's columns.

        Only those of a tail may be nonzero.
        """
        raise NotImplementedError  # only series need it, and they have a sparse tail

    def columns(self) -> tuple[list[Matrix], list[Matrix]]:
        """Return each predictor's columns of the head, and of the tail."""
        raise NotImplementedError  # only designs with group effects have a tail

    def squares(self, root: Array, scalings: Array) -> Array:
        """Each row's variance under `root @ diag(s) @ root.T`, for each row s of `scalings`."""
        projected = self.times(root)
        return floats(np.square(projected, out=projected) @ scalings.T)

    def variances(self, factorisation: Factorisation) -> Array:
        """The variance of each row's linear predictor."""
        root = factorisation.head.root
        return self.squares(root, np.ones((1, len(root))))[..., 0]


@dataclass(frozen=True, eq=False)
class Features(Design):
    """Dense or sparse columns, after a column of ones that is never stored."""

    matrix: Matrix
    intercept: bool

    def times(self, coefficients: Array) -> Array:
        if not self.intercept:
            return products.times(self.matrix, coefficients)
        product = products.times(self.matrix, coefficients[1:])
        product += coefficients[0]
        return product

    def transposed_times(self, per_row: Array) -> Array:
        sums = products.sums(self.matrix, per_row[None] if per_row.ndim == 1 else per_row.T)
        return self.with_total(per_row, sums[0] if per_row.ndim == 1 else sums.T)

    def with_total(self, per_row: Array, sums: Array) -> Array:
        """The stored columns' products with `per_row`, after that of the column of ones."""
        if not self.intercept:
            return sums
        return np.concatenate([per_row.sum(axis=0, keepdims=True), sums])

    def gram(self, weights: Array | None) -> Precision:
        repeats = np.ones(self.matrix.shape[0]) if weights is None else weights
        return self._sums_and_gram(repeats[None], weights)[1]

    def gradient_and_gram(self, per_row: Array, weights: Array) -> tuple[Array, Precision]:
        sums, gram = self._sums_and_gram(np.vstack([per_row.T, weights]), weights)
        return self.with_total(per_row, sums[0] if per_row.ndim == 1 else sums[:-1].T), gram

    def _sums_and_gram(self, against: Array, weights: Array | None) -> tuple[Array, Precision]:
        """The last of `against` is the weights, whose sums belong to the column of ones."""
        sums, gram = products.sums_and_gram(self.matrix, against, weights, border=self.intercept)
        if self.intercept:
            gram[0] = gram[:, 0] = self.with_total(against[-1], sums[-1])
        return sums, Dense(gram)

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
            dots = floats((self.matrix * slopes).sum(axis=1))
        else:
            dots = floats(np.einsum("ij,ij->i", self.matrix, slopes))
        return dots + other[:, 0] if self.intercept else dots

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
            (a, b): self.features.gram(weights[:, a, b]).head for a in span for b in range(a + 1)
        }
        return Dense(np.block([[lower[max(a, b), min(a, b)] for b in span] for a in span]))

    def squares(self, root: Array, scalings: Array) -> Array:
        projected = self.times(root)
        return np.stack([(projected * scaling) @ projected.mT for scaling in scalings], axis=-1)
