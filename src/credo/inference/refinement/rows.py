"""The rows that the exact density must read: once each, and only those that bend it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import Array, Mask, dense
from credo.design.rows import Rows, add
from credo.distributions.posterior import Posterior
from credo.families.base import Family
from credo.inference.likelihood import Likelihood
from credo.inference.refinement.target import Target
from credo.inference.sampling import BENDING
from credo.inference.stream import retire

_FEW_ROWS, _GATHERED_ELEMENTS = 3000, 2**24
_CARRIED = ("y", "offset", "trials", "noise_sd", "censoring")


def _distinct(rows: Rows) -> Rows:
    """Like rows become one, with their summed weight."""
    carried = (getattr(rows, name) for name in _CARRIED)
    grouped = (part for group in rows.groups for part in (group.codes, group.values))
    cells = np.column_stack([*grouped, rows.X, *(part for part in carried if part is not None)])
    keys = np.ascontiguousarray(cells).view(f"V{8 * cells.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    weights: Array = np.bincount(which, rows.repeats).astype(float)
    rows = replace(rows[first], weights=None if (weights == 1).all() else weights)
    wide = rows.X.shape[1] > 100 and np.count_nonzero(rows.X) < rows.X.size / 20
    return replace(rows, X=sparse.csr_array(rows.X)) if wide else rows


def _bending(posterior: Posterior, every: bool, rows: Rows) -> Mask:
    if every:
        return rows.repeats > 0
    variances = posterior.covariances.only(int(posterior.weights.argmax())).of_rows(
        posterior.layout.design(rows)
    )
    largest = variances.reshape(len(rows), posterior.layout.predictors**2).max(axis=1)
    return np.asarray((largest > BENDING) & (rows.repeats > 0))


def _split(posterior: Posterior, family: Family, every: bool, rows: Rows) -> tuple[list[Rows], Any]:
    bending = _bending(posterior, every, rows)
    rest = np.flatnonzero(~bending & (rows.repeats > 0))
    return [rows[np.flatnonzero(bending)]], retire(rows[rest], posterior, family) if len(
        rest
    ) else None


def exact_target(posterior: Posterior, likelihood: Likelihood, widened: int = 1) -> Target | None:
    """None if there are too many rows to gather, under a limit that may be `widened`."""
    source, family, posterior = likelihood.source, likelihood.family, posterior.gaussian
    every = likelihood.row_count <= _FEW_ROWS or not posterior.prior.is_dense
    every = every or family.is_exact or family.general
    count = likelihood.row_count
    if not every:
        count = source.reduce(lambda rows: int(_bending(posterior, every, rows).sum()))
    if count * (posterior.layout.width + 8) > widened * _GATHERED_ELEMENTS:
        return None
    parts, rest = source.reduce(partial(_split, posterior, family, every))
    rows, factor = (
        Rows.joined([replace(part, X=dense(part.X)) for part in parts]),
        add(likelihood.retired, rest and rest.factor),
    )
    constants = np.zeros(len(posterior.weights))
    for parabolas in (likelihood.parabolas, *([rest.parabolas] if rest else [])):
        constants += sum(map(np.polyval, parabolas, posterior.parameters.T))
    return Target(
        posterior,
        family,
        _distinct(rows) if len(rows) else None,
        factor,
        np.ones(len(constants)),
        constants,
    )
