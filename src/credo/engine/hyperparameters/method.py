"""What the integral over the hyperparameters θ asks of a method."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from credo.arrays import Array
from credo.linalg.quadratic import Normalised, Quadratic
from credo.terms.prior import Prior


class FactorAt(NamedTuple):
    """The data's Gaussian factor at one value of θ."""

    factor: Quadratic
    state: Any = None  # what the search at a nearby value can start from
    unconverged: str = ""  # if the search stopped short, a message that says so


@dataclass(eq=False)
class Method:
    """The data's factor as a function of θ. In this base class, one factor serves every value."""

    first: FactorAt
    weight: float = field(default=0.0, kw_only=True)  # of the rows
    follows_prior = False  # if so, it is sought again for each value; else many are taken at once
    has_one_precision = True  # up to its `multiple`, unless it follows the prior
    state_bytes = 0
    row_work = 0.0  # roughly the microseconds that it spends on the rows, for each value

    def find(self, theta: Array, density: Quadratic, near: FactorAt, rough: bool) -> FactorAt:
        """Return the factor under the prior `density`.

        If `rough`, only its evidence must be close.
        """
        return self.first

    def multiple(self, theta: Array) -> Array:
        """Unless it follows the prior, its precision is this multiple of the first one's."""
        return np.ones(theta.shape[:-1])

    def expectation(
        self, theta: Array, found: FactorAt, posterior: Normalised, used: float
    ) -> Callable[[Array], Any]:
        """Return E log p(y | w, θ) as a function of θ, up to a constant.

        `used` is the trace of the factor's precision times the posterior's covariance.
        """
        return lambda _: 0.0

    def is_skewed(self, prior: Prior) -> bool:
        """Whether the gradient in θ needs `mean`, because a skew moves the latent terms."""
        return any(term.latent for term in prior.terms)

    def mean(self, theta: Array, found: FactorAt, posterior: Normalised, log_joint: float) -> Array:
        """Return the posterior mean. `log_joint` is -inf for a value of θ that is not kept."""
        return posterior.mean
