"""The exact posterior's density, in the coordinates where the Gaussians are standard normal.

A point is a node k of the hyperparameters and a vector z, which stand for the coefficients m_k +
R_k z. Each node has its own root R_k, so a small group sd leaves no funnel to fall into.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import softmax

from credo.arrays import Array, Indices, Mask, floats, log_sum_exp, slices
from credo.engine.likelihood.coupling import Coupling
from credo.engine.refine.sample import AIMED_ERROR
from credo.families.base import Family
from credo.linalg.quadratic import Quadratic
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows
from credo.threads import in_order

# The predictors that stay in the cache together, and the coefficients up to which each one's lean
# is worth two evaluations.
_CACHED_ELEMENTS, _SIGNED = 2**16, 1000
_THREADED_PARTS = 8  # of so many predictors, from which a second thread pays


def work_of_a_point(posterior: Posterior, rows: int) -> float:
    """In units of one row's likelihood, which takes about ten nanoseconds."""
    prior, layout = posterior.prior, posterior.layout
    return rows * layout.dimensions * (1 + layout.width / 50) + prior.size * (
        2 + prior.dense_size / 25
    )


@dataclass(frozen=True, eq=False)
class Target:
    """The data are the `rows`, times a sum of Gaussian `factors` for all that they leave out.

    At each node that sum has one of the `powers`, and `constants` adds to the log likelihood.
    """

    posterior: Posterior
    family: Family
    rows: Rows | None
    factors: Sequence[Quadratic]
    powers: Array
    constants: Array
    stand_in: Quadratic | None = None  # a Gaussian factor close to all the data, with the `powers`
    coupling: Coupling | None = None  # what the factors gain with the family's parameters
    has_long_tail: bool = False  # whether chains found one, though the prior's tails are light
    aim: float = AIMED_ERROR  # for the standard error of an interval's limit

    @property
    def needs_leaps(self) -> bool:
        return self.has_long_tail or self.posterior.prior.heavy_tailed is not None

    @property
    def work(self) -> float:
        return work_of_a_point(self.posterior, 0 if self.rows is None else len(self.rows))

    @cached_property
    def signs(self) -> Array:
        """The side to which each z leans. Draws follow it, so negating a column changes none."""
        size = self.posterior.prior.size
        if size > _SIGNED:
            return np.ones((1, 1))
        nodes = np.full(2 * size, self.posterior.weights.argmax())
        sides = self.posterior.unwhiten(nodes, 2 * np.hstack([np.eye(size), -np.eye(size)]))
        above, below = np.split(self.log_density(nodes, sides), 2)
        return floats(np.where(above < below, -1.0, 1.0)[:, None])

    @cached_property
    def log_volumes(self) -> Array:
        """log |R_k|."""
        log_dets = map(self.posterior.covariances.log_det, range(len(self.posterior.weights)))
        return floats(list(log_dets)) / 2

    def rescaled(
        self, w: Array, nodes: Indices, others: Indices, every: Mask
    ) -> tuple[Array, Array]:
        """Coefficients stretched as their prior is between the nodes, and the log Jacobian in z.

        In the columns `every`, those whose prior is fixed are stretched alike.
        """
        prior, logs = self.posterior.prior, np.log(self._prior[0] + np.finfo(float).tiny) / 2
        stretches = logs.take(nodes, axis=1) - logs.take(others, axis=1)
        fixed = np.ptp(logs, axis=1) == 0
        stretches[fixed] = every * stretches.sum(axis=0) / max((~fixed).sum(), 1)
        gaps, _ = self.gaps_and_pulls(nodes, w)
        moved = prior.layout.move_coefficients(
            gaps * np.exp(stretches) + prior.mean[:, None], self.posterior.layout.shift
        )
        return moved, stretches.sum(axis=0) + self.log_volumes[nodes] - self.log_volumes[others]

    def dilated(self, w: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Multiply one coefficient of each column by a random factor, and give its log.

        Only such leaps reach a long tail that the data leave open: that of a Cauchy prior, or that
        in which some rows have no extra zeros.
        """
        posterior, prior, count = self.posterior, self.posterior.prior, w.shape[1]
        if term := prior.heavy_tailed:
            places, sds = term.at, term.sd
        else:
            places = np.flatnonzero(prior.where(lambda term: not term.latent))
            sds = np.minimum(prior.sd_at(prior.start)[places], 1e100)
        loose = posterior.variance[places] / sds**2
        at = random.choice(places, count, p=loose / loose.sum())
        logs = floats(random.normal(0, 1.5, count))
        moves = np.zeros(w.shape)
        moves[at, np.arange(count)] = np.expm1(logs) * (
            w[at, np.arange(count)] - posterior.prior.mean[at]
        )
        # A rare level moves alone if the intercept at zero stays.
        at_zero = replace(posterior.layout, shift=np.zeros(len(posterior.layout.shift)))
        return w + at_zero.move_coefficients(moves, posterior.layout.shift), logs

    @cached_property
    def _of_nodes(self) -> Array:
        """All of the log density that does not depend on z."""
        posterior, nodes = self.posterior, self.posterior.nodes
        prior = posterior.prior
        total = self.constants + nodes.log_cells + prior.log_hyperprior(nodes.points)
        total += sum(term.log_normaliser(prior.named(nodes.points)) for term in prior.terms)
        total += self.log_volumes
        if (rows := self.rows) is not None:
            values, which = np.unique(posterior.parameters, axis=0, return_inverse=True)
            sums = [rows.repeats @ self.family.at(logs).constant(rows.outcomes) for logs in values]
            total += np.array(sums)[which]
        return floats(total)

    @cached_property
    def _prior(self) -> tuple[Array, Array, Indices, sparse.csr_array]:
        """The prior precision at each node: its diagonal, its other entries, their columns and
        rows.
        """
        prior, points = self.posterior.prior, self.posterior.nodes.points
        entries = (np.atleast_2d(term.entries(prior.named(points))) for term in prior.terms)
        by_node = np.hstack([np.broadcast_to(e, (len(points), e.shape[1])) for e in entries]).T
        rows, columns = np.hstack([term.pattern for term in prior.terms])
        off, diagonal = rows != columns, np.zeros((prior.size, len(points)))
        diagonal[rows[~off]] = by_node[~off]
        places = (rows[off], np.arange(off.sum()))
        summing = sparse.csr_array((np.ones(off.sum()), places), (prior.size, off.sum()))
        return diagonal, by_node[off], columns[off], summing

    def gaps_and_pulls(self, nodes: Indices, w: Array) -> tuple[Array, Array]:
        """The coefficients less the prior's mean, and its precision times that."""
        prior, (diagonal, entries, columns, summing) = self.posterior.prior, self._prior
        gaps = self.posterior.layout.move_coefficients(w, prior.layout.shift)
        gaps -= prior.mean[:, None]
        pulls = gaps * (diagonal if diagonal.shape[1] == 1 else diagonal.take(nodes, axis=1))
        if len(columns):
            pulls += summing @ (entries.take(nodes, axis=1) * gaps[columns])
        return gaps, pulls

    def _tails(self, nodes: Indices, gaps: Array) -> Array:
        prior = self.posterior.prior
        assert prior.heavy_tailed
        return prior.heavy_tailed.log_ratios(gaps, prior.named(self.posterior.nodes.points[nodes]))

    def _parts(self, nodes: Indices) -> list[tuple[slice, Family]]:
        assert self.rows is not None
        parts = slices(len(nodes), max(_CACHED_ELEMENTS // len(self.rows), 16))
        return [(part, self.family.at(self.posterior.parameters[nodes[part]])) for part in parts]

    def _log_factors(self, w: Array) -> Array:
        return np.array([factor.values(w) for factor in self.factors])

    def log_density(self, nodes: Indices, w: Array) -> Array:
        """log p(y, z, k), for a column of coefficients at each node."""
        total, prior = self.with_slab(nodes, w), self.posterior.prior
        if term := prior.heavy_tailed:
            total += self._tails(nodes, self.gaps_and_pulls(nodes, w)[0][term.at]).sum(axis=0)
        return floats(np.where(total < np.inf, total, -np.inf))

    def with_slab(self, nodes: Indices, w: Array) -> Array:
        """The log density, where any heavy-tailed prior is replaced by its Gaussian slab."""
        layout, (gaps, pulls) = self.posterior.layout, self.gaps_and_pulls(nodes, w)
        total = self._of_nodes[nodes] - np.einsum("is,is->s", gaps, pulls) / 2
        if self.factors:
            total += self.powers[nodes] * log_sum_exp(self._log_factors(w), 0)
        if self.coupling:
            total += self.coupling.values(self.posterior.parameters[nodes], w)
        if (rows := self.rows) is not None:

            def of_part(pair: tuple[slice, Family]) -> Array:
                a = layout.predictor(rows, np.ascontiguousarray(w[:, pair[0]]))
                with np.errstate(all="ignore"):
                    return floats(rows.repeats.dot(pair[1].kernel(a, rows.outcomes[:, None])))

            parts = self._parts(nodes)
            each = (in_order if len(parts) > _THREADED_PARTS else map)(of_part, parts)
            total += np.concatenate(list(each))
        return floats(total + self._share_of_mode(nodes, w))

    def _share_of_mode(self, nodes: Indices, w: Array) -> Array | float:
        """Each mode has nodes of its own, so they share the density out, by nearness, in logs."""
        posterior, modes = self.posterior, self.posterior.modes
        if modes is None:
            return 0.0
        tops = [(posterior.weights * (modes == mode)).argmax() for mode in range(modes.max() + 1)]
        centres, variances = posterior.means[tops, :, None], posterior.diagonals[tops, :, None]
        logs = -((w - centres) ** 2 / variances + np.log(variances)).sum(axis=1) / 2
        return floats(logs[modes[nodes], np.arange(len(nodes))] - log_sum_exp(logs, 0))

    def gradient(self, nodes: Indices, w: Array) -> Array:
        """Return ∇_w log p(y, w | θ), for a column of coefficients at each node."""
        prior, layout = self.posterior.prior, self.posterior.layout
        gaps, pulls = self.gaps_and_pulls(nodes, w)
        if term := prior.heavy_tailed:
            pulls[term.at] = term.pulls(gaps[term.at])
        gradient = -prior.layout.move_features(pulls, layout.shift)
        if self.factors:
            shares = softmax(self._log_factors(w), 0) if len(self.factors) > 1 else [1.0]
            for share, factor in zip(shares, self.factors, strict=True):
                gradient += self.powers[nodes] * share * factor.gradients(w)
        if self.coupling:
            gradient += self.coupling.gradients(self.posterior.parameters[nodes], w)
        if (rows := self.rows) is not None:
            for part, family in self._parts(nodes):
                a = layout.predictor(rows, np.ascontiguousarray(w[:, part]))
                slopes = rows.weigh(family.gradient(a, rows.outcomes[:, None]))
                gradient[:, part] += layout.design(rows).transposed_times(slopes)
        return gradient
