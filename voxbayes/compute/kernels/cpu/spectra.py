"""Power spectra of frames.

NumPy's FFT fills vector registers of four floats. For sizes that are powers of two, the one here takes LANES frames at
a time, one in each lane, and goes from the samples to their power without leaving the cache.

A real frame x of size 2M is transformed as the M complex numbers z_n = x_2n + i·x_2n+1. With Z their transform and
w = exp(−πi/M), 2·X_k = (Z_k + Z*_M−k) − i·wᵏ·(Z_k − Z*_M−k). Cooley and Tukey, "An Algorithm for the Machine
Calculation of Complex Fourier Series", 1965.
"""

from functools import cache

import numpy as np

from voxbayes.compute.kernels.arrays import ArrayKernels
from voxbayes.compute.kernels.cpu.jit import inlined, kernel
from voxbayes.compute.kernels.cpu.matrices import aligned
from voxbayes.compute.kernels.cpu.registers import LANES, butterfly, real_power, transpose, weighted_sum


def power_spectra(
    signal: np.ndarray,
    shift: int,
    window: np.ndarray,
    size: int,
    preemphasis: float,
    center: bool,
    filters: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    if size & (size - 1) or size < LANES:
        return ArrayKernels().power_spectra(signal, shift, window, size, preemphasis, center, filters)
    bands, starts, stops = _each_bin(size // 2 + 1) if filters is None else _bands(filters)
    count = 1 + (len(signal) - len(window)) // shift
    power, energies = np.empty((count, len(bands)), np.float32), np.empty(count, np.float32)
    emphasis = np.float32(preemphasis)
    _fill(signal, shift, window, emphasis, center, *_tables(size), bands, starts, stops, power, energies)
    return power, energies


@kernel
def _bands(filters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(bands, bins) of weights, and where each band starts and stops: a matrix product would add mostly zeros."""
    bins, count = filters.shape
    bands, starts, stops = np.zeros((count, bins), np.float32), np.zeros(count, np.intp), np.zeros(count, np.intp)
    for k in range(bins):
        for band in range(count):
            if filters[k, band]:
                if not stops[band]:
                    starts[band] = k
                bands[band, k], stops[band] = filters[k, band], k + 1
    return bands, starts, stops


def _each_bin(bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for bands of one bin each. They share one row of weights, since a square would grow with the frame."""
    return np.broadcast_to(np.ones(bins, np.float32), (bins, bins)), np.arange(bins), np.arange(1, bins + 1)


@cache
def _tables(size: int) -> tuple[np.ndarray, np.ndarray]:
    """wᵏ for k from 0 to M, as pairs of floats; and each n under M with its bits reversed."""
    reversed_bits = np.zeros(1, np.intp)
    while len(reversed_bits) < size // 2:
        reversed_bits = np.r_[2 * reversed_bits, 2 * reversed_bits + 1]
    return np.exp(-2j * np.pi * np.arange(size // 2 + 1) / size).astype(np.complex64).view(np.float32), reversed_bits


@kernel
def _fill(
    signal: np.ndarray,
    shift: int,
    window: np.ndarray,
    preemphasis: np.float32,
    center: bool,
    roots: np.ndarray,
    reversed_bits: np.ndarray,
    bands: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    power: np.ndarray,
    energies: np.ndarray,
) -> None:
    size, half = 2 * len(reversed_bits), len(reversed_bits)
    frames, z = aligned(LANES * size), aligned(size * LANES)
    squares, total = aligned((half + 1) * LANES), aligned(LANES)
    for first in range(0, len(power), LANES):
        lanes = min(LANES, len(power) - first)
        for lane in range(lanes):
            samples = signal[(first + lane) * shift :][: len(window)]
            energies[first + lane] = _window(samples, window, preemphasis, center, frames[lane * size :])
        for n in range(0, size, LANES):
            transpose(frames[n:], size, z[n * LANES :])
        span = half // 2
        while span:  # splits each transform of length 2·span in two; in the end, Z_k lies at k's reversed bits
            for block, start in enumerate(range(0, half, 2 * span)):
                root = 2 * reversed_bits[block]
                for k in range(start, start + span):
                    butterfly(z, k, k + span, roots, root)
            span //= 2
        for k in range(half + 1):
            real_power(z, reversed_bits[k & (half - 1)], reversed_bits[-k & (half - 1)], roots, k, squares)
        for band, start in enumerate(starts):
            weighted_sum(bands[band, start:], stops[band] - start, squares[start * LANES :], total)
            for lane in range(lanes):
                power[first + lane, band] = total[lane] * np.float32(0.25)


@inlined
def _window(x: np.ndarray, window: np.ndarray, keep: np.float32, center: bool, frame: np.ndarray) -> np.float32:
    """Write the centred, pre-emphasised and windowed samples to the start of `frame`, and return their raw energy."""
    mean, energy = np.float32(0), np.float32(0)
    if center:
        for n in range(len(x)):
            mean += x[n]
        mean /= np.float32(len(x))
    for n in range(len(x)):
        energy += (x[n] - mean) * (x[n] - mean)
    frame[0] = (x[0] - mean) * (1 - keep) * window[0]
    now, before, taper, rest = x[1:], x[:-1], window[1:], frame[1:]
    for n in range(len(now)):
        rest[n] = ((now[n] - mean) - keep * (before[n] - mean)) * taper[n]
    return energy
