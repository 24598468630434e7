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
from credo.distributions.draws import Draws
from credo.distributions.of_draws import OfDraws
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import new_level_variances
from credo.errors import CredoError
from credo.priors.scales import FOR_POSITIVES, HalfT, LogNormal, Scale, ScalePrior
from credo.quadrature import hermite, normal_rule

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
    overdispersed: str = ""  # the family to use if the outcomes vary more than this one allows
    needless: str = ""  # what it means if the chance of a zero has no lower limit


class Further(NamedTuple):
    """The intercept of a further predictor: a first guess, and its default prior."""

    start: float
    mean: float
    sd: float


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
    links: ClassVar[tuple[str, ...]] = ()  # the usual one first
    takes_further: ClassVar[tuple[str, ...]] = ()  # the parameters that may have a predictor
    shares_terms: ClassVar[tuple[str, ...]] = ()  # those that by default have the mean's terms
    general: ClassVar[bool] = False  # whether it has only what `General` asks for
    concave: ClassVar[bool] = True  # if not, the posterior may have several modes
    offset_effect: ClassVar[int] = 1  # roughly, on the log of an outcome that it does not add to
    mean_cost: ClassVar[int] = 1  # of an expected outcome, in units of an exponential
    has_zeros: ClassVar[bool] = False  # whether a continuous outcome has a mass at zero
    gives_survival: ClassVar[bool] = False
    has_baseline: ClassVar[bool] = False  # whether it must first learn knots from the times
    follows_exposure: ClassVar[bool] = False  # whether its variance needs it, beside the offset
    step_sign: ClassVar[int] = 0  # if thresholds replace the intercept: the first is this times it
    step_key: ClassVar[str] = ""  # of their prior, if users can set it

    @classmethod
    def of(cls, classes: int, noise_sd: float | None) -> Self:
        """The family of a model with so many classes, and with this known noise sd if any."""
        return cls()

    @property
    def is_exact(self) -> bool:
        return "exact" in self.methods

    @property
    def is_additive(self) -> bool:
        """Whether the mean outcome is the first predictor itself."""
        return self.is_exact

    @property
    def knows_skew(self) -> bool:
        """Whether it has `skew`."""
        return not self.general

    @property
    def labels(self) -> Array:
        """A row for each set of reported coefficients, which weighs the predictors' own."""
        return np.ones((1, 1))

    @property
    def predictors(self) -> int:
        return int(self.labels.shape[1])

    @property
    def further(self) -> tuple[str, ...]:
        """The parameters that have a predictor of their own."""
        return ()

    @property
    def steps(self) -> int:
        """How many thresholds follow the first."""
        return 0

    @property
    def step_names(self) -> tuple[str, ...]:
        """Of the thresholds, if they are reported."""
        return ()

    @property
    def dimensions(self) -> int:
        """How many linear predictors a row has."""
        return self.predictors + len(self.further) + self.steps

    @property
    def ratio_words(self) -> str:
        """What the exponential of a slope is a ratio of."""
        return "odds" if self.most_classes else "means"

    @property
    def limits(self) -> tuple[float, float]:
        """Between which the first predictor gives a possible mean."""
        return -np.inf, np.inf

    @property
    def can_separate(self) -> bool:
        """Whether a coefficient may fit some rows better the larger it is, without end."""
        return self.words.separated != Words("").separated or bool(self.most_classes)

    @property
    def class_columns(self) -> int:
        """How many columns an expected outcome has; 0 if it is one number."""
        return 0

    @property
    def has_bounded_mean(self) -> bool:
        """Whether an expected outcome is a probability."""
        return bool(self.most_classes or self.class_columns)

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

    def scales(
        self, given: Mapping[str, Any], moments: Moments, unit: float, scale_free: bool
    ) -> list[Scale]:
        """Its parameters, with priors. `scale_free` says that no slope's is in y's units."""
        return [Scale(name, given.get(name, LogNormal(1, 2)), 1.0) for name in self.parameters]

    def unit(self, moments: Moments, outcome: int) -> float:
        """The size of a large effect on the predictor. `outcome` is its column of the moments."""
        return 1.0

    def level(self, moments: Moments, outcome: int) -> float:
        """Where the intercept's default prior is centred."""
        return 0.0

    def intercept_spread(self, unit: float) -> float:
        """The sd of that prior."""
        return self.intercept_sd

    def further_intercepts(self, moments: Moments) -> list[Further]:
        """One for each predictor after the first."""
        return []

    # The likelihood.

    @abstractmethod
    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """Refuse finite outcomes that the family cannot have produced."""

    def check_offset(self, offset: Array, what: str, where: Where) -> None:  # noqa: B027
        """Refuse an offset that cannot be meant."""

    @abstractmethod
    def derivatives(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        """The log likelihood less its `constant`, its gradient in a, and its curvature.

        The curvature is minus the second derivative. Only a general family's can be negative.
        """

    def kernel(self, a: Array, outcomes: Outcomes) -> Array:
        """The first of the `derivatives`. `a` may have a last axis of draws."""
        return self.derivatives(a, outcomes)[0]

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        """The second of the `derivatives`. `a` may have a last axis of draws."""
        return self.derivatives(a, outcomes)[1]

    def slopes(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array]:
        """The first two of the `derivatives`."""
        return self.derivatives(a, outcomes)[:2]

    def constant(self, outcomes: Outcomes) -> Array:
        """The part of the log likelihood that does not depend on a."""
        return np.zeros(outcomes.values.shape)

    def skew(self, a: Array, gradient: Array, curvature: Array, variance: Array) -> Array:
        """The third derivative times the variance of a, given the first two."""
        raise NotImplementedError  # a general family's comes from differences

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

    def require_mean(self, posterior: Posterior) -> None:  # noqa: B027
        """Refuse, if under this posterior the outcome has no mean."""

    def averaged(self, a: Array, variance: Array) -> Array:
        """The mean outcome of one trial, where group effects add this variance to `a`.

        Both have a last axis of draws, and so has the result.
        """
        axes = (0, -1) if a.ndim > 2 else None
        varying = np.flatnonzero(variance.any(axis=axes))
        points, weights = normal_rule(len(varying), float(variance.max(initial=0)))
        sds, total, nothing = np.sqrt(variance), np.zeros(()), Outcomes(np.zeros(len(a)))
        for point, weight in zip(points, weights, strict=True):
            move = np.zeros(self.dimensions)
            move[varying] = point
            total = total + weight * self.expected(
                np.moveaxis(a + sds * move[:, None], -1, 0), nothing
            )
        return np.moveaxis(total, 0, -1)

    def population_mean(self, posterior: Posterior, rows: Rows) -> Distribution:
        """The distribution of that mean, over the effects of the rows' new levels."""

        def mean(a: Array, own: Rows, draws: Draws) -> Array:
            spread = new_level_variances(posterior, own)[..., draws.components]
            found = self.at(posterior.parameters[draws.components]).averaged(a, spread)
            return found if own.trials is None else found * own.trials[:, None]

        return OfDraws(posterior, rows, mean, self.class_columns, False, self.has_bounded_mean)

    def latent_variance(self, moments: Moments) -> Array:
        """The noise's variance on the predictor's scale, to set beside that of group effects."""
        raise CredoError(
            f"This {self.name} model's noise has no one variance on the predictor's scale, so it "
            "has no icc. Compare the group sds in summary()."
        )

    def scatter(self, expected: Array, outcomes: Outcomes) -> Array:
        """The variance of an outcome with this mean. A last axis is of draws, as for `at`."""
        raise NotImplementedError  # where the mean does not settle it, a family writes `noise`

    def noise(self, a: Array, outcomes: Outcomes) -> Array:
        """The variance of one trial's outcome. `a` has a last axis of draws."""
        mean = np.moveaxis(self.expected(np.moveaxis(a, -1, 0), Outcomes(np.zeros(len(a)))), 0, -1)
        return self.scatter(mean, outcomes)

    @abstractmethod
    def predictive(self, posterior: Posterior, rows: Rows, kind: str) -> Distribution:
        """The distribution of each row's "outcome", "mean" or "link"."""

    def log_densities(self, posterior: Posterior, rows: Rows) -> Array:
        """The log predictive density of each row's own outcome."""
        return floats(self.predictive(posterior, rows, "outcome").logpdf(rows.outcome))

    def drawn_density(self, a: Array, outcomes: Outcomes) -> Array:
        """The log density, by row and draw."""
        return self.kernel(a, outcomes) + self.constant(outcomes)

    def draws_of(self, posterior: Posterior) -> Draws | None:
        """The draws by which rows are left out. Without any, the next two methods do it."""
        return posterior.binned.draws if posterior.binned else None

    def left_out(self, posterior: Posterior, rows: Rows) -> LeftOut:
        """Each row's prediction with its own factor divided out of the posterior."""
        raise NotImplementedError

    def places(self, posterior: Posterior, rows: Rows, parts: LeftOut) -> tuple[Array, Array]:
        """By row and component: the left-out mean, and the left-out cdf at the outcome."""
        raise NotImplementedError

    def class_chances(self, parts: LeftOut) -> Array:
        """Rows x components x classes."""
        return parts.centre


def expected_at(family: Family, posterior: Posterior, a: Array, rows: Rows, draws: Draws) -> Array:
    """The mean outcome, with the draws on the last axis."""
    drawn = family.at(posterior.parameters[draws.components])
    return np.moveaxis(drawn.expected(np.moveaxis(a, -1, 0), rows.outcomes), 0, -1)
