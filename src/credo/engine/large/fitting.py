"""The variational fit, which ends with a dense covariance or with a sketch of it."""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, floats, slices
from credo.engine.large.columns import Columns
from credo.engine.large.search import Search
from credo.engine.likelihood.problem import Problem
from credo.engine.plan import Plan
from credo.limits import require_memory
from credo.linalg.quadratic import Quadratic
from credo.posterior.covariances import Factorised, Sketch
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows
from credo.threads import threaded_blas

SKETCH_DRAWS = 96  # they give an sd to 1 / √(2 × 96), which is 7%
_TOLERANCE = 0.07  # of the solves for those draws, to match their own noise
# The draws for the last steps with several classes, and the values that one panel of draws may
# hold.
_POLISHING_DRAWS, _PANEL_VALUES = 48, 2**24


class Result(NamedTuple):
    posterior: Posterior
    factor: Quadratic | None  # of the data, with its constant
    scale_error: float  # of an interval's limit, from holding the hyperparameters at one value
    converged: bool


def _flat(coefficients: Array) -> Array:
    """Reshape features x draws x predictors into a column for each draw."""
    return floats(coefficients.transpose(2, 0, 1).reshape(-1, coefficients.shape[1]))


def _panel_size(problem: Problem) -> int:
    fitting = _PANEL_VALUES // (
        problem.moments.rows * (problem.likelihood.family.predictors - 1) + 1
    )
    return 48 if fitting >= 48 and problem.prior.size < _PANEL_VALUES / 48 else 8


def _posterior(problem: Problem, search: Search, chosen: Plan, **parts: Any) -> Posterior:
    nodes = Nodes(search.theta[None], np.ones(1), np.zeros(1), sds=search.parameter_sds)
    means = _flat(search.columns.in_layout(search.mean)).T
    layout = problem.likelihood.layout
    return Posterior(
        problem.prior, layout, nodes, means, method=chosen.method, reason=chosen.reason, **parts
    )


