"""Rows that depend on each other within the levels of a unit (Liang and Zeger, 1986).

A level's rows move the coefficients together, by the sum of their m g: the level's *score*. Where a
group term's levels lie within the unit's, its effects are part of what varies between the levels.
Leaving them out of the moves gives the gradient of the likelihood with them integrated out.

Each sum here has further columns after those of the common coefficients. They are for the level's
*own effects*: those of the unit's group terms, or else its mean.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from credo.arrays import Array, Indices, floats
from credo.engine.sandwich.estimate import TINY, Estimate
from credo.engine.sandwich.influence import Influence, Scores, paired
from credo.engine.sandwich.rows import OWN_FIT
from credo.engine.sandwich.transfer import Transfer
from credo.rows.sources import Rows
from credo.rows.units import summing
from credo.terms.group import Effects

# Leverages are exact for up to so many levels and numbers. With more, they are small.
_EXACT_LEVELS, _EXACT_NUMBERS = 100, 2**22
_SLACK = 0.1  # by which a level's leverage may exceed the mean one plus its share
_FEWEST_KEPT_ROWS = 3  # a file holds no score of fewer rows, as they could be worked out from it


def _own_effects(influence: Influence, name: str) -> Indices | None:
    """Levels x effects: their places among the coefficients, if the unit has group terms."""
    terms = [t for t in influence.prior.terms_of(Effects) if t.group.name == name and t.block_size]
    return np.hstack([term.at.reshape(-1, term.block_size) for term in terms]) if terms else None


def _own_columns(influence: Influence, name: str) -> Array:
    """The columns whose moves are the values that a row's own effects multiply."""
    if (places := _own_effects(influence, name)) is None:
        return np.eye(len(influence.mean), int(influence.layout.intercept))
    columns = np.zeros((len(influence.mean), places.shape[1]))
    columns[places, np.arange(places.shape[1])] = 1
    return columns


class Unit(NamedTuple):
    name: str
    levels: int
    owners: Indices  # by coefficient: the level in which a nested effect lies, or -1
    columns: Array

    @staticmethod
    def of(influence: Influence, name: str, levels: int, owners: Indices) -> "Unit":
        parts = influence.columns_without(owners >= 0), _own_columns(influence, name)
        return Unit(name, levels, owners, np.hstack(parts))


class LevelSums(NamedTuple):
    """Here m̃ is the moves without the nested effects, and z the values of the own effects."""

    scores: Array  # levels x columns
    curvatures: Array  # levels x columns x own effects: Σ (m̃, z) W z
    cross: Array  # all coefficients x columns: Σ φ W (m̃, z)
    information: Array  # by level: Σ W, of the first predictor
    rows: Array
    reweighted: int  # how many rows' gradients count otherwise here than in the fit
    expected: Array  # levels x common coefficients: what the model expects of a squared score
    totals: Array  # 2 x levels x common coefficients: Σ W m̃ and Σ W m
    products: Array | None  # levels x common coefficients x common coefficients: Σ m̃ W m


def of_block(
    influence: Influence, unit: Unit, codes: Indices, rows: Rows, scores: Scores, moves: Array
) -> LevelSums:
    count, adding, weights = influence.count, summing(codes, unit.levels), scores.weights
    own, multipliers = influence.moves(rows, unit.columns), scores.copies * scores.scale
    curved, own_curved = (scores.curved(each) * weights[:, None, None] for each in (moves, own))
    common, products = own[:, :, :count], None
    if unit.levels <= _EXACT_LEVELS and unit.levels * count**2 <= _EXACT_NUMBERS:
        products, order = np.zeros((unit.levels, count, count)), np.argsort(codes, kind="stable")
        present, starts = np.unique(codes[order], return_index=True)
        for level, at in zip(present, np.split(order, starts[1:]), strict=False):
            products[level] = common[at].reshape(-1, count).T.dot(curved[at].reshape(-1, count))
    curvatures = np.empty((unit.levels, own.shape[2], own.shape[2] - count))
    for effect in range(curvatures.shape[2]):
        curvatures[:, :, effect] = adding @ paired(own_curved, own[:, :, count + effect, None])
    design = influence.layout.design(rows)
    return LevelSums(
        adding @ paired((scores.gradient * multipliers[:, None])[:, :, None], own),
        curvatures,
        design.transposed_times(own_curved if own.shape[1] > 1 else own_curved[:, 0]),
        adding @ (weights * scores.curvature[:, 0, 0]),
        adding @ scores.copies,
        int(np.count_nonzero(np.abs(multipliers - weights) > 1e-9 * weights)),
        adding @ paired(common, curved),
        np.array([adding @ own_curved[:, 0, :count], adding @ curved[:, 0]]),
        products,
    )


