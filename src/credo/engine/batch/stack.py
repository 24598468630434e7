"""The rows and the priors of many fits, side by side."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, Indices, Mask, dense, floats
from credo.model.assignment import assign
from credo.model.intercepts import INTERCEPT
from credo.model.specification import Specification
from credo.priors.coefficients import IN_OWN_UNITS, Weak
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows
from credo.terms.prior import Prior

_CONSTANT = 1e-7  # an sd's share of a column's size, below which the ordinary engine must judge it


def taken(values: Any, fits: Indices | slice) -> Any:
    """An array with one place, or None, is shared by all fits."""
    return values if values is None or len(values) == 1 else values[fits]


@dataclass(frozen=True, eq=False)
class Stack:
    """A fit with fewer rows than the others is filled up with rows of no weight."""

    features: Array  # fits x rows x coefficients, with the columns measured from their means
    y: Array
    weights: Array
    offset: Array | None
    trials: Array | None
    noise_sd: Array | None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, fits: Indices) -> "Stack":
        if len(fits) == len(self):
            return self
        found = Stack(*(taken(getattr(self, name), fits) for name in self.__dataclass_fields__))
        if len(self.features) == 1:
            vars(found)["_products"] = self._products
        return found

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.y, self.trials, self.noise_sd)

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def weigh(self, per_row: Array) -> Array:
        return per_row * self.weights if self.is_weighted else per_row

    @cached_property
    def _products(self) -> Array:
        own = self.features[0]
        return floats(own[:, :, None] * own[:, None]).reshape(len(own), -1)

    def times(self, coefficients: Array) -> Array:
        if len(self.features) == 1:
            return floats(coefficients @ self.features[0].T)
        return floats(self.features @ coefficients[..., None])[..., 0]

    def predictor(self, coefficients: Array) -> Array:
        return (
            self.times(coefficients)
            if self.offset is None
            else self.times(coefficients) + self.offset
        )

    def transposed_times(self, per_row: Array) -> Array:
        if len(self.features) == 1:
            return floats(per_row @ self.features[0])
        return floats(per_row[:, None] @ self.features)[:, 0]

    def gram(self, per_row: Array) -> Array:
        size = self.features.shape[2]
        if len(self.features) == 1:
            return floats(per_row @ self._products).reshape(-1, size, size)
        return floats(self.features.mT * per_row[:, None] @ self.features)


@dataclass(frozen=True, eq=False)
class StackedMoments:
    """The fields of `Moments`."""

    rows: Indices
    weight: Array
    mean: Array
    squares: Array
    products: Array
    extras: Array

    def __getitem__(self, at: int) -> Moments:
        parts = self.mean[at], self.squares[at], self.products[at], self.extras[at]
        return Moments(int(self.rows[at]), float(self.weight[at]), *parts)

    @cached_property
    def sds(self) -> Array:
        return np.sqrt(self.squares / self.weight[:, None])

    @property
    def varies(self) -> Mask:
        """Whether all of a fit's columns do, and its outcome."""
        return np.asarray((self.sds > _CONSTANT * np.abs(self.mean)).all(axis=1))


