"""The model of one predictor given the others: one for its class, and one for its amount."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, ndtri

from credo.arrays import Array, Indices, floats
from credo.engine.first_pass import measured
from credo.engine.infer import infer
from credo.families.options import FamilyOptions
from credo.imputation.covariates import Covariate, unexplained
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.priors.coefficients import Normal, Shrinkage, Weak
from credo.rows.groups import Grouping
from credo.rows.layout import Layout
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows
from credo.terms.group import Group

_BY_CHANCE = 0.05  # that levels differ so much, below which a factor gets a group term
_ROWS_A_COLUMN = 8  # with fewer, the slopes are shrunk, or imputed values would scatter too widely
_WIDE = 100.0  # in noise sds, for one sd of a column: as good as flat


class Levels(NamedTuple):
    """Each row's level of a factor. Codes past the `labels` are levels that the fit never saw."""

    codes: Indices
    labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Regression:
    """At one value of its parameters, with the intercept taken at zero."""

    specification: Specification
    coefficients: Array
    sds: Array  # the noise's, if it has one, and then those of the groups

    @staticmethod
    def unfitted(specification: Specification) -> "Regression":
        return Regression(specification, np.zeros(0), np.zeros(0))

    @cached_property
    def _layout(self) -> Layout:
        return self.specification.layout(np.zeros(len(self.specification.columns)))

    def _rows(self, features: Array, factors: Mapping[str, Levels]) -> Rows:
        ones, unknown = np.ones((len(features), 1)), np.arange(len(features))
        groups = (
            Grouping(
                factors[g.name].codes if g.name in factors else unknown + len(g.levels),
                ones,
                len(g.levels),
            )
            for g in self.specification.groups
        )
        return Rows(features, groups=tuple(groups))

    def posterior(
        self, features: Array, factors: Mapping[str, Levels], y: Array, weights: Array | None
    ) -> Posterior:
        rows = replace(self._rows(features, factors), y=floats(y), weights=weights)
        data = measured(self.specification, rows)
        return infer(self.specification, data, refine=False).posteriors[0]

    def _at(self, posterior: Posterior, values: Array, theta: Array) -> "Regression":
        coefficients = posterior.layout.move_coefficients(values, self._layout.shift)
        return Regression(self.specification, coefficients, np.exp(theta))

    def at_mean(self, posterior: Posterior) -> "Regression":
        return self._at(posterior, posterior.mean, posterior.weights @ posterior.nodes.points)

    def at_draw(self, posterior: Posterior, random: np.random.Generator) -> "Regression":
        components, values, noise = posterior.draw(1, random)
        theta = posterior.nodes.points[components[0]]
        if posterior.degrees_of_freedom < np.inf:  # the noise sd is not among the nodes
            theta = np.log(noise)
        return self._at(posterior, values[:, 0], theta)

    def toward(self, other: "Regression", share: float) -> "Regression":
        """Return a step of a running mean."""
        pairs = (self.coefficients, other.coefficients), (self.sds, other.sds)
        return Regression(self.specification, *(a + share * (b - a) for a, b in pairs))

    def predictor(
        self, features: Array, factors: Mapping[str, Levels], random: np.random.Generator
    ) -> Array:
        """A level that the fit never saw gets a random effect."""
        rows = self._rows(features, factors)
        a = self._layout.predictor(rows, self.coefficients)
        for group, sd in zip(rows.groups[::-1], self.sds[::-1], strict=False):
            if (is_new := group.codes >= group.levels).any():
                effects = sd * random.standard_normal(
                    (group.codes.max() + 1, self._layout.predictors)
                )
                a.reshape(len(a), -1)[is_new, : effects.shape[1]] += effects[group.codes[is_new]]
        return a

    def classes(self, a: Array, uniforms: Array) -> Indices:
        """Return the class at each of the rows' uniform numbers."""
        chances = self.specification.family.mean(a, Outcomes(np.zeros(len(a))))
        below = 1 - chances[:, None] if chances.ndim == 1 else chances.cumsum(axis=1)[:, :-1]
        return np.asarray((uniforms[:, :, None] > below[:, None]).sum(axis=2), np.intp)

    def amounts(self, a: Array, uniforms: Array) -> Array:
        return floats(a[:, None] + self.sds[0] * ndtri(uniforms))


def _differs_by_level(values: Array, codes: Indices) -> bool:
    """The F test of a one-way analysis of variance."""
    counts = np.bincount(codes := np.unique(codes, return_inverse=True)[1])
    if not 2 < len(counts) < len(values):
        return False
    within = ((values - (np.bincount(codes, values) / counts)[codes]) ** 2).sum()
    between, dfs = values.var() * len(values) - within, (len(counts) - 1, len(values) - len(counts))
    return bool(within > 0 and fdtrc(*dfs, between / dfs[0] / (within / dfs[1])) < _BY_CHANCE)