def _leverages(influence: Influence, sums: LevelSums, expected: Array) -> Array:
    """Return the share of each level's expected squared score that the fit absorbs.

    Dividing by one less this makes each variance unbiased if the model is right, which is what
    Bell and McCaffrey (2002) ask of their correction.
    """
    inverse = influence.inverse_correlation
    if sums.products is not None:
        absorbed = ((inverse @ sums.products) * sums.products).sum(axis=1)
    else:
        # The level's mean has a leverage of its own. Within a level, its share stands for one.
        (own, whole), information = sums.totals, np.maximum(sums.information, TINY)[:, None]
        between = np.clip(own * whole / information, 0, expected)
        of_mean = ((own @ inverse) * whole).sum(axis=1, keepdims=True) / information
        shares = expected / (expected.sum(axis=0) + TINY)
        absorbed = between * of_mean + (expected - between) * shares
    return floats(np.clip((absorbed + TINY) / (expected + TINY), 0, 1))


def _design(influence: Influence, sums: LevelSums, is_whole: bool) -> Array:
    """See `ClusterScatter.design`. Of only some of a model's rows, the leverages are not known."""
    expected, squares = np.maximum(sums.expected, 0), sums.scores[:, : influence.count] ** 2
    total = expected.sum(axis=0) + TINY
    shares = (expected + TINY / len(expected)) / total
    leverage = _leverages(influence, sums, expected) if is_whole else shares
    mean_leverage = (shares * leverage).sum(axis=0)
    # Where curvatures can be negative, a level's expected square may be near zero by chance.
    leverage = np.minimum(leverage, np.minimum(mean_leverage + shares + _SLACK, OWN_FIT))
    correction = ((squares / (1 - leverage)).sum(axis=0) + TINY) / (squares.sum(axis=0) + TINY)
    return np.array([total, (shares**2).sum(axis=0), mean_leverage, correction])


def _joint_design(ours: Array, theirs: Array, overlap: float) -> Array:
    """Return the design of two sets of rows.

    `overlap` is 0 if they share no level, and 1 if they share all.
    """
    expected, concentrations, leverages, corrections = np.stack([ours, theirs], axis=1)
    shares = (expected + TINY) / (expected + TINY).sum(axis=0)
    roots = shares * np.sqrt(concentrations)
    concentration = (roots**2).sum(axis=0) + 2 * overlap * roots.prod(axis=0)
    # Each part's leverages fall as the other part brings further levels.
    diluted = shares * np.minimum(shares + overlap * shares[::-1], 1)
    leverage, absorbed = ((diluted * own).sum(axis=0) for own in (leverages, 1 - 1 / corrections))
    return np.array([expected.sum(axis=0), concentration, leverage, 1 / (1 - absorbed)])


