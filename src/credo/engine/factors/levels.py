"""The rows of each level of the last group term, and the integral over that level's effects.

Given all other coefficients, the levels are independent, and each has an integral in as many
dimensions as it has effects. The rule is the trapezoid's, between limits that follow the level's
own posterior. Unlike Gauss-Hermite's, it copes with a wide prior that the rows cut off on one side.
Gauss-Hermite's is only used, with far fewer points, for levels that are as good as Gaussian.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import LOG_TWO_PI, Array, Indices, dense, floats, log_sum_exp, slices
from credo.families.base import Family
from credo.linalg.quadrature import hermite
from credo.rows.layout import Layout
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows

# The rule ends where the log density has fallen by 12, judging by its fall 4.5 sds from the mode.
_FALL, _PROBE = 12.0, 4.5
# Where both falls are within this share of a Gaussian's, so many of Hermite's points are enough.
_GAUSSIAN, _GAUSSIAN_POINTS = 0.08, 4
_PRIOR_REACH = 5.5  # in prior sds, for a likelihood that does not fall off


class _Spacing(NamedTuple):
    in_sds: float  # of the level's posterior
    in_widths: float  # of one row's likelihood
    most: int  # points on an axis


# By the number of a level's effects. The first errs by under 1e-5 in a level's log integral, which
# 50,000 levels need. The others err by about 1e-3, and `Batch.rule` can check that with finer
# steps.
_SPACINGS = {1: _Spacing(1.0, 0.8, 100), 2: _Spacing(1.3, 1.5, 20), 3: _Spacing(1.5, 1.8, 9)}
MOST_EFFECTS = max(_SPACINGS)
_BATCH_VALUES = 2**13  # rows times squared predictors, so that a batch's arrays stay near the cache
_FEW_ROWS = 300  # of padding, which cost less than a batch of their own
_MOST_ROWS_WITH_MODES = 8  # in a larger level, the majority of the rows decides
_NEAR_MODE = 0.03  # a squared distance in sds; the rule needs only a rough centre


class Rule(NamedTuple):
    """Each level's points, with axes of levels, points and then effects or predictors."""

    effects: Array
    shares: Array  # of the level's posterior
    log_integrals: Array
    predictors: Array  # levels x rows x points x predictors
    derivatives: list[Array]  # of the rows' weighted log likelihoods there

    @property
    def means(self) -> Array:
        return floats((self.shares[:, None] @ self.effects)[:, 0])

    def averaged(self, by_row: Array) -> Array:
        """Return each row's mean over its level's points."""
        flat = by_row.reshape(*by_row.shape[:3], -1)
        return floats(self.shares[:, None, None] @ flat).reshape(by_row[:, :, 0].shape)