def _specified(
    classes: int, is_ordered: bool, features: Array, y: Array, factors: Mapping[str, Levels]
) -> Regression:
    """`classes` is zero for amounts."""
    family = {0: "gaussian", 2: "logistic"}.get(classes, "ordinal" if is_ordered else "multinomial")
    labels = tuple(map(str, range(classes)))
    levels, each = (labels * (classes > 2 and is_ordered == own) for own in (True, False))
    parts = [floats(y == at) for at in range(classes)] if each else [floats(y)]
    groups = tuple(
        Group(name, ("1",), own.labels, (1.0,), classes=each)
        for name, own in sorted(factors.items(), key=lambda pair: len(pair[1].labels))
        if any(_differs_by_level(part, own.codes) for part in parts)
    )
    prior: Any = Weak() if len(y) > _ROWS_A_COLUMN * features.shape[1] else Shrinkage()
    if isinstance(prior, Weak) and not (classes or groups) and features.size:
        # A conjugate prior needs no integral over the noise sd, and that halves the time.
        spreads = features.std(axis=0)
        prior = Normal(0, _WIDE / np.where(spreads > 0, spreads, 1), relative_to_noise=True)
    return Regression.unfitted(
        Specification(
            family,
            tuple(f"x{at}" for at in range(features.shape[1])),
            each,
            prior=prior,
            default_slope_prior=Weak(),
            method="laplace",
            groups=groups,
            options=FamilyOptions(levels=levels),
        )
    )


@dataclass(frozen=True, eq=False)
class CovariateModel:
    covariate: Covariate
    of_class: Regression | None = None
    of_amount: Regression | None = None

    @staticmethod
    def chosen(
        covariate: Covariate, values: Array, features: Array, factors: Mapping[str, Levels]
    ) -> "CovariateModel":
        """Return the model that suits these observed values. It has yet to be fitted."""
        classes = len(covariate.classes) + bool(covariate.scale)
        of_class = of_amount = None
        own = covariate.features(values)
        left = unexplained(own, features) / (len(own) * own.var(axis=0) + 1e-300)
        covariate = replace(
            covariate, explained=1 - float(left[own.var(axis=0) > 0].min(initial=1))
        )
        if classes > 1:
            y = floats(covariate.class_of(values))
            of_class = _specified(classes, covariate.is_ordered, features, y, factors)
        if covariate.scale:
            at = np.flatnonzero(covariate.is_amount(values))
            covariate = covariate.on_best_scale(values[at], features[at])
            of_amount = _specified(
                0, False, features[at], covariate.to_scale(values[at]), among(factors, at)
            )
        return CovariateModel(covariate, of_class, of_amount)

    def fitted(
        self,
        values: Array,
        features: Array,
        factors: Mapping[str, Levels],
        weights: Array | None,
        random: np.random.Generator,
    ) -> tuple["CovariateModel", "CovariateModel"]:
        """Return it at a draw from its posterior, and at the mean."""
        covariate, drawn, mean = self.covariate, self, self
        if own := self.of_class:
            found = own.posterior(features, factors, floats(covariate.class_of(values)), weights)
            drawn = replace(drawn, of_class=own.at_draw(found, random))
            mean = replace(mean, of_class=own.at_mean(found))
        if own := self.of_amount:
            at = np.flatnonzero(covariate.is_amount(values))
            y, weights = covariate.to_scale(values[at]), None if weights is None else weights[at]
            found = own.posterior(features[at], among(factors, at), y, weights)
            drawn = replace(drawn, of_amount=own.at_draw(found, random))
            mean = replace(mean, of_amount=own.at_mean(found))
        return drawn, mean

    def toward(self, other: "CovariateModel", share: float) -> "CovariateModel":
        pairs = (self.of_class, other.of_class), (self.of_amount, other.of_amount)
        return CovariateModel(self.covariate, *(a and b and a.toward(b, share) for a, b in pairs))

    def quantiles(
        self,
        features: Array,
        factors: Mapping[str, Levels],
        uniforms: Array,
        random: np.random.Generator,
    ) -> Array:
        """Return values, with NaN for impossible ones. `uniforms` is 2 x rows x draws."""
        classes = np.zeros(uniforms.shape[1:], np.intp)
        if own := self.of_class:
            classes = own.classes(own.predictor(features, factors, random), uniforms[0])
        found = np.append(self.covariate.classes, np.nan)[classes]
        if own := self.of_amount:
            normals = own.amounts(own.predictor(features, factors, random), uniforms[1])
            found = np.where(np.isnan(found), self.covariate.from_scale(normals), found)
        return floats(found)

    def nearby(
        self,
        features: Array,
        factors: Mapping[str, Levels],
        values: Array,
        step: float,
        count: int,
        random: np.random.Generator,
    ) -> Array:
        """Return amounts near these, such that all of them are equally likely under this model.

        Two steps of the Crank-Nicolson proposal give that symmetry (Cotter et al., 2013).
        """
        assert self.of_amount
        covariate, sd = self.covariate, self.of_amount.sds[0]
        a, is_amount = (
            self.of_amount.predictor(features, factors, random),
            covariate.is_amount(values),
        )
        exact = np.where(is_amount, values, covariate.start)
        if covariate.is_whole:
            exact = random.uniform(
                np.maximum(exact - 0.5, np.ceil(covariate.limits[0])), exact + 0.5
            )
        gaps = (covariate.to_scale(exact) - a)[:, None]
        for shape in ((len(a), 1), (len(a), count)):
            gaps = np.sqrt(1 - step**2) * gaps + step * sd * random.standard_normal(shape)
        return np.where(
            is_amount[:, None], covariate.from_scale(a[:, None] + gaps), values[:, None]
        )


def among(factors: Mapping[str, Levels], rows: Indices) -> dict[str, Levels]:
    return {name: own._replace(codes=own.codes[rows]) for name, own in factors.items()}
