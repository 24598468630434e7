"""A posterior with further times of a series, which no fitted row had.

Given the scales, they depend only on the fitted times on either side. Their coefficients are
stored after the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from credo.algebra.precision import Precision
from credo.arrays import Array, Indices, Matrix, floats
from credo.design.features import Design
from credo.design.layout import Layout
from credo.design.rows import Rows
from credo.design.split import spread_out
from credo.distributions.covariances import Covariances
from credo.distributions.draws import FOR_ROWS
from credo.distributions.posterior import Posterior
from credo.terms.base import Scales
from credo.terms.field import Series


@dataclass(frozen=True, eq=False)
class _Step:
    """In one component: new values are `lever` times the old coefficients, plus noise.

    The noise is a chain: each value's is `carried` times the one before, plus `sds` times a normal.
    """

    lever: Matrix
    carried: Array
    sds: Array
    copies: int

    @cached_property
    def _chain(self) -> Array:
        """The inverse of the noise's root, as a band."""
        band = np.zeros((self.copies + 1, len(self.sds)))
        band[0], band[-1, : -self.copies] = 1.0, -self.carried[self.copies :]
        return band

    def noise(self, white: Array, transposed: bool = False) -> Array:
        from scipy.linalg.lapack import dtbtrs

        right = white if transposed else self.sds[:, None] * white
        found = (
            floats(dtbtrs(self._chain, right, "L", "NT"[transposed])[0]) if white.size else white
        )
        return self.sds[:, None] * found if transposed else found

    @cached_property
    def variances(self) -> Array:
        return replace(self, carried=self.carried**2, sds=self.sds**2).noise(
            np.ones((len(self.sds), 1))
        )[:, 0]


def _bridge(
    field: Series, scales: Scales, before: Array, after: Array
) -> tuple[Array, Array, Array]:
    """A value's weights on those so many steps before and after it, and the variance left."""
    variance = np.exp(2 * scales[field.sd_names[0]])
    with np.errstate(all="ignore"):
        if not field.stationary:
            total = 1 / before + 1 / after
            return 1 / before / total, 1 / after / total, variance / total
        correlation = np.tanh(scales[f"cor({field.name})"])
        left, right = (
            np.where(np.isinf(g), 0.0, correlation ** np.minimum(g, 2.0**52))
            for g in (before, after)
        )
        kept_left, kept_right, shared = 1 - left**2, 1 - right**2, 1 - (left * right) ** 2
        return (
            left * kept_right / shared,
            right * kept_left / shared,
            variance * kept_left * kept_right / shared,
        )


def _step(
    field: Series, scales: Scales, series: Indices, times: Indices, at: Indices, size: int
) -> _Step:
    """The new times are in order. `at` has the places of the term's own coefficients."""
    keys = field.series + 1j * field.times  # complex numbers sort by one part, then the other
    right = np.searchsorted(keys, series + 1j * times)
    sides = np.clip([right - 1, right], 0, field.nodes - 1)
    present = (field.series[sides] == series) & (sides == [right - 1, right])
    before, after = np.where(present, np.abs(field.times[sides] - times), np.inf)
    weights = np.concatenate(_bridge(field, scales, before, after)[:2])
    places = np.tile(np.arange(len(times)), 2), sides.ravel()
    lever = sparse.csr_array((weights, places), (len(times), field.nodes)) @ field.basis
    follows = (np.diff(right, prepend=-1) == 0) & (np.diff(series, prepend=-1) == 0)
    carried, _, variance = _bridge(
        field, scales, np.where(follows, np.diff(times, prepend=0), before), after
    )
    lever = spread_out(sparse.kron(lever, sparse.eye_array(field.copies), "csr"), at, size)
    return _Step(
        lever,
        (carried * follows).repeat(field.copies),
        np.sqrt(variance).repeat(field.copies),
        field.copies,
    )


@dataclass(frozen=True, eq=False)
class _Design(Design):
    fitted: Design
    added: list[Matrix]  # for each predictor

    def times(self, coefficients: Array) -> Array:
        own, added = np.split(coefficients, [-self.added[0].shape[1]])
        extra = np.stack([matrix @ added for matrix in self.added], axis=1)
        return floats(self.fitted.times(own) + (extra if len(self.added) > 1 else extra[:, 0]))

    def transposed_times(self, per_row: Array) -> Array:
        each = per_row.swapaxes(0, 1) if len(self.added) > 1 else [per_row]
        added = sum(matrix.T @ own for matrix, own in zip(self.added, each, strict=True))
        return np.concatenate([self.fitted.transposed_times(per_row), added])

    def gram(self, weights: Array | None) -> Precision:
        raise NotImplementedError  # nothing is fitted to these rows

    def plus(self, extra: list[Matrix]) -> Design:
        count = self.added[0].shape[1]
        added = [own + more[:, -count:] for own, more in zip(self.added, extra, strict=True)]
        return _Design(self.fitted.plus([more[:, :-count] for more in extra]), added)

    def through(self, lever: Matrix) -> Design:
        return self.fitted.plus([matrix @ lever for matrix in self.added])


