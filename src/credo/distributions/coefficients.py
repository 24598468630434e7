"""The posterior of the coefficients, as they are reported."""

from functools import cached_property

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats
from credo.design.features import Features
from credo.distributions.base import Table
from credo.distributions.covariances import Separate
from credo.distributions.mixture import Mixture
from credo.distributions.posterior import Posterior
from credo.families.multinomial import Multinomial


class PosteriorMixture(Mixture):
    """Linear functions of the coefficients."""

    def __init__(self, posterior: Posterior, shape: tuple[int, ...]) -> None:
        self._posterior, self._shape = posterior, shape
        self._weights, self._freedom = posterior.weights, posterior.freedom
        self._block_rows = max(BLOCK_ELEMENTS // len(self._weights), 1)

    def _inflated(self, squared_scales: Array) -> Array:
        """The components' variances. A value whose far tail carries its variance has none."""
        posterior = self._posterior
        if posterior.has_variance:
            return posterior.inflation * squared_scales
        lacking = posterior.diverges(squared_scales) | (posterior.freedom <= 2)
        factors = np.where(lacking, np.inf, posterior.inflation)[:, None]
        return floats(np.where(squared_scales > 0, factors, 0.0) * squared_scales)

    def _between(self, centres: Array) -> Array:
        """The covariance that comes from the components' different centres."""
        gaps = (centres - (centres @ self._weights)[:, None]) * np.sqrt(self._weights)
        return floats(gaps @ gaps.T)

    def _inflated_covariance(self, scale_matrix: Array) -> Array:
        lacking = np.isinf(self.var())
        factors = np.where(np.outer(lacking, lacking), np.inf, self._posterior.inflation)
        return floats(np.where(scale_matrix != 0, factors, 0.0) * scale_matrix)


class Coefficients(PosteriorMixture):
    """Chosen coefficients, or linear combinations of them (the rows of `mixing`).

    The intercept is moved to zero, and a multinomial's predictors become centred classes.
    """

    def __init__(
        self, posterior: Posterior, names: list[str], chosen: Indices, mixing: Array | None = None
    ) -> None:
        super().__init__(posterior, (len(names),))
        self.names, self._chosen, self._mixing = names, chosen, mixing

    def _report(self, coefficients: Array) -> Array:
        layout = self._posterior.layout
        moved = layout.move_coefficients(coefficients, np.zeros(len(layout.shift)))
        if layout.predictors > 1:
            parts = moved.reshape(layout.predictors, layout.width, -1)[:, self._chosen]
            classes = np.tensordot(Multinomial(layout.predictors + 1).basis.T, parts, 1)
            picked = classes.reshape(len(classes) * len(self._chosen), coefficients.shape[1])
        else:
            picked = moved[self._chosen]
        return picked if self._mixing is None else self._mixing @ picked

    def _map(self) -> Array:
        """The matrix whose transpose `_report` applies."""
        layout = self._posterior.layout
        if layout.predictors > 1:
            return self._report(np.eye(self._posterior.means.shape[1])).T
        mixing = np.eye(len(self._chosen)) if self._mixing is None else self._mixing
        features = np.zeros((self._posterior.means.shape[1], len(mixing)))
        features[self._chosen] = mixing.T
        if layout.intercept:
            features[1 : layout.width] -= np.outer(layout.shift, features[0])
        return features

    def _variances(self) -> Array:
        posterior = self._posterior
        if posterior.layout.predictors > 1 or self._mixing is not None:
            features, corner = self._map(), posterior.prior.corner
            if not features[corner:].any():
                return posterior.covariances.of_rows(Features(features[:corner].T, False))
            alone = np.eye(len(self._weights))
            products = (posterior.covariances.times(weights, features) for weights in alone)
            return np.stack([(features * product).sum(axis=0) for product in products], axis=1)
        covariances = posterior.covariances
        if isinstance(covariances, Separate) and (self._chosen < posterior.prior.corner).all():
            diagonals = np.array([factor.corner_variances for factor in covariances.factors])
        else:
            diagonals = posterior.diagonals  # with every level's effects
        variances = diagonals.T[self._chosen]
        moves = posterior.layout.intercept and posterior.layout.shift.any()
        if moves and len(self._chosen) and self._chosen[0] == 0:
            intercept = Coefficients(posterior, [""], self._chosen[:1], np.eye(1))
            variances[0] = intercept._variances()[0]
        return variances

    @cached_property
    def _whole(self) -> Table:
        return self._report(self._posterior.means.T), self._variances()

    def _table(self, rows: slice) -> Table:
        return tuple(part[rows] for part in self._whole)

    def var(self) -> Array:
        return self._table_moments(self._whole)[1]

    def mean(self) -> Array:
        return self._report(self._posterior.mean[:, None])[:, 0]

    def _cov(self) -> Array:
        features = self._map()
        within = self._report(self._posterior.covariances.times(self._weights, features))
        return self._inflated_covariance(within) + self._between(self._whole[0])

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return self._report(self._posterior.draw(count, random)[1]).T
