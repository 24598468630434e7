"""Families with a rising run of thresholds in place of an intercept.

The first predictor's intercept holds the first threshold, so centring works as in any model. Each
later predictor is a constant: how far its threshold lies above the first.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from credo.arrays import Array, Mask, floats
from credo.design.moments import Moments
from credo.families.base import Further
from credo.families.general import General, Parts


def between(parts: Parts, step: Array) -> tuple[Array, Array, Mask]:
    """Each row's threshold of this number and the next, less the first; and whether all rise."""
    rows, last = np.arange(len(step)), len(parts) - 1
    table = np.stack([np.zeros(parts[0].shape), *parts[1:]])
    low, high = (np.clip(step.ravel() + more, 0, last).astype(np.intp) for more in (0, 1))
    rising = np.asarray((np.diff(table[:, :1], axis=0) > 0).all(axis=0))
    return table[low, rows], table[high, rows], rising


@dataclass(frozen=True, kw_only=True)
class Stepped(General):
    @abstractmethod
    def first_steps(self) -> Array:
        """A first guess at the thresholds."""

    def start(self, moments: Moments) -> float:
        return self.step_sign * float(self.first_steps()[0])

    def level(self, moments: Moments, outcome: int) -> float:
        return -moments.mean_offset

    def further_intercepts(self, moments: Moments) -> list[Further]:
        first, *later = self.first_steps().tolist()
        return [Further(step - first, 0.0, np.inf) for step in later]

    @staticmethod
    def in_order(parts: Parts) -> Array:
        """On the second axis. A Gaussian's draw may swap two that lie close together."""
        table = np.stack([np.zeros(parts[0].shape), *parts[1:]], axis=1)
        return floats(np.sort(table, axis=1) if (np.diff(table[:1], axis=1) < 0).any() else table)
