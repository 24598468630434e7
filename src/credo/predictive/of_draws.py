"""Predictions that are a function of the rows' predictors, from fixed draws of the posterior."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats, log_sum_exp
from credo.families.links import Link, Log
from credo.posterior.base import Table, Tabulated
from credo.posterior.coefficients import covariance_of
from credo.posterior.derived import JointDraws
from credo.posterior.draws import Binned, Draws
from credo.posterior.far_tail import moments_of_draws, undetermined, warn_if_infinite
from credo.posterior.mixture import log_density
from credo.posterior.posterior import Posterior
from credo.predictive.predictor import drawn_predictors, new_level_variances, sampled_predictors
from credo.rows.sources import NonFiniteError, Rows

# From the predictors (draws last), the rows and the draws, to rows (x columns) x draws.
Function = Callable[[Array, Rows, Draws], Array]

# The most and the fewest draws for predictions, and the values that they may hold, which is 128 MB.
_MOST, _FEWEST, _STORED = 4096, 256, 2**24
_KEPT: WeakKeyDictionary[Posterior, Draws] = WeakKeyDictionary()


def even_draws(posterior: Posterior) -> Draws:
    """The same at every call, and in an order of which every start is a fair sample."""
    if posterior not in _KEPT:
        count = int(np.clip(_STORED // posterior.prior.size, _FEWEST, _MOST))
        if posterior.draws:
            drawn = posterior.draws.thinned(count)
            values, components = drawn.values, drawn.components
        else:
            components, values, *_ = JointDraws.even(posterior, count, count)
        order = np.random.default_rng(0).permutation(len(components))
        _KEPT[posterior] = Draws(values[:, order], components[order], posterior.method)
    return _KEPT[posterior]


class FromDraws(Tabulated):
    def __init__(self, posterior: Posterior, rows: Rows, columns: int = 0) -> None:
        self._posterior, self._rows = posterior, rows
        self._shape = (len(rows), columns) if columns else (len(rows),)
        self._use(even_draws(posterior))
        with np.errstate(all="ignore"):
            if not np.isfinite(posterior.layout.predictor(rows, posterior.mean)).all():
                raise NonFiniteError

    def _use(self, draws: Draws) -> None:
        width = max([self._posterior.layout.dimensions, *self._shape[1:]])
        self._draws = draws
        self._block_rows = max(BLOCK_ELEMENTS // (len(draws.components) * width), 1)

    def _with_endless_tails(self, moments: Array, link: Link, rows: Rows) -> Array:
        """Return the rows' means and variances, with inf where a new level's effects leave none.

        Under the log link they grow as exp(sd²), which a heavy tail of the group sd makes infinite.
        That tail is too light for any draw to reach, but the nodes of θ cover it.
        """
        posterior = self._posterior
        if not (isinstance(link, Log) and any((g.codes >= g.levels).any() for g in rows.groups)):
            return moments
        added = new_level_variances(posterior, rows)
        added = added if added.ndim == 2 else added[:, 0]
        of_effects = link.average(0 * added, added), link.variance(0 * added, added)
        return np.where(undetermined(*of_effects, posterior.weights), np.inf, moments)

    def _predictors(self, rows: slice | Indices) -> Array:
        return drawn_predictors(self._posterior, self._rows[rows], self._draws)

    def _sampled(self, count: int, random: np.random.Generator) -> tuple[Array, Draws]:
        components, values, _ = self._posterior.draw(count, random)
        draws = Draws(values, components, self._posterior.method)
        return sampled_predictors(self._posterior, self._rows, draws, random), draws


class OfDraws(FromDraws):
    """The table is each value in every draw."""

    def __init__(
        self,
        posterior: Posterior,
        rows: Rows,
        function: Function,
        columns: int = 0,
        new_levels: bool = True,
        link: Link | None = None,
    ) -> None:
        """Without `new_levels`, their effects are left to the function.

        Give the `link` of values that have no upper limit, such as rates. They may have no mean.
        """
        known = tuple(group if new_levels else group.known() for group in rows.groups)
        super().__init__(posterior, replace(rows, groups=known), columns)
        self._function, self._given, self._link = function, rows, link

    def _values(self, rows: slice) -> Array:
        with np.errstate(all="ignore"):
            values = self._function(self._predictors(rows), self._given[rows], self._draws)
        return values.reshape(-1, values.shape[-1])

    def _table(self, rows: slice) -> Table:
        return (np.sort(self._values(rows), axis=1),)

    def _table_moments(self, table: Table) -> tuple[Array, Array]:
        even = np.full(table[0].shape[1], 1 / table[0].shape[1])
        mean, variance = moments_of_draws(table[0], even, self._link is None)
        return mean, variance

    @cached_property
    def _moments(self) -> Array:
        """Unlike the table, they need no sorting."""

        def of_block(rows: slice) -> Array:
            found = np.array(self._table_moments((self._values(rows),)))
            return (
                self._with_endless_tails(found, self._link, self._given[rows])
                if self._link
                else found
            )

        return floats(np.concatenate(self._blocks(of_block), axis=1)).reshape(2, *self._shape)

    def mean(self) -> Array:
        warn_if_infinite(self._moments[0], "the expected outcome in some rows")
        return super().mean()

    def _tail(self, table: Table, x: Array, upper: bool) -> Array:
        return floats(((table[0] > x[:, None]) == upper).mean(axis=1))

    def _ppf(self, table: Table, q: Array) -> Array:
        count, lines = table[0].shape[1], np.arange(len(q))
        place = np.clip(q * count - 0.5, 0, count - 1)
        low = np.minimum(place.astype(np.intp), count - 2)
        return floats(
            (low + 1 - place) * table[0][lines, low] + (place - low) * table[0][lines, low + 1]
        )

    def _logpdf(self, table: Table, x: Array) -> Array:
        binned = Binned(self._draws, self._posterior.parameters[:, :0])
        means, variances = binned.table(table[0])
        return log_sum_exp(
            log_density(x[:, None] - means, variances, np.inf) + np.log(binned.weights)
        )

    def _cov(self) -> Array:
        values = OfDraws._sample(self, 4 * _MOST, np.random.default_rng(0)).reshape(4 * _MOST, -1)
        matrix = covariance_of(values.T)
        stretch = self.std().ravel() / np.sqrt(matrix.diagonal() + np.finfo(float).tiny)
        return floats(matrix * np.outer(stretch, stretch))

    def _sample(self, count: int, random: np.random.Generator) -> Array:
        a, draws = self._sampled(count, random)
        with np.errstate(all="ignore"):
            return np.moveaxis(self._function(a, self._given, draws), -1, 0)
