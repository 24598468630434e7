"""All that defines a model, apart from its rows."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from credo.arrays import Array, Matrix
from credo.design.layout import Layout
from credo.errors import CredoError, listing
from credo.priors.coefficients import positive_number

INTERCEPT = "Intercept"
_METHODS = ("auto", "laplace", "ep")


@dataclass(frozen=True, eq=False)
class GroupTerm:
    factor: str
    effects: tuple[str, ...]
    levels: tuple[str, ...]
    spreads: tuple[float, ...]  # of the values that each effect multiplies
    as_written: Array | None = None  # turns a level's fitted effects into the reported ones

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({effect}|{self.factor})" for effect in self.effects]

    @property
    def correlation_names(self) -> dict[str, tuple[int, int]]:
        return {
            f"cor({self.effects[column]},{effect}|{self.factor})": (row, column)
            for row, effect in enumerate(self.effects)
            for column in range(row)
        }


@dataclass(frozen=True)
class SmoothTerm:
    """Columns of X, after the named ones, whose coefficients share one unknown sd."""

    name: str
    size: int


@dataclass(frozen=True, eq=False)
class Specification:
    family: str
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
    per_row: tuple[str, ...] = ()  # which of offset, trials and noise_sd the rows carry
    terms: dict[str, tuple[int, ...]] = field(default_factory=dict)
    smooths: tuple[SmoothTerm, ...] = ()
    groups: tuple[GroupTerm, ...] = ()  # the one with the most effects last
    as_written: Matrix | None = None  # turns the fitted coefficients into the reported ones
    implied_intercept: Array | None = None  # weights with which the columns sum to 1

    def __post_init__(self) -> None:
        if self.method not in _METHODS:
            raise CredoError(f"Unknown method {self.method!r}. Use one of {listing(_METHODS)}.")
        if self.method == "ep" and self.family == "multinomial":
            raise CredoError(
                "method='ep' is not available for the multinomial, which has no one-dimensional "
                "sites. Use method='auto', which corrects Laplace's mean."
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

    @property
    def predictors(self) -> int:
        """The linear predictors of a row: for the multinomial, one fewer than its classes."""
        return len(self.outcomes) - 1 if self.family == "multinomial" else 1

    @property
    def feature_names(self) -> list[str]:
        """A name for every column of X."""
        return [*self.columns, *(term.name for term in self.smooths for _ in range(term.size))]

    def layout(self, shift: Array) -> Layout:
        """With the intercept, if there is one, taken at the columns' part of `shift`."""
        columns = len(self.feature_names)
        return Layout(self.intercept, shift[:columns] * self.intercept, self.predictors)

    def name_of(self, coefficient: int) -> str:
        """A name for any coefficient, reported or not."""
        names = [INTERCEPT] * self.intercept + self.feature_names
        for term in self.groups:
            names += [term.factor] * (len(term.levels) * len(term.effects))
        return names[coefficient % len(names)]

    def require_same(self, other: "Specification") -> None:
        """Names the first setting in which two models differ. Their centres are the caller's."""
        for name in (setting.name for setting in fields(self) if self is not other):
            ours, theirs = getattr(self, name), getattr(other, name)
            if name not in ("as_written", "implied_intercept") and np.any(ours != theirs):
                raise CredoError(
                    f"The models differ in {name.replace('_', ' ')}: {ours!r:.200} against "
                    f"{theirs!r:.200}. Only like models can be merged."
                )
