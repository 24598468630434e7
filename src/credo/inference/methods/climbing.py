"""Modes of a posterior that need not be log-concave, and whether it has several."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credo.algebra.factorisation import SingularError
from credo.algebra.quadratic import Quadratic
from credo.arrays import Array, floats
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.errors import collecting_warnings
from credo.families.base import Family
from credo.inference.likelihood import Likelihood
from credo.inference.methods.laplace import newton

FAILURES = (SingularError, np.linalg.LinAlgError)
_APART, _RANDOM_STARTS = 3.0, 2  # in posterior sds


@dataclass(frozen=True)
class AbsoluteCurvature:
    """A family in which each row's curvature has its eigenvalues' signs removed."""

    family: Family

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "family"), name)

    def derivatives(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        value, gradient, curvature = self.family.derivatives(a, outcomes)
        if curvature.ndim == 1:
            return value, gradient, np.abs(curvature)
        sizes = np.sqrt(np.abs(curvature.diagonal(0, 1, 2)).mean(axis=0) + np.finfo(float).tiny)
        units = np.outer(sizes, sizes)
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature / units, posinf=0, neginf=0))
        return value, gradient, floats((vectors * np.abs(values)[:, None]) @ vectors.mT * units)


def climb(likelihood: Likelihood, prior: Quadratic, start: Array, tolerance: float) -> Quadratic:
    """Newton's method. Where the surface curves upward, a firmer curvature leads on."""
    firm = replace(likelihood, family=AbsoluteCurvature(likelihood.family))  # type: ignore[arg-type]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for roughly in (1.0, 1e-2, 1e-4, 1e-6):
            try:
                return newton(likelihood, prior, start, tolerance)
            except FAILURES:
                with collecting_warnings():
                    found = newton(firm, prior, start, roughly)
            start = found.point
    return found


def _subsets(likelihood: Likelihood, rows: Rows, point: Array) -> list[Array]:
    """Weights that keep the rows on one side of the fit, those that fit worst, or a random few."""
    family, a = likelihood.family, likelihood.layout.predictor(rows, point)
    fits, slopes = family.slopes(a, rows.outcomes)
    fits = fits + family.constant(rows.outcomes)
    worst = fits <= np.quantile(fits, 1 / 3)
    above = slopes.reshape(len(rows), -1)[:, 0] > 0
    share = min(3 * likelihood.layout.width / len(rows), 0.3)
    few = np.random.default_rng(0).random((_RANDOM_STARTS, len(rows))) < share
    return [floats(kept) for kept in (above, ~above, worst, *few)]


def other_modes(
    likelihood: Likelihood, prior: Quadratic, start: Array
) -> list[tuple[float, Array]]:
    """Each with the log of its mass over that of the mode near `start`. Rows must be in memory."""
    rows = likelihood.samples[0] if likelihood.samples else likelihood.source
    if not isinstance(rows, Rows) or (likelihood.large and not likelihood.samples):
        return []
    whole, found = likelihood.on_sample(rows), list[tuple[float, Array]]()
    with collecting_warnings():
        known = climb(whole, prior, start, 1e-4) + prior
        for weights in _subsets(whole, rows, known.point):
            try:
                part = climb(whole.on_sample(rows.reweighted(weights)), prior, known.point, 0.3)
                other = (climb(whole, prior, part.point, 1e-4) + prior).normalised
            except FAILURES:
                continue
            gaps = other.mean - np.array([known.normalised.mean, *(mode for _, mode in found)])
            if all(gap @ known.precision.times(gap) > _APART**2 for gap in gaps):
                found.append((float(other.log_mass - known.normalised.log_mass), other.mean))
    return sorted(found, key=lambda pair: -pair[0])
