"""The Python inside a formula: checked against an allow-list, then interpreted. Never executed."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array
from credo.errors import CredoError, listing, nearest
from credo.tables.cells import MISSING_MARK, are_codes
from credo.tables.columns import Chunk, Column, Labels, as_labels, crossed, is_missing, label_of
from credo.tables.dates import DATE, calendar_part, days_of
from credo.terms.catalogue import FIELDS

_UNARY_NAMES = (
    "log log2 log10 log1p exp exp2 expm1 sqrt square abs sign sin cos tan tanh arcsinh floor ceil "
    "round"
)
CALENDAR = ("year", "month", "weekday", "dayofyear")
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY_NAMES.split()},
    **{name: (getattr(np, name), 2) for name in ("minimum", "maximum", "power")},
    "clip": (np.clip, 3),
    **dict.fromkeys(("where", "ifelse"), (np.where, 3)),
    "pmin": (np.minimum, 2),
    "pmax": (np.maximum, 2),
    **{name: (partial(calendar_part, name), 1) for name in CALENDAR},
}
SCALINGS = ("center", "scale", "standardize")
# These give a column its role. The first two stand left of the ~, and the others as terms.
SUCCESSES, SURVIVAL, OFFSET, STRATA, REPEATED = "cbind", "Surv", "offset", "strata", "repeated"
ROLE_TERMS = (OFFSET, STRATA, REPEATED)
_ROLE_ARGUMENTS = {OFFSET: (1,), SUCCESSES: (2,), SURVIVAL: (1, 2, 3), STRATA: range(1, 9)}
_AS_CATEGORIES = ("factor", "as_factor", "as_character")  # Python cannot read R's as.factor
_EXPANSIONS = ("C", "poly", "bs", "cr", "s", *FIELDS, *_AS_CATEGORIES, *_ROLE_ARGUMENTS, REPEATED)
_CONTRASTS = {"Treatment": "T", "contr.treatment": "T", "Sum": "S", "contr.sum": "S"}
_FROM_R = {
    **dict.fromkeys(("as_numeric", "as_integer"), "Numbers need no conversion: write I(x)."),
    **dict.fromkeys(("te", "ti", "t2"), "For a surface, write s(x, z)."),
    "us": "Write repeated(visit | id).",
    **dict.fromkeys(("cs", "csh"), "Write repeated(visit | id, 'exchangeable')."),
    **dict.fromkeys(("toep", "toeph"), "Write repeated(visit | id, 'toeplitz')."),
    "ar1h": "Write repeated(visit | id, 'ar1').",
    "cluster": "For intervals that allow for clusters, pass their column as robust='id'.",
    "relevel": "For another reference level, write C(x, Treatment('level')).",
    "interaction": "Cross columns with a colon: a:b.",
    "ns": "For a natural spline, write cr(x, df=4).",
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|(\^|:)""")
_IN_PYTHON = {"^": "**", ":": "@"}  # R's power; and the crossing of two factors, as in robust="a:b"
_DEEPEST = 10 * limits.FORMULA_NESTING  # a sum of k columns is k deep


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.isidentifier() else f"`{name}`"


