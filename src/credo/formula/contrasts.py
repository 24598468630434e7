"""Read a linear combination of coefficient names, such as `cut[T.Good] - 2 * carat`."""

import ast
import re
from collections.abc import Sequence

import numpy as np

from credo import limits
from credo.arrays import Array, floats
from credo.errors import CredoError, listing, nearest


def linear_combination(text: str, names: Sequence[str]) -> tuple[Array, float]:
    """The weight of each name, and the constant."""
    if len(text) > limits.FORMULA_CHARACTERS:
        raise CredoError(f"The contrast is over {limits.FORMULA_CHARACTERS:,} characters long.")
    places = {name: at for at, name in enumerate(names) if name in text}
    known = "|".join(re.escape(name) for name in sorted(places, key=len, reverse=True)) or "(?!)"
    source = re.sub(
        rf"`?(?<![\w.])({known})(?![\w.\[])`?", lambda found: f" _[{places[found[1]]}] ", text
    )

    def weights(node: ast.expr) -> Array:
        """With the constant last."""
        match node:
            case ast.Subscript(ast.Name("_"), ast.Constant(int(at))):
                return floats(np.arange(len(names) + 1) == at)
            case ast.Constant(int(number) | float(number)):
                return np.append(np.zeros(len(names)), float(number))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return weights(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, op, right):
                a, b = weights(left), weights(right)
                if isinstance(op, ast.Add | ast.Sub):
                    return a + b if isinstance(op, ast.Add) else a - b
                if isinstance(op, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                    return floats(a * b[-1] if a[:-1].any() else b * a[-1])
                if isinstance(op, ast.Div) and b[-1] and not b[:-1].any():
                    return floats(a / b[-1])
                raise CredoError(
                    f"The contrast {text!r} is not linear: add, subtract and scale by numbers."
                )
        unknown = ast.unparse(node)
        raise CredoError(
            f"{unknown!r} is not a coefficient.{nearest(unknown, names)} They are "
            f"{listing(names, 20)}."
        )

    try:
        total = weights(ast.parse(source.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise CredoError(
            f"Cannot read the contrast {text[:200]!r}. Use the names {listing(names, 20)}."
        ) from None
    if not total[:-1].any():
        raise CredoError(f"The contrast {text!r} depends on no coefficient.")
    return total[:-1], float(total[-1])
