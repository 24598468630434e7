"""The true parameters of simulated studies, and the outcomes that follow from them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse.linalg import spsolve

from credo.analysis.fitted_formula import FittedFormula
from credo.arrays import Array, dense, floats
from credo.errors import CredoError, listing, nearest
from credo.families.base import Family
from credo.formula.encoding import Encoding
from credo.formula.roles import ENTRY
from credo.formula.specifying import specification
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.posterior.draws import Draws
from credo.predictive.predictor import sampled_predictors
from credo.predictive.visits import subjects_of, whitening
from credo.priors import coefficients as c
from credo.priors import hyperpriors as h
from credo.questions.predict import coefficients, labelled
from credo.rows.moments import measure
from credo.rows.sources import Rows
from credo.tables.columns import Chunk
from credo.terms.prior import Prior

HAZARD = "baseline_hazard"  # the constant rate of events in a Cox model, where all columns are zero
_MATCHED = 1e-6  # how near the reported hyperparameters must come to their true values


def _drawn(name: str, given: Any, count: int, random: np.random.Generator) -> Array:
    match given:
        case Real() if not isinstance(given, bool) and np.isfinite(float(given)):
            return np.full(count, float(given))
        case c.Normal(mean, sd) if sd is not None and np.ndim(mean) == np.ndim(sd) == 0:
            return random.normal(floats(mean), floats(sd), count)
        case c.StudentT() | c.Cauchy():
            return floats(given.mean + given.scale * random.standard_t(given.df, count))
        case c.Mixture(components):
            chosen = random.choice(len(components), count, p=[weight for weight, _ in components])
            each = floats([_drawn(name, own, count, random) for _, own in components])
            return floats(each[chosen, np.arange(count)])
        case h.HalfNormal(scale):
            return np.abs(random.normal(0, scale, count))
        case h.HalfT() | h.HalfCauchy():
            return floats(given.scale * np.abs(random.standard_t(getattr(given, "df", 1), count)))
        case h.LogNormal(mean, sd):
            return random.lognormal(mean, sd, count)
        case h.Gamma() | h.Exponential():
            return random.gamma(getattr(given, "shape", 1), 1 / given.rate, count)
    raise CredoError(
        f"The truth of {name!r} must be a finite number, or a prior in its own units such as "
        f"Normal(0.5, 0.2). It is {given!r:.60}."
    )


def _outcomes(
    family: Family, prior: Prior, rows: Rows, a: Array, theta: Array, random: np.random.Generator
) -> Array:
    """Return rows x studies. `theta` has a row for each study."""
    if not prior.residuals:
        return family.at(theta).draw(a, rows.outcomes[:, None], random)
    subjects = subjects_of(rows)
    each = (whitening(prior.over_visits(own), rows, subjects).tocsc() for own in theta)
    return a + floats([spsolve(own, random.standard_normal(len(rows))) for own in each]).T


class Truth(ABC):
    @abstractmethod
    def draw(self, count: int, random: np.random.Generator) -> tuple[dict[str, Array], Array]:
        """Return the studies' coefficients by name, and their outcomes as rows x studies."""


