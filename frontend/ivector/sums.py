"""Adding up the statistics of recordings, as their frames come in."""

import numpy as np

from voxbayes.compute import progress
from voxbayes.compute.resources import current
from voxbayes.core.spool import Spool
from voxbayes.data.facts import Facts
from voxbayes.data.utterances import Recordings
from voxbayes.errors import InputError
from voxbayes.frontend import recordings
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.aligner import Aligner

_GPU_BATCH_BYTES = 32 << 20  # of features: half an hour of speech


class Sums:
    """Of `count` recordings. Their first-order sums replace the rows of `first` from `start` on."""

    def __init__(self, aligner: Aligner, first: np.ndarray | Spool, count: int, start: int = 0) -> None:
        self.aligner, self.first, self.start = aligner, first, start
        self.zeroth = np.zeros((count, aligner.components), np.float32)

    def add(self, rows: list[int], frames: list[np.ndarray]) -> None:
        """A long recording's row comes once for each of its parts."""
        size = self.first.shape[2]
        if wrong := {own.shape[1] for own in frames} - {size}:
            raise InputError(f"the features have {wrong.pop()} dimensions, but the UBM has {size}.")
        for row, zeroth, first in zip(rows, *self.aligner.sums(frames)[:2], strict=True):
            place = slice(self.start + row, self.start + row + 1)
            self.first[place] = self.first[place] + first if self.zeroth[row].any() else first
            self.zeroth[row] += zeroth

    def add_all(
        self, utterances: Recordings, features: Features | None, advance: progress.Advance
    ) -> tuple[np.ndarray, Facts]:
        """Returns which recordings were usable, and the facts of those."""
        device = current().device
        if device is device.host:  # each thread aligns the frames that it has just computed
            return recordings.each(utterances, features, lambda row, own: self.add([row], [own]), advance)
        return recordings.each_batch(utterances, features, self.add, advance, _GPU_BATCH_BYTES)
