"""Maps: icar(area), in which neighbouring areas have similar effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from credo.arrays import Indices, Matrix, floats
from credo.errors import CredoError
from credo.linalg.pattern import Planner
from credo.linalg.sparse import Triangle
from credo.priors.hyperpriors import Hyperparameter
from credo.rows.groups import Grouping
from credo.rows.variable import Chunks, Measure
from credo.terms.base import TEXTS, Call, TermPrior, numbered, stored
from credo.terms.field import Field, laplacian, refuse_options, structured, zero_sum_basis

_LEVEL_SD = 5.0  # of a map's piece, in the predictor's unit: as Weak() gives a balanced dummy


@stored("map", name="text", labels=TEXTS, pairs="places", copies="integer", basis="sparse")
@dataclass(frozen=True, eq=False)
class Map(Field):
    """Neighbours differ little (Besag, 1974).

    Each connected piece varies about a level of its own, which for the largest piece is zero. The
    geometric mean of its variances is sd². An island's effect is independent, with that sd
    (Freni-Sterrantino, Ventrucci and Rue, 2018).
    """

    name: str
    labels: tuple[str, ...]
    pairs: Indices  # each pair once, laid end to end
    copies: int = 1
    basis: Matrix = None  # stored, as it rests on an order that a library may change

    @property
    def nodes(self) -> int:  # type: ignore[override]
        return len(self.labels)

    @property
    def node_names(self) -> list[Any]:  # type: ignore[override]
        return list(self.labels)

    @cached_property
    def _laplacian(self) -> Matrix:
        pairs = self.pairs.reshape(-1, 2)
        return sparse.csr_array(laplacian(pairs, np.ones(len(pairs)), self.nodes))

    @cached_property
    def _pieces(self) -> Indices:
        from scipy.sparse.csgraph import connected_components

        return np.asarray(connected_components(self._laplacian, directed=False)[1], np.intp)

    @classmethod
    def learn(cls, call: Call, rows: Chunks, measure: Measure) -> Self:
        """`given` takes the table's areas, and returns all areas and the pairs of neighbours."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        refuse_options(call)
        labels, pairs = call.given((area := call.variables[0]).levels(rows))
        pairs = np.unique(np.sort(pairs, axis=1), axis=0)
        if not len(pairs := pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] != pairs[:, 1])]):
            raise CredoError(
                f"neighbours has no pair of areas. For unrelated areas, use (1 | {area.name})."
            )
        bare = cls(call.name, tuple(labels), pairs.ravel(), call.copies)
        order = reverse_cuthill_mckee(sparse.csr_matrix(bare._laplacian), symmetric_mode=True)
        sizes = np.bincount(bare._pieces)
        others = np.setdiff1d(np.flatnonzero(sizes > 1), sizes.argmax())
        levels = sparse.eye_array(len(sizes), format="csr")[bare._pieces][:, others]
        basis = sparse.hstack([zero_sum_basis(bare._pieces, order, True), levels], format="csr")
        return replace(bare, basis=basis)

    def columns(self, call: Call, chunk: Any, allow_new: bool = False) -> Grouping:
        codes = call.variables[0].codes(chunk, numbered(self.labels), None)
        if (new := codes >= self.nodes).any():
            label = call.variables[0].label(chunk, row := int(new.argmax()))
            raise CredoError(
                f"The area {label!r} in {chunk.where(row)} is not among the neighbours of "
                f"{self.name!r}. Add its pairs; for an island, add a row that pairs it with itself."
            )
        return self.at_nodes(codes)

    def prior(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple[TermPrior, list[Hyperparameter]]:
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
            structured(at, self.name, precision, self.copies), fixed=levels * self.copies
        )
        return term, [Hyperparameter.of_sd(self.sd_names[0], given, unit)]
