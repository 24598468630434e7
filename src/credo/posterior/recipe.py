"""Covariances that a model file stores as the precisions behind them.

A factorisation is dense where a precision is sparse, and every component has its own, where all of
them may share one precision of the data. So the file holds those, and loading factorises again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from credo import limits
from credo.arrays import Array, dense, slices
from credo.linalg.factorisation import Factorisation
from credo.linalg.precision import Precision
from credo.posterior.covariances import Factorised
from credo.terms.prior import Prior
from credo.threads import using_cores


@dataclass(frozen=True, eq=False)
class Recipe:
    """A component's precision is a multiple of the data's, plus the prior's at its point."""

    prior: Prior
    shift: Array
    points: Array
    of_data: tuple[Precision, ...]  # one for all, or one each. A head may be a sparse matrix
    multiples: Array
    stack: int  # how many were factorised at once, which decides how they were rounded

    def factorisations(self) -> Iterator[Factorisation]:
        size = self.prior.dense_size
        what = f"A posterior of {len(self.points):,} components of {size:,} coefficients"
        remedy = "Give a file written by save() or by `credo fit -o`."
        limits.require_memory(len(self.points) * size**2, what, remedy, limits.MIXTURE_BYTES)
        if self.stack > 1:
            for part in slices(len(self.points), self.stack):
                stack = self._factorised(self.of_data[0], part)
                yield from map(stack.__getitem__, range(len(self.points[part])))
        else:
            for at, own in enumerate(np.resize(range(len(self.of_data)), len(self.points))):
                yield self._factorised(self.of_data[own], at)

    def _factorised(self, of_data: Precision, at: int | slice) -> Factorisation:
        whole = replace(of_data, head=dense(of_data.head)) * self.multiples[at]
        return (whole + self.prior.at(self.points[at], self.shift).precision).factorise()


@dataclass(frozen=True, eq=False)
class Refactorised(Factorised):
    recipe: Recipe

    @staticmethod
    def of(recipe: Recipe) -> "Refactorised":
        with using_cores():  # as in the fit, since BLAS's threads change the rounding
            return Refactorised(tuple(recipe.factorisations()), recipe)
