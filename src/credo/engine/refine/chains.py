"""Many short Hamiltonian chains, run as the columns of one matrix.

The Gaussian part of the motion is a rotation, so only what the Gaussians miss limits the step
(Shahbaba et al., 2014). Between trajectories, each chain tries another node of the hyperparameters.
With few coefficients, it also tries the jumps of `jumps.py`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from credo.arrays import Array, Indices, dense, floats
from credo.engine.factors.errors import ACCEPTED, PROMISED
from credo.engine.refine import level_moves
from credo.engine.refine.gibbs import GibbsChains
from credo.engine.refine.jumps import Jumps
from credo.engine.refine.sample import Sample, monte_carlo_error, reweighted
from credo.engine.refine.target import Target
from credo.linalg.factorisation import Schur
from credo.posterior.covariances import Factorised
from credo.posterior.draws import FOR_ROWS
from credo.posterior.posterior import Posterior
from credo.progress import Progress
from credo.threads import in_order

LEAST = 100_000  # evaluations of the density or its gradient
# Two teams of chains adapt apart, so that their agreement is a test. The steps of each stage of the
# warm-up follow.
_TEAMS, _WARM_UP = 2, (8, 10, 12)
# The acceptance rate aimed at, as in Stan; a path's length, near the quarter turn that makes a
# Gaussian's draws independent; and its most steps.
_ACCEPTANCE, _TURN, _MOST_STEPS = 0.8, 1.5, 24
# The coefficients up to which a full metric is learned, the work below which more draws are cheap,
# and the sds at which a draw is clipped for that learning.
_FULL_COVARIANCE, _SMALL, _WILD = 40, 200, 5.0
# The moves of θ in each step, and the most steps between kept draws.
_RESCALINGS, _LONGEST_STRIDE = 3, 16
# The nodes up to which a chain may leap among them, and the levels from which their effects pin θ
# down.
_FEW_NODES, _MANY_LEVELS = 200, 100
# The shares of jumps that are taken, below which they do not pay, and from which they do most of
# the work; the steps then between Hamiltonian moves; and the most jumps that a step offers.
_POOR_JUMPS, _GOOD_JUMPS, _STEPS_A_MOVE, _MOST_JUMPS = 0.05, 0.25, 4, 8
_MOST_ELEMENTS, _MOST_DRAWS = 2**20, 2**17  # limits on the draws that are held while the chains run
_STUCK = 0.4  # an error which says that a few chains have found a tail that the others have not
_HOPELESS = 0.06  # an error that the whole budget of a check would leave
# Under heavy tails, even independent draws leave a larger error, as only so many are kept.
_NEAR_FLOOR = 1.6
_GATHERED = 48  # coefficients. Past this, a product for each node beats a copy for each chain
_LONG, _ENOUGH_IF_LONG = 1e8, 0.04  # after about a second's work, a larger error will do


def _dense_size(posterior: Posterior) -> int:
    """Chains hold a sparse factor's root as a dense matrix."""
    return posterior.prior.size if posterior.layout.is_sparse else posterior.prior.dense_size


def root_elements(posterior: Posterior) -> int:
    """The memory that the chains' matrices take."""
    if posterior.prior.is_peaked:
        return (len(posterior.weights) + 128) * _TEAMS * posterior.prior.size**2
    size, dense_size = posterior.prior.size, _dense_size(posterior)
    return max(2 * len(posterior.weights), 256 * (dense_size < size)) * size * dense_size


