"""`credo.pool`."""

from collections.abc import Iterable
from dataclasses import replace

from credo import limits
from credo.analysis.fit import Fit
from credo.errors import CredoError, CredoWarning
from credo.formula.matching import difference
from credo.threads import using_cores
from credo.updating.pooling import Pool


def _require_alike(first: Fit, other: Fit, number: int) -> None:
    ours, theirs = first._model, other._model
    if theirs.pooling:
        raise CredoError(f"Fit {number} is pooled already. Pool the fits to the single tables.")
    if found := difference(first._encoding, other._encoding):
        remedy = "Fit one formula, with the same settings, to completed copies of one table."
        if "knots" in found:
            remedy += (
                " Splines, poly() and scale() follow each copy's values, so give their knots, "
                "write the powers with I(), or let credo impute, with missing='impute'."
            )
        raise CredoError(f"Fits 1 and {number} differ in {found}. {remedy}")
    if ours.moments.rows != theirs.moments.rows:
        raise CredoError(
            f"Fit 1 has {ours.moments.rows:,} rows, and fit {number} has {theirs.moments.rows:,}. "
            "pool is for completed copies of one table. For different rows, use merge."
        )
    pairs = zip(first._encoding.groups, other._encoding.groups, strict=True)
    if any(own["centres"] != their["centres"] for own, their in pairs):
        raise CredoError(
            "An imputed column has a slope in each group, and each fit measured that column from "
            "its own mean. Such fits cannot be pooled. Let credo impute, with missing='impute'."
        )
    ours.spec.require_same(theirs.spec, "pooled")


def pool(fits: Iterable[Fit]) -> Fit:
    """Combine fits to copies of one table whose missing values were imputed elsewhere.

    The posterior is the mixture of theirs, with the variance of Rubin's rules. `Fit.merge` is for
    fits to different rows, and would count these rows several times.

    Parameters
    ----------
    fits
        Two or more fits of one formula, one to each completed table.

    Returns
    -------
    A `Fit`. Its summary adds `missing_information`, the share of each variance that is due to the
    missing values.

    Examples
    --------
    >>> import credo
    >>> tables = [{"x": [1, 2, x, 4, 5], "y": [1.1, 1.9, 3.2, 3.9, 5.1]} for x in (2.7, 3.1, 3.4)]
    >>> pooled = credo.pool(credo.fit("y ~ x", table) for table in tables)
    >>> print(round(pooled.summary().loc["x", "mean"], 1))
    1.0
    """
    fits = list(fits) if isinstance(fits, Iterable) else []
    if not 1 < len(fits) <= limits.COPIES or not all(isinstance(own, Fit) for own in fits):
        raise CredoError(
            f"pool takes a list of 2 to {limits.COPIES:,} results of credo.fit, one for each "
            "completed table."
        )
    for number, own in enumerate(fits, 1):
        _require_alike(fits[0], own, number)
    with using_cores():
        found = Pool(fits[0]._model, len(fits))
        for own in fits[1:]:
            found.add(own._model)
        model = found.model(is_chain=False)
    kept: list[CredoWarning] = []
    for own in fits:  # like warnings differ in their numbers, so one fit speaks for each class
        kinds = set(map(type, kept))
        kept += [each for each in own._fitted.warnings if type(each) not in kinds]
    return Fit(replace(fits[0]._fitted, model=model, warnings=tuple(kept), imputation=None))
