"""Read a linear combination of coefficient names, such as `cut[T.Good] - 2 * carat`."""

import ast
import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from credo import limits
from credo.arrays import Array, Matrix, floats
from credo.errors import CredoError, listing, nearest
from credo.fitted import Model
from credo.formula.encoding import Encoding
from credo.model.specification import Specification
from credo.posterior.coefficients import Coefficients
from credo.questions.derived import effect_names, effect_weights
from credo.questions.predict import labelled


def _spelling(name: str) -> str:
    """A pattern for a name, with any spaces and either kind of quote in its function's brackets."""
    if (bar := name.partition("[")[0].find("|")) > 0 and name.endswith("]"):
        return rf"{_spelling(name[:bar])}\s*\|\s*{_spelling(name[bar + 1 :])}"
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


def _combination(text: str, names: Sequence[str]) -> tuple[Array, float]:
    """The weight of each name, and the constant."""
    source = _marked(text, names)

    def weights(node: ast.expr) -> Array:
        """Return a weight for each coefficient, and then the constant."""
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
                f"{unknown!r} is neither a coefficient nor a sum of coefficients: "
                f"{listing(names, 20)}."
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
    return total[:-1], float(total[-1])


def _level_names(encoding: Encoding) -> dict[str, dict[str, float]]:
    return {
        prefix + alias: {prefix + name: weight for name, weight in sums.items()}
        for prefix, part in encoding.parts.items()
        for alias, sums in part.level_names().items()
    }


def _with_aliases(spec: Specification, encoding: Encoding) -> tuple[list[str], Matrix]:
    """Return all names that a contrast may use, each as a sum of the reported coefficients."""
    names = labelled(spec, spec.coefficient_names)
    places = {name: at for at, name in enumerate(names)}
    others = {
        f"{prefix}{alias}": {places[f"{prefix}{name}"]: weight for name, weight in parts.items()}
        for prefix in [f"{label}:" for label in spec.outcomes] or [""]
        for alias, parts in _level_names(encoding).items()
        if f"{prefix}{alias}" not in places
    }
    aliases = sparse.dok_array((len(others), len(names)))
    for at, parts in enumerate(others.values()):
        for place, weight in parts.items():
            aliases[at, place] = weight
    return [*names, *others], sparse.vstack([sparse.eye_array(len(names)), aliases], format="csr")


def reported_sum(spec: Specification, encoding: Encoding, text: str) -> tuple[Array, float]:
    """Return the text's weight on each reported coefficient, and its constant."""
    names, sums = _with_aliases(spec, encoding)
    weights, constant = _combination(text, names)
    return floats(weights @ sums), constant


def contrasts(model: Model, encoding: Encoding, texts: list[str]) -> Coefficients:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise CredoError("A contrast is text, such as 'a - b', or a list of such texts.")
    if max(map(len, texts)) > limits.FORMULA_CHARACTERS:
        raise CredoError(f"The contrast is over {limits.FORMULA_CHARACTERS:,} characters long.")
    spec, posterior = model.spec, model.posteriors[0]
    names, sums = _with_aliases(spec, encoding)
    padding = sparse.eye_array(spec.reporting.shape[1], posterior.prior.size)
    weights = [sums @ sparse.csr_array(spec.reporting) @ padding]
    for term, group in enumerate(spec.groups if any("|" in text for text in texts) else ()):
        names += effect_names(group)
        weights.append(effect_weights(model, term))
    given, constants = zip(*(_combination(text, names) for text in texts), strict=True)
    mixing = floats(np.array(given) @ sparse.vstack(weights, format="csr"))
    if (idle := ~mixing.any(axis=1)).any():
        raise CredoError(
            f"The contrast {texts[int(idle.argmax())]!r} depends on no coefficient. A reference "
            "level alone is 0: set it against another level."
        )
    return Coefficients(posterior, texts, mixing, floats(constants))
