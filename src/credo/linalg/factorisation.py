"""A factored precision matrix, which serves as the covariance that is its inverse.

Arrays may have leading axes, for a stack of matrices that are factored in one call.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from credo.arrays import BLOCK_ELEMENTS, EPSILON, Array, Indices, Matrix, dense, floats, slices
from credo.threads import LARGE_MATRIX, in_order, threaded_blas

_SMALLEST_PIVOT = 200 * EPSILON  # as a share of its diagonal entry: below it, only rounding is left


class SingularError(ArithmeticError):
    """The matrix cannot be factored. `column` is the first that depends on earlier ones."""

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


def diagonals(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def blockwise(blocks: Array, other: Matrix) -> Matrix:
    """The block-diagonal matrix of `blocks`, times a matrix."""
    *_, levels, size, _ = blocks.shape
    if sparse.issparse(other):
        layout = (blocks, np.arange(levels), np.arange(levels + 1))
        return sparse.bsr_array(layout, shape=(levels * size,) * 2).tocsr() @ other
    stacked = other.reshape(*other.shape[:-2], levels, size, other.shape[-1])
    product = blocks * stacked if size == 1 else blocks @ stacked
    return product.reshape(*product.shape[:-3], *other.shape[-2:])


def inverse_roots(blocks: Array) -> Array:
    """Return the upper triangular R with RRᵀ = B⁻¹, for each block B.

    LAPACK takes a microsecond for a block, however small. Many small ones go entry by entry.
    """
    size = blocks.shape[-1]
    if size == 1:
        return floats(blocks**-0.5)
    # The choice must not depend on the length of a stack, or its rounding would.
    if size > 5 or (blocks.ndim == 3 and blocks.size < 50 * size**3):
        return floats(np.linalg.inv(np.linalg.cholesky(blocks)).mT)
    entries, roots = (
        np.moveaxis(blocks, (-2, -1), (0, 1)),
        np.zeros((size, size, *blocks.shape[:-2])),
    )
    for at in range(size):  # Gram-Schmidt, in the inner product that B defines
        overlaps = [sum(roots[a, b] * entries[a, at] for a in range(b + 1)) for b in range(at)]
        if not ((pivots := entries[at, at] - sum(own * own for own in overlaps)) > 0).all():
            raise np.linalg.LinAlgError
        roots[at, at] = pivots**-0.5
        for a in range(at):
            roots[a, at] = -roots[at, at] * sum(roots[a, b] * overlaps[b] for b in range(a, at))
    return np.ascontiguousarray(np.moveaxis(roots, (0, 1), (-2, -1)))


def transposed(matrix: Matrix) -> Matrix:
    return matrix.T if matrix.ndim == 2 else matrix.mT


def row_squares(matrix: Matrix, root: Array) -> Array:
    """The squared length of each row of `matrix @ root`."""
    parts = slices(matrix.shape[0], max(BLOCK_ELEMENTS // max(root.shape[1], 1), 256))
    products = (matrix[part] @ root for part in parts)
    return np.concatenate([np.einsum("ij,ij->i", product, product) for product in products])


def invert_upper(upper: Array) -> Array:
    if not upper.size:
        return upper
    with threaded_blas(len(upper)):
        return floats(lapack.dtrtri(upper)[0])


def _substituted(upper: Array, columns: Array) -> Array:
    """Solve UᵀUx = b for a stack, row by row. NumPy has no triangular solve for stacks."""
    found, pivots = columns + np.zeros((*upper.shape[:-2], 1, 1)), diagonals(upper)[..., None]
    for at in range(upper.shape[-1]):
        found[..., at, :] /= pivots[..., at, :]
        found[..., at + 1 :, :] -= upper[..., at, at + 1 :, None] * found[..., at, None, :]
    for at in reversed(range(upper.shape[-1])):
        found[..., at, :] /= pivots[..., at, :]
        found[..., :at, :] -= upper[..., :at, at, None] * found[..., at, None, :]
    return floats(found)


FAILURES = (SingularError, np.linalg.LinAlgError)  # the ways in which factorising can fail


class Factorisation(ABC):
    """Of a precision P, whose inverse is the covariance S."""

    @abstractmethod
    def __getitem__(self, at: int) -> "Factorisation":
        """One of a stack. Draws and selected entries do not work on a whole stack."""

    @abstractmethod
    def _solve(self, columns: Array) -> Array: ...

    def solve(self, right: Array) -> Array:
        """S times a vector or a matrix."""
        return self._solve(right[:, None])[:, 0] if right.ndim == 1 else self._solve(right)

    @property
    @abstractmethod
    def log_det(self) -> Array:
        """log |S|."""

    @abstractmethod
    def unwhiten(self, white: Array) -> Array:
        """Turns columns of standard normal draws into draws from N(0, S)."""

    @abstractmethod
    def selected_inverse(self, rows: Indices, columns: Indices) -> Array:
        """The entries of S at these pairs of places, each of which P stores."""

    @property
    @abstractmethod
    def variances(self) -> Array:
        """The diagonal of S."""

    @property
    @abstractmethod
    def head(self) -> "Cholesky":
        """The Cholesky factor of the marginal precision of the coefficients in P's dense head."""

    @abstractmethod
    def substituted(self, inverse: Array) -> "Factorisation":
        """For new coefficients of the head, of which the old are `inverse` times the new.

        The others keep their distribution given the head.
        """

    def converted(self, inverse: Array) -> "Factorisation":
        """Return that of the same Gaussian, with the head in other coordinates.

        `inverse` turns those back. The result shares no array with a stack that this came from.
        """
        return self.substituted(inverse)

    def leading_variances(self, count: int) -> Array:
        size = len(self.head.upper)
        if size >= LARGE_MATRIX and count < size / 4:  # a few solves then cost less than an inverse
            return self.head.variances_along(np.eye(size, count))
        return (self.head if count <= size else self).variances[:count]


