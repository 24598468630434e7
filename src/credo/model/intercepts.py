"""A model's intercepts: one for each predictor, or a run of thresholds in their place."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix
from credo.errors import CredoError
from credo.families.base import Family, Intercept, Thresholds
from credo.priors.coefficients import IN_OWN_UNITS, Flat, Normal

INTERCEPT = "Intercept"


class Run(NamedTuple):
    """Intercepts that share one prior."""

    key: str  # by which users set that prior, and the printed fit names it
    predictors: list[int]
    accepts: tuple[type, ...]  # the priors that users may give it


@dataclass(frozen=True)
class Intercepts:
    has_first: bool
    further: tuple[str, ...]  # the parameters that have a predictor
    without: tuple[str, ...]  # those of them whose predictor has no intercept

    first_name = INTERCEPT
    are_reported_first = True  # before the slopes of their predictors
    order_words = ""

    @cached_property
    def later(self) -> dict[int, str]:
        """The name of the intercept of each predictor after the first that has one."""
        named = enumerate(self.further, 1)
        return {at: f"{name}:{INTERCEPT}" for at, name in named if name not in self.without}

    @property
    def runs(self) -> list[Run]:
        names = ({0: self.first_name} if self.has_first else {}) | self.later
        return [Run(name, [at], (*IN_OWN_UNITS, Flat)) for at, name in names.items()]

    def reported(self, owners: Indices) -> Indices:
        """Return the order in which to report the first intercept, the slopes and the later ones.

        `owners` has the predictor of each slope.
        """
        first, slopes = np.arange(int(self.has_first)), self.has_first + np.arange(len(owners))
        later = self.has_first + len(owners) + np.arange(len(self.later))
        order = np.argsort([*first, *self.later, *owners], kind="stable")
        return np.concatenate([first, later, slopes])[order]

    def as_reported(self, conversion: Matrix) -> Matrix:
        """Return the matrix with the intercepts' rows as the summary shows them."""
        return conversion

    def as_fitted(self, run: Run) -> Array:
        """Return the matrix that turns a run's reported values into its coefficients."""
        return np.ones((1, 1))

    def default(self, intercept: Intercept) -> Normal | Flat:
        return Normal(intercept.mean, intercept.sd) if intercept.sd < np.inf else Flat()


@dataclass(frozen=True)
class Thresholded(Intercepts):
    """The first coefficient holds the first threshold, and each later one its gap to that."""

    thresholds: Thresholds

    are_reported_first = False
    order_words = ", in rising order"

    @property
    def first_name(self) -> str:  # type: ignore[override]
        return (self.thresholds.names or ["the baseline"])[0]

    @cached_property
    def later(self) -> dict[int, str]:
        """Thresholds that are not reported still have a name for messages."""
        names = self.thresholds.names[1:] or [self.first_name] * self.thresholds.later
        return dict(enumerate(names, 1))

    @property
    def runs(self) -> list[Run]:
        accepts = (Normal, Flat) if self.thresholds.names else ()
        return [Run(self.thresholds.prior_name, [0, *self.later], accepts)]

    def reported(self, owners: Indices) -> Indices:
        steps = np.append(0, 1 + len(owners) + np.arange(len(self.later)))
        return np.append(1 + np.arange(len(owners)), steps[: len(self.thresholds.names)])

    def as_reported(self, conversion: Matrix) -> Matrix:
        whole = np.eye(conversion.shape[0])
        whole[[0, *range(-self.thresholds.later, 0)], 0] = self.thresholds.sign
        return sparse.csr_array(whole) @ conversion

    def as_fitted(self, run: Run) -> Array:
        gaps = np.eye(len(run.predictors))
        gaps[:, 0] = [self.thresholds.sign, *[-1] * self.thresholds.later]
        return gaps

    def default(self, intercept: Intercept) -> Normal:
        return Normal(self.thresholds.sign * intercept.mean + 0.0, intercept.sd)


def intercepts_of(family: Family, has_first: bool, without: tuple[str, ...]) -> Intercepts:
    if family.thresholds is None:
        return Intercepts(has_first, family.further, without)
    if not has_first:
        raise CredoError(f"The {family.name} family has thresholds, which need fit_intercept=True.")
    return Thresholded(True, (), (), family.thresholds)
