"""`Term`: the one contract of a part of the predictor that has hyperparameters of its own.

A term learns from the table, gives its columns, and gives the `TermPrior` of its coefficients.
It reads the table only through a `Call`, so it needs no knowledge of formulas or files.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from credo.arrays import LOG_TWO_PI, Array, Indices
from credo.linalg.extension import Extension
from credo.priors.hyperpriors import Hyperparameter
from credo.rows.groups import Grouping
from credo.rows.variable import Chunks, Measure

NOISE = "sigma"
# The hyperparameters θ by name. Each is a number, or a vector for a stack of values.
Theta = Mapping[str, Any]
# The records of the model file that terms define: each one's class, if it has one, and its fields.
RECORDS: dict[str, tuple[type | None, dict[str, Any]]] = {}
TEXTS = ("text", ...)
Class = TypeVar("Class", bound=type)


def stored(record: str, /, **fields: Any) -> Callable[[Class], Class]:
    """Declare a class's stored form, with types as in `model_file/schema.py`."""

    def register(kind: Class) -> Class:
        RECORDS[record] = kind, fields
        return kind

    return register


class Steps(NamedTuple):
    """The grid that the times of a series lie on."""

    origin: float
    step: float
    clock: str = ""  # in which those two count; see `formula/steps.py`
    digits: str = ""  # how a number spells a date, such as yyyymm
    zone: float = 0.0  # the days by which the first time's clock is ahead of UTC


class Argument(Protocol):
    """A column or an expression that a term is given."""

    @property
    def name(self) -> str: ...

    def numbers(self, chunk: Any) -> Array: ...

    def is_number(self, rows: Chunks) -> bool: ...

    def levels(self, rows: Chunks) -> list[str]: ...

    def codes(self, chunk: Any, known: dict[str, int], remedy: str | None) -> Indices:
        """Return each row's place among the `known` levels.

        New levels follow those if `remedy` is None. Otherwise they are refused with that advice.
        """

    def label(self, chunk: Any, row: int) -> str: ...

    def steps(self, rows: Chunks, term: str) -> Steps: ...

    def places(self, chunk: Any, grid: Steps, last: float, term: str) -> Array:
        """Return each row's time, in whole steps from the origin. `last` is the last fitted one."""


class Call(NamedTuple):
    """A term as the formula writes it, such as s(x, k=10, by=g) or (x | g)."""

    name: str
    function: str
    variables: Sequence[Argument]
    by: Argument | None = None
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = {}
    copies: int = 1  # of its coefficients: one for each predictor that has all the columns
    given: Any = None  # a table from a keyword of `credo.fit`, such as a map's neighbours
    effects: Sequence[str] = ()  # of a group term
    effect_values: Callable[[Any], Array] | None = None  # gives what those multiply, in a chunk


@dataclass(frozen=True, eq=False)
class TermPrior(ABC):
    """Coefficients whose prior, given the hyperparameters θ, is Gaussian with a precision Q(θ).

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
    def entries(self, theta: Theta) -> Array: ...

    def log_normaliser(self, theta: Theta) -> Array:
        """Return log |Q / 2π| / 2. This default is for a diagonal Q."""
        return np.asarray((np.log(self.entries(theta)) - LOG_TWO_PI).sum(axis=-1) / 2)

    def sds(self, theta: Theta) -> Array | float:
        """Return its sds, for warnings about the prior's width. The default gives none."""
        return np.inf

    def reported(self, theta: Theta) -> dict[str, Array]:
        """Return its rows of the summary, as functions of θ."""
        return {}

    def rough_likelihood(
        self, theta: Theta, means: Array, covariances: Array
    ) -> Callable[[Theta], Array | float]:
        """Return a cheap guess at how log p(y | θ) depends on the term's own hyperparameters.

        It rests on the posterior at `theta`: the term's means, and its covariances at `pattern`.
        """
        return lambda _: 0.0

    def natural_coordinates(self, theta: Theta, units: Theta) -> dict[str, Array]:
        """Return any better ones than `Prior.natural_coordinates` gives its hyperparameters."""
        return {}


class Term(ABC):
    """Plain frozen data: all that a term has learned from the table."""

    name: str
    size: int  # the number of its coefficients
    needs_sparse_tail = False  # whether its levels' effects depend on each other under the prior

    @classmethod
    @abstractmethod
    def learn(cls, call: Call, rows: Chunks, measure: Measure) -> "Term":
        """Learn its levels, knots or times.

        `measure` gives a column's values with their weights.
        """

    @abstractmethod
    def columns(self, call: Call, chunk: Any, allow_new: bool = False) -> Array | Grouping:
        """Return what its coefficients multiply. Levels that it never saw may be allowed."""

    @property
    def sd_names(self) -> list[str]:
        """The hyperparameters to which a user may give a prior."""
        return [f"sd({self.name})"]

    @abstractmethod
    def prior(
        self, at: Indices, given: Mapping[str, Any], unit: float
    ) -> tuple[TermPrior, Sequence[Hyperparameter]]:
        """Return the prior of its coefficients, and its hyperparameters under the `given` priors.

        `at` has the coefficients' places, and `unit` is the size of a large effect.
        """

    def extension(self, call: Call, chunk: Any) -> Callable[[Theta], Extension] | None:
        """Return how the chunk's new levels depend on the fitted ones at each θ, if they do."""
        return None


def numbered(levels: Iterable[str]) -> dict[str, int]:
    return {level: at for at, level in enumerate(levels)}
