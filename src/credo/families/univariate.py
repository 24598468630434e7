"""What families with one predictor and a link share: EP's integrals, predictives, leaving out."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtr

from credo.arrays import Array, floats, slices
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.distributions.base import Distribution
from credo.distributions.flattened import Flattened
from credo.distributions.links import Link
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import Predictor, component_moments
from credo.families.base import Family, LeftOut, Where, places_in_step
from credo.families.outcomes import refuse_unlogged
from credo.families.responses import Amounts, Counts, Expected
from credo.families.tilted import cavity, tilted_moments
from credo.quadrature import hermite

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Univariate(Family):
    """The outcome is zero or more, and its mean is the inverse link of a, times any trials."""

    link: ClassVar[Link]

    @abstractmethod
    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array: ...

    @abstractmethod
    def noise_variance(self, mean: Array, variance: Array, outcomes: Outcomes) -> Array:
        """E Var(y | a), from the mean and variance of the inverse link."""

    @abstractmethod
    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        """P(y <= value), or P(y > value), given a."""

    @abstractmethod
    def threshold(self, z: Array, outcomes: Outcomes) -> Array:
        """The a at which P(y > value) is the normal cdf of z."""

    @abstractmethod
    def threshold_sd(self, outcomes: Outcomes) -> Array:
        """Roughly how wide that step is, in a."""

    def largest(self, outcomes: Outcomes) -> Array | float:
        return np.inf

    def check_offset(self, offset: Array, what: str, where: Where) -> None:
        refuse_unlogged(offset, what, where)

    def of_components(self, posterior: Posterior) -> list[Self]:
        return [self.at(logs) for logs in posterior.parameters]

    def expected(self, a: Array, outcomes: Outcomes) -> Array:
        return self.link.inverse(a) * (1.0 if outcomes.trials is None else outcomes.trials)

    def predictive(self, posterior: Posterior, rows: Rows, kind: str) -> Distribution:
        link, outcome = Predictor(posterior, rows), Amounts if self.continuous else Counts
        return link if kind == "link" else (Expected if kind == "mean" else outcome)(link, self)

    def averaged(self, a: Array, variance: Array) -> Array:
        return self.link.average(a, variance)

    def population_mean(self, posterior: Posterior, rows: Rows) -> Distribution:
        return Expected(Flattened(posterior, rows, self.link), self)

    def scatter(self, expected: Array, outcomes: Outcomes) -> Array:
        return self.noise_variance(expected, np.zeros(()), outcomes)

    def latent_variance(self, moments: Moments) -> Array:
        """That of a lognormal with the mean outcome's spread (Nakagawa et al., 2017)."""
        mean = floats(moments.mean_outcome)
        return floats(np.log1p(self.scatter(mean, Outcomes(mean)) / mean**2))

    def tilted(
        self,
        mean: Array,
        variance: Array,
        outcomes: Outcomes,
        power: Array | None = None,
        near: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """For a ~ N(mean, variance): log E likelihood^power, and the Gaussian site that matches it.

        `near` is a guess at the mode of their product.
        """
        result, near = np.empty((3, len(mean))), mean if near is None else near
        # Rows of like variance go together, so that narrow ones get the cheap rule.
        order = np.argsort(variance) if len(mean) > _ROWS_AT_ONCE else np.arange(len(mean))
        for part in slices(len(mean), _ROWS_AT_ONCE):
            at = order[part, None]
            powers = None if power is None else power[at]
            result[:, order[part]] = tilted_moments(
                self, outcomes[at], powers, mean[at], variance[at], near[at]
            )
        constant = self.constant(outcomes)
        return result[0] + (constant if power is None else power * constant), result[1], result[2]

    def site(self, mean: float, variance: float, outcome: float) -> tuple[float, float]:
        """`tilted`'s gradient and curvature, for one row."""
        found = self.tilted(np.array([mean]), np.array([variance]), Outcomes(np.array([outcome])))
        return float(found[1][0]), float(found[2][0])

    def average_tail(self, mean: Array, variance: Array, outcomes: Outcomes, upper: bool) -> Array:
        """A tail probability for a ~ N(mean, variance), at values inside the outcome's range.

        The tail is a smooth step in `a`. The integral runs over the narrower of the normal and
        the step, so that the other is smooth between the points.
        """
        sd = np.sqrt(variance)
        ratio, result = sd / self.threshold_sd(outcomes), np.empty(len(mean))
        for low, high, size in ((-1, 0.02, 3), (0.02, 0.15, 6), (0.15, 1, 40), (1, np.inf, 40)):
            at = np.flatnonzero((ratio > low) & (ratio <= high))[:, None]
            points, weights = hermite(size)
            if high <= 1:
                tails = self.tail(mean[at] + sd[at] * points, outcomes[at], upper)
            else:
                gap = (self.threshold(points, outcomes[at]) - mean[at]) / sd[at]
                tails = ndtr(-gap if upper else gap)
            result[at[:, 0]] = tails @ weights
        return floats(result)

    def left_out(self, posterior: Posterior, rows: Rows) -> LeftOut:
        """A row's cavity is its left-out posterior (Vehtari et al., 2016)."""
        means, variances = component_moments(posterior, rows)
        outcomes, share = rows.outcomes, rows.own_weight
        power = np.where(share > 0, share, 1.0)
        light = None if (power == 1).all() else power
        by_sites = posterior.method in ("ep", "variational", "quadrature")
        parts = np.empty((5, *means.shape))
        for at, each in enumerate(self.of_components(posterior)):
            mean, variance = means[:, at], variances[:, at]
            _, gradient, curvature = each.derivatives(mean, outcomes)
            if posterior.method == "corrected_laplace":
                gradient = gradient + each.skew(mean, gradient, curvature, variance) / 2
            if by_sites:  # start from the marginal itself, and find EP's site again
                gradient, curvature = np.zeros((2, len(rows)))
            for _ in range(60):
                centre, spread = cavity(mean, variance, share * gradient, share * curvature)
                evidence, matched, wanted = each.tilted(centre, spread, outcomes, light)
                matched, wanted = (matched - wanted * (mean - centre)) / power, wanted / power
                change = np.abs(wanted - curvature) * spread + np.abs(matched - gradient) * np.sqrt(
                    spread
                )
                unsettled = (share * change > 1e-3) & by_sites
                if not unsettled.any():
                    break
                gradient, curvature = (
                    gradient + 0.8 * (matched - gradient),
                    curvature + 0.8 * (wanted - curvature),
                )
            density = evidence if light is None else each.tilted(centre, spread, outcomes)[0]
            leverage = np.where(unsettled & (change > 0.05), 1.0, share * curvature * variance)
            parts[:, :, at] = density, evidence * (share > 0), leverage, centre, spread
        return LeftOut(*parts)

    def places(self, posterior: Posterior, rows: Rows, parts: LeftOut) -> tuple[Array, Array]:
        """A count's place is drawn inside its step of the cdf (Dunn and Smyth, 1996)."""
        y, step = rows.outcome, not self.continuous
        below, places = rows.outcomes.at(np.maximum(y - step, 0)), np.empty_like(parts.centre)
        for at, each in enumerate(self.of_components(posterior)):
            places[:, at] = each.average_tail(
                parts.centre[:, at], parts.spread[:, at], below, False
            )
        within = places_in_step(rows) * np.exp(parts.density) if step else 0
        trials = 1 if rows.trials is None else rows.trials[:, None]
        return self.link.average(parts.centre, parts.spread) * trials, places * (y > 0)[
            :, None
        ] + within
