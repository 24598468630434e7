"""One block's log likelihood at a point, with the sums of its derivatives that a pass wants."""

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, slices
from credo.families.base import Family
from credo.families.conditional import Conditional
from credo.linalg.precision import Dense, Precision
from credo.rows import products
from credo.rows.layout import Layout
from credo.rows.moments import RawMoments, block_moments, raw_moments
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows

Expanded = tuple[float, Array, Precision, Array | None]  # value, gradient, curvature, skew


class AnyBlock:
    """The predictor in one read of the rows, and the sums in another."""

    def __init__(self, family: Family, layout: Layout, rows: Rows, point: Array) -> None:
        self.family, self.rows, self.design = family, rows, layout.design(rows)
        self.a = layout.predictor(rows, point)

    def gradient(self) -> tuple[float, Array]:
        values, gradient = map(self.rows.weigh, self.family.evaluate(self.a, self.rows.outcomes, 1))
        return float(values.sum()), self.design.transposed_times(gradient)

    def expansion(self, with_skew: bool) -> Expanded:
        values, gradient, curvature = self.family.evaluate(self.a, self.rows.outcomes)
        if with_skew:
            skew = self.family.skew(self.a, self.rows.outcomes, gradient, curvature, np.ones(()))
            gradient = np.array([gradient, skew]).T
        sums, precision = self.design.gradient_and_gram(
            *map(self.rows.weigh, (gradient, curvature))
        )
        value = float(self.rows.weigh(values).sum())
        return (
            (value, sums[:, 0], precision, sums[:, 1])
            if with_skew
            else (value, sums, precision, None)
        )

    def gradient_and_moments(self, shift: Array) -> tuple[float, Array, RawMoments]:
        return *self.gradient(), block_moments(self.rows, shift)


class ConditionalBlock(AnyBlock):
    """For a likelihood whose curvature joins the rows of a unit."""

    def expansion(self, with_skew: bool) -> Expanded:
        assert isinstance(self.family, Conditional)
        (value, gradient), design = self.gradient(), self.design
        curved, axes = self.family.curvature(self.a, self.rows.outcomes), np.eye(len(gradient))
        parts = slices(len(axes), 8 * BLOCK_ELEMENTS // len(self.rows))
        moves = (self.rows.weigh(curved(design.times(axes[:, part]))) for part in parts)
        gram = np.hstack(list(map(design.transposed_times, moves)))
        return value, gradient, Dense((gram + gram.T) / 2), None


class FusedBlock:
    """The same in one read, by the kernel."""

    def __init__(self, family: Family, layout: Layout, rows: Rows, point: Array) -> None:
        self.rows, self.shift = rows, layout.shift
        self.kept = slice(0 if layout.intercept else 1, None)  # of sums with the column of ones
        compiled = family.compiled(point[0] if layout.intercept else 0.0, rows.outcomes)
        assert compiled
        (poisson, intercept, trials), slopes = compiled, point[layout.intercept :]
        self.model = products.Predictor(
            poisson, intercept, 0.0, slopes, rows.outcome, rows.offset, trials
        )

    def _read(self, centre: float = 0.0, **wanted: Array) -> products.Read:
        model = self.model._replace(centre=centre)
        return products.by_kernel(self.rows.X, model, self.rows.weights, self.shift, **wanted)

    def gradient(self) -> tuple[float, Array]:
        read = self._read()
        return read.log_likelihood, read.sums[0, self.kept]

    def expansion(self, with_skew: bool) -> Expanded:
        gram, kept = np.empty((1 + len(self.shift),) * 2), self.kept
        (gradient, edge, skew), value, _ = self._read(gram=gram[1:, 1:])
        gram[0] = gram[:, 0] = edge
        return value, gradient[kept], Dense(gram[kept, kept]), skew[kept] if with_skew else None

    def gradient_and_moments(self, shift: Array) -> tuple[float, Array, RawMoments]:
        moments = np.empty((3, len(shift)))
        sums, value, target_squares = self._read(shift[-1], diagonal=moments[2, :-1])
        moments[:2, :-1], moments[:, -1] = sums[1:, 1:], (sums[2, 0], *[target_squares] * 2)
        return value, sums[0, self.kept], raw_moments(self.rows, moments)


Block = AnyBlock | FusedBlock


def fuses(family: Family) -> bool:
    return family.compiled(0.0, Outcomes(np.zeros(0))) is not None


def block_at(family: Family, layout: Layout, rows: Rows, point: Array) -> Block:
    if isinstance(family, Conditional):
        return ConditionalBlock(family, layout, rows, point)
    fused = fuses(family) and not rows.groups and products.suits_kernel(rows.X)
    return (FusedBlock if fused else AnyBlock)(family, layout, rows, point)
