"""Kernel bodies for CuPy; `cpu` documents them. They use only what NumPy has too, so they are tested without a GPU."""

import numpy as np
from array_api_compat import array_namespace

from voxbayes.compute.device import Array
from voxbayes.compute.linalg import triangle, untriangle


def product_into(result: Array, left: Array, right: Array) -> None:
    result[...] = left @ right


def add_into(accumulator: Array, row: int, column: int, tile: Array) -> None:
    accumulator[row : row + tile.shape[0], column : column + tile.shape[1]] += tile


def pair_dots(left: Array, right: Array, i: Array, j: Array) -> Array:
    return (left[i] * right[j]).sum(axis=1)


def _packed_outer(rows: Array) -> Array:
    xp = array_namespace(rows)
    high, low = np.tril_indices(rows.shape[1])
    return rows[:, xp.asarray(high)] * rows[:, xp.asarray(low)]


def expand(frames: Array, origin: Array, full: bool) -> Array:
    xp, x = array_namespace(frames), frames - origin
    return xp.concat([xp.ones_like(x[:, :1]), x, _packed_outer(x) if full else x * x], axis=1)


def add_posteriors(
    rough: Array,
    beam: float,
    most: int,
    left: Array,
    right: Array,
    floor: float,
    values: Array,
    zeroth: Array,
    first: Array,
) -> float:
    xp = array_namespace(rough)
    least = rough.max(axis=1, keepdims=True) - beam
    if most < rough.shape[1]:
        least = xp.maximum(least, xp.sort(rough, axis=1)[:, -most, None])
    logits = xp.where(rough >= least, left @ right.T if len(right) else rough, -np.inf)  # dense beats a gather here
    best = logits.max(axis=1, keepdims=True)
    weights = xp.exp(logits - best)
    mass = weights.sum(axis=1, keepdims=True)
    weights *= weights >= xp.minimum(floor * mass, xp.ones_like(mass))
    weights /= weights.sum(axis=1, keepdims=True)
    zeroth += weights.sum(axis=0)
    first += weights.T @ values
    return float((best + xp.log(mass)).sum(dtype=xp.float64))


def solve_packed(packed: Array, linear: Array, moments: bool) -> tuple[Array, float]:
    xp = array_namespace(packed)
    count, size = linear.shape
    precisions = packed[:, xp.asarray(untriangle(size))].reshape(count, size, size) + xp.eye(size, dtype=packed.dtype)
    log_determinant = float(xp.linalg.slogdet(precisions)[1].sum(dtype=xp.float64))
    if not moments:
        return xp.linalg.solve(precisions, linear[:, :, None])[:, :, 0], log_determinant
    covariances = xp.linalg.inv(precisions)
    means = (covariances @ linear[:, :, None])[:, :, 0]
    packed[...] = covariances.reshape(count, -1)[:, xp.asarray(triangle(size))] + _packed_outer(means)
    return means, log_determinant


def top_values(matrix: Array, count: int) -> Array:
    return array_namespace(matrix).sort(matrix, axis=1)[:, -count:]


def power_spectra(
    signal: Array, shift: int, window: Array, size: int, preemphasis: float, center: bool
) -> tuple[Array, Array]:
    xp = array_namespace(signal)
    frames = signal[xp.arange(0, len(signal) - len(window) + 1, shift)[:, None] + xp.arange(len(window))]
    if center:
        frames -= frames.mean(axis=1, keepdims=True)
    before = xp.concat([frames[:, :1], frames[:, :-1]], axis=1)
    spectra = xp.fft.rfft((frames - preemphasis * before) * window, n=size)
    return spectra.real**2 + spectra.imag**2, (frames * frames).sum(axis=1)


def scatter_block(matrix: Array, rows: np.ndarray, columns: np.ndarray, block: Array) -> None:
    xp = array_namespace(matrix)
    matrix[xp.asarray(rows)[:, None], xp.asarray(columns)] = block


def pair_evidence(left: Array, right: Array, gains: Array, i: Array, j: Array) -> Array:
    sums = left[i] + right[j]
    precisions = 1 + sums[:, -2:-1] * gains
    return (sums[:, :-2] ** 2 / precisions - array_namespace(sums).log(precisions)).sum(axis=1) / 2 - sums[:, -1]


def mask_out(matrix: Array, rows: np.ndarray, columns: np.ndarray) -> None:
    xp = array_namespace(matrix)
    matrix[xp.asarray(rows), xp.asarray(columns)] = -np.inf
