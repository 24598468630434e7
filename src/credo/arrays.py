"""Names for array types, and small helpers that every layer uses."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any  # a 2-D NumPy array or a SciPy CSR array
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

EPSILON = float(np.finfo(float).eps)
LOG_TWO_PI = float(np.log(2 * np.pi))
BLOCK_ELEMENTS = 2**18  # a block of so many floats is 2 MB, which stays in the processor's cache


def floats(values: Any) -> Array:
    """The values as a float64 array, copied only if they are something else."""
    return np.asarray(values, dtype=np.float64)


def dense(matrix: Matrix) -> Array:
    return floats(matrix.toarray() if sparse.issparse(matrix) else matrix)


def identity(rows: int, columns: int) -> Matrix:
    """Sparse if it is large. A small one is dense, as SciPy's calls are slow to start."""
    return np.eye(rows, columns) if columns < 300 else sparse.eye_array(rows, columns, format="csr")


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices that cover `length` items: at least one, even for none."""
    step = max(step, 1)
    return (slice(at, min(at + step, length)) for at in range(0, max(length, 1), step))


def log_sum_exp(values: Array, axis: int = -1) -> Array:
    # SciPy's version costs 100 microseconds a call, a tenth of a whole small fit.
    top = values.max(axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return floats(np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis))


def compacted(matrix: Matrix) -> Matrix:
    """Return a large matrix that is mostly zeros as a sparse one."""
    if sparse.issparse(matrix) or matrix.size < 2**14 or 4 * np.count_nonzero(matrix) > matrix.size:
        return matrix
    return sparse.csr_array(matrix)
