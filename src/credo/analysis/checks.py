"""Tables that judge a fitted formula."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from credo import limits
from credo.analysis import parameters
from credo.analysis.answer import answer, summarised
from credo.analysis.averaging import up_to
from credo.analysis.columns import row_weights
from credo.analysis.fitted_formula import FittedFormula
from credo.analysis.predictions import indexed_like
from credo.analysis.survival import hazards_table
from credo.arrays import Array, Seed, floats
from credo.checks.calibration import residuals_of
from credo.checks.hazards import trends
from credo.checks.loo import Loo, leave_levels_out, leave_one_out
from credo.checks.replication import MOST_REPEATS, Replication, replicate
from credo.checks.sensitivity import sensitivity
from credo.errors import CredoError
from credo.formula.categories import Tally
from credo.formula.designs import PRECISION, SQUARED_PRECISION
from credo.formula.missing import complete_rows, incomplete, report_unpredicted, usable_rows
from credo.imputation.stored import SHARE
from credo.posterior.base import generator
from credo.priors.coefficients import positive_number
from credo.questions import variation
from credo.questions.predict import predictive
from credo.rows.groups import Grouping
from credo.rows.sources import Rows
from credo.tables.base import Selection
from credo.tables.columns import Chunk, as_labels
from credo.threads import using_cores


def loo(fit: FittedFormula, data: Any, groups: str | None) -> Loo:
    if groups is None and fit.model.spec.family.leaves_out_units:
        chunk = fit.with_outcomes(data).map(complete_rows).whole()
        found = leave_one_out(fit.model, fit.encoding.rows(chunk, training=True))
        return replace(found, levels=tuple(fit.encoding.units(chunk)[1]))
    if groups is None:
        return leave_one_out(fit.model, fit.training_rows(data))
    if not isinstance(groups, str):
        raise CredoError("groups must name one column of data, such as 'site'.")
    wanted = fit.encoding.wanted(training=True)
    names = list(dict.fromkeys([*wanted.names, groups]))
    chunk = fit.select(
        data, replace(wanted, names=names, categories=[*wanted.categories, groups])
    ).whole()
    own = replace(chunk, columns={name: chunk.columns[name] for name in wanted.names})
    chunk = chunk[np.flatnonzero(~incomplete(own)[0])]
    labels = as_labels(chunk.columns[groups], groups)
    if (labels.codes < 0).any():
        raise CredoError(
            f"{groups!r} is missing in {chunk.where(int(labels.codes.argmin()))}. Give every "
            "row a level."
        )
    if not 1 < len(levels := Tally.of(labels).levels) <= limits.LEFT_OUT_LEVELS:
        raise CredoError(
            f"{groups!r} has {len(levels):,} levels, and each needs a fit without it. Give a "
            f"column of 2 to {limits.LEFT_OUT_LEVELS:,}, such as folds of whole levels."
        )
    places = {level: at for at, level in enumerate(levels)}
    codes = np.array([places.get(name, -1) for name in labels.names])[labels.codes]
    return leave_levels_out(fit.model, fit.encoding.rows(chunk, True), codes, tuple(levels))


def _observed(fit: FittedFormula, chunk: Chunk) -> Rows:
    if not chunk.length:
        raise CredoError("There are no complete rows with outcomes. Give a table that has some.")
    return fit.encoding.rows(chunk, True, fit.as_fitted)


def usable(fit: FittedFormula, data: Any) -> Chunk:
    return usable_rows(fit.with_outcomes(data), fit.missing)[0].whole()


def residuals(fit: FittedFormula, data: Any) -> "pd.Series[float]":
    chunk = fit.with_outcomes(data).whole()
    report_unpredicted(Selection.of(chunk), fit.missing)
    scores = np.full(chunk.length, np.nan)
    scores[~incomplete(chunk)[0]] = residuals_of(fit.model, _observed(fit, complete_rows(chunk)))
    return indexed_like(pd.DataFrame({"residual": scores}), data)["residual"]


def replication(fit: FittedFormula, chunk: Chunk, random_state: Seed = 0) -> Replication:
    with using_cores():
        return replicate(
            fit.answering,
            _observed(fit, chunk),
            fit.encoding.classes,
            generator(random_state),
        )


def replication_table(fit: FittedFormula, found: Replication, level: float) -> pd.DataFrame:
    heads = ["observed", "mean", "lower", "upper", "p_above"]
    words = (
        f"Each statistic of the outcomes stands beside its mean and {100 * level:g}% interval "
        f"in {len(found.drawn):,} tables drawn from the model. p_above is the chance of a "
        "larger one: near 0 or 1, the model misses that feature."
    )
    words += f" Both use a sample of {MOST_REPEATS:,} of the rows' repeats." * found.sampled
    words += " A censored outcome counts as a draw from beyond its limit." * bool(
        fit.encoding.options.censoring
    )
    if horizon := fit.model.spec.horizon("outcome"):
        words += f" A time after the end of follow-up, {horizon:.6g}, counts as that time."
    return answer(
        pd.DataFrame(found.summary(level), pd.Index(found.names, name="name"), heads), words
    )


def r2(fit: FittedFormula, data: Any, level: float) -> "pd.Series[float]":
    encoding = fit.encoding
    chunk = fit.read(
        data, list(encoding.wanted(training=False).names), encoding.columns_of("weights")
    )
    weights = row_weights(encoding, chunk)[0] * floats(chunk.columns.get(SHARE, 1.0))
    if not weights.any():
        raise CredoError(
            "There are no complete rows with a positive weight. Give a table that has some."
        )
    with using_cores():
        shares = variation.r_squared(up_to(fit.answering), encoding.rows(chunk, False), weights)
    return summarised(["r2"], shares, level).iloc[0]


def _products(fit: FittedFormula) -> list[Array]:
    parameters.require_groups(fit)
    groups = fit.encoding.groups
    if any(group["blocks"] and group["products"] is None for group in groups):
        raise CredoError(
            "This model comes from an earlier release, whose files lack the sums that icc needs "
            "for group slopes. Fit it again."
        )
    return [group["products"] if group["blocks"] else np.ones((1, 1)) for group in groups]


def heterogeneity(fit: FittedFormula, level: float) -> pd.DataFrame:
    model, encoding, totals = fit.answering, fit.encoding, fit.encoding.totals
    if PRECISION not in totals:
        raise CredoError(
            "Heterogeneity belongs to a meta-analysis, such as credo.fit('y ~ (1 | study)', data, "
            "noise_sd='se'). If this is one from the file of an earlier release, fit it again."
        )
    share = variation.i_squared(model, _products(fit), totals[PRECISION], totals[SQUARED_PRECISION])
    levels = (
        term.at_levels(np.array([len(term.levels)]), group["means"][None])
        for term, group in zip(encoding.group_terms, encoding.groups, strict=True)
    )
    series = (
        Grouping(np.zeros(1, np.intp), np.zeros((1, 1)), own.size) for own in model.spec.fields
    )
    average = Rows(model.moments.mean[None, :-1], groups=(*levels, *series))
    effect = predictive(model.spec, model.posteriors, average, "link")
    parts = [summarised(["I2"], share, level), summarised(["new study"], effect, level)]
    return answer(
        pd.concat(parts),
        "I2 is the share of a typical study's variance that comes from real differences between "
        "studies. The next row is the true effect in a new study"
        + ", with each predictor at its mean" * bool(model.spec.columns)
        + f". Intervals hold {100 * level:g}%.",
    )


def proportional_hazards(fit: FittedFormula, data: Any, level: float) -> pd.DataFrame:
    fit = fit.on_one_table(data)
    rows = fit.encoding.rows(fit.with_outcomes(data).map(complete_rows).whole(), training=True)
    return hazards_table(fit.model, trends(fit.model, rows), level)


def icc(fit: FittedFormula, level: float) -> pd.DataFrame:
    table = summarised(*variation.variance_shares(fit.model, _products(fit)), level)
    scale = "" if fit.model.spec.family.is_additive else ", on the scale of the linear predictor"
    order = dict.fromkeys(
        fit.model.spec.groups[at].name for at in parameters.groups_as_written(fit)
    )
    return answer(
        table.loc[list(order)],
        f"This is each factor's share of the variance of group effects and noise together{scale}.",
    )


def edf(fit: FittedFormula) -> "pd.Series[float]":
    if not fit.model.spec.smooths:
        raise CredoError("The formula has no smooths. Add one, such as s(x).")
    return pd.Series(variation.degrees_of_freedom(fit.model), name="edf").rename_axis("name")


def sensitivity_table(fit: FittedFormula, data: Any, factor: float) -> pd.DataFrame:
    if positive_number(factor, "factor") <= 1:
        raise CredoError(f"factor must be above 1, such as 2; it is {factor}.")
    names, rows = sensitivity(fit.on_one_table(data).model, fit.training_rows(data), factor)
    heads = ["mean", "tighter", "wider", "shift", "end_shift"]
    return answer(
        pd.DataFrame(rows, pd.Index(names, name="name"), heads),
        f"These are the means with every proper prior {factor:g} times tighter and wider. "
        "shift and end_shift are the largest moves of the mean and of a 95% limit, in "
        "posterior sds.",
    )
