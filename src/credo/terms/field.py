"""What series and maps share: effects that are alike where they are near (Rue and Held, 2005).

Values that must sum to zero are a sparse `basis` times the coefficients, so that every precision
is proper. With several classes, each node has a coefficient for each predictor.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import LOG_TWO_PI, Array, Indices, Matrix, floats
from credo.errors import CredoError
from credo.linalg.pattern import Planner
from credo.linalg.sparse import Triangle
from credo.rows.groups import Grouping
from credo.terms.base import Call, Term, TermPrior, Theta, stored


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


def laplacian(pairs: Indices, weights: Array, size: int) -> Matrix:
    ends = np.arange(len(pairs)).repeat(2), pairs.ravel()
    steps = sparse.csr_array((np.tile([1.0, -1.0], len(pairs)), ends), (len(pairs), size))
    return steps.T @ sparse.diags_array(weights) @ steps


@dataclass(frozen=True, eq=False)
class FieldPrior(TermPrior):
    name: str
    latent = True

    def reported(self, theta: Theta) -> dict[str, Array]:
        return {f"sd({self.name})": np.exp(theta[f"sd({self.name})"])}


@stored("structured", at="places", name="text", unit="sparse", log_det="number", fixed="integer")
@dataclass(frozen=True, eq=False)
class Structured(FieldPrior):
    """A precision that is `unit` over sd². The last `fixed` coefficients have just `unit`."""

    unit: Matrix
    log_det: float  # of that
    fixed: int = 0

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        rows = np.repeat(self.at, np.diff(self.unit.indptr))
        return rows, self.at[self.unit.indices]

    def entries(self, theta: Theta) -> Array:
        scaled = self.pattern[0] <= self.at[len(self.at) - self.fixed - 1]
        return floats(np.exp(-2 * theta[f"sd({self.name})"])[..., None] ** scaled * self.unit.data)

    def log_normaliser(self, theta: Theta) -> Array:
        scaled = (len(self.at) - self.fixed) * theta[f"sd({self.name})"]
        return floats((self.log_det - len(self.at) * LOG_TWO_PI) / 2 - scaled)


def structured(at: Indices, name: str, precision: Matrix, copies: int) -> Structured:
    one = sparse.csr_array(precision)
    pivots = Triangle.of(one, Planner(abs(one).sign()), np.zeros((one.shape[0], 0)))[0].pivots
    unit = sparse.csr_array(sparse.kron(one, sparse.eye_array(copies)) if copies > 1 else one)
    unit.eliminate_zeros()
    return Structured(at, name, unit, copies * float(np.log(pivots).sum()))


class Field(Term):
    """A series or a map. It has one sd, and a coefficient for each basis column and predictor."""

    copies: int
    basis: Matrix
    nodes: int
    node_names: list[Any]
    needs_sparse_tail = True

    @property
    def size(self) -> int:  # type: ignore[override]
        return int(self.basis.shape[1]) * self.copies

    @abstractmethod
    def columns(self, call: Call, chunk: Any, allow_new: bool = False) -> Grouping: ...

    def at_nodes(self, codes: Indices) -> Grouping:
        return Grouping(codes, np.ones((len(codes), 1)), self.nodes, self.basis)

    def no_rows(self) -> Grouping:
        return self.at_nodes(np.zeros(0, np.intp))


def refuse_options(call: Call) -> None:
    if call.arguments or call.keywords:
        raise CredoError(
            f"Cannot use the options in {call.name!r}. A series takes by, and a map takes none."
        )
