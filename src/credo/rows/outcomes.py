"""What a likelihood needs of each row, besides its linear predictor."""

from dataclasses import dataclass, replace
from typing import Any

from credo.arrays import Array


@dataclass(frozen=True, eq=False)
class Outcomes:
    values: Array
    trials: Array | None = None
    noise_sd: Array | None = None
    censoring: Array | None = None  # 1 where the outcome lies above its value, -1 below, else 0
    exposure: Array | None = None  # where the family's variance follows it

    def __getitem__(self, rows: Any) -> "Outcomes":
        """Any NumPy index, so `outcomes[:, None]` makes columns."""
        parts = {name: part[rows] for name, part in vars(self).items() if part is not None}
        return Outcomes(**parts)

    @property
    def observed(self) -> Array | float:
        """1 for an outcome that is not censored, and 0 for one that is."""
        return 1.0 if self.censoring is None else 1.0 * (self.censoring == 0)

    def at(self, values: Array) -> "Outcomes":
        """The same rows, with other outcomes."""
        return replace(self, values=values)
