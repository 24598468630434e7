"""Column means and spreads: the scale of default priors, and a fingerprint of the rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from credo.arrays import EPSILON, Array, Mask, floats
from credo.rows.products import sums_and_squares
from credo.rows.shift import choose_shift
from credo.rows.sources import NonFiniteError, Rows, Source
from credo.rows.sufficient import SufficientStatistics
from credo.rows.ties import Ties, ties_of

RawMoments = tuple[int, float, Array, Array]  # rows, weight, sums, extras


@dataclass(frozen=True, eq=False)
class Moments:
    """The moments of the columns of X, and then of the outcomes less their offset."""

    rows: int
    weight: float
    mean: Array
    squares: Array  # about the mean
    products: Array  # with the last outcome, about the means
    extras: Array  # see `_extras`
    ties: Ties | None = None  # of the columns of X, if a prior needs them
    # Under a conditional likelihood: the sd of each column of X among the rows that it compares.
    compared: Array | None = None

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        gap = other.mean - self.mean
        weighted_gap = gap * (self.weight * share)
        return Moments(
            self.rows + other.rows,
            weight,
            self.mean + gap * share if self.weight else other.mean,
            self.squares + other.squares + weighted_gap * gap,
            self.products + other.products + weighted_gap * gap[-1],
            self.extras + other.extras,
            self.ties + other.ties if self.ties and other.ties else None,
        )

    @cached_property
    def constant(self) -> Mask:
        """Which columns vary by no more than their rounding."""
        return np.asarray(self.squares <= self.weight * (2 * EPSILON * self.mean) ** 2)

    def idle(self, intercept: bool) -> Mask:
        """Which columns say nothing: those of zeros, and beside an intercept every constant."""
        return np.asarray(self.constant & (intercept | (self.mean == 0)))

    @cached_property
    def spread(self) -> Array:
        """Each column's sd. A constant takes its absolute value, or 1 if it is zero."""
        stand_in = np.where(self.mean == 0, 1.0, np.abs(self.mean))
        sds = np.where(self.constant, stand_in, np.sqrt(self.squares / self.weight))
        if self.compared is not None:
            np.copyto(sds[: len(self.compared)], self.compared, where=self.compared > 0)
        return sds

    @cached_property
    def rarity(self) -> Array:
        """For each column of X: 1, or 2√(p(1 - p)) if only a share p < ½ differs from the rest."""
        if self.ties is None:
            return np.ones(len(self.mean))
        shares = np.clip(1 - self.ties.weights.max(axis=0) / self.weight, 0, 0.5)
        varies = ~self.constant[: len(shares)] & (shares > 1e-12)
        return np.where(varies, 2 * np.sqrt(shares * (1 - shares)), 1.0)

    @property
    def mean_offset(self) -> float:
        return float(self.extras[0] / self.weight)

    @property
    def mean_outcome(self) -> float:
        return float(self.mean[-1]) + self.mean_offset

    @property
    def observations(self) -> float:
        """The rows, each counted by its weight and its trials."""
        return float(self.extras[1])

    @property
    def total_log_noise(self) -> float:
        return float(self.extras[2])

    @property
    def typical_noise(self) -> float:
        """The geometric mean of the rows' own noise sds; 1 if they have none."""
        return float(np.exp(self.total_log_noise / self.weight))

    def describes_same_rows(self, other: "Moments") -> bool:
        if self.mean.shape != other.mean.shape or not np.isclose(self.weight, other.weight, 1e-10):
            return False
        spread = replace(self, compared=None).spread
        slack = 1e-9 + 64 * EPSILON * np.abs(self.mean) / spread
        gaps = (
            (self.mean - other.mean) / spread / slack,
            (self.squares - other.squares) / (self.weight * spread**2) / slack,
            (self.products - other.products)
            / (self.weight * spread * spread[-1])
            / (slack + slack[-1]),
        )
        known = ~np.isnan(self.extras)  # renumbering the levels voids the groups' mark
        same_extras = np.allclose(self.extras[known], other.extras[known], 1e-9, 1e-9 * self.weight)
        return same_extras and all(np.abs(gap).max() <= 1 for gap in gaps)


