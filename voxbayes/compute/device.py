"""An array namespace, with the kernels that the array API lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from voxbayes.errors import InputError, import_extra

Array: TypeAlias = Any  # an array on the current device; host arrays are annotated np.ndarray


@dataclass(frozen=True)
class Device:
    name: str
    xp: Any
    load_kernels: Callable[[], Any]  # deferred, because importing Numba takes a quarter of a second
    to_host: Callable[[Array], np.ndarray]
    upload: Callable[[np.ndarray], Array]
    tile_scale: int = 1  # CPU tiles fit a core's cache; a GPU wants far larger ones
    batch_bytes: int = 512 << 20

    @property
    def kernels(self) -> Any:
        return self.load_kernels()

    def put(self, array: np.ndarray) -> Array:
        """The array on this device, as contiguous float32."""
        return self.upload(np.ascontiguousarray(array, dtype=np.float32))


def _kernels(name: str) -> Callable[[], Any]:
    return cache(partial(import_module, f"voxbayes.compute.kernels.{name}"))


CPU = Device("cpu", np, _kernels("cpu"), np.asarray, np.asarray)


@cache
def find_device(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name != "cuda":
        raise InputError(f"Unknown device {name!r}. Choose cpu or cuda.")
    cupy = import_extra("cupy", "cuda12", "The cuda device (for CUDA 13, take the extra cuda13)")
    try:
        free_bytes, _ = cupy.cuda.runtime.memGetInfo()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InputError(f"CuPy finds no usable GPU ({error}). Check the driver, or use the cpu device.") from error

    def upload(array: np.ndarray) -> Array:
        """A large copy has its own stream, so that it overlaps the kernels that other threads launch meanwhile."""
        if array.nbytes < 1 << 24:
            return cupy.asarray(array)
        result = cupy.empty(array.shape, array.dtype)
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.wait_event(cupy.cuda.get_current_stream().record())  # earlier kernels may still read that memory
        result.set(array, stream)
        stream.synchronize()
        return result

    xp = import_module("array_api_compat.cupy")
    return Device(name, xp, _kernels("cuda"), cupy.asnumpy, upload, tile_scale=64, batch_bytes=free_bytes // 32)
