"""Kernel bodies for the CPU. Arrays are float32 and C-contiguous unless a docstring says otherwise."""

import numpy as np
from numba import njit
from scipy.fft import rfft

from voxbayes.compute.kernels.lapack import spotrf, spotri, spotrs

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})


def product_into(result: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    np.matmul(left, right, out=result)


@kernel
def add_into(accumulator: np.ndarray, row: int, column: int, tile: np.ndarray) -> None:
    """Add a tile to the float64 accumulator, with its corner at (row, column)."""
    for i in range(tile.shape[0]):
        target, source = accumulator[row + i, column : column + tile.shape[1]], tile[i]
        for j in range(len(source)):
            target[j] += source[j]


@kernel
def pair_dots(left: np.ndarray, right: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """left[i[k]] · right[j[k]] for each k."""
    dots = np.empty(len(i), left.dtype)
    for k in range(len(i)):
        dots[k] = _dot(left[i[k]], right[j[k]])
    return dots


@kernel
def expand(frames: np.ndarray, origin: np.ndarray, full: bool) -> np.ndarray:
    """For each x = frame − origin, the row [1, x, x²]; or, if `full`, [1, x, the packed triangle of xxᵀ]."""
    count, size = frames.shape
    rows = np.empty((count, 1 + size + (size * (size + 1) // 2 if full else size)), np.float32)
    x = np.empty(size, np.float32)
    for t in range(count):
        frame, linear, squares = frames[t], rows[t, 1:], rows[t, 1 + size :]
        rows[t, 0] = 1
        for i in range(size):
            linear[i] = x[i] = frame[i] - origin[i]
        for i in range(size):
            squares[i] = x[i] * x[i]
        for i in range(size if full else 0):
            row, scale = squares[i * (i + 1) // 2 :], x[i]
            for j in range(
                min((i + 16) // 16 * 16, size, len(row))
            ):  # whole vectors; the next row overwrites the excess
                row[j] = scale * x[j]
    return rows


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    dot = np.float32(0)
    for d in range(len(a)):
        dot += a[d] * b[d]
    return dot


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
    for k in range(
        min(most, count - most)
    ):  # picks the best to the front, or the worst to the back: whichever are fewer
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
    peaks, found = np.empty(128 if rough.shape[1] > 768 else 64, np.float32), np.empty(rough.shape[1] + 1, np.int64)
    weights, log_sum = np.empty(rough.shape[1], np.float32), 0.0
    cutoff = np.float32(np.log(floor) - 4 if floor > 0 else -np.inf)  # what lies lower barely moves the normaliser
    for t in range(len(rough)):
        row, value, best = rough[t], values[t], np.float32(-np.inf)
        count = _near_best(row, beam, peaks, found)
        _keep_best(row, found, count, most)
        count, mass = min(count, most), np.float32(0)
        for k in range(count):
            weights[k] = _dot(left[t], right[found[k]]) if len(right) else row[found[k]]
            best = max(best, weights[k])
        for k in range(count):
            weights[k] = np.exp(weights[k] - best) if weights[k] - best > cutoff else 0
            mass += weights[k]
        log_sum += best + np.log(mass)
        least, kept, kept_mass = min(np.float32(floor) * mass, np.float32(1)), 0, np.float32(0)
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


@kernel
def solve_packed(packed: np.ndarray, linear: np.ndarray, moments: bool) -> tuple[np.ndarray, float]:
    """For each row's P = I + unpacked triangle: w = P⁻¹·linear; also Σ ln|P|, which is NaN if a P is not positive.

    With `moments`, the triangle is overwritten by that of P⁻¹ + wwᵀ.
    """
    size = linear.shape[1]
    matrix, means, log_determinant = np.zeros((size, size), np.float32), linear.copy(), 0.0
    # Fortran sees the transpose, so a packed row is copied to the start of a column of its upper triangle.
    side = np.array([ord("U")], np.uint8)
    order, one, status = np.array([size], np.int32), np.ones(1, np.int32), np.zeros(1, np.int32)
    for u in range(len(linear)):
        mean = means[u]
        for i in range(size):
            source, target = packed[u, i * (i + 1) // 2 :], matrix[i]
            for j in range(i + 1):
                target[j] = source[j]
            target[i] += 1
        spotrf(side.ctypes, order.ctypes, matrix.ctypes, order.ctypes, status.ctypes)
        if status[0]:
            return means, np.nan
        for i in range(size):
            log_determinant += 2 * np.log(matrix[i, i])
        spotrs(
            side.ctypes, order.ctypes, one.ctypes, matrix.ctypes, order.ctypes, mean.ctypes, order.ctypes, status.ctypes
        )
        if moments:
            spotri(side.ctypes, order.ctypes, matrix.ctypes, order.ctypes, status.ctypes)
            for i in range(size):
                source, target, scale = matrix[i], packed[u, i * (i + 1) // 2 :], mean[i]
                for j in range(i + 1):
                    target[j] = source[j] + scale * mean[j]
    return means, log_determinant


def top_values(matrix: np.ndarray, count: int) -> np.ndarray:
    """The `count` largest values of each row, in any order. The matrix is overwritten."""
    matrix.partition(-count, axis=1)
    return matrix[:, -count:]


@kernel
def _window_frames(
    signal: np.ndarray, shift: int, window: np.ndarray, preemphasis: float, center: bool, frames: np.ndarray
) -> np.ndarray:
    length, keep = len(window), np.float32(preemphasis)
    energies = np.empty(len(frames), np.float32)
    for t in range(len(frames)):
        x, frame = signal[t * shift : t * shift + length], frames[t]
        mean, energy = np.float32(0), np.float32(0)
        if center:
            for n in range(length):
                mean += x[n]
            mean /= np.float32(length)
        for n in range(length):
            energy += (x[n] - mean) * (x[n] - mean)
        energies[t] = energy
        frame[0] = (x[0] - mean) * (1 - keep) * window[0]
        now, before, taper, rest = x[1:], x[:-1], window[1:], frame[1:]
        for n in range(length - 1):
            rest[n] = ((now[n] - mean) - keep * (before[n] - mean)) * taper[n]
        frame[length:] = 0
    return energies


@kernel
def _squared_magnitudes(parts: np.ndarray) -> np.ndarray:
    squares = np.empty(len(parts) // 2, np.float32)
    for k in range(len(squares)):
        squares[k] = parts[2 * k] * parts[2 * k] + parts[2 * k + 1] * parts[2 * k + 1]
    return squares


def power_spectra(
    signal: np.ndarray, shift: int, window: np.ndarray, size: int, preemphasis: float, center: bool
) -> tuple[np.ndarray, np.ndarray]:
    """|FFT|² of every whole frame (centred, pre-emphasised, windowed, padded to `size`), and its raw energy."""
    frames = np.empty((1 + (len(signal) - len(window)) // shift, size), np.float32)
    energies = _window_frames(signal, shift, window, preemphasis, center, frames)
    return _squared_magnitudes(rfft(frames).view(np.float32).ravel()).reshape(len(frames), -1), energies


def scatter_block(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, block: np.ndarray) -> None:
    """matrix[rows × columns] = block, for host arrays of positions."""
    matrix[rows if len(columns) == matrix.shape[1] else np.ix_(rows, columns)] = block


@kernel
def pair_evidence(left: np.ndarray, right: np.ndarray, gains: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """For float64 rows [a, b, e]: ½ Σ_d [(a + a′)²/p_d − ln p_d] − e − e′, with p = 1 + (b + b′)·gains."""
    scores, size = np.empty(len(i), np.float32), len(gains)
    for k in range(len(i)):
        one, other = left[i[k]], right[j[k]]
        weight, twice = one[size] + other[size], 0.0
        for start in range(0, size, 24):  # one logarithm serves many factors; this many cannot overflow
            a, b, part, product = one[start:], other[start:], gains[start : start + 24], 1.0
            for d in range(len(part)):
                precision = 1 + weight * part[d]
                twice += (a[d] + b[d]) ** 2 / precision
                product *= precision
            twice -= np.log(product)
        scores[k] = twice / 2 - one[size + 1] - other[size + 1]
    return scores


def mask_out(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    """matrix[rows[k], columns[k]] = −∞, for host arrays of positions."""
    matrix[rows, columns] = -np.inf


@kernel
def keep_largest(block: np.ndarray, offset: int, best: np.ndarray, found: np.ndarray) -> None:
    """Merge the columns from `offset` on into each row's descending `best` and their columns. CPU only."""
    last = best.shape[1] - 1
    for row in range(len(block)):
        values, columns = best[row], found[row]
        for start in range(0, block.shape[1], 128):
            run, floor, above = block[row, start : start + 128], values[last], np.int32(0)
            for k in range(len(run)):
                above |= np.int32(run[k] > floor)
            for k in range(len(run) if above else 0):
                if run[k] > values[last]:
                    place = last
                    while place and values[place - 1] < run[k]:
                        values[place], columns[place] = values[place - 1], columns[place - 1]
                        place -= 1
                    values[place], columns[place] = run[k], offset + start + k
