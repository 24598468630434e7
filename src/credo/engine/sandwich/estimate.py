"""One estimate of the coefficients' sampling covariance, and the algebra that combines several."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import chdtrc

from credo.arrays import Array, Mask, floats
from credo.engine.sandwich.influence import Influence, t_factor

TINY = 1e-30  # keeps a division defined where a variance is zero
# Two clusters leave one degree of freedom and three leave two, so this parts them.
FEWEST_DEGREES = 1.5
_LEAST_VARIANCE = 1e-6  # over the model's own: it keeps a covariance positive definite
_SWEEPS = 40  # of `raised`, after which its variances are within about 1% of their targets


class Estimate(NamedTuple):
    """An estimate of the sandwich, in standard units.

    The vectors have a value for each common coefficient.
    """

    excess: Array  # the sandwich less the model's covariance, before corrections for small samples
    from_rows: Array  # the part of the model's covariance that this estimate can judge
    ratios: Array  # the observed variance of that part, over what the model expects
    degrees_of_freedom: Array  # of those ratios

    @property
    def trusted(self) -> Mask:
        return np.asarray(self.degrees_of_freedom >= FEWEST_DEGREES)

    def variances(self, factors: Array | float = 1.0) -> Array:
        """Each coefficient's variance, where the model's own is 1."""
        return floats(1 + np.clip(self.from_rows.diagonal(), 0, 1) * (self.ratios * factors - 1))

    def covariance(
        self, influence: Influence, dispersion: Array, nuisance: Mask | bool = False
    ) -> Array:
        """With each variance raised so far that its 95% interval is as wide as the t's.

        A coefficient that is not trusted gets the wider of the sandwich and the model's own
        variance times the `dispersion`. A `nuisance` coefficient gets no t of its own, which would
        spill over to the slopes that it is correlated with.
        """
        own, trusted = influence.correlation, self.trusted
        tails = t_factor(np.maximum(self.degrees_of_freedom, 2))
        targets = self.variances(np.where(trusted, tails, 1.0)) / (
            influence.tail_factor * influence.own_t_factor
        )
        observed, of_prior = self.from_rows + self.excess, own - self.from_rows
        needed = (targets - of_prior.diagonal()) / np.maximum(observed.diagonal(), TINY)
        judged = trusted & (observed.diagonal() > _LEAST_VARIANCE)
        shared = max(needed[judged].min(), 0) if judged.any() else 1.0
        matrix = at_least(of_prior + shared * observed, _LEAST_VARIANCE * own)
        targets = np.where(nuisance, 0.0, targets)
        if not trusted.all():
            # The residuals cannot show what these coefficients vary by, given the others.
            least, block = self._replace(ratios=dispersion).variances(), np.ix_(~trusted, ~trusted)
            unseen = floats(np.linalg.inv(influence.inverse_correlation[block]))
            unseen *= np.sqrt(np.outer(least, least)[block])
            matrix[block] += beyond(unseen, floats(np.linalg.inv(np.linalg.inv(matrix)[block])))
            targets = np.where(trusted, targets, least)
        return raised(matrix, targets, own)


def chance_of_more(ratios: Array, variances: Array) -> Array:
    """P(R > ratio), where R is a scaled χ² with mean 1 and this variance (Satterthwaite, 1946)."""
    degrees_of_freedom = 2 / np.maximum(variances, 1e-12)
    return floats(chdtrc(degrees_of_freedom, degrees_of_freedom * np.maximum(ratios, 0)))


def beyond(matrix: Array, floor: Array) -> Array:
    """The positive part of `matrix - floor`, in the coordinates in which `floor` is white."""
    values, vectors = linalg.eigh(matrix, floor)
    root = (floor @ vectors) * np.sqrt(np.maximum(values - 1, 0))
    return floats(root @ root.T)


def at_least(matrix: Array, floor: Array) -> Array:
    """A covariance under which no sum of the coefficients varies less than under either."""
    return floor + beyond(matrix, floor)


def raised(covariance: Array, variances: Array, correlation: Array) -> Array:
    """The covariance, with those of its variances that fall short raised to the given ones.

    Scaling each coefficient on its own would spoil the cancellation between correlated ones, and
    so blow up well-determined sums of them. So each gets further noise along its own column of
    the model's correlation ρ. The amounts μ ≥ 0 solve Σₖ ρⱼₖ² μₖ ≥ (what coefficient j lacks).
    """
    short = np.flatnonzero((lacking := variances - covariance.diagonal()) > 1e-9)
    columns, lacking = correlation[:, short], lacking[short]
    squares, amounts = columns[short] ** 2, lacking.copy()
    for _ in range(_SWEEPS if len(short) > 1 else 1):
        amounts *= lacking / (squares @ amounts)
    return floats(covariance + (columns * amounts) @ columns.T)


def stretch_to(influence: Influence, covariance: Array) -> Array:
    """The matrix for `Posterior.stretched` that gives the common coefficients this covariance.

    It is the linear map that moves them least (Shaby, 2014), so a posterior keeps its skew and its
    tails. The other coefficients keep their distribution given the common ones.

    The `covariance` is for the most probable hyperparameters. Its excess is added to that of the
    whole mixture, in which a smooth's coefficients, say, may vary a hundred times as much.
    """
    columns = influence.mixed_columns
    mixed = influence.standardised(columns)
    excess = (covariance - influence.correlation) * influence.tail_factor
    values, vectors = linalg.eigh(mixed + excess, mixed)
    change = (vectors * (np.sqrt(np.maximum(values, _LEAST_VARIANCE)) - 1)) @ vectors.T
    return floats(columns @ change @ influence.standardised(np.eye(influence.count)))
