"""Group effects with a known covariance K among the levels, as from a phylogeny or a pedigree.

All effects together have the covariance K ⊗ Σ (Henderson, 1976). K may be singular, so only some
levels have coefficients, and the others' effects are sums of theirs.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from credo.arrays import LOG_TWO_PI, Array, Indices, Matrix, floats
from credo.errors import CredoError, listing
from credo.linalg.factorisation import diagonals
from credo.rows.variable import Chunks, Measure
from credo.terms.base import Call, TermPrior, Theta, stored
from credo.terms.group import STORED_GROUP, Effects, Group

# As shares of a level's variance. The first allows for a matrix that was saved with six digits.
_ROUNDING, _NOTHING = 1e-5, 1e-11


def _require_symmetric(matrix: Array, labels: list[str], what: str) -> None:
    if (bad := np.argwhere(~np.isfinite(matrix))).size:
        row, column = (labels[at] for at in bad[0])
        raise CredoError(f"{what} has no number in row {row!r}, column {column!r}. Fill it in.")
    if (variances := matrix.diagonal()).min() < 0 or not variances.any():
        raise CredoError(
            f"{what} gives the level {labels[variances.argmin()]!r} the variance "
            f"{variances.min():g}. Give covariances, not distances."
        )
    gaps = np.abs(matrix - matrix.T) - _ROUNDING * np.sqrt(np.outer(variances, variances))
    if gaps.max() > 0:
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        raise CredoError(
            f"{what} is not symmetric: row {labels[row]!r}, column {labels[column]!r} holds "
            f"{matrix[row, column]:g}, and its mirror image {matrix[column, row]:g}. Correct one."
        )


@stored(
    "relatedness", basis="sparse", precision="sparse", log_det="number", typical_variance="number"
)
@dataclass(frozen=True, eq=False)
class Relatedness:
    """K = `basis` times the inverse of `precision` times the transpose of `basis`."""

    basis: Matrix
    precision: Matrix
    log_det: float  # of the precision
    typical_variance: float  # the mean of K's diagonal

    @staticmethod
    def of(matrix: Array, labels: list[str], what: str) -> "Relatedness":
        """`what` names the matrix in messages."""
        _require_symmetric(matrix, labels, what)
        sds = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
        unit = (matrix + matrix.T) / 2 / np.outer(sds, sds)
        # Rounding leaves a singular matrix with small eigenvalues of either sign.
        for tolerance in (_NOTHING, _ROUNDING * len(unit) ** 0.5):
            packed, order, rank, _ = linalg.lapack.dpstrf(unit, tol=tolerance)
            order, upper = order - 1, np.triu(packed[:rank])
            rest = order[rank:]
            left = np.abs(unit[np.ix_(rest, rest)] - upper[:, rank:].T @ upper[:, rank:])
            if left.max(initial=0) <= 10 * tolerance:
                break
        else:
            raise CredoError(
                f"{what} is not positive semidefinite: no effects can have the covariances that it "
                f"gives the level {labels[rest[left.max(axis=1).argmax()]]!r}. Check that row."
            )
        inverse = linalg.solve_triangular(upper[:, :rank], np.eye(rank))
        basis = np.empty((len(unit), rank))
        basis[order] = np.vstack([np.eye(rank), (inverse @ upper[:, rank:]).T])
        precision = inverse @ inverse.T
        # A pedigree's inverse is sparse, but for rounding.
        sizes = np.sqrt(precision.diagonal())
        precision[np.abs(precision) < 1e-13 * np.outer(sizes, sizes)] = 0.0
        return Relatedness(
            sparse.csr_array(basis * sds[:, None]),
            sparse.csr_array(precision),
            -2 * float(np.log(upper.diagonal()).sum()),
            float(matrix.diagonal().mean()),
        )


@stored("related_group", **STORED_GROUP, related="relatedness")
@dataclass(frozen=True, eq=False, kw_only=True)
class RelatedGroup(Group):
    related: Relatedness

    needs_sparse_tail = True

    @classmethod
    def learn(cls, call: Call, rows: Chunks, measure: Measure) -> Group:
        """`given` is the labels and the matrix. The term takes all their levels."""
        plain, (labels, matrix) = Group.learn(call, rows, measure), call.given
        what = f"The covariance of {call.name!r}"
        if lacking := sorted(set(plain.levels) - set(labels), key=plain.levels.index):
            raise CredoError(
                f"{what} lacks the levels {listing(lacking)}. Add their rows and columns."
            )
        related = Relatedness.of(matrix, labels, what)
        return cls(plain.name, plain.effects, tuple(labels), plain.spreads, related=related)

    def _remedy(self, allow_new: bool) -> str:
        return "add it to the known covariance, and fit again"

    @property
    def basis(self) -> Matrix:
        return self.related.basis

    @property
    def typical_variance(self) -> float:
        return self.related.typical_variance

    def block(self, at: Indices) -> Effects:
        return RelatedEffects(at, self)


@stored("related_effects", at="places", group="related_group")
@dataclass(frozen=True, eq=False)
class RelatedEffects(Effects):
    """Q is the relatedness's precision ⊗ Σ⁻¹."""

    group: RelatedGroup
    block_size = 0  # the levels are not independent
    rough_likelihood = TermPrior.rough_likelihood  # type: ignore[assignment]

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        precision = self.group.related.precision
        runs = self.at.reshape(precision.shape[0], -1)
        rows = runs.repeat(np.diff(precision.indptr), axis=0)
        return rows.repeat(runs.shape[1]), np.tile(runs[precision.indices], runs.shape[1]).ravel()

    def entries(self, theta: Theta) -> Array:
        block = self.level_precision(theta)
        products = block[..., None, :] * self.group.related.precision.data[:, None]
        return floats(products.reshape(*block.shape[:-1], -1))

    def log_normaliser(self, theta: Theta) -> Array:
        related = self.group.related
        each = (np.log(diagonals(self.root(theta))) + LOG_TWO_PI / 2).sum(axis=-1)
        count = related.precision.shape[0]
        return floats(len(self.at) / count * related.log_det / 2 - count * self.group.copies * each)
