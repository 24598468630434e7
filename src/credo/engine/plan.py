"""Every choice of how to fit a model. Each rests on what the family and the terms offer.

`route` chooses how `infer` reaches the posterior. On the usual route, `method` then chooses the
Gaussian approximation, and the functions after it choose the shortcuts.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from credo import limits
from credo.engine.factors.errors import ACCEPTED, SLOW_CHAINS, Errors
from credo.engine.factors.levels import MOST_EFFECTS
from credo.engine.factors.skew import Skew
from credo.engine.hyperparameters.integrate import FEWEST_NODES
from credo.engine.likelihood.problem import Problem
from credo.engine.likelihood.row_space import foldable
from credo.errors import CredoError
from credo.families.base import Family
from credo.model.specification import METHODS, Specification
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows, Source
from credo.terms.prior import Prior
from credo.terms.slopes import Scaled, Uniform

# From here, chains over the coefficients of classes do not converge in half an hour, unless each
# coefficient has so many rows that Laplace's method serves.
_MANY_COEFFICIENTS, _ROWS_A_COEFFICIENT = 512, 100
# With fewer levels, or more rows in each, EP or Laplace's method is usually close enough.
_MANY_LEVELS, _FEW_ROWS = 50, 6
_TOLERABLE_LEVELS = 0.4  # in sds. Where chains are slow, such a skew in single levels is reported
# With so many effects, draws take minutes, and their own noise leaves some limit half as far off.
_MANY_EFFECTS, _TOLERABLE_WITH_SKEW = 200, 0.3
_BATCHED_COEFFICIENTS = 12  # past this, a batch is no faster than separate fits
_ONE_GAUSSIAN = "; one Gaussian, at the most probable hyperparameters"
_BY_DRAWS = _ONE_GAUSSIAN + ", with sds from draws (± 7%)"


class Route(Enum):
    STATISTICS = auto()  # the linear model, from the rows' sufficient statistics
    EXACT = auto()  # the linear model with levels or repeated measures, whose factor needs the rows
    VARIATIONAL = auto()
    ROW_SPACE = auto()  # more columns than rows
    APPROXIMATE = auto()  # Gaussians at each value of the hyperparameters, and perhaps draws


class Plan(NamedTuple):
    method: str
    reason: str


def has_ep(family: Family) -> bool:
    return family.is_log_concave and family.dimensions == 1


def check_method(spec: Specification) -> None:
    """Refuse a method that the family lacks the abilities for. An exact family needs none."""
    family, asked = spec.family, spec.method
    if asked == "ep" and not has_ep(family):
        why = "a log-concave likelihood of one predictor"
    elif asked in ("variational", "matrix_free") and (
        family.unit_name or not family.has_closed_skew
    ):
        why = "a classical likelihood with its usual link, and no censoring"
    else:
        return
    raise CredoError(
        f"method={asked!r} is not available for the {spec.family_name} family as it is used here: "
        f"it needs {why}. Use method='auto' or 'refined'."
    )


def has_statistics(spec: Specification) -> bool:
    """Whether sufficient statistics hold all that the rows say, and are small enough to form."""
    if not spec.family.is_exact or spec.levelled or spec.family.unit_name:
        return False
    if spec.outcome_columns or "noise_sd" in spec.per_row:
        if spec.method == "matrix_free":
            raise CredoError(
                "method='matrix_free' takes one outcome, and one noise_sd for all rows."
            )
        return True
    return spec.method != "matrix_free" and 8 * len(spec.columns) ** 2 <= limits.MATRIX_BYTES


def holds_rows(spec: Specification) -> bool:
    """Whether updates are better for keeping recent rows, because their summary is not exact."""
    return not spec.family.is_exact


def _has_diagonal_prior(prior: Prior) -> bool:
    """Whether the prior is diagonal, with no latent term, and proper but for the intercept."""
    slopes = prior.terms[int(prior.layout.intercept) :]
    plain = (type(term) is Scaled and term.correlation_root is None for term in slopes)
    return bool(slopes) and all(plain) and not prior.heavy_tailed


def for_size(family: Family, prior: Prior, asked: str, source: Source | None) -> Plan | None:
    """Return the variational method, where it is asked for or nothing more exact fits in memory.

    `source` is None if some of the rows are only held as a summary.
    """
    able = isinstance(source, Rows) and _has_diagonal_prior(prior) and family.has_closed_skew
    if asked == "matrix_free" or (asked == "variational" and not family.is_exact):
        if not able:
            raise CredoError(
                f"method={asked!r} needs all rows in memory, no groups or smooths, and Shrinkage, "
                "Weak or Normal priors on the slopes, without cov. Use method='auto'."
            )
        return Plan(asked, "as asked" + (_BY_DRAWS if asked == "matrix_free" else _ONE_GAUSSIAN))
    if not able or asked != "auto":
        return None
    assert isinstance(source, Rows)
    size, rows, room = prior.size, len(source), limits.MATRIX_BYTES // 8
    folds = foldable(prior, rows) is not None
    if size * (rows if folds else size) > room:
        return Plan("matrix_free", "no dense covariance would fit" + _BY_DRAWS)
    mixture = 16 * size**2 * FEWEST_NODES  # a factor and its inverse at each value of θ
    if prior.hyperparameters and mixture > limits.MIXTURE_BYTES and not (folds or family.is_exact):
        why = "a covariance for each value of the hyperparameters would not fit"
        return Plan("variational", why + _ONE_GAUSSIAN)
    if not (has_ep(family) or folds) and _MANY_COEFFICIENTS <= size > rows / _ROWS_A_COEFFICIENT:
        return Plan("variational", "there are many coefficients" + _ONE_GAUSSIAN)
    return None


def route(spec: Specification, prior: Prior, source: Source | None) -> Route:
    """`source` is None if some of the rows are only held as a summary."""
    family, asked = spec.family, spec.method
    if family.is_exact and (family.unit_name or (spec.levelled and asked != "matrix_free")):
        return Route.EXACT
    if for_size(family, prior, asked, source):
        return Route.VARIATIONAL
    if family.is_exact:
        return Route.STATISTICS
    wide = isinstance(source, Rows) and foldable(prior, len(source)) is not None
    return Route.ROW_SPACE if wide and has_ep(family) else Route.APPROXIMATE


def for_linear_model(prior: Prior) -> Plan:
    if prior.heavy_tailed:
        return Plan("ep", "the prior is heavy-tailed")
    return Plan("exact", "the posterior is Gaussian, given the variance parameters")


def has_level_integrals(problem: Problem) -> bool:
    """Whether the effects of the last group term can be integrated out, level by level."""
    likelihood, prior = problem.likelihood, problem.prior
    if not isinstance(likelihood.source, Rows) or likelihood.summarised is not None:
        return False
    is_plain = not (prior.layout.is_sparse or prior.heavy_tailed)
    is_smooth = not np.isfinite(likelihood.family.limits).any()
    return is_plain and is_smooth and 0 < prior.terms[-1].block_size <= MOST_EFFECTS


def starts_with_quadrature(problem: Problem, asked: str) -> bool:
    """Whether the levels are so small that no cheaper method is worth a try."""
    if asked != "auto" or not has_level_integrals(problem):
        return False
    family, last = problem.likelihood.family, problem.prior.terms[-1]
    rows, effects = problem.likelihood.row_count, len(last.at)
    if not (has_ep(family) and family.has_closed_skew):
        return last.block_size < MOST_EFFECTS and rows / _FEW_ROWS <= effects
    # With one row a level, EP is as exact, and it is better for the other terms.
    return last.block_size == 1 and max(_MANY_LEVELS, rows / _FEW_ROWS) <= effects < rows


BY_QUADRATURE = Plan("quadrature", "a level's few rows make its effect skewed")


def retries(problem: Problem, asked: str, used: str, errors: Errors) -> bool:
    """Whether quadrature may mend what a cheaper method has left, and so spare the draws."""
    error = errors.of_summary if used == "ep" else max(errors)
    untried = asked == "auto" and used != BY_QUADRATURE.method
    return untried and error > ACCEPTED and has_level_integrals(problem)


def method(problem: Problem, asked: str, skew: Skew | None) -> Plan:
    """Return the cheapest Gaussian method that serves. `skew` is None if it was not measured."""
    family = problem.likelihood.family
    with_ep = has_ep(family)
    if asked not in ("auto", "refined"):
        return Plan(asked, "as asked")
    if skew is None and with_ep and problem.prior.heavy_tailed and problem.prior.is_dense:
        return Plan("ep", "the prior is heavy-tailed")
    if skew is None and not problem.prior.is_dense:
        if starts_with_quadrature(problem, asked):
            return BY_QUADRATURE
        if with_ep and (family.has_closed_skew or not has_level_integrals(problem)):
            return Plan("ep", BY_QUADRATURE.reason)
    if skew is None or (max(skew.errors) <= ACCEPTED and skew.correctable):
        return Plan("corrected_laplace", "the posterior is nearly Gaussian")
    # EP mends a Gaussian's centre and width, but not its symmetry.
    if with_ep and not (skew.correctable and skew.asymmetry > 0.8 * ACCEPTED):
        return Plan("ep", "the posterior is too skewed for Laplace's method")
    return Plan("corrected_laplace", "the posterior is skewed")


def _has_many_rows(problem: Problem) -> bool:
    """Whether a sample of them pins down the family's parameters."""
    likelihood = problem.likelihood
    enough = likelihood.large or likelihood.row_count > 2000 + 50 * problem.prior.size
    return enough and likelihood.summarised is None and problem.prior.is_dense


