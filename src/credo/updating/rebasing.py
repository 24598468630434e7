"""What a model keeps of its rows, after columns and levels are added or centres have moved."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, dense
from credo.engine.sandwich.robust import Earlier
from credo.engine.summaries.stream import Stream, SummarisedRows
from credo.fitted import Model
from credo.linalg.quadratic import Quadratic
from credo.linalg.roots import gram_root, triangular
from credo.model.specification import Specification
from credo.rows.groups import Grouping
from credo.rows.layout import Layout
from credo.rows.moments import Moments, moments_of
from credo.rows.products import shifted
from credo.rows.sources import Rows, add
from credo.rows.sufficient import SufficientStatistics, sufficient_statistics
from credo.rows.ties import Ties
from credo.updating.update import require_memory


class Move(NamedTuple):
    """The old columns, or levels, go to `places` among `size`. The old rows have no others.

    Then the columns, or each level's values, are multiplied by `forward`, which `backward` undoes.
    """

    places: Indices
    size: int
    forward: Matrix | None = None
    backward: Matrix | None = None

    @property
    def spread(self) -> Matrix:
        old = np.arange(len(self.places))
        return sparse.csr_array((np.ones(len(old)), (old, self.places)), (len(old), self.size))


def _padded(matrix: Matrix, before: int, width: int) -> Matrix:
    """Further columns, such as a smooth's or y, stay as they are."""
    after = sparse.eye_array(width - before - matrix.shape[0])
    return sparse.block_diag([sparse.eye_array(before), matrix, after], format="csr")


def _by_level(of_levels: Matrix, of_effects: Matrix | None, layout: Layout) -> Matrix:
    """A level has one copy of its effects for each predictor that has all the columns."""
    copies = sparse.kron(sparse.eye_array(layout.predictors), of_effects)
    return sparse.kron(of_levels, copies, "csr")


def widened(moments: Moments, columns: Move) -> Moments:
    """With those of the added columns, which are zero in every row."""

    def wider(values: Array, fill: float = 0.0) -> Array:
        named = np.full((*values.shape[:-1], columns.size), fill)
        named[..., columns.places] = values[..., : len(columns.places)]
        return np.concatenate([named, values[..., len(columns.places) :]], axis=-1)

    ties = moments.ties and Ties(
        wider(moments.ties.values), wider(moments.ties.weights, moments.weight)
    )
    mean, squares, products = map(wider, (moments.mean, moments.squares, moments.products))
    compared = None if moments.compared is None else wider(moments.compared)
    return replace(
        moments, mean=mean, squares=squares, products=products, ties=ties, compared=compared
    )


class _Change:
    """New columns are `old @ matrix + constant`."""

    def __init__(self, intercept: bool, columns: Move, groups: Sequence[Move]) -> None:
        first, spread = int(intercept), columns.spread
        self.matrix, self.inverse, self.constant = spread, spread.T, np.zeros(columns.size)
        if columns.forward is not None and columns.backward is not None:
            self.matrix = spread @ columns.forward[first:, first:]
            self.inverse = columns.backward[first:, first:] @ spread.T
            self.constant += dense(columns.forward[:1, 1:])[0] if first else 0.0
        self.groups = groups

    def point(self, values: Array) -> Array:
        named = self.matrix.shape[0]
        return np.append(values[:named] @ self.matrix + self.constant, values[named:])

    def summary(self, summary: SufficientStatistics) -> SufficientStatistics:
        root = summary.root @ _padded(self.matrix, 1, summary.root.shape[1])
        return SufficientStatistics(self.point(summary.shift), triangular(root))

    def rows(self, rows: Rows) -> Rows:
        width = rows.X.shape[1]
        moved = shifted(rows.X @ _padded(self.matrix, 0, width), -self.point(np.zeros(width)))
        groups = tuple(
            Grouping(move.places[old.codes], old.values @ dense(move.forward), move.size)
            for old, move in zip(rows.groups, self.groups, strict=True)
        )
        return replace(rows, X=moved, groups=groups)

    def forward(self, layout: Layout) -> list[Matrix]:
        """Return the matrices that turn old features into new ones, by predictor and group term."""
        common = [_padded(self.matrix, int(layout.intercept), layout.width)] * layout.predictors
        return common + [_by_level(move.spread, move.forward, layout) for move in self.groups]

    def summarised(self, summarised: SummarisedRows, spec: Specification) -> SummarisedRows:
        layout, forward = summarised.layout, self.forward(summarised.layout)
        common = _padded(self.inverse, int(layout.intercept), forward[0].shape[1])
        backward = [common] * layout.predictors
        backward += [_by_level(move.spread.T, move.backward, layout) for move in self.groups]
        whole, inverse = (sparse.block_diag(parts, "csr") for parts in (forward, backward))
        parts = (sparse.block_diag(forward[:-1], "csr"), forward[-1]) if self.groups else (whole,)

        def moved(factor: Quadratic) -> Quadratic:
            precision = factor.precision.substituted(*parts)
            return Quadratic(
                inverse @ factor.point, factor.value, factor.gradient @ whole, precision
            )

        return replace(
            summarised,
            layout=replace(spec.layout(shift := self.point(layout.shift)), shift=shift),
            factor=moved(summarised.factor),
            drift=summarised.drift and moved(summarised.drift),
            mixture=tuple(map(moved, summarised.mixture)),
            coupling=summarised.coupling and summarised.coupling.mapped(moved),
        )


