"""What a model says: about its coefficients, and about new rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from credo.arrays import Array, floats
from credo.engine.findings import naming_causes
from credo.errors import CredoError, listing
from credo.families.links import Logit, probit_shortcut
from credo.model.specification import Specification
from credo.posterior.base import Distribution
from credo.posterior.coefficients import Coefficients
from credo.posterior.draws import Draws
from credo.posterior.marginals import hyperparameter_summaries, summary_rows
from credo.posterior.posterior import Posterior
from credo.predictive import choose
from credo.predictive.classes import Logits, Probabilities
from credo.predictive.of_draws import OfDraws
from credo.predictive.predictor import Predictor
from credo.predictive.restricted import UpToHorizon
from credo.predictive.stacked import Stacked
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows

_KINDS = ("outcome", "mean", "link")
_INTEGRATIONS = ("quadrature", "probit", "plugin")


def labelled(spec: Specification, names: Sequence[str]) -> list[str]:
    return [f"{label}:{name}" for label in spec.outcomes for name in names] or list(names)


def coefficients(spec: Specification, posteriors: Sequence[Posterior]) -> Coefficients | Stacked:
    names = labelled(spec, spec.coefficient_names)
    if len(posteriors) == 1:
        return Coefficients(posteriors[0], names, spec.reporting)
    own = list(spec.coefficient_names)
    return Stacked([Coefficients(each, own, spec.reporting) for each in posteriors], names)


def summary_table(
    spec: Specification, posteriors: Sequence[Posterior], level: float
) -> tuple[list[str], Array]:
    """Names and summary rows: the coefficients, then the hyperparameters."""
    distribution = coefficients(spec, posteriors)
    tables = [hyperparameter_summaries(posterior, level) for posterior in posteriors]
    names = labelled(spec, list(tables[0])) if spec.outcome_columns else list(tables[0])
    rows = [row for table in tables for row in table.values()]
    return distribution.names + names, np.vstack([summary_rows(distribution, level), *rows])


def predictive(
    spec: Specification, posteriors: Sequence[Posterior], rows: Rows, kind: str, keep: bool = True
) -> Distribution:
    """`keep` says that the distribution outlives the call, and so must not share its input."""
    if kind not in _KINDS:
        raise CredoError(f"Unknown kind {kind!r}. Use one of {listing(_KINDS)}.")
    if keep:
        rows = rows.copy()
    with naming_causes(spec, rows):
        if kind == "link" and not spec.intercepts.are_reported_first:  # thresholds stay out of it
            layout = posteriors[0].layout
            held = layout.from_zero(spec.conversion[[0]].toarray()[0])
            return OfDraws(
                posteriors[0], rows, lambda a, _, d: a[:, 0] - held @ d.values[: len(held)]
            )
        parts = [choose.predictive(spec.family, posterior, rows, kind) for posterior in posteriors]
    if kind == "outcome" and (horizon := spec.horizon(kind)):
        return UpToHorizon(parts[0], horizon)
    return Stacked(parts) if spec.outcome_columns else parts[0]


def population_mean(
    spec: Specification, posterior: Posterior, rows: Rows, kind: str
) -> Distribution:
    """The "mean" or the "link", averaged over the effects of the rows' new levels."""
    if kind == "link":
        known = replace(rows, groups=tuple(group.known() for group in rows.groups))
        return predictive(spec, [posterior], known, kind)
    with naming_causes(spec, rows):
        return choose.population_mean(spec.family, posterior, rows.copy())


def log_densities(spec: Specification, posteriors: Sequence[Posterior], rows: Rows) -> Array:
    """Each row's log predictive density, summed over its outcome columns."""
    with naming_causes(spec, rows):
        each = map(partial(choose.log_densities, spec.family), posteriors, rows.by_outcome())
        return floats(sum(each))


def class_probabilities(
    spec: Specification, posterior: Posterior, rows: Rows, integration: str
) -> Array:
    """A column for each class."""
    if integration not in _INTEGRATIONS:
        raise CredoError(
            f"Unknown integration {integration!r}. Use one of {listing(_INTEGRATIONS)}."
        )
    link = predictive(spec, [posterior], rows, "link", keep=False)
    if isinstance(link, Logits):
        if integration == "quadrature":
            return Probabilities(link).mean()
        logits = (
            link.mean() if integration == "plugin" else probit_shortcut(link.mean(), link.var())
        )
        return floats(np.exp(link._family.log_probabilities(logits @ link._family.basis.T)))
    assert isinstance(link, Predictor)
    logistic = Logit()

    def both(part: slice) -> Array:
        means, variances = link._table(part)
        if integration == "probit":
            means = probit_shortcut(means, variances)
            lesser = logistic.inverse(-np.abs(means))
        else:
            lesser = logistic.average(-np.abs(means), variances)
        sides = [np.where(means > 0, lesser, 1 - lesser), np.where(means > 0, 1 - lesser, lesser)]
        return floats(np.array(sides) @ link._weights).T

    if integration == "plugin":
        return logistic.inverse(np.outer(link.mean(), [-1.0, 1.0]))
    link._prepare()
    return floats(np.concatenate(link._blocks(both)))


class Functions:
    """Draws of the regression function: the same ones at every call."""

    def __init__(
        self,
        spec: Specification,
        posteriors: Sequence[Posterior],
        count: int,
        random: np.random.Generator,
    ) -> None:
        self._spec, self._layouts = spec, [posterior.layout for posterior in posteriors]
        drawn = [posterior.draw(count, random) for posterior in posteriors]
        self._draws = [each[1] for each in drawn]
        self._family = spec.family.at(posteriors[0].parameters[drawn[0][0]])

    def at(self, rows: Rows) -> Array:
        """The expected outcome: draws x rows, and x columns where there are several."""
        spec, pairs = self._spec, zip(self._layouts, self._draws, strict=True)
        rows.require_finite(spec.feature_names)
        values, outcomes = (
            [layout.predictor(rows, w) for layout, w in pairs],
            rows.outcomes[:, None],
        )
        expected = [np.moveaxis(self._family.mean(a, outcomes), -1, 0) for a in values]
        return np.stack(expected, axis=-1) if spec.outcome_columns else expected[0]


def survival(spec: Specification, posterior: Posterior, rows: Rows, times: Array) -> OfDraws:
    """The chance of an outcome above each time: rows x times.

    A row with an entry starts then. If it has an outcome, its follow-up ends there, and its curve
    stays level.
    """
    if not (family := spec.family).gives_survival:
        raise CredoError(
            f"The {spec.family_name} family has no survival curve. Fit times with the weibull, "
            "lognormal, cox or gamma family."
        )

    def above(a: Array, own: Rows, draws: Draws) -> Array:
        drawn = family.at(posterior.parameters[draws.components])
        ends = np.minimum(
            times, np.full((len(own), 1), np.inf) if own.y is None else own.y[:, None]
        )
        each = (Outcomes(end, entry=own.entry)[:, None] for end in ends.T)
        return np.stack([drawn.probability(a, outcomes, True) for outcomes in each], axis=1)

    with naming_causes(spec, rows):
        return OfDraws(posterior, rows, above, len(times))
