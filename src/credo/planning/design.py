"""The table of a study that has not been run: its predictors, and places for its outcomes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credo.analysis.analysis import Analysis
from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.families.catalogue import FAMILIES
from credo.formula.encoding import Encoding
from credo.formula.expressions import SUCCESSES, SURVIVAL, column_name, expression
from credo.formula.roles import ENTRY, SUBJECT
from credo.formula.syntax import clauses, expressions_in, mentioned_columns, parse
from credo.tables.base import ChunkTable, Wanted
from credo.tables.columns import Chunk, Column, Labels, as_labels, crossed
from credo.terms.base import NOISE


def with_plain_outcome(analysis: Analysis) -> tuple[Analysis, str]:
    """Return it with an outcome such as log(y) taken as a column, and the outcome's name."""
    outcome = expressions_in(clauses(analysis.formula)[""])[0]
    if outcome.expansion in (SUCCESSES, SURVIVAL, "C") or column_name(outcome.tree):
        if name := column_name(outcome.tree):
            return analysis, name
        raise CredoError(f"In {outcome.name}, the outcome must be a plain column. Name it so.")
    name = outcome.name.replace("`", "")
    return replace(analysis, formula=f"`{name}` ~{analysis.formula.partition('~')[2]}"), name


def _stand_in(family: str, classes: list[str], rows: int, has_trials: bool) -> Column:
    """Return outcomes that the family could have given. They only serve to learn the columns."""
    support, random = FAMILIES[family].support, np.random.default_rng(0)
    if classes and not has_trials:
        return Labels(random.permutation(rows) % len(classes), tuple(classes), "ordered")
    if support.most_classes:
        return floats(random.permutation(rows) % 2)
    return (
        random.uniform(0.1, 0.9, rows)
        if support.continuous
        else floats(random.permutation(rows) % 4)
    )


def classes_named(family: str, truth: Collection[str]) -> list[str]:
    """Return those of an ordinal or a multinomial outcome, from the names of its coefficients."""
    if (most := FAMILIES[family].support.most_classes) <= 2:
        return []
    cuts = (re.fullmatch(r"cut\[(.*)\|(.*)\]", name) for name in truth)
    above = {found[1]: found[2] for found in cuts if found}
    labels = [name.removesuffix(":Intercept") for name in truth if name.endswith(":Intercept")]
    labels = labels or [label for label in above if label not in above.values()][:1]
    while labels and labels[-1] in above:
        labels.append(above.pop(labels[-1]))
    if not 2 < len(labels) <= most:
        example = (
            "'cut[low|mid]' and 'cut[mid|high]'"
            if FAMILIES[family].support.ordered
            else "'red:Intercept'"
        )
        raise CredoError(
            f"The classes of a {family} outcome are taken from the names in truth, such as "
            f"{example}. Name at least three, or give design an outcome column that has them all."
        )
    return labels


def family_for(analysis: Analysis, truth: Mapping[str, Any], has_outcome: bool) -> str:
    if (family := analysis.roles.family) != "auto" or has_outcome:
        return family
    if not any(str(name).startswith(NOISE) for name in truth):
        raise CredoError(
            "design has no outcomes to tell the family from. Give family, such as 'logistic'. For "
            "a Gaussian outcome, give 'sigma' in truth."
        )
    return "gaussian"


@dataclass(frozen=True, eq=False)
class Design:
    """`chunk` has the user's rows. A follow-up time is where a row is censored."""

    chunk: Chunk
    outcome: str
    event: str  # its column, or empty
    follow_up: Array | None
    renewed: tuple[str, ...] = ()  # the columns whose levels are new in each repeat

    @staticmethod
    def read(analysis: Analysis, data: Any, outcome: str, others: Collection[str]) -> "Design":
        table, roles = analysis.open(data), analysis.roles.columns
        event = roles.get("event", "")
        if (
            event
            and event not in table.names
            and not (event := column_name(expression(event).tree) or "")
        ):
            raise CredoError(
                "In a simulation, the event must be a plain column, as in Surv(t, died)."
            )
        names = [*mentioned_columns(analysis.formula), *others]
        names += [
            n
            for own in roles.values()
            for n in ([own] if own in table.names else expression(own).columns)
        ]
        has = {name.strip().casefold() for name in table.names}
        if re.search(r"[~+(]\s*\.(?![\w.])", analysis.formula):
            names += [name for name in table.names if name not in table.index]
        chunk = table.select(
            Wanted([n for n in dict.fromkeys(names) if n.strip().casefold() in has])
        ).whole()
        if not chunk.columns:  # any column will tell how many rows there are
            chunk = replace(table.select(Wanted(table.names[:1])).whole(), columns={})
        if not chunk.length:
            raise CredoError("design has no rows. Give at least one for each arm of the study.")
        times = chunk.columns.get(outcome) if event else None
        follow_up = None if times is None else floats(chunk.numbers(times, outcome))
        return Design(chunk, outcome, event, follow_up)

    def of_size(self, size: int) -> Chunk:
        rows = np.arange(size) % self.chunk.length
        chunk, repeats = (
            self.chunk[rows],
            as_labels(floats(np.arange(size) // self.chunk.length + 1)),
        )
        own = {n: crossed(as_labels(chunk.columns[n], n), repeats, n) for n in self.renewed}
        return Chunk(
            chunk.columns | own, size, lambda row: f"row {row % self.chunk.length} of design"
        )

    def with_stand_ins(self, analysis: Analysis, size: int, classes: list[str]) -> ChunkTable:
        chunk, (family, roles, _) = self.of_size(size), analysis.roles
        if (
            self.outcome in chunk.columns
            and not self.event
            and (family == "auto" or FAMILIES[family].support.most_classes)
        ):
            return ChunkTable(chunk)
        y = _stand_in(family, classes, size, "trials" in roles)
        if ENTRY in roles:
            y = floats(y) + chunk.numbers(expression(roles[ENTRY]).evaluate(chunk, {}), ENTRY)
        own = {self.outcome: y} | ({self.event: np.ones(size)} if self.event else {})
        return ChunkTable(replace(chunk, columns=chunk.columns | own))

    def renewing(self, analysis: Analysis) -> "Design":
        """Return it with new groups, subjects and clusters in each repeat of its rows."""
        labels, used, roles = set[str](), set[str](), analysis.roles.columns
        for clause in clauses(analysis.formula).values():
            parsed = parse(clause, [name for name in self.chunk.columns if name != self.outcome])
            own = [
                g for g in parsed.groups if ":".join(g.factors) not in (analysis.covariance or ())
            ]
            terms = [*parsed.terms, *(term for group in parsed.groups for term in group.effects)]
            labels |= {n for group in own for f in group.factors for n in parsed.factors[f].columns}
            used |= {n for term in terms for f in term for n in parsed.factors[f].columns}
        for text in (roles[role] for role in (SUBJECT, "clusters") if role in roles):
            labels |= set(expression(text, text in self.chunk.columns).columns)
        return replace(self, renewed=tuple(sorted(labels & self.chunk.columns.keys() - used)))

    def with_outcomes(
        self, table: ChunkTable, encoding: Encoding, y: Array, is_seen: Array
    ) -> Chunk:
        chunk = table.chunk
        column: Column = y
        if classes := encoding.classes:
            stand_in, codes = chunk.columns[self.outcome], y.astype(np.intp)
            if isinstance(stand_in, Labels):
                column = Labels(codes, tuple(classes), stand_in.order)
            else:
                column = floats(classes)[codes]
        return replace(
            chunk,
            columns=chunk.columns
            | {self.outcome: column}
            | ({self.event: is_seen} if self.event else {}),
        )
