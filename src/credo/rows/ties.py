"""How many rows share each column's least value, its greatest, and zero.

Where most rows share one, as in an indicator or a pixel, the column's sd mostly says how rare the
others are. These three can be counted in batches, as the most common value cannot.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, floats
from credo.rows.sources import Rows

# The rows that are looked at for a column's commonest value, and the share that makes it common.
_PROBE_ROWS, _PROBE_SHARE = 128, 0.25


@dataclass(frozen=True, eq=False)
class Ties:
    """Each has a row for the least value, one for minus the greatest, and one for zero."""

    values: Array
    weights: Array

    def __add__(self, other: "Ties") -> "Ties":
        values = np.minimum(self.values, other.values)
        ours, theirs = (each.weights * (each.values == values) for each in (self, other))
        return Ties(values, ours + theirs)

    def common(self, weight: float) -> "Ties":
        """Without the extremes that few of the rows' `weight` share, which would give rows away."""
        rare = self.weights < max(_PROBE_SHARE * weight, 2)
        rare[2] = False
        return Ties(np.where(rare, np.inf, self.values), np.where(rare, 0.0, self.weights))


def _of_dense(X: Array, repeats: Array) -> Ties:
    X, repeats = (X, repeats) if repeats.all() else (X[repeats > 0], repeats[repeats > 0])
    X = X if X.dtype.kind == "f" else floats(X)
    ends = X.min(axis=0, initial=np.inf), X.max(axis=0, initial=-np.inf), np.zeros(X.shape[1])
    weights = np.array([repeats @ np.equal(X, end) for end in ends])
    return Ties(np.array([ends[0], -ends[1], ends[2]]), weights)


def _of_sparse(rows: Rows) -> Ties:
    X, columns = rows.X, rows.X.shape[1]
    repeats = np.repeat(rows.repeats, np.diff(X.indptr)) * (X.data != 0)
    at, data = X.indices[repeats > 0], floats(X.data[repeats > 0])
    repeats = repeats[repeats > 0]
    zeros = rows.weight - np.bincount(at, repeats, columns)
    has_zero = np.bincount(at, minlength=columns) < np.count_nonzero(rows.repeats)
    values, weights = np.zeros((3, columns)), np.tile(zeros * has_zero, (3, 1))
    for side, signed in enumerate((data, -data)):
        values[side, ~has_zero] = np.inf
        np.minimum.at(values[side], at, signed)
        weights[side] *= values[side] == 0
        weights[side] += np.bincount(at, repeats * (signed == values[side][at]), columns)
    return Ties(values, weights)


def _suspects(rows: Rows) -> Indices:
    """The columns in which most rows may share a value."""
    if rows.weights is None:
        picked = np.random.default_rng(0).integers(len(rows), size=_PROBE_ROWS)
    else:
        places = np.random.default_rng(0).random(_PROBE_ROWS) * rows.weight
        picked = np.minimum(np.searchsorted(np.cumsum(rows.weights), places), len(rows) - 1)
    probe = _of_dense(rows.X[picked], np.ones(_PROBE_ROWS))
    return np.flatnonzero(probe.weights.max(axis=0) > _PROBE_SHARE * _PROBE_ROWS)


def ties_of(rows: Rows) -> Ties:
    """Among many rows, a column with few ties is not read, and counts as having none."""
    if sparse.issparse(rows.X):
        return rows.reduce(_of_sparse)
    if len(rows) <= 8 * _PROBE_ROWS:
        return _of_dense(rows.X, rows.repeats)
    values, weights = np.full((3, rows.X.shape[1]), np.inf), np.zeros((3, rows.X.shape[1]))
    values[2] = 0
    if len(at := _suspects(rows)):
        found = rows.reduce(lambda block: _of_dense(block.X[:, at], block.repeats))
        values[:, at], weights[:, at] = found.values, found.weights
    return Ties(values, weights)
