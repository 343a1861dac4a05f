"""An array namespace, with the kernels that the array API lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from voxbayes.errors import InputError, import_extra

Array: TypeAlias = Any  # an array on the current device; host arrays are annotated np.ndarray


@dataclass(frozen=True)
class Device:
    xp: Any
    load_kernels: Callable[[], Any]  # deferred, because importing Numba takes a quarter of a second
    to_host: Callable[[Array], np.ndarray]
    tile_scale: int = 1  # CPU tiles fit a core's cache; a GPU wants far larger ones

    @property
    def kernels(self) -> Any:
        return self.load_kernels()

    def put(self, array: np.ndarray) -> Array:
        """The array on this device, as contiguous float32."""
        return self.xp.asarray(np.ascontiguousarray(array, dtype=np.float32))


CPU = Device(np, lambda: import_module("voxbayes.compute.kernels.cpu"), np.asarray)


def find_device(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name != "cuda":
        raise InputError(f"Unknown device {name!r}. Choose cpu or cuda.")
    cupy = import_extra("cupy", "cuda12", "The cuda device (for CUDA 13, take the extra cuda13)")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InputError(f"CuPy finds no usable GPU ({error}). Check the driver, or use the cpu device.") from error
    xp = import_module("array_api_compat.cupy")
    return Device(xp, lambda: import_module("voxbayes.compute.kernels.cuda"), cupy.asnumpy, tile_scale=64)
