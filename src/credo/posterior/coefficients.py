"""The posterior of the coefficients, as they are reported."""

from functools import cached_property

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, Matrix, dense, floats
from credo.posterior.base import Table
from credo.posterior.draws import Binned
from credo.posterior.mixture import Mixture
from credo.posterior.posterior import Posterior
from credo.posterior.skewness import BINS, bin_weights
from credo.rows.features import Features
from credo.rows.split import Split


def every_draw(posterior: Posterior) -> Binned | None:
    if posterior.draws is None:
        return None
    return Binned(posterior.draws, posterior.parameters[:, :0], posterior.modes)


def covariance_of(draws: Array) -> Array:
    """Return the covariance between the rows."""
    return np.atleast_2d(np.cov(draws, bias=True))


class PosteriorMixture(Mixture):
    """Linear functions of the coefficients."""

    def __init__(self, posterior: Posterior, shape: tuple[int, ...], binned: Binned | None) -> None:
        """Of a refined posterior, the mixture's components are the bins of its draws.

        Of a skewed one, they are a few bins for each of its components.
        """
        self._posterior, self._shape, self._binned = posterior, shape, binned
        self._weights, self._skewness = (binned or posterior).weights, posterior.skewness
        if self._skewness:
            self._weights = np.outer(self._weights, bin_weights()).ravel()
        self._degrees_of_freedom = posterior.degrees_of_freedom
        self._block_rows = max(BLOCK_ELEMENTS // len(self._weights), 1)

    @property
    def _has_bins(self) -> bool:
        return bool(self._binned or self._skewness)

    def _by_bin(self, by_component: Array) -> Array:
        """Repeat values that have the posterior's components on their last axis."""
        return by_component.repeat(BINS, axis=-1) if self._skewness else by_component

    @property
    def _parameters(self) -> Array:
        """The logs of the family's parameters, in each of the mixture's components."""
        return self._by_bin((self._binned or self._posterior).parameters.T).T

    def _require_covariance(self) -> None:
        self._posterior.covariances.require_whole("cov()")

    def _inflated(self, squared_scales: Array) -> Array:
        """The components' variances. A value whose far tail carries its variance has none."""
        posterior = self._posterior
        if self._has_bins or posterior.has_variance:
            return posterior.inflation * squared_scales
        lacking = posterior.diverges(squared_scales) | (posterior.degrees_of_freedom <= 2)
        factors = np.where(lacking, np.inf, posterior.inflation)[:, None]
        return floats(np.where(squared_scales > 0, factors, 0.0) * squared_scales)

    def _between(self, centres: Array) -> Array:
        """The covariance that comes from the components' different centres."""
        weights = self._posterior.weights
        gaps = (centres - (centres @ weights)[:, None]) * np.sqrt(weights)
        return floats(gaps @ gaps.T)

    def _inflated_covariance(self, scale_matrix: Array) -> Array:
        if self._posterior.has_variance:
            return self._posterior.inflation * scale_matrix
        lacking = np.isinf(self.var())
        factors = np.where(np.outer(lacking, lacking), np.inf, self._posterior.inflation)
        return floats(np.where(scale_matrix != 0, factors, 0.0) * scale_matrix)


class Coefficients(PosteriorMixture):
    """Sums of the coefficients, with the intercept taken at zero: one for each row of `mixing`."""

    def __init__(
        self,
        posterior: Posterior,
        names: list[str],
        mixing: Matrix,
        constant: Array | float = 0.0,
        added: Array | float = 0.0,
    ) -> None:
        """`mixing` covers the first coefficients; the others have no weight.

        `added` is an independent variance of each sum, which only its own summaries include.
        """
        super().__init__(posterior, (len(names),), every_draw(posterior))
        small = mixing.shape[0] * mixing.shape[1] < 2500  # SciPy's sparse calls are slow to start
        self.names, self._mixing = names, dense(mixing) if small else mixing
        self._added = np.reshape(added, (-1, 1))
        self._constant = np.broadcast_to(constant, self._shape)[:, None]

    def _report(self, coefficients: Array) -> Array:
        layout = self._posterior.layout
        if layout.shift.any():
            coefficients = layout.move_coefficients(coefficients, np.zeros(len(layout.shift)))
        return floats(self._mixing @ coefficients[: self._mixing.shape[1]])

    def _map(self, rows: Indices | slice = slice(None)) -> Array:
        """The matrix whose transpose `_report` applies."""
        layout, mixing = self._posterior.layout, self._mixing[rows]
        features = np.zeros((self._posterior.prior.size, mixing.shape[0]))
        features[: mixing.shape[1]] = dense(mixing).T
        return layout.from_zero(features)

    def _variances(self) -> Array:
        posterior, mixing = self._posterior, self._mixing
        layout, covariances = posterior.layout, posterior.covariances
        if (quick := covariances.of_sums(self._report)) is not None:
            return quick
        count = mixing.shape[1]
        diagonals = (
            posterior.diagonals
            if posterior.prior.is_dense
            else covariances.leading_diagonals(count)
        )
        variances = floats((mixing * mixing) @ diagonals[:, :count].T)
        moved = layout.moved(count)
        if len(sums := np.flatnonzero((mixing != 0) @ (1 + moved) > 1)):
            features = self._map(sums)
            if not features[posterior.prior.dense_size :].any():
                variances[sums] = covariances.of_leading(features[: posterior.prior.dense_size].T)
            else:
                products = (
                    covariances.times(alone, features) for alone in np.eye(len(posterior.weights))
                )
                variances[sums] = np.stack([(features * each).sum(axis=0) for each in products], 1)
        return variances

    @cached_property
    def _whole(self) -> Table:
        if self._binned:
            means, variances = self._binned.table(
                self._report(self._binned.draws.values) + self._constant
            )
            return means, variances + self._added
        posterior = self._posterior
        table = self._centres(), self._variances() + self._added
        if not self._skewness:
            return table
        weights, size = self._map().T, posterior.prior.dense_size
        sums = Split(
            (Features(weights[:, :size], False),), (np.arange(size),), size, (weights[:, size:],)
        )
        return self._skewness.split(posterior.covariances, sums, *table)

    def _centres(self) -> Array:
        return floats(self._report(self._posterior.means.T) + self._constant)

    def _table(self, rows: slice) -> Table:
        return tuple(part[rows] for part in self._whole)

    def var(self) -> Array:
        return self._table_moments(self._whole)[1]

    def mean(self) -> Array:
        return floats(self._report(self._posterior.mean[:, None]) + self._constant)[:, 0]

    def _cov(self) -> Array:
        if self._binned:
            return covariance_of(self._report(self._binned.draws.values))
        features = self._map()
        within = self._report(self._posterior.covariances.times(self._posterior.weights, features))
        return self._inflated_covariance(within) + self._between(self._centres())

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        return floats(self._report(self._posterior.draw(count, random)[1]) + self._constant).T
