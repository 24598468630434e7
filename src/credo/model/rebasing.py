"""What a model keeps of its rows, for new columns that are linear in the old ones."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from credo.algebra.precision import Dense
from credo.algebra.quadratic import Quadratic
from credo.algebra.roots import triangular
from credo.arrays import Array, Matrix, floats
from credo.design.moments import moments_of
from credo.design.products import shifted
from credo.design.rows import Rows
from credo.design.sufficient import SufficientStatistics
from credo.inference.stream import Retired, Stream
from credo.model.fitted import Model
from credo.model.specification import Specification


class _Change:
    """New columns are `old @ matrix + constant`. Further columns, a smooth's or y, stay."""

    def __init__(self, spec: Specification, forward: Matrix, backward: Matrix) -> None:
        first, named = int(spec.intercept), len(spec.columns)
        self.matrix, self.inverse = forward[first:, first:], backward[first:, first:]
        self.constant = forward[:1, 1:].toarray()[0] if first else np.zeros(named)

    @staticmethod
    def _padded(matrix: Matrix, before: int, width: int) -> Matrix:
        after = sparse.eye_array(width - before - matrix.shape[0])
        return sparse.block_diag([sparse.eye_array(before), matrix, after], format="csr")

    def point(self, values: Array) -> Array:
        named = len(self.constant)
        return np.append(values[:named] @ self.matrix + self.constant, values[named:])

    def summary(self, summary: SufficientStatistics) -> SufficientStatistics:
        root = summary.root @ self._padded(self.matrix, 1, summary.root.shape[1])
        return SufficientStatistics(self.point(summary.shift), triangular(root))

    def rows(self, rows: Rows) -> Rows:
        width = rows.X.shape[1]
        moved = rows.X @ self._padded(self.matrix, 0, width)
        return replace(rows, X=shifted(moved, -self.point(np.zeros(width))))

    def retired(self, retired: Retired) -> Retired:
        layout = retired.layout
        matrix, inverse = (
            sparse.block_diag(
                [self._padded(m, int(layout.intercept), layout.width)] * layout.predictors,
                format="csr",
            )
            for m in (self.matrix, self.inverse)
        )

        def moved(factor: Quadratic) -> Quadratic:
            precision = Dense(floats(matrix.T @ (factor.precision.head @ matrix)))
            return Quadratic(
                inverse @ factor.point, factor.value, factor.gradient @ matrix, precision
            )

        return replace(
            retired,
            layout=replace(layout, shift=self.point(layout.shift)),
            factor=moved(retired.factor),
            drift=retired.drift and moved(retired.drift),
        )


def rebased(model: Model, spec: Specification, forward: Matrix, backward: Matrix) -> Model:
    """The unsolved model of the columns times `forward`, whose inverse is `backward`."""
    change, memory = _Change(spec, forward, backward), model.require_memory()
    if isinstance(memory, SufficientStatistics):
        memory = change.summary(memory)
    else:
        buffer = None if memory.buffer is None else change.rows(memory.buffer)
        memory = Stream(memory.retired and change.retired(memory.retired), buffer)
    columns = model.column_statistics and change.summary(model.column_statistics)
    summary = columns or memory
    assert isinstance(summary, SufficientStatistics)
    moments = moments_of(summary, model.moments.rows, model.moments.extras)
    moments = replace(moments, weight=model.moments.weight, ties=model.moments.ties)
    kept = None if spec.as_written is None else columns
    return Model(spec, moments, memory, column_statistics=kept, told=model.told)
