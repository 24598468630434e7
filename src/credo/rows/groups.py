"""Features with group effects after them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, floats
from credo.linalg.factorisation import Factorisation, Schur, row_squares
from credo.linalg.precision import Bordered, Precision
from credo.rows.features import Design, Features
from credo.rows.products import scale_rows


@dataclass(frozen=True, eq=False)
class Grouping:
    """One group term: each row's level, and the values that its effects multiply.

    Codes from `levels` up stand for levels that the fit never saw.
    """

    codes: Indices
    values: Array  # rows x effects
    levels: int
    # From the term's coefficients to the levels' values, if those differ.
    basis: Matrix | None = None

    def __getitem__(self, rows: slice | Indices) -> "Grouping":
        return Grouping(self.codes[rows], self.values[rows], self.levels, self.basis)

    @staticmethod
    def joined(parts: Sequence["Grouping"]) -> "Grouping":
        codes = np.concatenate([part.codes for part in parts])
        return replace(parts[0], codes=codes, values=np.vstack([part.values for part in parts]))

    def known(self) -> "Grouping":
        """The same, with new levels contributing nothing."""
        if (seen := self.codes < self.levels).all():
            return self
        return replace(
            self, codes=np.where(seen, self.codes, 0), values=self.values * seen[:, None]
        )

    def times(self, effects: Array) -> Array:
        if effects.ndim == 1 and self.values.shape[1] == 1:  # a sparse product is slow to start
            return floats(self.values[:, 0] * effects[self.codes])
        return floats(self.columns @ effects)

    @cached_property
    def columns(self) -> Matrix:
        rows, effects = self.values.shape
        where = (self.codes[:, None] * effects + np.arange(effects)).ravel()
        parts = (self.values.ravel(), where, np.arange(rows + 1) * effects)
        own = sparse.csr_array(parts, shape=(rows, self.levels * effects))
        if self.basis is None:
            return own
        return own @ (
            self.basis if effects == 1 else sparse.kron(self.basis, np.eye(effects), "csr")
        )


@dataclass(frozen=True, eq=False)
class Grouped(Design):
    """Features, followed by the effects of the grouping factor with the most levels."""

    head: Features
    tail: Grouping

    @cached_property
    def _explicit(self) -> Matrix:
        return self.head.explicit()

    @cached_property
    def _tail_transposed(self) -> Matrix:
        return self.tail.columns.T.tocsr()

    def times(self, coefficients: Array) -> Array:
        split = self._explicit.shape[1]
        return self.head.times(coefficients[:split]) + self.tail.times(coefficients[split:])

    def transposed_times(self, per_row: Array) -> Array:
        return np.concatenate(
            [self.head.transposed_times(per_row), self._tail_transposed @ per_row]
        )

    def gram(self, weights: Array | None) -> Precision:
        levels, effects = self.tail.levels, self.tail.values.shape[1]
        row_weights = np.ones(len(self.tail.codes)) if weights is None else weights
        blocks = self._tail_transposed @ scale_rows(self.tail.values, row_weights)
        cross = self._tail_transposed @ scale_rows(self._explicit, row_weights)
        if sparse.issparse(cross):
            cross.sort_indices()  # as it will be in a model file, so that sums round alike
        return Bordered(
            self.head.gram(weights).head, blocks.reshape(levels, effects, effects), cross
        )

    def columns(self) -> tuple[list[Matrix], list[Matrix]]:
        return [self._explicit], [self.tail.columns]

    def variances(self, factorisation: Factorisation) -> Array:
        assert isinstance(factorisation, Schur)
        own = np.einsum("ne,nef->nf", self.tail.values, factorisation.block_roots[self.tail.codes])
        remainder = self._explicit - self.tail.columns @ factorisation.coupling
        return floats(
            np.einsum("nf,nf->n", own, own) + row_squares(remainder, factorisation.complement.root)
        )
