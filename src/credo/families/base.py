"""`Family`: the one contract of a likelihood.

The log likelihood is a sum over units, and a unit is usually a row. Its linear predictors `a` have
the shape (units,) if there is one predictor, and (units, predictors) if there are several. The
gradient has the shape of `a`. The curvature, which is minus the second derivative, has the shape
(units,) or (units, predictors, predictors).

`a` may also have a last axis of posterior draws. The outcomes are then a column, and each of the
family's own parameters may have a value for each draw.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.families.links import Identity, Link, Log
from credo.families.options import CENSORING, FamilyOptions, Times
from credo.families.outcomes import refuse_unlogged
from credo.families.support import Support
from credo.families.tilted import tilted_moments
from credo.linalg.curvature import RowCurvature
from credo.linalg.quadrature import hermite, legendre, normal_rule
from credo.priors.hyperpriors import FOR_POSITIVES, HalfT, Hyperparameter, Hyperprior, LogNormal
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes

Where = Callable[[int], str]  # gives a row's place, as the user would look for it
# For the C kernel: whether it is Poisson or binomial, the intercept, and the trials.
Compiled = tuple[bool, float, Array | None] | None

# Steps of central differences. The first is in sds of the predictor, where the third derivative is
# wanted on average. The second is in its own units, where rounding and bias are about equal.
SKEW_STEP, _TAIL_STEP = 0.1, 1e-3
_LEAST_LOG_TAIL = -600.0  # a float underflows at -708


class Words(NamedTuple):
    """Phrases for the printed fit and for messages."""

    predictor: str  # what the linear predictor is, with {} for the outcome's name
    scatter: str = ""  # a sentence on how outcomes vary about it
    separated: str = ""  # what a column can tell apart perfectly, if anything
    all_alike: str = "Every row has the same outcome"
    overdispersed: str = ""  # the family to use if the outcomes vary more than this one allows
    needless: str = ""  # what it means if the chance of a zero has no lower limit


class Intercept(NamedTuple):
    """A first guess at a predictor's intercept, and its default normal prior."""

    start: float
    mean: float
    sd: float


class Thresholds(NamedTuple):
    """Rising thresholds that take the place of the intercept; see `stepped.py`."""

    later: int  # how many follow the first
    sign: int  # the first threshold is this times the intercept
    prior_name: str  # what the printed fit calls their prior
    names: tuple[str, ...] = ()  # if the summary reports them, and users may set their prior


