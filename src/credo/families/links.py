"""Links, and the moments of their inverses under a normal linear predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtr, ndtri, owens_t

from credo.arrays import Array, floats, slices
from credo.families import laws
from credo.families.laws import log_normal_density
from credo.linalg.quadrature import hermite

# Monahan and Stefanski's (1992) eight normal cdfs, whose sum is the logistic function to 2.1e-9.
_LOGISTIC_WEIGHTS = np.array([
    0.003246343272134, 0.051517477033972, 0.195077912673858, 0.315569823632818,
    0.274149576158423, 0.131076880695470, 0.027912418727972, 0.001449567805354,
])  # fmt: skip
_LOGISTIC_SLOPES = np.array([
    1.365340806296348, 1.059523971016916, 0.830791313765644, 0.650732166639391,
    0.508135425366489, 0.396313345166341, 0.308904252267995, 0.238212616409306,
])  # fmt: skip
_CACHED_ROWS = 1024  # whose eight terms fit in the processor's cache
_SERIES_TERMS = 80  # of Mehler's series; the last term holds what they leave


class Link(ABC):
    """Maps a mean outcome to the linear predictor a."""

    name: str
    words: str  # what the predictor is, with {} for the outcome's name
    ratio_words = ""  # what the exponential of a slope is a ratio of, if it is one
    law: laws.Law | None = None  # of which the inverse link is the cdf, if it is one

    @abstractmethod
    def inverse(self, a: Array) -> Array: ...

    @abstractmethod
    def forward(self, mean: Array) -> Array:
        """Return the link itself, which is infinite at and beyond the limits of the mean."""

    def log_chances(self, a: Array) -> tuple[Iterator[Array], Iterator[Array]]:
        """Yield log(mean) with its two derivatives in a, and the same for log(1 - mean)."""
        assert self.law
        return self.law.tail(a, -1.0), self.law.tail(a, 1.0)


class Identity(Link):
    name, words = "identity", "The expected {}"

    def inverse(self, a: Array) -> Array:
        return a

    def forward(self, mean: Array) -> Array:
        return mean

    def log_chances(self, a: Array) -> tuple[Iterator[Array], Iterator[Array]]:
        def of_line(log: Callable[[Array], Array], sign: float, zero: float) -> Iterator[Array]:
            yield log(sign * a)
            yield (slope := 1 / (a - zero))
            yield -slope * slope

        return of_line(np.log, 1.0, 0.0), of_line(np.log1p, -1.0, 1.0)


class Cloglog(Link):
    name, words = "cloglog", "The complementary log-log of the expected {}"
    ratio_words, law = "hazards", laws.Gumbel()

    def inverse(self, a: Array) -> Array:
        return floats(-np.expm1(-np.exp(a)))

    def forward(self, mean: Array) -> Array:
        return laws.Gumbel().quantile(mean)


class IntegrableLink(Link):
    """A link whose inverse has closed-form moments for a ~ N(mean, variance)."""

    @abstractmethod
    def log_derivative(self, a: Array) -> Array: ...

    @abstractmethod
    def average(self, mean: Array, variance: Array) -> Array: ...

    @abstractmethod
    def flattened(self, a: Array, variance: Array) -> Array:
        """Return the link of `average`."""

    @abstractmethod
    def variance(self, mean: Array, variance: Array) -> Array: ...

    @abstractmethod
    def covariance(self, mean: Array, covariance: Array) -> Array: ...


class Log(IntegrableLink):
    name, words, ratio_words = "log", "The log of the expected {}", "means"

    def log_chances(self, a: Array) -> tuple[Iterator[Array], Iterator[Array]]:
        def of_complement() -> Iterator[Array]:
            yield laws.log_one_minus_exp(a)
            yield -(odds := 1 / np.expm1(-a))
            yield -odds * (1 + odds)

        return iter([a, 1 + 0 * a, 0 * a]), of_complement()

    def flattened(self, a: Array, variance: Array) -> Array:
        return a + variance / 2

    def inverse(self, a: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(a)

    def forward(self, mean: Array) -> Array:
        with np.errstate(divide="ignore"):
            return floats(np.log(np.maximum(mean, 0.0)))

    def log_derivative(self, a: Array) -> Array:
        return a

    def average(self, mean: Array, variance: Array) -> Array:
        return self.inverse(mean + variance / 2)

    def variance(self, mean: Array, variance: Array) -> Array:
        return self.inverse(2 * (mean + variance)) * -np.expm1(-variance)

    def covariance(self, mean: Array, covariance: Array) -> Array:
        average = self.average(mean, covariance.diagonal())
        return floats(np.outer(average, average) * np.expm1(covariance))


def _mixture_of_few(
    mean: Array, variance: Array, weights: Array, slopes: Array
) -> tuple[Array, Array, Array]:
    far = mean * slopes[-1] < -25 * np.sqrt(1 + slopes[-1] ** 2 * variance)
    # Far out, every term is divided by the largest one's cdf, which would underflow.
    log_unit = np.zeros(mean.shape)
    if extreme := far.any():
        log_unit[far] = log_ndtr(mean[far] / np.sqrt(slopes[-1] ** -2 + variance[far]))
    rate = 1 / np.sqrt(np.add.outer(slopes**-2, variance))
    z = rate * mean
    each = np.exp(log_ndtr(z) - log_unit) if extreme else ndtr(z)
    term = rate * np.exp(log_normal_density(z) - log_unit)
    total = weights.dot(each)
    first = weights.dot(term) / total
    return np.log(total) + log_unit, first, first**2 + weights.dot(term * rate * z) / total


def _probit_mixture(
    mean: Array, variance: Array, weights: Array, slopes: Array
) -> tuple[Array, Array, Array]:
    """The log of a weighted sum of averaged normal cdfs, its gradient and its curvature."""
    if mean.ndim == 1 and mean.shape == variance.shape and len(mean) <= _CACHED_ROWS:
        return _mixture_of_few(mean, variance, weights, slopes)
    means, variances = (part.ravel() for part in np.broadcast_arrays(mean, variance))
    result = np.empty((3, len(means)))
    for at in slices(len(means), _CACHED_ROWS):
        result[:, at] = _mixture_of_few(means[at], variances[at], weights, slopes)
    value, gradient, curvature = result.reshape(3, *mean.shape)
    return value, gradient, curvature


class Sigmoid(IntegrableLink):
    """A link whose inverse is the cdf of a symmetric distribution."""

    def flattened(self, a: Array, variance: Array) -> Array:
        lesser = np.maximum(self.average(-np.abs(a), variance), np.finfo(float).tiny)
        return floats(np.copysign(self.forward(lesser), a))

    @abstractmethod
    def log_average(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """The log of `average`, its derivative in the mean and its negative second derivative."""

    def average(self, mean: Array, variance: Array) -> Array:
        lesser = np.exp(self.log_average(-np.abs(mean), variance)[0])
        return np.where(mean > 0, 1 - lesser, lesser)

    @abstractmethod
    def _mean_product(self, mean: Array, variance: Array) -> Array:
        """The mean of g(a) g(-a)."""

    def variance(self, mean: Array, variance: Array) -> Array:
        mean = -np.abs(mean)
        average = self.average(mean, variance)
        result = np.maximum(average * (1 - average) - self._mean_product(mean, variance), 0.0)
        narrow = variance < 1  # where that difference cancels, and quadrature is exact
        points, weights = hermite(24)
        values = self.inverse(mean[narrow, None] + np.sqrt(variance[narrow, None]) * points)
        result[narrow] = (values - (values @ weights)[:, None]) ** 2 @ weights
        return floats(result)

    def covariance(self, mean: Array, covariance: Array) -> Array:
        """Mehler's series in the correlation, with the variance it leaves in one last term."""
        variance = covariance.diagonal()
        sd = np.sqrt(variance)
        correlation = covariance / np.maximum(np.outer(sd, sd), np.finfo(float).tiny)
        z, step = np.linspace(-10, 10, 2001, retstep=True)
        weighted = self.inverse(mean[:, None] + sd[:, None] * z) * np.exp(log_normal_density(z))
        previous, polynomial = np.zeros_like(z), np.ones_like(z)
        total, power = np.zeros_like(covariance), np.ones_like(covariance)
        for order in range(1, _SERIES_TERMS):
            following = (z * polynomial - np.sqrt(order - 1) * previous) / np.sqrt(order)
            previous, polynomial = polynomial, following
            coefficient = weighted @ polynomial * step
            power *= correlation
            total += power * np.outer(coefficient, coefficient)
        rest = np.sqrt(np.maximum(self.variance(mean, variance) - total.diagonal(), 0.0))
        return floats(total + power * correlation**2 * np.outer(rest, rest))


