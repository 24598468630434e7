"""Which kind of precision a model has."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.algebra.precision import Bordered, Dense, Precision
from credo.arrays import Matrix, dense

_DENSE_CROSS = 64  # columns


class Structure(NamedTuple):
    """After a dense head, the coefficients fall into blocks that do not touch each other."""

    size: int
    dense_size: int
    block_size: int = 0

    def precision(self, whole: Matrix) -> Precision:
        split, size = self.dense_size, self.block_size
        if split == self.size:
            return Dense(dense(whole))
        tail, cross = whole[split:, split:], whole[split:, :split]
        parts = [tail[a::size, b::size].diagonal() for a, b in np.ndindex(size, size)]
        cross = dense(cross) if split <= _DENSE_CROSS else sparse.csr_array(cross)
        return Bordered(
            dense(whole[:split, :split]), np.column_stack(parts).reshape(-1, size, size), cross
        )