@dataclass(frozen=True, eq=False)
class Stated(Truth):
    """Effects of groups, smooths and series are drawn anew for each study, given their sds."""

    given: dict[str, Any]
    spec: Specification  # with its variables uncentred, so that they are as the summary has them
    prior: Prior
    rows: Rows

    @staticmethod
    def of(
        given: Mapping[str, Any], encoding: Encoding, chunk: Chunk, noise_sd: float | None
    ) -> "Stated":
        spec, rows = (
            specification(encoding, "auto", "auto", noise_sd, 1.0),
            encoding.rows(chunk, True),
        )
        found = Stated(dict(given), spec, resolve(spec, measure(rows)), rows)
        names = [*found._names, *found._others]
        optional = [HAZARD] * bool(spec.options.knots)
        if odd := [name for name in given if name not in (*names, *optional)]:
            raise CredoError(
                f"truth names {odd[0]!r}, which is no parameter of this model."
                f"{nearest(str(odd[0]), names)} The names are {listing(names + optional, 60)}."
            )
        if lacking := [name for name in names if name not in given]:
            raise CredoError(
                f"truth lacks {listing(lacking, 20)}. It needs all of {listing(names, 60)}."
            )
        found.draw(1, np.random.default_rng(0))
        return found

    @cached_property
    def _names(self) -> list[str]:
        return labelled(self.spec, self.spec.coefficient_names)

    @cached_property
    def _others(self) -> list[str]:
        return list(self.prior.reported(self.prior.start[None]))

    def _theta(self, true: Array) -> Array:
        """Return the hyperparameters under which the summary would have these values."""

        def gaps(theta: Array) -> Array:
            found = floats(list(self.prior.reported(theta).values())).reshape(-1, len(theta)).T
            return floats(
                (found - true[: len(theta)]) / np.maximum(np.abs(true[: len(theta)]), 1e-3)
            )

        theta, named = (
            np.tile(self.prior.start, (len(true), 1)),
            dict(zip(self._others, true.T, strict=True)),
        )
        for at, own in enumerate(self.prior.hyperparameters):
            if own.name in named and not own.name.startswith("cor") and named[own.name].min() >= 0:
                theta[:, at] = np.log(np.maximum(named[own.name], 1e-10))
        for at in np.flatnonzero(np.abs(gaps(theta)).max(axis=1, initial=0) > _MATCHED).tolist():
            is_known = at and np.array_equal(true[at], true[at - 1])
            theta[at] = theta[at - 1] if is_known else self._solved(true[at], theta[at])
        return theta

    def _solved(self, true: Array, start: Array) -> Array:
        from scipy.optimize import least_squares

        def gaps(theta: Array) -> Array:
            found = np.concatenate(list(self.prior.reported(theta[None]).values()))
            return floats((found - true) / np.maximum(np.abs(true), 1e-3))

        with np.errstate(all="ignore"):
            found = least_squares(gaps, np.clip(start, -20, 20), gtol=1e-14)
        if np.abs(found.fun).max() > 1e3 * _MATCHED:
            at = int(np.abs(found.fun).argmax())
            raise CredoError(
                f"The truth of {self._others[at]!r} cannot be {true[at]:.4g}. An sd must be "
                "positive, and the correlations must be possible together. Give a prior that "
                "keeps to such values, such as LogNormal for an sd."
            )
        return floats(found.x)

    def draw(self, count: int, random: np.random.Generator) -> tuple[dict[str, Array], Array]:
        prior, spec, rows = self.prior, self.spec, self.rows
        given = {HAZARD: 1.0} | self.given
        true = {
            name: _drawn(name, given[name], count, random)
            for name in (*self._names, *self._others, HAZARD)
        }
        theta = self._theta(floats([true[name] for name in self._others]).reshape(-1, count).T)
        reporting, values = dense(spec.reporting), np.zeros((prior.size, count))
        layout = replace(prior.layout, shift=0 * prior.layout.shift)
        if (is_latent := prior.where(lambda term: term.latent)).any():
            named = np.flatnonzero(~is_latent)
            for at, own in enumerate(theta):
                density = prior.at(own, prior.layout.shift)
                density = replace(
                    density, precision=density.precision.plus_diagonal(named, np.ones(len(named)))
                )
                white = random.standard_normal((prior.size, 1))
                values[:, at] = density.normalised.factorisation.unwhiten(white)[:, 0] * is_latent
        values[: reporting.shape[1]] += np.linalg.pinv(reporting) @ [
            true[name] for name in self._names
        ]
        reported = dict(zip(self._names, reporting @ values[: reporting.shape[1]], strict=True))
        a = layout.predictor(rows, values)
        if spec.options.knots:
            if not true[HAZARD].min() > 0:
                raise CredoError(f"{HAZARD} is a rate of events, and must be positive.")
            rates = true[HAZARD] * np.exp(a if a.ndim == 2 else a[:, 0])
            start = spec.options.origin if rows.entry is None else rows.entry[:, None]
            return reported, start + random.exponential(1 / rates)
        if (
            spec.options.levels
            and (
                np.diff(
                    [v for n, v in true.items() if n in self._names and n.startswith("cut[")],
                    axis=0,
                )
                <= 0
            ).any()
        ):
            raise CredoError("The cuts in truth must rise, from the lowest class to the highest.")
        return reported, _outcomes(spec.family, prior, rows, a, theta, random)


@dataclass(frozen=True, eq=False)
class Pilot(Truth):
    """Each study has a draw from an earlier fit's posterior. Levels that it never saw are new."""

    fit: FittedFormula
    rows: Rows

    @staticmethod
    def of(fit: FittedFormula, own: Encoding, chunk: Chunk) -> "Pilot":
        fit.model.spec.family.require_outcomes()
        wanted = fit.encoding.wanted(training=False)
        if lacking := [name for name in wanted.names if name not in chunk.columns]:
            raise CredoError(f"The pilot's model needs {listing(lacking)}. Add that to design.")
        rows = fit.encoding.rows(chunk, False)
        return Pilot(fit, replace(rows, entry=own.entries(chunk)) if ENTRY in own.extras else rows)

    def draw(self, count: int, random: np.random.Generator) -> tuple[dict[str, Array], Array]:
        spec, posterior = self.fit.model.spec, self.fit.answering.posteriors[0]
        components, values, noise = posterior.draw(count, random)
        is_integrated = posterior.degrees_of_freedom < np.inf
        theta = np.log(noise)[:, None] if is_integrated else posterior.nodes.points[components]
        a = sampled_predictors(posterior, self.rows, Draws(values, components, ""), random)
        reported: Any = coefficients(spec, [posterior])
        true = dict(zip(reported.names, reported._report(values), strict=True))
        return true, _outcomes(spec.family, posterior.prior, self.rows, a, theta, random)
