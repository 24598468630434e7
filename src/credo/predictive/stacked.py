"""Independent distributions, one for each outcome column, as one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credo.arrays import Array
from credo.posterior.base import Distribution


class Stacked(Distribution):
    """Side by side as columns; or end to end, if the values have `names`."""

    def __init__(self, parts: Sequence[Distribution], names: list[str] | None = None) -> None:
        self._parts = parts
        each, count = parts[0]._shape[0], len(parts)
        self._places: list[Any]
        if names is None:
            self._shape = (each, count)
            self._places = [(..., at) for at in range(count)]
        else:
            self.names, self._shape = names, (each * count,)
            self._places = [(..., slice(at * each, (at + 1) * each)) for at in range(count)]

    def _joined(self, results: Sequence[Array]) -> Array:
        return np.stack(results, -1) if len(self._shape) == 2 else np.concatenate(results, -1)

    def mean(self) -> Array:
        return self._joined([part.mean() for part in self._parts])

    def var(self) -> Array:
        return self._joined([part.var() for part in self._parts])

    def _evaluate(self, function: str, values: Array) -> Array:
        pairs = zip(self._parts, self._places, strict=True)
        return self._joined([part._evaluate(function, values[place]) for part, place in pairs])

    def _cov(self) -> Array:
        numbers = np.arange(np.prod(self._shape)).reshape(self._shape)
        matrix = np.zeros((numbers.size,) * 2)
        for part, place in zip(self._parts, self._places, strict=True):
            matrix[np.ix_(numbers[place], numbers[place])] = part._cov()
        return matrix

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return self._joined([part._sample(count, random) for part in self._parts])
