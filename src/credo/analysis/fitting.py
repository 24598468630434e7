"""`credo.fit`."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from credo.analysis.description import WEIGHT_WORDS
from credo.analysis.fit import Fit
from credo.analysis.fitted_formula import FittedFormula
from credo.analysis.updating import check_forgetting
from credo.analysis.widening import request
from credo.checks.agreement import failed_checks
from credo.checks.diagnostics import diagnose, fitted_with_weak_default
from credo.engine.sandwich.robustness import Robustness
from credo.errors import CredoError, ModelFitWarning, collecting_warnings, issue, listing, warn
from credo.families.catalogue import family_named, implied
from credo.families.options import FamilyOptions
from credo.formula import centring
from credo.formula.categories import check_unknown
from credo.formula.dependence import own_unit
from credo.formula.designs import MatchedStudyError
from credo.formula.encoding import Encoding
from credo.formula.expressions import STRATA
from credo.formula.learning import learn, measuring
from credo.formula.roles import ENTRY, SUBJECT, VISIT, with_roles
from credo.formula.specifying import specification
from credo.formula.syntax import mentioned_columns, refuse_bare_names
from credo.tables.base import Selection
from credo.tables.opening import open_table
from credo.tables.readers import Options
from credo.threads import using_cores


def _implied_family(family: str, trials: Any, noise_sd: Any) -> str:
    if family != "auto":
        family_named(family)
    for carried, value in (("trials", trials), ("noise_sd", noise_sd)):
        family = family if value is None else implied(family, carried)
    return family


def _check_weight_kind(kind: Any, weights: Any, noise_sd: Any) -> None:
    if kind is None:
        return
    if not isinstance(kind, str) or kind not in WEIGHT_WORDS:
        raise CredoError(f"weight_kind must be one of {listing(WEIGHT_WORDS)}, not {kind!r}.")
    if weights is None:
        raise CredoError(
            "weight_kind is given without weights. Name their column, or leave it out."
        )
    if kind == "precision" and noise_sd is not None:
        raise CredoError("Precision weights and noise_sd both say how noisy a row is. Keep one.")


def _check_family(encoding: Encoding) -> None:
    family = encoding.likelihood
    if "precision" in encoding.per_row and "precision" not in family.per_row:
        raise CredoError(
            f"The {family.name} family takes no precision weights. Give trials for shares or "
            "exposure for counts. Else weight_kind='sampling' weighs the rows alike, and takes the "
            "intervals from their residuals."
        )
    if "exposure" in encoding.extras and not (family.ratio_words or encoding.log_unit == 1):
        raise CredoError(
            f"exposure needs a predictor on a log scale, and the {family.name} family has none. "
            "For counts, give family='poisson' or 'negative_binomial'."
        )


def _refuse_lone_rows(encoding: Encoding, rows: float, known_noise: bool) -> None:
    for group in (
        encoding.groups if encoding.likelihood.noise_sd is None and not known_noise else ()
    ):
        if len(group["levels"]) >= rows and not group["related"]:
            raise CredoError(
                f"The grouping factor {':'.join(group['factors'])!r} has one row per level, so its "
                "sd cannot be told from the noise. Drop the group term, or give each row's "
                "noise_sd."
            )


def _expected(formula: str, data: Any) -> list[str]:
    """The formula's columns. If it cannot be read, a table at hand may show why."""
    try:
        return [name for name in mentioned_columns(formula) if name != "pi"]
    except CredoError:
        if isinstance(formula, str):
            names: list[str] = []
            with suppress(CredoError):
                names = open_table(data, Options(), re.findall(r"\w+", formula)).names
            refuse_bare_names(formula, names, failed=True)
        raise


