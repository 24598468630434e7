"""Families that wrap another: for a link, for censoring, for late entry and for a restricted mean.

A wrapper has none of the optional abilities of the family inside, unless it says so itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.families.base import Family, Where, Words
from credo.families.links import Identity, Link, Log
from credo.rows.outcomes import Outcomes

_NEAR_LIMIT = 1e-12  # how close a predicted mean may come to an impossible one
_UNCHANGED = (
    *("name", "words", "support", "links", "link", "parameters", "per_row", "takes_further"),
    *("takes_rates", "follows_exposure", "gives_survival", "why_not_updated", "check_offset"),
    *(
        "labels",
        "further",
        "thresholds",
        "limits",
        "nearest_possible",
        "ratio_words",
        "hyperparameters",
    ),
    *("typical", "start", "unit", "intercept_prior", "further_intercepts", "information"),
    *("evidence_count", "has_one_mode", "has_constant", "width", "mean_cost", "offset_effect"),
    *("require_mean", "latent_variance", "can_separate", "class_columns", "restricted_moments"),
    *("learned", "time_at"),
)


@dataclass(frozen=True, kw_only=True)
class Wrapper(Family):
    """It behaves as the `inner` family in all that a subclass does not write itself."""

    inner: Family

    def at(self, logs: Array) -> Self:
        return replace(self, inner=self.inner.at(logs)) if self.parameters else self

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        self.inner.check(outcomes, what, where)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return self.inner.derivatives(a, outcomes)

    def constant(self, outcomes: Outcomes) -> Array:
        return self.inner.constant(outcomes)

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return self.inner.moments(self._inner_predictors(a), outcomes)

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        return self.inner.tail(self._inner_predictors(a), outcomes, upper)

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return self.inner.draw(self._inner_predictors(a), outcomes, random)

    def _inner_predictors(self, a: Array) -> Array:
        return a


for _name in _UNCHANGED:
    setattr(Wrapper, _name, property(attrgetter(f"inner.{_name}")))


@dataclass(frozen=True, kw_only=True)
class Censored(Wrapper):
    """An outcome that is only known to lie beyond a limit has the probability of that tail."""

    can_separate = True

    @property
    def is_log_concave(self) -> bool:  # type: ignore[override]
        return self.inner.is_log_concave  # so is a tail of a log-concave density (Prékopa, 1973)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        if outcomes.censoring is None or not len(at := np.flatnonzero(outcomes.censoring)):
            yield from self.inner.derivatives(a, outcomes)
            return
        tails = self.inner.tail_derivatives(a[at], outcomes[at])
        for values in self.inner.derivatives(a, outcomes):
            values[at] = next(tails)
            yield values

    def constant(self, outcomes: Outcomes) -> Array:
        return self.inner.constant(outcomes) * outcomes.observed


@dataclass(frozen=True, kw_only=True)
class Truncated(Wrapper):
    """A row that enters late is known to have lasted so long, so its chances are given that."""

    origin: float  # an entry at this time tells nothing

    def _at_entry(self, a: Array, outcomes: Outcomes) -> tuple[Indices, Iterator[Array]]:
        """Return the rows that enter late, and the `derivatives` of lasting until then."""
        assert outcomes.entry is not None
        own = outcomes[late := np.flatnonzero(outcomes.entry > self.origin)]
        own = replace(own.at(floats(own.entry)), censoring=np.ones(own.values.shape))
        return late, self.inner.derivatives(a[late], own)

    def _log_survival(self, a: Array, outcomes: Outcomes) -> Array:
        found = np.zeros(self.first(a).shape)
        if outcomes.entry is not None:
            late, derivatives = self._at_entry(self.nearest_possible(a), outcomes)
            found[late] = next(derivatives)
        return found

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        if outcomes.entry is None or not (outcomes.entry > self.origin).any():
            yield from self.inner.derivatives(a, outcomes)
            return
        late, before = self._at_entry(a, outcomes)
        for values in self.inner.derivatives(a, outcomes):
            values[late] -= next(before)
            yield values

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        if outcomes.entry is None:
            return self.inner.tail(a, outcomes, upper)
        logs = np.log(self.inner.tail(a, outcomes, True)) - self._log_survival(a, outcomes)
        return np.exp(np.minimum(logs, 0)) if upper else -np.expm1(np.minimum(logs, 0))

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        before = self._log_survival(a, outcomes)
        return self.inner.time_at(a, before - random.exponential(size=before.shape))


@dataclass(frozen=True, kw_only=True)
class Linked(Wrapper):
    """A family is written for its usual link. Another link enters by the chain rule."""

    chosen: Link

    # These follow the link, so they are worked out again in place of the inner family's.
    start, unit, intercept_prior = Family.start, Family.unit, Family.intercept_prior
    check_offset, latent_variance = Family.check_offset, Family.latent_variance
    ratio_words, width = Family.ratio_words, Family.width
    restricted_moments = Family.restricted_moments

    @property
    def link(self) -> Link:
        return self.chosen

    @property
    def words(self) -> Words:  # type: ignore[override]
        return self.inner.words._replace(predictor=self.link.words)

    @property
    def has_one_mode(self) -> bool:  # type: ignore[override]
        return self.inner.has_one_mode and self.link.law is not None

    @property
    def is_log_concave(self) -> bool:  # type: ignore[override]
        return self.inner.is_log_concave and self.link.law is not None

    @property
    def can_separate(self) -> bool:
        return self.inner.can_separate and not np.isfinite(self.limits).any()

    @property
    def limits(self) -> tuple[float, float]:
        if self.inner.is_additive or self.link.law:
            return -np.inf, np.inf
        ends = floats([_NEAR_LIMIT * self.is_additive, self.support.highest - _NEAR_LIMIT])
        low, high = self.link.forward(ends).tolist()
        return low, high

    def _with_first(self, a: Array, first: Array) -> Array:
        return first if self.dimensions == 1 else np.concatenate([first[:, None], a[:, 1:]], axis=1)

    def _usual(self, a: Array) -> Iterator[Array]:
        """Yield the first predictor under the usual link, and then its two derivatives.

        They are NaN where the mean is impossible.
        """
        if isinstance(self.inner.link, Identity):  # whose only other link is the log
            return iter([np.exp(self.first(a))] * 3)
        of_mean, of_complement = self.link.log_chances(self.first(a))
        if isinstance(self.inner.link, Log):
            return of_mean
        return (p - q for p, q in zip(of_mean, of_complement, strict=True))

    def nearest_possible(self, a: Array) -> Array:
        return self._with_first(a, np.clip(self.first(a), *self.limits))

    def _inner_predictors(self, a: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._with_first(a, next(self._usual(self.nearest_possible(a))))

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        chain = self._usual(a)
        inner = self.inner.derivatives(self._with_first(a, next(chain)), outcomes)
        yield next(inner)
        gradient, slope = next(inner), next(chain)
        if self.dimensions == 1:
            yield gradient * slope
            yield next(inner) * slope**2 - gradient * next(chain)
            return
        slopes = self._with_first(np.ones(a.shape), slope)
        yield gradient * slopes
        curvature = next(inner) * slopes[:, :, None] * slopes[:, None]
        curvature[:, 0, 0] -= gradient[:, 0] * next(chain)
        yield curvature


@dataclass(frozen=True, kw_only=True)
class Restricted(Wrapper):
    """Its moments are those of min(y, horizon), whose mean is the restricted mean survival time."""

    horizon: float

    def first(self, a: Array) -> Array:
        return self.inner.first(a)

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return self.inner.restricted_moments(a, self.horizon)
