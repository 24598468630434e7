"""`means` and `effect`: which settings of the columns are averaged, and compared."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from credo import limits
from credo.analysis import columns
from credo.analysis.averaging import (
    SCALES,
    Averaging,
    Reader,
    Request,
    all_settings,
    listed,
    require_few,
    setting_label,
    shown_value,
)
from credo.arrays import Array, floats
from credo.errors import CredoError, listing
from credo.fitted import Model
from credo.formula.encoding import Encoding
from credo.formula.monomials import variable_of


def means(
    model: Model, encoding: Encoding, read: Reader, column: Any, request: Request
) -> pd.DataFrame:
    averaging, values = Averaging(model, encoding, read, listed(column), request), {}
    for name in averaging.asked:
        values[name] = (
            averaging.at.get(name)
            or averaging.levels(name)
            or np.unique(averaging.numbers(name)).tolist()
        )
        if (
            name not in averaging.at
            and not averaging.levels(name)
            and len(values[name]) > limits.CELLS
        ):
            raise CredoError(
                f"{name!r} has {len(values[name]):,} distinct values. Choose some, as in "
                f"at={{{name!r}: [1, 2]}}."
            )
    settings = [
        own for own in all_settings(values) if all(nest.allows(own) for nest in averaging.nests)
    ]
    return averaging.ask(
        settings, [(setting_label(own), at, None) for at, own in enumerate(settings)], "mean"
    )


def _fitted_values(averaging: Averaging, name: str) -> Array:
    """For rows that all have one value, such as the treated: two values of the fitted table."""
    spec, moments = averaging.model.spec, averaging.model.moments
    if name not in spec.columns:
        raise CredoError(f"{name!r} has only one value in these rows. Give low and high.")
    at = spec.columns.index(name)
    mean = moments.mean[at] + averaging.encoding.centres.get(variable_of(name), 0.0)
    variance, low = moments.squares[at] / moments.weight, np.floor(mean)
    if np.isclose(variance, (mean - low) * (low + 1 - mean)):  # as only two neighbouring codes give
        return floats([low, low + 1])
    return floats(mean + np.sqrt(variance) * ndtri([0.25, 0.75]))


def _compared_values(
    averaging: Averaging, name: str, low: Any, high: Any, pairs: bool
) -> list[Any]:
    """The first is the reference."""
    if name in averaging.at:
        if low is not None or high is not None:
            raise CredoError(
                f"The values of {name!r} are given in at, and in low or high. Keep one."
            )
        return averaging.at[name]
    ends = [None if end is None else averaging.values(name, end) for end in (low, high)]
    if ends[0] and len(ends[0]) > 1:
        raise CredoError("low must be one value. For several, use at and pairs=True.")
    if levels := averaging.levels(name):
        known = columns.model_levels(averaging.encoding, name)
        first = ends[0] or [known[1] if known and not pairs else levels[0]]
        return first + (ends[1] or [level for level in levels if level != first[0]])
    if ends[0] and ends[1]:
        return ends[0] + ends[1]
    distinct = np.unique(averaging.numbers(name))
    usual = averaging.rows.variable(name).quantiles(np.array([0.25, 0.75]))
    if columns.is_time_of_series(averaging.encoding, name):
        usual = distinct[np.searchsorted(distinct, usual)]
    if usual[0] == usual[1] or len(distinct) <= 2:
        usual = distinct[[0, -1]] if len(distinct) > 1 else _fitted_values(averaging, name)
    return (ends[0] or [float(usual[0])]) + (ends[1] or [float(usual[1])])


def _slopes(averaging: Averaging, name: str) -> pd.DataFrame:
    if averaging.levels(name) or any(
        f(averaging.encoding, name) for f in (columns.has_steps, columns.is_time_of_series)
    ):
        raise CredoError(
            f"{name!r} has levels or steps in this model, and so no slope. Use scale='difference'."
        )
    if name not in averaging.at:
        averaging.numbers(name)
    places = [{name: value} for value in averaging.at[name]] if name in averaging.at else [{}]
    results: list[tuple[str, int, int | None]] = [
        (f"{name}: slope" + f" at {shown_value(own.get(name, 0))}" * bool(own), 2 * at + 1, 2 * at)
        for at, own in enumerate(places)
    ]
    return averaging.ask([own for own in places for _ in range(2)], results, "slope", name)


def effect(
    model: Model,
    encoding: Encoding,
    read: Reader,
    column: str,
    ends: tuple[Any, Any],
    scale: str,
    pairs: bool,
    request: Request,
) -> pd.DataFrame:
    if not isinstance(scale, str) or scale not in SCALES:
        raise CredoError(f"scale must be one of {listing(SCALES)}, not {scale!r}.")
    if scale == "odds_ratio" and model.spec.family.support.highest == np.inf:
        raise CredoError(
            f"The {encoding.family} family's mean is no probability, so it has no odds. Use "
            "scale='ratio'."
        )
    averaging = Averaging(model, encoding, read, [column], request)
    (name,) = averaging.asked
    if scale == "slope":
        if pairs or any(end is not None for end in ends):
            raise CredoError(
                "A slope takes no low, high or pairs. For the slope at chosen values, use at."
            )
        return _slopes(averaging, name)
    values = _compared_values(averaging, name, *ends, pairs)
    if (count := len(values)) < 2:
        raise CredoError(f"An effect needs two values of {name!r}. Give more, or ask for means().")
    require_few(count * (count - 1) // 2 if pairs else count - 1)
    compared = combinations(range(count), 2) if pairs else ((0, at) for at in range(1, count))
    results: list[tuple[str, int, int | None]] = [
        (f"{name}: {shown_value(values[a])} to {shown_value(values[b])}", b, a) for a, b in compared
    ]
    return averaging.ask([{name: value} for value in values], results, scale)
