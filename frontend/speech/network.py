"""The small network that hears speech and judges its quality: dilated convolutions over log-mel bands, in NumPy.

`experiments/speech_training` trains it. Stored models name their weights, so released weights never change, and
nor does anything here that they depend on.
"""

from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxbayes.compute import parallel
from voxbayes.compute.fourier import fast_size
from voxbayes.compute.resources import current

BANDS = 64
LOW_HZ, HIGH_HZ = 60, 8000
FRAME_SECONDS, SHIFT_SECONDS = 0.032, 0.02
DILATIONS = 1, 2, 4, 8, 16, 1  # in steps of two frames
_LEVEL_FRAMES = 51  # the loudest of these sets the level
_FLOOR = 1e-8  # of that level
_CHUNK_STEPS = 1024
_CONTEXT_STEPS = sum(DILATIONS) + _LEVEL_FRAMES // 4 + 3  # that reach an output from either side


class Estimates(NamedTuple):
    """For each step of about 40 ms: its middle in seconds, the log odds of speech, and a row of measures.

    The measures are the bandwidth in Hz, the SNR and the reverberation in dB, and the distortion.
    """

    times: np.ndarray
    log_odds: np.ndarray
    measures: np.ndarray


def estimate(samples: np.ndarray, rate: int, weights: str) -> Estimates:
    """The estimates of the network named `weights`, for one channel's float32 samples at any rate.

    A long recording goes in overlapping chunks, which give what it would give whole.
    """
    layers, step = _layers(weights), 2 * round(rate * SHIFT_SECONDS)
    parts = []
    for chunk in parallel.blocks(max(1, len(samples) // step), _CHUNK_STEPS):
        first = max(0, chunk.start - _CONTEXT_STEPS)
        bands = mel_bands(samples[first * step : (chunk.stop + _CONTEXT_STEPS) * step], rate)
        parts.append(_forward(network_input(bands), layers)[chunk.start - first : chunk.stop - first])
    outputs = np.concatenate(parts)
    return Estimates(step_times(len(outputs), rate), outputs[:, 0], outputs[:, 1:])


def step_times(steps: int, rate: int) -> np.ndarray:
    """Step k is centred between frames 2k and 2k + 1."""
    return (2 * np.arange(steps) + 0.5) * round(rate * SHIFT_SECONDS) / rate + FRAME_SECONDS / 2


def mel_bands(samples: np.ndarray, rate: int) -> np.ndarray:
    """(frames, BANDS) of power. Frames last equally long at every rate, so that nothing need be resampled."""
    window, size, filters = _analysis(rate)
    shift = round(rate * SHIFT_SECONDS)
    if len(samples) < len(window) + shift:
        samples = np.pad(samples, (0, len(window) + shift - len(samples)))
    kernels = current().device.host.kernels
    return kernels.power_spectra(np.ascontiguousarray(samples, np.float32), shift, window, size, 0.0, True, filters)[0]


def network_input(bands: np.ndarray) -> np.ndarray:
    """The log of (..., frames, BANDS) against the loudest frame nearby, so that no gain changes it."""
    powers = bands.sum(axis=-1)
    margin = np.zeros((*powers.shape[:-1], _LEVEL_FRAMES // 2), powers.dtype)
    level = sliding_window_view(np.concatenate([margin, powers, margin], axis=-1), powers.shape[-1], -1).max(axis=-2)
    return np.log(bands / (level[..., None] + np.float32(1e-30)) + np.float32(_FLOOR)) / 4 + 2.5


def _forward(frames: np.ndarray, layers: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """(frames // 2, outputs). A convolution is one GEMM over its taps laid side by side, with zeros past the ends."""
    (first, first_bias), *blocks, (last, last_bias) = layers
    steps, margin = len(frames) // 2, max(DILATIONS)
    padded = np.zeros((len(frames) + 2, BANDS), np.float32)
    padded[1:-1] = frames
    pairs = padded[: 2 * steps + 2].reshape(steps + 1, -1)
    buffer = np.zeros((steps + 2 * margin, len(first_bias)), np.float32)
    hidden = buffer[margin:-margin]
    np.maximum(np.concatenate([pairs[:-1], pairs[1:]], axis=1) @ first + first_bias, 0, out=hidden)
    for dilation, (weight, bias) in zip(DILATIONS, blocks, strict=True):
        taps = [buffer[margin + lag : margin + lag + steps] for lag in (-dilation, 0, dilation)]
        hidden += np.maximum(np.concatenate(taps, axis=1) @ weight + bias, 0)
    return hidden @ last + last_bias


@cache
def _layers(weights: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each layer's matrix and bias."""
    with files(__package__).joinpath(f"{weights}.npz").open("rb") as file, np.load(file) as stored:
        arrays = [stored[name].astype(np.float32) for name in stored.files]
    return list(zip(arrays[::2], arrays[1::2], strict=True))


@lru_cache(8)
def _analysis(rate: int) -> tuple[np.ndarray, int, np.ndarray]:
    """The window, the FFT's size, and (bins up to HIGH_HZ, BANDS) triangles, evenly spaced in mel."""
    length = round(rate * FRAME_SECONDS)
    size = fast_size(length)
    hz = np.fft.rfftfreq(size, 1 / rate)
    edges, step = np.linspace(np.log1p(LOW_HZ / 700), np.log1p(HIGH_HZ / 700), BANDS + 2, retstep=True)
    filters = np.maximum(0, 1 - np.abs(np.log1p(hz[hz <= HIGH_HZ, None] / 700) - edges[1:-1]) / step)
    return np.hanning(length).astype(np.float32), size, filters.astype(np.float32)
