"""The rows that the exact density must read: once each, and only those that bend it."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import Array, Mask, dense
from credo.engine.factors.newton import concave
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.sampling import NONLINEAR_VARIANCE
from credo.engine.refine.target import Target
from credo.engine.summaries.stream import predictor_variances, summarise
from credo.families.base import ClosedForm, Family
from credo.linalg.quadratic import Quadratic
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows, add

# Up to so many rows, all are read for every draw. The rows that are read may take up to 1 GB.
_FEW_ROWS, _GATHERED_ELEMENTS = 3000, 2**27
_EXPANSIONS = 32  # draws at which the likelihood is expanded for the Gibbs sampler's proposal
_CARRIED = ("y", "offset", "trials", "noise_sd", "censoring", "exposure", "entry")


def _distinct(rows: Rows) -> Rows:
    """Like rows become one, with their summed weight."""
    if rows.units is not None:  # where a weight would count as tied events
        return rows
    carried = (getattr(rows, name) for name in _CARRIED)
    grouped = (part for group in rows.groups for part in (group.codes, group.values))
    cells = np.column_stack([*grouped, rows.X, *(part for part in carried if part is not None)])
    keys = np.ascontiguousarray(cells).view(f"V{8 * cells.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    weights: Array = np.bincount(which, rows.repeats).astype(float)
    rows = replace(rows[first], weights=None if (weights == 1).all() else weights)
    wide = rows.X.shape[1] > 100 and np.count_nonzero(rows.X) < rows.X.size / 20
    return replace(rows, X=sparse.csr_array(rows.X)) if wide else rows


def _is_nonlinear(posterior: Posterior, every: bool, rows: Rows) -> Mask:
    if every:
        return rows.repeats > 0
    return np.asarray(
        (predictor_variances(posterior, rows) > NONLINEAR_VARIANCE) & (rows.repeats > 0)
    )


def _split(posterior: Posterior, family: Family, every: bool, rows: Rows) -> tuple[list[Rows], Any]:
    nonlinear = _is_nonlinear(posterior, every, rows)
    rest = np.flatnonzero(~nonlinear & (rows.repeats > 0))
    return [rows[np.flatnonzero(nonlinear)]], summarise(rows[rest], posterior, family) if len(
        rest
    ) else None


def _expected_factor(posterior: Posterior, likelihood: Likelihood) -> Quadratic:
    """The mean of the log likelihood's expansions at draws, with any negative curvature removed."""
    family = likelihood.family.at(posterior.weights @ posterior.parameters)
    expand = concave(replace(likelihood, family=family)).expand
    gaps = posterior.draw(_EXPANSIONS // 2, np.random.default_rng(0))[1].T - posterior.mean
    factors = [expand(posterior.mean + gap) for gap in (*gaps, *-gaps)]
    return reduce(add, factors) * (1 / len(factors))


def exact_target(posterior: Posterior, likelihood: Likelihood) -> Target | None:
    """None if there are too many rows to gather in memory."""
    source, family, posterior = likelihood.source, likelihood.family, posterior.gaussian
    every = likelihood.row_count <= _FEW_ROWS or not posterior.prior.is_dense
    # Only in a classical family does a small variance of the predictor show that a row is easy.
    every = every or family.closed_form not in (ClosedForm.THROUGH_LINK, ClosedForm.CLASSES)
    count = likelihood.row_count
    if not every:
        count = source.reduce(lambda rows: int(_is_nonlinear(posterior, every, rows).sum()))
    if count * (posterior.layout.width + 8) > _GATHERED_ELEMENTS:
        return None
    parts, rest = source.reduce(partial(_split, posterior, family, every))
    rows = Rows.joined([replace(part, X=dense(part.X)) for part in parts])
    older = likelihood.summarised_mixture or [likelihood.summarised]
    factors = [whole for own in older if (whole := add(own, rest and rest.factor))]
    constants = np.zeros(len(posterior.weights))
    for parabolas in (likelihood.parabolas, *([rest.parabolas] if rest else [])):
        constants += sum(map(np.polyval, parabolas, posterior.parameters.T))
    stand_in = _expected_factor(posterior, likelihood) if posterior.prior.is_peaked else None
    return Target(
        posterior,
        family,
        _distinct(rows) if len(rows) else None,
        factors,
        np.ones(len(constants)),
        constants,
        stand_in,
        likelihood.coupling,
    )
