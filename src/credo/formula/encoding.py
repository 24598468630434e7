"""A formula with all that it learned from the table: chunks in, rows of features out."""

import ast
import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import product
from math import log, prod
from typing import Any

import numpy as np

from credo.arrays import Array, Indices, Mask, Matrix, floats
from credo.families.base import Family
from credo.families.catalogue import family_named
from credo.families.options import CENSORING, LIMITS, FamilyOptions
from credo.families.outcomes import check_trials, refuse_rows
from credo.formula import categories, curves, units
from credo.formula.calls import Read, call_of
from credo.formula.censoring import event_values, refuse_untransformed, sides_of
from credo.formula.entries import Entries, assemble
from credo.formula.expressions import STRATA, Expression, called_name, column_name, expression
from credo.formula.monomials import Monomial, monomial
from credo.formula.roles import ENTRY, SUBJECT, VISIT
from credo.formula.spells import spells
from credo.formula.syntax import mentioned_columns
from credo.rows.groups import Grouping
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows
from credo.tables.base import Wanted
from credo.tables.columns import Chunk, Column, Labels, as_labels, patterns
from credo.terms.base import Call, numbered
from credo.terms.group import Group
from credo.terms.related import RelatedGroup
from credo.terms.smooth import Smooth

Block = list[tuple[str, bool]]  # factors, each with whether it drops a level

# The columns, and the share of them that a row fills, at which sparse products become the faster.
_SPARSE_FROM, _SPARSE_FILL = 100, 0.1
SPELL_START = "\0start"  # the column in which joined rows keep it; no table has such a name
_LOG_UNITS = {"log": 1.0, "log1p": 1.0, "log2": log(2), "log10": log(10)}


