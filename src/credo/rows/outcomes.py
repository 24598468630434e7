"""What a likelihood needs of each row, besides its linear predictor."""

from dataclasses import dataclass, replace
from typing import Any

from credo.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class Outcomes:
    values: Array
    trials: Array | None = None
    noise_sd: Array | None = None
    censoring: Array | None = None  # 1 where the outcome lies above its value, -1 below, else 0
    exposure: Array | None = None  # where the family's variance follows it
    entry: Array | None = None  # the time that a row is known to have lasted when it is first seen
    # Where a unit holds several rows, their likelihood also needs each one's unit and weight.
    units: Indices | None = None
    weights: Array | None = None
    cache: dict[Any, Any] | None = None  # for what a family works out from exactly these rows

    def __getitem__(self, rows: Any) -> "Outcomes":
        """Any NumPy index, so `outcomes[:, None]` makes columns."""
        given = vars(self).items()
        parts = {name: part[rows] for name, part in given if name != "cache" and part is not None}
        are_columns = (
            isinstance(rows, tuple) and isinstance(rows[0], slice) and rows[0] == slice(None)
        )
        return Outcomes(**parts, cache=self.cache if are_columns else None)

    @property
    def observed(self) -> Array | float:
        """1 for an outcome that is not censored, and 0 for one that is."""
        return 1.0 if self.censoring is None else 1.0 * (self.censoring == 0)

    def at(self, values: Array) -> "Outcomes":
        """The same rows, with other outcomes."""
        return replace(self, values=values, cache=None)
