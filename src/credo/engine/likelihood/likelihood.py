"""The log likelihood of all rows, as passes over them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from credo.arrays import Array, floats
from credo.engine.likelihood.blocks import Block, Expanded, block_at, fuses
from credo.engine.likelihood.coupling import Coupling
from credo.engine.likelihood.sampling import draw_samples
from credo.families.base import Family
from credo.linalg.quadratic import Normalised, Quadratic
from credo.rows.layout import Layout
from credo.rows.moments import Moments, centred_moments
from credo.rows.sources import Rows, Source, Total

LARGE_ROWS = 40_000  # from here on, fitting a sample first saves more passes than it costs
_PROBES = 32  # of a trace that only guides the search for the most probable hyperparameters


@dataclass(frozen=True, eq=False)
class Expansion(Quadratic):
    """`skew` is the sum of the rows' features times their third derivatives."""

    skew: Array

    def plus(self, constant: float | Array) -> "Expansion":
        return replace(self, value=self.value + constant)


def _constant(family: Family, rows: Rows) -> float:
    return float(rows.weigh(family.constant(rows.outcomes)).sum())


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`summarised` is the factor of rows that a stream no longer holds.

    They also add `parabolas`: one in the log of each of the family's parameters.
    """

    source: Source
    layout: Layout
    family: Family
    row_count: int
    summarised: Quadratic | None = None
    parabolas: Array = field(default_factory=lambda: np.zeros((0, 3)))
    summarised_mixture: tuple[Quadratic, ...] = ()  # a sum of factors that keeps their skew
    coupling: Coupling | None = None  # how their factor follows the family's parameters
    uncoupled: Quadratic | None = None  # their factor without that, once `at` has added it
    logs: Array = field(
        default_factory=lambda: np.zeros(0)
    )  # of the family's parameters, after `at`
    samples: tuple[Rows, ...] = ()  # the smallest first
    _known_constant: list[float] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if not self.family.has_constant:
            self._known_constant.append(0.0)

    @property
    def large(self) -> bool:
        return self.row_count >= LARGE_ROWS

    def at(self, theta: Array) -> "Likelihood":
        """Return it with the family's parameters taken from the start of θ."""
        if not self.family.parameters:
            return self
        found = replace(
            self, family=self.family.at(theta), logs=theta[: len(self.family.parameters)]
        )
        if not (self.coupling and (bare := self.uncoupled or self.summarised)):
            return found
        return replace(found, summarised=bare + self.coupling.at(theta), uncoupled=bare)

    def of_summarised(self, posterior: Normalised, logs: Array) -> Array:
        """What the summarised rows add to the expected log likelihood, for each row of logs."""
        total = floats(sum(map(np.polyval, self.parabolas, logs.T)))
        if not self.coupling:
            return total
        mean = posterior.mean[:, None]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(mean), _PROBES))
        spread = posterior.factorisation.unwhiten(signs) / _PROBES**0.5  # Hutchinson's estimate
        traces = [np.vdot(spread, own.precision @ spread) for own in self.coupling.slopes]
        at_mean = self.coupling.values(logs, mean)
        return floats(total + at_mean - self.coupling.near(logs) @ traces / 2)

    def with_samples(self, thinned: Rows | None = None) -> "Likelihood":
        """Return it with samples that stand in for many rows. Files need a `thinned` copy."""
        rows, width = thinned or self.source, self.layout.width
        if not isinstance(rows, Rows) or not self.large or rows.groups or self.family.unit_name:
            return self
        samples = draw_samples(rows, width)
        return replace(self, samples=(samples[0], thinned) if thinned and samples else samples)

    def on_sample(self, sample: Rows) -> "Likelihood":
        return replace(self, source=sample, row_count=0, samples=())

    @property
    def row_constant(self) -> float:
        if not self._known_constant:
            self._known_constant.append(self.source.reduce(partial(_constant, self.family)))
        return self._known_constant[0]

    @property
    def constant(self) -> float:
        """The part that the coefficients do not change; `gradient` and `expand` leave it out."""
        return self.row_constant + float(sum(map(np.polyval, self.parabolas, self.logs)))

    @property
    def _in_place(self) -> bool:
        """Whether a block's design needs no copy of it."""
        doubles = isinstance(self.source, Rows) and self.source.X.dtype == np.float64
        return self.layout.dimensions == 1 and doubles and not self.layout.shift.any()

    def _pass(self, point: Array, sums: Callable[[Block], Total]) -> Total:
        layout, family = self.layout, self.family  # a cluster must be sent these, not the rows
        in_place = fuses(family) or self._in_place

        def visit(rows: Rows) -> Total:
            with np.errstate(over="ignore", invalid="ignore"):
                return sums(block_at(family, layout, rows, point))

        with np.errstate(over="ignore", invalid="ignore"):
            return self.source.reduce(visit, in_place)

    def gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self._pass(point, lambda block: block.gradient())
        if self.summarised is None:
            return value, gradient
        old = self.summarised.at(point)
        return value + old.value, gradient + old.gradient

    def by_parameters(self, point: Array, logs: Array) -> Array:
        """Return the value and then the gradient, for each row of logs of the family's parameters.

        It leaves out the summarised rows.
        """
        layout, families = self.layout, list(map(self.family.at, logs))

        def sums(rows: Rows) -> Array:
            a = layout.predictor(rows, point)
            with np.errstate(over="ignore", invalid="ignore"):
                terms = [family.evaluate(a, rows.outcomes, 1) for family in families]
                values = [rows.weigh(value).sum() for value, _ in terms]
                slopes, design = [rows.weigh(slope) for _, slope in terms], layout.design(rows)
                if a.ndim == 1:
                    gradients = design.transposed_times(np.array(slopes).T).T
                else:
                    gradients = np.array(list(map(design.transposed_times, slopes)))
            constants = [_constant(family, rows) for family in families]
            return np.column_stack([np.add(values, constants), gradients])

        return self.source.reduce(sums, self._in_place)

    def gradient_and_moments(self, point: Array, shift: Array) -> tuple[float, Array, Moments]:
        """Return the value, the gradient and the columns' moments, from one pass over plain
        features.
        """
        value, gradient, raw = self._pass(point, lambda block: block.gradient_and_moments(shift))
        return value, gradient, centred_moments(raw, shift)

    def expand(self, point: Array) -> Quadratic:
        """With a sample, an `Expansion` where that can be: its skew spares the mean a pass."""
        with_skew = (
            bool(self.samples) and self.layout.dimensions == 1 and self.family.has_closed_skew
        )
        # The constant shares the first pass, unless it depends on parameters that may yet change.
        family, wanted = self.family, self.row_count and not self._known_constant
        with_constant = wanted and not family.parameters

        def sums(block: Block) -> tuple[Expanded, float]:
            constant = _constant(family, block.rows) if with_constant else 0.0
            return block.expansion(with_skew), constant

        (value, gradient, precision, skew), constant = self._pass(point, sums)
        if with_constant:
            self._known_constant.append(constant)
        factor = self.with_summarised(Quadratic(point, value, gradient, precision))
        if skew is None:
            return factor
        return Expansion(point, factor.value, factor.gradient, factor.precision, skew)

    def with_summarised(self, factor: Quadratic) -> Quadratic:
        return factor if self.summarised is None else factor + self.summarised
