"""From a specification and rows to the variational posterior, for many coefficients."""

import numpy as np

from credo.design.moments import Moments
from credo.design.rows import Rows
from credo.design.shift import choose_shift
from credo.distributions.posterior import Posterior
from credo.errors import ApproximationWarning, Unconverged, warn
from credo.inference import end_error
from credo.inference.likelihood import Likelihood
from credo.inference.plan import Plan
from credo.inference.problem import Problem
from credo.inference.stream import Retired, parabolas_of, total_curvature
from credo.inference.variational.fitting import SKETCH_DRAWS, fit
from credo.model import explain
from credo.model.specification import Specification
from credo.terms.prior import Prior


def _warn_of_method(method: str, size: int, error: float) -> None:
    if method == "matrix_free":
        doubt = (
            f"Its sds come from {SKETCH_DRAWS} draws, so each is good to about 7%, and its "
            "intervals ignore skew."
        )
    else:
        amount = f"about {error:.1f} sd" if error < 1 else "several tenths of an sd, or more"
        doubt = f"Interval ends may be off by {amount}; predictions suffer far less."
    warn(
        ApproximationWarning,
        f"With {size:,} coefficients, the posterior is approximated by one Gaussian. {doubt} To "
        f"accept that, pass method={method!r}.",
    )


def solve(
    spec: Specification, moments: Moments, rows: Rows, prior: Prior, chosen: Plan
) -> tuple[Posterior, Retired | None]:
    """The posterior, and all of its rows as one factor, where that can be formed."""
    layout = spec.layout(choose_shift(rows))
    likelihood = Likelihood(rows, layout, spec.family, len(rows))
    posterior, factor, error, converged = fit(Problem(likelihood, prior, moments), chosen)
    if not converged:
        warn(
            Unconverged,
            "The variational fit did not converge. Use a "
            "narrower prior, such as Shrinkage(), or drop columns that repeat others.",
        )
    explain.warn_of_redundancy(spec, moments, prior, None)
    if spec.method == "auto":
        measurable = factor is not None and spec.family.predictors == 1
        error += (
            max(end_error.estimate(posterior, likelihood, spec.reporting)) if measurable else np.inf
        )
        if error > end_error.PROMISED:
            _warn_of_method(chosen.method, prior.size, error)
    if factor is None:
        return posterior, None
    curvature = total_curvature(factor.precision, layout, moments)
    parabolas, skew = parabolas_of(posterior), min(error, 1.0)
    return posterior, Retired(layout, factor, rows.weight, curvature, parabolas, None, skew)
