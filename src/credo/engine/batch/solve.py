"""`infer` for a batch: the posteriors, their widening, and which fits need the ordinary engine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from credo.arrays import Array, Mask, dense, floats
from credo.engine import plan
from credo.engine.batch import linear
from credo.engine.batch.marginals import Marginals, Quantiles
from credo.engine.batch.posteriors import Posteriors
from credo.engine.batch.skewed import Skewed, Tails
from credo.engine.batch.stack import Batch, Priors, Stack
from credo.engine.sandwich import rows as by_row
from credo.engine.sandwich import serial
from credo.engine.sandwich.influence import Common, Scores
from credo.engine.sandwich.robust import Request, shares_of_terms, widen
from credo.engine.sandwich.robustness import Widening
from credo.engine.sandwich.scatter import Dependence
from credo.engine.sandwich.widening import SERIAL_LEVEL, misfit_of_rows
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.rows.moments import Moments
from credo.rows.units import summing

BATCH_CELLS = 2**16  # fits x rows, whose arrays stay in the processor's cache
ACCEPTED = 0.06  # the estimated error of an interval's limit, in sds
# The ordinary engine's variance ratios differ from these by a share of up to about 0.1 / rows in
# the linear model, and of 0.1 v + v² in others, where v is the typical variance of a row's
# predictor.
_MARGIN = 0.15
_FEWEST_SPARE_ROWS = 3  # as in `sandwich/robust.py`


def directions_of(spec: Specification, weights: Array, means: Array) -> Array:
    """Return a sum of the reported coefficients as one of each fit's, at its column means."""
    found = np.tile(weights @ dense(spec.reporting), (len(means), 1))
    if spec.intercept:
        found[:, 1:] -= found[:, :1] * means[:, :-1]
    return floats(found)


def widened(posteriors: Posteriors, stretches: Array, directions: Array) -> tuple[Array, Array]:
    """Return the sums of coefficients, and the constants, that equal the widened sums."""
    moves = (directions[:, None] @ stretches)[:, 0]
    return directions + moves, -np.vecdot(moves, posteriors.mean)


