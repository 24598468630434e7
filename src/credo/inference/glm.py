"""The families that are not Gaussian: choose a method, and when to rebuild the factor."""

from dataclasses import dataclass, replace

import numpy as np

from credo.arrays import Array, Indices
from credo.design.layout import WithoutGroups
from credo.design.quadratic import Quadratic
from credo.distributions.posterior import Posterior
from credo.errors import ApproximationWarning, warn
from credo.inference.anchor import Anchor, find_anchor, first_mode, frozen
from credo.inference.conditional import DataFactor
from credo.inference.correction import Skew
from credo.inference.ep import propagate
from credo.inference.problem import Problem
from credo.inference.rebuilding import Rebuilding
from credo.inference.separation import separating
from credo.priors.prior import SHAPE, Kind

_FROZEN_ERROR = 0.02
_SUSPECT_SD = 0.1  # over the prior's: a separating column keeps more than this


@dataclass(frozen=True)
class Result:
    posterior: Posterior
    factor: Quadratic  # of the data, with its constant, at the most probable scales
    separating: Indices


def _freezes(problem: Problem, skew: Skew, factor: Quadratic, posterior: Posterior) -> bool:
    """Whether the components lie so near the point of expansion that one factor serves all."""
    if Kind.RELEVANCE in problem.prior.kinds and not skew.correctable:
        return False
    if len(posterior.weights) == 1:
        return True
    relative = posterior.diagonals / (posterior.weights @ posterior.diagonals)
    moves = (posterior.means - factor.point) ** 2 / posterior.variance + (relative - 1) ** 2 / 4
    return bool(min(skew.variance, 1) * (posterior.weights @ moves).max() < _FROZEN_ERROR)


def _automatic_method(problem: Problem, skew: Skew) -> str:
    if problem.likelihood.layout.predictors == 1:
        return "corrected_laplace" if skew.correctable else "ep"
    if skew.size * skew.variance > 1:
        warn(
            ApproximationWarning,
            "The posterior is far from Gaussian, as the classes are small or nearly "
            "separated, so the multinomial's coefficients are approximate. Run check().",
        )
    return "corrected_laplace"


def _separating(problem: Problem, anchor: Anchor) -> Indices:
    likelihood = problem.likelihood_at(anchor.scales)
    enough_rows = (
        problem.moments.observations > 2 * likelihood.layout.width
    )  # fewer always separate
    if anchor.skew.variance <= 0.2 or likelihood.retired is not None or not enough_rows:
        return np.zeros(0, np.intp)
    free = ~problem.prior.having(Kind.BLOCK)
    return separating(likelihood, anchor.factor.point, problem.spread, free)


def _separating_beside_groups(problem: Problem, posterior: Posterior, scales: Array) -> Indices:
    """Columns that separate the outcomes on their own do so whatever the group effects are."""
    likelihood, prior = problem.likelihood_at(scales), problem.prior
    layout, free = likelihood.layout, ~prior.having(Kind.BLOCK)
    kept = np.sqrt(posterior.variance[: layout.width]) / prior.sd_at(scales)
    if not (kept[free] > _SUSPECT_SD).any() or problem.moments.observations <= 2 * layout.width:
        return np.zeros(0, np.intp)
    alone = replace(likelihood, layout=WithoutGroups(layout.intercept, layout.shift))
    return separating(alone, problem.origin[: layout.width], problem.spread, free)


def _with_groups(problem: Problem, method: str) -> Result:
    """A level's few rows make its effect skewed however many levels there are."""
    factor, scales = first_mode(problem, None)
    rebuilding = Rebuilding(problem, "ep" if method == "auto" else method, problem.tolerance)
    posterior, factor = rebuilding.integrate(DataFactor(factor), scales)
    return Result(posterior, factor, _separating_beside_groups(problem, posterior, scales))


def fit(problem: Problem, method: str, head_start: Quadratic | None = None) -> Result:
    if problem.prior.groups:
        return _with_groups(problem, method)
    anchor = find_anchor(problem, head_start)
    method = _automatic_method(problem, anchor.skew) if method == "auto" else method
    found = _separating(problem, anchor)
    scales, tolerance, factor, posterior, skew, covariance = anchor
    del anchor
    likelihood, sites = problem.likelihood_at(scales), None
    freezes = _freezes(problem, skew, factor, posterior)
    if method == "ep" and freezes:
        del covariance, posterior  # with thousands of columns, these are most of the memory
        factor, sites = propagate(likelihood, problem.density(scales), factor)
        posterior = frozen(problem, factor)
        freezes = _freezes(problem, skew, factor, posterior)
    if SHAPE in problem.prior.position or not freezes:
        rebuilding = Rebuilding(problem, method, tolerance, freezes and skew.correctable)
        return Result(*rebuilding.integrate(DataFactor(factor, sites), scales), found)
    evidence = posterior.log_evidence + likelihood.constant
    if method != "ep":
        # The next terms of the likelihood and of the log determinant, on the way to the mode.
        evidence += float((skew.drift_pull / 3 + skew.pull) @ (posterior.mean - factor.point))
        pull = skew.drift_pull + (skew.pull if method == "corrected_laplace" else 0.0)
        factor = factor.pulled(pull)
        posterior = replace(posterior, means=posterior.means + covariance @ pull)
    posterior = replace(posterior, log_evidence=evidence, method=method)
    return Result(posterior, factor.plus(likelihood.constant), found)
