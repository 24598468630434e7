"""Many generalised linear models, from the derivatives that their family gives.

The moments come from expanding the log posterior to its fourth derivative. So do the quantiles of a
sum of coefficients, if the skew is mild. Otherwise they come from the modified signed root r*
(DiCiccio and Martin, 1991), which needs only the highest posterior density at a value of the sum.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.engine.batch.linear import roots
from credo.engine.batch.posteriors import Posteriors
from credo.engine.batch.stack import Priors, Stack, StackedMoments
from credo.families.base import Family

_MOST_STEPS, _LONGEST_MOVE = 25, 4.0  # of Newton's method; the most that a step moves a predictor
# Newton's decrement at which the mode is found, and at which a point of a tail is.
_AT_MODE, _NEAR_ENOUGH = 1e-6, 1e-3
_DIFFERENCE = 0.05  # in the predictor, for the curvature's own derivatives
_ROOTS = np.array([-3.0, -1.9, -0.8, 0.8, 1.9, 3.0])  # about where the tail's chance is worked out
# The error of a limit by r*, for each unit of: the square of its largest correction to the score,
# and the range of those corrections. These bound the errors in `benchmarks/many_fits.py`.
_OF_SHIFT, _OF_RANGE = 0.06, 0.12
_OF_KURTOSIS = 0.069  # (z³ - 3z) / 24 at z = 1.96: the move of a 95% limit for each unit of it
_SERIES_ERROR = 0.02  # in sds: the most that a limit may lose by using the series in place of r*
_LOCAL = 0.5  # the variance of a row's predictor, up to which derivatives at the mode describe it


class _Point(NamedTuple):
    """The log posterior near some coefficients, and Newton's step from there."""

    value: Array
    root: Array
    log_root: Array
    step: Array
    decrement: Array
    slope: Array  # of the highest density, along a sum that is held


@dataclass(frozen=True, eq=False)
class Skewed:
    family: Family
    stack: Stack
    priors: Priors

    def __getitem__(self, fits: Indices) -> "Skewed":
        return Skewed(self.family, self.stack[fits], Priors(*(own[fits] for own in self.priors)))

    def _near(self, fits: Indices, coefficients: Array, held: Array | None) -> _Point:
        stack = self.stack[fits]
        terms = self.family.evaluate(stack.predictor(coefficients), stack.outcomes)
        values, gradients, curvatures = map(stack.weigh, terms)
        value, gradient = self.priors.at(coefficients, fits)
        root, log_root = roots(stack.gram(curvatures) + self.priors.precision[fits])
        white = ((gradient + stack.transposed_times(gradients))[:, None] @ root)[:, 0]
        slope = np.zeros(len(fits))
        if held is not None:
            along = (held[fits, None] @ root)[:, 0]
            slope = np.vecdot(along, white) / (variance := np.vecdot(along, along))
            white, log_root = white - slope[:, None] * along, log_root - np.log(variance) / 2
        step, decrement = (root @ white[..., None])[..., 0], np.vecdot(white, white)
        return _Point(
            value + values.sum(axis=1) + decrement / 2, root, log_root, step, decrement, slope
        )

    def _highest(
        self, start: Array, tolerance: float, held: Array | None = None
    ) -> tuple[Array, _Point]:
        """Newton's method for all fits. Those that do not converge get NaN as their value."""
        coefficients, fits = start.copy(), np.arange(len(start))
        found = here = self._near(fits, coefficients, held)
        for _ in range(_MOST_STEPS):
            step, is_open = here.step, here.decrement > tolerance
            if (here.decrement > 1).any():
                longest = np.abs(self.stack[fits].times(step)).max(axis=1, keepdims=True)
                step = step / np.maximum(longest / _LONGEST_MOVE, 1)
            coefficients[fits] += step
            if not len(fits := fits[is_open]):
                break
            here = self._near(fits, coefficients[fits], held)
            for whole, part in zip(found, here, strict=True):
                whole[fits] = part
        found.value[fits] = np.nan
        return coefficients, found

    def solve(self, moments: StackedMoments, start: Array) -> tuple[Posteriors, "Tails"]:
        """In units z of the Gaussian at the mode, let T and Q be the third and fourth derivatives.

        The mean is then T_abb / 2, and the covariance I + (Q_abcc + T_acd T_bcd + T_abc T_cdd) / 2.
        """
        stack, (mode, peak) = self.stack, self._highest(start, _AT_MODE)
        is_found, (count, size) = np.isfinite(peak.value), mode.shape
        mode, root = (
            np.where(is_found[:, None], mode, start),
            np.nan_to_num(peak.root) * is_found[:, None, None],
        )
        a, u = stack.predictor(mode), (root.mT @ stack.features.mT).mT
        below, here, above = (
            stack.weigh(self.family.evaluate(a + side * _DIFFERENCE, stack.outcomes)[2])
            for side in (-1, 0, 1)
        )
        third, fourth = (
            (below - above) / (2 * _DIFFERENCE),
            (2 * here - below - above) / _DIFFERENCE**2,
        )
        variances, bent = (u * u).sum(axis=2), u.mT * third[:, None]
        skew = np.stack([bent * u[:, None, :, at] @ u for at in range(size)], axis=1)
        flat, trace = skew.reshape(count, size, -1), np.trace(skew, axis1=2, axis2=3)
        of_fourth = u.mT * (fourth * variances)[:, None] @ u
        change = (of_fourth + flat @ flat.mT + (skew @ trace[:, None, :, None])[..., 0]) / 2
        evidence = np.trace(of_fourth, axis1=1, axis2=2) / 8 + np.vecdot(trace, trace) / 8
        evidence += (flat**2).sum(axis=(1, 2)) / 12 + peak.value + peak.log_root
        if self.family.has_constant:
            evidence += stack.weigh(self.family.constant(stack.outcomes)).sum(axis=1)
        # The series of the square root, which is as exact as the covariance is.
        basis = root @ (np.eye(size) + change / 2 - change @ change / 8)
        zeros, ones = np.zeros((count, size)), np.ones((count, size))
        point = mode + (root @ trace[..., None])[..., 0] / 2
        found = Posteriors(
            moments,
            point,
            basis,
            ones,
            zeros,
            zeros,
            np.zeros((count, 3)),
            ones[:, :1],
            evidence,
            skew.reshape(count, -1),
        )
        fourths = np.vecdot(np.abs(fourth), variances**2)
        fourths[(variances * (stack.weights > 0)).max(axis=1) > _LOCAL] = np.inf
        return found, Tails(self, mode, peak, root, skew, fourths, point, basis)


