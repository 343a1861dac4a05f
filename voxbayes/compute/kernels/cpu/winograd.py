"""3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the direct method's multiplications.

A 6×6 patch d and a filter g give 4×4 outputs Aᵀ[(GgGᵀ) ⊙ (BᵀdB)]A. Summed over the input channels, each of the 36
elementwise products is a matrix product, of (patches, inputs) and (inputs, outputs). Channels are innermost throughout.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxbayes.compute.kernels.cpu.jit import kernel

_POINTS = np.array([0, 1, -1, 2, -2])  # at which the polynomials are evaluated, besides infinity
_AT = np.column_stack([np.vander(_POINTS, 4, increasing=True).T, [0, 0, 0, 1]])
_G = np.vstack([np.vander(_POINTS, 3, increasing=True) / np.array([[4], [-6], [-6], [24], [24]]), [0, 0, 1]])
_BT = np.array(
    [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
     [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]]
)  # fmt: skip
_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8  # floats in a register
_ROWS, CHANNELS = 6, 2 * _LANES  # of the sums that stay in registers; channels must come in multiples of that
_PATCHES = 24  # at a time, so that their transforms stay in the cache
_SKEW = 16  # floats between the 36 planes, which would otherwise share cache sets


class _Floats:
    """Reads and writes vectors in a flat array, from generated code."""

    def __init__(self, context: Any, code: Any, kind: Any, array: Any, width: int) -> None:
        self.code, self.data = code, context.make_array(kind)(context, code, array).data
        self.vector = ir.VectorType(ir.FloatType(), width)

    def at(self, *terms: tuple[Any, int]) -> Any:
        """The address of the element at Σ value·factor."""
        address = self.data
        for value, factor in terms:
            address = self.code.gep(address, [self.code.mul(value, value.type(factor))])
        return address

    def load(self, *terms: tuple[Any, int]) -> Any:
        return self.code.load(self.code.bitcast(self.at(*terms), self.vector.as_pointer()), align=4)

    def store(self, value: Any, *terms: tuple[Any, int]) -> None:
        self.code.store(value, self.code.bitcast(self.at(*terms), self.vector.as_pointer()), align=4)


def _plus_product(code: Any, total: Any, left: Any, right: Any) -> Any:
    product = code.fmul(left, right, flags=["contract"])
    return product if total is None else code.fadd(total, product, flags=["contract"])


def _sandwich(matrix: np.ndarray) -> Any:
    """target = M·source·Mᵀ, for one register of channels. Both are flat, with steps down and across."""

    def typed(typing: Any, source: Any, down: Any, across: Any, target: Any, to_down: Any, to_across: Any) -> Any:
        def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
            read, write = (_Floats(context, code, signature.args[k], arguments[k], _LANES) for k in (0, 3))

            def times(vectors: Any) -> list[Any]:
                totals = [None] * len(matrix)
                for row, k in np.argwhere(matrix):
                    totals[row] = _plus_product(code, totals[row], vectors[k], read.vector(float(matrix[row, k])))
                return totals

            columns = [times([read.load((arguments[1], i), (arguments[2], j)) for i in range(6)]) for j in range(6)]
            for i, row in enumerate(zip(*columns, strict=True)):
                for j, value in enumerate(times(row)):
                    write.store(value, (arguments[4], i), (arguments[5], j))

        return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate

    return intrinsic(typed)


def _multiply_code(typing: Any, left: Any, depth: Any, right: Any, target: Any, step: Any) -> Any:
    """target[r·step + c] = Σ_k left[r·depth + k]·right[k, c], for _ROWS rows and CHANNELS columns."""

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        left, right, target = (_Floats(context, code, signature.args[k], arguments[k], CHANNELS) for k in (0, 2, 3))
        lane, depth = ir.IntType(32), arguments[1]
        totals = [cgutils.alloca_once_value(code, right.vector(None)) for _ in range(_ROWS)]
        with cgutils.for_range(code, depth) as loop:
            weights = right.load((loop.index, CHANNELS))
            for row, total in enumerate(totals):
                one = code.insert_element(
                    right.vector(None), code.load(left.at((depth, row), (loop.index, 1))), lane(0)
                )
                spread = code.shuffle_vector(one, one, ir.VectorType(lane, CHANNELS)(None))
                code.store(_plus_product(code, code.load(total), spread, weights), total)
        for row, total in enumerate(totals):
            target.store(code.load(total), (arguments[4], row))

    return types.void(left, types.intp, right, target, types.intp), generate


_transform, _transform_back = _sandwich(_BT), _sandwich(_AT)
_multiply: Any = intrinsic(_multiply_code)


def transformed_filters(weights: np.ndarray) -> np.ndarray:
    """From (outputs, inputs, 3, 3) to (36, outputs / CHANNELS, inputs, CHANNELS), starting on a cache line."""
    planes = (_G @ weights @ _G.T).reshape(-1, CHANNELS, weights.shape[1], 36).transpose(3, 0, 2, 1)
    filters = _aligned(planes.size).reshape(planes.shape)
    filters[:] = planes
    return filters


@kernel
def _aligned(size: int) -> np.ndarray:
    room = np.zeros(size + 16, np.float32)
    skip = np.intp(-room.ctypes.data % 64) // 4
    return room[skip : skip + size]


@kernel
def convolve(images: np.ndarray, filters: np.ndarray, bias: np.ndarray, result: np.ndarray) -> None:
    """Both are (batch, height, width, channels), and zeros surround the images."""
    count, height, width, inputs = images.shape
    outputs, down, across = len(bias), -(-height // 4), -(-width // 4)
    step, result_step = _PATCHES * inputs + _SKEW, _PATCHES * outputs + _SKEW
    planes, products = _aligned(36 * step), _aligned(36 * result_step)
    flat, written = images.ravel(), result.ravel()
    edge, square = _aligned(36 * inputs), _aligned(16 * outputs)
    for first in range(0, count * down * across, _PATCHES):
        patches = min(_PATCHES, count * down * across - first)
        for patch in range(patches):
            image, top, left = _corner(first + patch, down, across)
            if 0 < top < height - 4 and 0 < left < width - 4:
                source, line = flat[((image * height + top - 1) * width + left - 1) * inputs :], width * inputs
            else:
                source, line, edge[:] = edge, 6 * inputs, 0
                for i in range(max(0, 1 - top), min(6, height + 1 - top)):
                    start, stop = max(0, left - 1), min(width, left + 5)
                    pixels = flat[((image * height + top + i - 1) * width + start) * inputs :]
                    _copy(pixels, edge[(6 * i + start + 1 - left) * inputs :], (stop - start) * inputs)
            for k in range(0, inputs, _LANES):
                _transform(source[k:], line, inputs, planes[patch * inputs + k :], 6 * step, step)
        for plane in range(36):
            for group in range(outputs // CHANNELS):
                for patch in range(0, patches, _ROWS):
                    target = products[plane * result_step + patch * outputs + group * CHANNELS :]
                    _multiply(planes[plane * step + patch * inputs :], inputs, filters[plane, group], target, outputs)
        for patch in range(patches):
            image, top, left = _corner(first + patch, down, across)
            source = products[patch * outputs :]
            target = source[7 * result_step :]  # the plane of the point 1, which enters every output with weight 1
            for k in range(outputs):
                target[k] += bias[k]
            for k in range(0, outputs, _LANES):
                _transform_back(source[k:], 6 * result_step, result_step, square[k:], 4 * outputs, outputs)
            for i in range(min(4, height - top)):
                pixels = written[((image * height + top + i) * width + left) * outputs :]
                _copy(square[4 * i * outputs :], pixels, min(4, width - left) * outputs)


@kernel
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@kernel
def _corner(patch: int, down: int, across: int) -> tuple[int, int, int]:
    return patch // (down * across), patch // across % down * 4, patch % across * 4
