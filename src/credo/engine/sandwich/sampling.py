"""The rows' scatter where they are many: a sample may show that the pass over all is needless."""

from functools import reduce

import numpy as np

from credo.engine.sandwich.influence import Influence
from credo.engine.sandwich.rows import RowScatter, Sums, of_rows
from credo.rows.sources import Rows, add

# A first sample has between so many rows, and costs a few hundredths of a large fit.
_FEWEST, _MOST, _CELLS, _SHARE = 1024, 8192, 2**19, 1 / 16
# Each sample is so many times the last, so all the earlier ones cost a seventh of the final one.
_GROWTH = 8
_PRECISE = 0.1  # the largest sd of a sample's variance ratios, for it to stand for all rows
_LEAST_SEEN, _MOST_SEEN = (
    0.7,
    1.4,
)  # of each variance; a sample that misses a rare column is outside


def first_size(influence: Influence, rows: Rows) -> int:
    cells = _CELLS // (influence.count * influence.layout.dimensions)
    return max(min(cells, _MOST, max(int(len(rows) * _SHARE), 2 * _FEWEST)), _FEWEST)


def strata(rows: Rows, size: int) -> list[tuple[Rows, float]]:
    """Samples, each with the number of rows that one of its own stands for.

    A few extreme outcomes can carry most of a variance, so those are a stratum of their own.
    """
    if len(rows) <= 2 * size:
        return [(rows, 1.0)]
    y, at = rows.outcome, np.sort(np.random.default_rng(0).choice(len(rows), size, replace=False))
    low, high = np.partition(y[at], [1, size - 2])[[1, size - 2]]
    ordinary, extreme = at[(y[at] >= low) & (y[at] <= high)], np.flatnonzero((y < low) | (y > high))
    found = [(rows[ordinary], (len(rows) - len(extreme)) / len(ordinary))]
    if len(thinned := extreme[:: 4 * len(extreme) // size + 1]):
        found.append((rows[thinned], len(extreme) / len(thinned)))
    return found


def of_strata(
    influence: Influence, samples: list[tuple[Rows, float]], matrices: bool
) -> tuple[RowScatter, RowScatter]:
    """The scatter of all rows, estimated: with the samples' degrees of freedom, and with theirs."""
    parts = [(of_rows(influence, rows, matrices), factor) for rows, factor in samples]
    sampled, whole = (
        reduce(add, (part.standing_for(factor, power) for part, factor in parts))
        for power in (2, 1)
    )
    return sampled, whole


def representative(
    influence: Influence, rows: Rows, matrices: bool
) -> tuple[RowScatter, RowScatter] | None:
    """As `of_strata`, for the first sample that can stand for all rows, if a small one can."""
    size = first_size(influence, rows)
    while 3 * size < len(rows):
        found = of_strata(influence, strata(rows, size), matrices)
        sums = Sums(*found[0].sums[:, : influence.count])
        complete = ((sums.expected > _LEAST_SEEN) & (sums.expected < _MOST_SEEN)).all()
        if complete and sums.null_variances.max() < _PRECISE**2:
            return found
        size *= _GROWTH
    return None
