"""The linear model's exact factor where a subject's noise has the covariance Σ over visits.

Each subject's rows are multiplied by an inverse root of Σ at that subject's visits. That leaves
independent rows with an sd of 1, whose cross products are the factor.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, LOG_TWO_PI, Array, Indices, dense, floats, slices
from credo.engine.hyperparameters.integrate import integrate
from credo.engine.hyperparameters.method import FactorAt, Method
from credo.errors import CredoError
from credo.limits import require_memory
from credo.linalg.factorisation import Schur, diagonals
from credo.linalg.precision import Bordered, Dense, Precision
from credo.linalg.quadratic import Normalised, Quadratic
from credo.linalg.roots import invert_lower
from credo.posterior.posterior import Posterior
from credo.rows.layout import Layout
from credo.rows.sources import Rows
from credo.rows.units import summing
from credo.terms.prior import Prior

# The steps of EM toward a first guess at Σ, and the change in it, in posterior sds, that ends them.
_EM_STEPS, _SETTLED = 30, 0.1
_LEAST_NOISE = (
    1e-7  # a visit's sd given the earlier ones, over the outcome's: squares lose the rest
)


class _Subjects(NamedTuple):
    """The rows as subjects x visits x columns, with zeros at the visits that were missed.

    The columns are those of the head, then what the last group term's effects multiply, and then
    the residual. Many alike subjects are replaced by a few that have the same cross products.
    """

    table: Array
    pattern: Indices  # each subject's
    level: Indices  # of the last group term
    attended: Array  # patterns x visits
    counts: Array  # of the true subjects with each pattern

    @staticmethod
    def of(rows: Rows, layout: Layout, point: Array, visits: int) -> "_Subjects":
        assert rows.units is not None
        design = layout.design(rows)
        head = design.columns()[0][0] if rows.groups else design.times(np.eye(len(point)))
        own = [group.values for group in rows.groups[-1:]]
        kept, width = rows.repeats > 0, head.shape[1] + sum(v.shape[1] for v in own) + 1
        known, subject = np.unique(rows.units[kept], return_inverse=True)
        remedy = "Use fewer columns, or fewer levels in all but the largest group term."
        require_memory(len(known) * visits * width, "The subjects' visits", remedy)
        residuals = rows.outcome - layout.predictor(rows, point)
        table, seen = np.zeros((len(known), visits, width)), np.zeros((len(known), visits), bool)
        places = subject, np.asarray(rows.visits)[kept]
        table[places], seen[places] = np.column_stack([dense(head), *own, residuals])[kept], True
        attended, pattern, counts = np.unique(seen, axis=0, return_inverse=True, return_counts=True)
        level = np.zeros(len(known), np.intp)
        level[subject] = rows.groups[-1].codes[kept] if rows.groups else 0
        found = _condensed(table, pattern.ravel(), level)
        return _Subjects(*found, floats(attended), floats(counts))


def _condensed(table: Array, pattern: Indices, level: Indices) -> tuple[Array, Indices, Indices]:
    """Subjects with one pattern and one level need no more stand-ins than their rank."""
    keys = pattern * (level.max() + 1) + level
    order, kept = np.argsort(keys, kind="stable"), np.ones(len(table), bool)
    for alike in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        if len(alike) > 3 * table.shape[1]:
            cells = table[alike].reshape(len(alike), -1)
            sizes = np.linalg.norm(cells, axis=0)
            _, values, axes = np.linalg.svd(cells / (sizes + (sizes == 0)), full_matrices=False)
            rank = np.count_nonzero(values > 1e-13 * values[0])
            table[alike[:rank]] = (values[:rank, None] * axes[:rank] * sizes).reshape(
                rank, *table.shape[1:]
            )
            kept[alike[rank:]] = False
    return table[kept], pattern[kept], level[kept]


@dataclass(eq=False)
class _Whitened(Method):
    prior: Prior
    subjects: _Subjects
    point: Array  # at which the residuals were taken
    has_one_precision = False

    def __post_init__(self) -> None:
        (count, visits, width), patterns = self.subjects.table.shape, len(self.subjects.counts)
        self.row_work = count * visits * width * (visits + width) / 5e3 + patterns * visits**2 / 25
        self.first = FactorAt(self._factor(self.prior.over_visits(self.prior.start)))

    def _roots(self, covariance: Array) -> Array:
        """Return an inverse root for each pattern, with ones on the diagonal at missed visits."""
        attended, eye = self.subjects.attended, np.eye(covariance.shape[-1])
        own = np.where(attended[:, None] * attended[..., None], covariance[..., None, :, :], eye)
        return invert_lower(floats(np.linalg.cholesky(own)))

    def _sums(self, covariance: Array) -> tuple[Array, Array, Array]:
        """Return log |T|, all cross products, and by level those of the last group term."""
        subjects, roots, head = self.subjects, self._roots(covariance), self.prior.dense_size
        white = roots[..., subjects.pattern, :, :] @ subjects.table
        flat = white.reshape(*white.shape[:-3], -1, white.shape[-1])
        volume, by_level = np.log(diagonals(roots)).sum(axis=-1) @ subjects.counts, np.zeros(0)
        if not self.prior.is_dense:
            each = np.moveaxis(white[..., head:-1].mT @ white, -3, 0)
            levels = (self.prior.size - head) // each.shape[-2]
            by_level = summing(subjects.level, levels) @ each.reshape(len(each), -1)
            by_level = np.moveaxis(by_level.reshape(levels, *each.shape[1:]), 0, -3)
        return volume, flat.mT @ flat, by_level

    def _factor(self, covariance: Array) -> Quadratic:
        if covariance.ndim == 2:
            volume, products, by_level = self._sums(covariance)
        else:
            table = self.subjects.table
            parts = slices(
                len(covariance),
                BLOCK_ELEMENTS // (table.size + table[..., 0].size * table.shape[1]),
            )
            each = [self._sums(covariance[part]) for part in parts]
            volume, products, by_level = map(np.concatenate, zip(*each, strict=True))
        head, stack = self.prior.dense_size, covariance.shape[:-2]
        value = volume - (products[..., -1, -1] + self.weight * LOG_TWO_PI) / 2
        gradient = products[..., -1, :head]
        precision: Precision = Dense(products[..., :head, :head])
        if not self.prior.is_dense:
            gradient = np.concatenate([gradient, by_level[..., -1].reshape(*stack, -1)], axis=-1)
            cross = by_level[..., :head].reshape(*stack, -1, head)
            precision = Bordered(precision.head, by_level[..., head:-1], cross)
        return Quadratic(self.point, value, gradient, precision)

    def find(self, theta: Array, density: Quadratic, near: FactorAt, rough: bool) -> FactorAt:
        return FactorAt(self._factor(self.prior.over_visits(theta)))

    def scatter(self, covariance: Array, posterior: Normalised) -> Array:
        """Return the expected mean square of the noise at all visits, seen or not: EM's next Σ."""
        subjects, head = self.subjects, self.prior.dense_size
        factorisation, step = posterior.factorisation, posterior.mean - self.point
        columns, own, residuals = np.split(subjects.table, [head, -1], axis=-1)
        residuals, parts = residuals - columns @ step[:head, None], []
        if isinstance(factorisation, Schur):
            shape = len(factorisation.block_roots), own.shape[-1], -1
            residuals = residuals - own @ step[head:].reshape(shape)[subjects.level]
            columns = columns - own @ dense(factorisation.coupling).reshape(shape)[subjects.level]
            parts.append(own @ factorisation.block_roots[subjects.level])
        moves = np.concatenate([columns @ factorisation.head.root, residuals, *parts], axis=-1)
        roots = self._roots(covariance) * subjects.attended[:, None]
        precisions = roots.mT @ roots
        pulls = precisions[subjects.pattern] @ moves
        excess = (pulls @ pulls.mT).sum(axis=0) - np.tensordot(subjects.counts, precisions, 1)
        return floats(covariance + covariance @ excess @ covariance / subjects.counts.sum())

    def expectation(
        self, theta: Array, found: FactorAt, posterior: Normalised, used: float
    ) -> Callable[[Array], Array]:
        scatter = self.scatter(self.prior.over_visits(theta), posterior)
        residuals, count = self.prior.residuals, self.subjects.counts.sum()
        assert residuals

        def expected(points: Array) -> Array:
            roots = residuals.inverse_root(points[:, : residuals.size])
            each = np.log(diagonals(roots)) - np.vecdot(roots @ scatter, roots) / 2
            return floats(count * each.sum(axis=1))

        return expected