@dataclass(frozen=True, eq=False)
class Cholesky(Factorisation):
    """P = UᵀU."""

    upper: Array

    @staticmethod
    def of(matrix: Array, before: Array) -> "Cholesky":
        """`before` is the matrix before any earlier elimination: rounding is relative to it."""
        if matrix.ndim > 2 or not matrix.size:
            upper = floats(np.linalg.cholesky(matrix, upper=True))
        else:
            with threaded_blas(len(matrix)):
                upper, failed_at = lapack.dpotrf(matrix.T)
            if failed_at:
                raise SingularError(matrix, failed_at - 1)
        sound = diagonals(upper) ** 2 > _SMALLEST_PIVOT * diagonals(before)
        if not sound.all():
            *which, column = np.argwhere(~sound)[0]
            raise SingularError(matrix[tuple(which)], int(column))
        return Cholesky(upper)

    def __getitem__(self, at: int) -> "Cholesky":
        return Cholesky(self.upper[at])

    @cached_property
    def root(self) -> Array:
        """`root @ root.T` is S."""
        # A sparse matrix times it would else copy it for every block of rows.
        is_stack = self.upper.ndim > 2
        return np.ascontiguousarray((np.linalg.inv if is_stack else invert_upper)(self.upper))

    @property
    def covariance(self) -> Array:
        return floats(self.root @ self.root.T)

    def _solve(self, columns: Array) -> Array:
        if self.upper.ndim > 2:
            if columns.shape[-1] == 1 and (len(self.upper) > 60 or self.upper.size > 20_000):
                return _substituted(self.upper, columns)
            return floats(self.root @ (self.root.mT @ columns))
        return floats(lapack.dpotrs(self.upper, columns)[0]) if columns.size else columns

    @property
    def log_det(self) -> Array:
        return floats(-2 * np.log(diagonals(self.upper)).sum(axis=-1))

    def unwhiten(self, white: Array) -> Array:
        return self.root @ white

    def selected_inverse(self, rows: Indices, columns: Indices) -> Array:
        on_diagonal = (rows == columns).all()
        return floats(self.variances[rows] if on_diagonal else self.covariance[rows, columns])

    @cached_property
    def variances(self) -> Array:
        return floats((self.root**2).sum(axis=-1))

    def variances_along(self, directions: Array) -> Array:
        """Return dᵀSd for each column d."""
        white = solve_triangular(self.upper, directions, trans="T", check_finite=False)
        return floats((white**2).sum(axis=0))

    @property
    def head(self) -> "Cholesky":
        return self

    def substituted(self, inverse: Array) -> "Cholesky":
        upper = floats(np.linalg.qr(self.upper @ inverse, mode="r"))
        return Cholesky(upper * np.sign(diagonals(upper))[..., None])


