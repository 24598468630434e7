"""Where the Cholesky factor of a sparse matrix has entries, and its inverse at those places.

SuperLU orders and factors. An entry's number is its place in the factor's columns, laid end to
end, each with its diagonal first.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from math import isqrt
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from credo import limits
from credo.arrays import Array, Indices, Matrix, floats
from credo.linalg.crowding import dense_block
from credo.threads import interruptibly, threaded_blas

_WIDE = 16  # entries in a column, above which dense algebra inverts it faster
SUPERLU = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True, "Equil": False}}
_KNOWN: WeakValueDictionary[int, "Pattern"] = WeakValueDictionary()


def runs(starts: Indices, counts: Indices) -> Indices:
    """Each start, and the numbers that follow it, laid end to end."""
    firsts: Indices = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return firsts + np.arange(len(firsts))


def with_small_indices(matrix: Matrix) -> Matrix:
    """SuperLU takes no others."""
    matrix.indices, matrix.indptr = (
        v.astype(np.intc, copy=False) for v in (matrix.indices, matrix.indptr)
    )
    return matrix


def _least_degree_order(structure: Matrix) -> Indices:
    """An incomplete factorisation that keeps nothing gives SuperLU's order, and has no fill."""
    from scipy.sparse.linalg import spilu

    degrees = np.diff(structure.indptr)
    crowded = degrees > max(10 * len(degrees) ** 0.5, 100)  # these would make it slow, and go last
    own = np.flatnonzero(~crowded)
    dominant = sparse.csc_array(structure[own][:, own] + sparse.diags_array(2.0 * degrees[own] + 1))
    places = spilu(
        with_small_indices(dominant), 1e3, 1, permc_spec="MMD_AT_PLUS_A", **SUPERLU
    ).perm_c
    return np.append(own[np.argsort(places)], np.flatnonzero(crowded))


def _require_room(entries: float, size: int) -> None:
    limits.require_memory(
        entries,
        f"The sparse factor of {size:,} effects, whose levels cross widely,",
        "Merge rare levels, or drop a grouping factor.",
        8 * limits.FACTOR_ENTRIES,
    )


def _filled(upper: Matrix) -> tuple[Indices, Indices]:
    """A column has the matrix's own rows and those of its children (Liu, 1990)."""
    size, own, starts = upper.shape[0], upper.indices.tolist(), upper.indptr.tolist()
    waiting: dict[int, set[int]] = {}
    columns, total = list[list[int]](), 0
    for at in range(size):
        rows = waiting.pop(at, set())
        rows.update(own[starts[at] : starts[at + 1]])
        if len(rows) > 0.9 * (size - at):  # what is left is as good as dense
            break
        columns.append(ordered := sorted(rows))
        if (total := total + len(rows)) > limits.FACTOR_ENTRIES:
            break
        rows.discard(at)
        if rows and (other := waiting.setdefault(ordered[1], rows)) is not rows:
            other.update(rows)
    rest = np.arange(len(columns), size)
    _require_room(total + (len(rest) ** 2 / 2 if total <= limits.FACTOR_ENTRIES else 0), size)
    counts = np.append(np.fromiter(map(len, columns), np.intp), size - rest)
    indices = np.append(np.fromiter(chain.from_iterable(columns), np.intp), runs(rest, size - rest))
    return np.append(0, np.cumsum(counts)), indices


