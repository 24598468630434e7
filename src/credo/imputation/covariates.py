"""What kind of values a predictor column holds, so that imputed ones are of the same kind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from credo import limits
from credo.arrays import Array, Indices, Mask, floats
from credo.errors import CredoError
from credo.formula import categories
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import called_name, column_name
from credo.tables.columns import Chunk, Column, Labels, as_labels, is_dates, is_missing
from credo.terms.base import numbered

# By name: the function to a scale on which amounts may be normal, its inverse, and its slope.
SCALES: dict[str, tuple[Callable[[Array], Any], ...]] = {
    "identity": (np.asarray, np.asarray, np.ones_like),
    "sqrt": (np.sqrt, lambda z: np.maximum(z, 0) ** 2, lambda x: 0.5 / np.sqrt(x)),
    "log": (np.log, np.exp, np.reciprocal),
    "logit": (logit, expit, lambda x: 1 / (x * (1 - x))),
}
_FEW_VALUES, _ROWS_A_VALUE = 7, 4  # a column of so few numbers, as a rating has, takes no others
_MANY_ZEROS = 0.1  # a share from which zero is a class of its own, as it is for cigarettes a day
_SKEWED = 1.0  # from this skewness, a positive column predicts the others better by its logarithm
_PLAIN_SCALE = 2.0  # the gain in log likelihood that another scale needs


def unexplained(columns: Array, features: Array) -> Array:
    """Return each column's residual sum of squares, by least squares."""
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-300)
    features = features[:, : len(columns) // 4]  # more would leave no residuals to judge
    gaps = columns - columns.mean(axis=0)
    return floats(((gaps - features @ np.linalg.lstsq(features, gaps)[0]) ** 2).sum(axis=0))


@dataclass(frozen=True)
class Covariate:
    """Its values are numbers. Those of a text column are the places of its labels."""

    name: str
    labels: tuple[str, ...]  # of a text column
    classes: tuple[float, ...]  # the values that have a chance of their own
    is_ordered: bool  # whether those have an order
    is_factor: bool  # whether it predicts other columns by indicators
    floor: float  # if positive, it predicts them by the logarithm of at least this
    scale: str  # of the amounts, which are the values outside the classes; empty if there are none
    is_whole: bool
    limits: tuple[float, float]  # between which amounts lie
    start: float  # a possible value
    constant_within: str  # the factor whose every level has one value, or empty
    explained: float = 0.0  # the share of its variance that the other columns explain

    def read(self, chunk: Chunk) -> Array:
        """Return its values, with NaN in the holes. A table may lack an auxiliary column."""
        if self.name not in chunk.columns or is_missing(column := chunk.columns[self.name]).all():
            return np.full(chunk.length, np.nan)
        if not self.labels:
            return floats(chunk.numbers(column, self.name)).copy()
        labels = as_labels(column, self.name)
        if self.labels == ("False", "True") and labels.order == "numeric":
            return floats(column).copy()
        codes = categories.codes(labels, numbered(self.labels), chunk, self.name, allow_new=True)
        return np.where(labels.codes < 0, np.nan, codes)

    def written(self, chunk: Chunk, rows: Indices, values: Array) -> Chunk:
        """Return the chunk with these values in these rows."""
        column: Column = chunk.columns.get(self.name, np.full(chunk.length, np.nan))
        if self.labels and (isinstance(column, Labels) or self.labels != ("False", "True")):
            labels = as_labels(column, self.name)
            names = tuple(dict.fromkeys([*labels.names, *self.labels]))
            places, codes = numbered(names), labels.codes.copy()
            codes[rows] = np.array([places[own] for own in self.labels])[values.astype(np.intp)]
            column = replace(labels, codes=codes, names=names)
        else:
            column = floats(chunk.numbers(column, self.name)).copy()
            column[rows] = values
        return replace(chunk, columns=chunk.columns | {self.name: column})

    def features(self, values: Array) -> Array:
        """Return the columns by which it predicts the others."""
        if self.is_factor:
            return floats(values[:, None] == self.classes[1:])
        return (np.log(np.maximum(values, self.floor)) if self.floor else values)[:, None]

    def class_of(self, values: Array) -> Indices:
        """Amounts come after the classes."""
        places = np.searchsorted(self.classes, values)
        return np.where(
            np.append(self.classes, np.nan)[places] == values, places, len(self.classes)
        )

    def is_amount(self, values: Array) -> Mask:
        return np.asarray(self.class_of(values) == len(self.classes))

    def to_scale(self, amounts: Array) -> Array:
        return floats(SCALES[self.scale][0](amounts))

    def from_scale(self, normals: Array) -> Array:
        """Return the amounts, with NaN for one that the column could not hold."""
        with np.errstate(over="ignore"):
            amounts = floats(SCALES[self.scale][1](normals))
        amounts = amounts.round() if self.is_whole else amounts
        return np.where((self.limits[0] < amounts) & (amounts < self.limits[1]), amounts, np.nan)

    def on_best_scale(self, amounts: Array, features: Array) -> "Covariate":
        """Return it on the scale where a linear model of these amounts is likeliest."""
        low, high = self.limits
        names = ["identity", *["sqrt"] * (low > -np.inf), *["log"] * (low == 0)]
        names += ["logit"] * (low == 0 and high == 1)
        sloped = np.maximum(amounts, 0.25 if self.is_whole else 1e-2 * np.abs(amounts).mean())
        scaled = np.column_stack([replace(self, scale=name).to_scale(amounts) for name in names])
        squares = unexplained(scaled, features)
        slopes = (SCALES[name][2](np.where(amounts, amounts, sloped)) for name in names)
        scores = [np.log(own).sum() for own in slopes] - len(amounts) / 2 * np.log(squares + 1e-300)
        scores[0] += _PLAIN_SCALE
        return replace(self, scale=names[int(scores.argmax())])


def _uses(encoding: Encoding, name: str) -> tuple[bool, bool]:
    """Return whether the formula takes the column as categories, and whether by its logarithm."""
    factors = {own: encoding.factor(own) for own in encoding.factors}
    parts = [(own.tree, "levels" in encoding.states.get(key, {})) for key, own in factors.items()]
    parts += [
        (own.by.tree, bool(encoding.states.get(key, {}).get("labels")))
        for key, own in factors.items()
        if own.by
    ]
    logged = (
        tree.args[0]  # type: ignore[attr-defined]
        for tree, _ in parts
        if hasattr(tree, "func") and called_name(tree.func).startswith("log")
    )
    is_factor = any(has_levels and column_name(tree) == name for tree, has_levels in parts)
    return is_factor, name in map(column_name, logged)


def _constant_within(values: Array, factors: Mapping[str, Indices]) -> str:
    """Return the coarsest factor within whose levels the known values never differ."""
    known, found = ~np.isnan(values), {}
    chance_of_tie = ((np.unique(values[known], return_counts=True)[1] / known.sum()) ** 2).sum()
    for name, codes in factors.items():
        own, order = codes[known], np.argsort(codes[known], kind="stable")
        is_pair = np.diff(own[order]) == 0
        is_constant = not np.diff(values[known][order])[is_pair].any()
        if is_constant and chance_of_tie ** is_pair.sum() < 1e-3:
            found[name] = codes.max()
    return min(found, key=found.__getitem__, default="")


def describe(
    encoding: Encoding, chunk: Chunk, name: str, factors: Mapping[str, Indices]
) -> Covariate:
    """`factors` has each row's level in the groups, subjects, sets and clusters."""
    column, (is_factor, is_logged) = chunk.columns[name], _uses(encoding, name)
    labels: tuple[str, ...] = ()
    if (
        isinstance(column, Labels)
        and not is_dates(column)
        and (is_factor or column.order == "boolean")
    ):
        levels = Tally.of(column[np.flatnonzero(column.codes >= 0)]).levels
        labels = ("False", "True") if column.order == "boolean" else tuple(levels)
    elif isinstance(column, Labels) and not is_dates(column):
        try:
            chunk.numbers(column, name)
        except CredoError:  # text that the formula only compares, as in I(arm == 'drug')
            labels = tuple(Tally.of(column[np.flatnonzero(column.codes >= 0)]).levels)
    found = Covariate(name, labels, (), True, False, 0.0, "", False, (-np.inf, np.inf), 0.0, "")
    seen = (values := found.read(chunk))[~np.isnan(values)]
    distinct = np.unique(seen)
    found = replace(found, constant_within=_constant_within(values, factors))
    is_few = len(distinct) <= max(min(_FEW_VALUES, len(seen) / _ROWS_A_VALUE), 2)
    if labels or is_factor or is_few:
        if len(distinct) > limits.CLASSES and len(seen) < len(values):
            raise CredoError(
                f"{name!r} has {len(distinct):,} levels, and a column can be imputed only if it "
                f"has up to {limits.CLASSES}. Merge some levels, or drop the rows that lack it."
            )
        is_ordered = getattr(column, "order", "") == "ordered" or not (labels or is_factor)
        return replace(
            found,
            classes=tuple(distinct[: limits.CLASSES].tolist()),
            is_ordered=is_ordered and len(distinct) <= limits.ORDERED_LEVELS,
            is_factor=bool(labels or is_factor),
            start=float(distinct[0]),
        )
    least, is_whole = distinct[0], bool((distinct == distinct.round()).all())
    has_zeros = least == 0 and np.mean(seen == 0) >= _MANY_ZEROS
    amounts = seen[seen > 0] if has_zeros else seen
    low = 0.0 if amounts.min() > 0 else -np.finfo(float).tiny if least == 0 else -np.inf
    high = np.inf if least < 0 or distinct[-1] > 1 else 1.0 if distinct[-1] < 1 else 1 + 1e-12
    is_skewed = np.mean((seen - seen.mean()) ** 3) > _SKEWED * seen.std() ** 3
    logs = np.log(seen) if least > 0 and (is_logged or is_skewed) else None
    return replace(
        found,
        classes=(0.0,) * bool(has_zeros),
        floor=0.0 if logs is None else float(np.exp(logs.mean() - 6 * logs.std())),
        scale="identity",
        is_whole=is_whole,
        limits=(float(low), float(high)),
        start=float(amounts.mean().round() if is_whole else amounts.mean()),
    )
