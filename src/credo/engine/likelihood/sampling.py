"""A fixed random sample of many rows, weighted up to stand for all of them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, slices
from credo.linalg.roots import gram_root
from credo.rows.features import Features
from credo.rows.layout import Layout
from credo.rows.sources import Rows, Source
from credo.threads import in_order

_SAMPLE_ELEMENTS = 4_000_000  # 32 MB, so that a sample is cheap beside one pass over a large table
_RARE_SHARE = 4  # a rare outcome fills up to one part in this many
# The size of the smaller sample: enough for each coefficient's curvature to about 15%.
_LEAST_ROWS, _ROWS_A_COEFFICIENT = 3000, 48
NONLINEAR_VARIANCE = 0.005  # a predictor's variance. Rows with less move no end by over 0.03 sd
# A row is unusual at ten times the median variance. Eight random projections screen for such rows,
# with a margin of five so that few are missed.
_UNUSUAL, _PROBES, _SCREEN = 10, 8, 5


def _gathered(rows: Rows, at: Indices) -> Rows:
    """`rows[at]`, on all cores: scattered reads wait for memory."""
    if sparse.issparse(rows.X):
        return rows[at]
    matrix = np.empty((len(at), rows.X.shape[1]), rows.X.dtype)

    def fill(part: slice) -> None:
        if rows.X.flags.c_contiguous:  # else `take` would copy all of it
            rows.X.take(at[part], axis=0, out=matrix[part], mode="wrap")  # the mode spares a buffer
        else:
            matrix[part] = rows.X[at[part]]

    list(in_order(fill, list(slices(len(at), BLOCK_ELEMENTS // 2 // max(matrix.shape[1], 1)))))
    return replace(replace(rows, X=rows.X[:, :0])[at], X=matrix)


def draw_samples(rows: Rows, width: int) -> tuple[Rows, ...]:
    """The largest sample that is cheap, after the smallest that may be enough, if there are such.

    Rare events are kept in preference.
    """
    stored = rows.X.nnz / len(rows) + 4 if sparse.issparse(rows.X) else width
    wanted = max(min(max(500 * width, 15_000), _SAMPLE_ELEMENTS / stored), 8 * width)
    size = int(min(wanted, len(rows) // 5))
    if size < 5 * width:
        return ()
    random, y = np.random.default_rng(0), rows.outcome
    at = np.sort(random.integers(len(rows), size=size))
    factors = np.full(size, len(rows) / size)
    nonzero = np.count_nonzero(y[at]) / size
    if not 0.1 < nonzero < 0.9:
        rare = np.flatnonzero((y != 0) == (nonzero < 0.5))
        common = at[(y[at] != 0) != (nonzero < 0.5)]
        picked = rare[:: max(-(-_RARE_SHARE * len(rare) // size), 1)]
        at = np.concatenate([common, picked])
        shares = [(len(rows) - len(rare)) / len(common), len(rare) / max(len(picked), 1)]
        factors = np.repeat(shares, [len(common), len(picked)])
    parts = max(len(at) // max(_LEAST_ROWS, _ROWS_A_COEFFICIENT * width), 1)
    # Dealt into parts, so that the first part is a fair sample too, and needs no copy.
    order = np.concatenate([np.arange(part, len(at), parts) for part in range(parts)])
    sample = _gathered(rows, at[order]).reweighted(factors[order])
    if parts == 1:
        return (sample,)
    return sample[: -(-len(at) // parts)].reweighted(parts), sample


class Thinner:
    """A random sample that grows while a pass reads chunks, however many they turn out to be."""

    def __init__(self) -> None:
        self.random, self.share = np.random.default_rng(0), 1.0
        self.kept: list[Rows] = []

    def _part(self, rows: Rows, share: float) -> Rows:
        return rows[np.flatnonzero(self.random.random(len(rows)) < share)]

    def taking_from(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        for chunk in chunks:
            self.kept.append(self._part(chunk, self.share))
            while sum(map(len, self.kept)) * (chunk.X.shape[1] + 4) > _SAMPLE_ELEMENTS:
                self.kept, self.share = [self._part(r, 0.5) for r in self.kept], self.share / 2
            yield chunk

    def sample(self) -> Rows:
        return Rows.joined(self.kept).reweighted(1 / self.share)


def with_unusual_rows(
    source: Source, sample: Rows, layout: Layout, covariance: Array
) -> tuple[Rows, Rows] | None:
    """A sample with every row whose predictor is far less certain than most, and those rows.

    They are such as a rare level's. A few random projections screen for them, at a small part of
    the cost of all rows' variances. None if there are none, or too many to be worth keeping apart.
    """

    def variances(rows: Rows) -> Array:
        design = layout.design(rows)
        assert isinstance(design, Features)
        return design.row_products(design.times(covariance))

    own = variances(sample)
    least = min(_UNUSUAL * float(np.median(own)), NONLINEAR_VARIANCE)
    expected = sample.repeats @ (own > least)
    if expected > min(0.02 * sample.weight, 4 * _SAMPLE_ELEMENTS / len(covariance)):
        return None
    root = gram_root(covariance)[0]
    probes = root.T @ np.random.default_rng(0).normal(size=(len(root), _PROBES))
    probes = probes * (_SCREEN / _PROBES / least) ** 0.5

    def unusual(rows: Rows) -> list[Rows]:
        projected = layout.design(rows).times(probes)
        likely = rows[np.flatnonzero(np.einsum("np,np->n", projected, projected) > 1)]
        return [likely[np.flatnonzero((variances(likely) > least) & (likely.repeats > 0))]]

    found = Rows.joined(source.reduce(unusual))
    return (sample[np.flatnonzero(own <= least)].followed_by(found), found) if len(found) else None
