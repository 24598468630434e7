"""The algebra of terms, by formulaic. It would run any Python, so it sees only placeholders."""

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pandas as pd
from formulaic import Formula, model_matrix
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize

from credo import limits
from credo.errors import CredoError
from credo.formula.expressions import (
    ROLE_TERMS,
    SUCCESSES,
    SURVIVAL,
    Expression,
    column_name,
    expression,
    text_of,
)
from credo.terms.catalogue import FIELDS

Term = tuple[str, ...]  # the names of its factors; empty for the intercept
Token = str | Expression

_MOST_CATEGORIES_IN_A_TERM = 8  # its coding looks at every subset of them


@dataclass(frozen=True)
class Group:
    effects: list[Term]
    factors: Term


@dataclass(frozen=True)
class Parsed:
    outcome: Expression
    terms: list[Term]
    groups: list[Group]
    factors: dict[str, Expression]


def _tokens(formula: str) -> list[Token]:
    if not isinstance(formula, str):
        raise CredoError(
            f"The formula must be text, such as 'y ~ x', not a {type(formula).__name__}."
        )
    return list(_read_tokens(formula))


@lru_cache(maxsize=1)  # a fit asks several times
def _read_tokens(formula: str) -> list[Token]:
    if len(formula) > limits.FORMULA_CHARACTERS:
        raise CredoError(
            f"The formula has {len(formula):,} characters; the limit is "
            f"{limits.FORMULA_CHARACTERS:,}. Write 'y ~ .' for all columns."
        )
    depth = 0
    for bracket in re.findall(r"[][(){}]", re.sub(r"`[^`]*`", "", formula)):
        depth += 1 if bracket in "([{" else -1
        if depth > limits.FORMULA_NESTING:
            raise CredoError(f"The formula is nested more than {limits.FORMULA_NESTING} deep.")

    try:
        found = [(token.token, token.kind.value) for token in tokenize(formula)]
    except FormulaicError as error:
        raise _unreadable(formula, error) from None
    tokens: list[Token] = []
    for text, kind in found:
        if kind in ("name", "python"):
            tokens.append(expression(text, kind == "name"))
        elif kind == "operator":
            tokens += ["%in%"] if text == "in" else re.findall(r"\*\*|\|\||.", text)
        elif kind == "context" or re.fullmatch(r"\d+|\.", text):
            tokens.append(text)
        else:
            raise CredoError(
                f"{text} cannot be a term. Write arithmetic as I(...), and a column as `my name`."
            )
    return tokens


def _unreadable(formula: str, error: Exception) -> CredoError:
    reason = re.sub(r"`?\bf\d+\b`?", "a term", str(error).split("\n")[0])
    return CredoError(
        f"Cannot read the formula {formula[:200]!r}: {reason} An example: 'y ~ a + log(b)'."
    )


def _split(tokens: Sequence[Token], marks: Collection[str]) -> list[tuple[str, list[Token]]]:
    """The runs between marks that stand outside all brackets, each with the mark before it."""
    runs: list[tuple[str, list[Token]]] = [("", [])]
    depth = 0
    for token in tokens:
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if not depth and isinstance(token, str) and token in marks:
            runs.append((token, []))
        else:
            runs[-1][1].append(token)
    return runs


def _most_terms(root: Any, columns: int) -> float:
    """An upper bound on the work of expanding a tree, found without expanding it."""
    order, stack = [], [root]
    while stack:
        order.append(stack.pop())
        stack += getattr(order[-1], "args", [])
    sizes: dict[int, float] = {}
    for node in reversed(order):
        parts = [sizes[id(part)] for part in getattr(node, "args", [])]
        symbol = node.operator.symbol if hasattr(node, "operator") else ""
        if symbol in ("**", "^"):
            power = getattr(node.args[1], "token", "")
            size = max(parts[0], 2) ** min(int(power), 20) if power.isdigit() else parts[0]
        elif symbol in ("*", ":"):
            size = parts[0] * parts[1] + (symbol == "*") * sum(parts)
        else:
            size = float(columns if symbol == "." else sum(parts) or 1)
        sizes[id(node)] = min(size, 1e9)
    return max(sizes.values())


