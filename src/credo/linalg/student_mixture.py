"""A mixture of multivariate Student-t's, which adapts to weighted points by EM."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv, gammaln, ndtr, ndtri

from credo.arrays import Array, Indices, floats, log_sum_exp
from credo.linalg.quadrature import even_cube

_EVEN_AXES = 8  # beyond which evenly spread points leave larger gaps than random ones


def effective_count(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


class StudentMixture(NamedTuple):
    shares: Array
    centres: Array
    roots: Array
    df: float

    def log_parts(self, points: Array) -> Array:
        """Return the log of each part's share times its density, with a row for each part."""
        size, df = points.shape[1], self.df
        white = (points - self.centres[:, None]) @ np.linalg.inv(self.roots).mT
        constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
        constant += np.log(self.shares) - np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1)
        return floats(constant[:, None] - (df + size) / 2 * np.log1p(np.vecdot(white, white) / df))

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Return points that are spread more evenly than independent ones, if the axes are few."""
        size, df = self.centres.shape[1], self.df
        if size <= _EVEN_AXES:
            cube = (even_cube(count, size + 2) + random.random(size + 2)) % 1
        else:
            cube = random.random((count, size + 2))
        parts = np.cumsum(self.shares)[:-1].searchsorted(cube[:, 0])
        # A table of quantiles, because their function is slow.
        scores = np.linspace(-5, 5, 101)
        stretches = np.sqrt(df / 2 / gammainccinv(df / 2, ndtr(scores)))
        points = ndtri(cube[:, 2:]) * np.interp(ndtri(cube[:, 1]), scores, stretches)[:, None]
        for part, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            points[parts == part] = centre + points[parts == part] @ root.T
        return floats(points)

    def independent(self, count: int, random: np.random.Generator) -> tuple[Indices, Array]:
        """Return independent points, and the part that each came from."""
        parts = np.cumsum(self.shares)[:-1].searchsorted(random.random(count))
        white = random.standard_normal((count, self.centres.shape[1], 1))
        stretches = np.sqrt(self.df / random.chisquare(self.df, (count, 1)))
        return parts, self.centres[parts] + stretches * (self.roots[parts] @ white)[..., 0]

    def split(self, at: int | None = None) -> "StudentMixture":
        """Return it with a part cut in two along its longest axis: by default, the largest part."""
        at = int(self.shares.argmax()) if at is None else at
        axes, lengths, _ = np.linalg.svd(self.roots[at])
        shares, centres, roots = (np.concatenate([own, own[[at]]]) for own in self[:3])
        shares[[at, -1]] /= 2
        centres[[at, -1]] += np.outer([-0.6, 0.6], axes[:, 0] * lengths[0])
        return StudentMixture(shares, centres, roots, self.df)

    def fitted(self, points: Array, weights: Array) -> "StudentMixture":
        """One step of EM. A part with few points keeps some of its old shape."""
        logs, size = self.log_parts(points), points.shape[1]
        own = np.exp(logs - log_sum_exp(logs, 0)) * weights + 1e-100
        shares, centres, roots = own.sum(axis=1), self.centres.copy(), self.roots.copy()
        for part, row in enumerate(own / shares[:, None]):
            count, mean = effective_count(row), row @ points
            gaps, trust = points - mean, count / (count + 2 * size + size**2 / 4)
            scatter = (gaps.T * row) @ gaps * (1 - 1 / self.df)
            centres[part] += (mean - centres[part]) * count / (count + 3)
            roots[part] = np.linalg.cholesky(
                trust * scatter + (1 - trust) * roots[part] @ roots[part].T
            )
        return StudentMixture((shares + 0.01) / (shares + 0.01).sum(), centres, roots, self.df)
