"""The covariance Σ of a subject's noise over visits, as in `repeated(visit | id)`.

It has hyperparameters, as a term does, but no coefficients: the noise is integrated out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import gammaln, multigammaln

from credo.arrays import BLOCK_ELEMENTS, Array, floats, slices
from credo.linalg.factorisation import diagonals
from credo.linalg.roots import invert_lower
from credo.priors.hyperpriors import Hyperparameter, PartialCorrelation, log_density
from credo.terms.base import NOISE, TEXTS, stored

UNSTRUCTURED = "unstructured"
_STRONGEST = 0.995  # of a first guess at a correlation
_BELOW_ONE = 1 - 1e-15  # far in a tail, tanh rounds to 1, which would leave no variance


@stored("repeated", visits=TEXTS, structure="text", equal_sd="boolean")
@dataclass(frozen=True)
class Repeated:
    """What the formula says about Σ."""

    visits: tuple[str, ...]  # in order
    structure: str = UNSTRUCTURED
    equal_sd: bool = False

    @property
    def sd_names(self) -> list[str]:
        return [NOISE] if self.equal_sd else [f"{NOISE}[{visit}]" for visit in self.visits]

    def prior(
        self, given: Mapping[str, Any], unit: float
    ) -> tuple["Covariance", list[Hyperparameter]]:
        """Return Σ as a function of θ, and its hyperparameters: the sds, then the correlations."""
        size = len(self.visits)
        own = STRUCTURES[self.structure](self, unit / 2 * np.eye(size), np.zeros(size))
        sds = [Hyperparameter.of_sd(name, given, unit) for name in self.sd_names]
        uniform = PartialCorrelation(1.0)
        found = sds + [Hyperparameter(name, uniform, 0.0) for name in own.correlation_names]
        return own, own.starting(found)


@dataclass(frozen=True, eq=False)
class Covariance(ABC):
    """Σ as a function of its own part of θ, which may be a stack of values.

    Unless a subclass says otherwise, θ is the logs of the sds and then the correlations' artanh.
    """

    repeated: Repeated
    guess: Array  # the lower Cholesky factor of a first estimate of Σ
    counts: Array  # roughly the degrees of freedom of each visit's variance

    is_ordered: ClassVar[bool] = True  # whether the order of the visits matters to it
    prior_words: ClassVar[str] = "their possible values"  # over which the correlations are uniform

    @property
    @abstractmethod
    def correlation_names(self) -> list[str]: ...

    @abstractmethod
    def at(self, theta: Array) -> Array:
        """Return Σ."""

    @abstractmethod
    def _correlations(self, theta: Array) -> Array:
        """Return those of the summary, along the last axis."""

    @abstractmethod
    def _start(self) -> Array:
        """Return the value of θ whose Σ is near the `guess`."""

    @cached_property
    def size(self) -> int:
        return len(self.repeated.sd_names) + len(self.correlation_names)

    def starting(self, hyperparameters: Sequence[Hyperparameter]) -> list[Hyperparameter]:
        pairs = zip(hyperparameters, self._start().tolist(), strict=False)
        return [*(replace(own, start=at) for own, at in pairs), *hyperparameters[self.size :]]

    def sds(self, theta: Array) -> Array:
        return np.exp(theta[..., : len(self.repeated.sd_names)])

    def reported(self, theta: Array) -> dict[str, Array]:
        values = np.concatenate([self.sds(theta), self._correlations(theta)], axis=-1)
        return dict(zip(self.repeated.sd_names + self.correlation_names, values.T, strict=True))

    def log_prior(self, theta: Array, hyperparameters: Sequence[Hyperparameter]) -> Array:
        pairs = zip(hyperparameters, theta.T, strict=False)
        return floats(sum(log_density(own.prior, values) for own, values in pairs))

    @abstractmethod
    def inverse_root(self, theta: Array) -> Array:
        """Return the lower triangular T with TᵀT = Σ⁻¹."""

    def rough_likelihood(self, centre: Array) -> Callable[[Array], Array]:
        """Return the log likelihood of subjects who only drop out, if it peaks at this θ.

        It is that of regressing each visit on the earlier ones (Anderson, 1957).
        """
        root = floats(np.linalg.cholesky(self.at(centre)))

        def of_part(theta: Array) -> Array:
            relative = self.inverse_root(theta) @ root
            squares = np.einsum("...ab,...ab->...a", relative, relative)
            return floats((np.log(diagonals(relative)) - squares / 2) @ self.counts)

        step = 4 * BLOCK_ELEMENTS // root.size
        return lambda theta: np.concatenate([of_part(theta[at]) for at in slices(len(theta), step)])

    def natural_coordinates(self, theta: Array, typical: Array) -> Array:
        """The log likelihood is a parabola in the reciprocals of the sds, apart from their logs."""
        count = len(self.repeated.sd_names)
        return np.hstack([np.exp(typical[:count] - theta[:, :count]), theta[:, count:]])


_STORED = {"repeated": "repeated", "guess": "matrix", "counts": "vector"}


@stored("unstructured", **_STORED)
@dataclass(frozen=True, eq=False)
class Unstructured(Covariance):
    """Any Σ. Under the prior, each single correlation is uniform from -1 to 1.

    That is how an inverse Wishart with k + 1 degrees of freedom correlates k visits (Barnard,
    McCulloch and Meng, 2000). A prior that is uniform over whole matrices would not do: with many
    visits it all but rules out high correlations, and then makes the sds too small.

    θ holds a lower triangular A, with its diagonal as logs, such that T = A × `guess`⁻¹. As in
    Bartlett's decomposition, the posterior makes those entries nearly independent.
    """

    is_ordered, prior_words = False, "-1 to 1, each by itself"

    @cached_property
    def correlation_names(self) -> list[str]:
        return [f"cor({a},{b})" for a, b in combinations(self.repeated.visits, 2)]

    @cached_property
    def _pairs(self) -> tuple[Any, Any]:
        return np.triu_indices(len(self.guess), 1)[::-1]

    def _relative(self, theta: Array) -> Array:
        size = len(self.guess)
        found = np.zeros((*theta.shape[:-1], size, size))
        found[..., range(size), range(size)] = np.exp(-theta[..., :size])
        found[..., *self._pairs] = theta[..., size:]
        return found

    def _root(self, theta: Array) -> Array:
        return floats(self.guess @ invert_lower(self._relative(theta)))

    def at(self, theta: Array) -> Array:
        return floats((root := self._root(theta)) @ root.mT)

    def inverse_root(self, theta: Array) -> Array:
        return floats(self._relative(theta) @ invert_lower(self.guess))

    def sds(self, theta: Array) -> Array:
        return floats(np.sqrt(np.vecdot(root := self._root(theta), root)))

    def _correlations(self, theta: Array) -> Array:
        (rows, columns), sds = self._pairs, np.sqrt(diagonals(matrix := self.at(theta)))
        return floats(matrix[..., rows, columns] / (sds[..., rows] * sds[..., columns]))

    def _start(self) -> Array:
        return np.zeros(self.size)

    def log_prior(self, theta: Array, hyperparameters: Sequence[Hyperparameter]) -> Array:
        """The prior of the sds and the correlations, times the Jacobians that lead through Σ, Σ⁻¹
        and T to θ (Muirhead, 1982, section 2.1).
        """
        size, logs = len(self.guess), np.log(self.sds(theta))
        places, of_guess = np.arange(1, size + 1), np.log(self.guess.diagonal())
        own, half = (
            theta[..., :size] + of_guess,
            (size + 1) / 2,
        )  # the logs of Σ's Cholesky diagonal
        jacobian = own @ (2 * size + 1 - places) - of_guess @ (size - places)
        jacobian -= (size + 1) * logs.sum(axis=-1)
        # With |R| and the diagonal of R⁻¹, the density is |R|^-(k + 1) Π (R⁻¹)ⱼⱼ^-(k + 1)/2.
        inverse = np.log((self.inverse_root(theta) ** 2).sum(axis=-2)) + 2 * logs
        of_correlations = -half * (4 * (own - logs) + inverse).sum(axis=-1)
        constant = size * gammaln(half) - multigammaln(half, size)
        return floats(
            super().log_prior(logs, hyperparameters) + jacobian + of_correlations + constant
        )


@dataclass(frozen=True, eq=False)
class _Stationary(Covariance):
    """The correlation of two visits depends only on how many visits apart they are."""

    @abstractmethod
    def _partials(self, own: Array) -> Array:
        """Return the partial autocorrelations at the lags 1, 2, and so on, from their part of θ."""

    @abstractmethod
    def _from_lags(self, lags: Array) -> Array:
        """Return their part of θ, from rough correlations at the lags 1, 2, and so on."""

    def _regressions(self, theta: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each visit's slopes on the earlier ones, the latest first, and the variance that is
        left. This is the recursion of Durbin and Levinson, for sds of 1.
        """
        partials = np.moveaxis(self._partials(theta[..., len(self.repeated.sd_names) :]), -1, 0)
        partials = partials * _BELOW_ONE
        slopes, variance = partials[:0], np.ones(partials.shape[1:])
        yield slopes, variance
        for partial in partials:
            slopes = np.concatenate([slopes - partial * slopes[::-1], [partial]])
            yield slopes, (variance := variance * (1 - partial**2))

    def _by_lag(self, theta: Array) -> Array:
        found = np.ones((len(self.guess), *theta.shape[:-1]))
        for lag, (slopes, _) in islice(enumerate(self._regressions(theta)), 1, None):
            found[lag] = (slopes * found[lag - 1 :: -1]).sum(axis=0)
        return np.moveaxis(found, 0, -1)

    def at(self, theta: Array) -> Array:
        sds, steps = self.sds(theta), np.arange(len(self.guess))
        correlations = self._by_lag(theta)[..., np.abs(steps[:, None] - steps)]
        return floats(correlations * sds[..., None] * sds[..., None, :])

    def inverse_root(self, theta: Array) -> Array:
        found = np.zeros((*theta.shape[:-1], *self.guess.shape))
        for at, (slopes, variance) in enumerate(self._regressions(theta)):
            found[..., at, at] = own = variance**-0.5
            found[..., at, :at] = np.moveaxis(slopes[::-1] * -own, 0, -1)
        found /= self.sds(theta)[..., None, :]
        return found

    def _correlations(self, theta: Array) -> Array:
        return self._by_lag(theta)[..., 1 : 1 + len(self.correlation_names)]

    def _start(self) -> Array:
        sds = np.linalg.norm(self.guess, axis=1)
        correlations = self.guess @ self.guess.T / np.outer(sds, sds)
        lags = floats([correlations.diagonal(lag).mean() for lag in range(1, len(sds))])
        sds = np.sqrt([np.mean(sds**2)]) if self.repeated.equal_sd else sds
        return np.append(np.log(sds), self._from_lags(np.clip(lags, -_STRONGEST, _STRONGEST)))