def _extras(rows: Rows) -> Array:
    """Weighted sums: of the offset, trials and log noise sd, and a mark of all else."""
    extras = np.zeros(4)
    if rows.offset is not None:
        extras[0] = rows.weigh(rows.offset).sum()
    extras[1] = rows.weight if rows.trials is None else rows.weigh(rows.trials).sum()
    if rows.noise_sd is not None:
        extras[2] = rows.weigh(np.log(rows.noise_sd)).sum()
    if rows.censoring is not None:
        extras[3] += rows.weigh(rows.censoring * (2 + np.cos(np.arcsinh(rows.outcome)))).sum()
    if rows.visits is not None:
        extras[3] += rows.weigh(np.cos(rows.visits + np.arcsinh(rows.outcome))).sum()
    if rows.units is not None:  # whichever way the units are numbered
        totals = np.bincount(rows.units, rows.weigh(np.arcsinh(rows.outcome)))
        extras[3] += rows.weigh(np.log1p(np.abs(totals[rows.units]))).sum()
    for group in rows.groups:
        mark = np.cos(group.codes + np.arcsinh(group.values).sum(axis=1) + np.arcsinh(rows.outcome))
        extras[3] += rows.weigh(mark).sum()
    return extras


def raw_moments(rows: Rows, sums: Array) -> RawMoments:
    """`sums` are of the shifted columns: plain, times the last outcome, and squared."""
    return len(rows), rows.weight, sums, _extras(rows)


def block_moments(rows: Rows, shift: Array) -> RawMoments:
    columns = rows.X.shape[1]
    outcomes = rows.targets - shift[columns:]
    against = np.array([rows.repeats, rows.weigh(outcomes[:, -1])])
    crossed, squares = sums_and_squares(rows.X, against, rows.weights, shift[:columns])
    own = [np.vecdot(factor, outcomes.T) for factor in (*against, rows.weigh(outcomes).T)]
    return raw_moments(rows, np.hstack([[*crossed, squares], own]))


def centred_moments(raw: RawMoments, shift: Array) -> Moments:
    count, weight, sums, extras = raw
    if not np.isfinite(sums).all():
        raise NonFiniteError
    mean = sums[0] / weight if weight else sums[0]
    squares = np.maximum(sums[2] - sums[0] * mean, 0.0)
    return Moments(count, weight, shift + mean, squares, sums[1] - sums[0] * mean[-1], extras)


def measure(source: Source, shift: Array | None = None, with_ties: bool = False) -> Moments:
    """The moments, in one pass."""
    about = source.peek(choose_shift) if shift is None else shift
    in_pass = with_ties and not isinstance(source, Rows)

    def visit(rows: Rows) -> tuple[RawMoments, Ties | None]:
        rows = rows.as_spells()
        with np.errstate(all="ignore"):
            return block_moments(rows, about), ties_of(rows) if in_pass else None

    raw, ties = source.reduce(visit, in_place=True)
    moments = centred_moments(raw, about)
    if with_ties and isinstance(source, Rows):
        ties = ties_of(source)
    return replace(moments, ties=ties) if ties else moments


def moments_of(summary: SufficientStatistics, rows: int, extras: Array | None = None) -> Moments:
    """The moments that a summary holds already, which saves a pass."""
    top, centred = summary.root[0], summary.root[1:, 1:]
    return Moments(
        rows,
        summary.weight,
        summary.shift + (top[1:] / top[0] if top[0] else 0.0),
        floats(np.einsum("ij,ij->j", centred, centred)),
        centred[:, -1] @ centred,
        np.array([0.0, summary.weight, 0.0, 0.0]) if extras is None else extras,
    )
