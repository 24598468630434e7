"""Rows that reach a model one at a time.

An update costs a millisecond whatever its size, so single rows wait here and join the model in
batches. Meanwhile a `Tracker` gives single draws, and the mean where it has the exact one.
"""

from math import isfinite
from threading import RLock

import numpy as np
from scipy.linalg import blas

from credo.arrays import Array
from credo.engine import plan
from credo.engine.factors.errors import PROMISED
from credo.engine.summaries.stream import Stream
from credo.engine.summaries.whole import is_strict
from credo.errors import CredoError
from credo.fitted import Model
from credo.model.resolve import resolve, slopes_depend_on_data
from credo.posterior.nodes import Nodes
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows
from credo.rows.sufficient import SufficientStatistics
from credo.threads import using_cores
from credo.updating.tracking import Tracker
from credo.updating.update import inexactness, updated

_WAITING_ROWS, _MOST_COLUMNS = 512, 90  # BLAS starts threads for larger matrices
# The tracker starts again from a fit to all rows, once these have grown so many times.
_GROWTH_WITH_HYPERPARAMETERS, _GROWTH = 2, 8


def _tracker(model: Model) -> Tracker | None:
    spec, memory = model.spec, model.memory
    prior, nodes, df = resolve(spec, model.moments), Nodes.single(np.zeros(0)), np.inf
    if prior.heavy_tailed or spec.method == "refined":
        return None
    if prior.hyperparameters or plan.holds_rows(spec):
        model = model.roughly_solved()
        nodes, df = model.posteriors[0].nodes, model.posteriors[0].degrees_of_freedom
    if isinstance(memory, SufficientStatistics):
        shift = np.append(0.0, memory.shift) * spec.intercept
        root = memory.root_at(shift[1:])[:, int(not spec.intercept) :]
        return Tracker(None, prior, nodes, root.T @ root, shift, df)
    if model.whole is None:
        return None
    factor, data = model.whole.factor.at(np.zeros(prior.size)), np.zeros((prior.size + 1,) * 2)
    data[:-1, :-1], data[:-1, -1] = factor.precision.head, factor.gradient
    return Tracker(spec.family, prior, nodes, data, np.pad(model.whole.layout.shift, 1))


class Running:
    """One thread may read while another adds."""

    def __init__(self, model: Model) -> None:
        self.spec, self._model, self._lock = model.spec, model, RLock()
        self._waiting, self._count = np.ones((_WAITING_ROWS, len(model.spec.columns) + 2)), 0
        self._tracker: Tracker | None = None
        self._rows_left = 0.0  # until the tracker is stale
        self._is_doubtful = False  # then each row is left to the full checks, which may refuse it
        spec = self.spec
        self._is_exact = spec.noise_sd is not None and not slopes_depend_on_data(spec)

    @staticmethod
    def suits(model: Model) -> bool:
        spec = model.spec
        plain = model.memory is not None and plan.can_be_tracked(spec)
        summarised = isinstance(model.memory, Stream) and model.memory.summarised
        if summarised and summarised.skew_error > PROMISED and is_strict(spec, summarised):
            return False  # any one row may be refused
        return plain and len(spec.columns) <= _MOST_COLUMNS and not model.robustness.applies

    def add(self, x: Array, y: float, checked: bool) -> bool:
        """False if the row is not valid; it is then left for the full checks to name.

        `checked` says that any finite `y` is one that the family can have.
        """
        with self._lock:
            if self._count == _WAITING_ROWS:
                self.settled()
            if self._is_doubtful:
                return False
            row = self._waiting[self._count]
            row[1:-1], row[-1] = x, y
            if not blas.ddot(row, row) < 1e280:
                return False
            if not checked:
                try:
                    self.spec.family.check(Outcomes(row[-1:]), "y", str)
                except CredoError:
                    return False
            self._count += 1
            self._rows_left -= 1
            if self._tracker and (
                self._rows_left <= 0 or not self._tracker.add(row, self.spec.forgetting)
            ):
                self._tracker, self._rows_left = None, 0
            return True

    def settled(self) -> Model:
        """Return the model with every row so far."""
        with self._lock:
            if self._count:
                rows = self._waiting[: self._count].copy()
                with using_cores():
                    later = updated(self._model, Rows(rows[:, 1:-1], rows[:, -1]))
                    self._is_doubtful = bool(inexactness(later))
                self._model, self._count = later, 0
            return self._model

    def _tracking(self) -> Tracker | None:
        if self._rows_left <= 0:
            model, kept = self.settled(), self.spec.forgetting
            with using_cores():
                self._tracker = _tracker(model)
            rows = min(model.moments.rows, 1 / (1 - kept) if kept < 1 else np.inf)
            learns = len(self._tracker.priors) > 2 if self._tracker else True
            growth = _GROWTH_WITH_HYPERPARAMETERS if learns else _GROWTH
            self._rows_left = np.inf if self._is_exact else rows * (growth - 1)
        return self._tracker

    def mean(self, X: Array) -> Array | None:
        """The predicted means, or None where only the settled model can give them accurately."""
        with self._lock:
            tracker = self._tracking() if self._is_exact else None
            coefficients = tracker.mean() if tracker else None
        if tracker is None or coefficients is None:
            return None
        means = tracker.predictor(X, coefficients)
        return means if isfinite(blas.ddot(means, means)) else None

    def draw(self, random: np.random.Generator) -> tuple[Tracker, Array] | None:
        """One draw of the coefficients, or None where only the settled model can give it."""
        with self._lock:
            tracker = self._tracking()
            coefficients = tracker.draw(random) if tracker else None
        return None if tracker is None or coefficients is None else (tracker, coefficients)