def called_name(node: ast.AST) -> str:
    """`log`, `np.log` or `contr.sum` as text. The dot is spelling: no attribute is looked up."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return (
            node.attr
            if node.value.id in ("np", "numpy") and node.attr in FUNCTIONS
            else f"{node.value.id}.{node.attr}"
        )
    return node.id if isinstance(node, ast.Name) else ""


def _is_pi(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and called_name(node) in ("np.pi", "numpy.pi")


def with_pi(text: str) -> str:
    """For a table that has no column of that name."""
    return re.sub(
        rf"{_QUOTED.pattern}|(?<![\w.])(pi)(?![\w.(])", lambda m: "np.pi" if m[4] else m[0], text
    )


def column_name(node: ast.AST) -> str | None:
    match node:
        case _ if _is_pi(node):
            return None
        case ast.Name(name) | ast.Call(ast.Name("Q" | "_quoted_"), [ast.Constant(str(name))], []):
            return name
        case ast.Attribute(inner, last) if not last.startswith("_"):  # as R spells names: Solar.R
            first = column_name(inner) if isinstance(inner, ast.Name | ast.Attribute) else None
            return first and f"{first}.{last}"
    return None


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _operands(node: ast.AST, text: str) -> list[ast.expr]:
    """The parts of an allowed node that are evaluated. Any other node is refused."""
    match node:
        case ast.Constant(bool() | int() | float() | str()):
            return []
        case _ if column_name(node) is not None or _is_pi(node):
            return []
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in (
            *_OPERATORS,
            ast.MatMult,
        ):
            return [left, right]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return [operand]
        case ast.Call(function, arguments, keywords):
            name = called_name(function)
            count = 1 if name in ("I", *SCALINGS) else FUNCTIONS.get(name, (None, 0))[1]
            if count and len(arguments) == count and not keywords:
                return arguments
            if count:
                raise CredoError(f"In {text!r}, {name}() takes {count} value(s) and no options.")
            if name in _EXPANSIONS:
                raise CredoError(
                    f"In {text!r}, {name}(column, ...) must stand as a term of its own."
                )
            if name in _FROM_R:
                raise CredoError(f"{text!r} is R's spelling. {_FROM_R[name]}")
            known = ["I", *(n for n in _EXPANSIONS if "_" not in n), *SCALINGS, *FUNCTIONS]
            raise CredoError(
                f"{text!r} calls {ast.unparse(function)!r}, which is not allowed in a formula."
                f"{nearest(name, known)} Compute the column first, or use {listing(known, 40)}."
            )
    raise CredoError(
        f"{text!r} holds Python that is not allowed in a formula: {ast.unparse(node)!r}. Use "
        "columns, numbers, arithmetic and comparisons; quote an odd column name as `my.name`."
    )


def _setting(node: ast.expr, text: str) -> Any:
    """A literal option of C(), poly() or a spline. A contrast becomes (its letter, its base)."""
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    if (letter := _CONTRASTS.get(called_name(call.func))) is not None:
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        return letter, label_of(_setting(given[0], text)) if given else None
    if isinstance(node, ast.Name) and node.id in ("TRUE", "FALSE"):
        return node.id == "TRUE"
    try:
        return ast.literal_eval(ast.List(call.args) if called_name(call.func) == "c" else node)
    except (ValueError, TypeError):
        raise CredoError(
            f"In {text!r}, {ast.unparse(node)!r} is not allowed: an option must be a number, text, "
            f"a list of them, or one of {listing(_CONTRASTS)}."
        ) from None


@dataclass(frozen=True, eq=False)
class Expression:
    """A factor's values, and the expansion (such as `poly`) that it asks for, if any."""

    name: str
    tree: ast.expr
    expansion: str = ""
    arguments: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()
    beside: "Expression | None" = None  # a surface's second variable
    by: "Expression | None" = None  # which has a curve or a series for each of its levels
    source: str = ""  # its text, where its name would read a column for pi
    parts: tuple[str, ...] = ()  # the texts of the columns to which it gives a role
    others: tuple[ast.expr, ...] = ()  # the trees of those, after the first

    @property
    def variable(self) -> "Expression":
        """What the expansion is applied to."""
        return Expression(column_name(self.tree) or ast.unparse(self.tree), self.tree)

    @property
    def _variables(self) -> list[ast.expr]:
        return [self.tree, *self.others, *(own.tree for own in (self.beside, self.by) if own)]

    def _walk(self, node: ast.expr, depth: int = 0) -> Iterator[ast.expr]:
        if depth > _DEEPEST:
            raise CredoError(
                f"An expression is nested over {_DEEPEST} deep. Compute it as a column."
            )
        for operand in _operands(node, self.name):
            yield from self._walk(operand, depth + 1)
        yield node

    @cached_property
    def columns(self) -> list[str]:
        names = (column_name(node) for tree in self._variables for node in self._walk(tree))
        return list(dict.fromkeys(name for name in names if name is not None))

    @cached_property
    def scalings(self) -> list[tuple[str, str, "Expression"]]:
        """Each scaling's key, its function and what it scales: the innermost first."""
        return [
            (ast.unparse(node), called_name(node.func), Expression(self.name, node.args[0]))
            for tree in self._variables
            for node in self._walk(tree)
            if isinstance(node, ast.Call) and called_name(node.func) in SCALINGS
        ]

    @cached_property
    def dates(self) -> list[str]:
        """The columns that a calendar function reads."""
        calls = (n for tree in self._variables for n in self._walk(tree) if isinstance(n, ast.Call))
        return [
            name
            for n in calls
            if called_name(n.func) in CALENDAR and (name := column_name(n.args[0]))
        ]

    def by_labels(self, chunk: Chunk, scalings: Mapping[str, Any]) -> Labels:
        """Each row's curve or series. Without `by`, all rows share one with no name."""
        if self.by:
            return as_labels(self.by.evaluate(chunk, scalings), self.by.name)
        return Labels(np.zeros(chunk.length, np.intp), ("",))

    def evaluate(self, chunk: Chunk, scalings: Mapping[str, Any]) -> Column:
        with np.errstate(all="ignore"):
            return _Evaluation(self.name, chunk, scalings).column(self.tree)


