"""All that defines a model, apart from its rows."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix, identity
from credo.design.layout import Layout
from credo.errors import CredoError, listing
from credo.families.base import METHODS, Family
from credo.families.catalogue import FAMILIES, family_named
from credo.priors.coefficients import positive_number
from credo.terms.base import Declaration
from credo.terms.group import Group
from credo.terms.smooth import Smooth

INTERCEPT = "Intercept"
_METHODS = ("auto", *METHODS)


@dataclass(frozen=True, eq=False)
class Specification:
    family_name: str
    columns: tuple[str, ...]
    outcomes: tuple[str, ...] = ()  # several outcome columns, or the classes of a multinomial
    intercept: bool = True
    prior: Any = "auto"
    default_slope_prior: Any = None
    intercept_prior: Any = "auto"
    noise_prior: Any = "auto"
    noise_sd: float | None = None
    method: str = "auto"
    forgetting: float = 1.0
    per_row: tuple[str, ...] = ()  # which of offset, trials, noise_sd and precision they carry
    terms: dict[str, tuple[int, ...]] = field(default_factory=dict)
    smooths: tuple[Smooth, ...] = ()
    groups: tuple[Group, ...] = ()  # the one with the most effects last
    as_written: Matrix | None = None  # turns the fitted coefficients into the reported ones
    implied_intercept: Array | None = None  # weights with which the columns sum to 1
    widening: float = 1.0  # of every proper prior, to test how much they matter; never stored

    def __post_init__(self) -> None:
        if self.method not in _METHODS:
            raise CredoError(f"Unknown method {self.method!r}. Use one of {listing(_METHODS)}.")
        if self.method not in ("auto", *self.family.methods) and not self.family.is_exact:
            raise CredoError(
                f"method={self.method!r} is not available for the {self.family_name} family. Use "
                "method='auto' or 'refined'."
            )
        if unfit := [name for name in self.per_row if name not in self.family.per_row]:
            takers = (name for name, family in FAMILIES.items() if unfit[0] in family.per_row)
            raise CredoError(
                f"The {self.family_name} family takes no {unfit[0]}. Drop it, or use "
                f"{listing(takers)}."
            )
        if positive_number(self.forgetting, "forgetting") > 1:
            raise CredoError(f"forgetting must be above 0 and at most 1, not {self.forgetting}.")
        if self.noise_sd is not None:
            positive_number(self.noise_sd, "noise_sd")
        if self.intercept and INTERCEPT in self.columns:
            raise CredoError(
                f"A column is named {INTERCEPT!r}, as the model's own intercept is. "
                "Rename or drop it, or fit without an intercept."
            )

    @cached_property
    def coefficient_names(self) -> tuple[str, ...]:
        """The reported coefficients of one linear predictor."""
        return (INTERCEPT,) * self.intercept + self.columns

    @cached_property
    def family(self) -> Family:
        noise_sd = 1.0 if "noise_sd" in self.per_row else self.noise_sd
        return family_named(self.family_name, len(self.outcomes), noise_sd)

    @property
    def noise_differs_by_row(self) -> bool:
        return "noise_sd" in self.per_row or "precision" in self.per_row

    @property
    def outcome_columns(self) -> int:
        """How many numeric outcomes stand side by side, each with its own posterior; else 0."""
        return 0 if self.family.most_classes else len(self.outcomes)

    @property
    def latent(self) -> tuple[Declaration, ...]:
        """The terms after the named coefficients."""
        return *self.smooths, *self.groups

    @cached_property
    def reporting(self) -> Matrix:
        """The matrix that turns the first coefficients into the reported ones, class by class."""
        named, width = len(self.coefficient_names), self.intercept + len(self.feature_names)
        one = identity(named, width)
        one = one if self.as_written is None else self.as_written @ one
        labels = self.family.labels
        return one if labels.size == 1 else sparse.csr_array(sparse.kron(labels, one))

    @property
    def feature_names(self) -> list[str]:
        """A name for every column of X."""
        return [*self.columns, *(term.name for term in self.smooths for _ in range(term.size))]

    def layout(self, shift: Array) -> Layout:
        """With the intercept, if there is one, taken at the columns' part of `shift`."""
        columns = len(self.feature_names)
        return Layout(self.intercept, shift[:columns] * self.intercept, self.family.predictors)

    def name_of(self, coefficient: int) -> str:
        """A name for any coefficient, reported or not."""
        names = [INTERCEPT] * self.intercept + self.feature_names
        for term in self.groups:
            names += [term.name] * term.size
        return names[coefficient % len(names)]

    def require_same(self, other: "Specification") -> None:
        """Names the first setting in which two models differ.

        Their centres and groups are for the formula to compare.
        """
        for name in (setting.name for setting in fields(self) if self is not other):
            ours, theirs = getattr(self, name), getattr(other, name)
            setting = name.removesuffix("_name").replace("_", " ")
            if name not in ("as_written", "implied_intercept", "groups") and np.any(ours != theirs):
                raise CredoError(
                    f"The models differ in {setting}: {ours!r:.200} against "
                    f"{theirs!r:.200}. Only like models can be merged."
                )
