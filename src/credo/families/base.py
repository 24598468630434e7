"""What inference asks of a likelihood.

`a` is the linear predictor: one number a row, or for the multinomial one vector a row. The
curvature is then a matrix a row, and a variance of `a` is one too.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from credo.arrays import Array

Trials = Array | None


class Family(ABC):
    name: ClassVar[str]

    @property
    def predictors(self) -> int:
        return 1

    @abstractmethod
    def derivatives(self, a: Array, y: Array, trials: Trials) -> tuple[Array, Array, Array]:
        """The log likelihood without its constant, its slope, and its negative curvature."""

    def kernel(self, a: Array, y: Array, trials: Trials) -> Array:
        """The log likelihood without its constant."""
        return self.derivatives(a, y, trials)[0]

    def constant(self, y: Array, trials: Trials) -> Array:
        return np.zeros(y.shape)

    @abstractmethod
    def skew(self, a: Array, slope: Array, bend: Array, variance: Array) -> Array:
        """The third derivative times the variance of `a`, given the first two `derivatives`."""

    def start(self, mean_outcome: float, mean_trials: float, weight: float) -> float:
        """A first guess at the linear predictor."""
        return 0.0
