"""All terms together: a Gaussian prior for each value of the hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from credo.arrays import Array, Mask, Matrix, floats
from credo.linalg.pattern import Planner
from credo.linalg.precision import Bordered, Dense, Precision
from credo.linalg.quadratic import Normalised, Quadratic
from credo.linalg.sparse import SparseBordered
from credo.priors.hyperpriors import (
    POWER,
    Hyperparameter,
    PartialCorrelation,
    log_density,
    tweedie_power,
)
from credo.rows.layout import Layout
from credo.terms.base import NOISE, TermPrior, Theta
from credo.terms.field import FieldPrior
from credo.terms.heavy_tailed import HeavyTailed
from credo.terms.repeated import Covariance
from credo.terms.slopes import Uniform

Kind = TypeVar("Kind", bound=TermPrior)


@dataclass(frozen=True, eq=False)
class Prior:
    """A vector of scales starts with the family's own parameters. A matrix has one in each row."""

    layout: Layout  # its shift is where the intercept's prior applies
    mean: Array
    terms: tuple[TermPrior, ...]
    hyperparameters: tuple[Hyperparameter, ...] = ()
    parameters: int = 0  # how many of the hyperparameters are the family's
    noise_sd: float | None = None  # if it is known; 1 for the families without noise
    residuals: Covariance | None = None  # of repeated measures, whose hyperparameters come first

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def start(self) -> Array:
        return np.array([scale.start for scale in self.hyperparameters])

    @cached_property
    def position(self) -> dict[str, int]:
        return {scale.name: at for at, scale in enumerate(self.hyperparameters)}

    def named(self, theta: Array) -> Theta:
        return dict(zip(self.position, theta.T, strict=True))

    def over_visits(self, theta: Array) -> Array:
        """Return the covariance of a subject's noise."""
        assert self.residuals
        return self.residuals.at(theta[..., : self.residuals.size])

    @property
    def _of_residuals(self) -> int:
        return self.residuals.size if self.residuals else 0

    def terms_of(self, kind: type[Kind]) -> list[Kind]:
        return [term for term in self.terms if isinstance(term, kind)]

    @property
    def fields(self) -> list[FieldPrior]:
        """The series and maps."""
        return [term for term in self.terms if isinstance(term, FieldPrior)]

    def where(self, test: Callable[[TermPrior], object]) -> Mask:
        """Which coefficients belong to a term that passes the test."""
        mask = np.zeros(self.size, bool)
        for term in filter(test, self.terms):
            mask[term.at] = True
        return mask

    @cached_property
    def flat(self) -> Mask:
        return self.where(lambda term: isinstance(term, Uniform))

    @cached_property
    def is_sd(self) -> Mask:
        """Which hyperparameters are logs of sds or the like, which the data may leave near zero."""
        others = (
            isinstance(own.prior, PartialCorrelation) or own.is_precision
            for own in self.hyperparameters
        )
        return ~np.fromiter(others, bool)

    @cached_property
    def heavy_tailed(self) -> HeavyTailed | None:
        """The term that is not Gaussian given the hyperparameters, if there is one."""
        return next((term for term in self.terms if isinstance(term, HeavyTailed)), None)

    @property
    def is_peaked(self) -> bool:
        """Whether that term has too sharp a peak for samplers that assume a smooth density."""
        return self.heavy_tailed is not None and not self.heavy_tailed.smooth

    @cached_property
    def dense_size(self) -> int:
        """How many coefficients have a dense covariance: all but the tail of effects."""
        if self.layout.is_sparse:
            return self.layout.width * self.layout.predictors
        return self.size - len(self.terms[-1].at) * bool(self.terms[-1].block_size)

    @property
    def is_dense(self) -> bool:
        return self.dense_size == self.size

    def layout_near(self, layout: Layout) -> Layout:
        """That layout, unless the intercept needs a site, and so must be a coefficient itself."""
        places = self.heavy_tailed.at if self.heavy_tailed else ()
        if any(at in places for at, *_ in self.layout.anchors):
            return self.layout
        return replace(layout, is_sparse=True) if self.layout.is_sparse else layout

    def without_parameters(self) -> "Prior":
        return replace(self, hyperparameters=self.hyperparameters[self.parameters :], parameters=0)

    def noise_at(self, theta: Array) -> Array:
        if self.noise_sd is not None:
            return np.full(theta.shape[:-1], self.noise_sd)
        return floats(np.exp(theta[..., self.position[NOISE]]))

    def noise_of_rows(self, noise: Array, own: Array | None) -> Array:
        """Return sds by row and by `noise`. The rows' `own` replace a known one, or multiply it."""
        if own is None:
            return noise[None, :]
        return own[:, None] * (noise if self.noise_sd is None else 1.0)

    def sd_at(self, theta: Array) -> Array:
        """Each named coefficient's sd; for ARD, the widest that it can be."""
        sds = np.full(self.size, np.inf)
        for term in self.terms:
            sds[term.at] = term.sds(self.named(theta))
        return sds

    def reported(self, theta: Array) -> dict[str, Array]:
        """The summary's rows after the coefficients, as functions of the hyperparameters."""
        named = self.named(theta)
        own = {
            scale.name: scale.value(named[scale.name])
            for scale in self.hyperparameters[: self.parameters]
        }
        own |= self.residuals.reported(theta[..., : self._of_residuals]) if self.residuals else {}
        return own | {name: v for term in self.terms for name, v in term.reported(named).items()}

    def natural_coordinates(self, theta: Array, typical: Array) -> Array:
        """Return θ as coordinates in which the log likelihood is nearly a parabola.

        A likelihood levels off as an sd nears zero, and follows its log where it is large.
        """
        named, units = self.named(theta), self.named(np.exp(typical))
        found = {}
        first = self._of_residuals
        for own in self.hyperparameters[first:]:
            value, unit = named[own.name], units[own.name]
            if isinstance(own.prior, PartialCorrelation):
                found[own.name] = np.tanh(value)
            else:
                ratio = unit / 2 / np.exp(value) if own.is_precision else np.exp(value) / unit
                found[own.name] = np.arcsinh(ratio)
        for term in self.terms:
            found |= term.natural_coordinates(named, units)
        own_part = (
            [self.residuals.natural_coordinates(theta[:, :first], typical)]
            if self.residuals
            else []
        )
        return np.column_stack([*own_part, *found.values()])

    def rough_density(self, theta: Array, posterior: Normalised) -> Callable[[Array], Array]:
        """Return a cheap guess at log p(y, θ) for a stack of values, from the posterior at one."""
        parts = [
            term.rough_likelihood(
                self.named(theta),
                posterior.mean[term.at],
                posterior.factorisation.selected_inverse(*term.pattern),
            )
            for term in self.terms
            if term.latent
        ]
        first = self._of_residuals
        of_noise = self.residuals.rough_likelihood(theta[:first]) if self.residuals else None

        def rough(at: Array) -> Array:
            total = self.log_hyperprior(at) + sum(part(self.named(at)) for part in parts)
            return floats(total + (of_noise(at[:, :first]) if of_noise else 0.0))

        return rough

    def log_hyperprior(self, theta: Array) -> Array:
        total, first = np.zeros(theta.shape[:-1]), self._of_residuals
        if self.residuals:
            total += self.residuals.log_prior(theta[..., :first], self.hyperparameters)
        for scale, values in zip(self.hyperparameters[first:], theta.T[first:], strict=True):
            # The integral runs over the scale itself, which the data pin down apart from the noise.
            unit = np.log(self.noise_at(theta)) if scale.per_noise else 0.0
            if scale.per_power:
                unit = scale.per_power * (2 - tweedie_power(self.named(theta)[POWER]))
            total += log_density(scale.prior, values - unit)
        return total

    def _levers(self, shift: Array) -> list[tuple[int, Array]]:
        """Each intercept that has a prior, and what the slopes add to it if it is at `shift`."""
        levers, anchors = [], self.layout.anchors if shift is not self.layout.shift else []
        for intercept, slopes, own in anchors:
            lever = np.zeros(self.dense_size)
            lever[slopes] = (self.layout.shift - shift)[own]
            levers += [(intercept, lever)] if lever.any() and not self.flat[intercept] else []
        return levers

    @cached_property
    def _tail_terms(self) -> list[TermPrior]:
        return [t for t in self.terms if self.layout.is_sparse and t.at[0] >= self.dense_size]

    @cached_property
    def _numbered_tail(self) -> Matrix:
        """Holds one more than each entry's number, among those of all the tail's terms."""
        places = np.hstack([term.pattern for term in self._tail_terms]) - self.dense_size
        size = self.size - self.dense_size
        return sparse.csr_array((1 + np.arange(places.shape[1]), tuple(places)), (size, size))

    @cached_property
    def planner(self) -> Planner:
        return Planner(self._numbered_tail.sign())

    def _sparse_tail(self, head: Array, theta: Theta) -> Precision:
        entries, own = (
            np.concatenate([t.entries(theta) for t in self._tail_terms]),
            self._numbered_tail,
        )
        tail = sparse.csr_array((entries[own.data - 1], own.indices, own.indptr), own.shape)
        return SparseBordered(head, tail, np.zeros((own.shape[0], len(head))), self.planner)

    def at(self, theta: Array, shift: Array) -> Quadratic:
        """The log density given the hyperparameters, for the intercept taken at `shift`."""
        named, stack = self.named(theta), theta.shape[:-1]
        head = np.zeros((*stack, self.dense_size, self.dense_size))
        precision: Precision = Dense(head)
        if self.layout.is_sparse:
            precision = self._sparse_tail(head, named)
        for term in self.terms[: len(self.terms) - len(self._tail_terms)]:
            if term is self.terms[-1] and (size := term.block_size):
                entries = term.entries(named)
                precision = Bordered(head, entries.reshape(*entries.shape[:-1], -1, size, size))
            else:
                head[..., *term.pattern] = term.entries(named)
        for at, lever in self._levers(shift):
            own = slice(
                min(at, lever.nonzero()[0][0]), self.layout.width * (at // self.layout.width + 1)
            )
            head[..., own, own] += head[..., own, at, None] * lever[own]
            head[..., own, own] += lever[own, None] * head[..., None, at, own]
        value = sum(term.log_normaliser(named) for term in self.terms)
        point = self.layout.move_coefficients(self.mean, shift)
        return Quadratic(point, value, np.zeros(self.size), precision)

    def expectation(
        self, posterior: Normalised, shift: Array
    ) -> tuple[Callable[[Array], Array], Callable[[Array], float]]:
        """E log p(w | θ) and tr(Q(θ) S) as functions of θ, for w from this posterior N(m, S)."""
        gaps = (
            replace(self.layout, shift=shift).move_coefficients(posterior.mean, self.layout.shift)
            - self.mean
        )
        covariances = [
            posterior.factorisation.selected_inverse(*term.pattern) for term in self.terms
        ]
        for at, lever in self._levers(shift):
            sums = np.zeros(self.size)
            sums[: len(lever)], sums[at] = lever, 1.0
            moved = posterior.factorisation.solve(sums)
            moved[at] = sums @ moved
            for (rows, columns), covariance in zip(
                (t.pattern for t in self.terms), covariances, strict=True
            ):
                covariance[rows == at] = moved[columns[rows == at]]
                covariance[columns == at] = moved[rows[columns == at]]
        pairs = list(zip(self.terms, covariances, strict=True))

        def expected(theta: Array) -> Array:
            named, total = self.named(theta), np.zeros(len(theta))
            for term, covariance in pairs:
                squares = covariance + gaps[term.pattern[0]] * gaps[term.pattern[1]]
                total += term.log_normaliser(named) - term.entries(named) @ squares / 2
            return total

        return expected, lambda theta: sum(
            float(t.entries(self.named(theta)) @ c) for t, c in pairs
        )
