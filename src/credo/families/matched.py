"""Conditional logistic regression, for matched sets (Breslow and Day, 1980, chapter 7).

A set with d cases has the likelihood exp(Σ y a) / Σ exp(Σ u a), where u runs over all ways to pick
d of its rows. That is the chance of its outcomes given their sum, whatever the set's intercept is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, xlogy

from credo.arrays import Array, Indices, floats
from credo.errors import CredoError
from credo.families.base import Where, Words
from credo.families.conditional import Conditional, Curvature, Part
from credo.families.laws import softplus
from credo.families.links import Logit
from credo.families.outcomes import check_binary
from credo.families.support import SUCCESSES
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes
from credo.rows.units import by_size, within_units

_SIZE_STEP = 1.25  # larger sets are padded by up to this factor, so that few shapes remain
_UNPADDED = 8  # rows of a set
_NEGLIGIBLE = 36.0  # exp(-36) is below the rounding of a float
_CLOSE_SUM, _SHIFT_STEPS = 0.1, 100  # of the expected cases to the true ones; see `_SeveralCases`


class _Sets(NamedTuple):
    """Sets of one shape. The arrays run over a set's rows, then the sets, then any draws."""

    rows: Indices
    weights: Array  # zero for padding
    is_case: Array

    @property
    def cases(self) -> Array:
        return self.total(self.is_case)

    def total(self, values: Array) -> Array:
        return floats((self.weights * values).sum(axis=0))


def _informative_sets(outcomes: Outcomes) -> Iterator[_Sets]:
    """Yield those that have both a case and a control."""
    assert outcomes.units is not None
    y = outcomes.values.ravel()
    weights = np.ones(len(y)) if outcomes.weights is None else outcomes.weights.ravel()
    shapes: dict[tuple[int, bool], list[Array]] = {}
    for rows in by_size(outcomes.units.ravel()):
        size, cases = rows.shape[1], (weights * y)[rows].sum(axis=1)
        padded = int(np.ceil(_SIZE_STEP ** np.ceil(np.log(size) / np.log(_SIZE_STEP))))
        padded = size if size <= _UNPADDED else max(padded, size)
        table = np.pad(floats([rows, weights[rows], y[rows]]), [(0, 0), (0, 0), (0, padded - size)])
        table[0, :, size:] = rows[:, :1]
        for has_one, chosen in ((True, cases == 1), (False, cases > 1)):
            if (chosen := chosen & (cases < weights[rows].sum(axis=1))).any():
                shapes.setdefault((padded, has_one), []).append(table[:, chosen])
    for parts in shapes.values():
        rows_of, own, is_case = np.ascontiguousarray(np.concatenate(parts, axis=1).mT)
        yield _Sets(rows_of.astype(np.intp), own[..., None], is_case[..., None])


class _OneCase:
    """With one case in each set, the chance that a row is that case is a softmax."""

    def __init__(self, sets: _Sets, a: Array) -> None:
        self.sets, gaps = sets, a - a.max(axis=0)
        total = sets.total(odds := np.exp(gaps))
        self.values = sets.is_case * (gaps - np.log(total))
        self.chances = self.guide = odds / total

    def curved(self, moves: Array) -> Array:
        return floats(self.chances * (moves - self.sets.total(self.chances * moves)))


