"""Aligning frames to a Gaussian mixture."""

import numpy as np

from voxbayes.compute.kernels.cpu.jit import kernel
from voxbayes.compute.kernels.cpu.matrices import dot


@kernel
def expand(frames: np.ndarray, origin: np.ndarray, full: bool) -> np.ndarray:
    """For each x = frame − origin, the row [1, x, x²]; or, if `full`, [1, x, the packed triangle of xxᵀ]."""
    count, size = frames.shape
    rows = np.empty((count, 1 + size + (size * (size + 1) // 2 if full else size)), np.float32)
    x = np.empty(size, np.float32)
    for t in range(count):
        frame = frames[t]
        linear = rows[t, 1:]
        squares = rows[t, 1 + size :]
        rows[t, 0] = 1
        for i in range(size):
            linear[i] = x[i] = frame[i] - origin[i]
        for i in range(size):
            squares[i] = x[i] * x[i]
        for i in range(size if full else 0):
            row, scale = squares[i * (i + 1) // 2 :], x[i]
            # Whole vectors; the next row overwrites the excess.
            for j in range(min((i + 16) // 16 * 16, size, len(row))):
                row[j] = scale * x[j]
    return rows


@kernel
def _near_best(logits: np.ndarray, beam: float, peaks: np.ndarray, found: np.ndarray) -> int:
    """How many logits lie within `beam` of the largest; their positions go to `found`.

    Maxima are taken down the columns of a table of len(peaks) columns, which vectorises. Few columns reach the beam.
    """
    size, lanes = len(logits), len(peaks)
    peaks[:] = -np.inf
    for start in range(0, size, lanes):
        row = logits[start : start + lanes]
        for lane in range(len(row)):
            peaks[lane] = row[lane] if row[lane] > peaks[lane] else peaks[lane]
    best = peaks[0]
    for lane in range(lanes):
        best = peaks[lane] if peaks[lane] > best else best
    floor, count = best - np.float32(beam), 0
    for lane in range(lanes):
        if peaks[lane] >= floor:
            for position in range(lane, size, lanes):
                found[count] = position
                count += logits[position] >= floor
    return count


@kernel
def _keep_best(logits: np.ndarray, found: np.ndarray, count: int, most: int) -> None:
    """Move the `most` best of the found positions to the front."""
    # Picks the best to the front, or the worst to the back: whichever are fewer.
    for k in range(min(most, count - most)):
        sign, (start, stop) = (1, (k, count)) if 2 * most <= count else (-1, (0, count - k))
        pick = start
        for other in range(start + 1, stop):
            pick = other if sign * logits[found[other]] > sign * logits[found[pick]] else pick
        end = start if sign > 0 else stop - 1
        found[end], found[pick] = found[pick], found[end]


@kernel
def add_posteriors(
    rough: np.ndarray,
    beam: float,
    most: int,
    left: np.ndarray,
    right: np.ndarray,
    floor: float,
    values: np.ndarray,
    zeroth: np.ndarray,
    first: np.ndarray,
) -> float:
    """Pruned softmax with scatter: zeroth[c] += γ_tc and first[c] += γ_tc·values[t]. Returns Σ_t ln normaliser.

    A frame's candidates are the `most` best rough logits within `beam` of the best. Their true logits are
    left[t] · right[c], or the rough ones if `right` is empty. Posteriors under `floor` are dropped, never a frame's
    best, and the rest renormalised.
    """
    peaks = np.empty(128 if rough.shape[1] > 768 else 64, np.float32)
    found = np.empty(rough.shape[1] + 1, np.int64)
    weights, log_sum = np.empty(rough.shape[1], np.float32), 0.0
    cutoff = np.float32(np.log(floor) - 4 if floor > 0 else -np.inf)  # what lies lower barely moves the normaliser
    for t in range(len(rough)):
        row, value, best = rough[t], values[t], np.float32(-np.inf)
        count = _near_best(row, beam, peaks, found)
        _keep_best(row, found, count, most)
        count, mass = min(count, most), np.float32(0)
        for k in range(count):
            weights[k] = dot(left[t], right[found[k]]) if len(right) else row[found[k]]
            best = max(best, weights[k])
        for k in range(count):
            weights[k] = np.exp(weights[k] - best) if weights[k] - best > cutoff else 0
            mass += weights[k]
        log_sum += best + np.log(mass)
        least = min(np.float32(floor) * mass, np.float32(1))
        kept = 0
        kept_mass = np.float32(0)
        for k in range(count):
            weight = weights[k]
            weights[kept], found[kept] = weight, found[k]
            kept_mass += weight if weight >= least else np.float32(0)
            kept += weight >= least
        for k in range(kept):
            posterior, sums = weights[k] / kept_mass, first[found[k]]
            zeroth[found[k]] += posterior
            for d in range(len(value)):
                sums[d] += posterior * value[d]
    return log_sum
