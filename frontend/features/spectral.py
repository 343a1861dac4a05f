"""Spectrograms, log-mel filterbanks, MFCCs and PLP, as Kaldi (undithered) or python_speech_features has them.

Davis and Mermelstein, "Comparison of parametric representations for monosyllabic word recognition in continuously
spoken sentences", 1980: MFCCs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np

from voxbayes.compute import parallel
from voxbayes.compute.resources import current
from voxbayes.core.component import Component, Fraction, NonNegative, Positive, Size, derived
from voxbayes.core.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from voxbayes.errors import InputError
from voxbayes.frontend.features.plp import plp_cepstra
from voxbayes.frontend.speech.masks import at_times

_INT16_SCALE = 32768.0  # both tools work on 16-bit integers
_CEPSTRAL = "mfcc", "plp"


@dataclass(eq=False)
class Spectral(Component):
    """The settings and the arithmetic of single frames. `Features` describes the settings."""

    kind: Literal["mfcc", "plp", "fbank", "spectrogram", "log-spectrogram", "waveform"] = "mfcc"
    convention: Literal["kaldi", "psf"] = "kaldi"
    rate: Annotated[int, msgspec.Meta(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)] = 16000
    frame_ms: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 25
    shift_ms: Positive = 10
    snip_edges: bool = False
    window: Literal["povey", "hann", "hamming", "rectangular"] = "povey"
    preemphasis: Fraction = 0.97
    mels: Size = 30
    low_hz: NonNegative = 20
    high_hz: Positive = 7600
    cepstra: Size = 24
    lifter: NonNegative = 22
    energy: bool = True
    full_scale: Positive = field(default=32768, kw_only=True)
    floor_db: NonNegative = field(default=0, kw_only=True)
    floor_follows_db: NonNegative = field(default=0, kw_only=True)

    implied_by_format_1: ClassVar[Mapping[str, object]] = {"full_scale": 32768, "floor_db": 0, "floor_follows_db": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.low_hz < self.high_hz <= self.rate / 2:
            raise InputError(f"the band from low_hz to high_hz must lie under {self.rate / 2:g} Hz, half the rate.")
        if self.kind in _CEPSTRAL and self.cepstra > self.mels:
            raise InputError(f"cepstra ({self.cepstra}) cannot exceed mels ({self.mels}).")
        if min(self._samples(self.frame_ms), self._samples(self.shift_ms)) < 2:
            raise InputError("frame_ms and shift_ms are in milliseconds, and must span two samples or more.")

    @property
    def coefficients(self) -> int:
        """In each frame. A waveform's frames are its samples."""
        if self.kind in _CEPSTRAL:
            return self.cepstra
        return {"fbank": self.mels, "waveform": 1}.get(self.kind, self._fft_size // 2 + 1)

    def analyse(self, samples: np.ndarray, speech: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The (frames, coefficients) and each frame's log energy, for `samples` at the features' own rate.

        `speech` is a detector's mask. Without it, all frames set the level of `floor_db`.
        """
        kernels, psf = current().device.host.kernels, self.convention == "psf"
        length, shift = self._samples(self.frame_ms), self._samples(self.shift_ms)
        signal = np.ascontiguousarray(self._padded(samples, length, shift), np.float32)
        window, filters, cosines = self._matrices
        least = float(np.finfo(np.float64 if psf else np.float32).eps)
        banding = None if "spectrogram" in self.kind else filters

        def block(frames: slice) -> tuple[np.ndarray, np.ndarray]:
            part = signal[frames.start * shift : (frames.stop - 1) * shift + length]
            spectra = partial(kernels.power_spectra, part, shift, window, self._fft_size)
            if psf:  # its energy is that of the whole spectrum
                power, _ = spectra(0.0, False)
                return power if banding is None else power @ banding, np.sum(power, axis=1) / self._fft_size
            bands, energy = spectra(float(self.preemphasis), True, banding)
            return bands, energy * _INT16_SCALE**2

        count = 1 + (signal.shape[0] - length) // shift
        parts = parallel.run(block, parallel.blocks(count, kernels.frame_block))
        bands, energy = (np.concat(part) for part in zip(*parts, strict=True))
        energy = np.log(np.maximum(energy, least))
        if self.kind == "waveform":
            return samples[:, None], energy
        if self.full_scale != _INT16_SCALE:
            bands *= (self.full_scale / _INT16_SCALE) ** 2
        if self.floor_db:
            heard = bands if speech is None else bands[self.speech_frames(speech, count)]
            levels, reach = np.mean(heard, axis=0), 10 ** (self.floor_follows_db / 10)
            mean = np.mean(levels)
            bands += levels.clip(mean / reach, mean * reach) * 10 ** (-self.floor_db / 10)
        bands = np.maximum(bands, least)
        if self.kind not in _CEPSTRAL:
            return np.sqrt(bands) if self.kind == "spectrogram" else np.log(bands), energy
        if self.kind == "plp":
            cepstra = (plp_cepstra(bands, self._band_centres, self.cepstra) * self._lifter).astype(
                np.float32, order="C"
            )
        else:
            cepstra = np.log(bands) @ cosines
        if self.energy:
            cepstra[:, 0] = energy
        return cepstra, energy

    def speech_frames(self, speech: np.ndarray, count: int) -> np.ndarray:
        """The numbers of those among `count` frames whose middle is speech, by the detector's mask `speech`."""
        length, shift = self._samples(self.frame_ms), self._samples(self.shift_ms)
        first = length if self.snip_edges or self.convention == "psf" else shift
        frames = np.flatnonzero(at_times(speech, (first / 2 + shift * np.arange(count)) / self.rate))
        if not len(frames):
            raise InputError("holds too little speech to fill a frame.")
        return frames

    def _samples(self, milliseconds: float) -> int:
        return int(self.rate * milliseconds / 1000 + (0.5 if self.convention == "psf" else 0))

    @property
    def _fft_size(self) -> int:
        size = 1 << (self._samples(self.frame_ms) - 1).bit_length()
        return max(size, 512) if self.convention == "psf" else size

    def _padded(self, samples: np.ndarray, length: int, shift: int) -> np.ndarray:
        """The signal extended so that frame t starts at sample t·shift."""
        if len(samples) < length:
            raise InputError(f"has {len(samples)} samples, too few for one frame, so it holds no speech.")
        if self.convention == "psf":
            emphasised = np.append(samples[:1], samples[1:] - self.preemphasis * samples[:-1])
            return np.pad(emphasised, (0, -(len(samples) - length) % shift))
        if self.snip_edges:
            return samples
        count = max(1, (len(samples) + shift // 2) // shift)
        before = length // 2 - shift // 2
        mirrored = np.concatenate(
            [samples[: max(before, 0)][::-1], samples[max(-before, 0) :], samples[: -length - 1 : -1]]
        )
        return mirrored[: (count - 1) * shift + length]

    @derived
    def _matrices(self) -> tuple[np.ndarray, ...]:
        length = self._samples(self.frame_ms)
        windows = {"povey": np.hanning(length) ** 0.85, "hann": np.hanning(length), "hamming": np.hamming(length)}
        order = np.arange(self.cepstra)
        cosines = np.cos(np.pi / self.mels * np.outer(np.arange(self.mels) + 0.5, order))
        cosines *= np.sqrt(np.where(order, 2, 1) / self.mels) * self._lifter
        matrices = _INT16_SCALE * windows.get(self.window, np.ones(length)), self._filters(), cosines
        return tuple(np.ascontiguousarray(matrix, np.float32) for matrix in matrices)

    @property
    def _lifter(self) -> np.ndarray:
        return 1 + self.lifter / 2 * np.sin(np.pi * np.arange(self.cepstra) / (self.lifter or 1))

    @property
    def _band_centres(self) -> np.ndarray:
        """In Hz."""
        return np.geomspace(700 + self.low_hz, 700 + self.high_hz, self.mels + 2)[1:-1] - 700

    def _filters(self) -> np.ndarray:
        """(FFT bins, mels): triangles, evenly spaced in mel."""
        size = self._fft_size
        if self.convention == "psf":
            from python_speech_features import get_filterbanks

            return get_filterbanks(self.mels, size, self.rate, self.low_hz, self.high_hz).T / size
        bins = np.log1p(np.fft.rfftfreq(size, 1 / self.rate) / 700)
        edges, step = np.linspace(
            np.log1p(self.low_hz / 700), np.log1p(self.high_hz / 700), self.mels + 2, retstep=True
        )
        return np.maximum(0, 1 - np.abs(bins[:, None] - edges[1:-1]) / step)
