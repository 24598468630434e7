"""An average over rows and groups: the question for the model, and its words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from credo import limits
from credo.analysis import columns, nesting
from credo.analysis.answer import answer, summarised
from credo.analysis.population import Population, balanced_grid, in_cells
from credo.analysis.unknown import with_forecasts
from credo.arrays import Array, Indices, floats
from credo.errors import CredoError, DataWarning, collecting_warnings, listing, warn
from credo.families.outcomes import refuse_rows
from credo.fitted import Model
from credo.formula.categories import Tally, known_level
from credo.formula.encoding import Encoding
from credo.formula.expressions import column_name, expression
from credo.formula.roles import ENTRY, SUBJECT, VISIT
from credo.formula.steps import ELAPSED
from credo.imputation.stored import IS_FURTHER, SHARE
from credo.posterior.base import check_draws, check_level
from credo.questions import averages
from credo.questions.averages import RATIOS, Question, Sample, Setting
from credo.tables.columns import Chunk, Labels, is_dates, label_of, patterns

SCALES = {
    "difference": "difference in",
    "ratio": "ratio of",
    "odds_ratio": "ratio of",
    "slope": "slope of",
}
_MEANINGS = {
    "population": "averaged over the whole population of levels of {}",
    "fitted": "for these very levels of {}",
    "typical": "at a typical level of {} (its effects are zero)",
}
# Takes the columns that are needed and those that are used if they are there.
Reader = Callable[[list[str], list[str]], Chunk]


@dataclass(frozen=True)
class Request:
    """The arguments that `means` and `effect` share."""

    by: Any
    at: Any
    weights: str | None
    balanced: bool
    groups: str
    level: float
    median: bool
    above: float | None
    draws: int | None
    horizon: float | None


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if pd.api.types.is_list_like(value) else [value]


def shown_value(value: Any) -> str:
    return (
        value if isinstance(value, str) else f"{value:.6g}" if abs(value) < 1e6 else label_of(value)
    )


def setting_label(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={shown_value(value)}" for name, value in values.items())


def up_to(model: Model, horizon: Any = None) -> Model:
    """The model whose mean is the restricted mean time, if a horizon is given or needed."""
    horizon = model.spec.options.end_of_baseline if horizon is None else horizon
    return model if horizon is None else replace(model, spec=model.spec.up_to(horizon))


def outcome_words(encoding: Encoding) -> str:
    name = expression(*encoding.outcome).name
    if len(encoding.classes) > 2:
        return f"the probability of each class of {name}"
    if encoding.classes:
        return f"the probability that {name} is {encoding.classes[1]}"
    return (
        f"the probability of {name} in one trial"
        if "trials" in encoding.extras
        else f"the mean of {name}"
    )


class Averaging:
    """The rows, their cells and the values to set, for a question about some columns."""

    def __init__(
        self, model: Model, encoding: Encoding, read: Reader, asked: Any, request: Request
    ) -> None:
        self.model, self.encoding, self.request = up_to(model, request.horizon), encoding, request
        model.spec.family.require_mean(model.posteriors[0].parameters, model.posteriors[0].weights)
        check_level(request.level)
        if not isinstance(request.at, Mapping | None):
            raise CredoError("at must be a dict of values by column, such as {'dose': [1, 2]}.")
        self.asked = [columns.own_spelling(encoding, name, "column") for name in asked]
        at = {columns.own_spelling(encoding, n, "at"): v for n, v in (request.at or {}).items()}
        used = encoding.wanted(training=False, noise=False).names
        spelled = {name.casefold(): name for name in used}
        self.by = list(
            dict.fromkeys(
                name if name in used else spelled.get(str(name).casefold(), str(name))
                for name in listed(request.by)
            )
        )
        if twice := [name for name in at if name in self.by and name not in self.asked]:
            raise CredoError(
                f"{twice[0]!r} is in both by and at. by splits the rows, and at sets a value in "
                "all of them: keep one."
            )
        at = self._at_every_visit(read, used) | at
        self.set = list(dict.fromkeys([*at, *self.asked]))
        self.ways = self._keeping_sorted_groups(self._meanings(), read)
        trials = encoding.columns_of("trials")
        needed = replace(
            encoding, extras={n: e for n, e in encoding.extras.items() if n != "trials"}
        )
        self.used = list(needed.wanted(False, False, self.ways).names)
        self.rows = self._read(read, trials)
        self.at = {name: self.values(name, given) for name, given in at.items()}

    def _at_every_visit(self, read: Reader, used: Sequence[str]) -> dict[str, list[str]]:
        """Those who drop out count at every visit, so by visit means all subjects at each one.

        That needs the other columns to be known at a missed visit, so they must never change.
        """
        encoding, repeated = self.encoding, self.encoding.options.repeated
        visit, subject = encoding.columns_of(VISIT), encoding.columns_of(SUBJECT)
        if not repeated or len(visit) != 1 or visit[0] not in set(self.by) & set(used):
            return {}
        if visit[0] in self.asked or not column_name(expression(*encoding.extras[VISIT]).tree):
            return {}
        others = [name for name in (*used, *self.by) if name != visit[0]]
        with collecting_warnings():  # the rows are read again, with their warnings
            chunk = read(visit, [*subject, *others])
        if IS_FURTHER in chunk.columns:
            chunk = chunk[np.flatnonzero(chunk.columns[IS_FURTHER] == 0)]
        others = [name for name in others if name in chunk.columns]
        if not encoding.has(SUBJECT, chunk) or len(patterns(chunk, subject)[0]) != len(
            patterns(chunk, [*subject, *others])[0]
        ):
            return {}
        present = set(Tally.of(encoding.role_labels(VISIT, chunk)).levels)
        self.by.remove(visit[0])
        return {visit[0]: [own for own in repeated.visits if own in present]}

    def _counting_once(self, chunk: Chunk) -> Array:
        """Return weights under which a subject counts once, however many rows describe it."""
        encoding, self.counted = self.encoding, "rows"
        shares = floats(chunk.columns.get(SHARE, np.ones(chunk.length)))
        if encoding.has(SUBJECT, chunk) and set(encoding.columns_of(VISIT)) <= set(self.set):
            subjects, self.counted = patterns(chunk, encoding.columns_of(SUBJECT))[1], "subjects"
            return floats(shares / np.bincount(subjects, shares)[subjects])
        if self._of_spells and set(self._of_spells) <= chunk.columns.keys():
            return shares * ~encoding.spells(chunk)[0]
        return shares

    @property
    def _of_spells(self) -> list[str]:
        encoding = self.encoding
        ends = [*expression(*encoding.outcome).columns, *encoding.columns_of("event")]
        return [*encoding.columns_of(ENTRY), *ends] if ENTRY in encoding.extras else []

    def _meanings(self) -> list[str]:
        encoding = self.encoding
        slopes = columns.columns_in(encoding, encoding.predictor_factors)
        named = [
            name for name in self.set if name not in slopes or columns.model_levels(encoding, name)
        ]
        ways = columns.meanings(encoding, self.request.groups, [*named, *self.by])
        terms = [columns.columns_in(encoding, group["factors"]) for group in encoding.groups]
        fitted = [
            name for term, how in zip(terms, ways, strict=True) if how == "fitted" for name in term
        ]
        # The inner factor of a/b has no effect but through its term.
        inner = set(named) - {*slopes, *fitted}
        return [
            "fitted" if inner & set(term) else how for term, how in zip(terms, ways, strict=True)
        ]

    def _keeping_sorted_groups(self, ways: list[str], read: Reader) -> list[str]:
        """If `by` is no predictor, its cells can differ only through the groups that they hold."""
        encoding = self.encoding
        others = [name for name in self.by if name not in encoding.wanted(training=False).names]
        terms = [columns.columns_in(encoding, group["factors"]) for group in encoding.groups]
        if not others or "population" not in ways:
            return ways
        chunk = read(others, [name for term in terms for name in term])
        return [
            "fitted"
            if how == "population"
            and chunk.length
            and set(term) <= chunk.columns.keys()
            and nesting.sorts_levels(chunk, term, others)
            else how
            for term, how in zip(terms, ways, strict=True)
        ]

    def _read(self, read: Reader, trials: list[str]) -> Population:
        encoding, given = self.encoding, self.request.weights
        if not isinstance(given, str | None):
            raise CredoError("weights must name a column of data. Add it to the table.")
        own = given is None or given == encoding.extras.get("weights", ("",))[0]
        needed = [name for name in self.used if name not in self.set] + self.by
        self.is_sample = own and encoding.weight_kind == "sampling" and not self.request.balanced
        self.clusters = encoding.columns_of("clusters") if self.is_sample else []
        optional = [*self.set, *(encoding.columns_of("weights") + trials) * own, *self.clusters]
        optional += [*encoding.columns_of(SUBJECT), *self._of_spells]
        chunk = read(needed + ([] if given is None or own else [given]), optional)
        if not chunk.length:
            raise CredoError(
                "There are no complete rows to average over. Check the filter that chose them."
            )
        self.is_sample &= set(encoding.columns_of("weights")) <= chunk.columns.keys()
        self.clusters *= set(self.clusters) <= chunk.columns.keys()
        # In a small part of the table, levels could seem nested by chance.
        self.nests = (
            list(nesting.nests(encoding, chunk))
            if 2 * chunk.length >= self.model.moments.rows
            else []
        )
        elapsed = [own for own in encoding.fields if getattr(own["term"], "clock", "") == ELAPSED]
        zoned = set(columns.columns_in(encoding, (own["factor"] for own in elapsed))) - set(
            self.set
        )
        chunk = columns.with_days(encoding, chunk, [*self.by, *zoned])
        if given is None or own:
            weights, self.weighted_by = columns.row_weights(encoding, chunk)
        else:
            weights, self.weighted_by = chunk.numbers(chunk.columns[given], given), [given]
            bad = (weights < 0) | np.isinf(weights)
            refuse_rows(
                bad,
                weights,
                f"weights ({given})",
                "A weight must be finite, and zero or more.",
                chunk.where,
            )
        once = self._counting_once(chunk)
        weights = weights * once
        if not weights.any():
            raise CredoError(
                "Every row has a weight of zero, so there is nothing to average. Give other "
                "weights."
            )
        given_rows = chunk.length - int(floats(chunk.columns.get(IS_FURTHER, ())).sum())
        self.count, kept = (
            round(float(once.sum())) if self.counted == "subjects" else given_rows,
            [n for n in (*self.used, *self.by, *self.set, *self.clusters) if n in chunk.columns],
        )
        return Population(
            replace(chunk, columns={name: chunk.columns[name] for name in kept}), weights
        )

    def levels(self, name: str) -> list[str] | None:
        return columns.levels_of(self.encoding, self.rows.chunk, name)

    def numbers(self, name: str) -> Array:
        if name not in self.rows.chunk.columns:
            raise CredoError(f"There is no column {name!r} to take values from. Give them with at.")
        return floats(self.rows.chunk.columns[name])[self.rows.weights > 0]

    def values(self, name: str, given: Any) -> list[Any]:
        """Return the values as levels that the model knows, or as numbers."""
        if not (values := listed(given)):
            raise CredoError(
                f"at gives no values for {name!r}. Give at least one, or leave it out."
            )
        if levels := self.levels(name):
            return list(dict.fromkeys(known_level(value, levels, name) for value in values))
        if name in self.encoding.text_columns and is_dates(
            days := Labels.of(np.arange(len(values)), pd.Index(values), name)
        ):
            return list(dict.fromkeys(self.rows.chunk.numbers(days, name).tolist()))
        if name in self.encoding.text_columns:
            return list(dict.fromkeys(map(label_of, values)))
        numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").astype(float)
        if not np.isfinite(numbers).all():
            raise CredoError(f"{name!r} is a number, and cannot be set to {listing(values)}.")
        return list(dict.fromkeys(numbers.tolist()))

    def others(self) -> list[dict[str, Any]]:
        """Every combination of the values of `at`, for the columns that are not asked about."""
        return all_settings({name: v for name, v in self.at.items() if name not in self.asked})

    def ask(
        self,
        settings: list[dict[str, Any]],
        results: list[tuple[str, int, int | None]],
        scale: str,
        moved: str | None = None,
    ) -> pd.DataFrame:
        """Each result has a name, and the places of one or two settings.

        For a slope, the settings are in pairs, in which `moved` goes a little down and then up.
        """
        encoding, rows, others = self.encoding, self.rows, self.others()
        free = [
            n for n in dict.fromkeys([*self.used, *self.by]) if n not in settings[0] | others[0]
        ]
        if self.request.balanced:
            if unused := [name for name in self.by if name not in self.used]:
                raise CredoError(
                    f"The model does not use {unused[0]!r}, so a balanced grid is the same in all "
                    "its subgroups. Leave out balanced or by."
                )
            rows = balanced_grid(encoding, rows, list(dict.fromkeys([*free, *self.by])), self.by)
        rows, starts, cells = in_cells(
            encoding, rows.distinct([*free, *self.by, *self.clusters]), self.by
        )
        model, forecasts = self._with_other_times(
            rows.chunk, [a | b for a, b in product(others, settings)]
        )
        require_few(len(results) * len(cells) * len(others))
        spread = (
            float(self.numbers(moved).std() or 1.0)
            if moved and moved in self.rows.chunk.columns
            else 1.0
        )

        def each_setting() -> Iterator[Setting]:
            for at, (other, own) in enumerate(product(others, settings)):
                chunk = columns.with_values(rows.chunk, other | own)
                shares = plain = self._possible(chunk, rows.weights, starts, other | own)
                if moved:
                    ends = averages.either_side(floats(chunk.columns[moved]), spread)
                    chunk, shares = (
                        replace(chunk, columns=chunk.columns | {moved: ends[at % 2]}),
                        shares / (ends[1] - ends[0]),
                    )
                yield Setting(self._encoded(chunk, at, forecasts), shares, plain)

        names, places = [], []
        for (cell, within), (at, other), (name, *pair) in product(
            enumerate(cells), enumerate(others), results
        ):
            given = ", ".join(filter(None, [setting_label(other), within]))
            name = " | ".join(filter(None, [name, given])) or "all rows"
            names += [f"{label}:{name}" for label in self.model.spec.classes] or [name]
            places.append([(at * len(settings) + (p or 0)) * len(cells) + cell for p in pair])
        after, before = np.array(places, np.intp).T
        question = Question(
            each_setting, len(others) * len(settings), starts,
            tuple(how == "population" for how in self.ways),
            after, None if results[0][2] is None else before, scale,
            encoding.log_unit if self.model.spec.family.is_additive else None,
            self._sample(rows),
        )  # fmt: skip
        return answer(self._table(model, names, question), self._words(question))

    def _with_other_times(self, chunk: Chunk, settings: list[dict[str, Any]]) -> tuple[Model, bool]:
        """The model that reaches the rows' times, also where a series was not fitted at them."""
        series = columns.columns_in(self.encoding, (own["factor"] for own in self.encoding.fields))
        if not series or set(series) & settings[0].keys():  # else each setting has other times
            return self.model, False
        posterior = with_forecasts(self.model.posteriors[0], self.encoding, chunk)
        return replace(self.model, solved=(posterior,)), True

    def _possible(
        self, chunk: Chunk, shares: Array, starts: Indices, setting: dict[str, Any]
    ) -> Array:
        """The shares, among the rows whose levels can go together."""
        for nest in self.nests:
            shares = shares * nest.possible(chunk)
            totals = np.add.reduceat(shares, starts[:-1])
            if not totals.all():
                raise CredoError(
                    f"Each level of {nest.inner!r} occurs with only one level of {nest.outer!r}, "
                    f"so {setting_label(setting)} cannot be set in all these rows or subgroups. "
                    "Ask about one of the two columns at a time."
                )
            shares = shares / np.repeat(totals, np.diff(starts))
        return shares

    def _sample(self, rows: Population) -> Sample | None:
        if not self.is_sample:
            return None
        if self.clusters:
            return Sample(patterns(rows.chunk, self.clusters)[1], np.ones(rows.chunk.length))
        assert rows.spreads is not None
        return Sample(np.arange(rows.chunk.length), rows.spreads)

    def _encoded(self, chunk: Chunk, setting: int, forecasting: bool) -> Any:
        """A new level that a setting makes, by crossing, is not another setting's."""
        rows, groups = self.encoding.rows(chunk, False, self.ways, forecasting), []
        for term, group in zip(self.encoding.groups, rows.groups, strict=False):
            made = bool(set(self.set) & set(columns.columns_in(self.encoding, term["factors"])))
            moves = made * setting * chunk.length * (group.codes >= group.levels)
            groups.append(replace(group, codes=group.codes + moves))
        groups += rows.groups[len(groups) :]  # those of series and maps
        return replace(rows, groups=tuple(groups), trials=None, noise_sd=None)

    def _table(self, model: Model, names: list[str], question: Question) -> pd.DataFrame:
        request = self.request
        if request.draws is not None:
            count = check_draws(request.draws, max(len(names), self.model.posteriors[0].prior.size))
            drawn = averages.result_draws(model, question, max(count, 1), np.random.default_rng(0))
            return pd.DataFrame(drawn[:count], columns=names)
        results = averages.results(model, question)
        table = summarised(
            names, results, request.level, question.scale in RATIOS, request.median, request.above
        )
        if question.before is not None and not table["sd"].any():
            warn(
                DataWarning,
                f"The change in {listing(self.asked)} changes no prediction, so the effect is "
                "exactly none. Give other values, or groups='fitted' if it acts only within "
                "groups.",
            )
        return table

    def _words(self, question: Question) -> str:
        encoding, request = self.encoding, self.request
        what = outcome_words(encoding)
        if horizon := self.model.spec.horizon("mean"):
            what = f"{what.replace('mean', 'restricted mean', 1)} up to {horizon:.6g}"
        if question.scale in RATIOS and question.log_unit:
            what = f"the geometric mean of the outcome behind {expression(*encoding.outcome).name}"
        if question.scale == "odds_ratio":
            what = what.replace("probability", "odds", 1)
        if question.before is not None:
            change = (
                f"for each unit of {self.asked[0]}"
                if question.scale == "slope"
                else f"as {self.asked[0]} changes"
            )
            what = f"the {SCALES[question.scale]} {what}, {change}"
        elif self.asked:
            what += f", with {' and '.join(self.asked)} set as shown"
        over = (
            f"the {self.count:,} {self.counted} given"
            + f", weighted by {' times '.join(self.weighted_by)}" * bool(self.weighted_by)
        )
        over = (
            "a grid with every level equally and numbers at their means"
            if request.balanced
            else over
        )
        sentences = [
            f"This is {what}, averaged over {over}"
            + f", within each {' and '.join(self.by)}" * bool(self.by)
        ]
        sentences += ["It allows for the rows being a sample"] * self.is_sample
        for extra in ("exposure", "offset"):
            if extra in encoding.extras:
                sentences.append(f"It includes the {extra}, {encoding.extras[extra][0]}")
        for how, words in _MEANINGS.items():
            terms = (g for g, own in zip(encoding.groups, self.ways, strict=True) if own == how)
            if names := dict.fromkeys(":".join(group["factors"]) for group in terms):
                sentences.append(f"It is {words.format(' and '.join(names))}")
        if request.draws is None:
            sentences.append(f"Intervals hold {100 * request.level:g}%")
            sentences += ["p_positive is the chance of a ratio above 1"] * (
                question.scale in RATIOS
            )
            sentences += (
                []
                if request.above is None
                else [f"p_above is the chance of over {request.above:g}"]
            )
        return ". ".join(sentences) + "."


def require_few(count: int) -> None:
    if count > limits.RESULTS:
        raise CredoError(
            f"That asks for {count:,} results; the limit is {limits.RESULTS:,}. Choose fewer "
            "values with at, or fewer cells with by."
        )


def all_settings(values: dict[str, list[Any]]) -> list[dict[str, Any]]:
    require_few(prod(map(len, values.values())))
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]
