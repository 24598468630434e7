"""A `Univariate` family in the general form, for another link, censoring or extra zeros."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from credo.arrays import Array, floats
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.families.base import Where
from credo.families.general import General, Parts, Terms
from credo.families.laws import OF_LINK
from credo.families.univariate import Univariate
from credo.priors.scales import Scale

_BORROWED = ("name", "words", "continuous", "most_classes", "per_row", "takes_rates", "links")


@dataclass(frozen=True, kw_only=True)
class Around(General):
    """Has the parameters and the checks of a plain family."""

    plain: Univariate

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.plain.parameters

    def at(self, logs: Array) -> Self:
        return replace(self, plain=self.plain.at(logs)) if self.parameters else self

    def scales(self, given: Mapping[str, Any], moments: Moments, *others: Any) -> list[Scale]:
        return self.plain.scales(given, moments, *others)

    def typical(self, moments: Moments) -> float:
        return float(self.plain.link.inverse(floats(self.plain.start(moments))))

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        return self.plain.evidence_count(moments)

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        self.plain.check(outcomes, what, where)

    def base(self, outcomes: Outcomes) -> Array:
        return self.plain.constant(outcomes)

    def plain_terms(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield self.plain.kernel(a, outcomes)
        yield self.plain.gradient(a, outcomes)
        yield self.plain.derivatives(a, outcomes)[2]

    def plain_moments(self, a: Array) -> tuple[Array, Array]:
        mean = self.plain.link.inverse(a)
        return mean, self.plain.scatter(mean, Outcomes(mean))


@dataclass(frozen=True, kw_only=True)
class Adapted(Around):
    def __post_init__(self) -> None:
        self._shadow(**{name: getattr(self.plain, name) for name in _BORROWED})
        self._shadow(gives_survival=self.continuous)
        if self.most_classes:
            self._shadow(takes_censoring=())
        super().__post_init__()

    def largest(self, outcomes: Outcomes) -> Array | float:
        return self.plain.largest(outcomes)

    def terms(self, parts: Parts, outcomes: Outcomes) -> Terms:
        own = self.plain_terms(parts[0], outcomes)
        yield next(own)
        yield [next(own)]
        yield {(0, 0): next(own)}

    def moments_of(self, parts: Parts) -> Iterator[Array]:
        return iter(self.plain_moments(parts[0]))

    def tail_of(self, parts: Parts, outcomes: Outcomes, upper: bool) -> Array:
        return self.plain.tail(parts[0], outcomes, upper)

    def draw_from(self, parts: Parts, outcomes: Outcomes, random: np.random.Generator) -> Array:
        return self.plain.draw(parts[0], outcomes, random)

    def latent_variance(self, moments: Moments) -> Array:
        if self.link_name in OF_LINK:
            return floats(OF_LINK[self.link_name].variance)
        return super().latent_variance(moments)
