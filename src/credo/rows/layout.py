"""How raw rows become features, and where each coefficient sits.

Coefficients run: intercept, columns of X, the intercepts of further predictors, group effects (the
largest factor last). Each intercept is taken at `shift`, so that a column far from zero costs no
digits.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Mask, Matrix, dense, floats
from credo.linalg.precision import Dense
from credo.linalg.quadratic import Quadratic
from credo.rows.features import Design, Features, Repeated
from credo.rows.groups import Grouped, Grouping
from credo.rows.products import shifted
from credo.rows.sources import Rows
from credo.rows.split import SMALL, Split, spread_out

_DENSE_GROUP_COLUMNS = 64  # up to so many, the smaller factors' columns are quicker as dense ones


def _beside(matrix: Matrix, groups: list[Grouping]) -> Matrix:
    if not groups:
        return matrix
    parts = [sparse.csr_array(matrix), *(group.columns for group in groups)]
    few = sum(part.shape[1] for part in parts[1:]) <= _DENSE_GROUP_COLUMNS
    joined = sparse.hstack(parts, format="csr")
    return dense(joined) if few and not sparse.issparse(matrix) else joined


@dataclass(frozen=True, eq=False)
class Roles:
    """Which predictor each part belongs to, where they have different columns."""

    count: int
    columns: Indices
    intercepts: Indices  # the further predictors that have one
    groups: Indices


@dataclass(frozen=True, eq=False)
class Layout:
    intercept: bool
    shift: Array  # zero, unless an intercept or a conditional likelihood absorbs it
    predictors: int = 1  # that each have all the columns
    roles: Roles | None = None
    is_sparse: bool = False  # whether all the effects form a sparse tail, not only the last term's

    @property
    def width(self) -> int:
        """The coefficients before the group effects, over `predictors`."""
        return self.intercept + len(self.shift) + (len(self.roles.intercepts) if self.roles else 0)

    @property
    def dimensions(self) -> int:
        """How many linear predictors a row has."""
        return self.roles.count if self.roles else self.predictors

    def fed_by(self, term: int) -> list[int]:
        """The predictors that a group term has effects for."""
        return [int(self.roles.groups[term])] if self.roles else list(range(self.predictors))

    @cached_property
    def anchors(self) -> list[tuple[int, Indices | slice, Indices | slice]]:
        """Each intercept's place, its slopes' places, and their columns."""
        if self.roles is None:
            starts = range(0, self.predictors * self.width, self.width) if self.intercept else ()
            return [(at, slice(at + 1, at + self.width), slice(None)) for at in starts]
        first, further = int(self.intercept), self.roles.intercepts.tolist()
        places = [(0, 0)] * first + list(enumerate(further, first + len(self.shift)))
        columns = [(at, np.flatnonzero(self.roles.columns == owner)) for at, owner in places]
        return [(at, first + own, own) for at, own in columns]

    def moved(self, count: int) -> Mask:
        """Which of the first coefficients depend on the shift."""
        found = np.zeros(max(count, self.predictors * self.width), bool)
        found[[at for at, _, own in self.anchors if self.shift[own].any()]] = True
        return found[:count]

    def design(self, rows: Rows) -> Design:
        known: tuple[Layout, Design] | None = rows.cache.get("design")
        if known is None or known[0] is not self:
            known = rows.cache["design"] = self, self._build(rows)  # one step, for other threads
        return known[1]

    def _build(self, rows: Rows) -> Design:
        matrix, intercept = shifted(rows.X, self.shift), self.intercept
        if rows.ones is not None:
            matrix, intercept = dense(rows.X) - np.outer(rows.ones, self.shift), False
            matrix = np.column_stack([rows.ones, matrix]) if self.intercept else matrix
        if self.roles or (rows.groups and (self.predictors > 1 or self.is_sparse)):
            return self._split(rows, matrix)
        if not rows.groups:
            features = Features(matrix, intercept)
            return features if self.predictors == 1 else Repeated(features, self.predictors)
        *smaller, largest = (group.known() for group in rows.groups)
        return Grouped(Features(_beside(matrix, smaller), intercept), largest)

    def _own_features(self, matrix: Matrix, predictor: int) -> tuple[Features, Indices]:
        if self.roles is None:
            return Features(matrix, self.intercept), predictor * self.width + np.arange(self.width)
        own, first = np.flatnonzero(self.roles.columns == predictor), int(self.intercept)
        further = first + len(self.shift) + np.flatnonzero(self.roles.intercepts == predictor)
        intercept = further if predictor else np.zeros(first, np.intp)
        columns = matrix if len(own) == matrix.shape[1] else matrix[:, own]
        columns = columns if len(own) else np.zeros((matrix.shape[0], 0))
        return Features(columns, bool(len(intercept))), np.append(intercept, first + own)

    def _split(self, rows: Rows, matrix: Matrix) -> Split:
        own = [self._own_features(matrix, at) for at in range(self.dimensions)]
        parts, places = [part for part, _ in own], [at for _, at in own]
        head, groups = self.predictors * self.width, [group.known() for group in rows.groups]
        sizes = [group.columns.shape[1] * len(self.fed_by(at)) for at, group in enumerate(groups)]
        first = 0 if self.is_sparse else len(groups) - 1  # of the terms in the tail
        tails = [sparse.csr_array((len(rows), sum(sizes[first:]))) for _ in parts if groups]
        start = block = 0
        for term, (group, size) in enumerate(zip(groups, sizes, strict=True)):
            fed, effects = self.fed_by(term), group.values.shape[1]
            runs, block = np.arange(size).reshape(-1, len(fed), effects), len(fed) * effects
            for copy, at in enumerate(fed):
                if term >= first:
                    tails[at] += spread_out(
                        group.columns, start + runs[:, copy].ravel(), sum(sizes[first:])
                    )
                else:
                    parts[at] = Features(_beside(parts[at].matrix, [group]), parts[at].intercept)
                    places[at] = np.append(places[at], head + runs[:, copy])
            head, start = (head, start + size) if term >= first else (head + size, start)
        if not self.is_sparse and max(len(rows), start) * start <= SMALL:
            tails = list(map(dense, tails))
        return Split(tuple(parts), tuple(places), head, tuple(tails), block * (not self.is_sparse))

    def predictor(self, rows: Rows, coefficients: Array) -> Array:
        """The linear predictor with its offset, for one coefficient vector or a column each."""
        product = self.design(rows).times(coefficients)
        if rows.offset is None:
            return product
        if self.roles is None:
            return (product.T + rows.offset).T
        product[:, 0].T[...] += rows.offset
        return product

    def move_coefficients(self, values: Array, shift: Array) -> Array:
        """Coefficients (along the first axis), with the intercept taken at another shift."""
        moved = floats(values).copy()
        for intercept, slopes, own in self.anchors if shift is not self.shift else ():
            moved[intercept] += (shift - self.shift)[own] @ values[slopes]
        return moved

    def move_features(self, values: Array, shift: Array) -> Array:
        """Features or gradients (along the first axis), measured from another shift."""
        moved = floats(values).copy()
        for intercept, slopes, own in self.anchors:
            moved[slopes] += np.multiply.outer((self.shift - shift)[own], values[intercept])
        return moved

    def from_zero(self, weights: Array) -> Array:
        """Weights on coefficients whose intercept is at zero, as weights on this layout's."""
        origin = Layout(self.intercept, np.zeros(len(self.shift)), self.predictors, self.roles)
        return origin.move_features(weights, self.shift)

    def slopes_of(self, coefficients: Array) -> Array:
        """Return the coefficients with the intercepts set to zero."""
        slopes = coefficients.copy()
        slopes[[at for at, *_ in self.anchors]] = 0.0
        return slopes

    def move_factor(self, factor: Quadratic, shift: Array) -> Quadratic:
        """The same factor, with the intercept taken at another shift."""
        if not self.anchors or shift is self.shift:
            return factor
        precision = factor.precision
        if isinstance(precision, Dense):
            precision = Dense(
                self.move_features(self.move_features(precision.head, shift).T, shift)
            )
        else:
            lever = sparse.eye_array(len(precision.head), format="lil")
            for intercept, slopes, own in self.anchors:
                lever[intercept, slopes] = (self.shift - shift)[own]
            precision = precision.substituted(lever.tocsr())
        point = self.move_coefficients(factor.point, shift)
        return Quadratic(point, factor.value, self.move_features(factor.gradient, shift), precision)


class WithoutGroups(Layout):
    """The same rows, with their group effects at zero."""

    def _build(self, rows: Rows) -> Design:
        return super()._build(replace(rows, groups=()))