@dataclass(frozen=True, eq=False)
class ClusterScatter:
    """What some rows say of the dependence within one unit.

    Later rows may belong to the same levels, so the first of the `LevelSums` are kept by level.
    """

    name: str
    weight: float
    owners: Indices
    scores: Array
    curvatures: Array
    cross: Array
    information: Array
    rows: Array
    reweighted: int
    closed: Array  # the summed products of those parts of the scores that are not kept by level
    # By coefficient: the expected variance, the sum of the levels' squared shares in it, their
    # mean leverage, and the factor by which the correction for leverage raises the variance.
    design: Array

    @staticmethod
    def of(
        influence: Influence, unit: Unit, sums: LevelSums, weight: float, is_whole: bool
    ) -> "ClusterScatter":
        closed, design = np.zeros((influence.count,) * 2), _design(influence, sums, is_whole)
        return ClusterScatter(unit.name, weight, unit.owners, *sums[:6], closed, design)

    def __add__(self, other: "ClusterScatter") -> "ClusterScatter":
        ours, theirs = self.information, other.information
        overlap = max(float(ours @ theirs), 0) / (np.sqrt((ours @ ours) * (theirs @ theirs)) + TINY)
        summed = vars(self).keys() - {"name", "owners", "design"}
        return replace(
            self,
            owners=np.maximum(self.owners, other.owners),
            design=_joint_design(self.design, other.design, float(overlap)),
            **{name: getattr(self, name) + getattr(other, name) for name in summed},
        )

    def _through_own_effects(self, gradients: Array) -> Array:
        """The change of the scores that goes with this change of their own effects' gradients."""
        inverses = np.linalg.pinv(self.curvatures[:, len(self.closed) :], 1e-10, hermitian=True)
        return floats((self.curvatures @ (inverses @ gradients[:, :, None]))[:, :, 0])

    def _scores_after(self, transfer: Transfer) -> Array:
        """To first order in the change of the coefficients, in the old units.

        What the nested effects account for is followed by level. The rest is shared out evenly.
        """
        change, nested = transfer.change, np.flatnonzero(self.owners >= 0)
        moved = self._through_own_effects(transfer.shift @ self.curvatures[:, : len(self.closed)])
        adding = summing(self.owners[nested], len(moved))
        moved += adding @ (self.cross[nested] * change[nested, None])
        shares = self.information / (self.information.sum() + TINY)
        return floats(
            self.scores - moved - np.outer(shares, change @ self.cross - moved.sum(axis=0))
        )

    def transferred(self, transfer: Transfer) -> "ClusterScatter":
        (places, levels), before, after = (
            transfer.levels[self.name],
            transfer.before,
            transfer.after,
        )
        old, new = _own_columns(before, self.name), _own_columns(after, self.name)
        effects = (old / old.sum(axis=0)).T @ (transfer.features @ new)
        columns = linalg.block_diag(transfer.moves, effects)
        change = transfer.curvature_change * transfer.kept
        of_scores = transfer.curvature_change * np.sqrt(transfer.kept)

        def placed(by_level: Array) -> Array:
            found = np.zeros((levels, *by_level.shape[1:]))
            found[places] = by_level
            return found

        owners = np.full(len(after.mean), -1)
        owners[transfer.places] = np.append(places, -1)[self.owners]
        design = transfer.by_coefficient(self.design, 1.0)
        from_rows = before.from_rows(before.columns_without(self.owners >= 0))
        design[0] = np.maximum(transfer.between(from_rows).diagonal(), 0) * change
        return ClusterScatter(
            self.name,
            self.weight * transfer.kept,
            owners,
            placed(self._scores_after(transfer) @ columns * of_scores),
            placed(columns.T @ self.curvatures @ effects * change),
            transfer.features.T @ self.cross @ columns * change,
            placed(self.information * change),
            placed(self.rows),
            self.reweighted + int(transfer.kept < 1),
            transfer.between(self.closed) * of_scores**2,
            design,
        )

    def without_small_levels(self) -> "ClusterScatter":
        """A level of one or two rows keeps only what the model's own sums by level give away."""
        count = len(self.closed)
        known = self._through_own_effects(self.scores[:, count:])
        hidden = (self.scores - known) * (self.rows < _FEWEST_KEPT_ROWS)[:, None]
        closed = self.closed + hidden[:, :count].T @ hidden[:, :count]
        return replace(self, scores=self.scores - hidden, closed=closed)

    def _balanced_scores(self, influence: Influence) -> Array:
        """Return the scores, with each level's effects moved to where their gradient is zero.

        A level with many counts has a steep likelihood, so that even a small error in the mean of
        its effect would swamp its score.
        """
        places, count = _own_effects(influence, self.name), influence.count
        if places is None or self.reweighted:
            return self.scores
        imbalance = self.scores[:, count:] + influence.log_prior.at(influence.mean).gradient[places]
        return self.scores - self._through_own_effects(imbalance)

    def estimate(self, influence: Influence, weight: float) -> Estimate:
        """`weight` is that of all the model's rows, of which these may be a part."""
        (_, concentration, leverage, correction), seen = self.design, self.weight / weight
        scores = (self._balanced_scores(influence) if seen > 0.999 else self.scores)[
            :, : influence.count
        ]
        if not self.closed.any():  # their sum only balances the prior, and is no noise
            scores = scores - np.outer(
                self.information / (self.information.sum() + TINY), scores.sum(axis=0)
            )
        observed = (scores.T @ scores + self.closed) / min(seen, 1)
        from_rows = influence.from_rows(influence.columns_without(self.owners >= 0))
        ratios = observed.diagonal() * correction / np.maximum(from_rows.diagonal(), TINY)
        return Estimate(observed - from_rows, from_rows, ratios, (1 - leverage) / concentration)
