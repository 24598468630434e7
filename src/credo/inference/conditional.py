"""Any prior: one Gaussian posterior at each value of the scales, mixed by its evidence."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array
from credo.design.layout import Layout
from credo.design.precision import SingularError
from credo.design.quadratic import Gaussian, Quadratic
from credo.distributions.covariances import Separate
from credo.distributions.posterior import Posterior
from credo.errors import collecting_warnings, warn
from credo.inference.relevance import TOLERANCE, relevance_prior
from credo.inference.scales import Integral
from credo.priors.prior import Kind, Prior

_WARM_START_BYTES = 2**27
_ALTERNATIONS = 40


@dataclass(frozen=True)
class DataFactor:
    """What the data say at one value of the scales, and how to start the next fit from it."""

    factor: Quadratic
    state: Any = None
    depends_on_prior: bool = False


FindFactor = Callable[[Array, Quadratic, DataFactor | None], DataFactor]
Adjust = Callable[[Array, Quadratic, Gaussian], Array]


def _node_bytes(prior: Prior) -> int:
    """The memory that one component keeps: its factor, the inverse, and its rows of the tail."""
    if not prior.groups:
        return 16 * prior.size**2
    tail = prior.groups[-1]
    coupled = min(tail.start, len(prior.mean) + 64)  # further columns are stored sparse
    return 16 * tail.start**2 + 8 * tail.levels * tail.effects * (coupled + tail.effects + 2)


class _Fits:
    """Fits at given scales, each started from the nearest of the recent ones."""

    def __init__(self, find: FindFactor, prior: Prior, layout: Layout, warm_bytes: int) -> None:
        self.find, self.prior, self.layout = find, prior, layout
        kept = np.clip(_WARM_START_BYTES // (warm_bytes + _node_bytes(prior)), 1, 200)
        self.recent: deque[tuple[Array, DataFactor, Array | None]] = deque(maxlen=int(kept))
        self.warm = warm_bytes > 0 or Kind.RELEVANCE in prior.kinds

    def _nearest(self, scales: Array) -> tuple[DataFactor | None, Array | None]:
        if not self.recent:
            return None, None
        gaps = np.array([entry[0] for entry in self.recent]) - scales
        return self.recent[int((gaps**2).sum(axis=1).argmin())][1:]

    def at(self, scales: Array) -> tuple[Quadratic, Gaussian]:
        data, sites = self._nearest(scales)
        shift = self.layout.shift
        if Kind.RELEVANCE not in self.prior.kinds:
            density = self.prior.at(scales, shift)
            data = self.find(scales, density, data)
        else:
            if data is None or not data.depends_on_prior:
                data = self.find(scales, self.prior.at(scales, shift), data)
            density, data, sites = self._alternate(scales, data, sites)
        if self.warm:
            self.recent.append((scales, data, sites))
        return data.factor, (data.factor + density).gaussian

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
            data = self.find(scales, density, data)
            moved = (data.factor + density).gaussian.mean - before.mean
            change = max(change, float(np.abs(moved / np.sqrt(before.factor.variances)).max()))
            if change < 30 * TOLERANCE:
                break
        if change > 0.05:
            warn(
                "ARD did not converge: the data do not settle which slopes matter. "
                "Treat the intervals as rough, or use prior=Shrinkage()."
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
                factor, gaussian = fits.at(scales)
            except (SingularError, np.linalg.LinAlgError):
                if not fitted:
                    raise
                return -np.inf, None  # far out in a tail, where the prior is as good as flat
        fitted = True
        mean = gaussian.mean if adjust is None or searching else adjust(scales, factor, gaussian)
        log_joint = gaussian.log_mass + float(prior.log_scale_density(scales))
        return log_joint, (mean, gaussian.factor, messages)

    budget = int(np.clip(limits.MIXTURE_BYTES // 6 // _node_bytes(prior), 30, 3000))
    integral = Integral(evaluate, start)
    searching = False  # from here on, the fits are kept
    nodes, log_evidence, results = integral.rule(budget)
    means, factors, messages = zip(*results, strict=True)
    troubled = np.array([bool(raised) for raised in messages])
    if nodes.weights @ troubled > 0.02:
        warn(messages[int((nodes.weights * troubled).argmax())][0])
    return Posterior(prior, layout, nodes, np.array(means), Separate(factors), log_evidence)