Numbers = Callable[[Expression, Chunk], Array]


@dataclass(frozen=True)
class _Evaluation:
    """Methods, not closures that call each other: those form a cycle that keeps chunks alive."""

    name: str
    chunk: Chunk
    scalings: Mapping[str, Any]

    def numbers(self, node: ast.expr) -> Any:
        found = self.value(node)
        if isinstance(found, str):
            raise CredoError(f"In {self.name!r}, the text {found!r} is used as a number.")
        return self.chunk.numbers(found, column_name(node) or self.name)

    def column(self, node: ast.expr) -> Column:
        if isinstance(found := self.value(node), str):
            raise CredoError(
                f"{self.name!r} is text, not a column. Quote a column name as `my name`."
            )
        return found if isinstance(found, Labels) else np.broadcast_to(found, self.chunk.length)

    def value(self, node: ast.expr) -> Any:
        if (name := column_name(node)) is not None:
            return self.chunk.columns[name]
        match node:
            case _ if _is_pi(node):
                return np.float64(np.pi)
            case ast.Constant(str(label)):
                return label
            case ast.Constant(int(number) | float(number)):
                return np.float64(repr(number + 0))  # through text, a huge integer is infinity
            case ast.Compare(left, [op], [ast.Constant(str(day))]) if type(op) not in (
                ast.Eq,
                ast.NotEq,
            ) and DATE.fullmatch(day):
                days = self.numbers(left)
                return Labels.of_truths(
                    _OPERATORS[type(op)](days, days_of((day,), self.name)[0]), np.isnan(days)
                )
            case ast.Compare(left, [op], [right]) if _is_text(left) or _is_text(right):
                return _compare_labels(
                    self.value(left), self.value(right), op, self.name, self.chunk
                )
            case ast.BinOp(left, ast.MatMult(), right):
                return crossed(
                    as_labels(self.column(left)), as_labels(self.column(right)), self.name
                )
            case ast.Call(function, [test, ast.Constant(str(yes)), ast.Constant(str(no))]) if (
                called_name(function) in ("where", "ifelse")
            ):
                chosen = np.broadcast_to(self.numbers(test), self.chunk.length)
                return Labels.of(np.asarray(chosen != 0, np.intp), np.array([no, yes]), self.name)
            case ast.Call(function, arguments) if (called := called_name(function)) in FUNCTIONS:
                return FUNCTIONS[called][0](*map(self.numbers, arguments))
            case ast.Call(function, [argument]) if called_name(function) in SCALINGS:
                centre, spread = self.scalings[ast.unparse(node)]
                return (self.numbers(argument) - centre) / spread
            case ast.Call(_, [argument]):
                return self.value(argument)
        op = node.ops[0] if isinstance(node, ast.Compare) else node.op  # type: ignore[attr-defined]
        result = _OPERATORS[type(op)](*map(self.numbers, _operands(node, self.name)))
        if result.dtype == bool:
            return Labels.of_truths(np.broadcast_to(result, self.chunk.length))
        return result


