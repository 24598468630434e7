"""Symmetric matrices with a dense corner and an optional block-diagonal tail.

The tail holds the levels of the largest grouping factor. It is eliminated first (a Schur
complement), so that the cost is linear in the number of levels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from credo.arrays import BLOCK_ELEMENTS, EPSILON, Array, Matrix, dense, floats, slices
from credo.threads import threaded_blas

_SMALLEST_PIVOT = 200 * EPSILON


class SingularError(ArithmeticError):
    """The matrix has no usable factor; `column` is the first that depends on earlier ones."""

    def __init__(self, matrix: Array, column: int) -> None:
        super().__init__(matrix, column)
        self.matrix, self.column = matrix, column

    def involved(self) -> list[int]:
        """The dependent column, after those that it is made of."""
        at = self.column
        size = np.sqrt(np.abs(np.diag(self.matrix)[: at + 1])) + np.finfo(float).tiny ** 0.5
        unit = np.nan_to_num(self.matrix[: at + 1, : at + 1] / np.outer(size, size))
        share = np.abs(np.linalg.lstsq(unit[:at, :at], unit[:at, at], rcond=None)[0])
        return [*np.flatnonzero(share > 1e-5 * share.max(initial=1e-5)).tolist(), at]


def _blockwise(blocks: Array, other: Matrix) -> Matrix:
    """The block-diagonal matrix of `blocks`, times a vector or a matrix."""
    levels, size, _ = blocks.shape
    if sparse.issparse(other):
        layout = (blocks, np.arange(levels), np.arange(levels + 1))
        return sparse.bsr_array(layout, shape=(levels * size,) * 2).tocsr() @ other
    stacked = other.reshape(levels, size, other.size // (levels * size))
    return (blocks * stacked if size == 1 else blocks @ stacked).reshape(other.shape)


def row_squares(matrix: Matrix, root: Array) -> Array:
    """The squared length of each row of `matrix @ root`."""
    parts = slices(matrix.shape[0], max(BLOCK_ELEMENTS // max(root.shape[1], 1), 256))
    products = (matrix[part] @ root for part in parts)
    return np.concatenate([np.einsum("ij,ij->i", product, product) for product in products])


def _sum(left: Matrix | None, right: Matrix | None) -> Matrix | None:
    return left if right is None else right if left is None else left + right


@dataclass(frozen=True, eq=False)
class Precision:
    corner: Array
    blocks: Array | None = None  # levels x effects x effects
    cross: Matrix | None = None  # tail x corner; None is zero

    def __add__(self, other: "Precision") -> "Precision":
        return Precision(
            self.corner + other.corner,
            _sum(self.blocks, other.blocks),
            _sum(self.cross, other.cross),
        )

    def __mul__(self, factor: float) -> "Precision":
        return Precision(
            self.corner * factor,
            None if self.blocks is None else self.blocks * factor,
            None if self.cross is None else self.cross * factor,
        )

    def __matmul__(self, vector: Array) -> Array:
        if self.blocks is None:
            return self.corner @ vector
        head, tail = vector[: len(self.corner)], vector[len(self.corner) :]
        top, bottom = self.corner @ head, _blockwise(self.blocks, tail)
        if self.cross is not None:
            top, bottom = top + self.cross.T @ tail, bottom + self.cross @ head
        return np.concatenate([top, bottom])

    def diagonal(self) -> Array:
        if self.blocks is None:
            return self.corner.diagonal()
        return np.concatenate([self.corner.diagonal(), self.blocks.diagonal(0, 1, 2).ravel()])

    def factor(self) -> "Cholesky":
        if self.blocks is None:
            return Cholesky(_upper_factor(self.corner, self.corner))
        if self.blocks.shape[1] == 1:
            roots = 1 / np.sqrt(self.blocks)
        else:
            roots = np.linalg.inv(np.linalg.cholesky(self.blocks)).mT
        cross = self.cross
        if cross is None:
            cross = np.zeros((roots.shape[0] * roots.shape[1], len(self.corner)))
        coupling = _blockwise(roots @ roots.mT, cross)
        complement = self.corner - dense(cross.T @ coupling)
        return Cholesky(_upper_factor(complement, self.corner), roots, coupling)


def _upper_factor(matrix: Array, reference: Array) -> Array:
    if not matrix.size:
        return matrix
    with threaded_blas(len(matrix)):
        upper, failed_at = lapack.dpotrf(matrix.T)
    if failed_at:
        raise SingularError(matrix, failed_at - 1)
    sound = upper.diagonal() ** 2 > _SMALLEST_PIVOT * reference.diagonal()
    if not sound.all():
        raise SingularError(matrix, int(sound.argmin()))
    return floats(upper)


def invert_upper(upper: Array) -> Array:
    if not upper.size:
        return upper
    with threaded_blas(len(upper)):
        return floats(lapack.dtrtri(upper)[0])


@dataclass(frozen=True, eq=False)
class Cholesky:
    """A factored precision, which serves as the covariance that is its inverse."""

    upper: Array  # of the corner, after the tail is eliminated
    block_roots: Array | None = None  # roots of the inverse blocks
    coupling: Matrix | None = None  # inverse blocks times cross

    @cached_property
    def root(self) -> Array:
        """`root @ root.T` is the covariance of the corner's coefficients."""
        return invert_upper(self.upper)

    @cached_property
    def log_det(self) -> float:
        """Of the covariance."""
        total = -2 * np.log(self.upper.diagonal()).sum()
        if self.block_roots is not None:
            total += 2 * np.log(self.block_roots.diagonal(axis1=1, axis2=2)).sum()
        return float(total)

    def _solve_corner(self, right: Array) -> Array:
        return floats(lapack.dpotrs(self.upper, right)[0]) if right.size else right

    def solve(self, right: Array) -> Array:
        if self.block_roots is None or self.coupling is None:
            return self._solve_corner(right)
        head, tail = right[: len(self.upper)], right[len(self.upper) :]
        top = self._solve_corner(head - self.coupling.T @ tail)
        bottom = _blockwise(self.block_roots @ self.block_roots.mT, tail) - self.coupling @ top
        return np.concatenate([top, bottom])

    def colour(self, white: Array) -> Array:
        """Columns of standard normal draws, given this covariance."""
        top = self.root @ white[: len(self.upper)]
        if self.block_roots is None or self.coupling is None:
            return top
        bottom = _blockwise(self.block_roots, white[len(self.upper) :]) - self.coupling @ top
        return np.concatenate([top, bottom])

    @cached_property
    def corner_variances(self) -> Array:
        return floats((self.root**2).sum(axis=1))

    @cached_property
    def variances(self) -> Array:
        top = self.corner_variances
        if self.block_roots is None:
            return top
        own = (self.block_roots**2).sum(axis=2).ravel()
        return np.concatenate([top, own + row_squares(self.coupling, self.root)])
