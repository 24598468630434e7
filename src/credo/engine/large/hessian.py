"""The precision H = Λ + ΦᵀWΦ as an operator: solves by conjugate gradients, and draws.

The solution of H d = ΦᵀW^½e₁ + Λ^½e₂, for standard normal e₁ and e₂, is a draw from N(0, H⁻¹)
(Papandreou and Yuille, 2010).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from credo.arrays import Array, Indices
from credo.engine.large.columns import Block, Columns
from credo.errors import CredoError
from credo.linalg.curvature import RowCurvature

# The most columns that the preconditioner factorises exactly, for sparse and for dense rows.
_SPARSE_HEAD, _DENSE_HEAD = 1100, 2100
# The most steps of conjugate gradients, and the range of sizes that single precision can hold
# safely.
_MOST_STEPS, _SINGLE_RANGE = 300, 1e24
_STALE = 0.4  # a relative change in the rows' weights, or in the log of the prior's precision


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """H's diagonal; for the best informed columns, their Gram matrix ⊗ the rows' mean curvature.

    Those columns have the directions that a diagonal would miss, such as a factor's sum.
    """

    traces: Array
    prior: Array
    inverse_diagonal: Any
    head: Indices
    features: Any  # a basis that makes the head's Gram matrix and its prior diagonal
    predictors: Any
    inverse_values: Any

    @staticmethod
    def of(columns: Columns, curvatures: list[RowCurvature], prior: Array) -> "Preconditioner":
        first, labels = columns.first, columns.labels
        diagonals = [each.diagonals(labels) for each in curvatures]
        squares, traces = columns.squares(diagonals), [each.sum(axis=1) for each in diagonals]
        most = _SPARSE_HEAD if sparse.issparse(columns.blocks[0].single) else _DENSE_HEAD
        slopes = np.sort(np.argsort(-squares[first:].sum(axis=1) / prior[first:])[:most])
        head = np.append(np.arange(first), first + slopes)
        shares, predictors = np.linalg.eigh(sum(each.total(labels) for each in curvatures))
        gram = columns.gram(traces, slopes) / len(shares)
        # Rounding must not leave the sum indefinite. It only steers the search for a solution.
        whole = gram + np.diag(prior[head] + 1e-7 * gram.diagonal())
        informed, features = linalg.eigh(gram, whole, check_finite=False, driver="gvd")
        informed = np.clip(informed, 0, 1)[:, None]
        values = informed * np.maximum(shares / shares.mean(), 1e-6) + 1 - informed
        parts = (1 / (squares + prior[:, None])[:, None], features, predictors, 1 / values[:, None])
        inverse_diagonal, *of_head = (part.astype(np.float32) for part in parts)
        return Preconditioner(np.concatenate(traces), prior, inverse_diagonal, head, *of_head)

    def suits(self, columns: Columns, curvatures: list[RowCurvature], prior: Array) -> bool:
        traces = np.concatenate([each.diagonals(columns.labels).sum(axis=1) for each in curvatures])
        moved = np.abs(np.log(prior[columns.first :] / self.prior[columns.first :])).max()
        return bool(np.abs(traces - self.traces).sum() < _STALE * traces.sum() and moved < _STALE)

    def __call__(self, residual: Any) -> Any:
        result, own = residual * self.inverse_diagonal, residual[self.head]
        own = np.tensordot(np.tensordot(self.features.T, own, 1), self.predictors, 1)
        own = np.tensordot(own * self.inverse_values, self.predictors.T, 1)
        result[self.head] = np.tensordot(self.features, own, 1)
        return result


def _dots(left: Any, right: Any) -> Any:
    return np.einsum("jka,jka->k", left, right)[:, None]


class Hessian:
    def __init__(
        self,
        columns: Columns,
        curvatures: list[RowCurvature],
        prior: Array,
        earlier: "Hessian | None",
    ) -> None:
        """`prior` is each feature's precision, which every predictor shares."""
        sizes = np.append(prior[columns.first :], max(c.weights.max() for c in curvatures))
        if not 1 / _SINGLE_RANGE < sizes.min() <= sizes.max() < _SINGLE_RANGE:
            raise CredoError(
                "A fit of so many coefficients works in single precision, which cannot hold the "
                "sizes of this outcome and its prior. Check that the outcome is not constant or "
                "fitted perfectly, and rescale it to an sd near 1."
            )
        self.columns, self.curvatures, self.prior = columns, curvatures, prior
        self._prior = prior.astype(np.float32)[:, None, None]
        self.converged = True
        self.precondition: Preconditioner = (
            earlier.precondition
            if earlier and earlier.precondition.suits(columns, curvatures, prior)
            else Preconditioner.of(columns, curvatures, prior)
        )

    def of_data(self, values: Any) -> Any:
        """ΦᵀWΦ times the values."""
        columns, by_label = self.columns, self.columns.by_label(values)

        def sums(block: Block) -> Any:
            moves = columns.times(block, by_label)
            return columns.sums(block, self.curvatures[block.number].times(moves))

        return columns.from_labels(columns.total(sums))

    def length(self, step: Array) -> float:
        """A step's size in posterior sds, as a root mean square."""
        single = step.astype(np.float32)
        return float(
            np.sqrt(np.vdot(single, self.of_data(single) + self._prior * single) / step.size)
        )

    def diagonal(self) -> Array:
        """Features x predictors."""
        weights = [each.diagonals(self.columns.labels) for each in self.curvatures]
        return self.columns.squares(weights) + self.prior[:, None]

    def solve(self, right: Any, tolerance: float, start: Any = None) -> Any:
        """Until the residual is this share of the right side, in the preconditioner's norm."""
        right = right.astype(np.float32)
        enough = tolerance**2 * _dots(right, self.precondition(right)).sum()
        solution, residual = np.zeros_like(right), right
        if start is not None:
            solution, residual = start.copy(), right - self.of_data(start) - self._prior * start
        direction = self.precondition(residual)
        size, tiny = _dots(residual, direction), np.finfo(np.float32).tiny
        for _ in range(_MOST_STEPS):
            product = self.of_data(direction)
            product += self._prior * direction
            step = size / (_dots(direction, product) + tiny)
            solution += step * direction
            residual -= step * product
            steered = self.precondition(residual)
            size, before = _dots(residual, steered), size
            direction *= size / (before + tiny)
            direction += steered
            if size.sum() <= enough:  # one more step needs no product if its length is guessed
                solution += np.minimum(step, 1) * direction * (size < before / 4)
                return solution
        self.converged = False
        return solution

    def noise(self, panel: int, count: int) -> Any:
        """Right sides whose solutions are draws. A panel's normals are the same at every call."""
        columns = self.columns
        labels, predictors = columns.labels.shape

        def white(stream: int, *shape: int) -> Any:
            return np.random.default_rng([panel, stream]).standard_normal(shape, np.float32)

        def sums(block: Block) -> Any:
            own = white(block.number + 1, len(block.repeats), count, labels)
            return columns.sums(block, self.curvatures[block.number].root_times(own))

        of_prior = np.sqrt(self._prior) * white(0, len(self.prior), count, predictors)
        return columns.from_labels(columns.total(sums)) + of_prior
