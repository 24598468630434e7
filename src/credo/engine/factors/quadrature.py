"""Many small groups: the likelihood with each level's effects integrated out.

No Gaussian has the right integral for a level of a few binary rows, and thousands of such errors
bias the group sd (Breslow and Lin, 1995). With the effects integrated out, the other coefficients,
called the head here, are nearly Gaussian. Newton's method finds them, with derivatives from Louis's
(1982) identity. The factor gives that integral, and each level's exact mean, covariance and slope
on the head.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, dense, floats, log_sum_exp
from credo.engine.factors.levels import Batch, Rule, batches
from credo.engine.factors.newton import find_mode
from credo.engine.hyperparameters.method import FactorAt
from credo.engine.likelihood.likelihood import Likelihood
from credo.families.base import Family
from credo.linalg.factorisation import FAILURES, Cholesky, SingularError, blockwise
from credo.linalg.precision import Bordered
from credo.linalg.quadratic import Normalised, Quadratic
from credo.rows.sources import Rows
from credo.threads import in_order

Result = TypeVar("Result")
_STEPS = 60  # of Newton's method, which takes one to three from a nearby fit
_THREADED_ROWS = 8000  # below this, threads would only wait for the interpreter
# Squared distances to the mode, in posterior sds. From the first, the last step is exact enough.
# Within the second, the rule's own error may hide a step's gain, so it is not asked for.
_SETTLED, _SAFE = 2.5e-3, 0.5


def level_batches(likelihood: Likelihood, effects: int) -> list[Batch]:
    rows = likelihood.source
    assert isinstance(rows, Rows)
    if rows.cache.get("levels", (None,))[0] is not likelihood.layout:
        rows.cache["levels"] = likelihood.layout, batches(likelihood.layout, rows, effects)
    return list(rows.cache["levels"][1])


class Following(NamedTuple):
    """A batch's dependence on the head, in coordinates where the effects follow it.

    With the effects held still, a level of large counts would have derivatives that are small
    differences of huge numbers, and the rule's error would swamp them.
    """

    follows: Array  # levels x effects x touched: how far the effects move with the head
    columns: Array  # as the batch's, with that move added
    gradients: Array  # the rows' means over the level's points
    curvatures: Array
    scores: Array  # levels x points x touched: the level's gradient, less its mean
    slopes: Array  # of the effects' exact means on the head

    @staticmethod
    def of(batch: Batch, rule: Rule, precision: Array) -> "Following":
        gradients, curvatures = map(rule.averaged, rule.derivatives[1:])
        values, bent = _flat(batch.values), _flat(curvatures @ batch.values).mT
        follows = -np.linalg.solve(bent @ values + precision, bent @ _flat(batch.columns))
        columns = batch.columns + batch.values @ follows[:, None]
        gaps = rule.effects - rule.means[:, None]
        of_rows = (rule.derivatives[1] - gradients[:, :, None]).swapaxes(1, 2)
        scores = of_rows.reshape(*gaps.shape[:2], -1) @ _flat(columns) - gaps @ precision @ follows
        slopes = follows + (rule.shares[..., None] * gaps).mT @ scores
        return Following(floats(follows), columns, gradients, curvatures, scores, slopes)


def _flat(by_predictor: Array) -> Array:
    """Join the axes of rows and of predictors."""
    return by_predictor.reshape(len(by_predictor), -1, by_predictor.shape[-1])


def _summed(places: Indices, values: Array, size: int) -> Array:
    return floats(np.bincount(places.ravel(), values.ravel(), size))


class Expanded(NamedTuple):
    """The log likelihood and its derivatives in the head, and the moments of the effects."""

    value: float
    gradient: Array
    curvature: Array
    means: Array  # levels x effects
    covariances: Array
    slopes: Matrix  # of each effect's mean on the head


@dataclass(frozen=True, eq=False)
class Marginal:
    """The likelihood at one value of θ, under which the effects' prior has this precision."""

    likelihood: Likelihood
    precision: Array

    @staticmethod
    def under(likelihood: Likelihood, prior: Quadratic) -> "Marginal":
        assert isinstance(prior.precision, Bordered)
        return Marginal(likelihood, prior.precision.blocks[0])

    @cached_property
    def batches(self) -> list[Batch]:
        return level_batches(self.likelihood, len(self.precision))

    @cached_property
    def _order(self) -> Indices:
        return np.argsort(np.concatenate([batch.levels for batch in self.batches]))

    def by_level(self, by_batch: tuple[Array, ...]) -> Array:
        return floats(np.concatenate(by_batch)[self._order])

    def _rules(self, point: Array, fineness: float = 1.0) -> Callable[[Batch], Rule]:
        """Return what gives a batch's rule, at the head in `point`. The rest of that is a guess."""
        likelihood, root = self.likelihood, np.linalg.cholesky(np.linalg.inv(self.precision))
        assert isinstance(likelihood.source, Rows)
        head, near = np.split(point, [len(point) - len(self._order) * len(root)])
        fixed = likelihood.layout.predictor(likelihood.source, np.append(head, 0 * near))
        fixed, near = fixed.reshape(len(fixed), -1), near.reshape(-1, len(root))
        return lambda batch: batch.rule(
            likelihood.family, fixed, root, near[batch.levels], fineness
        )

    def _each(self, function: Callable[[Batch], Result]) -> list[Result]:
        def visit(batch: Batch) -> Result:
            with np.errstate(all="ignore"):
                return function(batch)

        is_large = self.likelihood.row_count * len(self.precision) ** 3 > _THREADED_ROWS
        return list((in_order if is_large else map)(visit, self.batches))

    def map(
        self, function: Callable[[Batch, Rule], Result], point: Array, fineness: float = 1.0
    ) -> list[Result]:
        """Apply it to each batch and its rule, at the head in `point`."""
        rule = self._rules(point, fineness)
        return self._each(lambda batch: function(batch, rule(batch)))

    def left_out(self, point: Array, most_rows: int) -> Array:
        """Return the log of each row's kernel, averaged given its level's other rows.

        It is NaN in levels of more rows, and in rows of no weight.
        """
        rule, found = self._rules(point), np.full(self.likelihood.row_count, np.nan)

        def of_batch(batch: Batch) -> None:
            present = batch.weights > 0
            if not (is_small := present.sum(axis=1) <= most_rows).any():
                return
            whole, columns = rule(batch).log_integrals, np.arange(present.shape[1])
            for column in np.flatnonzero(present[is_small].any(axis=0)):
                at = is_small & present[:, column]
                fewer = replace(batch, weights=batch.weights - np.outer(at, columns == column))
                found[batch.rows[at, column]] = (whole - rule(fewer).log_integrals)[at]

        self._each(of_batch)
        return found

    def value(self, point: Array, fineness: float = 1.0) -> float:
        return float(sum(self.map(lambda _, rule: rule.log_integrals.sum(), point, fineness)))

    def expand(self, point: Array) -> Expanded:
        effects = len(self.precision)
        size = len(point) - len(self._order) * effects

        def of_batch(batch: Batch, rule: Rule) -> tuple[Array, ...]:
            own, at = Following.of(batch, rule, self.precision), batch.touched
            shares, gaps = rule.shares[..., None], rule.effects - rule.means[:, None]
            pulled = self.precision @ own.follows
            gradient = np.einsum("lna,lnap->lp", own.gradients, own.columns)
            gradient -= (rule.means[:, None] @ pulled)[:, 0]
            curvature = _flat(own.columns).mT @ _flat(own.curvatures @ own.columns)
            curvature += own.follows.mT @ pulled - own.scores.mT @ (shares * own.scores)
            return (
                rule.log_integrals.sum(),
                _summed(at, gradient, size),
                _summed(at[:, :, None] * size + at[:, None], curvature, size**2),
                rule.means,
                gaps.mT @ (shares * gaps),
                own.slopes,
            )

        values, gradients, curvatures, means, covariances, slopes = zip(
            *self.map(of_batch, point), strict=True
        )
        return Expanded(
            float(sum(values)),
            np.sum(gradients, axis=0),
            floats(sum(curvatures)).reshape(size, size),
            self.by_level(means),
            self.by_level(covariances),
            self._as_matrix(slopes, size),
        )

    def _as_matrix(self, slopes: tuple[Array, ...], size: int) -> Matrix:
        """Return a row for each effect, as a sparse matrix where a level touches few columns."""
        if all(own.shape[-1] == size for own in slopes) and not self._is_sparse:
            return self.by_level(slopes).reshape(-1, size)
        effects = np.arange(len(self.precision))[:, None]
        places = [
            np.broadcast_arrays(
                own, b.levels[:, None, None] * len(effects) + effects, b.touched[:, None]
            )
            for own, b in zip(slopes, self.batches, strict=True)
        ]
        values, rows, columns = (np.concatenate([p[k].ravel() for p in places]) for k in range(3))
        found = sparse.csr_array((values, (rows, columns)), (len(self._order) * len(effects), size))
        return found if self.likelihood.layout.dimensions == 1 else dense(found)

    @cached_property
    def _is_sparse(self) -> bool:
        rows = self.likelihood.source
        assert isinstance(rows, Rows)
        return any(map(sparse.issparse, self.likelihood.layout.design(rows).columns()[0]))

    def mean_shift(self, posterior: Normalised) -> tuple[Array, Array]:
        """Return what the head's uncertainty adds to its gradient, and to the effects' means.

        Both are to first order in the head's covariance S. Averaging a level's likelihood over the
        head multiplies it by 1 + (gᵀSg - tr(SH)) / 2, with g and H its gradient and curvature.
        """
        family, covariance = self.likelihood.family, posterior.factorisation.head.covariance

        def of_batch(batch: Batch, rule: Rule) -> tuple[Array, Array]:
            own, at = Following.of(batch, rule, self.precision), batch.touched
            spread, bends = covariance[at[:, :, None], at[:, None]], rule.derivatives[2]
            variances = own.columns @ spread[:, None] @ own.columns.mT
            moves = own.scores @ spread  # S g
            lifts = np.vecdot(moves, own.scores) - np.einsum("lnkab,lnab->lk", bends, variances)
            lifts = rule.shares * (lifts - np.vecdot(lifts, rule.shares)[:, None])
            skew = rule.averaged(_row_skew(family, batch, rule, variances[:, :, None]))
            gradient = np.einsum("lna,lnap->lp", skew, own.columns) / 2
            gradient += (lifts[:, None] @ own.scores)[:, 0] / 2
            # The curvature changes together with the gradient.
            of_rows = (rule.shares[..., None] * moves)[:, None] @ own.columns.mT
            gradient -= np.einsum(
                "lna,lnap->lp", (bends * of_rows[..., None, :]).sum((2, 4)), own.columns
            )
            shifts = lifts[:, None] @ (rule.effects - rule.means[:, None]) / 2
            return _summed(at, gradient, len(covariance)), shifts[:, 0]

        gradients, shifts = zip(*self.map(of_batch, posterior.mean), strict=True)
        return np.sum(gradients, axis=0), self.by_level(shifts).ravel()

    def expected(self, posterior: Normalised, families: list[Family]) -> Array:
        """Return the posterior mean of the log likelihood's kernel, under each family."""
        covariance = posterior.factorisation.head.covariance

        def of_batch(batch: Batch, rule: Rule) -> Array:
            at, slopes = batch.touched, Following.of(batch, rule, self.precision).slopes
            rest = batch.columns + batch.values @ slopes[:, None]  # the effects take up a part
            variances = rest @ covariance[at[:, :, None], at[:, None]][:, None] @ rest.mT
            totals = []
            for family in families:
                values, _, bends = map(rule.averaged, batch.evaluate(family, rule.predictors, 2))
                totals.append(values.sum() - np.vdot(bends, variances) / 2)
            return floats(totals)

        return floats(sum(self.map(of_batch, posterior.mean)))

    def higher_derivatives(self, point: Array, moves: Array) -> Array:
        """Return the third and fourth derivatives along each column, over two steps each way.

        Each column also moves the effects, so that the rule stays where it is needed.
        """
        rows, family = self.likelihood.source, self.likelihood.family
        assert isinstance(rows, Rows)
        of_rows = self.likelihood.layout.design(rows).times(moves)
        of_rows = of_rows.reshape(len(rows), -1, moves.shape[1])
        of_levels = moves[-len(self._order) * len(self.precision) :]
        of_levels = of_levels.reshape(len(self._order), -1, moves.shape[1])

        def of_batch(batch: Batch, rule: Rule) -> Array:
            pulls = rule.effects @ self.precision @ of_levels[batch.levels]
            base = np.log(rule.shares) - rule.derivatives[0].sum(axis=1)
            changes = np.zeros((4, moves.shape[1]))
            for (side, step), at in product(enumerate((-2, -1, 1, 2)), range(moves.shape[1])):
                a = rule.predictors + step * of_rows[batch.rows, None, :, at]
                logs = base + batch.evaluate(family, a, 0)[0].sum(axis=1) - step * pulls[..., at]
                changes[side, at] = log_sum_exp(np.where(rule.shares > 0, logs, -np.inf)).sum()
            return floats(np.array([[-0.5, 1, -1, 0.5], [1, -4, -4, 1]]) @ changes)

        return floats(sum(self.map(of_batch, point)))


