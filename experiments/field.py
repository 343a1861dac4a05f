"""Training for the field: which recordings get degraded copies, and under which conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxbayes.backend.drawing import gender_codes, occasions
from voxbayes.core.component import Component, Fraction, Natural, register
from voxbayes.data.ids import categorize, in_turns, ranks_within
from voxbayes.data.utterances import Utterances
from voxbayes.frontend.augmentation.augmenter import Augmenter
from voxbayes.frontend.augmentation.copies import SPEED, DegradedCopies
from voxbayes.frontend.augmentation.settings import Augmentation

_CHANCES = "reverb", "noise", "line", "codec", "compression", "clipping"
_MOST_TRAINING_COPIES = 50_000
_MOST_PER_RECORDING = 4
_SPEEDS, _PER_VOICE, _VOICE_SECONDS = (0.9, 1.1), 4, 10  # a new voice has at most so many excerpts, of this length
_SHORTEST, _LONGEST = 1.3, 60  # seconds of an excerpt
_SHARING_SPEAKERS, _SHARING_RECORDINGS = 7, 3  # so many speakers meet in one condition, each with so many recordings
_FIRST_SHARED = 1 << 32  # the seeds of shared conditions start here, so that the back end has seen none of them


@register
@dataclass(eq=False)
class Field(Component):
    """A share of the training recordings gets a degraded copy, and the calibration's speakers get so many more.

    Up to `voice_copies` recordings are also played slower or faster, as new speakers for i-vectors to learn from.
    The other settings, but for the seed, are those of `Augmentation` that apply to whole recordings. They stand here
    again because their defaults are harsher.
    """

    training_share: Fraction = 0.5
    calibration_copies: Natural = 1500
    reverb: Fraction = 0.35
    noise: Fraction = 0.4
    line: Fraction = 0.35
    codec: Fraction = 0.1
    compression: Fraction = 0.12
    clipping: Fraction = 0.04
    snr_db: Sequence[float] = (0, 22)
    noise_files: Sequence[str] = ()
    room_files: Sequence[str] = ()
    seed: Natural = 0
    voice_copies: Natural = 1500

    def __post_init__(self) -> None:
        super().__post_init__()
        self._augmentation()  # checks the ranges

    def training_copies(self, audio: Utterances, *, voices: bool = False) -> DegradedCopies | None:
        """Each under a condition of its own. Speakers take turns, so that those with few recordings all get one.

        With `voices`, the copies at other speeds follow. There are never more of those than of the others.
        """
        rng = np.random.default_rng([self.seed, 0])
        count = min(round(self.training_share * len(audio)), _MOST_TRAINING_COPIES)
        if not count:
            return None
        speakers = audio.facts.categories("speaker").codes
        turns = in_turns(rng.permutation(len(audio)), speakers)
        firsts = turns[ranks_within(speakers[turns]) < _PER_VOICE]
        played = np.sort(firsts[: min(self.voice_copies, count) // len(_SPEEDS) if voices else 0])
        rows = np.r_[np.sort(turns[:count]), np.tile(played, len(_SPEEDS))]
        seeds = self.seed * _MOST_TRAINING_COPIES + np.arange(len(rows))
        seconds = np.r_[rng.uniform(3, 8, count), np.full(len(rows) - count, _VOICE_SECONDS)]
        copies = DegradedCopies.of(audio, rows, seeds, seconds, Augmenter.of(self._augmentation()))
        speeds = np.r_[np.ones(count), np.repeat(_SPEEDS, len(played))]
        return copies.with_facts(copies.facts.assign(**{SPEED: speeds})) if len(played) else copies

    def partly_degraded(self, audio: Utterances) -> Utterances:
        """Each recording once, with each degradation as common as among recordings and copies. No label has a say."""
        if not self.training_share:
            return audio
        share, settings = self.training_share / (1 + self.training_share), self._augmentation()
        rarer = settings.clone(**{name: share * getattr(settings, name) for name in _CHANCES})
        rows = np.arange(len(audio))
        seeds = self.seed * _MOST_TRAINING_COPIES + rows
        return DegradedCopies.of(audio, rows, seeds, np.full(len(rows), _LONGEST, float), Augmenter.of(rarer))

    def shared_copies(self, audio: Utterances, folds: np.ndarray, longest: float) -> DegradedCopies | None:
        """Groups of speakers of one fold and gender, each group under one condition and at about one length."""
        rng = np.random.default_rng([self.seed, 1])
        speaker, occasion = audio.facts.categories("speaker").codes, occasions(audio.facts)[0]
        pools = categorize(folds * len(audio) + gender_codes(audio.facts)).codes
        groups = list[np.ndarray]()
        while sum(map(len, groups)) < min(self.calibration_copies, _MOST_PER_RECORDING * len(audio)):
            rows = rng.permutation(np.flatnonzero(pools == rng.choice(pools)))
            rows = rows[np.isin(speaker[rows], rng.permutation(np.unique(speaker[rows]))[:_SHARING_SPEAKERS])]
            rows = in_turns(rows, occasion)  # each occasion before any repeats
            groups.append(rows[ranks_within(speaker[rows]) < _SHARING_RECORDINGS])
        if not groups:
            return None
        group = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        longest = float(np.clip(longest, 2 * _SHORTEST, _LONGEST))
        seconds = np.exp(rng.uniform(np.log(_SHORTEST), np.log(longest), len(groups)))[group]
        seconds = (seconds * rng.lognormal(0, 0.25, len(group))).clip(_SHORTEST)
        seeds = _FIRST_SHARED * (self.seed + 1) + group
        return DegradedCopies.of(audio, np.concatenate(groups), seeds, seconds, Augmenter.of(self._augmentation()))

    def _augmentation(self) -> Augmentation:
        shared = self.get_params().keys() & Augmentation().get_params().keys()
        return Augmentation().clone(**{name: getattr(self, name) for name in shared})
