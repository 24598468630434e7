"""The interface that posteriors and predictives share, named as in `scipy.stats`."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from credo.arrays import BLOCK_ELEMENTS, Array, Seed, floats, slices
from credo.errors import CredoError
from credo.limits import require_memory
from credo.threads import in_order

Table = tuple[Array, ...]


def check_level(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise CredoError(f"level must lie between 0 and 1, such as 0.95; it is {level!r}.")
    return float(level)


def check_draws(n: int, size: int) -> int:
    if not isinstance(n, Integral) or n < 0:
        raise CredoError(
            f"The number of draws must be a whole number, zero or more, not {reprlib.repr(n)}."
        )
    require_memory(n * size, f"{n:,} draws of {size:,} values", "Draw fewer at a time.", 2**33)
    return int(n)


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)


class Distribution(ABC):
    """The joint distribution of an array of values: coefficients, or one prediction a row.

    Every method gives one result for each value, and its argument broadcasts against them.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data)
    >>> lower, upper = fit.posterior.interval(0.9)
    >>> fit.posterior.sample(100).shape
    (100, 2)
    """

    _shape: tuple[int, ...]

    @abstractmethod
    def mean(self) -> Array:
        """The mean of each value."""

    @abstractmethod
    def var(self) -> Array:
        """The variance of each value; infinity where it has none."""

    def std(self) -> Array:
        """The sd of each value."""
        return np.sqrt(self.var())

    def _require_covariance(self) -> None:  # noqa: B027
        """Refuse, if the fit has none."""

    def cov(self) -> Array:
        """The covariance of every pair of values."""
        self._require_covariance()
        size = prod(self._shape)
        remedy = "Use std() or sample(), or ask for fewer rows."
        require_memory(size**2, f"The covariance of {size:,} values", remedy)
        matrix = self._cov()
        return ((matrix + matrix.T) / 2).reshape(self._shape * 2)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper limits, with equal tails."""
        tail = (1 - check_level(level)) / 2
        ends = self.ppf(np.reshape([tail, 1 - tail], (2,) + (1,) * len(self._shape)))
        return ends[0], ends[1]

    def cdf(self, x: ArrayLike) -> Array:
        """The chance of a value of at most x."""
        return self._evaluate("cdf", self._spread_over(x, "x"))

    def sf(self, x: ArrayLike) -> Array:
        """The chance of a value above x."""
        return self._evaluate("sf", self._spread_over(x, "x"))

    def ppf(self, q: ArrayLike) -> Array:
        """The quantile: the least value whose cdf reaches q."""
        if (np.abs(floats(q) - 0.5) > 0.5).any():
            raise CredoError("q must lie between 0 and 1.")
        return self._evaluate("ppf", self._spread_over(q, "q"))

    def logpdf(self, x: ArrayLike) -> Array:
        """The log density; for a discrete outcome, the log mass."""
        return self._evaluate("logpdf", self._spread_over(x, "x"))

    def sample(self, n: int, random_state: Seed = None) -> Array:
        """Joint draws, along a new first axis."""
        count = check_draws(n, prod(self._shape))
        return self._sample(count, generator(random_state)).reshape(count, *self._shape)

    def __repr__(self) -> str:
        return f"<credo distribution of shape {self._shape}>"

    def _spread_over(self, values: ArrayLike, name: str) -> Array:
        try:
            array = floats(values)
            shape = np.broadcast_shapes(array.shape, self._shape)
        except (TypeError, ValueError):
            raise CredoError(
                f"{name} must be a number, or numbers that broadcast to shape {self._shape}; "
                f"its shape is {np.shape(values)}."
            ) from None
        if np.isnan(array).any():
            raise CredoError(f"{name} contains NaN. Drop those entries or fill them in.")
        if prod(self._shape) > 1 and shape[-len(self._shape) :] != self._shape:
            raise CredoError(f"{name} must end in shape {self._shape}, not {array.shape}.")
        return np.broadcast_to(array, shape)

    @abstractmethod
    def _evaluate(self, function: str, values: Array) -> Array: ...

    @abstractmethod
    def _cov(self) -> Array: ...

    @abstractmethod
    def _sample(self, count: int, random: np.random.Generator) -> Array: ...


class Tabulated(Distribution):
    """A distribution whose marginals follow from a table of parameters, built block by block."""

    _block_rows: int

    @abstractmethod
    def _table(self, rows: slice) -> Table:
        """Arrays with one line for each value in these rows."""

    @abstractmethod
    def _table_moments(self, table: Table) -> tuple[Array, Array]: ...

    @abstractmethod
    def _tail(self, table: Table, x: Array, upper: bool) -> Array: ...

    @abstractmethod
    def _ppf(self, table: Table, q: Array) -> Array: ...

    @abstractmethod
    def _logpdf(self, table: Table, x: Array) -> Array: ...

    def _blocks(self, work: Callable[[slice], Any]) -> list[Any]:
        return list(in_order(work, list(slices(self._shape[0], self._block_rows))))

    @cached_property
    def _moments(self) -> Array:
        parts = self._blocks(lambda rows: np.array(self._table_moments(self._table(rows))))
        return np.concatenate(parts, axis=1).reshape(2, *self._shape)

    def mean(self) -> Array:
        return floats(self._moments[0].copy())

    def var(self) -> Array:
        return floats(self._moments[1].copy())

    def _evaluate(self, function: str, values: Array) -> Array:
        functions: dict[str, Callable[[Table, Array], Array]] = {
            "cdf": lambda table, x: self._tail(table, x, False),
            "sf": lambda table, x: self._tail(table, x, True),
            "ppf": self._ppf,
            "logpdf": self._logpdf,
        }
        if not values.size:
            return np.zeros(values.shape)
        layers = values.reshape(-1, *self._shape)

        def evaluate(rows: slice) -> Array:
            table, points = self._table(rows), layers[:, rows].ravel()
            lines, result = len(table[0]), np.empty(len(points))
            for run in slices(len(points), BLOCK_ELEMENTS // table[0][0].size):
                at = np.arange(run.start, run.stop) % lines
                result[run] = functions[function](tuple(part[at] for part in table), points[run])
            return result.reshape(len(layers), lines)

        return floats(np.concatenate(self._blocks(evaluate), axis=1).reshape(values.shape))