@dataclass(frozen=True, eq=False)
class Batch:
    """Fit i has the rows `places[i, :counts[i]]` of the source, with the outcomes `y[i]`."""

    source: Rows
    places: Indices  # fits x rows, or one line for all
    counts: Indices
    y: Array
    repeats: Array | None = None  # how often each fit has each row, if not as the source has it

    @staticmethod
    def of_segments(source: Rows, segments: list[Indices]) -> "Batch":
        counts = np.array(list(map(len, segments)))
        steps = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        places = np.concatenate(segments)[(counts.cumsum() - counts)[:, None] + steps]
        return Batch(source, places, counts, source.outcome[places])

    @staticmethod
    def of_outcomes(source: Rows, y: Array) -> "Batch":
        return Batch(source, np.arange(len(source))[None], np.full(len(y), len(source)), y)

    @staticmethod
    def of_tallies(source: Rows, places: Indices, y: Array, repeats: Array) -> "Batch":
        """All fits have the same rows and outcomes, and differ in how often they have each."""
        places, y = np.broadcast_to(places, repeats.shape), np.broadcast_to(y, repeats.shape)
        return Batch(source, places, np.full(len(y), y.shape[1]), y, repeats)

    def rows(self, at: int) -> Rows:
        if self.repeats is not None:
            had = np.flatnonzero(self.repeats[at])
            own = self.source[self.places[at, had]]
            return replace(own, y=self.y[at, had], weights=self.repeats[at, had])
        places = self.places[at % len(self.places), : self.counts[at]]
        return replace(self.source[places], y=self.y[at, : self.counts[at]])

    def stacked(self, intercept: bool) -> tuple[Stack, StackedMoments]:
        source, places, count = self.source, self.places, len(self.y)
        is_real = np.arange(places.shape[1]) < self.counts[: len(places), None]
        weights = source.repeats[places] * is_real if self.repeats is None else self.repeats
        X = dense(source.X)[places]
        offset, trials, noise_sd = (
            None if own is None else own[places]
            for own in (source.offset, source.trials, source.noise_sd)
        )
        weight, targets = weights.sum(axis=1), self.y if offset is None else self.y - offset
        shares = weights / weight[:, None]
        mean, typical = (shares[:, None] @ X)[:, 0], np.vecdot(shares, targets)
        centred, gaps = X - mean[:, None], targets - typical[:, None]
        spread = np.vecdot(weighted := weights * gaps, gaps)
        extras = np.zeros((count, 4))
        extras[:, 1] = weight
        for at, own in enumerate((offset, trials, None if noise_sd is None else np.log(noise_sd))):
            extras[:, at] = extras[:, at] if own is None else np.vecdot(weights, own)

        def beside(columns: Array, outcome: Array) -> Array:
            return np.column_stack([np.broadcast_to(columns, (count, X.shape[2])), outcome])

        moments = StackedMoments(
            self.counts,
            np.broadcast_to(weight, count).copy(),
            beside(mean, typical),
            beside((weights[:, None] @ centred**2)[:, 0], spread),
            beside((weighted[:, None] @ centred)[:, 0], spread),
            extras,
        )
        # Arithmetic is several times faster if each column's rows lie together in memory.
        features = np.ones((len(places), intercept + X.shape[2], places.shape[1])).mT
        features[..., intercept:] = centred if intercept else X
        return Stack(features, self.y, weights, offset, trials, noise_sd), moments


class Priors(NamedTuple):
    """A Gaussian for each fit, with the intercept at that fit's column means."""

    mean: Array
    precision: Array
    log_normaliser: Array
    weak: Array  # 1 / sd for a slope whose prior is `Weak`, and else zero
    log_units: Array  # of the outcome, less that of the model whose prior was rescaled

    def at(self, coefficients: Array, fits: Indices | slice = slice(None)) -> tuple[Array, Array]:
        """Return the log density and its gradient."""
        gaps = self.mean[fits] - coefficients
        gradient = (self.precision[fits] @ gaps[..., None])[..., 0]
        return self.log_normaliser[fits] - np.vecdot(gaps, gradient) / 2, gradient

    @staticmethod
    def rescaled(
        spec: Specification, prior: Prior, of: Moments, moments: StackedMoments
    ) -> "Priors":
        """Rescale the default parts of `prior`, from the moments `of` one table to each fit's."""
        count, first, family = len(moments.rows), int(spec.intercept), spec.family
        columns, given = len(spec.columns), assign(spec)
        is_weak, units = np.zeros(prior.size, bool), np.ones(count)
        for _, own, kind in given.slopes:
            is_weak[own + first] = isinstance(kind, Weak)
        if family.scales_by_noise:
            units = floats([family.unit(moments[at], columns) for at in range(count)])
            units /= family.unit(of, columns)
        narrowing, mean = np.ones((count, prior.size)), np.tile(prior.mean, (count, 1))
        own_scale = moments.sds[:, :-1] / of.spread[:-1] / units[:, None]
        narrowing[:, is_weak] = own_scale[:, is_weak[first:]]
        if spec.implied_intercept is not None and family.is_additive:
            mean += np.outer(moments.mean[:, -1] - of.mean[-1], is_weak * spec.implied_intercept)
        template = prior.at(prior.start, prior.layout.shift)
        precision = template.precision.head * narrowing[:, None] * narrowing[..., None]
        weak = np.sqrt(precision.diagonal(0, 1, 2)) * is_weak
        if isinstance(given.named.get(INTERCEPT), IN_OWN_UNITS):  # it is on the value at zero
            lever = np.tile(np.eye(prior.size), (count, 1, 1))
            lever[:, 0, 1:] = prior.layout.shift - moments.mean[:, :-1]
            precision = lever.mT @ precision @ lever
            mean[:, 0] -= np.vecdot(lever[:, 0, 1:], mean[:, 1:])
        normaliser = template.value + np.log(narrowing).sum(axis=1) + prior.size * LOG_TWO_PI / 2
        return Priors(mean, precision, normaliser, weak, np.log(units))