class Logit(Sigmoid):
    name, words = "logit", "The log odds of the expected {}"
    ratio_words, law = "odds", laws.Logistic()

    def inverse(self, a: Array) -> Array:
        return floats(expit(a))

    def forward(self, mean: Array) -> Array:
        return floats(logit(np.clip(mean, 0, 1)))

    def log_derivative(self, a: Array) -> Array:
        return floats(-np.abs(a) - 2 * np.log1p(np.exp(-np.abs(a))))

    def log_average(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        # g(a) = exp(a) g(-a) maps the far tail, where the mixture has no relative accuracy, inward.
        far = mean < -variance / 2
        value, gradient, curvature = _probit_mixture(
            np.where(far, -mean - variance, mean), variance, _LOGISTIC_WEIGHTS, _LOGISTIC_SLOPES
        )
        return value + far * (mean + variance / 2), np.where(far, 1 - gradient, gradient), curvature

    def average(self, mean: Array, variance: Array) -> Array:
        if variance.max(initial=0) > 0.02:
            return super().average(mean, variance)
        points, weights = hermite(5)  # as accurate here, and five times faster
        return self.inverse(mean[..., None] + np.sqrt(variance)[..., None] * points) @ weights

    def _mean_product(self, mean: Array, variance: Array) -> Array:
        value, gradient, _ = self.log_average(mean, variance)
        return floats(np.exp(value) * gradient)


class Probit(Sigmoid):
    name, words, law = "probit", "The normal score of the expected {}", laws.Normal()

    def inverse(self, a: Array) -> Array:
        return floats(ndtr(a))

    def forward(self, mean: Array) -> Array:
        return floats(ndtri(np.clip(mean, 0, 1)))

    def log_derivative(self, a: Array) -> Array:
        return log_normal_density(a)

    def log_average(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        return _probit_mixture(mean, variance, np.ones(1), np.ones(1))

    def _mean_product(self, mean: Array, variance: Array) -> Array:
        return floats(2 * owens_t(mean / np.sqrt(1 + variance), 1 / np.sqrt(1 + 2 * variance)))


FOR_PROBABILITIES = (Logit(), Probit(), Cloglog(), Log(), Identity())


def probit_shortcut(mean: Array, variance: Array) -> Array:
    """The predictor whose logistic function is near the average, in closed form."""
    return floats(mean / np.sqrt(1 + np.pi * variance / 8))
