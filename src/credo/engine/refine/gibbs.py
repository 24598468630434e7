"""Chains for the horseshoe, whose peak at zero is too sharp for Hamiltonian steps.

Given each slope's own prior variance, the prior is Gaussian. A sweep draws each slope together with
its variance, which lets it jump between the peak and the tail, and then moves all coefficients and
the hyperparameters at once, which follows correlated columns. Both moves are exact for a Gaussian
factor that stands in for the data. Metropolis's rule corrects them to the true likelihood.
"""

from statistics import fmean

import numpy as np

from credo.arrays import Array, Indices, Mask, dense, floats, slices
from credo.engine.refine.target import Target
from credo.progress import Progress
from credo.terms.heavy_tailed import Horseshoe

_WARM_UP = 40  # sweeps. The chains start from EP's posterior, so they need few
# The rate at which a batch of local scales should be accepted, which balances their number against
# their cost.
_ACCEPTANCE = 0.5
_COLUMNS_A_SWEEP = 64  # a joint move costs about as much as a sweep over so many times the columns
_SPARE_CORNER = 1e200  # lets a Cholesky factor carry the right side along in its last row


class GibbsChains:
    """Each chain is a row of `gaps`, which are the coefficients less their prior mean."""

    def __init__(
        self, target: Target, count: int, random: np.random.Generator, progress: Progress
    ) -> None:
        posterior, prior = target.posterior, target.posterior.prior
        self.target, self.random, self.progress, self.evaluations = target, random, progress, 0
        term = prior.heavy_tailed
        assert isinstance(term, Horseshoe)
        assert target.stand_in is not None
        self.at, self.sd, self.slab = term.at, term.sd, term.slab
        self.variances, self.log_weights = term.local_variances(prior.named(posterior.nodes.points))
        self.origin = prior.layout.move_coefficients(prior.mean, posterior.layout.shift)
        data, eye = target.stand_in.at(self.origin), np.eye(prior.size)
        priors = (prior.at(point, posterior.layout.shift) for point in posterior.nodes.points)
        self.precisions = np.array([dense(each.precision @ eye) for each in priors])
        self.precisions += target.powers[:, None, None] * (data.precision @ eye)
        self.gradients = np.outer(target.powers, data.gradient)
        self.nodes, start, _ = posterior.draw(count, random)
        self.gaps = start.T - self.origin
        self.local = np.zeros((count, len(self.at)), np.intp)  # each slope's place in `variances`
        self.batch, self.angle, self.sweeps = float(len(self.at)), np.pi / 2, 0
        self._move_slopes(self.precisions[self.nodes], np.arange(len(self.at)), checked=False)

    def _log_density(self, nodes: Indices, gaps: Array) -> Array:
        """Return the log density of the data and θ, with the slab as the slopes' prior."""
        self.evaluations += len(nodes)
        density = self.target.with_slab(nodes, (gaps + self.origin).T)
        return floats(density - self.target.log_volumes[nodes])

    def _missed(self, precisions: Array) -> Array:
        """What the Gaussian factor leaves out of that density."""
        pulls = self.gradients[self.nodes] - np.einsum("cij,cj->ci", precisions, self.gaps) / 2
        return floats(self._log_density(self.nodes, self.gaps) - (pulls * self.gaps).sum(axis=1))

    def _accepted(self, log_ratio: Array) -> Mask:
        return np.asarray(np.log(self.random.random(len(log_ratio))) < log_ratio)

    def _move_slopes(self, precisions: Array, slopes: Indices, checked: bool) -> float:
        """Draw these slopes in turn, each with its variance. Returns the share accepted."""
        before = self.gaps.copy(), self.local.copy()
        missed = self._missed(precisions) if checked else 0.0
        variances, chains = self.variances[self.nodes], np.arange(len(self.nodes))
        for slope in slopes:
            at, sd = self.at[slope], self.sd[slope]
            self.gaps[:, at] = 0.0
            pull = self.gradients[self.nodes, at] - (precisions[:, at] * self.gaps).sum(axis=1)
            of_data = np.maximum(precisions[:, at, at] * sd**2 - self.slab**-2, 0.0)
            kept = 1 / (1 + of_data[:, None] * variances)
            exponents = (pull * sd)[:, None] ** 2 / 2 * variances * kept + self.log_weights
            chances = np.exp(exponents - exponents.max(axis=1, keepdims=True)) * np.sqrt(kept)
            chances = chances.cumsum(axis=1)
            chosen = (chances < chances[:, -1:] * self.random.random((len(chains), 1))).sum(axis=1)
            variance = variances[chains, chosen] * kept[chains, chosen] * sd**2
            self.gaps[:, at] = self.random.normal(pull * variance, np.sqrt(variance))
            self.local[:, slope] = chosen
        if not checked:
            return 1.0
        refused = ~self._accepted(self._missed(precisions) - missed)
        self.gaps[refused], self.local[refused] = before[0][refused], before[1][refused]
        return float(1 - refused.mean())

    def _given_variances(self, nodes: Indices) -> tuple[Array, Array, Array]:
        """The Gaussian's Cholesky factor L, L⁻¹ times its gradient, and the slopes' variances."""
        variances, size = self.variances[nodes[:, None], self.local], len(self.origin)
        joint = np.zeros((len(nodes), size + 1, size + 1))
        joint[:, :-1, :-1], joint[:, -1, -1] = self.precisions[nodes], _SPARE_CORNER
        joint[:, -1, :-1] = joint[:, :-1, -1] = self.gradients[nodes]
        joint[:, self.at, self.at] += (1 / variances - self.slab**-2) / self.sd**2
        lower = floats(np.linalg.cholesky(joint))
        return lower[:, :-1, :-1], lower[:, -1, :-1], variances

    def _log_joint(self, nodes: Indices, gaps: Array, lower: Array, variances: Array) -> Array:
        """Given the variances, as a density of the standardised coefficients."""
        squares = (gaps[:, self.at] / self.sd) ** 2 * (1 / variances - self.slab**-2)
        own = (squares + np.log(variances)).sum(axis=1) / 2
        volume = np.log(lower.diagonal(0, 1, 2)).sum(axis=1)
        return floats(self._log_density(nodes, gaps) - own - volume)

    def _move_jointly(self, other_nodes: bool) -> float:
        """Turn the standardised coefficients toward fresh normals (Neal, 1999, section 4.2)."""
        weights, nodes = self.target.posterior.weights, self.nodes
        lower, centre, variances = self._given_variances(nodes)
        white = np.einsum("cji,cj->ci", lower, self.gaps) - centre
        before = self._log_joint(nodes, self.gaps, lower, variances) + (white**2).sum(axis=1) / 2
        if other_nodes:
            nodes = self.random.choice(len(weights), len(nodes), p=weights)
            lower, centre, variances = self._given_variances(nodes)
        fresh = self.random.standard_normal(white.shape)
        white = np.cos(self.angle) * white + np.sin(self.angle) * fresh
        gaps = white + centre
        for at in reversed(range(gaps.shape[1])):  # NumPy has no triangular solve for a stack
            gaps[:, at] /= lower[:, at, at]
            gaps[:, :at] -= lower[:, at, :at] * gaps[:, at, None]
        after = self._log_joint(nodes, gaps, lower, variances) + (white**2).sum(axis=1) / 2
        taken = self._accepted(after - before + np.log(weights[self.nodes] / weights[nodes]))
        self.nodes = np.where(taken, nodes, self.nodes)
        self.gaps[taken] = gaps[taken]
        return float(taken.mean())

    def _sweep(self, adapt: bool) -> None:
        order, precisions = self.random.permutation(len(self.at)), self.precisions[self.nodes]
        checked = self.target.rows is not None
        batches = slices(len(order), round(self.batch))
        moved = fmean(self._move_slopes(precisions, order[part], checked) for part in batches)
        if adapt:
            self.batch = float(np.clip(self.batch * np.exp(moved - _ACCEPTANCE), 1, len(order)))
        self.sweeps += 1
        if self.sweeps % (1 + len(self.origin) // _COLUMNS_A_SWEEP) and not adapt:
            return
        moved = self._move_jointly(other_nodes=False)
        self._move_jointly(other_nodes=True)
        if adapt:
            self.angle = min(self.angle * np.exp(moved - _ACCEPTANCE), np.pi / 2)

    def warm_up(self) -> None:
        for done in range(_WARM_UP):
            self.progress.report(f"{done / _WARM_UP:.0%} of the warm-up")
            self._sweep(adapt=True)

    def step(self) -> tuple[Indices, Array]:
        """Move each chain, and return their nodes and their coefficients, a column each."""
        self._sweep(adapt=False)
        return self.nodes, (self.gaps + self.origin).T
