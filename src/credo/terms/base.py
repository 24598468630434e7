"""What the rest of credo asks of a term."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, Indices
from credo.priors.scales import Scale

NOISE = "sigma"
# The logs of the scales by name. Each is a number, or a vector for a stack of values.
Scales = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """Coefficients whose prior, given the scales θ, is Gaussian with a precision Q(θ).

    Q's pattern is fixed, and only its entries follow θ. A stack of values gives a stack of results.
    """

    at: Indices  # its coefficients' places

    latent = False  # whether its coefficients stay out of the summary
    block_size = 0  # if Q is a run of equal blocks that only touch their own rows: their width

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        """The rows and columns of Q's entries."""
        return self.at, self.at

    @abstractmethod
    def entries(self, scales: Scales) -> Array: ...

    def log_normaliser(self, scales: Scales) -> Array:
        """log |Q / 2π| / 2. This default is for a diagonal Q."""
        return np.asarray((np.log(self.entries(scales)) - LOG_TWO_PI).sum(axis=-1) / 2)

    def sds(self, scales: Scales) -> Array | float:
        """For warnings about the prior's width. The default gives none."""
        return np.inf

    def reported(self, scales: Scales) -> dict[str, Array]:
        """Its rows of the summary, as functions of the scales."""
        return {}


class Declaration(Protocol):
    """A latent term as a formula asks for it, before it has a place or a prior."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def sd_names(self) -> list[str]:
        """The scales to which a user may give a prior."""

    def build(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple[Term, Sequence[Scale]]:
        """The term and its scales, under the `given` priors. `unit` is the predictor's scale."""
