"""A table of results that says in words what it holds."""

import html
import textwrap

import numpy as np
import pandas as pd

from credo.errors import printable
from credo.frames import summary_frame
from credo.posterior.derived import Quantities
from credo.posterior.marginals import summary_rows
from credo.priors.coefficients import finite_number

WORDS = "description"


class Answer(pd.DataFrame):  # type: ignore[misc]
    """A data frame that prints `attrs["description"]` below itself. Its parts are plain frames."""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{textwrap.fill(printable(self.attrs.get(WORDS, '')), 80)}"

    def _repr_html_(self) -> str | None:
        table, words = super()._repr_html_(), html.escape(self.attrs.get(WORDS, ""))
        return table and f'{table}<p class="tex2jax_ignore mathjax_ignore">{words}</p>'


def answer(table: pd.DataFrame, words: str) -> pd.DataFrame:
    table = Answer(table)
    table.attrs[WORDS] = words
    return table


def summarised(
    names: list[str],
    quantities: Quantities,
    level: float,
    is_ratio: bool = False,
    median: bool = False,
    above: float | None = None,
) -> pd.DataFrame:
    """Of a ratio, `p_positive` is the chance of over 1."""
    table = summary_frame(names, summary_rows(quantities, level, float(is_ratio)))
    if median or np.isinf(table["mean"]).any():
        table["median"] = quantities.ppf(np.full((1, 1), 0.5))[0]
    if above is not None:
        finite_number(above, "above")
        table["p_above"] = quantities.sf(above)
    return table
