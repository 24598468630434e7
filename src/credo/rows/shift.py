"""Provisional centres, so that a column far from zero costs no digits."""

import numpy as np

from credo.arrays import Array, dense
from credo.rows.sources import Rows

_PROBE_ELEMENTS = 2**16  # the values that are looked at to choose a shift
_HARMLESS_SDS = 4.0  # a mean within so many sds of zero costs about one digit, and is not shifted


def choose_shift(rows: Rows) -> Array:
    """For the columns of X, then of y: near the mean, or zero where zero is near enough.

    It is exact for a constant. Only a column that is almost full can lie far from zero, so sparse
    data stays sparse.
    """
    wanted = min(max(_PROBE_ELEMENTS // max(rows.X.shape[1], 1), 32), 64)
    if rows.weights is None:
        few = rows[:: max(len(rows) // wanted, 1)]
    else:
        present = np.flatnonzero(rows.weights)
        few = rows[present[:: max(len(present) // wanted, 1)]]
    with np.errstate(all="ignore"):
        probe = np.concatenate([dense(few.X), few.targets], axis=1)
        if not len(probe):
            return np.zeros(probe.shape[1])
        relative = probe - probe[0]
        mean = relative.sum(axis=0) / len(probe)
        variance = (relative * relative).sum(axis=0) / len(probe) - mean * mean
        centre = probe[0] + mean
        return np.where(centre * centre > _HARMLESS_SDS**2 * variance, centre, 0.0)
