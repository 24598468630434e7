"""Rows that reach a linear model one at a time.

An exact update costs a millisecond whatever its size, so single rows wait here and join the model
in batches. Under a fixed prior and known noise, the mean is kept up to date meanwhile.
"""

from math import isfinite

import numpy as np
from scipy.linalg import blas, lapack

from credo.arrays import Array
from credo.design.rows import Rows
from credo.design.sufficient import SufficientStatistics
from credo.model.fitted import Model
from credo.model.resolve import depends_on_data, resolve
from credo.threads import using_cores

_WAITING_ROWS, _MOST_COLUMNS = 512, 90  # BLAS starts threads for larger matrices
_SMALLEST_PIVOT = 1e-2  # relative to its column; below it, the normal equations lose digits


class Running:
    def __init__(self, model: Model) -> None:
        assert isinstance(model.memory, SufficientStatistics)
        self.model, self.summary, self.count = model, model.memory, 0
        self.kept, self.first = model.spec.forgetting, int(not model.spec.intercept)
        self.waiting = np.ones((_WAITING_ROWS, 1 + len(self.summary.shift)))  # [1, x, y]
        self.shift = np.append(0.0, self.summary.shift) * model.spec.intercept
        self.joint: Array | None = None  # the normal equations, with their right side last
        self.fixed: bool | None = None

    @staticmethod
    def suits(model: Model) -> bool:
        spec = model.spec
        plain = spec.family.is_exact and not (spec.outcomes or spec.per_row)
        return plain and len(spec.columns) <= _MOST_COLUMNS

    def add(self, x: Array, y: float) -> bool:
        """False if the row is not finite; it is then left for the full checks to name."""
        row = self.waiting[self.count]
        row[1:-1], row[-1] = x, y
        if not blas.ddot(row, row) < 1e280:
            return False
        self.count += 1
        if self.joint is not None:
            if self.kept < 1:
                self.joint = self.kept * self.joint + self.refill
            centred = (row - self.shift)[self.first :]
            self.joint = blas.dsyr(1.0, centred, a=self.joint, overwrite_a=1)
        return True

    @property
    def full(self) -> bool:
        return self.count == _WAITING_ROWS

    def settled(self) -> Model:
        rows = self.waiting[: self.count]
        with using_cores():
            return self.model.updated(Rows(rows[:, 1:-1], rows[:, -1]))

    def _start_equations(self) -> None:
        spec, shift = self.model.spec, self.shift[1:]
        self.fixed = spec.noise_sd is not None and not depends_on_data(spec)
        if not self.fixed or spec.noise_sd is None:
            return
        density = resolve(spec, self.model.moments).at(np.zeros(0), shift[:-1])
        centre = density.point.copy()
        centre[: int(spec.intercept)] -= shift[-1]
        prior = np.zeros((len(centre) + 1,) * 2, order="F")
        prior[:-1, :-1], prior[:-1, -1] = density.precision.head, density.precision.times(centre)
        prior *= spec.noise_sd**2
        ages = np.sqrt(self.kept) ** np.arange(self.count, -1, -1.0)
        recent = (self.waiting[: self.count] - self.shift) * ages[1:, None]
        rows = np.concatenate([self.summary.root_at(shift) * ages[0], recent])[:, self.first :]
        self.joint, self.refill = np.asfortranarray(rows.T @ rows + prior), (1 - self.kept) * prior

    def mean(self, X: Array) -> Array | None:
        """The predicted means, or None where only the settled model can give them accurately."""
        if self.fixed is None:
            self._start_equations()
        if (joint := self.joint) is None:
            return None
        upper, slopes, failed = lapack.dposv(joint[:-1, :-1], joint[:-1, -1])
        pivots = upper.diagonal()
        if failed or not (pivots * pivots > _SMALLEST_PIVOT**2 * joint.diagonal()[:-1]).all():
            return None
        means: Array
        if self.first:
            means = X.dot(slopes)
        else:
            means = (X - self.shift[1:-1]).dot(slopes[1:]) + (slopes[0] + self.shift[-1])
        return means if isfinite(blas.ddot(means, means)) else None
