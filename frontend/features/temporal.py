"""Steps across the frames of one recording: deltas and sliding normalisation."""

import operator
from functools import reduce

import numpy as np

from voxbayes.compute.device import Array
from voxbayes.compute.resources import current


def add_deltas(frames: Array, order: int, window: int, *, pad_once: bool = True) -> Array:
    """Append regression slopes over ±window frames, the end frames repeated.

    Kaldi repeats the ends of the input only (`pad_once`); python_speech_features repeats those of each order.
    """
    xp, count = current().device.xp, frames.shape[0]
    norm = 2 * sum(lag * lag for lag in range(1, window + 1))

    def padded(rows: Array, extra: int) -> Array:
        return xp.concat([rows[:1, :]] * extra + [rows] + [rows[-1:, :]] * extra)

    parts = [frames]
    rows = padded(frames, order * window) if pad_once else frames
    for _ in range(order):
        rows = rows if pad_once else padded(rows, window)
        end = rows.shape[0] - window
        rises = (rows[window + lag : end + lag, :] - rows[window - lag : end - lag, :] for lag in range(1, window + 1))
        rows = reduce(operator.add, (lag / norm * rise for lag, rise in enumerate(rises, 1)))
        margin = (rows.shape[0] - count) // 2
        parts.append(rows[margin : margin + count, :])
    return xp.concat(parts, axis=1)


def sliding_mean(frames: Array, window: int) -> Array:
    """The float64 mean over a centred window that shifts inward at the ends; 0 means the whole recording."""
    xp, count = current().device.xp, frames.shape[0]
    if not 0 < window < count:
        return xp.mean(xp.astype(frames, xp.float64), axis=0, keepdims=True)
    sums = xp.cumulative_sum(frames, axis=0, dtype=xp.float64, include_initial=True)
    starts = np.clip(np.arange(count) - window // 2, 0, count - window)
    return xp.take((sums[window:, :] - sums[:-window, :]) / window, xp.asarray(starts), axis=0)


def normalize(frames: Array, window: int, *, variance: bool) -> Array:
    xp = current().device.xp
    mean = sliding_mean(frames, window)
    if not variance:
        return frames - xp.astype(mean, xp.float32)
    spread = sliding_mean(xp.astype(frames, xp.float64) ** 2, window) - mean**2
    return xp.astype((frames - mean) / xp.sqrt(xp.maximum(spread, 1e-10)), xp.float32)
