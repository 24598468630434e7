"""The posterior of a Gaussian factor that does not change with the prior."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from credo.arrays import Array
from credo.design.layout import Layout
from credo.design.quadratic import Quadratic
from credo.design.roots import gram_root
from credo.distributions.covariances import Separate, Shared
from credo.distributions.posterior import Nodes, Posterior
from credo.inference import conditional, spectral
from credo.priors.prior import Prior


def moved(posterior: Posterior, layout: Layout) -> Posterior:
    """A spectral posterior, with the intercept taken at another layout's shift."""
    shared, old = posterior.covariances, posterior.layout
    assert isinstance(shared, Shared)
    return replace(
        posterior,
        layout=layout,
        means=old.move_coefficients(posterior.means.T, layout.shift).T,
        covariances=Shared(old.move_coefficients(shared.basis, layout.shift), shared.variances),
    )


def _as_least_squares(factor: Quadratic) -> spectral.LeastSquares:
    root, pivots = gram_root(factor.precision.corner)
    residual: Array = np.zeros(0)
    if len(pivots):
        residual = solve_triangular(
            root[:, pivots], factor.gradient[pivots], trans="T", check_finite=False
        )
    system = np.column_stack([root, root @ factor.point + residual])
    return spectral.LeastSquares(system, 0.0, factor.value + float(residual @ residual) / 2)


def posterior_of(factor: Quadratic, prior: Prior, layout: Layout) -> Posterior:
    if not prior.scales:
        gaussian = (factor + prior.at(prior.start, layout.shift)).gaussian
        covariances = Separate((gaussian.factor,))
        nodes = Nodes.single(prior.start)
        return Posterior(prior, layout, nodes, gaussian.mean[None], covariances, gaussian.log_mass)
    if spectral.applies(prior):
        data = _as_least_squares(factor.moved(layout, prior.layout.shift))
        return moved(spectral.solve(data, prior, fine=False), layout)
    fixed = conditional.DataFactor(factor)
    return conditional.integrate(lambda *_: fixed, prior, layout, prior.start)
