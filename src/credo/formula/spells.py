"""Spells of follow-up, which a table may have cut into several rows.

A row that starts when another is censored, and is like it in all else, continues that row. The
likelihood cannot tell the two from one longer row. Joining them makes sure that the default priors,
the knots and the robust intervals cannot either.
"""

import numpy as np
import pandas as pd

from credo.arrays import Array, Indices, Mask


def _in_turn(rows: Indices, keys: Indices, times: Array, *ties: Array | Mask) -> pd.DataFrame:
    """Return the rows, numbered among those with the same key and time."""
    rows = rows[np.lexsort([own[rows] for own in ties])]
    table = pd.DataFrame({"row": rows, "key": keys[rows], "time": times[rows]})
    return table.assign(turn=table.groupby(["key", "time"], sort=False).cumcount())


def spells(keys: Indices, entry: Array, stop: Array, is_censored: Mask) -> tuple[Mask, Array]:
    """Return which rows are continued by another, and when each row's spell began.

    Rows are alike if they have the same key.
    """
    shared = np.bincount(keys)[keys] > 1
    ends = _in_turn(np.flatnonzero(shared & is_censored), keys, stop, entry)
    starts = _in_turn(np.flatnonzero(shared), keys, entry, is_censored, stop)
    earlier, later = ends.merge(starts, on=["key", "time", "turn"])[["row_x", "row_y"]].to_numpy().T
    first, continued = np.arange(len(keys)), np.zeros(len(keys), bool)
    first[later], continued[earlier] = earlier, True
    while not np.array_equal(further := first[first], first):
        first = further
    return continued, entry[first]