class _Expander:
    def __init__(self, formula: str, others: list[str]) -> None:
        self.formula, self.others = formula, others
        self.factors: dict[str, Expression] = {}
        self.placeholders: dict[str, str] = {}

    def _placeholder(self, factor: Expression) -> str:
        self.factors.setdefault(factor.name, factor)
        return self.placeholders.setdefault(factor.name, f"f{len(self.placeholders)}")

    def terms(self, tokens: list[Token]) -> list[Term]:
        if "|" in tokens or "||" in tokens:
            raise CredoError(
                "Add a group term on its own, in brackets: 'y ~ x + (1 | group)'. For the "
                "predictors of extra zeros, write 'y ~ x; zero ~ z'."
            )
        text = " ".join(t if isinstance(t, str) else self._placeholder(t) for t in tokens)
        others = [
            self._placeholder(expression(name, True)) for name in self.others if "." in tokens
        ]
        if len(tokens) % 2 and set(tokens[1::2]) <= {"+"}:  # a plain sum needs no algebra
            parts = [self.others if t == "." else [getattr(t, "name", "")] for t in tokens[::2]]
            if [""] not in parts:
                return [(), *dict.fromkeys((name,) for part in parts for name in part)]

        parser = DefaultFormulaParser()
        try:
            expands = {".", "*", ":", "**", "^"} & set(tokens)
            if expands and _most_terms(parser.get_ast(text), len(others)) > limits.FORMULA_TERMS:
                raise CredoError(
                    f"The formula expands to more than {limits.FORMULA_TERMS:,} terms, the "
                    "limit. Use fewer interactions."
                )
            found = Formula(text, _context={"__formulaic_variables_available__": others})
            names = {placeholder: name for name, placeholder in self.placeholders.items()}
            return [tuple(names[f.expr] for f in term.factors if f.expr != "1") for term in found]
        except CredoError:
            raise
        except (FormulaicError, KeyError, TypeError, ValueError, StopIteration) as error:
            raise _unreadable(self.formula, error) from None


def clauses(formula: str) -> dict[str, str]:
    """The formula by predictor: "" for the first. Each has the outcome on its left."""
    if (
        not isinstance(formula, str)
        or ";" not in formula
        or len(formula) > limits.FORMULA_CHARACTERS
    ):
        return {"": formula}
    first, *others = re.findall(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^;])+""", formula) or [formula]
    outcome, found = re.match(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^~])*""", first), {"": first}
    for clause in filter(str.strip, others):
        if not (own := re.fullmatch(r"\s*(\w+)\s*~(.*)", clause, re.DOTALL)) or own[1] in found:
            raise CredoError(
                f"Cannot read {clause.strip()[:200]!r}. After a semicolon comes a parameter, once, "
                "with its terms: 'y ~ x; sigma ~ x' or 'y ~ x; zero ~ z'."
            )
        found[own[1]] = f"{outcome and outcome[0]}~{own[2]}"
    return found


def mentioned_columns(formula: str) -> list[str]:
    """Refuses a formula that is too large or holds other Python, before any data is read."""
    found = (own for clause in clauses(formula).values() for own in expressions_in(clause))
    return [name for own in found for name in own.columns]


def expressions_in(clause: str) -> list[Expression]:
    return [token for token in _tokens(clause) if isinstance(token, Expression)]


def refuse_bare_names(formula: str, columns: Sequence[str], failed: bool) -> None:
    """A column such as `unit price` needs quotes. `pre-test` could even pass as a difference."""
    unquoted = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'""", "", formula)
    for name in sorted((name for name in columns if name in unquoted), key=len, reverse=True):
        pieces = set(re.findall(r"[\w.]+", name))
        plain = re.fullmatch(r"[^\W\d][\w.]*|[01]|\W*", name)
        misread = "-" in name or (failed and not pieces <= set(columns) - {name})
        if misread and not plain and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", unquoted):
            raise CredoError(f"The column {name!r} needs backticks in a formula: write `{name}`.")


