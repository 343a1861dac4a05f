"""The kernels for which CuPy's calls differ from NumPy's."""

from functools import cache
from importlib.resources import files

import cupy
import cupyx
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from voxbayes.compute.kernels.arrays import Array, ArrayKernels

_WARP, _MOST_THREADS = 32, 1024  # of one block


class CudaKernels(ArrayKernels):
    """Systems are solved by batched Cholesky, because `cupy.linalg.solve` takes them one at a time above size 256."""

    def top_values(self, matrix: Array, count: int) -> Array:
        return cupy.sort(matrix, axis=1)[:, -count:]

    def solve_positive(self, matrices: Array, columns: Array) -> Array:
        return self._solve_by_roots(self._cholesky(matrices), columns)

    def solve_packed(self, packed: Array, linear: Array, moments: bool) -> tuple[Array, float]:
        count, size = linear.shape
        side = (size // _WARP + 1) * _WARP
        if side > _MOST_THREADS:
            return super().solve_packed(packed, linear, moments)
        scratch, means, log_pivots = (cupy.empty((count, n), dtype=np.float32) for n in (side * side, size, side))
        arguments = packed, linear, scratch, means, log_pivots, np.bool_(moments)
        _solver(size, side)((count,), (side,), arguments)
        log_determinant = float(log_pivots.sum(dtype=np.float64))
        return means, log_determinant if np.isfinite(log_determinant) else np.nan

    def _cholesky(self, matrices: Array) -> Array:
        with cupyx.errstate(linalg="raise"):  # by default, a matrix that is not positive gives numbers all the same
            return cupy.linalg.cholesky(matrices)

    def _solve_lower(self, roots: Array, columns: Array, *, transposed: bool = False) -> Array:
        return solve_triangular(roots, columns, trans="T" if transposed else "N", lower=True)

    def _row_dots(self, left: Array, right: Array) -> Array:
        return (left * right).sum(axis=1)  # CuPy has no vecdot


@cache
def _solver(size: int, side: int) -> "cupy.RawKernel":
    """CuPy compiles it for this size, and keeps the machine code on disk."""
    source = files(__package__).joinpath("solve_packed.cu").read_text(encoding="utf-8")
    return cupy.RawKernel(source, "solve_packed", (f"-DSIZE={size}", f"-DSIDE={side}"))
