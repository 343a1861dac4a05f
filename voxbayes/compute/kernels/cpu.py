"""Kernel bodies for the CPU. Arrays are float32 and C-contiguous unless a docstring says otherwise."""

import numpy as np
from numba import njit
from scipy.fft import rfft

from voxbayes.compute.kernels.lapack import spotrf, spotri, spotrs

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})

_LANES = 32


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
        a, b = left[i[k]], right[j[k]]
        dot = np.float32(0)
        for d in range(len(a)):
            dot += a[d] * b[d]
        dots[k] = dot
    return dots


@kernel
def packed_outer(frames: np.ndarray) -> np.ndarray:
    """The packed triangle of xxᵀ for each row x."""
    count, size = frames.shape
    packed = np.empty((count, size * (size + 1) // 2), frames.dtype)
    for t in range(count):
        x = frames[t]
        for i in range(size):
            row, scale = packed[t, i * (i + 1) // 2 :], x[i]
            for j in range(i + 1):
                row[j] = scale * x[j]
    return packed


@kernel
def _near_best(logits: np.ndarray, beam: float, peaks: np.ndarray, found: np.ndarray) -> tuple[float, int]:
    """The largest logit, and how many lie within `beam` of it; their positions go to `found`.

    Maxima are taken down the columns of a table of _LANES columns, which vectorises. Few columns reach the beam.
    """
    size = len(logits)
    peaks[:] = -np.inf
    for start in range(0, size, _LANES):
        row = logits[start : start + _LANES]
        for lane in range(len(row)):
            peaks[lane] = row[lane] if row[lane] > peaks[lane] else peaks[lane]
    best = peaks[0]
    for lane in range(_LANES):
        best = peaks[lane] if peaks[lane] > best else best
    floor, count = best - np.float32(beam), 0
    for lane in range(_LANES):
        if peaks[lane] > floor:
            for position in range(lane, size, _LANES):
                found[count] = position
                count += logits[position] > floor
    return best, count


@kernel
def add_posteriors(
    logits: np.ndarray, values: np.ndarray, floor: float, zeroth: np.ndarray, first: np.ndarray
) -> float:
    """Pruned softmax with scatter: zeroth[c] += γ_tc and first[c] += γ_tc·values[t]. Returns Σ_t logsumexp(logits[t]).

    Posteriors under `floor` are dropped, never a frame's best, and the rest renormalised.
    """
    beam = 4 - np.log(floor) if floor > 0 else np.inf  # what lies further down barely moves the normaliser
    peaks, found = np.empty(_LANES, np.float32), np.empty(logits.shape[1] + 1, np.int64)
    weights = np.empty(logits.shape[1], np.float32)
    log_sum = 0.0
    for t in range(len(logits)):
        row, value = logits[t], values[t]
        best, count = _near_best(row, beam, peaks, found)
        mass = np.float32(0)
        for k in range(count):
            weights[k] = np.exp(row[found[k]] - best)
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


def rescore_top(logits: np.ndarray, count: int, left: np.ndarray, right: np.ndarray) -> None:
    """In each row t, replace the `count` largest logits by left[t] · right[c], and the others by −∞."""
    columns = np.argpartition(logits, -count, axis=1)[:, -count:].ravel()
    order = np.argsort(columns.astype(np.uint16), kind="stable")  # each row of `right` is then fetched once
    rows, columns = order // count, columns[order]
    logits[:] = -np.inf
    logits[rows, columns] = pair_dots(left, right, rows, columns)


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
    """Merge a block of columns, which starts at `offset`, into each row's descending `best` and their columns. CPU only."""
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
