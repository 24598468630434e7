"""Rows in memory, and the one way to visit rows wherever they are: a pass in blocks."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, Mask, Matrix, dense, slices
from credo.errors import CredoError
from credo.rows.groups import Grouping
from credo.rows.outcomes import Outcomes
from credo.rows.products import suits_kernel
from credo.threads import LARGE_MATRIX, in_order

Total = TypeVar("Total")
Visit = Callable[["Rows", Any], tuple[Total, Any]]

_PER_ROW = (
    *("y", "weights", "offset", "trials", "noise_sd", "censoring", "exposure", "entry"),
    *("units", "visits", "continued", "ones"),
)
_TASKS = 16  # a pass has at least so many blocks, so that threads share it evenly
_TAPER = 3  # a block takes at most a third of the rows that are left, so that threads end together
_KERNEL_BLOCK_ROWS = 2**16  # the most rows of a block that the kernel reads in place
# Larger than a dense block, because SciPy's sparse products are slow to start.
_SPARSE_BLOCK_ENTRIES = 2**21


class NonFiniteError(ArithmeticError):
    """A sum over the rows is NaN or infinite. The caller knows the names, and finds the row."""


def add(left: Any, right: Any) -> Any:
    """A sum that goes through tuples, and in which None is zero."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return tuple(add(a, b) for a, b in zip(left, right, strict=True))
    return left + right


