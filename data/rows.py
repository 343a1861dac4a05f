"""Rows picked from several arrays, in memory or on disk, that are read only when sliced."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.core.spool import Spool
from voxbayes.data.ids import Selection


class Sliceable(Protocol):
    """An array, in memory or on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Rows:
    """Float32 rows of `row_shape`: those at `positions` in the `sources`."""

    sources: tuple[Sliceable, ...]
    positions: np.ndarray  # in the sources laid end to end
    row_shape: tuple[int, ...]
    dtype = np.dtype(np.float32)

    @classmethod
    def of(cls, source: Sliceable | ArrayLike, row_shape: tuple[int, ...] | None = None) -> Self:
        if isinstance(source, cls):
            return replace(source, row_shape=row_shape or source.row_shape)
        array = cast(Sliceable, source if hasattr(source, "shape") else np.asarray(source))
        return cls((array,), np.arange(len(array)), row_shape or tuple(array.shape[1:]))

    @classmethod
    def concat(cls, parts: Sequence["Rows"]) -> Self:
        offsets = np.cumsum([0, *(sum(map(len, part.sources)) for part in parts)])
        positions = np.concatenate([part.positions + offset for part, offset in zip(parts, offsets, strict=False)])
        return cls(tuple(source for part in parts for source in part.sources), positions, parts[0].row_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    def __len__(self) -> int:
        return len(self.positions)

    def unwrapped(self) -> Sliceable:
        """The spool of which these are all the rows, if there is one."""
        source = self.sources[0]
        is_whole = isinstance(source, Spool) and np.array_equal(self.positions, np.arange(len(source)))
        return source if is_whole else self

    def take(self, rows: Selection) -> Self:
        return replace(self, positions=self.positions[rows])

    def __getitem__(self, rows: slice) -> np.ndarray:
        """Each run of neighbouring rows is one read."""
        positions = self.positions[rows]
        starts = np.cumsum([0, *map(len, self.sources)])
        source = np.searchsorted(starts, positions, side="right") - 1
        local = positions - starts[source]
        edges = [0, *np.flatnonzero((np.diff(local) != 1) | (np.diff(source) != 0)) + 1, len(local)]

        def run(start: int, stop: int) -> np.ndarray:
            return self.sources[source[start]][local[start] : local[stop - 1] + 1].reshape(-1, *self.row_shape)

        if len(edges) == 2:
            return np.asarray(run(*edges), self.dtype)
        picked = np.empty((len(positions), *self.row_shape), self.dtype)
        for start, stop in pairwise(edges):  # one at a time, while it is still in the cache
            picked[start:stop] = run(start, stop)
        return picked
