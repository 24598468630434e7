"""How raw rows become features, and where each coefficient sits.

Coefficients run: intercept, columns of X, group effects (the largest factor last). The
intercept is taken at `shift`, so that a column far from zero costs no digits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from credo.algebra.precision import Dense
from credo.algebra.quadratic import Quadratic
from credo.arrays import Array, dense, floats
from credo.design.features import Design, Features, Repeated
from credo.design.groups import Grouped
from credo.design.products import shifted
from credo.design.rows import Rows

_DENSE_GROUP_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class Layout:
    intercept: bool
    shift: Array  # zero without an intercept
    predictors: int = 1

    @property
    def width(self) -> int:
        """The coefficients of one linear predictor, without group effects."""
        return self.intercept + len(self.shift)

    def design(self, rows: Rows) -> Design:
        known: tuple[Layout, Design] | None = rows.cache.get("design")
        if known is None or known[0] is not self:
            known = rows.cache["design"] = self, self._build(rows)  # one step, for other threads
        return known[1]

    def _build(self, rows: Rows) -> Design:
        matrix = shifted(rows.X, self.shift)
        if not rows.groups:
            features = Features(matrix, self.intercept)
            return features if self.predictors == 1 else Repeated(features, self.predictors)
        *smaller, largest = (group.known() for group in rows.groups)
        if smaller:
            parts = [sparse.csr_array(matrix), *(group.columns for group in smaller)]
            few = sum(part.shape[1] for part in parts[1:]) <= _DENSE_GROUP_COLUMNS
            joined = sparse.hstack(parts, format="csr")
            matrix = dense(joined) if few and not sparse.issparse(matrix) else joined
        return Grouped(Features(matrix, self.intercept), largest)

    def predictor(self, rows: Rows, coefficients: Array) -> Array:
        """The linear predictor with its offset, for one coefficient vector or a column each."""
        product = self.design(rows).times(coefficients)
        return product if rows.offset is None else (product.T + rows.offset).T

    def _pairs(self) -> list[tuple[int, slice]]:
        starts = range(0, self.predictors * self.width, self.width) if self.intercept else ()
        return [(at, slice(at + 1, at + self.width)) for at in starts]

    def move_coefficients(self, values: Array, shift: Array) -> Array:
        """Coefficients (along the first axis), with the intercept taken at another shift."""
        moved = floats(values).copy()
        for intercept, slopes in self._pairs() if shift is not self.shift else ():
            moved[intercept] += (shift - self.shift) @ values[slopes]
        return moved

    def move_features(self, values: Array, shift: Array) -> Array:
        """Features or gradients (along the first axis), measured from another shift."""
        moved = floats(values).copy()
        for intercept, slopes in self._pairs():
            moved[slopes] += np.multiply.outer(self.shift - shift, values[intercept])
        return moved

    def from_zero(self, weights: Array) -> Array:
        """Weights on coefficients whose intercept is at zero, as weights on this layout's."""
        origin = Layout(self.intercept, np.zeros(len(self.shift)), self.predictors)
        return origin.move_features(weights, self.shift)

    def move_factor(self, factor: Quadratic, shift: Array) -> Quadratic:
        """The same factor, with the intercept taken at another shift."""
        if not self.intercept or shift is self.shift:
            return factor
        precision = factor.precision
        if isinstance(precision, Dense):
            precision = Dense(
                self.move_features(self.move_features(precision.head, shift).T, shift)
            )
        else:
            lever = sparse.eye_array(len(precision.head), format="lil")
            lever[0, 1 : self.width] = self.shift - shift
            precision = precision.substituted(lever.tocsr())
        point = self.move_coefficients(factor.point, shift)
        return Quadratic(point, factor.value, self.move_features(factor.gradient, shift), precision)


class WithoutGroups(Layout):
    """The same rows, with their group effects at zero."""

    def _build(self, rows: Rows) -> Design:
        return Features(shifted(rows.X, self.shift), self.intercept)