@dataclass(eq=False)
class Solved:
    """`errors` grows as sums are asked for. A fit is only good while its error is `ACCEPTED`."""

    spec: Specification
    batch: Batch
    stack: Stack
    priors: Priors
    posteriors: Posteriors
    tails: Tails | None
    errors: Array
    stretches: Array
    widenings: dict[int, Widening]
    is_borderline: Mask  # whether the test for misfit could have gone either way
    dispersion: Array

    @staticmethod
    def of(spec: Specification, typical: Moments, batch: Batch, request: Request) -> "Solved":
        """`typical` are the moments of any table of this model."""
        prior, family, tails = resolve(spec, typical), spec.family, None
        with np.errstate(all="ignore"):
            stack, moments = batch.stacked(spec.intercept)
            priors = Priors.rescaled(spec, prior, typical, moments)
            if plan.route(spec, prior, None) is plan.Route.STATISTICS:
                posteriors, errors = linear.solve(spec, prior, stack, moments, priors)
            else:
                start = np.zeros((len(stack), prior.size))
                rates = (np.vecdot(stack.weights, stack.y) + family.typical(typical)) / (
                    moments.extras[:, 1] + 1
                )
                start[:, 0] = (
                    family.link.forward(rates) - moments.extras[:, 0] / moments.weight
                ) * spec.intercept
                posteriors, tails = Skewed(family, stack, priors).solve(moments, start)
                errors = np.where(np.isfinite(posteriors.log_evidence), 0.0, np.inf)
            errors[~moments.varies] = np.inf
            count, size = posteriors.point.shape
            stretches, nothing = np.zeros((count, size, size)), np.zeros(count, bool)
            found = Solved(
                spec,
                batch,
                stack,
                priors,
                posteriors,
                tails,
                errors,
                stretches,
                {},
                nothing,
                np.ones(count),
            )
            if request.setting.applies:
                found._widen(request)
        return found

    @property
    def is_good(self) -> Mask:
        return np.asarray(self.errors <= ACCEPTED)

    @cached_property
    def at_peak(self) -> tuple[Array, Array, Array]:
        logs, means, roots = self.posteriors.at_peak()
        is_good, size = self.is_good[:, None], means.shape[1]
        return (
            np.where(is_good, logs, 0),
            np.where(is_good, means, 0),
            np.where(is_good[..., None], roots, np.eye(size)),
        )

    def _suspects(self, dependence: Dependence) -> Mask:
        """Return the fits in which the tests of `sandwich/` may find misfit."""
        spec, stack, (logs, means, roots) = self.spec, self.stack, self.at_peak
        family, size = spec.family.at(logs[None]), means.shape[1]  # a column of noise sds
        _, gradient, curvature = family.evaluate(stack.predictor(means), stack.outcomes)
        curvature, white = (
            np.broadcast_to(curvature, gradient.shape),
            (roots.mT @ stack.features.mT).mT,
        )
        standard = roots / np.linalg.norm(roots, axis=2, keepdims=True)
        moves, variances = (standard @ white.mT).mT, (white * white).sum(axis=2)
        leverage, scale = variances * curvature * (stack.weights > 0), floats(stack.weights > 0)
        scores = Scores(
            gradient[..., None],
            curvature[..., None, None],
            leverage,
            stack.weights,
            scale,
            stack.weights,
        )
        sums = by_row.sums_of_one_predictor(scores, moves, family.is_additive)
        common, shares = Common(family, size, np.zeros(size, np.intp)), shares_of_terms(spec, size)
        typical = np.average(variances, 1, leverage + 1e-300)
        margin = 1 + (
            _MARGIN / stack.weights.sum(axis=1)
            if self.tails is None
            else typical * (_MARGIN + typical)
        )
        perhaps, surely = (
            misfit_of_rows(common, sums._replace(observed=sums.observed * own), shares)
            for own in (margin, 1 / margin)
        )
        self.is_borderline, self.dispersion = (perhaps != surely).any(axis=0), sums.ratios[-1]
        found = perhaps.any(axis=0)
        for at, times in enumerate(dependence.times):  # all fits then have the same rows
            adding = summing(
                np.asarray(self.batch.source.clusters)[:, at], times.series * times.length
            )
            each = serial.by_row(scores, 0, moves).swapaxes(0, 1)
            cells = (
                (adding @ each.reshape(len(each), -1)).reshape(-1, *each.shape[1:]).swapaxes(0, 1)
            )
            waves = serial.Waves.of(
                times, cells, np.linalg.inv(standard @ standard.mT), stack.weights.sum()
            )
            found |= waves.chance < 1.1 * SERIAL_LEVEL / len(dependence.times)
        return np.asarray(found)

    def _widen(self, request: Request) -> None:
        moments, size = self.posteriors.moments, self.stretches.shape[1]
        if request.setting.is_forced:
            self.errors[moments.weight < size + _FEWEST_SPARE_ROWS] = np.inf
        suspects = self._suspects(request.dependence or Dependence()) | request.setting.is_forced
        for at in np.flatnonzero(suspects & self.is_good).tolist():
            own = request._replace(rows=self.batch.rows(at))
            robustness, findings = widen(
                self.spec, moments[at], [self.posteriors.gaussians(self.spec, at)], own
            )
            found = robustness.widenings[0]
            if findings:
                self.is_borderline[at] = True
            if found.stretch is not None:
                self.stretches[at], self.widenings[at] = (
                    found.stretch,
                    Widening(found.stretch, found.causes),
                )

    def cubics(self, weights: Array) -> Array:
        """Return a sum of the reported coefficients of a skewed model, as in `Tails.cubics`."""
        assert self.tails
        own = directions_of(self.spec, weights, self.posteriors.moments.mean)
        directions, constants = widened(self.posteriors, self.stretches, own)
        with np.errstate(all="ignore"):
            found, errors = self.tails.cubics(directions)
        self.errors = np.maximum(self.errors, np.nan_to_num(errors, nan=np.inf))
        found[:, 0] += constants
        return np.where(self.is_good[:, None], found, np.eye(4)[1])

    def marginals(self, weights: Array) -> Marginals:
        if self.tails:
            return Quantiles.of_cubics(self.cubics(weights))
        own = directions_of(self.spec, weights, self.posteriors.moments.mean)
        return self.posteriors.normals(*widened(self.posteriors, self.stretches, own))

    def joint_errors(self, weights: Array, cubics: Array) -> Array:
        """Return by how many sds an ordinary posterior would miss the limits of this sum."""
        assert self.tails
        own = directions_of(self.spec, weights, self.posteriors.moments.mean)
        directions, constants = widened(self.posteriors, self.stretches, own)
        gaps = self.tails.by_series(directions) - cubics
        gaps[:, 0] += constants
        return floats(np.abs(gaps @ [-1.96, 1.96] ** np.c_[:4]).max(axis=1) / cubics[:, 1])
