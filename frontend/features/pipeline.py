"""The whole way from a recording to the frames that a model sees."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from voxbayes.compute.device import Array
from voxbayes.compute.resources import current
from voxbayes.data.model import Count, Natural, check_choice
from voxbayes.errors import InputError
from voxbayes.frontend.features import temporal
from voxbayes.frontend.features.spectral import Spectral

_PLAIN = {"deltas": 0, "normalization": "none", "vad": "none"}
PRESETS: dict[str, dict[str, Any]] = {
    "kaldi-16k": {},
    "kaldi-8k": {"rate": 8000, "mels": 23, "cepstra": 20, "high_hz": 3700},
    "fbank": _PLAIN | {"kind": "fbank", "mels": 80, "high_hz": 8000, "window": "hamming", "snip_edges": True},
    "psf": _PLAIN
    | {"convention": "psf", "mels": 26, "cepstra": 13, "low_hz": 0, "high_hz": 8000, "window": "rectangular", "delta_window": 2},
}


@dataclass(eq=False)
class Features(Spectral):
    """Resampling, MFCCs or filterbanks, deltas, sliding normalisation and voice activity detection, in that order."""

    deltas: Natural = 2
    delta_window: Count = 3
    normalization: Literal["none", "mean", "mean-variance"] = "mean"
    normalization_window: Natural = 300
    vad: Literal["none", "kaldi"] = "kaldi"
    vad_threshold: float = 5.5
    vad_mean_scale: float = 0.5

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        check_choice("preset", name, PRESETS)
        return cls.from_settings(PRESETS[name] | changes)

    @property
    def dim(self) -> int:
        return (self.cepstra if self.kind == "mfcc" else self.mels) * (self.deltas + 1)

    def transform(self, samples: np.ndarray, rate: int | None = None) -> np.ndarray:
        """(frames, dim) for one channel: floats in [−1, 1], or integers at their type's full scale."""
        samples = np.asarray(samples)
        if samples.ndim != 1 or samples.dtype.kind not in "fi" or not np.isfinite(samples).all():
            raise InputError("samples must be one channel of finite numbers, floats or signed integers.")
        scale = -np.iinfo(samples.dtype).min if samples.dtype.kind == "i" else 1
        return current().device.to_host(self.on_device(samples.astype(np.float32) / scale, rate or self.rate))

    def on_device(self, samples: np.ndarray, rate: int) -> Array:
        device = current().device
        if rate != self.rate:
            import soxr

            samples = soxr.resample(samples, rate, self.rate)
        frames, log_energy = self.analyse(samples)
        if self.deltas:
            frames = temporal.add_deltas(frames, self.deltas, self.delta_window, pad_once=self.convention == "kaldi")
        if self.normalization != "none":
            frames = temporal.normalize(frames, self.normalization_window, variance=self.normalization != "mean")
        if self.vad == "none":
            return frames
        voiced = temporal.kaldi_vad(device.to_host(log_energy), self.vad_threshold, self.vad_mean_scale)
        if not voiced.any():
            raise InputError("holds no speech: the voice activity detector kept no frame.")
        return device.xp.take(frames, device.xp.asarray(np.flatnonzero(voiced)), axis=0)
