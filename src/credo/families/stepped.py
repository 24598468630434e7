"""Families with a rising run of thresholds in place of an intercept.

The first predictor's intercept holds the first threshold, so centring works as in any model. Each
later predictor is a constant: how far its threshold lies above the first.
"""

from abc import abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from credo.arrays import Array, Mask, floats
from credo.families.base import INTERCEPT_SD, Family, Intercept, Thresholds
from credo.families.options import FamilyOptions
from credo.rows.moments import Moments


def between(a: Array, step: Array) -> tuple[Array, Array, Mask]:
    """Return each row's threshold of this number and the next, less the first; and if all rise."""
    rows, table = np.arange(len(step)), _with_zero(a)
    low, high = (np.clip(step.ravel() + more, 0, a.shape[1] - 1).astype(np.intp) for more in (0, 1))
    rising = np.asarray((np.diff(table[:1], axis=1) > 0).all(axis=1))
    return table[rows, low], table[rows, high], rising


def _with_zero(a: Array) -> Array:
    table = a.copy(order="K")
    table[:, 0] = 0.0
    return table


def in_order(a: Array) -> Array:
    """Return the thresholds less the first. A Gaussian's draw may swap two that lie close."""
    table = _with_zero(a)
    return floats(np.sort(table, axis=1) if (np.diff(table[:1], axis=1) < 0).any() else table)


@dataclass(frozen=True, kw_only=True)
class Stepped(Family):
    options: FamilyOptions = field(default_factory=FamilyOptions)

    @property
    @abstractmethod
    def thresholds(self) -> Thresholds: ...

    @abstractmethod
    def first_steps(self) -> Array:
        """Return a first guess at the thresholds."""

    def configured(self, options: FamilyOptions, classes: int, noise_sd: float | None) -> Family:
        return replace(self, options=options)

    def start(self, moments: Moments) -> float:
        return self.thresholds.sign * float(self.first_steps()[0])

    def intercept_prior(self, moments: Moments, outcome: int) -> tuple[float, float]:
        return -moments.mean_offset, INTERCEPT_SD

    def further_intercepts(self, moments: Moments) -> list[Intercept]:
        first, *later = self.first_steps().tolist()
        return [Intercept(step - first, 0.0, np.inf) for step in later]

    def nearest_possible(self, a: Array) -> Array:
        steps = in_order(a)
        moved = steps - steps[:, :1]
        moved[:, 0] = a[:, 0] + self.thresholds.sign * steps[:, 0]
        return moved
