"""The covariances of a mixture's components, in the forms that inference produces."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, dense, floats, slices
from credo.errors import CredoError
from credo.linalg.factorisation import Cholesky, Factorisation, Loadings, Schur, stacked
from credo.rows.features import Design, Features
from credo.threads import LARGE_MATRIX, threaded_blas

_STACKED_ELEMENTS = 2**21  # of a copy of all components, which is 16 MB


class Covariances(ABC):
    @abstractmethod
    def of_rows(self, design: Design) -> Array:
        """The variance of each row's predictor, with the components on the last axis."""

    @abstractmethod
    def diagonals(self) -> Array:
        """Components x coefficients."""

    @abstractmethod
    def only(self, component: int) -> "Covariances": ...

    @abstractmethod
    def stretched(self, head: Array) -> "Covariances":
        """Of the coefficients after this matrix has acted on those with a dense covariance."""

    def loadings(self, design: Design, component: int) -> Loadings:
        """Return how each row's predictor depends on the standard normals of a draw."""
        raise NotImplementedError  # only a posterior with group effects is skewed

    def level_moves(self, component: int, white: Array) -> Array:
        """Return how far the head's normals move each level's mean, in the level's own normals."""
        raise NotImplementedError

    def require_whole(self, purpose: str) -> None:  # noqa: B027
        """Refuse, if only draws from the covariance are at hand."""

    def white_size(self, coefficients: int) -> int:
        """How many standard normals make one draw."""
        return coefficients

    def of_sums(self, summed: Callable[[Array], Array]) -> Array | None:
        """Sums x components: the variances of what this makes of columns, if that is quick."""
        return None

    def leading_diagonals(self, count: int) -> Array:
        return self.diagonals()[:, :count]

    def of_leading(self, sums: Array) -> Array:
        """Sums x components: variances, from a row of weights on the dense coefficients."""
        return self.of_rows(Features(sums, False))

    def average(self, weights: Array, size: int) -> Array:
        """The weighted sum of the covariances, as a dense matrix."""
        return self.times(weights, np.eye(size))

    @abstractmethod
    def times(self, weights: Array, matrix: Array) -> Array:
        """The weighted sum of the covariances, times a matrix."""

    @abstractmethod
    def unwhiten(self, component: int, white: Array) -> Array:
        """Columns of standard normal draws, given one component's covariance."""

    @abstractmethod
    def log_det(self, component: int) -> float:
        """Return a component's log determinant, up to a constant that all components share."""


@dataclass(frozen=True, eq=False)
class SharedBasis(Covariances):
    """`basis @ diag(v) @ basis.T` for each row v of `variances`."""

    basis: Array
    variances: Array

    def of_rows(self, design: Design) -> Array:
        return design.squares(self.basis, self.variances)

    def stretched(self, head: Array) -> "SharedBasis":
        return SharedBasis(head @ self.basis, self.variances)

    def only(self, component: int) -> "SharedBasis":
        return SharedBasis(self.basis, self.variances[[component]])

    def diagonals(self) -> Array:
        return floats(self.variances @ (self.basis**2).T)

    def average(self, weights: Array, size: int) -> Array:
        root = self.basis * np.sqrt(weights @ self.variances)
        with threaded_blas(size):
            return floats(root @ root.T)

    def times(self, weights: Array, matrix: Array) -> Array:
        return floats(self.basis @ ((weights @ self.variances)[:, None] * (self.basis.T @ matrix)))

    def unwhiten(self, component: int, white: Array) -> Array:
        return floats(self.basis @ (np.sqrt(self.variances[component])[:, None] * white))

    def log_det(self, component: int) -> float:
        return float(np.log(self.variances[component]).sum())


class Sketch(SharedBasis):
    """The basis is draws from the covariance, far fewer than the coefficients."""

    def only(self, component: int) -> "Sketch":
        return self

    def diagonals(self) -> Array:
        return floats(np.einsum("jk,jk->j", self.basis, self.basis) * self.variances[:, :1])

    def require_whole(self, purpose: str) -> None:
        size, draws = self.basis.shape
        raise CredoError(
            f"{purpose} needs the full covariance, and this matrix-free fit of {size:,} "
            f"coefficients holds only {draws} draws from it. It can give means, sds, intervals, "
            "predictions and samples; judge it on held-out rows. With up to 16,384 coefficients, "
            "another method keeps the covariance."
        )

    def white_size(self, coefficients: int) -> int:
        return int(self.basis.shape[1])

    def of_sums(self, summed: Callable[[Array], Array]) -> Array:
        panels = (summed(self.basis[:, part]) for part in slices(self.basis.shape[1], 16))
        squares = sum((panel**2).sum(axis=1, keepdims=True) for panel in panels)
        return floats(squares * self.variances[0, 0])