def _compare_labels(left: Any, right: Any, op: ast.cmpop, text: str, chunk: Chunk) -> Labels:
    column, label = (right, left) if isinstance(left, str) else (left, right)
    if not isinstance(op, ast.Eq | ast.NotEq) or not isinstance(column, Labels | np.ndarray):
        raise CredoError(f"In {text!r}, text can only be compared with a column, by == or !=.")
    labels, label = as_labels(column), label_of(label)
    marks = (at for at, name in enumerate(labels.names) if MISSING_MARK.fullmatch(name))
    for at in marks if labels.order == "sorted" and not MISSING_MARK.fullmatch(label) else ():
        if (rows := labels.codes == at).any() and not are_codes([label, *labels.names]):
            raise CredoError(
                f"In {text!r}, the column has {labels.names[at]!r} in "
                f"{chunk.where(int(rows.argmax()))}. If that marks a missing value, leave the cell "
                "empty. If it is a real label, give it a name in words."
            )
    equal = labels.codes == (labels.names.index(label) if label in labels.names else -2)
    return Labels.of_truths(equal == isinstance(op, ast.Eq), is_missing(labels))


def _spelled(tree: ast.expr) -> str:
    return re.sub(r"""("[^"]*"|'[^']*')| @ """, lambda found: found[1] or ":", ast.unparse(tree))


def text_of(tree: ast.expr) -> str:
    """Return the tree as text that `expression` can read."""
    name = column_name(tree)
    return (
        _spelled(tree)
        if name is None
        else name
        if "." in name and " " not in name
        else quoted(name)
    )


def _uncoded(node: ast.expr) -> ast.expr:
    """Return what C() or factor() is given, or else the node itself."""
    is_coded = isinstance(node, ast.Call) and called_name(node.func) in ("C", *_AS_CATEGORIES)
    return node.args[0] if isinstance(node, ast.Call) and is_coded and node.args else node


def _role(name: str, kind: str, arguments: list[ast.expr]) -> Expression:
    if len(arguments) not in _ROLE_ARGUMENTS[kind]:
        raise CredoError(
            f"Cannot read {name!r}. Write offset(log(years)), cbind(successes, failures), "
            "strata(set), Surv(time, event) or Surv(start, stop, event)."
        )
    if kind == STRATA:
        arguments = list(map(_uncoded, arguments))
    elif len(arguments) == 3:  # the outcome is the stop
        arguments = [*arguments[1:], arguments[0]]
    texts = tuple(map(text_of, arguments))
    return Expression(name, arguments[0], kind, parts=texts, others=tuple(arguments[1:]))


def _repeated(
    name: str, bar: ast.expr, given: list[ast.expr], named: dict[str, ast.expr]
) -> Expression:
    is_bar = isinstance(bar, ast.BinOp) and isinstance(bar.op, ast.BitOr)
    if not (is_bar and isinstance(bar, ast.BinOp)) or isinstance(
        getattr(bar.right, "op", 0), ast.Div
    ):
        raise CredoError(
            f"Cannot read {name!r}. Write repeated(visit | id), or repeated(visit | site:id) if "
            "each site numbers its own subjects."
        )
    return Expression(
        name,
        _uncoded(bar.left),
        REPEATED,
        tuple(_setting(each, name) for each in given),
        tuple((key, _setting(value, name)) for key, value in named.items()),
        parts=(text_of(bar.left), text_of(subject := _uncoded(bar.right))),
        others=(subject,),
    )


