"""A design whose coefficients are shared out among several linear predictors."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from credo.algebra.factorisation import Factorisation
from credo.algebra.precision import Precision
from credo.algebra.structure import Structure
from credo.arrays import Array, Indices, Matrix, dense, floats
from credo.design import products
from credo.design.features import Design, Features

_SMALL = 2**18  # elements, up to which dense products are quicker than sparse ones


@dataclass(frozen=True, eq=False)
class Split(Design):
    """Per-row results have an axis for the predictors. Each has its features and their places."""

    parts: tuple[Features, ...]
    places: tuple[Indices, ...]
    structure: Structure

    @staticmethod
    def joined(features: Features, groups: list[Matrix]) -> Features:
        if not groups:
            return features
        matrix = sparse.hstack([sparse.csr_array(features.matrix), *groups], format="csr")
        small = matrix.shape[0] * matrix.shape[1] <= _SMALL
        return Features(dense(matrix) if small else matrix, features.intercept)

    @cached_property
    def _explicit(self) -> list[Matrix]:
        return [part.explicit() for part in self.parts]

    def times(self, coefficients: Array) -> Array:
        found = np.empty((len(self.parts), self.parts[0].matrix.shape[0], *coefficients.shape[1:]))
        for own, part, at in zip(found, self.parts, self.places, strict=True):
            own[:] = (
                part.times(coefficients[at])
                if len(at) > part.intercept
                else coefficients[at].sum(axis=0)
            )
        return found.swapaxes(0, 1)

    def transposed_times(self, per_row: Array) -> Array:
        total = np.zeros((self.structure.size, *per_row.shape[2:]))
        for own, matrix, at in zip(
            per_row.swapaxes(0, 1), self._explicit, self.places, strict=True
        ):
            total[at] = matrix.T @ own
        return total

    def _product(self, left: int, right: int, weights: Array) -> Matrix:
        matrices = self._explicit[left], self._explicit[right]
        if left == right and matrices[0].shape[1] > 4 and not sparse.issparse(matrices[0]):
            return self.parts[left].gram(np.ascontiguousarray(weights)).head
        if matrices[0].shape[1] < matrices[1].shape[1]:
            return products.scale_rows(matrices[0], weights).T @ matrices[1]
        return matrices[0].T @ products.scale_rows(matrices[1], weights)

    def gram(self, weights: Array | None) -> Precision:
        assert weights is not None
        size, blocks = self.structure.size, []
        for left, right in combinations_with_replacement(range(len(self.parts)), 2):
            if weights[:, left, right].any():
                block = self._product(left, right, weights[:, left, right])
                blocks.append(
                    (self.places[left], self.places[right], block / (1 + (left == right)))
                )
        if self.structure.dense_size == size or size**2 <= _SMALL:
            half = np.zeros((size, size))
            for rows, columns, block in blocks:
                half[rows[:, None], columns] = dense(block)
            return self.structure.precision(half + half.T)
        half = sparse.csr_array((size, size))
        for rows, columns, block in blocks:
            own = sparse.coo_array(block)
            half += sparse.csr_array((own.data, (rows[own.row], columns[own.col])), half.shape)
        return self.structure.precision(half + half.T)

    def squares(self, root: Array, scalings: Array) -> Array:
        projected = self.times(root)
        return np.stack([(projected * scaling) @ projected.mT for scaling in scalings], axis=-1)

    @cached_property
    def _whole(self) -> list[Matrix]:
        """Each predictor's features, with zeros for the other coefficients."""
        size, found = self.structure.size, []
        for matrix, at in zip(self._explicit, self.places, strict=True):
            spread = sparse.csr_array(
                (np.ones(len(at)), at, np.arange(len(at) + 1)), (len(at), size)
            )
            small = matrix.shape[0] * size <= _SMALL
            found.append(dense(matrix @ spread) if small else sparse.csr_array(matrix) @ spread)
        return found

    def variances(self, factorisation: Factorisation) -> Array:
        if self.structure.dense_size == self.structure.size:
            return super().variances(factorisation)
        return floats(factorisation.row_covariances(self._whole))
