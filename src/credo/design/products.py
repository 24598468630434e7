"""The products of a block of rows, which is where a large fit spends its time.

Narrow dense blocks go to the compiled kernel, if this installation and this processor have it.
All others go to BLAS or to SciPy's sparse products. `against` has a row for each vector that is
multiplied by the block, and `weights` a number for each of the block's rows.
"""

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix, floats, slices

try:
    from credo.design import _kernel

    LANES = _kernel.widest_lanes()
except ImportError:
    LANES = 0

_KERNEL_COLUMNS_A_LANE = 32  # BLAS catches up on wider blocks
_KERNEL_VECTORS = 3
_SPARSE_PANEL = 512


def suits_kernel(matrix: Matrix) -> bool:
    plain = type(matrix) is np.ndarray and matrix.dtype == np.float64 and matrix.flags.aligned
    return plain and matrix.size > 0 and matrix.shape[1] <= _KERNEL_COLUMNS_A_LANE * LANES


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def _dot(left: Matrix, right: Matrix) -> Array:
    # With a small result NumPy's operator blocks other threads; `dot` copies a strided array.
    if all(type(side) is np.ndarray and side.flags.forc for side in (left, right)):
        return floats(left.dot(right))
    return floats(left @ right)


def times(matrix: Matrix, right: Array) -> Array:
    """`matrix @ right`."""
    if right.ndim > 1 or not suits_kernel(matrix) or not matrix.flags.c_contiguous:
        return _dot(matrix, right)
    product = np.empty(len(matrix))
    _kernel.times(LANES, matrix, _packed(right), product)
    return product


def _packed(values: Array) -> Array:
    plain = values.dtype == np.float64 and values.flags.aligned and values.flags.c_contiguous
    return values if plain else np.array(values, np.float64, order="C")


def _optional(values: Array | None) -> Array | None:
    return None if values is None else _packed(values)


def _by_kernel(
    matrix: Array,
    against: Array,
    weights: Array | None = None,
    diagonal: Array | None = None,
    gram: Array | None = None,
) -> Array:
    sums = np.empty((len(against), matrix.shape[1]))
    _kernel.products(LANES, matrix, _packed(against), _optional(weights), sums, diagonal, gram)
    return sums


def _takes_kernel(matrix: Matrix, against: Array, weights: Array | None = None) -> bool:
    fits = 0 < len(against) <= _KERNEL_VECTORS and suits_kernel(matrix)
    return fits and (weights is None or bool(weights.min() >= 0))


def sums(matrix: Matrix, against: Array) -> Array:
    """`against @ matrix`."""
    return _by_kernel(matrix, against) if _takes_kernel(matrix, against) else _dot(against, matrix)


def sums_and_squares(matrix: Matrix, against: Array, weights: Array | None) -> tuple[Array, Array]:
    """`against @ matrix`, and each column's weighted sum of squares."""
    if _takes_kernel(matrix, against, weights):
        squares = np.empty(matrix.shape[1])
        return _by_kernel(matrix, against, weights, diagonal=squares), squares
    if weights is None and not sparse.issparse(matrix):
        return sums(matrix, against), np.einsum("ij,ij->j", matrix, matrix)
    repeats = np.ones(matrix.shape[0]) if weights is None else weights
    return sums(matrix, against), _dot(repeats, matrix * matrix)


def sums_and_gram(
    matrix: Matrix, against: Array, weights: Array | None, border: int = 0
) -> tuple[Array, Array]:
    """`against @ matrix`, and `matrix.T @ diag(weights) @ matrix`.

    The second has `border` rows and columns before it, for the caller to fill without a copy.
    """
    columns = matrix.shape[1]
    gram = np.empty((border + columns,) * 2)
    if _takes_kernel(matrix, against, weights):
        inner = np.empty((columns, columns))
        totals = _by_kernel(matrix, against, weights, gram=inner)
        gram[border:, border:] = inner
        return totals, gram
    if sparse.issparse(matrix):
        left = (matrix if weights is None else scale_rows(matrix, weights)).T.tocsr()
        # A panel at a time, because a sparse product that fills up is larger than a dense one.
        for panel in slices(columns, _SPARSE_PANEL):
            gram[border:, border:][panel] = (left[panel] @ matrix).toarray()
    else:
        gram[border:, border:] = _dense_gram(matrix, weights)
    return sums(matrix, against), gram


def _dense_gram(matrix: Array, weights: Array | None) -> Array:
    if weights is not None and not weights.min(initial=0) >= 0:
        return _dot(scale_rows(matrix, weights).T, matrix)
    scaled = matrix if weights is None else scale_rows(matrix, np.sqrt(weights))
    return _dot(scaled.T, scaled)  # one array twice: BLAS computes half


def logistic_products(
    matrix: Array,
    intercept: float,
    slopes: Array,
    per_row: tuple[Array, Array | None, Array | None, Array | None],
    against: Array,
    diagonal: Array | None = None,
    gram: Array | None = None,
) -> tuple[float, Array]:
    """The logistic log likelihood and `against @ matrix`, for a matrix that suits the kernel.

    `per_row` is the successes, weights, offset and trials. The rows' weighted slopes are written
    to the last of `against`. `diagonal` receives the columns' weighted sums of squares. Or `gram`
    receives the negative Hessian, and the first of `against` the rows' weighted curvatures.
    """
    weights, offset, trials = map(_optional, per_row[1:])
    model = (intercept, _packed(slopes), _packed(per_row[0]), weights, offset, trials)
    totals = np.empty((len(against), matrix.shape[1]))
    return _kernel.products(LANES, matrix, against, weights, totals, diagonal, gram, model), totals
