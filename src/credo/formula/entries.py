"""Runs of feature columns, by their entries: crossed with each other, and joined into a matrix."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix


class Entries(NamedTuple):
    """Each row's values, in the columns at `places`; None is all of the `width` columns."""

    values: Array
    width: int
    places: Indices | None = None

    @staticmethod
    def full(values: Array) -> "Entries":
        return Entries(values, values.shape[1])

    @property
    def columns(self) -> Indices:
        if self.places is None:
            return np.broadcast_to(np.arange(self.width), self.values.shape)
        return self.places

    def crossed(self, other: "Entries") -> "Entries":
        """The products of all pairs of columns. This one's vary fastest."""
        size, places = other.values.shape[1] * self.values.shape[1], None
        if self.places is not None or other.places is not None:
            pairs = other.columns[:, :, None] * self.width + self.columns[:, None, :]
            places = pairs.reshape(-1, size)
        products = other.values[:, :, None] * self.values[:, None, :]
        return Entries(products.reshape(-1, size), self.width * other.width, places)


def assemble(parts: list[Entries], length: int, as_sparse: bool) -> Matrix:
    *starts, width = np.cumsum([0, *(part.width for part in parts)])
    placed = list(zip(parts, starts, strict=True))
    if as_sparse:
        places = np.hstack([part.columns + start for part, start in placed])
        values = np.hstack([part.values for part in parts])
        pointers = np.arange(length + 1) * values.shape[1]
        matrix = sparse.csr_array((values.ravel(), places.ravel(), pointers), (length, width))
        matrix.eliminate_zeros()
        return matrix
    matrix = np.empty((length, width), order="F")
    for part, start in placed:
        own = matrix[:, start : start + part.width]
        if part.places is None:
            own[:] = part.values
        else:
            own[:] = 0
            np.put_along_axis(own, part.places, part.values, axis=1)
    return matrix