class ClosedForm(Enum):
    """The kinds of outcome whose predictive distribution needs no draws."""

    NORMAL_NOISE = auto()
    THROUGH_LINK = auto()  # see `glm.py`
    CLASSES = auto()


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """A new family writes the first section. Everything after it has a default."""

    # The required members.

    name: ClassVar[str]
    words: ClassVar[Words]
    support: ClassVar[Support]
    links: ClassVar[tuple[Link, ...]]  # those that it accepts; its methods assume the first

    @abstractmethod
    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """Refuse finite outcomes that the family cannot have produced."""

    @abstractmethod
    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        """Yield the log likelihood less its `constant`, then its gradient, then its curvature.

        Callers stop once they have what they need, so later results cost nothing until then.
        """

    def constant(self, outcomes: Outcomes) -> Array:
        """Return the part of the log likelihood that does not depend on `a`."""
        return np.zeros(outcomes.values.shape)

    @abstractmethod
    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        """Yield the outcome's mean, then its variance. Labels have one of each for every class."""

    @abstractmethod
    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        """Return P(y > value) if `upper`, else P(y ≤ value), at values that split the support."""

    @abstractmethod
    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        """Return a random outcome for each value of the predictors."""

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the fields that are unknown. They are positive, and integrated over."""
        return ()

    # What users may give it.

    per_row: ClassVar[tuple[str, ...]] = ("offset",)
    takes_censoring: ClassVar[tuple[str, ...]] = CENSORING
    takes_further: ClassVar[tuple[str, ...]] = ()  # the parameters that may have a predictor
    shares_terms: ClassVar[tuple[str, ...]] = ()  # those that by default have the mean's terms
    takes_rates: ClassVar[bool] = False  # whether a count over its exposure has a meaning
    follows_exposure: ClassVar[bool] = False  # whether the variance needs it, beside the offset
    outcome_axes: ClassVar[int] = 1  # 2 if several outcome columns may stand side by side
    gives_survival: ClassVar[bool] = False
    takes_entry: ClassVar[bool] = False  # if so, it must have `time_at`
    why_not_updated: ClassVar[str] = ""  # if its rows can have no summary

    def configured(self, options: FamilyOptions, classes: int, noise_sd: float | None) -> "Family":
        """Return it with these options, apart from the link and the censoring."""
        return self

    def with_link(self, link: Link) -> "Family | None":
        """Return a family that has this link built in, or None if `Linked` must wrap it."""
        return None

    def learned(self, options: FamilyOptions, outcome: "Callable[[], Times]") -> FamilyOptions:
        """Return the options with whatever the family must learn from the outcomes before a fit."""
        return options

    def check_offset(self, offset: Array, what: str, where: Where) -> None:
        if not self.is_additive:
            refuse_unlogged(offset, what, where)

    # Units of several rows. See `conditional.py`, and `Longitudinal` in `gaussian.py`.

    unit_name: ClassVar[str] = ""  # what such a unit is called; empty if each row is one
    leaves_out_units: ClassVar[bool] = False  # whether `loo` must leave out whole ones
    why_no_outcomes: ClassVar[str] = ""  # if some rows' outcomes have no distribution, a message

    def with_strata(self, options: FamilyOptions) -> "Family | None":
        """Return the likelihood that only compares rows within strata, if it has one."""
        return None

    def require_outcomes(self) -> None:
        if self.why_no_outcomes:
            raise CredoError(self.why_no_outcomes)

    # Its predictors.

    @property
    def link(self) -> Link:
        return self.links[0]

    @property
    def labels(self) -> Array:
        """A row for each set of reported coefficients, with its weight on each predictor's."""
        return np.ones((1, 1))

    @property
    def predictors(self) -> int:
        """How many predictors have all the columns."""
        return int(self.labels.shape[1])

    @property
    def further(self) -> tuple[str, ...]:
        """The parameters that have a predictor of their own."""
        return ()

    @property
    def thresholds(self) -> Thresholds | None:
        return None

    @cached_property
    def dimensions(self) -> int:
        """How many linear predictors a unit has."""
        later = self.thresholds.later if self.thresholds else 0
        return self.predictors + len(self.further) + later

    def first(self, a: Array) -> Array:
        """Return the first predictor."""
        return a if self.dimensions == 1 else a[:, 0]

    @property
    def limits(self) -> tuple[float, float]:
        """The range in which the first predictor gives a possible mean."""
        return -np.inf, np.inf

    def nearest_possible(self, a: Array) -> Array:
        """Return the predictors, moved to where the likelihood is defined if they lie outside."""
        return a

    @property
    def is_additive(self) -> bool:
        """Whether the mean outcome is the first predictor itself."""
        return isinstance(self.link, Identity)

    @property
    def ratio_words(self) -> str:
        """What the exponential of a slope is a ratio of; empty if it is no ratio."""
        return self.link.ratio_words

    # Its default priors and first guesses.

    scales_by_noise: ClassVar[bool] = (
        False  # whether one sd, such as a typical row's, is their unit
    )
    shrinkage_prior: ClassVar[Hyperprior] = HalfT(4, 2.5)
    parameter_priors: ClassVar[tuple[type, ...]] = FOR_POSITIVES
    priors_need_outcomes: ClassVar[bool] = True  # whether the defaults follow the outcomes' size

    def at(self, logs: Array) -> Self:
        """Return it with the logs of its parameters taken from the start of this vector.

        A matrix has a row for each draw.
        """
        if not self.parameters:
            return self
        own = np.exp(logs[..., : len(self.parameters)].T)
        values: dict[str, Any] = dict(zip(self.parameters, own, strict=False))
        return replace(self, **values)

    def hyperparameters(
        self, given: Mapping[str, Any], moments: Moments, unit: float, scale_free: bool
    ) -> list[Hyperparameter]:
        """Return its parameters with their priors, which users may have `given`.

        `scale_free` says that no slope's prior is in the outcome's units.
        """
        return [
            Hyperparameter(name, given.get(name, LogNormal(1, 2)), 1.0, is_precision=True)
            for name in self.parameters
        ]

    @property
    def noise_sd(self) -> float | None:
        """The unit of a shrinkage prior. It is None where that is the unknown sigma."""
        return 1.0

    def require_noise(self) -> None:
        """Refuse a prior that is relative to the noise sd, unless the family has one."""
        raise CredoError(f"The {self.name} family has no noise sd: drop relative_to_noise.")

    def typical(self, moments: Moments) -> float:
        """Return a mean outcome of one trial that every link can take."""
        return moments.mean_outcome

    def start(self, moments: Moments) -> float:
        """Return a first guess at the first predictor."""
        if (typical := self.typical(moments)) <= 0 and isinstance(self.link, Log):
            raise CredoError(
                f"link='log' needs a positive mean outcome, and it is {typical:.4g}. Use the "
                "identity link."
            )
        return float(self.link.forward(floats(typical)))

    def unit(self, moments: Moments, outcome: int) -> float:
        """Return the size of a large effect. `outcome` is the outcome's column of the moments."""
        if not self.is_additive:
            return 1.0
        return 0.5 if self.support.highest == 1 else float(moments.spread[outcome])

    def intercept_prior(self, moments: Moments, outcome: int) -> tuple[float, float]:
        """Return the mean and the sd of the intercept's default prior."""
        mean = 0.0 if self.link.law else self.start(moments) - moments.mean_offset
        return mean, INTERCEPT_SD * self.unit(moments, outcome)

    def further_intercepts(self, moments: Moments) -> list[Intercept]:
        """Return one for each predictor after the first."""
        return []

    def information(self, moments: Moments) -> float:
        """Return roughly the mean curvature of a row, from 0.001 to 0.2. It sizes tolerances."""
        return 0.2

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        """Return how many observations limit the number of coefficients, and what they are."""
        return moments.weight, "rows"

    # Optional abilities, which make a fit faster. `engine/plan.py` asks for them.

    is_exact: ClassVar[bool] = False  # its log likelihood is quadratic in the predictor
    is_log_concave: ClassVar[bool] = False  # everywhere, as EP needs
    has_one_mode: ClassVar[bool] = True  # in practice; else the fit searches for others
    # Whether `skew` has a closed form, in a predictor whose curvature changes over about one unit.
    has_closed_skew: ClassVar[bool] = False
    # Whether the best coefficients hardly depend on its parameters (Cox and Reid, 1987).
    has_orthogonal_parameters: ClassVar[bool] = False
    has_constant: ClassVar[bool] = True
    closed_form: ClassVar[ClosedForm | None] = None

    def compiled(self, intercept: float, outcomes: Outcomes) -> Compiled:
        """Return it as the C kernel's Poisson or binomial, if it is one of those."""
        return None

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        return self.evaluate(a, outcomes, 1)[1]

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
        """Return Σ_jk ∂³ log p / ∂a ∂a_j ∂a_k × `variance`_jk. This default takes differences."""
        size = self.dimensions
        variance, total = variance.reshape(-1, size, size), np.zeros((len(a), size))
        for axis, direction in enumerate(np.eye(size)):
            step = SKEW_STEP * np.sqrt(variance[:, axis, axis, None] + np.finfo(float).tiny)
            move = (step * direction).reshape(a.shape)
            change = self.evaluate(a + move, outcomes)[2] - self.evaluate(a - move, outcomes)[2]
            total -= np.vecdot(change.reshape(-1, size, size), variance[:, None, axis]) / (2 * step)
        return total.reshape(a.shape)

    def tail_derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        """As `derivatives`, for the log of the tail that each censored outcome lies in.

        This default takes differences in one predictor.
        """
        assert outcomes.censoring is not None
        sides = outcomes.censoring.reshape(-1)

        def log_tail(step: float) -> Array:
            found = np.zeros(a.shape)
            for side in (1, -1):
                own = outcomes[at := np.flatnonzero(sides == side)]
                own = own if self.support.continuous or side < 0 else own.at(own.values - 1)
                found[at] = np.log(self.tail(a[at] + step, own, side > 0))
            return found

        # Where a tail underflows, nearly all of it lies at the limit, and the density stands in.
        far, density = ~((middle := log_tail(0.0)) > _LEAST_LOG_TAIL), self.derivatives(a, outcomes)
        yield np.where(far, next(density) + self.constant(outcomes), middle)
        above, below = log_tail(_TAIL_STEP), log_tail(-_TAIL_STEP)
        yield np.where(far, next(density), (above - below) / (2 * _TAIL_STEP))
        yield np.where(far, next(density), (2 * middle - above - below) / _TAIL_STEP**2)

    @property
    def width(self) -> float:
        """Roughly the change in the predictor over which one row's likelihood changes shape."""
        return 1.0

    def tilted(
        self,
        mean: Array,
        variance: Array,
        outcomes: Outcomes,
        power: Array | None = None,
        near: Array | None = None,
    ) -> tuple[Array, Array, Array]:
        """For a ~ N(mean, variance), return log E likelihood^power and the site that matches it.

        The site is a gradient at `mean` and a precision. `near` is a guess at the product's mode.
        """
        found = tilted_moments(self.evaluate, self.width, mean, variance, outcomes, power, near)
        constant = self.constant(outcomes)
        return found[0] + (constant if power is None else power * constant), found[1], found[2]

    def spread(self, moves: Any) -> Any:
        """Return what `expected_terms` needs of draws of `a` about its mean."""
        return floats(np.einsum("nka,nka->n", moves, moves)) / moves.shape[1]

    def expected_terms(
        self, a: Array, spread: Any, outcomes: Outcomes
    ) -> tuple[Array, Array, RowCurvature]:
        """Return the means of the `derivatives` over that spread, for variational inference."""
        widest = float(spread.max(initial=0))
        count = 1 if not widest else 4 if widest < 0.3 else 8 if widest < 4 else 24
        points, weights = hermite(count)
        terms = self.evaluate(a + np.sqrt(spread)[:, None] * points, outcomes[:, None])
        value, gradient, curvature = (term @ weights for term in terms)
        return value, gradient[:, None], RowCurvature(curvature)

    # What follows from the members above.

    mean_cost: ClassVar[int] = 1  # of an expected outcome, in units of an exponential
    offset_effect: ClassVar[int] = 1  # roughly, on the log of an outcome that it does not add to

    def evaluate(self, a: Array, outcomes: Outcomes, order: int = 2) -> list[Array]:
        """Return the `derivatives` up to this order. An impossible `a` has the value -inf."""
        with np.errstate(all="ignore"):
            value, *others = islice(self.derivatives(a, outcomes), order + 1)
        return [np.fmax(value, -np.inf), *others]

    def kernel(self, a: Array, outcomes: Outcomes) -> Array:
        """Return the log likelihood less its `constant`."""
        return self.evaluate(a, outcomes, 0)[0]

    def log_density(self, a: Array, outcomes: Outcomes) -> Array:
        """Return the whole log density, for predictions."""
        return self.kernel(self.nearest_possible(a), outcomes) + self.constant(outcomes)

    def mean(self, a: Array, outcomes: Outcomes) -> Array:
        with np.errstate(all="ignore"):
            return next(self.moments(a, outcomes))

    def probability(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        """Return the `tail` at any values, also outside the support."""
        support = self.support
        outcomes = outcomes if support.continuous else outcomes.at(np.floor(outcomes.values))
        inside, y = support.splits(outcomes), outcomes.values
        with np.errstate(all="ignore"):
            found = self.tail(a, outcomes.at(np.where(inside, y, support.stand_in)), upper)
        return floats(np.where(inside, found, (y < support.largest(outcomes)) == upper))

    def averaged(self, a: Array, variance: Array) -> Array:
        """Return the mean outcome of one trial, where group effects add this variance to `a`.

        Both have a last axis of draws, and so has the result.
        """
        varying = np.flatnonzero(variance.any(axis=(0, -1) if a.ndim > 2 else None))
        points, weights = normal_rule(len(varying), float(variance.max(initial=0)))
        sds, total, nothing = np.sqrt(variance), np.zeros(()), Outcomes(np.zeros((len(a), 1)))
        for point, weight in zip(points, weights, strict=True):
            move = np.zeros(self.dimensions)
            move[varying] = point
            total = total + weight * self.mean(a + sds * move[:, None], nothing)
        return total

    def restricted_moments(self, a: Array, horizon: float) -> Iterator[Array]:
        """Yield the mean and the variance of min(y, horizon), by integrals of the upper tail."""

        def moment(order: int) -> Array:
            # A lognormal with a sigma of 2 has under 3% of either moment beyond this end.
            end = np.fmin(horizon, 300**order * self.mean(a, Outcomes(np.zeros(()))))
            total, power = np.zeros(()), 4 * order
            # Time is `end` times the fourth power of the variable, so early times get most points.
            for root, weight in zip(*legendre(48 * order), strict=True):
                tail = self.tail(a, Outcomes(end * root**4), True)
                total = total + power * weight * root ** (power - 1) * tail
            return floats(end**order * total)

        yield (mean := moment(1))
        yield moment(2) - mean**2

    def time_at(self, a: Array, log_survival: Array) -> Array:
        """Return the time beyond which outcomes have this log chance."""
        raise NotImplementedError  # only late entry needs it

    def require_mean(self, logs: Array, weights: Array) -> None:  # noqa: B027
        """Refuse, if the outcome has no mean under these weighted values of its parameters."""

    def latent_variance(self, moments: Moments) -> Array:
        """Return the noise's variance on the predictor's scale, to set beside that of groups.

        Under the log link it is that of a lognormal with the spread of a typical outcome
        (Nakagawa, Johnson and Schielzeth, 2017).
        """
        is_threshold_model = self.support.most_classes and self.predictors == 1
        if self.link.law and is_threshold_model and not self.parameters:
            return floats(self.link.law.variance)
        if self.further or not isinstance(self.link, Log):
            raise CredoError(
                f"This {self.name} model's noise has no one variance on the predictor's scale, so "
                "it has no icc. Compare the group sds in summary()."
            )
        mean, variance = self.moments(floats([self.start(moments)]), Outcomes(np.zeros(1)))
        return floats(np.log1p(variance / mean**2))

    @property
    def can_separate(self) -> bool:
        """Whether a coefficient may fit some rows better the larger it is, without end."""
        return bool(self.words.separated)

    @property
    def class_columns(self) -> int:
        """How many columns an expected outcome has; 0 if it is one number."""
        return 0


# Wide enough for any log odds or log rate: a rate of 1e-8 lies within two sds.
INTERCEPT_SD = 10.0


def stacked(*parts: Array) -> Array:
    """Return a gradient from its part for each predictor."""
    return np.stack(np.broadcast_arrays(*parts), axis=1)


def symmetric(entries: Mapping[tuple[int, int], Array]) -> Array:
    """Return a curvature from the entries of one triangle. The others are zero."""
    size = 1 + max(map(max, entries))
    matrix = np.zeros((size, size, *np.broadcast_shapes(*map(np.shape, entries.values()))))
    for (row, column), entry in entries.items():
        matrix[row, column] = matrix[column, row] = entry
    return np.moveaxis(matrix, 2, 0)
