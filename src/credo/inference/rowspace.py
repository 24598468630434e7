"""More columns than rows: fit in the span of the rows, and leave the rest to the prior."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from credo.arrays import Array, Indices
from credo.design.layout import Layout
from credo.distributions.covariances import Lifted
from credo.distributions.posterior import Posterior
from credo.priors.prior import Kind, Prior
from credo.threads import LARGE_MATRIX, threaded_blas


def foldable(prior: Prior, rows: int) -> Indices | None:
    """The largest set of slopes with one white prior, if it is much larger than the rows."""
    if len(prior.mean) < LARGE_MATRIX or prior.layout.predictors > 1:
        return None
    if prior.groups or prior.smooths or len(prior.correlated):
        return None
    first = int(prior.layout.intercept)
    kinds = (Kind.FIXED, Kind.RELATIVE, Kind.SHRUNK)
    largest = max((np.flatnonzero(prior.having(kind)[first:]) for kind in kinds), key=len)
    return largest + first if len(largest) > 1.2 * rows else None


@dataclass(frozen=True, eq=False)
class RowSpace:
    """A small problem that stands for a wide one: `columns`, `offset` and `inner_prior`."""

    prior: Prior
    kept: Indices
    folded: Indices
    span: Array
    columns: Array
    offset: Array

    @staticmethod
    def of(columns: Array, prior: Prior, folded: Indices) -> "RowSpace":
        """`columns` are the slopes' features, measured from where the prior takes the intercept."""
        first = int(prior.layout.intercept)
        kept = np.setdiff1d(np.arange(len(prior.mean)), folded)
        white = columns[:, folded - first]
        offset = white @ prior.mean[folded]
        white *= prior.sd[folded]
        with threaded_blas(len(white)):
            span, upper = linalg.qr(white.T, mode="economic", overwrite_a=True, check_finite=False)
        inner = np.hstack([columns[:, kept[first:] - first], upper.T])
        return RowSpace(prior, kept, folded, span, inner, offset)

    @property
    def inner_prior(self) -> Prior:
        prior, rank = self.prior, self.span.shape[1]
        return replace(
            prior,
            layout=Layout(prior.layout.intercept, np.zeros(self.columns.shape[1])),
            mean=np.concatenate([prior.mean[self.kept], np.zeros(rank)]),
            sd=np.concatenate([prior.sd[self.kept], np.ones(rank)]),
            kind=np.concatenate([prior.kind[self.kept], np.full(rank, prior.kind[self.folded[0]])]),
        )

    def lift(self, inner: Posterior) -> Posterior:
        outside = np.array([inner.prior.sd_at(point)[-1] ** 2 for point in inner.nodes.points])
        sd = self.prior.sd[self.folded]
        covariances = Lifted(inner.covariances, self.kept, self.folded, sd, self.span, outside)
        means = covariances.lift(inner.means.T).T
        means[:, self.folded] += self.prior.mean[self.folded]
        return replace(
            inner, prior=self.prior, layout=self.prior.layout, means=means, covariances=covariances
        )
