"""Symmetric matrices that add, and that know their own factorisation.

Arrays may have leading axes, for a stack of matrices.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, dense, floats
from credo.linalg.factorisation import (
    Cholesky,
    Factorisation,
    Schur,
    blockwise,
    diagonals,
    inverse_roots,
    transposed,
)


def _by_matrix(factor: Any, axes: int) -> Any:
    return factor[(..., *[None] * axes)] if np.ndim(factor) else factor


def diagonal_blocks(matrix: Matrix, size: int) -> Array:
    """Blocks x size x size."""
    parts = [matrix[a::size, b::size].diagonal() for a, b in np.ndindex(size, size)]
    return np.column_stack(parts).reshape(-1, size, size)


@dataclass(frozen=True, eq=False)
class Precision(ABC):
    head: Array  # the leading part, which is dense. It covers every named coefficient

    @abstractmethod
    def __add__(self, other: Self) -> Self: ...

    @abstractmethod
    def __mul__(self, factor: float | Array) -> Self:
        """An array of factors makes a stack."""

    @abstractmethod
    def __matmul__(self, columns: Array) -> Array: ...

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def factorise(self) -> Factorisation: ...

    @abstractmethod
    def substituted(self, head: Matrix, tail: Matrix | None = None) -> Self:
        """For new coefficients, of which the old are these sparse matrices times the new.

        `tail` covers those after the head, and must keep each block's coefficients together.
        """

    @property
    def stacks(self) -> bool:
        return True

    def times(self, vectors: Array) -> Array:
        """Each matrix times its vector."""
        return (self @ vectors[..., None])[..., 0]

    def plus_diagonal(self, at: Indices, values: Array) -> Self:
        head = self.head.copy()
        head[at, at] += values
        return replace(self, head=head)


class Dense(Precision):
    """All of it is the head."""

    def __add__(self, other: "Dense") -> "Dense":
        return Dense(self.head + other.head)

    def __mul__(self, factor: float | Array) -> "Dense":
        return Dense(self.head * _by_matrix(factor, 2))

    def __matmul__(self, columns: Array) -> Array:
        return self.head @ columns

    def diagonal(self) -> Array:
        return self.head.diagonal()

    def factorise(self) -> Cholesky:
        return Cholesky.of(self.head, self.head)

    def substituted(self, head: Matrix, tail: Matrix | None = None) -> "Dense":
        return Dense(floats(head.T @ (self.head @ head)))


@dataclass(frozen=True, eq=False)
class Bordered(Precision):
    """[[head, crossᵀ], [cross, B]], with B block diagonal, as for the levels of one factor."""

    blocks: Array  # levels x effects x effects
    cross: Matrix | None = None  # None is zero

    def __add__(self, other: "Bordered") -> "Bordered":
        crosses = [each.cross for each in (self, other) if each.cross is not None]
        cross = crosses[0] + crosses[1] if len(crosses) == 2 else next(iter(crosses), None)
        return Bordered(self.head + other.head, self.blocks + other.blocks, cross)

    def __mul__(self, factor: float | Array) -> "Bordered":
        cross = None if self.cross is None else self.cross * _by_matrix(factor, 2)
        return Bordered(
            self.head * _by_matrix(factor, 2), self.blocks * _by_matrix(factor, 3), cross
        )

    def __matmul__(self, columns: Array) -> Array:
        split = self.head.shape[-1]
        head, tail = columns[..., :split, :], columns[..., split:, :]
        top, bottom = self.head @ head, blockwise(self.blocks, tail)
        if self.cross is not None:
            top, bottom = top + transposed(self.cross) @ tail, bottom + self.cross @ head
        return np.concatenate([top, bottom], axis=-2)

    def diagonal(self) -> Array:
        return np.append(self.head.diagonal(), diagonals(self.blocks))

    def substituted(self, head: Matrix, tail: Matrix | None = None) -> "Bordered":
        blocks, cross = self.blocks, None if self.cross is None else self.cross @ head
        if tail is not None:
            whole = sparse.csr_array(tail.T @ blockwise(blocks, tail))
            blocks = diagonal_blocks(whole, blocks.shape[-1])
            cross = None if cross is None else sparse.csr_array(tail.T) @ cross
        return Bordered(floats(head.T @ (self.head @ head)), blocks, cross)

    @property
    def stacks(self) -> bool:
        return not sparse.issparse(self.cross)

    def factorise(self) -> Schur:
        *_, levels, size, _ = self.blocks.shape
        roots = inverse_roots(self.blocks)
        cross = np.zeros((levels * size, self.head.shape[-1])) if self.cross is None else self.cross
        coupling = blockwise(roots @ roots.mT, cross)
        removed = dense(transposed(cross) @ coupling)
        if sparse.issparse(cross):  # it is large and symmetric, and SciPy stored it by columns
            complement = np.subtract(self.head, removed.T, out=removed.T)
        else:
            complement = self.head - removed
        return Schur(Cholesky.of(complement, self.head), roots, coupling)
