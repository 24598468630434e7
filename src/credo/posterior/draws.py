"""Draws from the exact posterior, and the mixtures of normals that stand for them.

A quantity's draws are sorted, and shared out by rank among overlapping bins. Each bin becomes a
normal. The mixture keeps the mean, the variance and the skew, smooths the noise of the draws, and
has the same weights for every quantity. So all that is built on mixtures works on draws too.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.special import ndtri, softmax

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats, slices

FOR_ROWS = 8192  # the draws that a prediction uses
_BIN_SD, _BIN_SPACING, _OUTERMOST = 0.22, 0.36, 3.0  # in normal scores
_MATCHED = 24  # coefficients
_STRATA = np.array([0, 0.05, 0.3, 0.7, 0.95, 1])  # quantiles of a family's parameter


def matched(part: Array, whole: Array, weights: Array) -> Array:
    """Some of the weighted draws, moved to have the moments of all. That removes much noise."""
    mean, gaps = (whole @ weights)[:, None], part - part.mean(axis=1, keepdims=True)
    if len(part) > _MATCHED:
        return floats(mean + gaps)
    # Whitened first, so that collinear coefficients cost no digits.
    root = floats(np.linalg.qr(gaps.T, mode="r")).T / np.sqrt(gaps.shape[1])
    root *= np.sign(root.diagonal())
    inverse = np.linalg.inv(root)
    white = inverse @ (whole - mean)
    return floats(mean + root @ np.linalg.cholesky((white * weights) @ white.T) @ (inverse @ gaps))


@dataclass(frozen=True, eq=False)
class Draws:
    """All have the same weight. Every kth of them is a fair sample too."""

    values: Array  # coefficients x draws
    components: Indices  # each one's node of the hyperparameters
    start: str  # the method whose Gaussians they started from

    def thinned(self, most: int) -> "Draws":
        """With the same mean and, where that is cheap, the same covariance."""
        if (step := -(-len(self.components) // most)) == 1:
            return self
        weights = np.full(len(self.components), 1 / len(self.components))
        kept = matched(self.values[:, ::step], self.values, weights)
        return replace(self, values=kept, components=self.components[::step])


@lru_cache(maxsize=16)
def _bins(count: int) -> tuple[Array, Array]:
    """Each bin's weight, and the ranks x bins matrix that averages over it."""
    scores = ndtri((np.arange(count) + 0.5) / count)
    reach = max(int(min(_OUTERMOST, scores[-1] - 0.7) / _BIN_SPACING), 0)
    centres = _BIN_SPACING * np.arange(-reach, reach + 1)
    # These are the posterior chances of the parts of a mixture that adds up to a normal.
    squares = centres**2 / (1 - _BIN_SD**2) + ((scores[:, None] - centres) / _BIN_SD) ** 2
    shares = softmax(-squares / 2, axis=1)
    shares[shares < 1e-30] = 0  # else products with them are slow
    return shares.mean(axis=0), shares / shares.sum(axis=0)


class Binned:
    """The bins for some draws. Each stratum of the family's parameters has bins of its own."""

    def __init__(self, draws: Draws, parameters: Array, modes: Indices | None = None) -> None:
        """`parameters` has a row for each node, and no columns if there need be no strata.

        If the nodes lie at several `modes`, those are the strata, so that no bin spans a gap.
        """
        count, logs = len(draws.components), parameters[draws.components]
        order, edges = None, [0, count]
        if modes is not None:
            order, sizes = (
                np.argsort(own := modes[draws.components], kind="stable"),
                np.bincount(own),
            )
            edges = [0, *np.cumsum(sizes[sizes > 0]).tolist()]
        elif logs.shape[1]:
            order, edges = (
                np.argsort(logs[:, 0], kind="stable"),
                (count * _STRATA).astype(int).tolist(),
            )
        if order is not None:
            draws = replace(
                draws, values=draws.values[:, order], components=draws.components[order]
            )
            logs = logs[order]
        self.draws, self._strata = draws, [slice(*ends) for ends in pairwise(edges)]
        shares = np.diff(edges) / count
        weights = [_bins(size)[0] * size / count for size in np.diff(edges).tolist()]
        self.weights: Array = np.concatenate(weights)
        gaps = np.array([logs[part].mean(axis=0) for part in self._strata]) - logs.mean(axis=0)
        if modes is None:
            gaps *= logs.std(axis=0) / np.sqrt(shares @ gaps**2 + 1e-300)  # averaging narrowed them
        self.parameters: Array = np.repeat(
            logs.mean(axis=0) + gaps, list(map(len, weights)), axis=0
        )

    def table(self, values: Array) -> tuple[Array, Array]:
        """The bins' means and variances, for a row of draws of each quantity."""
        parts = slices(len(values), BLOCK_ELEMENTS // values.shape[1])
        means, variances = np.concatenate([self._moments(values[part]) for part in parts], axis=1)
        return means, variances

    def _moments(self, values: Array) -> Array:
        centre, moments = values.mean(axis=1, keepdims=True), []
        for part in self._strata:
            gaps, averaging = values[:, part] - centre, _bins(part.stop - part.start)[1]
            gaps.sort(axis=1)
            means = gaps @ averaging
            squares = np.square(gaps, out=gaps) @ averaging
            moments.append([means + centre, np.maximum(squares - means**2, 0.0)])
        return np.concatenate(moments, axis=2)
