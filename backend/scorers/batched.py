"""What our own scorers share: checked inputs, one kind of side, and blocks that run on the pool or the GPU."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from voxbayes.backend.scorers.base import Scorer
from voxbayes.backend.sets import Labels, Sets, Vectors, training_arrays
from voxbayes.compute import parallel
from voxbayes.compute.device import Array
from voxbayes.compute.resources import current
from voxbayes.errors import InputError

TRIAL_BLOCK = 1 << 16
_CELL_BYTES = 96  # that a scorer may need for each score of a matrix, as PSDA does on the host
Made = TypeVar("Made")


@dataclass(frozen=True, eq=False)
class Side:
    """Prepared sets: a vector and a weight each, whose meaning is the scorer's own. Callers only slice it."""

    vectors: np.ndarray
    weights: np.ndarray
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: slice | np.ndarray) -> "Side":
        return Side(self.vectors[rows], self.weights[rows])

    def derived(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Something made from this side once, however many blocks it is scored against."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]


@dataclass(eq=False)
class BatchedScorer(Scorer[Side]):
    """The base of our own scorers, which check their input and can also be used without a Backend."""

    @parallel.serial_blas()
    def fit(self, data: Vectors, speakers: Labels | None = None) -> Self:
        """Learn from `data`: Embeddings with a `speaker` fact, or an (N, D) array with N labels in `speakers`."""
        vectors, codes = training_arrays(data, speakers, supervised=self.supervised)
        self._fit(vectors, codes)
        self.n_features_in_ = vectors.shape[1]
        return self

    def prepare(self, sets: Sets | Vectors | Sequence[np.ndarray]) -> Side:
        """One side of the trials, from an (N, D) array of single vectors or a list with an (n, D) array per set."""
        sets = Sets.of(sets)
        dim = sets.vectors.shape[1]
        if self.supervised and dim != self.n_features_in_:
            raise InputError(f"{type(self).__name__} takes {self.n_features_in_} dimensions, not {dim}.")
        return self._prepare(sets)

    def pairs(self, enroll: Side, test: Side, i: ArrayLike, j: ArrayLike) -> np.ndarray:
        """(trials,): for each k, the score of set `i`[k] of the prepared side `enroll` against `j`[k] of `test`."""
        i, j = np.asarray(i), np.asarray(j)
        _check_sides(enroll, test)
        if i.shape != j.shape or (
            i.size and (min(i.min(), j.min()) < 0 or i.max() >= len(enroll) or j.max() >= len(test))
        ):
            raise InputError("i and j must be equally long, and hold positions in the enrolment and test sides.")
        return self._pairs(enroll, test, i, j) if i.size else np.empty(0, np.float32)

    def matrix(self, enroll: Side, test: Side) -> np.ndarray:
        """(len(enroll), len(test)): every set of the prepared side `enroll` against every set of `test`."""
        return current().device.to_host(self._matrix(enroll, test))

    def device_matrix(self, enroll: Side, test: Side) -> np.ndarray:
        is_overridden = type(self).matrix is not BatchedScorer.matrix
        return super().device_matrix(enroll, test) if is_overridden else self._matrix(enroll, test)

    def _matrix(self, enroll: Side, test: Side) -> Array:
        _check_sides(enroll, test)
        device = current().device
        scores = device.xp.empty((len(enroll), len(test)), dtype=device.xp.float32)
        blocks = parallel.blocks(len(enroll), device.block_rows(512, _CELL_BYTES * len(test)))
        parallel.run(lambda rows: self._fill(scores[rows, :], enroll[rows], test), blocks)
        return scores

    @abstractmethod
    def _fit(self, vectors: np.ndarray, speakers: np.ndarray) -> None: ...

    @abstractmethod
    def _prepare(self, sets: Sets) -> Side: ...

    @abstractmethod
    def _pairs(self, enroll: Side, test: Side, i: np.ndarray, j: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _fill(self, scores: Array, enroll: Side, test: Side) -> None:
        """Write the matrix of a block of enrolment sets into `scores`."""


def by_blocks(score: Callable[[Array, Array], Array], i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Run a gathering kernel over a trial list on the pool."""
    device = current().device

    def block(rows: slice) -> np.ndarray:
        positions = (device.xp.asarray(k[rows].astype(np.int32)) for k in (i, j))
        return device.to_host(score(*positions)).astype(np.float32, copy=False)

    return parallel.map_rows(block, len(i), TRIAL_BLOCK)


def _check_sides(enroll: Side, test: Side) -> None:
    if not (isinstance(enroll, Side) and isinstance(test, Side)) or enroll.vectors.shape[1] != test.vectors.shape[1]:
        raise InputError("both sides must come from this scorer's prepare().")
