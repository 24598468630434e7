"""A family's moments in every draw, where they cost too much to work out in each.

A row's draws lie close together, so the log of a moment is nearly a parabola in its predictors. The
parabola is fitted to a few draws, the outermost among them. A row that it does not fit is worked
out in full.
"""

from collections.abc import Callable

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.families.base import Family
from credo.rows.outcomes import Outcomes

_Moments = Callable[[Array, Outcomes], list[Array]]

_DRAWS_A_TERM = 2.0  # of the parabola, so that its residuals can test it
_MISFIT = 0.02  # a residual sd, over that of the draws, which moves a 95% limit by under 0.06 sd


def _parabola(white: Array, at: Indices, logs: Array) -> tuple[Array, Array]:
    """Return its values in all the draws and its residual sd, by moment and row.

    `logs` has the true values in the draws `at`.
    """
    (rows, size, _), count = white.shape, logs.shape[-1]
    first, second = np.triu_indices(size)
    few = np.take_along_axis(white, at[:, None], -1)
    terms = np.concatenate([np.ones((rows, 1, count)), few, few[:, first] * few[:, second]], axis=1)
    gram = terms @ terms.mT + 1e-9 * np.eye(terms.shape[1])
    fitted = np.linalg.solve(gram, terms @ logs.transpose(1, 2, 0)).transpose(2, 0, 1)
    squares = np.zeros((len(logs), rows, size, size))
    squares[..., first, second] = fitted[..., 1 + size :]
    slopes = squares @ white + fitted[..., 1 : 1 + size, None]
    values = fitted[..., :1] + np.einsum("mnak,nak->mnk", slopes, white)
    residuals = np.take_along_axis(values, at[None], -1) - logs
    return floats(values), floats(np.sqrt(np.vecdot(residuals, residuals) / (count - len(gram[0]))))


@np.errstate(all="ignore")
def _in_every_draw(family: Family, exact: _Moments, a: Array, outcomes: Outcomes) -> list[Array]:
    count = int(_DRAWS_A_TERM * (a.shape[1] + 1) * (a.shape[1] + 2) / 2)
    if family.mean_cost == 1 or family.parameters or a.ndim == 2 or a.shape[-1] < 4 * count:
        return exact(a, outcomes)
    gaps = a - a.mean(axis=-1, keepdims=True)
    some = gaps[..., : 4 * count]
    covariance = some @ some.mT / (4 * count)
    covariance += np.eye(a.shape[1]) * (1e-9 * covariance + np.finfo(float).tiny ** 0.5)
    white = floats(np.linalg.inv(np.linalg.cholesky(covariance)) @ gaps)
    distances = np.einsum("nak,nak->nk", white, white)
    distances[:, : 2 * count // 3] = np.inf
    at = np.argpartition(-distances, count, axis=1)[:, :count]
    true = exact(np.take_along_axis(a, at[:, None], -1), outcomes)
    logs, misfits = _parabola(white, at, np.log(true))
    found, sds = np.exp(logs), logs.std(axis=-1)
    allowed = _MISFIT * sds * np.exp(-2 * sds)  # the exponential magnifies an upper limit's error
    if len(poor := np.flatnonzero(~(misfits <= allowed).all(axis=0))):
        found[:, poor] = exact(a[poor], outcomes[poor])
    return list(found)


def mean_by_draw(family: Family, a: Array, outcomes: Outcomes) -> Array:
    """Return `family.mean`, for predictors whose last axis is the draws."""
    return _in_every_draw(family, lambda a, own: [family.mean(a, own)], a, outcomes)[0]


def moments_by_draw(family: Family, a: Array, outcomes: Outcomes) -> list[Array]:
    """Return `family.moments` in the same way."""
    return _in_every_draw(family, lambda a, own: list(family.moments(a, own)), a, outcomes)
