"""All that defines a model, apart from its rows."""

import dataclasses
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, identity
from credo.errors import CredoError, listing
from credo.families.base import Family
from credo.families.catalogue import FAMILIES, family_named
from credo.families.options import FamilyOptions
from credo.model.intercepts import INTERCEPT, Intercepts, Run, intercepts_of
from credo.priors.coefficients import positive_number
from credo.rows.layout import Layout, Roles
from credo.terms.base import Term
from credo.terms.field import Field
from credo.terms.group import Group
from credo.terms.smooth import Smooth

_MAY_DIFFER = ("as_written", "implied_intercept", "groups", "default_slope_prior")
METHODS = ("laplace", "corrected_laplace", "ep", "refined", "variational", "matrix_free")
_METHODS = ("auto", *METHODS)


@lru_cache(maxsize=4)  # a sparse matrix takes a twentieth of a small fit to build
def _choosing(places: bytes, width: int) -> Matrix:
    at = np.frombuffer(places, np.intp).copy()
    return sparse.csr_array((np.ones(len(at)), at, np.arange(len(at) + 1)), (len(at), width))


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
    options: FamilyOptions = field(default_factory=FamilyOptions)
    further_columns: tuple[int, ...] = ()  # the predictor of each column of X, then of each group
    without_intercept: tuple[str, ...] = ()  # of the further predictors
    fields: tuple[Field, ...] = ()  # in the rows and the coefficients, after the groups
    widening: float = 1.0  # of every proper prior, to test how much they matter; never stored
    copy: int = 0  # its number among pooled fits. All but the first need few draws; never stored

    def __post_init__(self) -> None:
        if self.method not in _METHODS:
            raise CredoError(f"Unknown method {self.method!r}. Use one of {listing(_METHODS)}.")
        if unfit := [name for name in self.per_row if name not in self.family.per_row]:
            takers = (name for name, family in FAMILIES.items() if unfit[0] in family.per_row)
            raise CredoError(
                f"The {self.family_name} family takes no {unfit[0]}"
                + " beside a link, censoring or a further predictor"
                * (unfit[0] in FAMILIES[self.family_name].per_row)
                + f". Drop it, or use "
                f"{listing(takers)}."
            )
        if positive_number(self.forgetting, "forgetting") > 1:
            raise CredoError(f"forgetting must be above 0 and at most 1, not {self.forgetting}.")
        if self.noise_sd is not None:
            positive_number(self.noise_sd, "noise_sd")
        if self.intercepts.has_first and INTERCEPT in self.columns:
            raise CredoError(
                f"A column is named {INTERCEPT!r}, as the model's own intercept is. "
                "Rename or drop it, or fit without an intercept."
            )

    @cached_property
    def family(self) -> Family:
        noise_sd = 1.0 if "noise_sd" in self.per_row else self.noise_sd
        return family_named(self.family_name, len(self.outcomes), noise_sd, self.options)

    def up_to(self, horizon: Any) -> "Specification":
        """Return the model of the time lived up to a horizon, which may be infinite or None."""
        if horizon is None:
            return self
        if not self.family.gives_survival:
            raise CredoError(
                f"horizon is for times to an event, and the {self.family_name} family has none. "
                "Leave it out, or fit the weibull, lognormal or cox family."
            )
        is_endless = isinstance(horizon, float) and horizon == np.inf
        horizon = horizon if is_endless else positive_number(horizon, "horizon")
        return replace(self, options=replace(self.options, horizon=horizon))

    def horizon(self, kind: str, given: float | None = None) -> float | None:
        """The time at which such predictions stop: the one given, or a Cox model's last time."""
        end = self.up_to(given).options.stops_at
        return None if kind == "link" else end

    @cached_property
    def intercepts(self) -> Intercepts:
        return intercepts_of(self.family, self.intercept, self.without_intercept)

    @property
    def classes(self) -> tuple[str, ...]:
        """The columns of an expected outcome, if it has several."""
        return self.options.levels or self.outcomes

    @cached_property
    def owners(self) -> Indices:
        """The predictor of each column of X, then of each group term."""
        count = len(self.feature_names) + len(self.levelled)
        return (
            np.array(self.further_columns, np.intp)
            if self.further_columns
            else np.zeros(count, np.intp)
        )

    @cached_property
    def fitted_names(self) -> tuple[str, ...]:
        """The names of the coefficients that no latent term holds, in their order."""
        first, later = self.intercepts.first_name, self.intercepts.later.values()
        return *[first] * self.intercept, *self.columns, *later

    def named_places(self, run: Run) -> Indices:
        """Return where a run of intercepts stands among the `fitted_names`."""
        later = enumerate(self.intercepts.later, self.intercept + len(self.columns))
        places = {0: 0} | {predictor: at for at, predictor in later}
        return np.array([places[predictor] for predictor in run.predictors])

    @cached_property
    def fitted_places(self) -> Indices:
        """Where those are. The smooths' bends come before the further intercepts."""
        places = np.arange(len(self.fitted_names))
        places[self.intercept + len(self.columns) :] += len(self.feature_names) - len(self.columns)
        return places

    @cached_property
    def _reported(self) -> Indices:
        """Which of `fitted_names` are reported: by predictor, each with its intercept first."""
        return self.intercepts.reported(self.owners[: len(self.columns)])

    @cached_property
    def coefficient_names(self) -> tuple[str, ...]:
        """The reported coefficients; for classes, those of one."""
        if not self.intercepts.later:
            return self.fitted_names
        return tuple(self.fitted_names[at] for at in self._reported)

    @cached_property
    def conversion(self) -> Matrix:
        """The matrix that turns the first coefficients into `fitted_names`, as they are written."""
        count, width = len(self.fitted_names), self.layout(np.zeros(len(self.feature_names))).width
        chosen = _choosing(self.fitted_places.tobytes(), width)
        if self.as_written is None:
            return chosen
        if rest := count - self.as_written.shape[0]:
            return sparse.block_diag([self.as_written, identity(rest, rest)], "csr") @ chosen
        return self.as_written @ chosen

    @property
    def noise_differs_by_row(self) -> bool:
        return "noise_sd" in self.per_row or "precision" in self.per_row

    @property
    def outcome_columns(self) -> int:
        """How many numeric outcomes stand side by side, each with its own posterior; else 0."""
        return 0 if self.family.support.most_classes else len(self.outcomes)

    @property
    def levelled(self) -> tuple[Group | Field, ...]:
        """The terms for which each row has a level."""
        return *self.groups, *self.fields

    @property
    def latent(self) -> tuple[Term, ...]:
        """The terms after the named coefficients."""
        return *self.smooths, *self.levelled

    @cached_property
    def reporting(self) -> Matrix:
        """The matrix that turns the first coefficients into the reported ones, class by class."""
        one = self.intercepts.as_reported(self.conversion)
        one = one[self._reported] if self.intercepts.later else one
        labels = self.family.labels
        return one if labels.size == 1 else sparse.csr_array(sparse.kron(labels, one))

    @property
    def feature_names(self) -> list[str]:
        """A name for every column of X."""
        return [*self.columns, *(term.name for term in self.smooths for _ in range(term.size))]

    def layout(self, shift: Array) -> Layout:
        """With the intercept, if there is one, taken at the columns' part of `shift`."""
        columns = len(self.feature_names)
        family = self.family
        if family.dimensions == family.predictors:
            is_absorbed = self.intercept or self.options.conditional
            return Layout(self.intercept, shift[:columns] * is_absorbed, family.predictors)
        further, (own, groups) = (
            np.array(list(self.intercepts.later), np.intp),
            np.split(self.owners, [columns]),
        )
        anchored = np.isin(own, further) | ((own == 0) & self.intercept)
        return Layout(
            self.intercept,
            shift[:columns] * anchored,
            1,
            Roles(family.dimensions, own, further, groups),
        )

    def name_of(self, coefficient: int) -> str:
        """A name for any coefficient, reported or not."""
        names = [*self.fitted_names[: self.intercept], *self.feature_names]
        names = [*names, *self.intercepts.later.values()] * self.family.predictors
        for term in self.levelled:
            names += [term.name] * term.size
        return names[coefficient % len(names)]

    def require_same(self, other: "Specification", combined: str = "merged") -> None:
        """Names the first setting in which two models differ.

        Their centres and groups are for the formula to compare.
        """
        for name in (setting.name for setting in dataclasses.fields(self) if self is not other):
            ours, theirs = getattr(self, name), getattr(other, name)
            setting = name.removesuffix("_name").replace("_", " ")
            if name not in _MAY_DIFFER and np.any(ours != theirs):
                raise CredoError(
                    f"The models differ in {setting}: {ours!r:.200} against "
                    f"{theirs!r:.200}. Only fits of the same model can be {combined}."
                )
