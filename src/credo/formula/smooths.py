"""The smooths beyond one open curve: cyclic curves, surfaces, and one for each level of a column.

Like that curve, each has `lines`, which no penalty touches and which are ordinary slopes, and
bends whose penalty is diagonal (Wood, 2017, sections 5.4 and 5.6).
"""

from collections.abc import Callable
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array, Indices, floats
from credo.errors import CredoError
from credo.formula import categories, curves
from credo.formula.categories import Tally
from credo.formula.curves import State
from credo.formula.expressions import Expression, Numbers, column_name
from credo.formula.statistics import Variable
from credo.tables.base import Selection
from credo.tables.columns import Chunk, Labels
from credo.terms.smooth import Smooth

_MARGIN, _LARGEST_MARGIN, _CYCLE = 10, 40, 20
_OWN_SDS = 4  # curves, up to which each has its own sd


def is_compound(factor: Expression) -> bool:
    return factor.expansion == "s" and bool(
        factor.beside or factor.by or "period" in dict(factor.keywords)
    )


@lru_cache(maxsize=32)
def _penalty(size: int, cyclic: bool) -> tuple[Array, Array]:
    """The eigenvalues and vectors of the second differences of a spline's coefficients.

    They are scaled as for an open curve. Where it is open, the first two are 1 and a line.
    """
    eye = np.eye(size)
    steps = (
        np.roll(eye, 1, 0) - 2 * eye + np.roll(eye, -1, 0) if cyclic else np.diff(eye, 2, axis=0)
    )
    values, vectors = np.linalg.eigh(steps.T @ steps)
    if cyclic:  # its eigenvalues come in pairs, whose vectors a library may choose freely
        angles = 2 * np.pi * ((np.arange(size) + 1) // 2) * np.arange(size)[:, None] / size
        vectors = np.where(
            np.arange(size) % 2 | (np.arange(size) == 0), np.cos(angles), np.sin(angles)
        )
    else:
        vectors[:, :2] = np.vander(np.linspace(-1, 1, size), 2, increasing=True)
        vectors[:, 2:] *= np.sign(vectors[0, 2:])
    values[: 2 - cyclic], vectors = 0, vectors / np.sqrt((vectors**2).mean(axis=0))
    return floats(values * (1 / values[2 - cyclic :]).sum() / curves.SMOOTH_GAIN**2), floats(
        vectors
    )


def _margin(x: Array, ends: list[float], size: int, cyclic: bool) -> Array:
    """A column for each of the penalty's vectors. An open curve goes on in a straight line."""
    from scipy.interpolate import BSpline

    place, vectors = (x - ends[0]) / (ends[1] - ends[0]), _penalty(size, cyclic)[1]
    if cyclic:
        return floats(
            BSpline(np.arange(-3, size + 4) / size, vectors[np.arange(size + 3) % size], 3)(
                place % 1
            )
        )
    spline, inside = BSpline(np.arange(-3, size + 1) / (size - 3), vectors, 3), np.clip(place, 0, 1)
    return floats(spline(inside) + (place - inside)[:, None] * spline(inside, nu=1))


def _penalties(state: State) -> Array:
    """Margins x columns, but for the constant one."""
    own = [_penalty(size, state["cyclic"])[0] for size in state["sizes"]]
    return floats(np.array(np.meshgrid(*own, indexing="ij")).reshape(len(own), -1)[:, 1:])


def _of_one(state: State, variables: list[Array]) -> Array:
    columns = np.ones((len(variables[0]), 1))
    for x, ends, size in zip(variables, state["ranges"], state["sizes"], strict=True):
        own = _margin(x, ends, size, state["cyclic"])
        columns = (columns[:, :, None] * own[:, None]).reshape(len(x), columns.shape[1] * size)
    penalties = _penalties(state)
    bent = penalties.any(axis=0)
    # One margin's penalty is folded into its columns, which leaves their prior white.
    bends = columns[:, 1:][:, bent] / (np.sqrt(penalties[0, bent]) if len(penalties) == 1 else 1)
    return np.hstack([columns[:, 1:][:, ~bent], bends])


def _codes(factor: Expression, state: State, chunk: Chunk, scalings: Any) -> Indices:
    if not (factor.by and state["labels"]):
        return np.zeros(chunk.length, np.intp)
    known = {label: at for at, label in enumerate(state["labels"])}
    return categories.codes(factor.by_labels(chunk, scalings), known, chunk, factor.by.name)


def _variables(factor: Expression, numbers: Numbers, chunk: Chunk) -> list[Array]:
    return [numbers(each, chunk) for each in (factor, factor.beside) if each]


def columns(
    factor: Expression, state: State, numbers: Numbers, scalings: Any, chunk: Chunk, bends: bool
) -> Array:
    """Its lines or its bends, curve after curve. Each curve's sum over its fitted rows is zero."""
    codes, count = _codes(factor, state, chunk, scalings), len(state["means"])
    own = _of_one(state, _variables(factor, numbers, chunk)) - state["means"][codes]
    own = np.split(own, [len(state["lines"]) // count], axis=1)[bends]
    if factor.by and not state["labels"]:
        own = own * (numbers(factor.by, chunk) / (state["by_size"] if bends else 1))[:, None]
    spread = np.zeros((len(own), count, own.shape[1]))
    spread[np.arange(len(own)), codes] = own
    return spread.reshape(len(own), count * own.shape[1])


def _names(factor: Expression) -> list[str]:
    from ast import unparse

    return [
        column_name(each.tree) or unparse(each.tree) for each in (factor, factor.beside) if each
    ]


def _shape(
    factor: Expression, variables: list[Variable], k: Any = None, period: Any = None
) -> State:
    distinct = [curves.require_distinct(x, 4 if period or factor.beside else 5) for x in variables]
    ranges = [values[[0, -1]].tolist() for values in distinct]
    if period is not None:
        if factor.beside or not isinstance(period, Real) or not 0 < float(period) < np.inf:
            raise CredoError("period must be a number above zero, for a curve of one column.")
        phases = (distinct[0] / float(period)).round(9) % 1
        ranges, distinct = [[0.0, float(period)]], [np.unique(phases)]
    usual, most = (_MARGIN, _LARGEST_MARGIN) if factor.beside else (_CYCLE, limits.BASIS_COLUMNS)
    fewest = 4 if factor.beside or period is not None else usual  # an open curve keeps its knots
    sizes = [
        min(usual, max(len(v), fewest)) if k is None else curves.whole(k, "k", 4, most)
        for v in distinct
    ]
    return {"ranges": ranges, "sizes": sizes, "cyclic": period is not None}


def _sums(
    factor: Expression, state: State, numbers: Numbers, scalings: Any, weights: Any, chunk: Chunk
) -> Array:
    """By curve: the rows' weight, then each column's weighted sum."""
    own = np.column_stack(
        [np.ones(chunk.length), _of_one(state, _variables(factor, numbers, chunk))]
    )
    members = (
        _codes(factor, state, chunk, scalings) == np.arange(max(len(state["labels"]), 1))[:, None]
    )
    return floats(members * (1.0 if weights is None else weights(chunk)) @ own)


def _is_number(by: Expression, rows: Selection, scalings: Any) -> bool:
    """A number multiplies one curve, as in mgcv. Labels each have a curve of their own."""
    first = next(chunk for chunk in rows.chunks() if chunk.length)
    return not (by.expansion or isinstance(by.evaluate(first, scalings), Labels))


def learn(
    factor: Expression, numbers: Numbers, scalings: Any, measure: Callable[[Any], Variable]
) -> State:
    variables = [measure(partial(numbers, each)) for each in (factor, factor.beside) if each]
    try:
        state = _shape(factor, variables, *factor.arguments, **dict(factor.keywords))
    except CredoError as error:
        raise CredoError(f"In {factor.name!r}: {error}") from None
    except TypeError:
        raise CredoError(
            f"Cannot use the options in {factor.name!r}. It takes: k, period, by."
        ) from None
    rows, weights = variables[0].rows, variables[0].weights
    labels, by_size = list[str](), 1.0
    if factor.by and _is_number(factor.by, rows, scalings):
        count, mean, squares = measure(partial(numbers, factor.by)).mean_and_squares()
        by_size = float(np.sqrt(mean**2 + squares / count)) or 1.0
    elif factor.by:
        labels = rows.reduce(lambda chunk: Tally.of(factor.by_labels(chunk, scalings))).levels
    if len(labels) > limits.CURVES:
        raise CredoError(
            f"{factor.name!r} asks for {len(labels):,} curves, and the limit is {limits.CURVES}. "
            "For a second number, write a surface: s(x, z). For many subjects, use group slopes."
        )
    sums = rows.reduce(
        partial(_sums, factor, state | {"labels": labels}, numbers, scalings, weights)
    )
    x, *z = _names(factor)
    lines = [] if state["cyclic"] else [f"{z[0]}, ", f"{x}, ", f"{x}:{z[0]}, "] if z else [""]
    named = [
        f"{label}{line}linear" for label in [f"{v}, " for v in labels] or [""] for line in lines
    ]
    means = sums[:, 1:] / np.maximum(sums[:, :1], np.finfo(float).tiny)
    return state | {
        "labels": labels,
        "by_size": by_size,  # of a numeric by, so that the prior of its curve has no units
        "means": means,
        "lines": named,
        "width": means.size - len(named),
    }


def declarations(name: str, factor: Expression, state: State) -> dict[Smooth, slice]:
    """Each with its share of the lines."""
    if "lines" not in state:
        return {Smooth(name, state["width"]): slice(None)}
    own = 0 < len(state["labels"]) <= _OWN_SDS
    names, lines = (
        [f"{name}[{label}]" for label in state["labels"]] if own else [name],
        len(state["lines"]),
    )
    penalties, margins = _penalties(state), tuple(_names(factor)) if factor.beside else ()
    penalties = np.tile(penalties[:, penalties.any(axis=0)], len(state["means"]) // len(names))
    size, each = state["width"] // len(names), lines // len(names)
    kept = tuple(penalties.ravel().tolist()) if margins else ()
    return {
        Smooth(n, size, margins, kept): slice(at * each, (at + 1) * each)
        for at, n in enumerate(names)
    }
