"""How the Gaussian factor of summarised rows changes with the family's own parameters.

In a censored or skewed likelihood, the best coefficients depend on a parameter such as sigma. So a
summary needs the log likelihood's derivative in the log of each, as a function of the coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from credo.arrays import Array, floats
from credo.linalg.quadratic import Quadratic

_REACH = 0.3  # in a parameter's log. Further out, a straight line could make a precision negative


@dataclass(frozen=True, eq=False)
class Coupling:
    """With θ the parameters' logs, the factor gains `base` + Σ θ_j `slopes`_j + θᵀ `mixed` θ / 2.

    Every part adds over rows. The terms in one parameter alone are kept apart, as parabolas.
    """

    centre: Array  # where it was last measured
    base: Quadratic
    slopes: tuple[Quadratic, ...]
    mixed: Array

    def near(self, logs: Array) -> Array:
        """The parameters' logs, from the start of these hyperparameters, held within reach of the
        centre.
        """
        own = logs[..., : len(self.centre)]
        return floats(np.clip(own, self.centre - _REACH, self.centre + _REACH))

    def at(self, logs: Array) -> Quadratic:
        total = self.base.plus(self._alone(logs))
        for slope, value in zip(self.slopes, self.near(logs).tolist(), strict=True):
            total += slope * value
        return total

    def _alone(self, logs: Array) -> Array:
        own = logs[..., : len(self.centre)]
        return floats((own @ self.mixed * own).sum(axis=-1) / 2)

    def values(self, logs: Array, w: Array) -> Array:
        """Return its value for each column of coefficients, with that column's row of `logs`."""
        each = np.array([slope.values(w) for slope in self.slopes])
        return floats(self.base.values(w) + (self.near(logs).T * each).sum(0) + self._alone(logs))

    def gradients(self, logs: Array, w: Array) -> Array:
        pairs = zip(self.slopes, self.near(logs).T, strict=True)
        return floats(
            self.base.gradients(w) + sum(own * slope.gradients(w) for slope, own in pairs)
        )

    def mapped(self, change: Callable[[Quadratic], Quadratic]) -> "Coupling":
        """Return it with the coefficients in other coordinates."""
        return replace(self, base=change(self.base), slopes=tuple(map(change, self.slopes)))

    def __add__(self, later: "Coupling") -> "Coupling":
        slopes = tuple(a + b for a, b in zip(self.slopes, later.slopes, strict=True))
        return Coupling(later.centre, self.base + later.base, slopes, self.mixed + later.mixed)

    def __mul__(self, power: float) -> "Coupling":
        return replace(self.mapped(lambda own: own * power), mixed=self.mixed * power)
