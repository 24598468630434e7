"""Learn an `Encoding` from a whole table: levels, scales, knots, and the family."""

import ast
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array, floats
from credo.errors import CredoError, DataWarning, listing, warn
from credo.families.catalogue import FAMILIES, automatic, for_labels
from credo.families.options import CENSORING, FamilyOptions
from credo.fitted import require_weight
from credo.formula import categories, curves, designs, holes, training
from credo.formula.categories import Tally
from credo.formula.covariance import read_covariances
from credo.formula.encoding import Block, Encoding
from credo.formula.expressions import (
    STRATA,
    SURVIVAL,
    Expression,
    column_name,
    expression,
    quoted,
    with_pi,
)
from credo.formula.neighbours import read_neighbours
from credo.formula.outcome import ordered_levels, with_events, with_events_as_in_r
from credo.formula.suspects import Suspicion, holds_dates, missing_mark, suspect
from credo.formula.syntax import (
    Parsed,
    Term,
    clauses,
    codings,
    expressions_in,
    parse,
    refuse_bare_names,
)
from credo.rows.variable import Measure, Variable
from credo.tables.base import Selection, Table
from credo.tables.columns import Chunk, Labels, as_labels, label_of
from credo.terms.catalogue import FIELDS
from credo.terms.group import Group
from credo.terms.related import RelatedGroup
from credo.terms.smooth import Smooth

_DESIGN_BYTES = 2**33  # the largest design matrix that is held at once
_STREAMED_CHUNK_ROWS = 2**18  # about the most that a file's chunk has


def _source(parsed: Expression) -> tuple[str, bool]:
    bare = isinstance(parsed.tree, ast.Name) and parsed.tree.id == parsed.name
    return parsed.source or parsed.name, bare


def _weights(encoding: Encoding, unit: float, chunk: Chunk) -> Array:
    return unit * floats(encoding.repeats(chunk))


def measuring(encoding: Encoding, rows: Selection, unit: float = 1.0) -> Measure:
    """Makes a `Variable` of these rows, with their weights times `unit`."""
    weights = partial(_weights, encoding, unit) if "weights" in encoding.extras else None
    return lambda values: Variable(rows, values, weights)