@stored("visits_ar1", **_STORED)
@dataclass(frozen=True, eq=False)
class Autoregressive(_Stationary):
    """The correlation is ρ to the power of the lag."""

    correlation_names: ClassVar[list[str]] = ["cor(lag 1)"]

    def _partials(self, own: Array) -> Array:
        return floats(np.tanh(own) * np.eye(len(self.guess) - 1)[0])

    def _from_lags(self, lags: Array) -> Array:
        return np.arctanh(lags[:1])


@stored("exchangeable", **_STORED)
@dataclass(frozen=True, eq=False)
class Exchangeable(_Stationary):
    """One correlation for all pairs of k visits, with a uniform prior from -1 / (k - 1) to 1."""

    correlation_names: ClassVar[list[str]] = ["cor(any two visits)"]
    is_ordered = False

    def _partials(self, own: Array) -> Array:
        size = len(self.guess)
        correlation = (size * (1 + np.tanh(own)) / 2 - 1) / (size - 1)
        return floats(correlation / (1 + np.arange(size - 1) * correlation))

    def _from_lags(self, lags: Array) -> Array:
        size = len(self.guess)
        return np.arctanh([2 * ((size - 1) * max(lags.mean(), 0) + 1) / size - 1])


@stored("toeplitz", **_STORED)
@dataclass(frozen=True, eq=False)
class Toeplitz(_Stationary):
    """A correlation for each lag. θ has the partial autocorrelations, which have uniform priors."""

    prior_words = "each partial autocorrelation"

    @cached_property
    def correlation_names(self) -> list[str]:
        return [f"cor(lag {lag})" for lag in range(1, len(self.guess))]

    def _partials(self, own: Array) -> Array:
        return np.tanh(own)

    def _from_lags(self, lags: Array) -> Array:
        """Those of the correlations, once they are drawn toward zero until they are possible."""
        while np.linalg.eigvalsh(matrix := toeplitz(np.append(1, lags)))[0] < 1e-3:
            lags = lags * 0.99
        inverse = invert_lower(floats(np.linalg.cholesky(matrix)))
        return np.arctanh(-inverse[1:, 0] / inverse.diagonal()[1:])


STRUCTURES: dict[str, type[Covariance]] = {
    UNSTRUCTURED: Unstructured,
    "ar1": Autoregressive,
    "toeplitz": Toeplitz,
    "exchangeable": Exchangeable,
}
