"""Corrected Laplace: how skewed the posterior is, and the move from its mode to its mean.

The move is about S Φᵀ(third derivative × variance of a) / 2 (Tierney and Kadane, 1986).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, Matrix, dense, slices
from credo.engine.factors.errors import Errors, limit_error
from credo.engine.likelihood.likelihood import Expansion, Likelihood
from credo.engine.likelihood.sampling import with_unusual_rows
from credo.families.base import Family
from credo.linalg.quadratic import Quadratic
from credo.rows.features import Features, Repeated
from credo.rows.layout import Layout
from credo.rows.products import times
from credo.rows.sources import Rows, add
from credo.threads import threaded_blas

_SAMPLING_ERROR = 0.03  # in posterior sds
_WIDTH_ERROR = 0.2  # of an end, for each unit of the predictor's variance
# Reported sums of coefficients whose skew is measured. Each costs a product with the rows.
_FURTHER = 32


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
    asymmetry: float  # how far the third cumulant moves an interval's limit, in posterior sds
    errors: Errors  # of corrected Laplace's 95% limits
    missed: float = 0.0  # roughly, by Laplace's log evidence, if that was measured
    unusual: Rows | None = None  # of many rows, the few whose predictors are far less certain

    def missed_evidence(self, step: Array) -> float:
        """The next terms of the likelihood and of the log determinant, on the way to the mode."""
        return float((self.drift_gradient / 3 + self.gradient) @ step)

    @property
    def correctable(self) -> bool:
        """Whether the first term leaves means within 0.05 sd and sds within 5%."""
        return self.variance < 0.2 and self.size * self.variance < 0.06


def drift_excess(drift: Array, step: Array) -> float:
    """What tilting a factor by the drift's gradient adds to the log evidence, beyond the truth.

    That gradient is a cubic's, which over the step gains a third of what a straight line would.
    """
    return 2 / 3 * float(drift @ step)


class _Sums(NamedTuple):
    """Sums over the rows. The last three weigh each row by its share in a coefficient's
    variance.
    """

    even_gradient: Array  # the gradient if each row's predictor had a variance of 1
    gradient: Array
    drift_gradient: Array
    shares: Array
    variance: Array
    drift: Array
    cubes: Array  # the third cumulants of the coefficients, then of any further sums of them


def _class_cubes(
    family: Family, rows: Rows, at: Sequence[Array], moves: Array, chosen: Indices
) -> Array:
    """With a vector of predictors, each direction needs a call of its own."""
    cubes = np.zeros(moves.shape[-1])
    for direction in chosen:
        move = moves[..., direction]
        third = family.skew(at[0], rows.outcomes, at[1], at[2], move[:, :, None] * move[:, None, :])
        cubes[direction] = rows.weigh(third * move).sum()
    return cubes


def _block_sums(
    family: Family,
    layout: Layout,
    rows: Rows,
    point: Array,
    mean: Array,
    covariance: Array,
    further: Array,
) -> tuple[Array, Array]:
    design = layout.design(rows)
    a, moved = layout.predictor(rows, point), design.times(mean - point)
    terms = family.evaluate(a, rows.outcomes)[1:]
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
        skews = [
            rows.weigh(family.skew(a, rows.outcomes, terms[0], terms[1], v))
            for v in (variance, drift)
        ]
        gradients = np.array([np.zeros(len(point)), *map(design.transposed_times, skews)])
        moves = np.concatenate([influence, influence @ further], axis=-1)
        chosen = len(point) + np.arange(further.shape[1])
        sums = np.vstack([gradients / 2, np.array([np.ones(len(rows)), *means]) @ shares])
        return sums, _class_cubes(family, rows, (a, *terms), moves, chosen)
    assert isinstance(design, Features)
    sizes = np.array([np.ones(len(rows)), design.row_products(influence), moved**2])
    third = rows.weigh(family.skew(a, rows.outcomes, terms[0], terms[1], sizes[0]))
    gradients, squares = design.transposed_times((sizes * third).T).T, np.square(influence)
    moves = influence @ further
    cubes = [
        third.dot(np.multiply(influence, squares, out=influence)),
        third.dot(moves * moves * moves),
    ]
    return np.vstack([gradients / 2, times(sizes * curvature, squares)]), np.concatenate(cubes)


def _sums(
    likelihood: Likelihood, point: Array, mean: Array, covariance: Array, further: Array
) -> _Sums:
    family, layout = likelihood.family, likelihood.layout
    step = max(BLOCK_ELEMENTS // (2 * len(point) * layout.predictors), 512)

    def visit(rows: Rows) -> tuple[Array, Array]:
        parts = [rows] if len(rows) <= step else (rows[at] for at in slices(len(rows), step))
        return reduce(
            add, (_block_sums(family, layout, p, point, mean, covariance, further) for p in parts)
        )

    sums, cubes = likelihood.source.reduce(visit)
    return _Sums._make([*sums, cubes])


def _sampled_sums(
    likelihood: Likelihood, factor: Quadratic, mean: Array, covariance: Array, further: Array
) -> _Sums | None:
    """From the smallest sample that has its share of the rows that inform each coefficient."""
    variances, precision = covariance.diagonal(), factor.precision.head
    with threaded_blas(len(mean)):
        parts = (covariance[at] for at in slices(len(mean), 512))
        informed = np.concatenate([np.einsum("ij,ij->i", part @ precision, part) for part in parts])
    samples = likelihood.samples if isinstance(factor, Expansion) else likelihood.samples[-1:]
    for sample in samples:
        sums = _sums(likelihood.on_sample(sample), factor.point, mean, covariance, further)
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


def _further(layout: Layout, reported: Matrix | None, size: int) -> Array:
    """A column of weights for each reported coefficient that is not a fitted one, up to a limit."""
    if reported is None:
        return np.zeros((size, 0))
    moved = layout.moved(size)
    sums = np.flatnonzero((reported != 0) @ (1 + moved) > 1)
    return layout.from_zero(dense(reported[sums[:: len(sums) // _FURTHER + 1]]).T)


def measure_skew(
    likelihood: Likelihood,
    factor: Quadratic,
    mean: Array,
    covariance: Array,
    reported: Matrix | None = None,
) -> Skew:
    """`reported` has a row of weights for each coefficient that users see."""
    variances, further = covariance.diagonal(), _further(likelihood.layout, reported, len(mean))
    further = np.column_stack([further, factor.precision.times(likelihood.layout.slopes_of(mean))])
    sums, unusual = None, None
    if likelihood.samples:
        sums = _sampled_sums(likelihood, factor, mean, covariance, further)
    if sums is None and likelihood.samples and likelihood.layout.predictors == 1:
        given = likelihood.source, likelihood.samples[-1], likelihood.layout, covariance
        if found := with_unusual_rows(*given):
            stratified = replace(likelihood, samples=found[:1])
            sums = _sampled_sums(stratified, factor, mean, covariance, further)
            unusual = None if sums is None else found[1]
    if sums is None:
        sums = _sums(likelihood, factor.point, mean, covariance, further)
    size = np.abs(covariance @ sums.gradient) / np.sqrt(variances)
    spreads = np.append(variances, (further * (covariance @ further)).sum(axis=0))
    thirds, (extreme,) = np.split(sums.cubes / np.maximum(spreads, 1e-200) ** 1.5, [-1])
    sizes = (size, sums.variance / variances, sums.drift / variances, limit_error(thirds))
    move, variance, drift, asymmetry = (float(of.max()) for of in sizes)
    far_out = float(limit_error(extreme))  # of a prediction in which all slopes push one way
    errors = Errors(max(asymmetry + _WIDTH_ERROR * variance, far_out))
    worst = max(asymmetry, far_out)
    return Skew(
        sums.gradient, sums.drift_gradient, move, variance, drift, worst, errors, 0.0, unusual
    )
