"""Put inference's findings into words, with the columns' names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from credo.arrays import Array, Indices
from credo.engine.factors.separation import SeparationError, separated_with_levels
from credo.engine.hyperparameters.rules import ImproperError
from credo.engine.summaries.whole import Gaussians
from credo.errors import (
    CollinearityWarning,
    CredoError,
    CredoWarning,
    NotConvergedError,
    SeparationWarning,
    listing,
)
from credo.families.conditional import Conditional
from credo.linalg.factorisation import SingularError
from credo.linalg.precision import Dense
from credo.model.assignment import assign
from credo.model.intercepts import INTERCEPT
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.priors.coefficients import Flat
from credo.rows.moments import Moments
from credo.rows.sources import NonFiniteError, Rows, Source
from credo.rows.sufficient import SufficientStatistics
from credo.terms.base import NOISE
from credo.terms.heavy_tailed import Student
from credo.terms.prior import Prior
from credo.terms.slopes import is_shrinking

_LARGEST_CHECKED = 1500  # columns, past which one more factorisation would take seconds
_NEARLY_CERTAIN = 2.5  # in log odds
_MANY_TIES = 0.2  # a share of the rows


def _names(spec: Specification, coefficients: Iterable[int]) -> list[str]:
    return list(dict.fromkeys(spec.name_of(at) for at in coefficients))


def _separates(spec: Specification, coefficients: Iterable[int]) -> str:
    names = _names(spec, coefficients)
    censored = spec.options.censoring and spec.family.support.continuous
    if names == [INTERCEPT]:
        return "Every outcome is censored" if censored else spec.family.words.all_alike
    subject = (
        f"Column {listing(names)} separates"
        if len(names) == 1
        else f"Columns {listing(names)} separate"
    )
    if censored:
        rows = "without events" if "event" in spec.options.censoring else "that are all censored"
        return f"{subject} rows {rows} from the rest"
    return f"{subject} {spec.family.words.separated}"


def _learns_scatter(spec: Specification) -> bool:
    """Whether a dispersion is sought by approximation. The linear model bounds its own sigma."""
    family = spec.family
    return bool(
        family.support.continuous and family.noise_sd and (family.parameters or family.further)
    )


def _refuse_vanishing_noise(spec: Specification, source: Source | None) -> None:
    """After a fit has failed: name the rows that it can match exactly, if that is the cause."""
    if not _learns_scatter(spec) or source is None:
        return
    flat = any(isinstance(given, Flat) for *_, given in assign(spec).slopes)
    if NOISE in spec.family.further and not flat:
        raise CredoError(
            "For some rows sigma shrinks to zero, since the mean can match them exactly: their "
            "outcome is constant, or each is the only such row of its group. Leave out the term of "
            "'sigma ~' that singles those rows out."
        ) from None
    values, counts = source.peek(lambda rows: np.unique(rows.outcome, return_counts=True))
    if counts.max(initial=0) > 2 and (share := counts.max() / counts.sum()) > _MANY_TIES:
        raise CredoError(
            f"{share:.0%} of the outcomes equal {values[counts.argmax()]:g}. The "
            f"{spec.family.name} family's noise shrinks to zero around so many ties. Use "
            "family='gaussian' for the mean, or family='tweedie' for amounts that are often zero."
        ) from None


def refuse_constant_outcome(spec: Specification, moments: Moments) -> None:
    """With no scatter, a family's dispersion has no limit. A few rows may agree by rounding."""
    if (
        _learns_scatter(spec)
        and moments.constant[-1]
        and moments.rows > len(spec.columns) + 2
        and moments.weight
    ):
        raise CredoError(
            f"Every outcome is {moments.mean_outcome:g}, so the {spec.family.name} family has "
            "nothing to learn from. Check that the outcome is the column that you meant."
        )


def refuse_uncompared_terms(spec: Specification, moments: Moments) -> None:
    """A conditional likelihood says nothing about a term that never differs within a comparison."""
    if not isinstance(spec.family, Conditional) or moments.compared is None:
        return
    constant = moments.compared == 0
    if names := [name for name, own in spec.terms.items() if own and constant[list(own)].all()]:
        raise CredoError(
            f"{listing(names)} is constant {spec.family.compared_words}, so the model has already "
            "allowed for it, and cannot estimate its effect. Leave it out. It may still change the "
            f"effect of another column x: write x + x:{names[0]}."
        )


@contextmanager
def naming_causes(spec: Specification, source: Source | None = None) -> Iterator[None]:
    """Turn arithmetic that failed into an error that says why, and what to do."""
    try:
        yield
    except NonFiniteError:
        names = spec.feature_names
        if source is not None:
            source.reduce(lambda rows: rows.require_finite(names))
        raise CredoError(
            "The values are so large that their squares overflow. Rescale the columns and y."
        ) from None
    except SeparationError as error:
        raise CredoError(
            f"{_separates(spec, error.coefficients)}, so a flat prior has no posterior. "
            "Use a proper prior, such as prior=Weak()."
        ) from None
    except ImproperError:
        _refuse_vanishing_noise(spec, source)
        raise
    except np.linalg.LinAlgError:
        raise NotConvergedError(
            "The search for the posterior's peak reached values at which its curvature could not "
            "be computed. Use narrower priors, fewer terms, or the family's usual link."
        ) from None
    except SingularError as error:
        _refuse_vanishing_noise(spec, source)
        names = _names(spec, error.involved())
        slopes = [name for name in names if name != INTERCEPT]
        cause = f"Columns {listing(names)} are collinear"
        if len(slopes) == 1:
            cause = f"Column {listing(slopes)} is constant, or collinear with the intercept"
        raise CredoError(
            f"{cause} in the rows given, so the posterior is singular under a flat or very wide "
            "prior. Drop a column, add rows, or use a proper prior, such as prior=Weak()."
        ) from None


