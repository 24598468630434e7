"""The families that are not Gaussian: choose a method, and when to rebuild the factor."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.design.moments import Moments
from credo.design.precision import Precision
from credo.design.quadratic import Gaussian, Quadratic
from credo.distributions.covariances import Separate, Shared
from credo.distributions.posterior import Posterior
from credo.errors import warn
from credo.inference import conditional, laplace
from credo.inference.correction import Skew, measure_skew
from credo.inference.ep import propagate
from credo.inference.factors import posterior_of
from credo.inference.likelihood import Likelihood
from credo.inference.separation import require_mode, separating
from credo.priors.prior import SHAPE, SHRINKAGE, Kind, Prior
from credo.threads import threaded_blas

_NEGLIGIBLE_DRIFT = 3e-4
_FROZEN_ERROR = 0.02


@dataclass(frozen=True)
class Result:
    posterior: Posterior
    factor: Quadratic  # of the data, with its constant, at the most probable scales
    separating: Indices = field(default_factory=lambda: np.zeros(0, np.intp))


def total_curvature(precision: Precision, likelihood: Likelihood, moments: Moments) -> float:
    """The sum of the rows' curvatures: how many unit observations they are worth."""
    if likelihood.layout.intercept:
        return float(precision.corner[0, 0])
    columns = len(likelihood.layout.shift)
    squares = (moments.mean**2 + moments.squares / moments.weight)[:columns]
    return float(precision.corner.diagonal()[:columns].sum() / max(squares.sum(), 1e-300))


def _covariance(posterior: Posterior) -> Array:
    """Averaged within the components."""
    covariances = posterior.covariances
    if isinstance(covariances, Shared):
        root = covariances.basis * np.sqrt(posterior.weights @ covariances.variances)
    elif isinstance(covariances, Separate) and len(covariances.factors) == 1:
        root = covariances.factors[0].root
    else:
        return covariances.times(posterior.weights, np.eye(len(posterior.mean)))
    with threaded_blas(len(root)):
        return floats(root @ root.T)


def _pulled(factor: Quadratic, pull: Array) -> Quadratic:
    return Quadratic(factor.point, factor.value, factor.gradient + pull, factor.precision)


def _scale_sensitivity(posterior: Posterior, anchor: Array) -> float:
    """How far the components lie from the point of expansion, in the worst coefficient."""
    relative = posterior.diagonals / (posterior.weights @ posterior.diagonals)
    moves = (posterior.means - anchor) ** 2 / posterior.variance + (relative - 1) ** 2 / 4
    return float((posterior.weights @ moves).max())


