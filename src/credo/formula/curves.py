"""Polynomials, splines and smooths: one numeric column in, several out.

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
from credo.formula.statistics import Extremes, Variable

State = dict[str, Any]

_SMOOTH_SIZE = 20
_WIDEST_GAP = 1 / 8  # about two spaces between the default knots
_FEWEST_SMOOTHED = 5
_HIGHEST_DEGREE = 20
# A smooth's sd is in units where a wiggle of a few periods over the range is as tall as that sd.
SMOOTH_GAIN = 5.0


def whole(value: Any, name: str, low: int, high: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise CredoError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
    return value


def require_distinct(x: Variable, needed: int) -> Array:
    distinct = x.distinct()
    if len(distinct) < needed:
        raise CredoError(
            f"the column has too few distinct values: {len(distinct)}, where this needs {needed}. "
            "Use it as it is, or as categories with C()."
        )
    return distinct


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


def _smooth(x: Variable, k: Any = None) -> State:
    distinct = require_distinct(x, _FEWEST_SMOOTHED)
    # Few distinct values need no fewer knots: the penalty settles the curve between them, and
    # coarse knots would bend its ends.
    size = _SMOOTH_SIZE if k is None else whole(k, "k", 4, limits.BASIS_COLUMNS)
    # Evenly spaced knots would let the curve swing across a wide gap as fast as it turns anywhere.
    # So no gap counts as more than a fixed share of the range: its knots lie further apart.
    gaps, breaks = np.diff(distinct), distinct[[0, -1]]
    counted = np.minimum(gaps, _WIDEST_GAP * np.ptp(distinct))
    if len(distinct) >= Extremes.MOST:  # the middle values are left out, which is no gap
        counted[len(gaps) // 2] = gaps[len(gaps) // 2]
    if (counted < gaps).any() and not np.allclose(counted, counted[0]):
        places = np.append(0, np.cumsum(counted))
        breaks = np.interp(np.linspace(0, places[-1], size - 2), places, distinct)
    return {"width": size - 2, "first": 1, "breaks": breaks.tolist(), "degree": 3}


_LEARNERS: dict[str, Callable[..., State]] = {"poly": _poly, "bs": _bs, "cr": _cr, "s": _smooth}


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
    if kind == "cr":
        return make_interp_spline(breaks, np.eye(width + 1)[:, 1:], bc_type="natural")
    # The changes of slope, each times the local spacing of the knots, have a white prior. The
    # straight line that it leaves free is taken out, and is an ordinary slope.
    ends = np.linspace(0, 1, len(breaks))
    inner = np.interp(np.linspace(0, 1, width), ends, breaks)
    outer, gaps = np.arange(1, 4), np.diff(inner)
    knots = np.concatenate([inner[0] - gaps[0] * outer[::-1], inner, inner[-1] + gaps[-1] * outer])
    centres = np.convolve(knots[1:-1], np.full(3, 1 / 3), "valid")  # Greville's abscissae
    slopes = np.diff(np.eye(width + 2), axis=0) / (spans := np.diff(centres))[:, None]
    coefficients = np.linalg.pinv(
        np.diff(slopes, axis=0) * np.sqrt(spans[1:] * spans[:-1])[:, None]
    )
    grid = np.interp(np.linspace(0, 1, 20 * width), ends, breaks)
    basis = BSpline(knots, np.eye(width + 2), 3)(grid)
    lines = np.vander((centres - centres.mean()) / np.ptp(centres), 2)
    coefficients -= lines @ np.linalg.lstsq(basis @ lines, basis @ coefficients, rcond=None)[0]
    size = np.sqrt(((basis @ coefficients) ** 2).sum(axis=1).mean())
    return BSpline(knots, coefficients * SMOOTH_GAIN / size, 3)


def expand(kind: str, state: State, x: Array) -> Array:
    """Rows x `state["width"]`. Splines go on in a straight line beyond their ends."""
    if kind == "poly" and "norms" not in state:
        return floats(x[:, None] ** np.arange(1, state["width"] + 1))
    if kind == "poly":
        powers = np.column_stack(_orthogonal(x, state["centres"], state["norms"]))
        return floats((powers / np.sqrt(state["norms"]))[:, 1:])
    breaks = state["breaks"]
    spline = _spline(kind, tuple(breaks), state["degree"], state["width"])
    inside = np.clip(x, breaks[0], breaks[-1])
    columns, beyond = spline(inside), np.flatnonzero(inside != x)
    columns[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return floats(columns)
