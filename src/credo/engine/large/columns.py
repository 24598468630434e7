"""The rows as an operator on coefficients, which run features x draws x predictors.

Each slope is in units of its column's sd, and the intercept is where its prior applies, so that
the prior's precision is diagonal. The mean is in double precision, and all else in single.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, floats, slices
from credo.rows.features import Features
from credo.rows.layout import Layout
from credo.rows.outcomes import Outcomes
from credo.rows.products import shifted
from credo.rows.sources import Rows, add
from credo.threads import in_order

# The values in a block that stays in the cache, and the least work that is worth sharing among
# threads.
_BLOCK_VALUES, _SMALLEST_SHARED = 2**17, 2**17


class Block(NamedTuple):
    number: int
    exact: Matrix
    single: Matrix  # over the columns' sds
    outcomes: Outcomes
    repeats: Array
    offset: Array | float


def _with_values(matrix: Matrix, values: Any, indices: Any, starts: Any) -> Matrix:
    """Return the matrix without the copy that SciPy's constructor makes of a part of a larger
    array.
    """
    result = sparse.csr_array((len(starts) - 1, matrix.shape[1]), dtype=values.dtype)
    result.data, result.indices, result.indptr = values, indices, starts
    return result


def _block(number: int, rows: Rows, part: slice, shift: Array, sds: Array) -> Block:
    X = rows.X
    if sparse.issparse(X):
        starts = X.indptr[part.start : part.stop + 1]
        own = slice(starts[0], starts[-1])
        exact = shifted(_with_values(X, X.data[own], X.indices[own], starts - starts[0]), shift)
        values = (exact.data / sds[exact.indices]).astype(np.float32)
        single = _with_values(X, values, exact.indices, exact.indptr)
    else:
        exact = shifted(X[part], shift)
        single = (exact / sds).astype(np.float32)
    offset = 0.0 if rows.offset is None else rows.offset[part, None]
    return Block(number, exact, single, rows.outcomes[part], rows.repeats[part], offset)


class Columns:
    def __init__(
        self, rows: Rows, layout: Layout, origin: Array, sds: Array, labels: Array
    ) -> None:
        self.first, self.sds, self.labels = int(layout.intercept), sds, labels
        self.centres = (origin - layout.shift) / sds
        stored = rows.X.nnz if sparse.issparse(rows.X) else rows.X.size
        # Each block's sums are as long as the columns. The split ignores the number of threads.
        step = max(_BLOCK_VALUES // len(labels), len(sds))
        pairs = -(-len(rows) // (2 * step))
        step = -(-len(rows) // (2 * pairs)) if stored > _SMALLEST_SHARED else len(rows)
        parts = enumerate(slices(len(rows), step))
        self.blocks = [_block(at, rows, part, layout.shift, sds) for at, part in parts]

    def each(self, work: Callable[[Block], Any]) -> list[Any]:
        return list(in_order(work, self.blocks))

    def total(self, work: Callable[[Block], Any]) -> Any:
        return reduce(add, in_order(work, self.blocks, small=False))

    def in_layout(self, coefficients: Array) -> Array:
        """Return them in the columns' own units, with the intercept at the layout's shift."""
        moved = self._uncentred(floats(coefficients).copy())
        moved[self.first :] /= self.sds[:, None, None]
        return floats(moved)

    def _uncentred(self, values: Any) -> Any:
        if self.first:
            values[0] -= np.tensordot(self.centres.astype(values.dtype), values[1:], 1)
        return values

    def by_label(self, coefficients: Any) -> Any:
        """In the form that `times` takes."""
        exact = coefficients.dtype == np.float64
        values = self.in_layout(coefficients) if exact else self._uncentred(coefficients.copy())
        if len(self.labels) == 1:
            return values
        flat = values.reshape(-1, values.shape[2]) @ self.labels.T.astype(values.dtype)
        return flat.reshape(*values.shape[:2], -1)

    def times(self, block: Block, by_label: Any) -> Any:
        """Return the predictors, as rows x draws x labels."""
        matrix = block.exact if by_label.dtype == np.float64 else block.single
        flat = by_label.reshape(len(by_label), -1)
        product = matrix @ flat[self.first :]
        if self.first:
            product += flat[0]
        return product.reshape(-1, *by_label.shape[1:])

    def sums(self, block: Block, per_row: Any) -> Any:
        """The transpose of `times`. Their total goes through `from_labels`."""
        matrix = block.exact if per_row.dtype == np.float64 else block.single
        flat = per_row.reshape(len(per_row), -1)
        sums = Features(matrix, bool(self.first)).with_total(flat, matrix.T @ flat)
        return sums.reshape(-1, *per_row.shape[1:])

    def from_labels(self, sums: Any) -> Any:
        if len(self.labels) > 1:
            flat = sums.reshape(-1, sums.shape[2]) @ self.labels.astype(sums.dtype)
            sums = flat.reshape(*sums.shape[:2], -1)
        if sums.dtype == np.float64:
            sums[self.first :] /= self.sds[:, None, None]
        if self.first:
            sums[1:] -= self.centres.astype(sums.dtype)[:, None, None] * sums[0]
        return sums

    def squares(self, weights: list[Array]) -> Array:
        """The Gram matrix's diagonal, for each column of each block's weights."""

        def sums(block: Block) -> tuple[Array, Array, Array]:
            X, own = block.single, weights[block.number]
            squared = (
                _with_values(X, X.data**2, X.indices, X.indptr) if sparse.issparse(X) else X * X
            )
            return own.sum(axis=0), X.T @ own, squared.T @ own

        total, plain, squared = self.total(sums)
        centres = self.centres[:, None]
        slopes = np.maximum(squared - 2 * centres * plain + centres**2 * total, 0)
        return np.vstack([total, slopes]) if self.first else floats(slopes)

    def gram(self, weights: list[Array], slopes: Indices) -> Array:
        """Return the Gram matrix of the intercept and these slopes."""

        def own(block: Block) -> Array:
            X = block.single if len(slopes) == len(self.sds) else block.single[:, slopes]
            return Features(shifted(X, None), bool(self.first)).gram(weights[block.number]).head

        gram: Array = self.total(own)
        for side in (gram, gram.T) if self.first else ():
            side[1:] -= np.outer(self.centres[slopes], side[0])
        return gram
