"""How well candidates for an empty cell agree with the outcome, under the analysis's own model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from credo.arrays import Array, Indices, Mask, floats
from credo.checks.units import shares_of_units
from credo.engine.first_pass import measured
from credo.engine.infer import infer
from credo.families.base import Family
from credo.formula.encoding import Encoding
from credo.formula.expressions import column_name
from credo.formula.holes import has_outcome
from credo.model.specification import Specification
from credo.posterior.draws import Draws
from credo.posterior.posterior import Posterior
from credo.predictive.predictor import sampled_predictors
from credo.rows.sources import Rows
from credo.rows.units import within_units
from credo.tables.columns import Chunk, as_labels
from credo.terms.group import Effects


def possible(encoding: Encoding, chunk: Chunk, column: str) -> Mask:
    """Return the rows in which the formula can use this column, as log(x - 5) cannot use 4."""
    found = np.ones(chunk.length, bool)
    for name in encoding.factors:
        if column in (factor := encoding.factor(name)).columns and not column_name(factor.tree):
            values = factor.evaluate(chunk, encoding.scalings)
            if levels := encoding.states.get(name, {}).get("levels"):
                labels = as_labels(values)
                found &= np.append(np.isin(labels.names, levels), False)[labels.codes]
            else:
                found &= np.isfinite(chunk.numbers(values, name))
    return found


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """The analysis on the rows that have an outcome."""

    encoding: Encoding
    spec: Specification
    rows: Rows
    places: Indices  # of each of the table's rows among those, or -1

    @staticmethod
    def of(encoding: Encoding, spec: Specification, chunk: Chunk) -> "OutcomeModel":
        known, places = np.flatnonzero(has_outcome(encoding, chunk)), np.full(chunk.length, -1)
        places[known] = np.arange(len(known))
        rows = encoding.rows(chunk[known], True, ["fitted"] * len(encoding.groups))
        return OutcomeModel(encoding, spec, rows, places)

    @cached_property
    def units(self) -> Indices | None:
        """Each row's subject or set, if the likelihood of one row depends on the others there."""
        if not self.spec.family.leaves_out_units:
            return None
        own = np.asarray(self.rows.units)
        return np.where(
            self.places < 0, own.max() + 1 + np.arange(len(self.places)), own[self.places]
        )

    def posterior(self, chunk: Chunk) -> Posterior:
        """Return a rough one, for a table in which every row has an outcome."""
        data = measured(self.spec, self.encoding.with_predictors(self.rows, chunk))
        return infer(self.spec, data, refine=False).posteriors[0]

    def at_draw(self, posterior: Posterior, random: np.random.Generator) -> "Likelihoods":
        components, values, noise = posterior.draw(1, random)
        is_integrated = posterior.degrees_of_freedom < np.inf
        logs = np.log(noise) if is_integrated else posterior.parameters[components[0]]
        draw = Draws(values, components, posterior.method)
        return Likelihoods(self, posterior, draw, self.spec.family.at(logs), random)


@dataclass(frozen=True, eq=False)
class Likelihoods:
    """At one draw of the parameters."""

    model: OutcomeModel
    posterior: Posterior
    draw: Draws
    family: Family
    random: np.random.Generator

    def of(self, rows: Indices, candidates: Chunk, column: str, factor: str) -> Array:
        """Return rows x candidates. The chunk has these rows with each candidate in turn.

        `factor` is the one whose levels each have a single value of the column, or empty.
        """
        model, count = self.model, candidates.length // len(rows)
        found, known = np.zeros((len(rows), count)), np.flatnonzero(model.places[rows] >= 0)
        if not len(known):
            return found
        if len(known) < len(rows):
            candidates = candidates[(known + len(rows) * np.arange(count)[:, None]).ravel()]
        own = model.rows[places := model.places[rows[known]]]
        stacked = model.encoding.with_predictors(model.rows[np.tile(places, count)], candidates)
        if self.family.leaves_out_units:
            posterior, own = replace(self.posterior, baselines=None), own.renumbered()
        else:
            posterior = self.posterior
        a = sampled_predictors(posterior, stacked, self.draw, self.random)[..., 0]
        a = np.moveaxis(a.reshape(count, len(own), *a.shape[1:]), 0, -1)
        if factor:
            a, found[known] = self._with_effects_giving_way(a, own, factor)
        if self.family.leaves_out_units:
            components = self.draw.components.repeat(count)
            found[known] += shares_of_units(posterior, self.family, own, a, components)
        else:
            found[known] += self.family.log_density(a, own.outcomes[:, None])
        return floats(np.fmax(found, -np.inf))

    def _with_effects_giving_way(self, a: Array, rows: Rows, factor: str) -> tuple[Array, Array]:
        """A level's rows pin down the sum of its own intercept and its column's effect, so neither
        could move alone. The intercept therefore takes up each candidate's change, and pays for
        that by its prior. Return the predictors, and each row's share of the log prior.
        """
        groups, nothing = self.model.encoding.groups, np.zeros((len(rows), 1))
        terms = [
            at
            for at, own in enumerate(groups)
            if ":".join(own["factors"]) == factor and own["intercept"]
            if not (own["predictor"] or own["related"])
        ]
        if not terms or self.family.predictors > 1:
            return a, nothing
        group, prior = rows.groups[term := terms[0]], self.posterior.prior
        if (group.codes >= group.levels).any():
            return a, nothing
        first = a if a.ndim == 2 else a[:, 0]
        change = first - first[:, :1]
        first -= (change := change - within_units(group.codes, change, np.ones(len(rows))))
        effects = self.draw.values[prior.terms_of(Effects)[term].at, 0].reshape(group.levels, -1)
        root = self.posterior.new_level_roots()[term][self.draw.components[0]]
        precision = np.linalg.inv(root @ root.T)[0]
        logs = change * (effects[group.codes] @ precision)[:, None] - precision[0] * change**2 / 2
        return a, logs / np.bincount(group.codes)[group.codes, None]
