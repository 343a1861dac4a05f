"""Inner steps that run in vector registers, written in LLVM's intermediate representation (IR).

Why not plain Numba: each step works on a handful of short vectors at once. Numba has no vector type, so each of those
would be an array, and each partial sum would travel through memory. With AVX2 and 32 to 256 channels, the whole
convolution took 1.7 to 3.1 times as long in plain Numba around BLAS's GEMM, and 2.1 to 3.2 times as long in torch.

How to read this file: nothing here computes. An `intrinsic` is a function that Numba runs once, while it compiles a
kernel that calls it. It gets the arguments' types, and returns a signature and `generate`. That function gets the
arguments as IR values, and appends instructions to `code`; `code.fadd(a, b)` means "emit a + b". So a Python `for`
loop in `generate` is unrolled, a Python list of values is a set of registers, and only `cgutils.for_range` makes a loop
that runs later. Each step's docstring gives the NumPy that it is equal to. Nothing checks bounds.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from voxbayes.compute.kernels.arrays import GROUP

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8  # floats in a register
ROWS, COLUMNS = 6, 2 * LANES  # of a block of sums: 12 registers, which leaves some for the factors
WORD = 64  # floats whose comparisons fill one integer

_Generate = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]
_Offset = tuple[ir.Value, int]  # a number known at run time, times one known now


class _Floats(NamedTuple):
    """A flat float32 array, read and written as vectors. A position is a sum of offsets."""

    code: ir.IRBuilder
    data: ir.Value
    vector: ir.VectorType

    def address(self, *offsets: _Offset) -> ir.Value:
        address = self.data
        for value, factor in offsets:
            address = self.code.gep(address, [self.code.mul(value, value.type(factor))])  # &address[value * factor]
        return address

    def load(self, *offsets: _Offset) -> ir.Value:
        return self.code.load(self.code.bitcast(self.address(*offsets), self.vector.as_pointer()), align=4)

    def store(self, value: ir.Value, *offsets: _Offset) -> None:
        self.code.store(value, self.code.bitcast(self.address(*offsets), self.vector.as_pointer()), align=4)

    def load_repeated(self, *offsets: _Offset) -> ir.Value:
        return self.repeated(self.code.load(self.address(*offsets)))

    def repeated(self, value: ir.Value) -> ir.Value:
        """One float, in every lane of a vector. To LLVM, a vector made of None is all zeros."""
        index = ir.IntType(32)
        first = self.code.insert_element(self.vector(None), value, index(0))
        return self.code.shuffle_vector(first, first, ir.VectorType(index, self.vector.count)(None))


def _floats(context: BaseContext, code: ir.IRBuilder, kind: types.Type, array: ir.Value, width: int) -> _Floats:
    return _Floats(code, context.make_array(kind)(context, code, array).data, ir.VectorType(ir.FloatType(), width))


def _plus_product(code: ir.IRBuilder, total: ir.Value | None, left: ir.Value, right: ir.Value) -> ir.Value:
    """total + left·right; "contract" lets LLVM fuse the two into one instruction."""
    product = code.fmul(left, right, flags=["contract"])
    return product if total is None else code.fadd(total, product, flags=["contract"])


def sandwich(matrix: np.ndarray) -> Callable[..., None]:
    """The step (source, down, across, target, target_down, target_across): T = matrix @ S @ matrix.T in each lane.

    S[i, j] is the LANES floats from source[i·down + j·across] on, for a 6×6 S; T lies in `target` likewise.
    """

    def generate(context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        _, down, across, _, target_down, target_across = values
        source, target = (_floats(context, code, signature.args[k], values[k], LANES) for k in (0, 3))

        def times_matrix(vectors: Sequence[ir.Value]) -> list[ir.Value]:
            totals = [None] * len(matrix)
            for row, k in np.argwhere(matrix):  # its zeros cost nothing
                totals[row] = _plus_product(code, totals[row], vectors[k], source.vector(float(matrix[row, k])))
            return totals

        columns = [times_matrix([source.load((down, i), (across, j)) for i in range(6)]) for j in range(6)]
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, value in enumerate(times_matrix(row)):
                target.store(value, (target_down, i), (target_across, j))

    def typed(
        typing: object,
        source: types.Type,
        down: types.Type,
        across: types.Type,
        target: types.Type,
        target_down: types.Type,
        target_across: types.Type,
    ) -> tuple[Signature, _Generate]:
        return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate

    return intrinsic(typed)


def _row_products(code: ir.IRBuilder, rows: Sequence[_Floats], depth: ir.Value, right: _Floats) -> list[ir.Value]:
    """row[:depth] @ right for each of the `rows`. A row of `right` is one vector."""
    totals = [cgutils.alloca_once_value(code, right.vector(None)) for _ in rows]  # variables, set to zero
    with cgutils.for_range(code, depth) as loop:  # for k in range(depth): total += row[k] * right[k]
        weights = right.load((loop.index, right.vector.count))
        for row, total in zip(rows, totals, strict=True):
            code.store(_plus_product(code, code.load(total), row.load_repeated((loop.index, 1)), weights), total)
    return [code.load(total) for total in totals]


def _block_product(
    typing: object, left: types.Type, depth: types.Type, right: types.Type, target: types.Type, step: types.Type
) -> tuple[Signature, _Generate]:
    """target.reshape(-1, step)[:ROWS, :COLUMNS] = left.reshape(-1, depth)[:ROWS] @ right, a (depth, COLUMNS) matrix."""

    def generate(context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        _, depth, _, _, step = values
        left, right, target = (_floats(context, code, signature.args[k], values[k], COLUMNS) for k in (0, 2, 3))
        rows = [left._replace(data=left.address((depth, row))) for row in range(ROWS)]
        for row, total in enumerate(_row_products(code, rows, depth, right)):
            target.store(total, (step, row))

    return types.void(left, types.intp, right, target, types.intp), generate


block_product: Callable[..., None] = intrinsic(_block_product)


def _gathered_product(
    typing: object, left: types.Type, rows: types.Type, right: types.Type, target: types.Type, places: types.Type
) -> tuple[Signature, _Generate]:
    """target.reshape(-1, GROUP)[places[:ROWS]] = left[rows[:ROWS]] @ right, for a `right` of GROUP columns."""

    def generate(context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        left, right, target = (_floats(context, code, signature.args[k], values[k], GROUP) for k in (0, 2, 3))
        rows, places = (_first_entries(context, code, signature.args[k], values[k]) for k in (1, 4))
        depth = code.extract_value(context.make_array(signature.args[0])(context, code, values[0]).shape, 1)
        frames = [left._replace(data=left.address((code.mul(row, depth), 1))) for row in rows]
        for place, total in zip(places, _row_products(code, frames, depth, right), strict=True):
            target.store(total, (place, GROUP))

    return types.void(left, rows, right, target, places), generate


def _first_entries(context: BaseContext, code: ir.IRBuilder, kind: types.Type, array: ir.Value) -> list[ir.Value]:
    data = context.make_array(kind)(context, code, array).data
    return [code.load(cgutils.gep(code, data, row)) for row in range(ROWS)]


gathered_product: Callable[..., None] = intrinsic(_gathered_product)


def _largest(typing: object, values: types.Type) -> tuple[Signature, _Generate]:
    """values.max(), for a length that is a multiple of WORD."""

    def generate(
        context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        floats = _floats(context, code, signature.args[0], values[0], WORD)
        length = context.make_array(signature.args[0])(context, code, values[0]).nitems

        def larger(one: ir.Value, other: ir.Value) -> ir.Value:
            return code.select(code.fcmp_ordered(">", one, other), one, other)

        peaks = cgutils.alloca_once_value(code, floats.load())
        with cgutils.for_range(code, code.udiv(length, length.type(WORD))) as loop:
            code.store(larger(floats.load((loop.index, WORD)), code.load(peaks)), peaks)
        rest, index = code.load(peaks), ir.IntType(32)
        while rest.type.count > 1:
            halves = np.arange(rest.type.count).reshape(2, -1).tolist()
            rest = larger(*(code.shuffle_vector(rest, rest, ir.VectorType(index, len(own))(own)) for own in halves))
        return code.extract_element(rest, index(0))

    return types.float32(values), generate


largest: Callable[..., np.float32] = intrinsic(_largest)


def _reaching(typing: object, values: types.Type, floor: types.Type) -> tuple[Signature, _Generate]:
    """The integer whose bit k says whether values[k] >= floor, for k under WORD."""

    def generate(
        context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        floats = _floats(context, code, signature.args[0], values[0], WORD)
        return code.bitcast(code.fcmp_ordered(">=", floats.load(), floats.repeated(values[1])), ir.IntType(WORD))

    return types.uint64(values, types.float32), generate


reaching: Callable[..., np.uint64] = intrinsic(_reaching)


def _butterfly(
    typing: object, z: types.Type, i: types.Type, j: types.Type, roots: types.Type, k: types.Type
) -> tuple[Signature, _Generate]:
    """z[i], z[j] = z[i] + w·z[j], z[i] − w·z[j], with w = roots[k] + 1j·roots[k + 1].

    Each entry of z is LANES real parts and then as many imaginary ones.
    """

    def generate(context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        _, i, j, _, k = values
        z, roots = (_floats(context, code, signature.args[place], values[place], LANES) for place in (0, 3))
        one = k.type(1)
        cosine, sine = (roots.load_repeated((k, 1), (one, part)) for part in (0, 1))
        real, imaginary = (z.load((j, 2 * LANES), (one, part)) for part in (0, LANES))
        turned = {
            0: _plus_product(code, code.fmul(real, cosine), imaginary, code.fneg(sine)),
            LANES: _plus_product(code, code.fmul(real, sine), imaginary, cosine),
        }
        for part, value in turned.items():
            own = z.load((i, 2 * LANES), (one, part))
            z.store(code.fadd(own, value), (i, 2 * LANES), (one, part))
            z.store(code.fsub(own, value), (j, 2 * LANES), (one, part))

    return types.void(z, types.intp, types.intp, roots, types.intp), generate


butterfly: Callable[..., None] = intrinsic(_butterfly)


def _transpose(typing: object, source: types.Type, step: types.Type, target: types.Type) -> tuple[Signature, _Generate]:
    """target.reshape(-1, LANES)[:LANES] = the first LANES floats of LANES rows that lie `step` apart, transposed."""

    def generate(context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        step = values[1]
        source, target = (_floats(context, code, signature.args[k], values[k], LANES) for k in (0, 2))
        zipped = np.arange(2 * LANES).reshape(2, LANES).T.reshape(2, LANES)  # two vectors, taken in turns
        halves = [ir.VectorType(ir.IntType(32), LANES)(half) for half in zipped.tolist()]
        rows = [source.load((step, row)) for row in range(LANES)]
        for _ in range(LANES.bit_length() - 1):  # a round moves one bit of the row's number into the column's
            pairs = zip(rows[: LANES // 2], rows[LANES // 2 :], strict=True)
            rows = [code.shuffle_vector(upper, lower, half) for upper, lower in pairs for half in halves]
        for number, row in enumerate(rows):
            target.store(row, (step.type(LANES), number))

    return types.void(source, types.intp, target), generate


transpose: Callable[..., None] = intrinsic(_transpose)


def _real_power(
    typing: object, z: types.Type, i: types.Type, j: types.Type, roots: types.Type, k: types.Type, target: types.Type
) -> tuple[Signature, _Generate]:
    """target.reshape(-1, LANES)[k] = |z[i] + z[j]* − 1j·w·(z[i] − z[j]*)|², with w = roots[2k] + 1j·roots[2k + 1]."""

    def generate(context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        _, i, j, _, k, _ = values
        z, roots, target = (_floats(context, code, signature.args[place], values[place], LANES) for place in (0, 3, 5))
        one = k.type(1)
        cosine, sine = (roots.load_repeated((k, 2), (one, part)) for part in (0, 1))
        a, b, c, d = (z.load((entry, 2 * LANES), (one, part)) for entry in (i, j) for part in (0, LANES))
        real = _plus_product(code, code.fadd(a, c), cosine, code.fadd(b, d))
        real = _plus_product(code, real, sine, code.fsub(a, c))
        imaginary = _plus_product(code, code.fsub(b, d), sine, code.fadd(b, d))
        imaginary = _plus_product(code, imaginary, cosine, code.fsub(c, a))
        target.store(_plus_product(code, code.fmul(real, real), imaginary, imaginary), (k, LANES))

    return types.void(z, types.intp, types.intp, roots, types.intp, target), generate


real_power: Callable[..., None] = intrinsic(_real_power)


def _weighted_sum(
    typing: object, weights: types.Type, count: types.Type, rows: types.Type, target: types.Type
) -> tuple[Signature, _Generate]:
    """target[:LANES] = weights[:count] @ rows.reshape(-1, LANES)[:count], for contiguous `weights`."""

    def generate(context: BaseContext, code: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> None:
        weights, rows, target = (_floats(context, code, signature.args[k], values[k], LANES) for k in (0, 2, 3))
        total = cgutils.alloca_once_value(code, rows.vector(None))
        with cgutils.for_range(code, values[1]) as loop:
            weight, row = weights.load_repeated((loop.index, 1)), rows.load((loop.index, LANES))
            code.store(_plus_product(code, code.load(total), weight, row), total)
        target.store(code.load(total))

    return types.void(weights, types.intp, rows, target), generate


weighted_sum: Callable[..., None] = intrinsic(_weighted_sum)