@dataclass(frozen=True, eq=False)
class _Roots:
    """A stack of R_k, in the form of `Schur.unwhiten`. The methods take a column for each."""

    head: Array
    blocks: Array | None = None
    coupling: Array | None = None
    nodes: Indices | None = None  # each column's, if the stack is by node

    @staticmethod
    def of(posterior: Posterior) -> "_Roots":
        covariances, eye = posterior.covariances, np.eye(_dense_size(posterior))
        if len(eye) == posterior.prior.size:
            return _Roots(
                np.array([covariances.unwhiten(k, eye) for k in range(len(posterior.weights))])
            )
        assert isinstance(covariances, Factorised)
        each = [f for f in covariances.factorisations if isinstance(f, Schur)]
        parts = ((f.complement.root, f.block_roots, dense(f.coupling).T) for f in each)
        return _Roots(*map(np.array, zip(*parts, strict=True)))

    def __getitem__(self, nodes: Indices) -> "_Roots":
        if len(self.head) == 1 and self.blocks is None:
            return self
        if self.blocks is None and self.head.shape[1] > _GATHERED:
            return _Roots(self.head, nodes=nodes)
        if self.blocks is None or self.coupling is None:
            return _Roots(self.head[nodes])
        return _Roots(self.head[nodes], self.blocks[nodes], self.coupling[nodes])

    def _each(self, matrices: Array, columns: Array) -> Array:
        if self.nodes is not None:
            products = np.empty(columns.shape)
            for node in np.unique(self.nodes):
                products[:, self.nodes == node] = matrices[node] @ columns[:, self.nodes == node]
            return products
        if len(matrices) == 1:
            return floats(matrices[0] @ columns)
        return floats((matrices @ np.ascontiguousarray(columns.T)[..., None])[..., 0].T)

    @staticmethod
    def _by_level(blocks: Array, columns: Array) -> Array:
        levels = columns.reshape(-1, blocks.shape[-1], columns.shape[1])
        return floats(np.einsum("clab,lbc->lac", blocks, levels).reshape(columns.shape))

    def times(self, white: Array) -> Array:
        top = self._each(self.head, white[: self.head.shape[1]])
        if self.blocks is None or self.coupling is None:
            return top
        own = self._by_level(self.blocks, white[len(top) :])
        return np.concatenate([top, own - self._each(self.coupling.mT, top)])

    @cached_property
    def inverted(self) -> "_Roots":
        blocks = None if self.blocks is None else floats(np.linalg.inv(self.blocks))
        return _Roots(floats(np.linalg.inv(self.head)), blocks, self.coupling)

    def solve(self, nodes: Indices, gaps: Array) -> Array:
        inverted, (head, tail) = self.inverted[nodes], np.split(gaps, [self.head.shape[1]])
        top = inverted._each(inverted.head, head)
        if inverted.blocks is None or inverted.coupling is None:
            return top
        own = self._by_level(inverted.blocks, tail + self._each(inverted.coupling.mT, head))
        return np.concatenate([top, own])

    def transposed_times(self, gradient: Array) -> Array:
        if self.blocks is None or self.coupling is None:
            return self._each(self.head.mT, gradient)
        head, tail = np.split(gradient, [self.head.shape[1]])
        top = self._each(self.head.mT, head - self._each(self.coupling, tail))
        return np.concatenate([top, self._by_level(self.blocks.mT, tail)])


def _nearness(posterior: Posterior) -> Array | None:
    """Between each pair of nodes, if they are few."""
    points, weights = posterior.nodes.points, posterior.weights
    if not 2 < len(points) <= _FEW_NODES:
        return None
    units = points / (np.sqrt(weights @ (points - weights @ points) ** 2) + 1e-12)
    squares = ((units[:, None] - units) ** 2).sum(axis=2) + np.diag(np.full(len(points), np.inf))
    return floats(np.exp(-squares / squares.min(axis=1, keepdims=True)) + 1e-9)


