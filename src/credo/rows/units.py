"""Sums over units that hold several rows, such as matched sets and the visits of a subject."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, floats


def summing(codes: Indices, count: int, weights: Array | None = None) -> sparse.csc_array:
    """Return the matrix that adds up the rows which share a code."""
    rows = len(codes)
    entries = np.ones(rows) if weights is None else weights
    return sparse.csc_array((entries, codes, np.arange(rows + 1)), (count, rows))


def unit_totals(units: Indices, values: Array) -> Array:
    """Return the sum over each unit's rows, which run along the first axis."""
    return floats(summing(units, int(units.max(initial=0)) + 1) @ values)


def within_units(units: Indices, values: Array, weights: Array) -> Array:
    """Return the values less the weighted mean of their unit."""
    adding = summing(units, int(units.max(initial=0)) + 1, weights)
    means = (adding @ values).T / np.maximum(adding.sum(axis=1), np.finfo(float).tiny)
    return floats(values - means.T[units])


def by_size(units: Indices, rank: Indices | None = None) -> Iterator[Indices]:
    """For each size of unit, yield the numbers of the rows as a matrix with one line for a unit.

    Within a line, the rows rise in `rank`.
    """
    sizes = np.bincount(units)[units]
    order = np.lexsort((units, sizes) if rank is None else (rank, units, sizes))
    distinct, starts = np.unique(sizes[order], return_index=True)
    for size, rows in zip(distinct, np.split(order, starts[1:]), strict=False):
        yield rows.reshape(-1, size)


def whole_units(units: Indices, rows: int) -> list[Indices]:
    """Return the numbers of the rows, unit by unit, in blocks of about so many that split none."""
    order = np.argsort(units, kind="stable")
    starts = np.flatnonzero(np.diff(units[order], prepend=-1))
    return np.split(order, starts[np.flatnonzero(np.diff(starts // max(rows, 1))) + 1])