@dataclass(frozen=True, eq=False)
class Factorised(Covariances):
    """Each component's precision has a factorisation of its own."""

    factorisations: tuple[Factorisation, ...]

    @cached_property
    def _stack(self) -> Factorisation | None:
        """All of them at once, where many calls would cost more than the algebra."""
        is_small = len(self.factorisations) >= 8 and len(self.factorisations[0].head.upper) < 50
        return stacked(self.factorisations, _STACKED_ELEMENTS) if is_small else None

    @property
    def _small_roots(self) -> Array | None:
        return self._stack.head.root if self._stack else None

    def of_rows(self, design: Design) -> Array:
        roots = self._small_roots
        if roots is not None and isinstance(design, Features) and design.matrix.shape[0] < 100:
            return floats(((dense(design.explicit()) @ roots) ** 2).sum(axis=2).T)
        return np.stack([design.variances(each) for each in self.factorisations], axis=-1)

    def of_leading(self, sums: Array) -> Array:
        if sums.shape[1] < LARGE_MATRIX or len(sums) > sums.shape[1] / 4:
            return super().of_leading(sums)
        return np.column_stack([each.head.variances_along(sums.T) for each in self.factorisations])

    def loadings(self, design: Design, component: int) -> Loadings:
        own = self.factorisations[component]
        assert isinstance(own, Schur)
        (heads,), (tails,) = design.columns()
        return own.loadings(heads, tails)

    def level_moves(self, component: int, white: Array) -> Array:
        own = self.factorisations[component]
        assert isinstance(own, Schur)
        head = own.head.unwhiten(white[: len(own.head.upper)])
        return np.vstack([0 * head, own.white_coupling @ head])

    def stretched(self, head: Array) -> "Factorised":
        return _Stretched(self, head)

    def only(self, component: int) -> "Factorised":
        return Factorised((self.factorisations[component],))

    def diagonals(self) -> Array:
        if self._stack:
            return self._stack.variances
        return np.array([each.variances for each in self.factorisations])

    def of_sums(self, summed: Callable[[Array], Array]) -> Array | None:
        first, *others = self.factorisations
        if others or not isinstance(first, Cholesky) or len(first.upper) < LARGE_MATRIX:
            return None
        panels = (summed(first.root[:, part]) for part in slices(len(first.upper), 256))
        return floats(sum((panel**2).sum(axis=1, keepdims=True) for panel in panels))

    def leading_diagonals(self, count: int) -> Array:
        if (roots := self._small_roots) is not None and count <= roots.shape[1]:
            return floats((roots[:, :count] ** 2).sum(axis=2))
        return np.array([each.leading_variances(count) for each in self.factorisations])

    def times(self, weights: Array, matrix: Array) -> Array:
        if self._stack and 8 <= np.count_nonzero(weights) <= _STACKED_ELEMENTS / max(
            matrix.size, 1
        ):
            each = self._stack.solve(matrix.reshape(len(matrix), -1))
            return floats(np.tensordot(weights, each, 1)).reshape(matrix.shape)
        pairs = zip(weights, self.factorisations, strict=True)
        return floats(sum(weight * each.solve(matrix) for weight, each in pairs if weight))

    def average(self, weights: Array, size: int) -> Array:
        first, *others = self.factorisations
        if others or not isinstance(first, Cholesky):
            return super().average(weights, size)
        with threaded_blas(size):
            return first.covariance

    def unwhiten(self, component: int, white: Array) -> Array:
        return self.factorisations[component].unwhiten(white)

    def log_det(self, component: int) -> float:
        return float(self.factorisations[component].log_det)


