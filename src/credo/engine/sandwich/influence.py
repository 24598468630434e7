"""How each row moves the coefficients, to first order.

With S the posterior covariance, φ a row's features and g the gradient of its log likelihood in the
linear predictor, the row moves the coefficients by S φ g. Here S φ is called the row's *moves*.
They are in standard units: each coefficient is divided by its posterior sd, and the intercept is
taken at the column means. So nothing depends on the columns' units or zeros.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from credo.arrays import Array, Indices, Mask, floats, slices
from credo.engine.sandwich.averaged import changes
from credo.families.base import Family
from credo.linalg.quadratic import Quadratic
from credo.posterior.covariances import Covariances, SharedBasis
from credo.posterior.nodes import peak
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows

_BLOCK_CELLS = 2**19  # rows x coefficients: few enough to stay in the processor's cache
_FEWEST_BLOCK_ROWS = 256  # smaller blocks would spend their time in Python
_LARGEST_INFLATION = 1e11  # of a variance by collinearity: it leaves a sandwich about four digits


def t_factor(degrees_of_freedom: Array | float) -> Array:
    """By how much a variance must grow for a normal 95% interval to be as wide as the t's."""
    return floats((stdtrit(degrees_of_freedom, 0.975) / ndtri(0.975)) ** 2)


class Scores(NamedTuple):
    """The derivatives of the rows' log likelihoods, with an axis for the linear predictors."""

    gradient: Array
    curvature: Array
    leverage: Array  # the share of an observation's own noise that the fit absorbs
    copies: Array  # how many independent observations a row stands for
    scale: Array  # what multiplies the gradient of each of them
    weights: Array  # what multiplies the row's curvature
    leverages: Array | None = (
        None  # of each predictor, if there are several and the model has groups
    )

    def curved(self, moves: Array) -> Array:
        """Each row's curvature times its moves."""
        single = self.curvature.shape[1] == 1  # NumPy's product of tiny matrices is slow
        return self.curvature * moves if single else self.curvature @ moves


def paired(left: Array, right: Array) -> Array:
    """The product of two arrays of rows x predictors x columns, summed over the predictors."""
    return left[:, 0] * right[:, 0] if left.shape[1] == 1 else floats((left * right).sum(axis=1))


def _likeliest(posterior: Posterior) -> tuple[Array, Array, Covariances]:
    """Return θ, and the mean and covariance there.

    The noise sd of a linear model scales the test for misfit, so it must not depend on the grid.
    """
    nodes, shared, at = posterior.nodes, posterior.covariances, int(posterior.weights.argmax())
    is_on_grid = nodes.widths is not None and nodes.points.shape[1] == 1 and len(nodes.points) > 2
    if not (is_on_grid and posterior.prior.parameters and isinstance(shared, SharedBasis)):
        return nodes.points[at], posterior.means[at], shared.only(at)
    points = nodes.points[order := nodes.points[:, 0].argsort(), 0]
    theta = peak(points, (np.log(nodes.weights + 1e-300) - nodes.log_cells)[order])
    right = int(np.clip(points.searchsorted(theta), 1, len(points) - 1))
    share, pair = (
        (theta - points[right - 1]) / (points[right] - points[right - 1]),
        order[right - 1 : right + 1],
    )
    shares = floats([1 - share, share])
    variances = np.exp(shares @ np.log(shared.variances[pair] + 1e-300))
    return (
        theta.reshape(1),
        shares @ posterior.means[pair],
        SharedBasis(shared.basis, variances[None]),
    )


