"""Normal noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np

from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.families import laws
from credo.families.base import ClosedForm, Family, Words
from credo.families.location import Located
from credo.families.options import FamilyOptions
from credo.priors.coefficients import Flat
from credo.priors.hyperpriors import (
    FOR_POSITIVES,
    JEFFREYS,
    UNIFORM,
    Conjugate,
    HalfCauchy,
    Hyperparameter,
    InverseGamma,
)
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes
from credo.terms.base import NOISE

# Fewer studies get a wider prior, so that even two cover their true mean 93% of the time.
_TELLING_STUDIES = 8


@dataclass(frozen=True, kw_only=True)
class Gaussian(Located):
    """y ~ N(a, sigma²), for use with another link, censoring or a predictor for sigma."""

    name, law = "gaussian", laws.Normal()
    words = Words("The mean of {}", "Outcomes scatter about it with normal noise.")


@dataclass(frozen=True, kw_only=True)
class Linear(Gaussian):
    """The linear model, whose posterior is exact given the hyperparameters.

    A row's own `noise_sd` replaces a known sigma, and multiplies an unknown one.
    """

    is_exact = has_closed_skew = has_orthogonal_parameters = True
    closed_form, priors_need_outcomes = ClosedForm.NORMAL_NOISE, False
    per_row, outcome_axes = ("offset", "noise_sd", "precision"), 2
    shrinkage_prior = HalfCauchy(1.0)  # so R² is Beta(½, ½)
    parameter_priors = (*FOR_POSITIVES, InverseGamma, Flat)
    known: bool = False

    def configured(self, options: FamilyOptions, classes: int, noise_sd: float | None) -> Family:
        relinked = options.link not in (None, self.link.name)
        if not (asked := [*["link"] * relinked, *options.censoring, *options.further]):
            return self if noise_sd is None else Linear(sigma=noise_sd, known=True)
        if noise_sd is not None:
            raise CredoError(
                f"With a known noise_sd, the {self.name} family takes no {asked[0]!r}. Leave it "
                "out."
            )
        return Gaussian().configured(options, classes, None)

    @property
    def parameters(self) -> tuple[str, ...]:
        return () if self.known else (NOISE,)

    @property
    def noise_sd(self) -> float | None:
        return self.sigma if self.known else None

    def require_noise(self) -> None:
        """It has one."""

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, *sizes: Any
    ) -> list[Hyperparameter]:
        unit, scale_free = sizes
        prior = given.get(NOISE, JEFFREYS if scale_free else HalfCauchy(unit))
        if isinstance(prior, InverseGamma | Flat):
            prior = UNIFORM if isinstance(prior, Flat) else Conjugate(prior.shape, prior.scale)
        return [Hyperparameter(name, prior, log(unit / 2)) for name in self.parameters]

    def unit(self, moments: Moments, outcome: int) -> float:
        """Return the sd of y. Studies may agree by chance, so for a few of them it is more."""
        known = self.known * self.sigma * moments.typical_noise
        spread = float(moments.spread[outcome])
        if not known:
            return spread
        few = max(_TELLING_STUDIES / moments.observations, 1)
        return few * (known if moments.constant[outcome] else max(spread, known))

    def intercept_prior(self, moments: Moments, outcome: int) -> tuple[float, float]:
        return float(moments.mean[outcome]), np.inf

    def _sigma(self, a: Array, outcomes: Outcomes) -> Array:
        if outcomes.noise_sd is None:
            return floats(self.sigma)
        return floats(outcomes.noise_sd * (1.0 if self.known else self.sigma))

    def skew(self, a: Array, *_: Any) -> Array:
        return 0 * a

    def averaged(self, a: Array, variance: Array) -> Array:
        return a
