"""Which method fits a model, and why.

A logistic fit goes `approximate.fit` -> `expansion.find_expansion` (the mode, and how skewed the
posterior is there) -> `plan` -> the method's factor -> `scales.driver.integrate`. If
the result's interval ends may be off, `refinement.finish` goes on to the exact posterior.
"""

from typing import NamedTuple

from credo.errors import CredoError
from credo.families.base import Family
from credo.inference.end_error import ACCEPTED
from credo.inference.methods.correction import Skew
from credo.terms.prior import Prior


class Plan(NamedTuple):
    method: str
    reason: str


def plan(family: Family, prior: Prior, asked: str = "auto", skew: Skew | None = None) -> Plan:
    """The cheapest method of Gaussians that serves. `skew` is None where it was not measured."""
    if family.is_exact:
        if prior.heavy_tailed:
            return Plan("ep", "the prior is heavy-tailed")
        return Plan("exact", "the posterior is Gaussian, given the scales")
    if asked not in ("auto", "refined"):
        return Plan(asked, "as asked")
    if skew is None:
        return Plan("ep", "a level's few rows make its effect skewed")
    if skew.end_error <= ACCEPTED and skew.correctable:
        return Plan("corrected_laplace", "the posterior is nearly Gaussian")
    # EP mends a Gaussian's centre and width, but not its symmetry.
    if "ep" in family.methods and not (skew.correctable and skew.asymmetry > 0.8 * ACCEPTED):
        return Plan("ep", "the posterior is too skewed for Laplace's method")
    return Plan("corrected_laplace", "the posterior is skewed")


def needs_refining(prior: Prior, asked: str, error: float) -> bool:
    """`error` is the estimated one of the Gaussians' interval ends."""
    if prior.heavy_tailed and not prior.heavy_tailed.smooth:
        if asked == "refined":
            raise CredoError(
                "ARD's posterior is too sharply peaked for method='refined'. Use method='auto', "
                "or a StudentT prior."
            )
        return False
    return asked == "refined" or (asked == "auto" and error > ACCEPTED)
