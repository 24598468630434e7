"""The log likelihood of all rows, as passes over them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from credo.arrays import Array
from credo.design.layout import Layout
from credo.design.moments import Moments, centred_moments
from credo.design.quadratic import Quadratic
from credo.design.rows import Rows, Source, Total
from credo.families.base import Family
from credo.families.counts import NegativeBinomial
from credo.inference.blocks import Block, Expanded, block_at, fuses
from credo.inference.sampling import draw_samples

LARGE_ROWS = 40_000


@dataclass(frozen=True, eq=False)
class Expansion(Quadratic):
    """`skew` is the sum of the rows' features times their third derivatives."""

    skew: Array

    def plus(self, constant: float) -> "Expansion":
        return replace(self, value=self.value + constant)


def _constant(family: Family, rows: Rows) -> float:
    return float(rows.weigh(family.constant(rows.outcome, rows.trials)).sum())


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`retired` is the factor of rows that a stream no longer holds.

    `retired_shape` is a polynomial in the log shape that those rows add to the log likelihood.
    """

    source: Source
    layout: Layout
    family: Family
    row_count: int
    retired: Quadratic | None = None
    retired_shape: Array = field(default_factory=lambda: np.zeros(1))
    samples: tuple[Rows, ...] = ()  # the smallest first
    _known_constant: list[float] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.family.name in ("logistic", "probit", "multinomial"):
            self._known_constant.append(0.0)

    @property
    def large(self) -> bool:
        return self.row_count >= LARGE_ROWS

    def with_shape(self, shape: float) -> "Likelihood":
        return replace(self, family=NegativeBinomial(shape))

    def with_samples(self) -> "Likelihood":
        """With cheaper stand-ins for the rows, if they are many and in memory."""
        rows, width = self.source, self.layout.width
        if not isinstance(rows, Rows) or not self.large or rows.groups:
            return self
        return replace(self, samples=draw_samples(rows, width))

    def on_sample(self, sample: Rows) -> "Likelihood":
        return replace(self, source=sample, row_count=0, samples=())

    @property
    def row_constant(self) -> float:
        if not self._known_constant:
            self._known_constant.append(self.source.reduce(partial(_constant, self.family)))
        return self._known_constant[0]

    @property
    def constant(self) -> float:
        """The part that the coefficients do not change; `slope` and `expand` leave it out."""
        if not isinstance(self.family, NegativeBinomial):
            return self.row_constant
        return self.row_constant + float(np.polyval(self.retired_shape, np.log(self.family.shape)))

    def _pass(self, point: Array, sums: Callable[[Block], Total]) -> Total:
        layout, family = self.layout, self.family  # a cluster must be sent these, not the rows
        doubles = isinstance(self.source, Rows) and self.source.X.dtype == np.float64
        in_place = fuses(family) or (layout.predictors == 1 and doubles and not layout.shift.any())

        def visit(rows: Rows) -> Total:
            with np.errstate(over="ignore", invalid="ignore"):
                return sums(block_at(family, layout, rows, point))

        with np.errstate(over="ignore", invalid="ignore"):
            return self.source.reduce(visit, in_place)

    def slope(self, point: Array) -> tuple[float, Array]:
        value, gradient = self._pass(point, lambda block: block.slope())
        if self.retired is None:
            return value, gradient
        old = self.retired.at(point)
        return value + old.value, gradient + old.gradient

    def slope_and_moments(self, point: Array, shift: Array) -> tuple[float, Array, Moments]:
        """For plain features, with `shift` as the layout's: the moments share the pass."""
        value, gradient, raw = self._pass(point, lambda block: block.slope_and_moments(shift))
        return value, gradient, centred_moments(raw, shift)

    def expand(self, point: Array) -> Quadratic:
        """With a sample, an `Expansion` where that can be: its skew spares the mean a pass."""
        with_skew = bool(self.samples) and self.layout.predictors == 1
        # The constant shares the first pass, unless it depends on a shape that may yet change.
        family, wanted = self.family, self.row_count and not self._known_constant
        with_constant = wanted and not isinstance(family, NegativeBinomial)

        def sums(block: Block) -> tuple[Expanded, float]:
            constant = _constant(family, block.rows) if with_constant else 0.0
            return block.expansion(with_skew), constant

        (value, gradient, precision, skew), constant = self._pass(point, sums)
        if with_constant:
            self._known_constant.append(constant)
        factor = self.with_retired(Quadratic(point, value, gradient, precision))
        if skew is None:
            return factor
        return Expansion(point, factor.value, factor.gradient, factor.precision, skew)

    def with_retired(self, factor: Quadratic) -> Quadratic:
        return factor if self.retired is None else factor + self.retired
