"""Each row's curvature in its predictors, in a form that takes one pass to apply.

Values run rows x draws x labels. A family with one predictor has one label.
"""

from typing import Any, NamedTuple

import numpy as np

from credo.arrays import Array, floats


class RowCurvature(NamedTuple):
    """A row's weight; for classes, that times diag(p) - ppᵀ, where p is its row of `shares`."""

    weights: Any
    shares: Any = None

    def single(self) -> "RowCurvature":
        """Return it in single precision."""
        return RowCurvature(*(None if part is None else part.astype(np.float32) for part in self))

    def times(self, values: Any) -> Any:
        """Overwrites the values."""
        if self.shares is None:
            values *= self.weights[:, None, None]
            return values
        values -= values @ self.shares[:, :, None]
        values *= (self.shares * self.weights[:, None])[:, None]
        return values

    def root_times(self, white: Any) -> Any:
        """Standard normal values, given this covariance."""
        if self.shares is not None:
            white = white * np.sqrt(self.shares)[:, None]
            white -= white.sum(axis=2, keepdims=True) * self.shares[:, None]
        return white * np.sqrt(self.weights)[:, None, None]

    def diagonals(self, labels: Array) -> Array:
        """Rows x predictors, where `labels` has each label's weights on the predictors."""
        if self.shares is None:
            return floats(self.weights[:, None])
        variances = np.maximum(self.shares @ labels**2 - (self.shares @ labels) ** 2, 0)
        return floats(self.weights[:, None] * variances)

    def total(self, labels: Array) -> Array:
        """Predictors x predictors."""
        if self.shares is None:
            return np.full((1, 1), floats(self.weights).sum())
        weighted = floats(self.shares) * self.weights[:, None]
        return floats(
            labels.T @ (np.diag(weighted.sum(axis=0)) - weighted.T @ self.shares) @ labels
        )

    def matrices(self, labels: Array) -> Array:
        """As `Design.gram` takes its weights."""
        if self.shares is None:
            return floats(self.weights)
        shares = floats(self.shares)
        centred = labels - (shares / shares.sum(axis=1, keepdims=True) @ labels)[:, None]
        return floats((centred.mT * (shares * self.weights[:, None])[:, None]) @ centred)
