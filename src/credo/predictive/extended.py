"""A posterior with further coefficients that no fitted row had: new categories, or new times.

Given the hyperparameters, they are a linear function of the fitted coefficients plus noise. They
are stored after the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, floats
from credo.limits import require_memory
from credo.linalg.extension import Extension
from credo.linalg.factorisation import Loadings
from credo.linalg.precision import Precision
from credo.posterior.covariances import Covariances
from credo.posterior.draws import FOR_ROWS
from credo.posterior.posterior import Posterior
from credo.rows.features import Design
from credo.rows.layout import Layout
from credo.rows.sources import Rows
from credo.rows.split import spread_out

# From new rows, to those rows as the fitted layout reads them, and each predictor's added columns.
Reader = Callable[[Rows], tuple[Rows, list[Matrix]]]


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


@dataclass(frozen=True, eq=False, kw_only=True)
class _Layout(Layout):
    fitted: Layout
    read: Reader

    def _build(self, rows: Rows) -> Design:
        own, added = self.read(rows)
        return _Design(self.fitted.design(own), added)


@dataclass(frozen=True, eq=False)
class _Covariances(Covariances):
    fitted: Covariances
    parts: list[Extension]  # for each component

    @property
    def _count(self) -> int:
        return len(self.parts[0].sds)

    def of_rows(self, design: Design) -> Array:
        assert isinstance(design, _Design)
        variances = np.array([part.variances for part in self.parts]).T
        noise = np.stack([(matrix * matrix) @ variances for matrix in design.added], axis=1)
        size = noise.shape[1]
        noise = noise[:, 0] if size == 1 else noise[:, None] * np.eye(size)[..., None]
        if self.parts[0].lever is None:
            return floats(self.fitted.of_rows(design.fitted) + noise)
        each = [
            self.fitted.only(at).of_rows(design.through(part.lever))
            for at, part in enumerate(self.parts)
        ]
        return floats(np.concatenate(each, axis=-1) + noise)

    def loadings(self, design: Design, component: int) -> Loadings:
        assert isinstance(design, _Design)
        return self.fitted.loadings(design.fitted, component)

    def level_moves(self, component: int, white: Array) -> Array:
        return self.fitted.level_moves(component, white)

    def diagonals(self) -> Array:
        """For the added ones this is only their noise, which shows if a variance is finite."""
        return np.hstack([self.fitted.diagonals(), [part.variances for part in self.parts]])

    def only(self, component: int) -> "_Covariances":
        return _Covariances(self.fitted.only(component), [self.parts[component]])

    def stretched(self, head: Array) -> "_Covariances":
        return replace(self, fitted=self.fitted.stretched(head))

    def require_whole(self, purpose: str) -> None:
        self.fitted.require_whole(purpose)

    def white_size(self, coefficients: int) -> int:
        return self.fitted.white_size(coefficients - self._count) + self._count

    def times(self, weights: Array, matrix: Array) -> Array:
        (own, added), total = np.split(matrix, [-self._count]), np.zeros(matrix.shape)
        for at in np.flatnonzero(weights).tolist():
            part = self.parts[at]
            pulled = own if part.lever is None else own + part.lever.T @ added
            top = self.fitted.only(at).times(np.ones(1), pulled)
            total += weights[at] * np.vstack([top, part.values(top, part.noise(added, True))])
        return total

    def unwhiten(self, component: int, white: Array) -> Array:
        own, added = np.split(white, [-self._count])
        top = self.fitted.unwhiten(component, own)
        return np.vstack([top, self.parts[component].values(top, added)])

    def log_det(self, component: int) -> float:
        return self.fitted.log_det(component) + 2 * float(np.log(self.parts[component].sds).sum())


def _extended(
    posterior: Posterior, parts: list[Extension], read: Reader, mean: Array, seed: int
) -> Posterior:
    """`mean` is what the added coefficients have beside their dependence on the others."""
    old, draws = posterior.layout, posterior.draws
    if draws:
        what = f"Draws for {len(mean):,} new columns or times"
        require_memory(len(mean) * FOR_ROWS, what, "Predict fewer rows at a time.")
        draws = draws.thinned(FOR_ROWS)
        added = np.random.default_rng(seed).standard_normal((len(mean), len(draws.components)))
        added = (added - added.mean(axis=1, keepdims=True)) / added.std(axis=1, keepdims=True)
        for component in np.unique(draws.components):
            own = draws.components == component
            added[:, own] = parts[component].values(draws.values[:, own], added[:, own])
        draws = replace(draws, values=np.vstack([draws.values, mean[:, None] + added]))
    means = [
        mean if part.lever is None else mean + part.lever @ fitted
        for part, fitted in zip(parts, posterior.means, strict=True)
    ]
    same = old.intercept, old.shift, old.predictors, old.roles, old.is_sparse
    return replace(
        posterior,
        layout=_Layout(*same, fitted=old, read=read),
        means=np.hstack([posterior.means, means]),
        covariances=_Covariances(posterior.covariances, parts),
        draws=draws,
    )


def _new_columns(
    layout: Layout, kept: Indices, added: Indices, owners: Indices, rows: Rows
) -> tuple[Rows, list[Matrix]]:
    columns, each = sparse.csr_array(rows.X[:, added]), np.eye(layout.dimensions)
    if layout.roles:
        matrices = [columns @ sparse.diags_array(own[owners]) for own in each]
    else:
        matrices = [sparse.csr_array(sparse.kron(own[None], columns)) for own in each]
    return replace(rows, X=rows.X[:, kept]), matrices


def with_columns(
    posterior: Posterior, kept: Indices, added: Indices, mean: Array, sds: Array, owners: Indices
) -> Posterior:
    """Return it for rows whose fitted columns are at `kept`. The `added` ones keep their prior.

    `sds` has a row for each component.
    """
    layout = posterior.layout
    parts = [Extension(own) for own in np.tile(sds, layout.predictors)]
    read = partial(_new_columns, layout, kept, added, owners)
    return _extended(posterior, parts, read, np.tile(mean, layout.predictors), 0)


def _new_levels(layout: Layout, term: int, count: int, rows: Rows) -> tuple[Rows, list[Matrix]]:
    group, fed = rows.groups[term], layout.fed_by(term)
    new = np.flatnonzero(group.codes >= group.levels)
    added: list[Any] = [sparse.csr_array((len(rows), count))] * layout.dimensions
    for copy, at in enumerate(fed):
        places = new, (group.codes[new] - group.levels) * len(fed) + copy
        added[at] = sparse.csr_array((np.ones(len(new)), places), added[at].shape)
    return replace(rows), added


def with_new_coefficients(
    posterior: Posterior, term: int, at: Indices, parts: list[Extension]
) -> Posterior:
    """Return it for rows whose codes in group number `term` count new levels after the fitted.

    The `parts` are written for the term's own coefficients, which are at the places `at`.
    """
    size, count = posterior.means.shape[1], len(parts[0].sds)
    parts = [replace(part, lever=spread_out(part.lever, at, size)) for part in parts]
    read = partial(_new_levels, posterior.layout, term, count)
    return _extended(posterior, parts, read, np.zeros(count), 1 + term)
