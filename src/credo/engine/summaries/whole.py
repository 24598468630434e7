"""The summary that stands for a model's rows in an update, and whether an older one serves."""

from dataclasses import dataclass
from functools import cached_property

from credo.engine.factors.errors import ACCEPTED, PROMISED
from credo.engine.likelihood.problem import Problem
from credo.engine.summaries.stream import (
    DRIFT_LIMIT,
    SummarisedRows,
    coupled_summary,
    needs_coupling,
    parabolas_of,
    parameter_skew,
    total_curvature,
)
from credo.errors import ApproximationWarning, CredoWarning, InexactUpdate
from credo.linalg.quadratic import Quadratic
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows


@dataclass(frozen=True, eq=False)
class Gaussians:
    """The Gaussian approximation to a posterior, with what it was made from."""

    spec: Specification
    problem: Problem
    posterior: Posterior
    factor: Quadratic  # of all the data, at the most probable hyperparameters
    earlier: SummarisedRows | None = None

    @property
    def _sizes(self) -> tuple[float, float]:
        """The summed weight and the summed curvature of all rows."""
        likelihood, moments = self.problem.likelihood, self.problem.moments
        rows, earlier = likelihood.source, self.earlier.weight if self.earlier else 0.0
        weight = rows.weight + earlier if isinstance(rows, Rows) else moments.weight
        return weight, total_curvature(self.factor.precision, likelihood.layout, moments)

    @cached_property
    def _staleness(self) -> tuple[float, float]:
        """What the summary of older rows costs, in posterior sds, if it is taken as one Gaussian.

        The first is the error of a mean, because the posterior has moved since. The second is that
        of an interval's limit, because the summary has no skew.
        """
        if (earlier := self.earlier) is None:
            return 0.0, 0.0
        posterior, (weight, curvature) = self.posterior, self._sizes
        mean = posterior.layout.move_coefficients(posterior.mean, earlier.layout.shift)
        drift = earlier.error(mean, weight, curvature)
        if posterior.prior.is_dense:  # a few rows of high leverage may hold most of the skew
            theta = posterior.weights @ posterior.nodes.points
            prior = posterior.prior.at(theta, earlier.layout.shift)
            drift = max(drift, earlier.error_from_skew(mean, prior, weight))
        drift += earlier.parameter_error(posterior.weights @ posterior.parameters, weight)
        return drift, earlier.lost_skew(weight)

    @property
    def needs_mixture(self) -> bool:
        """Whether the older rows' skew is worth the draws that alone can use it."""
        return bool(self.earlier and self.earlier.mixture and max(self._staleness) > ACCEPTED / 4)

    def stale_summary(self) -> list[CredoWarning]:
        """Return a finding if the summary of older rows is too far off.

        That ends an update, unless the user has chosen an approximate method, or to forget rows.
        """
        if (earlier := self.earlier) is None:
            return []
        drift, lost = (error / earlier.mixture_gain for error in self._staleness)
        if drift > DRIFT_LIMIT:
            message = (
                "The posterior has moved far since older rows were summarised, so the means could "
                f"be {'over 1' if drift > 1 else f'{drift:.1f}'} sd from those of one fit to all "
                "rows. Rows that come sorted or drift do this, as does a small model saved without "
                "keep_rows. Fit all rows at once, or shuffle them. To follow a drift, set "
                "forgetting."
            )
        elif lost > PROMISED:
            message = (
                "The older rows had a skewed posterior, and only a summary of them was kept, so "
                f"interval limits could be off by about {lost:.1f} sd. Fit all rows at once, "
                "shuffle sorted rows, or save small models with keep_rows=True (--keep-rows). A "
                "model fitted with method='corrected_laplace' accepts such an error."
            )
        else:
            return []
        kind = InexactUpdate if is_strict(self.spec, earlier) else ApproximationWarning
        return [kind(message, lasting=True)]

    def summary(self, error: float) -> SummarisedRows | None:
        """Return all rows as one factor, if that can be. `error` is that of the interval limits."""
        spec, posterior, likelihood = self.spec, self.posterior, self.problem.likelihood
        if (
            likelihood.layout.is_sparse
            or spec.family.why_not_updated
            or posterior.modes is not None
        ):
            return None
        factor, parabolas, coupling = self.factor, parabolas_of(posterior), None
        if needs_coupling(spec.family):
            factor, parabolas, coupling = coupled_summary(
                likelihood, posterior, factor, self.earlier
            )
            error = max(error, parameter_skew(posterior) * (spec.method == "auto"))
        skew = min(error, 1.0)
        whole = SummarisedRows(
            likelihood.layout, factor, *self._sizes, parabolas, None, skew, coupling=coupling
        )
        return whole.remembering(self.earlier) if self.earlier else whole


def is_strict(spec: Specification, summarised: SummarisedRows) -> bool:
    return summarised.strict and spec.method in ("auto", "refined") and spec.forgetting == 1
