"""Triangular roots of a Gram matrix, from its rows or from the matrix itself."""

import numpy as np
from scipy.linalg import lapack

from credo.arrays import EPSILON, Array, Indices, floats, slices
from credo.threads import threaded_blas

# The Gram route loses twice the digits of QR: 8 of 16 at this condition of the factor.
_GRAM_CONDITION = 1e4


def triangular(matrix: Array) -> Array:
    """The R of a QR decomposition."""
    if matrix.size > 2**14:  # NumPy's call lets other threads run; SciPy's starts faster
        with threaded_blas(min(matrix.shape)):
            return floats(np.linalg.qr(matrix, mode="r"))
    packed = lapack.dgeqrf(matrix)[0][: matrix.shape[1]] if matrix.size else matrix[:0]
    return floats(packed * (np.arange(len(packed))[:, None] <= np.arange(matrix.shape[1])))


def gram_root(gram: Array) -> tuple[Array, Indices]:
    """Independent rows with this Gram matrix, and the columns in which they are triangular."""
    size = np.sqrt(gram.diagonal())
    size = np.where(size > 0, size, 1.0)
    unit = gram / size
    unit /= size[:, None]
    with threaded_blas(len(gram)):
        factor, order, rank, _ = lapack.dpstrf(unit.T, tol=8 * len(gram) * EPSILON, overwrite_a=1)
    root = np.zeros((rank, len(gram)))
    for rows in slices(rank, 128):  # in parts, as a wide factor has no memory to spare
        root[rows, order - 1] = np.triu(factor[rows], rows.start)
    root *= size
    return root, order[:rank] - 1


def well_conditioned_root(gram: Array) -> Array | None:
    size = np.sqrt(gram.diagonal())
    unit = gram / np.where(size > 0, size, 1.0)
    unit /= np.where(size > 0, size, 1.0)[:, None]
    np.fill_diagonal(unit, 1.0)  # a constant column is all zeros here, and harms nothing
    with threaded_blas(len(gram)):
        root, failed = lapack.dpotrf(unit.T, overwrite_a=1)
    if failed:
        return None
    # The 1-norm overstates the condition of a wide matrix by about the root of its width.
    if lapack.dtrcon(root)[0] * _GRAM_CONDITION * np.sqrt(len(gram) / 8 + 1) < 1:
        return None
    root *= size
    return floats(root)


def invert_lower(lower: Array) -> Array:
    """Invert a lower triangular matrix, or a stack of them. LAPACK is slow for many small ones."""
    size = lower.shape[-1]
    if lower.size < 20 * size**3:
        return floats(np.linalg.inv(lower))
    entries = np.ascontiguousarray(np.moveaxis(lower, (-2, -1), (0, 1)))
    found = np.zeros(entries.shape)
    for row in range(size):
        found[row, row] = 1 / entries[row, row]
        earlier = np.einsum("a...,ab...->b...", entries[row, :row], found[:row, :row])
        found[row, :row] = -earlier * found[row, row]
    return np.ascontiguousarray(np.moveaxis(found, (0, 1), (-2, -1)))