def _learned(
    learning: Callable[..., tuple[Encoding, Selection]], formula: str, extras: dict[str, Any]
) -> tuple[Encoding, Selection]:
    """A matched study gets its conditional likelihood, if the rest of the formula allows that."""
    try:
        return learning(formula, extras=extras)
    except MatchedStudyError as matched:
        with suppress(CredoError):
            sets = with_roles(matched.formula, "auto", {}).columns.get(STRATA)
            if sets:
                found = learning(matched.formula, extras=extras | {STRATA: sets})
                warn(ModelFitWarning, matched.finding, lasting=True)
                return found
        raise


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
    missing: str = "drop",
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
        Fixes the Tweedie's, between 1 and 2.
    neighbours
        For `icar(area)`: a table or file with one pair of neighbouring areas in each row.
    covariance
        For `(1 | species)`, {"species": table}: the known covariance among the levels' effects, up
        to a factor. The table is a square frame labelled by level, or a file.
    prior
        For the slopes, or a dict by row of the summary or by term. "auto" is `Weak()`.
    method
        "laplace", "corrected_laplace", "ep", or "refined": finished against the exact
        posterior, with no limit on the work. "variational" and "matrix_free" are for
        thousands of coefficients. "auto" picks the cheapest that is accurate.
    weights, offset, trials, noise_sd
        Each a column or an expression: the rows' weights, a known part of the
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
        "drop" drops incomplete rows, with a warning. "error" refuses them.
    unknown
        What a prediction does with a category that the fit never saw: "error"; "missing", which
        leaves NaN in that row; or "prior", which draws its coefficients from their prior.
        `update` adds such levels unless this is "error". New groups are always welcome.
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
    expected, roles = _expected(formula, data), {"offset": offset, "trials": trials, "event": event}
    family, roles, repeated = with_roles(formula, family, roles)
    family = _implied_family(family, roles["trials"], noise_sd)
    if missing not in ("drop", "error"):
        raise CredoError(f"missing must be 'drop' or 'error', not {missing!r}.")
    _check_weight_kind(weight_kind, weights, noise_sd)
    check_unknown(unknown)
    setting = Robustness.of(robust)
    common_sd = None if noise_sd is None or isinstance(noise_sd, str) else noise_sd
    given = {
        "weights": weights,
        "offset": roles["offset"],
        "exposure": exposure,
        "trials": roles["trials"],
        "clusters": setting.unit or None,
        "noise_sd": noise_sd if common_sd is None else None,
        "event": roles["event"],
        "censor_below": censor_below,
        "censor_above": censor_above,
    } | {name: roles.get(name) for name in (ENTRY, STRATA, SUBJECT, VISIT)}
    extras: dict[str, Any] = {
        name: str(v) if isinstance(v, Real) else v for name, v in given.items() if v is not None
    }
    if odd := [name for name, value in extras.items() if not isinstance(value, str)]:
        raise CredoError(
            f"{odd[0]} must name a column of data, or be an expression. Add it to the table."
        )
    with collecting_warnings() as found, using_cores():
        table = open_table(data, Options(encoding, sheet, decimal), expected)
        learning = partial(
            learn,
            table=table,
            family=family,
            missing=missing,
            weight_kind=weight_kind,
            options=FamilyOptions(link, power, repeated=repeated),
            neighbours=neighbours,
            covariance=covariance,
        )
        learned, rows = _learned(learning, formula, extras)
        _check_family(learned)
        measure = measuring(learned, rows)
        check_forgetting(forgetting, learned)
        if learned.groups:
            count, total = measure(lambda c: np.zeros(c.length)).sum(lambda x, w: (len(x), w.sum()))
            weight = count if weight_kind == "sampling" else total
            _refuse_lone_rows(learned, weight, noise_sd is not None)
        settings = prior, method, common_sd, forgetting
        learned = centring.centred(learned, specification(learned, *settings), measure)
        learned = replace(learned, unknown=unknown)
        source = rows.as_source(partial(learned.rows, training=True))
        setting = replace(
            setting,
            by_row=setting.by_row or (weight_kind == "sampling" and not setting.unit),
            unit=learned.extras.get("clusters", ("",))[0],
        )
        if setting.by_row and learned.likelihood.unit_name:
            setting = replace(setting, by_row=False, unit=own_unit(learned))
        widening = request(learned, setting, rows, source, forgetting)
        model, moved = fitted_with_weak_default(specification(learned, *settings), source, widening)
        found += model.findings
        diagnose(model, source, learned.logs_offset, moved)
        for message in failed_checks(model, source):
            warn(ModelFitWarning, message, lasting=True)
    for warning in found:
        issue(warning)
    return Fit(FittedFormula(model, learned, missing, tuple(found), table.options))