def parse(formula: str, columns: Sequence[str]) -> Parsed:
    """A dot stands for those `columns` that the formula gives no other role."""
    sides = _split(_tokens(formula), "~")
    if len(sides) != 2 or not sides[1][1]:
        raise CredoError(
            f"A formula has an outcome, a ~ and terms, as in 'y ~ x'; {formula[:200]!r} does not."
        )
    left, right = sides[0][1], sides[1][1]
    if (
        len(left) == 1
        and isinstance(left[0], Expression)
        and left[0].expansion in (SUCCESSES, SURVIVAL)
    ):
        left = [_plain(left[0].tree)]
    if len(left) != 1 or isinstance(left[0], str) or left[0].expansion not in ("", "C"):
        raise CredoError(
            "The left of ~ must be one column or expression, such as log(y) or I(a + b)."
        )
    fixed: list[Token] = []
    bars = []
    for sign, run in _split(right, "+-"):
        inner = _split(run[1:-1], ("|", "||")) if run[:1] == ["("] and run[-1] == ")" else []
        if len(inner) == 2 and sign != "-" and inner[0][1] and inner[1][1]:
            bars.append(inner)
        elif len(run) != 1 or sign == "-" or getattr(run[0], "expansion", "") not in ROLE_TERMS:
            fixed += [sign, *run] if sign else run
    fixed = fixed[fixed[:1] == ["+"] :]
    if misplaced := [
        t
        for t in (*fixed, *(t for bar in bars for _, run in bar for t in run))
        if getattr(t, "parts", ())
    ]:
        raise CredoError(
            f"{misplaced[0].name!r} cannot stand there. cbind() and Surv() go left of the ~, and "  # type: ignore[union-attr]
            "offset(), strata() and repeated() are terms of their own."
        )
    taken = [
        left[0],
        *(t for bar in bars for t in bar[1][1]),
        *(t for t in fixed if getattr(t, "expansion", "") in ("s", *FIELDS)),
    ]
    used = {name.casefold() for t in taken if isinstance(t, Expression) for name in t.columns}
    expander = _Expander(formula, [name for name in columns if name.strip().casefold() not in used])
    terms, groups = expander.terms(fixed or ["1"]), []
    for (_, effect_tokens), (bar, factor_tokens) in bars:
        effects = expander.terms(effect_tokens)
        for grouping in filter(None, expander.terms(factor_tokens)):
            sets = [effects] if bar == "|" else [[effect] for effect in effects]
            groups += [Group(chosen, grouping) for chosen in sets]
    needed = [*terms, *(term for group in groups for term in (*group.effects, group.factors))]
    factors = {name: expander.factors[name] for term in needed for name in term}
    return _with_heights(Parsed(left[0], terms, groups, factors))


def _plain(tree: ast.expr) -> Expression:
    name = column_name(tree)
    return expression(text_of(tree)) if name is None else expression(name, True)


def _with_heights(parsed: Parsed) -> Parsed:
    """A curve is centred, so its `by` needs a term that gives each curve its height."""
    terms, factors = list(parsed.terms), dict(parsed.factors)
    with_intercepts = [group.factors for group in parsed.groups if () in group.effects]
    for by in (own.by for own in parsed.factors.values() if own.expansion == "s" and own.by):
        present = (factors[term[0]] for term in (*terms, *with_intercepts) if len(term) == 1)
        if all(
            own.expansion in ("s", *FIELDS) or text_of(own.tree) != text_of(by.tree)
            for own in present
        ):
            height = expression(f"C({text_of(by.tree)})") if by.expansion else _plain(by.tree)
            factors[height.name] = height
            terms.insert(sum(len(term) < 2 for term in terms), (height.name,))
    return Parsed(parsed.outcome, terms, parsed.groups, factors)


def codings(terms: list[Term], categories: Collection[str]) -> list[list[list[tuple[str, bool]]]]:
    """Each term's blocks of columns: their factors, and whether each drops a level."""
    plain = [[[(name, False) for name in term]] for term in terms]
    most = max((sum(name in categories for name in term) for term in terms), default=0)
    if most > _MOST_CATEGORIES_IN_A_TERM:
        raise CredoError(
            f"A term crosses {most} categorical columns; the limit is {_MOST_CATEGORIES_IN_A_TERM}."
        )
    # Where each category's margin comes before it, all drop a level. That spares a slow call below.
    place = {frozenset(term): at for at, term in enumerate(terms)}
    margins = ((at, set(t) - {n}) for at, t in enumerate(terms) for n in t if n in categories)
    if all(place.get(frozenset(margin), at) < at for at, margin in margins):
        return [[[(name, name in categories) for name in term]] for term in terms]
    # Only terms with the same numeric factors as a categorical term bear on its coding.
    numeric = [frozenset(term).difference(categories) for term in terms]
    crossed = {part for part, term in zip(numeric, terms, strict=True) if len(part) < len(term)}
    chosen = [at for at, part in enumerate(numeric) if part in crossed]
    if not chosen:
        return plain
    names = list(dict.fromkeys(name for at in chosen for name in terms[at]))
    stand_ins = {name: f"f{at}" for at, name in enumerate(names)}
    frame = pd.DataFrame(
        {stand_ins[n]: pd.Categorical([0, 1]) if n in categories else [0.0, 1.0] for n in names}
    )

    formula = Formula(
        [":".join(stand_ins[n] for n in terms[at]) or "1" for at in chosen], _ordering="none"
    )
    structure = model_matrix(formula, frame, context={}, output="numpy").model_spec.structure
    for at, entry in zip(chosen, structure, strict=True):
        plain[at] = [
            [(names[int(f.factor.expr[1:])], f.reduced) for f in block.factors]
            for block in entry.scoped_terms
        ]
    return plain
