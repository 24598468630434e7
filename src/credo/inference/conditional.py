"""Any prior: one Gaussian posterior at each value of the scales, mixed by its evidence."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from credo import limits
from credo.arrays import Array
from credo.design.layout import Layout
from credo.design.precision import SingularError
from credo.design.quadratic import Gaussian, Quadratic
from credo.distributions.covariances import Separate
from credo.distributions.posterior import Posterior
from credo.errors import ApproximationWarning, collecting_warnings, issue, warn
from credo.inference.relevance import TOLERANCE, relevance_prior
from credo.inference.scales import Integral
from credo.priors.prior import Kind, Prior

_WARM_START_BYTES = 2**27
_ALTERNATIONS = 40
_LIGHT = 3.0  # a fall in log density, beyond which a node has little say in the moments


@dataclass(frozen=True)
class DataFactor:
    """What the data say at one value of the scales, and how to start the next fit from it."""

    factor: Quadratic
    state: Any = None
    depends_on_prior: bool = False


# From the scales, the prior there, a factor nearby, and whether only its evidence must be close.
FindFactor = Callable[[Array, Quadratic, DataFactor | None, bool], DataFactor]
Adjust = Callable[[Array, Quadratic, Gaussian], Array]


def _node_bytes(prior: Prior) -> int:
    """The memory that one component keeps: its factor, the inverse, and its rows of the tail."""
    if not prior.groups:
        return 16 * prior.size**2
    tail = prior.groups[-1]
    coupled = min(tail.start, len(prior.mean) + 64)  # further columns are stored sparse
    return 16 * tail.start**2 + 8 * tail.levels * tail.effects * (coupled + tail.effects + 2)


def _density(prior: Prior, shift: Array, *scales: float) -> Quadratic:
    return prior.at(np.array(scales), shift)


class _Fit(NamedTuple):
    scales: Array
    data: DataFactor | None
    sites: Array | None  # of ARD
    log_joint: float


class _Fits:
    """Fits at given scales, each started from the nearest of the recent ones."""

    def __init__(self, find: FindFactor, prior: Prior, layout: Layout, warm_bytes: int) -> None:
        self.find, self.prior, self.layout = find, prior, layout
        kept = np.clip(_WARM_START_BYTES // (warm_bytes + _node_bytes(prior)), 1, 200)
        self.recent: deque[_Fit] = deque(maxlen=int(kept))
        self.best = -np.inf
        # On a lattice, many points differ only in the noise or the shape.
        self.held = prior.start[: prior.unused_scales].tolist()
        self.density = lru_cache(int(kept) * len(self.held))(
            partial(_density, prior, layout.shift, *self.held)
        )
        self.warm = warm_bytes > 0 or Kind.RELEVANCE in prior.kinds

    def _nearest(self, scales: Array) -> _Fit:
        if not self.recent:
            return _Fit(scales, None, None, np.inf)
        gaps = np.array([fit.scales for fit in self.recent]) - scales
        return self.recent[int((gaps**2).sum(axis=1).argmin())]

    def at(self, scales: Array, searching: bool) -> tuple[Quadratic, Gaussian, float]:
        """The data's factor, the posterior, and the log joint density of data and scales."""
        _, data, sites, nearby = self._nearest(scales)
        density = self.density(*scales[len(self.held) :].tolist())
        relevance, light = Kind.RELEVANCE in self.prior.kinds, self.best - _LIGHT
        if not relevance:
            data = self.find(scales, density, data, searching or nearby < light)
        else:
            if data is None or not data.depends_on_prior:
                data = self.find(scales, density, data, False)
            density, data, sites = self._alternate(scales, data, sites)
        gaussian = (data.factor + density).gaussian
        log_joint = gaussian.log_mass + float(self.prior.log_scale_density(scales))
        if self.warm:
            self.recent.appendleft(_Fit(scales, data, sites, log_joint))
            self.best = max(self.best, log_joint)
            if nearby < light <= log_joint and not (searching or relevance):
                return self.at(scales, searching)  # heavier than it looked
        return data.factor, gaussian, log_joint

    def _alternate(
        self, scales: Array, data: DataFactor, sites: Array | None
    ) -> tuple[Quadratic, DataFactor, Array]:
        """ARD's sites and the data's factor depend on each other."""
        for _ in range(_ALTERNATIONS):
            density, sites, change = relevance_prior(
                data.factor, self.prior, scales, self.layout.shift, sites
            )
            if not data.depends_on_prior:
                break
            before = (data.factor + density).gaussian
            data = self.find(scales, density, data, False)
            moved = (data.factor + density).gaussian.mean - before.mean
            change = max(change, float(np.abs(moved / np.sqrt(before.factor.variances)).max()))
            if change < 30 * TOLERANCE:
                break
        if change > 0.05:
            warn(
                ApproximationWarning,
                "ARD did not converge: the data do not settle which slopes matter. "
                "Treat the intervals as rough, or use prior=Shrinkage().",
            )
        assert sites is not None
        return density, data, sites


def integrate(
    find: FindFactor,
    prior: Prior,
    layout: Layout,
    start: Array,
    warm_bytes: int = 0,
    adjust: Adjust | None = None,
) -> Posterior:
    """`find` gives the data's factor under a Gaussian prior; `adjust` may move each mean."""
    limits.require_memory(
        3 ** min(len(start), 3) * _node_bytes(prior) / 8,
        f"A posterior of {prior.size:,} coefficients mixed over {len(start)} unknown scales",
        "Use fewer columns or levels, or one kind of prior for all coefficients.",
        limits.MIXTURE_BYTES,
    )
    fits = _Fits(find, prior, layout, warm_bytes)
    fitted, searching = False, True

    def evaluate(scales: Array) -> tuple[float, Any]:
        nonlocal fitted
        with collecting_warnings() as messages:
            try:
                factor, gaussian, log_joint = fits.at(scales, searching)
            except (SingularError, np.linalg.LinAlgError):
                if not fitted:
                    raise
                return -np.inf, None  # far out in a tail, where the prior is as good as flat
        fitted = True
        mean = gaussian.mean if adjust is None or searching else adjust(scales, factor, gaussian)
        return log_joint, (mean, gaussian.factor, messages)

    budget = int(np.clip(limits.MIXTURE_BYTES // 6 // _node_bytes(prior), 30, 3000))
    integral = Integral(evaluate, start)
    searching = False  # from here on, the fits are kept
    nodes, log_evidence, results = integral.rule(budget)
    means, factors, messages = zip(*results, strict=True)
    troubled = np.array([bool(raised) for raised in messages])
    if nodes.weights @ troubled > 0.02:
        issue(messages[int((nodes.weights * troubled).argmax())][0])
    return Posterior(prior, layout, nodes, np.array(means), Separate(factors), log_evidence)
