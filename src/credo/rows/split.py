"""A design with a sparse tail of any form, or with several linear predictors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, dense, floats
from credo.linalg.factorisation import Eliminated, Factorisation
from credo.linalg.precision import Bordered, Dense, Precision, diagonal_blocks
from credo.linalg.sparse import SparseBordered
from credo.rows import products
from credo.rows.features import Design, Features

SMALL = 2**17  # elements, up to which dense products are quicker than sparse ones


def spread_out(matrix: Matrix, places: Indices, width: int) -> Matrix:
    """Return the matrix with its columns at these places, and zeros in the others."""
    if not sparse.issparse(matrix):
        wide = np.zeros((len(matrix), width))
        wide[:, places] = matrix
        return wide
    return sparse.csr_array(
        (matrix.data, places[matrix.indices], matrix.indptr), (matrix.shape[0], width)
    )


def _weighted(left: Matrix, weights: Array, right: Matrix) -> Matrix:
    if left.size < right.size:
        return products.scale_rows(left, weights).T @ right
    return left.T @ products.scale_rows(right, weights)


@dataclass(frozen=True, eq=False)
class Split(Design):
    """Each predictor has features, at their places in the head, and its columns of the tail.

    With several predictors, per-row results have an axis for them.
    """

    parts: tuple[Features, ...]
    places: tuple[Indices, ...]
    head: int
    tails: tuple[Matrix, ...] = ()
    block_size: int = 0  # of the tail, if that is block diagonal
    _kept: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _explicit(self) -> list[Matrix]:
        return [part.explicit() for part in self.parts]

    @cached_property
    def _tailed(self) -> list[int]:
        return [
            at
            for at, tail in enumerate(self.tails)
            if (tail.nnz if sparse.issparse(tail) else tail.any())
        ]

    def times(self, coefficients: Array) -> Array:
        found = np.empty((len(self.parts), self.parts[0].matrix.shape[0], *coefficients.shape[1:]))
        for own, part, at in zip(found, self.parts, self.places, strict=True):
            constant = len(at) == part.intercept
            own[:] = coefficients[at].sum(axis=0) if constant else part.times(coefficients[at])
        for predictor in self._tailed:
            found[predictor] += self.tails[predictor] @ coefficients[self.head :]
        return found.swapaxes(0, 1) if len(found) > 1 else found[0]

    def transposed_times(self, per_row: Array) -> Array:
        each = per_row.swapaxes(0, 1) if len(self.parts) > 1 else per_row[None]
        total = np.zeros((self.head + sum(t.shape[1] for t in self.tails[:1]), *each.shape[2:]))
        for own, matrix, at in zip(each, self._explicit, self.places, strict=True):
            total[at] = matrix.T @ own
        for predictor in self._tailed:
            total[self.head :] += self.tails[predictor].T @ each[predictor]
        return total

    def _head_gram(self, weights: Array) -> Array:
        gram, explicit = np.zeros((self.head,) * 2), self._explicit
        for a, b in combinations_with_replacement(range(len(self.parts)), 2):
            own = np.ascontiguousarray(weights[:, a, b])
            if a == b and explicit[a].shape[1] > 8 and len(own) > 1000:
                block = self.parts[a].gram(own).head
            elif own.any():
                block = dense(_weighted(explicit[a], own, explicit[b]))
            else:
                continue
            gram[self.places[a][:, None], self.places[b]] = block
            gram[self.places[b][:, None], self.places[a]] = block.T
        return gram

    def gram(self, weights: Array | None) -> Precision:
        count = len(self.parts)
        weights = np.ones(self.parts[0].matrix.shape[0]) if weights is None else weights
        head = self._head_gram(weights := weights.reshape(-1, count, count))
        if not self.tails:
            return Dense(head)
        size = self.tails[0].shape[1]
        cross = np.zeros((size, self.head))
        tail = (
            sparse.csr_array((size, size))
            if sparse.issparse(self.tails[0])
            else np.zeros((size, size))
        )
        for a in self._tailed:
            for b, (matrix, at) in enumerate(zip(self._explicit, self.places, strict=True)):
                cross[:, at] += dense(_weighted(self.tails[a], weights[:, a, b], matrix))
            tail = sum(
                (_weighted(self.tails[a], weights[:, a, b], self.tails[b]) for b in self._tailed),
                tail,
            )
        if not self.block_size:
            return SparseBordered(head, sparse.csr_array(tail), cross)
        return Bordered(head, diagonal_blocks(tail, self.block_size), cross)

    def plus(self, extra: list[Matrix]) -> "Split":
        pairs = zip(self.tails, extra, strict=True)
        return replace(self, tails=tuple(tail + more[:, self.head :] for tail, more in pairs))

    def squares(self, root: Array, scalings: Array) -> Array:
        projected = self.times(root)
        return np.stack([(projected * scaling) @ projected.mT for scaling in scalings], axis=-1)

    @cached_property
    def _heads(self) -> list[Matrix]:
        pairs = zip(self._explicit, self.places, strict=True)
        return [spread_out(matrix, at, self.head) for matrix, at in pairs]

    def columns(self) -> tuple[list[Matrix], list[Matrix]]:
        return self._heads, list(self.tails)

    def variances(self, factorisation: Factorisation) -> Array:
        if not isinstance(factorisation, Eliminated):
            return super().variances(factorisation)
        found = factorisation.row_covariances(self._heads, list(self.tails), self._kept)
        return floats(found if len(self.parts) > 1 else found[:, 0, 0])