def starts_from_sample(problem: Problem) -> bool:
    """Whether a sample should give the first guesses, where gradient passes cannot."""
    likelihood = problem.likelihood
    unguided = likelihood.large and not (
        starts_by_gradients(problem) or likelihood.family.unit_name
    )
    return _has_many_rows(problem) and (unguided or bool(problem.prior.parameters))


def starts_by_gradients(problem: Problem) -> bool:
    """Whether passes without the curvature pay. They need a predictor without units."""
    return bool(problem.likelihood.samples) and problem.likelihood.family.has_closed_skew


def starts_in_first_pass(spec: Specification) -> bool:
    """Whether the pass that measures the columns can take the first gradient too."""
    family, plain = spec.family, spec.intercept and spec.forgetting == 1 and not spec.levelled
    return plain and family.has_closed_skew and has_ep(family) and not family.parameters


def measures_skew(problem: Problem) -> bool:
    """Whether to measure the skew before choosing a method. That needs a dense covariance.

    Without a closed form, it is only worth its cost where it may spare a factor for each θ.
    """
    prior, is_cheap = problem.prior, problem.likelihood.family.has_closed_skew
    may_spare = not prior.heavy_tailed and (_has_many_rows(problem) or not prior.hyperparameters)
    return prior.is_dense and (is_cheap or may_spare)


