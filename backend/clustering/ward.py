"""Ward's hierarchy, grown on a nearest-neighbour graph so that it needs no table of all distances.

Ward, "Hierarchical grouping to optimize an objective function", JASA 58, 1963.

In each round, every two clusters that are each other's cheapest merge are merged at once. The cost of a merge is
the scatter that it adds: n₁n₂/(n₁ + n₂)·‖m₁ − m₂‖².
"""

from typing import NamedTuple

import numpy as np

from voxbayes.backend.clustering.neighbours import nearest
from voxbayes.compute import parallel

_NEIGHBOURS = 15
_REBUILD = 4  # the graph is searched afresh once the clusters are this many times fewer


class Tree(NamedTuple):
    """The merges, cheapest first, each named by one vector from either cluster."""

    first: np.ndarray
    second: np.ndarray

    def cut(self, clusters: int) -> np.ndarray:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        size = len(self.first) + 1
        links = self.first[: size - clusters], self.second[: size - clusters]
        return connected_components(coo_array((np.ones(size - clusters, bool), links), (size, size)), directed=False)[1]


def ward_tree(vectors: np.ndarray) -> Tree:
    from voxbayes.compute.kernels.cpu.matrices import pair_dots

    size = len(vectors)
    means = vectors.copy()
    counts = np.ones(size, np.float32)
    heights = np.zeros(size)
    squares = (means * means).sum(axis=1)
    parent = np.arange(size)
    alive = np.ones(size, bool)
    a = b = np.empty(0, np.intp)
    merges, searched = [], np.inf
    while (remaining := alive.sum()) > 1:
        if not len(a) or remaining * _REBUILD <= searched:
            rows, searched = np.flatnonzero(alive), remaining
            near = rows[nearest(means[rows], means[rows], min(_NEIGHBOURS + 1, remaining))]
            a, b = _edges(np.repeat(rows, near.shape[1]), near.ravel(), size)
        dots = parallel.map_rows(lambda part, a=a, b=b: pair_dots(means, means, a[part], b[part]), len(a), 1 << 16)  # type: ignore[misc]
        costs = (squares[a] + squares[b] - 2 * dots) * counts[a] * counts[b] / (counts[a] + counts[b])
        rank, cheapest = np.empty(len(a), np.intp), np.full(size, len(a))
        rank[np.argsort(costs, kind="stable")] = np.arange(len(a))
        np.minimum.at(cheapest, np.r_[a, b], np.r_[rank, rank])
        mutual = (cheapest[a] == rank) & (cheapest[b] == rank)
        kept, gone = a[mutual], b[mutual]
        heights[kept] = np.maximum(costs[mutual], np.maximum(heights[kept], heights[gone]))
        merges.append((kept, gone, heights[kept]))
        counts[kept] += counts[gone]
        means[kept] += (means[gone] - means[kept]) * (counts[gone] / counts[kept])[:, None]
        squares[kept] = (means[kept] ** 2).sum(axis=1)
        parent[gone] = kept
        alive[gone] = False
        a, b = _edges(parent[a], parent[b], size)
    first, second, height = map(np.concatenate, zip(*merges, strict=True))
    order = np.argsort(height, kind="stable")
    return Tree(first[order], second[order])


def _edges(a: np.ndarray, b: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each link once, without loops."""
    codes = np.sort((np.minimum(a, b) * size + np.maximum(a, b))[a != b])
    return np.divmod(codes[np.diff(codes, prepend=-1) > 0], size)
