"""A copy of the posterior, learned from the chains' own draws, to which any chain may jump.

With few coefficients, such a jump costs one evaluation and often gives an independent draw. The
chains' other moves remain, to explore the tails that the copy has not learned yet.
"""

import numpy as np

from credo.arrays import Array, Indices, floats, log_sum_exp
from credo.linalg.student_mixture import StudentMixture

_DEGREES_OF_FREEDOM = 7.0
# The most parts, the draws that each number of a part needs, and the most draws to learn from.
_MOST_PARTS, _DRAWS_A_NUMBER, _MOST_DRAWS = 16, 6, 16_000
_EVEN_SHARE = 0.2  # of each part's chances of the nodes, so that no node is shut out


class Jumps:
    """A mixture over the standardised coefficients. Each part has its own chances of the nodes."""

    def __init__(self, size: int, node_chances: Array) -> None:
        normal = np.ones(1), np.zeros((1, size)), np.eye(size)[None]
        self._mixture = StudentMixture(*normal, _DEGREES_OF_FREEDOM)
        self._usual_chances, self._node_chances = node_chances, node_chances[None]
        self._seen: list[tuple[Indices, Array]] = []
        self._steps, self._stride, self._learns_at = 0, 1, 0

    def log_density(self, nodes: Indices, u: Array) -> Array:
        return log_sum_exp(self._mixture.log_parts(u.T) + np.log(self._node_chances[:, nodes]), 0)

    def draw(self, count: int, random: np.random.Generator) -> tuple[Indices, Array]:
        parts, points = self._mixture.independent(count, random)
        reached = self._node_chances.cumsum(axis=1)[parts, :-1] < random.random((count, 1))
        return reached.sum(axis=1), points.T

    def record(self, nodes: Indices, u: Array) -> None:
        """Keep the chains' states, evenly thinned."""
        self._steps += 1
        if self._steps % self._stride == 0:
            self._seen.append((nodes, u))
        if len(self._seen) * len(nodes) > _MOST_DRAWS:
            self._seen, self._stride = self._seen[1::2], 2 * self._stride

    def learn(self) -> bool:
        """Fit the copy again, if the draws have doubled. Return whether it did.

        As it changes ever more rarely, the chains keep the posterior as their limit.
        """
        if self._steps < self._learns_at:
            return False
        self._learns_at, (nodes, u) = 2 * self._steps, map(np.hstack, zip(*self._seen, strict=True))
        mixture, even, size = self._mixture, np.full(len(nodes), 1 / len(nodes)), len(u)
        parts = int(min(len(nodes) / (_DRAWS_A_NUMBER * size * (size + 3) / 2), _MOST_PARTS))
        for _ in range(3):
            mixture = mixture.fitted(u.T, even)
            for _ in range(min(parts - len(mixture.shares), 2)):
                # A wide part is the likeliest to cover a bend.
                widths = np.log(mixture.roots.diagonal(0, 1, 2)).mean(axis=1)
                mixture = mixture.split(int((np.log(mixture.shares) + 3 * widths).argmax()))
        mixture = mixture.fitted(u.T, even)
        logs, usual = mixture.log_parts(u.T), self._usual_chances
        own = np.exp(logs - log_sum_exp(logs, 0)) + 1e-100
        seen = floats([np.bincount(nodes, row, len(usual)) / row.sum() for row in own])
        self._node_chances = (1 - _EVEN_SHARE) * seen + _EVEN_SHARE * usual
        # A light part lies in a tail, where an interval ends, so it gets more than its share.
        shares = mixture.shares**0.7
        self._mixture = mixture._replace(shares=shares / shares.sum())
        return True