@dataclass(frozen=True, eq=False)
class Batch:
    """Levels with about as many rows each. Shorter ones are padded with rows of no weight.

    A level's rows touch few of the other coefficients, so it keeps only the columns of those.
    """

    levels: Indices
    rows: Indices  # levels x rows
    weights: Array  # levels x rows
    outcomes: Outcomes  # levels x rows
    values: Array  # levels x rows x predictors x effects: what the effects multiply
    columns: Array  # levels x rows x predictors x touched coefficients
    touched: Indices  # levels x those

    def flattened(self, a: Array) -> tuple[Array, Outcomes]:
        """Return predictors by level, row and point, and the outcomes, as a family takes them."""
        if a.shape[-1] == 1:
            return a.reshape(-1, a.shape[2]), self._as_column
        at = np.unravel_index(np.arange(self.rows.size).repeat(a.shape[2]), self.rows.shape)
        return a.reshape(-1, a.shape[-1]), self.outcomes[at]

    @cached_property
    def _as_column(self) -> Outcomes:
        return self.outcomes[np.nonzero(np.ones(self.rows.shape))][:, None]

    def evaluate(self, family: Family, a: Array, order: int) -> list[Array]:
        """Return the weighted derivatives. All three are zero where the outcome is impossible."""
        found = family.evaluate(*self.flattened(a), order)
        possible = np.isfinite(found[0]).reshape(a.shape[:3])
        weighted = []
        for axes, own in enumerate(found):
            new = (..., *[None] * axes)
            own = np.broadcast_to(own, found[0].shape) if a.shape[-1] == 1 else own
            own = own.reshape(a.shape[:3] + a.shape[3:] * axes)
            if not possible.all():
                own = np.where(possible[new], own, 0.0 if axes else -1e100)
            weighted.append(own * self.weights[..., None][new])
        return weighted

    def _predictors(self, fixed: Array, effects: Array) -> Array:
        if effects.shape[-1] == 1:
            return floats(fixed[:, :, None] + self.values[:, :, None, :, 0] * effects[:, None])
        return floats(fixed[:, :, None] + effects[:, None] @ self.values.mT)

    def _log_densities(self, family: Family, fixed: Array, root: Array, white: Array) -> Array:
        values = self.evaluate(family, self._predictors(fixed, white @ root.T), 0)[0]
        return floats(values.sum(axis=1) - (white**2).sum(axis=2) / 2)

    def _modes(
        self, family: Family, fixed: Array, root: Array, white: Array
    ) -> tuple[Array, Array, Array]:
        """Return each level's mode in prior sds, its log density, and a root of its covariance."""
        loadings = self.values @ root
        for _ in range(50):
            terms = self.evaluate(family, self._predictors(fixed, (white @ root.T)[:, None]), 2)
            values, slopes, bends = (term[:, :, 0] for term in terms)
            top = values.sum(axis=1) - (white**2).sum(axis=1) / 2
            gradient = np.einsum("lna,lnae->le", slopes, loadings) - white
            curvature = np.einsum("lnae,lnab,lnbf->lef", loadings, bends, loadings)
            if len(root) == 1:
                axes = (1 + np.abs(curvature)) ** -0.5
            else:
                sizes, vectors = np.linalg.eigh(curvature)
                axes = vectors / np.sqrt(1 + np.abs(sizes))[:, None]
            step = np.einsum("lef,lgf,lg->le", axes, axes, gradient)
            if not (far := (step * gradient).sum(axis=1) > _NEAR_MODE).any():
                return white + step, top + (step * gradient).sum(axis=1) / 2, axes
            for _ in range(40):
                there = self._log_densities(family, fixed, root, (white + step)[:, None])[:, 0]
                if not (worse := far & ~(there >= top)).any():
                    break
                step[worse] /= 3
            white = white + step
        return white, top, axes

    def _other_modes(
        self, family: Family, fixed: Array, root: Array, mode: Array, top: Array
    ) -> Array:
        """Return how far below and above its mode each level has others, in prior sds.

        Under heavy-tailed noise, a small level may follow a row that its mode treats as an outlier.
        """
        is_small = len(root) == 1 and self.rows.shape[1] <= _MOST_ROWS_WITH_MODES
        if family.has_one_mode or not (family.is_additive and is_small):
            return np.zeros((len(mode), 2, len(root)))
        fitting = (self.outcomes.values - fixed[:, :, 0]) / (self.values[:, :, 0, 0] * root[0, 0])
        heights = self._log_densities(family, fixed, root, fitting[:, :, None])
        gaps = np.where(heights > top[:, None] - _FALL / 2, fitting - mode, 0.0)
        return floats(np.maximum([-gaps.min(axis=1), gaps.max(axis=1)], 0).T[:, :, None])

    def rule(
        self, family: Family, fixed: Array, root: Array, near: Array, fineness: float = 1.0
    ) -> Rule:
        """Return the rule, given the rest of each row's predictors and a guess at the effects.

        `root` is that of the effects' prior covariance.
        """
        fixed, size = fixed[self.rows], len(root)
        mode, top, axes = self._modes(family, fixed, root, floats(np.linalg.solve(root, near.T)).T)
        sds = np.linalg.norm(axes, axis=1)
        probes = mode[:, None] + _PROBE * np.concatenate([-axes.mT, axes.mT], axis=1)
        falls = top[:, None] - self._log_densities(family, fixed, root, probes)
        others = self._other_modes(family, fixed, root, mode, top) / sds[:, None]
        others *= others > _PROBE
        if np.abs(2 * falls / _PROBE**2 - 1).max() < _GAUSSIAN and not others.any():
            grid, cells = _hermite_grid(size, ceil(_GAUSSIAN_POINTS * fineness))
        else:
            moves = np.abs(self.values @ (root @ axes)[:, None]).max(axis=(1, 2)) / family.width
            furthest = _PRIOR_REACH + np.linalg.norm(mode, axis=1, keepdims=True)
            grid, cells = _even_grid(falls, others, moves, furthest / sds, fineness)
        white = mode[:, None] + grid @ axes.mT
        a = self._predictors(fixed, effects := white @ root.T)
        derivatives = self.evaluate(family, a, 2)
        logs = derivatives[0].sum(axis=1) - (white**2).sum(axis=2) / 2 + cells
        totals = log_sum_exp(logs)
        log_integrals = totals + np.log(sds).sum(axis=1) - size * LOG_TWO_PI / 2
        return Rule(effects, np.exp(logs - totals[:, None]), log_integrals, a, derivatives)


