"""Nearest neighbours, at a cost per query that has a bound.

Among few keys the search is exact. Many keys are first sorted into cells by k-means, and a query looks only into the
cells whose centres are nearest to it. This is known as an inverted file.
"""

import numpy as np

from voxbayes.backend.sets import group_sums
from voxbayes.compute import parallel, progress

_MOST_EXACT = 16_384  # keys
_CELL_SIZE = 256  # keys, on average
_PROBED_CELLS = 24
_QUERY_BLOCK, _KEY_BLOCK = 512, 8192
_PROBING_BLOCK = 16_384  # queries that go through the cells together, so that each cell gets a large product


def nearest(queries: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """(Q, count): the rows of the (K, D) keys that are nearest to each of the (Q, D) queries, the nearest first."""
    if len(keys) > _MOST_EXACT:
        return _nearest_in_cells(queries, keys, count)
    extended = _extended(keys)

    def block(rows: slice) -> np.ndarray:
        best, found = _nothing_found(rows, count)
        _scan(queries[rows], extended, 0, best, found)
        return found

    return parallel.map_rows(block, len(queries), _QUERY_BLOCK)


def _nearest_in_cells(queries: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    centres = keys[np.random.default_rng(0).permutation(len(keys))[: len(keys) // _CELL_SIZE]]
    for _ in range(2):  # steps of k-means, which drop any empty cell
        _, cell, sizes = np.unique(nearest(keys, centres, 1)[:, 0], return_inverse=True, return_counts=True)
        centres = group_sums(keys, cell) / sizes[:, None].astype(np.float32)
    order = np.argsort(cell, kind="stable")
    starts = np.cumulative_sum(sizes, include_initial=True)
    extended = _extended(keys[order])

    def block(rows: slice) -> np.ndarray:
        best, found = _nothing_found(rows, count)
        probed = nearest(queries[rows], centres, min(max(_PROBED_CELLS, count), len(centres)))
        visitors = np.argsort(probed.ravel(), kind="stable") // probed.shape[1]
        for number, own in enumerate(np.split(visitors, np.cumsum(np.bincount(probed.ravel()))[:-1])):
            own_best, own_found = best[own], found[own]
            members = extended[starts[number] : starts[number + 1]]
            _scan(queries[rows][own], members, starts[number], own_best, own_found)
            best[own], found[own] = own_best, own_found
        advance(len(found))
        return order[found]

    with progress.task("Neighbours", len(queries)) as advance:
        return np.concatenate(parallel.run(block, parallel.blocks(len(queries), _PROBING_BLOCK)))


def _extended(keys: np.ndarray) -> np.ndarray:
    """Rows [k, −‖k‖²/2]. Their product with [q, 1] is (‖q‖² − ‖q − k‖²)/2, so the largest is the nearest."""
    return np.column_stack([keys, -np.vecdot(keys, keys) / 2])


def _nothing_found(rows: slice, count: int) -> tuple[np.ndarray, np.ndarray]:
    shape = (rows.stop - rows.start, count)
    return np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)


def _scan(queries: np.ndarray, extended: np.ndarray, offset: int, best: np.ndarray, found: np.ndarray) -> None:
    """Merge these keys, which are numbered from `offset`, into each query's `best` products and their `found` keys."""
    from voxbayes.compute.kernels.cpu.matrices import keep_largest

    queries = np.column_stack([queries, np.ones(len(queries), np.float32)])
    for rows in parallel.blocks(len(queries), _QUERY_BLOCK):
        for columns in parallel.blocks(len(extended), _KEY_BLOCK):
            keep_largest(queries[rows] @ extended[columns].T, offset + columns.start, best[rows], found[rows])
