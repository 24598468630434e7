"""Normal noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from typing import Any, ClassVar

import numpy as np

from credo.arrays import Array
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
from credo.terms.base import NOISE


@dataclass(frozen=True, kw_only=True)
class Gaussian(Located):
    """y ~ N(a, sigma²), for use with another link, censoring or a predictor for sigma."""

    name, law = "gaussian", laws.Normal()
    words = Words("The mean of {}", "Outcomes scatter about it with normal noise.")


@dataclass(frozen=True, kw_only=True)
class Linear(Gaussian):
    """The linear model, whose posterior is exact given the hyperparameters."""

    is_exact = has_closed_skew = has_orthogonal_parameters = True
    closed_form, priors_need_outcomes = ClosedForm.NORMAL_NOISE, False
    per_row: ClassVar[tuple[str, ...]] = ("offset", "noise_sd", "precision")
    outcome_axes, scales_by_noise = 2, True
    shrinkage_prior = HalfCauchy(1.0)  # so R² is Beta(½, ½)
    parameter_priors = (*FOR_POSITIVES, InverseGamma, Flat)

    def configured(self, options: FamilyOptions, classes: int, noise_sd: float | None) -> Family:
        relinked = options.link not in (None, self.link.name)
        asked = [*["link"] * relinked, *options.censoring, *options.further]
        if options.repeated and (asked := asked + ["noise_sd"] * (noise_sd is not None)):
            raise CredoError(
                f"With repeated(), each visit has normal noise of its own sd, so the model takes "
                f"no {asked[0]!r}. Leave that out, or use (1 | id) in place of repeated()."
            )
        if options.repeated:
            return Longitudinal()
        if not asked:
            return self if noise_sd is None else Linear(sigma=noise_sd, known=True)
        if noise_sd is not None:
            raise CredoError(
                f"With a known noise_sd, the {self.name} family takes no {asked[0]!r}. Leave it "
                "out."
            )
        return Gaussian().configured(options, classes, None)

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

    def intercept_prior(self, moments: Moments, outcome: int) -> tuple[float, float]:
        return float(moments.mean[outcome]), np.inf

    def skew(self, a: Array, *_: Any) -> Array:
        return 0 * a

    def averaged(self, a: Array, variance: Array) -> Array:
        return a


@dataclass(frozen=True, kw_only=True)
class Longitudinal(Linear):
    """The linear model for repeated measures, in which a subject's noise is N(0, Σ) over visits.

    Σ is described in `terms/repeated.py`. This family's own methods apply to rows that have been
    whitened by it, whose noise is independent with an sd of 1.
    """

    unit_name, leaves_out_units, scales_by_noise = "subject", True, False
    per_row, outcome_axes, priors_need_outcomes = ("offset",), 1, True
    why_not_updated = "new rows might belong to subjects that it has already used"
    words = Words("The mean of {}", "A subject's noise is normal, and correlated between visits.")
    known: bool = True

    def require_noise(self) -> None:
        raise CredoError("With repeated(), there is no one noise sd: drop relative_to_noise.")

    def unit(self, moments: Moments, outcome: int) -> float:
        return float(moments.spread[outcome])
