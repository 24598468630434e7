"""How skewed the posterior is, and the shift from its mode to its mean."""

from dataclasses import dataclass

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, floats, slices
from credo.design.features import Features, Repeated
from credo.design.quadratic import Quadratic
from credo.design.rows import Rows
from credo.inference.likelihood import Likelihood
from credo.threads import threaded_blas

_SAMPLING_ERROR = 0.03  # in posterior sds
_MANY_COLUMNS = 40


@dataclass(frozen=True)
class Skew:
    """Sizes are those of the worst coefficient, averaged over the rows that inform it.

    Laplace's errors are a series in the variance of the linear predictor: about half its root
    in a mean, a quarter of it in an sd.
    """

    pull: Array  # add to the gradient, to move the mode to the mean
    drift_pull: Array  # add to the gradient, for having expanded away from the mode
    size: float  # of the move, in posterior sds
    variance: float  # of the linear predictor
    drift: float  # its squared change between the point of expansion and the mean

    @property
    def correctable(self) -> bool:
        """Whether the first term leaves means within 0.05 sd and sds within 5%."""
        return self.variance < 0.2 and self.size * self.variance < 0.06


def _sums(likelihood: Likelihood, point: Array, mean: Array, covariance: Array) -> Array:
    layout, family = likelihood.layout, likelihood.family

    def block_sums(rows: Rows) -> Array:
        design = layout.design(rows)
        a, moved = layout.predictor(rows, point), design.times(mean - point)
        bend = rows.weigh(family.derivatives(a, rows.outcome, rows.trials)[2])
        influence = design.times(covariance)  # of each row's predictor on each coefficient
        if isinstance(design, Repeated):
            parts = np.split(influence, layout.predictors, axis=2)
            products = [
                [design.features.row_products(part[:, at]) for part in parts]
                for at in range(layout.predictors)
            ]
            variance = np.array(products).T
            drift = moved[:, :, None] * moved[:, None, :]
            shares = ((bend @ influence) * influence).sum(axis=1)
            # A class that is out of the running in a row may vary freely there.
            total = np.maximum(np.einsum("naa->n", bend), np.finfo(float).tiny)
            sizes = [np.einsum("nab,nab->n", bend, v) / total for v in (variance, drift)]
            weights = np.array([np.ones(len(rows)), *sizes])
        else:
            assert isinstance(design, Features)
            variance, drift = design.row_products(influence), moved**2
            shares = np.square(influence, out=influence)
            weights = np.array([bend, bend * variance, bend * drift])
        pulls = [
            design.transposed_times(rows.weigh(family.skew(a, v, rows.outcome, rows.trials))) / 2
            for v in (variance, drift)
        ]
        return np.vstack([*pulls, weights @ shares])

    def sums(rows: Rows) -> Array:
        step = max(BLOCK_ELEMENTS // (2 * len(point) * layout.predictors), 512)
        if len(rows) <= step:
            return block_sums(rows)
        return floats(sum(block_sums(rows[part]) for part in slices(len(rows), step)))

    return likelihood.source.reduce(sums)


def _even_pull(likelihood: Likelihood, point: Array, variance: float) -> Array:
    """The pull if every row had the same variance, which needs no product with the covariance."""

    layout, family = likelihood.layout, likelihood.family

    def pull(rows: Rows) -> Array:
        a = layout.predictor(rows, point)
        skew = family.skew(a, np.array(variance), rows.outcome, rows.trials)
        return layout.design(rows).transposed_times(rows.weigh(skew)) / 2

    return likelihood.source.reduce(pull)


def _sampled_sums(
    likelihood: Likelihood, factor: Quadratic, mean: Array, covariance: Array
) -> Array | None:
    """From the smallest sample that has its share of the rows that inform each coefficient."""
    variances, corner = covariance.diagonal(), factor.precision.corner
    with threaded_blas(len(mean)):
        parts = (covariance[at] for at in slices(len(mean), 512))
        informed = np.concatenate([np.einsum("ij,ij->i", part @ corner, part) for part in parts])
    samples = [likelihood.on_sample(sample) for sample in likelihood.samples]
    # With many columns the rows' variances are alike, so a small sample need only tell how they
    # differ, and the large one can tell the rest cheaply.
    alike = likelihood.layout.predictors == 1 and len(mean) >= _MANY_COLUMNS
    for sample in samples if alike else samples[-1:]:
        sums, allowed = _sums(sample, factor.point, mean, covariance), _SAMPLING_ERROR
        if sample is not samples[-1]:
            usual = float(np.median(sums[3] / variances))
            large, small = (_even_pull(s, factor.point, usual) for s in (samples[-1], sample))
            sums[0], allowed = sums[0] + large - small, allowed / 10
        missed = np.abs(sums[2] - informed) / variances
        # A coefficient's move is about half the root of its `variance`, or larger if it adds up.
        move = np.maximum(np.sqrt(np.abs(sums[3])) / 2, np.abs(covariance @ sums[0]))
        if missed.max() < 0.5 and (missed * move / np.sqrt(variances)).max() < allowed:
            return sums
    return None


def measure_skew(likelihood: Likelihood, factor: Quadratic, mean: Array, covariance: Array) -> Skew:
    variances = covariance.diagonal()
    sums = _sampled_sums(likelihood, factor, mean, covariance) if likelihood.samples else None
    if sums is None:
        sums = _sums(likelihood, factor.point, mean, covariance)
    size = np.abs(covariance @ sums[0]) / np.sqrt(variances)
    return Skew(
        sums[0],
        sums[1],
        float(size.max()),
        float((sums[3] / variances).max()),
        float((sums[4] / variances).max()),
    )
