"""The log likelihood of all rows, as passes over them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from credo.arrays import Array
from credo.design.layout import Layout
from credo.design.precision import Precision
from credo.design.quadratic import Quadratic
from credo.design.rows import Rows, Source
from credo.families.base import Family
from credo.families.counts import NegativeBinomial

LARGE_ROWS = 40_000
_SAMPLE_ELEMENTS = 4_000_000


def _subsample(rows: Rows, size: int) -> Rows:
    """A fixed random sample, weighted up to the whole. Rare events are kept in preference."""
    random, y = np.random.default_rng(0), rows.outcome
    at = np.sort(random.integers(len(rows), size=size))
    factors = np.full(size, len(rows) / size)
    nonzero = np.count_nonzero(y[at]) / size
    if not 0.1 < nonzero < 0.9:
        rare = np.flatnonzero((y != 0) == (nonzero < 0.5))
        common = at[(y[at] != 0) != (nonzero < 0.5)]
        picked = rare[:: max(-(-4 * len(rare) // size), 1)]
        at = np.concatenate([common, picked])
        shares = [(len(rows) - len(rare)) / len(common), len(rare) / max(len(picked), 1)]
        factors = np.repeat(shares, [len(common), len(picked)])
    return rows[at].reweighted(factors)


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

    @property
    def large(self) -> bool:
        return self.row_count >= LARGE_ROWS

    def with_shape(self, shape: float) -> "Likelihood":
        changed = replace(self, family=NegativeBinomial(shape))
        if (sample := self.sample) is not None:
            vars(changed)["sample"] = replace(sample, family=changed.family)
        return changed

    @cached_property
    def sample(self) -> "Likelihood | None":
        """A stand-in that is several times cheaper, if the rows are many and in memory."""
        rows = self.source
        if not isinstance(rows, Rows) or not self.large or rows.groups:
            return None
        width = self.layout.width
        stored = rows.X.nnz / len(rows) + 4 if sparse.issparse(rows.X) else width
        wanted = max(min(max(500 * width, 15_000), _SAMPLE_ELEMENTS / stored), 8 * width)
        size = int(min(wanted, len(rows) // 5))
        if size < 5 * width:
            return None
        return replace(self, source=_subsample(rows, size), row_count=0)

    @cached_property
    def row_constant(self) -> float:
        family = self.family
        if family.name in ("logistic", "probit", "multinomial"):
            return 0.0
        return self.source.reduce(
            lambda rows: float(rows.weigh(family.constant(rows.outcome, rows.trials)).sum())
        )

    @property
    def constant(self) -> float:
        """The part that the coefficients do not change; `slope` and `expand` leave it out."""
        if not isinstance(self.family, NegativeBinomial):
            return self.row_constant
        return self.row_constant + float(np.polyval(self.retired_shape, np.log(self.family.shape)))

    def _pass(self, point: Array, with_curvature: bool) -> tuple[float, Array, Precision | None]:
        layout, family = self.layout, self.family  # a cluster must be sent these, not the rows

        def sums(rows: Rows) -> tuple[float, Array, Precision | None]:
            design = layout.design(rows)
            with np.errstate(over="ignore", invalid="ignore"):
                value, slope, bend = family.derivatives(
                    layout.predictor(rows, point), rows.outcome, rows.trials
                )
                return (
                    float(rows.weigh(value).sum()),
                    design.transposed_times(rows.weigh(slope)),
                    design.gram(rows.weigh(bend)) if with_curvature else None,
                )

        with np.errstate(over="ignore", invalid="ignore"):
            return self.source.reduce(sums)

    def slope(self, point: Array) -> tuple[float, Array]:
        value, gradient, _ = self._pass(point, False)
        if self.retired is None:
            return value, gradient
        old = self.retired.at(point)
        return value + old.value, gradient + old.gradient

    def expand(self, point: Array) -> Quadratic:
        value, gradient, precision = self._pass(point, True)
        assert precision is not None
        return self.with_retired(Quadratic(point, value, gradient, precision))

    def with_retired(self, factor: Quadratic) -> Quadratic:
        return factor if self.retired is None else factor + self.retired