class Influence:
    """The posterior at the most probable hyperparameters, as a linear function of the gradients.

    The *common* coefficients are all but the effects of groups, series and maps. `columns` is the
    covariance of every coefficient with the common ones, and `correlation` that among the latter.

    A weight below 1 usually says that a row is partly forgotten. With `weights_scale_scores`, it
    multiplies the row's gradient instead, as a survey's weight does.
    """

    def __init__(self, posterior: Posterior, family: Family, weights_scale_scores: bool) -> None:
        self.theta, self.mean, self.covariance = _likeliest(posterior)
        self.family, self.layout = family.at(self.theta), posterior.layout
        self.prior, self.count = posterior.prior, self.layout.width * self.layout.predictors
        self.weights_scale_scores, size = weights_scale_scores, len(self.mean)
        self._posterior: Posterior | None = posterior
        self.is_at_mode = posterior.gaussian.method in ("exact", "laplace")
        self.own_t_factor = (
            float(t_factor(posterior.degrees_of_freedom))
            if posterior.degrees_of_freedom < np.inf
            else 1.0
        )
        if size == self.count:
            columns = self.covariance.average(np.ones(1), size)
        else:
            columns = self.covariance.times(np.ones(1), np.eye(size, self.count))
        columns = self._centred(columns.T).T
        covariance = self._centred(columns[: self.count])
        # Rounding can leave no variance at all, which `is_well_conditioned` then reports.
        self.sds = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        self.columns = np.ascontiguousarray(columns / self.sds)
        self.correlation = covariance / np.outer(self.sds, self.sds)

    def __getstate__(self) -> dict[str, object]:
        """A Dask worker needs one component, and not the whole mixture with its draws."""
        return vars(self) | {"_posterior": None}

    def _centred(self, coefficients: Array) -> Array:
        return self.layout.move_coefficients(coefficients, self.prior.layout.shift)

    def standardised(self, coefficients: Array) -> Array:
        """The common coefficients in standard units, from columns of all coefficients."""
        return floats(self._centred(coefficients[: self.count]) / self.sds[:, None])

    @cached_property
    def inverse_correlation(self) -> Array:
        return floats(np.linalg.inv(self.correlation))

    @property
    def is_well_conditioned(self) -> bool:
        try:
            inflation = self.inverse_correlation.diagonal()
        except np.linalg.LinAlgError:
            return False
        return bool(inflation.min() > 0 and inflation.max() < _LARGEST_INFLATION)

    @cached_property
    def mixed_columns(self) -> Array:
        """Return the same as `columns`, for the mixture over all values of θ."""
        posterior = self._posterior
        assert posterior is not None
        weights, chosen = posterior.weights, np.eye(len(self.mean), self.count)
        gaps = posterior.means - weights @ posterior.means
        between = gaps.T @ (gaps[:, : self.count] * weights[:, None]) / posterior.inflation
        columns = posterior.covariances.times(weights, chosen) + between
        return floats(self._centred(columns.T).T / self.sds)

    @cached_property
    def tail_factor(self) -> float:
        """By how much the unknown hyperparameters already raise every variance, as sigma does."""
        return float(self.standardised(self.mixed_columns).diagonal().min())

    @cached_property
    def predictor_of(self) -> Indices:
        """The linear predictor that each common coefficient belongs to."""
        layout, roles = self.layout, self.layout.roles
        if roles is None:
            return np.repeat(np.arange(layout.predictors), layout.width)
        return np.concatenate(
            [np.zeros(int(layout.intercept), np.intp), roles.columns, roles.intercepts]
        )

    @cached_property
    def log_prior(self) -> Quadratic:
        return self.prior.at(self.theta, self.layout.shift)

    def columns_without(self, left_out: Mask) -> Array:
        """`columns`, with zeros for these coefficients."""
        return self.columns * ~left_out[:, None] if left_out.any() else self.columns

    def from_rows(self, columns: Array) -> Array:
        """The part of `correlation` that comes from the rows' noise, and not from the prior."""
        return floats(self.correlation - columns.T @ (self.log_prior.precision @ columns))

    def blocks(self, rows: Rows, fewest: int = 0) -> Iterator[Rows]:
        step = _BLOCK_CELLS // (self.count * self.layout.dimensions)
        step = max(step, fewest, _FEWEST_BLOCK_ROWS)
        return iter([rows]) if len(rows) <= step else (rows[at] for at in slices(len(rows), step))

    def _over_levels(
        self, rows: Rows, a: Array, gradient: Array, curvature: Array, variances: Array
    ) -> tuple[Array, Array]:
        """Return the derivatives, averaged over the uncertain effects of the rows' levels."""
        fed = {at for term in range(len(rows.groups)) for at in self.layout.fed_by(term)}
        sds, at_mean = np.sqrt(np.maximum(variances.diagonal(0, 1, 2), 0)), (gradient, curvature)
        for at in sorted(fed):
            found = changes(self.family, a, rows.outcomes, at, sds[:, at], at_mean)
            gradient, curvature = gradient + found[0], curvature + found[1]
        return gradient, curvature

    def scores(self, rows: Rows, leverages: bool = True) -> Scores:
        size, weights = self.layout.dimensions, rows.repeats
        a = self.layout.predictor(rows, self.mean)
        _, gradient, curvature = self.family.evaluate(a, rows.outcomes)
        gradient, curvature = gradient.reshape(-1, size), curvature.reshape(-1, size, size)
        leverage, each = np.zeros(len(a)), None
        if leverages:
            variances = self.covariance.of_rows(self.layout.design(rows)).reshape(curvature.shape)
            if rows.groups and not self.is_at_mode:
                gradient, curvature = self._over_levels(rows, a, gradient, curvature, variances)
            leverage = np.maximum(np.einsum("nab,nab->n", variances, curvature) / size, 0)
            if size > 1 and rows.groups:
                each = variances.diagonal(0, 1, 2) * curvature.diagonal(0, 1, 2)
        if rows.weights is None:
            return Scores(gradient, curvature, leverage, weights, weights, weights, each)
        own = rows.own_weight
        copies = np.divide(weights, own, out=np.zeros(len(own)), where=own > 0)
        scale = own if self.weights_scale_scores or rows.indivisible else np.sqrt(own)
        each = None if each is None else each * own[:, None]
        return Scores(gradient, curvature, leverage * own, copies, scale, weights, each)

    def moves(self, rows: Rows, columns: Array) -> Array:
        """Return how each column moves the predictors, as rows x predictors x columns."""
        moves = self.layout.design(rows).times(columns)
        return moves.reshape(len(rows), self.layout.dimensions, columns.shape[1])

    def products(self, rows: Rows, weights: Array) -> Array:
        """The sum over the rows of movesᵀ × weights × moves, for a matrix of weights a row."""
        gram = self.layout.design(rows).gram(weights if weights.shape[1] > 1 else weights[:, 0, 0])
        return floats(self.columns.T @ (gram @ self.columns))


class Common(NamedTuple):
    """What the test for misfit needs of an `Influence`."""

    family: Family
    count: int  # type: ignore[assignment]
    predictor_of: Indices
