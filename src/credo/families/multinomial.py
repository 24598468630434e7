"""Three or more classes.

The data say nothing about the logits' common shift, so the predictors are coordinates in an
orthonormal basis of the logits that sum to zero. No class is special.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import helmert

from credo.arrays import Array, floats, log_sum_exp
from credo.families.base import Family, Trials


@dataclass(frozen=True)
class Multinomial(Family):
    name: ClassVar[str] = "multinomial"
    classes: int

    @property
    def predictors(self) -> int:
        return self.classes - 1

    @cached_property
    def basis(self) -> Array:
        """Predictors times this are the centred logits."""
        return floats(helmert(self.classes))

    def log_probabilities(self, a: Array) -> Array:
        logits = a @ self.basis
        return logits - log_sum_exp(logits)[..., None]

    def kernel(self, a: Array, y: Array, trials: Trials) -> Array:
        """`a` is rows x predictors, or rows x predictors x draws."""
        logs = self.log_probabilities(np.moveaxis(a, 1, -1))
        return logs[np.arange(len(y)), ..., y.ravel().astype(np.intp)]

    def derivatives(self, a: Array, y: Array, trials: Trials) -> tuple[Array, Array, Array]:
        logs, labels = self.log_probabilities(a), y.astype(np.intp)
        chances = np.exp(logs)
        centred = self._centred(chances)
        rows = np.arange(len(y))
        return logs[rows, labels], centred[rows, labels], (centred.mT * chances[:, None]) @ centred

    def skew(self, a: Array, slope: Array, bend: Array, variance: Array) -> Array:
        chances = np.exp(self.log_probabilities(a))
        centred = self._centred(chances)
        spread = ((centred @ variance) * centred).sum(axis=2)
        return floats(-np.einsum("nc,nca->na", chances * spread, centred))

    def _centred(self, chances: Array) -> Array:
        """Each class's direction less the expected direction: rows x classes x predictors."""
        return floats(self.basis.T - (chances @ self.basis.T)[:, None, :])
