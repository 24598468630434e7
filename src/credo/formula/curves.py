"""Polynomials and unpenalised splines: one numeric column in, several out.

Each is learned as plain data (a dict), so that a model file can hold it.
"""

from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array, floats
from credo.errors import CredoError
from credo.formula.expressions import Expression
from credo.rows.variable import Variable
from credo.terms.smooth import State, continued, require_distinct, whole

_HIGHEST_DEGREE = 20  # past this, orthogonal polynomials lose their digits


def _orthogonal(x: Array, centres: list[float], norms: list[float]) -> list[Array]:
    powers = [np.ones(len(x))]
    for degree, centre in enumerate(centres):
        before = norms[degree] / norms[degree - 1] * powers[-2] if degree else 0.0
        powers.append((x - centre) * powers[-1] - before)
    return powers


def _poly(x: Variable, degree: Any = 1, raw: Any = False) -> State:
    whole(degree, "degree", 1, _HIGHEST_DEGREE)
    require_distinct(x, degree + 1)
    if raw:
        return {"width": degree, "first": 0}
    centres: list[float] = []
    norms: list[float] = []

    def sums(values: Array, weights: Array) -> tuple[float, float]:
        squares = weights * _orthogonal(values, centres, norms)[-1] ** 2
        return float(squares.sum()), float(squares @ values)

    for _ in range(degree + 1):
        norm, moment = x.sum(sums)
        norms.append(norm)
        centres.append(moment / norm)
    return {"width": degree, "first": 1, "centres": centres[:-1], "norms": norms}


def _bs(
    x: Variable,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> State:
    whole(degree, "degree", 1, 5)
    if df is not None and knots is not None:
        raise CredoError("give df or knots, not both.")
    ends = require_distinct(x, degree + 1)[[0, -1]]
    if df is not None:
        inner = whole(df, "df", degree, limits.BASIS_COLUMNS) - degree
        knots = x.quantiles(np.linspace(0, 1, inner + 2)[1:-1])
    low, high = (
        end if given is None else given
        for end, given in zip(ends, (lower_bound, upper_bound), strict=True)
    )
    breaks = floats([low, *sorted(() if knots is None else knots), high])
    if not (np.diff(breaks) > 0).all() or len(breaks) > limits.BASIS_COLUMNS:
        raise CredoError(
            "the knots must differ and lie inside the column's range. Lower df, or list knots."
        )
    return {
        "width": len(breaks) + degree - 2,
        "first": 1,
        "breaks": breaks.tolist(),
        "degree": degree,
    }


def _cr(x: Variable, df: Any) -> State:
    require_distinct(x, whole(df, "df", 2, limits.BASIS_COLUMNS) + 1)
    breaks = x.quantiles(np.linspace(0, 1, df + 1))
    if not (np.diff(breaks) > 0).all():
        raise CredoError("the column has too many ties for so many knots. Lower df.")
    return {"width": df, "first": 1, "breaks": breaks.tolist(), "degree": 3}


_LEARNERS: dict[str, Callable[..., State]] = {"poly": _poly, "bs": _bs, "cr": _cr}


def learn(factor: Expression, x: Variable) -> State:
    learner = _LEARNERS[factor.expansion]
    try:
        return learner(x, *factor.arguments, **dict(factor.keywords))
    except CredoError as error:
        raise CredoError(f"In {factor.name!r}: {error}") from None
    except (TypeError, ValueError):
        options = ", ".join(list(signature(learner).parameters)[1:])
        raise CredoError(
            f"Cannot use the options in {factor.name!r}. It takes: {options}."
        ) from None


@lru_cache(maxsize=64)
def _spline(kind: str, breaks: tuple[float, ...], degree: int, width: int) -> Any:
    from scipy.interpolate import BSpline, make_interp_spline

    whole(width, "The number of spline columns", 1, 2 * limits.BASIS_COLUMNS)
    if kind == "bs":
        return BSpline(np.pad(breaks, degree, mode="edge"), np.eye(width + 1)[:, 1:], degree)
    return make_interp_spline(breaks, np.eye(width + 1)[:, 1:], bc_type="natural")


def expand(kind: str, state: State, x: Array) -> Array:
    """Return the columns. Splines go on in a straight line beyond their ends."""
    if kind == "poly" and "norms" not in state:
        return floats(x[:, None] ** np.arange(1, state["width"] + 1))
    if kind == "poly":
        powers = np.column_stack(_orthogonal(x, state["centres"], state["norms"]))
        return floats((powers / np.sqrt(state["norms"]))[:, 1:])
    breaks = state["breaks"]
    spline = _spline(kind, tuple(breaks), state["degree"], state["width"])
    return continued(spline, x, breaks[0], breaks[-1])