def _range_of_zero_odds(posterior: Posterior, rows: Rows) -> list[float]:
    odds = posterior.layout.predictor(rows, posterior.mean)[:, 1]
    return [odds.min(), odds.max()] if len(rows) else []


def _of_separation(
    spec: Specification, coefficients: Iterable[int], posterior: Posterior, source: Source
) -> CredoWarning:
    names, words = _names(spec, coefficients := list(coefficients)), spec.family.words
    cause = _separates(spec, coefficients)
    if words.needless:  # a second predictor is the log odds of a zero, and may run off either way
        outcome = "outcome" if spec.family.support.continuous else "count"
        odds = np.array(source.reduce(partial(_range_of_zero_odds, posterior)))
        own = [name for name in names if name.startswith(f"{spec.family.further[0]}:")]
        if odds.min() > _NEARLY_CERTAIN:
            cause = f"Every {outcome} is zero"
        elif own == names and odds.max() < _NEARLY_CERTAIN:
            where = "" if odds.max() < -_NEARLY_CERTAIN or np.ptp(odds) == 0 else "In some rows, "
            cause = f"{where}{words.needless}".capitalize()
            return SeparationWarning(f"{cause}. Only the prior limits {listing(names)}.")
        elif own:
            cause = f"{listing(own)} separates rows whose {outcome}s are all zero from the rest"
    return SeparationWarning(
        f"{cause}. The data then give no upper limit to the effect, and its size comes from the "
        "prior: set one that you can defend."
        + " Under heavy tails it may have no mean or sd, so read its interval."
        * bool(posterior.prior.terms_of(Student)),
    )


def _of_separating_groups(spec: Specification) -> CredoWarning:
    sds = [name for group in spec.groups for name in group.sd_names]
    return SeparationWarning(
        f"With the effects of {listing(dict.fromkeys(g.name for g in spec.groups))}, the model "
        "predicts every outcome perfectly, as when the outcome never varies within a level. The "
        f"data then give no upper limit to {listing(sds)}, and the size of every effect comes from "
        "the prior. If each level has one outcome, fit one row for each level.",
    )


def of_redundancy(
    spec: Specification, moments: Moments, prior: Prior, gram: Array | None
) -> list[CredoWarning]:
    """Find constant and collinear columns.

    `gram` is of one predictor's features, with any weights.
    """
    count, first = len(spec.columns), int(spec.intercept)
    if moments.observations <= count + 1:  # so few are bound to leave columns undetermined
        return []
    if gram is None and not moments.constant[:count].any():
        return []
    # Empty buckets and a column for every level are what a shrinking prior is for.
    shrunk = prior.where(is_shrinking)[first : first + count]
    mean, variance = moments.mean[:count], moments.squares[:count] / moments.weight
    expected = shrunk & (np.abs(variance - mean * (1 - mean)) <= 1e-9 * mean)
    constant = moments.idle(spec.intercept)[:count]
    found: list[CredoWarning] = []
    if (surprising := constant & ~expected).any():
        message = (
            "The data cannot inform the slope of a constant column, which keeps its prior: "
            f"{listing(np.array(spec.columns)[surprising])}. Drop such columns."
        )
        found.append(CollinearityWarning(message))
    if gram is None or count > _LARGEST_CHECKED:
        return found
    own = spec.owners[:count] == 0  # another predictor may have the same columns
    varying = np.append(np.arange(first), first + np.flatnonzero(~constant & ~expected & own))
    try:
        Dense(gram[np.ix_(varying, varying)]).factorise()
    except SingularError as error:
        message = (
            f"Columns {listing(_names(spec, varying[error.involved()]))} are collinear: the data "
            "fix only their joint effect, and the prior shares it out. Predictions are sound; to "
            "read the coefficients, drop one."
        )
        found.append(CollinearityWarning(message))
    return found


def of_statistics(
    spec: Specification, moments: Moments, prior: Prior, summary: SufficientStatistics
) -> list[CredoWarning]:
    """As `of_redundancy`, for the linear model."""
    named = summary.root[:, : 1 + len(spec.columns)]
    squares = np.einsum("ij,ij->j", named, named)
    # Most summaries show on their diagonal that no column depends on the others.
    suspect = len(named) >= named.shape[1] and (named.diagonal() ** 2 <= 1e-13 * squares).any()
    gram = named.T @ named if suspect and spec.intercept and named.shape[1] <= 2000 else None
    return of_redundancy(spec, moments, prior, gram)


def of_columns(gaussians: Gaussians, separating: Indices) -> list[CredoWarning]:
    """Find columns and groups that separate the outcomes, and columns that are redundant."""
    spec, posterior, problem = gaussians.spec, gaussians.posterior, gaussians.problem
    found, by_levels = (
        [],
        spec.groups and spec.family.support.most_classes and not gaussians.earlier,
    )
    if len(separating):
        found.append(_of_separation(spec, separating, posterior, problem.likelihood.source))
    elif by_levels and separated_with_levels(problem.likelihood, posterior):
        found.append(_of_separating_groups(spec))
    # Under separation most rows have no curvature, and sound columns can look collinear.
    gram = None if len(separating) else gaussians.factor.precision.head
    return found + of_redundancy(spec, problem.moments, posterior.prior, gram)
