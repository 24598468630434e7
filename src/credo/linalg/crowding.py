"""Whether a sparse factor would fill in, judged in a second where ordering it takes minutes.

Eliminating a node joins all its neighbours. If the graph is well mixed once its sparse parts are
gone, then nearly all that is left will be joined, whatever the order. Nested factors, series and
maps are never well mixed, and neither is a graph that only a few busy nodes hold together.
"""

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix

_BUSY = 60  # the mean degree from which about 85% of a well-mixed graph ends up as one dense block
_MARGIN = 1.25  # for the other 15%
_STEPS = 3  # in which a well-mixed graph of that degree is crossed


def _distances(graph: Matrix, spared: int) -> Array:
    """Return the steps to each node, on paths that avoid so many of the busiest."""
    from scipy.sparse.csgraph import dijkstra

    quiet = np.argsort(np.diff(graph.indptr), kind="stable")[:-spared]
    is_open = np.isin(np.arange(graph.shape[0]), quiet)
    paths = sparse.csr_matrix(sparse.diags_array(1.0 * is_open) @ graph)
    steps: Array = dijkstra(paths, indices=quiet[-1], unweighted=True)
    return steps[np.isfinite(steps)]


def _thinned(graph: Matrix, random: np.random.Generator) -> Matrix:
    """Eliminate many of the quieter nodes, of which no two are neighbours (Luby, 1986)."""
    degrees, gone = np.diff(graph.indptr), np.zeros(graph.shape[0], bool)
    ranks = np.where(degrees <= np.median(degrees), degrees + random.random(len(gone)), np.inf)
    for _ in range(3):
        lowest = np.minimum.reduceat(ranks[graph.indices], graph.indptr[:-1])
        gone |= (lowest == ranks) & np.isfinite(ranks)
        ranks[graph @ gone > 0] = np.inf
    joined, rest = graph[np.flatnonzero(gone)], np.flatnonzero(~gone)
    return sparse.csr_array(graph[rest][:, rest] + joined[:, rest].T @ joined[:, rest]).sign()


def dense_block(graph: Matrix, most: int) -> int:
    """Return the size of the dense block in the graph's factor, if it is plainly above `most`.

    Otherwise return 0. The graph is a symmetric matrix of ones that has a full diagonal.
    """
    least, random = int(_MARGIN * most), np.random.default_rng(0)
    if graph.shape[0] <= least or np.bincount(_distances(graph, most).astype(int)).max() < most / 8:
        return 0
    while graph.shape[0] > least:
        if np.median(np.diff(graph.indptr)) >= _BUSY:
            reached = int((_distances(graph, most) <= _STEPS).sum())
            return int(reached / _MARGIN) * (reached > least)
        graph = _thinned(graph, random)
    return 0