class _Learner:
    def __init__(self, encoding: Encoding, rows: Selection, all_rows: Selection) -> None:
        self.encoding, self.rows, self.all_rows = encoding, rows, all_rows
        self.measure: Measure = partial(Variable, rows)

    def weigh(self, kind: str | None) -> None:
        """From now on weights count as repeats. Light ones are scaled up to average 1."""
        if "weights" not in self.encoding.extras:
            return
        weights = measuring(self.encoding, self.rows)(partial(_weights, self.encoding, 1.0))
        count, total, squares = weights.sum(lambda w, _: (len(w), float(w.sum()), float(w @ w)))
        require_weight(total)
        if kind is None:
            training.require_counts(self.encoding, self.rows)
        if kind == "sampling":  # Kish's (1965) effective sample size
            self.encoding = replace(self.encoding, weight_unit=total / squares)
            total *= self.encoding.weight_unit
        self.measure = measuring(self.encoding, self.rows, max(count / total, 1.0))

    def variable(self, source: tuple[str, bool]) -> Variable:
        found, narrow = self.measure(partial(self.encoding.numbers, source)), self.rows.narrow
        needed = [*expression(*source).columns, *self.encoding.columns_of("weights")]
        return replace(found, rows=narrow(needed)) if narrow else found

    def scalings(self, parsed: Expression) -> None:
        known = self.encoding.scalings
        for key, function, inner in parsed.scalings:
            if key not in known:
                values = self.variable((ast.unparse(inner.tree), False))
                count, mean, squares = values.mean_and_squares()
                if function != "center" and not squares:
                    raise CredoError(
                        f"In {parsed.name!r}, a constant cannot be scaled. Leave it out."
                    )
                spread = np.sqrt(squares / max(count - (function == "scale"), 1))
                known[key] = mean, 1.0 if function == "center" else float(spread)

    def tallies(self, wanted: dict[str, Expression], labelled: bool) -> dict[str, Tally | None]:
        """The labels of each expression that gives text or is wrapped in C()."""
        scalings = self.encoding.scalings

        def count(chunk: Chunk) -> tuple[Tally | None, ...]:
            columns = [(e, e.evaluate(chunk, scalings)) for e in wanted.values()]
            return tuple(
                Tally.of(as_labels(column, e.name))
                if isinstance(column, Labels) or e.expansion == "C"
                else None
                for e, column in columns
            )

        # In a table without text, the first chunk shows whether there is anything to count.
        if not (labelled or self.rows.in_memory or any(count(next(self.rows.chunks())))):
            return dict.fromkeys(wanted)
        return dict(zip(wanted, self.rows.reduce(count), strict=True))

    def refuse_suspects(self, parsed: Expression, tally: Tally, is_outcome: bool = False) -> None:
        if not parsed.expansion and (found := suspect(parsed.name, tally, is_outcome)):
            self.report(parsed, found, f" For categories, write C({quoted(parsed.name)}).")

    def report(self, parsed: Expression, found: Suspicion, otherwise: str = "") -> None:
        label, scalings = found.label, self.encoding.scalings

        def places(chunk: Chunk) -> list[str]:
            labels = as_labels(parsed.evaluate(chunk, scalings))
            rows = np.flatnonzero(
                np.array([name == label for name in labels.names], bool)[labels.codes]
            )
            return [chunk.where(int(row)) for row in rows[:1]]

        cell = f"{label!r} in {self.all_rows.reduce(places)[0]}"
        message = f"Column {parsed.name!r} {found.finding} {cell}. {found.remedy}{otherwise}"
        if found.certain:
            raise CredoError(message)
        warn(DataWarning, message)

    def outcome(
        self, parsed: Expression, tally: Tally | None, family: str
    ) -> tuple[str, list[str]]:
        """The family, and the classes if it has any."""
        if tally is not None:
            self.refuse_suspects(parsed, tally, is_outcome=True)
        if family != "auto" and (
            not FAMILIES[family].support.most_classes or "trials" in self.encoding.extras
        ):
            return family, []
        values = replace(self.variable(_source(parsed)), weights=None)
        ordered = family != "auto" and FAMILIES[family].support.ordered
        found: list[Any] = tally.levels if tally else values.distinct().tolist()
        if ordered and len(found) <= FAMILIES[family].support.most_classes:
            found = ordered_levels(parsed, tally, values)
        family = automatic(found, tally is not None) if family == "auto" else family
        if not (allowed := FAMILIES[family].support.most_classes):
            return family, []
        if len(levels := list(map(label_of, found))) < 2:
            raise CredoError(
                f"{parsed.name!r} has only one class, {listing(levels)}. A model needs two."
            )
        if len(levels) > allowed:
            most = f"at most {allowed}" if allowed > 2 else "two"
            raise CredoError(
                f"The {family} family needs {most} distinct outcomes, and {parsed.name!r} has "
                f"more: {listing(levels)}. For counts out of a total, give trials; or choose "
                "another family."
            )
        if ordered and len(levels) == 2:
            raise CredoError(
                f"{parsed.name!r} has only the two levels {listing(levels)}. Use "
                "family='logistic', which is the same model."
            )
        return for_labels(len(levels)) if allowed > 2 and not ordered else family, levels

    def blocks(self, terms: list[Term]) -> dict[str, list[Block]]:
        categorical = {name for name, state in self.encoding.states.items() if "levels" in state}
        coded = zip(terms, codings(terms, categorical), strict=True)
        return {
            ":".join(term): [block for block in blocks if block] for term, blocks in coded if term
        }

    def group(
        self, factors: Term, effects: list[Term], predictor: str, covariances: dict[str, Any]
    ) -> dict[str, Any]:
        blocks = [block for term in self.blocks(effects).values() for block in term]
        group: dict[str, Any] = {"factors": list(factors), "intercept": () in effects}
        group |= {"blocks": blocks, "centres": {}, "predictor": predictor}
        call, factor = self.encoding.group_call(group), self.encoding.grouping_factor(factors)
        tally = factor.tally(self.rows)
        if len(factors) == 1 and (found := missing_mark(tally)):
            self.report(factor.parts[0], found)
        call = call._replace(
            variables=[replace(factor, counted=tally)], given=covariances.get(call.name)
        )
        term = (RelatedGroup if call.given else Group).learn(call, self.rows, self.measure)
        group |= {"levels": list(term.levels), "spreads": list(term.spreads)}
        return group | {"means": None, "products": None, "related": getattr(term, "related", None)}


def _smooth_terms(parsed: Parsed) -> tuple[list[Term], list[str]]:
    """The terms, in which a smooth stands for its straight lines, and the smooths."""
    special = [
        name for name, factor in parsed.factors.items() if factor.expansion in ("s", *FIELDS)
    ]
    elsewhere = [term for term in parsed.terms if len(term) > 1]
    elsewhere += [term for group in parsed.groups for term in (*group.effects, group.factors)]
    if misplaced := [name for term in elsewhere for name in term if name in special]:
        raise CredoError(
            f"{misplaced[0]!r} must be a term of its own: it cannot be crossed or grouped. For one "
            "in each level of g, give it by=g."
        )

    def has_own_line(factor: Expression) -> bool:
        if factor.expansion != "s" or "period" in dict(factor.keywords):
            return False
        return bool(factor.beside or factor.by) or (ast.unparse(factor.tree),) not in parsed.terms

    lineless = [(name,) for name in special if not has_own_line(parsed.factors[name])]
    bent = [name for name in special if parsed.factors[name].expansion == "s"]
    return [term for term in parsed.terms if term not in lineless], bent


