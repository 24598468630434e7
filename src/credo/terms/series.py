"""Series in time: ar1(t) and rw(t), perhaps with one for each level of `by`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import log
from typing import Any, Self

import numpy as np
from scipy import sparse

from credo.arrays import LOG_TWO_PI, Array, Indices, Matrix, floats
from credo.errors import CredoError
from credo.linalg.extension import Extension
from credo.priors.hyperpriors import Hyperparameter, PartialCorrelation
from credo.rows.groups import Grouping
from credo.rows.variable import Chunks, Measure
from credo.terms.base import TEXTS, Call, Steps, TermPrior, Theta, numbered, stored
from credo.terms.field import (
    Field,
    FieldPrior,
    laplacian,
    refuse_options,
    structured,
    zero_sum_basis,
)


@stored("autoregression", at="places", name="text", gaps="places")
@dataclass(frozen=True, eq=False)
class Autoregression(FieldPrior):
    """Values that are g steps apart have the correlation cor^g."""

    gaps: Indices  # from each node to the one before; 0 starts a series

    @cached_property
    def _later(self) -> Indices:
        return np.flatnonzero(self.gaps)

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        nodes = self.at.reshape(len(self.gaps), -1)
        later, earlier = nodes[self._later].ravel(), nodes[self._later - 1].ravel()
        return np.concatenate([self.at, later, earlier]), np.concatenate([self.at, earlier, later])

    @cached_property
    def _distinct(self) -> tuple[Indices, Indices, Indices]:
        return np.unique(self.gaps[self._later], return_inverse=True, return_counts=True)

    def _steps(self, theta: Theta) -> tuple[Array, Array]:
        """Return each distinct gap's correlation, and one less its square to full precision."""
        value, gaps = floats(theta[f"cor({self.name})"])[..., None], self._distinct[0]
        with np.errstate(divide="ignore"):
            left = -np.expm1(gaps * np.log1p(-(np.cosh(value) ** -2)))
        return np.tanh(value) ** gaps, left

    def entries(self, theta: Theta) -> Array:
        (correlation, left), which = self._steps(theta), self._distinct[1]
        extra, beside = (correlation**2 / left)[..., which], (-correlation / left)[..., which]
        diagonal = np.ones((*extra.shape[:-1], len(self.gaps)))
        diagonal[..., self._later] += extra
        diagonal[..., self._later - 1] += extra
        one = np.concatenate([diagonal, beside, beside], axis=-1)
        one *= np.exp(-2 * theta[f"sd({self.name})"])[..., None]
        return one.repeat(len(self.at) // len(self.gaps), axis=-1)

    def log_normaliser(self, theta: Theta) -> Array:
        steps = len(self.at) // len(self.gaps) * np.log(self._steps(theta)[1]) @ self._distinct[2]
        return floats(-steps / 2 - len(self.at) * (theta[f"sd({self.name})"] + LOG_TWO_PI / 2))

    def reported(self, theta: Theta) -> dict[str, Array]:
        return super().reported(theta) | {f"cor({self.name})": np.tanh(theta[f"cor({self.name})"])}


def _keys(
    call: Call, chunk: Any, labels: Sequence[str], grid: Steps, last: float, remedy: str | None
) -> Any:
    """Return each row's series + 1j × time. Complex numbers sort by one part, then by the other."""
    series = call.by.codes(chunk, numbered(labels), remedy) if call.by else 0
    return series + 1j * call.variables[0].places(chunk, grid, last, call.name)


@stored(
    "series",
    name="text",
    stationary="boolean",
    origin="number",
    step="number",
    labels=TEXTS,
    series="places",
    times="places",
    copies="integer",
    clock="text",
    digits="text",
    zone="number",
)
@dataclass(frozen=True, eq=False)
class Series(Field):
    """Its nodes are the fitted times of each series, in order, counted in steps from the origin."""

    name: str
    stationary: bool  # else a random walk, which sums to zero in each series
    origin: float
    step: float
    labels: tuple[str, ...]  # of the series
    series: Indices
    times: Indices
    copies: int = 1
    clock: str = ""  # these three are as in `Steps`
    digits: str = ""
    zone: float = 0.0

    @classmethod
    def learn(cls, call: Call, rows: Chunks, measure: Measure) -> Self:
        refuse_options(call)
        labels = tuple(call.by.levels(rows)) if call.by else ("",)
        grid = call.variables[0].steps(rows, call.name)
        each = rows.reduce(
            lambda chunk: [np.unique(_keys(call, chunk, labels, grid, np.inf, None))]
        )
        if len(keys := np.unique(np.concatenate(each))) == len(labels):
            raise CredoError(
                f"{call.name!r} needs at least three times, and a series with more than one."
            )
        series, times = keys.real.astype(np.intp), keys.imag.astype(np.intp)
        named: dict[str, Any] = {
            "labels": labels,
            "series": series,
            "times": times,
            "copies": call.copies,
        }
        return cls(call.name, call.function == "ar1", **named | grid._asdict())

    def _nodes(self, call: Call, chunk: Any) -> tuple[Indices, Any]:
        """Return each row's node, where new ones follow the fitted, and the new ones' keys."""
        grid = Steps(self.origin, self.step, self.clock, self.digits, self.zone)
        remedy = (
            None if self.stationary else "use ar1(), as a random walk has no start for a new series"
        )
        wanted = _keys(call, chunk, self.labels, grid, self.times.max(), remedy)
        codes = np.minimum(
            np.searchsorted(keys := self.series + 1j * self.times, wanted), self.nodes - 1
        )
        new, which = np.unique(wanted[unseen := keys[codes] != wanted], return_inverse=True)
        codes[unseen] = self.nodes + which
        return codes, new

    def columns(self, call: Call, chunk: Any, allow_new: bool = False) -> Grouping:
        codes, new = self._nodes(call, chunk)
        if len(new) and not allow_new:
            raise CredoError(
                f"{self.name!r} was not fitted at the time in {chunk.where(int(codes.argmax()))}. "
                "Only predict, predictive and survival reach other times."
            )
        return self.at_nodes(codes)

    def extension(self, call: Call, chunk: Any) -> Callable[[Theta], Extension] | None:
        """A new time depends only on the fitted times on either side of it."""
        if not len(new := self._nodes(call, chunk)[1]):
            return None
        return partial(_forecast, self, new.real.astype(np.intp), new.imag.astype(np.intp))

    @property
    def nodes(self) -> int:  # type: ignore[override]
        return len(self.times)

    @property
    def node_names(self) -> list[Any]:  # type: ignore[override]
        """The steps since the first time, after the series' label if there are several."""
        steps: list[Any] = self.times.tolist()
        pairs = zip(self.series, steps, strict=True)
        return [f"{self.labels[s]}:{t}" for s, t in pairs] if len(self.labels) > 1 else steps

    @cached_property
    def gaps(self) -> Indices:
        return np.where(np.diff(self.series, prepend=-1), 0, np.diff(self.times, prepend=0))

    @cached_property
    def basis(self) -> Matrix:
        if self.stationary:
            return sparse.eye_array(self.nodes, format="csr")
        return zero_sum_basis(self.series, np.arange(self.nodes), False)

    @property
    def series_of_coefficients(self) -> Indices:
        basis = sparse.csc_array(self.basis)
        return np.repeat(self.series[basis.indices[basis.indptr[:-1]]], self.copies)

    def prior(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple[TermPrior, list[Hyperparameter]]:
        scale, later = (
            Hyperparameter.of_sd(self.sd_names[0], given, unit),
            np.flatnonzero(self.gaps),
        )
        if self.stationary:
            start = 0.5 + log(max(np.median(self.gaps[later]), 1)) / 2
            correlation = Hyperparameter(f"cor({self.name})", PartialCorrelation(1), start)
            return Autoregression(at, self.name, self.gaps), [scale, correlation]
        walk = laplacian(np.column_stack([later, later - 1]), 1 / self.gaps[later], self.nodes)
        start = scale.start - log(np.ptp(self.times)) / 4
        term = structured(at, self.name, self.basis.T @ walk @ self.basis, self.copies)
        return term, [Hyperparameter(scale.name, scale.prior, start)]


def _bridge(field: Series, theta: Theta, before: Array, after: Array) -> tuple[Array, Array, Array]:
    """A value's weights on those so many steps before and after it, and the variance left."""
    variance = np.exp(2 * theta[field.sd_names[0]])
    with np.errstate(all="ignore"):
        if not field.stationary:
            total = 1 / before + 1 / after
            return 1 / before / total, 1 / after / total, variance / total
        correlation = np.tanh(theta[f"cor({field.name})"])
        left, right = (
            np.where(np.isinf(g), 0.0, correlation ** np.minimum(g, 2.0**52))
            for g in (before, after)
        )
        kept_left, kept_right, shared = 1 - left**2, 1 - right**2, 1 - (left * right) ** 2
        return (
            left * kept_right / shared,
            right * kept_left / shared,
            variance * kept_left * kept_right / shared,
        )


def _forecast(field: Series, series: Indices, times: Indices, theta: Theta) -> Extension:
    """The new times are in order."""
    keys = field.series + 1j * field.times
    right = np.searchsorted(keys, series + 1j * times)
    sides = np.clip([right - 1, right], 0, field.nodes - 1)
    present = (field.series[sides] == series) & (sides == [right - 1, right])
    before, after = np.where(present, np.abs(field.times[sides] - times), np.inf)
    weights = np.concatenate(_bridge(field, theta, before, after)[:2])
    places = np.tile(np.arange(len(times)), 2), sides.ravel()
    lever = sparse.csr_array((weights, places), (len(times), field.nodes)) @ field.basis
    follows = (np.diff(right, prepend=-1) == 0) & (np.diff(series, prepend=-1) == 0)
    carried, _, variance = _bridge(
        field, theta, np.where(follows, np.diff(times, prepend=0), before), after
    )
    sds, carried = (own.repeat(field.copies) for own in (np.sqrt(variance), carried * follows))
    return Extension(
        sds, sparse.kron(lever, sparse.eye_array(field.copies), "csr"), carried, field.copies
    )
