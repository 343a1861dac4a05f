"""Drawing a recording condition, and putting audio through it.

Ko and others, "Audio augmentation for speech recognition", Interspeech 2015: the changes of speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from voxbayes.frontend.augmentation import effects
from voxbayes.frontend.augmentation.lines import TELEPHONE_CODECS, Line, compress, telephone_codec, transform_codec
from voxbayes.frontend.augmentation.noises import simulate_noise
from voxbayes.frontend.augmentation.pool import AudioPool
from voxbayes.frontend.augmentation.rooms import simulate_room
from voxbayes.frontend.augmentation.settings import Augmentation
from voxbayes.frontend.recordings import Skipped

_SIMULATED = 300  # rooms, and as many noises
_ROOM_SECONDS = 1  # of a user's response; the rest lies far under the speech
_TEMPO_HOP_SECONDS = 0.008
_COARSENESS = 0.4, 1.8
_CLIPPING_DEVIATIONS = 0.7, 3.0
_COMPRESSIONS = ("libopus", 6000), ("libopus", 8000), ("libopus", 11000), ("libmp3lame", 8000), ("libmp3lame", 16000)


@dataclass(frozen=True)
class Surroundings:
    """One room, noise, line and codec, any of which may be absent. Many recordings can share them."""

    room: int | None = None
    noise: int | None = None
    snr_db: float = np.inf
    clipping: float | None = None  # in deviations
    line: Line | None = None
    codec: float | None = None  # from 0 to 1: which one, or how coarse
    compression: tuple[str, int] | None = None  # a real encoder, and its bits per second


@dataclass(frozen=True)
class Augmenter:
    """Without the user's own `noises` or `rooms`, they are simulated."""

    settings: Augmentation
    noises: AudioPool | None = None
    rooms: AudioPool | None = None

    @classmethod
    def of(cls, settings: Augmentation, skipped: Skipped | None = None) -> Self:
        noises, rooms = settings.sources()
        return cls(
            settings,
            AudioPool.read(noises, "Reading noises", None, skipped) if noises else None,
            AudioPool.read(rooms, "Reading rooms", None, skipped) if rooms else None,
        )

    def draw(self, rng: np.random.Generator) -> Surroundings:
        settings = self.settings
        chances = settings.reverb, settings.noise, settings.clipping, settings.line, settings.codec
        room, noise, clipping, line, codec = rng.random(len(chances)) < chances
        compression = settings.compression and rng.random() < settings.compression
        return Surroundings(
            room=int(rng.integers(len(self.rooms) if self.rooms else _SIMULATED)) if room else None,
            noise=int(rng.integers(len(self.noises) if self.noises else _SIMULATED)) if noise else None,
            snr_db=_within(settings.snr_db, rng) if noise else np.inf,
            clipping=_within(_CLIPPING_DEVIATIONS, rng) if clipping else None,
            line=Line.draw(rng) if line else None,
            codec=rng.random() if codec else None,
            compression=_COMPRESSIONS[rng.integers(len(_COMPRESSIONS))] if compression else None,
        )

    def degrade(
        self, samples: np.ndarray, rate: int, surroundings: Surroundings, rng: np.random.Generator
    ) -> np.ndarray:
        """In the order in which sound meets them. `rng` picks only the stretch of the noise."""
        if surroundings.room is not None:
            samples = effects.convolve(samples, self.response(surroundings.room, rate))
        if surroundings.noise is not None:
            noise, power = self.noise(surroundings.noise, len(samples), rate, rng)
            samples = effects.add_noise(samples, noise, surroundings.snr_db, power)
        if surroundings.clipping is not None:
            samples = effects.overload(samples, surroundings.clipping)
        line, codec = surroundings.line, surroundings.codec
        if line:
            samples = line.transmit(samples, rate)
        if line and line.telephone:
            name = "ULAW" if codec is None else TELEPHONE_CODECS[int(codec * len(TELEPHONE_CODECS))]
            samples = telephone_codec(samples, rate, name)
        elif codec is not None:
            samples = transform_codec(samples, rate, np.interp(codec, (0, 1), _COARSENESS))
        return compress(samples, rate, *surroundings.compression) if surroundings.compression else samples

    def crop(
        self, speech: AudioPool, row: int, count: int, rate: int, speed: float, rng: np.random.Generator
    ) -> np.ndarray:
        """A network's training crop. Played at `speed`, a recording has rate/speed samples for each of its seconds."""
        settings = self.settings
        tempo, gain = rng.random(2) < (settings.tempo, settings.gain)
        factor = _within(settings.tempo_range, rng) if tempo else 1
        speed *= 1 + settings.speed_jitter * rng.uniform(-1, 1)
        samples = speech.crop(row, round(count * factor), rate / speed, rng)
        if tempo:
            samples = effects.stretch(samples, count, round(rate * _TEMPO_HOP_SECONDS))
        samples = self.degrade(samples, rate, self.draw(rng), rng)
        return np.clip(samples * 10 ** (_within(settings.gain_db, rng) / 20), -1, 1) if gain else samples

    def response(self, room: int, rate: int) -> np.ndarray:
        if self.rooms:
            return self.rooms.piece(room, 0, _ROOM_SECONDS * self.rooms.rates[room], rate)
        return _simulated_room(room, rate)

    def noise(self, clip: int, count: int, rate: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """`count` samples from a random place in a clip, and the power of the whole clip."""
        if self.noises:
            return self.noises.crop(clip, count, rate, rng), self.noises.powers[clip]
        noise = _simulated_noise(clip, rate)
        return np.resize(np.roll(noise, rng.integers(len(noise))), count), 1.0


def _within(bounds: Sequence[float], rng: np.random.Generator) -> float:
    return rng.uniform(bounds[0], bounds[1])


@lru_cache(_SIMULATED)
def _simulated_room(number: int, rate: int) -> np.ndarray:
    return simulate_room(rate, np.random.default_rng([0, number]))


@lru_cache(_SIMULATED)
def _simulated_noise(number: int, rate: int) -> np.ndarray:
    return simulate_noise(rate, np.random.default_rng([1, number]))
