"""credo: Bayesian regression without the sampler.

The names in `__all__` are the public interface; every module is private. They load on first use,
because scikit-learn and pandas take longer to import than most fits take to run.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from credo.analysis.fit import Fit
    from credo.analysis.fitting import fit
    from credo.assessment.averaging import average
    from credo.assessment.comparison import compare
    from credo.errors import (
        ApproximationWarning,
        CollinearityWarning,
        CredoError,
        CredoWarning,
        DataWarning,
        ModelFitWarning,
        PriorWarning,
        SeparationWarning,
    )
    from credo.estimators.classifier import BayesianLogisticRegression
    from credo.estimators.regressors import BayesianGLM, BayesianLinearRegression
    from credo.estimators.scorers import coverage_scorer, log_density_scorer
    from credo.loading import load
    from credo.priors.coefficients import ARD, Cauchy, Flat, Normal, Shrinkage, StudentT, Weak
    from credo.priors.scales import (
        Exponential,
        Gamma,
        HalfCauchy,
        HalfNormal,
        HalfT,
        InverseGamma,
        LogNormal,
    )

__version__ = "0.2.0"
__all__ = [
    "ARD",
    "ApproximationWarning",
    "BayesianGLM",
    "BayesianLinearRegression",
    "BayesianLogisticRegression",
    "Cauchy",
    "CollinearityWarning",
    "CredoError",
    "CredoWarning",
    "DataWarning",
    "Exponential",
    "Fit",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfT",
    "InverseGamma",
    "LogNormal",
    "ModelFitWarning",
    "Normal",
    "PriorWarning",
    "SeparationWarning",
    "Shrinkage",
    "StudentT",
    "Weak",
    "average",
    "compare",
    "coverage_scorer",
    "fit",
    "load",
    "log_density_scorer",
]

_MODULES = {
    "assessment.averaging": ("average",),
    "assessment.comparison": ("compare",),
    "errors": (
        "ApproximationWarning",
        "CollinearityWarning",
        "CredoError",
        "CredoWarning",
        "DataWarning",
        "ModelFitWarning",
        "PriorWarning",
        "SeparationWarning",
    ),
    "estimators.classifier": ("BayesianLogisticRegression",),
    "estimators.regressors": ("BayesianGLM", "BayesianLinearRegression"),
    "estimators.scorers": ("coverage_scorer", "log_density_scorer"),
    "analysis.fit": ("Fit",),
    "analysis.fitting": ("fit",),
    "loading": ("load",),
    "priors.coefficients": ("ARD", "Cauchy", "Flat", "Normal", "Shrinkage", "StudentT", "Weak"),
    "priors.scales": (
        "Exponential",
        "Gamma",
        "HalfCauchy",
        "HalfNormal",
        "HalfT",
        "InverseGamma",
        "LogNormal",
    ),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"credo.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'credo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