@cache
def _hermite_grid(size: int, count: int) -> tuple[Array, Array]:
    """Return Gauss-Hermite's points in sds, and the log of the volume that each stands for."""
    points, weights = (
        own[np.indices((count,) * size).reshape(size, -1).T] for own in hermite(count)
    )
    return points, (np.log(weights) + (points**2 + LOG_TWO_PI) / 2).sum(axis=1)


def _even_grid(
    falls: Array, other_modes: Array, moves: Array, furthest: Array, fineness: float
) -> tuple[Array, Array]:
    """Return the same for the trapezoid rule, for each level.

    An sd along each axis `moves` a row's predictor by at most so many widths of its likelihood.
    """
    size, spacing = moves.shape[1], _SPACINGS[moves.shape[1]]
    # A concave log density falls at least in proportion to the distance.
    reach = _PROBE * np.maximum(_FALL / np.maximum(falls, 1e-3), 1).reshape(-1, 2, size)
    reach = np.minimum(reach + other_modes, furthest[:, None])
    centres, halves = (reach[:, 1] - reach[:, 0]) / 2, reach.mean(axis=1)
    steps = np.minimum(spacing.in_sds, spacing.in_widths / (moves + 1e-300))
    counts = np.minimum(2 * (halves / steps).max(axis=0), spacing.most) * fineness
    counts = np.ceil(counts).astype(np.intp)
    grid = (2 * np.indices(tuple(counts)).reshape(size, -1).T + 1) / counts - 1
    grid = grid[(grid**2).sum(axis=1) <= 1]
    cells = np.log(2 * halves / counts).sum(axis=1, keepdims=True)
    return centres[:, None] + halves[:, None] * grid, cells


def _alike(counts: Indices, most_rows: int) -> Iterator[Indices]:
    """Yield sets of levels that padding to their longest makes at most half as large again."""
    order = np.argsort(-counts, kind="stable")
    while len(order):
        padded = max(int(counts[order[0]]), 1) * np.arange(1, len(order) + 1)
        taken = order[: (padded <= 1.3 * np.cumsum(counts[order]) + _FEW_ROWS).sum()]
        yield from (taken[part] for part in slices(len(taken), max(most_rows // padded[0], 1)))
        order = order[len(taken) :]


def _touched(heads: list[sparse.csr_array], rows: Indices) -> tuple[Array, Indices]:
    """Return a batch's `columns` and `touched`, from each predictor's columns."""
    entries, size = [head[rows.ravel()].tocoo() for head in heads], heads[0].shape[1]
    row, column, value = (
        np.concatenate(each)
        for each in zip(*((e.row, e.col, e.data) for e in entries), strict=True)
    )
    level = (row // rows.shape[1]).astype(np.int64)
    keys, which = np.unique(level * size + column, return_inverse=True)
    places = np.arange(len(keys)) - np.searchsorted(keys, keys // size * size)
    touched = np.zeros((len(rows), places.max(initial=0) + 1), np.intp)
    touched[keys // size, places] = keys % size
    columns = np.zeros((rows.size, len(heads), touched.shape[1]))
    columns[row, np.repeat(range(len(heads)), [e.nnz for e in entries]), places[which]] = value
    return columns.reshape(*rows.shape, *columns.shape[1:]), touched


def batches(layout: Layout, rows: Rows, effects: int) -> list[Batch]:
    """Return the levels of the last group term, each of which has so many effects."""
    design, group = layout.design(rows), rows.groups[-1]
    heads, tails = design.columns()
    each = np.tile(np.eye(effects), (group.levels, 1))
    values = np.stack([tail @ each for tail in tails], axis=1)
    counts, order = np.bincount(group.codes, minlength=group.levels), np.argsort(group.codes)
    if is_sparse := any(map(sparse.issparse, heads)):
        heads = list(map(sparse.csr_array, heads))
    starts, found = np.cumsum(counts) - counts, []
    for levels in _alike(counts, _BATCH_VALUES // (len(heads) * effects) ** 2):
        within, own = np.arange(max(counts[levels[0]], 1)), counts[levels, None]
        at = order[np.where(own > 0, starts[levels, None] + np.minimum(within, own - 1), 0)]
        if is_sparse:
            columns, touched = _touched(heads, at)
        else:
            columns = np.stack([dense(head)[at] for head in heads], axis=2)
            touched = np.tile(np.arange(columns.shape[-1]), (len(levels), 1))
        weights = rows.repeats[at] * (within < own)
        found.append(Batch(levels, at, weights, rows.outcomes[at], values[at], columns, touched))
    return found
