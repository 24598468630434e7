"""One posterior from fits to several completed copies of a table.

It is the equal mixture of the copies' posteriors. A finite number of copies leaves their mean
uncertain, so they are moved a little apart, until the variance is that of Rubin's (1987) rules.
Each copy keeps only a few of its components, and together those cover the hyperparameters.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Indices, Mask, dense, floats
from credo.engine.sandwich.robustness import Widening
from credo.errors import CredoError
from credo.families.strata import Baselines
from credo.fitted import Model, Pooling
from credo.linalg.factorisation import Factorisation
from credo.posterior.covariances import Factorised, converted
from credo.posterior.draws import Draws
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.posterior.skewness import Skewness
from credo.questions.predict import coefficients
from credo.rows.moments import Moments

# What all copies keep together. Each of these leaves an error of about 0.02 sd in an interval.
_COMPONENTS, _DRAWS, _CLOUD = 128, 16_384, 8192
_GOLDEN = (5**0.5 - 1) / 2  # its multiples lie evenly between 0 and 1, however many there are
_TOLD_SHARE = 1 / 3  # of the copies. A cause of widening that fewer show changes little
_BY_CHANCE = 1e-3  # that different rows agree so well, below which they are taken for copies
_TELLING_COPIES = 8  # whose variances serve to judge the simulation error


def _share(total: int, copies: int) -> int:
    """Return the power of two that each copy must keep for them to have at least this total."""
    return 1 << (-(-total // copies) - 1).bit_length()


class _Part(NamedTuple):
    """What is kept of one copy's posterior. The first four have an entry for each component."""

    points: Array
    means: Array
    factorisations: list[Factorisation]
    draws: Array | None  # components x coefficients x draws, if it was refined
    shapes: Array | None  # as in `Skewness`, of one component
    cloud: Array
    mean: Array
    baselines: Baselines | None

    def trimmed(self, copies: int) -> "_Part":
        count = min(_share(_COMPONENTS, copies), len(self.points))
        each = -(-_DRAWS // (copies * count))
        return self._replace(
            points=self.points[:count],
            means=self.means[:count].copy(),
            factorisations=self.factorisations[:count],
            draws=None if self.draws is None else self.draws[:count, :, :each].copy(),
            cloud=self.cloud[: _share(_CLOUD, copies)].copy(),
        )


def _evenly(nodes: Nodes, count: int, copy: int) -> Indices:
    """Return components of which the first 2, 4, 8 and so on are each a stratified sample."""
    order = np.lexsort(nodes.points.T) if nodes.points.size else np.arange(len(nodes.weights))
    bits = np.arange(count.bit_length())
    shares = (0.5 + copy * _GOLDEN + (np.c_[:count] >> bits & 1) @ 0.5 ** (bits + 1)) % 1
    return np.asarray(order[np.cumsum(nodes.weights[order])[:-1].searchsorted(shares)])


def _conversion(first: Model, other: Model) -> Array:
    """Return the matrix that turns the other's common coefficients into those of the first."""
    ours, theirs = first.posteriors[0], other.posteriors[0]
    size, layout = ours.prior.dense_size, ours.layout
    if first.spec.as_written is other.spec.as_written or first.spec.as_written is None:
        return theirs.layout.move_coefficients(np.eye(size), layout.shift)
    zeros = np.zeros(len(layout.shift))
    found = theirs.layout.move_coefficients(np.eye(size), zeros)
    centring = np.linalg.solve(dense(first.spec.as_written), dense(other.spec.as_written))
    for predictor in range(layout.predictors):
        places = first.spec.fitted_places[: len(centring)] + predictor * layout.width
        found[places] = centring @ found[places]
    if ours.baselines and not np.allclose(centring, np.eye(len(centring))):
        raise CredoError(
            "These Cox fits have interactions or powers of an imputed column, and their baseline "
            "hazards cannot be pooled. Compute those terms as columns, or use missing='impute'."
        )
    return replace(layout, shift=zeros).move_coefficients(found, layout.shift)


def _part(posterior: Posterior, conversion: Array, shift: Array, copy: int, copies: int) -> _Part:
    nodes, size, random = posterior.nodes, len(conversion), np.random.default_rng(copy)
    chosen = _evenly(nodes, _share(_COMPONENTS, copies) if len(nodes.weights) > 1 else 1, copy)

    def moved(values: Array) -> Array:
        return np.concatenate([conversion @ values[:size], values[size:]])

    draws, shapes, baselines = None, None, posterior.baselines
    if stored := posterior.draws:
        each = -(-_DRAWS // (copies * len(chosen)))
        places = [np.flatnonzero(stored.components == at) for at in chosen]
        places = [own if len(own) else np.arange(len(stored.components)) for own in places]
        picked = (stored.values[:, np.resize(random.permutation(own), each)] for own in places)
        draws = np.array([moved(own) for own in picked])
    elif skewness := posterior.skewness:
        shapes = skewness.shapes[skewness.nearest[chosen[0]]].copy()
    if baselines:  # as functions of the slopes, with the columns measured from the first's shift
        rises = baselines.rises * np.exp(baselines.centres @ baselines.slopes)
        centres = baselines.centres + posterior.layout.shift - shift
        baselines = Baselines(rises, baselines.shapes, centres, 0 * baselines.slopes)
    count = _share(_CLOUD, copies)
    cloud = nodes.spread(_evenly(nodes, count, copy), random.random((count, nodes.points.shape[1])))
    cloud = cloud if nodes.sds is None else random.normal(cloud, nodes.sds)
    factorisations = converted(posterior.covariances, chosen, conversion)
    means, mean = moved(posterior.means[chosen].T).T, moved(posterior.mean)
    return _Part(nodes.points[chosen], means, factorisations, draws, shapes, cloud, mean, baselines)


def _baselines(parts: Sequence[Baselines], slopes: Array) -> Baselines:
    centres = np.mean([own.centres for own in parts], axis=0)
    logs = np.mean([np.log(own.rises) for own in parts], axis=0) - centres @ slopes
    return Baselines(np.exp(logs), parts[0].shapes, centres, slopes)


def _mixed(first: Posterior, parts: Sequence[_Part]) -> Posterior:
    copies, parts = len(parts), [own.trimmed(len(parts)) for own in parts]
    owners = np.repeat(np.arange(copies), counts := [len(own.points) for own in parts])
    mean = (centres := np.array([own.mean for own in parts])).mean(axis=0)
    moves = ((centres - mean) * (np.sqrt((copies + 1) / (copies - 1)) - 1))[owners]
    cloud = np.vstack([own.cloud for own in parts])
    is_read = cloud.size and first.degrees_of_freedom == np.inf
    points, weights = (
        np.vstack([own.points for own in parts]),
        1 / (copies * floats(counts))[owners],
    )
    found = replace(
        first.gaussian,
        nodes=Nodes(points, weights, np.zeros(len(owners)), cloud=cloud if is_read else None),
        means=np.vstack([own.means for own in parts]) + moves,
        covariances=Factorised(tuple(each for own in parts for each in own.factorisations)),
        log_evidence=0.0,
        modes=None,
        mixture_weights=None,
        findings=(),
    )
    if first.baselines:
        found = replace(
            found, baselines=_baselines([p.baselines for p in parts if p.baselines], mean)
        )
    if any(own.draws is not None for own in parts):
        return _with_draws(found, parts, moves)
    if all(own.shapes is not None for own in parts):
        shapes = floats([own.shapes for own in parts])
        return replace(found, skewness=Skewness(np.cumsum(counts) - counts, owners, shapes))
    # A sample of components misses the mean by a little, and that is known exactly.
    return replace(found, means=found.means + mean - found.mean)


def _with_draws(found: Posterior, parts: Sequence[_Part], moves: Array) -> Posterior:
    """A copy that needed no refining gets draws from its Gaussians."""
    random, values, components = np.random.default_rng(0), [], list[Indices]()
    start, each = 0, -(-_DRAWS // len(parts))
    for own in parts:
        count = len(own.points)
        components.append(at := start + np.arange(each) % count)
        if own.draws is None:
            values.append(found.unwhiten(at, random.standard_normal((len(own.mean), each))))
        else:
            columns = np.arange(each) // count % own.draws.shape[2]
            values.append((own.draws[at - start, :, columns] + moves[at]).T)
        gaps = values[-1] - values[-1].mean(axis=1, keepdims=True)
        values[-1], start = gaps + (own.mean + moves[start])[:, None], start + count
    order = random.permutation(each * len(parts))
    draws = Draws(np.hstack(values)[:, order], np.concatenate(components)[order], found.method)
    return replace(found, draws=draws, method="refined", reason="no Gaussian is close enough")


class Pool:
    """Takes the copies' models one by one. `expected` is a lower bound on their number."""

    def __init__(self, first: Model, expected: int) -> None:
        first.posteriors[0].covariances.require_whole("Pooling")
        self._first, self._expected = first, expected
        self._own: list[_Part] = []
        self._widened: list[_Part] = []
        self._means: list[Array] = []  # of the summary's rows
        self._variances: list[Array] = []
        self._names, self._level_error = list[str](), 0.0
        self._causes, self._examples = Counter[tuple[str, str]](), {}  # type: ignore[var-annotated]
        self.add(first)

    def __len__(self) -> int:
        return len(self._own)

    def add(self, model: Model) -> None:
        posterior, shift = model.posteriors[0], self._first.posteriors[0].layout.shift
        conversion, copies = _conversion(self._first, model), max(self._expected, len(self))
        own = widened = _part(posterior, conversion, shift, len(self), copies)
        if model.widened is not model:
            widened = _part(model.widened.posteriors[0], conversion, shift, len(self), copies)
        self._own.append(own)
        self._widened.append(widened)
        if len(self) % self._expected == 0:
            for at, pair in enumerate(zip(self._own, self._widened, strict=True)):
                self._own[at] = pair[0].trimmed(len(self))
                self._widened[at] = (
                    self._own[at] if pair[1] is pair[0] else pair[1].trimmed(len(self))
                )
        reported, others = (
            coefficients(model.spec, [posterior]),
            posterior.prior.reported(posterior.nodes.points),
        )
        self._means.append(
            np.append(reported.mean(), [posterior.weights @ v for v in others.values()])
        )
        if len(self._variances) < _TELLING_COPIES:
            self._names = [*reported.names, *others]
            self._variances.append(reported.var())
        for cause in (cause for own in model.robustness.widenings for cause in own.causes):
            self._causes[cause.kind, cause.name] += 1
            self._examples.setdefault((cause.kind, cause.name), cause)
        self._level_error = max(self._level_error, posterior.level_error)

    def dependence(self) -> tuple[Array, Array]:
        """For each coefficient, return the share of its variance that lies between the copies, and
        the correlation of its means in successive copies.
        """
        within, means = np.mean(self._variances, axis=0), np.array(self._means)
        gaps = (means - means.mean(axis=0))[:, : len(within)]
        squares = (gaps**2).sum(axis=0) + np.finfo(float).tiny
        between = squares / (len(self) - 1)
        return between / (between + within), (gaps[1:] * gaps[:-1]).sum(axis=0) / squares

    def error(self, is_chain: bool) -> float:
        """Return the largest simulation error of a coefficient's mean, in its posterior sds."""
        shares, correlations = self.dependence()
        correlations = np.maximum(correlations, 0) * is_chain
        return float(np.sqrt((shares * (1 + correlations) / (1 - correlations)).max() / len(self)))

    def model(self, is_chain: bool) -> Model:
        first, count = self._first, len(self)
        template = replace(first.posteriors[0], level_error=self._level_error)
        is_widened = any(a is not b for a, b in zip(self._own, self._widened, strict=True))
        between = np.var(self._means, axis=0, ddof=1) * (1 + 1 / count)
        pooling = Pooling(
            count,
            self.error(is_chain),
            dict(zip(self._names, between.tolist(), strict=True)),
            _mixed(template, self._widened) if is_widened else None,
        )
        common = (key for key, own in self._causes.most_common() if own >= _TOLD_SHARE * count)
        causes = tuple(map(self._examples.__getitem__, common))
        widenings = (
            Widening(None, causes, None, own.unchecked) for own in first.robustness.widenings
        )
        return Model(
            first.spec,
            first.moments,
            None,
            (_mixed(template, self._own),),
            robustness=replace(first.robustness, widenings=tuple(widenings)),
            pooling=pooling,
        )


def look_like_copies(first: Moments, other: Moments) -> bool:
    """Whether two tables have other predictors, but outcomes that agree by more than chance."""

    def same(ours: Array, theirs: Array, sizes: Array) -> Mask:
        return np.asarray(np.abs(ours - theirs) <= 1e-9 * sizes)

    if first.rows != other.rows or not np.isclose(first.weight, other.weight):
        return False
    spreads, weight = np.sqrt(first.squares / first.weight), first.weight
    is_same = same(first.mean, other.mean, spreads) & same(
        first.squares, other.squares, first.squares
    )
    if not is_same[-1] or is_same.all():
        return False
    # The sums of y, of y², and of y times each unchanged column. A whole number may tie by chance.
    kept = is_same & same(first.products, other.products, weight * spreads * spreads[-1])
    sums = np.append(first.products + weight * first.mean * first.mean[-1], weight * first.mean[-1])
    sds = np.sqrt(weight) * spreads[-1] * np.append(spreads, 1)
    is_binary = np.isclose(first.squares[-1], weight * first.mean[-1] * (1 - first.mean[-1]))
    kept[-1] &= not is_binary
    chances = np.where(np.abs(sums - sums.round()) > 1e-6, 0, np.minimum(0.3 / (sds + 1e-300), 1))
    return bool(chances[np.append(kept, True) & (sds > 0)].prod() < _BY_CHANCE)
