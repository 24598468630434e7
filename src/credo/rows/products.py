"""The products of a block of rows, which is where a large fit spends its time.

Narrow dense blocks go to the compiled kernel, if this installation and this processor have it.
All others go to BLAS or to SciPy's sparse products. `against` has a row for each vector that is
multiplied by the block, and `weights` a number for each of the block's rows. A `shift` is taken
from each row first.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix, floats, slices

try:
    from credo.rows import _kernel

    LANES = _kernel.widest_lanes()
except ImportError:
    LANES = 0

_KERNEL_COLUMNS = {0: 0, 2: 128, 4: 128, 8: 256}  # by lanes: BLAS catches up on wider blocks
_KERNEL_TYPES = (np.dtype(np.float64), np.dtype(np.float32))
_KERNEL_VECTORS = 3
_SPARSE_PANEL = 512  # columns of a sparse Gram matrix that are made dense at once


class Predictor(NamedTuple):
    """A binomial or Poisson likelihood, in the form that the kernel works out as it reads."""

    poisson: bool
    intercept: float
    centre: float  # of the targets, which are the outcomes less their offset
    slopes: Array
    outcomes: Array
    offset: Array | None
    trials: Array | None


class Read(NamedTuple):
    sums: Array  # three vectors times [1, matrix]
    log_likelihood: float
    target_squares: float


def suits_kernel(matrix: Matrix) -> bool:
    plain = type(matrix) is np.ndarray and matrix.dtype in _KERNEL_TYPES and matrix.flags.aligned
    return plain and matrix.size > 0 and matrix.shape[1] <= _KERNEL_COLUMNS[LANES]


def shifted(matrix: Matrix, shift: Array | None) -> Matrix:
    """A float64 block minus the shift; the block itself where that changes nothing."""
    if shift is None or not shift.any():
        if sparse.issparse(matrix) or matrix.flags.forc or suits_kernel(matrix):
            return matrix.astype(np.float64, copy=False)
        return np.array(matrix, dtype=np.float64)  # once, where each product would copy it again
    if not sparse.issparse(matrix):
        return matrix - shift
    ones = sparse.csr_array(np.ones((matrix.shape[0], 1)))
    return (matrix - ones @ sparse.csr_array(shift[None, :])).tocsr()


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def times(left: Matrix, right: Matrix) -> Array:
    """`left @ right`."""
    # With a small result NumPy's operator blocks other threads; `dot` copies a strided array.
    if all(type(side) is np.ndarray and side.flags.forc for side in (left, right)):
        return floats(left.dot(right))
    return floats(left @ right)


def _packed(values: Array | None) -> Array | None:
    if values is None:
        return None
    plain = values.dtype == np.float64 and values.flags.aligned and values.flags.c_contiguous
    return values if plain else np.array(values, np.float64, order="C")


def by_kernel(
    matrix: Array,
    against: Array | Predictor,
    weights: Array | None = None,
    shift: Array | None = None,
    *,
    diagonal: Array | None = None,
    gram: Array | None = None,
) -> Read:
    """`diagonal` receives the columns' weighted sums of squares, or else `gram` the Gram matrix.

    A predictor's vectors are its rows' slopes, ones and targets, each times the weights. With
    `gram`, they are the slopes, curvatures and third derivatives, and it is the negative Hessian.
    """
    totals, model = np.empty((_KERNEL_VECTORS, 1 + matrix.shape[1])), []
    if isinstance(against, Predictor):
        model = [(*against[:3], *map(_packed, against[3:]))]
        against = np.zeros((0, len(matrix)))
    shift = _packed(shift) if shift is not None and shift.any() else None
    given = (matrix, shift, _packed(against), _packed(weights))
    return Read(totals, *_kernel.products(LANES, *given, totals, diagonal, gram, *model))


def _takes_kernel(matrix: Matrix, against: Array, weights: Array | None = None) -> bool:
    fits = len(against) <= _KERNEL_VECTORS and suits_kernel(matrix)
    return fits and (weights is None or bool(weights.min() >= 0))


def sums(matrix: Matrix, against: Array) -> Array:
    """`against @ matrix`."""
    if _takes_kernel(matrix, against):
        return by_kernel(matrix, against).sums[: len(against), 1:]
    return times(against, matrix)


def sums_and_squares(
    matrix: Matrix, against: Array, weights: Array | None, shift: Array | None = None
) -> tuple[Array, Array]:
    """`against @ matrix`, and each column's weighted sum of squares."""
    if _takes_kernel(matrix, against, weights):
        squares = np.empty(matrix.shape[1])
        totals = by_kernel(matrix, against, weights, shift, diagonal=squares).sums
        return totals[: len(against), 1:], squares
    matrix = shifted(matrix, shift)
    if weights is None and not sparse.issparse(matrix):
        return sums(matrix, against), np.einsum("ij,ij->j", matrix, matrix)
    repeats = np.ones(matrix.shape[0]) if weights is None else weights
    return sums(matrix, against), times(repeats, matrix * matrix)


def sums_and_gram(
    matrix: Matrix,
    against: Array,
    weights: Array | None,
    shift: Array | None = None,
    border: int = 0,
) -> tuple[Array, Array]:
    """`against @ matrix`, and `matrix.T @ diag(weights) @ matrix`.

    The second has `border` rows and columns before it, for the caller to fill without a copy.
    """
    columns = matrix.shape[1]
    gram = np.empty((border + columns,) * 2)
    inner = gram[border:, border:]
    if _takes_kernel(matrix, against, weights):
        return by_kernel(matrix, against, weights, shift, gram=inner).sums[: len(against), 1:], gram
    matrix = shifted(matrix, shift)
    if sparse.issparse(matrix):
        left = (matrix if weights is None else scale_rows(matrix, weights)).T.tocsr()
        # A panel at a time, because a sparse product that fills up is larger than a dense one.
        for panel in slices(columns, _SPARSE_PANEL):
            inner[panel] = (left[panel] @ matrix).toarray()
    else:
        inner[:] = _dense_gram(matrix, weights)
    return sums(matrix, against), gram


def _dense_gram(matrix: Array, weights: Array | None) -> Array:
    if weights is not None and not weights.min(initial=0) >= 0:
        return times(scale_rows(matrix, weights).T, matrix)
    scaled = matrix if weights is None else scale_rows(matrix, np.sqrt(weights))
    return times(scaled.T, scaled)  # one array twice: BLAS computes half
