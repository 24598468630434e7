"""Effects that are alike where they are near, in time or on a map (Rue and Held, 2005).

Values that must sum to zero are a sparse `basis` times the coefficients, so that every precision
is proper. With several classes, each node has a coefficient for each predictor.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np
from scipy import sparse

from credo.algebra.pattern import Planner
from credo.algebra.sparse import Triangle
from credo.arrays import LOG_TWO_PI, Array, Indices, Matrix, floats
from credo.priors.scales import PartialCorrelation, Scale
from credo.terms.base import Scales, Term

_LEVEL_SD = 5.0  # of a map's piece, in the predictor's unit: as Weak() gives a balanced dummy


def zero_sum_basis(pieces: Indices, order: Indices, keep_lone: bool) -> Matrix:
    """Nodes x coefficients. Each coefficient is added to a node and taken from one before it.

    Those pairs form a Fenwick tree along the `order`. Its depth is only the log of a piece's size,
    which keeps precisions sparse and well conditioned. With `keep_lone`, a piece of one is free.
    """
    order = order[np.argsort(pieces[order], kind="stable")]
    first = np.searchsorted(pieces[order], pieces[order])
    ranks = np.arange(len(order)) - first
    own = np.flatnonzero((ranks > 0) | (keep_lone & (np.bincount(pieces)[pieces[order]] == 1)))
    paired = np.flatnonzero(ranks[own] > 0)
    parents = order[(first + (ranks & (ranks - 1)))[own[paired]]]
    places = np.append(order[own], parents), np.append(np.arange(len(own)), paired)
    return sparse.csr_array(
        (np.repeat([1.0, -1.0], [len(own), len(paired)]), places), (len(order), len(own))
    )


def _laplacian(pairs: Indices, weights: Array, size: int) -> Matrix:
    ends = np.arange(len(pairs)).repeat(2), pairs.ravel()
    steps = sparse.csr_array((np.tile([1.0, -1.0], len(pairs)), ends), (len(pairs), size))
    return steps.T @ sparse.diags_array(weights) @ steps


@dataclass(frozen=True, eq=False)
class Field(Term):
    name: str
    latent = True

    def reported(self, scales: Scales) -> dict[str, Array]:
        return {f"sd({self.name})": np.exp(scales[f"sd({self.name})"])}


@dataclass(frozen=True, eq=False)
class Structured(Field):
    """A precision that is `unit` over sd². The last `fixed` coefficients have just `unit`."""

    unit: Matrix
    log_det: float  # of that
    fixed: int = 0

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        rows = np.repeat(self.at, np.diff(self.unit.indptr))
        return rows, self.at[self.unit.indices]

    def entries(self, scales: Scales) -> Array:
        scaled = self.pattern[0] <= self.at[len(self.at) - self.fixed - 1]
        return floats(np.exp(-2 * scales[f"sd({self.name})"])[..., None] ** scaled * self.unit.data)

    def log_normaliser(self, scales: Scales) -> Array:
        scaled = (len(self.at) - self.fixed) * scales[f"sd({self.name})"]
        return floats((self.log_det - len(self.at) * LOG_TWO_PI) / 2 - scaled)


@dataclass(frozen=True, eq=False)
class Autoregression(Field):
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

    def _steps(self, scales: Scales) -> tuple[Array, Array]:
        """For each distinct gap: the correlation, and one less its square, with all its digits."""
        value, gaps = floats(scales[f"cor({self.name})"])[..., None], self._distinct[0]
        with np.errstate(divide="ignore"):
            left = -np.expm1(gaps * np.log1p(-(np.cosh(value) ** -2)))
        return np.tanh(value) ** gaps, left

    def entries(self, scales: Scales) -> Array:
        (correlation, left), which = self._steps(scales), self._distinct[1]
        extra, beside = (correlation**2 / left)[..., which], (-correlation / left)[..., which]
        diagonal = np.ones((*extra.shape[:-1], len(self.gaps)))
        diagonal[..., self._later] += extra
        diagonal[..., self._later - 1] += extra
        one = np.concatenate([diagonal, beside, beside], axis=-1)
        one *= np.exp(-2 * scales[f"sd({self.name})"])[..., None]
        return one.repeat(len(self.at) // len(self.gaps), axis=-1)

    def log_normaliser(self, scales: Scales) -> Array:
        steps = len(self.at) // len(self.gaps) * np.log(self._steps(scales)[1]) @ self._distinct[2]
        return floats(-steps / 2 - len(self.at) * (scales[f"sd({self.name})"] + LOG_TWO_PI / 2))

    def reported(self, scales: Scales) -> dict[str, Array]:
        return super().reported(scales) | {
            f"cor({self.name})": np.tanh(scales[f"cor({self.name})"])
        }


def _structured(at: Indices, name: str, precision: Matrix, copies: int) -> Structured:
    one = sparse.csr_array(precision)
    pivots = Triangle.of(one, Planner(abs(one).sign()), np.zeros((one.shape[0], 0)))[0].pivots
    unit = sparse.csr_array(sparse.kron(one, sparse.eye_array(copies)) if copies > 1 else one)
    unit.eliminate_zeros()
    return Structured(at, name, unit, copies * float(np.log(pivots).sum()))


class _OfNodes:
    """A series or a map: one sd, and for each predictor a coefficient for each basis column."""

    name: str
    copies: int
    basis: Matrix
    needs_sparse_tail = True

    @property
    def size(self) -> int:
        return int(self.basis.shape[1]) * self.copies

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({self.name})"]


@dataclass(frozen=True, eq=False)
class Series(_OfNodes):
    """Its nodes are the fitted times of each series, in order, counted in steps from the origin."""

    name: str
    stationary: bool  # else a random walk, which sums to zero in each series
    origin: float
    step: float
    labels: tuple[str, ...]  # of the series
    series: Indices
    times: Indices
    copies: int = 1
    clock: str = ""  # in which the origin and the step count; see `formula/steps.py`
    digits: str = ""  # how a number spells a date, such as yyyymm
    zone: float = 0.0  # the days by which the first time's clock is ahead of UTC

    @property
    def nodes(self) -> int:
        return len(self.times)

    @property
    def node_names(self) -> list[Any]:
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

    def build(self, at: Indices, given: Mapping[str, Any], unit: float) -> tuple[Term, list[Scale]]:
        scale, later = Scale.of_sd(self.sd_names[0], given, unit), np.flatnonzero(self.gaps)
        if self.stationary:
            start = 0.5 + log(max(np.median(self.gaps[later]), 1)) / 2
            correlation = Scale(f"cor({self.name})", PartialCorrelation(1), start)
            return Autoregression(at, self.name, self.gaps), [scale, correlation]
        walk = _laplacian(np.column_stack([later, later - 1]), 1 / self.gaps[later], self.nodes)
        start = scale.start - log(np.ptp(self.times)) / 4
        term = _structured(at, self.name, self.basis.T @ walk @ self.basis, self.copies)
        return term, [Scale(scale.name, scale.prior, start)]


@dataclass(frozen=True, eq=False)
class Map(_OfNodes):
    """Neighbours differ little (Besag, 1974).

    Each connected piece varies about a level of its own, which for the largest piece is zero. The
    geometric mean of its variances is sd². An island's
    effect is independent, with that sd (Freni-Sterrantino, Ventrucci and Rue, 2018).
    """

    name: str
    labels: tuple[str, ...]
    pairs: Indices  # each pair once, laid end to end
    copies: int = 1
    basis: Matrix = None  # stored, as it rests on an order that a library may change

    @property
    def nodes(self) -> int:
        return len(self.labels)

    @property
    def node_names(self) -> list[Any]:
        return list(self.labels)

    @cached_property
    def _laplacian(self) -> Matrix:
        pairs = self.pairs.reshape(-1, 2)
        return sparse.csr_array(_laplacian(pairs, np.ones(len(pairs)), self.nodes))

    @cached_property
    def _pieces(self) -> Indices:
        from scipy.sparse.csgraph import connected_components

        return np.asarray(connected_components(self._laplacian, directed=False)[1], np.intp)

    @staticmethod
    def of(name: str, labels: tuple[str, ...], pairs: Indices, copies: int) -> "Map":
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        bare = Map(name, labels, pairs, copies)
        order = reverse_cuthill_mckee(sparse.csr_matrix(bare._laplacian), symmetric_mode=True)
        sizes = np.bincount(bare._pieces)
        others = np.setdiff1d(np.flatnonzero(sizes > 1), sizes.argmax())
        levels = sparse.eye_array(len(sizes), format="csr")[bare._pieces][:, others]
        basis = sparse.hstack([zero_sum_basis(bare._pieces, order, True), levels], format="csr")
        return Map(name, labels, pairs, copies, basis)

    def build(self, at: Indices, given: Mapping[str, Any], unit: float) -> tuple[Term, list[Scale]]:
        sizes = np.bincount(self._pieces)
        basis = self.basis[:, : self.nodes - np.count_nonzero(sizes > 1)]
        levels = self.basis.shape[1] - basis.shape[1]
        plain = self._laplacian + sparse.diags_array(floats(sizes[self._pieces] == 1))
        own = sparse.csr_array(basis.T @ plain @ basis)
        structure = (abs(own) + abs(basis.T) @ abs(basis)).sign()
        factor = Triangle.of(own, Planner(structure), np.zeros((own.shape[0], 0)))[0]
        logs = np.log(factor.row_products(basis, basis, {}))
        typical = np.exp(np.bincount(self._pieces, logs) / sizes)[self._pieces]
        precision = basis.T @ (sparse.diags_array(typical) @ plain) @ basis
        precision = sparse.block_diag(
            [precision, sparse.eye_array(levels) / (_LEVEL_SD * unit) ** 2]
        )
        term = replace(
            _structured(at, self.name, precision, self.copies), fixed=levels * self.copies
        )
        return term, [Scale.of_sd(self.sd_names[0], given, unit)]
