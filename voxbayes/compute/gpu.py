"""An NVIDIA GPU. CuPy is loaded and checked when the first array goes there, so networks need only torch or ONNX."""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, cached_property
from typing import Any

import numpy as np

from voxbayes.compute.device import CPU, Array, Device
from voxbayes.compute.kernels.arrays import ArrayKernels, Groups, Pruning
from voxbayes.compute.triangles import triangle
from voxbayes.errors import InputError, import_extra

_BATCHES_IN_MEMORY = 16  # a few are alive at once, and the rest of the free memory is left to the models
_LARGEST_BATCH = 2 << 30  # bytes
_SENDERS, _PART_BYTES = 8, 16 << 20
_TOLERANCE = 5e-5  # of a result's largest value; float32 stays under a tenth of it, and TF32 does not pass


class Gpu(Device):
    """One thread feeds it, the caller's: `parallel` runs no pool for it, but for work that is sent to the `host`."""

    name = "cuda"

    def __init__(self) -> None:
        """Nothing is loaded yet."""

    @property
    def host(self) -> Device:
        return CPU

    @cached_property
    def kernels(self) -> ArrayKernels:  # type: ignore[override]
        """CuPy's kernels, once they have given the CPU's answers to a few small problems."""
        cupy = import_extra("cupy", "cuda13", "The cuda device (for CUDA 12, take the extra cuda12)")
        from voxbayes.compute.kernels.cuda import CudaKernels

        try:
            free_bytes, _ = cupy.cuda.runtime.memGetInfo()
            kernels = CudaKernels(cupy, min(free_bytes // _BATCHES_IN_MEMORY, _LARGEST_BATCH))
            answers = {name: cupy.asnumpy(answer) for name, answer in _answers(kernels).items()}
        except (ImportError, OSError, RuntimeError) as error:
            raise InputError(
                f"CuPy cannot compute on this GPU ({error}). Install the extra cuda12 or cuda13, whichever "
                "nvidia-smi shows and only that one, or use the cpu device."
            ) from error
        for name, expected in _answers(ArrayKernels()).items():
            if not np.abs(answers[name] - expected).max() <= _TOLERANCE * np.abs(expected).max():
                raise InputError(
                    f"the GPU's {name} differ from the CPU's in a check with known answers. Unset CUPY_TF32 if it is "
                    "set; otherwise use the cpu device, and report this with the output of cupy.show_config()."
                )
        return kernels

    @property
    def xp(self) -> Any:
        return self.kernels.xp

    @property
    def batch_bytes(self) -> int:  # type: ignore[override]
        return self.kernels.step_bytes

    def put(self, array: np.ndarray) -> Array:
        return self.xp.asarray(super().put(array))

    def put_rows(self, read: Callable[[slice], Sequence[np.ndarray]], count: int) -> list[Array]:
        """One thread cannot read as fast as the card computes. So several read parts, and each sends its own.

        They send from pinned memory and on streams of their own, so that the copies overlap the card's work.
        """
        import cupyx

        cupy, examples = self.xp, read(slice(0, 1))
        results = [cupy.empty((count, *example.shape[1:]), np.float32) for example in examples]
        ready = cupy.cuda.get_current_stream().record()  # earlier kernels may still read that memory
        step = max(1, _PART_BYTES // sum(example.nbytes for example in examples))

        def send(start: int) -> None:
            rows, stream = slice(start, min(start + step, count)), cupy.cuda.Stream(non_blocking=True)
            stream.wait_event(ready)
            for result, part in zip(results, read(rows), strict=True):
                pinned = cupyx.empty_pinned(part.shape, np.float32)
                pinned[...] = part
                result[rows].set(pinned, stream)
                stream.synchronize()

        with ThreadPoolExecutor(_SENDERS) as pool:
            for sent in [pool.submit(copy_context().run, send, start) for start in range(0, count, step)]:
                sent.result()
        return results

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def block_rows(self, on_cpu: int, row_bytes: int) -> int:
        return max(1, self.batch_bytes // row_bytes)


@cache
def find_gpu() -> Gpu:
    """The GPU, if NVIDIA's driver finds one."""
    try:
        status = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0)
    except OSError:
        raise InputError("the cuda device needs NVIDIA's driver. Install it, or use the cpu device.") from None
    if status:
        raise InputError(f"the driver finds no usable cuda device (error {status}). Check it, or use the cpu device.")
    return Gpu()


def _answers(kernels: ArrayKernels) -> dict[str, Array]:
    """What the kernels give for fixed inputs. The systems are larger than 256, where CUDA's libraries change method."""
    xp, rng, size = kernels.xp, np.random.default_rng(0), 260
    left, right = (xp.asarray(rng.standard_normal((40, size), np.float32)) for _ in range(2))
    i, j = (xp.asarray(rng.integers(40, size=30)) for _ in range(2))
    roots = rng.standard_normal((2, size, size)) / size**0.5
    grams = roots @ roots.mT
    packed = xp.asarray(grams.reshape(2, -1).take(triangle(size), axis=1).astype(np.float32))
    means, _ = kernels.solve_packed(packed, left[:2], False)
    _, log_determinant = kernels.solve_packed(packed, left[:2], True)

    frames = kernels.expand(left[:, :5], right[0, :5], False)
    weights = rng.standard_normal((11, 32), np.float32) / 4
    rough = kernels.arrange_weights(weights, Groups(rng.permutation(32), weights[:, :2], 1.0))
    zeroth, first = xp.zeros((2, 32), dtype=np.float32), xp.zeros((2, 32, 11), dtype=np.float32)
    starts, pruning = np.array([0, 15, 40]), Pruning(8.0, 6, 0.025, -8.0)
    kernels.add_posteriors(frames, rough, frames, xp.asarray(weights.T), pruning, frames, starts, zeroth, first)
    return {
        "matrix products": left @ right.T,
        "trial scores": kernels.pair_dots(left, right, i, j),
        "cohort selections": kernels.top_values(left.copy(), 9).sum(axis=1),
        "statistics": first,
        "i-vectors": means,
        "posterior moments": packed,
        "determinants": xp.asarray([log_determinant]),
        "M-steps": kernels.solve_positive(xp.asarray(grams + np.eye(size)), xp.asarray(roots[:, :, :3])),
    }
