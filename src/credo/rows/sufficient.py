"""All that the linear model needs of its rows: a triangular factor of [1, X, y]."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from credo.arrays import Array, dense, slices
from credo.limits import require_memory
from credo.linalg.roots import gram_root, triangular, well_conditioned_root
from credo.rows.products import sums_and_gram
from credo.rows.shift import choose_shift
from credo.rows.sources import NonFiniteError, Rows, Source

# Under about a millisecond's work, the exact QR is taken without trying the Gram matrix.
_CHEAP_QR_FLOPS = 2e6
_QR_PANEL = 8  # LAPACK's block size for adding a few rows


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """`root.T @ root` is the weighted Gram matrix of [1, X - shift, y - shift]."""

    shift: Array
    root: Array

    def root_at(self, shift: Array) -> Array:
        if shift is self.shift:
            return self.root
        root = self.root.copy()
        root[0, 1:] += root[0, 0] * (self.shift - shift)
        return root

    def with_rows(self, rows: Array, kept: float = 1.0) -> "SufficientStatistics":
        """Add weighted rows of [1, X - shift, y - shift], after discounting the old ones."""
        old = self.root if kept == 1 else self.root * np.sqrt(kept)
        if old.shape[0] < old.shape[1]:
            return SufficientStatistics(self.shift, triangular(np.concatenate([old, rows])))
        return SufficientStatistics(
            self.shift, lapack.dtpqrt(0, min(_QR_PANEL, len(old)), old, rows)[0]
        )

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        if abs(other.root[0, 0]) > abs(self.root[0, 0]):  # the heavier one has the better shift
            return other + self
        return self.with_rows(other.root_at(self.shift))

    def discounted(self, kept: float) -> "SufficientStatistics":
        return replace(self, root=self.root * np.sqrt(kept))

    @property
    def weight(self) -> float:
        return float(self.root[0, 0] ** 2)


def _stacked_rows(rows: Rows, shift: Array) -> Array:
    """[1, X - shift, y - shift], each row times the root of its precision."""
    columns = rows.X.shape[1]
    stacked = np.ones((len(rows), 1 + len(shift)), order="F")
    stacked[:, 1 : 1 + columns] = dense(rows.X)
    stacked[:, 1 + columns :] = rows.targets
    if shift.any():
        stacked[:, 1:] -= shift
    precisions = rows.precisions
    if precisions is not None:
        stacked *= np.sqrt(precisions)[:, None]
    return stacked


def _by_qr(rows: Rows, shift: Array) -> SufficientStatistics:
    step = max(2**22 // len(shift), len(shift)) if sparse.issparse(rows.X) else len(rows)
    root = np.zeros((0, 1 + len(shift)))
    with np.errstate(all="ignore"):
        for part in slices(len(rows), step):
            stacked = _stacked_rows(rows if step >= len(rows) else rows[part], shift)
            root = triangular(np.concatenate([root, stacked]) if len(root) else stacked)
    return SufficientStatistics(shift, root if len(root) else np.zeros((1, 1 + len(shift))))


def _gram_parts(rows: Rows, shift: Array) -> tuple[Array, Array, Array]:
    columns = rows.X.shape[1]
    with np.errstate(all="ignore"):
        edges = np.ones((1 + len(shift) - columns, len(rows)))
        edges[1:] = (rows.targets - shift[columns:]).T
        precisions = rows.precisions
        weighted = edges if precisions is None else edges * precisions
        cross, inner = sums_and_gram(rows.X, weighted, precisions, shift[:columns])
        return inner, cross, np.vecdot(weighted[:, None], edges)


def _gram(source: Source, shift: Array) -> Array:
    in_place = isinstance(source, Rows) and source.outcome.ndim == 1
    inner, cross, outer = source.reduce(lambda rows: _gram_parts(rows, shift), in_place)
    middle = np.arange(1, 1 + len(inner))
    edge = np.setdiff1d(np.arange(1 + len(shift)), middle)
    gram = np.empty((1 + len(shift),) * 2)
    gram[1 : 1 + len(inner), 1 : 1 + len(inner)] = inner
    gram[np.ix_(edge, middle)], gram[np.ix_(middle, edge)] = cross, cross.T
    gram[np.ix_(edge, edge)] = outer
    if not np.isfinite(gram.diagonal()).all():
        raise NonFiniteError
    return gram


def sufficient_statistics(source: Source) -> SufficientStatistics:
    """One pass by the Gram matrix; a second by QR where that has lost too many digits."""
    shift, is_sparse = source.peek(lambda rows: (choose_shift(rows), sparse.issparse(rows.X)))
    width = 1 + len(shift)
    height = len(source) if isinstance(source, Rows) else np.inf
    require_memory(
        min(height, width) * width,
        f"The summary of {width - 2:,} columns",
        "Use fewer columns, or merge rare levels.",
    )
    small = height * width**2 < _CHEAP_QR_FLOPS
    if not small and height > width:
        gram = _gram(source, shift)
        root = well_conditioned_root(gram)
        if root is not None:
            return SufficientStatistics(shift, root)
        if is_sparse and height * width**2 > 1e10:  # QR would fill in every row
            root = gram_root(gram)[0]
            del gram
            return SufficientStatistics(
                shift, triangular(root) if len(root) else np.zeros((1, width))
            )
    if isinstance(source, Rows) and (small or height <= width):
        summary = _by_qr(source, shift)
    else:
        summary = source.reduce(lambda rows: _by_qr(rows, shift))
    if not np.isfinite(np.vdot(summary.root, summary.root)):
        raise NonFiniteError
    return summary
