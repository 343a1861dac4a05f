"""Degraded copies of recordings. They are made when they are read, so they take no room on disk."""

from typing import Self

import numpy as np
import soxr

from voxbayes.core.work import stamp
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.facts import SYNTHETIC, Facts
from voxbayes.data.ids import as_text
from voxbayes.data.utterances import Utterances
from voxbayes.frontend.augmentation.augmenter import Augmenter

SPEED = "copy_speed"
_TRIES = 3  # places for an excerpt, of which the loudest is taken: a call may be mostly silence
_STEPS = 32768  # of a 16-bit file


class DegradedCopies(Utterances):
    """Each row is `excerpt` seconds of the recording `copy_of`, in the surroundings that `surroundings` seeds.

    A row whose `copy_speed` is not 1 is played at that speed instead, which makes it sound like another person.
    """

    def __init__(self, facts: Facts, augmenter: Augmenter, *, run_commands: bool = False) -> None:
        super().__init__(facts, run_commands=run_commands)
        self.augmenter = augmenter

    @classmethod
    def of(
        cls, audio: Utterances, rows: np.ndarray, surroundings: np.ndarray, seconds: np.ndarray, augmenter: Augmenter
    ) -> Self:
        """One copy for each of the `rows`. Equal numbers in `surroundings` give the same room, noise and line."""
        facts = audio.facts.take(rows).without("duration")
        ids = [f"{name} (copy {number})" for name, number in zip(facts.ids, surroundings, strict=True)]
        facts = facts.assign(id=ids, copy_of=facts.ids, surroundings=surroundings.astype(str), excerpt=seconds)
        return cls(facts, augmenter, run_commands=audio.run_commands)

    @property
    def fingerprint(self) -> str:
        settings = self.augmenter.settings
        return stamp(Utterances(self.facts), settings, *settings.sources())

    def read(self, row: int, part: tuple[float, float] | None = None) -> tuple[np.ndarray, int]:
        samples, rate = super().read(row, part)
        seed = int(self.facts["surroundings"][row])
        rng = np.random.default_rng([seed, len(samples)])
        count = min(len(samples), round(self.facts["excerpt"][row] * rate))
        excerpts = [samples[start : start + count] for start in rng.integers(len(samples) - count + 1, size=_TRIES)]
        excerpt = max(excerpts, key=lambda own: own @ own)
        if SPEED in self.facts and (speed := self.facts[SPEED][row]) != 1:
            return soxr.resample(excerpt, rate * speed, rate, "LQ"), rate
        if not excerpt.any():
            return excerpt, rate
        degraded = self.augmenter.degrade(excerpt, rate, self.augmenter.draw(np.random.default_rng(seed)), rng)
        return np.round(degraded * _STEPS) / np.float32(_STEPS), rate


def as_other_speakers(copies: Embeddings) -> Embeddings:
    """Each speaker at each other speed gets a name of their own, and no longer counts as a copy."""
    facts = copies.facts
    if SPEED not in facts:
        return copies
    changed = facts[SPEED] != 1
    renamed = as_text(f"{name} (speed {speed})" for name, speed in zip(facts["speaker"], facts[SPEED], strict=True))
    speakers, sources = np.where(changed, renamed, facts["speaker"]), np.where(changed, "", facts["copy_of"])
    return copies.with_facts(facts.assign(speaker=speakers, copy_of=sources, **{SYNTHETIC: changed.astype(float)}))
