"""Predictions as a data frame."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from credo.analysis.answer import answer
from credo.posterior.base import Distribution


def prediction_table(
    classes: list[str],
    predictive: Callable[[str], Distribution],
    kind: str,
    level: float,
    median: bool = False,
) -> pd.DataFrame:
    """A label has no useful interval, so a classifier reports its probabilities'."""
    distribution = predictive("mean" if classes and kind == "outcome" else kind)
    mean, (lower, upper) = distribution.mean(), distribution.interval(level)
    middle = distribution.ppf(0.5) if median or np.isinf(mean).any() else None
    if mean.ndim == 2:
        prefix = "link" if kind == "link" else "p"
        ends = {"": mean, "_lower": lower, "_upper": upper}
        ends |= {} if middle is None else {"_median": middle}
        return pd.DataFrame(
            {
                f"{prefix}_{label}{end}": values[:, at]
                for at, label in enumerate(classes)
                for end, values in ends.items()
            }
        )
    names, columns = ["mean", "sd", "lower", "upper"], [mean, distribution.std(), lower, upper]
    if classes and kind != "link":
        names += [f"p_{label}{end}" for label in classes for end in ("", "_lower", "_upper")]
        columns += [1 - mean, 1 - upper, 1 - lower, mean, lower, upper]
    if middle is not None:
        names, columns = [*names, "median"], [*columns, middle]
    return pd.DataFrame(np.column_stack(columns), columns=names)


def horizon_words(horizon: float, by_segment: bool = False) -> str:
    end = "the end of each segment's follow-up" if by_segment else f"{horizon:.6g}"
    return (
        f"These are the times lived up to {end}, and a later time counts as that one. A median or "
        "a limit that equals it is not reached by then."
    )


def with_horizon(
    table: pd.DataFrame, horizon: float | None, by_segment: bool = False
) -> pd.DataFrame:
    return answer(table, horizon_words(horizon, by_segment)) if horizon else table


def indexed_like(table: pd.DataFrame, data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        table.index = data.index
    return table