class Eliminated(Factorisation):
    """For P = [[H, Cᵀ], [C, B]]: B is eliminated first, which leaves the complement H - CᵀB⁻¹C."""

    complement: Cholesky
    coupling: Matrix  # B⁻¹C

    @abstractmethod
    def _inner_solve(self, columns: Array) -> Array: ...

    @property
    @abstractmethod
    def _inner_log_det(self) -> Array: ...

    @abstractmethod
    def _inner_unwhiten(self, white: Array) -> Array: ...

    @abstractmethod
    def _inner_products(self, left: Matrix, right: Matrix, kept: dict[Any, Any]) -> Array:
        """uᵀB⁻¹v, for the rows u and v of each."""

    @abstractmethod
    def _tail_entries(self, rows: Indices, columns: Indices) -> Array:
        """Return entries of S, by their places after the head."""

    def __getitem__(self, at: int) -> "Eliminated":
        raise NotImplementedError  # only blocks make a stack

    @property
    def _split(self) -> int:
        return int(self.coupling.shape[-1])

    def _solve(self, columns: Array) -> Array:
        head, tail = columns[..., : self._split, :], columns[..., self._split :, :]
        top = self.complement.solve(head - transposed(self.coupling) @ tail)
        return np.concatenate([top, self._inner_solve(tail) - self.coupling @ top], axis=-2)

    @property
    def log_det(self) -> Array:
        return floats(self.complement.log_det + self._inner_log_det)

    def unwhiten(self, white: Array) -> Array:
        top = self.complement.unwhiten(white[: self._split])
        return np.concatenate(
            [top, self._inner_unwhiten(white[self._split :]) - self.coupling @ top]
        )

    def selected_inverse(self, rows: Indices, columns: Indices) -> Array:
        if (rows < self._split).all():
            return self.complement.selected_inverse(rows, columns)
        return self._tail_entries(rows - self._split, columns - self._split)

    def row_covariances(
        self, heads: list[Matrix], tails: list[Matrix], kept: dict[Any, Any]
    ) -> Array:
        """Rows x parts x parts: uᵀSv, where each part's row is a head's beside a tail's."""
        count, rest = len(heads), [h - t @ self.coupling for h, t in zip(heads, tails, strict=True)]
        found = np.empty((heads[0].shape[0], count, count))
        for part in slices(len(found), max(BLOCK_ELEMENTS // (count * self._split + 1), 256)):
            white = np.array([dense(each[part] @ self.complement.root) for each in rest])
            found[part] = np.einsum("anh,bnh->nab", white, white)
        used = [at for at, tail in enumerate(tails) if tail.size]
        for a, b in combinations_with_replacement(used, 2):
            found[:, a, b] += self._inner_products(tails[a], tails[b], kept)
            found[:, b, a] = found[:, a, b]
        return found

    @property
    def head(self) -> Cholesky:
        return self.complement

    def substituted(self, inverse: Array) -> "Eliminated":
        return replace(self, complement=self.complement.substituted(inverse))  # type: ignore[type-var]

    def converted(self, inverse: Array) -> "Eliminated":
        own = sparse.csr_array(inverse) if sparse.issparse(self.coupling) else inverse
        return replace(self.substituted(inverse), coupling=self.coupling @ own)  # type: ignore[type-var]


class Loadings(NamedTuple):
    """How some sums of coefficients depend on the standard normals of `Schur.unwhiten`."""

    head: Array  # sums x the head's normals
    # For each nonzero loading on a block's normal: its sum, its place and its value; and the sum's
    # covariance with what the head adds to that block's mean, in the units of `white_coupling`.
    rows: Indices
    places: Indices
    values: Array
    moves: Array


@dataclass(frozen=True, eq=False)
class Schur(Eliminated):
    """B is block diagonal, so the cost is linear in the number of blocks."""

    complement: Cholesky
    block_roots: Array  # each R has RRᵀ = B⁻¹
    coupling: Matrix

    def __getitem__(self, at: int) -> "Schur":
        return Schur(self.complement[at], self.block_roots[at], self.coupling[at])

    def converted(self, inverse: Array) -> "Eliminated":
        return replace(super().converted(inverse), block_roots=self.block_roots.copy())  # type: ignore[type-var]

    def _inner_solve(self, columns: Array) -> Array:
        return floats(blockwise(self.block_roots, blockwise(self.block_roots.mT, columns)))

    @property
    def _inner_log_det(self) -> Array:
        return floats(2 * np.log(diagonals(self.block_roots)).sum(axis=(-2, -1)))

    def _inner_unwhiten(self, white: Array) -> Array:
        return floats(blockwise(self.block_roots, white))

    def _inner_products(self, left: Matrix, right: Matrix, kept: dict[Any, Any]) -> Array:
        return floats(
            (left.T * blockwise(self.block_roots @ self.block_roots.mT, right.T)).sum(axis=0)
        )

    @cached_property
    def _blocks(self) -> Array:
        """S's own blocks: B⁻¹, and what the head's uncertainty adds."""
        levels, size, _ = self.block_roots.shape
        blocks: Array = self.block_roots @ self.block_roots.mT
        root = self.complement.root

        def added(part: slice) -> Array:
            own = (self.coupling[part.start * size : part.stop * size] @ root).reshape(
                part.stop - part.start, size, len(root)
            )
            return floats(np.einsum("lah,lbh->lab", own, own))

        parts = list(slices(levels, max(BLOCK_ELEMENTS // (size * self._split + 1), 256)))
        return floats(blocks + np.concatenate(list(in_order(added, parts))))

    @cached_property
    def white_coupling(self) -> Matrix:
        """How the head moves each block's mean, in units of the block's standard normals."""
        return -blockwise(floats(np.linalg.inv(self.block_roots)), self.coupling)

    def loadings(self, heads: Matrix, tails: Matrix) -> "Loadings":
        """Each sum has a row of weights in `heads` and in `tails`."""
        root = self.complement.root
        head = dense((heads - tails @ self.coupling) @ root)
        own = sparse.coo_array(blockwise(self.block_roots.mT, tails.T).T)
        moves = np.vecdot(self.white_coupling[own.col] @ root, head[own.row])
        return Loadings(head, own.row, self._split + own.col, own.data, moves)

    def _tail_entries(self, rows: Indices, columns: Indices) -> Array:
        size = self.block_roots.shape[-1]
        return floats(self._blocks.reshape(-1, size)[rows, columns % size])

    @cached_property
    def variances(self) -> Array:
        if self.coupling.ndim == 2:
            return np.append(self.complement.variances, diagonals(self._blocks))
        own = (self.block_roots**2).sum(axis=-1).reshape(len(self.coupling), -1)
        own += ((self.coupling @ self.complement.root) ** 2).sum(axis=-1)
        return np.hstack([self.complement.variances, own])


def stacked(parts: tuple[Factorisation, ...], most: int) -> Factorisation | None:
    """Return them as one stack, if they can be, and that has at most so many elements."""
    first, blocks = parts[0], [own for own in parts if isinstance(own, Schur)]
    is_plain = isinstance(first, Cholesky) or (blocks and not sparse.issparse(blocks[0].coupling))
    size = first.head.upper.size + (blocks[0].coupling.size if blocks else 0)
    if not is_plain or not 0 < size * len(parts) <= most:
        return None
    heads = Cholesky(np.array([own.head.upper for own in parts]))
    if not blocks:
        return heads
    return Schur(
        heads, np.array([b.block_roots for b in blocks]), np.array([b.coupling for b in blocks])
    )