@dataclass(frozen=True, eq=False)
class Tails:
    model: Skewed
    mode: Array
    peak: _Point
    root: Array
    skew: Array
    fourths: Array  # a bound on the fourth derivative in any direction of z
    mean: Array
    basis: Array  # a root of the covariance

    def __getitem__(self, fits: Indices) -> "Tails":
        peak = _Point(*(own[fits] for own in self.peak))
        arrays = self.root, self.skew, self.fourths, self.mean, self.basis
        return Tails(self.model[fits], self.mode[fits], peak, *(own[fits] for own in arrays))

    def along(self, directions: Array) -> tuple[Array, Array, Array]:
        """Return the sums' sds at the mode, their directions d in z, and T_add."""
        white = (directions[:, None] @ self.root)[:, 0]
        unit = white / (sds := np.linalg.norm(white, axis=1) + 1e-300)[:, None]
        return sds, unit, ((self.skew @ unit[:, None, :, None])[..., 0] @ unit[..., None])[..., 0]

    def cubics(self, directions: Array) -> tuple[Array, Array]:
        """Return each sum as a cubic in its normal score, and the error of that in sds."""
        bend, found = self.along(directions)[2], self.by_series(directions)
        # The true kurtosis is Q_dddd + 3 |T_add|², and that of the series 4/3 |T_add|².
        errors = _OF_KURTOSIS * (self.fourths + 5 / 3 * np.vecdot(bend, bend))
        if len(fits := np.flatnonzero(errors > _SERIES_ERROR)):
            found[fits], errors[fits] = self[fits]._by_signed_roots(directions[fits])
        return found, errors

    def _by_signed_roots(self, directions: Array) -> tuple[Array, Array]:
        sds, unit, bend = self.along(directions)
        skewness, places, shifts, signed = np.vecdot(bend, unit), [], [], []
        rate = np.clip(skewness / 3, -0.5, 0.5) + 1e-9
        for wanted in _ROOTS:
            place = (np.expm1(rate * wanted) / rate)[:, None]
            white = place * unit + place**2 / 2 * (bend - skewness[:, None] * unit)
            start = self.mode + (self.root @ white[..., None])[..., 0]
            there = self.model._highest(start, _NEAR_ENOUGH, directions)[1]
            root = np.sign(wanted) * np.sqrt(2 * (self.peak.value - there.value))
            ratio = -there.slope * np.exp(self.peak.log_root - there.log_root) / root
            places.append(place[:, 0])
            signed.append(root)
            shifts.append(np.log(ratio) / root)
        values, shifted = np.column_stack(places), np.column_stack(shifts)
        scores = np.column_stack(signed) + shifted
        is_found = (np.diff(scores, axis=1) > 0).all(axis=1)
        powers = np.where(is_found[:, None], scores, _ROOTS)[..., None] ** np.arange(4)
        weights = np.exp(-(_ROOTS**2) / 4)[:, None]  # the limits of an interval matter most
        cubics = np.linalg.solve(
            powers.mT @ (weights * powers), (weights * powers).mT @ values[..., None]
        )
        misfit = np.abs((powers @ cubics)[..., 0] - values)[:, 1:-1].max(axis=1)
        errors = _OF_SHIFT * (shifted**2).max(axis=1) + _OF_RANGE * np.ptp(shifted, axis=1) + misfit
        found = cubics[..., 0] * sds[:, None]
        found[:, 0] += np.vecdot(directions, self.mode)
        return floats(found), np.where(is_found, errors, np.inf)

    def by_series(self, directions: Array) -> Array:
        """Return the cubics of `Posteriors.posterior`, by Cornish and Fisher's series."""
        _, unit, bend = self.along(directions)
        skewness, kurtosis = np.vecdot(bend, unit)[:, None], 4 / 3 * np.vecdot(bend, bend)[:, None]
        found = [0, 1, 0, 0] + skewness / 6 * [-1, 0, 1, 0] + kurtosis / 24 * [0, -3, 0, 1]
        found -= skewness**2 / 36 * [0, -5, 0, 2]
        found *= np.linalg.norm(directions[:, None] @ self.basis, axis=2)
        found[:, 0] += np.vecdot(directions, self.mean)
        return floats(found)
