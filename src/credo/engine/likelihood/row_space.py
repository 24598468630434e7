"""More columns than rows: fit in the span of the rows, and leave the rest to the prior."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from credo.arrays import Array, Indices
from credo.posterior.covariances import InRowSpace
from credo.posterior.posterior import Posterior
from credo.rows.layout import Layout
from credo.terms.prior import Prior
from credo.terms.slopes import Scaled
from credo.threads import LARGE_MATRIX, threaded_blas


def foldable(prior: Prior, rows: int) -> Scaled | None:
    """The largest term of slopes with one white prior, if it is much larger than the rows."""
    if prior.size < LARGE_MATRIX or prior.layout.dimensions > 1 or not prior.is_dense:
        return None
    if prior.heavy_tailed:  # its sites and draws need the coefficients themselves
        return None
    white = (term for term in prior.terms_of(Scaled) if term.correlation_root is None)
    largest = max(white, key=lambda term: len(term.at), default=None)
    return largest if largest and len(largest.at) > max(1.2 * rows, 1) else None


@dataclass(frozen=True, eq=False)
class RowSpace:
    """A small problem that stands for a wide one: `columns`, `offset` and `inner_prior`."""

    prior: Prior
    kept: Indices
    term: Scaled  # whose slopes are folded into the span
    span: Array
    columns: Array
    offset: Array

    @staticmethod
    def of(columns: Array, prior: Prior, term: Scaled) -> "RowSpace":
        """`columns` are the slopes' features, measured from where the prior takes the intercept."""
        first, folded = int(prior.layout.intercept), term.at
        kept = np.setdiff1d(np.arange(len(prior.mean)), folded)
        white = columns[:, folded - first]
        offset = white @ prior.mean[folded]
        white *= term.sd
        with threaded_blas(len(white)):
            span, upper = linalg.qr(white.T, mode="economic", overwrite_a=True, check_finite=False)
        inner = np.hstack([columns[:, kept[first:] - first], upper.T])
        return RowSpace(prior, kept, term, span, inner, offset)

    @property
    def inner_prior(self) -> Prior:
        prior, rank = self.prior, self.span.shape[1]
        others = (term for term in prior.terms if term is not self.term)
        terms = [replace(term, at=np.searchsorted(self.kept, term.at)) for term in others]
        terms.append(replace(self.term, at=len(self.kept) + np.arange(rank), sd=np.ones(rank)))
        layout = Layout(prior.layout.intercept, np.zeros(self.columns.shape[1]))
        mean = np.append(prior.mean[self.kept], np.zeros(rank))
        return replace(prior, layout=layout, mean=mean, terms=tuple(terms))

    def lift(self, inner: Posterior) -> Posterior:
        outside = np.array([inner.prior.sd_at(point)[-1] ** 2 for point in inner.nodes.points])
        folded, sd = self.term.at, self.term.sd
        covariances = InRowSpace(inner.covariances, self.kept, folded, sd, self.span, outside)
        means = covariances.lift(inner.means.T).T
        means[:, folded] += self.prior.mean[folded]
        return replace(
            inner, prior=self.prior, layout=self.prior.layout, means=means, covariances=covariances
        )
