"""A stand-in for CuPy, on NumPy. It refuses what CuPy refuses, and counts what costs time or memory on a GPU.

It has only names that CuPy 14 has, and copies its faults: arrays never mix with NumPy's, a reduction stays on the
device, `linalg.solve` is missing because it loops in Python, and a failed Cholesky raises only under `errstate`.
"""

import threading
import weakref
from contextlib import contextmanager
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg

from voxbayes.compute.kernels.arrays import ArrayKernels

FUNCTIONS = (
    *("all", "astype", "broadcast_to", "concat", "concatenate", "empty", "exp", "eye", "log", "matmul", "maximum"),
    *("minimum", "ones_like", "repeat", "reshape", "sort", "sqrt", "sum", "take", "where", "zeros"),
)
METHODS = "copy", "diagonal", "max", "min", "reshape", "sum", "take"


class Card:
    """One GPU with so many bytes. `modules()` go into sys.modules. With `tf32`, products round as TF32 does."""

    def __init__(self, capacity, tf32=False):
        self.capacity, self.tf32, self.raises = capacity, tf32, False
        self.sizes, self.peak = {}, 0
        self.syncs = self.launches = 0
        self.threads, self.plans = set(), set()

    def wrap(self, value):
        if not isinstance(value, np.ndarray | np.generic):
            return value
        array = np.asarray(value)
        owner = array if array.base is None else array.base
        if id(owner) not in self.sizes:
            self.sizes[id(owner)] = owner.nbytes
            weakref.finalize(owner, self.sizes.pop, id(owner))
            self.peak = max(self.peak, sum(self.sizes.copy().values()))
            if self.peak > self.capacity:
                raise MemoryError(f"{self.peak:,} bytes on a card of {self.capacity:,}")
        return Array(self, array)

    def launch(self, function, *arguments, **options):
        self.launches += 1
        self.threads.add(threading.get_ident())
        arguments = unwrap(arguments)
        if self.tf32 and function is np.matmul:
            arguments = [part.astype(np.float16).astype(part.dtype) for part in arguments]
        with np.errstate(all="ignore"):
            return self.wrap(function(*arguments, **{name: unwrap(value) for name, value in options.items()}))

    def upload(self, value):
        return value if isinstance(value, Array) else self.wrap(np.array(value))

    def download(self, array):
        self.syncs += 1
        return array.data.copy()

    def cholesky(self, matrices):
        try:
            return np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            if self.raises:
                raise
            return np.abs(np.tril(matrices))

    @contextmanager
    def errstate(self, linalg):
        self.raises = linalg == "raise"
        self.syncs += self.raises
        try:
            yield
        finally:
            self.raises = False

    def rfft(self, frames, n=None):
        self.plans.add((frames.shape, n))
        return np.fft.rfft(frames, n)

    def raw_kernel(self, source, name, options):
        """Our one kernel in CUDA C, by its arithmetic in NumPy. Another test runs its source."""
        assert name == "solve_packed" and name in source

        def solve(grid, block, packed, linear, scratch, means, log_pivots, moments):
            assert packed.flags.c_contiguous and linear.flags.c_contiguous and scratch.shape == (*grid, block[0] ** 2)
            means[...], log_determinant = ArrayKernels().solve_packed(packed, linear, moments)
            log_pivots[...] = log_determinant / log_pivots.size

        return lambda grid, block, arguments: self.launch(solve, grid, block, *arguments)

    def modules(self):
        def solve_triangular(roots, columns, trans, lower):
            solve = partial(scipy.linalg.solve_triangular, trans=trans, lower=lower, check_finite=False)
            return np.stack([solve(*pair) for pair in zip(roots, columns, strict=True)])

        stream = SimpleNamespace(record=tuple, wait_event=id, synchronize=tuple)
        runtime = SimpleNamespace(memGetInfo=lambda: (self.capacity, self.capacity))
        contents = {
            "cupy": {name: partial(self.launch, getattr(np, name)) for name in FUNCTIONS}
            | {"ndarray": Array, "float32": np.float32, "float64": np.float64, "RawKernel": self.raw_kernel}
            | {"asarray": self.upload, "asnumpy": self.download, "empty": lambda *a, **k: self.wrap(np.empty(*a, **k))}
            | {"linalg": SimpleNamespace(cholesky=partial(self.launch, self.cholesky))}
            | {"fft": SimpleNamespace(rfft=partial(self.launch, self.rfft))}
            | {"cuda": SimpleNamespace(runtime=runtime, Stream=lambda **_: stream, get_current_stream=lambda: stream)},
            "cupyx": {"errstate": self.errstate, "empty_pinned": np.empty},
            "cupyx.scipy.linalg": {"solve_triangular": partial(self.launch, solve_triangular)},
        }
        modules = {name: ModuleType(name) for name in contents}
        for name, module in modules.items():
            vars(module).update(contents[name])
        return modules


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, card, data):
        self.card, self.data = card, data
        self.shape, self.dtype, self.ndim, self.nbytes = data.shape, data.dtype, data.ndim, data.nbytes

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return self.card.launch(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __getattr__(self, name):
        if name in ("T", "mT"):
            return Array(self.card, getattr(self.data, name))
        if name in METHODS:
            return partial(self.card.launch, getattr(self.data, name))
        raise AttributeError(name)

    def __getitem__(self, index):
        if isinstance(index, slice):  # a view, which launches nothing
            return Array(self.card, self.data[index])
        return self.card.launch(self.data.__getitem__, index)

    def __setitem__(self, index, value):
        self.card.launch(self.data.__setitem__, index, value)

    def __len__(self):
        return len(self.data)

    def __bool__(self):
        return bool(self.card.download(self))

    def __int__(self):
        return int(self.card.download(self))

    def __float__(self):
        return float(self.card.download(self))

    def set(self, array, stream):
        self.data[...] = array


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    return value.data if isinstance(value, Array) else value
