"""Smooths: s(x), a cyclic curve, a surface s(x, z), and one of those for each level of `by`.

Each has straight lines, which no penalty touches and which are ordinary slopes, and spline
coefficients whose penalty is diagonal (Wood, 2017, sections 5.4, 5.6 and 5.8).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from numbers import Real
from typing import Any, Self

import numpy as np

from credo import limits
from credo.arrays import Array, Indices, floats
from credo.errors import CredoError
from credo.priors.hyperpriors import Hyperparameter
from credo.rows.variable import Chunks, Extremes, Measure, Variable
from credo.terms.base import RECORDS, TEXTS, Call, Term, TermPrior, Theta, numbered, stored
from credo.terms.slopes import Scaled

State = dict[str, Any]  # what a spline has learned, as the model file stores it

# The default numbers of basis functions: mgcv's for a margin, and twice its for a curve.
_SMOOTH_SIZE, _MARGIN = 20, 10
_LARGEST_MARGIN = 40  # which gives a surface 1,600 columns
_WIDEST_GAP = 1 / 8  # about two spaces between the default knots
_FEWEST_SMOOTHED = 5  # distinct values, below which a curve is no simpler than categories
_OWN_SDS = 4  # curves, up to which each has its own sd
# A smooth's sd is in units where a wiggle of a few periods over the range is as tall as that sd.
_GAIN = 5.0

# An open curve is stored as the "spline" record of bs() and cr(), and every other smooth as this.
RECORDS["compound"] = (
    None,
    {
        "ranges": [["number"]],
        "sizes": ["integer"],
        "cyclic": "boolean",
        "labels": ["text"],
        "means": "matrix",
        "lines": ["text"],
        "width": "integer",
        "by_size": "number",
    },
)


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


def continued(spline: Any, x: Array, low: float, high: float) -> Array:
    """Return the spline's values. Beyond these limits it goes on in a straight line."""
    inside = np.clip(x, low, high)
    columns, beyond = spline(inside), np.flatnonzero(inside != x)
    columns[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return floats(columns)


def _open_curve(x: Variable, k: Any = None) -> State:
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


@lru_cache(maxsize=64)
def _open_spline(breaks: tuple[float, ...], width: int) -> Any:
    from scipy.interpolate import BSpline

    whole(width, "The number of spline columns", 1, 2 * limits.BASIS_COLUMNS)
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
    return BSpline(knots, coefficients * _GAIN / size, 3)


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
    return floats(values * (1 / values[2 - cyclic :]).sum() / _GAIN**2), floats(vectors)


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
    return continued(BSpline(np.arange(-3, size + 1) / (size - 3), vectors, 3), place, 0, 1)


def _penalties(state: State) -> Array:
    """Margins x columns, but for the constant one."""
    own = [_penalty(size, state["cyclic"])[0] for size in state["sizes"]]
    return floats(np.array(np.meshgrid(*own, indexing="ij")).reshape(len(own), -1)[:, 1:])


def _basis(state: State, call: Call, chunk: Any) -> Array:
    """Return the lines of one curve or surface, and then its penalised columns."""
    variables = [variable.numbers(chunk) for variable in call.variables]
    columns = np.ones((len(variables[0]), 1))
    for x, ends, size in zip(variables, state["ranges"], state["sizes"], strict=True):
        own = _margin(x, ends, size, state["cyclic"])
        columns = (columns[:, :, None] * own[:, None]).reshape(len(x), columns.shape[1] * size)
    penalties = _penalties(state)
    penalised = penalties.any(axis=0)
    # One margin's penalty is folded into its columns, which leaves their prior white.
    splines = columns[:, 1:][:, penalised] / (
        np.sqrt(penalties[0, penalised]) if len(penalties) == 1 else 1
    )
    return np.hstack([columns[:, 1:][:, ~penalised], splines])


def _codes(labels: list[str], call: Call, chunk: Any) -> Indices:
    if not (call.by and labels):
        return np.zeros(chunk.length, np.intp)
    return call.by.codes(chunk, numbered(labels), "fit again with that level")


def _shape(variables: list[Variable], k: Any = None, period: Any = None) -> State:
    is_surface = len(variables) > 1
    distinct = [require_distinct(x, 4 if period or is_surface else 5) for x in variables]
    ranges = [values[[0, -1]].tolist() for values in distinct]
    if period is not None:
        if is_surface or not isinstance(period, Real) or not 0 < float(period) < np.inf:
            raise CredoError("period must be a number above zero, for a curve of one column.")
        phases = (distinct[0] / float(period)).round(9) % 1
        ranges, distinct = [[0.0, float(period)]], [np.unique(phases)]
    usual, most = (_MARGIN, _LARGEST_MARGIN) if is_surface else (_SMOOTH_SIZE, limits.BASIS_COLUMNS)
    fewest = 4 if is_surface or period is not None else usual  # an open curve keeps its knots
    sizes = [
        min(usual, max(len(v), fewest)) if k is None else whole(k, "k", 4, most) for v in distinct
    ]
    return {"ranges": ranges, "sizes": sizes, "cyclic": period is not None}


def _compound(shape: State, call: Call, rows: Chunks, measure: Measure) -> State:
    """A number in `by` multiplies one curve, as in mgcv. Labels each have a curve of their own."""
    labels, by_size, weights = list[str](), 1.0, measure(call.variables[0].numbers).weights
    if call.by and call.by.is_number(rows):
        count, mean, squares = measure(call.by.numbers).mean_and_squares()
        by_size = float(np.sqrt(mean**2 + squares / count)) or 1.0  # so the prior has no units
    elif call.by and len(labels := call.by.levels(rows)) > limits.CURVES:
        raise CredoError(
            f"{call.name!r} asks for {len(labels):,} curves, and the limit is {limits.CURVES}. "
            "For a second number, write a surface: s(x, z). For many subjects, use group slopes."
        )

    def sums(chunk: Any) -> Array:
        """Return each curve's total weight, and then each of its columns' weighted sum."""
        own = np.column_stack([np.ones(chunk.length), _basis(shape, call, chunk)])
        members = _codes(labels, call, chunk) == np.arange(max(len(labels), 1))[:, None]
        return floats(members * (1.0 if weights is None else weights(chunk)) @ own)

    totals, (x, *z) = rows.reduce(sums), (variable.name for variable in call.variables)
    lines = [] if shape["cyclic"] else [f"{z[0]}, ", f"{x}, ", f"{x}:{z[0]}, "] if z else [""]
    named = [
        f"{label}{line}linear" for label in [f"{v}, " for v in labels] or [""] for line in lines
    ]
    means = totals[:, 1:] / np.maximum(totals[:, :1], np.finfo(float).tiny)
    return shape | {
        "labels": labels,
        "by_size": by_size,
        "means": means,
        "lines": named,
        "width": means.size - len(named),
    }


def is_compound(call: Call) -> bool:
    """Whether it is more than one open curve."""
    return len(call.variables) > 1 or bool(call.by) or "period" in call.keywords


@stored("bends", at="places", sd="vector", multiplier="text")
class SplineCoefficients(Scaled):
    """A curve's spline coefficients, which share one unknown sd."""

    latent = True

    def reported(self, theta: Theta) -> dict[str, Array]:
        return {str(self.multiplier): np.exp(self.log_multiplier(theta))}


@stored("tensor", at="places", names=TEXTS, penalties="matrix")
@dataclass(frozen=True, eq=False)
class Tensor(TermPrior):
    """A surface's coefficients. Each precision has a part from each margin, over that one's sd²."""

    names: tuple[str, ...]
    penalties: Array  # margins x coefficients
    latent = True

    def entries(self, theta: Theta) -> Array:
        return floats(
            np.exp(-2 * np.array([theta[name] for name in self.names])).T @ self.penalties
        )

    def sds(self, theta: Theta) -> Array:
        return self.entries(theta) ** -0.5

    def reported(self, theta: Theta) -> dict[str, Array]:
        return {name: np.exp(theta[name]) for name in self.names}


@stored("smooth", name="text", size="integer", margins=TEXTS, penalties=("number", ...))
@dataclass(frozen=True)
class Smooth(Term):
    name: str
    size: int
    margins: tuple[str, ...] = ()  # of a surface, each with its penalty on every coefficient
    penalties: tuple[float, ...] = ()
    state: State = field(default_factory=dict, compare=False)  # which the formula's encoding stores

    @classmethod
    def learn(cls, call: Call, rows: Chunks, measure: Measure) -> Self:
        variables, compound = [measure(own.numbers) for own in call.variables], is_compound(call)
        learner = partial(_shape, variables) if compound else partial(_open_curve, variables[0])
        try:
            state = learner(*call.arguments, **call.keywords)
        except CredoError as error:
            raise CredoError(f"In {call.name!r}: {error}") from None
        except TypeError:
            raise CredoError(
                f"Cannot use the options in {call.name!r}. It takes: k, period, by."
            ) from None
        state = _compound(state, call, rows, measure) if compound else state
        return cls(call.name, state["width"], state=state)

    def _part(self, call: Call, chunk: Any, penalised: bool) -> Array:
        """Return its lines or its splines, curve after curve.

        Each sums to zero over its fitted rows.
        """
        state = self.state
        codes, count = _codes(state["labels"], call, chunk), len(state["means"])
        own = _basis(state, call, chunk) - state["means"][codes]
        own = np.split(own, [len(state["lines"]) // count], axis=1)[penalised]
        if call.by and not state["labels"]:
            own = own * (call.by.numbers(chunk) / (state["by_size"] if penalised else 1))[:, None]
        spread = np.zeros((len(own), count, own.shape[1]))
        spread[np.arange(len(own)), codes] = own
        return spread.reshape(len(own), count * own.shape[1])

    def lines(self, call: Call, chunk: Any) -> Array:
        """Return the columns of a compound smooth's straight lines."""
        return self._part(call, chunk, False)

    def columns(self, call: Call, chunk: Any, allow_new: bool = False) -> Array:
        if is_compound(call):
            return self._part(call, chunk, True)
        breaks, x = self.state["breaks"], call.variables[0].numbers(chunk)
        return continued(_open_spline(tuple(breaks), self.size), x, breaks[0], breaks[-1])

    def curves(self, call: Call) -> dict["Smooth", slice]:
        """Return the parts that have an sd of their own, each with its share of the lines."""
        state = self.state
        if not is_compound(call):
            return {Smooth(self.name, self.size): slice(None)}
        own = 0 < len(state["labels"]) <= _OWN_SDS
        names = [f"{self.name}[{label}]" for label in state["labels"]] if own else [self.name]
        margins = tuple(own.name for own in call.variables) if len(call.variables) > 1 else ()
        penalties = _penalties(state)
        penalties = np.tile(penalties[:, penalties.any(axis=0)], len(state["means"]) // len(names))
        size, each = self.size // len(names), len(state["lines"]) // len(names)
        kept = tuple(penalties.ravel().tolist()) if margins else ()
        return {
            Smooth(n, size, margins, kept): slice(at * each, (at + 1) * each)
            for at, n in enumerate(names)
        }

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({self.name})[{margin}]" for margin in self.margins] or [f"sd({self.name})"]

    def prior(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple[TermPrior, list[Hyperparameter]]:
        names, hyperparameters = (
            self.sd_names,
            [Hyperparameter.of_sd(name, given, unit) for name in self.sd_names],
        )
        if not self.margins:
            return SplineCoefficients(at, np.ones(len(at)), names[0]), hyperparameters
        penalties = np.tile(floats(self.penalties).reshape(len(names), -1), len(at) // self.size)
        return Tensor(at, tuple(names), penalties), hyperparameters
