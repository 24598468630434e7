"""Families that need only a density with two derivatives, a cdf and draws.

They may have several predictors, any link and censored outcomes, and need not be log-concave.
Methods with `parts` take a list of the predictors, under the usual link. Each is a vector of rows,
or rows x draws, and then the outcomes are a column and a parameter may have a value for each draw.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import log
from typing import Any, ClassVar, Self

import numpy as np

from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.distributions.base import Distribution
from credo.distributions.draws import Draws
from credo.distributions.links import Link, Log
from credo.distributions.of_draws import OfDraws, even_draws
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import Predictor
from credo.errors import CredoError, listing
from credo.families import drawn, relinking
from credo.families.base import Family, LeftOut, Where
from credo.families.laws import OF_LINK
from credo.families.options import CENSORING, FamilyOptions
from credo.families.outcomes import refuse_unlogged

Parts = list[Array]
# The log likelihood; then its gradient, as a list; then minus its second derivatives, by pair.
Terms = Iterator[Any]

_TAIL_POINTS, _FAR_BEYOND_THE_MEAN = (
    48,
    300,
)  # a lognormal of sigma 2 has under 3% of its mean beyond
_STEP = 1e-3  # of a difference in the predictor
_LEAST_LOG_TAIL = -600.0  # a float underflows at -708


@dataclass(frozen=True, kw_only=True)
class General(Family):
    methods: ClassVar[tuple[str, ...]] = ("laplace", "corrected_laplace", "refined")
    general = True
    takes_censoring: ClassVar[tuple[str, ...]] = CENSORING
    support: ClassVar[Link | None] = Log()  # maps its outcomes onto all numbers
    options: FamilyOptions = field(default_factory=FamilyOptions)

    def with_options(self, options: FamilyOptions) -> Self:
        if options.link not in (None, *self.links):
            raise CredoError(
                f"The {self.name} family cannot have link={options.link!r}. Use "
                f"{listing(self.links)}."
            )
        if odd := [name for name in options.further if name not in self.takes_further]:
            takes = f"only for {listing(self.takes_further)}" if self.takes_further else "none"
            raise CredoError(
                f"The formula has a predictor for {odd[0]!r}, and the {self.name} family takes "
                f"{takes}. 'sigma ~' suits the gaussian, student_t, weibull and lognormal "
                "families, and 'zero ~' the zero_inflated and hurdle ones."
            )
        if odd := [name for name in options.censoring if name not in self.takes_censoring]:
            raise CredoError(
                f"The {self.name} family takes no {odd[0]}. For censored times use the weibull or "
                "lognormal family, and for other numbers the gaussian."
            )
        return replace(self, options=options)

    def _shadow(self, **values: Any) -> None:
        """Give this instance its own values of class attributes."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __post_init__(self) -> None:
        if self.relinks:
            words = self.words._replace(predictor=relinking.WORDS[self.link_name])
            self._shadow(words=words, gives_ratios=self.link_name not in ("identity", "probit"))
            self._shadow(concave=self.concave and self.link_name in OF_LINK)

    @property
    def link_name(self) -> str:
        return self.options.link or self.links[0]

    @property
    def is_additive(self) -> bool:
        return self.link_name == "identity"

    @property
    def ratio_words(self) -> str:
        return {"logit": "odds", "cloglog": "hazards"}.get(self.link_name, "means")

    @property
    def relinks(self) -> bool:
        """Whether the first predictor must be turned into that of the usual link."""
        return self.link_name != self.links[0]

    @property
    def further(self) -> tuple[str, ...]:
        return self.options.further

    # Default priors and first guesses.

    def typical(self, moments: Moments) -> float:
        """A mean outcome, of one trial, that every link can take."""
        return moments.mean_outcome

    def start(self, moments: Moments) -> float:
        if (typical := self.typical(moments)) <= 0 and self.link_name == "log":
            raise CredoError(
                f"link='log' needs a positive mean outcome, and it is {typical:.4g}. Use the "
                "identity link."
            )
        return relinking.forward(self.link_name, typical)

    def unit(self, moments: Moments, outcome: int) -> float:
        if self.link_name != "identity":
            return 1.0
        return 0.5 if self.links[0] == "logit" else float(moments.spread[outcome])

    def level(self, moments: Moments, outcome: int) -> float:
        return 0.0 if self.link_name in OF_LINK else self.start(moments) - moments.mean_offset

    def intercept_spread(self, unit: float) -> float:
        return self.intercept_sd * unit

    def check_offset(self, offset: Array, what: str, where: Where) -> None:
        if self.link_name != "identity":
            refuse_unlogged(offset, what, where)

    # What a family writes.

    @abstractmethod
    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        """The log density less its `base`, with its derivatives as far as they are asked for."""

    def base(self, outcomes: Outcomes) -> Array:
        """The part of the log density that does not depend on the predictors."""
        return np.zeros(outcomes.values.shape)

    @abstractmethod
    def moments_of(self, parts: Parts) -> Iterator[Array]:
        """The mean of one trial's outcome, then its variance."""

    @abstractmethod
    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        """P(y ≤ value), or P(y > value), at values inside the outcome's range."""

    @abstractmethod
    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array: ...

    def restricted_mean(self, parts: Parts, horizon: float) -> Array:
        """The mean of min(y, horizon): the integral of the upper tail.

        Past a horizon far beyond most outcomes the tail has vanished, so the rule ends there.
        """
        mean = next(self.moments_of(parts))
        end, total = np.fmin(horizon, _FAR_BEYOND_THE_MEAN * mean), np.zeros(parts[0].shape)
        for point, weight in zip(*np.polynomial.legendre.leggauss(_TAIL_POINTS), strict=True):
            root = (
                point + 1
            ) / 2  # time is `end` times its fourth power, so early times get most points
            total += 2 * weight * root**3 * self.tail_of(parts, Outcomes(end * root**4), True)
        return floats(end * total)

    def noise_factor(self, outcomes: Outcomes) -> Array | float:
        """What a row's exposure multiplies the variance of `moments_of` by."""
        return 1.0

    def largest(self, outcomes: Outcomes) -> Array | float:
        return np.inf

    def censored_terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        """For one predictor: a censored row has the log of a tail, whose slopes are differences."""
        assert outcomes.censoring is not None
        sides, observed = outcomes.censoring.reshape(-1), self.terms(parts, outcomes)

        def logs(step: float) -> Array:
            found = np.zeros(parts[0].shape)
            for side in (1, -1):
                own = outcomes[at := np.flatnonzero(sides == side)]
                own = own if self.continuous or side < 0 else own.at(own.values - 1)
                found[at] = np.log(self.tail_of([parts[0][at] + step], own, side > 0))
            return found

        # Where a tail underflows, nearly all of it lies at the limit, and the density stands in.
        far = ~((middle := logs(0.0)) > _LEAST_LOG_TAIL)
        seen = (outcomes.censoring == 0) | far
        yield np.where(seen, next(observed) + np.where(far, self.base(outcomes), 0.0), middle)
        above, below = logs(_STEP), logs(-_STEP)
        yield [np.where(seen, next(observed)[0], (above - below) / (2 * _STEP))]
        yield {
            (0, 0): np.where(seen, next(observed)[0, 0], (2 * middle - above - below) / _STEP**2)
        }

    # The contract of a `Family`, from those.

    def split(self, a: Array) -> Parts:
        """The predictors, on the second axis if there are several."""
        return [a] if self.dimensions == 1 else list(a.swapaxes(0, 1))

    @property
    def limits(self) -> tuple[float, float]:
        return relinking.limits(self.link_name, self.links[0])

    @property
    def can_separate(self) -> bool:
        unlimited = not np.isfinite(self.limits).any()
        return unlimited and (super().can_separate or bool(self.options.censoring))

    def parts(self, a: Array) -> Parts:
        """For predictions, which take an impossible mean to be at its limit and say so."""
        first, *others = self.split(a)
        if self.relinks:
            with np.errstate(all="ignore"):
                inside = np.clip(first, *self.limits)
                first = next(relinking.relinked(inside, self.link_name, self.links[0]))
        return [first, *others]

    def _terms(self, a: Array, outcomes: Outcomes) -> Terms:
        parts, terms = self.split(a), self.terms
        if outcomes.censoring is not None:
            terms = self.censored_terms
        if not self.relinks:
            yield from terms(parts, outcomes)
            return
        chain = relinking.relinked(parts[0], self.link_name, self.links[0])
        inner = terms([next(chain), *parts[1:]], outcomes)
        yield next(inner)
        (first, *others), slope = next(inner), next(chain)
        yield [first * slope, *others]
        found = {pair: value * slope ** pair.count(0) for pair, value in next(inner).items()}
        yield found | {(0, 0): found[0, 0] - first * next(chain)}

    def _joined(self, parts: Parts) -> Array:
        return parts[0] if self.dimensions == 1 else np.stack(np.broadcast_arrays(*parts), axis=1)

    def kernel(self, a: Array, outcomes: Outcomes) -> Array:
        with np.errstate(all="ignore"):
            return floats(np.fmax(next(self._terms(a, outcomes)), -np.inf))

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        return self.slopes(a, outcomes)[1]

    def slopes(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            terms = self._terms(a, outcomes)
            return floats(np.fmax(next(terms), -np.inf)), self._joined(next(terms))

    def derivatives(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        with np.errstate(all="ignore"):
            value, gradient, pairs = self._terms(a, outcomes)
        if self.dimensions == 1:
            return np.fmax(value, -np.inf), gradient[0], pairs[0, 0]
        curvature = np.zeros((self.dimensions, self.dimensions, len(a)))
        for (row, column), entry in pairs.items():
            curvature[row, column] = curvature[column, row] = entry
        return np.fmax(value, -np.inf), self._joined(gradient), curvature.transpose(2, 0, 1)

    def constant(self, outcomes: Outcomes) -> Array:
        base = self.base(outcomes)
        return base if outcomes.censoring is None else np.where(outcomes.censoring == 0, base, 0.0)

    def expected(self, a: Array, outcomes: Outcomes) -> Array:
        drawn_first = a.ndim > 1 + (self.dimensions > 1)
        with np.errstate(all="ignore"):
            parts, horizon = (
                self.parts(np.moveaxis(a, 0, -1) if drawn_first else a),
                self.options.horizon,
            )
            mean = self.restricted_mean(parts, horizon) if horizon else next(self.moments_of(parts))
        mean = np.moveaxis(mean, -1, 0) if drawn_first else mean
        return mean if outcomes.trials is None else mean * outcomes.trials

    def noise(self, a: Array, outcomes: Outcomes) -> Array:
        with np.errstate(all="ignore"):
            return list(self.moments_of(self.parts(a)))[1] * self.noise_factor(outcomes)

    def latent_variance(self, moments: Moments) -> Array:
        """That of a lognormal with the spread of a typical outcome (Nakagawa et al., 2017)."""
        if self.further or self.link_name != "log":
            return super().latent_variance(moments)
        mean, variance = self.moments_of(self.parts(floats([log(self.typical(moments))])))
        return floats(np.log1p(variance / mean**2))

    def drawn_density(self, a: Array, outcomes: Outcomes) -> Array:
        return drawn.density_at(self, a, outcomes)

    def draws_of(self, posterior: Posterior) -> Draws:
        return even_draws(posterior)

    def predictive(self, posterior: Posterior, rows: Rows, kind: str) -> Distribution:
        if kind == "link" and self.dimensions == 1:
            return Predictor(posterior, rows)
        if kind == "link":
            return OfDraws(posterior, rows, lambda a, *_: a[:, 0])
        return (drawn.Means if kind == "mean" else drawn.NewOutcomes)(posterior, rows, self)

    def log_densities(self, posterior: Posterior, rows: Rows) -> Array:
        return drawn.log_densities(posterior, rows, self)

    def places(self, posterior: Posterior, rows: Rows, parts: LeftOut) -> tuple[Array, Array]:
        family = self.at(posterior.parameters[self.draws_of(posterior).components])
        return drawn.places(family, parts.centre, rows, parts.density)

    def class_chances(self, parts: LeftOut) -> Array:
        return self.expected(np.moveaxis(parts.centre, -1, 0), Outcomes(np.zeros(0))).swapaxes(0, 1)
