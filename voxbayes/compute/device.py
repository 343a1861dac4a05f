"""Where arrays live and what computes on them: the CPU here, and a GPU in `gpu`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from voxbayes.compute.kernels.arrays import Array as Array
from voxbayes.compute.kernels.arrays import ArrayKernels
from voxbayes.compute.kernels.compiled import CompiledKernels


class Device:
    """An array library `xp`, the `kernels` that it lacks, and the `batch_bytes` that one batch of work may take."""

    name = "cpu"
    xp: Any = np
    batch_bytes = 512 << 20

    def __init__(self, kernels: ArrayKernels) -> None:
        self.kernels = kernels

    @property
    def host(self) -> "Device":
        """The device for work that stays on the CPU, such as reading audio and computing features."""
        return self

    def put(self, array: np.ndarray) -> Array:
        """The array on this device, as contiguous float32."""
        return np.ascontiguousarray(array, dtype=np.float32)

    def put_rows(self, read: Callable[[slice], Sequence[np.ndarray]], count: int) -> list[Array]:
        """`put` for each of the arrays that `read` gives for a range of rows, with all their `count` rows."""
        return [self.put(array) for array in read(slice(0, count))]

    def to_host(self, array: Array) -> np.ndarray:
        """The array as NumPy's. This waits for a GPU to finish its work."""
        return np.asarray(array)

    def block_rows(self, on_cpu: int, row_bytes: int) -> int:
        """How many rows to work on at a time, if each takes `row_bytes` with all that is computed from it.

        The CPU takes `on_cpu` rows, which fit a core's cache. A GPU takes as many as its memory allows.
        """
        return on_cpu


CPU = Device(CompiledKernels())
PLAIN_CPU = Device(ArrayKernels())  # for a few recordings, which NumPy has finished before Numba would have loaded
