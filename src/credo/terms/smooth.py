"""The bends of a smooth curve: columns whose coefficients share one unknown sd.

The formula builds the columns so that the penalty is white (Wood, 2017, section 5.8).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.arrays import Array, Indices
from credo.priors.scales import Scale
from credo.terms.base import Scales
from credo.terms.slopes import Scaled


class Bends(Scaled):
    latent = True

    def reported(self, scales: Scales) -> dict[str, Array]:
        return {str(self.multiplier): np.exp(self.log_multiplier(scales))}


@dataclass(frozen=True)
class Smooth:
    name: str
    size: int

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({self.name})"]

    def build(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple[Bends, list[Scale]]:
        (name,) = self.sd_names
        return Bends(at, np.ones(len(at)), name), [Scale.of_sd(name, given, unit)]