def require_room(encoding: Encoding, rows: int, in_memory: bool) -> None:
    width, stored = encoding.shape
    what = f"The formula expands to {width:,} columns, and"
    remedy = "Use fewer interactions or levels, or a group term such as (1 | g)."
    limits.require_memory(max(min(rows, width), 200) * width, f"{what} their posterior", remedy)
    held = rows if in_memory else min(rows, _STREAMED_CHUNK_ROWS)
    limits.require_memory(held * stored, f"{what} {held:,} rows of them", remedy, _DESIGN_BYTES)


def learn(
    formula: str,
    table: Table,
    family: str,
    extras: dict[str, str],
    missing: str,
    weight_kind: str | None,
    options: FamilyOptions,
    neighbours: Any = None,
    covariance: Any = None,
    settled: Encoding | None = None,
) -> tuple[Encoding, Selection]:
    """Return the encoding, not yet centred, and the table's usable rows.

    A part of a larger table takes its family and its named columns from the `settled` encoding of
    the whole. Its groups, series and smooths are its own.
    """
    spelled = (
        str if "pi" in map(str.casefold, table.names) or not isinstance(formula, str) else with_pi
    )
    given = {
        name: expression(text, True) if text in table.names else expression(spelled(text))
        for name, text in extras.items()
    }
    reserved = {table.find(column) for parsed in given.values() for column in parsed.columns}
    others = [name for name in table.names if name not in reserved and name not in table.index]
    try:
        parts = {
            name: parse(clause and spelled(clause), others)
            for name, clause in clauses(formula).items()
        }
        factors = {name: factor for part in parts.values() for name, factor in part.factors.items()}
        parsed = Parsed(
            parts[""].outcome, [], [g for part in parts.values() for g in part.groups], factors
        )
        for each in (parsed.outcome, *parsed.factors.values()):
            for name in each.columns:
                table.find(name)
    except CredoError:
        refuse_bare_names(formula, table.names, failed=True)
        raise
    refuse_bare_names(formula, table.names, failed=False)
    for name in FAMILIES[family].shares_terms if family != "auto" else ():
        own = parts[""]
        fixed = [
            term for term in own.terms if all(own.factors[n].expansion not in FIELDS for n in term)
        ]
        parts.setdefault(
            name, Parsed(own.outcome, fixed, [], {n: own.factors[n] for t in fixed for n in t})
        )
    shapes = {name: _smooth_terms(part) for name, part in parts.items()}
    is_absorbed = STRATA in extras or (family != "auto" and FAMILIES[family].thresholds)
    if is_absorbed and () not in shapes[""][0]:
        shapes[""][0].insert(0, ())  # strata or thresholds stand in for it, and decide the coding
    terms = [term for own, _ in shapes.values() for term in own]
    bent = [name for _, own in shapes.values() for name in own]
    encoding = Encoding(
        formula=formula,
        family=family,
        outcome=_source(parsed.outcome),
        classes=[],
        extras={name: _source(extra) for name, extra in given.items()},
        factors={name: _source(factor) for name, factor in parsed.factors.items()},
        text_columns=[],
        scalings=dict(settled.scalings) if settled else {},
        states={},
        intercept=() in shapes[""][0],
        terms={},
        smooths=shapes[""][1],
        groups=[],
        centres={},
        weight_kind=weight_kind or "frequency",
        options=options,
    )
    coded = [f for f in (parsed.outcome, *parsed.factors.values()) if f.expansion == "C"]
    coded += [parsed.factors[name] for group in parsed.groups for name in group.factors]
    labelled = [column for factor in coded if (column := column_name(factor.tree))]
    coded = [f if f.expansion == "icar" else f.by for f in parsed.factors.values()]  # type: ignore[misc]
    labelled += [column for factor in coded if factor and (column := column_name(factor.tree))]
    labelled += encoding.label_columns
    all_rows = table.select(replace(encoding.wanted(training=True), categories=labelled))
    all_rows = Selection.of(all_rows.whole()) if encoding.needs_whole_table else all_rows
    training.refuse_outcome_as_predictor(encoding)
    # The groups are not learned yet, but their labels must not be taken for quantities.
    named = replace(encoding, groups=[{"factors": group.factors} for group in parsed.groups])
    if missing == holes.IMPUTE:
        all_rows = Selection.of(holes.with_stand_ins(named, all_rows.whole()))
    rows, count, text = training.training_rows(named, all_rows, missing)
    if not count:
        raise CredoError("The table has no rows. It needs a header, then a line for each row.")
    for each in parsed.factors.values():
        if odd := [name for name in each.dates if name not in text]:
            raise CredoError(f"In {each.name!r}, {odd[0]!r} must hold dates, such as 2024-03-01.")
    learner = _Learner(encoding, rows, all_rows)
    for each in given.values():
        learner.scalings(each)
    if settled and "event" in extras:
        event = {"event": settled.extras["event"]}
        learner.encoding = replace(encoding, extras=encoding.extras | event)
    elif any(own.expansion == SURVIVAL for own in expressions_in(clauses(formula)[""])):
        learner.encoding = with_events_as_in_r(encoding, learner.variable, text)
    rows, fewer = designs.joined(learner.encoding, rows)
    if options.repeated:
        learner.encoding = designs.with_visits(learner.encoding, rows.whole())
    learner = _Learner(learner.encoding, rows, all_rows)
    learner.weigh(settled.weight_kind if settled else weight_kind)
    for each in (parsed.outcome, *parsed.factors.values()):
        learner.scalings(each)
    predictors = [
        n for term in (*terms, *(t for g in parsed.groups for t in g.effects)) for n in term
    ]
    wanted = {name: parsed.factors[name] for name in (*predictors, *bent)}
    counted = {} if settled else {"": parsed.outcome} | wanted
    tallies = learner.tallies(counted, bool(text) or rows.delayed is not None)
    for name, factor in wanted.items():
        tally = tallies.get(name)
        if factor.expansion == "s":
            encoding.states[name] = Smooth.learn(encoding.call(name), rows, learner.measure).state
        elif settled:
            encoding.states.update({name: settled.states[name]} if name in settled.states else {})
        elif tally is not None and not factor.expansion and holds_dates(tally):
            continue  # they count as days
        elif factor.expansion not in ("", "C"):
            encoding.states[name] = curves.learn(factor, learner.variable(_source(factor)))
        elif tally is not None and (tally.order != "boolean" or factor.expansion):
            learner.refuse_suspects(factor, tally)
            encoding.states[name] = categories.coding(factor, tally)
    if settled:
        family, classes = settled.family, settled.classes
    else:
        family, classes = learner.outcome(parsed.outcome, tallies[""], family)
    written = [(name, group) for name, part in parts.items() for group in part.groups]
    known = read_covariances(covariance, [":".join(group.factors) for _, group in written])
    groups = [
        learner.group(g.factors, g.effects, name, known) | {"written": at}
        for at, (name, g) in enumerate(written)
    ]
    further = {
        name: {
            "intercept": () in own,
            "terms": learner.blocks(own),
            "smooths": curved,
            "centres": {},
        }
        for name, (own, curved) in shapes.items()
        if name
    }
    levels = tuple(classes) if FAMILIES[family].support.ordered else ()
    censoring = tuple(name for name in extras if name in CENSORING)
    has_levels = bool(groups) or any(own.expansion in FIELDS for own in factors.values())
    options = designs.with_entries(learner.encoding, rows, has_levels)
    encoding = replace(
        learner.encoding,
        intercept=encoding.intercept and not options.conditional,
        family=family,
        classes=classes,
        text_columns=sorted(text),
        terms=learner.blocks(shapes[""][0]),
        further=further,
        options=replace(
            options,
            further=tuple(further),
            censoring=censoring,
            levels=levels,
            by_exposure="exposure" in extras and FAMILIES[family].follows_exposure,
        ),
        groups=sorted(groups, key=lambda group: len(group["levels"]) * len(group["spreads"])),
    )
    found = [
        (p, n, f)
        for p, part in parts.items()
        for n, f in part.factors.items()
        if f.expansion in FIELDS
    ]
    if neighbours is not None and all(factor.expansion != "icar" for *_, factor in found):
        raise CredoError(
            "neighbours is given, but the formula has no icar(area). Add it, or leave them out."
        )
    for predictor, name, factor in found:
        shown, copies = f"{predictor}:{name}".removeprefix(":"), encoding.likelihood.predictors
        pairs = partial(read_neighbours, neighbours)
        call = encoding.call(name)._replace(name=shown, copies=copies, given=pairs)
        term = FIELDS[factor.expansion].learn(call, rows, learner.measure)
        encoding.fields.append({"factor": name, "predictor": predictor, "term": term})
    require_room(encoding, count, rows.in_memory)
    encoding = with_events(encoding, learner.measure(partial(encoding.numbers, encoding.outcome)))
    if not settled:
        designs.refuse_matched_sets(encoding, rows, count, all_rows)
    return designs.completed(encoding, rows, fewer), rows
