"""Which factorisation a model with several grouping factors gets."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from credo import limits
from credo.arrays import Matrix
from credo.rows.sources import Rows, Source
from credo.terms.prior import Prior

_FLOPS = 2e4  # in a microsecond
_PLAINLY_DENSE = 1500  # coefficients in the head, up to which nothing is quicker


def _meetings(prior: Prior, rows: Rows) -> Matrix:
    layout = prior.layout
    shape = (len(rows), *(layout.dimensions,) * 2 * (layout.dimensions > 1))
    return abs(sparse.csr_array(layout.design(rows).gram(np.ones(shape)).tail))  # type: ignore[attr-defined]


def with_best_structure(prior: Prior, source: Source) -> Prior:
    """Schur's holds all factors but the largest dense. A sparse structure may cost less."""
    head = prior.dense_size
    if (
        prior.layout.is_sparse
        or head - prior.layout.width * prior.layout.predictors < _PLAINLY_DENSE
    ):
        return prior
    other = replace(prior, layout=replace(prior.layout, is_sparse=True))
    bare = replace(other)  # without a planner, to send to a cluster
    pattern = other.planner.for_matrix(source.reduce(lambda rows: _meetings(bare, rows)))
    fits = 16 * head**2 * 12 < limits.MIXTURE_BYTES
    return prior if fits and head**3 / _FLOPS < pattern.work else other
