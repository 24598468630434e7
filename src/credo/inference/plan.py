"""Which method fits a model, and why.

A logistic fit goes `approximate.fit` -> `expansion.find_expansion` (the mode, and how skewed the
posterior is there) -> `plan` -> the method's factor -> `scales.driver.integrate`.
"""

from typing import NamedTuple

from credo.errors import ApproximationWarning, warn
from credo.families.base import Family
from credo.inference.methods.correction import Skew
from credo.terms.prior import Prior


class Plan(NamedTuple):
    method: str
    reason: str


def plan(family: Family, prior: Prior, asked: str = "auto", skew: Skew | None = None) -> Plan:
    """The cheapest method that is accurate. `skew` is None where it was not measured."""
    if family.is_exact:
        if prior.heavy_tailed:
            return Plan("ep", "the prior is heavy-tailed")
        return Plan("exact", "the posterior is Gaussian, given the scales")
    if asked != "auto":
        return Plan(asked, "as asked")
    if skew is None:
        return Plan("ep", "a level's few rows make its effect skewed")
    if skew.correctable:
        return Plan("corrected_laplace", "the posterior is nearly Gaussian")
    if "ep" in family.methods:
        return Plan("ep", "the posterior is too skewed for Laplace's method")
    if skew.size * skew.variance > 1:
        warn(
            ApproximationWarning,
            "The posterior is far from Gaussian, as the classes are small or nearly separated, so "
            "the coefficients are approximate. Run check().",
        )
    return Plan("corrected_laplace", "the posterior is skewed, but this family has no EP")
