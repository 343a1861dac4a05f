"""Aligning frames to a Gaussian mixture."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from voxbayes.compute.kernels.arrays import Pruning
from voxbayes.compute.kernels.cpu.jit import kernel
from voxbayes.compute.kernels.cpu.matrices import aligned, aligned_copy, dot
from voxbayes.compute.kernels.cpu.registers import COLUMNS, ROWS, WORD, block_product, largest, reaching

_LOWEST = np.finfo(np.float32).min  # of a logit; the padding lies under it


@kernel
def expand(frames: np.ndarray, origin: np.ndarray, full: bool) -> np.ndarray:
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
def _near_best(logits: np.ndarray, beam: float, found: np.ndarray) -> int:
    """How many logits lie within `beam` of the largest; their positions go to `found`. They come in whole words."""
    floor, count = max(largest(logits) - np.float32(beam), _LOWEST), 0
    for start in range(0, len(logits), WORD):
        bits = reaching(logits[start:], floor)
        while bits:
            found[count] = start + trailing_zeros(bits)  # type: ignore[call-arg]
            count += 1
            bits &= bits - np.uint64(1)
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


def arrange_weights(weights: np.ndarray) -> np.ndarray:
    """(panels, K, COLUMNS), in the order in which they are read. A library's product would do that for each block."""
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % WORD)])
    return aligned_copy(padded.reshape(len(weights), -1, COLUMNS).swapaxes(0, 1))


@kernel
def _multiply(frames: np.ndarray, panels: np.ndarray, room: np.ndarray, logits: np.ndarray) -> None:
    """The rough logits of the first ROWS frames, which stay in the first-level cache. Both results are flat."""
    depth = frames.shape[1]
    for t in range(min(ROWS, len(frames))):
        for k in range(depth):
            room[t * depth + k] = frames[t, k]
    for panel in range(len(panels)):
        block_product(room, depth, panels[panel], logits[panel * COLUMNS :], len(panels) * COLUMNS)


@kernel
def add_posteriors(
    rough_frames: np.ndarray,
    rough_weights: np.ndarray,
    true_frames: np.ndarray,
    true_weights: np.ndarray,
    pruning: Pruning,
    values: np.ndarray,
    starts: np.ndarray,
    zeroth: np.ndarray,
    first: np.ndarray,
) -> float:
    beam, most, floor, cutoff = pruning
    components, width = zeroth.shape[1], len(rough_weights) * COLUMNS
    room, rough = aligned(ROWS * rough_frames.shape[1]), aligned(ROWS * width)
    found = np.empty(components, np.uint32)
    weights, log_sum, owner = np.empty(components, np.float32), 0.0, 0
    for t in range(len(values)):
        if t % ROWS == 0:
            _multiply(rough_frames[t:], rough_weights, room, rough)
        while t >= starts[owner + 1]:
            owner += 1
        row, value, best = rough[t % ROWS * width :][:width], values[t], np.float32(-np.inf)
        row[components:] = -np.inf
        count = _near_best(row, beam, found)
        _keep_best(row, found, count, most)
        count, mass = min(count, most), np.float32(0)
        for k in range(count):
            weights[k] = dot(true_frames[t], true_weights[found[k]]) if len(true_weights) else row[found[k]]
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
            posterior, sums = weights[k] / kept_mass, first[owner, found[k]]
            zeroth[owner, found[k]] += posterior
            for d in range(len(value)):
                sums[d] += posterior * value[d]
    return log_sum
