"""From the vectors of a recording's windows to a speaker for each."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from voxbayes.backend.chain import Chain
from voxbayes.backend.diarization.likeness import Likeness
from voxbayes.backend.diarization.vbx import Weights, vbx
from voxbayes.backend.transforms.length import unit_rows
from voxbayes.compute import linalg, parallel
from voxbayes.core.component import Component, Positive, Prior, register
from voxbayes.data import stretches

Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0.1, le=30)]
_FA, _FB = 0.4, 1.5  # so generous that speakers are split rather than confused; F_A is that of a hop of one second
_TURN_SECONDS = 4.5  # between two draws of a speaker, on average
_NEIGHBOURS = 0.3  # the quantile of the distances between neighbouring windows that stands for one speaker's
_COPY = 0.2  # of the squared distance between two windows of one speaker
_BLOCK = 256  # windows
_LEAST_SPEAKER = 2.6  # seconds; more than two windows in a row
_FIRST_CLUSTERS = 40
_WINDOWS_PER_CLUSTER = 3
_MOST_LINKED = 3000  # windows, since linkage needs a table of all their distances


@register
@dataclass(eq=False)
class Diarization(Component):
    """How the speakers of a recording are told apart: windows of `window` seconds, one every `hop`, and then VBx.

    `fa`, `fb` and `stay` are VBx's F_A, F_B and P, and with all three it runs as published. Each that is None follows
    the recording: the windows' own scatter sets the scale of the evidence; speakers are merged while their `likeness`
    is at least so high; and a speaker talks for some seconds at a time.
    """

    window: Seconds = 1.5
    hop: Seconds = 1.0
    fa: Positive | None = None
    fb: Positive | None = None
    stay: Prior | None = None
    likeness: Prior = 0.6

    def label(self, chain: Chain, vectors: np.ndarray, times: np.ndarray, speakers: int | None = None) -> np.ndarray:
        """A speaker's code, from 0, for each window of one recording.

        Args:
            chain: A back end's trained parts.
            vectors: (windows, dimensions).
            times: (windows, 2): their starts and ends, in order.
            speakers: If it is given, there are so many codes, unless the windows are fewer.
        """
        points, psi = _in_model(chain, vectors)
        if self.fa is not None:
            return self._label(points, psi, times, speakers)
        points, psi = _rescaled(points, psi, times)
        rows, copies = np.unique(_originals(points, times), return_inverse=True)
        return self._label(points[rows], psi, times[rows], speakers)[copies]

    def _label(self, points: np.ndarray, psi: np.ndarray, times: np.ndarray, speakers: int | None) -> np.ndarray:
        if len(points) < 2 or speakers == 1:
            return np.zeros(len(points), np.intp)
        hop = stretches.seconds(times) / len(times)
        stay = np.full(len(points), self.stay or np.exp(-hop / _TURN_SECONDS))
        weights = Weights(self.fa or _FA * min(hop, 1), self.fb or _FB, stay)
        directions = _directions(points, psi)
        first = max(min(_FIRST_CLUSTERS, len(points) // _WINDOWS_PER_CLUSTER), 2, 2 * (speakers or 0))
        labels = vbx(points, psi, _linked(directions, first), weights)
        if speakers is None and self.fb is not None:
            return labels
        if speakers and labels.max() + 1 < speakers:
            return _linked(directions, speakers)
        labels = _without_brief(labels, directions, times, speakers or 1)
        threshold = self.likeness if speakers is None else -np.inf
        labels = Likeness(directions, times, labels).merged(threshold, speakers or 1)
        again = vbx(points, psi, labels, weights)
        return again if again.max() == labels.max() else labels


def likeness_of(chain: Chain, vectors: np.ndarray, times: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(speakers, speakers): how alike the speakers `labels` of these windows sound, with about 1 for one voice."""
    return Likeness(_directions(*_rescaled(*_in_model(chain, vectors), times)), times, labels).matrix()


def _in_model(chain: Chain, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points where W = I and B = diag(ψ), and ψ. A scorer without that model gets a spherical one."""
    gaussian, transformed = chain.scorer.gaussian, chain.transform(vectors)
    if gaussian is None:
        dim = transformed.shape[1]
        return unit_rows(transformed, np.sqrt(2 * dim)), np.ones(dim)
    psi, basis = linalg.diagonalize(*gaussian.covariances)
    return (transformed - gaussian.parameters[0].astype(np.float32)) @ basis.astype(np.float32), psi


def _rescaled(points: np.ndarray, psi: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The model knows whole recordings, and windows scatter more. Those that follow each other show by how much."""
    following = np.searchsorted(times[:, 0], times[:, 1] - 1e-6)
    rows = np.flatnonzero(following < len(points))
    total = float(np.mean(points**2))
    if not len(rows) or not total:
        return points, psi
    distances = np.mean((points[rows] - points[following[rows]]) ** 2, axis=1)
    within = float(np.clip(np.quantile(distances, _NEIGHBOURS) / 2, 0.01 * total, 0.9 * total))
    return points / within**0.5, psi / psi.mean() * (total - within) / within


def _originals(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each window, the earlier one that it plays again, as in a looped announcement; or else itself.

    Copies agree far better than a voice does with itself, so each group of them would pass for a speaker.
    """
    halves = (points**2).sum(axis=1) / 2
    originals = np.arange(len(points))
    for rows in parallel.blocks(len(points), _BLOCK):
        known = np.flatnonzero(originals[: rows.stop] == np.arange(rows.stop))
        distances = halves[rows, None] + halves[known] - points[rows] @ points[known].T
        is_copy = (distances < _COPY * points.shape[1]) & (times[known, 1] <= times[rows, :1])
        originals[rows] = np.where(is_copy.any(axis=1), known[is_copy.argmax(axis=1)], originals[rows])
    while (originals[originals] != originals).any():
        originals = originals[originals]
    return originals


def _directions(points: np.ndarray, psi: np.ndarray) -> np.ndarray:
    """Unit vectors in which each dimension counts by how well it parts speakers."""
    return unit_rows(points * np.sqrt(psi / (1 + psi)).astype(np.float32))


def _linked(directions: np.ndarray, count: int) -> np.ndarray:
    """So many clusters by average linkage. In a long recording a sample is linked, and the rest join the nearest."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    sample = directions[:: 1 + len(directions) // _MOST_LINKED]
    tree = linkage(squareform(1 - sample @ sample.T, checks=False).clip(0), "average")
    labels = fcluster(tree, count, "maxclust") - 1
    return labels if len(sample) == len(directions) else _nearest(directions, sample, labels)


def _without_brief(labels: np.ndarray, directions: np.ndarray, times: np.ndarray, least: int) -> np.ndarray:
    """A cough, or the windows across a change, make no speaker. At `least` so many stay in any case.

    The briefest cluster goes first, and may join other brief ones: a voice of short remarks begins as several.
    """
    while labels.max() + 1 > least:
        seconds = np.array([stretches.seconds(times[labels == code]) for code in range(labels.max() + 1)])
        if seconds.min() >= _LEAST_SPEAKER:
            break
        kept = labels != seconds.argmin()
        codes = np.unique(labels[kept], return_inverse=True)[1]
        labels = _nearest(directions, directions[kept], codes)
        labels[kept] = codes
    return labels


def _nearest(directions: np.ndarray, known: np.ndarray, labels: np.ndarray) -> np.ndarray:
    centres = unit_rows(np.eye(labels.max() + 1, dtype=np.float32)[labels].T @ known)
    return (directions @ centres.T).argmax(axis=1)
