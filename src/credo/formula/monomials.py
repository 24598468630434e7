"""A numeric factor as a product: `I((x - 3)**2 / 10)` is 0.1 times (x - 3) times (x - 3).

Whatever is no such product, as `log(x)` or `a + b`, is a variable of its own.
"""

import ast
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from credo.arrays import Array
from credo.formula.expressions import SCALINGS, Expression, called_name, column_name, expression
from credo.tables.columns import Chunk

# As for poly(). A higher power is left as it is written.
_HIGHEST_DEGREE = 20


class Monomial(NamedTuple):
    """`constant` times each variable less its zero. A variable is an expression's text."""

    constant: float
    zeros: tuple[tuple[str, float], ...] = ()

    def times(self, other: "Monomial") -> "Monomial":
        return Monomial(self.constant * other.constant, self.zeros + other.zeros)

    def power(self, degree: int) -> "Monomial":
        # ** raises on overflow.
        return Monomial(prod([self.constant] * degree), self.zeros * degree)

    def plus(self, number: float) -> "Monomial | None":
        if len(self.zeros) != 1:
            return None
        ((variable, zero),) = self.zeros
        return Monomial(self.constant, ((variable, zero - number / self.constant),))

    def about(self, centres: Mapping[str, float]) -> "Monomial":
        """Return it with these variables measured from their centres."""
        return Monomial(self.constant, tuple((v, centres.get(v, zero)) for v, zero in self.zeros))

    def evaluate(self, chunk: Chunk, scalings: Mapping[str, Any]) -> Array:
        values = np.full(chunk.length, self.constant)
        for variable, zero in self.zeros:
            values *= chunk.numbers(expression(variable).evaluate(chunk, scalings), variable) - zero
        return values


def _combined(op: ast.operator, left: Monomial, right: Monomial) -> Monomial | None:
    sign = -1 if isinstance(op, ast.Sub) else 1
    match op:
        case ast.Mult():
            return left.times(right)
        case ast.Div() if not right.zeros and right.constant:
            return left.times(Monomial(1 / right.constant))
        case ast.Pow() if not right.zeros and right.constant in range(1, _HIGHEST_DEGREE + 1):
            return left.power(int(right.constant))
        case ast.Add() | ast.Sub() if not right.zeros:
            return left.plus(sign * right.constant)
        case ast.Add() | ast.Sub() if not left.zeros:
            return right.times(Monomial(sign)).plus(left.constant)
    return None


def monomial(node: ast.expr, scalings: Mapping[str, Any]) -> Monomial:
    whole = Expression("", node)
    if not whole.columns:
        nothing = Chunk({}, 1, str)
        return Monomial(float(nothing.numbers(whole.evaluate(nothing, scalings), "")[0]))
    found, called = None, called_name(node.func) if isinstance(node, ast.Call) else ""
    match node:
        case ast.BinOp(left, op, right):
            found = _combined(op, monomial(left, scalings), monomial(right, scalings))
        case ast.UnaryOp(ast.USub(), operand):
            found = monomial(operand, scalings).times(Monomial(-1))
        case ast.Call(_, [base, degree]) if called == "power":
            found = _combined(ast.Pow(), monomial(base, scalings), monomial(degree, scalings))
        case ast.Call(_, [inner]) if called in ("I", "square"):
            found = monomial(inner, scalings).power(1 if called == "I" else 2)
        case ast.Call(_, [inner]) if called in SCALINGS:
            centre, spread = scalings[ast.unparse(node)]
            found = monomial(inner, scalings).plus(-centre)
            found = found and found.times(Monomial(1 / spread))
    if found and len(found.zeros) <= _HIGHEST_DEGREE and 0 < abs(found.constant) < np.inf:
        return found
    name = column_name(node)
    return Monomial(1.0, ((ast.unparse(node) if name is None else variable_of(name), 0.0),))


def variable_of(column: str) -> str:
    """The name under which a column's centre is kept."""
    return f"Q({column!r})"
