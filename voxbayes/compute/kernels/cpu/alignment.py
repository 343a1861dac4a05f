"""Aligning frames to a Gaussian mixture."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from voxbayes.compute.kernels.arrays import GROUP, Groups, Pruning
from voxbayes.compute.kernels.cpu.jit import kernel
from voxbayes.compute.kernels.cpu.matrices import aligned_copy, dot
from voxbayes.compute.kernels.cpu.registers import ROWS, WORD, gathered_product, largest, reaching

_LOWEST = np.finfo(np.float32).min  # of a logit; the padding lies under it


@kernel
def expand(frames: np.ndarray, origin: np.ndarray, full: bool) -> np.ndarray:
    count, size = len(frames), len(origin)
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


def arrange_weights(weights: np.ndarray, groups: Groups) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    return _panels(weights[:, groups.order]), _panels(groups.weights), groups.order.astype(np.uint32), groups.beam


def _panels(weights: np.ndarray) -> np.ndarray:
    """(panels, K, GROUP), in the order in which they are read. The columns that fill the last one give −∞."""
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % GROUP)])
    padded[0, weights.shape[1] :] = -np.inf
    return aligned_copy(padded.reshape(len(weights), -1, GROUP).swapaxes(0, 1))


@kernel
def _multiply(frames: np.ndarray, panels: np.ndarray, starts: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Frame t times the panels chosen[starts[t]:starts[t + 1]], flat and in that order. The panel −1 gives −∞.

    All the frames that chose one panel are multiplied together, while it is in the first-level cache.
    """
    logits = np.empty(starts[-1] * GROUP, np.float32)
    rows = np.empty((len(panels), len(frames) + ROWS), np.intp)
    places, counts = np.empty_like(rows), np.zeros(len(panels), np.intp)
    for t in range(len(frames)):
        for place in range(starts[t], starts[t + 1]):
            panel = chosen[place]
            if panel < 0:
                logits[place * GROUP : (place + 1) * GROUP] = -np.inf
            else:
                rows[panel, counts[panel]], places[panel, counts[panel]] = t, place
                counts[panel] += 1
    for panel, count in enumerate(counts):
        for k in range(count, count + ROWS):  # the last block repeats a frame
            rows[panel, k], places[panel, k] = rows[panel, 0], places[panel, 0]
        for k in range(0, count, ROWS):
            gathered_product(frames, rows[panel, k:], panels[panel], logits, places[panel, k:])
    return logits


@kernel
def _rough_logits(
    frames: np.ndarray, panels: np.ndarray, merged: np.ndarray, beam: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`_multiply` for the groups that each frame fits, with its `starts` and `chosen`. Frames get whole words."""
    count, width = len(frames), _in_words(len(merged))
    every = np.empty((count, width), np.int32)
    for panel in range(width):
        every[:, panel] = panel if panel < len(merged) else -1
    fits = _multiply(frames, merged, np.arange(count + 1) * width, every.ravel()).reshape(count, width * GROUP)
    starts, chosen = np.zeros(count + 1, np.intp), np.empty(count * _in_words(len(panels)), np.int32)
    for t in range(count):
        found = _near_best(fits[t], beam, chosen[starts[t] :])
        starts[t + 1] = starts[t] + _in_words(max(found, 1))  # a frame whose squares overflow fits none
        chosen[starts[t] + found : starts[t + 1]] = -1
    return _multiply(frames, panels, starts, chosen), starts, chosen


@kernel
def _in_words(panels: int) -> int:
    return panels + -panels % (WORD // GROUP)


@kernel
def add_posteriors(
    rough_frames: np.ndarray,
    rough_weights: tuple[np.ndarray, np.ndarray, np.ndarray, float],
    true_frames: np.ndarray,
    true_weights: np.ndarray,
    pruning: Pruning,
    values: np.ndarray,
    starts: np.ndarray,
    zeroth: np.ndarray,
    first: np.ndarray,
) -> float:
    beam, most, floor, cutoff = pruning
    panels, merged, order, group_beam = rough_weights
    rough, places, chosen = _rough_logits(rough_frames, panels, merged, group_beam)
    found = np.empty(len(order), np.int32)
    weights, log_sum, owner = np.empty(len(order), np.float32), 0.0, 0
    for t in range(len(values)):
        while t >= starts[owner + 1]:
            owner += 1
        row, value, best = rough[places[t] * GROUP : places[t + 1] * GROUP], values[t], np.float32(-np.inf)
        count = _near_best(row, beam, found)
        _keep_best(row, found, count, most)
        count, mass = min(count, most), np.float32(0)
        for k in range(count):
            place = found[k]
            found[k] = order[chosen[places[t] + place // GROUP] * GROUP + place % GROUP]
            weights[k] = dot(true_frames[t], true_weights[found[k]]) if len(true_weights) else row[place]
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