def _sketched(problem: Problem, search: Search, chosen: Plan) -> Result:
    hessian, count, panels = search.hessian, _panel_size(problem), []
    assert hessian is not None
    # Given the others, a coefficient's variance is known: only the rest of it needs the draws.
    diagonal = hessian.diagonal()
    variances, drawn = 1 / diagonal, np.zeros(diagonal.shape)
    for panel in range(1, 1 + SKETCH_DRAWS // count):
        noise = hessian.noise(panel, count)
        panels.append(draws := hessian.solve(noise, _TOLERANCE))
        noise /= diagonal.astype(np.float32)[:, None]
        noise -= draws
        variances += np.einsum("jka,jka->ja", noise, noise) / SKETCH_DRAWS
        drawn += np.einsum("jka,jka->ja", draws, draws) / SKETCH_DRAWS
    for draws in panels:
        draws *= np.sqrt(variances / drawn).astype(np.float32)[:, None]
    search.polish(panels if search.family.predictors == 1 else panels[: _POLISHING_DRAWS // count])
    basis = np.empty((problem.prior.size, SKETCH_DRAWS))
    for part in slices(SKETCH_DRAWS, 8):
        own = panels[part.start // count][:, part.start % count :][:, :8]
        basis[:, part] = _flat(search.columns.in_layout(own))
    sketch = Sketch(basis, np.full((1, SKETCH_DRAWS), 1 / SKETCH_DRAWS))
    posterior = _posterior(problem, search, chosen, covariances=sketch, log_evidence=np.nan)
    return Result(posterior, None, 0.0, search.converged and hessian.converged)


def _data_precision(problem: Problem, search: Search) -> Any:
    assert search.hessian is not None
    layout, labels = problem.likelihood.layout, search.columns.labels
    rows, start, parts = problem.likelihood.source, 0, []
    assert isinstance(rows, Rows)
    for curvature in search.hessian.curvatures:
        for part in slices(len(curvature.weights), _PANEL_VALUES // labels.size):
            own = type(curvature)(*(None if v is None else v[part] for v in curvature))
            parts.append((slice(start + part.start, start + part.stop), own))
        start += len(curvature.weights)
    with threaded_blas(layout.width):
        return reduce(add, (layout.design(rows[at]).gram(w.matrices(labels)) for at, w in parts))


def _scale_variances(problem: Problem, search: Search, root: Array) -> Array:
    """Return θ's variances from the evidence's expected curvature, 2 tr((I - ΛS)²), by Hutchinson's
    estimate.
    """
    prior, variances = problem.prior, search.parameter_sds**2
    sds = prior.sd_at(search.theta)[:, None]
    for at, scale in enumerate(prior.hyperparameters[prior.parameters :], prior.parameters):
        own = np.tile(search.scaled_by(scale.name), prior.layout.predictors)[:, None]
        probes = own * np.random.default_rng(0).standard_normal((prior.size, 16))
        informed = probes - own * (root @ (root.T @ (probes / sds))) / sds
        variances[at] = 1 / (1 + 2 * (informed**2).sum() / probes.shape[1])
    return variances


def _dense(problem: Problem, search: Search, chosen: Plan) -> Result:
    prior, layout, columns = problem.prior, problem.likelihood.layout, search.columns
    precision, density = _data_precision(problem, search), problem.density(search.theta)
    factorisation = (precision + density.precision).factorise()
    white = np.random.default_rng(0).standard_normal((prior.size, _POLISHING_DRAWS))
    raw = layout.move_coefficients(factorisation.unwhiten(white), prior.layout.shift)
    draws = raw.reshape(layout.predictors, layout.width, -1).transpose(1, 2, 0)
    draws = np.ascontiguousarray(draws * search.units[:, None, None], np.float32)
    parts = slices(_POLISHING_DRAWS, _panel_size(problem))
    expected = search.polish([np.ascontiguousarray(draws[:, part]) for part in parts])
    mean = _flat(columns.in_layout(search.mean))[:, 0]
    density, root = density.at(mean), factorisation.head.root
    # The trace is taken over the same draws as the expectation, so that their noise cancels.
    of_prior = ((draws.transpose(2, 0, 1) ** 2).mean(axis=2) * search.precisions).sum()
    used = float((white**2).sum() / _POLISHING_DRAWS - of_prior)
    value = expected.log_likelihood + problem.likelihood.at(search.theta).constant + used / 2
    variances = _scale_variances(problem, search, root)
    evidence = value + density.value + (prior.size * LOG_TWO_PI + factorisation.log_det) / 2
    evidence += prior.log_hyperprior(search.theta) + (LOG_TWO_PI + np.log(variances)).sum() / 2
    posterior = _posterior(
        problem,
        search,
        chosen,
        covariances=Factorised((factorisation,)),
        log_evidence=float(evidence),
    )
    factor = Quadratic(mean, value, -density.gradient, precision)
    return Result(posterior, factor, 4 * float(variances.sum()), search.converged)


def fit(problem: Problem, chosen: Plan) -> Result:
    likelihood, prior = problem.likelihood, problem.prior
    layout, rows, sketched = likelihood.layout, likelihood.source, chosen.method == "matrix_free"
    assert isinstance(rows, Rows)
    if sketched:
        what = f"{SKETCH_DRAWS} draws of {prior.size:,} coefficients"
        require_memory(SKETCH_DRAWS * prior.size, what, "Use fewer columns or classes.", 2**33)
    sds = problem.moments.spread[: len(layout.shift)]
    columns = Columns(rows, layout, prior.layout.shift, sds, likelihood.family.labels)
    start = problem.origin.reshape(layout.predictors, 1, layout.width).T.copy()
    search = Search(columns, likelihood.family, prior, start, prior.start)
    search.settle()
    return (_sketched if sketched else _dense)(problem, search, chosen)
