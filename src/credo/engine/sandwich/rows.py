"""A variance that the family gets wrong, where the rows are independent (White, 1980).

A row with the moves m, the gradient g, the curvature W and the leverage h adds (m g)² / (1 - h) to
a coefficient's sandwich variance (MacKinnon and White, 1985). The model expects it to add m² W.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from credo.arrays import Array, floats
from credo.engine.sandwich.estimate import TINY, Estimate, chance_of_more
from credo.engine.sandwich.influence import Common, Influence, Scores, paired
from credo.engine.sandwich.transfer import Transfer
from credo.rows.sources import Rows, Source, add

OWN_FIT = 0.99  # a row or a cluster of this leverage has no residual to learn from
# Where group effects are approximated, dividing by 1 - h past this would magnify their errors.
_OWN_GROUP = 0.7


class Sums(NamedTuple):
    """Sums for each common coefficient, and then for a move of 1 in each linear predictor.

    The latter give the predictors' dispersion, as in a quasi-likelihood.
    """

    observed: Array
    expected: Array
    leverage: Array  # each row's, times what it is expected to add
    squares: Array  # of what each observation is expected to add
    rare: Array  # Σ m⁴ W, which is large where a coefficient rests on rare events or small counts
    products: Array  # of what each observation adds and what it is expected to add
    observed_squares: Array

    def scaled(self, factor: Array | float, power: int = 2) -> "Sums":
        """Return them for rows that count `factor` times as much or, with `power` 1,
        for more rows.
        """
        sums, squares = np.array(self[:3]) * factor, np.array(self[3:]) * factor**power
        return Sums(*sums, *squares)

    @property
    def ratios(self) -> Array:
        return floats((self.observed + TINY) / np.maximum(self.expected, TINY))

    @property
    def _concentration(self) -> Array:
        return floats((self.squares + TINY) / np.maximum(self.expected**2, TINY))

    @property
    def degrees_of_freedom(self) -> Array:
        """Those of Bell and McCaffrey (2002), to first order in the leverages."""
        return floats(
            (1 - (self.leverage + TINY) / np.maximum(self.expected, TINY)) / self._concentration
        )

    @property
    def observed_degrees_of_freedom(self) -> Array:
        """Fewer where a few residuals carry the sum: then another sample may well hold larger ones.

        The square of a normal variable has the mean square 3, so with normal tails both agree.
        """
        seen = 3 * (self.observed**2 + TINY) / (self.observed_squares + TINY)
        return floats(np.minimum(self.degrees_of_freedom, seen))

    @property
    def rarity(self) -> Array:
        """What counts add to the variance of a ratio: Var(g²) is 2 W² + W for a Poisson row."""
        return floats(np.maximum(self.rare, 0) / np.maximum(self.expected**2, TINY))

    @property
    def null_variances(self) -> Array:
        """Of the ratios, if the model is right.

        Where outliers are discounted, as by the Student-t, a row's curvature falls as its squared
        gradient rises. Their sum is then the steadier measure of how much the row matters.
        """
        both = (self.squares + 2 * self.products + self.observed_squares + TINY) / np.maximum(
            (self.observed + self.expected) ** 2, TINY
        )
        steadier = np.minimum(both / self._concentration, 1)
        return floats(2 * steadier / np.maximum(self.degrees_of_freedom, 1e-3) + self.rarity)

    def chances(self, influence: Influence | Common) -> Array:
        """Of ratios as large as these, if the model is right."""
        variances = self.null_variances
        if influence.family.parameters:  # a fitted sd or shape follows the rows' overall spread
            own, pooled = np.split(variances, [influence.count])
            own -= np.minimum(pooled[influence.predictor_of], own / 2)
        return chance_of_more(self.ratios, variances)


def _sums_along_one(moves: Array, scores: Scores, factors: Array, additive: bool) -> Array:
    """`_sums_along` for one predictor, in two passes. There may be an axis of fits first."""
    squares, own, seen = np.square(moves), scores.curvature[..., 0, 0], scores.gradient[..., 0] ** 2
    terms = seen, own, own, own**2, own * (not additive), seen * own, seen**2
    weights = np.stack([a * b for a, b in zip(factors, terms, strict=True)], axis=-2)
    first = weights[..., :3, :] @ squares
    return np.concatenate([first, weights[..., 3:, :] @ np.square(squares, out=squares)], axis=-2)


def _factors(scores: Scores, own_fit: float) -> Any:
    """Return the rows' weights in each of the `Sums`. A row of such a leverage has none."""
    seen, leverage = scores.leverage < own_fit, scores.leverage
    weights, squared = scores.weights * seen, scores.copies * scores.scale**2 * seen
    twice, left = squared * scores.scale**2, np.where(seen, 1 - leverage, 1.0)
    return squared / left, weights, weights * leverage, twice, twice, twice, twice / left**2


