"""The bends of a smooth curve: columns whose coefficients share one unknown sd.

The formula builds the columns so that the penalty is white (Wood, 2017, section 5.8).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.priors.scales import Scale
from credo.terms.base import Scales, Term
from credo.terms.slopes import Scaled


class Bends(Scaled):
    latent = True

    def reported(self, scales: Scales) -> dict[str, Array]:
        return {str(self.multiplier): np.exp(self.log_multiplier(scales))}


@dataclass(frozen=True, eq=False)
class Tensor(Term):
    """A surface's bends: each one's precision has a part from each margin, over that one's sd²."""

    names: tuple[str, ...]
    penalties: Array  # margins x bends
    latent = True

    def entries(self, scales: Scales) -> Array:
        return floats(
            np.exp(-2 * np.array([scales[name] for name in self.names])).T @ self.penalties
        )

    def sds(self, scales: Scales) -> Array:
        return self.entries(scales) ** -0.5

    def reported(self, scales: Scales) -> dict[str, Array]:
        return {name: np.exp(scales[name]) for name in self.names}


@dataclass(frozen=True)
class Smooth:
    name: str
    size: int
    margins: tuple[str, ...] = ()  # of a surface, each with its penalty on every bend
    penalties: tuple[float, ...] = ()

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({self.name})[{margin}]" for margin in self.margins] or [f"sd({self.name})"]

    def build(self, at: Indices, given: Mapping[str, Any], unit: float) -> tuple[Term, list[Scale]]:
        names, scales = self.sd_names, [Scale.of_sd(name, given, unit) for name in self.sd_names]
        if not self.margins:
            return Bends(at, np.ones(len(at)), names[0]), scales
        penalties = np.tile(floats(self.penalties).reshape(len(names), -1), len(at) // self.size)
        return Tensor(at, tuple(names), penalties), scales
