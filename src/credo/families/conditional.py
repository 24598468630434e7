"""Likelihoods that only compare rows with each other, so that no intercept is left to estimate.

The rows of a unit are then not independent. `derivatives` still gives a value and a gradient for
each row, which add up to those of the unit when they are multiplied by the rows' weights. Its
curvature for each row is only a guide; `curvature` gives the exact one.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from credo.arrays import Array
from credo.families.base import Family
from credo.families.strata import Baselines
from credo.rows.outcomes import Outcomes

Curvature = Callable[[Array], Array]


class Part(NamedTuple):
    """Stand-ins for the rows. A row's score is the sum over parts of `columns` × `gradient`."""

    columns: Array
    gradient: Array
    curvature: Array


@dataclass(frozen=True, kw_only=True)
class Conditional(Family):
    compared_words = ""  # among which rows a column must vary, for messages

    @abstractmethod
    def curvature(self, a: Array, outcomes: Outcomes) -> Curvature:
        """Return the function that multiplies columns by minus the Hessian in `a`.

        As for the gradient, its results have yet to be multiplied by the rows' weights.
        """

    @abstractmethod
    def score_parts(self, a: Array, outcomes: Outcomes, columns: Array) -> list[Part]:
        """Return each row's share of the gradient in the columns' coefficients, for a sandwich."""

    def baselines(
        self, a: Array, outcomes: Outcomes, columns: Array, slopes: Array
    ) -> Baselines | None:
        """Return what predictions need beside the slopes, where the rows can show that."""
        return None
