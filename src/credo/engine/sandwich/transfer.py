"""From the fit before an update to the fit after it, for sums over rows that are no longer held."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from credo.arrays import Array, Indices, Matrix, dense, floats
from credo.engine.sandwich.influence import Influence


@dataclass(frozen=True, eq=False)
class Transfer:
    """An old row's residual stays as it was, in the units of the linear predictor.

    Its gradient is that residual times its curvature, which changes with the family's parameters.
    """

    before: Influence
    after: Influence
    features: Matrix  # the old rows' features now are what they were, times this
    places: Indices  # where each of the old coefficients is now
    levels: dict[str, tuple[Indices, int]]  # by unit: where its old levels are now, among how many
    curvature_change: float  # of a typical row, from the old parameters to the new
    kept: float  # the share of their weight that forgetting leaves the old rows

    @property
    def has_effects(self) -> bool:
        return len(self.before.mean) > self.before.count

    @cached_property
    def change(self) -> Array:
        """The change in all the old coefficients."""
        return floats(self.features @ self.after.mean - self.before.mean)

    @cached_property
    def shift(self) -> Array:
        """A row's old moves, times this, are what the common coefficients add to its predictor."""
        count = self.before.count
        return floats(np.linalg.solve(self.before.columns[:count], self.change[:count]))

    @cached_property
    def moves(self) -> Array:
        """A row's old moves, times this, are its new ones."""
        old, new = self.before.count, self.after.count
        columns = dense(self.features[:old, :new] @ self.after.columns[:new])
        return floats(np.linalg.solve(self.before.columns[:old], columns))

    def between(self, products: Array) -> Array:
        """A sum of products of the old moves, as one of the new."""
        return floats(self.moves.T @ products @ self.moves)

    def by_coefficient(self, values: Array, fill: float = 0.0) -> Array:
        """Values for the old common coefficients, along the last axis, in their new places."""
        found = np.full((*values.shape[:-1], self.after.count), fill)
        found[..., self.places[: self.before.count]] = values
        return found
