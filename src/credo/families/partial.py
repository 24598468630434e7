"""The Cox model with strata or late entry, whose slopes come from the partial likelihood.

Only the order of the events within a stratum then matters, so no error in a baseline hazard can
reach the slopes. That holds however small the strata are, and whatever follows the time itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from credo.arrays import Array, floats
from credo.families import strata
from credo.families.base import Intercept
from credo.families.conditional import Conditional, Curvature, Part
from credo.families.options import FamilyOptions
from credo.families.risk_sets import RiskSets
from credo.families.wrappers import Wrapper
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes


@dataclass(frozen=True, kw_only=True)
class PartialLikelihood(Wrapper, Conditional):
    """The inner family gives the distribution of a time, at the predictors from `Baselines`."""

    options: FamilyOptions

    unit_name = "stratum"
    thresholds, has_constant = None, False
    compared_words = "among the rows of a stratum that are at risk at each event"
    why_not_updated = "each event is compared with all the rows that were at risk at its time"

    @property
    def leaves_out_units(self) -> bool:  # type: ignore[override]
        return self.options.has_thin_strata

    @property
    def why_no_outcomes(self) -> str:  # type: ignore[override]
        return self.options.has_thin_strata * (
            f"Some strata have fewer than {strata.FEWEST_EVENTS} events, which are too few to "
            "estimate their baseline hazard. The hazard ratios in summary() do not need it. To "
            "describe the times themselves, merge the small strata, or write (1 | stratum)."
        )

    def further_intercepts(self, moments: Moments) -> list[Intercept]:
        return []

    def first(self, a: Array) -> Array:
        return a[:, 0] if a.ndim == 3 else a

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        hazards = RiskSets.of(outcomes).hazards(a)
        yield hazards.log_likelihoods.reshape(a.shape)
        yield (hazards.sets.is_event[:, None] - hazards.expected).reshape(a.shape)
        yield np.maximum(hazards.expected, 0).reshape(a.shape)

    def constant(self, outcomes: Outcomes) -> Array:
        return np.zeros(outcomes.values.shape)

    def curvature(self, a: Array, outcomes: Outcomes) -> Curvature:
        return RiskSets.of(outcomes).hazards(a).curved

    def score_parts(self, a: Array, outcomes: Outcomes, columns: Array) -> list[Part]:
        """The two parts of the score residuals (Lin and Wei, 1989): the event, and the exposure."""
        hazards = (sets := RiskSets.of(outcomes)).hazards(a)
        expected = np.maximum(hazards.expected, 0)
        exposed = hazards.curved(columns) / np.where(expected > 1e-12, expected, np.inf)
        at_event = columns - sets.at_own_event(hazards.means(columns))
        return [
            Part(at_event, sets.is_event, sets.is_event / 2),
            Part(exposed, -expected[:, 0], expected[:, 0] / 2),
        ]

    def baselines(
        self, a: Array, outcomes: Outcomes, columns: Array, slopes: Array
    ) -> strata.Baselines | None:
        options = self.options
        ends, count = options.origin + np.exp(floats(options.knots[:-1])), len(options.strata)
        return strata.estimate(a, outcomes, columns, slopes, ends, count) if count else None

    def log_density(self, a: Array, outcomes: Outcomes) -> Array:
        return self.inner.log_density(a, outcomes)