def _expansion(name: str, call: ast.Call) -> Expression:
    kind, (first, *given), named = (
        called_name(call.func),
        call.args,
        {str(k.arg): k.value for k in call.keywords},
    )
    if kind in _ROLE_ARGUMENTS:  # R's Surv() may name its arguments, in any order
        in_order = sorted(named, key=lambda key: key in ("event", "status"))
        return _role(name, kind, [first, *given, *map(named.__getitem__, in_order)])
    if kind == REPEATED:
        return _repeated(name, first, given, named)
    if kind in FIELDS and isinstance(first, ast.BinOp) and isinstance(first.op, ast.BitOr):
        raise CredoError(
            f"{name!r} is R's spelling. For a series in each group, write {kind}(t, by=g). For "
            "noise that is correlated between a subject's visits, write repeated(t | id, 'ar1')."
        )
    kind = "C" if kind in _AS_CATEGORIES else kind
    beside = (
        given.pop(0) if kind == "s" and given and not isinstance(given[0], ast.Constant) else None
    )
    by = named.pop("by", None) if kind in ("s", "ar1", "rw") else None
    by_levels = ""
    if isinstance(by, ast.Call) and called_name(by.func) in ("C", *_AS_CATEGORIES) and by.args:
        by, by_levels = by.args[0], "C"
    second, split = (
        None if node is None else Expression(column_name(node) or _spelled(node), node)
        for node in (beside, by)
    )
    split = split and replace(split, expansion=by_levels)
    keywords = tuple((key, _setting(value, name)) for key, value in named.items())
    return Expression(
        name, first, kind, tuple(_setting(each, name) for each in given), keywords, second, split
    )


@lru_cache(maxsize=4096)
def expression(text: str, is_column: bool = False) -> Expression:
    """Parse and check a column's name, or a piece of Python."""
    if is_column:
        return Expression(text, ast.Name(text))
    if len(text) > limits.FORMULA_CHARACTERS:
        raise CredoError(f"An expression is over {limits.FORMULA_CHARACTERS:,} characters long.")

    def as_python(found: re.Match[str]) -> str:
        return found[1] or (_IN_PYTHON[found[3]] if found[3] else f"_quoted_({found[2]!r})")

    source = _QUOTED.sub(as_python, text.strip())
    source = re.sub(
        r"""("[^"]*"|'[^']*')|\bas\.(?=\w+\()""", lambda found: found[1] or "as_", source
    )
    try:
        tree = ast.parse(source, mode="eval").body
        name = re.sub(r"\bas_(?=\w+\()", "as.", _spelled(tree))
    except (SyntaxError, ValueError):
        if re.search(r"\blambda\b", text):  # its colon was read as a crossing
            raise CredoError(f"{text!r} holds Python that is not allowed in a formula.") from None
        raise CredoError(f"Cannot read {text!r}. Quote an odd column name as `my name`.") from None
    except (RecursionError, MemoryError):
        raise CredoError("An expression is nested too deep. Compute it as a column.") from None
    for found in _QUOTED.finditer(text):
        if found[2] is not None:
            name = name.replace(f"_quoted_({found[2]!r})", found[0])
    parsed = Expression(name, tree)
    if isinstance(tree, ast.Call) and called_name(tree.func) in _EXPANSIONS and tree.args:
        parsed = _expansion(name, tree)
    if any(map(_is_pi, ast.walk(tree))):
        parsed = replace(parsed, name=re.sub(r"\b(np|numpy)\.pi\b", "pi", name), source=name)
    parsed.columns  # noqa: B018  (walks the tree, which checks it)
    return parsed
