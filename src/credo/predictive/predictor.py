"""The linear predictor at new rows, and the Gaussian outcome that adds noise to it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats
from credo.posterior.base import Table
from credo.posterior.coefficients import PosteriorMixture, covariance_of
from credo.posterior.draws import FOR_ROWS, Binned, Draws
from credo.posterior.posterior import Posterior
from credo.posterior.skewness import BINS
from credo.rows.sources import NonFiniteError, Rows
from credo.threads import using_cores


def mean_predictor(posterior: Posterior, rows: Rows) -> Array:
    def predict(block: Rows) -> list[Array]:
        with np.errstate(all="ignore"):
            return [posterior.layout.predictor(block, posterior.mean)]

    mean = np.concatenate(rows.reduce(predict))
    if not np.isfinite(mean).all():
        raise NonFiniteError
    return floats(mean)


def rows_at_once(posterior: Posterior, per_row: int = 1) -> int:
    if posterior.draws:
        return BLOCK_ELEMENTS // FOR_ROWS
    width = max(
        posterior.covariances.white_size(posterior.prior.dense_size),
        len(posterior.weights) * per_row * (BINS if posterior.skewness else 1),
    )
    # A sparse factor has a cost for each block, whatever its rows.
    return max(BLOCK_ELEMENTS // width, 2048 if posterior.layout.is_sparse else 64)


def new_level_variances(posterior: Posterior, rows: Rows) -> Array:
    """What the effects of levels that the fit never saw add: rows (x predictors) x components."""
    layout = posterior.layout
    variances = np.zeros((len(rows), layout.dimensions, len(posterior.weights)))
    for term, (group, roots) in enumerate(
        zip(rows.groups, posterior.new_level_roots(), strict=True)
    ):
        new = np.flatnonzero(group.codes >= group.levels)
        own = ((group.values[new] @ roots) ** 2).sum(axis=2).T
        variances[new[:, None], layout.fed_by(term)] += own[:, None]
    return variances if layout.dimensions > 1 else variances[:, 0]


def component_moments(posterior: Posterior, rows: Rows) -> tuple[Array, Array]:
    """The predictor's mean and variance, with the components on the last axis."""
    variances = posterior.covariances.of_rows(posterior.layout.design(rows))
    if any((group.codes >= group.levels).any() for group in rows.groups):
        added = new_level_variances(posterior, rows)
        variances += (
            added if added.ndim == 2 else added[:, None] * np.eye(added.shape[1])[..., None]
        )
    return posterior.layout.predictor(rows, posterior.means.T), variances


def with_new_levels(
    posterior: Posterior,
    rows: Rows,
    draws: Draws,
    normals: Callable[[int, int, Indices, tuple[int, int]], Array],
    random: np.random.Generator | None = None,
) -> Array:
    """Rows (x predictors) x draws.

    `normals` takes a term, a predictor, the new levels and the shape of the draws of one level's
    effects. It gives those of each level, or one set for all. Unless `random` is given, a stratum's
    baseline hazard has the same draws at every call.
    """
    layout = posterior.layout
    a = layout.predictor(rows, draws.values)
    if baselines := posterior.baselines:
        strata = np.asarray(rows.units)
        return baselines.predictors(a, strata, draws.values, random)
    each = a if layout.dimensions > 1 else a[:, None]
    for term, (group, roots) in enumerate(
        zip(rows.groups, posterior.new_level_roots(), strict=True)
    ):
        if len(new := np.flatnonzero(group.codes >= group.levels)):
            fresh, level = np.unique(group.codes[new], return_inverse=True)
            for at in layout.fed_by(term):
                white = normals(term, at, fresh, (a.shape[-1], roots.shape[-1]))
                effects = np.einsum("sab,lsb->las", roots[draws.components], white)
                for own, values in zip(effects.swapaxes(0, 1), group.values[new].T, strict=True):
                    each[new, at] += values[:, None] * (own[level] if len(own) > 1 else own)
    return a


