"""Which method fits a model, and why.

`route` chooses how `model/infer.py` reaches the posterior. On the usual route, `plan` then
chooses the Gaussian approximation, from how skewed the posterior is at its mode.
"""

from enum import Enum, auto
from typing import NamedTuple

from credo import limits
from credo.design.rows import Rows, Source
from credo.errors import CredoError
from credo.families.base import Family
from credo.inference.end_error import ACCEPTED
from credo.inference.likelihood import Likelihood
from credo.inference.methods.correction import Skew
from credo.inference.rowspace import foldable
from credo.inference.scales.driver import FEWEST_NODES
from credo.terms.prior import Prior
from credo.terms.slopes import Scaled

_MANY, _ROWS_A_COEFFICIENT = 512, 100
# With fewer levels, draws are affordable and give the levels' skew too. With more rows, EP serves.
_MANY_LEVELS, _FEW_ROWS = 1000, 12
_APPROXIMATE = {
    "variational": "; one Gaussian, at the most probable scales",
    "matrix_free": "; one Gaussian, at the most probable scales, with sds from draws (± 7%)",
}


class Route(Enum):
    STATISTICS = auto()  # the linear model, from the rows' sufficient statistics
    EXACT = auto()  # the linear model with levels, whose factor is exact but sparse
    VARIATIONAL = auto()
    ROW_SPACE = auto()  # more columns than rows
    APPROXIMATE = auto()  # Gaussians at each value of the scales, and perhaps draws


class Plan(NamedTuple):
    method: str
    reason: str


def plan(family: Family, prior: Prior, asked: str = "auto", skew: Skew | None = None) -> Plan:
    """The cheapest method of Gaussians that serves. `skew` is None where it was not measured."""
    if family.is_exact:
        if prior.heavy_tailed:
            return Plan("ep", "the prior is heavy-tailed")
        return Plan("exact", "the posterior is Gaussian, given the scales")
    if asked not in ("auto", "refined"):
        return Plan(asked, "as asked")
    if skew is None:
        return Plan("ep", "a level's few rows make its effect skewed")
    if skew.end_error <= ACCEPTED and skew.correctable:
        return Plan("corrected_laplace", "the posterior is nearly Gaussian")
    # EP mends a Gaussian's centre and width, but not its symmetry.
    if "ep" in family.methods and not (
        skew.correctable and max(skew.asymmetry, skew.extreme) > 0.8 * ACCEPTED
    ):
        return Plan("ep", "the posterior is too skewed for Laplace's method")
    return Plan("corrected_laplace", "the posterior is skewed")


def plan_for_groups(likelihood: Likelihood, prior: Prior, asked: str) -> Plan:
    """Quadrature, where the largest factor has one effect and many levels of few rows."""
    rows, last = likelihood.source, prior.terms[-1]
    able = isinstance(rows, Rows) and likelihood.retired is None and not prior.layout.is_sparse
    able = able and last.block_size == 1 and "ep" in likelihood.family.methods
    small = len(last.at) >= max(_MANY_LEVELS, likelihood.row_count / _FEW_ROWS)
    if able and small and asked == "auto" and not prior.heavy_tailed:
        return Plan("quadrature", "there are many levels with few rows each")
    return plan(likelihood.family, prior, asked)


def needs_refining(asked: str, error: float) -> bool:
    """`error` is the estimated one of the Gaussians' interval ends."""
    return asked == "refined" or (asked == "auto" and error > ACCEPTED)


def _in_operator_form(prior: Prior) -> bool:
    """Whether the prior is diagonal, with no latent term, and proper but for the intercept."""
    slopes = prior.terms[int(prior.layout.intercept) :]
    plain = (type(term) is Scaled and term.correlation_root is None for term in slopes)
    return bool(slopes) and all(plain) and not prior.heavy_tailed


def plan_for_size(family: Family, prior: Prior, asked: str, source: Source | None) -> Plan | None:
    """The variational method, where it is asked for or nothing more exact fits in memory.

    `source` is None if some of the rows are only held as a summary.
    """
    able = isinstance(source, Rows) and _in_operator_form(prior) and not family.general
    if asked == "matrix_free" or (asked == "variational" and not family.is_exact):
        if not able:
            raise CredoError(
                f"method={asked!r} needs all rows in memory, no groups or smooths, and Shrinkage, "
                "Weak or Normal priors on the slopes, without cov. Use method='auto'."
            )
        return Plan(asked, "as asked" + _APPROXIMATE[asked])
    if not able or asked != "auto":
        return None
    assert isinstance(source, Rows)
    size, rows, room = prior.size, len(source), limits.MATRIX_BYTES // 8
    folds = foldable(prior, rows) is not None
    if size * (rows if folds else size) > room:
        return Plan("matrix_free", "no dense covariance would fit" + _APPROXIMATE["matrix_free"])
    mixture = 16 * size**2 * FEWEST_NODES  # a factor and its inverse at each value of the scales
    if prior.scales and mixture > limits.MIXTURE_BYTES and not (folds or family.is_exact):
        why = "a covariance for each value of the scales would not fit"
        return Plan("variational", why + _APPROXIMATE["variational"])
    # Classes have no EP, and chains over so many coefficients do not converge in half an hour.
    if family.predictors > 1 and not folds and size >= _MANY and rows < _ROWS_A_COEFFICIENT * size:
        return Plan("variational", "there are many coefficients" + _APPROXIMATE["variational"])
    return None


def route(family: Family, prior: Prior, asked: str, source: Source | None) -> Route:
    """`source` is None if some of the rows are only held as a summary."""
    has_levels = prior.size > prior.layout.width * prior.layout.predictors
    if family.is_exact and has_levels and asked != "matrix_free":
        return Route.EXACT
    if plan_for_size(family, prior, asked, source):
        return Route.VARIATIONAL
    if family.is_exact:
        return Route.STATISTICS
    wide = isinstance(source, Rows) and foldable(prior, len(source)) is not None
    return Route.ROW_SPACE if wide and not family.general else Route.APPROXIMATE
