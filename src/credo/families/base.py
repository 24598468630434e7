"""The whole contract of a likelihood. No code outside this package asks which family it has.

`a` is the linear predictor: one number a row, or for several predictors one vector a row. The
curvature is then a matrix a row, and a variance of `a` is one too. An instance holds values of
the family's own parameters, and `at` gives the instance for others.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from credo.algebra.curvature import RowCurvature
from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.distributions.base import Distribution
from credo.distributions.posterior import Posterior
from credo.priors.scales import FOR_POSITIVES, HalfT, LogNormal, Scale, ScalePrior
from credo.quadrature import hermite

Where = Callable[[int], str]  # a row's place, as the user would look for it
METHODS = ("laplace", "corrected_laplace", "ep", "refined", "variational", "matrix_free")
Compiled = tuple[bool, float, Array | None] | None


class LeftOut(NamedTuple):
    """By row and component of the posterior, with the row left out."""

    density: Array  # the log density of its outcome
    evidence: Array  # the log of what it adds to the component's evidence
    leverage: Array
    centre: Array  # of the predictor; for classes, their probabilities
    spread: Array  # its variance; for the Gaussian family, with the noise


def places_in_step(rows: Rows) -> Array:
    """A column of fixed uniform numbers, from a seed that no simulated column will share."""
    return np.random.default_rng([rows.first_row, 8_675_311]).random((len(rows), 1))


class Words(NamedTuple):
    predictor: str  # what the linear predictor is, with {} for the outcome's name
    scatter: str = ""  # a sentence on how outcomes vary about it
    separated: str = "the two classes"  # what a separating column tells apart
    all_alike: str = "Every row has the same outcome"
    overdispersed: str = ""  # the remedy, if the family's variance is fixed by its mean


@dataclass(frozen=True)
class Family(ABC):
    name: ClassVar[str]
    words: ClassVar[Words]
    continuous: ClassVar[bool]
    most_classes: ClassVar[int] = 0  # 0 if the outcome is a number, not a label
    per_row: ClassVar[tuple[str, ...]] = ("offset",)  # what else its rows may carry
    methods: ClassVar[tuple[str, ...]] = METHODS
    gives_ratios: ClassVar[bool] = True  # whether exp() of a coefficient is one
    takes_rates: ClassVar[bool] = False  # whether a count over its exposure has a meaning
    has_constant: ClassVar[bool] = True
    intercept_sd: ClassVar[float] = 10.0
    shrinkage_prior: ClassVar[ScalePrior] = HalfT(4, 2.5)
    parameter_priors: ClassVar[tuple[type, ...]] = FOR_POSITIVES

    @classmethod
    def of(cls, classes: int, noise_sd: float | None) -> Self:
        """The family of a model with so many classes, and with this known noise sd if any."""
        return cls()

    @property
    def is_exact(self) -> bool:
        return "exact" in self.methods

    @property
    def labels(self) -> Array:
        """A row for each set of reported coefficients, which weighs the predictors' own."""
        return np.ones((1, 1))

    @property
    def predictors(self) -> int:
        return int(self.labels.shape[1])

    # Its own parameters, which are positive, and the default priors.

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the fields that are unknown."""
        return ()

    def at(self, logs: Array) -> Self:
        """With the logs of its parameters at the start of this vector.

        A matrix has a row for each draw, and serves `kernel`, `gradient` and `constant`.
        """
        if not self.parameters:
            return self
        own = np.exp(logs[..., : len(self.parameters)].T)
        values: dict[str, Any] = dict(zip(self.parameters, own, strict=False))
        return replace(self, **values) if values else self

    def scales(self, given: Mapping[str, Any], unit: float, scale_free: bool) -> list[Scale]:
        """Its parameters, with priors. `scale_free` says that no slope's is in y's units."""
        return [Scale(name, given.get(name, LogNormal(1, 2)), 1.0) for name in self.parameters]

    def unit(self, moments: Moments, outcome: int) -> float:
        """The size of a large effect on the predictor. `outcome` is its column of the moments."""
        return 1.0

    def level(self, moments: Moments, outcome: int) -> float:
        """Where the intercept's default prior is centred."""
        return 0.0

    # The likelihood.

    @abstractmethod
    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """Refuse finite outcomes that the family cannot have produced."""

    def check_offset(self, offset: Array, what: str, where: Where) -> None:  # noqa: B027
        """Refuse an offset that cannot be meant."""

    @abstractmethod
    def derivatives(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        """The log likelihood less its `constant`, its gradient in a, and its curvature.

        The curvature is minus the second derivative, or a positive stand-in where that is negative.
        """

    def kernel(self, a: Array, outcomes: Outcomes) -> Array:
        """The first of the `derivatives`. `a` may have a last axis of draws."""
        return self.derivatives(a, outcomes)[0]

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        """The second of the `derivatives`. `a` may have a last axis of draws."""
        return self.derivatives(a, outcomes)[1]

    def constant(self, outcomes: Outcomes) -> Array:
        """The part of the log likelihood that does not depend on a."""
        return np.zeros(outcomes.values.shape)

    @abstractmethod
    def skew(self, a: Array, gradient: Array, curvature: Array, variance: Array) -> Array:
        """The third derivative times the variance of a, given the first two."""

    def spread(self, moves: Any) -> Any:
        """What `expected_terms` needs of draws of a about its mean: rows x draws x labels."""
        return floats(np.einsum("nka,nka->n", moves, moves)) / moves.shape[1]

    def expected_terms(
        self, a: Array, spread: Any, outcomes: Outcomes
    ) -> tuple[Array, Array, RowCurvature]:
        """The means of the `derivatives` over that spread. `a` and the gradient: rows x labels."""
        widest = float(spread.max(initial=0))
        points, weights = hermite(
            1 if not widest else 4 if widest < 0.3 else 8 if widest < 4 else 24
        )
        terms = self.derivatives(a + np.sqrt(spread)[:, None] * points, outcomes[:, None])
        value, gradient, curvature = (term @ weights for term in terms)
        return value, gradient[:, None], RowCurvature(curvature)

    def compiled(self, intercept: float, outcomes: Outcomes) -> Compiled:
        """As the C kernel's Poisson (True) or binomial, with intercept and trials, if it is one."""
        return None

    def start(self, moments: Moments) -> float:
        """A first guess at the linear predictor."""
        return 0.0

    def information(self, moments: Moments) -> float:
        """Roughly the mean curvature of a row, from 0.001 to 0.2. It sizes tolerances."""
        return 0.2

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        """How many observations limit the number of coefficients, and what they are."""
        return moments.weight, "rows"

    # Predictions.

    @abstractmethod
    def expected(self, a: Array, outcomes: Outcomes) -> Array:
        """The mean outcome. `a` may have a first axis of draws."""

    def averaged(self, a: Array, variance: Array) -> Array:
        """The mean outcome of one trial, where group effects add this variance to `a`."""
        raise NotImplementedError  # a family that takes group terms has it

    def population_mean(self, posterior: Posterior, rows: Rows) -> Distribution:
        """The distribution of that mean, over the effects of the rows' new levels."""
        raise NotImplementedError

    def latent_variance(self, moments: Moments) -> Array:
        """The noise's variance on the predictor's scale, to set beside that of group effects."""
        raise NotImplementedError

    @abstractmethod
    def scatter(self, expected: Array, outcomes: Outcomes) -> Array:
        """The variance of an outcome with this mean. A last axis is of draws, as for `at`."""

    @abstractmethod
    def predictive(self, posterior: Posterior, rows: Rows, kind: str) -> Distribution:
        """The distribution of each row's "outcome", "mean" or "link"."""

    def log_densities(self, posterior: Posterior, rows: Rows) -> Array:
        """The log predictive density of each row's own outcome."""
        return floats(self.predictive(posterior, rows, "outcome").logpdf(rows.outcome))

    @abstractmethod
    def left_out(self, posterior: Posterior, rows: Rows) -> LeftOut:
        """Each row's prediction with its own factor divided out of the posterior."""

    @abstractmethod
    def places(self, posterior: Posterior, rows: Rows, parts: LeftOut) -> tuple[Array, Array]:
        """By row and component: the left-out mean, and the left-out cdf at the outcome."""
