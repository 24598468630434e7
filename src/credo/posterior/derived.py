"""Quantities that are not linear in the coefficients, summarised like those that are."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from credo.arrays import Array, Indices, floats
from credo.errors import listing
from credo.families.links import Log
from credo.posterior.coefficients import Coefficients
from credo.posterior.far_tail import exponential_moments, moments_of_draws, warn_if_infinite
from credo.posterior.mixture import mixture_moments
from credo.posterior.posterior import Posterior

_DRAWS_A_DIMENSION = 16  # that matching and stratifying need
_FEWEST_PLAIN = 4096  # draws, which give a 95% limit to about 0.04 sd


class Quantities(Protocol):
    """What a summary needs of a vector of them. Every `Distribution` has it."""

    def mean(self) -> Array: ...

    def std(self) -> Array: ...

    def ppf(self, q: ArrayLike) -> Array: ...

    def sf(self, x: ArrayLike) -> Array: ...


class JointDraws(NamedTuple):
    components: Indices
    values: Array  # coefficients x draws
    parameters: Array  # draws x the logs of the family's own
    white: Array | None = None  # the normals behind them, if these have their exact moments

    @staticmethod
    def plain(posterior: Posterior, count: int, random: np.random.Generator) -> "JointDraws":
        components, values, noise = posterior.draw(count, random)
        logs = posterior.parameters[components]
        logs = logs + np.log(noise / posterior.noise[components])[:, None]
        return JointDraws(components, values, logs)

    @staticmethod
    def even(posterior: Posterior, count: int, fewest: int = _FEWEST_PLAIN) -> "JointDraws":
        """About so many fixed draws, arranged to have little noise."""
        size, random = (
            posterior.covariances.white_size(posterior.means.shape[1]),
            np.random.default_rng(0),
        )
        if posterior.draws:
            kept = posterior.draws.thinned(2 * max(count, _FEWEST_PLAIN))
            return JointDraws(kept.components, kept.values, posterior.parameters[kept.components])
        matched = count >= _DRAWS_A_DIMENSION * size
        pairs = (count if matched else max(count, fewest)) // 2
        places = (np.arange(pairs) + 0.5) / pairs
        components = np.tile(np.searchsorted(np.cumsum(posterior.weights)[:-1], places), 2)
        half = random.standard_normal((size, pairs))
        if matched:
            half = np.linalg.inv(np.linalg.cholesky(half @ half.T / pairs)) @ half
        white, factors = np.hstack([half, -half]), np.tile(posterior.tail_factors(pairs, random), 2)
        logs = posterior.parameters[components] + np.log(factors)[:, None]
        values = posterior.unwhiten(components, white * factors)
        return JointDraws(components, values, logs, white if matched else None)


class Drawn:
    """Quantities that are known by a row of draws each."""

    def __init__(self, values: Array, white: Array | None, bounded: bool) -> None:
        count, order = values.shape[1], values.argsort(axis=1)
        even = np.full(count, 1 / count)
        weights = np.broadcast_to(even, values.shape)
        if white is not None:
            weights = np.array([self._stratified(row, white) for row in values])
        self._values, self._weights = (np.take_along_axis(v, order, 1) for v in (values, weights))
        self._moments = moments_of_draws(values, even, bounded)
        warn_if_infinite(self._moments[0], "an average or an effect")

    @staticmethod
    def _stratified(values: Array, white: Array) -> Array:
        """A quantity's linear part is exactly normal, so each draw takes the mass nearest to it."""
        count = len(values)
        with np.errstate(over="ignore", invalid="ignore"):
            slopes, variance = white @ (values - values.mean()) / count, values.var()
            if not slopes @ slopes > 0.6 * variance:
                return np.full(count, 1 / count)
        scores = slopes @ white / np.sqrt(slopes @ slopes)
        order, weights = scores.argsort(), np.empty(count)
        edges = ndtr((scores[order][1:] + scores[order][:-1]) / 2)
        weights[order] = np.diff(edges, prepend=0.0, append=1.0)
        return weights

    def mean(self) -> Array:
        return floats(self._moments[0])

    def std(self) -> Array:
        return floats(np.sqrt(self._moments[1]))

    def ppf(self, q: ArrayLike) -> Array:
        """`q` is a column."""
        cdfs = self._weights.cumsum(axis=1) - self._weights / 2
        pairs = zip(cdfs, self._values, strict=True)
        return np.column_stack([np.interp(floats(q).ravel(), *pair) for pair in pairs])

    def sf(self, x: ArrayLike) -> Array:
        above = (self._weights * (self._values > floats(x))).sum(axis=1)
        return floats(np.minimum(above, 1.0))


class Exponentiated:
    def __init__(self, logs: Coefficients, heavy_tails: bool) -> None:
        """With `heavy_tails`, as Student's t has, the moments stop at 4.5 normal scores."""
        self._logs, self._exp = logs, Log().inverse
        if heavy_tails:
            scores = np.linspace(-4.5, 4.5, 61)
            weights, values = np.exp(-(scores**2) / 2), self.ppf(ndtr(scores)[:, None]).T
            self._moments = moments_of_draws(values, weights / weights.sum(), bounded=False)
        else:
            by_component = exponential_moments(logs, logs._whole)
            self._moments = np.array(mixture_moments(logs._weights, *by_component))
        names = np.array(logs.names)[np.isinf(self._moments[0])]
        warn_if_infinite(
            self._moments[0], f"the ratio for {listing(names)}" if any(names) else "a ratio"
        )

    def mean(self) -> Array:
        return floats(self._moments[0])

    def std(self) -> Array:
        return floats(np.sqrt(self._moments[1]))

    def ppf(self, q: ArrayLike) -> Array:
        return self._exp(self._logs.ppf(q))

    def sf(self, x: ArrayLike) -> Array:
        return self._logs.sf(Log().forward(floats(x)))