def _row_skew(family: Family, batch: Batch, rule: Rule, variances: Array) -> Array:
    """Return `Family.skew` at each point, times the rows' weights."""
    shape = rule.predictors.shape
    at = np.unravel_index(np.arange(batch.rows.size).repeat(shape[2]), batch.rows.shape)
    axes = shape[3:] * (shape[3] > 1)
    a, outcomes = rule.predictors.reshape(-1, *axes), batch.outcomes[at]
    variances = np.broadcast_to(variances, shape + shape[3:]).reshape(-1, *axes * 2)
    _, gradient, curvature = family.evaluate(a, outcomes)
    skew = family.skew(a, outcomes, gradient, curvature, variances).reshape(shape)
    return floats(np.nan_to_num(skew, posinf=0, neginf=0) * batch.weights[..., None, None])


def _as_factor(marginal: Marginal, head: Array, found: Expanded) -> Quadratic:
    """Each level's Gaussian, over its prior, integrates to 1 against that prior."""
    prior, precisions = marginal.precision, floats(np.linalg.inv(found.covariances))
    pulls, weighted = found.means @ prior, blockwise(precisions, found.slopes)
    volumes = np.linalg.slogdet(found.covariances @ prior)[1].sum()
    value = found.value + (np.vdot(pulls, found.means) - volumes) / 2
    head_curvature = found.curvature + dense(found.slopes.T @ weighted)
    return Quadratic(
        np.append(head, found.means),
        float(value),
        np.append(found.gradient, pulls),
        Bordered(head_curvature, precisions - prior, -weighted),
    )


