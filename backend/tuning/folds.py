"""Speaker-disjoint cross-validation of a back end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voxbayes.backend.drawing import draw_trials, speaker_folds, testable_speakers
from voxbayes.backend.sets import speaker_codes
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import Facts
from voxbayes.data.ids import ranks_within
from voxbayes.data.scores import Scores
from voxbayes.data.trials import Enrollment, Trials

LEAST_SPEAKERS = 4
_FOLDS = 5
_FOLD_SPEAKERS = 200  # held out at a time; once one fold has so many, it is enough
_FOLD_VECTORS = 3000
_TRAINING_VECTORS = 60_000  # past this, more data no longer changes the choice
_PER_SPEAKER = 200


class Dev(NamedTuple):
    """Labelled trials to judge a back end by."""

    embeddings: Embeddings
    key: Trials
    enrollment: Enrollment | None = None


class Fold(NamedTuple):
    rest: np.ndarray  # the rows to train on
    held_out: Dev


def make_folds(data: Embeddings, seed: int = 0) -> list[Fold]:
    """No folds at all if too few speakers give target trials."""
    rng = np.random.default_rng(seed)
    speakers = speaker_codes(data)
    testable = len(testable_speakers(data.facts))
    if testable < LEAST_SPEAKERS:
        return []
    count = max(min(_FOLDS, testable // 2), testable // _FOLD_SPEAKERS)
    fold = speaker_folds(data.facts, count, seed)
    shuffled = rng.permutation(len(data))
    ranks = np.empty(len(data), np.intp)
    ranks[shuffled] = ranks_within(speakers[shuffled])
    by_speaker = np.argsort(rng.permutation(speakers.max() + 1)[speakers], kind="stable")

    def one(number: int) -> Fold:
        held = fold == number
        tested = data.take(held & (ranks < _FOLD_VECTORS // len(np.unique(speakers[held]))))
        rest = by_speaker[(~held & (ranks < _PER_SPEAKER))[by_speaker]][:_TRAINING_VECTORS]
        return Fold(np.sort(rest), Dev(tested, draw_trials(tested.facts, targets=10_000, nontargets=30_000, seed=seed)))

    return [one(number) for number in range(1 if testable >= _FOLDS * _FOLD_SPEAKERS else count)]


def pooled(parts: Sequence[Scores]) -> Scores:
    """The folds' scores as one list."""
    lists = [part.trials for part in parts]
    enroll, i = _stacked([own.enroll for own in lists], [own.i for own in lists])
    test, j = _stacked([own.test for own in lists], [own.j for own in lists])
    trials = Trials(enroll, test, i, j, np.concatenate([own.labels for own in lists]))
    raw = None if parts[0].raw is None else np.concatenate([part.raw for part in parts])
    return replace(parts[0], trials=trials, values=np.concatenate([part.values for part in parts]), raw=raw)


def _stacked(tables: list[Facts], rows: list[np.ndarray]) -> tuple[Facts, np.ndarray]:
    """The tables end to end, and where each one's `rows` then lie."""
    offsets = np.cumsum([0, *map(len, tables[:-1])])
    return Facts.concat(tables), np.concatenate([own + offset for own, offset in zip(rows, offsets, strict=True)])
