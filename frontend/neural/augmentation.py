"""The chain of tempo, reverberation, noise and gain that a training crop passes through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft

from voxbayes.data.utterances import Utterances
from voxbayes.frontend.neural.bank import Bank
from voxbayes.frontend.neural.settings import Augmentation
from voxbayes.frontend.recordings import Skipped

_SIMULATED = 200
_NOISE_SECONDS = 3
_ROOM_SECONDS = 1  # of a response; the rest lies far under the speech
_TEMPO_HOP_SECONDS = 0.008
_OVERLAP = 4


@dataclass(frozen=True)
class Chain:
    settings: Augmentation
    rate: int
    noises: Bank
    rooms: Bank

    @classmethod
    def of(
        cls,
        settings: Augmentation,
        rate: int,
        noises: Utterances | None,
        rooms: Utterances | None,
        skipped: Skipped | None = None,
    ) -> Self:
        rng = np.random.default_rng(0)
        banks = (
            Bank.read(files, label, None, skipped)
            if files
            else Bank.of([simulate(rate, rng) for _ in range(_SIMULATED)], rate)
            for files, label, simulate in ((noises, "Reading noises", _noise), (rooms, "Reading rooms", _room))
        )
        return cls(settings, rate, *banks)

    def crop(self, speech: Bank, row: int, count: int, speed: float, rng: np.random.Generator) -> np.ndarray:
        """Played at `speed`, a recording has rate/speed samples for each of its own seconds."""
        settings = self.settings
        tempo, reverb, noise, gain = rng.random(4) < (settings.tempo, settings.reverb, settings.noise, settings.gain)
        factor = _within(settings.tempo_range, rng) if tempo else 1
        speed *= 1 + settings.speed_jitter * rng.uniform(-1, 1)
        samples = speech.crop(row, round(count * factor), self.rate / speed, rng)
        if tempo:
            samples = stretch(samples, count, round(self.rate * _TEMPO_HOP_SECONDS))
        if reverb:
            room = int(rng.integers(len(self.rooms)))
            samples = reverberate(samples, self.rooms.piece(room, 0, _ROOM_SECONDS * self.rooms.rates[room], self.rate))
        if noise:
            clip = int(rng.integers(len(self.noises)))
            added = self.noises.crop(clip, count, self.rate, rng)
            samples = add_noise(samples, added, _within(settings.snr_db, rng), self.noises.powers[clip])
        if gain:
            samples = np.clip(samples * 10 ** (_within(settings.gain_db, rng) / 20), -1, 1)
        return samples


def _within(bounds: Sequence[float], rng: np.random.Generator) -> float:
    return rng.uniform(bounds[0], bounds[1])


def add_noise(speech: np.ndarray, noise: np.ndarray, snr_db: float, clip_power: float) -> np.ndarray:
    """A crop counts as no quieter than its whole clip, so that a pause is not blown up to the full level."""
    power = max(noise @ noise / len(noise), clip_power)
    return speech + noise * np.float32(np.sqrt(speech @ speech / len(speech) / power * 10 ** (-snr_db / 10)))


def reverberate(speech: np.ndarray, response: np.ndarray) -> np.ndarray:
    """At the same time and power as before."""
    size = fft.next_fast_len(len(speech) + len(response), real=True)
    direct = int(np.abs(response).argmax())
    wet = fft.irfft(fft.rfft(speech, size) * fft.rfft(response, size), size)[direct : direct + len(speech)]
    return wet * np.sqrt(speech @ speech / (wet @ wet + 1e-20))


def stretch(samples: np.ndarray, count: int, hop: int) -> np.ndarray:
    """To `count` samples at the same pitch, by a phase vocoder.

    Each output frame takes its magnitudes from its place in the input, and its phases advance as they do there.
    """
    size, frames = _OVERLAP * hop, -(-count // hop) + _OVERLAP - 1
    window = np.hanning(size + 1)[:-1].astype(np.float32)
    starts = (np.arange(frames) * hop * len(samples) / count).astype(int)
    views = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (size - hop, 4 * size)), size)
    here, ahead = (fft.rfft(views[starts + shift] * window) for shift in (0, hop))
    steps = np.angle(ahead * here.conj())
    phases = np.angle(here[0]) + np.cumsum(steps, axis=0) - steps
    parts = (fft.irfft(np.abs(here) * (np.cos(phases) + 1j * np.sin(phases))) * window).reshape(frames, _OVERLAP, hop)
    overlapped = sum(parts[_OVERLAP - 1 - k : frames - k, k] for k in range(_OVERLAP))
    return np.ravel(overlapped)[:count] * np.float32(hop / (window @ window))


def _coloured(count: int, spread_db: float, rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise under a random spectral curve, which is straight between points half an octave apart."""
    octaves = np.log2(np.arange(1, count // 2 + 2) / (count // 2 + 1))
    curve_db = np.interp(octaves, np.linspace(-7, 0, 15), np.cumsum(rng.normal(-spread_db / 4, spread_db, 15)))
    return fft.irfft(fft.rfft(rng.standard_normal(count)) * 10 ** (curve_db / 20), count)


def _noise(rate: int, rng: np.random.Generator) -> np.ndarray:
    """Its level wanders, by up to 8 dB, ten times a second."""
    count, knots = _NOISE_SECONDS * rate, 10 * _NOISE_SECONDS
    level_db = np.interp(np.linspace(0, knots - 1, count), np.arange(knots), rng.normal(0, rng.uniform(0, 8), knots))
    return _coloured(count, 4, rng) * 10 ** (level_db / 20)


def _room(rate: int, rng: np.random.Generator) -> np.ndarray:
    """The direct sound, and a tail that falls by 60 dB in 0.1 to 0.6 s and holds −15 to 3 dB of its energy."""
    count = round(rate * rng.uniform(0.1, 0.6))
    tail = _coloured(count, 2, rng) * np.logspace(0, -3, count)
    return np.append(1, tail * 10 ** (rng.uniform(-15, 3) / 20) / np.linalg.norm(tail))