def condenses(problem: Problem, asked: str, chosen: Plan, skew: Skew) -> bool:
    """Whether to fit only the few rows that cause the skew, with the others as one factor."""
    simple = not problem.prior.parameters and problem.likelihood.summarised is None
    return simple and asked != "laplace" and (chosen.method == "ep" or max(skew.errors) > ACCEPTED)


def tabulates(problem: Problem, chosen: Plan) -> bool:
    """Whether to try the factor as a polynomial in the family's parameters."""
    prior = problem.prior
    able = prior.parameters and chosen.method != "ep" and not prior.heavy_tailed
    return bool(able) and _has_many_rows(problem)


def seeks_modes(problem: Problem) -> bool:
    return not (problem.likelihood.family.has_one_mode or problem.likelihood.summarised)


def needs_refining(asked: str, error: float) -> bool:
    """`error` is the estimated one of the Gaussians' interval limits."""
    return asked == "refined" or (asked == "auto" and error > ACCEPTED)


def tolerates_levels(asked: str, posterior: Posterior, errors: Errors, rows: int) -> bool:
    """Whether to leave an error that only single levels have, where draws would take long."""
    tolerable = _TOLERABLE_LEVELS * (rows > SLOW_CHAINS)
    if posterior.skewness and posterior.prior.size > _MANY_EFFECTS:
        tolerable = max(tolerable, _TOLERABLE_WITH_SKEW)
    return asked == "auto" and errors.of_summary <= ACCEPTED < errors.levels <= tolerable


def without_draws(spec: Specification, used: str) -> str:
    """Return the method that users can name, and that is nearest to the one that was used."""
    if used in METHODS:
        return used
    return "ep" if has_ep(spec.family) else "corrected_laplace"


def for_refits(spec: Specification, posterior: Posterior) -> str:
    """Return the method for the refits of `loo`, in which chains would take minutes each."""
    slow = spec.levelled or not spec.family.has_closed_skew
    if not (posterior.draws and slow) or spec.family.is_exact:
        return spec.method
    return without_draws(spec, posterior.draws.start)


def for_evidence(spec: Specification, posterior: Posterior) -> str:
    """Return one method for several fits whose evidences are compared, so that errors cancel."""
    if spec.family.is_exact:
        return spec.method
    used = posterior.gaussian.method
    return "ep" if has_ep(spec.family) and used != BY_QUADRATURE.method else used


def can_be_tracked(spec: Specification) -> bool:
    """Whether single rows can join a running Gaussian factor, by assumed density filtering."""
    family = spec.family
    return (
        has_ep(family) and family.has_orthogonal_parameters and not (spec.outcomes or spec.per_row)
    )


def can_be_batched(spec: Specification, prior: Prior) -> bool:
    """Whether `batch/` covers the model: a few coefficients with Gaussian priors, and at most a
    noise sd beside them.
    """
    family, terms = spec.family, prior.terms
    is_classical = (
        family.has_closed_skew and family.dimensions == 1 and not family.priors_need_outcomes
    )
    is_simple = family.is_exact or (family.is_log_concave and not family.parameters)
    is_plain = spec.method == "auto" and spec.forgetting == 1 and "precision" not in spec.per_row
    is_fixed = all(
        type(own) is Uniform or (type(own) is Scaled and not own.multiplier) for own in terms
    )
    return (
        is_classical and is_simple and is_plain and is_fixed and prior.size <= _BATCHED_COEFFICIENTS
    )
