"""A fit as people see it: its description, its tables of predictions and its figures."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from credo.assessment.calibration import chances_and_events, quantile_residuals
from credo.distributions.base import Distribution
from credo.errors import CredoError, listing
from credo.formula.effects import effect_curves, outcome_label
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.model.fitted import Model
from credo.priors.resolve import describe_priors
from credo.priors.specification import INTERCEPT
from credo.report import plots
from credo.report.text import Description
from credo.storage.tables import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = ("coefficients", "effects", "calibration", "residuals")
MOST_CURVES = 12
_LINKS = {
    "gaussian": "The mean of {}",
    "logistic": "The log odds that {}",
    "probit": "The normal score of the chance that {}",
    "binomial": "The log odds of a success in {}",
    "poisson": "The log of the expected {}",
    "negative_binomial": "The log of the expected {}",
    "multinomial": "The log odds of each class of {}",
}


def _in_words(encoding: Encoding) -> str:
    outcome = expression(*encoding.outcome).name
    outcome += f" is {encoding.classes[1]}" if len(encoding.classes) == 2 else ""
    fixed = [term for term in encoding.terms if term not in encoding.smooths]
    parts = [f"is linear in {listing(fixed, 12)}"] if fixed else []
    parts += [f"follows the smooth curve {name}" for name in encoding.smooths]
    for group in encoding.groups:
        parts.append(
            f"varies between the {len(group['levels']):,} levels of {':'.join(group['factors'])}"
        )
    noise = {
        "gaussian": " Outcomes scatter about it with normal noise.",
        "poisson": " Counts have a variance equal to their mean.",
        "negative_binomial": " Counts have the variance mean + mean²/shape.",
    }.get(encoding.family, "")
    return (
        f"{_LINKS[encoding.family].format(outcome)} {', and '.join(parts) or 'is constant'}.{noise}"
    )


def description(
    model: Model,
    encoding: Encoding,
    warnings: tuple[str, ...],
    table: pd.DataFrame,
    level: float = 0.95,
) -> Description:
    spec, moments, evidence = model.spec, model.moments, model.log_evidence
    facts = {"Family": spec.family}
    if len(encoding.classes) == 2:
        facts["Event"] = (
            f"{expression(*encoding.outcome).name} = {encoding.classes[1]} (not "
            f"{encoding.classes[0]})"
        )
    elif encoding.classes:
        facts["Classes"] = ", ".join(encoding.classes)
    facts["Method"] = model.posteriors[0].method
    facts["Rows used"] = f"{moments.rows:,}" + f" (weight {moments.weight:,.6g})" * (
        "weights" in encoding.extras
    )
    facts |= {
        name.replace("_", " ").capitalize(): source[0] for name, source in encoding.extras.items()
    }
    facts |= {"Noise sd": f"{spec.noise_sd:g}"} if spec.noise_sd else {}
    facts["Log evidence"] = "none, under flat slopes" if evidence is None else f"{evidence:,.2f}"
    priors = describe_priors(spec, model.posteriors[0].prior)
    return Description(encoding.formula, _in_words(encoding), facts, priors, table, level, warnings)


def prediction_table(
    classes: list[str], predictive: Callable[[str], Distribution], kind: str, level: float
) -> pd.DataFrame:
    """A label has no useful interval, so a classifier reports its probabilities'."""
    distribution = predictive("mean" if classes and kind == "outcome" else kind)
    mean, (lower, upper) = distribution.mean(), distribution.interval(level)
    if mean.ndim == 2:
        prefix = "link" if kind == "link" else "p"
        ends = {"": mean, "_lower": lower, "_upper": upper}
        return pd.DataFrame(
            {
                f"{prefix}_{label}{end}": values[:, at]
                for at, label in enumerate(classes)
                for end, values in ends.items()
            }
        )
    names, columns = ["mean", "sd", "lower", "upper"], [mean, distribution.std(), lower, upper]
    if classes and kind != "link":
        names += [f"p_{label}{end}" for label in classes for end in ("", "_lower", "_upper")]
        columns += [1 - mean, 1 - upper, 1 - lower, mean, lower, upper]
    return pd.DataFrame(np.column_stack(columns), columns=names)


def figure(
    kind: str,
    model: Model,
    encoding: Encoding,
    summary: Callable[[float], pd.DataFrame],
    rows: Selection | None,
    level: float = 0.95,
) -> "Figure":
    if kind not in PLOTS:
        raise CredoError(f"Unknown plot {kind!r}. Use one of {listing(PLOTS)}.")
    if kind == "coefficients":
        wide, narrow = summary(level), summary(0.5)
        slopes = [name.rpartition(":")[2] != INTERCEPT for name in wide.index]
        shown = np.array(slopes) if any(slopes) else np.ones(len(wide), bool)
        return plots.coefficients(wide[shown], narrow[shown], level)
    if rows is None:
        raise CredoError(f"The {kind} plot needs the table: plot({kind!r}, data).")
    if not (chunk := rows.whole()).length:
        raise CredoError("There are no complete rows to plot.")
    if kind == "effects":
        curves = effect_curves(model, encoding, chunk, MOST_CURVES, level)
        if not curves:
            raise CredoError("The formula has no columns whose effects could be drawn.")
        return plots.effects(curves, outcome_label(encoding))
    training = encoding.rows(chunk, training=True)
    if kind == "calibration" and encoding.classes:
        return plots.class_calibration(*chances_and_events(model, training))
    if encoding.family == "multinomial":
        raise CredoError(
            "Classes have no order, and so no residuals. Use plot('calibration', data)."
        )
    means, scores = quantile_residuals(model, training)
    if kind == "calibration":
        return plots.interval_calibration(scores)
    return plots.residuals(means, scores, expression(*encoding.outcome).name)
