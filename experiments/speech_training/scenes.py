"""Training examples: speech and other sounds in a room, under noise and down a line, with the true measures."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soxr
from scipy.ndimage import uniform_filter1d

from voxbayes.experiments.speech_training.sounds import RATE, log_uniform
from voxbayes.experiments.speech_training.sources import SECONDS, TEACHER_HOP, Talk, simulated_talk
from voxbayes.frontend.augmentation import effects
from voxbayes.frontend.augmentation.lines import Line, compress, telephone_codec, transform_codec
from voxbayes.frontend.augmentation.noises import simulate_noise
from voxbayes.frontend.augmentation.rooms import simulate_room
from voxbayes.frontend.speech.network import mel_bands, step_times

COUNT = SECONDS * RATE
FRAMES = 298
_TIMES = step_times(FRAMES // 2, RATE)
_DRY_DB, _CLEAN_DB, _FULL_BAND_HZ = -30.0, 40.0, 7800.0


class Example(NamedTuple):
    bands: np.ndarray  # (FRAMES, bands), the log of their power
    targets: np.ndarray  # (steps, 5): the chance of speech and the network's four measures, NaN where unknown


@dataclass
class Mixer:
    talks: list[Talk]
    sounds: list[np.ndarray]
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.rooms = [simulate_room(RATE, self.rng) for _ in range(500)]
        self.noises = [simulate_noise(RATE, self.rng) for _ in range(400)]

    def example(self) -> Example:
        rng = self.rng
        talk, spoken = self._talk(), rng.random() < 0.68
        if spoken and rng.random() < 0.08:
            talk = simulated_talk(rng)
        if spoken:
            foreground, speech = self._with_speech(talk)
            if rng.random() < 0.1:  # a second talker, at the same time
                other, theirs = self._with_speech(self._talk())
                foreground = foreground + other * np.float32(10 ** (-rng.uniform(0, 20) / 20))
                speech = np.maximum(speech, theirs)
        else:
            foreground, speech = self._sound(), np.zeros(len(_TIMES))

        reverberation = _DRY_DB if talk.dry else np.nan
        if rng.random() < 0.4:
            response = self._room()
            foreground, late_db = effects.convolve(foreground, response), late_to_early_db(response)
            reverberation = max(late_db, _DRY_DB) if talk.dry or late_db > -10 else np.nan
        noise = self._noise() * 10 ** (
            -rng.choice([rng.uniform(-5, 10), rng.uniform(0, 25), rng.uniform(10, 40), 200, 200]) / 20
        )

        bandwidth, distortion, line = _FULL_BAND_HZ, 0.0, Line.draw(rng) if rng.random() < 0.4 else None
        if line:
            foreground, noise = (line.transmit(part.astype(np.float32), RATE) for part in (foreground, noise))
            bandwidth = min(bandwidth, line.high_hz * 100 ** (1 / (4 * line.order)))  # where it is 20 dB down
        mixed = (foreground + noise).astype(np.float32)
        if not line and rng.random() < 0.08:
            deviations = rng.uniform(0.5, 3)
            mixed, distortion = effects.overload(mixed, deviations), np.interp(deviations, (0.5, 3), (1, 0.1))
        mixed, edge, damage = self._encoded(mixed, telephone=bool(line and line.telephone))
        bandwidth, distortion = min(bandwidth, edge), max(distortion, damage)
        if rng.random() < (0.4 if bandwidth < _FULL_BAND_HZ else 0.1):  # the recorder's own hiss or hum
            hiss = rng.standard_normal(COUNT, np.float32) if rng.random() < 0.5 else self._simulated_noise()
            hiss = hiss * np.float32(10 ** (-rng.uniform(10, 70) / 20))
            mixed, noise = mixed + hiss, noise + hiss
        if rng.random() < 0.06:
            mixed = self._gated(mixed)

        snr = _snr_db(foreground, noise, speech, talk.noise_share)
        if rng.random() < 0.12:
            rate = int(rng.choice([6000, 8000, 8000, 8000, 8000, 11025, 12000]))
            mixed = soxr.resample(soxr.resample(mixed, RATE, rate), rate, RATE)
            bandwidth = min(bandwidth, 0.48 * rate)
        targets = np.stack(np.broadcast_arrays(speech, bandwidth, snr, reverberation, distortion), axis=1)
        targets[speech < 0.5, 1:] = np.nan
        return Example(np.log(mel_bands(mixed, RATE)[:FRAMES] + 1e-20).astype(np.float16), targets.astype(np.float16))

    def _talk(self) -> Talk:
        return self.talks[self.rng.integers(len(self.talks))]

    def _with_speech(self, talk: Talk) -> tuple[np.ndarray, np.ndarray]:
        """Speech of unit power, perhaps with silence or another sound right before or after it, and its labels."""
        rng = self.rng
        speed = rng.uniform(0.9, 1.25) if rng.random() < 0.35 else 1
        samples = talk.samples.astype(np.float32)
        active = np.repeat(talk.speech > 0.5, TEACHER_HOP)
        samples /= samples[: len(active)][active].std()
        if speed != 1:
            samples = soxr.resample(samples, speed * RATE, RATE, "MQ")
        start = 0
        if rng.random() < 0.45:
            start = int(rng.integers(COUNT * 2 // 3) * rng.choice([-1, 1, 1]))
        lead_in = int(active.argmax() / speed) if rng.random() < 0.5 else 0  # cut off, so that there is no gap
        places = np.arange(COUNT) - start + lead_in
        inside = (places >= lead_in) & (places < len(samples))
        gain = 0 if rng.random() < 0.25 else 10 ** (rng.uniform(-15, 10) / 20)
        around = self._sound() * np.float32(gain) if gain else np.float32(0)
        if not start and rng.random() < 0.6:
            places, inside = places % len(samples), np.ones(COUNT, bool)
        steps = (_TIMES * RATE).astype(int)
        labels = talk.speech[(places[steps] * speed / TEACHER_HOP).astype(int).clip(0, len(talk.speech) - 1)]
        return np.where(inside, samples.take(places, mode="clip"), around), np.where(inside[steps], labels, 0)

    def _sound(self) -> np.ndarray:
        rng = self.rng
        if rng.random() < 0.12:
            return self._simulated_noise()
        sound = self.sounds[rng.integers(len(self.sounds))].astype(np.float32)
        sound = soxr.resample(sound, RATE * log_uniform(0.75, 1.5, rng), RATE, "QQ")
        return self._looped(sound)

    def _simulated_noise(self) -> np.ndarray:
        return self._looped(self.noises[self.rng.integers(len(self.noises))])

    def _noise(self) -> np.ndarray:
        kind = self.rng.random()
        if kind < 0.1:  # babble
            talks = [self._talk().samples.astype(np.float32) for _ in range(self.rng.integers(8, 14))]
            return self._looped(np.sum([self._looped(talk) for talk in talks], axis=0))
        return self._sound() if kind < 0.6 else self._simulated_noise()

    def _looped(self, samples: np.ndarray) -> np.ndarray:
        """From a random place, at unit power."""
        samples = np.resize(np.roll(samples, self.rng.integers(len(samples))), COUNT)
        return samples / (samples.std() + np.float32(1e-9))

    def _room(self) -> np.ndarray:
        """Some get a weaker tail, as near the mouth, and some a stronger one, as round a corner."""
        response = self.rooms[self.rng.integers(len(self.rooms))].copy()
        response[1:] *= 10 ** (self.rng.choice([0, self.rng.uniform(-12, 20)]) / 20)
        return response

    def _encoded(self, samples: np.ndarray, *, telephone: bool) -> tuple[np.ndarray, float, float]:
        """Perhaps through a codec; with the upper edge that it leaves, and how much damage it counts as."""
        rng, choice = self.rng, self.rng.random()
        if telephone:
            name, damage = [("ULAW", 0), ("ULAW", 0), ("IMA_ADPCM", 0.2), ("GSM610", 0.6)][rng.integers(4)]
            return telephone_codec(samples, RATE, name), 3850, damage
        if choice < 0.06:
            coarseness = rng.uniform(0.4, 2)
            return transform_codec(samples, RATE, coarseness), np.inf, coarseness / 2
        if choice < 0.11:
            return compress(samples, RATE, "libopus", 6000), 3900, 1
        if choice < 0.13:
            return compress(samples, RATE, "libopus", 10000), np.inf, 0.5
        if choice < 0.17:
            return compress(samples, RATE, "libmp3lame", 16000), 5600, 0.7
        return samples, np.inf, 0

    def _gated(self, samples: np.ndarray) -> np.ndarray:
        """Quiet stretches turned down or off, as noise suppression and silence compression leave them."""
        blocks = samples.reshape(-1, 160)
        power = uniform_filter1d(blocks.var(axis=1), 7)
        quiet = power < power.mean() * 10 ** (-self.rng.uniform(15, 35) / 10)
        return (blocks * np.where(quiet, self.rng.choice([0, 0.1]), 1)[:, None]).ravel()


def late_to_early_db(response: np.ndarray) -> float:
    """Minus the clarity index C50."""
    boundary = np.abs(response).argmax() + RATE // 20
    return 10 * np.log10(np.sum(response[boundary:] ** 2) / np.sum(response[:boundary] ** 2) + 1e-9)


def _snr_db(foreground: np.ndarray, noise: np.ndarray, speech: np.ndarray, own_share: float) -> np.ndarray:
    """At each step: the power of all the speech over that of the noise in the second around it."""
    if not (speech > 0.5).any():
        return np.full(len(speech), np.nan)
    signal, noise = (mel_bands(part, RATE)[:FRAMES:2].sum(axis=1, dtype=float) for part in (foreground, noise))
    share = uniform_filter1d(noise, 25).clip(0) / signal[speech > 0.5].mean() + own_share
    return np.clip(-10 * np.log10(share + 1e-9), -10, _CLEAN_DB)
