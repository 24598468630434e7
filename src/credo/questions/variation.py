"""How much of the variation a model and its terms account for."""

from dataclasses import replace

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, floats, slices
from credo.fitted import Model
from credo.linalg.factorisation import diagonals
from credo.linalg.quadrature import even_cube
from credo.posterior.derived import Drawn, JointDraws
from credo.predictive.interpolated import moments_by_draw
from credo.questions.averages import affordable_draws, expected, predictors
from credo.rows.sources import Rows
from credo.terms.group import Effects
from credo.terms.smooth import SplineCoefficients, Tensor
from credo.threads import in_order

_THETA_DRAWS = 2**15  # even points, which give a share's interval to under 0.01 sd


def r_squared(model: Model, rows: Rows, weights: Array) -> Drawn:
    """var(μ) / (var(μ) + the mean variance of y given μ), in each draw (Gelman et al., 2019)."""
    model.spec.family.require_outcomes()
    prior, points = model.posteriors[0].prior, model.posteriors[0].nodes.points
    of_visits = diagonals(prior.over_visits(points)).T if prior.residuals else None
    draws = JointDraws.even(model.posteriors[0], affordable_draws(model, 4 * len(rows)))
    family, fitted = model.spec.family.at(draws.parameters), (False,) * len(rows.groups)
    rows, shares = replace(rows, trials=None), weights / weights.sum()
    # Sums are taken about one row's value, so that no digits cancel.
    near = expected(model, draws, rows[shares.argmax(keepdims=True)], fitted)

    def sums(part: slice) -> Array:
        a = predictors(model, draws, rows[part])
        values, noise = moments_by_draw(family, a, rows[part].outcomes[:, None])
        if of_visits is not None:
            noise = of_visits[np.asarray(rows.visits)[part]][:, draws.components]
        terms = (values - near, (values - near) ** 2, noise)
        return np.array([np.tensordot(shares[part], term, 1) for term in terms])

    parts = list(slices(len(rows), BLOCK_ELEMENTS // near.size))
    first, second, noise = floats(sum(in_order(sums, parts, small=False))).reshape(
        3, -1, near.shape[-1]
    )
    explained = np.maximum(second - first**2, 0.0).sum(axis=0)
    return Drawn((explained / (explained + noise.sum(axis=0)))[None, :], draws.white, bounded=True)


def _group_variances(model: Model, products: list[Array]) -> tuple[Array, dict[str, Array]]:
    """Return even draws of θ, and what each grouping factor adds to a row's variance in them."""
    posterior = model.posteriors[0]
    prior, cube = posterior.prior, even_cube(_THETA_DRAWS, 1 + len(posterior.prior.hyperparameters))
    components = np.searchsorted(np.cumsum(posterior.weights)[:-1], cube[:, 0])
    theta = posterior.nodes.spread(components, cube[:, 1:])
    variances: dict[str, Array] = {}
    for term, product in zip(prior.terms_of(Effects), products, strict=True):
        root = term.new_level_root(prior.named(theta))
        own = ((product @ root) * root).sum(axis=(1, 2))
        variances[term.group.name] = variances.get(term.group.name, 0.0) + own
    return theta, variances


def i_squared(model: Model, products: list[Array], precisions: float, squares: float) -> Drawn:
    """Return the share of a typical study's variance that is not its sampling error.

    The last two arguments are the sums of 1 / noise_sd² and of its square, which give the typical
    sampling variance (Higgins and Thompson, 2002).
    """
    typical = (model.moments.weight - 1) * precisions / (precisions**2 - squares)
    between = floats(sum(_group_variances(model, products)[1].values()))
    return Drawn((between / (between + typical))[None], None, bounded=True)


def variance_shares(model: Model, products: list[Array]) -> tuple[list[str], Drawn]:
    """Each grouping factor's share of the variance that the common coefficients leave.

    `products` is each term's mean of zzᵀ, so that its slopes count too (Johnson, 2014).
    """
    prior, (theta, variances) = model.posteriors[0].prior, _group_variances(model, products)
    parts = np.array(list(variances.values()))
    noise = model.spec.family.at(theta).latent_variance(model.moments)
    if prior.residuals:  # at the average visit
        some = np.array_split(theta, prior.residuals.guess.size // 100 + 1)
        noise = np.concatenate([diagonals(prior.over_visits(own)).mean(axis=1) for own in some])
    return list(variances), Drawn(parts / (parts.sum(axis=0) + noise), None, bounded=True)


def degrees_of_freedom(model: Model) -> dict[str, float]:
    """Each smooth's trace of I - SQ, with its straight line (Wood, 2017, section 6.1.2)."""
    spec, posterior, found = model.spec, model.posteriors[0], {}
    if not spec.smooths:
        return {}
    prior = posterior.prior
    layout = posterior.layout
    sds = np.array(
        [prior.sd_at(p)[: layout.width * layout.predictors] for p in posterior.nodes.points]
    )
    used = posterior.weights @ (1 - posterior.covariances.leading_diagonals(sds.shape[1]) / sds**2)
    starts = layout.width * np.arange(layout.predictors)[:, None]
    for smooth, splines in zip(
        spec.smooths,
        [t for t in prior.terms if isinstance(t, SplineCoefficients | Tensor)],
        strict=True,
    ):
        line = starts + spec.intercept + np.array(spec.terms.get(smooth.name, ()), np.intp)
        found[smooth.name] = float(used[splines.at].sum() + used[line].sum())
    return found
