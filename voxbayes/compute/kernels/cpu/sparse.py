"""A sparse matrix times a wide dense one. A short recording reaches under half of a large UBM's components.

The dense side is cut in tiles that fit the first-level cache, and each row of the result is summed in registers.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxbayes.compute.kernels.cpu.jit import kernel

_DEPTH, _WIDTH = 64, 128  # of a tile


class SparseRows(NamedTuple):
    """Row r's entries in tile t are those from ends[t, r] to ends[t, r + 1]; a column counts from its tile's first."""

    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@kernel
def sparse_rows(matrix: np.ndarray) -> SparseRows:
    rows, depth = matrix.shape
    ends = np.empty((-(-depth // _DEPTH), rows + 1), np.intp)
    columns, values, count = np.empty(matrix.size + 1, np.int32), np.empty(matrix.size + 1, np.float32), 0
    for tile in range(len(ends)):
        ends[tile, 0] = count
        for row in range(rows):
            for column, value in enumerate(matrix[row, tile * _DEPTH : (tile + 1) * _DEPTH]):
                columns[count], values[count] = column, value
                count += value != 0
            ends[tile, row + 1] = count
    return SparseRows(ends, columns, values)


def _add_rows_code(typing: Any, total: Any, tile: Any, rows: Any, weights: Any, count: Any) -> Any:
    """total += Σ_k weights[k]·tile[rows[k]]. As a loop over an array, `total` would go through memory at each k."""

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        row_type, lane = ir.VectorType(ir.FloatType(), _WIDTH), ir.IntType(32)
        arrays = zip(signature.args[:4], arguments, strict=False)
        total, tile, rows, weights = (context.make_array(kind)(context, code, array).data for kind, array in arrays)
        total, tile = (code.bitcast(pointer, row_type.as_pointer()) for pointer in (total, tile))
        running = cgutils.alloca_once_value(code, code.load(total, align=4))
        with cgutils.for_range(code, arguments[4]) as loop:
            weight = code.insert_element(row_type(None), code.load(code.gep(weights, [loop.index])), lane(0))
            weight = code.shuffle_vector(weight, weight, ir.VectorType(lane, _WIDTH)(None))
            row = code.load(code.gep(tile, [code.load(code.gep(rows, [loop.index]))]), align=4)
            term = code.fmul(weight, row, flags=["contract"])
            code.store(code.fadd(code.load(running), term, flags=["contract"]), running)
        code.store(code.load(running), total, align=4)

    return types.void(total, tile, rows, weights, count), generate


_add_rows: Any = intrinsic(_add_rows_code)


@kernel
def add_sparse_product(result: np.ndarray, left: SparseRows, right: np.ndarray, start: int, stop: int) -> None:
    """result[:, start:stop] += left @ right[:, start:stop], where `result` may be float64."""
    room = np.zeros((_DEPTH + 1) * _WIDTH, np.float32)
    skip = np.intp(-room.ctypes.data % 64) // 4  # to the start of a cache line
    tile = room[skip : skip + _DEPTH * _WIDTH].reshape(_DEPTH, _WIDTH)
    totals = np.empty((len(result), _WIDTH), np.float32)
    for first in range(start, stop, _WIDTH):
        width = min(_WIDTH, stop - first)
        totals[:] = 0
        for number, ends in enumerate(left.ends):
            for k in range(min(_DEPTH, len(right) - number * _DEPTH)):
                source, target = right[number * _DEPTH + k, first:], tile[k]
                for j in range(width):
                    target[j] = source[j]
            for row in range(len(result)):
                begin = ends[row]
                _add_rows(totals[row], tile, left.columns[begin:], left.values[begin:], ends[row + 1] - begin)
        for row in range(len(result)):
            sums, total = result[row, first:], totals[row]
            for j in range(width):
                sums[j] += total[j]
