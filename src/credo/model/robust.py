"""Sandwich covariances (White, 1980; Liang and Zeger, 1986), and a test of the need for one.

With S the posterior covariance, Q the prior's precision and M the scatter of the clusters' scores,
the sandwich is S (M + Q) S. The posterior is stretched about its mean by the map that takes the
model's own version of that to the observed one (Shaby, 2014), so it keeps its skew and its tails.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtr, ndtri, stdtrit

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, dense, floats, slices
from credo.design.rows import Rows, Source, add
from credo.distributions.covariances import InRowSpace
from credo.errors import ApproximationWarning, CredoError, listing, warn
from credo.limits import require_memory
from credo.model.fitted import Model
from credo.model.predict import coefficients
from credo.terms.group import Effects

_FEW_CLUSTERS = 8
_OWN_FIT = 0.99  # a row of this leverage has no residual to learn from
_MISLEADING, _CHANCE = 1.25, 1e-3


class _Scores(NamedTuple):
    """By row. Each has an axis for the predictors."""

    gradient: Array
    curvature: Array


class _Bread:
    """The likeliest component, and the covariance of all coefficients with the common ones."""

    def __init__(self, model: Model) -> None:
        posterior = model.posteriors[0]
        node, layout = int(posterior.weights.argmax()), posterior.layout
        self.layout, self.mean, self.scales = (
            layout,
            posterior.means[node],
            posterior.nodes.points[node],
        )
        self.family, self.covariance = (
            model.spec.family.at(self.scales),
            posterior.covariances.only(node),
        )
        self.count = layout.width * layout.predictors
        self.columns = self.covariance.times(np.ones(1), np.eye(len(self.mean), self.count))
        self.reported = layout.from_zero(dense(model.spec.reporting).T)
        self.names = np.array(coefficients(model.spec, model.posteriors).names)

    def blocks(self, rows: Rows) -> Iterator[Rows]:
        step = max(BLOCK_ELEMENTS // (self.count * self.layout.dimensions), 256)
        return (rows[part] for part in slices(len(rows), step))

    def scores(self, rows: Rows) -> _Scores:
        a, size = self.layout.predictor(rows, self.mean), self.layout.dimensions
        _, gradient, curvature = self.family.derivatives(a, rows.outcomes)
        return _Scores(gradient.reshape(-1, size), curvature.reshape(-1, size, size))

    def moves(self, rows: Rows, columns: Array) -> Array:
        """Rows x predictors x columns."""
        moves = self.layout.design(rows).times(columns)
        return moves.reshape(len(rows), self.layout.dimensions, columns.shape[1])

    def leverages(self, rows: Rows, curvature: Array) -> Array:
        variances = self.covariance.of_rows(self.layout.design(rows)).reshape(curvature.shape)
        return floats(rows.own_weight * (variances * curvature).mean(axis=1).sum(axis=1))


def _products(weights: Array, moves: Array, curvature: Array) -> Array:
    return floats(np.tensordot(moves * weights[:, None, None], curvature @ moves, ([0, 1], [0, 1])))


def _nested_terms(source: Source, clusters: int) -> list[bool]:
    """By group term, whether each of its levels lies within one cluster."""

    def meetings(rows: Rows) -> tuple[Any, ...]:
        return tuple(
            sparse.csr_array((rows.repeats, (g.codes, rows.clusters)), (g.levels, clusters))
            for g in rows.groups
        )

    return [bool((table > 0).sum(axis=1).max() <= 1) for table in source.reduce(meetings)]


def _by_row(bread: _Bread, source: Source) -> tuple[Array, Array, Array]:
    """The meat, its expectation, and each coefficient's effective number of rows.

    A squared residual is divided by 1 - leverage (MacKinnon and White, 1985).
    """

    def sums(rows: Rows) -> tuple[Array, ...]:
        (gradient, curvature), moves = bread.scores(rows), bread.moves(rows, bread.columns)
        leverage = bread.leverages(rows, curvature)[:, None, None]
        squares = gradient[:, :, None] * gradient[:, None] / (1 - np.minimum(leverage, _OWN_FIT))
        squares, twice = (
            np.where(leverage < _OWN_FIT, squares, curvature),
            rows.weigh(rows.own_weight),
        )
        shown = moves @ bread.reported
        parts = ((curvature @ shown) * shown).sum(axis=1)
        meats = _products(twice, moves, squares), _products(rows.repeats, moves, curvature)
        return *meats, twice @ parts, (twice * rows.own_weight**2) @ parts**2

    meat, usual, first, second = source.reduce(
        lambda rows: reduce(add, map(sums, bread.blocks(rows)))
    )
    return meat, usual, first**2 / (second + np.finfo(float).tiny)


def _by_cluster(
    bread: _Bread, source: Source, columns: Array, clusters: int
) -> tuple[Array, Array, Array, int]:
    """As `_by_row`, with the number of clusters that have any weight."""
    require_memory(2 * clusters * bread.count, "The clusters' scores", "Use fewer columns.")

    def of_rows(rows: Rows) -> tuple[Array, Array]:
        assert rows.clusters is not None
        totals = np.zeros((clusters, bread.count + len(bread.names) + 1))
        usual = np.zeros((bread.count, bread.count))
        for block in bread.blocks(rows):
            (gradient, curvature), moves = bread.scores(block), bread.moves(block, columns)
            shown, influence = moves @ bread.reported, (gradient[:, None] @ moves)[:, 0]
            parts = [influence, ((curvature @ shown) * shown).sum(axis=1), np.ones(len(block))]
            np.add.at(totals, block.clusters, block.weigh(np.column_stack(parts)))  # type: ignore[arg-type]
            usual += _products(block.repeats, bread.moves(block, bread.columns), curvature)
        return totals, usual

    totals, usual = source.reduce(of_rows)
    influence, parts = np.split(totals[totals[:, -1] > 0, :-1], [bread.count], axis=1)
    influence = influence - influence.mean(axis=0)
    effective = parts.sum(axis=0) ** 2 / ((parts**2).sum(axis=0) + np.finfo(float).tiny)
    return influence.T @ influence, usual, effective, len(influence)


def sandwich_stretch(model: Model, source: Source, clusters: int) -> Array:
    """The matrix for `Posterior.stretched`. With no `clusters`, each observation is its own."""
    posterior = model.posteriors[0]
    prior, rows = posterior.prior, max(model.moments.weight, model.moments.rows)
    common = int(prior.where(lambda term: not term.latent).sum())
    if isinstance(posterior.covariances, InRowSpace) or rows <= common:
        raise CredoError(
            "A sandwich covariance needs more rows than coefficients. Use fewer columns, or fit "
            "without robust and sampling weights."
        )
    bread = _Bread(model)
    columns, precision = bread.columns.copy(), prior.at(bread.scales, bread.layout.shift).precision
    if clusters:
        nested = _nested_terms(source, clusters)
        # Such a term's effects are part of what varies between the clusters.
        for term, inside in zip(prior.terms_of(Effects), nested, strict=True):
            columns[term.at] *= not inside
        meat, usual, effective, count = _by_cluster(bread, source, columns, clusters)
        if count < 2:
            raise CredoError("robust needs at least two clusters, and its column has one.")
        meat *= count / (count - 1) * (rows - 1) / (rows - common)
        if not any(nested):  # else the unknown group sd has widened the tails already
            meat *= (stdtrit(count - 1, 0.975) / ndtri(0.975)) ** 2
    else:
        meat, usual, effective = _by_row(bread, source)
    if (few := (effective < _FEW_CLUSTERS) & (effective > 0)).any():
        warn(
            ApproximationWarning,
            f"The robust intervals of {listing(bread.names[few])} rest on as few as "
            f"{effective[few].min():.0f} {'clusters' if clusters else 'rows'} in effect, and may "
            "be far too narrow. Rely on the other coefficients, merge rare levels, or model the "
            "clusters with a group term.",
        )
    root = np.linalg.cholesky(usual + bread.columns.T @ (precision @ bread.columns))
    inverse = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(
        inverse @ (meat + columns.T @ (precision @ columns)) @ inverse.T
    )
    change = root @ (vectors * (np.sqrt(np.maximum(values, 1e-6)) - 1)) @ vectors.T @ inverse
    others = bread.columns[bread.count :] @ np.linalg.solve(bread.columns[: bread.count], change)
    return np.vstack([change, others])


def misleading_spread(model: Model, rows: Rows) -> dict[str, float]:
    """For the linear model: the sandwich's sd over the model's, where that is clearly not 1.

    `rows` may be a sample. Under an even spread the ratio of variances is about χ²(df) / df.
    """
    bread = _Bread(model)
    gradient, curvature = bread.scores(rows)
    leverage, directions = bread.leverages(rows, curvature), bread.columns @ bread.reported
    weights = rows.repeats * (leverage < _OWN_FIT)
    squares = gradient[:, 0] ** 2 / curvature[:, 0, 0] / (1 - np.minimum(leverage, _OWN_FIT))
    if not weights @ squares > 1e-6 * weights.sum() > 0:
        return {}
    squares *= weights.sum() / (weights @ squares)
    parts = curvature[:, 0] * bread.moves(rows, directions)[:, 0] ** 2
    total = weights @ parts + np.finfo(float).tiny
    ratio = (weights * squares) @ parts / total
    excess = max(weights @ squares**2 / weights.sum() - 1, 2.0)
    df = 2 / (excess * (weights @ (parts / total) ** 2) + 1e-12)
    below = chdtr(df, df * ratio)
    variances = (bread.reported * directions[: bread.count]).sum(axis=0)
    from_noise = np.minimum(total * model.moments.weight / rows.weight / variances, 1.0)
    factors = np.sqrt(1 + from_noise * (ratio - 1) + 1e-12)
    clear = np.minimum(below, 1 - below) < _CHANCE / np.sqrt(len(ratio))
    found: Indices = np.flatnonzero(clear & (np.abs(np.log(factors)) > np.log(_MISLEADING)))
    return {str(bread.names[at]): float(factors[at]) for at in found}
