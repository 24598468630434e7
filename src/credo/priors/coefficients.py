"""The priors that users write for coefficients."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from credo.arrays import Array, floats
from credo.errors import CredoError


def positive_number(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise CredoError(f"{what} must be one positive number, not {value!r}.")
    if not 0 < value < np.inf:
        raise CredoError(f"{what} must be positive and finite, not {value!r}.")
    return float(value)


def finite_number(value: Any, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise CredoError(f"{what} must be one finite number, not {value!r}.")


def _finite(values: Any, what: str, dimensions: tuple[int, ...]) -> Array:
    try:
        array = floats(values)
    except (TypeError, ValueError):
        raise CredoError(f"Normal's {what} must be numbers, not {values!r}.") from None
    if array.ndim not in dimensions:
        wanted = "a square matrix" if what == "cov" else "a number or a vector"
        raise CredoError(f"Normal's {what} must be {wanted}; its shape is {array.shape}.")
    if not np.isfinite(array).all():
        raise CredoError(f"Normal's {what} holds NaN or infinity. For no prior, use Flat().")
    return array


def covariance_root(cov: Any) -> Array:
    """The lower Cholesky factor of a user's covariance."""
    matrix = _finite(cov, "cov", (2,))
    if matrix.shape[0] != matrix.shape[1]:
        raise CredoError(f"Normal's cov must be a square matrix; its shape is {matrix.shape}.")
    size = np.sqrt(np.abs(matrix.diagonal()))
    if (np.abs(matrix - matrix.T) > 1e-8 * np.outer(size, size)).any():
        raise CredoError("Normal's cov is not symmetric. Give a covariance matrix, not a factor.")
    try:
        return floats(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        raise CredoError(
            "Normal's cov is not positive definite. Give every coefficient a positive variance, "
            "and correlations that are consistent and strictly between -1 and 1."
        ) from None


@dataclass(frozen=True, eq=False)
class Normal:
    """A Gaussian prior for coefficients, in the units of the data.

    Parameters
    ----------
    mean
        One number, or one for each coefficient.
    sd, cov
        The spread. Give one of them.
    relative_to_noise
        Multiply the sd by the noise sd, which is the conjugate prior.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"x": credo.Normal(0, 1)})
    """

    mean: ArrayLike = 0
    sd: ArrayLike | None = None
    _: KW_ONLY
    cov: ArrayLike | None = None
    relative_to_noise: bool = False

    def __post_init__(self) -> None:
        _finite(self.mean, "mean", (0, 1))
        if (self.sd is None) == (self.cov is None):
            raise CredoError("Normal needs either sd or cov, and not both: Normal(0, 1).")
        if self.cov is not None:
            covariance_root(self.cov)
        elif (_finite(self.sd, "sd", (0, 1)) <= 0).any():
            raise CredoError("Normal's sd must be positive. To fix a coefficient, use an offset.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Normal) and all(
            np.array_equal(value, vars(other)[name]) for name, value in vars(self).items()
        )

    def __hash__(self) -> int:
        return hash(floats(self.mean).tobytes())

    def __repr__(self) -> str:
        def show(values: Any) -> str:
            array = floats(values)
            if array.ndim == 0:
                return f"{array:g}"
            return "[...]" if array.size > 6 else str(array.tolist())

        spread = show(self.sd) if self.cov is None else f"cov={show(self.cov)}"
        relative = ", relative_to_noise=True" if self.relative_to_noise else ""
        return f"Normal({show(self.mean)}, {spread}{relative})"


@dataclass(frozen=True)
class StudentT:
    """A prior for coefficients, in the units of the data, that gives way if they contradict it.

    Parameters
    ----------
    df
        The degrees of freedom. The fewer, the heavier its tails.
    mean, scale
        Its centre and width.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"x": credo.StudentT(3, 0, 2.5)})
    """

    df: float
    mean: float = 0
    scale: float = 1

    def __post_init__(self) -> None:
        positive_number(self.df, "StudentT's df")
        finite_number(self.mean, "StudentT's mean")
        positive_number(self.scale, "StudentT's scale")


@dataclass(frozen=True)
class Cauchy:
    """The Student-t prior with one degree of freedom.

    Parameters
    ----------
    mean, scale
        Its centre, and half the width of its middle half.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior={"x": credo.Cauchy(0, 2.5)})
    """

    mean: float = 0
    scale: float = 1
    df: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        finite_number(self.mean, "Cauchy's mean")
        positive_number(self.scale, "Cauchy's scale")


@dataclass(frozen=True)
class Mixture:
    """A prior for one coefficient that is one of several, with these chances.

    With a narrow component from earlier studies and a wide one, it borrows from those studies, and
    lets go of them when the new data disagree. `Fit.mixture_weights` has the posterior chances.

    Parameters
    ----------
    components
        Pairs of a weight and a `Normal`. The weights are scaled to add up to 1.

    Examples
    --------
    >>> import credo
    >>> prior = credo.Mixture([(0.8, credo.Normal(3, 0.2)), (0.2, credo.Normal(0, 2.5))])
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> credo.fit("y ~ x", data, prior={"x": prior}).mixture_weights["posterior"].round(2).tolist()
    [0.0, 1.0]
    """

    components: Sequence[tuple[float, Normal]]

    def __post_init__(self) -> None:
        try:
            pairs = [(weight, prior) for weight, prior in self.components]
        except (TypeError, ValueError):
            pairs = []
        if not pairs or not all(
            isinstance(own, Normal)
            and own.sd is not None
            and np.ndim(own.mean) == np.ndim(own.sd) == 0
            and not own.relative_to_noise
            for _, own in pairs
        ):
            raise CredoError(
                "A Mixture takes pairs of a weight and a Normal with one mean and one sd, as in "
                "Mixture([(0.8, Normal(1, 0.2)), (0.2, Normal(0, 2.5))])."
            )
        total = sum(positive_number(weight, "A Mixture's weight") for weight, _ in pairs)
        scale = 1.0 if abs(total - 1) < 1e-12 else total
        object.__setattr__(self, "components", tuple((w / scale, own) for w, own in pairs))

    def __repr__(self) -> str:
        return f"Mixture([{', '.join(f'({w:.3g}, {own})' for w, own in self.components)}])"


IN_OWN_UNITS = (Normal, StudentT, Cauchy, Mixture)  # those stated for the columns as written


@dataclass(frozen=True)
class Flat:
    """A uniform prior, on coefficients or on the noise sd. It matches a classical fit.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior=credo.Flat())
    """


@dataclass(frozen=True)
class Weak:
    """A wide prior on each slope, N(0, (scale × sd of y / sd of x)²): for reading coefficients.

    Parameters
    ----------
    scale
        The prior's sd for a standardised slope.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior=credo.Weak(5))
    """

    scale: float = 2.5

    def __post_init__(self) -> None:
        positive_number(self.scale, "Weak's scale")


@dataclass(frozen=True)
class Shrinkage:
    """One scale for all slopes, learned from the data: for prediction.

    Parameters
    ----------
    standardize
        Whether each slope is measured against its own column's spread: its sd, or where most rows
        share one value, half the typical gap from it. False leaves the columns in their own units.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data, prior=credo.Shrinkage())
    """

    standardize: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.standardize, bool):
            raise CredoError(f"standardize must be True or False, not {self.standardize!r}.")

    def __repr__(self) -> str:
        return "Shrinkage()" if self.standardize else "Shrinkage(standardize=False)"


@dataclass(frozen=True)
class ARD:
    """One learned scale for each slope: for finding the few that matter.

    Examples
    --------
    >>> import credo
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]
    >>> model = credo.BayesianLinearRegression(credo.ARD()).fit(X, y)
    """