def sums_of_one_predictor(scores: Scores, moves: Array, additive: bool) -> Sums:
    """Return them for a batch of fits without groups, with the fits along the last axis."""
    moves = np.concatenate([moves.mT, np.ones_like(moves.mT[:, :1])], axis=1).mT
    return Sums(
        *np.moveaxis(_sums_along_one(moves, scores, _factors(scores, OWN_FIT), additive), 0, -1)
    )


def _sums_along(moves: Array, scores: Scores, factors: Array, additive: bool) -> Array:
    """`Sums` as one array. `factors` has a row of weights for each of them."""
    if moves.shape[1] == 1:
        return _sums_along_one(moves[:, 0], scores, factors, additive)
    expected = paired(moves, scores.curved(moves))
    observed, lengths = paired(scores.gradient[:, :, None], moves) ** 2, paired(moves, moves)
    terms = (
        observed,
        expected,
        expected,
        expected**2,
        expected * lengths * (not additive),
        observed * expected,
        observed**2,
    )
    return np.array([weights @ term for weights, term in zip(factors, terms, strict=True)])


@dataclass(frozen=True, eq=False)
class RowScatter:
    """What some rows say of their own variance. The matrices cover the common coefficients."""

    weight: float
    sums: Array  # the fields of `Sums`, as rows
    observed: Array | None = None
    expected: Array | None = None

    def __add__(self, other: "RowScatter") -> "RowScatter":
        return RowScatter(*add(tuple(vars(self).values()), tuple(vars(other).values())))

    def standing_for(self, rows: float, power: int = 2) -> "RowScatter":
        """Return it for a sample whose rows each stand for so many.

        `power` is as in `Sums.scaled`.
        """
        matrices = (None if m is None else m * rows for m in (self.observed, self.expected))
        sums = np.array(Sums(*self.sums).scaled(rows, power))
        return RowScatter(self.weight * rows, sums, *matrices)

    def with_matrices(self, observed: Array, expected: Array) -> "RowScatter":
        """The sums follow the matrices, and keep their degrees of freedom."""
        count, factors = len(expected), np.ones(self.sums.shape[1])
        factors[:count] = expected.diagonal() / np.maximum(self.sums[1, :count], TINY)
        sums = np.array(Sums(*self.sums).scaled(factors))
        sums[:2, :count] = observed.diagonal(), expected.diagonal()
        return RowScatter(self.weight, sums, observed, expected)

    def transferred(self, transfer: Transfer) -> "RowScatter":
        assert self.observed is not None
        assert self.expected is not None
        change, count = transfer.curvature_change, len(self.expected)
        # Where the coefficients have moved by more than chance, the old rows' residuals have grown.
        shift = float(transfer.shift @ self.expected @ transfer.shift) * change
        growth = max(shift - count, 0) / max(self.weight, TINY) * (not transfer.has_effects)
        sums = np.hstack([transfer.by_coefficient(self.sums[:, :count]), self.sums[:, count:]])
        sums = np.array(Sums(*sums).scaled(change))
        sums[0] = sums[0] * change + growth * sums[1]
        sums[-2:] *= [[change], [change**2]]
        expected = transfer.between(self.expected) * change
        observed = transfer.between(self.observed) * change**2 + growth * expected
        moved = replace(self, sums=sums).with_matrices(observed, expected)
        return moved.standing_for(transfer.kept)

    def estimate(self, influence: Influence, for_heavy_tails: bool) -> Estimate:
        assert self.observed is not None
        assert self.expected is not None
        sums = Sums(*self.sums[:, : influence.count])
        from_rows = influence.from_rows(influence.columns)
        degrees = sums.observed_degrees_of_freedom if for_heavy_tails else sums.degrees_of_freedom
        return Estimate(self.observed - self.expected, from_rows, sums.ratios, degrees)