class _Stretched(Factorised):
    """It factorises again only when a question needs more than a summary's variances."""

    def __init__(self, before: Factorised, head: Array) -> None:
        self._before, self._head = before, head

    @cached_property
    def factorisations(self) -> tuple[Factorisation, ...]:
        before, inverse = self._before, floats(np.linalg.inv(self._head))
        if before._stack:
            moved = before._stack.substituted(inverse)
            return tuple(moved[at] for at in range(len(before.factorisations)))
        return tuple(each.substituted(inverse) for each in before.factorisations)

    def of_sums(self, summed: Callable[[Array], Array]) -> Array | None:
        return None if len(self._before.factorisations) > 1 else super().of_sums(summed)

    def of_leading(self, sums: Array) -> Array:
        return self._before.of_leading(sums @ self._head)

    def leading_diagonals(self, count: int) -> Array:
        if count > len(self._head):
            return super().leading_diagonals(count)
        return self._before.of_leading(self._head[:count]).T


@dataclass(frozen=True, eq=False)
class InRowSpace(Covariances):
    """A posterior in the rows' span and the prior outside it, for more columns than rows.

    The coefficients at `folded`, over their prior `sd`, are `span @ z` plus a remainder of
    variance `outside`. `inner` covers the coefficients at `kept`, then z.
    """

    inner: Covariances
    kept: Indices
    folded: Indices
    sd: Array
    span: Array
    outside: Array

    def lift(self, inner: Array, remainder: Array | float = 0.0) -> Array:
        """Columns of inner coordinates, as columns of coefficients."""
        outer = np.empty((len(self.kept) + len(self.folded), inner.shape[1]))
        outer[self.kept] = inner[: len(self.kept)]
        outer[self.folded] = self.sd[:, None] * (self.span @ inner[len(self.kept) :] + remainder)
        return outer

    def of_rows(self, design: Design) -> Array:
        assert isinstance(design, Features)
        columns = design.explicit()
        white = columns[:, self.folded] @ sparse.diags_array(self.sd)
        inside = white @ self.span
        inner = np.hstack([dense(columns[:, self.kept]), inside])
        remainder = np.maximum((white * white).sum(axis=1) - (inside**2).sum(axis=1), 0.0)
        return floats(
            self.inner.of_rows(Features(inner, False)) + np.outer(remainder, self.outside)
        )

    def stretched(self, head: Array) -> Covariances:
        raise NotImplementedError  # a sandwich needs more rows than columns, and checks that

    def only(self, component: int) -> "InRowSpace":
        return replace(self, inner=self.inner.only(component), outside=self.outside[[component]])

    def diagonals(self) -> Array:
        padded = np.hstack([np.zeros((len(self.span), len(self.kept))), self.span])
        remainder = np.maximum(1 - (self.span**2).sum(axis=1), 0.0)
        white = self.inner.of_rows(Features(padded, False)) + np.outer(remainder, self.outside)
        result = np.empty((len(self.outside), len(self.kept) + len(self.folded)))
        result[:, self.kept] = self.inner.diagonals()[:, : len(self.kept)]
        result[:, self.folded] = white.T * self.sd**2
        return result

    def times(self, weights: Array, matrix: Array) -> Array:
        white = self.sd[:, None] * matrix[self.folded]
        inside = self.span.T @ white
        inner = self.inner.times(weights, np.concatenate([matrix[self.kept], inside]))
        return self.lift(inner, (weights @ self.outside) * (white - self.span @ inside))

    def unwhiten(self, component: int, white: Array) -> Array:
        inside = self.span.T @ white[self.folded]
        inner = self.inner.unwhiten(component, np.concatenate([white[self.kept], inside]))
        remainder = white[self.folded] - self.span @ inside
        return self.lift(inner, np.sqrt(self.outside[component]) * remainder)

    def log_det(self, component: int) -> float:
        spare = int(self.span.shape[0] - self.span.shape[1])
        return self.inner.log_det(component) + spare * float(np.log(self.outside[component]))


def converted(covariances: Covariances, chosen: Indices, conversion: Array) -> list[Factorisation]:
    """Return these components' factorisations, for `conversion` times the dense coefficients."""
    if isinstance(covariances, Factorised):
        inverse = floats(np.linalg.inv(conversion))
        return [covariances.factorisations[at].converted(inverse) for at in chosen]
    roots = conversion @ floats(
        [covariances.unwhiten(at, np.eye(len(conversion))) for at in chosen]
    )
    uppers = np.linalg.qr(np.linalg.inv(roots), mode="r")
    return [Cholesky(own * np.sign(own.diagonal())[:, None]) for own in uppers]
