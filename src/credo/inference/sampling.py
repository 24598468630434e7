"""A fixed random sample of many rows, weighted up to stand for all of them."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from credo.arrays import BLOCK_ELEMENTS, Indices, slices
from credo.design.rows import Rows
from credo.threads import in_order

_SAMPLE_ELEMENTS = 4_000_000
_RARE_SHARE = 4  # a rare outcome fills up to one part in this many
_LEAST_ROWS, _ROWS_A_COEFFICIENT = 3000, 48


def _gathered(rows: Rows, at: Indices) -> Rows:
    """`rows[at]`, on all cores: scattered reads wait for memory."""
    if sparse.issparse(rows.X):
        return rows[at]
    matrix = np.empty((len(at), rows.X.shape[1]), rows.X.dtype)

    def fill(part: slice) -> None:
        if rows.X.flags.c_contiguous:  # else `take` would copy all of it
            rows.X.take(at[part], axis=0, out=matrix[part], mode="wrap")  # the mode spares a buffer
        else:
            matrix[part] = rows.X[at[part]]

    list(in_order(fill, list(slices(len(at), BLOCK_ELEMENTS // 2 // max(matrix.shape[1], 1)))))
    return replace(replace(rows, X=rows.X[:, :0])[at], X=matrix)


def draw_samples(rows: Rows, width: int) -> tuple[Rows, ...]:
    """The largest sample that is cheap, after the smallest that may be enough, if there are such.

    Rare events are kept in preference.
    """
    stored = rows.X.nnz / len(rows) + 4 if sparse.issparse(rows.X) else width
    wanted = max(min(max(500 * width, 15_000), _SAMPLE_ELEMENTS / stored), 8 * width)
    size = int(min(wanted, len(rows) // 5))
    if size < 5 * width:
        return ()
    random, y = np.random.default_rng(0), rows.outcome
    at = np.sort(random.integers(len(rows), size=size))
    factors = np.full(size, len(rows) / size)
    nonzero = np.count_nonzero(y[at]) / size
    if not 0.1 < nonzero < 0.9:
        rare = np.flatnonzero((y != 0) == (nonzero < 0.5))
        common = at[(y[at] != 0) != (nonzero < 0.5)]
        picked = rare[:: max(-(-_RARE_SHARE * len(rare) // size), 1)]
        at = np.concatenate([common, picked])
        shares = [(len(rows) - len(rare)) / len(common), len(rare) / max(len(picked), 1)]
        factors = np.repeat(shares, [len(common), len(picked)])
    parts = max(len(at) // max(_LEAST_ROWS, _ROWS_A_COEFFICIENT * width), 1)
    # Dealt into parts, so that the first part is a fair sample too, and needs no copy.
    order = np.concatenate([np.arange(part, len(at), parts) for part in range(parts)])
    sample = _gathered(rows, at[order]).reweighted(factors[order])
    if parts == 1:
        return (sample,)
    return sample[: -(-len(at) // parts)].reweighted(parts), sample
