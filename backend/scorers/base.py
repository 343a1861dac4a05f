"""The one scorer interface: prepare each side once, then score a list or a matrix."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np

from voxbayes.backend.sets import Sets
from voxbayes.backend.transforms.base import Transform
from voxbayes.backend.transforms.length import LengthNorm
from voxbayes.backend.transforms.linear import Center
from voxbayes.compute.resources import current
from voxbayes.core.component import Component, Fitted

AnySide = TypeVar("AnySide")
Chosen = Mapping[str, Hashable]  # a value for each setting that is being searched


@dataclass(frozen=True)
class Grid:
    """The values that a Backend may try for one setting of a scorer.

    Args:
        values: The values to choose among.
        start: The one that the search begins with, and keeps unless another is clearly better.
        ordered: Whether the search moves through the values a step at a time. If not, it tries them all.
        safest: Taken in place of `start` if there are too few speakers to cross-validate.
        target_values: In place of `values`, on trials of the target domain.
        allows: Whether a step may be taken, given all settings at the start, at present and after the step.
    """

    values: Sequence[Hashable]
    start: Hashable
    ordered: bool = True
    safest: Hashable = None
    target_values: Sequence[Hashable] | None = None
    allows: Callable[[Chosen, Chosen, Chosen], bool] | None = None


class Gaussian(Protocol):
    """A two-covariance model, as adaptation and the exports to other tools need it."""

    @property
    def parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, and the within- and between-speaker covariances, as they were estimated."""

    @property
    def covariances(self) -> tuple[np.ndarray, np.ndarray]:
        """The within- and between-speaker covariances that score, after any shrinkage."""

    def with_model(self, mean: np.ndarray, within: np.ndarray, between: np.ndarray) -> "Scorer":
        """A copy that scores with these parameters."""


@dataclass(eq=False)
class Scorer(Component, Generic[AnySide]):
    """Scores sets of vectors against each other. A subclass defines `fit`, `prepare`, `pairs` and `matrix`.

    A prepared side can be anything that has a `len` and can be sliced, such as an array with a row per set.
    The other members tell a Backend what the scorer wants and what it can do, and all have defaults.
    """

    default_name: ClassVar[str | None] = "jb"
    supervised: ClassVar[bool] = True  # it needs speaker labels
    scoring_settings: ClassVar[Sequence[str]] = ()  # those that can be changed without training again
    tunes_normalization: ClassVar[bool] = False  # dev trials may turn AS-norm on
    kaldi_rescaling: ClassVar[bool] = False  # it rescales each side, as Kaldi's scoring does

    n_features_in_ = Fitted[int]()

    @abstractmethod
    def fit(self, vectors: np.ndarray, speakers: np.ndarray, /) -> Self:
        """Learn from (N, D) `vectors`. A Backend gives the `speakers` as N codes from 0 to K − 1."""

    @abstractmethod
    def prepare(self, sets: Sets, /) -> AnySide:
        """Do the work that depends on one side alone. A set is one model's segments, or one test vector."""

    @abstractmethod
    def pairs(self, enroll: AnySide, test: AnySide, i: np.ndarray, j: np.ndarray, /) -> np.ndarray:
        """(trials,): for each k, the score of set `i`[k] of the prepared side `enroll` against `j`[k] of `test`."""

    @abstractmethod
    def matrix(self, enroll: AnySide, test: AnySide, /) -> np.ndarray:
        """(len(enroll), len(test)): every set of the prepared side `enroll` against every set of `test`."""

    def device_matrix(self, enroll: AnySide, test: AnySide) -> np.ndarray:
        """The `matrix` of `enroll` and `test`, in float32 (CuPy's on a GPU). The caller may overwrite it."""
        return current().device.put(np.array(self.matrix(enroll, test), np.float32))

    def candidate_transforms(self) -> list[list[Transform]]:
        """The chains of transforms among which a Backend chooses if it is given none, the usual one first."""
        return [[Center(), LengthNorm()]]

    def grids(self, vectors: np.ndarray, speakers: np.ndarray) -> dict[str, Grid]:
        """The settings that a Backend should cross-validate, given the (N, D) training `vectors` of N `speakers`."""
        return {}

    def for_tuning(self) -> Self:
        """An untrained stand-in for cross-validation, which ranks the settings alike but may train faster."""
        return self

    def for_clustering(self, vectors: np.ndarray) -> np.ndarray:
        """The vectors in the best space that this scorer knows for clustering them by cosine."""
        return vectors

    @property
    def gaussian(self) -> Gaussian | None:
        """Its two-covariance model, if it is one. This is known before training."""
        return None

    def adapted(self, adapt: Callable[[Self, np.ndarray], Self], vectors: np.ndarray) -> Self:
        """What `adapt` makes of it and these (M, D) `vectors`. A scorer may arrange for that in fewer dimensions."""
        return adapt(self, vectors)

    def em_reference(self) -> "Scorer | None":
        """An untrained scorer whose EM curve is worth seeing beside this one's."""
        return None

    def em_curve(self) -> np.ndarray:
        """The log likelihood per vector at each iteration of training, if that is known."""
        return getattr(self, "log_likelihoods_", np.empty(0))
