"""Outcomes of repeated measures, given the outcomes that are known for the same subject.

A row without an outcome is predicted from all of those. A row with one is predicted from those of
the earlier visits, so that the densities of a subject's rows multiply to their joint density.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, floats
from credo.linalg.factorisation import diagonals
from credo.linalg.roots import invert_lower
from credo.posterior.base import Table
from credo.posterior.coefficients import PosteriorMixture
from credo.posterior.draws import Draws
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.predictive.predictor import Predictor, component_moments, sampled_predictors
from credo.rows.sources import Rows
from credo.rows.units import by_size


def subjects_of(rows: Rows) -> list[Indices]:
    """Return `by_size` of the rows: those with outcomes first, and then in the order of visits."""
    assert rows.units is not None
    assert rows.visits is not None
    unknown = np.isnan(rows.outcome)
    return list(by_size(rows.units, rows.visits + unknown * (rows.visits.max(initial=0) + 1)))


def _blocks(covariance: Array, rows: Rows, subjects: list[Indices]) -> Iterator[Array]:
    for own in subjects:
        visits = np.asarray(rows.visits)[own]
        yield covariance[visits[:, :, None], visits[:, None]]


def _assembled(subjects: list[Indices], blocks: Iterable[Array]) -> Matrix:
    """Return the matrix over all rows that has these blocks."""
    count = sum(own.size for own in subjects)
    rows = np.concatenate([own.repeat(own.shape[1]) for own in subjects])
    columns = np.concatenate([np.tile(own, own.shape[1]).ravel() for own in subjects])
    values = np.concatenate([block.ravel() for block in blocks])
    return sparse.csr_array((values, (rows, columns)), (count, count))


def whitening(covariance: Array, rows: Rows, subjects: list[Indices]) -> Matrix:
    """Return the matrix that makes the rows' noise independent, with an sd of 1."""
    roots = map(np.linalg.cholesky, _blocks(covariance, rows, subjects))
    return _assembled(subjects, (invert_lower(floats(root)) for root in roots))


class VisitOutcomes(PosteriorMixture):
    """An outcome is y - M (y - a), plus M times new noise. y is zero where it is not known.

    The matrix M takes from each row what the known outcomes explain of it (Matheron's rule).
    """

    def __init__(self, posterior: Posterior, rows: Rows) -> None:
        super().__init__(posterior, (len(rows),), None)
        rows = replace(rows, y=np.full(len(rows), np.nan)) if rows.y is None else rows
        self._subjects, self._is_known = subjects_of(rows), ~np.isnan(rows.outcome)
        self._rows = replace(rows, y=np.nan_to_num(rows.outcome))
        each = []
        for component in range(len(posterior.weights)):
            alone, mixed, noise = self._conditioned(component)
            means, variances = component_moments(alone, mixed)
            means = means[:, 0] + self._rows.outcome - mixed.outcome
            each.append([means, variances[:, 0] + (noise * noise).sum(axis=1)])
        self._whole = tuple(np.stack(each, axis=-1))

    def _matrices(self, component: int) -> tuple[Matrix, Matrix]:
        """Return M, and M times the root of the noise's covariance."""
        posterior, rows, found = self._posterior, self._rows, []
        covariance = posterior.prior.over_visits(posterior.nodes.points[component])
        # A subject's known outcomes also tell of the effects of a level that the fit never saw.
        of_new_levels = [
            (group.values * (group.codes >= group.levels)[:, None]) @ roots[component]
            for group, roots in zip(rows.groups, posterior.new_level_roots(), strict=True)
        ]
        for own, block in zip(
            self._subjects, _blocks(covariance, rows, self._subjects), strict=True
        ):
            whole = block + sum(each[own] @ each[own].mT for each in of_new_levels)
            root = floats(np.linalg.cholesky(whole))
            on_diagonal = diagonals(root)[..., None] * np.eye(own.shape[1])
            unexplained = np.where(self._is_known[own][:, None], on_diagonal, root)
            matrix = unexplained @ invert_lower(root)
            found.append((matrix, matrix @ np.linalg.cholesky(block)))
        matrices, noises = zip(*found, strict=True)
        return _assembled(self._subjects, matrices), _assembled(self._subjects, noises)

    def _conditioned(self, component: int) -> tuple[Posterior, Rows, Matrix]:
        posterior, (matrix, noise) = self._posterior, self._matrices(component)
        alone = replace(
            posterior,
            nodes=Nodes.single(posterior.nodes.points[component]),
            means=posterior.means[[component]],
            covariances=posterior.covariances.only(component),
        )
        return alone, self._rows.mixed(matrix), noise

    def _table(self, rows: slice) -> Table:
        return tuple(part[rows] for part in self._whole)

    def _cov(self) -> Array:
        total = self._between(self._whole[0])
        for component, weight in enumerate(self._weights):
            alone, mixed, noise = self._conditioned(component)
            total += weight * (Predictor(alone, mixed)._cov() + noise @ noise.T)
        return total

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        posterior, y = self._posterior, self._rows.outcome[:, None]
        components, values, _ = posterior.draw(count, random)
        found = sampled_predictors(posterior, self._rows, Draws(values, components, ""), random)
        for component in np.unique(components).tolist():
            (matrix, noise), at = self._matrices(component), components == component
            white = random.standard_normal((len(y), at.sum()))
            found[:, at] = y - matrix @ (y - found[:, at]) + noise @ white
        return found.T
