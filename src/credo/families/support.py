"""The values that a family's outcome can take."""

from dataclasses import dataclass

import numpy as np

from credo.arrays import Array, Mask
from credo.families.links import Identity, Link, Log, Logit
from credo.rows.outcomes import Outcomes


@dataclass(frozen=True)
class Support:
    continuous: bool
    link: Link  # maps the outcomes onto the whole real line, where their quantiles are sought
    lowest: float = 0.0
    highest: float = np.inf  # a row's trials take its place
    has_zeros: bool = False  # whether a continuous outcome is exactly zero with some chance
    most_classes: int = 0  # 0 if the outcome is a number, and not a label
    ordered: bool = False  # whether its labels have an order

    @property
    def stand_in(self) -> float:
        """A possible outcome, for rows whose results will not be used."""
        return self.continuous / 2

    def largest(self, outcomes: Outcomes) -> Array | float:
        return self.highest if outcomes.trials is None else outcomes.trials

    def splits(self, outcomes: Outcomes) -> Mask:
        """Whether some possible outcomes lie above each value, and others do not."""
        y, is_open = outcomes.values, self.continuous and not self.has_zeros
        above = y > self.lowest if is_open else y >= self.lowest
        return np.asarray(above & (y < self.largest(outcomes)))

    def holds(self, outcomes: Outcomes) -> Mask:
        """Whether each value is a possible outcome."""
        if self.continuous:
            return self.splits(outcomes)
        y = outcomes.values
        is_whole = np.isfinite(y) & (y == np.floor(y))
        return np.asarray(is_whole & (y >= 0) & (y <= self.largest(outcomes)))


REAL = Support(True, Identity(), -np.inf)
POSITIVE = Support(True, Log())
POSITIVE_OR_ZERO = Support(True, Log(), has_zeros=True)
SHARES = Support(True, Logit(), highest=1.0)
COUNTS = Support(False, Log())
SUCCESSES = Support(False, Logit(), highest=1.0, most_classes=2)
