"""The skew of a posterior with group effects, in a few numbers for each coefficient.

A draw from a Gaussian component is its mean plus a root of its covariance times independent
standard normals. Here each of those is first bent by a cubic, which keeps its mean and variance and
gives it a skewness and a kurtosis (Fleishman, 1978). A level's effect then has the shape that its
own rows give it. Cumulants of independent parts add, so every sum of coefficients has known ones.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.linalg.factorisation import Loadings
from credo.linalg.quadrature import hermite
from credo.posterior.covariances import Covariances
from credo.rows.features import Design

# A skewed distribution is shown as so many normals, whose sd is this in normal scores. Their 95%
# limits are within 0.03 sd of a half-normal's, and of those of the log of an exponential.
BINS, _BIN_SD = 7, 0.5
MOST_SKEWNESS = 1.2  # the log of an exponential, the shape of a level with one event, has 1.14
_CUBIC_RANGE = (-0.03, 0.06)  # outside it, the cubic folds back or its tails grow wild


def _cubic(skewness: Array, kurtosis: Array) -> tuple[Array, Array, Array]:
    """Return the weights of the first three Hermite polynomials that give these cumulants."""
    skewness = np.clip(skewness, -MOST_SKEWNESS, MOST_SKEWNESS)
    b, c = skewness / 6, np.zeros(skewness.shape)
    for _ in range(6):
        a = np.sqrt(1 - 2 * b * b - 6 * c * c)
        b = skewness / (6 * a * a + 8 * b * b + 36 * a * c + 108 * c * c)
        rest = 24 * a**3 + 216 * a * a * c + 576 * a * b * b + 2160 * b * b * c + 1296 * a * c * c
        c = np.clip((kurtosis - 48 * b * b * (a * a + b * b)) / rest, *_CUBIC_RANGE)
    return floats(np.sqrt(1 - 2 * b * b - 6 * c * c)), b, c


def bin_weights() -> Array:
    return hermite(BINS)[1]


def _bins(skewness: Array, kurtosis: Array) -> tuple[Array, Array]:
    """Return the means and variances of the normals that make up a standardised distribution."""
    spread = _BIN_SD**2
    # A normal cannot show the skew within its own bin, so the bins together show a little more.
    a, b, c = (own[..., None] for own in _cubic(skewness / (1 - spread**2), kurtosis))
    z = hermite(BINS)[0] * np.sqrt(1 - spread)
    squares = z * z + spread - 1
    means = a * z + b * squares + c * z * (z * z + 3 * spread - 3)
    slopes, bends = a + 2 * b * z + 3 * c * squares, b + 3 * c * z
    return means, spread * (slopes**2 + spread * (2 * bends**2 + 6 * spread * c * c))


class Shapes(NamedTuple):
    """One component's, with a value for each standard normal. The head's come first."""

    skewness: Array
    kurtosis: Array  # in excess of a normal's
    # For a level: how far the head moves its predictor, for each unit that the head moves its
    # effect; and the variance of that move. Both are in the level's own sds.
    pull: Array
    spread: Array


def _cumulants(loadings: Loadings, shapes: Shapes) -> Array:
    """Return the third and fourth cumulants of sums that have these loadings."""
    head, rows, places, own, moves = loadings
    size, beside = head.shape[1], shapes.pull[places] * moves
    cubes, whole = head * head * head, own + beside
    of_levels = (whole**3 - beside**3) * shapes.skewness[places], own**4 * shapes.kurtosis[places]
    of_head = cubes @ shapes.skewness[:size], (cubes * head) @ shapes.kurtosis[:size]
    return floats(of_head) + [np.bincount(rows, each, len(head)) for each in of_levels]


@dataclass(frozen=True, eq=False)
class Skewness:
    """The shapes are measured at a few components, each of which stands for those like it."""

    measured: Indices  # those components
    nearest: Indices  # for every component, its place among them
    shapes: Array  # measured components x the fields of `Shapes` x standard normals

    def bent(self, covariances: Covariances, component: int, white: Array) -> Array:
        """Return columns of standard normals with one component's shapes."""
        shapes = Shapes(*self.shapes[self.nearest[component], :, :, None])
        a, b, c = _cubic(shapes.skewness, shapes.kurtosis)
        z, others = white[: len(a)], white[len(a) :]
        # The head also moves a level's predictor, to where its rows bend it more or less.
        moves, lean = shapes.pull * covariances.level_moves(component, z), shapes.skewness / 2
        bent = (z * (a - 3 * c + z * (b + c * z)) - b) * (1 + lean * moves)
        bent += lean * (moves**2 - shapes.spread)
        bent /= np.sqrt(1 + lean**2 * shapes.spread * (1 + 2 * shapes.spread))
        return np.concatenate([bent, others])

    def split(
        self, covariances: Covariances, design: Design, means: Array, variances: Array
    ) -> tuple[Array, Array]:
        """Split each normal of a table of rows x components into `BINS` normals."""
        pairs = zip(self.measured.tolist(), self.shapes, strict=True)
        each = [_cumulants(covariances.loadings(design, at), Shapes(*own)) for at, own in pairs]
        third, fourth = np.stack(each, axis=-1)
        own = variances[:, self.measured] + np.finfo(float).tiny ** 0.25
        moves, shares = (bins[:, self.nearest] for bins in _bins(third / own**1.5, fourth / own**2))
        means = means[..., None] + np.sqrt(variances)[..., None] * moves
        shape = len(means), variances.shape[1] * BINS
        return means.reshape(shape), (variances[..., None] * shares).reshape(shape)