@dataclass(frozen=True)
class Encoding:
    """Plain data, as the model file stores it. Expressions are (text, is a bare column)."""

    formula: str
    family: str
    outcome: tuple[str, bool]
    classes: list[str]  # empty for a numeric outcome; of two, the last is the event
    extras: dict[str, tuple[str, bool]]  # by role, such as weights, offset, clusters and strata
    factors: dict[str, tuple[str, bool]]
    text_columns: list[str]
    scalings: dict[str, tuple[float, float]]
    states: dict[str, dict[str, Any]]  # of categorical factors and of curves
    intercept: bool
    terms: dict[str, list[Block]]
    smooths: list[str]
    groups: list[dict[str, Any]]  # factors, levels, intercept, blocks, centres; the largest last
    centres: dict[str, float]  # from which the terms' variables are measured
    weight_kind: str = "frequency"
    weight_unit: float = 1.0  # scales sampling weights to sum to their effective number of rows
    unknown: str = "error"  # what becomes of a category that it has no level for
    options: FamilyOptions = field(default_factory=FamilyOptions)
    # By parameter: the intercept, terms, smooths and centres of its own predictor.
    further: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Each one's factor, predictor and term.
    fields: list[dict[str, Any]] = field(default_factory=list)
    censored: int | None = None  # how many rows are, if that is known
    dates_in_utc: bool = False  # as in files of versions 1 and 2; else on their own clock
    subjects: list[str] = field(default_factory=list)  # of repeated measures
    totals: dict[str, float] = field(default_factory=dict)  # over the rows; see `designs.py`

    def __post_init__(self) -> None:
        # Refuse other Python now, also when this comes from a model file.
        mentioned_columns(self.formula)
        for source in (self.outcome, *self.extras.values(), *self.factors.values()):
            expression(*source)

    def as_data(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}

    @cached_property
    def parts(self) -> dict[str, "Encoding"]:
        """Each predictor as if it were the only one, by the prefix of its names."""
        others = {
            f"{name}:": replace(self, further={}, **own) for name, own in self.further.items()
        }
        return {"": self} | others

    @property
    def common_factors(self) -> list[str]:
        """Those of every predictor's terms, smooths, series and maps."""
        parts = self.parts.values()
        names = (name for part in parts for block in part.blocks for name, _ in block)
        others = [name for part in parts for name in part.smooths]
        return list(dict.fromkeys([*names, *others, *(own["factor"] for own in self.fields)]))

    def factor(self, name: str) -> Expression:
        return expression(*self.factors[name])

    @property
    def predictor_factors(self) -> list[str]:
        """The factors of the terms and of the groups' slopes, but not those that name groups."""
        slopes = (name for group in self.groups for block in group["blocks"] for name, _ in block)
        return list(dict.fromkeys([*self.common_factors, *slopes]))

    def wanted(self, training: bool, noise: bool = True, groups: Sequence[str] = ()) -> Wanted:
        """The columns that fitting or predicting needs. `groups` is as for `rows`."""
        of_noise = () if noise else ("noise_sd", VISIT)
        unused = () if training else ("weights", "clusters", ENTRY, SUBJECT, *CENSORING, *of_noise)
        factors = list(self.factors)
        if groups:
            named = (
                g["factors"] for g, how in zip(self.groups, groups, strict=True) if how == "fitted"
            )
            factors = [*self.predictor_factors, *(name for names in named for name in names)]
        sources = [*[self.outcome] * training, *(self.factors[name] for name in factors)]
        sources += [source for name, source in self.extras.items() if name not in unused]
        used = [expression(*source) for source in sources]
        names = list(dict.fromkeys(name for each in used for name in each.columns))
        clusters = [name for name in self.label_columns if name in names]
        # A row that has no limit is not censored.
        limits = [self.extras[name] for name in LIMITS if name in self.extras]
        required = {
            name for own in sources if own not in limits for name in expression(*own).columns
        }
        optional = [name for name in names if name not in required]
        return Wanted(names, self.text_columns, clusters, training, optional, self.dates_in_utc)

    def columns_of(self, extra: str) -> list[str]:
        return list(expression(*self.extras[extra]).columns) if extra in self.extras else []

    @property
    def label_columns(self) -> list[str]:
        """Those that name clusters, strata and subjects, in which 1.1 and 1.10 are two labels."""
        roles = (expression(*self.extras[n]) for n in (STRATA, SUBJECT) if n in self.extras)
        bare = (name for own in roles if (name := column_name(own.tree)))
        return [*self.columns_of("clusters"), *bare]

    @property
    def needs_whole_table(self) -> bool:
        """Whether rows belong together, wherever they stand in the table."""
        return not self.extras.keys().isdisjoint((STRATA, SUBJECT, ENTRY))

    @property
    def per_row(self) -> tuple[str, ...]:
        """What the rows carry for the likelihood."""
        weights = "precision" if self.weight_kind == "precision" else None
        others = dict.fromkeys(("clusters", STRATA, SUBJECT, VISIT, ENTRY, *CENSORING))
        carried = {"exposure": "offset", "weights": weights} | others
        return tuple(dict.fromkeys(filter(None, (carried.get(n, n) for n in self.extras))))

    @property
    def log_unit(self) -> float | None:
        """If the outcome is a logarithm, the natural log of its base."""
        tree = expression(*self.outcome).tree
        return _LOG_UNITS.get(called_name(tree.func)) if isinstance(tree, ast.Call) else None

    @cached_property
    def likelihood(self) -> Family:
        return family_named(self.family, len(self.classes), None, self.options)

    @property
    def logs_offset(self) -> bool:
        return re.search(r"\blog\w*\(", self.extras.get("offset", ("log(",))[0]) is not None

    @property
    def blocks(self) -> list[Block]:
        return [block for term in self.terms.values() for block in term]

    def effect_names(self, group: dict[str, Any]) -> list[str]:
        slopes = [name for block in group["blocks"] for name in self.block_names(block)]
        prefix = group["predictor"] and f"{group['predictor']}:"
        return [prefix + name for name in ["1"] * group["intercept"] + slopes]

    def monomials(self, name: str) -> list[Monomial] | None:
        """A factor's columns as products of variables; None for levels and splines."""
        state, factor = self.states.get(name, {}), self.factor(name)
        if "lines" in state:
            return None
        if state and factor.expansion != "s" and (factor.expansion != "poly" or "norms" in state):
            return None
        degree = state["width"] if factor.expansion == "poly" else 1
        return [monomial(factor.tree, self.scalings).power(at + 1) for at in range(degree)]

    def factor_names(self, name: str, reduced: bool) -> list[str]:
        state = self.states.get(name, {})
        if name in self.smooths:
            return [f"{name}[{line}]" for line in state.get("lines", ["linear"])]
        if "levels" not in state:
            return (
                [f"{name}[{state['first'] + at}]" for at in range(state["width"])]
                if state
                else [name]
            )
        prefix = f"{state['contrast']}." if reduced else ""
        return [
            f"{name}[{prefix}{level}]"
            for level in state["levels"]
            if not reduced or level != state["base"]
        ]

    def level_names(self) -> dict[str, dict[str, float]]:
        """Other names for the levels of each main effect, as sums of its coefficients.

        The reference level has none of its own, and any level may go without its contrast's letter.
        """
        found: dict[str, dict[str, float]] = {}
        for name, reduced in (block[0] for block in self.blocks if len(block) == 1):
            if reduced and "levels" in (state := self.states.get(name, {})):
                base, letter = state["base"], state["contrast"]
                found |= {f"{name}[{v}]": {f"{name}[{letter}.{v}]": 1.0} for v in state["levels"]}
                others = dict.fromkeys(self.factor_names(name, True), -1.0) if letter == "S" else {}
                found[f"{name}[{base}]"] = found[f"{name}[{letter}.{base}]"] = others
        return found

    def block_names(self, block: Block) -> list[str]:
        """The first factor varies fastest, as in formulaic."""
        parts = [self.factor_names(*factor) for factor in reversed(block)]
        return [":".join(reversed(names)) for names in product(*parts)]

    def _sizes(self, name: str, reduced: bool) -> tuple[int, int]:
        """A factor's columns, and how many of them one row can fill."""
        state = self.states.get(name, {})
        if "levels" not in state:
            return (
                len(self.factor_names(name, False))
                if name in self.smooths
                else state.get("width", 1),
            ) * 2
        width = len(state["levels"]) - reduced
        return width, width if reduced and state["contrast"] == "S" else 1

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The columns of X, and how many numbers are stored for each row."""
        parts = self.parts.values()
        blocks = [
            [part._sizes(*factor) for factor in block] for part in parts for block in part.blocks
        ]
        smooth = sum(self.states[name]["width"] for part in parts for name in part.smooths)
        width, filled = (
            smooth + sum(prod(size[at] for size in b) for b in blocks) for at in (0, 1)
        )
        return width, filled if width >= _SPARSE_FROM and filled < _SPARSE_FILL * width else width

    @cached_property
    def _places(self) -> dict[Any, dict[str, int]]:
        """Each level's number: by factor, or under None for the classes."""
        lists: dict[Any, list[str]] = {None: self.classes}
        lists |= {name: state["levels"] for name, state in self.states.items() if "levels" in state}
        return {
            key: {level: at for at, level in enumerate(levels)} for key, levels in lists.items()
        }

    def _values(self, source: tuple[str, bool], chunk: Chunk) -> Column:
        return expression(*source).evaluate(chunk, self.scalings)

    def numbers(self, source: tuple[str, bool], chunk: Chunk) -> Array:
        return self.numbers_of(expression(*source), chunk)

    def numbers_of(self, parsed: Expression, chunk: Chunk) -> Array:
        name = parsed.name
        values = chunk.numbers(parsed.evaluate(chunk, self.scalings), name)
        if not np.isfinite(values).all():
            rule = "Correct or drop the row, or change the transform (log1p takes zero)."
            refuse_rows(~np.isfinite(values), values, repr(name), rule, chunk.where)
        return values

    def _factor_entries(
        self, name: str, reduced: bool, chunk: Chunk, centres: dict[str, float]
    ) -> Entries:
        state, factor = self.states.get(name, {}), self.factor(name)
        if "lines" in state:
            return Entries.full(self.smooth(name).lines(self.call(name), chunk))
        if "levels" not in state:
            x = self.numbers(self.factors[name], chunk)
            if centres and (monomials := self.monomials(name)):
                columns = [each.about(centres).evaluate(chunk, self.scalings) for each in monomials]
                return Entries.full(np.column_stack(columns))
            plain = not state or name in self.smooths
            return Entries.full(x[:, None] if plain else curves.expand(factor.expansion, state, x))
        labels, known = self.labels(name, chunk), self._places[name]
        codes = categories.codes(labels, known, chunk, self.column_of(name))[:, None]
        if not reduced:
            return Entries(np.ones(codes.shape), len(known), codes)
        base = known[state["base"]]
        if state["contrast"] == "S":
            others = np.delete(np.arange(len(known)), base)
            return Entries.full((codes == others) - 1.0 * (codes == base))
        places = np.maximum(codes - (codes >= base), 0)
        return Entries(1.0 * (codes != base), len(known) - 1, places)

    def column_of(self, name: str) -> str:
        """What a message calls a factor."""
        columns = self.factor(name).columns
        return columns[0] if len(columns) == 1 else name

    def labels(self, name: str, chunk: Chunk) -> Labels:
        return as_labels(self._values(self.factors[name], chunk), name)

    def _entries(
        self, blocks: list[Block], chunk: Chunk, centres: dict[str, float]
    ) -> list[Entries]:
        factors = dict.fromkeys(factor for block in blocks for factor in block)
        found = {factor: self._factor_entries(*factor, chunk, centres) for factor in factors}
        return [reduce(Entries.crossed, (found[factor] for factor in block)) for block in blocks]

    def _read(self, name: str, *parts: Expression) -> Read:
        return Read(name, parts, self.numbers_of, self.scalings)

    def call(self, name: str) -> Call:
        """Return the call of a smooth, a series or a map."""
        return call_of(name, self.factor(name), self._read)

    def grouping_factor(self, factors: Sequence[str]) -> Read:
        return self._read(":".join(factors), *map(self.factor, factors))

    def group_call(self, group: dict[str, Any]) -> Call:
        factor, values = self.grouping_factor(group["factors"]), partial(self.group_values, group)
        return Call(
            factor.name, "|", [factor], effects=self.effect_names(group), effect_values=values
        )

    def smooth(self, name: str) -> Smooth:
        return Smooth(name, self.states[name]["width"], state=self.states[name])

    @cached_property
    def group_terms(self) -> list[Group]:
        return [
            (partial(RelatedGroup, related=own["related"]) if own["related"] else Group)(
                ":".join(own["factors"]),
                tuple(self.effect_names(own)),
                tuple(own["levels"]),
                tuple(own["spreads"]),
            )
            for own in self.groups
        ]

    def _features(self, chunk: Chunk) -> Matrix:
        own = self.parts.values()
        parts = [each for part in own for each in part._entries(part.blocks, chunk, part.centres)]
        for name in (name for part in own for name in part.smooths):
            parts.append(Entries.full(self.smooth(name).columns(self.call(name), chunk)))
        return assemble(parts, chunk.length, self.shape[1] < self.shape[0])

    def group_labels(self, factors: list[str], chunk: Chunk) -> Labels:
        return self.grouping_factor(factors).labels(chunk)

    def group_values(self, group: dict[str, Any], chunk: Chunk) -> Array:
        ones = [Entries.full(np.ones((chunk.length, 1)))] if group["intercept"] else []
        slopes = self._entries(group["blocks"], chunk, group["centres"])
        return np.ascontiguousarray(assemble(ones + slopes, chunk.length, as_sparse=False))

    def outcomes(self, chunk: Chunk, trials: Array | None = None) -> Array:
        name = expression(*self.outcome).name
        if self.classes:
            # True and 1 are one outcome, whichever the model was fitted with.
            binary, y = (
                self.classes in (["0", "1"], ["False", "True"]),
                self._values(self.outcome, chunk),
            )
            if binary and not isinstance(y, Labels) and ((y == 0) | (y == 1)).all():
                return np.array(y)
            labels, known = as_labels(y), self._places[None]
            if binary and labels.order != "sorted":
                labels, known = as_labels(chunk.numbers(labels, name)), {"0": 0, "1": 1}
            return floats(categories.codes(labels, known, chunk, name))
        y = self.numbers(self.outcome, chunk)
        if "event" in self.extras and self.likelihood.gives_survival and not y.all():
            # Such a row has the likelihood 1, as it does at the least time that has a logarithm.
            y = np.where((y == 0) & (self.censoring_values("event", chunk) == 0), 1e-300, y)
        self.likelihood.check(Outcomes(y, trials), repr(name), chunk.where)
        return y

    def extra(self, name: str, chunk: Chunk) -> Array | None:
        source = self.extras.get(name)
        if source is None or not set(expression(*source).columns) <= chunk.columns.keys():
            return None
        values, what = self.numbers(source, chunk), f"{name} ({source[0]})"
        if name == "trials":
            check_trials(values, chunk.where)
        elif name == "weights":
            refuse_rows(values < 0, values, what, "A weight cannot be negative.", chunk.where)
        elif name == "offset":
            self.likelihood.check_offset(values, what, chunk.where)
        elif name == "exposure":
            rule = "An exposure must be positive. Drop the rows that have none."
            refuse_rows(values <= 0, values, what, rule, chunk.where)
        elif name == "noise_sd":
            refuse_rows(values <= 0, values, what, "A noise sd must be positive.", chunk.where)
        return values

    def repeats(self, chunk: Chunk) -> Array | None:
        """How often each row counts in the likelihood."""
        if (weights := self.extra("weights", chunk)) is None:
            return None
        return (
            floats(weights > 0) if self.weight_kind == "precision" else weights * self.weight_unit
        )

    def _offset(self, chunk: Chunk) -> Array | None:
        offset, exposure = self.extra("offset", chunk), self.extra("exposure", chunk)
        return offset if exposure is None else np.log(exposure) + (0 if offset is None else offset)

    def _noise_sds(self, chunk: Chunk) -> Array | None:
        if (
            self.weight_kind == "precision"
            and (weights := self.extra("weights", chunk)) is not None
        ):
            return floats(np.where(weights > 0, weights, 1.0) ** -0.5)
        return self.extra("noise_sd", chunk)

    def censoring_values(self, keyword: str, chunk: Chunk) -> Array:
        source = self.extras[keyword]
        values = self._values(source, chunk)
        return (
            event_values(values, source[0], chunk)
            if keyword == "event"
            else chunk.numbers(values, source[0])
        )

    def censoring(self, y: Array, chunk: Chunk) -> Array | None:
        given = {
            n: (self.censoring_values(n, chunk), s[0])
            for n, s in self.extras.items()
            if n in CENSORING
        }
        if not given:
            return None
        refuse_untransformed(y, given, outcome := expression(*self.outcome), chunk)
        return sides_of(y, given, outcome.name, chunk.where)

    def role_labels(self, role: str, chunk: Chunk) -> Labels:
        source = self.extras[role]
        return as_labels(self._values(source, chunk), source[0])

    def has(self, role: str, chunk: Chunk) -> bool:
        return role in self.extras and set(self.columns_of(role)) <= chunk.columns.keys()

    def units(self, chunk: Chunk) -> tuple[Indices, list[str]]:
        """Return each row's set, stratum or subject, and their labels."""
        if STRATA in self.extras:
            return units.numbered_units(self.role_labels(STRATA, chunk), self.options.strata, chunk)
        if self.has(SUBJECT, chunk):
            return units.numbered_units(self.role_labels(SUBJECT, chunk), (), chunk)
        return np.arange(chunk.length) * (SUBJECT in self.extras), [""]

    def entries(self, chunk: Chunk) -> Array:
        """Return the start of each row's follow-up."""
        if SPELL_START in chunk.columns:
            return floats(chunk.columns[SPELL_START])
        entry, stop = self.numbers(self.extras[ENTRY], chunk), self.numbers(self.outcome, chunk)
        what, rule = f"The start ({self.extras[ENTRY][0]})", "Count time from an earlier origin."
        refuse_rows(entry < 0, entry, what, f"A time cannot be negative. {rule}", chunk.where)
        rule = "A stop must come after its start. Correct the row, or drop it if it has no length."
        refuse_rows(stop <= entry, stop, f"The stop ({self.outcome[0]})", rule, chunk.where)
        return entry

    def spells(self, chunk: Chunk) -> tuple[Mask, Array]:
        """Return which rows another continues with no change, and when each row's spell began."""
        others = (own for role, own in self.extras.items() if role not in (ENTRY, "event"))
        used = (expression(*own).columns for own in (*self.factors.values(), *others))
        alike = dict.fromkeys(name for own in used for name in own if name in chunk.columns)
        entry, stop = self.entries(chunk), self.numbers(self.outcome, chunk)
        is_censored = self.censoring_values("event", chunk) == 0
        return spells(patterns(chunk, alike)[1], entry, stop, is_censored)

    def _of_design(self, chunk: Chunk, training: bool) -> dict[str, Any]:
        """Return the fields of `Rows` for late entry, strata and repeated measures."""
        found: dict[str, Any] = {}
        if training and ENTRY in self.extras:
            if ((entry := self.entries(chunk)) != self.options.origin).any():
                found["entry"] = entry
            if SPELL_START not in chunk.columns and (continued := self.spells(chunk)[0]).any():
                found["continued"] = continued
        if self.options.conditional and (self.has(STRATA, chunk) or STRATA not in self.extras):
            found["units"], labels = self.units(chunk)
            if self.options.knots and not training:
                units.refuse_thin_strata(found["units"], labels, len(self.options.strata), chunk)
        if (repeated := self.options.repeated) and self.has(VISIT, chunk):
            visits, name = self.role_labels(VISIT, chunk), self.extras[VISIT][0]
            found["visits"] = categories.codes(visits, numbered(repeated.visits), chunk, name)
            found["units"] = self.units(chunk)[0]
        return found

    def _grouping(self, at: int, chunk: Chunk, how: str, allow_new: bool) -> Grouping:
        group, term, every = self.groups[at], self.group_terms[at], np.arange(chunk.length)
        if how == "typical":
            return term.at_levels(0 * every, 0 * self.group_values(group, chunk))
        if how == "population":
            return term.at_levels(len(term.levels) + every, self.group_values(group, chunk))
        return term.columns(self.group_call(group), chunk, allow_new)

    def rows(
        self, chunk: Chunk, training: bool, groups: Sequence[str] = (), forecasting: bool = False
    ) -> Rows:
        """Return the rows of a chunk that has no missing values.

        `groups` says for each term whether the rows have their "fitted" levels, which may then be
        new, a "typical" one, or each a new one from the "population".
        """
        ways = groups or ["fitted"] * len(self.groups)
        allow_new, trials = bool(groups) or not training, self.extra("trials", chunk)
        groupings = tuple(self._grouping(at, chunk, how, allow_new) for at, how in enumerate(ways))
        groupings += tuple(
            own["term"].columns(self.call(own["factor"]), chunk, forecasting) for own in self.fields
        )
        features, y = self._features(chunk), self.outcomes(chunk, trials) if training else None
        return Rows(
            features,
            y,
            self.repeats(chunk) if training else None,
            self._offset(chunk),
            trials,
            self._noise_sds(chunk),
            groupings,
            indivisible=self.weight_kind == "sampling",
            censoring=None if y is None else self.censoring(y, chunk),
            exposure=self.extra("exposure", chunk) if self.options.by_exposure else None,
            **self._of_design(chunk, training),
        )

    def with_predictors(self, rows: Rows, chunk: Chunk, groups: Sequence[str] = ()) -> Rows:
        """Return the rows with the predictors of this chunk, which otherwise has the same rows."""
        levels = list(rows.groups)
        for at, group in enumerate(self.groups):
            if group["blocks"] and not (groups and groups[at] == "typical"):
                levels[at] = replace(levels[at], values=self.group_values(group, chunk))
        return replace(rows, X=self._features(chunk), groups=tuple(levels))