def _coefficient_map(
    columns: Move | None, groups: Sequence[Move], old: Layout, new: Layout, size: int
) -> tuple[Matrix, Indices]:
    """The matrix that turns the `size` new coefficients into the old, and where those have gone."""
    matrix, places, shift = sparse.eye_array(size, format="csr"), np.arange(size), old.shift
    if columns is not None:
        change = _Change(old.intercept, columns, groups)
        matrix, shift = sparse.block_diag(change.forward(old), "csr"), change.point(old.shift)
        plain = [move._replace(forward=np.eye(move.forward.shape[0])) for move in groups]  # type: ignore[union-attr]
        moved = _Change(old.intercept, Move(*columns[:2]), plain).forward(old)
        places = (sparse.block_diag(moved, "csr") @ places).astype(np.intp)
    count = new.width * new.predictors
    levers = [new.move_coefficients(np.eye(count), shift), sparse.eye_array(size - count)]
    return matrix @ sparse.block_diag(levers, "csr"), places


def as_earlier(
    model: Model,
    columns: Move | None = None,
    groups: Sequence[Move] = (),
    levels: dict[str, tuple[Indices, int]] | None = None,
) -> Earlier:
    """Return what robust intervals need of a model whose rows are taken over, after these moves."""
    moved, widenings = partial(_coefficient_map, columns, groups), model.robustness.widenings
    return Earlier(model.solved or (), widenings, model.moments.rows, moved, levels or {})


def with_column_statistics(model: Model) -> Model:
    """Add them to a model that kept none. For rows that are gone, weighted sums must do."""
    memory, moments = require_memory(model), model.moments
    if not isinstance(memory, Stream):
        return model
    found = None if memory.buffer is None else sufficient_statistics(memory.buffer)
    if summarised := memory.summarised:
        first, width = int(summarised.layout.intercept), summarised.layout.width
        gram = np.zeros((width - first + 2,) * 2)
        gram[1 - first : -1, 1 - first : -1] = summarised.factor.precision.head[:width, :width]
        gram *= summarised.weight / max(summarised.curvature, 1e-300)
        gram[0, 0], gram[-1, -1] = summarised.weight, summarised.weight * moments.spread[-1] ** 2
        shift = np.append(summarised.layout.shift, moments.mean[-1])
        found = add(found, SufficientStatistics(shift, triangular(gram_root(gram)[0])))
    return replace(model, column_statistics=found)


def rebased(model: Model, spec: Specification, columns: Move, groups: Sequence[Move]) -> Model:
    """The unsolved model of the same rows. The columns' `forward` also covers the intercept."""
    change, memory = _Change(spec.intercept, columns, groups), require_memory(model)
    if isinstance(memory, SufficientStatistics):
        memory = change.summary(memory)
    else:
        buffer = None if memory.buffer is None else change.rows(memory.buffer)
        memory = Stream(memory.summarised and change.summarised(memory.summarised, spec), buffer)
    statistics = model.column_statistics and change.summary(model.column_statistics)
    moments = widened(model.moments, columns)
    if groups:
        moments = replace(moments, extras=np.append(moments.extras[:3], np.nan))
    if columns.forward is not None:
        summary = statistics or memory
        assert isinstance(summary, SufficientStatistics)
        moved = moments_of(summary, moments.rows, moments.extras)
        moments = replace(moved, weight=moments.weight, ties=moments.ties)
    kept = None if spec.as_written is None else statistics
    return Model(spec, moments, memory, column_statistics=kept, told=model.told)
