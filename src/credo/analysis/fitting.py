"""`credo.fit`."""

from dataclasses import replace
from typing import Any

from credo.analysis.analysis import Analysis
from credo.analysis.fit import Fit
from credo.errors import CredoError, collecting_warnings, issue, listing, nearest
from credo.imputation.settings import Impute


def fit(
    formula: str,
    data: Any,
    *,
    family: str = "auto",
    prior: Any = "auto",
    method: str = "auto",
    weights: str | None = None,
    offset: str | None = None,
    trials: str | None = None,
    noise_sd: str | float | None = None,
    missing: str | Impute = "drop",
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    exposure: str | None = None,
    weight_kind: str | None = None,
    robust: bool | str = "auto",
    unknown: str = "error",
    forgetting: float = 1.0,
    link: str | None = None,
    event: str | None = None,
    censor_below: str | float | None = None,
    censor_above: str | float | None = None,
    power: float | None = None,
    neighbours: Any = None,
    covariance: Any = None,
) -> Fit:
    """Fit a regression to a table, and return its whole posterior.

    Parameters
    ----------
    formula
        Such as "log(price) ~ carat * cut + s(depth) + (1 | shop)". It is never run as
        Python. A further predictor follows a semicolon: "y ~ x; sigma ~ x", or "; zero ~ z".
        `repeated(visit | id)` gives repeated measures, `strata(set)` gives matched sets or a
        stratified Cox model, and `Surv(start, stop, event)` gives late entry.
    data
        A pandas, Polars, Arrow or Dask table, a dict of columns, or a path, folder or
        glob of CSV, TSV, Parquet, Excel, Stata, SPSS or SAS files.
    family
        The likelihood: "gaussian", "student_t", "logistic", "probit", "binomial",
        "beta_binomial", "multinomial", "ordinal", "poisson", "negative_binomial", those two after
        "zero_inflated_" or "hurdle_", "gamma", "lognormal", those two after "hurdle_", "tweedie",
        "beta", "weibull" or "cox". "auto" gives logistic for two
        labels or for 0 and 1, multinomial for more labels, else Gaussian.
    link
        "probit", "cloglog", "log" or "identity", in place of the family's usual one.
    event
        A column or an expression: true where a time was observed, false where it is censored.
    censor_below, censor_above
        A number or a column. An outcome at that limit is only known to lie beyond it.
    power
        Fixes the power of the Tweedie family, between 1 and 2.
    neighbours
        For `icar(area)`: a table or file with one pair of neighbouring areas in each row.
    covariance
        For `(1 | species)`, {"species": table}: the known covariance among the levels' effects, up
        to a factor. The table is a square frame labelled by level, or a file.
    prior
        One prior for all slopes, or a dict whose keys are rows of the summary or terms of the
        formula. "auto" is `Weak()`.
    method
        "laplace", "corrected_laplace", "ep", or "refined": finished against the exact
        posterior, with no limit on the work. "variational" and "matrix_free" are for
        thousands of coefficients. "auto" picks the cheapest that is accurate.
    weights, offset, trials, noise_sd
        Each is a column or an expression: the rows' weights, a known part of the
        predictor, binomial totals, and the known noise sd, which may also be a number.
    exposure
        A column or an expression whose logarithm is an offset, such as years at risk.
    weight_kind
        "frequency": a weight counts repeats. That is assumed only where the weights could well be
        such counts. "precision": a row's noise
        variance is sigma² over its weight. "sampling": a survey's weights, whose scale
        does not matter, with a sandwich covariance.
    robust
        "auto" widens the intervals that would be too narrow, where the data contradict the
        model's variance or the independence of its rows. False always gives the model's own
        posterior. True always gives a sandwich covariance; so does a column of clusters, or
        "a:b", within which rows may be correlated.
    missing
        "drop" drops incomplete rows, with a warning. "error" refuses them. "impute" keeps the
        rows that lack predictors, by multiple imputation; `Impute` has further settings for that.
    unknown
        What a prediction does with a category that the fit never saw: "error"; "missing", which
        leaves NaN in that row; or "prior", which draws its coefficients from their prior.
        `update` adds such levels unless this is "error". New levels of a group term are always
        accepted.
    forgetting
        Below 1, each row's weight is multiplied by this for every row that follows it.
    encoding, sheet, decimal
        For a file: its text encoding, its worksheet and its decimal mark.

    Returns
    -------
    A `Fit`. Print it for the summary.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data)
    >>> fit.summary().loc["x", ["lower", "upper"]].round(1).tolist()
    [0.8, 1.1]
    """
    keywords = {name: value for name, value in locals().items() if name != "data"}
    with collecting_warnings() as found:
        table = (analysis := Analysis(**keywords)).open(data)
    fitted = analysis.fit(table)
    fitted = replace(fitted, warnings=(*found, *fitted.warnings))
    for warning in fitted.warnings:
        issue(warning)
    return Fit(fitted)


def analysis_of(formula: str, keywords: dict[str, Any]) -> Analysis:
    """Return that of `fit` with these keywords, for the functions that pass theirs on."""
    usual = dict(fit.__kwdefaults__ or {})
    if odd := [name for name in keywords if name not in usual]:
        raise CredoError(
            f"{odd[0]!r} is not a keyword of credo.fit.{nearest(odd[0], list(usual))} They are "
            f"{listing(usual, 30)}."
        )
    given = {name: value for name, value in keywords.items() if value is not None}
    return Analysis(formula, **usual | given)