@dataclass(frozen=True, eq=False)
class _Layout(Layout):
    fitted: Layout | None = None
    term: int = 0
    count: int = 0

    def _build(self, rows: Rows) -> Design:
        assert self.fitted is not None
        group, fed = rows.groups[self.term], self.fed_by(self.term)
        new = np.flatnonzero(group.codes >= group.levels)
        added: list[Any] = [sparse.csr_array((len(rows), self.count))] * self.dimensions
        for copy, at in enumerate(fed):
            places = new, (group.codes[new] - group.levels) * len(fed) + copy
            added[at] = sparse.csr_array((np.ones(len(new)), places), added[at].shape)
        return _Design(self.fitted.design(replace(rows)), added)


@dataclass(frozen=True, eq=False)
class _Covariances(Covariances):
    fitted: Covariances
    steps: list[_Step]

    @property
    def _count(self) -> int:
        return len(self.steps[0].sds)

    def of_rows(self, design: Design) -> Array:
        assert isinstance(design, _Design)
        found = []
        for at, step in enumerate(self.steps):
            own = self.fitted.only(at).of_rows(design.through(step.lever))[..., 0]
            noise = np.column_stack([matrix @ step.variances for matrix in design.added])
            found.append(
                own + (noise[:, 0] if own.ndim == 1 else noise[:, None] * np.eye(own.shape[1]))
            )
        return np.stack(found, axis=-1)

    def diagonals(self) -> Array:
        """Of a new time, only what it adds: it serves to tell whether a variance is finite."""
        return np.hstack([self.fitted.diagonals(), [step.variances for step in self.steps]])

    def only(self, component: int) -> "_Covariances":
        return _Covariances(self.fitted.only(component), [self.steps[component]])

    def stretched(self, head: Array) -> "_Covariances":
        return replace(self, fitted=self.fitted.stretched(head))

    def white_size(self, coefficients: int) -> int:
        return self.fitted.white_size(coefficients - self._count) + self._count

    def times(self, weights: Array, matrix: Array) -> Array:
        (own, added), total = np.split(matrix, [-self._count]), np.zeros(matrix.shape)
        for at in np.flatnonzero(weights).tolist():
            step = self.steps[at]
            top = self.fitted.only(at).times(np.ones(1), own + step.lever.T @ added)
            total += weights[at] * np.vstack(
                [top, step.lever @ top + step.noise(step.noise(added, True))]
            )
        return total

    def unwhiten(self, component: int, white: Array) -> Array:
        (own, added), step = np.split(white, [-self._count]), self.steps[component]
        top = self.fitted.unwhiten(component, own)
        return np.vstack([top, step.lever @ top + step.noise(added)])

    def log_det(self, component: int) -> float:
        return self.fitted.log_det(component) + 2 * float(np.log(self.steps[component].sds).sum())


def with_times(
    posterior: Posterior, field: Series, term: int, at: Indices, series: Indices, times: Indices
) -> Posterior:
    """For rows whose codes in group number `term` count these times after the fitted ones."""
    old, size, draws = posterior.layout, posterior.means.shape[1], posterior.draws
    named = map(posterior.prior.named, posterior.nodes.points)
    steps = [_step(field, scales, series, times, at, size) for scales in named]
    if draws:
        draws, random = draws.thinned(FOR_ROWS), np.random.default_rng(term)
        added = random.standard_normal((len(steps[0].sds), len(draws.components)))
        for component in np.unique(draws.components):
            own, step = draws.components == component, steps[component]
            added[:, own] = step.lever @ draws.values[:, own] + step.noise(added[:, own])
        draws = replace(draws, values=np.vstack([draws.values, added]))
    means = [step.lever @ mean for step, mean in zip(steps, posterior.means, strict=True)]
    own_fields = old.intercept, old.shift, old.predictors, old.roles, old.is_sparse
    return replace(
        posterior,
        layout=_Layout(*own_fields, old, term, len(steps[0].sds)),
        means=np.hstack([posterior.means, means]),
        covariances=_Covariances(posterior.covariances, steps),
        draws=draws,
    )
