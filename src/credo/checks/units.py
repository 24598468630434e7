"""The likelihood and the left-out predictions of a whole matched set, stratum or subject."""

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, Indices, dense, floats
from credo.families.base import Family
from credo.linalg.factorisation import Factorisation, Schur, diagonals
from credo.linalg.roots import invert_lower
from credo.posterior.covariances import Factorised
from credo.posterior.draws import Draws
from credo.posterior.posterior import Posterior
from credo.predictive.visits import VisitOutcomes, subjects_of, whitening
from credo.rows.features import Design
from credo.rows.sources import Rows
from credo.rows.units import unit_totals

_MOST_LEVERAGE = 1 - 1e-9  # past which a subject alone decides some coefficient


def shares_of_units(
    posterior: Posterior, family: Family, rows: Rows, a: Array, components: Indices
) -> Array:
    """Return rows x draws, whose sums over a unit's rows are that unit's log likelihoods."""
    if not posterior.prior.residuals:
        return rows.weigh(family.kernel(a, rows.outcomes[:, None]))
    subjects, found = subjects_of(rows), np.empty(a.shape)
    for component in np.unique(components):
        covariance = posterior.prior.over_visits(posterior.nodes.points[component])
        matrix, at = whitening(covariance, rows, subjects), components == component
        squares = (matrix @ (rows.outcome[:, None] - a[:, at])) ** 2
        found[:, at] = np.log(matrix.diagonal())[:, None] - (squares + LOG_TWO_PI) / 2
    return found


def unit_log_likelihoods(posterior: Posterior, family: Family, rows: Rows, draws: Draws) -> Array:
    """Return units x draws."""
    assert rows.units is not None
    a = posterior.layout.predictor(rows, draws.values)
    return unit_totals(rows.units, shares_of_units(posterior, family, rows, a, draws.components))


def _loadings(design: Design, factorisation: Factorisation, rows: Rows) -> Array:
    """Return a root of the covariance of the predictors, among the rows of any one subject."""
    root = factorisation.head.root
    if not isinstance(factorisation, Schur):
        return design.times(root)
    (heads,), (tails,), last = *design.columns(), rows.groups[-1]
    own = np.einsum("ne,nef->nf", last.values, factorisation.block_roots[last.codes])
    return np.hstack([dense((heads - tails @ factorisation.coupling) @ root), own])


def left_out_subjects(posterior: Posterior, rows: Rows) -> Array:
    """Return each outcome's mean and variance, given its subject's earlier ones and all other
    subjects; and its subject's largest leverage. Each is rows x components.

    With the leverages H of a subject's whitened rows, their residuals e become (I - H)⁻¹ e, which
    have the covariance (I - H)⁻¹ (Christensen, Pearson and Johnson, 1992).
    """
    if not rows.repeats.any():  # these rows were not fitted
        means, variances = VisitOutcomes(posterior, rows)._whole
        return np.array([means, variances, 0 * means])
    assert isinstance(posterior.covariances, Factorised)
    subjects, layout = subjects_of(rows), posterior.layout
    found = np.empty((3, len(rows), len(posterior.weights)))
    for at, factorisation in enumerate(posterior.covariances.factorisations):
        matrix = whitening(posterior.prior.over_visits(posterior.nodes.points[at]), rows, subjects)
        white, sds = rows.mixed(matrix), 1 / matrix.diagonal()
        residuals = white.outcome - layout.predictor(white, posterior.means[at])
        loadings = _loadings(layout.design(white), factorisation, white)
        for own in subjects:
            leverages, axes = np.linalg.eigh(loadings[own] @ loadings[own].mT)
            spread = axes / (1 - np.minimum(leverages, _MOST_LEVERAGE))[:, None] @ axes.mT
            root = floats(np.linalg.cholesky(spread))
            scores = (invert_lower(root) @ spread @ residuals[own, None])[..., 0]
            widths = diagonals(root) * sds[own]
            found[0, own, at], found[1, own, at] = rows.outcome[own] - widths * scores, widths**2
            found[2, own, at] = leverages[:, -1:]
    return found
