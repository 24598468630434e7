"""One block's log likelihood at a point, with the sums of its derivatives that a pass wants."""

import numpy as np

from credo.arrays import Array
from credo.design import products
from credo.design.features import Features
from credo.design.layout import Layout
from credo.design.moments import BlockMoments, RawMoments
from credo.design.precision import Precision
from credo.design.rows import Rows
from credo.families.base import Family


class AnyBlock:
    """The predictor in one read of the rows, and the sums in another."""

    def __init__(self, family: Family, layout: Layout, rows: Rows, point: Array) -> None:
        self.design = layout.design(rows)
        terms = family.derivatives(layout.predictor(rows, point), rows.outcome, rows.trials)
        self.value, self.slopes = float(rows.weigh(terms[0]).sum()), rows.weigh(terms[1])
        self.rows, self.bends = rows, terms[2]

    def slope(self) -> tuple[float, Array]:
        return self.value, self.design.transposed_times(self.slopes)

    def expansion(self) -> tuple[float, Array, Precision]:
        return self.value, *self.design.slope_and_gram(self.slopes, self.rows.weigh(self.bends))

    def slope_and_moments(self, shift: Array) -> tuple[float, Array, RawMoments]:
        assert isinstance(self.design, Features)
        moments = BlockMoments(self.rows, shift)
        against = np.array([*moments.against, self.slopes])
        sums, squares = products.sums_and_squares(self.design.matrix, against, self.rows.weights)
        gradient = self.design.with_total(self.slopes, sums[-1])
        return self.value, gradient, moments.given(sums[:-1], squares)


class LogisticBlock:
    """The same in one read, by the kernel."""

    def __init__(self, features: Features, rows: Rows, point: Array) -> None:
        self.features, self.rows, self.point = features, rows, point

    def _read(
        self, against: Array, diagonal: Array | None = None, gram: Array | None = None
    ) -> tuple[float, Array, Array]:
        rows, matrix, first = self.rows, self.features.matrix, int(self.features.intercept)
        intercept, slopes = self.point[0] if first else 0.0, self.point[first:]
        per_row = (rows.outcome, rows.weights, rows.offset, rows.trials)
        value, sums = products.logistic_products(
            matrix, intercept, slopes, per_row, against, diagonal, gram
        )
        return value, self.features.with_total(against[-1], sums[-1]), sums[:-1]

    def slope(self) -> tuple[float, Array]:
        return self._read(np.empty((1, len(self.rows))))[:2]

    def expansion(self) -> tuple[float, Array, Precision]:
        against, inner = np.empty((2, len(self.rows))), np.empty((self.rows.X.shape[1],) * 2)
        value, gradient, sums = self._read(against, gram=inner)
        edge = self.features.with_total(against[0], sums[0])
        gram, first = np.empty((len(edge), len(edge))), int(self.features.intercept)
        gram[first:, first:] = inner
        return value, gradient, self.features.with_edge(gram, edge)

    def slope_and_moments(self, shift: Array) -> tuple[float, Array, RawMoments]:
        moments = BlockMoments(self.rows, shift)
        against, squares = np.empty((3, len(self.rows))), np.empty(self.rows.X.shape[1])
        against[0], against[1] = moments.against
        value, gradient, sums = self._read(against, diagonal=squares)
        return value, gradient, moments.given(sums, squares)


Block = AnyBlock | LogisticBlock


def block_at(family: Family, layout: Layout, rows: Rows, point: Array) -> Block:
    design = layout.design(rows)
    logistic = family.name in ("logistic", "binomial")
    if logistic and isinstance(design, Features) and products.suits_kernel(design.matrix):
        return LogisticBlock(design, rows, point)
    return AnyBlock(family, layout, rows, point)
