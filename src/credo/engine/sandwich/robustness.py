"""What a model keeps about its robust intervals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credo.arrays import Array
from credo.engine.sandwich.scatter import Scatter
from credo.engine.sandwich.widening import Cause
from credo.errors import CredoError

AUTO = "auto"


@dataclass(frozen=True, eq=False)
class Widening:
    """How one posterior is widened, and why."""

    stretch: Array | None = None  # for `Posterior.stretched`
    causes: tuple[Cause, ...] = ()
    scatter: Scatter | None = None  # for later updates
    unchecked: str = ""  # why misfit could not be looked for


@dataclass(frozen=True, eq=False)
class Robustness:
    checked: bool = False  # whether intervals are widened where the rows show misfit
    by_row: bool = False  # whether the sandwich of independent rows applies in any case
    unit: str = ""  # the clusters whose sandwich applies in any case
    widenings: tuple[Widening, ...] = ()  # one for each posterior

    @staticmethod
    def of(robust: Any, takes_clusters: bool = True) -> "Robustness":
        """Read the `robust` argument."""
        if isinstance(robust, bool | np.bool_ | None):
            return Robustness(by_row=bool(robust))
        if isinstance(robust, str) and robust == AUTO:
            return Robustness(checked=True)
        if not takes_clusters:
            raise CredoError(
                f"robust must be 'auto', True or False, not {robust!r:.60}. For clusters, use "
                "credo.fit, which can name their column."
            )
        if not isinstance(robust, str):
            raise CredoError(
                "robust must be 'auto', True, False, or the name of a column of clusters. Add the "
                "clusters to the table."
            )
        return Robustness(unit=robust)

    @property
    def is_forced(self) -> bool:
        return self.by_row or bool(self.unit)

    @property
    def applies(self) -> bool:
        return self.checked or self.is_forced

    def beside(self, other: "Robustness") -> "Robustness":
        """The setting of a merged model, which is as careful as either part."""
        return Robustness(self.checked or other.checked, self.by_row or other.by_row)

    def for_saving(self, updatable: bool, keep_rows: bool) -> "Robustness":
        def kept(own: Scatter | None) -> Scatter | None:
            return (own if keep_rows else own.for_saving()) if own and updatable else None

        widenings = tuple(replace(own, scatter=kept(own.scatter)) for own in self.widenings)
        return replace(self, widenings=widenings)
