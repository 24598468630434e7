"""A precision whose tail is any sparse matrix, as for crossed factors, series and maps."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, Matrix, dense, floats, slices
from credo.linalg.factorisation import Cholesky, Eliminated
from credo.linalg.pattern import SUPERLU, Pattern, Planner, runs, with_small_indices
from credo.linalg.precision import Precision
from credo.threads import interruptibly


@dataclass(frozen=True, eq=False)
class Triangle:
    """B = L D Lᵀ, in the pattern's order. L has a unit diagonal."""

    pattern: Pattern
    entries: Array
    pivots: Array

    @staticmethod
    def of(matrix: Matrix, planner: Planner, right: Array) -> tuple["Triangle", Array]:
        """Factorise B, and also return B⁻¹ times these columns."""
        from scipy.sparse.linalg import splu

        pattern = planner.for_matrix(matrix)
        ordered = with_small_indices(sparse.csc_array(matrix[pattern.order][:, pattern.order]))
        panel = 1 + 7 * (len(pattern.rows) > 12 * pattern.size)
        factorise = partial(splu, ordered, "NATURAL", relax=1, panel_size=panel, **SUPERLU)
        try:
            found = interruptibly(factorise, (2 * len(pattern.rows)) ** 0.5)
        except RuntimeError as error:
            raise np.linalg.LinAlgError(error) from None
        pivots = found.U.diagonal()
        if not ((pivots > 0) & (found.perm_r == np.arange(pattern.size))).all():
            raise np.linalg.LinAlgError("not positive definite")
        solved = found.solve(right[pattern.order])[pattern.places] if right.size else right
        return Triangle(pattern, pattern.entries_of(found.L), pivots), solved

    def _substituted(self, columns: Array, transposed: bool) -> Array:
        from scipy.sparse.linalg import spsolve_triangular

        pattern, kind = self.pattern, sparse.csr_array if transposed else sparse.csc_array
        factor = with_small_indices(kind((self.entries, pattern.rows, pattern.starts)))
        if not columns.size:
            return columns
        return floats(spsolve_triangular(factor, columns, not transposed, unit_diagonal=True))

    def whitened(self, columns: Array) -> Array:
        """Their products are those under B⁻¹."""
        return self._substituted(columns[self.pattern.order], False) / np.sqrt(self.pivots)[:, None]

    def unwhiten(self, white: Array) -> Array:
        return self._substituted(white / np.sqrt(self.pivots)[:, None], True)[self.pattern.places]

    @cached_property
    def inverse(self) -> Array:
        return self.pattern.inverse(self.entries, self.pivots)

    def _pairs(self, left: Matrix, right: Matrix) -> tuple[Matrix, Indices]:
        """What turns the inverse's entries into rows' products; and the rows that need others."""
        pattern, counts = self.pattern, np.diff(right.indptr)
        each = np.repeat(counts, np.diff(left.indptr))
        others = runs(np.repeat(right.indptr[:-1], np.diff(left.indptr)), each)
        found = pattern.find(
            np.repeat(pattern.places[left.indices], each), pattern.places[right.indices[others]]
        )
        values = np.repeat(left.data, each) * right.data[others]
        starts = np.append(0, np.cumsum(counts * np.diff(left.indptr)))
        beyond = np.unique(
            np.searchsorted(starts, np.flatnonzero((found < 0) & (values != 0)), "right") - 1
        )
        return sparse.csr_array(
            (values, np.maximum(found, 0), starts), (len(counts), len(self.entries))
        ), beyond

    def row_products(self, left: Matrix, right: Matrix, kept: dict[Any, Any]) -> Array:
        """uᵀB⁻¹v, for the rows of each. `kept` is for as long as the two matrices last."""
        if (key := (self.pattern, id(left), id(right))) not in kept:
            kept[key] = self._pairs(sparse.csr_array(left), sparse.csr_array(right))
        pairs, beyond = kept[key]
        found = floats(pairs @ self.inverse)
        for part in slices(len(beyond), max(16 * BLOCK_ELEMENTS // self.pattern.size, 8)):
            own = self.whitened(dense(left[beyond[part]]).T)
            other = own if left is right else self.whitened(dense(right[beyond[part]]).T)
            found[beyond[part]] = np.einsum("in,in->n", own, other)
        return found


@dataclass(frozen=True, eq=False)
class SparseSchur(Eliminated):
    complement: Cholesky
    inner: Triangle
    coupling: Array

    def _inner_solve(self, columns: Array) -> Array:
        return self.inner.unwhiten(self.inner.whitened(columns))

    @property
    def _inner_log_det(self) -> Array:
        return floats(-np.log(self.inner.pivots).sum())

    def _inner_unwhiten(self, white: Array) -> Array:
        return self.inner.unwhiten(white)

    def _inner_products(self, left: Matrix, right: Matrix, kept: dict[Any, Any]) -> Array:
        return self.inner.row_products(left, right, kept)

    def _tail_entries(self, rows: Indices, columns: Indices) -> Array:
        pattern, through = self.inner.pattern, self.coupling @ self.complement.root
        found = self.inner.inverse[pattern.find(pattern.places[rows], pattern.places[columns])]
        for part in slices(len(rows), BLOCK_ELEMENTS // (self._split + 1)):
            found[part] += np.einsum("nh,nh->n", through[rows[part]], through[columns[part]])
        return floats(found)

    @cached_property
    def variances(self) -> Array:
        pattern, through = self.inner.pattern, self.coupling @ self.complement.root
        own = self.inner.inverse[pattern.starts[pattern.places]]
        return np.append(self.complement.variances, own + np.einsum("nh,nh->n", through, through))


@dataclass(frozen=True, eq=False)
class SparseBordered(Precision):
    """[[head, crossᵀ], [cross, tail]]. A prior's brings the planner, which sums pass on."""

    tail: Matrix
    cross: Array
    planner: Planner | None = None
    stacks = False

    def __add__(self, other: "SparseBordered") -> "SparseBordered":
        parts = self.head + other.head, self.tail + other.tail, self.cross + other.cross
        return SparseBordered(*parts, self.planner or other.planner)

    def __mul__(self, factor: float | Array) -> "SparseBordered":
        parts = (part * float(factor) for part in (self.head, self.tail, self.cross))
        return SparseBordered(*parts, self.planner)  # type: ignore[call-arg,arg-type]

    def __matmul__(self, columns: Array) -> Array:
        head, tail = np.split(columns, [len(self.head)])
        return np.vstack(
            [self.head @ head + self.cross.T @ tail, self.tail @ tail + self.cross @ head]
        )

    def diagonal(self) -> Array:
        return np.append(self.head.diagonal(), self.tail.diagonal())

    def substituted(self, head: Matrix, tail: Matrix | None = None) -> "SparseBordered":
        assert tail is None  # such a model takes no more rows
        return replace(self, head=floats(head.T @ (self.head @ head)), cross=self.cross @ head)

    def factorise(self) -> SparseSchur:
        inner, coupling = Triangle.of(self.tail, self.planner or Planner(0 * self.tail), self.cross)
        return SparseSchur(
            Cholesky.of(self.head - self.cross.T @ coupling, self.head), inner, coupling
        )