class _SeveralCases:
    """The likelihood is that of independent rows, divided by the chance that they have d cases.

    That chance comes from the discrete Fourier transform of their sum (Hong, 2013). The rows get an
    intercept under which d is their likeliest sum, so nothing cancels, and a few frequencies serve
    for a set of any size.
    """

    def __init__(self, sets: _Sets, a: Array) -> None:
        self.sets, self.size = sets, sets.weights.sum(axis=0)
        self._independent = expit(a := a + self._intercept(a)) * (sets.weights > 0)
        self._total = floats(sum(term.real for term, _ in self._frequencies()))
        self.values = sets.is_case * a - softplus(a) - np.log(self._total) / self.size

    def _intercept(self, a: Array) -> Array:
        """Newton's method, which falls back on bisection."""
        sets, level = self.sets, logit(self.sets.cases / self.size)
        low, high = level - a.max(axis=0), level - a.min(axis=0)
        found = level - sets.total(a) / self.size
        for _ in range(_SHIFT_STEPS):
            excess = sets.total(chances := expit(a + found)) - sets.cases
            if not (is_far := np.abs(excess) > _CLOSE_SUM).any():
                break
            low, high = np.where(excess < 0, found, low), np.where(excess > 0, found, high)
            step = found - excess / sets.total(chances * (1 - chances))
            step = np.where((low < step) & (step < high), step, (low + high) / 2)
            found = np.where(is_far, step, found)
        return floats(found)

    def _frequencies(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each one's term in the chance of d cases, and each row's factor if it is a case."""
        sets, chances = self.sets, self._independent
        variances = np.nan_to_num(sets.total(chances * (1 - chances)))
        # Sums that are further than this from d are impossible, or have no chance to speak of.
        reach = min(
            np.fmax(sets.cases, self.size - sets.cases).max(), 8 * variances.max() ** 0.5 + 18
        )
        count, is_plain = int(reach + 1) | 1, bool((sets.weights <= 1).all())
        for at in range(count // 2 + 1):
            if variances.min() * (1 - np.cos(angle := 2 * np.pi * at / count)) > _NEGLIGIBLE:
                return
            factors = 1 + chances * ((turn := np.exp(1j * angle)) - 1)
            if is_plain:
                product = factors.prod(axis=0)
            else:
                product = np.exp((sets.weights * np.log(factors)).sum(axis=0))
            share = (2 if at else 1) / count  # a frequency stands for its negative too
            yield share * product * np.exp(-1j * angle * sets.cases), chances * turn / factors

    @cached_property
    def chances(self) -> Array:
        total = sum((term * own).real for term, own in self._frequencies())
        return floats(np.clip(total / self._total, 0, 1))

    @property
    def guide(self) -> Array:
        return floats(self.chances * (1 - self.chances) * self.size / (self.size - 1))

    def curved(self, moves: Array) -> Array:
        """Return the covariance of each row's outcome with Σ y × moves."""
        sets, found = self.sets, np.zeros(moves.shape)
        moves = moves - sets.total(moves) / self.size
        for term, own in self._frequencies():
            of_all = (sets.weights * own * moves).sum(axis=0)
            found += (term * own * ((1 - own) * moves + of_all)).real
        return floats(found / self._total - self.chances * sets.total(self.chances * moves))


def _solved(a: Array, outcomes: Outcomes) -> list[_OneCase | _SeveralCases]:
    cache, a = {} if outcomes.cache is None else outcomes.cache, a.reshape(len(a), -1)
    if "sets" not in cache:
        cache["sets"] = list(_informative_sets(outcomes))
    with np.errstate(all="ignore"):
        return [
            (_OneCase if sets.cases.max() == 1 else _SeveralCases)(sets, a[sets.rows])
            for sets in cache["sets"]
        ]


def _by_row(
    parts: list[tuple[_Sets, Array]], shape: tuple[int, ...], others: Array | float
) -> Array:
    """Return the sets' values at their rows, and `others` at the rest."""
    table = np.zeros((shape[0], int(np.prod(shape[1:])))) + others
    for sets, values in parts:
        present = sets.weights[..., 0] > 0
        table[sets.rows[present]] = values[present]
    return table.reshape(shape)


@dataclass(frozen=True, kw_only=True)
class Matched(Conditional):
    name, support, links, takes_censoring = "logistic", SUCCESSES, (Logit(),), ()
    unit_name, leaves_out_units, has_constant = "set", True, False
    why_no_outcomes = (
        "A fit with strata() takes the number of cases in each set as given, so it says nothing "
        "about how common the outcome is. It gives odds ratios, with summary(exponentiate=True) or "
        "contrast(), and each row's chance of being its set's case, with predict()."
    )
    compared_words = "within every set that has both a case and a control"
    why_not_updated = "new rows might belong to sets that it has already used"
    words = Words(
        "The log odds that {}",
        "Rows are only compared within their set, by the conditional likelihood.",
        "the cases from their controls",
    )

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        check_binary(self.name, outcomes.values, what, where)

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        solved, y = _solved(a, outcomes), outcomes.values.reshape(-1, 1)
        yield _by_row([(own.sets, own.values) for own in solved], a.shape, 0.0)
        yield outcomes.values - _by_row([(own.sets, own.chances) for own in solved], a.shape, y)
        yield _by_row([(own.sets, own.guide) for own in solved], a.shape, 0.0)

    def curvature(self, a: Array, outcomes: Outcomes) -> Curvature:
        solved = _solved(a, outcomes)
        return lambda moves: _by_row(
            [(own.sets, own.curved(moves[own.sets.rows])) for own in solved], moves.shape, 0.0
        )

    def score_parts(self, a: Array, outcomes: Outcomes, columns: Array) -> list[Part]:
        assert outcomes.units is not None
        _, gradient, guide = self.evaluate(a, outcomes)
        weights = guide if outcomes.weights is None else guide * outcomes.weights
        return [Part(within_units(outcomes.units, columns, weights), gradient, guide)]

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        """Those of being a case, given how many cases the row's set has."""
        yield (chances := np.clip(outcomes.values - self.gradient(a, outcomes), 0, 1))
        yield chances * (1 - chances)

    def log_density(self, a: Array, outcomes: Outcomes) -> Array:
        chances, y = self.mean(a, outcomes), outcomes.values
        return floats(xlogy(y, chances) + xlogy(1 - y, 1 - chances))

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        raise CredoError(self.why_no_outcomes)

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        raise CredoError(self.why_no_outcomes)

    def require_mean(self, logs: Array, weights: Array) -> None:
        self.require_outcomes()

    def start(self, moments: Moments) -> float:
        return 0.0

    def evidence_count(self, moments: Moments) -> tuple[float, str]:
        cases = moments.weight * moments.mean_outcome
        return min(cases, moments.weight - cases), "outcomes of the rarer class"
