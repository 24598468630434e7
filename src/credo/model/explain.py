"""Put inference's findings into words, with the columns' names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from credo.algebra.factorisation import (
    SingularError,
)
from credo.algebra.precision import Dense
from credo.arrays import Array
from credo.design.moments import Moments
from credo.design.rows import NonFiniteError, Source
from credo.design.sufficient import SufficientStatistics
from credo.errors import (
    ApproximationWarning,
    CollinearityWarning,
    CredoError,
    SeparationWarning,
    listing,
    warn,
)
from credo.inference.end_error import PROMISED
from credo.inference.separation import SeparationError
from credo.model.specification import INTERCEPT, Specification
from credo.terms.prior import Prior
from credo.terms.slopes import is_shrinking

_LARGEST_CHECKED = 1500


def _names(spec: Specification, coefficients: Iterable[int]) -> list[str]:
    return list(dict.fromkeys(spec.name_of(at) for at in coefficients))


def _separates(spec: Specification, coefficients: Iterable[int]) -> str:
    names = _names(spec, coefficients)
    if names == [INTERCEPT]:
        return spec.family.words.all_alike
    subject = (
        f"Column {listing(names)} separates"
        if len(names) == 1
        else f"Columns {listing(names)} separate"
    )
    return f"{subject} {spec.family.words.separated}"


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
    except SingularError as error:
        names = _names(spec, error.involved())
        slopes = [name for name in names if name != INTERCEPT]
        cause = f"Columns {listing(names)} are collinear"
        if len(slopes) == 1:
            cause = f"Column {listing(slopes)} is constant, or collinear with the intercept"
        raise CredoError(
            f"{cause} in the rows given, so the posterior is singular under a flat or very wide "
            "prior. Drop a column, add rows, or use a proper prior, such as prior=Weak()."
        ) from None


def warn_of_separation(
    spec: Specification, coefficients: Iterable[int], heavy_tailed: bool
) -> None:
    names, needless = _names(spec, coefficients := list(coefficients)), spec.family.words.needless
    if needless and names == [f"{spec.family.further[0]}:{INTERCEPT}"]:
        warn(SeparationWarning, f"{needless}. Only its prior limits {names[0]!r}.")
        return
    warn(
        SeparationWarning,
        f"{_separates(spec, coefficients)}. The data then give no upper limit to the effect, and "
        "its size comes from the prior: set one that you can defend."
        + " Under heavy tails it may have no mean or sd, so read its interval."
        * heavy_tailed,
    )


def warn_of_lost_skew(error: float) -> None:
    warn(
        ApproximationWarning,
        f"Interval ends may be off by about {error:.1f} sd: the older rows had a skewed posterior, "
        "and only a Gaussian summary of them was kept. Save small models with keep_rows=True "
        "(--keep-rows), or refit to all rows.",
        lasting=True,
    )


def warn_of_skewed_levels(error: float) -> None:
    if error > PROMISED:
        warn(
            ApproximationWarning,
            "The effects of levels with few or extreme rows are skewed, so their interval ends "
            f"may be off by about {error:.1f} sd. summary() is not affected. For exact ones, "
            "fit with method='refined'.",
        )


def warn_of_drift(error: float) -> None:
    warn(
        ApproximationWarning,
        "The posterior has moved far since older rows were summarised, so the means may be "
        f"{'over 1' if error > 1 else f'{error:.1f}'} sd from those of one fit to all rows. Rows "
        "that come sorted or drift do this, as does a small model saved without keep_rows. Refit "
        "to all rows at once, or shuffle them. To follow a drift, set forgetting.",
        lasting=True,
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
