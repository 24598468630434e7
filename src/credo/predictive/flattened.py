"""The predictor whose inverse link is the mean outcome over a population of levels."""

from dataclasses import replace

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.families.links import IntegrableLink, Link
from credo.linalg.quadrature import hermite
from credo.posterior.base import Table
from credo.posterior.posterior import Posterior
from credo.predictive.predictor import Predictor, new_level_variances
from credo.rows.sources import Rows


class Flattened(Predictor):
    """Serves `Expected`. The effects of the rows' new levels are averaged out, not drawn.

    Each component stays normal: exactly for the log and the probit, and nearly for the logit.
    """

    def __init__(self, posterior: Posterior, rows: Rows, link: Link) -> None:
        super().__init__(posterior, replace(rows, groups=tuple(g.known() for g in rows.groups)))
        assert isinstance(link, IntegrableLink)
        self._given, self._link = rows, link

    def _spread(self, rows: slice) -> Array:
        return new_level_variances(self._posterior, self._given[rows])

    def _table(self, rows: slice) -> Table:
        posterior, spread = self._posterior, self._spread(rows)
        if binned := self._binned:
            a = posterior.layout.predictor(self._rows[rows], binned.draws.values)
            return binned.table(self._link.flattened(a, spread[:, binned.draws.components]))
        spread = self._by_bin(spread)
        (means, variances), (points, weights) = self._table_of(posterior, rows), hermite(5)
        values = np.stack(
            [self._link.flattened(means + np.sqrt(variances) * z, spread) for z in points], axis=-1
        )
        means = values @ weights
        return means, (values - means[..., None]) ** 2 @ weights

    def _centres(self) -> Array:
        return self._table(slice(None))[0]

    def _within(self, weights: Array) -> Array:
        """Return the covariance within one component, which the weights pick."""
        within, after = super()._within(weights), self._table(slice(None))[1] @ weights
        stretch = np.sqrt(after / (within.diagonal() + np.finfo(float).tiny))
        return floats(within * np.outer(stretch, stretch))

    def _draw(self, count: int, random: np.random.Generator) -> tuple[Indices, Array, Array]:
        components, draws, noise = super()._draw(count, random)
        spread = self._spread(slice(None))[:, components].T
        return components, self._link.flattened(draws, spread), noise
