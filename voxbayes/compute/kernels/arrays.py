"""Every kernel, written with whole arrays. Arrays are float32 and on the device, unless a docstring says otherwise."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from voxbayes.compute.triangles import triangle, untriangle

Array: TypeAlias = Any  # an array on the current device; host arrays are annotated np.ndarray
_DENSE = 20  # so many entries of a matrix product cost less than gathering the rows for one
GROUP = 16  # components of a mixture that are scored or passed over together


class Groups(NamedTuple):
    """A frame is scored by the members of those groups whose logits lie within `beam` of its best group's."""

    order: np.ndarray  # (C,): the components, group by group
    weights: np.ndarray  # (K, groups), which give the groups' logits
    beam: float


class Pruning(NamedTuple):
    """Which components a frame is aligned to: the `most` best within `beam` nats of the best, by rough logits.

    Posteriors under `floor` are then dropped, though never a frame's best, and the rest are renormalised. A true
    logit that lies under the best plus `cutoff` is left out of the normaliser too.
    """

    beam: float
    most: int
    floor: float
    cutoff: float


class ArrayKernels:
    """The kernels on the array library `xp`. A kernel that loops keeps each step's arrays within `step_bytes`."""

    frame_block = 256  # frames for one call of `power_spectra`, whose steps then stay in a core's cache

    def __init__(self, xp: Any = np, step_bytes: int = 1 << 22) -> None:
        self.xp, self.step_bytes = xp, step_bytes

    # Products, gathers and selections

    def product_into(self, result: Array, left: Array, right: Array) -> None:
        """result[...] = left @ right."""
        self.xp.matmul(left, right, out=result)

    def add_into(self, accumulator: Array, row: int, column: int, tile: Array) -> None:
        """Add a tile to the float64 accumulator, with its corner at (row, column)."""
        accumulator[row : row + tile.shape[0], column : column + tile.shape[1]] += tile

    def scatter_block(self, matrix: Array, rows: np.ndarray, columns: np.ndarray, block: Array) -> None:
        """matrix[rows × columns] = block, for host arrays of ascending positions."""
        if len(columns) == matrix.shape[1]:
            matrix[self.xp.asarray(rows)] = block
        else:
            matrix[self.xp.asarray(rows)[:, None], self.xp.asarray(columns)] = block

    def mask_out(self, matrix: Array, rows: np.ndarray, columns: np.ndarray) -> None:
        """matrix[rows[k], columns[k]] = −∞, for host arrays of positions."""
        matrix[self.xp.asarray(rows), self.xp.asarray(columns)] = -np.inf

    def top_values(self, matrix: Array, count: int) -> Array:
        """(rows, count): the largest values of each row, in any order. The matrix is overwritten."""
        matrix.partition(matrix.shape[1] - count, axis=1)
        return matrix[:, -count:]

    def pair_dots(self, left: Array, right: Array, i: Array, j: Array) -> Array:
        """left[i[k]] · right[j[k]] for each k."""
        low, high = int(i.min()), int(i.max()) + 1
        if (high - low) * len(right) <= _DENSE * len(i):
            return (left[low:high] @ right.T)[i - low, j]
        dots = self.xp.empty(len(i), dtype=left.dtype)
        for k in self._steps(len(i), 2 * left[0].nbytes):
            dots[k] = self._row_dots(left.take(i[k], axis=0), right.take(j[k], axis=0))
        return dots

    def pair_evidence(self, left: Array, right: Array, gains: Array, i: Array, j: Array) -> Array:
        """For float64 rows [a, b, e] of each pair: ½ Σ_d [(a + a′)²/p_d − ln p_d] − e − e′; p = 1 + (b + b′)·gains."""
        scores = self.xp.empty(len(i), dtype=np.float32)
        for k in self._steps(len(i), 6 * left[0].nbytes):
            sums = left[i[k]] + right[j[k]]
            precisions = 1 + sums[:, -2:-1] * gains
            scores[k] = (sums[:, :-2] ** 2 / precisions - self.xp.log(precisions)).sum(axis=1) / 2 - sums[:, -1]
        return scores

    # Spectra

    def power_spectra(
        self,
        signal: np.ndarray,
        shift: int,
        window: np.ndarray,
        size: int,
        preemphasis: float,
        center: bool,
        filters: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(frames, size // 2 + 1) of |FFT|² and (frames,) of raw energy, for every whole frame of a host signal.

        A frame loses its mean if `center`, and is then pre-emphasised, windowed and padded with zeros to `size`.
        With (bins, bands) `filters`, the power comes in those bands. They may leave out the highest bins.
        """
        frames = np.lib.stride_tricks.sliding_window_view(signal, len(window))[::shift]
        frames = frames - frames.mean(axis=1, keepdims=True) if center else frames
        padded = np.zeros((len(frames), size), np.float32)
        emphasised = frames
        if preemphasis:
            emphasised = frames - preemphasis * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
        np.multiply(emphasised, window * size, out=padded[:, : len(window)])
        spectra = np.fft.rfft(padded, norm="forward")  # without that division by size, NumPy works in float64
        power = spectra.real**2 + spectra.imag**2
        return power if filters is None else power[:, : len(filters)] @ filters, np.vecdot(frames, frames)

    # Aligning frames to a Gaussian mixture

    def expand(self, frames: Array, origin: Array, full: bool) -> Array:
        """For each x = frame − origin, the row [1, x, x²]; or, if `full`, [1, x, the packed triangle of xxᵀ].

        A shorter `origin` takes only so many leading features.
        """
        xp, x = self.xp, frames[:, : len(origin)] - origin
        return xp.concatenate([xp.ones_like(x[:, :1]), x, self._packed_outer(x) if full else x * x], axis=1)

    def arrange_weights(self, weights: np.ndarray, groups: Groups) -> Any:
        """A (K, C) host matrix and its `groups` on the device, as `add_posteriors` wants its `rough_weights`."""
        own, merged = (self.xp.asarray(np.ascontiguousarray(part, np.float32)) for part in (weights, groups.weights))
        return own, merged, self.xp.asarray(np.argsort(groups.order) // GROUP), groups.beam

    def add_posteriors(
        self,
        rough_frames: Array,
        rough_weights: Any,
        true_frames: Array,
        true_weights: Array,
        pruning: Pruning,
        values: Array,
        starts: np.ndarray,
        zeroth: Array,
        first: Array,
    ) -> Array:
        """Pruned softmax with scatter: zeroth[r, c] += γ_tc and first[r, c] += γ_tc·values[t], for frame t of row r.

        The rough logits are (T, K) `rough_frames` times `rough_weights`, and each frame starts with a 1. The true ones
        are true_frames[t] · true_weights[c], or the rough ones if `true_weights` is empty. Row r has the frames from
        starts[r] to starts[r + 1]. Returns Σ_t ln normaliser, which stays on the device.
        """
        xp, (own, merged, group_of, group_beam) = self.xp, rough_weights
        fits = rough_frames @ merged
        chosen = fits >= fits.max(axis=1, keepdims=True) - group_beam
        rough = xp.where(xp.take(chosen, group_of, axis=1), rough_frames @ own, -np.inf)
        least = rough.max(axis=1, keepdims=True) - pruning.beam
        if pruning.most < rough.shape[1]:
            least = xp.maximum(least, self.top_values(rough.copy(), pruning.most).min(axis=1, keepdims=True))
        # With whole arrays, one product for all the true logits beats gathering a few.
        logits = xp.where(rough >= least, true_frames @ true_weights.T if len(true_weights) else rough, -np.inf)
        best = logits.max(axis=1, keepdims=True)
        logits -= best
        weights = xp.exp(logits)
        weights *= logits > pruning.cutoff
        mass = weights.sum(axis=1, keepdims=True)
        weights *= weights >= xp.minimum(pruning.floor * mass, 1)
        weights /= weights.sum(axis=1, keepdims=True)
        for row in np.flatnonzero(np.diff(starts)).tolist():
            own = slice(*starts[row : row + 2].tolist())
            zeroth[row] += weights[own].sum(axis=0)
            first[row] += weights[own].T @ values[own]
        return (best + xp.log(mass)).sum(dtype=np.float64)

    # Batches of positive definite systems

    def solve_positive(self, matrices: Array, columns: Array) -> Array:
        """(B, N, K): A⁻¹·columns for each of the (B, N, N) positive definite A, in their precision."""
        return np.linalg.solve(matrices, columns)

    def solve_packed(self, packed: Array, linear: Array, moments: bool) -> tuple[Array, float]:
        """For each row's P = I + unpacked triangle: w = P⁻¹·linear; also Σ ln|P|, which is NaN if a P is not positive.

        `packed` is (B, R(R + 1)/2) and `linear` (B, R), both C-contiguous. With `moments`, a triangle becomes that of
        P⁻¹ + wwᵀ.
        """
        xp, (count, size) = self.xp, linear.shape
        identity = xp.eye(size, dtype=packed.dtype)
        try:
            roots = self._cholesky(packed.take(xp.asarray(untriangle(size)), axis=1).reshape(-1, size, size) + identity)
        except np.linalg.LinAlgError:
            return linear, np.nan
        log_determinant = 2 * float(xp.log(roots.diagonal(0, 1, 2)).sum(dtype=np.float64))
        if not moments:
            return self._solve_by_roots(roots, linear[:, :, None])[:, :, 0], log_determinant
        inverse_roots = self._solve_lower(roots, xp.broadcast_to(identity, roots.shape))
        covariances = inverse_roots.mT @ inverse_roots
        means = (covariances @ linear[:, :, None])[:, :, 0]
        packed[...] = covariances.reshape(count, -1).take(xp.asarray(triangle(size)), axis=1)
        packed += self._packed_outer(means)
        return means, log_determinant

    def _cholesky(self, matrices: Array) -> Array:
        return np.linalg.cholesky(matrices)

    def _solve_lower(self, roots: Array, columns: Array, *, transposed: bool = False) -> Array:
        """L⁻¹·columns, or L⁻ᵀ·columns, for lower triangles L."""
        return np.linalg.solve(roots.mT if transposed else roots, columns)

    def _solve_by_roots(self, roots: Array, columns: Array) -> Array:
        return self._solve_lower(roots, self._solve_lower(roots, columns), transposed=True)

    def _row_dots(self, left: Array, right: Array) -> Array:
        return np.vecdot(left, right)

    def _packed_outer(self, rows: Array) -> Array:
        high, low = map(self.xp.asarray, np.tril_indices(rows.shape[1]))
        return rows.take(high, axis=1) * rows.take(low, axis=1)

    def _steps(self, count: int, row_bytes: int) -> list[slice]:
        size = max(1, self.step_bytes // row_bytes)
        return [slice(start, start + size) for start in range(0, count, size)]