class _Fit:
    def __init__(self, likelihood: Likelihood, prior: Prior, moments: Moments, method: str) -> None:
        self.likelihood, self.prior, self.moments, self.method = likelihood, prior, moments, method
        self.layout, self.scales = likelihood.layout, prior.start
        one = np.append(
            np.ones(int(self.layout.intercept)), moments.spread[: len(self.layout.shift)]
        )
        self.spread = np.tile(one, self.layout.predictors)
        self.origin = np.zeros(prior.size)
        outcome = float(moments.mean[-1]) + moments.mean_offset
        level = likelihood.family.start(outcome, moments.mean_trials, moments.weight)
        if self.layout.intercept:
            self.origin[0] = level - moments.mean_offset
        # With many rows the last Newton step is exact from far off; `drift` confirms it.
        loose = likelihood.large and Kind.FLAT not in prior.kinds and not prior.groups
        # Roughly the sum of the rows' curvatures; a count above 1 adds little to a sample's worth.
        rate = outcome / max(moments.mean_trials, 1)
        binary = likelihood.family.name in ("logistic", "probit", "binomial")
        self.information = moments.weight * np.clip(
            rate * (1 - rate) if binary else rate, 1e-3, 0.2
        )
        self.tolerance = min(1e-4 * self.information, 25.0) if loose else laplace.STRICT

    def likelihood_at(self, scales: Array) -> Likelihood:
        at = self.prior.position.get(SHAPE)
        return self.likelihood if at is None else self.likelihood.with_shape(np.exp(scales[at]))

    def density(self) -> Quadratic:
        return self.prior.at(self.scales, self.layout.shift)

    def _tracking_prior(self) -> Callable[[Array], Quadratic]:
        """The prior at about the scale that given slopes suggest, which many rows pin down."""
        density, shrunk = self.density(), self.prior.having(Kind.SHRUNK)

        def near(point: Array) -> Quadratic:
            nonlocal density
            size = (
                float(np.mean((point[shrunk] / self.prior.sd[shrunk]) ** 2)) if shrunk.any() else 0
            )
            at = self.prior.position.get(SHRINKAGE, 0)
            if size and abs(np.log(size) / 2 - self.scales[at]) > 0.05:
                self.scales[at] = np.log(size) / 2
                density = self.density()
            return density

        return near

    def first_mode(self) -> Quadratic:
        likelihood = self.likelihood_at(self.scales)
        start = self.origin if likelihood.retired is None else likelihood.retired.point
        start = laplace.warm_start(
            likelihood, self._tracking_prior(), start, self.tolerance, self.information
        )
        if Kind.FLAT in self.prior.kinds:
            start = require_mode(likelihood, self.prior, self.scales, start, self.spread)
        return laplace.newton(likelihood, self.density(), start, self.tolerance)

    def frozen(self, factor: Quadratic) -> Posterior:
        """Integrate over the prior's scales, as if the factor did not depend on them."""
        others = [at for at, scale in enumerate(self.prior.scales) if scale.name != SHAPE]
        prior = self.prior
        if len(others) < len(self.scales):
            prior = prior.without_first_scale()
        posterior = posterior_of(factor, prior, self.layout)
        self.centre = self.scales.copy()
        self.centre[others] = posterior.weights @ posterior.nodes.points
        gaps = posterior.nodes.points - self.centre[others]
        self.centred = bool(
            ((self.centre - self.scales)[others] ** 2 <= posterior.weights @ gaps**2 / 9).all()
        )
        return posterior

    def anchor(self) -> tuple[Quadratic, Posterior, Skew, Array]:
        """Laplace's factor near the posterior of the scales, and what follows from freezing it."""
        factor = self.first_mode()
        relevance, remaining = Kind.RELEVANCE in self.prior.kinds, 5
        while True:
            likelihood, posterior = self.likelihood_at(self.scales), self.frozen(factor)
            covariance = _covariance(posterior)
            skew = measure_skew(likelihood, factor, posterior.mean, covariance)
            exact = self.centred and self.tolerance == laplace.STRICT and not relevance
            # Next to Laplace's own error, which grows with the variance, more drift is harmless.
            negligible = max(_NEGLIGIBLE_DRIFT, 0.02 * min(skew.variance, 0.15) * likelihood.large)
            hopeless = not remaining or (relevance and skew.drift > 1)
            if skew.drift < negligible or exact or hopeless:
                return factor, posterior, skew, covariance
            start, self.scales = posterior.mean if skew.drift < 1 else factor.point, self.centre
            remaining -= 1
            del posterior, covariance  # with thousands of columns, these are most of the memory
            if relevance:
                factor = likelihood.expand(start)
            else:
                self.tolerance = laplace.STRICT if self.centred else self.tolerance
                tolerance = max(self.tolerance, 1e-4 * likelihood.large)
                factor = laplace.newton(likelihood, self.density(), start, tolerance)

    def rebuilt(self, first: Quadratic, states: object, by_shape_only: bool) -> Result:
        """Fit again at each value of the scales, or at each value of the shape."""
        known: dict[float, conditional.DataFactor] = {}
        best: list[tuple[float, Quadratic]] = [(-np.inf, first)]
        tolerance = min(max(self.tolerance, 1e-7 if self.prior.scales else 0.0), 0.1)

        def find(
            scales: Array, density: Quadratic, near: conditional.DataFactor | None
        ) -> conditional.DataFactor:
            if by_shape_only and scales[0] in known:
                return known[scales[0]]
            likelihood = self.likelihood_at(scales)
            start, sites = (first, states) if near is None else (near.factor, near.state)
            if self.method == "ep":
                factor, sites = propagate(likelihood, density, start, sites)
            else:
                factor = laplace.newton(likelihood, density, start.point, tolerance)
            found = conditional.DataFactor(
                factor.plus(likelihood.constant), sites, not by_shape_only
            )
            if by_shape_only:
                known[scales[0]] = found
            return found

        def adjust(scales: Array, factor: Quadratic, gaussian: Gaussian) -> Array:
            mean = gaussian.mean
            if self.method == "corrected_laplace":
                covariance = gaussian.factor.root @ gaussian.factor.root.T
                skew = measure_skew(self.likelihood_at(scales), factor, mean, covariance)
                pull = skew.pull + skew.drift_pull
                factor, mean = _pulled(factor, pull), mean + covariance @ pull
            mass = gaussian.log_mass + float(self.prior.log_scale_density(scales))
            if mass > best[0][0]:
                best[0] = (mass, factor)
            return mean

        warm_bytes = 128 * self.likelihood.row_count if self.method == "ep" else 1
        posterior = conditional.integrate(
            find, self.prior, self.layout, self.scales, warm_bytes, adjust
        )
        return Result(replace(posterior, method=self.method), best[0][1])

    def with_groups(self) -> Result:
        """A level's few rows make its effect skewed however many levels there are."""
        self.method = "ep" if self.method == "auto" else self.method
        return self.rebuilt(self.first_mode(), None, False)

    def without_groups(self) -> Result:
        factor, posterior, skew, covariance = self.anchor()
        likelihood, anchor, states = self.likelihood_at(self.scales), factor.point, None
        if self.method == "auto":
            enough = skew.correctable or self.layout.predictors > 1
            self.method = "corrected_laplace" if enough else "ep"
            if self.layout.predictors > 1 and skew.size * skew.variance > 1:
                warn(
                    "The posterior is far from Gaussian, as the classes are small or nearly "
                    "separated, so the multinomial's coefficients are approximate. Run check()."
                )
        found = np.zeros(0, np.intp)
        enough_rows = self.moments.weight > 2 * self.layout.width  # fewer can always be separated
        if skew.variance > 0.2 and likelihood.retired is None and enough_rows:
            free = ~self.prior.having(Kind.BLOCK)
            found = separating(likelihood, factor.point, self.spread, free)

        def freezes() -> bool:
            if Kind.RELEVANCE in self.prior.kinds and not skew.correctable:
                return False
            sensitivity = _scale_sensitivity(posterior, anchor)
            return (
                len(posterior.weights) == 1 or min(skew.variance, 1) * sensitivity < _FROZEN_ERROR
            )

        if self.method == "ep" and freezes():
            del covariance
            factor, states = propagate(likelihood, self.density(), factor)
            posterior, anchor = self.frozen(factor), factor.point
        if SHAPE in self.prior.position or not freezes():
            by_shape_only = SHAPE in self.prior.position and freezes() and skew.correctable
            return replace(self.rebuilt(factor, states, by_shape_only), separating=found)
        if self.method != "ep":
            pull = skew.drift_pull + (self.method == "corrected_laplace") * skew.pull
            factor = _pulled(factor, pull)
            posterior = replace(posterior, means=posterior.means + covariance @ pull)
        evidence = posterior.log_evidence + likelihood.constant
        posterior = replace(posterior, log_evidence=evidence, method=self.method)
        return Result(posterior, factor.plus(likelihood.constant), found)


def fit(likelihood: Likelihood, prior: Prior, moments: Moments, method: str) -> Result:
    job = _Fit(likelihood, prior, moments, method)
    return job.with_groups() if prior.groups else job.without_groups()