def _squared_gradients(scores: Scores, factors: Array) -> Array:
    gradient = scores.gradient
    return floats((gradient * factors[:, None])[:, :, None] * gradient[:, None])


def _by_predictor(scores: Scores, own_fit: float) -> Scores:
    """Correct each predictor's gradient for its own leverage, in place of their mean one.

    A level's effect on a count, say, absorbs nothing of the gradient in the chance of a zero.
    """
    if scores.leverages is None:
        return scores
    ratios = np.abs(1 - scores.leverage)[:, None] / (1 - np.clip(scores.leverages, 0, own_fit))
    return scores._replace(gradient=scores.gradient * np.sqrt(ratios))


def of_block(
    influence: Influence, rows: Rows, scores: Scores, moves: Array, matrices: bool
) -> RowScatter:
    own_fit = _OWN_GROUP if rows.groups and not influence.is_at_mode else OWN_FIT
    scores, factors = _by_predictor(scores, own_fit), _factors(scores, own_fit)
    corrected, weights, size = factors[0], factors[1], moves.shape[1]
    additive = influence.family.is_additive
    ones = np.broadcast_to(np.eye(size), (len(rows), size, size))
    sums = np.hstack([_sums_along(each, scores, factors, additive) for each in (moves, ones)])
    if not matrices:
        return RowScatter(rows.weight, sums)
    observed = influence.products(rows, _squared_gradients(scores, corrected))
    expected = influence.products(rows, scores.curvature * weights[:, None, None])
    return RowScatter(rows.weight, sums, observed, expected)


def of_rows(influence: Influence, source: Source, matrices: bool) -> RowScatter:
    def block(rows: Rows) -> RowScatter:
        moves = influence.moves(rows, influence.columns)
        return of_block(influence, rows, influence.scores(rows), moves, matrices)

    return source.reduce(lambda rows: reduce(add, map(block, influence.blocks(rows))))


def rough_sums(influence: Influence, rows: Rows) -> Array:
    """Each coefficient's observed and expected sum, without leverages: a third of the work."""
    scores, moves = (
        influence.scores(rows, leverages=False),
        influence.moves(rows, influence.columns),
    )
    observed = paired(scores.gradient[:, :, None], moves)
    expected = scores.weights.dot(paired(moves, scores.curved(moves)))
    return np.array([(scores.copies * scores.scale**2).dot(observed * observed), expected])


def without_leverage(influence: Influence, rows: Rows, sample: RowScatter) -> RowScatter:
    """Estimate it for many rows, none of which matters alone.

    The sample gives the degrees of freedom.
    """

    def sums(block: Rows) -> tuple[Array, Array]:
        scores = influence.scores(block, leverages=False)
        squares = _squared_gradients(scores, scores.copies * scores.scale**2)
        totals = (
            np.einsum("naa->a", squares),
            np.einsum("n,naa->a", scores.weights, scores.curvature),
        )
        return influence.products(block, squares), np.array(totals)

    (observed, pooled), count = rows.reduce(sums), influence.count
    observed = observed / (1 - count / (len(rows) * influence.layout.dimensions))
    found = sample.with_matrices(observed, influence.from_rows(influence.columns))
    found.sums[:2, count:] = pooled
    return found