class _Team:
    """Chains that adapt together. Their state u is standardised again: z = centre + spread u."""

    def __init__(
        self,
        target: Target,
        roots: _Roots,
        count: int,
        random: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.target, self.roots, self.random, self.progress = target, roots, random, progress
        size, self.offered = target.posterior.prior.size, target.posterior.weights
        self.centre, self.near = np.zeros((size, 1)), _nearness(target.posterior)
        self.spread = np.eye(size) if size <= _FULL_COVARIANCE else np.ones((size, 1))
        self.nodes, self.u = (
            self._offers(count),
            0.7 * target.signs * random.standard_normal((size, count)),
        )
        self.step_sizes, self.evaluations = np.full(len(self.offered), 0.4), 0
        widths = np.log(target.posterior.diagonals).mean(axis=1)
        widths -= self.offered @ widths
        self.widths = np.clip(widths / np.sqrt(self.offered @ widths**2 + 0.01), -4, 4)
        self.w, self.log_density = self._at(self.nodes, self.u)
        self.jumps: Jumps | None = None
        self.jump_rate, self.steps = 0.0, 0

    def _offers(self, count: int) -> Indices:
        return np.cumsum(self.offered)[:-1].searchsorted(self.random.random(count))

    def _spread(self, u: Array, transposed: bool = False) -> Array:
        if self.spread.shape[1] == 1:
            return self.spread * u
        return (self.spread.T if transposed else self.spread) @ u

    def _at(self, nodes: Indices, u: Array) -> tuple[Array, Array]:
        w = self.target.posterior.means.T[:, nodes] + self.roots[nodes].times(
            self.centre + self._spread(u)
        )
        self.evaluations += len(nodes)
        return w, self.target.log_density(nodes, w)

    def _accept(self, nodes: Indices, u: Array, log_ratio: Array) -> Array:
        """Metropolis's rule. Returns each chain's chance."""
        w, log_density = self._at(nodes, u)
        chances = np.nan_to_num(np.exp(np.minimum(log_density - self.log_density + log_ratio, 0)))
        taken = self.random.random(len(chances)) < chances
        self.nodes, self.u = np.where(taken, nodes, self.nodes), np.where(taken, u, self.u)
        self.w, self.log_density = (
            np.where(taken, w, self.w),
            np.where(taken, log_density, self.log_density),
        )
        return floats(chances)

    def _move(self) -> Array:
        nodes, count, roots = self.nodes, len(self.nodes), self.roots[self.nodes]
        means = self.target.posterior.means.T[:, nodes]

        def force(u: Array) -> Array:
            gradient = self.target.gradient(
                nodes, means + roots.times(self.centre + self._spread(u))
            )
            return self._spread(roots.transposed_times(gradient), True) + u

        # Short steps now and then free a chain that stands against a steep wall.
        sizes = self.step_sizes[nodes] * np.minimum(1.35 * self.random.random(count) ** 0.35, 1.2)
        steps, cos, sin = (
            int(min(np.ceil(_TURN / np.median(self.step_sizes[nodes])), _MOST_STEPS)),
            np.cos(sizes / 2),
            np.sin(sizes / 2),
        )
        u, momentum = self.u, self.target.signs * self.random.standard_normal(self.u.shape)
        before = (momentum**2).sum(axis=0)
        for _ in range(steps):
            u, momentum = cos * u + sin * momentum, cos * momentum - sin * u
            momentum += sizes * force(u)
            u, momentum = cos * u + sin * momentum, cos * momentum - sin * u
        self.evaluations += steps * count
        chances = self._accept(nodes, u, (before - (momentum**2).sum(axis=0)) / 2)
        if len(self.offered) > 1:
            self._change_nodes()
        for _ in range(3 if self.target.needs_leaps else 0):
            self._leap(self.nodes, *self.target.dilated(self.w, self.random))
        if level_moves.are_needed(self.target):
            w = level_moves.moved(self.target, self.nodes, self.w, self.random)
            self.u = self._state_of(self.nodes, w)
            self.w, self.log_density = self._at(self.nodes, self.u)
        return chances

    def _other_nodes(self, nearby: bool) -> tuple[Indices, Array]:
        """A node for each chain to try, and the log of the chance back over the chance there."""
        if self.near is None or not nearby:
            offers = self._offers(len(self.nodes))
            return offers, np.log(self.offered[self.nodes] / self.offered[offers])
        chances = self.near * np.sqrt(self.offered)
        chances /= chances.sum(axis=1, keepdims=True)
        reached = chances.cumsum(axis=1)[self.nodes, :-1] < self.random.random((len(self.nodes), 1))
        offers = reached.sum(axis=1)
        return offers, np.log(chances[offers, self.nodes] / chances[self.nodes, offers])

    def _change_nodes(self) -> None:
        """Once with z held, and once with the coefficients held in units of their prior's sds.

        The second crosses where the data only bound the coefficients, as under separation. With
        many levels, a large sd is left most easily with the effects themselves held.
        """
        posterior = self.target.posterior
        tied = posterior.prior.size - _dense_size(posterior) >= _MANY_LEVELS  # it can only step
        offers, log_ratio = self._other_nodes(tied)
        self._accept(offers, self.u, log_ratio)
        for _ in range(1 if tied else _RESCALINGS):
            offers, log_ratio = self._other_nodes(True)
            every = self.random.random(len(offers)) < 0.5
            w, log_jacobian = self.target.rescaled(self.w, self.nodes, offers, every)
            self._leap(offers, w, log_jacobian + log_ratio)
        # Two scattered nodes may be near only each other, so far ones are offered too.
        for nearby in (True, False) if self.near is not None and tied else ():
            (offers, log_ratio), volumes = self._other_nodes(nearby), self.target.log_volumes
            self._leap(offers, self.w, volumes[self.nodes] - volumes[offers] + log_ratio)

    def _leap(self, nodes: Indices, w: Array, log_ratio: Array) -> None:
        self._accept(nodes, self._state_of(nodes, w), log_ratio)

    def _state_of(self, nodes: Indices, w: Array) -> Array:
        white = self.roots.solve(nodes, w - self.target.posterior.means.T[:, nodes])
        return self._unspread(white - self.centre)

    def _unspread(self, white: Array) -> Array:
        return (
            white / self.spread
            if self.spread.shape[1] == 1
            else floats(np.linalg.inv(self.spread) @ white)
        )

    def _standardise(self, visited: Array, nodes: Indices) -> None:
        size, count = len(visited), visited.shape[1] / 3
        visited = np.clip(visited, -_WILD, _WILD)  # a Cauchy tail would swamp the moments
        mean, white = visited.mean(axis=1, keepdims=True), self._spread(self.u)
        move = self._spread(mean)
        if self.spread.shape[1] == 1:
            self.spread = self.spread * np.sqrt(
                (count * visited.var(axis=1, keepdims=True) + 100) / (count + 100)
            )
        else:
            trust = count / (count + size**2 / 2)
            self.spread = self.spread @ np.linalg.cholesky(
                trust * np.cov(visited) + (1 - trust) * np.eye(size)
            )
        self.u, self.centre = self._unspread(white - move), self.centre + move
        seen = np.bincount(nodes, minlength=len(self.offered)) / len(nodes)
        self.offered = reweighted(self.offered, 0.7 * seen + 0.3 * self.offered, count / 20)

    def _adapt_steps(self, nodes: Indices, chances: Array) -> None:
        """Where the prior is wide, the data's limits are sharp beside it, and need shorter steps.

        So the chance of acceptance is fitted as a line in each node's width.
        """
        gaps = self.widths - self.widths[nodes].mean()
        slope = gaps[nodes] @ chances / (gaps[nodes] @ gaps[nodes] + len(nodes) / 2)
        fitted = np.clip(chances.mean() + slope * gaps, 0, 1)
        self.step_sizes = np.minimum(self.step_sizes * np.exp(1.5 * (fitted - _ACCEPTANCE)), 0.8)

    def warm_up(self) -> None:
        for stage, length in enumerate(_WARM_UP):
            visited, nodes, freedom = [], [], np.zeros(len(self.nodes))
            for _ in range(length):
                self.progress.report(f"warming up, stage {stage + 1} of {len(_WARM_UP)},")
                before = self.nodes
                freedom += (chances := self._move())
                self._adapt_steps(before, chances)
                visited.append(self.u)
                nodes.append(self.nodes)
            if stage == len(_WARM_UP) - 1:
                break
            # A chain that began behind a wall may never leave, so it joins one that moves.
            moving = np.flatnonzero(freedom >= min(0.5, freedom.max()))
            twins = np.resize(moving, len(freedom))
            twins[moving] = moving
            for name in ("nodes", "u", "w", "log_density"):
                setattr(self, name, getattr(self, name)[..., twins])
            self._standardise(
                np.hstack([u[:, moving] for u in visited[3:]]),
                np.hstack([k[moving] for k in nodes[3:]]),
            )
        if len(self.u) <= _FULL_COVARIANCE:
            self.jumps = Jumps(len(self.u), self.offered)
            for state in zip(nodes, visited, strict=True):
                self.jumps.record(*state)

    def _jump(self, jumps: Jumps, times: int) -> float:
        """Offer each chain so many jumps in turn, and return the share that were taken."""
        count, here = len(self.nodes), jumps.log_density(self.nodes, self.u)
        nodes, u = jumps.draw(times * count, self.random)
        (w, true), offered = self._at(nodes, u), jumps.log_density(nodes, u)
        nodes, true = np.append(self.nodes, nodes), np.append(self.log_density, true)
        u, w = np.hstack([self.u, u]), np.hstack([self.w, w])
        log_weights, at, taken = true - np.append(here, offered), np.arange(count), 0
        for offers in np.arange(count, len(nodes)).reshape(times, count):
            is_taken = log_weights[offers] - log_weights[at] > -self.random.exponential(size=count)
            at, taken = np.where(is_taken, offers, at), taken + is_taken.sum()
        self.nodes, self.u, self.w, self.log_density = nodes[at], u[:, at], w[:, at], true[at]
        return float(taken / (times * count))

    def step(self) -> tuple[Indices, Array]:
        """Move each chain, and return their nodes and their coefficients, a column each."""
        self.steps += 1
        if (jumps := self.jumps) and jumps.learn():
            self.jump_rate = self._jump(jumps, 2)
        if self.jump_rate < _GOOD_JUMPS or self.steps % _STEPS_A_MOVE == 0:
            self._move()
        if jumps and self.jump_rate > _POOR_JUMPS:
            self._jump(jumps, min(int(1.5 / self.jump_rate) + 1, _MOST_JUMPS))
        if jumps:
            jumps.record(self.nodes, self.u)
        return self.nodes, self.w


def _teams(
    target: Target, count: int, random: np.random.Generator, progress: Progress
) -> list[_Team | GibbsChains]:
    if target.posterior.prior.is_peaked:
        return [GibbsChains(target, count, own, progress) for own in random.spawn(_TEAMS)]
    roots = _Roots.of(target.posterior)
    return [_Team(target, roots, count, own, progress) for own in random.spawn(_TEAMS)]


def chain_draws(
    target: Target,
    directions: Array,
    most: float,
    kept: int,
    random: np.random.Generator,
    progress: Progress,
) -> Sample:
    """Run until the error is small, or until about `most` evaluations are spent."""
    posterior = target.posterior
    size, count = (
        posterior.prior.size,
        int(2 ** np.clip(np.round(np.log2(1.2e5 / target.work)), 5, 8)),
    )
    teams = _teams(target, count, random, progress)
    longest, stride = max(kept, min(_MOST_ELEMENTS // size, _MOST_DRAWS)) // (_TEAMS * count), 1
    nodes, w = np.zeros((_TEAMS * count, 0), np.intp), np.zeros((size, _TEAMS * count, 0))
    more = max(kept // 4, FOR_ROWS) // (_TEAMS * count) * (1 + (target.work < _SMALL))

    last = np.inf  # the error before the draws were last thinned

    def advance(team: _Team | GibbsChains) -> tuple[Indices, Array]:
        """Nodes and coefficients, with last axes of chains and of times."""
        with np.errstate(all="ignore"):
            if not nodes.size:
                team.warm_up()
            states = []
            for done in range(more):
                progress.report(f"{done / more:.0%} of a round of draws")
                states.append([team.step() for _ in range(stride)][-1])
        return np.stack([s[0] for s in states], -1), np.stack([s[1] for s in states], -1)

    while True:
        spent = sum(team.evaluations for team in teams)
        # On a small model the threads would only wait for the interpreter.
        new = list(in_order(advance, teams) if target.work > _SMALL else map(advance, teams))
        nodes = np.hstack([nodes, np.vstack([part[0] for part in new])])
        w = np.concatenate([w, np.concatenate([part[1] for part in new], axis=1)], axis=2)
        weights = np.full(nodes.shape, 1 / nodes.size)
        # In a long, flat tail no number of draws would place a limit, but its chance is still
        # known.
        by_mass, flat = target.has_long_tail, w.reshape(size, -1)
        error = monte_carlo_error(
            posterior, directions, nodes.ravel(), flat, weights, slice(None), by_mass
        )
        if error > _STUCK and most == np.inf and not target.needs_leaps:
            leaping = replace(target, has_long_tail=True)
            return chain_draws(leaping, directions, most, kept, random, progress)
        total, length = sum(team.evaluations for team in teams), nodes.shape[1]
        affordable = (most - total) / (total - spent) * more
        aim = max(target.aim, _ENOUGH_IF_LONG * (total * (target.work + _SMALL) >= _LONG))
        if by_mass:
            aim = ACCEPTED
        elif aim == _ENOUGH_IF_LONG < error:
            mixed = random.permutation(nodes.size)
            shuffled = nodes.ravel()[mixed], w.reshape(size, -1)[:, mixed]
            floor = monte_carlo_error(posterior, directions, *shuffled, weights, slice(None))
            most_error = ACCEPTED if most == np.inf else PROMISED / 2  # a check must be surer
            aim = float(np.clip(_NEAR_FLOOR * floor * np.sqrt(length / longest), aim, most_error))
        reachable = min(2 * _LONGEST_STRIDE * longest / stride, length + affordable)
        hopeless = error * np.sqrt(length / reachable) > (_HOPELESS if most < np.inf else ACCEPTED)
        if (
            error <= aim
            or hopeless
            or stride > _LONGEST_STRIDE
            or affordable < length / 8
            or (length >= longest and 0.9 * last < error < PROMISED)
        ):
            break
        last = error if length >= longest else last
        wanted = min(length * max(1.1 * (error / aim) ** 2 - 1, 0.2), length, affordable)
        if length >= longest:
            nodes, w, stride, wanted = nodes[:, 1::2], w[..., 1::2], 2 * stride, wanted / 2
        more = int(np.ceil(min(wanted, longest - nodes.shape[1])))
    if error > PROMISED and posterior.prior.is_peaked:
        # A slope that is nearly always zero has such a tail too, where it is not zero.
        by_mass, flat = True, w.reshape(size, -1)
        error = monte_carlo_error(
            posterior, directions, nodes.ravel(), flat, weights, slice(None), by_mass
        )
    seen = np.bincount(nodes.ravel(), minlength=len(posterior.weights)) / nodes.size
    return Sample(
        nodes.ravel(),
        w.reshape(size, -1),
        reweighted(posterior.weights, seen, nodes.size / 4),
        error,
        by_mass=by_mass,
    )
