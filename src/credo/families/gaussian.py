"""Normal noise. The log likelihood is quadratic, so the posterior is exact given the scales."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import log
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln

from credo.arrays import LOG_TWO_PI, Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.distributions.mixture import log_density, standard_cdf
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import Predictor, component_moments
from credo.families.base import Family, LeftOut, Where, Words
from credo.priors.coefficients import Flat
from credo.priors.scales import (
    FOR_POSITIVES,
    JEFFREYS,
    UNIFORM,
    Conjugate,
    HalfCauchy,
    InverseGamma,
    Scale,
)
from credo.terms.base import NOISE

# Fewer studies get a wider prior, so that even two cover their true mean 93% of the time.
_TELLING_STUDIES = 8


@dataclass(frozen=True)
class Gaussian(Family):
    """y ~ N(a, sigma²). A row's own `noise_sd` replaces a known sigma, and scales another."""

    name = "gaussian"
    words = Words("The mean of {}", "Outcomes scatter about it with normal noise.")
    continuous, gives_ratios, intercept_sd = True, False, np.inf
    per_row: ClassVar[tuple[str, ...]] = ("offset", "noise_sd", "precision")
    methods: ClassVar[tuple[str, ...]] = ("exact",)
    links, takes_further = ("identity", "log"), (NOISE,)
    shrinkage_prior = HalfCauchy(1.0)  # so R² is Beta(½, ½)
    parameter_priors = (*FOR_POSITIVES, InverseGamma, Flat)
    sigma: float = 1.0
    known: bool = False

    @classmethod
    def of(cls, classes: int, noise_sd: float | None) -> Self:
        return cls() if noise_sd is None else cls(noise_sd, True)

    @property
    def parameters(self) -> tuple[str, ...]:
        return () if self.known else (NOISE,)

    def scales(
        self, given: Mapping[str, Any], moments: Moments, unit: float, scale_free: bool
    ) -> list[Scale]:
        prior = given.get(NOISE, JEFFREYS if scale_free else HalfCauchy(unit))
        if isinstance(prior, InverseGamma | Flat):
            prior = UNIFORM if isinstance(prior, Flat) else Conjugate(prior.shape, prior.scale)
        return [Scale(name, prior, log(unit / 2)) for name in self.parameters]

    def unit(self, moments: Moments, outcome: int) -> float:
        """The sd of y. Studies may agree by chance, so with a known noise it is more for a few."""
        known = self.known * self.sigma * moments.typical_noise
        spread = float(moments.spread[outcome])
        if not known:
            return spread
        few = max(_TELLING_STUDIES / moments.observations, 1)
        return few * (known if moments.constant[outcome] else max(spread, known))

    def level(self, moments: Moments, outcome: int) -> float:
        return float(moments.mean[outcome])

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """Every finite number will do."""

    def _variances(self, outcomes: Outcomes) -> Array:
        if outcomes.noise_sd is None:
            return floats(self.sigma) ** 2
        return floats(outcomes.noise_sd * (1.0 if self.known else self.sigma)) ** 2

    def derivatives(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        residual, precision = outcomes.values - a, 1 / self._variances(outcomes)
        return -precision * residual**2 / 2, precision * residual, precision + 0 * a

    def constant(self, outcomes: Outcomes) -> Array:
        return floats(0 * outcomes.values - (LOG_TWO_PI + np.log(self._variances(outcomes))) / 2)

    def skew(self, a: Array, gradient: Array, curvature: Array, variance: Array) -> Array:
        return 0 * a

    def start(self, moments: Moments) -> float:
        return moments.mean_outcome

    def expected(self, a: Array, outcomes: Outcomes) -> Array:
        return a

    def averaged(self, a: Array, variance: Array) -> Array:
        return a

    def population_mean(self, posterior: Posterior, rows: Rows) -> Predictor:
        return Predictor(posterior, replace(rows, groups=tuple(g.known() for g in rows.groups)))

    def scatter(self, expected: Array, outcomes: Outcomes) -> Array:
        return self._variances(outcomes) + 0 * expected

    def latent_variance(self, moments: Moments) -> Array:
        return floats(self.sigma * moments.typical_noise) ** 2

    def predictive(self, posterior: Posterior, rows: Rows, kind: str) -> Predictor:
        return Predictor(posterior, rows, noisy=kind == "outcome")

    def left_out(self, posterior: Posterior, rows: Rows) -> LeftOut:
        """With leverage h, the residual e becomes e / (1 - h) (Belsley, Kuh and Welsch, 1980)."""
        y = rows.outcome[:, None]
        means, variances = component_moments(posterior, rows)
        noise = posterior.prior.noise_of_rows(posterior.noise, rows.noise_sd) ** 2
        share, df = rows.own_weight[:, None], posterior.degrees_of_freedom
        leverage, residual = share * variances / noise, y - means
        kept = np.maximum(1 - leverage, 1e-12)
        squares = share * residual**2 / (kept * noise)
        centre, spread = y - residual / kept, noise + variances / kept
        evidence = (np.log(kept) - share * (LOG_TWO_PI + np.log(noise))) / 2
        if np.isinf(df):
            density = log_density(residual / kept, spread, df)
            return LeftOut(density, evidence - squares / 2, leverage, centre, spread)
        # The row also leaves the noise's sum of squares, and takes its degree of freedom along.
        left, remaining = np.maximum(df - share, 1e-9), 1 - squares / df
        leverage = np.where((remaining < 1e-8) | (df <= share), 1.0, leverage)
        remaining = np.maximum(remaining, 1e-12)
        evidence += gammaln(df / 2) - gammaln(left / 2) - share / 2 * np.log(df / 2)
        evidence += left / 2 * np.log(remaining)
        spread *= remaining * df / left
        return LeftOut(
            log_density(residual / kept, spread, left), evidence, leverage, centre, spread
        )

    def places(self, posterior: Posterior, rows: Rows, parts: LeftOut) -> tuple[Array, Array]:
        scores = (rows.outcome[:, None] - parts.centre) / np.sqrt(parts.spread)
        return parts.centre, standard_cdf(scores, max(posterior.degrees_of_freedom - 1, 0.1))
