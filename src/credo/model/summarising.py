"""The summary that stands for a model's rows in an update, and whether an older one serves."""

from typing import NamedTuple

from credo.algebra.quadratic import Quadratic
from credo.design.moments import Moments
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.errors import ApproximationWarning, InexactUpdate, warn
from credo.inference.end_error import ACCEPTED, PROMISED
from credo.inference.likelihood import Likelihood
from credo.inference.stream import (
    DRIFT_LIMIT,
    Retired,
    parabolas_of,
    parameter_skew,
    summarised,
    total_curvature,
)
from credo.model.specification import Specification


class Staleness(NamedTuple):
    """What a summary of older rows costs, in posterior sds, if it is taken as one Gaussian."""

    drift: float = 0.0  # of a mean, because the posterior has moved since
    lost_skew: float = 0.0  # of an interval's limit


class Fitted(NamedTuple):
    """The Gaussian approximation to a posterior, with what it was made from."""

    spec: Specification
    moments: Moments
    likelihood: Likelihood
    posterior: Posterior
    factor: Quadratic  # of all the data, at the most probable scales
    earlier: Retired | None = None

    @property
    def weight(self) -> float:
        rows, earlier = self.likelihood.source, self.earlier.weight if self.earlier else 0.0
        return rows.weight + earlier if isinstance(rows, Rows) else self.moments.weight

    @property
    def curvature(self) -> float:
        return total_curvature(self.factor.precision, self.likelihood.layout, self.moments)

    @property
    def staleness(self) -> Staleness:
        if (earlier := self.earlier) is None:
            return Staleness()
        posterior, weight = self.posterior, self.weight
        mean = self.likelihood.layout.move_coefficients(posterior.mean, earlier.layout.shift)
        drift = earlier.error(mean, weight, self.curvature)
        drift += earlier.parameter_error(posterior.weights @ posterior.parameters, weight)
        return Staleness(drift, earlier.lost_skew(weight))

    def summary(self, error: float) -> Retired | None:
        """All rows as one factor, if that can be. `error` is that of the Gaussians' limits."""
        spec, posterior, layout = self.spec, self.posterior, self.likelihood.layout
        if layout.is_sparse or spec.family.has_baseline or posterior.modes is not None:
            return None
        factor, parabolas, coupling = self.factor, parabolas_of(posterior), None
        if spec.is_general:
            factor, parabolas, coupling = summarised(
                self.likelihood, posterior, factor, self.earlier
            )
            error = max(error, parameter_skew(posterior) * (spec.method == "auto"))
        sizes = self.weight, self.curvature
        whole = Retired(layout, factor, *sizes, parabolas, None, min(error, 1.0), coupling=coupling)
        return whole.remembering(self.earlier) if self.earlier else whole


def needs_mixture(earlier: Retired | None, staleness: Staleness) -> bool:
    """Whether the older rows' skew is worth the draws that alone can use it."""
    return bool(earlier and earlier.mixture and max(staleness) > ACCEPTED / 4)


def warn_of_summary(spec: Specification, retired: Retired, staleness: Staleness) -> bool:
    """Whether the summary of older rows is too far off, by its drift or by its lost skew.

    That ends an update, unless the user has chosen an approximate method, or to forget old rows.
    """
    drift, lost = (error / retired.mixture_gain for error in staleness)
    if drift > DRIFT_LIMIT:
        message = (
            "The posterior has moved far since older rows were summarised, so the means could be "
            f"{'over 1' if drift > 1 else f'{drift:.1f}'} sd from those of one fit to all rows. "
            "Rows that come sorted or drift do this, as does a small model saved without "
            "keep_rows. Fit all rows at once, or shuffle them. To follow a drift, set forgetting."
        )
    elif lost > PROMISED:
        message = (
            "The older rows had a skewed posterior, and only a summary of them was kept, so "
            f"interval limits could be off by about {lost:.1f} sd. Fit all rows at once, shuffle "
            "sorted rows, or save small models with keep_rows=True (--keep-rows). A model fitted "
            "with method='corrected_laplace' accepts such an error."
        )
    else:
        return False
    warn(InexactUpdate if is_strict(spec, retired) else ApproximationWarning, message, lasting=True)
    return True


def is_strict(spec: Specification, retired: Retired) -> bool:
    return retired.strict and spec.method in ("auto", "refined") and spec.forgetting == 1
