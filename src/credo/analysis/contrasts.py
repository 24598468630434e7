"""Read a linear combination of coefficient names, such as `cut[T.Good] - 2 * carat`."""

import ast
import re
from collections.abc import Sequence

import numpy as np

from credo import limits
from credo.arrays import Array, floats
from credo.errors import CredoError, listing, nearest


def _spelling(name: str) -> str:
    """A pattern for a name, with any spaces and either kind of quote in its function's brackets."""
    call, bracket, level = name.partition(")[") if ")[" in name else (name, "", "")
    if "(" not in call:
        return re.escape(name)
    parts = re.findall(r"[\w.]+|\S", call)
    return r"\s*".join("['\"]" if p in "'\"" else re.escape(p) for p in parts) + re.escape(
        bracket + level
    )


def _marked(text: str, names: Sequence[str]) -> str:
    """The text with `_[place]` for each name, the longest first."""
    words = set(re.findall(r"\w+", text))
    places = [at for at, name in enumerate(names) if set(re.findall(r"\w+", name)) <= words]
    places.sort(key=lambda at: -len(names[at]))
    known = "|".join(f"({_spelling(names[at])})" for at in places) or "(?!)"
    pattern = rf"`?(?<![\w.])(?:{known})(?![\w.\[])`?"
    return re.sub(pattern, lambda found: f" _[{places[(found.lastindex or 1) - 1]}] ", text)


def linear_combination(
    text: str, names: Sequence[str], references: Sequence[str]
) -> tuple[Array, float]:
    """The weight of each name, and the constant. `references` name levels without a coefficient."""
    if len(text) > limits.FORMULA_CHARACTERS:
        raise CredoError(f"The contrast is over {limits.FORMULA_CHARACTERS:,} characters long.")
    source = _marked(text, names)
    for reference in references:
        if re.search(rf"(?<![\w.]){_spelling(reference)}", source):
            value = "minus the sum of the others" if "[S." in reference else "0, so leave it out"
            raise CredoError(
                f"{reference!r} is the reference level, which has no coefficient. Its value is "
                f"{value}."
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
            case ast.Compare():
                raise CredoError(
                    f"The contrast {text!r} is a comparison. For the chance that a > b, write "
                    "'a - b' and read its p_positive."
                )
        unknown = re.sub(
            r"_\[(\d+)\]", lambda found: names[int(found[1]) % len(names)], ast.unparse(node)
        )
        if not isinstance(node, ast.Name | ast.Subscript | ast.Attribute) and "_[" in ast.unparse(
            node
        ):
            raise CredoError(
                f"{unknown!r} is no coefficient, nor a sum of them: {listing(names, 20)}."
            )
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