def _ascent(curvature: Array, gradient: Array) -> tuple[Array, bool]:
    """Return Newton's step, and whether the curvature is positive. If not, its size is used."""
    try:
        return Cholesky.of(curvature, curvature).solve(gradient), True
    except SingularError:
        units = np.abs(curvature.diagonal()) ** -0.5
        sizes, vectors = np.linalg.eigh(curvature * np.outer(units, units))
        along = gradient * units @ vectors / np.maximum(abs(sizes), 1e-3)
        return units * (vectors @ along), False


def marginal_factor(likelihood: Likelihood, prior: Quadratic, near: Quadratic) -> FactorAt:
    """Return the data's factor and the effects' prior precision. `near` is a nearby fit's."""
    marginal, size = Marginal.under(likelihood, prior), len(prior.precision.head)
    try:
        point = (near + prior).normalised.mean
    except FAILURES:
        point = near.point

    def log_posterior(point: Array, found: Expanded) -> float:
        return found.value + float(prior.at(np.append(point[:size], prior.point[size:])).value)

    found = marginal.expand(point)
    for _ in range(_STEPS):
        gradient = found.gradient + prior.at(point).gradient[:size]
        if not np.isfinite(found.curvature).all():
            break
        step, is_peak = _ascent(found.curvature + prior.precision.head, gradient)
        if (decrement := step @ gradient) < _SETTLED * max(size / 10, 1) and is_peak:
            return FactorAt(_as_factor(marginal, point[:size], found), marginal.precision)
        least = log_posterior(point, found) - _SAFE * (decrement < _SAFE)
        for _ in range(20):
            ahead = np.append(point[:size] + step, found.means.ravel() + found.slopes @ step)
            if log_posterior(ahead, there := marginal.expand(ahead)) > least:
                break
            step = step / 3
        else:
            break
        point, found = ahead, there
    message = "The quadrature over the group effects did not converge. Use a narrower prior."
    return FactorAt(find_mode(likelihood, prior, near.point).factor, marginal.precision, message)
