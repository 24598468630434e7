"""Corrected Laplace: how skewed the posterior is, and the move from its mode to its mean.

The move is about S Φᵀ(third derivative × variance of a) / 2 (Tierney and Kadane, 1986).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.algebra.quadratic import Quadratic
from credo.arrays import BLOCK_ELEMENTS, Array, floats, slices
from credo.design.features import Features, Repeated
from credo.design.layout import Layout
from credo.design.products import times
from credo.design.rows import Rows
from credo.families.base import Family
from credo.inference.likelihood import Expansion, Likelihood
from credo.threads import threaded_blas

_SAMPLING_ERROR = 0.03  # in posterior sds


@dataclass(frozen=True)
class Skew:
    """Sizes are those of the worst coefficient, averaged over the rows that inform it.

    Laplace's errors are a series in the variance of the linear predictor: about half its root
    in a mean, a quarter of it in an sd.
    """

    gradient: Array  # add to the factor's, to move the mode to the mean
    drift_gradient: Array  # add to the factor's, for having expanded away from the mode
    size: float  # of the move, in posterior sds
    variance: float  # of the linear predictor
    drift: float  # its squared change between the point of expansion and the mean

    @property
    def correctable(self) -> bool:
        """Whether the first term leaves means within 0.05 sd and sds within 5%."""
        return self.variance < 0.2 and self.size * self.variance < 0.06


class _Sums(NamedTuple):
    """Over the rows. The last three weigh each row by its share in a coefficient's variance."""

    even_gradient: Array  # the gradient if each row's predictor had a variance of 1
    gradient: Array
    drift_gradient: Array
    shares: Array
    variance: Array
    drift: Array


def _block_sums(
    family: Family, layout: Layout, rows: Rows, point: Array, mean: Array, covariance: Array
) -> Array:
    design = layout.design(rows)
    a, moved = layout.predictor(rows, point), design.times(mean - point)
    terms = family.derivatives(a, rows.outcomes)[1:]
    curvature = rows.weigh(terms[1])
    influence = design.times(covariance)  # of each row's predictor on each coefficient
    if isinstance(design, Repeated):
        parts = np.split(influence, layout.predictors, axis=2)
        products = [
            [design.features.row_products(part[:, at]) for part in parts]
            for at in range(layout.predictors)
        ]
        variance = np.array(products).T
        drift = moved[:, :, None] * moved[:, None, :]
        shares = ((curvature @ influence) * influence).sum(axis=1)
        # A class that is out of the running in a row may vary freely there.
        total = np.maximum(np.einsum("naa->n", curvature), np.finfo(float).tiny)
        means = [np.einsum("nab,nab->n", curvature, v) / total for v in (variance, drift)]
        skews = [rows.weigh(family.skew(a, *terms, v)) for v in (variance, drift)]
        gradients = np.array([np.zeros(len(point)), *map(design.transposed_times, skews)])
        return np.vstack([gradients / 2, np.array([np.ones(len(rows)), *means]) @ shares])
    assert isinstance(design, Features)
    sizes = np.array([np.ones(len(rows)), design.row_products(influence), moved**2])
    gradients = design.transposed_times((sizes * rows.weigh(family.skew(a, *terms, sizes[0]))).T).T
    return np.vstack([gradients / 2, times(sizes * curvature, np.square(influence, out=influence))])


def _sums(likelihood: Likelihood, point: Array, mean: Array, covariance: Array) -> _Sums:
    family, layout = likelihood.family, likelihood.layout
    step = max(BLOCK_ELEMENTS // (2 * len(point) * layout.predictors), 512)

    def visit(rows: Rows) -> Array:
        parts = [rows] if len(rows) <= step else (rows[at] for at in slices(len(rows), step))
        return floats(sum(_block_sums(family, layout, p, point, mean, covariance) for p in parts))

    return _Sums(*likelihood.source.reduce(visit))


def _sampled_sums(
    likelihood: Likelihood, factor: Quadratic, mean: Array, covariance: Array
) -> _Sums | None:
    """From the smallest sample that has its share of the rows that inform each coefficient."""
    variances, precision = covariance.diagonal(), factor.precision.head
    with threaded_blas(len(mean)):
        parts = (covariance[at] for at in slices(len(mean), 512))
        informed = np.concatenate([np.einsum("ij,ij->i", part @ precision, part) for part in parts])
    samples = likelihood.samples if isinstance(factor, Expansion) else likelihood.samples[-1:]
    for sample in samples:
        sums = _sums(likelihood.on_sample(sample), factor.point, mean, covariance)
        if isinstance(factor, Expansion):
            # Rows' variances are much alike, so the sample need only tell how they differ.
            usual = float(np.median(sums.variance / variances))
            sums = sums._replace(
                gradient=sums.gradient + usual * (factor.skew / 2 - sums.even_gradient)
            )
        allowed = _SAMPLING_ERROR if sample is samples[-1] else _SAMPLING_ERROR / 10
        missed = np.abs(sums.shares - informed) / variances
        # A coefficient's move is about half the root of its `variance`, or larger if it adds up.
        move = np.maximum(np.sqrt(np.abs(sums.variance)) / 2, np.abs(covariance @ sums.gradient))
        if missed.max() < 0.5 and (missed * move / np.sqrt(variances)).max() < allowed:
            return sums
    return None


def measure_skew(likelihood: Likelihood, factor: Quadratic, mean: Array, covariance: Array) -> Skew:
    variances = covariance.diagonal()
    sums = _sampled_sums(likelihood, factor, mean, covariance) if likelihood.samples else None
    if sums is None:
        sums = _sums(likelihood, factor.point, mean, covariance)
    size = np.abs(covariance @ sums.gradient) / np.sqrt(variances)
    worst = (float(of.max()) for of in (size, sums.variance / variances, sums.drift / variances))
    return Skew(sums.gradient, sums.drift_gradient, *worst)