def drawn_predictors(posterior: Posterior, rows: Rows, draws: Draws) -> Array:
    """Return draws of each row's predictor. A new level's effects use fixed pairs of normals."""

    def normals(term: int, predictor: int, _: Indices, shape: tuple[int, int]) -> Array:
        random = np.random.default_rng([term, predictor])
        half = random.standard_normal((shape[0] // 2 + 1, shape[1]))
        white = np.stack([half, -half], axis=1).reshape(-1, shape[1])[: shape[0]]
        return floats(white / white.std(axis=0))[None]

    return with_new_levels(posterior, rows, draws, normals)


def sampled_predictors(
    posterior: Posterior, rows: Rows, draws: Draws, random: np.random.Generator
) -> Array:
    """Jointly: the rows of a new level share its effects."""

    def normals(_: int, __: int, levels: Indices, shape: tuple[int, int]) -> Array:
        return random.standard_normal((len(levels), *shape))

    return with_new_levels(posterior, rows, draws, normals, random)


class Predictor(PosteriorMixture):
    def __init__(
        self, posterior: Posterior, rows: Rows, noisy: bool = False, binned: Binned | None = None
    ) -> None:
        super().__init__(posterior.compact, (len(rows),), binned or posterior.binned)
        self._rows, self._noisy = rows, noisy
        self._mean = mean_predictor(posterior, rows)
        self._block_rows = rows_at_once(self._posterior)

    def _noise_variances(self, posterior: Posterior, rows: slice) -> Array:
        known = self._rows.noise_sd
        noise = (
            posterior.prior.noise_at(self._binned.parameters) if self._binned else posterior.noise
        )
        own = None if known is None else known[rows]
        return posterior.prior.noise_of_rows(noise, own) ** 2 * self._noisy

    def _table_of(self, posterior: Posterior, rows: slice) -> Table:
        if binned := self._binned:
            means, variances = binned.table(
                drawn_predictors(posterior, self._rows[rows], binned.draws)
            )
        else:
            means, variances = component_moments(posterior, own := self._rows[rows])
            if self._skewness:
                design = posterior.layout.design(own)
                means, variances = self._skewness.split(
                    posterior.covariances, design, means, variances
                )
        return means, variances + self._noise_variances(
            posterior, rows
        ) if self._noisy else variances

    @cached_property
    def _pooled_variances(self) -> Array:
        pooled = self._posterior.pooled
        assert pooled is not None

        def variances(rows: slice) -> Array:
            if self._rows.groups:
                return self._table_of(pooled, rows)[1]
            own = pooled.covariances.of_rows(pooled.layout.design(self._rows[rows]))
            return own + self._noise_variances(pooled, rows)

        return floats(np.concatenate(self._blocks(variances)))

    def _prepare(self) -> None:
        """Do what the blocks share before threads take them up."""
        if len(self._weights) == 1:
            self._pooled_variances  # noqa: B018

    def _evaluate(self, function: str, values: Array) -> Array:
        self._prepare()
        return super()._evaluate(function, values)

    def _table(self, rows: slice) -> Table:
        if len(self._weights) == 1:
            return self._mean[rows, None], self._pooled_variances[rows]
        return self._table_of(self._posterior, rows)

    def mean(self) -> Array:
        return self._mean.copy()

    def var(self) -> Array:
        if self._noisy and self._posterior.diverges(self._posterior.noise**2):
            return np.full(self._shape, np.inf)
        with using_cores():
            if self._posterior.pooled is None:
                return super().var()
            return self._inflated(self._pooled_variances)[:, 0]

    def _within(self, weights: Array) -> Array:
        """The weighted sum of the components' covariances between rows."""
        posterior, design = self._posterior, self._posterior.layout.design(self._rows)
        features = design.transposed_times(np.eye(len(self._rows)))
        return design.times(posterior.covariances.times(weights, features)) + self._of_new_levels(
            weights
        )

    def _of_new_levels(self, weights: Array) -> Array:
        within = np.zeros(self._shape * 2)
        for group, roots in zip(self._rows.groups, self._posterior.new_level_roots(), strict=True):
            shared = (group.codes[:, None] == group.codes) & (group.codes >= group.levels)
            between_effects = np.tensordot(weights, roots @ roots.mT, 1)
            within += shared * (group.values @ between_effects @ group.values.T)
        return within

    def _centres(self) -> Array:
        return self._posterior.layout.predictor(self._rows, self._posterior.means.T)

    def _cov(self) -> Array:
        if self._binned:
            matrix = covariance_of(
                self._posterior.layout.predictor(self._rows, self._binned.draws.values)
            )
            matrix += self._of_new_levels(self._posterior.weights)
        else:
            matrix = self._inflated_covariance(self._within(self._posterior.weights))
            matrix += self._between(self._centres())
        np.fill_diagonal(matrix, self.var())
        return matrix

    def _draw(self, count: int, random: np.random.Generator) -> tuple[Indices, Array, Array]:
        """Each draw's component, its predictors (a row each) and its noise sd."""
        posterior = self._posterior
        components, coefficients, noise = posterior.draw(count, random)
        drawn = Draws(coefficients, components, posterior.method)
        if self._rows.groups:
            return components, sampled_predictors(posterior, self._rows, drawn, random).T, noise
        parts = self._blocks(lambda at: posterior.layout.predictor(self._rows[at], coefficients))
        return components, np.concatenate(parts).T, noise

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        _, draws, noise = self._draw(count, random)
        if not self._noisy:
            return draws
        sd = self._posterior.prior.noise_of_rows(noise, self._rows.noise_sd).T
        return floats(draws + sd * random.standard_normal(draws.shape))