@dataclass(frozen=True, eq=False)
class Pattern:
    order: Indices  # of elimination
    starts: Indices
    rows: Indices

    @staticmethod
    def of(structure: Matrix) -> "Pattern":
        """Find the pattern of a symmetric matrix of ones that has a full diagonal."""
        block = dense_block(structure, isqrt(2 * limits.FACTOR_ENTRIES))
        _require_room(block**2 / 2, structure.shape[0])
        order = interruptibly(partial(_least_degree_order, structure), structure.shape[0])
        return Pattern(order, *_filled(sparse.triu(structure[order][:, order], format="csr")))

    @staticmethod
    def shared(order: Indices, starts: Indices, rows: Indices) -> "Pattern":
        """One for all the factors in a file, so that what it works out is kept once."""
        if id(rows) not in _KNOWN:  # SuperLU would read past the end of a damaged one
            lower = sparse.csc_array((np.ones(len(rows)), rows, starts), (len(order),) * 2)
            lower.check_format(full_check=True)
        return _KNOWN.setdefault(id(rows), Pattern(order, starts, rows))

    @property
    def size(self) -> int:
        return len(self.order)

    @cached_property
    def places(self) -> Indices:
        return np.argsort(self.order)

    @cached_property
    def counts(self) -> Indices:
        return np.diff(self.starts)

    @cached_property
    def work(self) -> float:
        """A rough number of microseconds for one factorisation with its inverse."""
        return (
            2000
            + 2 * self.size
            + len(self.rows) / 5
            + float(floats(self.counts) @ self.counts) / 3000
        )

    @cached_property
    def _keys(self) -> Indices:
        return np.repeat(np.arange(self.size) * self.size, self.counts) + self.rows

    def find(self, left: Indices, right: Indices) -> Indices:
        """The number of each pair of places; -1 where the factor has no entry."""
        keys = np.minimum(left, right).astype(np.int64) * self.size + np.maximum(left, right)
        found = np.searchsorted(self._keys, keys)
        return np.where(self._keys[found] == keys, found, -1)

    def entries_of(self, lower: Matrix) -> Array:
        """SuperLU leaves out zeros, and may add others."""
        lower.sort_indices()
        if np.array_equal(lower.indices, self.rows):
            return floats(lower.data)
        found = self.find(lower.indices, np.repeat(np.arange(self.size), np.diff(lower.indptr)))
        entries = np.zeros(len(self.rows) + 1)
        entries[found] = lower.data
        return entries[:-1]

    @cached_property
    def _parents(self) -> Indices:
        return np.where(
            self.counts > 1, self.rows[np.minimum(self.starts[:-1] + 1, len(self.rows) - 1)], -1
        )

    @cached_property
    def _fronts(self) -> list[tuple[int, int, int, Indices]]:
        """The runs of wide columns with the same rows, last first, each with the run above it.

        That is the first and the end of its columns, the first column of the run that holds its
        other rows, and their places there.
        """
        wide, parents = (self.counts > _WIDE).tolist(), self._parents.tolist()
        for at, parent in enumerate(parents):
            if wide[at] and parent >= 0:
                wide[parent] = True
        joined = (self._parents[:-1] == np.arange(1, self.size)) & (np.diff(self.counts) == -1)
        edges = np.flatnonzero(np.concatenate([[True], ~(joined & np.array(wide)[:-1]), [True]]))
        fronts = []
        for first, end in pairwise(edges.tolist()):
            if wide[first]:
                below = self.rows[self.starts[end - 1] + 1 : self.starts[end]]
                above = (
                    int(edges[np.searchsorted(edges, below[0], "right") - 1])
                    if len(below)
                    else first
                )
                fronts.append((first, end, above, np.searchsorted(self._column(above), below)))
        return fronts[::-1]

    def _column(self, at: int) -> Indices:
        return self.rows[self.starts[at] : self.starts[at + 1]]

    @cached_property
    def _recurrence(self) -> tuple[Indices, Indices, Indices, Matrix, Matrix]:
        """The narrow columns' entries and diagonals, and Takahashi's equations for them.

        S_ij + Σ_k L_kj S_ik is 0, or 1 / D_j on the diagonal. In the entries that is a triangular
        system. Its two parts, for the narrow and the wide, hold one more than each L's number.
        """
        narrow = np.ones(self.size, bool)
        for first, end, *_ in self._fronts:
            narrow[first:end] = False
        columns = np.flatnonzero(narrow)
        own, column = (
            runs(self.starts[columns], self.counts[columns]),
            np.repeat(columns, self.counts[columns]),
        )
        others = self.counts[column] - 1
        factors = runs(self.starts[column] + 1, others)
        needed = self.find(np.repeat(self.rows[own], others), self.rows[factors])
        whole = sparse.csr_array(
            (factors + 1, needed, np.append(0, np.cumsum(others))), (len(own), len(self.rows))
        )
        unit = sparse.eye_array(len(own), dtype=np.intp) * (len(self.rows) + 1)
        inner = sparse.csr_array(whole[:, own] + unit)
        inner.sort_indices()
        whole.data[narrow[np.repeat(np.arange(self.size), self.counts)][whole.indices]] = 0
        whole.eliminate_zeros()
        return (
            own,
            columns,
            np.flatnonzero(self.rows[own] == column),
            with_small_indices(inner),
            whole,
        )

    def _invert_wide(self, entries: Array, pivots: Array, inverse: Array) -> None:
        fronts: dict[int, Array] = {}
        for first, end, above, places in self._fronts:
            width, span = end - first, slice(self.starts[first], self.starts[end])
            stored = np.arange(width + len(places)) >= np.arange(width)[:, None]
            panel = np.zeros(stored.shape)
            panel[stored] = entries[span]
            with threaded_blas(width):
                root = lapack.dtrtri(panel[:, :width], unitdiag=1)[0]
                lever, below = (
                    root @ panel[:, width:],
                    fronts[above][places[:, None], places] if len(places) else np.zeros((0, 0)),
                )
                root /= np.sqrt(pivots[first:end])
                front = fronts[first] = np.empty((stored.shape[1],) * 2)
                front[:width, width:], front[width:, width:] = -lever @ below, below
                front[:width, :width] = root @ root.T - front[:width, width:] @ lever.T
            front[width:, :width] = front[:width, width:].T
            inverse[span] = front[:width][stored]

    def inverse(self, entries: Array, pivots: Array) -> Array:
        """Return the inverse of L D Lᵀ, at the factor's own places (Takahashi, Fagan and Chen,
        1973).
        """
        from scipy.sparse.linalg import spsolve_triangular

        inverse, padded = np.zeros(len(entries)), np.concatenate([[0.0], entries, [1.0]])
        self._invert_wide(entries, pivots, inverse)
        own, columns, diagonals, *parts = self._recurrence
        if len(own):
            inner, outer = (
                sparse.csr_array((padded[p.data], p.indices, p.indptr), p.shape) for p in parts
            )
            right = -(outer @ inverse)
            right[diagonals] += 1 / pivots[columns]
            inverse[own] = spsolve_triangular(inner, right, False, True, True, unit_diagonal=True)
        return inverse


class Planner:
    """Finds a pattern once, and again only for a matrix that reaches beyond it."""

    def __init__(self, structure: Matrix) -> None:
        """It has ones wherever a matrix may have entries, even if it starts with zeros there."""
        self._structure, self._checked = structure, np.zeros(0, np.intp)
        self.pattern: Pattern | None = None

    def for_matrix(self, matrix: Matrix) -> Pattern:
        if self.pattern is None or not np.array_equal(matrix.indices, self._checked):
            rows, columns = matrix.nonzero()
            known = self.pattern and self.pattern.find(
                self.pattern.places[rows], self.pattern.places[columns]
            )
            if known is None or known.min(initial=0) < 0:  # type: ignore[union-attr]
                union = (
                    abs(matrix)
                    + abs(matrix.T)
                    + self._structure
                    + sparse.eye_array(matrix.shape[0])
                )
                self._structure = sparse.csr_array(union).sign()
                self.pattern = Pattern.of(self._structure)
            self._checked = matrix.indices
        assert self.pattern
        return self.pattern
