"""Group effects: each level's effects are N(0, Σ)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import helmert

from credo.arrays import LOG_TWO_PI, Array, Indices, Matrix, floats
from credo.errors import CredoError, listing
from credo.linalg.factorisation import diagonals, inverse_roots
from credo.priors.hyperpriors import Hyperparameter, PartialCorrelation
from credo.rows.groups import Grouping
from credo.rows.variable import Chunks, Measure
from credo.terms.base import TEXTS, Call, Term, TermPrior, Theta, numbered, stored

_MOST_EFFECTS = 8  # which have 36 hyperparameters
_POOLS = 3  # of levels, in the rough likelihood; more hardly make it closer
STORED_GROUP: dict[str, Any] = {
    "name": "text",
    "effects": TEXTS,
    "levels": TEXTS,
    "spreads": ("number", ...),
}
STORED_GROUP |= {"as_written": "matrix?", "classes": TEXTS}


@stored("group", **STORED_GROUP)
@dataclass(frozen=True, eq=False)
class Group(Term):
    name: str  # of the grouping factor
    effects: tuple[str, ...]
    levels: tuple[str, ...]
    spreads: tuple[float, ...]  # of the values that each effect multiplies
    as_written: Array | None = None  # turns a level's fitted effects into the reported ones
    classes: tuple[str, ...] = ()  # if each has effects of its own, which sum to zero over them

    @classmethod
    def learn(cls, call: Call, rows: Chunks, measure: Measure) -> "Group":
        """Its effects' spreads are measured later, once their columns are centred."""
        if len(levels := call.variables[0].levels(rows)) < 2:
            raise CredoError(
                f"The grouping factor {call.name!r} has only one level, {listing(levels)}, so "
                "there is no spread between groups to estimate. Drop the group term."
            )
        if not 0 < (count := len(call.effects)) <= _MOST_EFFECTS:
            raise CredoError(
                f"The group term for {call.name!r} has {count} effects; it takes 1 to "
                f"{_MOST_EFFECTS}."
            )
        return Group(call.name, tuple(call.effects), tuple(levels), (1.0,) * count)

    @cached_property
    def _numbered(self) -> dict[str, int]:
        return numbered(self.levels)

    def _remedy(self, allow_new: bool) -> str | None:
        return None if allow_new else "fit again with that level"

    def columns(self, call: Call, chunk: Any, allow_new: bool = False) -> Grouping:
        assert call.effect_values
        codes = call.variables[0].codes(chunk, self._numbered, self._remedy(allow_new))
        return self.at_levels(codes, call.effect_values(chunk))

    def at_levels(self, codes: Indices, values: Array) -> Grouping:
        return Grouping(codes, values, len(self.levels), self.basis)

    def no_rows(self) -> Grouping:
        return self.at_levels(np.zeros(0, np.intp), np.zeros((0, len(self.effects))))

    @property
    def basis(self) -> Matrix | None:
        """The matrix that turns its coefficients into the levels' effects, if those differ."""
        return None

    @property
    def typical_variance(self) -> float:
        """The typical variance of a level's effects, as a multiple of Σ."""
        return 1.0

    def block(self, at: Indices) -> "Effects":
        return Effects(at, self)

    @property
    def copies(self) -> int:
        """The number of copies of a level's effects, which is one for each predictor."""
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
    def size(self) -> int:  # type: ignore[override]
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

    def prior(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple["Effects", list[Hyperparameter]]:
        pairs = zip(self.sd_names, self.spreads, strict=True)
        unit /= self.typical_variance**0.5
        hyperparameters = [
            Hyperparameter.of_sd(name, given, unit / spread) for name, spread in pairs
        ]
        # These shapes make the whole correlation matrix uniform (Lewandowski et al., 2009).
        for name, (_, column) in self.correlation_names.items():
            hyperparameters.append(
                Hyperparameter(name, PartialCorrelation((len(self.effects) - column) / 2), 0.0)
            )
        return self.block(at), hyperparameters


@stored("effects", at="places", group="group")
@dataclass(frozen=True, eq=False)
class Effects(TermPrior):
    """The coefficients run level by level. Σ's scales are its sds and partial correlations."""

    group: Group
    latent = True

    @property
    def block_size(self) -> int:  # type: ignore[override]
        return self.group.copies * len(self.group.effects)

    def root(self, theta: Theta) -> Array:
        """The lower Cholesky factor of Σ."""
        left = [np.exp(theta[name]) for name in self.group.sd_names]
        root = np.zeros((*np.shape(left[0]), len(left), len(left)))
        for name, (row, column) in self.group.correlation_names.items():
            root[..., row, column] = left[row] * np.tanh(theta[name])
            left[row] = left[row] / np.cosh(theta[name])
        for row, remaining in enumerate(left):
            root[..., row, row] = remaining
        return root

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        runs = self.at.reshape(-1, self.block_size)
        return np.repeat(self.at, self.block_size), np.tile(runs, self.block_size).ravel()

    def new_level_root(self, theta: Theta) -> Array:
        """A new level's effects are this times standard normals."""
        return floats(self.root(theta) * self.group.typical_variance**0.5)

    def level_precision(self, theta: Theta) -> Array:
        """The entries of Σ⁻¹, once for each predictor."""
        root = self.root(theta)
        inverse = 1 / root if root.shape[-1] == 1 else np.linalg.inv(root)
        block = inverse.mT @ inverse
        if self.group.copies > 1:
            block = np.kron(np.eye(self.group.copies), block)
        return floats(block.reshape(*root.shape[:-2], -1))

    def entries(self, theta: Theta) -> Array:
        return np.tile(self.level_precision(theta), len(self.group.levels))

    def log_normaliser(self, theta: Theta) -> Array:
        each = (np.log(diagonals(self.root(theta))) + LOG_TWO_PI / 2).sum(axis=-1)
        return floats(-len(self.group.levels) * self.group.copies * each)

    def rough_likelihood(
        self, theta: Theta, means: Array, covariances: Array
    ) -> Callable[[Theta], Array]:
        """Each level's posterior over its prior is taken as a likelihood of that level alone.

        Levels that are about equally well known are then pooled.
        """
        root, copies = self.root(theta), self.group.copies
        size, whitening = len(root), np.linalg.inv(root)
        blocks = np.einsum("lcacb->lcab", covariances.reshape(-1, *(copies, size) * 2))
        blocks = whitening @ blocks.reshape(-1, size, size) @ whitening.T
        means, order = means.reshape(-1, size) @ whitening.T, np.argsort(diagonals(blocks).prod(1))
        pools = np.array_split(order, min(_POOLS, len(order)))
        precisions = np.linalg.inv([blocks[pool].mean(axis=0) for pool in pools])
        scatters = precisions @ [means[pool].T @ means[pool] for pool in pools] @ precisions
        values, vectors = np.linalg.eigh(precisions)
        of_data = vectors * np.maximum(values - 1, 0)[:, None] @ vectors.mT

        def log_likelihood(theta: Theta) -> Array:
            own = (whitening @ self.root(theta))[:, None]
            roots = inverse_roots(np.eye(size) + own.mT @ of_data @ own)
            spread = own @ roots
            volumes = np.log(diagonals(roots)).sum(axis=-1) @ list(map(len, pools))
            return floats(volumes + np.einsum("npab,npab->n", spread, scatters @ spread) / 2)

        return log_likelihood

    def natural_coordinates(self, theta: Theta, units: Theta) -> dict[str, Array]:
        """The entries of Σ's root, in which a correlation fades out together with its sd."""
        names, root = self.group.sd_names, self.root(theta)
        places = {name: (at, at) for at, name in enumerate(names)} | self.group.correlation_names
        return {
            name: np.arcsinh(root[..., *at] / units[names[at[0]]]) for name, at in places.items()
        }

    def reported(self, theta: Theta) -> dict[str, Array]:
        group, root = self.group, self.root(theta)
        root = root if group.as_written is None else group.as_written @ root
        sds = np.linalg.norm(root, axis=-1)
        correlations = (root @ root.mT) / (sds[..., None] * sds[..., None, :])
        values = {name: sds[..., at] for at, name in enumerate(group.sd_names)}
        return values | {
            name: correlations[..., *at] for name, at in group.correlation_names.items()
        }
