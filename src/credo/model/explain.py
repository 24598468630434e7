"""Put inference's findings into words, with the columns' names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from credo.algebra.factorisation import (
    SingularError,
)
from credo.algebra.precision import Dense
from credo.arrays import Array
from credo.design.moments import Moments
from credo.design.rows import NonFiniteError, Rows, Source
from credo.design.sufficient import SufficientStatistics
from credo.distributions.posterior import Posterior
from credo.errors import (
    ApproximationWarning,
    CollinearityWarning,
    CredoError,
    SeparationWarning,
    listing,
    warn,
)
from credo.inference.end_error import PROMISED
from credo.inference.scales.rules import ImproperError
from credo.inference.separation import SeparationError
from credo.model.assignment import assign
from credo.model.specification import INTERCEPT, Specification
from credo.priors.coefficients import Flat
from credo.terms.base import NOISE
from credo.terms.heavy_tailed import Student
from credo.terms.prior import Prior
from credo.terms.slopes import is_shrinking

_LARGEST_CHECKED = 1500
_NEARLY_CERTAIN = 2.5  # in log odds
_MANY_TIES = 0.2  # a share of the rows


def _names(spec: Specification, coefficients: Iterable[int]) -> list[str]:
    return list(dict.fromkeys(spec.name_of(at) for at in coefficients))


def _separates(spec: Specification, coefficients: Iterable[int]) -> str:
    names = _names(spec, coefficients)
    censored = spec.options.censoring and spec.family.continuous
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


def _refuse_vanishing_noise(spec: Specification, source: Source | None) -> None:
    """After a fit has failed: name the rows that it can match exactly, if that is the cause."""
    if spec.family.is_exact or not spec.family.continuous or source is None:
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
    learns_scatter = spec.family.continuous and (spec.family.parameters or spec.family.further)
    if learns_scatter and moments.constant[-1] and moments.rows > len(spec.columns) + 2:
        raise CredoError(
            f"Every outcome is {moments.mean_outcome:g}, so the {spec.family.name} family has "
            "nothing to learn from. Check that the outcome is the column that you meant."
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


def warn_of_separation(
    spec: Specification, coefficients: Iterable[int], posterior: Posterior, source: Source
) -> None:
    names, words = _names(spec, coefficients := list(coefficients)), spec.family.words
    cause = _separates(spec, coefficients)
    if words.needless:  # a second predictor is the log odds of a zero, and may run off either way
        outcome = "outcome" if spec.family.continuous else "count"
        odds = np.array(source.reduce(partial(_range_of_zero_odds, posterior)))
        own = [name for name in names if name.startswith(f"{spec.family.further[0]}:")]
        if odds.min() > _NEARLY_CERTAIN:
            cause = f"Every {outcome} is zero"
        elif own == names and odds.max() < _NEARLY_CERTAIN:
            where = "" if odds.max() < -_NEARLY_CERTAIN or np.ptp(odds) == 0 else "In some rows, "
            cause = f"{where}{words.needless}".capitalize()
            warn(SeparationWarning, f"{cause}. Only the prior limits {listing(names)}.")
            return
        elif own:
            cause = f"{listing(own)} separates rows whose {outcome}s are all zero from the rest"
    warn(
        SeparationWarning,
        f"{cause}. The data then give no upper limit to the effect, and its size comes from the "
        "prior: set one that you can defend."
        + " Under heavy tails it may have no mean or sd, so read its interval."
        * bool(posterior.prior.terms_of(Student)),
    )


def warn_of_separating_groups(spec: Specification) -> None:
    sds = [name for group in spec.groups for name in group.sd_names]
    warn(
        SeparationWarning,
        f"With the effects of {listing(dict.fromkeys(g.name for g in spec.groups))}, the model "
        "predicts every outcome perfectly, as when the outcome never varies within a level. The "
        f"data then give no upper limit to {listing(sds)}, and the size of every effect comes from "
        "the prior. If each level has one outcome, fit one row for each level.",
    )


def warn_of_skewed_levels(error: float) -> None:
    if error > PROMISED:
        warn(
            ApproximationWarning,
            "The effects of levels with few or extreme rows are skewed, so their interval ends "
            f"may be off by about {error:.1f} sd. summary() is not affected. For exact ones, "
            "fit with method='refined'.",
        )


def warn_of_redundancy(
    spec: Specification, moments: Moments, prior: Prior, gram: Array | None
) -> None:
    """Constant and collinear columns. `gram` is of one predictor's features, with any weights."""
    count, first = len(spec.columns), int(spec.intercept)
    if moments.observations <= count + 1:  # so few are bound to leave columns undetermined
        return
    if gram is None and not moments.constant[:count].any():
        return
    # Empty buckets and a column for every level are what a shrinking prior is for.
    shrunk = prior.where(is_shrinking)[first : first + count]
    mean, variance = moments.mean[:count], moments.squares[:count] / moments.weight
    expected = shrunk & (np.abs(variance - mean * (1 - mean)) <= 1e-9 * mean)
    constant = moments.idle(spec.intercept)[:count]
    if (surprising := constant & ~expected).any():
        warn(
            CollinearityWarning,
            "The data cannot inform the slope of a constant column, which keeps its prior: "
            f"{listing(np.array(spec.columns)[surprising])}. Drop such columns.",
        )
    if gram is None or count > _LARGEST_CHECKED:
        return
    own = spec.owners[:count] == 0  # another predictor may have the same columns
    varying = np.append(np.arange(first), first + np.flatnonzero(~constant & ~expected & own))
    try:
        Dense(gram[np.ix_(varying, varying)]).factorise()
    except SingularError as error:
        warn(
            CollinearityWarning,
            f"Columns {listing(_names(spec, varying[error.involved()]))} are collinear: the data "
            "fix only their joint effect, and the prior shares it out. Predictions are sound; to "
            "read the coefficients, drop one.",
        )


def warn_of_columns(
    spec: Specification, moments: Moments, prior: Prior, summary: SufficientStatistics
) -> None:
    """`warn_of_redundancy`, for the linear model."""
    named = summary.root[:, : 1 + len(spec.columns)]
    squares = np.einsum("ij,ij->j", named, named)
    # Most summaries show on their diagonal that no column depends on the others.
    suspect = len(named) >= named.shape[1] and (named.diagonal() ** 2 <= 1e-13 * squares).any()
    gram = named.T @ named if suspect and spec.intercept and named.shape[1] <= 2000 else None
    warn_of_redundancy(spec, moments, prior, gram)