def _near_posterior(data: _Whitened, layout: Layout, unit: float) -> Prior:
    """Return the prior with a first guess at Σ, by EM with no structure.

    Where a visit has hardly more subjects than there are visits, one imagined subject with
    independent noise keeps that guess positive definite.
    """
    prior, subjects = data.prior, data.subjects
    assert prior.residuals
    covariance, density = prior.over_visits(prior.start), prior.at(prior.start, layout.shift)
    count, seen = subjects.counts.sum(), subjects.counts @ subjects.attended
    imagined = (len(seen) / np.maximum(seen, len(seen))) ** 4
    for _ in range(_EM_STEPS):
        scatter = data.scatter(covariance, (data._factor(covariance) + density).normalised)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        covariance = scatter + np.diag(scatter.diagonal() * imagined / count)
        change = whitening @ covariance @ whitening.T - np.eye(len(seen))
        if (whitening.diagonal() > 1 / (_LEAST_NOISE * unit)).any():
            visit = prior.residuals.repeated.visits[whitening.diagonal().argmax()]
            raise CredoError(
                f"At the visit {visit!r}, the model predicts the outcome perfectly, so there is no "
                "noise to describe. That happens at the baseline when the outcome is a change from "
                "it, or when the baseline is also a predictor. Leave out that visit's rows."
            )
        if np.abs(change).max() < _SETTLED / np.sqrt(count):
            break
    spare = np.maximum(seen * (1 - layout.width / seen.sum()), 1)
    residuals = replace(prior.residuals, guess=floats(np.linalg.cholesky(covariance)), counts=spare)
    starts = tuple(residuals.starting(prior.hyperparameters))
    return replace(prior, residuals=residuals, hyperparameters=starts)


def solve(rows: Rows, prior: Prior, layout: Layout, unit: float) -> Posterior:
    """`unit` is the sd of the outcome."""
    assert prior.residuals
    if prior.heavy_tailed:
        raise CredoError("repeated() takes no heavy-tailed prior. Use Normal, Weak or Shrinkage.")
    # Residuals from least squares are small, so that nothing cancels in their squares.
    design, zeros = layout.design(rows), np.zeros(prior.size)
    pulls = design.transposed_times(rows.weigh(rows.outcome - layout.predictor(rows, zeros)))
    plain = Quadratic(zeros, 0.0, pulls, design.gram(rows.repeats)) * unit**-2
    point = (plain + prior.at(prior.start, layout.shift)).normalised.mean
    subjects = _Subjects.of(rows, layout, point, len(prior.residuals.guess))
    data = _Whitened(FactorAt(plain), prior, subjects, point, weight=rows.weight)
    prior = _near_posterior(data, layout, unit)
    return integrate(replace(data, prior=prior), prior, layout, prior.start)
