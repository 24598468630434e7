"""The singular value decomposition of a least-squares system, by the route that suits it."""

import numpy as np
from scipy import linalg

from credo.arrays import EPSILON, Array
from credo.threads import LARGE_MATRIX, threaded_blas

# If the columns' sizes differ by more, an eigendecomposition of their Gram matrix loses half its
# digits.
_GRADED = 1e4


def _by_eigenvalues(matrix: Array, target: Array) -> tuple[Array, Array, Array, float] | None:
    """Three times faster than the SVD, but sound only where no singular value is nearly zero."""
    # Both by SciPy's BLAS: NumPy's threads would still be spinning when SciPy's begin.
    with threaded_blas(matrix.shape[1]):
        values, vectors = linalg.eigh(
            linalg.blas.dsyrk(1.0, matrix.T, lower=1),
            overwrite_a=True,
            check_finite=False,
            driver="evd" if len(matrix) < 3000 else "evr",  # evd's workspace is two more matrices
        )
    null = values <= 1e-8 * values[-1]
    if np.abs(matrix @ vectors[:, null]).max(initial=0) > 1e-10 * np.sqrt(values[-1]):
        return None
    singular = np.sqrt(np.where(null, np.inf, values))
    projected = (target @ matrix) @ vectors / singular
    residual = target - matrix @ (vectors @ (projected / singular))
    return np.where(null, 0.0, singular), vectors, projected, float(residual @ residual)


def _by_svd(matrix: Array, graded_sizes: Array | None) -> tuple[Array, Array, Array, Array]:
    """Singular values, left and right vectors, and the size that each value's rounding follows."""
    if graded_sizes is not None:  # Jacobi's method keeps the small values of badly scaled columns
        singular, left, vectors, work, _, failed = linalg.lapack.dgejsv(matrix, joba=0, jobr=0)
        if not failed:
            noise = np.linalg.norm(vectors.T * graded_sizes, axis=1)
            return singular * work[0] / work[1], left, vectors, noise
    left, singular, transposed = np.linalg.svd(matrix, full_matrices=False)
    return singular, left, transposed.T, singular[:1]


def diagonalise(matrix: Array, target: Array) -> tuple[Array, Array, Array, float]:
    """Singular values, all right vectors, the target along the left ones, and its remainder."""
    height, width = matrix.shape
    if not matrix.size:
        return np.zeros(width), np.eye(width), np.zeros(width), float(target @ target)
    sizes = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    graded = sizes.max() > _GRADED * sizes[sizes > 0].min(initial=np.inf)
    if width >= LARGE_MATRIX and (found := _by_eigenvalues(matrix, target)):
        return found
    if height < width:
        matrix = np.concatenate([matrix, np.zeros((width - height, width))])
        target = np.concatenate([target, np.zeros(width - height)])
    with threaded_blas(width):
        singular, left, vectors, noise = _by_svd(matrix, sizes if graded else None)
    real = singular > 4 * EPSILON * len(matrix) * noise
    projected = (target @ left) * real
    residual = target - left @ projected
    return singular * real, vectors, projected, float(residual @ residual)
