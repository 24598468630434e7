"""Tables of a fitted formula's parameters."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from credo.analysis import export
from credo.analysis.answer import summarised
from credo.analysis.contrasts import contrasts
from credo.analysis.fitted_formula import FittedFormula
from credo.arrays import Array, Seed
from credo.errors import CredoError
from credo.formula.missing import complete_rows
from credo.frames import summary_frame
from credo.model.mixtures import mixtures
from credo.posterior.base import check_draws, generator
from credo.posterior.coefficients import Coefficients
from credo.posterior.marginals import summary_rows
from credo.questions import derived, predict
from credo.questions.derived import warn_of_skewed_levels

_AT_THE_MEDIAN = 1e-9  # the level of an interval whose ends are both there


def _summary_rows(fit: FittedFormula, level: float, exponentiate: bool) -> tuple[list[str], Array]:
    model = fit.answering
    names, rows = predict.summary_table(model.spec, model.posteriors, level)
    if exponentiate:
        logs = predict.coefficients(model.spec, model.posteriors)
        assert isinstance(logs, Coefficients)
        ratios = derived.ratios(model, logs, fit.encoding.log_unit)
        rows[: len(logs.names)] = summary_rows(ratios, level, 1.0)
    return names, rows


def summary(fit: FittedFormula, level: float, exponentiate: bool, median: bool) -> pd.DataFrame:
    (names, rows), groups = _summary_rows(fit, level, exponentiate), fit.model.spec.groups
    table = summary_frame(names, rows)
    if median or (exponentiate and np.isinf(table["mean"]).any()):
        table["median"] = _summary_rows(fit, _AT_THE_MEDIAN, exponentiate)[1][:, 2]
    if (pooling := fit.model.pooling) or fit.imputation:
        variances = (_summary_rows(fit, level, False)[1] if exponentiate else rows)[:, 1] ** 2
        between = [pooling.between[name] if pooling else 0.0 for name in names]
        table["missing_information"] = np.minimum(between / np.maximum(variances, 1e-300), 1)
    if len(groups) < 2:
        return table
    terms = [groups[at] for at in groups_as_written(fit)]
    last = [name for term in terms for name in (*term.sd_names, *term.correlation_names)]
    return table.loc[[*names[: -len(last)], *last]]


def mixture_weights(fit: FittedFormula) -> pd.DataFrame:
    given, rows = mixtures(fit.model.spec), {}
    if (found := fit.model.posteriors[0].mixture_weights) is None:
        found = np.full(
            prod(len(own.components) for own in given.values()),
            np.nan if fit.model.pooling else 1.0,
        )
    found = found.reshape([len(own.components) for own in given.values()])
    for axis, (key, mixture) in enumerate(given.items()):
        shares = found.swapaxes(0, axis).reshape(len(mixture.components), -1).sum(axis=1)
        for (weight, prior), share in zip(mixture.components, shares, strict=True):
            rows[key, repr(prior)] = weight, share
    index = pd.MultiIndex.from_tuples(list(rows), names=["name", "component"])
    return pd.DataFrame(list(rows.values()), index, ["prior", "posterior"])


def groups_as_written(fit: FittedFormula) -> list[int]:
    groups = fit.encoding.groups
    return sorted(range(len(groups)), key=lambda at: groups[at]["written"])


def require_groups(fit: FittedFormula) -> None:
    if not fit.model.spec.groups:
        raise CredoError("The formula has no group terms. Add one, such as (1 | site).")


def group_effects(fit: FittedFormula, level: float, total: bool, median: bool) -> pd.DataFrame:
    require_groups(fit)
    model, parts = fit.answering, []
    warn_of_skewed_levels(model.posteriors[0].level_error)
    for at in groups_as_written(fit):
        names, effects = (
            derived.effect_names(model.spec.groups[at]),
            derived.group_effects(model, at, total),
        )
        parts.append(summarised(names, effects, level, median=median))
    return pd.concat(parts)


def contrast(
    fit: FittedFormula,
    combination: str | Sequence[str],
    level: float,
    exponentiate: bool,
    above: float | None,
    median: bool,
) -> Any:
    several = pd.api.types.is_list_like(combination)
    texts: list[Any] = list(combination) if several else [combination]
    sums = contrasts(fit.answering, fit.encoding, texts)
    shown = derived.ratios(fit.answering, sums, fit.encoding.log_unit) if exponentiate else sums
    table = summarised(texts, shown, level, exponentiate, median, above)
    return table if several else table.iloc[0]


def _joint_draws(
    fit: FittedFormula, count: int, random_state: Seed
) -> tuple[dict[str, Array], list[Array]]:
    count = check_draws(count, len(fit.model.posteriors[0].mean))
    return derived.parameter_draws(fit.answering, count, generator(random_state))


def draws(fit: FittedFormula, count: int, random_state: Seed) -> pd.DataFrame:
    (found, effects), order = _joint_draws(fit, count, random_state), groups_as_written(fit)
    names = [name for at in order for name in derived.effect_names(fit.model.spec.groups[at])]
    values = np.vstack([*found.values(), *(effects[at] for at in order)])
    return pd.DataFrame(values.T, columns=[*found, *names])


def to_arviz(fit: FittedFormula, draws: int, random_state: Seed, data: Any) -> Any:
    rows = None
    if data is not None:
        table = fit.with_outcomes(data).map(complete_rows).whole()
        rows = fit.encoding.rows(table, training=True)
        fit.model.require_training_rows(rows, "to_arviz")
    return export.to_arviz(fit.model, draws, random_state, rows, fit.encoding.outcome[0])
