"""Identification: which of the enrolled speakers, if any, speaks in each recording."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from voxbayes.backend.chain import Chain
from voxbayes.backend.sides import gather
from voxbayes.compute import parallel
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.ids import categorize, exact_rows, import_pandas
from voxbayes.data.trials import Enrollment, Trials
from voxbayes.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

_BLOCK_SCORES = 1 << 24
_REPORTED = 5


@dataclass(frozen=True)
class Identification:
    """`models` and `scores` are (recordings, top), best first. `accepted`: the best reaches the threshold.

    If speakers are known, `ranks` is where each recording's own speaker stands: from 1, infinite if further down
    than was looked, and NaN if that speaker is not enrolled.
    """

    ids: np.ndarray
    models: np.ndarray
    scores: np.ndarray
    accepted: np.ndarray
    ranks: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Identification({len(self.ids):,} recordings, each with its {self.models.shape[1]} best models)"

    def to_pandas(self) -> "DataFrame":
        """The `columns`."""
        return import_pandas().DataFrame(self.columns())

    def trials(self) -> Trials:
        """Each recording against each of its listed models, row by row."""
        i, models = categorize(self.models.ravel())
        j = np.repeat(np.arange(len(self.ids)), self.models.shape[1])
        return Trials(Facts(models), Facts(self.ids), i, j)

    def rescored(self, values: np.ndarray, top: int, threshold: float | None) -> "Identification":
        """Ranked anew by other scores of `trials()`."""
        values = values.reshape(self.models.shape)
        order = np.argsort(-values, axis=1, kind="stable")
        models, scores = (np.take_along_axis(matrix, order[:, :top], 1) for matrix in (self.models, values))
        ranks = self.ranks
        if ranks is not None:
            hits = order + 1 == ranks[:, None]
            ranks = np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, ranks)
        return Identification(self.ids, models, scores, _accepted(scores, threshold), ranks)

    def accuracy(self, top: int = 1) -> float:
        """Closed set: the share of enrolled speakers' recordings whose speaker is among the `top`."""
        if self.ranks is None or np.isnan(self.ranks).all() or top > max(_REPORTED, self.models.shape[1]):
            raise InputError(
                "accuracy needs speaker labels that match the models, and a top no larger than was asked for."
            )
        return float(np.mean(self.ranks[~np.isnan(self.ranks)] <= top))

    def columns(self) -> dict[str, np.ndarray]:
        """One row per recording and rank. `accepted` marks the one model that a recording is taken to be, if any."""
        count, top = self.models.shape
        accepted = np.where(self.accepted[:, None] & (np.arange(top) == 0), "yes", "no").astype(object)
        columns = {
            "id": np.repeat(self.ids, top),
            "rank": np.tile(np.arange(1, top + 1), count),
            "model": self.models.ravel(),
        }
        return columns | {"score": self.scores.ravel(), "accepted": accepted.ravel()}

    def summary(self) -> dict[str, float]:
        summary = {"rejected": float(1 - self.accepted.mean())}
        if self.ranks is None or (strangers := np.isnan(self.ranks)).all():
            return summary
        summary |= {"top1": self.accuracy(1), "top5": self.accuracy(_REPORTED)}
        summary["identified"] = float((self.accepted & (self.ranks == 1))[~strangers].mean())
        return summary | ({"strangers_accepted": float(self.accepted[strangers].mean())} if strangers.any() else {})


def identify(
    chain: Chain, embeddings: Embeddings, enrollment: Enrollment, top: int, threshold: float | None
) -> Identification:
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
    gallery = gather(embeddings, Facts(categorize(enrollment.models).levels), enrollment)
    if not len(tests := embeddings.take(exact_rows(embeddings.ids, gallery.ids) < 0)):
        raise InputError("every vector is part of the enrolment, so none is left to identify.")
    models = chain.prepare(gallery)
    depth = min(max(top, _REPORTED), len(gallery.sets))

    def block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        part = tests.take(rows)
        scores = chain.matrix(chain.prepare(gather(part, Facts(part.ids))), models)
        best = np.argpartition(-scores, depth - 1, axis=1)[:, :depth]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)
        return best, np.take_along_axis(scores, best, 1)

    blocks = parallel.blocks(len(tests), max(1, _BLOCK_SCORES // len(gallery.sets)))
    best, scores = map(np.concatenate, zip(*map(block, blocks), strict=True))
    ranks = None
    if tests.facts.known("speaker").all():
        owners = np.where(gallery.facts.known("speaker"), gallery.facts["speaker"], gallery.facts.ids)
        hits = owners[best] == tests.facts["speaker"][:, None]
        ranks = np.where(hits.any(axis=1), hits.argmax(axis=1) + 1, np.inf)
        ranks[exact_rows(tests.facts["speaker"], owners) < 0] = np.nan
    return Identification(
        tests.ids, gallery.facts.ids[best[:, :top]], scores[:, :top], _accepted(scores, threshold), ranks
    )


def _accepted(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    return scores[:, 0] >= (-np.inf if threshold is None else threshold)
