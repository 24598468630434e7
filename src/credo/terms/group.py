"""Group effects: each level's effects are N(0, Σ)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import helmert

from credo.algebra.factorisation import diagonals
from credo.arrays import LOG_TWO_PI, Array, Indices, Matrix, floats
from credo.priors.scales import PartialCorrelation, Scale
from credo.terms.base import Scales, Term


@dataclass(frozen=True, eq=False)
class Group:
    name: str  # of the grouping factor
    effects: tuple[str, ...]
    levels: tuple[str, ...]
    spreads: tuple[float, ...]  # of the values that each effect multiplies
    as_written: Array | None = None  # turns a level's fitted effects into the reported ones
    classes: tuple[str, ...] = ()  # if each has effects of its own, which sum to zero over them

    needs_sparse_tail = False  # whether its levels' effects depend on each other under the prior

    @property
    def basis(self) -> Matrix | None:
        """From its coefficients to the levels' effects, if those differ."""
        return None

    @property
    def typical_variance(self) -> float:
        """Of a level's effects, over Σ."""
        return 1.0

    def term(self, at: Indices) -> "Effects":
        return Effects(at, self)

    @property
    def copies(self) -> int:
        """Of a level's effects: one for each predictor."""
        return max(len(self.classes) - 1, 1)

    @property
    def shown_effects(self) -> list[str]:
        return [f"{c}:{effect}" for c in self.classes for effect in self.effects] or list(
            self.effects
        )

    @property
    def showing(self) -> Array:
        """The matrix that turns a level's coefficients into those."""
        one = np.eye(len(self.effects)) if self.as_written is None else self.as_written
        return floats(np.kron(helmert(len(self.classes)).T, one)) if self.classes else one

    @property
    def size(self) -> int:
        count = len(self.levels) if self.basis is None else int(self.basis.shape[1])
        return count * self.copies * len(self.effects)

    @cached_property
    def sd_names(self) -> list[str]:
        return [f"sd({effect}|{self.name})" for effect in self.effects]

    @cached_property
    def correlation_names(self) -> dict[str, tuple[int, int]]:
        return {
            f"cor({self.effects[column]},{effect}|{self.name})": (row, column)
            for row, effect in enumerate(self.effects)
            for column in range(row)
        }

    def build(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple["Effects", list[Scale]]:
        pairs = zip(self.sd_names, self.spreads, strict=True)
        unit /= self.typical_variance**0.5
        scales = [Scale.of_sd(name, given, unit / spread) for name, spread in pairs]
        # These shapes make the whole correlation matrix uniform (Lewandowski et al., 2009).
        for name, (_, column) in self.correlation_names.items():
            scales.append(Scale(name, PartialCorrelation((len(self.effects) - column) / 2), 0.0))
        return self.term(at), scales


@dataclass(frozen=True, eq=False)
class Effects(Term):
    """The coefficients run level by level. Σ's scales are its sds and partial correlations."""

    group: Group
    latent = True

    @property
    def block_size(self) -> int:  # type: ignore[override]
        return self.group.copies * len(self.group.effects)

    def root(self, scales: Scales) -> Array:
        """The lower Cholesky factor of Σ."""
        left = [np.exp(scales[name]) for name in self.group.sd_names]
        root = np.zeros((*np.shape(left[0]), len(left), len(left)))
        for name, (row, column) in self.group.correlation_names.items():
            root[..., row, column] = left[row] * np.tanh(scales[name])
            left[row] = left[row] / np.cosh(scales[name])
        for row, remaining in enumerate(left):
            root[..., row, row] = remaining
        return root

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        runs = self.at.reshape(-1, self.block_size)
        return np.repeat(self.at, self.block_size), np.tile(runs, self.block_size).ravel()

    def new_level_root(self, scales: Scales) -> Array:
        """A new level's effects are this times standard normals."""
        return floats(self.root(scales) * self.group.typical_variance**0.5)

    def level_precision(self, scales: Scales) -> Array:
        """The entries of Σ⁻¹, once for each predictor."""
        root = self.root(scales)
        inverse = 1 / root if root.shape[-1] == 1 else np.linalg.inv(root)
        block = inverse.mT @ inverse
        if self.group.copies > 1:
            block = np.kron(np.eye(self.group.copies), block)
        return floats(block.reshape(*root.shape[:-2], -1))

    def entries(self, scales: Scales) -> Array:
        return np.tile(self.level_precision(scales), len(self.group.levels))

    def log_normaliser(self, scales: Scales) -> Array:
        each = (np.log(diagonals(self.root(scales))) + LOG_TWO_PI / 2).sum(axis=-1)
        return floats(-len(self.group.levels) * self.group.copies * each)

    def reported(self, scales: Scales) -> dict[str, Array]:
        group, root = self.group, self.root(scales)
        root = root if group.as_written is None else group.as_written @ root
        sds = np.linalg.norm(root, axis=-1)
        correlations = (root @ root.mT) / (sds[..., None] * sds[..., None, :])
        values = {name: sds[..., at] for at, name in enumerate(group.sd_names)}
        return values | {
            name: correlations[..., *at] for name, at in group.correlation_names.items()
        }