def _tapering(length: int, least: int) -> Iterator[slice]:
    """Long slices that grow shorter towards the end, so that the cores finish together."""
    start = 0
    while start < length:
        step = max(min((length - start) // _TAPER, length // _TASKS, _KERNEL_BLOCK_ROWS), least)
        yield slice(start, min(start + step, length))
        start += step


def accumulate(results: Iterable[tuple[Any, Any]]) -> tuple[Any, list[Any]]:
    """The sum of the totals and the list of the states, from (total, state) pairs."""
    total, states = None, []
    for part, state in results:
        with np.errstate(over="ignore", invalid="ignore"):  # callers look at the sum
            total = add(total, part)
        states.append(state)
        del part  # else it stays alive while the next one is computed
    return total, states


class Source(ABC):
    """Rows that can be visited again and again: in memory, in files or on a cluster."""

    @abstractmethod
    def sweep(self, visit: Visit[Total], states: Any = None) -> tuple[Total, Any]:
        """Sum over blocks in a fixed order, each with the state it left in an earlier sweep."""

    @abstractmethod
    def peek(self, look: Callable[["Rows"], Total]) -> Total:
        """Apply `look` to some of the rows, where they are."""

    def reduce(self, visit: Callable[["Rows"], Total], in_place: bool = False) -> Total:
        """Sum over blocks. `in_place` says that `visit` hands X to `products` without a copy."""
        return self.sweep(lambda rows, _: (visit(rows), None))[0]


@dataclass(frozen=True, eq=False)
class Rows(Source):
    X: Matrix
    y: Array | None = None
    weights: Array | None = None
    offset: Array | None = None
    trials: Array | None = None
    noise_sd: Array | None = None
    groups: tuple[Grouping, ...] = ()
    first_row: int = 0
    clusters: Indices | None = None  # rows x ways: their units and times, for robust intervals
    indivisible: bool = False  # a row is one observation, whatever its weight
    censoring: Array | None = None
    exposure: Array | None = None  # its log is in the offset too
    entry: Array | None = None  # the time at which its follow-up starts
    continued: Mask | None = None  # whether another row takes up its follow-up, with no change
    units: Indices | None = None  # its matched set, stratum or subject. No block splits one
    visits: Indices | None = None  # of repeated measures
    ones: Array | None = None  # what the intercept multiplies, where a row is a sum of others
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, rows: slice | Indices) -> "Rows":
        own = vars(self)
        return Rows(
            self.X[rows],
            groups=tuple(group[rows] for group in self.groups),
            first_row=self.first_row + (rows.start or 0 if isinstance(rows, slice) else 0),
            indivisible=self.indivisible,
            **{name: own[name][rows] for name in (*_PER_ROW, "clusters") if own[name] is not None},
        )

    @property
    def outcome(self) -> Array:
        assert self.y is not None
        return self.y

    @property
    def outcomes(self) -> Outcomes:
        """New rows, whose outcomes are not known, have zeros for them."""
        y = np.zeros(len(self)) if self.y is None else self.y
        of_units = () if self.units is None else (self.units, self.weights, self.cache)
        return Outcomes(
            y, self.trials, self.noise_sd, self.censoring, self.exposure, self.entry, *of_units
        )

    @property
    def repeats(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def own_weight(self) -> Array:
        """The weight of one observation of each row."""
        return self.repeats if self.indivisible else np.minimum(self.repeats, 1)

    @property
    def weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def targets(self) -> Array:
        """The outcomes less the offset, a column each."""
        columns = self.outcome if self.outcome.ndim == 2 else self.outcome[:, None]
        return columns if self.offset is None else columns - self.offset[:, None]

    @property
    def precisions(self) -> Array | None:
        """The weights, over the noise variances if those differ by row."""
        return self.weights if self.noise_sd is None else self.repeats / self.noise_sd**2

    def weigh(self, per_row: Array) -> Array:
        """Per-row values of any shape, times the rows' weights."""
        return per_row if self.weights is None else (per_row.T * self.weights).T

    def by_outcome(self) -> list["Rows"]:
        """The rows with each of their outcome columns."""
        return [replace(self, y=column) for column in np.atleast_2d(self.outcome.T)]

    def copy(self) -> "Rows":
        return self[np.arange(len(self))]

    def reweighted(self, factors: Array | float) -> "Rows":
        return replace(self, weights=self.repeats * factors)

    def as_spells(self) -> "Rows":
        """Return only the last row of each unbroken spell of follow-up."""
        return self if self.continued is None else self[np.flatnonzero(~self.continued)]

    def renumbered(self) -> "Rows":
        """Return them with their units numbered from zero, as a block of a larger table needs."""
        return replace(self, units=np.unique(np.asarray(self.units), return_inverse=True)[1])

    def mixed(self, matrix: Matrix) -> "Rows":
        """Return the rows that are these sums of them. A sum must stay within one of each level."""
        return replace(
            self,
            X=matrix @ self.X,
            ones=matrix @ np.ones(len(self)),
            y=None if self.y is None else matrix @ self.y,
            offset=None if self.offset is None else matrix @ self.offset,
            groups=tuple(replace(group, values=matrix @ group.values) for group in self.groups),
        )

    def followed_by(self, other: "Rows") -> "Rows":
        return Rows.joined([self, other])

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """End to end, with their weights written out."""
        parts = [rows.reweighted(1.0) for rows in parts]
        for name, kind in (("offset", float), ("entry", float), ("continued", bool)):
            lacking = [getattr(rows, name) is None for rows in parts]
            for at in np.flatnonzero(lacking) if not all(lacking) else ():
                zeros: dict[str, Any] = {name: np.zeros(len(parts[at]), kind)}
                parts[at] = replace(parts[at], **zeros)
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(rows, name) for rows in parts])
            for name in _PER_ROW
            if getattr(parts[0], name) is not None
        }
        joined["groups"] = tuple(map(Grouping.joined, zip(*(r.groups for r in parts), strict=True)))
        if any(sparse.issparse(rows.X) for rows in parts):
            stacked = sparse.vstack([sparse.csr_array(rows.X) for rows in parts], format="csr")
            return Rows(stacked, **joined)
        return Rows(np.concatenate([rows.X for rows in parts]), **joined)

    def _block_rows(self) -> int:
        columns = self.X.shape[1]
        if self.units is not None:
            return len(self)
        if self.groups:  # each block's sums are as long as the list of levels
            return max(2**15, 2 * max(group.levels for group in self.groups))
        if sparse.issparse(self.X):
            return int(_SPARSE_BLOCK_ENTRIES / (self.X.nnz / max(len(self), 1) + 8))
        # With many columns, a block must be tall enough to pay for adding its Gram matrix.
        return int(max(2 * BLOCK_ELEMENTS // (columns + 6), min(2 * columns, 2048)))

    def _block(self, at: slice) -> "Rows":
        """One with groups is kept, as its design is costly to build and serves many passes."""
        if not self.groups:
            return self[at]
        if (key := (at.start, at.stop)) not in self.cache:
            self.cache[key] = self[at]
        block: Rows = self.cache[key]
        return block

    def sweep(self, visit: Visit[Total], states: Any = None) -> tuple[Total, Any]:
        step = self._block_rows()
        if len(self) <= step:
            return visit(self, states)
        pairs = -(-len(self) // (2 * step))  # an even number of like blocks keeps cores level
        parts = list(slices(len(self), -(-len(self) // (2 * pairs))))
        blocks = list(zip(parts, states or [None] * len(parts), strict=True))
        # The split ignores the number of threads, so that the result does too.
        runs = np.array_split(np.arange(len(blocks)), min(len(blocks), _TASKS))
        tasks = [blocks[run[0] : run[-1] + 1] for run in runs]

        def work(task: list[tuple[slice, Any]]) -> tuple[Any, list[Any]]:
            return accumulate(visit(self._block(at), old) for at, old in task)

        head = self.X.shape[1] + sum(group.levels for group in self.groups[:-1])
        small = head < LARGE_MATRIX and not any(group.basis is not None for group in self.groups)
        total, nested = accumulate(in_order(work, tasks, small))
        return total, [state for run in nested for state in run]

    def reduce(self, visit: Callable[["Rows"], Total], in_place: bool = False) -> Total:
        by_kernel = in_place and suits_kernel(self.X) and not self.groups
        if not by_kernel or len(self) <= self._block_rows():
            return super().reduce(visit)
        # The kernel has its own tiles, so long blocks only save calls.
        parts = list(_tapering(len(self), self._block_rows() // 2))
        total: Total = functools.reduce(add, in_order(lambda at: visit(self[at]), parts))
        return total

    def peek(self, look: Callable[["Rows"], Total]) -> Total:
        return look(self)

    def require_finite(self, names: Sequence[str]) -> None:
        """Name the first NaN or infinity in X. Called only once a sum has shown one."""
        values = self.X.data if sparse.issparse(self.X) else self.X
        if np.isfinite(values).all():
            return
        if sparse.issparse(self.X):
            row = int(np.searchsorted(self.X.indptr, np.isfinite(values).argmin(), "right")) - 1
        else:
            row = int(np.isfinite(values).all(axis=1).argmin())
        cells = dense(self.X[row : row + 1])[0]
        column = int(np.isfinite(cells).argmin())
        found = "NaN" if np.isnan(cells[column]) else "infinity"
        raise CredoError(
            f"X contains {found} in row {self.first_row + row}, column {names[column]!r}. "
            "Drop the row or fill in the value."
        )
